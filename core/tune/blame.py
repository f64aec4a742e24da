"""Names the nodes that cause a plan's error.

Faults are found first and set aside. Then each group is lowered alone and measured: small errors add in
quadrature, which gives each group's share and predicts the error without it.
"""

import math
from collections.abc import Collection, Mapping

from ..measure.answers.matching import nodes_after_selections
from ..measure.bench import Bench
from ..measure.bounds import Bounds
from ..measure.candidate import Candidate
from ..measure.compare import judged
from ..measure.devices import choose_for
from ..measure.inputs import Inputs
from ..measure.inputs.load import load_inputs
from ..measure.ranges import measure_ranges
from ..measure.results import OutputError
from ..model.ranges import Ranges
from ..model.scopes import where
from ..plan.assignment import Assignment
from ..plan.converted import refuse_converted
from ..plan.overrides import Override
from ..plan.plan import Plan, assignment_of, low_nodes, lowers_something, rules_of
from ..progress import Progress
from ..targets.lowtype import DType
from ..text import scientific
from .depth import node_errors, trace_mixed
from .faults import Finding, first_non_finite, range_faults
from .groups import at_most, make_groups
from .results import Blame, Suspect

Errors = Mapping[str, OutputError]
_MOST_FAULTS, _MOST_REPAIRS, _REFINED = 64, 8, 3


def blame(plan: Plan, inputs: Inputs | None = None, *, device: str = "auto", progress: Progress | None = None) -> Blame:
    """Rank the causes of `plan`'s error, each with its fix. Without `inputs` they are synthetic."""
    progress, inputs = progress or Progress(), inputs or load_inputs(plan.model)
    refuse_converted(plan.model, lowers_more=lowers_something(plan))
    backend, target, fallback = choose_for(plan, device).for_searching
    bench = Bench(plan.model, inputs, backend, target)
    rules, low = rules_of(plan), low_nodes(plan)
    notes: list[str] = []
    ranges = measure_ranges(plan.model, inputs, progress.part(0, 0.05))
    errors = bench.errors(Candidate.of_plan(plan), progress.part(0.05, 0.1), detailed=True)
    comparison, worst = judged(bench, errors, Bounds(), list(fallback)), inputs[bench.worst_sample]
    reordered = bench.reordered

    faults = _few_enough(range_faults(rules, ranges, assignment_of(plan)), ranges)
    rest, repaired = _repair(plan, bench, ranges, faults, errors, progress.part(0.1, 0.15))
    findings = faults + [Finding(group) for group in make_groups(assignment_of(plan).wiring, rest)]

    quick = bench.on_worst_sample()
    alone: list[Errors] = []
    for number, finding in enumerate(findings):
        share = 0.15 + 0.75 * number / len(findings)
        step = progress.part(share, share, f"Measuring group {number + 1} of {len(findings)}")
        used = quick if finding.kind == "rounding" else bench
        alone.append(used.added_errors(Candidate.of_plan(plan, finding.members, alone=True), step))
        if used.failure and finding.kind == "rounding":
            finding.explanation = used.failure
    # A NaN that it takes several groups to make is still theirs.
    sizes = [math.inf if item.kind == "non_finite" else _worst(found) for item, found in zip(findings, alone)]
    order = sorted(range(len(findings)), key=lambda at: (-sizes[at], findings[at].kind == "rounding"))
    order = _what_happens_first(plan, inputs, findings, order)
    for at in [at for at in order if findings[at].kind == "rounding"][:_REFINED]:
        _lead_with_cause(
            plan, quick, findings[at], sizes[at], progress.part(0.9, 0.9, "Looking inside the worst groups")
        )

    progress.step(0.95, "Following the error through the graph")
    by_node = node_errors(plan, low, worst, ranges)
    if reordered:
        after = nodes_after_selections(rules.graph)
        by_node = {node: error for node, error in by_node.items() if node not in after}
        notes.append("Rows that tie changed places, so the nodes from the TopK or NMS on have no error of their own.")
    if plan.dtype in plan.ports.values():
        notes.append("Inputs or outputs are in the low type, so they are rounded too, and no node is blamed for that.")
    if plan.low_weights:
        notes.append("The weights of fp32 nodes are stored low, and no node is blamed for that.")
    return Blame(
        comparison=comparison,
        nodes=_suspects(plan, [findings[at] for at in order], [alone[at] for at in order], repaired, ranges),
        node_errors=by_node,
        evaluations=bench.evaluations + quick.evaluations,
        notes=tuple(notes),
        rescalings=_rescalings(plan, ranges, faults),
    )


