"""Rows of token ids: special and low ids, one token and a long row, and padding on either side.

Special tokens carry a transformer's largest activations. Vocabularies have them at the very start or the very end.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...data.fill import fill, to_fixed_batch
from ...data.fit import Sample, numpy_dtype
from ...data.roles import decoder_input, is_cross_attention, role, table_rows, token_input, token_mask, with_role
from ...model.model import Model, Port, graph_of
from .draft import Draft

LONG = 128
_SHORTER = (64, 32, 16, 8)  # Tried in turn for a model that refuses a row as too long.
_PADDING = 7  # Positions that a padded row gains.
_LEAST_VOCABULARY = 100  # Assumed where the table that the ids index cannot be found.


class Row(NamedTuple):
    name: str
    ids: Sequence[int]
    padded: Literal["left", "right"] | None = None
    is_prompt: bool = False


def ids_input(model: Model) -> Port | None:
    """The input that takes token ids, if there is one."""
    port = token_input(model) or decoder_input(model)
    if port is None or len(port.shape or (0, 0)) > 2:
        return None
    return port if table_rows(graph_of(model), port.name) or re.search("ids|token", port.name, re.I) else None


def drafts(model: Model, base: Sample) -> list[Draft]:
    if (port := ids_input(model)) is None:
        return []
    size = min(table_rows(graph_of(model), port.name) or _LEAST_VOCABULARY, np.iinfo(numpy_dtype(port)).max)
    words = np.random.default_rng(0).integers(0, size, 16).tolist()
    rows = (
        Row("the lowest token ids", range(LONG)),
        Row("one token", [1], is_prompt=True),
        Row("random token ids, padded on the right", [0, *words[:9], 2, 1], "right"),
        Row("the highest token ids, padded on the left", [-1, *words[9:], *range(-2, -10, -1)], "left"),
    )
    return of_rows(model, base, [row._replace(ids=[number % size for number in row.ids]) for row in rows])


def of_rows(model: Model, base: Sample, rows: Sequence[Row], pad: int = 0, noun: str = "input") -> list[Draft]:
    """Each row at its own length, and as alternatives, at lengths that a stricter model may accept."""
    port = ids_input(model)
    assert port, "only a model that takes tokens gets rows"
    usual, made = base[port.name].shape[-1], []
    for row in rows:
        own = len(row.ids) + _PADDING * bool(row.padded and token_mask(model))
        is_fixed = port.shape and isinstance(port.shape[-1], int)
        lengths = [usual] if is_fixed else dict.fromkeys([own, usual, *(one for one in _SHORTER if one < own)])
        samples = [_sample(model, base, port, row, length, pad) for length in lengths]
        made.append(Draft(row.name, samples, noun, row.is_prompt))
    return made


def _sample(model: Model, base: Sample, port: Port, row: Row, length: int, pad: int) -> Sample:
    """`base` with `row` as its tokens, cut or padded to `length`, and with a matching mask and positions."""
    ids = np.array(row.ids[:length])
    margins = (length - len(ids), 0) if row.padded == "left" else (0, length - len(ids))
    given = {port.name: np.pad(ids, margins, constant_values=pad)}
    for other in with_role(model, "decoder_ids"):
        width = other.shape[-1] if other.shape and isinstance(other.shape[-1], int) else len(ids)
        given.setdefault(other.name, np.resize(ids, width))
    if mask := token_mask(model):
        used = np.pad(np.ones(len(ids)), margins)
        width = mask.shape[-1] if mask.shape and isinstance(mask.shape[-1], int) else length
        given[mask.name] = np.pad(used, (0, max(width - length, 0)))
    given = {name: values[None] if base[name].ndim == 2 else values for name, values in given.items()}
    resized = _resized(model, base, port, length)
    kept = {one.name for one in model.inputs if role(one) == "data" or is_cross_attention(one.name)}
    own = {name: values for name, values in resized.items() if name in kept} | to_fixed_batch(model, given)
    return resized | fill(model, own)


def _resized(model: Model, base: Sample, ids: Port, length: int) -> Sample:
    """Repeats or cuts each input that has a value for every token, such as a layout model's boxes."""
    old, resized = base[ids.name].shape[-1], dict(base)
    for port in model.inputs:
        for axis, dim in enumerate(port.shape or ()) if port.name in base and not is_cross_attention(port.name) else ():
            if axis and not isinstance(dim, int) and base[port.name].shape[axis] == old > 1 and role(port) != "cache":
                resized[port.name] = resized[port.name].take(np.arange(length) % old, axis)
    return resized
