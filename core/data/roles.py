"""What each input of a model is for, inferred from the names and shapes that exporters give them."""

import re

import numpy as np

from ..model import walk
from ..model.graph import Graph
from ..model.model import Model, Port
from ..targets.op_table import MOVES
from .fit import Sample

_ROLES = {
    "use_cache": r"use_cache",
    "cache_position": r"cache_position",
    "mask": r"mask",
    "positions": r"position|pos_ids",
    "zeros": r"token_type|segment|logits_to_keep",
    "length": r"(^|_)(len|lens|length|lengths)$",
    "rate": r"^sr$|sampl\w*_rate",
    "decoder_ids": r"decoder_input_ids",
}
_PAST, _PRESENT = re.compile(r"past|cache|(^|[._])kv", re.I), re.compile(r"present|past|cache|(^|[._])kv", re.I)
_CACHE_AFFIXES = re.compile(r"(past|present)(_key_values)?|(^|_)(new|in|out|input|output)(?=_|$)|[._]", re.I)
CHANNELS = (1, 3, 4)


def role(port: Port) -> str:
    """The input's role: "data" if only the user can supply it, and else one that can be derived, such as "mask"."""
    if "float" in port.dtype and len(port.shape or ()) >= 3 and _PAST.search(port.name):
        return "cache"
    found = next((name for name, pattern in _ROLES.items() if re.search(pattern, port.name, re.I)), "data")
    # A float mask of any other rank is additive, or is an image's, and float positions are coordinates.
    return found if "float" not in port.dtype or (found == "mask" and len(port.shape or ()) == 2) else "data"


def with_role(model: Model, wanted: str) -> list[Port]:
    return [port for port in model.inputs if role(port) == wanted and not port.dtype.startswith("optional")]


def token_input(model: Model) -> Port | None:
    integers = [port for port in with_role(model, "data") if port.dtype in ("int64", "int32") and port.shape != ()]
    return max(integers, key=lambda port: (port.name == "input_ids", len(port.shape or ())), default=None)


def decoder_input(model: Model, *, optional: bool = False) -> Port | None:
    """The input that takes a seq2seq decoder's token ids. With `optional`, it may be of an optional type."""
    ports = (port for port in model.inputs if optional or not port.dtype.startswith("optional"))
    return next((port for port in ports if role(port) == "decoder_ids"), None)


def token_mask(model: Model) -> Port | None:
    """The attention mask that marks the padding of the model's first token input."""
    takes_both = bool(token_input(model) and decoder_input(model))
    masks = (port for port in with_role(model, "mask") if len(port.shape or (0, 0)) <= 2 and port.shape != ())
    own = (port for port in masks if not is_cross_attention(port.name) and not (takes_both and "decoder" in port.name))
    return next(own, None)


def signal_input(model: Model) -> Port | None:
    """The input that would take an image or audio."""
    fitting = [port for port in with_role(model, "data") if "float" in port.dtype or port.dtype == "uint8"]
    return max(fitting, key=lambda port: len(port.shape or ()), default=None)


def channel_axis(shape: tuple[int | str | None, ...]) -> int | None:
    """The channel axis of an image's shape, with or without a batch axis: -3, -1, or None if it is no image."""
    if len(shape) in (3, 4):
        for axis, sides in ((-3, shape[-2:]), (-1, shape[-3:-1])):
            is_channels = shape[axis] in CHANNELS or "channel" in str(shape[axis]).lower()
            if is_channels and all(not isinstance(side, int) or side > 4 for side in sides):
                return axis
    return None


def takes_images(model: Model) -> bool:
    port = signal_input(model)
    return bool(port and port.shape and len(port.shape) == 4 and channel_axis(port.shape))


def cache_axes(port: Port) -> tuple[int | None, int | None]:
    """A KV cache's batch axis and sequence axis. Each is None unless it is dynamic."""
    dynamic = {axis: str(dim).lower() for axis, dim in enumerate(port.shape or ()) if not isinstance(dim, int)}
    named = [axis for axis, name in dynamic.items() if re.search("past|seq|len|total", name)]
    usual = len(port.shape or ()) - 2  # As in [batch, heads, sequence, features].
    others = [axis for axis in (usual, *dynamic) if axis and "batch" not in dynamic.get(axis, "batch")]
    grows = next(iter(named + others), None)
    return next((axis for axis in dynamic if axis != grows and axis < 2), None), grows


def is_cross_attention(name: str) -> bool:
    """Whether the name belongs to cross-attention, whose cache of the encoder's keys and values does not grow."""
    return bool(re.search("encoder|cross", name, re.I))


def cache_outputs(model: Model, before: Model | None = None) -> dict[str, str]:
    """For each input that is a KV cache, the output to feed it: of `before`, if that model ran the last step."""
    pasts = [port.name for port in with_role(model, "cache")]
    presents = [port.name for port in (before or model).outputs if _PRESENT.search(port.name)]
    by_stem = {_CACHE_AFFIXES.sub("", name): name for name in presents}
    paired = {name: by_stem[stem] for name in pasts if (stem := _CACHE_AFFIXES.sub("", name)) in by_stem}
    return dict(zip(pasts, presents)) if len(paired) < len(pasts) == len(presents) else paired


def is_cache_output(name: str) -> bool:
    return bool(re.search(r"(^|[._])(present|past)|cache", name, re.I))


def has_past(model: Model, sample: Sample) -> bool:
    """Whether the sample is a decode step: it brings the keys and values of earlier tokens, and uses them."""
    caches = (port.name for port in with_role(model, "cache") if not is_cross_attention(port.name))
    is_used = all(np.any(sample.get(port.name, True)) for port in with_role(model, "use_cache"))
    return is_used and any(np.size(sample[name]) for name in caches if name in sample)


def batch_size(model: Model, sample: Sample) -> int:
    """How many examples `sample` holds: the length of a first axis that its data and an output share."""
    lengths = {len(sample[port.name]) for port in with_role(model, "data") if np.ndim(sample.get(port.name, 0)) >= 2}
    if len(lengths) != 1:
        return 1
    (length,) = lengths
    firsts = [port.shape[0] if port.shape else None for port in model.outputs if port.shape != ()]
    return length if any(first == length or not isinstance(first, int) for first in firsts) else 1


def table_rows(graph: Graph, name: str) -> int | None:
    """The number of rows of the smallest embedding table that the input `name` indexes."""
    found, stack, seen = [], [name], {name}
    while stack:
        value = stack.pop()
        for node in graph.readers.get(value, ()):
            table = None
            if node.op_type in ("Gather", "GatherBlockQuantized") and node.inputs[1] == value:
                table = graph.constants.get(node.inputs[0])
            elif node.op_type == "EmbedLayerNormalization" and node.inputs[0] == value:
                table = graph.constants.get(node.inputs[2])
            elif node.op in MOVES and seen.isdisjoint(node.outputs):
                seen.update(node.outputs)
                stack += node.outputs
            if table is not None and table.dims:
                found.append(table.dims[walk.attribute(node.proto, "axis", 0)])
    return min(found, default=None)
