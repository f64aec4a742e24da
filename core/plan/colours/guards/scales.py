"""The scales of quantised weights. One that underflows takes its whole block along, though those weights would fit."""

from ....model.blockwise import SCALES, find_scales, with_scales
from ....model.facts import Facts
from ....text import format_number
from .constants import against_limit
from .constraints import Constraint, Constraints


def guard_scales(constraints: Constraints, facts: Facts) -> None:
    graph, low, target = constraints.graph, constraints.low, constraints.target
    for node, name in with_scales(graph):
        steps, least = graph.derived(find_scales)[name]
        # A kernel works out each weight in the type of the scales.
        if (peak := facts.extents[name].peak * steps) > low.limit:
            text = f"The scales '{name}' give weights of up to {format_number(peak)}; {against_limit('overflow', low)}."
            constraint = Constraint("constant_overflow", text)
        elif least < (low.floor if target.keeps_subnormals else low.smallest):
            flushed = f"{target.label} may flush {low.name} values below {format_number(low.smallest)} to zero"
            limit = against_limit("underflow", low) if target.keeps_subnormals else flushed
            text = f"The scales '{name}' go below {format_number(2 * least)}; {limit}."
            constraint = Constraint("constant_underflow", text)
        else:
            continue
        constraints.node(node, constraint)
        constraints.path([node.inputs[SCALES]], lambda *_: True, set(), constraint)
