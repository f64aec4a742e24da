"""Guesses what an output is, from its name, the node that makes it, and one example's values."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, get_args

import numpy as np

from ...data.fit import is_float
from ...data.roles import channel_axis, is_cache_output
from ...data.spec import OutputKind
from ...model.graph import Graph
from ...model.model import Model, Port, graph_of
from ...targets.op_table import MOVES, RESHAPES
from .matching import selections

_LEAST_SOUND, _LEAST_EMBEDDING = 4000, 8  # The fewest elements of audio, and of an embedding.
_LENGTHS = 1, 4, 16  # The lengths that `possible_kinds` tries for a dynamic axis.
_NUMPY_KINDS = {"float": "f", "bfloat": "f", "int": "i", "uint": "i", "bool": "?", "string": "O"}
_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization")


class OutputTraits(NamedTuple):
    """What the graph says about an output, before any value is seen."""

    is_ranked: bool  # A TopK or an NMS chose its rows.
    is_linear: bool  # It comes straight from a linear layer, where a tiny channel is a real value in small units.
    is_normed: bool  # It comes straight from a norm, as a transformer's hidden states do.
    is_logits: bool  # Its name or a LogSoftmax says so.
    may_be_logits: bool  # It looks like a classifier's head, but so does a regression head.
    scores_pixels: bool  # It is logits from a Conv or a Resize, whose classes are the channels.


def _op_before(graph: Graph, name: str, through: Collection[str]) -> str | None:
    """The op that produces `name`, looking back past the ops `through`. None if one of those joins two activations."""
    while (node := graph.producer.get(name)) and node.op in through:
        activations = [item for item in node.inputs if graph.is_fp32(item) and item not in graph.constants]
        if len(activations) != 1:
            return None
        name = activations[0]
    return node.op_type if node else None


def _has(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, name, re.IGNORECASE))


def output_traits(graph: Graph) -> dict[str, OutputTraits]:
    ranked = {name for selection in graph.derived(selections) if selection.is_direct for name in selection.outputs}

    def traits(name: str) -> OutputTraits:
        last, scaled = (_op_before(graph, name, ops) for ops in (RESHAPES | {"Add"}, MOVES | {"Add", "Mul", "Div"}))
        is_head = last in ("MatMul", "Gemm", "Softmax") and not _has(name, "embed|hidden|feat|recon|present|box|pool")
        is_logits = _has(name, "logit|log.?prob") or last == "LogSoftmax"
        may_be_logits = is_logits or is_head or _has(name, "prob|score|class")
        is_spatial = _op_before(graph, name, {"Identity", "Add", "Softmax"}) in ("Conv", "ConvTranspose", "Resize")
        return OutputTraits(
            is_ranked=name in ranked,
            is_linear=scaled in ("MatMul", "Gemm"),
            is_normed=scaled in _NORMS,
            is_logits=is_logits,
            may_be_logits=may_be_logits,
            scores_pixels=may_be_logits and is_spatial,
        )

    return {name: traits(name) for name in graph.outputs}


def _guess_discrete(name: str, traits: OutputTraits, values: np.ndarray) -> OutputKind:
    if traits.is_ranked or _has(name, "len|num|count|shape|dur"):
        return "values"
    if values.size == 1:
        return "label"
    if values.dtype.kind == "O":
        return "values"
    if values.dtype == bool or _has(name, "mask") or (values.ndim > 1 and min(values.shape[-2:]) > 4):
        return "mask"
    return "tokens" if values.ndim == 1 else "values"


def _is_picture(name: str, values: np.ndarray) -> bool:
    if values.ndim > 1 and _has(name, "image|depth|recon|alpha|pixel") and not _has(name, "emb|feat|logit"):
        return True
    return values.ndim == 3 and channel_axis(values.shape) is not None


def guess_kind(name: str, traits: OutputTraits, values: np.ndarray) -> OutputKind:
    """The kind of the output `name`, from one example's `values`, which have no batch axis."""
    if not is_float(values.dtype):
        is_pixels = values.dtype == np.uint8 and _is_picture(name, values) and values.max(initial=0) > 127
        return "image" if is_pixels and not _has(name, "mask") else _guess_discrete(name, traits, values)
    if values.ndim > 0 and values.shape[-1] == 4 and ((traits.is_ranked and values.ndim == 2) or _has(name, "box")):
        # Offsets from anchors go by the same names. Read as corners or as sizes, some of them are negative.
        is_offsets = (values[..., 2:] < values[..., :2]).any() and (values[..., 2:] < 0).any()
        return "values" if is_offsets else "boxes"
    if traits.is_ranked or values.size < 2 or is_cache_output(name):
        return "values"
    is_one_row = values.size == values.shape[-1]
    if values.ndim > 1 and not is_one_row and (_has(name, "mask") or traits.scores_pixels):
        return "mask" if values.ndim > 2 or _has(name, "mask") else "values"
    if traits.is_logits and values.shape[-1] > 1:
        return "label" if is_one_row else "tokens"
    is_long = values.size >= _LEAST_SOUND and not traits.may_be_logits and not _has(name, "emb|feat|hidden|pool")
    if is_one_row and (is_long or _has(name, "audio|wav|speech|sound")):
        return "audio"
    if _is_picture(name, values):
        return "image"
    if traits.may_be_logits and values.shape[-1] > 1:
        return "label" if is_one_row else "tokens" if values.ndim == 2 else "values"
    is_features = values.ndim == 1 or traits.is_normed or _has(name, "emb|hidden|feat|pool")
    return "embedding" if is_features and values.ndim <= 2 and values.shape[-1] >= _LEAST_EMBEDDING else "values"


def possible_kinds(model: Model, chosen: Mapping[str, OutputKind]) -> dict[str, set[OutputKind]]:
    """By output, every kind that it may turn out to have, as far as its declared type and shape tell."""
    traits = graph_of(model).derived(output_traits)

    def of(port: Port) -> set[OutputKind]:
        if port.name in chosen:
            return {chosen[port.name]}
        dtype = next((dtype for start, dtype in _NUMPY_KINDS.items() if port.dtype.startswith(start)), None)
        if dtype is None:  # A sequence or a map.
            return set()
        if port.shape is None:
            return set(get_args(OutputKind))
        zero = np.zeros((), dtype)
        shapes = {
            tuple(dim if isinstance(dim, int) and dim > 0 else length for dim in port.shape) for length in _LENGTHS
        }
        examples = (np.broadcast_to(zero, shape[has_batch:]) for shape in shapes for has_batch in (0, 1))
        return {guess_kind(port.name, traits[port.name], example) for example in examples}

    return {port.name: of(port) for port in model.outputs}


def can_be(kind: OutputKind, values: np.ndarray) -> bool:
    """Whether such values can be read as that kind at all."""
    if kind in ("label", "tokens", "values"):
        return kind == "values" or values.size > 0
    is_numeric = values.dtype.kind != "O" and values.ndim > 0
    return is_numeric and (values.shape[-1] == 4 if kind == "boxes" else values.size > 0)
