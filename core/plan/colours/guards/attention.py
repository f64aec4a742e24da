"""Hazards around attention that show in the graph: a mask that the caller supplies, and large biases on its scores."""

from ....model import blockwise
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....passes.masks import from_products, masked_input
from ....proof import ProvedRanges
from ....targets import intermediates as fused
from ....targets.op_table import ELEMENTWISE, MOVES, PRODUCTS
from ....text import format_number
from .activations import LARGE_LOGIT
from .constraints import Constraint, Constraints, contents

_CARRY_A_MASK = MOVES | {"Add", "Sum", "Sub", "Neg", "Min", "Max", "Clip", "ReduceMax"}
_EXPONENTIATE = ("Softmax", "LogSoftmax", "Exp", "ReduceLogSumExp", "com.microsoft.BiasSoftmax")
_LARGEST_FACTOR = 100  # An input that is multiplied by more holds 0 and 1, and switches a constant mask on and off.
_ORDINARY = 2  # The magnitude assumed for a query or a key that has no large bias.
# The position of each op's bias.
_BIASES = dict.fromkeys(("Gemm", "Conv", "LayerNormalization", fused.PROJECTING_ATTENTION), 2)
_BIASES |= {fused.MULTI_HEAD: 3, blockwise.PRODUCT: blockwise.BIAS}


def guard_mask_inputs(constraints: Constraints, reachable: ProvedRanges) -> None:
    """A float input that is added to scores may be all zero in the samples, and the lowest float in a padded batch.

    That becomes -inf in a low type, and a fully masked row gives NaN. A smaller fill value would change that row's
    result, so the mask stays fp32 as far as its Softmax.
    """
    graph = constraints.graph
    for name in filter(graph.is_fp32, graph.inputs):
        if name not in graph.defaults and (found := _mask_path(graph, name, reachable)):
            text = f"The input '{name}' is added to scores as a mask, so it may hold the lowest float, which is -Inf"
            constraint = Constraint("mask_input", f"{text} in {constraints.low.name}.")
            for value in found:
                constraints.value(value, constraint)


def _mask_path(graph: Graph, start: str, reachable: ProvedRanges) -> list[str]:
    """The values that carry the input. Empty unless it joins some scores and then a Softmax, and feeds no layer."""
    learned, found, queue, is_mask = graph.derived(from_products), {start}, [start], False
    for name in queue:
        for node in graph.readers.get(name, ()):
            end = masked_input(graph, node) if node.op != "Softmax" else None
            if (end and end[0] == name) or node.op in _EXPONENTIATE:
                is_mask |= name in learned or bool(end) or any(other in learned for other in node.inputs)
            elif node.op in PRODUCTS:
                return []
            elif _carries(graph, node, name, reachable):
                outputs = [output for output in node.outputs if graph.is_fp32(output) and output not in found]
                found.update(outputs)
                queue += outputs
    return queue if is_mask else []


def _carries(graph: Graph, node: Node, name: str, reachable: ProvedRanges) -> bool:
    if node.op in ("Mul", "Div"):
        is_first, has_scores = node.inputs[0] == name, name in graph.derived(from_products)
        return is_first if node.op == "Div" else has_scores or reachable.peak(node.inputs[is_first]) <= _LARGEST_FACTOR
    if node.op == "Clip" and node.inputs[1:2] and reachable.peak(node.inputs[1]) < 2**15:
        return False
    return node.op in _CARRY_A_MASK


def guard_biased_scores(constraints: Constraints, facts: Facts) -> None:
    """Large biases on queries or keys make every score large, and rounding either then moves the Softmax."""
    graph = constraints.graph
    biases = _biases(graph, facts)
    for node in graph.nodes if biases else ():
        if node.op in fused.ATTENTIONS:
            own = _bias_of(node, facts)
            operands = [name for name in node.inputs[:2] if name and name not in graph.constants]
            sizes, after = [max(biases.get(name, 0), own) for name in (operands[0], operands[-1])], list[Node]()
        elif node.op in ("MatMul", "Einsum", "com.microsoft.FusedMatMul") and len(node.inputs) == 2:
            operands, sizes, after = list(node.inputs), [biases.get(name, 0) for name in node.inputs], []
            if not any(sizes) or graph.constants.keys() & operands or not (after := _up_to_softmax(graph, node)):
                continue
        else:
            continue
        if max(sizes[0], _ORDINARY) * max(sizes[1], _ORDINARY) > LARGE_LOGIT:
            text = f"The queries or keys of {constraints.mention(node)} have a bias of {format_number(max(sizes))},"
            constraint = Constraint("lost_precision", f"{text} so {constraints.low.name} would blur its scores.")
            for held in (node, *after):
                constraints.node(held, constraint)
            biased = filter(biases.__contains__, operands)
            constraints.path(biased, lambda one, name: one.op not in PRODUCTS and name in biases, set(), constraint)


def _bias_of(node: Node, facts: Facts) -> float:
    names = (
        node.inputs if node.op in ("Add", "Sub", "Sum") else node.inputs[_BIASES.get(node.op, len(node.inputs)) :][:1]
    )
    return max((facts.extents[name].peak for name in names if name in facts.extents), default=0)


def _biases(graph: Graph, facts: Facts) -> dict[str, float]:
    """For each value, the largest bias that has been added to it since the last layer or norm."""
    found: dict[str, float] = {}
    for node in graph.nodes:
        size = _bias_of(node, facts)
        for output in filter(graph.is_fp32, node.outputs):
            passed = contents(graph, node, output) if node.op in MOVES or node.op in ELEMENTWISE else ()
            if (largest := max([size, *(found.get(name, 0) for name in passed)])) > _ORDINARY:
                found[output] = largest
    return found


def _up_to_softmax(graph: Graph, product: Node) -> list[Node]:
    """The nodes from a product to the Softmax that takes it as scores. Empty if none does."""
    queue = [product]
    for node in queue:
        if node is product or node.op in MOVES or node.op in ELEMENTWISE or node.op == "Tanh":
            queue += [one for name in node.outputs for one in graph.readers.get(name, ()) if one not in queue]
            if any(one.op in PRODUCTS for one in queue[1:]):
                return []
    return queue[1:] if any(node.op in _EXPONENTIATE for node in queue) else []
