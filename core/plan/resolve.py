"""Gives every node a colour, a precision and a reason: legality first, then overrides, guards and the op table."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from ..model.facts import Facts
from ..model.graph import Graph
from ..model.ranges import Ranges
from ..targets.lowtype import LowType
from ..targets.op_table import table_reason
from .cost import Costs
from .flow import Wiring, settle
from .guards import run_guards
from .overrides import Colour, Override, winners

Precision = Literal["fp32", "fp16", "bf16"]
_LISTED = 3  # How many nodes a warning names.


class Decision(NamedTuple):
    colour: Colour
    precision: Precision
    reason: str
    reason_code: str


class Rules:
    """All of a resolution that overrides do not change, so that an edit does not compute it again."""

    def __init__(
        self, graph: Graph, low: LowType, facts: Facts, ranges: Ranges | None, table: Mapping[str, Colour]
    ) -> None:
        self.graph, self.low, self.facts, self.ranges, self.table = graph, low, facts, ranges, table
        self.wiring: Wiring = graph.derived(Wiring, low)
        self.lowerings = self.wiring.lowerings
        self.holds = run_guards(graph, low, self.lowerings, facts, ranges)
        self.defaults = {index: self._default(index) for index in self.lowerings}

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs(self.wiring, self.ranges.shapes if self.ranges else {})

    def _default(self, index: int) -> tuple[Colour, str, str]:
        """The colour without overrides, the reason's code, and the reason without its full stop."""
        op = self.graph.nodes[index].op
        if verdict := self.lowerings[index].refusal or self.holds.nodes.get(index):
            return "never", verdict[0], verdict[1].removesuffix(".")
        if op not in self.table:
            return "never", "unlisted_op", f"{op} is not in the op table"
        return self.table[op], "op_table", table_reason(op, self.table[op])

    def decide(self, overrides: Sequence[Override], io_low: bool) -> tuple[dict[str, Decision], list[str]]:
        """Each node's decision, and a warning for each override that could not be obeyed."""
        verdicts, refused = dict(self.defaults), []
        for index, override in winners(self.graph, overrides).items():
            if index not in verdicts:
                if override.selector.removeprefix("id:") == self.graph.nodes[index].id:
                    refused.append((index, "It has no fp32 input or output."))
            elif refusal := self.lowerings[index].refusal:
                if override.colour != "never":
                    refused.append((index, refusal[1]))
            else:
                verdicts[index] = override.colour, "tuned" if override.tuned else "override", _override_reason(override)
        low, why = settle(self.wiring, {index: verdict[0] for index, verdict in verdicts.items()}, io_low)

        decisions, name = {}, self.low.name
        for index, (colour, code, reason) in verdicts.items():
            precision: Precision = name if index in low else "fp32"
            if index in self.wiring.constants and colour != "never":
                readers = f"which all take {name}" if index in low else f"and not all of them take {name}"
                code, reason = "constant", f"A constant is stored in its readers' type, {readers}"
            elif index in why:
                reason = f"{reason}, and {why[index].replace('{low}', name)}"
            decisions[self.graph.nodes[index].id] = Decision(colour, precision, reason + ".", code)
        return decisions, self._listing("An override has no effect on", refused)

    def cautions(self, low: Collection[int], io_low: bool) -> list[str]:
        """What the user should know before trusting a plan that lowers these nodes."""
        graph, holds = self.graph, self.holds
        defied = [(index, hold.reason) for index, hold in holds.nodes.items() if index in low]
        warnings = self._listing(f"Against a guard, {self.low.name} is used for", sorted(defied))
        if io_low:
            ports = [name for name in {**graph.inputs, **graph.outputs} if name in holds.values]
            warnings += [
                f"--io low makes '{name}' {self.low.name}, which is unsafe: {holds.values[name].reason}"
                for name in ports
            ]
        unlisted = {graph.nodes[index].op for index, verdict in self.defaults.items() if verdict[1] == "unlisted_op"}
        if unlisted:
            warnings.append(f"Not in the op table, so fp32 unless overridden: {', '.join(sorted(unlisted))}.")
        wanted = [
            (graph.nodes[index].op, lowering.better_opset)
            for index, lowering in self.lowerings.items()
            if lowering.better_opset and index not in low and self.table.get(graph.nodes[index].op) == "always"
        ]
        if wanted:
            counts = ", ".join(f"{count} {op}" for op, count in Counter(op for op, _ in wanted).most_common())
            warnings.append(
                f"Opset {graph.opsets.get('')} holds nodes in fp32 ({counts}). "
                f"Upgrade the model with --opset {max(opset for _, opset in wanted)} to lower them."
            )
        defaults = sum(
            tensor.name in graph.inputs and graph.is_fp32(tensor.name) for tensor in graph.proto.graph.initializer
        )
        if defaults and not io_low:
            warnings.append(
                f"{defaults} of the weights can be fed as inputs, so they stay fp32 and are cast at run time. If "
                "nobody feeds them, export the model without them as inputs (keep_initializers_as_inputs=False)."
            )
        return warnings

    def _listing(self, lead: str, items: list[tuple[int, str]]) -> list[str]:
        lines = [f"{lead} '{self.graph.nodes[index].id}': {reason}" for index, reason in items[:_LISTED]]
        return lines + ([f"{lead} {len(items) - _LISTED:,} more nodes."] if len(items) > _LISTED else [])


def _override_reason(override: Override) -> str:
    note = override.note.removesuffix(".")
    if override.tuned and note:
        return note
    return f"The override '{override.selector}' says {override.colour}" + (f" ({note})" if note else "")
