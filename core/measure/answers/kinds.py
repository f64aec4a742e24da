"""Guesses what an output is, from its name, the node that makes it, and one example's values."""

import re

import numpy as np

from ...model.graph import Graph
from ..inputs.fit import is_float
from ..inputs.roles import channel_axis
from ..inputs.spec import Kind
from ..metrics import looks_like_logits

_LEAST_SOUND, _LEAST_EMBEDDING = 4000, 8  # The fewest elements of audio, and of an embedding.


def guess_kind(graph: Graph, name: str, values: np.ndarray, *, is_ranked: bool) -> Kind:
    """`values` has no batch axis. `is_ranked` says that its rows were chosen by a TopK or by NMS."""

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, name, re.IGNORECASE))

    if not is_float(values.dtype):
        if is_ranked or says("len|num|count|shape|dur"):
            return "values"
        if values.size == 1:
            return "label"
        is_map = values.ndim > 1 and min(values.shape[-2:]) > 4 and values.dtype.kind != "O"
        return "image" if is_map else "tokens" if values.ndim == 1 and values.dtype.kind in "iu" else "values"
    if values.ndim == 2 and values.shape[-1] == 4 and (is_ranked or says("box")):
        return "boxes"
    if is_ranked or values.size < 2:
        return "values"
    is_logits, is_one_row = looks_like_logits(graph, name), values.size == values.shape[-1]
    if is_one_row and (
        says("audio|wav|speech|sound")
        or (values.size >= _LEAST_SOUND and not is_logits and not says("emb|feat|hidden|pool"))
    ):
        return "audio"
    if (values.ndim == 3 and channel_axis(values.shape)) or (
        values.ndim > 1 and says("image|depth|mask|recon|alpha|pixel")
    ):
        return "image"
    if is_logits and values.shape[-1] > 1:
        return "label" if is_one_row else "tokens" if values.ndim == 2 else "values"
    is_embedding = values.shape[-1] >= _LEAST_EMBEDDING and (values.ndim == 1 or says("emb|hidden|feat|pool"))
    return "embedding" if is_embedding and values.ndim <= 2 else "values"
