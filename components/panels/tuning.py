"""Auto-tune: its settings, its progress, and the frontier that it found."""

from pathlib import Path

import streamlit as st

import core

from .. import actions, bound, state, text, typed_bounds
from ..plots import base, tradeoff
from ..state import action
from ..text import count, quiet, tag
from ..work import jobs
from ..work.bench import Bench
from ..work.records import SavedTuning
from . import settings, strip

STOPPED = {"finished": "", "budget": " The time budget ended it.", "cancelled": " You stopped it."}


def _can_resume(bench: Bench) -> bool:
    return any(override.tuned for override in bench.plan.overrides)


@action
def _start() -> None:
    bench = state.bench()
    typed_bounds.settle()
    if not bench.work.bounds.given:
        raise core.InputError("The search needs an error bound. Type one, such as 0.001.")
    jobs.tune(bench, st.session_state["budget"], warm_start=_can_resume(bench) and st.session_state["warm_start"])


def controls(bench: Bench) -> None:
    with st.container(border=True):
        text.show(
            tag("h4", "Auto-tune"),
            quiet(
                "Finds the plan that keeps the least work in fp32 within your bound, and verifies it on every sample."
            ),
        )
        settings.bounds(bench, "tune")
        st.number_input(
            "Time budget, seconds", 1, None, None, 30, key="budget", placeholder="no limit", persist_state="session"
        )
        if _can_resume(bench):
            about = "Keeps this plan if it still meets the bound, and else moves more of it to fp32. That is quick."
            st.checkbox("Start from the earlier search's plan", bool(bench.carrying), "warm_start", about)
        st.button(
            "Start the search", "tune", None, _start, type="primary", disabled=bool(bench.activity), width="stretch"
        )
        fixed = sum(not override.tuned for override in bench.plan.overrides)
        holdout = bench.work.holdout
        text.show(
            bench.synthetic and text.note("warn", "The inputs are synthetic, so the result may not hold on real data."),
            fixed > 0 and text.note("info", f"The search leaves your {count(fixed, 'override')} in place."),
            quiet(
                f"Holdout: {Path(holdout.path).name}."
                if holdout and holdout.path
                else "No holdout; the Inputs page takes one."
            ),
        )
        if fixed:
            st.button(
                "Remove the overrides",
                "untie",
                None,
                actions.edit,
                ["Overrides removed."],
                {"overrides": ()},
                size="small",
            )


@st.fragment(run_every=strip.POLL_SECONDS)
def _progress(bench: Bench) -> None:
    text.show(
        strip.progress_bar(bench),
        quiet("Cancel keeps the best plan verified so far. You can leave this page meanwhile."),
    )


@action
def _apply(plan_json: str, done: str) -> None:
    """A point is run at once, so that what gets exported has its own full measurement."""
    bench = state.bench()
    actions.restore(done, plan_json)
    if bench.current_run() is None and not bench.activity:
        typed_bounds.settle()
        jobs.run(bench)


def _choose(at: int | None) -> None:
    if at is not None:
        state.session().view.point = at


def _saves(tuning: core.Tuning) -> bool:
    return any(point.passed and point.cost < 1 for point in tuning.frontier)


def _outcome(bench: Bench, saved: SavedTuning) -> None:
    tuning = saved.tuning
    holdout = tuning.holdout and f" On the holdout: {text.worst(tuning.holdout)}."
    noise = max(tuning.self_error.values(), default=0.0)
    text.show(
        (saved.inputs != bench.inputs or saved.bounds != bench.work.bounds)
        and text.note("warn", "This search used other inputs or bounds than the current ones."),
        text.note("bad" if not tuning.met else "good" if _saves(tuning) else "warn", tuning.message),
        *(text.note("warn", caution) for caution in tuning.cautions),
        quiet(
            f"Error {text.worst(tuning.comparison)}, {text.origin(tuning.comparison)}.",
            holdout,
            f" {text.evaluations(tuning)}.{STOPPED[tuning.stopped]}",
            noise > 0 and f" fp32 differs from itself by {text.error(noise)} when the runtime optimises it.",
        ),
    )
    best = next((run.digest for run in reversed(bench.runs) if run.origin == "tune"), None)
    if best == bench.plan.digest:
        st.button("It is the current plan: go to Export", "best_applied", None, actions.go, ["export"])
    else:
        label = "Apply the best plan" if tuning.met else "Apply the closest plan"
        st.button(
            label, "apply_best", None, _apply, [tuning.plan_json, "The search's plan is applied."], type="primary"
        )


def _frontier(bench: Bench, saved: SavedTuning) -> None:
    frontier, chosen = saved.tuning.frontier, state.session().view.point
    if chosen is None or chosen >= len(frontier):
        chosen = next((at for at, point in enumerate(frontier) if point.passed), len(frontier) - 1)
    points = [
        tradeoff.Point(at, str(at + 1), point.cost, point.error, point.passed) for at, point in enumerate(frontier)
    ]
    text.show(
        tag("h5", "Or choose another trade-off"),
        quiet("Each point is a plan that was evaluated, and that none beat in both error and cost. Click one."),
    )
    plot = tradeoff.scatter(points, tradeoff.COST, saved.bounds.default, chosen, joined=True)
    base.draw(
        plot,
        "frontier",
        "The frontier of error against cost",
        on_select=lambda: _choose(base.clicked("frontier")),
        selection_mode="points",
    )
    labels = [
        f"Point {at + 1} · error {text.error(point.error)}{'' if point.passed else ' (fails)'} · cost {point.cost:.3f}"
        f" · {point.heavy_low} of {bench.summary.heavy} heavy nodes low"
        for at, point in enumerate(frontier)
    ]
    with st.container(horizontal=True):
        bound.selectbox("Point", "point", dict(enumerate(labels)), chosen, _choose, label_visibility="collapsed")
        st.button(
            "Apply this point",
            "apply_point",
            None,
            _apply,
            [frontier[chosen].plan_json, f"Point {chosen + 1} is applied."],
        )


def result(bench: Bench) -> None:
    if bench.activity and bench.activity.kind == "tune":
        _progress(bench)
    elif bench.tuning:
        _outcome(bench, bench.tuning)
        if bench.tuning.tuning.frontier:
            _frontier(bench, bench.tuning)
    else:
        text.show(tag("div.empty", "The search's best plan, and its frontier of error against cost, will appear here."))
