"""A plan as the arguments of another converter, with warnings where that converter will depart from the plan."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, get_args

from ...errors import InputError
from ...model import walk
from ...model.graph import Node
from ...model.read import read_proto
from ...model.scopes import mention
from ...passes import PASSES
from ...passes.contract import LowPass
from ...plan.plan import Plan, assignment_of, rules_of
from ...record import Record
from ...targets.lowtype import is_low
from ...text import format_count

Converter = Literal["onnxruntime", "autocast"]
_LABELS = {"onnxruntime": "onnxruntime's converter", "autocast": "AutoCast"}
_CALLS = {
    "onnxruntime": "onnxruntime.transformers.float16.convert_float_to_float16",
    "autocast": "modelopt.onnx.autocast.convert_to_mixed_precision",
}
_FOR_KERNELS = tuple(kind for kind, one in PASSES.items() if isinstance(one, LowPass))
# onnxruntime's converter clamps every constant to fp16's range, which saturates a mask too.
_UNMATCHED_REPAIRS = {
    "onnxruntime": ("rescale", *_FOR_KERNELS),
    "autocast": ("rescale", "saturate_mask", *_FOR_KERNELS),
}
_FP32_IN_AUTOCAST = ("Upsample", "NonMaxSuppression", "Celu")  # As of ModelOpt 0.49.


class NodeLists(Record):
    """From `node_lists`: call `function(model_path, **arguments)`."""

    function: str
    arguments: dict[str, Any]
    warnings: tuple[str, ...]  # How its result will differ from the plan.

    def to_json(self) -> str:
        """The arguments alone."""
        return json.dumps(self.arguments, indent=2) + "\n"


def node_lists(plan: Plan, converter: Converter) -> NodeLists:
    """The converter's arguments for `plan`, resolved without the repairs that the converter cannot make."""
    if converter not in get_args(Converter):
        raise InputError(f"'{converter}' is not a converter that takes node lists. Use onnxruntime or autocast.")
    label = _LABELS[converter]
    if not plan.computes_low:
        raise InputError(f"This plan only stores weights low, which {label} cannot do. Export the model itself.")
    if converter == "onnxruntime" and plan.dtype != "fp16":
        raise InputError(f"{label} makes only fp16. Take AutoCast's lists, or make an fp16 plan.")
    lists = _Lists(plan, converter)
    arguments = lists.for_onnxruntime() if converter == "onnxruntime" else lists.for_autocast()
    return NodeLists(function=_CALLS[converter], arguments=arguments, warnings=(*lists.warnings, *lists.cautions()))


