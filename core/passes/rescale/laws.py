"""Each op's *law*: how a scale on its inputs passes to its outputs. An op with no law needs unscaled values.

A new law needs a layer in tests/passes/test_rescale_random.py, and a run of `make sweeps`. Never remove one: a locked
plan records only exponents, and replay checks each law again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...model import blockwise, walk
from ...model.graph import CONTROL_FLOW, Graph, Node
from ...regions.view import RuntimeView
from ...targets.op_table import MOVES, POOLS, SHAPE_READERS

# A *slot* is a position in a node's `reads + writes`. An equation maps slots to coefficients, and requires that the sum
# of coefficient times exponent is zero.
Equation = Mapping[int, int]

# f(2x, 2y, …) = 2 f(x, y, …), over all the op's float inputs.
_HOMOGENEOUS = (MOVES | POOLS) - {"Resize", "Upsample", "Dropout", "CastLike", blockwise.LOOKUP} | {
    *("Add", "Sub", "Sum", "Mean", "Min", "Max", "Clip", "Abs", "Neg", "Relu", "LeakyRelu", "TopK", "CumSum"),
    *("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "com.microsoft.BiasAdd"),
}
# Homogeneous in the first input only. The others are parameters, slopes or coordinates.
_FIRST_INPUT = {"Resize", "Upsample", "Dropout", "CastLike", "PRelu", "GridSample"}
# The output does not depend on the scale of the first input.
_INVARIANT = {"ArgMax", "ArgMin", "Sign", "IsNaN", "IsInf", "NonZero", "LpNormalization", "Hardmax"}
_ORDERINGS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BILINEAR = {"Mul", "MatMul", "Gemm", "Conv", "ConvTranspose", "com.microsoft.FusedMatMul"}
_POWERS = {2.0: (2, 1), 0.5: (1, 2), -0.5: (-1, 2), -1.0: (-1, 1)}  # As a numerator and a denominator.
# The single-node norms, each with its default epsilon.
EPSILONS = dict.fromkeys(
    (
        *("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "InstanceNormalization"),
        *("GroupNormalization", "BatchNormalization", "com.microsoft.GroupNorm"),
    ),
    1e-5,
) | dict.fromkeys(("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"), 1e-12)


@dataclass(frozen=True)
class Law:
    equations: tuple[Equation, ...] = ()
    # Slots that accept any exponent. A norm's epsilon is then scaled by its input's scale squared.
    free: tuple[int, ...] = ()
    # Slots that are multiplied, so their relative precision matters however small they are.
    factors: tuple[int, ...] = ()

    @property
    def slots(self) -> set[int]:
        """The slots that may be scaled. All others need their true values."""
        return {*self.free, *(slot for equation in self.equations for slot in equation)}


def laws(graph: Graph) -> dict[int, Law]:
    """The law of each node that has one, by node index."""
    found = ((node.index, _law(graph, node)) for node in graph.nodes if any(map(graph.is_fp32, ends(node))))
    return {index: law for index, law in found if law}


def ends(node: Node) -> tuple[str, ...]:
    """The value in each slot."""
    return node.reads + node.writes


def _alike(slots: Iterable[int], other: int) -> tuple[Equation, ...]:
    return tuple({slot: 1, other: -1} for slot in slots if slot != other)


def _law(graph: Graph, node: Node) -> Law | None:
    floats = [slot for slot, name in enumerate(ends(node)) if graph.is_fp32(name)]
    result = len(node.reads)
    inputs = [slot for slot in floats if slot < result]
    if node.op in CONTROL_FLOW:
        return _of_control_flow(graph, node, floats)
    if node.op in _INVARIANT or (node.op in SHAPE_READERS and node.op != "CastLike"):
        return Law(free=(0,)) if 0 in floats else None
    if node.op in _ORDERINGS:
        return Law(_alike(inputs, 0), free=(0,))
    if node.op == "ConstantOfShape":
        return None if any(_fill(node)) else Law(free=(result,))
    if result not in floats or not inputs or _mixes_in_a_number(node):
        return None
    if node.op in _HOMOGENEOUS:
        return Law(_alike(floats, result))
    if node.op in _FIRST_INPUT:
        typed_like = (1,) if node.op == "CastLike" else ()
        return Law(_alike([0], result), free=typed_like) if 0 in floats else None
    if node.op in _BILINEAR or node.op == "Einsum":
        factors = tuple(inputs if node.op == "Einsum" else inputs[:2])
        bias = _alike(inputs[len(factors) :], result)
        return Law(({**dict.fromkeys(factors, 1), result: -1}, *bias), factors=factors)
    if node.op in (blockwise.PRODUCT, blockwise.LOOKUP):  # A zero point counts in codes, so it is never scaled.
        factors = (0, blockwise.SCALES) if node.op == blockwise.PRODUCT else (blockwise.SCALES,)
        bias = _alike({blockwise.BIAS}.intersection(inputs), result)
        return Law(({**dict.fromkeys(factors, 1), result: -1}, *bias), factors=factors)
    if node.op == "Div":
        return Law(({0: 1, 1: -1, result: -1},), factors=(0, 1))
    if power := _POWERS.get(_power(graph, node)):
        return Law(({0: power[0], result: -power[1]},), factors=(0,))
    return _of_norm(node, floats) if node.op in EPSILONS else None


def _fill(node: Node) -> bytes:
    value = walk.attribute(node.proto, "value")
    return b"" if value is None else value.raw_data or bytes(map(bool, value.float_data))


def _mixes_in_a_number(node: Node) -> bool:
    """Whether an attribute holds a value that reaches the output, such as Pad's, or makes a Scatter multiply."""
    numbers = any(walk.attribute(node.proto, name) for name in ("value", "min", "max", "extrapolation_value"))
    return numbers or walk.attribute(node.proto, "reduction") == b"mul"


