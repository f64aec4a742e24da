"""The search: its settings, its progress, and the frontier that it found."""

from pathlib import Path

import streamlit as st

import core
from core import internal

from .. import actions, bound_fields, state, text, widgets
from ..plots import base, tradeoff
from ..text import count, quiet, tag
from ..work import edits
from ..work.bench import Bench
from ..work.jobs import measuring, searching
from ..work.saved.records import SavedTuning
from . import buttons, folder_result, strip
from .result import overruled

STOPPED = {"finished": "", "budget": " The time budget ended it.", "cancelled": " You stopped it."}


def _can_resume(bench: Bench) -> bool:
    return any(override.tuned for override in bench.plan.overrides)


def _start(unforce: bool = False) -> None:
    """With `unforce`, the overrides that keep nodes low are dropped first."""
    bench = state.bench()
    bound_fields.commit()
    if unforce:
        dropped = [override for plan in bench.plans for override in edits.forcing(plan)]
        with actions.reported(f"{count(len(dropped), 'override')} dropped; Undo brings that back.", with_options=True):
            bench.editor.edit_each(lambda _, plan: edits.freed(plan))
    is_warm = _can_resume(bench) and st.session_state.get("warm_start", False)
    searching.start(bench, st.session_state["budget"], warm_start=is_warm)


def _offer_unforcing(bench: Bench, key: str, verb: str) -> None:
    label = f"Drop {'that override' if len(edits.forcing(bench.plan)) == 1 else 'those overrides'} and {verb}"
    buttons.job(bench, label, key, _start, True, primary=True)


def _forced_low_note(plan: core.Plan) -> text.Html:
    forcing = edits.forcing(plan)
    nodes = sum(any(override in forcing for override in own) for own in edits.winners(plan).values())
    named = ", ".join(text.tail(override.selector, 30) for override in forcing[:3]) + ", …" * (len(forcing) > 3)
    cause = ["Your overrides (", tag("code", named), ") hold"]
    cause = ["“Force every node low” holds"] if edits.is_forced(plan) else cause
    held = "low, and the search cannot move those to fp32"
    if any(override.weights for override in forcing):
        held = "at their types, and the search cannot widen those"
    return text.note("warn", *cause, f" {count(nodes, 'node')} {held}.")


def controls(bench: Bench) -> None:
    with st.container(border=True):
        about = "Finds the plan that keeps the least work in fp32 within your bound, and verifies it on every sample."
        if internal.is_integer(bench.plan.weights):
            about = f"Finds the smallest file within your bound, with weights down to {bench.plan.weights}, "
            about += "and verifies it on every sample."
        text.show(
            tag("h4", "Search for the best plan"), quiet(about), folder_result.about_one_component(bench, "It searches")
        )
        bound_fields.render(bench, "tune")
        st.number_input(
            "Time budget, seconds", 1, None, None, 30, key="budget", placeholder="no limit", persist_state="session"
        )
        if _can_resume(bench):
            about = "Keeps this plan if it still meets the bound, and else moves more of it to fp32. That is quick."
            st.checkbox("Start from the earlier search's plan", bool(bench.transfers.offer), "warm_start", about)
        if forcing := edits.forcing(bench.plan):
            text.show(_forced_low_note(bench.plan))
        if forced := edits.is_forced(bench.plan):
            _offer_unforcing(bench, "free_and_tune", "search")
        label = "Search with it in place" if forced else "Start the search"
        buttons.job(bench, label, "tune", _start, primary=not (forced or searching.waits_to_be_applied(bench)))
        fixed, holdout = len(edits.manual(bench.plan)), bench.work.holdout and bench.work.holdout.path
        made_up = text.note("warn", "The inputs are made up, so the result may not hold on real data.")
        kept = text.note("info", f"The search leaves your {count(fixed, 'override')} in place.")
        about = f"Holdout: {Path(holdout).name}." if holdout else "No holdout; the Inputs page takes one."
        text.show(bench.inputs.synthetic and made_up, fixed > 0 and not forcing and kept, quiet(about))
        if fixed:
            widgets.button("Remove all overrides", "untie", actions.remove_overrides, size="small")


@st.fragment(run_every=strip.POLL_SECONDS)
def _progress(bench: Bench) -> None:
    text.show(
        strip.progress_bar(bench),
        quiet("Cancel keeps the best plan verified so far. You can leave this page meanwhile."),
    )


def _apply(plan_json: str, done: str) -> None:
    """The plan is run at once, so that what gets exported has its own full measurement, with latency."""
    bench = state.bench()
    actions.apply(done, plan_json)
    bound_fields.commit()
    measuring.run_next(bench)


def _is_good(tuning: core.Tuning) -> bool:
    """Whether it passes with no reservation, and costs less than fp32."""
    return tuning.comparison.standing == "passes" and any(point.passed and point.cost < 1 for point in tuning.frontier)


