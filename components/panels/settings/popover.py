"""The Settings popover: the plan's options, the error bounds and the device."""

from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import streamlit as st

import core
from core import internal

from ... import actions, bound_fields, plan_options, state, text, widgets
from ...text import tag
from ...work.bench import Bench
from . import devices, workers

PORTS_LISTED = 40


def _set_ports(plan: core.Plan, label: str, names: tuple[str, ...], choice: Any) -> None:
    """By the row's glob where that matches just its ports, so that the plan stays short."""
    glob = label.rpartition(" ×")[0] if len(names) > 1 else names[0]
    globs = (glob,) if tuple(port for port in plan.ports if fnmatchcase(port, glob)) == names else names
    kept = tuple(pair for pair in plan.io_by_port if pair[0] not in (*globs, *names))
    actions.edit("Interface changed.", io_by_port=(*kept, *((glob, choice) for glob in globs)))


def _ports(plan: core.Plan) -> None:
    """The type of each input and output. Ports that differ only by a number share a row."""
    types = plan.ports
    if len(types) < 2:
        return
    with st.expander("A type for each input and output", expanded=bool(plan.io_by_port), key="port_types"):
        for at, (label, names) in enumerate(list(core.fold_names(types).items())[:PORTS_LISTED]):
            choices = {"low" if internal.is_low(types[name]) else "keep" for name in names}
            shown = choices.pop() if len(choices) == 1 else "some"
            labels = {"keep": "fp32", **({"some": "both"} if shown == "some" else {}), "low": plan.dtype}
            with widgets.row():
                text.show(tag("code", text.tail(label, 28), title=label))
                title, change = f"Type of port {at + 1}", partial(_set_ports, plan, label, names)
                widgets.segments(title, f"port_{at}", labels, shown, change, label_visibility="collapsed")


def render(bench: Bench) -> None:
    work = bench.work
    limit = "default bounds" if work.bounds.default is None else f"bound {core.format_bound(work.bounds.default)}"
    limit = "bounds by output" if work.bounds.outputs else limit
    limit = "bound unreadable" if state.session().view.unread_bounds else limit
    text.show(tag("div.settled", tag("div", f"next run: {work.device}{workers.place()}"), tag("div", limit)))
    # The label never changes, because that would close it.
    box = st.popover("Settings", icon=":material/settings:", key="settings", on_change="rerun")
    if box.open:
        with box, st.container(horizontal=True, width=700, gap="medium"):
            with st.container(width=320):
                plan_options.main(bench.plan, actions.edit)
                bound_fields.render(bench, "settings")
            with st.container():
                with st.container():  # What is in here comes and goes, and the expander below stays as it is.
                    devices.chooser(bench)
                with st.expander("Interface, repairs and opset", key="rare_options"):
                    plan_options.advanced(bench.plan, actions.edit)
                _ports(bench.plan)
                workers.settings(bench)
