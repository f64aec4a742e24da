"""Detects a source model that is already in a low type or quantised, and so is not an fp32 reference."""

import re
from typing import NamedTuple

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.graph import Graph, Node
from ...model.model import Model, graph_of
from ...targets.lowtype import LOW_NAMES
from ...targets.op_table import MOVES, OP_TABLE

# The ops that read integer weights or activations, in ONNX's own domain and in onnxruntime's.
_QUANTISED = re.compile(r"[Qq]uantize|NBits|Bnb4|FpQ4|Integer|^Q(Linear|Ordered|Attention|Gemm|MoE|Embed)")


class EarlierConversion(NamedTuple):
    low: str = ""  # The low type that it was converted to.
    whole: bool = False  # Nothing worth lowering is left.
    caveat: str = ""  # A warning for every error that is measured against this source.
    reference: str = "fp32"  # For people: what those errors are measured against.


def quantised_ops(graph: Graph) -> list[str]:
    return sorted({node.op_type for node in graph.nodes if _QUANTISED.search(node.op_type)})


def _quantised(graph: Graph) -> EarlierConversion:
    if not (ops := quantised_ops(graph)):
        return EarlierConversion()
    caveat = (
        f"The source is quantised: it has {', '.join(ops)} nodes. Errors are measured against it as it is, "
        "so they leave out what quantising lost against the fp32 original."
    )
    return EarlierConversion(caveat=caveat, reference="the quantised source")


def earlier_conversion(graph: Graph) -> EarlierConversion:
    """Converters leave a few sensitive ops in fp32, so a conversion counts as whole if all heavy nodes are low."""
    low = {name: LOW_NAMES[type_string] for name, type_string in graph.types.items() if type_string in LOW_NAMES}
    if not low:
        return _quantised(graph)

    def computes(node: Node) -> bool:
        return node.op not in MOVES and node.op not in ("Constant", "ConstantOfShape")

    work = list(filter(computes, graph.nodes))
    done = [node for node in work if any(name in low for name in node.outputs)]
    left = [node for node in work if any(map(graph.is_fp32, node.outputs)) and OP_TABLE.get(node.op) != "never"]
    if any(node.heavy for node in done):
        left = [node for node in left if node.heavy]
    weights = low.keys() & graph.constants.keys()
    if not done and not weights:
        return _quantised(graph)
    name = min(low.values())
    part = f"computes {len(done):,} of its nodes" if done else f"stores {len(weights):,} of its weights"
    caveat = (
        f"The source is partly converted: it already {part} in {name}. Errors are measured against it as it is, "
        "so they leave out what that conversion lost against the fp32 original."
    )
    return EarlierConversion(name, bool(done) and not left, caveat, "the partly converted source")


def already_converted(model: Model, *, lowers_more: bool = True) -> Diagnostic | None:
    """The message to give if measuring would only compare the file with itself."""
    earlier = graph_of(model).derived(earlier_conversion)
    if not earlier.whole and (lowers_more or not earlier.low):
        return None
    return Diagnostic(
        "already_converted",
        "{file} is already converted to {low}{rest}, so measuring it against itself would show no error.",
        "Give the fp32 original as the model, and measure this file with {mixed}.",
        file=model.path.name,
        low=earlier.low,
        rest="" if earlier.whole else " as far as this plan goes",
        mixed=Option("mixed", model.path.name),
    )


def refuse_converted(model: Model, *, lowers_more: bool = True) -> None:
    if message := already_converted(model, lowers_more=lowers_more):
        raise InputError(message)
