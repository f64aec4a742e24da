"""The plan: an immutable value. An edit returns a new one."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.graph import Graph, Node
from ..model.model import Model, dtype_name, graph_of, sparse_of
from ..model.ranges import Ranges
from ..model.scopes import Scope, find_scopes, where
from ..model.scopes.twins import Twins
from ..model.shapes import Shape, proved_shapes
from ..passes.repair import Repair
from ..proof import proved_ranges
from ..system.files import write_text
from ..system.paths import StrPath
from ..targets import require_low_type
from ..targets.lowtype import BITS, DType, IntType, Precision, is_integer, is_low, low_type
from ..targets.op_table import Colour
from .casts.assignment import Assignment
from .colours.guards.recorded import Recorded
from .colours.legality import CAST_FROM
from .decide import Decision, assign, decide, with_weight_types
from .file.schema import FORMAT
from .file.writing import serialise
from .fusing import fused_plan
from .headroom import Headroom, headroom_on
from .integers import IntegerRules, choose_weights, weight_refusal
from .options import IO, Options, RepairMode, WeightMode
from .overrides import Override, winners
from .repairing import make_rules
from .rules import Rules
from .selectors import catalogue
from .storage import weight_types
from .warnings import decisions, fusions, integers, support
from .warnings.converted import already_converted
from .warnings.idle import nothing_to_convert

_SAME: Any = object()


@dataclass(frozen=True)
class Value:
    """A tensor of the fp32 model. `peak` is a constant's largest magnitude, or the one that was measured."""

    name: str
    dtype: str | None
    shape: Shape | None
    constant: bool
    peak: float | None
    scale: float = 1.0  # The power of two that a rescaling multiplies it by in the export.
    proved: float | None = None  # The largest magnitude that any input can give an activation, if that is proved.


