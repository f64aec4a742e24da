"""All runs: choosing one, comparing them, and going back to one."""

import pandas as pd
import streamlit as st

import core
from core import internal

from ... import actions, state, text, widgets
from ...paging import paged
from ...plots import base, speed, tradeoff
from ...text import count, quiet, tag
from ...work import edits
from ...work.bench import Bench
from ...work.bench.document import plans_of
from ...work.saved.records import SavedRun
from ...work.wording import narrowed, narrowest_held, reasons, setting_of, short_names, weights_apart

CURRENT = 0  # Runs are numbered from 1.
ORIGINS = {"compare": "", "blame": " · from blame", "tune": " · from a search", "mend": " · from Fix it"}


def _outranked(bench: Bench, run: SavedRun) -> str:
    """A mark for a run of the current plan that yields to one on the target's device."""
    standing = bench.runs.on_device() if bench.runs.is_current(run) else None
    is_outranked = standing and standing.comparison.device != run.comparison.device
    return f"outranked by run {standing.number}" if standing and is_outranked else ""


def _other_inputs(bench: Bench, run: SavedRun) -> str:
    if run.inputs == bench.inputs.key:
        return ""
    return " · its outputs read another way" if bench.inputs.key.startswith(run.samples) else " · on other inputs"


def _label(bench: Bench, run: SavedRun) -> str:
    mark = " · the current plan" if bench.runs.is_current(run) else " · only proposed" * run.is_proposal
    mark = f" · {words}" if (words := _outranked(bench, run)) else mark
    headline = text.headline(bench.runs.judged(run))
    dtype = narrowest_held(run.summary.integers, run.dtype)
    setting, overrides = setting_of(run.comparison), count(run.overrides, "override")
    return f"Run {run.number} · {dtype} {setting} · {headline} · {overrides}{mark}"


def _compared(bench: Bench) -> tuple[int, int]:
    """The two plans of the diff: those that were chosen, or else the latest that differs and the current one."""
    runs, chosen = {run.number: run for run in reversed(bench.runs.all)}, state.session().view.compared
    if chosen and {*chosen} <= {CURRENT, *runs}:
        return chosen
    return next((number for number, run in runs.items() if run.digest != bench.whole.digest), max(runs)), CURRENT


def _restore(run: SavedRun) -> None:
    """The diff goes on showing the same two plans, so the one that was current now goes by its run."""
    bench = state.bench()
    was_current = bench.runs.current()
    first, second = (was_current.number if at == CURRENT and was_current else at for at in _compared(bench))
    state.session().view.compared = first, second
    actions.restore(f"The plan of run {run.number} is restored.", bench.store.plan_text(run.plan))


def _restore_button(bench: Bench, run: SavedRun, key: str, label: str = "Restore") -> None:
    widgets.button(label, key, _restore, run, disabled=run.digest == bench.whole.digest, size="medium")


def choose_run(bench: Bench) -> SavedRun | None:
    view, runs = state.session().view, {run.number: run for run in reversed(bench.runs.all)}
    if not runs:
        return None
    run = runs.get(view.run or 0) or bench.runs.shown() or runs[max(runs)]
    labels, choose = {number: _label(bench, other) for number, other in runs.items()}, view.setter("run")
    with st.container(horizontal=True, vertical_alignment="center"):
        widgets.selectbox("Run", "shown_run", labels, run.number, choose, label_visibility="collapsed", width=680)
        if run.digest != bench.whole.digest:
            st.html(tag("div.hw", tag("span.chip.warn", "not the current plan")), width="content")
            _restore_button(bench, run, "restore_shown", "Restore its plan")
        text.show(tag("span.dim", text.ago(run.time), _other_inputs(bench, run)))
    return run


def _scatter(bench: Bench, places: dict[int, float], axis: tradeoff.Axis, marked: int, key: str) -> None:
    verdicts = {run.number: bench.runs.judged(run) for run in bench.runs.all if run.number in places}
    points = [
        tradeoff.Point(
            at,
            str(at),
            places[at],
            found.error,
            found.times_bound,
            found.passed,
            text.headline(found),
            setting_of(found),
        )
        for at, found in verdicts.items()
    ]
    plot = tradeoff.scatter(points, axis, marked)
    base.draw(plot, key, f"Each run's error against {axis.title}", state.session().view.setter("run"))


def _by_latency(bench: Bench, runs: list[SavedRun], like: internal.Latency, step: str, marked: int) -> None:
    """Of the runs that were timed as `like` was."""
    is_relevant = like.on_gpu or like.on_target
    about = "Measured. Left of the line is faster than fp32."
    about = about if is_relevant else f"Measured on {like.place}, which says nothing about a GPU"
    text.show(tag("h5", "Error against latency", bool(step) and f": {step}"), quiet(about))
    places = {
        run.number: latency.steps[step].mixed.median
        for run in runs
        if (latency := run.comparison.latency) and latency.device == like.device and step in latency.steps
    }
    axis = tradeoff.Axis(f"median ms on {like.place}", "ms", like.steps[step].fp32.median if is_relevant else None)
    _scatter(bench, places, axis, marked, speed.key_of("by_latency", step))