def _few_enough(faults: list[Finding], ranges: Ranges) -> list[Finding]:
    """Past the limit, those that overflow by the least are measured as one."""
    if len(faults) <= _MOST_FAULTS:
        return faults
    faults = sorted(faults, key=lambda fault: -(ranges.peak(fault.overflowing) or math.inf))
    last, *rest = faults[_MOST_FAULTS - 1 :]
    members = [index for fault in (last, *rest) for index in fault.members]
    text = f"{last.explanation} It is measured together with {len(rest):,} more faults."
    return [*faults[: _MOST_FAULTS - 1], Finding(members, last.kind, text)]


def _what_happens_first(plan: Plan, inputs: Inputs, findings: list[Finding], order: list[int]) -> list[int]:
    """One overflow can keep another from happening, as when a norm gives zeros and the residual stream stays small.

    The worst fault that does happen then leads, since it is what the user sees.
    """
    faults = [at for at in order if findings[at].kind != "rounding"]
    if len(faults) < 2 or not findings[order[0]].overflowing:
        return order
    samples = (sample for number, sample in enumerate(inputs) if number not in inputs.empty)
    seen = trace_mixed(plan, low_nodes(plan), samples).non_finite
    hidden = [at for at in faults if findings[at].overflowing and findings[at].overflowing not in seen]
    first = next((at for at in order if at not in hidden), None)
    if not seen or first not in faults:
        return order
    for at in hidden:
        findings[at].is_hidden = True
        findings[at].explanation += " Another fault hides this one, until that is fixed."
    return sorted(order, key=lambda at: at != first)


def _rescalings(plan: Plan, ranges: Ranges, faults: list[Finding]) -> tuple[str, ...]:
    """What the plan rescales, and what it would rescale at its faults if it might."""
    made = [repair for repair in plan.repairs if repair.kind == "rescale"]
    texts = [f"Rescaled: {repair.reason}" for repair in made]
    if faults and ranges.are_evidence and plan.computes_low:
        broken = {rules_of(plan).graph.nodes[index].id for fault in faults for index in fault.members}
        broken.difference_update(*(repair.nodes for repair in made))
        possible = rules_of(plan.edit(repair="auto", skip_repairs=(), overrides=(), ranges=ranges)).repairs
        useful = (repair for repair in possible if repair.kind == "rescale" and not broken.isdisjoint(repair.nodes))
        texts += [f"With all repairs on, a plan made on these inputs is rescaled: {repair.reason}" for repair in useful]
    rest = len(texts) - _REFINED
    return tuple(texts if rest <= 1 else [*texts[:_REFINED], f"And {rest:,} more rescalings."])


def _worst(errors: Errors) -> float:
    return max(error.error for error in errors.values())


def _repair(
    plan: Plan, bench: Bench, ranges: Ranges, faults: list[Finding], errors: Errors, progress: Progress
) -> tuple[set[int], Errors]:
    """Take faults out, adding each that comes to light, until no NaN is left. Returns the rest and its error."""
    rest = set(low_nodes(plan))
    for _ in range(_MOST_REPAIRS):
        if removed := rest.intersection(index for fault in faults for index in fault.members):
            rest -= removed
            errors = bench.errors(Candidate.of_plan(plan, rest), progress, forgiving=True)
        if not any(error.non_finite for error in errors.values()):
            break
        mixed = trace_mixed(plan, rest, [bench.inputs[bench.worst_sample]])
        if not (fault := first_non_finite(rules_of(plan), ranges, mixed, rest)):
            break
        faults.append(fault)
    return rest.difference(index for fault in faults for index in fault.members), errors


def _lead_with_cause(plan: Plan, bench: Bench, finding: Finding, error: float, progress: Progress) -> None:
    """Where the leader does not explain its group's error, bisect for the node that does."""

    def alone(nodes: Collection[int]) -> float:
        return _worst(bench.added_errors(Candidate.of_plan(plan, nodes, alone=True), progress))

    if len(finding.members) == 1 or alone(finding.members[:1]) >= error / 2:
        return
    nodes = finding.members[1:]
    while len(nodes) > 1:
        first, second = at_most([[index] for index in nodes], 2)
        nodes = first if alone(first) >= error / 2 else second
    finding.members.sort(key=lambda index: index != nodes[0])


