"""The plan: an immutable value. An edit returns a new one."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.files import write_text
from ..model.graph import Node
from ..model.model import Model, dtype_name, facts_of, graph_of, sparse_of
from ..model.ranges import Ranges
from ..model.shapes import Shape, proved_shapes
from ..paths import StrPath
from ..repairs.repair import Repair
from ..targets import find_target
from ..targets.lowtype import DType, low_type
from ..targets.op_table import COLOURS, Colour
from . import cautions
from .assignment import Assignment
from .converted import already_converted
from .guards.recorded import Recorded
from .legality import CAST_FROM
from .overrides import Override, match, winners
from .rules import Decision, Rules

RepairMode = Literal["auto", "off"]
IO = Literal["keep", "low"]
_SAME: Any = object()


@dataclass(frozen=True)
class Value:
    """A tensor of the fp32 model. `peak` is a constant's largest magnitude, or the one that was measured."""

    name: str
    dtype: str | None
    shape: Shape | None
    constant: bool
    peak: float | None


@dataclass(frozen=True, repr=False)
class Plan:
    """From `resolve`, `load_plan` or `parse_plan`. `nodes` has each node with something to decide, by id."""

    model: Model = field(compare=False)
    dtype: DType
    io: IO
    opset: int | None
    overrides: tuple[Override, ...]
    nodes: Mapping[str, Decision] = field(hash=False)
    warnings: tuple[str, ...] = field(compare=False)
    replayed: bool = field(compare=False)
    _rules: Rules = field(compare=False)
    repair: RepairMode = "auto"
    _format: int | None = field(default=None, compare=False)  # Of the file that it replays.

    def __repr__(self) -> str:
        return f"Plan({self.model!r}, {self.dtype}, {len(low_nodes(self))} of {len(self.nodes)} nodes low)"

    @property
    def ranges(self) -> Ranges | None:
        return self._rules.ranges

    @property
    def has_evidence(self) -> bool:
        """Whether real inputs have informed it: through their ranges, or the nodes that a locked plan kept for them."""
        return self._rules.has_ranges or self._rules.inherited > 0

    @property
    def target(self) -> str:
        return self._rules.target.name

    @functools.cached_property
    def repairs(self) -> tuple[Repair, ...]:
        """Those that the export holds."""
        return self._rules.repairs_for(low_nodes(self))

    @functools.cached_property
    def _assignment(self) -> Assignment:
        index_of = self._rules.graph.index_of
        low = (index_of[node] for node, decision in self.nodes.items() if decision.precision != "fp32")
        return self._rules.assign(low, self.io == "low")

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
        """Every node, also those with nothing to decide and those in subgraphs."""
        return tuple(self._rules.source.nodes)

    @functools.cached_property
    def digest(self) -> str:
        """Equal for plans that export the same model."""
        low = [node for node, decision in self.nodes.items() if decision.precision != "fp32"]
        parts: list[Any] = [self.model.fingerprint, self.model.weights_hash, self.dtype, self.io, self.opset, low]
        parts += [[repair.kind, repair.nodes, repair.constants, repair.bound] for repair in self.repairs]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def override(self, *overrides: Override) -> "Plan":
        """Add overrides. Each replaces an earlier one with the same selector."""
        selectors = {override.selector for override in overrides}
        return self.edit(overrides=(*(old for old in self.overrides if old.selector not in selectors), *overrides))

    def edit(
        self,
        *,
        dtype: DType = _SAME,
        io: IO = _SAME,
        opset: int | None = _SAME,
        overrides: Iterable[Override] = _SAME,
        ranges: Ranges | None = _SAME,
        target: str = _SAME,
        repair: RepairMode = _SAME,
    ) -> "Plan":
        """Resolve anew, with these fields replaced. Ranges from synthetic inputs do not replace those of real ones."""
        dtype, io = self.dtype if dtype is _SAME else dtype, self.io if io is _SAME else io
        opset, ranges = self.opset if opset is _SAME else opset, self.ranges if ranges is _SAME else ranges
        rules = self._rules
        if ranges and rules.has_ranges and not ranges.are_evidence:
            ranges = self.ranges
        target, repair = self.target if target is _SAME else target, self.repair if repair is _SAME else repair
        same = (dtype, opset, target, repair) == (self.dtype, self.opset, self.target, self.repair)
        if not same or ranges is not self.ranges or (repair == "auto" and not rules.finds_repairs):
            repairs = _wanted_repairs(repair)
            rules = make_rules(self.model, target, dtype, opset, ranges, rules.table, repairs, rules.recorded)
        return _decided(self.model, rules, io, opset, self.overrides if overrides is _SAME else overrides)

    def select(self, selector: str) -> tuple[str, ...]:
        """The ids that `selector` matches."""
        graph = self._rules.source
        return tuple(graph.nodes[index].id for index in match(graph, selector)[1])

    def overridden(self) -> Mapping[str, Override]:
        """The override that wins on each node that has one."""
        graph = self._rules.source
        return {graph.nodes[index].id: override for index, override in winners(graph, self.overrides).items()}

    def diff(self, other: "Plan") -> dict[str, tuple[Decision | None, Decision | None]]:
        """The nodes whose colour or precision differ: this plan's decision, then the other's."""
        pairs = ((node, self.nodes.get(node), other.nodes.get(node)) for node in {**self.nodes, **other.nodes})
        return {
            node: (ours, theirs) for node, ours, theirs in pairs if not ours or not theirs or ours[:2] != theirs[:2]
        }

    def value(self, name: str) -> Value:
        graph, extent = self._rules.source, self._rules.source_facts.extents.get(name)
        dtype = dtype_name(graph.types.get(name))
        if name in graph.constants:
            return Value(name, dtype, tuple(graph.constants[name].dims), True, extent.peak if extent else None)
        shape = graph.derived(proved_shapes).for_display(name)
        if self.ranges and shape is None:
            shape = self.ranges.shapes.get(name)
        return Value(name, dtype, shape, False, self.ranges.peak(name) if self.ranges else None)

    def to_json(self) -> str:
        """The locked plan. One that replays a file keeps that file's format."""
        from .file import FORMAT, serialise

        return serialise(self, self._format or FORMAT)

    def save(self, path: StrPath) -> None:
        write_text(path, self.to_json(), (self.model.path, *self.model.data_files))


