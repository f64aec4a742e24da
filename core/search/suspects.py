"""From measured findings to suspects: each one's share, its fix, and the error that is predicted after it."""

import math
from collections.abc import Sequence

import numpy as np

from ..model.ranges import Ranges
from ..model.scopes import where
from ..plan.casts.assignment import Assignment
from ..plan.overrides import Override
from ..plan.plan import Plan, assignment_of, rules_of
from ..targets.lowtype import DType
from ..text import format_error
from .faults import Finding, range_faults
from .output_weights import Errors, OutputWeights
from .results import FaultKind, Suspect
from .weight_space import WIDER


def shares_of(squares: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """Each squared error's share of its column's sum. In a column with infinite ones, those split it equally."""
    broken = np.isinf(squares)
    parts = np.where(broken.any(axis=0), broken, squares)
    return parts / np.where(parts.any(axis=0), parts.sum(axis=0), 1)


def sums_after(squares: np.ndarray) -> np.ndarray:
    """For each row, the sum of the rows below it."""
    return np.vstack([np.cumsum(squares[:0:-1], axis=0)[::-1], np.zeros_like(squares[:1])])


def make_suspects(
    plan: Plan, findings: list[Finding], weighting: OutputWeights, without_faults: Errors, ranges: Ranges
) -> tuple[Suspect, ...]:
    """`findings` are in their final order. `without_faults` was measured with all the faults in fp32."""
    if not findings:
        return ()
    rules, names = rules_of(plan), weighting.names
    is_rounding = np.array([item.kind == "rounding" for item in findings])

    def left_after(sizes: list[list[float]], totals: list[float]) -> list[list[float]]:
        """What is left of each total without a finding and those above it. Rounding is scaled to add up to that."""
        squares = np.array(sizes) ** 2
        for at, measured in enumerate(totals):
            if 0 < (predicted := squares[is_rounding, at].sum()) < math.inf and measured < math.inf:
                squares[is_rounding, at] *= measured**2 / predicted
        return np.sqrt(sums_after(squares)).tolist()

    severities = [[weighting.severity(name, item.errors) for name in names] for item in findings]
    shares = shares_of(np.where([[item.is_hidden] for item in findings], 0, np.square(severities)))
    errors = [[item.errors[name].error for name in names] for item in findings]
    errors_left = left_after(errors, [without_faults[name].error for name in names])
    severities_left = left_after(severities, [weighting.severity(name, without_faults) for name in names])
    suspects = []
    for finding, share, left, severity in zip(findings, shares.tolist(), errors_left, severities_left):
        leader, output = rules.original(finding.members[0]), weighting.worst(finding.errors)
        kind, text = _explained(plan, finding, output, weighting)
        suspects.append(
            Suspect(
                id=leader.id,
                op_type=leader.op_type,
                scope=where(rules.source, leader.id),
                kind=kind,
                explanation=text,
                members=rules.ids_of(finding.members),
                output=output,
                error_alone=finding.errors[output].error,
                shares=dict(zip(names, share)),
                fix=_fix(plan, finding.members, kind),
                other_type_fix=_other_type_fix(plan, finding.members, kind, ranges),
                expected_error=max(left),
                expected_errors=dict(zip(names, left)),
                expected_severities={name: one for name, one in zip(names, severity) if name in weighting.failing},
                layers=len(finding.layers) or 1,
            )
        )
    return tuple(suspects)


def _explained(plan: Plan, finding: Finding, output: str, weighting: OutputWeights) -> tuple[FaultKind, str]:
    if finding.kind != "rounding":
        return finding.kind, finding.explanation
    rules, error = rules_of(plan), finding.errors[output].error
    company = f", with {len(finding.members) - 1} nodes next to it," if len(finding.members) > 2 else ""
    if len(finding.layers) > 1:
        company = f", in a stretch of {len(finding.members):,} nodes,"
    kind: FaultKind = "rounding"
    if any(error.shape_changed for error in finding.errors.values()):
        kind, text = "shape", f"Rounding here{company} changes the shape of an output."
        if finding.explanation:
            text = f"With rounding only here{company.rstrip(',')}: {finding.explanation}"
    elif error == math.inf:
        kind, text = "non_finite", f"Rounding here{company} leads to NaN or Inf."
    else:
        text = f"Rounding here{company} gives an error of {format_error(error, weighting.bounds[output])} by itself."
        if types := sorted({dtype for at, dtype in assignment_of(plan).integers.items() if at in finding.members}):
            text += f" The weights are in {' and '.join(types)}."
        if check := weighting.failing.get(output):
            value = finding.errors[output].value_of(check.figure)
            text += f" That makes the {check.title} {format_error(value, check.bound)}."
    if constraint := rules.constraints.nodes.get(finding.members[0]):
        text += f" A guard would keep it in fp32: {constraint.reason}"
    return kind, text


def _fix(plan: Plan, members: list[int], kind: str) -> tuple[Override, ...]:
    """A `never` override for each member that would not follow the others into fp32 by itself.

    Integer weights round far more coarsely than any compute type, so where there are some, the fix widens those.
    """
    rules, fix, group, integers = rules_of(plan), [], set(members), assignment_of(plan).integers
    if kind == "rounding" and (wider := {at: WIDER[integers[at]] for at in members if at in integers}):
        return tuple(
            Override(f"id:{rules.id_of(at)}", note="blamed for rounding", weights=to) for at, to in wider.items()
        )
    for index in members:
        node = rules.id_of(index)
        fed = any(producer in group for _, producer in rules.wiring.feeds[index])
        if index == members[0] or plan.nodes[node].colour != "follow" or not fed:
            fix.append(Override(f"id:{node}", "never", f"blamed for {kind.replace('non_finite', 'NaN or Inf')}"))
    return tuple(dict.fromkeys(fix))


def _other_type_fix(plan: Plan, members: list[int], kind: str, ranges: Ranges) -> tuple[Override, ...]:
    """bf16 for a value out of fp16's range, and fp16 for what bf16 rounds too coarsely."""
    wanted: DType = "fp16" if kind == "rounding" else "bf16"
    assignment = assignment_of(plan)
    if kind == "rounding" and not assignment.integers.keys().isdisjoint(members):
        return ()
    if kind in ("non_finite", "shape") or any(assignment.type_of(index) == wanted for index in members):
        return ()
    rules = rules_of(plan).in_type(wanted)
    if any(rules.refusal(index) or rules.lowerings[index].placement != "gpu" for index in members):
        return ()
    if range_faults(rules, ranges, Assignment.lowering(rules.wiring, members)):
        return ()
    nodes = dict.fromkeys(map(rules.id_of, members))
    return tuple(Override(f"id:{node}", "always", f"blamed for {kind}", dtype=wanted) for node in nodes)
