"""The fields in which error bounds are typed. Nothing runs while one holds what cannot be read."""

from functools import partial
from typing import Any

import streamlit as st

import core
from core import internal

from . import state, text, widgets
from .text import quiet, tag
from .work.bench import Bench

OUTPUTS_LISTED, FOLDED_FROM = 100, 4
TASK_METRICS = {
    "(text)": "Texts that change",
    "(labels)": "Labels that change",
    "(accuracy)": "Accuracy lost",
    "(kl)": "KL divergence",
    "(masks)": "1 − the masks' IoU",
    "(rows)": "Ranked rows that change",
    "(boxes)": "1 − the lowest IoU",
    "(cosine)": "1 − the lowest cosine",
    "(neighbours)": "Neighbours that change",
}


def render(bench: Bench, place: str) -> None:
    """`place` keeps the widgets of the popover and of a page apart."""
    current = bench.work.bounds
    about = (
        "Relative L2 error against fp32 on the worst sample: 1e-2 is 1%. "
        "For an integer output, the share of elements that differ. Until you type one, it suits each output's kind "
        "and the narrowest type. The answers are checked too, whatever you type here."
    )
    _field("Error bound", f"{place}_bound", None, placeholder="default", help=about)
    judged = bench.runs.judged(run) if (run := bench.runs.shown()) else None
    measured = {item.name for item in run.comparison.answers.agreements} if run and run.comparison.answers else set()
    metrics = [key for key in TASK_METRICS if key in measured or key in current.outputs]
    is_set = bool(current.outputs.keys() - metrics)
    if len(_outputs(bench)) > 1 or is_set:
        with st.expander("A bound for each output", expanded=is_set):
            for at, key in enumerate(_bounded_outputs(bench)[:OUTPUTS_LISTED]):
                label = tag("code", text.tail(key, 30), title=key)
                _row(label, f"Bound of output {at + 1}", f"{place}_bound_{at}", key, "number or ignore")
    if metrics:
        with st.expander("Bounds on the answers", expanded=bool(current.task_metrics)):
            for key in metrics:
                _row(TASK_METRICS[key], TASK_METRICS[key], f"{place}_bound_{key.strip('()')}", key, _hint(judged, key))
            text.show(quiet("A number replaces the default, and “ignore” turns it off."))


def _hint(judged: core.Comparison | None, metric: str) -> str:
    """The metric's default, if the latest run was held to one."""
    checks = (check for output in judged.outputs.values() for check in output.checks) if judged else ()
    default = min((check.bound for check in checks if check.name == metric), default=None)
    return "such as 0 or 1%" if default is None else f"default {core.Bounds.typed(default, metric)}"


def _outputs(bench: Bench) -> list[str]:
    """Those that are judged. A tensor that only passes between a folder's components is not."""
    return internal.judged_outputs(bench.folder) if bench.folder else [port.name for port in bench.model.outputs]


def _bounded_outputs(bench: Bench) -> list[str]:
    """Many outputs that differ only by a number, such as a KV cache's, share a glob."""
    keys: list[str] = []
    for label, names in core.fold_names(_outputs(bench)).items():
        keys += [label.rpartition(" ×")[0]] if len(names) >= FOLDED_FROM else names
    return list(dict.fromkeys([*keys, *(key for key in bench.work.bounds.outputs if key not in TASK_METRICS)]))


def _row(shown: object, label: str, name: str, key: str, hint: str) -> None:
    with widgets.row():
        text.show(shown)
        _field(label, name, key, placeholder=hint, label_visibility="collapsed", width=130)


def _field(label: str, name: str, output: str | None, **options: Any) -> None:
    """`output` is a name, a glob or a task metric, or None for all outputs. Unreadable text stays, to be corrected."""
    view, bounds = state.session().view, state.bench().work.bounds
    value = bounds.default if output is None else bounds.outputs.get(output)
    shown = "ignore" * (output in bounds.outputs) if value is None else core.Bounds.typed(value, output or "")
    shown = view.unread_bounds.get(output, shown)
    key = widgets.text_input(label, name, shown, partial(_take, output), **options)
    view.drawn_bounds[name] = key, output, shown


def commit() -> None:
    """Apply what was typed, before a run. A click can arrive together with the typing, and be handled first."""
    view = state.session().view
    for key, output, shown in list(view.drawn_bounds.values()):
        if st.session_state.get(key, shown) != shown:
            view.unread_bounds[output] = st.session_state[key]
    view.drawn_bounds.clear()
    for output, typed in list(view.unread_bounds.items()):
        try:
            _take(output, typed)
        except core.InputError as error:
            raise core.InputError(f"Nothing was run. {error} The bound is in Settings.") from None


def _take(output: str | None, typed: str) -> None:
    bench, unread = state.bench(), state.session().view.unread_bounds
    unread[output], typed = typed, typed.strip()
    default, outputs = bench.work.bounds.default, dict(bench.work.bounds.outputs)
    if output is None:
        default = core.Bounds.number(typed) if typed else None
    elif not typed:
        outputs.pop(output, None)
    else:
        outputs[output] = None if typed.lower() == "ignore" else core.Bounds.number(typed, output)
    bounds = core.Bounds(default=default, outputs=outputs)
    if all(map(bounds.ignores, _outputs(bench))) and not bounds.task_metrics:
        raise core.InputError("That would ignore every output. Leave at least one to be measured.")
    bench.document.configure(bounds=bounds)
    del unread[output]
