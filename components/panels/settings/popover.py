"""The Settings popover: the plan's options, the error bounds and the device."""

import streamlit as st

import core

from ... import actions, bound_fields, plan_options, state, text
from ...text import tag
from ...work.bench import Bench
from . import devices, ports, workers


def render(bench: Bench) -> None:
    work = bench.work
    limit = "default bounds" if work.bounds.default is None else f"bound {core.format_bound(work.bounds.default)}"
    limit = "bounds by output" if work.bounds.outputs else limit
    limit = "bound unreadable" if state.session().view.unread_bounds else limit
    text.show(tag("div.settled", tag("div", f"device {work.device}{workers.place()}"), tag("div", limit)))
    # The label never changes, because that would close it.
    box = st.popover("Settings", icon=":material/settings:", key="settings", on_change="rerun")
    if box.open:
        with box, st.container(horizontal=True, width=700, gap="medium"):
            with st.container(width=320):
                plan_options.main(bench.plan, actions.set_options)
                bound_fields.render(bench, "settings")
            with st.container():
                with st.container():  # What is in here comes and goes, and the expander below stays as it is.
                    devices.chooser(bench)
                with st.expander("Interface, weights, repairs and opset", key="rare_options"):
                    plan_options.advanced(bench.plan, actions.set_options)
                ports.render(bench.plan)
                workers.settings(bench)