class _Lists:
    def __init__(self, given: Plan, converter: Converter) -> None:
        self.given, self.label = given, _LABELS[converter]
        self.warnings: list[str] = []  # Those about one converter alone, from making its arguments.
        self.unmade = [kind for kind in _UNMATCHED_REPAIRS[converter] if any(one.kind == kind for one in given.repairs)]
        self.plan = given.edit(skip_repairs=(*given.skip_repairs, *self.unmade)) if self.unmade else given
        self.rules = rules_of(self.plan)
        # An id is the node's name only if that name is unique in the file. Other nodes cannot be listed.
        raw = read_proto(given.model.path)[0].graph
        names = Counter(node.name for graph in walk.graphs(raw) for node in graph.node)
        decided = [node for node in self.plan.graph_nodes if node.id in self.plan.nodes]
        self.low = [node for node in decided if self.plan.nodes[node.id].precision == given.dtype]
        self.kept = [node for node in decided if self.plan.nodes[node.id].precision != given.dtype]
        self.ops = sorted({node.op_type for node in self.kept} - {node.op_type for node in self.low})
        rest = [node for node in self.kept if node.op_type not in self.ops]
        self.names = [node.id for node in rest if names[node.id] == 1]
        self.nameless = [node for node in rest if names[node.id] != 1]

    def _some(self, nodes: list[Node]) -> str:
        first = mention(self.rules.source, nodes[0].id)
        return first if len(nodes) == 1 else f"{len(nodes):,} nodes, {first} first"

    def _warn(self, what_it_does: str) -> None:
        self.warnings.append(f"{self.label} {what_it_does}")

    def cautions(self) -> Iterator[str]:
        given, label = self.given, self.label
        if self.unmade:
            moved = sum(decision.precision != self.plan.nodes[node].precision for node, decision in given.nodes.items())
            yield (
                f"{label} cannot make the plan's repairs ({', '.join(self.unmade)}), so the lists go without them, and "
                f"change the precision of {format_count(moved, 'node')}. Measure the file that it writes."
            )
        if self.nameless:
            yield f"{label} selects by name, so it will lower nodes with no unique name: {self._some(self.nameless)}."
        if others := [node for node in self.kept if self.plan.nodes[node.id].is_low]:
            yield f"{label} has one low type, so these are listed as fp32: {self._some(others)}."
        if given.low_weights:
            yield f"{label} will not store the weights of fp32 nodes low."
        if given.integer_weights:
            yield f"{label} will not quantise the weights of {format_count(len(given.integer_weights), 'node')}."
        if given.freeze:
            yield f"{label} will not freeze the weights that are listed as inputs."
        if "rescale" in self.unmade and not self.plan.ranges:
            yield "The plan has no ranges to say what its rescalings protected, so these lists will overflow there."

    def for_onnxruntime(self) -> dict[str, Any]:
        """Based on onnxruntime 1.32's float16.py."""
        ports = self.plan.ports
        kept_ports = [port for port, precision in ports.items() if not is_low(precision)]
        arguments = {
            "keep_io_types": True if len(kept_ports) == len(ports) else kept_ports,
            "op_block_list": self.ops,
            "node_block_list": self.names,
        }
        if rounded := list(self._rounded_by_onnxruntime()):
            amount = format_count(len(rounded), "value")
            text = f"rounds every value to fp16, also between two fp32 nodes: {amount} here."
            constraints = filter(None, map(self.rules.constraints.values.get, rounded))
            if unsafe := [constraint for constraint in constraints if constraint.code.endswith("overflow")]:
                text += f" {len(unsafe):,} of them do not fit, so its file is likely to be wrong. {unsafe[0].reason}"
            self._warn(text)
        if inside := [node for node in self.kept if node.parent is not None]:
            self._warn(f"puts a blocked node's Casts outside its subgraph, which may not load: {self._some(inside)}.")
        if self.plan.opset:
            self._warn(f"will not upgrade the model to opset {self.plan.opset}.")
        return arguments

    def _rounded_by_onnxruntime(self) -> Iterator[str]:
        """The values that the plan keeps in fp32, but that this converter rounds to fp16.

        It spares only initializers that no low node reads.
        """
        assignment, graph = assignment_of(self.plan), self.rules.graph
        for name in assignment.wiring.consumers:
            taken = assignment.taken(name)
            is_spared = name in graph.constants and name not in graph.producer and taken == ("fp32",)
            if "fp32" in taken and not is_spared and (name in graph.constants or not is_low(assignment.written(name))):
                yield name

    def for_autocast(self) -> dict[str, Any]:
        """Based on ModelOpt 0.49. Its range checks are turned off, so only the plan decides."""
        statistics = set(self.rules.ids_of(index for region in self.rules.regions for index in region.statistics))
        types = set(self.plan.ports.values())
        arguments = {
            "low_precision_type": self.plan.dtype,
            "keep_io_types": "fp32" in types or not types,
            "op_types_to_exclude": self.ops,
            "nodes_to_exclude": [f"^{re.escape(name)}$" for name in self.names],
            # AutoCast would otherwise keep a norm's statistics in fp32.
            "nodes_to_include": [f"^{re.escape(node.id)}$" for node in self.low if node.id in statistics],
            "data_max": None,
            "init_max": None,
            "opset": self.plan.opset,
        }
        if len(types) > 1:
            self._warn("gives all inputs and outputs one type, so they all stay fp32.")
        if inside := [node for node in self.low if node.parent is not None]:
            self._warn(f"reads no list inside a subgraph, and keeps most of it fp32: {self._some(inside)}.")
        if refused := [node for node in self.low if node.op in _FP32_IN_AUTOCAST]:
            self._warn(f"never lowers {self._some(refused)}.")
        if norms := [region for region in self.rules.regions if region.kind == "LayerNorm" and region.statistics]:
            self._warn(
                "may replace a written-out LayerNorm by one node, which no name in the lists reaches, and "
                f"lower it. This model has {len(norms):,}."
            )
        return arguments
