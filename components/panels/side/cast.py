"""A Cast that the conversion adds: why it is there, and the override that would remove it."""

from functools import partial

import streamlit as st

import core

from ... import actions, text, widgets
from ...graph.colouring import ADDED
from ...text import quiet, tag
from ...work.bench import Bench
from .. import buttons


def render(bench: Bench, cast: core.CastInfo) -> None:
    heading = tag("div.heading", tag("h4", "Cast"), text.chip("added", ADDED.fill), f"{cast.source} → {cast.to}")
    value = tag("code.id", cast.value), quiet(text.shape(bench.plan.value(cast.value).shape))
    remedy = text.note("good" if cast.free else "info", cast.remedy)
    text.show(tag("div.inspector", heading, *value, tag("p.reason", cast.reason), remedy))
    with st.container(horizontal=True, gap="xsmall"):
        if cast.fix and not cast.free:
            remove = partial(actions.add_overrides, "The Cast is gone.", *cast.fix)
            widgets.button("Remove this Cast", "remove_cast", remove, size="small")
        if ids := tuple(filter(None, (cast.writer, *cast.readers))):
            buttons.show_nodes("Select its nodes", "cast_nodes", ids)