@dataclass(frozen=True, repr=False)
class Plan:
    """From `resolve`, `load_plan` or `parse_plan`.

    `nodes` has a decision for each node with an fp32 input or output.
    """

    model: Model = field(compare=False)
    options: Options
    nodes: Mapping[str, Decision] = field(hash=False)
    warnings: tuple[str, ...] = field(compare=False)
    replayed: bool = field(compare=False)
    _rules: Rules = field(compare=False)
    _assignment: Assignment = field(compare=False)
    _format: int | None = field(default=None, compare=False)  # Of the file that it replays.

    def __repr__(self) -> str:
        low = sum(decision.is_low for decision in self.nodes.values())
        return f"Plan({self.model!r}, {self.dtype}, {low} of {len(self.nodes)} nodes low)"

    @property
    def overrides(self) -> tuple[Override, ...]:
        return self.options.overrides

    @property
    def dtype(self) -> DType:
        return self.options.dtype

    @property
    def io(self) -> IO:
        return self.options.io

    @property
    def opset(self) -> int | None:
        return self.options.opset

    @property
    def repair(self) -> RepairMode:
        return self.options.repair

    @property
    def io_by_port(self) -> tuple[tuple[str, IO], ...]:
        return self.options.io_by_port

    @property
    def weights(self) -> WeightMode:
        return self.options.weights

    @property
    def freeze(self) -> bool:
        return self.options.freeze

    @property
    def fuse(self) -> bool:
        return self.options.fuse

    @property
    def skip_repairs(self) -> tuple[str, ...]:
        return self.options.skip_repairs

    @property
    def ranges(self) -> Ranges | None:
        return self._rules.ranges

    @property
    def is_calibrated(self) -> bool:
        """Whether it has ranges from real inputs, or decisions that a locked plan drew from measured ranges."""
        return self._rules.has_ranges or self._rules.inherited > 0 or bool(self._rules.recorded.repairs)

    @property
    def target(self) -> str:
        return self.options.target

    @property
    def computes_low(self) -> bool:
        """False for a target on which the low type only stores weights."""
        return self._rules.target.computes_low

    @property
    def low_types(self) -> tuple[DType, ...]:
        """`dtype`, and then any other low type that a node has."""
        return (self.dtype, *sorted(set(self._assignment.wiring.own_types.values())))

    @property
    def ports(self) -> dict[str, Precision]:
        """The type in the export of each input and output that is fp32 in the source."""
        return {port: self._assignment.type_of(port) for port in self._rules.wiring.ports}

    @property
    def low_ports(self) -> tuple[str, ...]:
        """Those of `ports` that are low."""
        return tuple(filter(self._assignment.is_low, self._rules.wiring.ports))

    @functools.cached_property
    def low_weights(self) -> tuple[str, ...]:
        """The weights that are stored low, though fp32 nodes read them."""
        return tuple(filter(self._assignment.casts.__contains__, self._rules.graph.constants))

    @functools.cached_property
    def integer_weights(self) -> Mapping[str, IntType]:
        """By id, the type of each node whose weight matrix is quantised."""
        return {node: dtype for node, decision in self.nodes.items() if (dtype := decision.integer_type)}

    @functools.cached_property
    def narrowest(self) -> DType | IntType:
        """The narrowest type that it has or allows, which sets the default bounds."""
        types: set[str] = set(self.integer_weights.values())
        if is_integer(self.weights) and self._rules.derived(IntegerRules).has_default:
            types.add(self.weights)
        return next((dtype for dtype in BITS if dtype in types), self.dtype)

    @functools.cached_property
    def repairs(self) -> tuple[Repair, ...]:
        """The repairs that the export includes."""
        in_floats = {node for node, one in self.nodes.items() if one.is_low and not one.integer_type}
        found = self._rules.repairs_for(low_nodes(self))
        return tuple(repair for repair in found if not repair.blocks or not in_floats.isdisjoint(repair.nodes))

    @property
    def skipped_repairs(self) -> tuple[Repair, ...]:
        """Those that `skip_repairs` turns off. A replay looks for no repairs, so it has none."""
        return self._rules.found.skipped

    @property
    def _fusions(self) -> dict[str, tuple[str, ...]]:
        return fused_plan(self._rules, self._assignment).nodes if self._rules.fusing else {}

    @functools.cached_property
    def _exponents(self) -> dict[str, int]:
        return {name: exponent for repair in self.repairs for name, exponent in repair.exponents}

    @property
    def limit(self) -> float:
        """The low type's largest finite value."""
        return self._rules.low.limit

    @property
    def smallest(self) -> float:
        """The low type's smallest normal value."""
        return self._rules.low.smallest

    @functools.cached_property
    def graph_nodes(self) -> tuple[Node, ...]:
        """Every node, including those with no fp32 input or output and those in subgraphs."""
        return tuple(self._rules.source.nodes)

    @functools.cached_property
    def digest(self) -> str:
        """Equal for plans that export the same model for the same GPU target."""
        low = [node for node, decision in self.nodes.items() if decision.is_low]
        parts: list[Any] = [self.model.fingerprint, self.model.weights_hash, self.dtype, self.io, self.opset, low]
        parts += [[one.kind, one.nodes, one.constants, one.bound, *one.exponents, *one.blocks] for one in self.repairs]
        # Saved runs are keyed by digest, so existing digests must not change: hash these only where they are not the
        # default.
        departures = {
            "types": [node for node in low if self.nodes[node].precision != self.dtype],
            "ports": [port for port, precision in self.ports.items() if is_low(precision) == (self.io == "keep")],
            "weights": self.low_weights,
            "integers": self.integer_weights,
            "frozen": self._rules.source is not graph_of(self.model, self.opset),
            "fusions": self._fusions,
            "target": (self.computes_low or self.integer_weights) and self.target != "cuda" and self.target,
        }
        parts += [departure for departure in departures.items() if departure[1]]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def warning(self, code: str) -> Diagnostic | None:
        """The first of its warnings with this code."""
        return next((one for one in self.warnings if isinstance(one, Diagnostic) and one.code == code), None)

    def override(self, *overrides: Override) -> "Plan":
        """Add overrides. Each replaces an earlier one of its kind with the same selector."""
        replaced = {override.key for override in overrides}
        return self.edit(overrides=(*(old for old in self.overrides if old.key not in replaced), *overrides))

    def edit(self, *, ranges: Ranges | None = _SAME, **changes: Any) -> "Plan":
        """Resolve again, with other ranges or with other values for any fields of `Options`.

        Ranges from made-up inputs do not replace those from real ones.
        """
        options, rules = self.options.changed(**changes), self._rules
        if ranges is _SAME or (ranges and rules.has_ranges and not ranges.are_real):
            ranges = self.ranges
        if options.for_rules != self.options.for_rules or ranges is not self.ranges or rules.found.replayed:
            rules = make_rules(self.model, options, ranges, rules.table, rules.recorded)
        return _decided(self.model, rules, options)

    def select(self, selector: str) -> tuple[str, ...]:
        """The ids that `selector` matches."""
        graph = self._rules.source
        return tuple(graph.nodes[index].id for index in graph.derived(catalogue).match(selector)[1])

    def overridden(self, *, of_weights: bool = False) -> Mapping[str, Override]:
        """The override that takes precedence on each node that has one: that of its colour, or that `of_weights`."""
        graph = self._rules.source
        found = winners(graph.derived(catalogue), self.overrides, of_weights=of_weights)
        return {graph.nodes[index].id: override for index, override in found.items()}

    @property
    def scopes(self) -> Mapping[str, tuple[str, ...]]:
        """By id, the modules around each node, outermost first: ("encoder", "encoder.layer.3")."""
        return self._rules.source.derived(_scopes_by_id)

    def where(self, node_id: str) -> str:
        """The node's innermost scope, to show beside its id. Empty if it has none, or if the id already says it."""
        return where(self._rules.source, node_of(self, node_id).id)

    def twins(self, node_id: str) -> tuple[str, ...]:
        """The ids of the node's counterparts in every layer, including its own."""
        return tuple(twin.id for twin in self._rules.source.derived(Twins).of(node_of(self, node_id)))

    def diff(self, other: "Plan") -> dict[str, tuple[Decision | None, Decision | None]]:
        """The nodes whose colour, precision or integer type differ: this plan's decision, then the other's."""

        def settled(decision: Decision | None) -> object:
            return decision and (decision.colour, decision.precision, decision.integer_type)

        pairs = ((node, self.nodes.get(node), other.nodes.get(node)) for node in {**self.nodes, **other.nodes})
        return {node: (ours, theirs) for node, ours, theirs in pairs if settled(ours) != settled(theirs)}

    def value(self, name: str) -> Value:
        graph, extent = self._rules.source, self._rules.source_facts.extents.get(name)
        dtype = dtype_name(graph.types.get(name))
        if name in graph.constants:
            exponent = self._rules.with_repairs(self.repairs).exponents.get(name, 0)
            dims = tuple(graph.constants[name].dims)
            return Value(name, dtype, dims, True, extent.peak if extent else None, 2.0**exponent)
        shape = graph.derived(proved_shapes).for_display(name)
        if self.ranges and shape is None:
            shape = self.ranges.shapes.get(name)
        peak = self.ranges.peak(name) if self.ranges else None
        limit = proved_ranges(graph, self._rules.source_facts).peak(name)
        scale = 2.0 ** self._exponents.get(name, 0)
        return Value(name, dtype, shape, False, peak, scale, limit if math.isfinite(limit) else None)

    def headroom(self, ranges: Ranges | None = None) -> Mapping[str, Headroom]:
        """By id, whether each of `nodes` is proved to fit the low type. `ranges` stand in for the plan's own."""
        return MappingProxyType(headroom_on(self._rules, ranges or self.ranges))

    def refusal(self, node_id: str, dtype: DType | IntType | None = None) -> str | None:
        """Why no override can give the node `dtype`, which defaults to the plan's low type. None if one can."""
        index = self._rules.index_of(node_of(self, node_id).id)
        if is_integer(dtype):
            return weight_refusal(self._rules, index)
        return self._rules.in_type(dtype and low_type(dtype).name).refusal(index)

    def to_json(self) -> str:
        """The locked plan. One that replays a file keeps that file's format."""
        version, ports, weights = self._format or FORMAT, self.ports, self.low_weights
        made = self.repairs, self._fusions
        return serialise(version, self.model, self.options, self._rules, self.nodes, *made, ports, weights)

    def save(self, path: StrPath) -> None:
        write_text(path, self.to_json(), (self.model.path, *self.model.data_files))


