"""Inputs that the search does not learn from, and that its result must pass too."""

from dataclasses import replace

from ..emulate.candidate import Candidate
from ..evaluate.compare import judged
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import Comparison
from ..metrics.bounds import Bounds
from ..metrics.criteria import Criteria
from ..progress import Progress
from .search import Trial
from .space import Choice, SearchSpace


class Holdout:
    def __init__(self, space: SearchSpace, evaluator: Evaluator | None, criteria: Criteria) -> None:
        bounds = criteria.bounds
        if evaluator and "(accuracy)" in criteria.task_metrics and not evaluator.inputs.labels:
            # The holdout has no labels. Bound the share of predictions that change, which caps the accuracy lost.
            others = {name: bound for name, bound in bounds.outputs.items() if name != "(accuracy)"}
            limit = min(bound for name, bound in bounds.task_metrics.items() if name in ("(accuracy)", "(labels)"))
            bounds = Bounds(default=bounds.default, outputs=others | {"(labels)": limit})
        self.space, self.evaluator, self.criteria = space, evaluator, replace(criteria, bounds=bounds)
        if evaluator:
            evaluator.set_task_metrics(self.criteria.task_metrics)
        self.results: dict[Choice, Comparison] = {}

    def measure(self, candidate: Candidate) -> Comparison | None:
        """The candidate's result on the holdout. None if there is no holdout."""
        if self.evaluator is None:
            return None
        found = self.evaluator.evaluate(candidate, Progress(), forgiving=True, plots=True)
        return judged(self.evaluator, found, replace(self.criteria, made_up=self.evaluator.inputs.synthetic))

    def check(self, choice: Choice) -> Comparison | None:
        if choice not in self.results and self.evaluator and (result := self.measure(self.space.candidate(choice))):
            self.results[choice] = result
        return self.results.get(choice)

    def accepts(self, trial: Trial) -> bool:
        checked = self.check(trial.choice)
        return checked is None or bool(checked.passed)

    @property
    def refused(self) -> list[Choice]:
        return [choice for choice, result in self.results.items() if not result.passed]
