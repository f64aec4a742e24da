"""The nodes that cause the error, the worst first, each with its fix."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

import core
from core import internal

from ... import actions, state, text, widgets
from ...graph.colouring import cause_shades
from ...paging import paged
from ...palette import Shade
from ...text import Html, count, quiet, tag
from ...work import edits
from ...work.bench import Bench
from ...work.jobs import measuring
from ...work.wording import place_of
from .. import buttons, folder_result, result

FIRST_LISTED = 5  # For a plan that needs no fix.
KINDS = {"overflow": "overflow", "underflow": "underflow", "non_finite": "NaN or Inf", "shape": "changes a shape"}
Winners = Mapping[str, list[core.Override]]  # As `edits.winners` gives them.


def _is_applied(winners: Winners, fix: tuple[core.Override, ...]) -> bool:
    """Blame names each node of a fix by its id."""
    return all(any(one.says == new.says for one in winners.get(new.selector.removeprefix("id:"), ())) for new in fix)


def _apply(done: str, fix: list[core.Override]) -> None:
    actions.add_overrides(done, *core.shorten(state.bench().plan, fix, exact=True))


def _remedy(suspects: Sequence[internal.Suspect]) -> tuple[str, str]:
    """What these causes' fixes do: as something to do, and as something done."""
    widened = [one.says for suspect in suspects for one in suspect.fix if one.weights]
    kept = sum(len(suspect.members) for suspect in suspects if not any(one.weights for one in suspect.fix))
    nodes, layers, types = count(kept, "node"), count(len(widened), "node"), " or ".join(dict.fromkeys(widened))
    steps = [(f"keep {nodes} in fp32", f"{nodes} kept in fp32")] * bool(kept)
    steps += [(f"give {layers} {types} weights", f"{layers} given {types} weights")] * bool(widened)
    return " and ".join(step for step, _ in steps), " and ".join(done for _, done in steps)


def _fix_button(label: str, key: str, suspects: Sequence[internal.Suspect], **options: Any) -> None:
    """A button for these causes' fixes. `label` has {} where what they do goes."""
    (step, done), fix = _remedy(suspects), [override for suspect in suspects for override in suspect.fix]
    label = label.format(step)
    widgets.button(label[0].upper() + label[1:], key, _apply, f"Fix applied: {done}.", fix, **options)


def card(rank: int, blame: core.Blame, shade: Shade | None = None) -> Html:
    """`shade` is the cause's colour in the graph."""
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
    swatch = shade and tag("span.swatch", style=f"background:{shade.fill}")
    size = len(suspect.members) > 1 and tag("span.dim", count(len(suspect.members), "node"))
    return tag(
        "div.suspect",
        tag("div.heading", swatch, tag("b", f"{rank}. {suspect.op_type}"), badge, size),
        text.node_name(suspect.id, suspect.scope),
        text.paragraph(suspect.explanation),
        quiet((by_output and f"Also {by_output}. ") or None, outlook),
    )


def _stale(bench: Bench) -> None:
    text.show(text.note("warn", tag("b", "Stale. "), "The plan, the inputs or the bounds changed since this ranking."))
    with st.container(horizontal=True, gap="xsmall"):
        if bench.runs.current() is None:
            buttons.job(bench, "Run again", "blame_run", actions.run, primary=True, size="medium")
        buttons.job(bench, "Find the cause again", "blame_again", measuring.blame, bench, size="medium")


