"""LayerNorm and RMSNorm, decomposed into elementary ops.

    RMSNorm(x)   = x / sqrt(mean(x²) + epsilon) · scale
    LayerNorm(x) = RMSNorm(x - mean(x)) + bias

x² overflows fp16 from 256 on, so the *statistics* (the nodes before the scale) stay fp32, and the low form is `x Cast
[statistics] Cast Mul Add`. onnxruntime fuses all of that, Casts included, into one kernel that computes in fp32
internally, and a runtime that does not fuse it computes the same. The fused kernel reads the first Cast's input
directly, provided that only the norm uses that Cast, and then needs its scale in the same type as that input.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..model.graph import Node
from .region import Region
from .view import RuntimeView, reduces_last_axis

LAYER_NORM, RMS_NORM = "LayerNormalization", "SimplifiedLayerNormalization"


@dataclass(frozen=True)
class Norm:
    """One matched norm. A field is None where this form of the norm has no such step."""

    data: str
    centre: tuple[Node, ...]  # The ReduceMean, the Sub and, in an already mixed model, a Cast after them.
    square: Node
    spread: tuple[Node, ...]  # From the ReduceMean of the squares to the square root.
    invert: Node | None  # 1 / root.
    apply: tuple[Node, ...]  # The nodes that divide by the root.
    scale: Node | None
    bias: Node | None
    cast: Node | None  # Between `apply` and `scale`, in a model that is already mixed.

    @property
    def statistics(self) -> tuple[Node, ...]:
        return tuple(filter(None, (*self.centre, self.square, *self.spread, self.invert, *self.apply)))


def matches(view: RuntimeView) -> Iterator[Norm]:
    for node in view.nodes:
        inputs = view.inputs(node)
        squares = (node.op == "Pow" and view.scalar(inputs[1]) == 2) or (node.op == "Mul" and inputs[0] == inputs[1])
        if squares and (found := _match(view, node)):
            yield found


def _match(view: RuntimeView, square: Node) -> Norm | None:
    centred = view.inputs(square)[0]
    mean = view.next(square, "ReduceMean")
    epsilon = view.next(mean, "Add")
    root = view.next(epsilon or mean, "Sqrt", "Pow")
    if not mean or not root or (root.op == "Pow" and abs(view.scalar(view.inputs(root)[1]) or 0) != 0.5):
        return None
    late_epsilon = None if epsilon else view.next(root, "Add")
    last = late_epsilon or root
    invert = view.next(last, "Reciprocal", "Div")
    if invert and invert.op == "Div" and view.scalar(view.inputs(invert)[0]) != 1:
        invert = None
    inverted = bool(invert) or (root.op == "Pow" and view.scalar(view.inputs(root)[1]) == -0.5)
    apply = view.next(invert or last, "Mul" if inverted else "Div")
    if not apply:
        return None

    widening = view.producer(centred, "Cast")
    sub = view.producer(view.inputs(widening)[0] if widening else centred, "Sub")
    average = sub and view.producer(view.inputs(sub)[1], "ReduceMean")
    centred_on_itself = sub and average and view.inputs(average)[0] == view.inputs(sub)[0]
    centre = tuple(filter(None, (average, sub, widening))) if centred_on_itself else ()
    data = view.inputs(centre[0])[0] if centre else centred
    spread = tuple(filter(None, (mean, epsilon, root, late_epsilon)))
    if view.other(apply, (invert or last).outputs[0]) != centred:
        folded = _folded_into_gain(view, apply, data, centre[0]) if centre and inverted else None
        return Norm(data, centre, square, spread, invert, folded, None, None, None) if folded else None
    cast = view.next(apply, "Cast")
    scale = _affine(view, cast or apply, "Mul")
    bias = _affine(view, scale, "Add") if centre else None
    return Norm(data, centre, square, spread, invert, (apply,), scale, bias, cast)


def _affine(view: RuntimeView, before: Node | None, op: str) -> Node | None:
    """The next node, if it applies a learned scale or bias: a constant, or any vector."""
    node = view.next(before, op)
    given = view.other(node, before.outputs[0]) if node and before else ""
    return node if given in view.constant or (given and len(view.shape(given) or ()) == 1) else None


def _folded_into_gain(view: RuntimeView, gain: Node, data: str, mean: Node) -> tuple[Node, ...] | None:
    """TensorFlow's form: x · gain + (bias - mean · gain). Its two terms cancel, so all of it counts as statistics."""
    uses = {view.other(node, gain.outputs[0]): node for node in view.readers(gain.outputs[0]) if node.op == "Mul"}
    scaled, shift = uses.get(data), uses.get(mean.outputs[0])
    offset = view.next(shift, "Sub")
    total = view.next(scaled, "Add")
    if scaled and shift and offset and total and total is view.next(offset, "Add"):
        return gain, scaled, shift, offset, total
    return None