def _by_price(bench: Bench, runs: list[SavedRun], marked: int) -> None:
    """Integer weights are chosen for their size, so with any, that takes the place of the cost."""
    left_out = len(bench.runs.all) - len(runs)
    others = left_out > 0 and f" Left out: {count(left_out, 'run')} on other inputs."
    if any(run.summary.integers for run in runs):
        text.show(tag("h5", "Error against size"), quiet("Of the export.", others))
        axis, places = tradeoff.by_size([run.summary.size_bytes for run in runs])
    else:
        text.show(tag("h5", "Error against cost"), quiet("An estimate from compute and bytes moved.", others))
        axis, places = tradeoff.COST, [run.summary.cost for run in runs]
    _scatter(bench, {run.number: place for run, place in zip(runs, places)}, axis, marked, "by_cost")


def _scatters(bench: Bench, shown: SavedRun) -> None:
    """Runs share a plot only if they had the same samples, and latencies only if one device measured them."""
    alike = [run for run in bench.runs.all if run.samples == shown.samples]
    latest = next(filter(None, (run.comparison.latency for run in (shown, *reversed(alike)))), None)
    *columns, last = st.columns(1 + len(latest.steps if latest else ()), gap="medium")
    if latest:
        for column, step in zip(columns, latest.steps):
            with column:
                _by_latency(bench, alike, latest, step, shown.number)
    with last:
        _by_price(bench, alike, shown.number)


def _list(bench: Bench) -> None:
    text.show(tag("h5", "Every run, with its plan"))
    for _, run, rows in paged(bench.runs.all[::-1], "run_page"):
        found, summary = bench.runs.judged(run), run.summary
        figures = text.headline(found, with_bound=True) + f", on {found.provenance} inputs" * found.synthetic
        details = (
            f"{narrowed(summary, run.dtype, found.target != 'cpu')} · "
            f"{count(summary.casts, 'Cast')} · {text.size(summary.size_bytes)}"
            f" · {count(run.overrides, 'override')} · {text.ago(run.time)}{ORIGINS[run.origin]}"
            f"{_other_inputs(bench, run)}"
        )
        with rows, widgets.row():
            chip = tag("span.chip.plain", words) if (words := _outranked(bench, run)) else text.verdict_chip(found)
            heading = tag("div.heading", tag("b", f"Run {run.number}"), chip, figures)
            text.show(heading, quiet(tag("b", f"{run.dtype} {setting_of(found)}"), f" · {details}"))
            _restore_button(bench, run, f"restore_{run.number}")


def differences(first: core.Plan, second: core.Plan) -> pd.DataFrame:
    def words(decision: core.Decision | None) -> str:
        if decision is None:
            return "–"
        return ", ".join(filter(None, (f"{decision.colour} → {decision.precision}", weights_apart(decision))))

    rows = [
        (key, words(old), words(new), reasons(new) if new else "") for key, (old, new) in first.diff(second).items()
    ]
    return pd.DataFrame(rows, columns=["Node", "From", "To", "Why"])


def _diff(bench: Bench) -> None:
    runs = {run.number: run for run in reversed(bench.runs.all)}
    names = {CURRENT: "The current plan", **{number: f"Run {number}" for number in runs}}
    view, chosen = state.session().view, _compared(bench)
    text.show(tag("h5", "Compare two plans"))
    with st.container(horizontal=True):
        choose = view.setter("compared")
        widgets.selectbox("From", "diff_from", names, chosen[0], lambda at: choose((at, _compared(bench)[1])))
        widgets.selectbox("To", "diff_to", names, chosen[1], lambda at: choose((_compared(bench)[0], at)))
    first, second = (plans_of(bench.whole if at == CURRENT else bench.runs.plan_of(runs[at])) for at in chosen)
    tables = {short: differences(first[name], second[name]) for name, short in short_names(bench.components).items()}
    table = pd.concat(tables, names=["Component"]).reset_index(level=0, drop=not bench.has_siblings)
    changed = dict.fromkeys(words for name in first for words in edits.changed_options(first[name], second[name]))
    options = [f" {words[0].upper()}{words[1:]}." for words in changed]
    text.show(tag("p", f"They differ in {count(len(table), 'node')}." if len(table) else "No node differs.", *options))
    if len(table):
        shown = table.assign(Node=table["Node"].map(text.tail))
        st.dataframe(shown, hide_index=True, row_height=28, alt="The nodes in which the two plans differ")


def render(bench: Bench, run: SavedRun) -> None:
    _scatters(bench, run)
    left, right = st.columns(2, gap="medium")
    with left:
        _list(bench)
    with right:
        _diff(bench)