def _advice(bench: Bench, blame: core.Blame) -> None:
    """How many of the fixes it takes."""
    comparison, enough = blame.comparison.judged(bench.work.bounds), blame.sufficient(bench.work.bounds)
    _, output = comparison.deciding or ("", None)
    is_by_error = output and not output.words and output.deciding and output.deciding.figure == "error"
    is_weighed = is_by_error or any(suspect.expected_severities for suspect in blame.nodes)
    if standing := bench.runs.overruling(comparison):
        text.show(result.overruled(bench, standing, comparison))
        if buttons.can_fix(bench.runs.judged(standing)):
            buttons.offer_fix(bench)
    elif (check := bench.runs.check()) and check.wrong_fusions:
        text.show(
            text.note("bad", f"{check.failure} This ranking is of the low type's errors, so it cannot show that.")
        )
        buttons.offer_fix(bench)
    elif not blame.nodes:
        text.show(text.note("good" if comparison.passed is not False else "warn", "No node adds error worth naming."))
    elif not comparison.failure:
        tone, where = ("warn", f" on {comparison.provenance} inputs") if comparison.synthetic else ("good", "")
        subject = "By itself, this component" if bench.has_siblings else "The plan"
        text.show(text.note(tone, f"{subject} needs no fix{where}. These nodes add the most to its error."))
    elif not is_weighed:
        caveat = "This ranking goes by each output's whole error, so it may miss that."
        text.show(text.note("warn", f"{comparison.failure} {caveat}"))
        buttons.offer_fix(bench)
    elif not enough:
        text.show(text.note("bad", "Even all of these fixes together are not predicted to meet the bound."))
        buttons.offer_fix(bench)
    else:
        lead = "The first fix is enough. " if len(enough) == 1 else f"It takes the first {len(enough)} fixes. "
        outlook = f"The error is then predicted to be {text.error(enough[-1].expected_error)}."
        text.show(text.note("info", tag("b", lead), outlook))
        if len(enough) > 1:
            _fix_button("Apply them: {}", "apply_all", enough, primary=True, size="medium")


def _buttons(winners: Winners, rank: int, suspect: internal.Suspect, *, leads: bool) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        widgets.button("Show", f"show_{rank}", actions.show_cause, suspect, size="small")
        if suspect.fix:
            done = _is_applied(winners, suspect.fix)
            label = "Applied" if done else "{}"
            _fix_button(label, f"fix_{rank}", [suspect], primary=leads, disabled=done, size="small")
        if other := suspect.other_type_fix:
            done, dtype = _is_applied(winners, other), other[0].dtype
            apply = partial(_apply, f"{count(len(other), 'node')} set to {dtype}.", list(other))
            label = f"In {dtype}" if done else f"Or use {dtype}"
            widgets.button(label, f"other_fix_{rank}", apply, disabled=done, size="small")


def render(bench: Bench) -> None:
    if bench.has_siblings:
        text.show(folder_result.about_one_component(bench, "This is about"))
    if bench.results.blame is None:
        text.show(
            tag("h5", "Which nodes cause the error?"),
            quiet("Blame finds where NaN, Inf or rounding error arises, ranks the causes, and offers a fix for each."),
        )
        buttons.job(bench, "Find the cause", "first_blame", measuring.blame, bench, primary=True)
        return
    blame, bounds = bench.results.blame.blame, bench.work.bounds
    current = bench.results.current_blame() is not None
    if current:
        _advice(bench, blame)
    else:
        _stale(bench)
    is_overruled = current and bench.runs.overruling(blame.comparison)
    needed = len(blame.needed(bounds)) if blame.comparison.judged(bounds).passed is False and not is_overruled else 0
    shown, shades, winners = needed or FIRST_LISTED, cause_shades(blame), edits.winners(bench.plan)

    def cards(ranks: range, key: str) -> None:
        for _, rank, rows in paged(ranks, key):
            with rows.container(border=True, gap="xsmall", key=f"suspect_{rank}"):
                text.show(card(rank, blame, shades[rank - 1] if current else None))
                _buttons(winners, rank, blame.nodes[rank - 1], leads=current and rank == needed == 1)

    cards(range(1, min(shown, len(blame.nodes)) + 1), "blame_page")
    text.show(*(text.note("info", words) for words in blame.rescalings))
    if rest := range(shown + 1, len(blame.nodes) + 1):
        with st.expander(count(len(rest), "smaller cause"), key="smaller_causes"):
            cards(rest, "smaller_page")
    place = place_of(blame.comparison)
    inputs = f", on {blame.comparison.provenance} inputs" * blame.comparison.synthetic
    text.show(quiet(f"Ranked {place}{inputs}, in {text.evaluations(blame)}."), *map(quiet, blame.notes))
