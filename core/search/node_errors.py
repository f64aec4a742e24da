"""Follows a plan's values through the graph, by emulation."""

import math
from collections.abc import Collection

import numpy as np

from ..data.inputs import Inputs
from ..emulate.trace import Trace, probed_graph, trace
from ..model.ranges import Ranges
from ..passes.repair import RepairError
from ..plan.plan import Plan, assignment_of, low_nodes, rules_of
from ..progress import Progress
from ..rewrite.mix import mix
from ..runtime.runner import RunFailed
from .results import NodeError


def trace_mixed(
    plan: Plan, low: Collection[int], inputs: Inputs, sketches: Collection[str] = (), *, widen: bool = False
) -> Trace:
    """Traces `plan` with the nodes `low` in the low type. Empty if that model fails to run.

    With `widen` it traces the fp32 counterpart, which has the same repairs.
    """
    rules, graph = rules_of(plan), probed_graph(plan.model, plan.opset, freeze=plan.freeze)
    repairs, assignment = rules.repairs_for(low), assignment_of(plan, () if widen else low, alone=widen)
    if graph is not rules.source:
        rules = rules_of(plan.edit(opset=graph.opsets[""], overrides=()))
    try:
        proto = mix(rules, assignment, repairs=repairs, fuse=False).proto
        return trace(plan.model, graph, proto, rules.target, inputs, Progress(), sketches)
    except (RunFailed, RepairError):  # The upgrade for the probes may have replaced a node that a repair names.
        return Trace()


def node_errors(plan: Plan, sample: Inputs, ranges: Ranges) -> dict[str, NodeError]:
    graph, harmless = rules_of(plan).source, rules_of(plan).constraints.may_overflow
    watched = {
        node.id: name
        for node in graph.nodes
        if node.parent is None and node.op != "Constant" and (name := next(filter(graph.is_fp32, node.outputs), ""))
    }
    low, sketches = low_nodes(plan), set(watched.values())
    ours, theirs = (trace_mixed(plan, low, sample, sketches, widen=wide) for wide in (True, False))
    errors: dict[str, float] = {}
    found = {}
    for node_id, name in watched.items():
        node = graph.nodes[graph.index_of[node_id]]
        inherited = max((errors.get(source, 0.0) for source in node.inputs), default=0.0)
        if name in harmless and name in theirs.non_finite:
            errors[name] = inherited
        elif name in ours.sketches and name in theirs.sketches:
            broken = name in theirs.non_finite and name not in ours.non_finite
            same_shape = ours.shapes[name] == theirs.shapes[name]
            error = _relative(ours.sketches[name], theirs.sketches[name]) if same_shape and not broken else math.inf
            errors.update(dict.fromkeys(node.outputs, error))
            local = math.sqrt(error**2 - inherited**2) if error > inherited else 0.0
            found[node_id] = NodeError(error=error, local_error=local, peak=ranges.peak(name))
    return found


def _relative(expected: np.ndarray, found: np.ndarray) -> float:
    finite = np.isfinite(expected) & np.isfinite(found)
    expected, found = expected[finite].astype(np.float64), found[finite].astype(np.float64)
    return math.sqrt(np.square(found - expected).sum() / (np.square(expected).sum() or expected.size or 1))
