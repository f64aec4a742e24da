"""Masked Softmax: softmax(scores + mask), or softmax(where(keep, scores, sentinel)).

The scores are the largest tensor in attention, so a Cast between the mask and the Softmax is especially costly. The Add
fuses if the mask has the scores' last axis, and is broadcast over only the leading or only the trailing other axes.
"""

from collections.abc import Iterator

from ..model import walk
from ..model.graph import Node
from .region import Region
from .view import RuntimeView


def find(view: RuntimeView) -> Iterator[Region]:
    for node in view.nodes:
        masking = view.previous(node, view.inputs(node)[0], "Add", "Where") if node.op == "Softmax" else None
        if masking and not (masking.op == "Add" and any(_is_bias(view, name) for name in view.inputs(masking))):
            kernel = "BiasSoftmax" if masking.op == "Add" and _fuses(view, masking, node) else None
            yield Region("masked Softmax", kernel, view.indexes(masking, node))


def _is_bias(view: RuntimeView, name: str) -> bool:
    return name in view.constant and len(view.shape(name) or ()) == 1


def _fuses(view: RuntimeView, add: Node, softmax: Node) -> bool:
    scores = view.shape(add.outputs[0])
    shapes = [view.shape(name) for name in add.inputs]
    axis = walk.attribute(softmax.proto, "axis", -1 if view.graph.opsets.get("", 0) >= 13 else 1)
    if not scores or scores not in shapes or None in shapes or axis not in (-1, len(scores) - 1):
        return False
    mask = shapes[1 - shapes.index(scores)] or ()
    mask = (1,) * (len(scores) - len(mask)) + mask
    ones = (1,) * len(scores)
    splits = range(len(scores))
    return mask[-1] == scores[-1] and any(
        mask[:-1] in (scores[:at] + ones[at:-1], ones[:at] + scores[at:-1]) for at in splits
    )