def _power(graph: Graph, node: Node) -> float:
    if node.inputs[0] in graph.constants and node.op != "Sqrt":
        return 0
    if node.op == "Pow":
        view = graph.derived(RuntimeView)
        return view.scalar(view.name(node.inputs[1])) or 0
    return {"Sqrt": 0.5, "Reciprocal": -1.0, "ReduceSumSquare": 2.0}.get(node.op, 0)


def _of_norm(node: Node, floats: list[int]) -> Law | None:
    """A norm accepts its input at any scale. The scale of its gain and bias sets that of its output."""
    result, is_skip = len(node.reads), node.op_type.startswith("Skip")
    total = result + 3 if is_skip else None  # A skip norm also returns the sum that it normalises.
    if any(slot > result and slot != total for slot in floats) or walk.attribute(node.proto, "training_mode"):
        return None
    gain = 2 if is_skip else 1
    affine = [gain] if "Simplified" in node.op else [gain, gain + 1]
    if gain not in floats or walk.attribute(node.proto, "activation"):  # GroupNorm may end in a SiLU.
        affine = []
    equations = _alike((slot for slot in affine if slot in floats and slot < result), result)
    if is_skip:
        equations += _alike((slot for slot in floats if slot not in (*affine, result)), 0)
    if node.op == "BatchNormalization":  # Its mean and variance are inputs, and must scale with the data.
        equations += ({3: 1, 0: -1}, {4: 1, 0: -2})
    return Law(equations, free=(0,), factors=tuple(affine[:1]))


def _of_control_flow(graph: Graph, node: Node, floats: list[int]) -> Law | None:
    """An output has the scale of the matching subgraph outputs, and loop state keeps its scale across iterations."""
    values, first_result = ends(node), len(node.reads)
    if any(name in graph.constants for name in node.reads[len(node.inputs) :]):
        return None
    equations: list[Equation] = []
    for slot in (slot for slot in floats if slot >= first_result):
        sources = graph.sources(values[slot])
        # A constant that initialises several loop states cannot be scaled separately for each.
        if any(node.reads.count(name) > 1 for name in sources if name in graph.constants):
            return None
        equations += _alike((at for at, name in enumerate(node.reads) if name in sources), slot)
    return Law(tuple(equations))
