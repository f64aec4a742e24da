"""The plan: an immutable value. An edit returns a new one."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

from ..errors import InputError
from ..model.files import write_text
from ..model.graph import Node
from ..model.model import Model, StrPath, dtype_name, facts_of, graph_of
from ..model.ranges import Ranges
from ..model.shapes import Shape, symbolic_shapes
from ..targets.lowtype import DType, low_type
from ..targets.op_table import OP_TABLE
from .legality import CAST_FROM
from .overrides import COLOURS, Colour, Override, match, winners
from .resolve import Decision, Rules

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

    def __repr__(self) -> str:
        return f"Plan({self.model!r}, {self.dtype}, {len(low_nodes(self))} of {len(self.nodes)} nodes low)"

    @property
    def ranges(self) -> Ranges | None:
        return self._rules.ranges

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
        return tuple(self._rules.graph.nodes)

    @functools.cached_property
    def digest(self) -> str:
        """Equal for plans that export the same model."""
        low = [node for node, decision in self.nodes.items() if decision.precision != "fp32"]
        parts = [self.model.fingerprint, self.model.weights_hash, self.dtype, self.io, self.opset, low]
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
    ) -> "Plan":
        """Resolve anew, with these fields replaced."""
        dtype, io = self.dtype if dtype is _SAME else dtype, self.io if io is _SAME else io
        opset, ranges = self.opset if opset is _SAME else opset, self.ranges if ranges is _SAME else ranges
        rules = self._rules
        if (dtype, opset) != (self.dtype, self.opset) or ranges is not self.ranges:
            rules = make_rules(self.model, dtype, opset, ranges, rules.table)
        return _decided(self.model, rules, io, opset, self.overrides if overrides is _SAME else overrides)

    def select(self, selector: str) -> tuple[str, ...]:
        """The ids that `selector` matches."""
        graph = self._rules.graph
        return tuple(graph.nodes[index].id for index in match(graph, selector)[1])

    def overridden(self) -> Mapping[str, Override]:
        """The override that wins on each node that has one."""
        graph = self._rules.graph
        return {graph.nodes[index].id: override for index, override in winners(graph, self.overrides).items()}

    def diff(self, other: "Plan") -> dict[str, tuple[Decision | None, Decision | None]]:
        """The nodes whose colour or precision differ: this plan's decision, then the other's."""
        pairs = ((node, self.nodes.get(node), other.nodes.get(node)) for node in {**self.nodes, **other.nodes})
        return {
            node: (ours, theirs) for node, ours, theirs in pairs if not ours or not theirs or ours[:2] != theirs[:2]
        }

    def value(self, name: str) -> Value:
        graph, extent = self._rules.graph, self._rules.facts.extents.get(name)
        dtype = dtype_name(graph.types.get(name))
        if name in graph.constants:
            return Value(name, dtype, tuple(graph.constants[name].dims), True, extent.peak if extent else None)
        shape = graph.derived(symbolic_shapes).get(name)
        if self.ranges and shape is None:
            shape = self.ranges.shapes.get(name)
        return Value(name, dtype, shape, False, self.ranges.peak(name) if self.ranges else None)

    def to_json(self) -> str:
        """The locked plan."""
        from .file import serialise

        return serialise(self)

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
) -> Plan:
    """Decide every node. `op_table` replaces the built-in one; extend it with `{**OP_TABLE, "Softmax": "never"}`."""
    rules = make_rules(model, dtype, opset, ranges, OP_TABLE if op_table is None else op_table)
    return _decided(model, rules, io, opset, overrides)


def make_rules(
    model: Model, dtype: str, opset: int | None, ranges: Ranges | None, table: Mapping[str, Colour]
) -> Rules:
    if ranges and ranges.fingerprint != model.fingerprint:
        raise InputError("These ranges were measured on another graph. Measure them on this model.")
    for op, colour in table.items():
        if colour not in COLOURS:
            raise InputError(f"The op table gives {op} the colour '{colour}'. Use always, follow or never.")
    graph = graph_of(model, opset)
    return Rules(graph, low_type(dtype), facts_of(model, graph), ranges, dict(table))


def _decided(model: Model, rules: Rules, io: IO, opset: int | None, overrides: Iterable[Override]) -> Plan:
    if io not in ("keep", "low"):
        raise InputError(f"'{io}' is not an I/O choice. Use keep or low.")
    needed = CAST_FROM[rules.low.name]
    if io == "low" and rules.graph.opsets.get("", needed) < needed:
        raise InputError(f"--io low needs a Cast to {rules.low.name}, which this opset lacks. Add --opset {needed}.")
    overrides = tuple(overrides)
    decisions, warnings = rules.decide(overrides, io == "low")
    return assemble(model, rules, io, opset, overrides, decisions, warnings, replayed=False)


def assemble(
    model: Model,
    rules: Rules,
    io: IO,
    opset: int | None,
    overrides: tuple[Override, ...],
    decisions: dict[str, Decision],
    warnings: list[str],
    *,
    replayed: bool,
) -> Plan:
    low = _low_indexes(rules, decisions)
    warnings = warnings + rules.cautions(low, io == "low")
    if not decisions:
        warnings.append("The model has no fp32 node, so there is nothing to convert.")
    elif low and not replayed and rules.low.name == "fp16" and (rules.ranges is None or rules.ranges.synthetic):
        warnings.append(
            "No activation range was checked on real inputs, so an overflow would go unseen. Give some with --inputs."
        )
    nodes = MappingProxyType(decisions)
    return Plan(model, rules.low.name, io, opset, overrides, nodes, tuple(warnings), replayed, rules)


def _low_indexes(rules: Rules, decisions: Mapping[str, Decision]) -> frozenset[int]:
    return frozenset(rules.graph.index_of[node] for node, item in decisions.items() if item.precision != "fp32")


def rules_of(plan: Plan) -> Rules:
    return plan._rules


def low_nodes(plan: Plan) -> frozenset[int]:
    return _low_indexes(plan._rules, plan.nodes)