def resolve(
    model: Model, *, ranges: Ranges | None = None, op_table: Mapping[str, Colour] | None = None, **options: Any
) -> Plan:
    """Decide every node. `options` are fields of `Options`.

    `op_table` replaces the built-in one; extend it with `{**OP_TABLE, "Softmax": "never"}`.
    """
    chosen = Options().changed(**options)
    return _decided(model, make_rules(model, chosen, ranges, op_table, Recorded()), chosen)


def _decided(model: Model, rules: Rules, options: Options) -> Plan:
    overrides, low_ports = options.overrides, options.low_ports(rules.wiring.ports)
    for override in overrides:
        require_low_type(rules.target, override.dtype or rules.low.name)
    low, needed = rules.low.name, CAST_FROM[rules.low.name]
    if (low_ports or options.io == "low" or options.stores_low) and rules.graph.opsets.get("", needed) < needed:
        option = (
            Option("weights", options.weights.replace("keep", "low")) if options.stores_low else Option("io", "low")
        )
        cause = "{option} needs a Cast to {low}, which this opset lacks."
        raise InputError(
            Diagnostic("no_cast", cause, "Add {opset}.", option=option, low=low, opset=Option("opset", needed))
        )
    nodes = decide(rules, overrides, low_ports)
    stored = weight_types(rules, rules.winners(overrides)) if options.stores_low else {}
    weights = choose_weights(rules, options)
    assignment = assign(rules, nodes, low_ports, stored).with_integers(weights.types)
    nodes = with_weight_types(rules, nodes, assignment, weights.reasons)
    plan = Plan(model, options, MappingProxyType(nodes), (), False, rules, assignment)
    about = (
        decisions.about_overrides(rules, overrides, assignment),
        integers.about_weights(rules, options, assignment),
        fusions.about_overrides(rules, overrides, assignment),
    )
    return with_warnings(plan, itertools.chain(*about))