def kernel_of(view: RuntimeView, norm: Norm, *, canonical: bool = False) -> str | None:
    """The kernel that the runtime fuses the norm into. With `canonical`, after the `respell_norm` repair."""
    spelling = [node.op for node in norm.spread]
    known = canonical or (norm.square.op == "Pow" and (norm.invert is None or norm.invert.op == "Div"))
    if not known or spelling != ["ReduceMean", "Add", "Sqrt"] or not norm.scale:
        return None
    factor = view.other(norm.scale, (norm.cast or norm.apply[0]).outputs[0])
    if not reduces_last_axis(view, norm.spread[0]) or len(view.shape(factor) or [0]) != 1:
        return None
    if norm.bias and view.next(norm.centre[0], "Sub") and reduces_last_axis(view, norm.centre[0]):
        shift = view.other(norm.bias, norm.scale.outputs[0])
        if view.shape(shift) == view.shape(factor) and view.is_private(norm.centre[1].outputs[0], norm.statistics):
            return LAYER_NORM
    return RMS_NORM  # If a LayerNorm does not fuse whole, the part after its Sub still fuses as an RMSNorm.


def _residual(view: RuntimeView, data: str, readers: tuple[Node, ...]) -> tuple[tuple[int, ...], ...]:
    """The residual Add, and the bias Add before it, that SkipLayerNormalization absorbs."""
    add = view.producer(data, "Add")
    shapes = {view.shape(name) for name in view.inputs(add)} if add else set()
    if not add or len(shapes) != 1 or len(shapes.pop() or ()) != 3 or not view.is_private(data, readers):
        return ()
    biases = [bias.index for name in view.inputs(add) if (bias := view.bias_before(name, [add]))]
    return ((add.index, *biases[:1]),)


def find(view: RuntimeView) -> Iterator[Region]:
    for norm in matches(view):
        kernel = None if norm.cast else kernel_of(view, norm)
        statistics = view.indexes(*norm.statistics)
        tail = () if norm.cast else (norm.scale, norm.bias if kernel != RMS_NORM else None)
        whole = view.indexes(*norm.statistics, *tail)
        members = view.indexes(*tail)
        first = norm.centre[0] if norm.centre else norm.square
        apart = view.indexes(*norm.centre) if kernel == RMS_NORM else ()
        scaled = norm.scale.inputs if norm.scale else ()
        yield Region(
            "LayerNorm" if norm.centre else "RMSNorm",
            kernel,
            members,
            statistics=tuple(index for index in whole if index in statistics or index not in members),
            apart=apart,
            neighbours=_residual(view, norm.data, norm.centre) if kernel == LAYER_NORM else (),
            input=first.inputs[0],
            input_names=view.names(norm.data) if not apart and view.is_local(first.inputs[0], first) else (),
            normalised=next((name for name in scaled if view.name(name) == norm.apply[-1].outputs[0]), ""),
        )
    for node in view.nodes:
        if node.op == LAYER_NORM and (residual := _residual(view, view.inputs(node)[0], (node,))):
            yield Region("LayerNorm", LAYER_NORM, (node.index,), neighbours=residual)
