"""The fields in which error bounds are typed. Nothing runs while one holds what cannot be read."""

from functools import partial
from typing import Any

import streamlit as st

import core

from . import bound, state


def field(label: str, name: str, output: str | None, **options: Any) -> None:
    """`output` is a name, a glob or a verdict, or None for all outputs. Unreadable text stays, to be corrected."""
    view, bounds = state.session().view, state.bench().work.bounds
    value = bounds.default if output is None else bounds.outputs.get(output)
    shown = "ignore" * (output in bounds.outputs) if value is None else core.Bounds.typed(value, output or "")
    shown = view.unread_bounds.get(output, shown)
    key = bound.text_input(label, name, shown, partial(_take, output), **options)
    view.bound_fields[name] = key, output, shown


def settle() -> None:
    """Before a run. A click can reach the server together with what was typed before it, and be handled first."""
    view = state.session().view
    for key, output, shown in list(view.bound_fields.values()):
        if st.session_state.get(key, shown) != shown:
            view.unread_bounds[output] = st.session_state[key]
    view.bound_fields.clear()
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
    if all(bounds.ignores(port.name) for port in bench.model.outputs) and not bounds.task_metrics:
        raise core.InputError("That would ignore every output. Leave at least one to be measured.")
    bench.configure(bounds=bounds)
    del unread[output]
