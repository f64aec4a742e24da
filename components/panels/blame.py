"""The nodes that cause the error, the worst first, each with its fix."""

import math

import streamlit as st

import core

from .. import actions, text
from ..graph.selection import Selection
from ..paging import paged
from ..text import Html, count, quiet, tag
from ..work.bench import Bench

KINDS = {"overflow": "overflow", "underflow": "underflow", "non_finite": "NaN or Inf", "shape": "changes a shape"}


def _unbroken(suspect: core.Suspect) -> str:
    """A word joiner keeps a line from ending inside 3.8e-4. Only the other kinds' texts hold names."""
    return suspect.explanation.replace("e-", "e-\u2060") if suspect.kind == "rounding" else suspect.explanation


def _show(suspect: core.Suspect) -> None:
    actions.select(Selection(tuple(dict.fromkeys((suspect.id, *suspect.members)))), panel=None)


def _apply(*suspects: core.Suspect) -> None:
    done = "Fix applied." if len(suspects) == 1 else f"{len(suspects)} fixes applied."
    actions.add_overrides(done, *(override for suspect in suspects for override in suspect.fix))


def card(rank: int, blame: core.Blame) -> Html:
    suspect, has_outputs = blame.nodes[rank - 1], len(blame.comparison.outputs) > 1
    shares, (output, share) = sorted(suspect.shares.items(), key=lambda pair: -pair[1]), suspect.share
    if suspect.kind in KINDS:
        badge = tag("span.chip.bad", KINDS[suspect.kind])
    elif share > 0:
        whose = text.tail(output, 20) if has_outputs else "the error"
        badge = tag("span.chip.warn", f"{text.share(share)} of {whose}", title=f"Of the error in {output}")
    else:
        badge = tag("span.chip.plain", "rounding")
    others = [f"{text.share(part)} of {name}" for name, part in shares if name != output and part >= 0.005]
    by_output = suspect.kind == "rounding" and ", ".join(others[:3])
    fixes = "this fix" if rank == 1 else "the fixes down to here"
    outlook = f"Predicted error after {fixes}: {text.error(suspect.expected_error)}."
    if not math.isfinite(suspect.expected_error):
        outlook = "Other causes remain after this fix."
    return tag(
        "div.suspect",
        tag(
            "div.heading",
            tag("b", f"{rank}. {suspect.op_type}"),
            badge,
            len(suspect.members) > 1 and tag("span.dim", count(len(suspect.members), "node")),
        ),
        text.node_name(suspect.id, suspect.scope),
        tag("p", _unbroken(suspect)),
        quiet((by_output and f"Also {by_output}. ") or None, outlook),
    )


def _header(bench: Bench, blame: core.Blame, current: bool) -> None:
    busy, comparison = bool(bench.activity), blame.comparison.judged(bench.work.bounds)
    if not current:
        text.show(
            text.note("warn", tag("b", "Stale. "), "The plan, the inputs or the bounds changed since this ranking.")
        )
        with st.container(horizontal=True, gap="xsmall"):
            if bench.current_run() is None:
                st.button("Run again", "blame_run", None, actions.run, type="primary", disabled=busy, size="medium")
            st.button("Blame again", "blame_again", None, actions.blame, disabled=busy, size="medium")
    elif not blame.nodes:
        text.show(text.note("good" if comparison.passed is not False else "warn", "No node adds error worth naming."))
    elif comparison.passed is not False and comparison.failure:
        text.show(text.note("warn", f"{comparison.failure} This ranking goes by the whole; Fix it heeds that part."))
    elif comparison.passed is not False:
        text.show(text.note("good", "The plan needs no fix. These nodes add the most to its error."))
    elif len(fixes := blame.needed(bench.work.bounds)) > 1:
        text.show(
            text.note(
                "bad",
                f"One fix is not enough. With the first {len(fixes)}, "
                f"the predicted error is {text.error(fixes[-1].expected_error)}.",
            )
        )
        st.button(
            f"Apply the first {len(fixes)} fixes", "apply_all", None, _apply, fixes, type="primary", size="medium"
        )


def render(bench: Bench) -> None:
    if bench.blame is None:
        text.show(
            tag("h5", "Which nodes cause the error?"),
            quiet("Blame finds where NaN, Inf or rounding error arises, ranks the causes, and offers a fix for each."),
        )
        st.button("Find the cause", "first_blame", None, actions.blame, type="primary", disabled=bool(bench.activity))
        return
    blame, current = bench.blame.blame, bench.is_current(bench.blame) and bench.blame.is_for(bench.work.bounds)
    _header(bench, blame, current)
    text.show(*(text.note("info", words) for words in blame.rescalings))
    applied = set(bench.plan.overrides)
    for at, suspect, cards in paged(blame.nodes, "blame_page"):
        rank, done = at + 1, applied.issuperset(suspect.fix)
        with cards.container(border=True, gap="xsmall", key=f"suspect_{rank}"):
            text.show(card(rank, blame))
            with st.container(horizontal=True, gap="xsmall"):
                st.button("Show in graph", f"show_{rank}", None, _show, [suspect], size="small")
                if suspect.fix:
                    st.button(
                        "Applied" if done else "Apply fix",
                        f"fix_{rank}",
                        None,
                        _apply,
                        [suspect],
                        type="primary" if rank == 1 else "secondary",
                        disabled=done,
                        size="small",
                    )
                if other := suspect.other_type_fix:
                    done = applied.issuperset(other)
                    arguments = [f"They compute in {other[0].dtype} now.", *other]
                    label = f"{'In' if done else 'Use'} {other[0].dtype}"
                    st.button(
                        label, f"other_fix_{rank}", None, actions.add_overrides, arguments, disabled=done, size="small"
                    )
    place = "by emulation" if blame.comparison.emulated else text.place_of(blame.comparison)
    inputs = ", on synthetic inputs" * blame.comparison.synthetic
    text.show(quiet(f"Ranked {place}{inputs}, in {text.evaluations(blame)}."), *map(quiet, blame.notes))
