"""Which of a region's nodes the runtime fuses, given their types."""

from ...regions.region import Region
from ...targets.lowtype import Precision, is_low
from .assignment import Assignment


def swallows_casts(region: Region) -> bool:
    """Whether it is a decomposed norm that the runtime fuses together with the Casts around its statistics."""
    return bool(region.kernel and region.statistics and region.members)


def norm_input(assignment: Assignment, region: Region) -> Precision:
    """The type that a fused norm reads: its first Cast's input type, unless another node uses that Cast too."""
    if assignment.is_low(region.statistics[0]):
        return assignment.type_of(region.statistics[0])
    written, consumers = assignment.written(region.input), assignment.wiring.consumers
    names = (name for name in region.input_names if assignment.written(name) == written)
    others = (end for name in names for end in consumers.get(name, ()) if end not in region.statistics)
    return written if region.input_names and all(assignment.type_of(end) == written for end in others) else "fp32"


def may_mix(assignment: Assignment, region: Region) -> bool:
    """Whether the norm's kernel takes its input in one type and its scale in another."""
    wiring = assignment.wiring
    return wiring.low.name in wiring.target.mixed_fusions.get(region.kernel or "", ())


def obstacle(assignment: Assignment, region: Region) -> str | None:
    """Why the region's own nodes do not become one kernel, as a clause. None if they do."""
    target, types = assignment.wiring.target, {assignment.type_of(index) for index in region.members}
    if region.kernel is None:
        return f"{target.label} does not fuse this form of it"
    if not target.fusions[region.kernel]:
        return f"{target.label} has no kernel for it"
    if any(map(assignment.is_low, region.statistics)) and not all(map(assignment.is_low, region.own)):
        return "a part of its statistics is in the low type"
    if len(types) > 1:
        return "its nodes are not all in one type"
    (precision,) = types
    if precision not in target.fusions[region.kernel]:
        return f"{target.label} does not fuse it in {precision}"
    if region.kernel in target.no_cast_before and assignment.written(region.input) != precision:
        return "a Cast stands right before it"
    mistyped = swallows_casts(region) and is_low(precision) and norm_input(assignment, region) != precision
    return "its input is in fp32 and its scale is not" if mistyped and not may_mix(assignment, region) else None


def fused_nodes(assignment: Assignment, region: Region) -> tuple[int, ...]:
    """The nodes that become the region's kernel, neighbours included. Empty if it does not fuse."""
    if obstacle(assignment, region):
        return ()
    nodes, precision = (
        [index for index in region.own if index not in region.apart],
        assignment.type_of(region.members[0]),
    )
    for chain in () if region.kernel in assignment.wiring.target.no_neighbours else region.neighbours:
        for index in chain:
            if assignment.type_of(index) != precision:
                break
            nodes.append(index)
    return tuple(nodes)


def swallowed_casts(assignment: Assignment, region: Region) -> list[str]:
    """The values whose Casts are fused into the region's kernel."""
    if not swallows_casts(region) or obstacle(assignment, region) or assignment.is_low(region.statistics[0]):
        return []
    reads, scale = norm_input(assignment, region), assignment.type_of(region.members[0])
    keeps_first = not is_low(reads) or (reads != scale and not may_mix(assignment, region))
    return [region.input] * (not keeps_first) + [region.normalised] * is_low(scale)
