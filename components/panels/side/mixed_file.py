"""Another converter's file: how it computes, what is wrong with it, and the way from it to a plan."""

from collections import Counter
from pathlib import Path

import streamlit as st

import core
from core import internal

from ... import actions, state, text, widgets
from ...paging import paged
from ...text import count, quiet, tag
from ...work.bench import Bench
from ...work.files import sources
from ...work.jobs import mixed
from .. import buttons, result
from ..inputs import input_choice
from . import blame


def show_file() -> None:
    """Switch the view to the file that was just opened."""
    view = state.session().view
    view.panel, view.colouring = "File", "File"


def _attach(path: Path) -> None:
    with st.spinner("Reading the converted file…"):
        mixed.attach(state.bench(), path)
    show_file()
    actions.go("graph")


def chooser() -> None:
    with st.expander("A file that another tool converted from this model"):
        text.show(quiet("See how it computes, find what is wrong with it, and adopt it as a plan."))
        input_choice.path_form("Path of the converted file", "mixed", _attach, "Open", placeholder="model.fp16.onnx")
        label = "Or upload it, with its external data"
        input_choice.uploader(label, "upload_mixed", None, _attach, sources.keep_model)


def _adopt(fixes: tuple[internal.Suspect, ...]) -> None:
    done = f"The file's precisions{' and the fix' * bool(fixes)} are the plan now. Run it; Undo brings yours back."
    with actions.reported(done, quietly=True) as bench:
        mixed.adopt(bench, [override for suspect in fixes for override in suspect.fix])
    view = state.session().view
    view.panel, view.colouring = "Result", "Precision"


def _summary(file: core.MixedFile) -> text.Html:
    tally = ", ".join(f"{amount:,} in {name}" for name, amount in Counter(file.precisions.values()).most_common())
    fused = file.unmatched and f" {count(len(file.unmatched), 'node')} of the original are fused or gone in it."
    trips = file.round_trips and (
        f" It has {count(len(file.round_trips), 'needless round trip')} through {file.dtype} between fp32 nodes."
    )
    return tag(
        "div",
        tag("h5", file.path.name, title=sources.as_named(str(file.path))),
        quiet(f"Nodes: {tally}.", fused or None, trips or None, " The strip above is about your plan, not this file."),
    )


def _causes(found: core.Blame) -> None:
    for at, suspect, cards in paged(found.nodes, "file_page"):
        with cards.container(border=True, gap="xsmall", key=f"suspect_file_{at + 1}"):
            text.show(blame.card(at + 1, found))
            if suspect.in_source:
                buttons.show_nodes("Show", f"file_show_{at + 1}", suspect.in_source, panel=None)


def render(bench: Bench) -> None:
    try:
        file = mixed.file_of(bench)
    except core.InputError as error:
        text.show(text.note("bad", state.explain(error)))
        widgets.button("Close it", "close_file", mixed.attach, bench, None, size="medium")
        return
    found = mixed.blame_of(bench)
    comparison = found and found.comparison.judged(bench.work.bounds)
    fixes = found.needed(bench.work.bounds) if found and comparison and comparison.passed is False else None
    text.show(_summary(file))
    if found and comparison:
        text.show(result.verdict(comparison), result.provenance(comparison), *map(quiet, found.notes))
    elif bench.inputs.synthetic:
        text.show(text.note("warn", "Made-up inputs show gross faults only. Choose real ones on the Inputs page."))
    with st.container(horizontal=True, gap="xsmall"):
        if found is None:
            label = "Measure it and find the cause"
            buttons.job(bench, label, "blame_file", mixed.start_blame, bench, primary=True, size="medium")
        elif fixes:
            about = f"With the fixes for the first {count(len(fixes), 'cause')} below."
            widgets.button("Adopt with the fix", "adopt_fixed", _adopt, fixes, help=about, primary=True, size="medium")
        about = "Replaces your plan by one with this file's precisions, and none of its round trips."
        widgets.button("Adopt as it is", "adopt", _adopt, (), help=about, size="medium")
        widgets.button("Close", "close_file", mixed.attach, bench, None, size="medium")
    if found:
        text.show(*map(quiet, found.rescalings))
        _causes(found)
