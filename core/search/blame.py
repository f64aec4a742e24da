"""Names the nodes that cause a plan's error.

First it finds the *faults*: overflows, underflows and new NaNs. With those in fp32, it measures rounding: each
*stretch* of consecutive layers is put in the low type alone, and those with much error are split further. Small errors
add in quadrature, which gives each cause's share and predicts the error without it.
"""

import math

from ..data.inputs import Inputs, one_sample
from ..emulate.candidate import Candidate
from ..evaluate.calibration import measure_ranges
from ..evaluate.compare import criteria_for, judged
from ..evaluate.evaluator import Evaluation, Evaluator
from ..inputs.load import load_inputs
from ..metrics.answers.matching import nodes_after_selections
from ..metrics.bounds import MaxError
from ..model.ranges import Ranges
from ..plan.idle import refuse_idle
from ..plan.plan import Plan, assignment_of, low_nodes, lowers_something, rules_of
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..runtime.providers import choose_for
from .bisection import WORST_FEW, Bisection
from .deadline import Deadline
from .faults import Finding, first_non_finite, joined, range_faults
from .groups import make_groups
from .node_errors import node_errors, trace_mixed
from .output_weights import OutputWeights
from .results import Blame
from .suspects import make_suspects

_MOST_FAULTS, _MOST_ROUNDS = 64, 8


def blame(
    plan: Plan,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    max_error: MaxError = None,
    budget: float | None = None,
) -> Blame:
    """Rank the causes of `plan`'s error, each with its fix. Without `inputs` they are the built-in ones.

    Each error is weighed relative to its output's bounds, and outputs that `max_error` ignores do not count.

    `budget` seconds after the call, the ranking is refined no further. The call can take longer: the ranges, the plan's
    own evaluation and the search for overflows always finish, and what is still unmeasured then takes up to two more
    evaluations. If the ranking ends in time, the pass for `node_errors` follows in full.
    """
    deadline = Deadline(budget)
    refuse_idle(plan)
    return blame_until(deadline, plan, inputs or load_inputs(plan.model), device, max_error, progress or Progress())


def blame_until(
    deadline: Deadline, plan: Plan, inputs: Inputs, device: str, max_error: MaxError, progress: Progress
) -> Blame:
    refuse_converted(plan.model, lowers_more=lowers_something(plan))
    backend, target, fallback = choose_for(plan, device, searching=True)
    evaluator = Evaluator(plan.model, inputs, backend, target)
    criteria = criteria_for(evaluator, max_error, plan.narrowest)
    ranges = measure_ranges(plan.model, inputs, progress.part(0, 0.05))
    whole = evaluator.evaluate(Candidate.of_plan(plan), progress.part(0.05, 0.1), detailed=True)
    comparison, evaluator = judged(evaluator, whole, criteria, fallback), evaluator.on_inputs(inputs)
    weighting = OutputWeights(criteria, evaluator.names, whole.outputs)

    faults, rest, without_faults = _find_faults(plan, evaluator, weighting, ranges, whole, progress.part(0.1, 0.15))
    quick = evaluator.on_sample(without_faults.worst_samples[weighting.worst(without_faults.outputs)])
    bisection = Bisection(plan, evaluator, quick, weighting, deadline, progress.part(0.15, 0.95))
    quantised = weighting.nodes(rules_of(plan).graph).intersection(assignment_of(plan).integers)
    rest |= quantised.difference(*(fault.members for fault in faults))
    findings = bisection.run(faults, make_groups(assignment_of(plan).wiring, rest))
    findings.sort(key=lambda item: (-bisection.size(item), item.kind == "rounding"))
    findings = _what_happens_first(plan, inputs, findings)

    progress.step(0.95, "Following the error through the graph")
    notes = [
        f"'{name}' fails by its {check.title}, so its causes' shares are of that."
        for name, check in list(weighting.failing.items())[:WORST_FEW]
    ]
    if bisection.ran_out:
        by_node = {}
        notes.append(
            "The time ran out, so the ranking is coarser than it could be, and nodes have no error of their own."
        )
    else:
        by_node = node_errors(plan, one_sample(inputs, whole.worst_samples[weighting.worst(whole.outputs)]), ranges)
    if whole.reordered and not bisection.ran_out:
        after = nodes_after_selections(rules_of(plan).graph)
        by_node = {node: error for node, error in by_node.items() if node not in after}
        notes.append("Rows that tie changed places, so the nodes from the TopK or NMS on have no error of their own.")
    if plan.dtype in plan.ports.values():
        notes.append("Inputs or outputs are in the low type, so they are rounded too, and no node is blamed for that.")
    if plan.low_weights:
        notes.append("The weights of fp32 nodes are stored low, and no node is blamed for that.")
    return Blame(
        comparison=comparison,
        nodes=make_suspects(plan, findings, weighting, without_faults.outputs, ranges),
        node_errors=by_node,
        evaluations=evaluator.count.evaluations,
        reused=evaluator.count.reused,
        stopped="budget" if bisection.ran_out else "finished",
        notes=tuple(notes),
        rescalings=_rescalings(plan, ranges, faults),
    )