def share_of(squares: list[float], at: int) -> float:
    """Of a sum of squared errors. Where some are infinite, those share it all."""
    broken = squares.count(math.inf)
    return (squares[at] == math.inf) / broken if broken else squares[at] / (sum(squares) or 1)


def _suspects(
    plan: Plan, findings: list[Finding], alone: list[Errors], repaired: Errors, ranges: Ranges
) -> tuple[Suspect, ...]:
    rules = rules_of(plan)
    squares = {name: [errors[name].error ** 2 for errors in alone] for name in repaired}
    present = {
        name: [0.0 if item.is_hidden else square for square, item in zip(values, findings)]
        for name, values in squares.items()
    }
    scales = {}  # Makes the rounding groups together predict what was measured for them together.
    for name, error in repaired.items():
        predicted = sum(square for square, item in zip(squares[name], findings) if item.kind == "rounding")
        scales[name] = error.error**2 / predicted if 0 < predicted < math.inf and error.error < math.inf else 1.0

    def left_after(name: str, at: int) -> float:
        later = zip(squares[name][at + 1 :], findings[at + 1 :])
        return math.sqrt(
            sum(
                square * scales[name] if item.kind == "rounding" and square < math.inf else square
                for square, item in later
            )
        )

    suspects = []
    for at, (finding, errors) in enumerate(zip(findings, alone)):
        leader, kind, text = rules.original(finding.members[0]), finding.kind, finding.explanation
        company = f", with {len(finding.members) - 1} nodes next to it," if len(finding.members) > 2 else ""
        if kind == "rounding" and any(error.shape_changed for error in errors.values()):
            failure = f"With only this node{company} low: {text}"
            kind, text = "shape", failure if text else f"Rounding here{company} changes the shape of an output."
        elif kind == "rounding" and _worst(errors) == math.inf:
            kind, text = "non_finite", f"Rounding here{company} leads to NaN or Inf."
        elif kind == "rounding":
            text = f"Rounding here{company} gives an error of {scientific(_worst(errors))} by itself."
        if finding.kind == "rounding" and (hold := rules.holds.nodes.get(finding.members[0])):
            text += f" A guard would keep it in fp32: {hold.reason}"
        suspects.append(
            Suspect(
                id=leader.id,
                op_type=leader.op_type,
                scope=where(rules.source, leader.id),
                kind=kind,
                explanation=text,
                members=tuple(rules.graph.nodes[index].id for index in finding.members),
                error_alone=_worst(errors),
                shares={name: share_of(values, at) for name, values in present.items()},
                fix=_fix(plan, finding.members, kind),
                other_type_fix=_other_type_fix(plan, finding.members, kind, ranges),
                expected_error=max(left_after(name, at) for name in squares),
            )
        )
    return tuple(suspects)


def _fix(plan: Plan, members: list[int], kind: str) -> tuple[Override, ...]:
    """`never` for each member that would not fall back by itself."""
    rules, fix = rules_of(plan), []
    for index in members:
        node = rules.graph.nodes[index]
        fed = any(writer in members for _, writer in rules.wiring.feeds[index])
        if index == members[0] or plan.nodes[node.id].colour != "follow" or not fed:
            fix.append(Override(f"id:{node.id}", "never", f"blamed for {kind.replace('non_finite', 'NaN or Inf')}"))
    return tuple(fix)


def _other_type_fix(plan: Plan, members: list[int], kind: str, ranges: Ranges) -> tuple[Override, ...]:
    """bf16 for a value out of fp16's range, and fp16 for what bf16 rounds too coarsely."""
    wanted: DType = "fp16" if kind == "rounding" else "bf16"
    assignment = assignment_of(plan)
    if kind in ("non_finite", "shape") or any(assignment.type_of(index) == wanted for index in members):
        return ()
    rules = rules_of(plan).in_type(wanted)
    if any(rules.bar(index) or rules.lowerings[index].placement != "gpu" for index in members):
        return ()
    if range_faults(rules, ranges, Assignment.lowering(rules.wiring, members)):
        return ()
    nodes = (rules.graph.nodes[index].id for index in members)
    return tuple(Override(f"id:{node}", "always", f"blamed for {kind}", dtype=wanted) for node in nodes)