def _outcome(bench: Bench, saved: SavedTuning, changes: list[str]) -> None:
    tuning = saved.tuning
    holdout = tuning.holdout and f" On the holdout: {text.headline(tuning.holdout)}."
    noise = max(tuning.self_error.values(), default=0.0)
    standing = None if changes else searching.overruling(bench, saved)
    met = tuning.met and not standing
    if standing:
        notes = [overruled(bench, standing, tuning.comparison)]
    elif changes:
        stale = f"Changed since this search: {', '.join(changes)}. Search again."
        notes = [text.note("warn", tag("b", "Stale. "), stale), quiet(f"Then: {tuning.message}")]
    else:
        tone = "bad" if not tuning.met else "good" if _is_good(tuning) else "warn"
        notes = [text.note(tone, tuning.message), *(text.note("warn", caution) for caution in tuning.cautions)]
    text.show(
        *notes,
        quiet(
            f"{tuning.comparison.headline.sentence.removesuffix('.')} ({text.origin(tuning.comparison)}).",
            holdout,
            f" {text.evaluations(tuning)}.{STOPPED[tuning.stopped]}",
            noise > 0 and f" fp32 differs from itself by {text.error(noise)} when the runtime optimises it.",
        ),
    )
    best = searching.best_plan(bench, saved)
    if not tuning.met and not changes and edits.forcing(bench.plan):
        _offer_unforcing(bench, "free_and_tune_again", "search again")
    elif best.digest != bench.plan.digest:
        label = f"Apply the {'best' if tuning.met else 'closest'} plan{_going_back(bench, best)}"
        done = "The search's plan is applied."
        widgets.button(label, "apply_best", _apply, tuning.plan_json, done, primary=met and not changes)
    elif met and not changes:
        widgets.button("It is the current plan: go to Export", "best_applied", actions.go, "export")


def _going_back(bench: Bench, searched: core.Plan) -> str:
    """For the label of a button that applies a stale search: what the user would lose by it."""
    undone = edits.changed_options(bench.plan, searched, edits.chosen_by_search(searched, bench.plan))
    undone += ["its overrides"] * (edits.manual(bench.plan) != edits.manual(searched))
    return f", going back to what it had: {', '.join(undone)}" * bool(undone)


def _times_bound(saved: SavedTuning, point: internal.FrontierPoint) -> float | None:
    """Older saved searches hold only the largest error, which says the same if there was one bound for all."""
    if point.times_bound is None and saved.bounds.default and not saved.bounds.outputs:
        return point.error / saved.bounds.default
    return point.times_bound


def _label(point: tradeoff.Point) -> str:
    if point.times_bound is None:
        return f"error {text.error(point.error)}" + " (fails)" * (not point.passed)
    why = "" if point.passed else " (fails)" if point.times_bound > 1 else " (failed when verified)"
    return f"{text.times(point.times_bound)} the bound{why}"


def _price(bench: Bench, saved: SavedTuning, point: internal.FrontierPoint) -> str:
    if saved.tuning.by_size:
        return f"{text.size(point.size_bytes or 0)} · {point.headline}"
    return f"cost {point.cost:.3f} · {point.heavy_low} of {bench.summary.heavy} heavy nodes low"


def _frontier(bench: Bench, saved: SavedTuning) -> None:
    view = state.session().view
    frontier, chosen, choose = saved.tuning.frontier, view.point, view.setter("point")
    if chosen is None or chosen >= len(frontier):
        passing = [at for at, point in enumerate(frontier) if point.passed] or [len(frontier) - 1]
        chosen = next((at for at in passing if frontier[at].plan_json == saved.tuning.plan_json), passing[0])
    axis, places, price = tradeoff.COST, [point.cost for point in frontier], "cost"
    if saved.tuning.by_size:
        (axis, places), price = tradeoff.by_size([point.size_bytes or 0 for point in frontier]), "size"
    points = [
        tradeoff.Point(at, str(at + 1), x, point.error, _times_bound(saved, point), point.passed, point.headline)
        for at, (point, x) in enumerate(zip(frontier, places))
    ]
    text.show(
        tag("h5", "Or choose another trade-off"),
        quiet(f"Each point is a plan that was evaluated, and that none beat in both error and {price}. Click one."),
    )
    plot = tradeoff.scatter(points, axis, chosen, joined=True)
    base.draw(plot, "frontier", f"The frontier of error against {price}", choose)
    labels = [
        f"Point {at + 1} · {_label(points[at])} · {_price(bench, saved, point)}" for at, point in enumerate(frontier)
    ]
    with st.container(horizontal=True):
        widgets.selectbox("Point", "point", dict(enumerate(labels)), chosen, choose, label_visibility="collapsed")
        label = f"Apply this point{_going_back(bench, searching.best_plan(bench, saved))}"
        widgets.button(label, "apply_point", _apply, frontier[chosen].plan_json, f"Point {chosen + 1} is applied.")


def result(bench: Bench) -> None:
    if bench.jobs.is_running("tune"):
        _progress(bench)
    elif saved := bench.results.tuning:
        _outcome(bench, saved, searching.changes_since(bench, saved))
        if saved.tuning.frontier:
            _frontier(bench, saved)
    else:
        price = "size" if internal.is_integer(bench.plan.weights) else "cost"
        words = f"The search's best plan, and its frontier of error against {price}, will appear here."
        text.show(tag("div.empty", words))