def with_warnings(plan: Plan, first: Iterable[Diagnostic]) -> Plan:
    rules, assignment = plan._rules, plan._assignment
    converted = already_converted(plan.model, lowers_more=lowers_something(plan))
    warnings = [
        *filter(None, [converted]),
        *first,
        *decisions.about_types(rules, assignment),
        *support.about_kernels(rules, assignment, plan.model.opset),
        *decisions.about_repairs(rules),
        *fusions.about_options(rules, plan.options),
        *decisions.about_sparse(sparse_of(plan.model)),
    ]
    if not converted and not lowers_something(plan) and (idle := nothing_to_convert(rules, plan.options)):
        warnings.append(idle)
    elif "fp16" in map(assignment.type_of, assignment.low_nodes) and not plan.replayed and not _was_run(rules):
        warnings.append(decisions.about_missing_ranges(rules))
    return replace(plan, warnings=tuple(warnings))


def _was_run(rules: Rules) -> bool:
    """Whether the guards have seen real inputs or the built-in ones."""
    return rules.has_ranges or (rules.ranges is not None and rules.ranges.built_in_peaks is not None)


def _scopes_by_id(graph: Graph) -> Mapping[str, Scope]:
    return MappingProxyType(dict(zip(graph.index_of, graph.derived(find_scopes))))


def node_of(plan: Plan, node_id: str) -> Node:
    graph = plan._rules.source
    if node_id not in graph.index_of:
        raise InputError(f"The model has no node '{node_id}'. Take an id from `Plan.graph_nodes`.")
    return graph.nodes[graph.index_of[node_id]]


def rules_of(plan: Plan) -> Rules:
    return plan._rules


def assignment_of(plan: Plan, low: Iterable[int] | None = None, *, alone: bool = False) -> Assignment:
    """The plan's assignment. `low` replaces its low nodes, and `alone` then drops its low ports and narrow weights."""
    own = plan._assignment
    if low is None:
        return own
    if alone:
        return Assignment.lowering(own.wiring, low)
    return Assignment.lowering(own.wiring, [*low, *own.low_ports], own.weight_types).with_integers(own.integers)


def low_nodes(plan: Plan) -> frozenset[int]:
    return plan._assignment.low_nodes


def lowers_something(plan: Plan) -> bool:
    return bool(plan._assignment.low_nodes or plan.low_weights or plan._assignment.integers)