def resolve(
    model: Model,
    *,
    dtype: DType = "fp16",
    io: IO = "keep",
    opset: int | None = None,
    overrides: Iterable[Override] = (),
    ranges: Ranges | None = None,
    op_table: Mapping[str, Colour] | None = None,
    target: str = "cuda",
    repair: RepairMode = "auto",
) -> Plan:
    """Decide every node. `op_table` replaces the built-in one; extend it with `{**OP_TABLE, "Softmax": "never"}`."""
    rules = make_rules(model, target, dtype, opset, ranges, op_table, _wanted_repairs(repair))
    return _decided(model, rules, io, opset, overrides)


def _wanted_repairs(mode: str) -> tuple[Repair, ...] | None:
    if mode not in ("auto", "off"):
        raise InputError(f"'{mode}' is not a choice of repairs. Use auto or off.")
    return None if mode == "auto" else ()


def make_rules(
    model: Model,
    target: str,
    dtype: str,
    opset: int | None,
    ranges: Ranges | None,
    table: Mapping[str, Colour] | None,
    repairs: tuple[Repair, ...] | None,
    recorded: Recorded | None = None,
) -> Rules:
    """None stands for the target's own op table, and for all the repairs that apply."""
    if ranges and ranges.fingerprint != model.fingerprint:
        raise InputError("These ranges were measured on another graph. Measure them on this model.")
    if ranges and ranges.weights_hash not in (None, model.weights_hash):
        raise InputError("These ranges were measured with other weights, such as another checkpoint's. Measure anew.")
    found = find_target(target)
    table = dict(found.op_table if table is None else table)
    for op, colour in table.items():
        if colour not in COLOURS:
            raise InputError(f"The op table gives {op} the colour '{colour}'. Use always, follow or never.")
    graph = graph_of(model, opset)
    return Rules(graph, found, low_type(dtype), facts_of(model, graph), ranges, table, repairs, recorded or Recorded())


def _decided(model: Model, rules: Rules, io: IO, opset: int | None, overrides: Iterable[Override]) -> Plan:
    if io not in ("keep", "low"):
        raise InputError(f"'{io}' is not an I/O choice. Use keep or low.")
    low, needed = rules.low.name, CAST_FROM[rules.low.name]
    if io == "low" and rules.graph.opsets.get("", needed) < needed:
        cause, options = (
            "{io} needs a Cast to {low}, which this opset lacks.",
            (Option("io", io), Option("opset", needed)),
        )
        raise InputError(Diagnostic("no_cast", cause, "Add {opset}.", io=options[0], low=low, opset=options[1]))
    overrides = tuple(overrides)
    nodes = MappingProxyType(rules.decide(overrides, io == "low"))
    plan = Plan(model, low, io, opset, overrides, nodes, (), False, rules, "auto" if rules.finds_repairs else "off")
    return with_warnings(plan, cautions.about_overrides(rules, overrides, plan._assignment))


def with_warnings(plan: Plan, first: Iterable[Diagnostic]) -> Plan:
    rules, assignment = plan._rules, plan._assignment
    converted = already_converted(plan.model, lowers_more=bool(assignment.low_nodes))
    warnings = [
        *filter(None, [converted]),
        *first,
        *cautions.about_types(rules, assignment, plan.io == "low"),
        *cautions.about_kernels(rules, assignment, plan.model.opset),
        *cautions.about_sparse(sparse_of(plan.model)),
    ]
    if not plan.nodes and not converted:
        warnings.append(Diagnostic("nothing_to_convert", "The model has no fp32 node, so there is nothing to convert."))
    elif assignment.low_nodes and plan.dtype == "fp16" and not plan.replayed and not rules.has_ranges:
        warnings.append(cautions.about_missing_ranges(rules))
    return replace(plan, warnings=tuple(warnings))


def rules_of(plan: Plan) -> Rules:
    return plan._rules


def assignment_of(plan: Plan) -> Assignment:
    return plan._assignment


def low_nodes(plan: Plan) -> frozenset[int]:
    return plan._assignment.low_nodes
