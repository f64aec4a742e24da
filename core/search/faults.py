"""Finds where a plan breaks a value, as opposed to the nodes that only pass the damage on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..emulate.trace import Trace
from ..metrics.figures import OutputError
from ..model.ranges import Ranges
from ..passes.repair import scale_text
from ..plan.casts.assignment import Assignment
from ..plan.casts.wiring import End
from ..plan.colours.guards.constants import DIVISORS, against_limit, unfit
from ..plan.colours.guards.intermediates import intermediate_overflow
from ..plan.rules import Rules
from ..targets.op_table import PRODUCTS
from ..text import format_count, format_number
from .results import FaultKind


@dataclass(eq=False)
class Finding:
    """A cause of error: a fault such as an overflow, or the rounding in some layers."""

    members: list[int]  # Node indexes, the cause first.
    kind: FaultKind = "rounding"
    explanation: str = ""
    overflowing: str = ""  # The cause's output, if that becomes Inf.
    is_hidden: bool = False  # It will happen only once another fault is fixed.
    layers: list[list[int]] = field(default_factory=list)  # For rounding: the layers that it can be split into.
    errors: Mapping[str, OutputError] = field(default_factory=dict)  # Measured with only its members low.


def joined(findings: list[Finding]) -> Finding:
    """Joins several faults, or several stretches of layers, to be measured as one."""
    first, *rest = findings
    members = [index for item in findings for index in item.members]
    layers = [layer for item in findings for layer in item.layers]
    text = f"{first.explanation} It is measured together with {format_count(len(rest), 'more fault')}."
    return Finding(members, first.kind, "" if layers else text, layers=layers) if rest else first


def range_faults(rules: Rules, ranges: Ranges, assignment: Assignment) -> list[Finding]:
    """Finds overflows and underflows from fp32's ranges, so that none hides another or goes unseen as zeros.

    A finding is the node that first stores the value in the low type, with the low nodes that then carry it.
    """
    graph, findings = rules.graph, []
    ranges = rules.repaired.ranges_from(ranges)
    finding_of: dict[End, Finding] = {}

    def peak(name: str) -> float:
        if name in rules.constraints.may_overflow:
            return 1
        extent = rules.facts.extents.get(name) if name in graph.constants else None
        return extent.peak if extent else ranges.peak(name) or 0

    for index in sorted(assignment.low_nodes - set(rules.wiring.constants)):
        node, typed = graph.nodes[index], rules.in_type(assignment.type_of(index))
        read = [name for name in typed.constraints.rounded_by(node) if unfit(peak(name), typed.low)]
        written = [name for at in typed.lowerings[index].writes if unfit(peak(name := node.writes[at]), typed.low)]
        producers = map(assignment.wiring.producer.get, read)
        if carried := next(filter(None, map(finding_of.get, producers)), None):
            finding_of[index] = carried
            carried.members.append(index)
        elif read or written:
            name = (read or written)[0]
            role = "output" if not read else "constant" if name in graph.constants else "input"
            kind: FaultKind = "overflow" if peak(name) > typed.low.limit else "underflow"
            verb, fate = ("reaches", "becomes Inf") if kind == "overflow" else ("is at most", "sinks towards zero")
            size = format_number(peak(name))
            text = f"Its {role} '{name}' {verb} {size} and {fate}; {against_limit(kind, typed.low)}."
            if name not in graph.constants and (exponent := rules.repaired.exponents.get(name)):
                text += f" That is with a rescaling to {scale_text(exponent)}."
            result = next((name for name in written if peak(name) > typed.low.limit), "")
            finding_of[index] = Finding([index], kind, text, result)
            findings.append(finding_of[index])
        elif inside := intermediate_overflow(typed.constraints, node, ranges):
            findings.append(Finding([index], "overflow", inside))
    return findings


def first_non_finite(
    rules: Rules, ranges: Ranges, mixed: Trace, low: Collection[int], among: Collection[int]
) -> Finding | None:
    """Finds the first NaN or Inf that rounding makes from values in range, as in a division by a difference."""
    graph = rules.graph
    new = {name for name, kind in mixed.non_finite.items() if ranges.non_finite.get(name) not in (kind, "NaN")}
    new -= rules.constraints.may_overflow
    for node in graph.nodes:
        if node.index not in among or node.reads != node.inputs or new.isdisjoint(node.outputs):
            continue
        members, queue = [], [node.index]
        for index in queue:  # Collects the low nodes upstream, as far back as the nearest low MatMul or Conv.
            if index in low:
                members.append(index)
            if index == node.index or index not in low or graph.nodes[index].op not in PRODUCTS:
                queue += [other for other in dict.fromkeys(rules.wiring.producers(index)) if other not in queue]
        if not members:
            return None
        output = next(name for name in node.outputs if name in new)
        source = f"{node.op_type} {rules.mention(node.index)}"
        text = f"{mixed.non_finite[output]} first appears in '{output}', from {source}."
        if node.op in DIVISORS and (name := node.inputs[DIVISORS[node.op]]) in ranges.least:
            least = format_number(ranges.least[name])
            text += f" Its input '{name}' is as small as {least} in fp32, which rounding spoils."
        else:
            name = max(node.inputs, key=lambda name: ranges.peak(name) or 0)
            peak = format_number(ranges.peak(name) or 0)
            text += f" Its input '{name}' reaches {peak} in fp32, and is rounded before it."
        return Finding(members, "non_finite", text)
    return None
