"""Each node's colour before overrides. In order of precedence: legality, guards, its region, the op table."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from ...diagnostics import Diagnostic
from ...regions.region import Region
from ...targets.op_table import PRODUCTS, Colour
from .guards.constraints import Constraints


class Classification(NamedTuple):
    colour: Colour
    code: str
    reason: str  # For a `follow` node, a clause is appended once its precision is known.


def classify(
    constraints: Constraints, table: Mapping[str, Colour], regions: Sequence[Region], rescaled: Set[str]
) -> dict[int, Classification]:
    """`rescaled` are the constants that a repair has scaled."""
    if not constraints.target.computes_low:
        reason = f"The {constraints.target.label} computes in fp32, so the low type only stores weights there."
        return dict.fromkeys(constraints.lowerings, Classification("never", "target", reason))
    classified = {index: _of_node(constraints, table, index) for index in constraints.lowerings}
    for region in regions:
        if classified.keys() >= set(region.own):
            if any(name in rescaled for index in region.statistics for name in constraints.graph.nodes[index].inputs):
                # Rescaling may have made the norm's epsilon tiny. That is not the model's doing, so don't report it.
                tiny = (index for index in region.statistics if classified[index].code == "constant_underflow")
                classified |= {index: _of_table(constraints, table, index) for index in tiny}
            classified |= _of_region(constraints, table, region, classified)
    return classified


def _of_node(constraints: Constraints, table: Mapping[str, Colour], index: int) -> Classification:
    found = constraints.lowerings[index].refusal or constraints.nodes.get(index)
    return Classification("never", *found) if found else _of_table(constraints, table, index)


def _of_table(constraints: Constraints, table: Mapping[str, Colour], index: int) -> Classification:
    op = constraints.graph.nodes[index].op
    if op not in table:
        return Classification("never", "unlisted_op", f"{op} is not in the op table.")
    return Classification(table[op], "op_table", f"{constraints.target.table_reason(op, table[op])}.")


def _of_region(
    constraints: Constraints, table: Mapping[str, Colour], region: Region, classified: Mapping[int, Classification]
) -> dict[int, Classification]:
    graph, target, low = constraints.graph, constraints.target, constraints.low.name

    def is_builtin(index: int) -> bool:
        """Whether the node's colour comes from the target's built-in op table."""
        op = graph.nodes[index].op
        return classified[index].code == "op_table" and table[op] == target.op_table.get(op)

    def is_large_square(index: int) -> bool:
        """Whether a guard found what a norm's statistics are fp32 for. That is no fault of the model's."""
        op = graph.nodes[index].op
        return classified[index].code == "range_overflow" and op in table and table[op] == target.op_table.get(op)

    fused = f", as they are inside the one kernel that {target.label} makes of it" if region.kernel else ""
    reason = f"It computes the statistics of a {region.kind}. Squares overflow easily, so they stay fp32{fused}."
    usual = (index for index in region.statistics if is_builtin(index) or is_large_square(index))
    found = dict.fromkeys(usual, Classification("never", "region", reason))
    if len(region.members) < 2 and not region.statistics:
        return found
    open_members = list(filter(is_builtin, region.members))
    spoken = [index for index in region.members if index not in open_members]
    held = next((index for index in spoken if classified[index].colour == "never"), None)
    if held is not None:
        lead = f"Its {region.kind} is decided as one, and {constraints.mention(graph.nodes[held])} stays fp32:"
        _, code, why = classified[held]
        classification = Classification("never", code, Diagnostic(code, "{lead} {why}", lead=lead, why=why))
    elif _is_better_in_fp32(constraints, region):
        classification = Classification(
            "never", "region", f"{target.label} fuses this {region.kind} into one kernel in fp32, but not in {low}."
        )
    else:
        colour: Colour = "always" if any(classified[index].colour == "always" for index in open_members) else "follow"
        classification = Classification(colour, "region", f"It is decided as one with its {region.kind}.")
    return found | dict.fromkeys(open_members, classification)


def _is_better_in_fp32(constraints: Constraints, region: Region) -> bool:
    """Whether one fused fp32 kernel between two Casts is cheaper than running the region unfused in the low type."""
    target = constraints.target
    fused_in = target.fusions[region.kernel] if region.kernel else ()
    if constraints.low.name in fused_in or "fp32" not in fused_in or len(region.members) <= 3:
        return False
    producer = constraints.graph.producer.get(region.input)
    return region.kernel not in target.no_cast_before or not (producer and producer.op in PRODUCTS)
