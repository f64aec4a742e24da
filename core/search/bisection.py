"""Measures what each finding does by itself, and splits stretches of layers only where the error is."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..emulate.candidate import Candidate
from ..evaluate.evaluator import Evaluator
from ..plan.plan import Plan
from ..progress import Progress
from .deadline import Deadline, OutOfTime
from .faults import Finding, joined
from .groups import at_most
from .output_weights import OutputWeights

_FEW_LAYERS = 32  # With no more than this, each is measured.
_STRETCHES, _PARTS = 16, 4
_MOST_EVALUATIONS, _MORE_FOR_THE_WORST = 64, 20
# A stretch is split if it has the large share of the error, or has the small share and is among the worst few.
_LARGE_SHARE, _SMALL_SHARE, WORST_FEW = 0.05, 0.01, 3


def _stretches(layers: Sequence[list[int]], count: int) -> list[Finding]:
    ends = sorted({len(layers) * at // count for at in range(count + 1)})
    parts = (list(layers[start:end]) for start, end in itertools.pairwise(ends))
    return [Finding(list(itertools.chain(*part)), layers=part) for part in parts]


@dataclass
class Bisection:
    plan: Plan
    evaluator: Evaluator  # Measures faults, on every sample.
    quick: Evaluator  # Measures rounding, on the worst sample alone.
    weighting: OutputWeights
    deadline: Deadline
    progress: Progress
    ran_out: bool = False
    _measured: int = 0

    def size(self, finding: Finding) -> float:
        """The finding's error relative to its bound. A cause of NaN is infinite, even if it gives none by itself."""
        return math.inf if finding.kind == "non_finite" else self.weighting.size(finding.errors)

    def run(self, faults: list[Finding], layers: list[list[int]]) -> list[Finding]:
        """Returns the findings, all measured. If time runs out, the remaining faults and stretches are each joined."""
        findings = faults + _stretches(layers, len(layers) or 1 if len(layers) <= _FEW_LAYERS else _STRETCHES)
        self.deadline.armed = True
        try:
            self._measure(findings)
            while wholes := self._worth_splitting(findings, _MOST_EVALUATIONS + len(faults) - self._measured):
                parts = {whole: _stretches(whole.layers, _PARTS) for whole in wholes}
                try:
                    self._measure(list(itertools.chain(*parts.values())))
                finally:
                    done = {whole: some for whole, some in parts.items() if all(part.errors for part in some)}
                    findings = [part for whole in findings for part in done.get(whole, [whole])]
            rounding = sorted((item for item in findings if item.kind == "rounding"), key=self.size, reverse=True)
            for finding in rounding[:WORST_FEW]:
                self._lead_with_cause(finding)
        except OutOfTime:
            self.ran_out, self.deadline.armed = True, False
            left = [item for item in findings if not item.errors]
            kinds = ([item for item in left if (item.kind == "rounding") == wanted] for wanted in (False, True))
            self._measure(rest := [joined(some) for some in kinds if some])
            findings = [item for item in findings if item not in left] + rest
        self.deadline.armed = False
        return findings

    def _step(self, message: str = "") -> Progress:
        self._measured += 1
        fraction = self._measured / (self._measured + 2 * _STRETCHES)  # The total is not known beforehand.
        message = message or f"Measuring group {self._measured}"
        return self.deadline.watching(self.progress).part(fraction, fraction, message)

    def _measure(self, findings: list[Finding]) -> None:
        for is_rounding, group in itertools.groupby(findings, key=lambda item: item.kind == "rounding"):
            some = list(group)
            candidates = ((Candidate.of_nodes(self.plan, item.members), self._step()) for item in some)
            results = (self.quick if is_rounding else self.evaluator).rank(candidates)
            for finding, found in zip(some, results, strict=True):
                finding.errors = {name: found.outputs[name] for name in self.weighting.names}
                if is_rounding:
                    finding.explanation = found.failure

    def _worth_splitting(self, findings: list[Finding], evaluations: int) -> list[Finding]:
        """The stretches to split next, the worst first, as far as `evaluations` allows."""
        weighting, chosen = self.weighting, []
        sums = (sum(weighting.severity(name, item.errors) ** 2 for item in findings) for name in weighting.names)
        total = max(sums)
        for place, finding in enumerate(sorted(findings, key=self.size, reverse=True)):
            load, parts = self.size(finding) ** 2, min(len(finding.layers), _PARTS)
            least = total * (_SMALL_SHARE if place < WORST_FEW else _LARGE_SHARE)
            spare = evaluations + _MORE_FOR_THE_WORST * (place < WORST_FEW)
            if parts > 1 and load >= least and load > 0 and parts <= spare:
                chosen.append(finding)
                evaluations -= parts
        return chosen

    def _lead_with_cause(self, finding: Finding) -> None:
        """If a layer's first node does not explain its error, bisects for the node that does, and puts that first."""

        def explains(nodes: list[int]) -> bool:
            candidate = Candidate.of_nodes(self.plan, nodes)
            (found,) = self.quick.rank([(candidate, self._step("Looking inside the worst groups"))])
            return self.weighting.size(found.outputs) >= self.size(finding) / 2

        if len(finding.layers) > 1 or len(finding.members) == 1 or explains(finding.members[:1]):
            return
        nodes = finding.members[1:]
        while len(nodes) > 1:
            first, second = at_most([[index] for index in nodes], 2)
            nodes = first if explains(first) else second
        finding.members.sort(key=lambda index: index != nodes[0])
