"""The type of each input and output. Ports that differ only by a number share a row."""

from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import streamlit as st

import core
from core import internal

from ... import actions, text, widgets
from ...text import tag

LISTED = 40


def _choose(plan: core.Plan, label: str, names: tuple[str, ...], choice: Any) -> None:
    """By the row's glob where that matches just its ports, so that the plan stays short."""
    glob = label.rpartition(" ×")[0] if len(names) > 1 else names[0]
    globs = (glob,) if tuple(port for port in plan.ports if fnmatchcase(port, glob)) == names else names
    kept = tuple(pair for pair in plan.io_by_port if pair[0] not in (*globs, *names))
    actions.edit("Interface changed.", io_by_port=(*kept, *((glob, choice) for glob in globs)))


def render(plan: core.Plan) -> None:
    types = plan.ports
    if len(types) < 2:
        return
    with st.expander("A type for each input and output", expanded=bool(plan.io_by_port), key="port_types"):
        for at, (label, names) in enumerate(list(core.fold_names(types).items())[:LISTED]):
            choices = {"low" if internal.is_low(types[name]) else "keep" for name in names}
            shown = choices.pop() if len(choices) == 1 else "some"
            labels = {"keep": "fp32", **({"some": "both"} if shown == "some" else {}), "low": plan.dtype}
            with widgets.row():
                text.show(tag("code", text.tail(label, 28), title=label))
                change = partial(_choose, plan, label, names)
                widgets.segments(
                    f"Type of port {at + 1}", f"port_{at}", labels, shown, change, label_visibility="collapsed"
                )