def _what_happens_first(plan: Plan, inputs: Inputs, findings: list[Finding]) -> list[Finding]:
    """Moves the worst fault that really occurs to the front, since that is what the user sees.

    One overflow can prevent another, as when a norm gives zeros and so the residual stream stays small.
    """
    faults = [item for item in findings if item.kind != "rounding"]
    if len(faults) < 2 or not findings[0].overflowing:
        return findings
    seen = trace_mixed(plan, low_nodes(plan), inputs).non_finite
    hidden = [item for item in faults if item.overflowing and item.overflowing not in seen]
    first = next((item for item in findings if item not in hidden), None)
    if not seen or first not in faults:
        return findings
    for item in hidden:
        item.is_hidden = True
        item.explanation += " Another fault hides this one, until that is fixed."
    return sorted(findings, key=lambda item: item is not first)


def _rescalings(plan: Plan, ranges: Ranges, faults: list[Finding]) -> tuple[str, ...]:
    """Sentences on the plan's rescalings, and on those that would fix its faults if all repairs were on."""
    made = [repair for repair in plan.repairs if repair.kind == "rescale"]
    texts = [f"Rescaled: {repair.reason}" for repair in made]
    if faults and ranges.are_real and plan.computes_low:
        broken = set(rules_of(plan).ids_of(index for fault in faults for index in fault.members))
        broken.difference_update(*(repair.nodes for repair in made))
        possible = rules_of(plan.edit(repair="auto", skip_repairs=(), overrides=(), ranges=ranges)).repairs
        useful = (repair for repair in possible if repair.kind == "rescale" and not broken.isdisjoint(repair.nodes))
        texts += [f"With all repairs on, a plan made on these inputs is rescaled: {repair.reason}" for repair in useful]
    rest = len(texts) - WORST_FEW
    return tuple(texts if rest <= 1 else [*texts[:WORST_FEW], f"And {rest:,} more rescalings."])


def _find_faults(
    plan: Plan, evaluator: Evaluator, weighting: OutputWeights, ranges: Ranges, found: Evaluation, progress: Progress
) -> tuple[list[Finding], set[int], Evaluation]:
    """Takes the faults that the ranges show, and then finds more by putting those in fp32, until no NaN is left.

    `found` is the plan's evaluation. Returns the faults, the other low nodes that a counted output depends on, and the
    evaluation with the faults in fp32.
    """
    rules, rest = rules_of(plan), set(low_nodes(plan))
    counting = weighting.nodes(rules.graph)
    faults = [fault for fault in range_faults(rules, ranges, assignment_of(plan)) if fault.members[0] in counting]
    if len(faults) > _MOST_FAULTS:  # Join those with the smallest overflows into one.
        faults.sort(key=lambda fault: -(ranges.peak(fault.overflowing) or math.inf))
        faults[_MOST_FAULTS - 1 :] = [joined(faults[_MOST_FAULTS - 1 :])]
    for _ in range(_MOST_ROUNDS):
        if removed := rest.intersection(index for fault in faults for index in fault.members):
            rest -= removed
            found = evaluator.evaluate(Candidate.of_plan(plan, rest), progress, forgiving=True)
        if not (broken := [name for name in weighting.names if found.outputs[name].non_finite]):
            break
        mixed = trace_mixed(plan, rest, one_sample(evaluator.inputs, found.worst_samples[broken[0]]))
        if not (fault := first_non_finite(rules, ranges, mixed, rest, counting)):
            break
        faults.append(fault)
    return faults, (rest & counting).difference(*(fault.members for fault in faults)), found
