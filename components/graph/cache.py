"""Skeletons, outlines and drawings, each made once. Arguments that start with `_` are not part of the cache key."""

import onnx
import streamlit as st

import core

from ..work.bench import Bench
from .drawing import drawing
from .fused import FusedGraph
from .outline import Excerpt, Outline

BIG = 2000  # Nodes.


def is_big(plan: core.Plan) -> bool:
    """Too big for its first drawing to wait for shape inference, so its edges go without their shapes."""
    return len(plan.graph_nodes) > BIG


@st.cache_resource(max_entries=6, show_spinner=False)
def _skeleton(key: str, _plan: core.Plan, converted: bool) -> onnx.ModelProto:
    return core.skeleton(_plan, converted=converted, shapes=not is_big(_plan))


@st.cache_resource(max_entries=8, show_spinner=False)
def _outline(key: str, _plan: core.Plan, shapes: bool) -> Outline:
    return Outline(_plan, _skeleton(key, _plan, False), shapes=shapes)


@st.cache_resource(max_entries=6, show_spinner=False)
def _fused(key: str, _plan: core.Plan, converted: str | None) -> FusedGraph:
    skeleton = _skeleton(key + (converted or ""), _plan, converted is not None)
    made = core.find_fusions(_plan).made if converted and _plan.fuse else ()
    return FusedGraph(_outline(key, _plan, False), skeleton, made)


@st.cache_resource(max_entries=32, show_spinner=False)
def _drawing(key: str, _plan: core.Plan, shapes: bool, converted: str | None, excerpt: Excerpt | None) -> bytes:
    outline = _outline(key, _plan, shapes)
    skeleton = _skeleton(key + (converted or ""), _plan, converted is not None)
    return drawing(skeleton, outline, outline.shown(excerpt), _fused(key, _plan, converted))


def graph_variant(plan: core.Plan) -> str:
    """Equal for two plans of a model if they have the same nodes."""
    return f"{plan.opset}{' frozen' * plan.freeze}"


def graph_key(bench: Bench) -> str:
    return f"{bench.store.key}{bench.name}@{graph_variant(bench.plan)}"


def outline_of(bench: Bench, shapes: bool = False) -> Outline:
    return _outline(graph_key(bench), bench.plan, shapes)


def fused_of(bench: Bench, converted: bool) -> FusedGraph:
    return _fused(graph_key(bench), bench.plan, bench.plan.digest if converted else None)


def drawing_of(bench: Bench, shapes: bool, converted: bool, excerpt: Excerpt | None) -> bytes:
    return _drawing(graph_key(bench), bench.plan, shapes, bench.plan.digest if converted else None, excerpt)
