"""Searches for the cheapest choice that meets the bounds.

Each group is lowered alone and measured once. Errors add in quadrature, so those figures order the groups
by the error that raising one removes for the cost that it adds. That order only proposes: real evaluations
find the first point on it that passes, and then try to win some groups back.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..measure.bench import METRIC, Bench, Candidate
from ..measure.bounds import Bounds
from ..measure.compare import judged
from ..measure.results import Comparison
from ..progress import Progress
from .groups import make_groups
from .space import Choice, Space

Group = tuple[int, ...]
_SMALL = 16  # With no more free nodes than this, each is a group, and pairs of groups are swapped too.
_BROKEN = 1e12  # Stands for an infinite load, so that sums and ratios stay numbers.
_SPLITS = 3
_OPTIMISM = 1.3  # A prediction this far over the bound is still worth a try.


@dataclass(frozen=True)
class Trial:
    """A choice that was really evaluated on every sample."""

    choice: Choice
    comparison: Comparison
    cost: float


class Search:
    def __init__(self, space: Space, bench: Bench, bounds: Bounds, progress: Progress) -> None:
        self.space, self.bench, self.bounds, self.progress = space, bench, bounds, progress
        self.trials: dict[Choice, Trial] = {}
        self.alone: dict[Group, float] = {}  # The error of each group, low by itself.
        self.quick_evaluations = 0
        self._loads: dict[Group, np.ndarray] = {}  # For each guiding output: (error / bound) squared.
        self._halves: set[Group] = set()  # Groups that came from a split, and are not split again.
        self._fraction = 0.0
        watched = [name for name in bench.names if not bounds.ignores(name)]
        # A metric of the user's is often too coarse to rank by, so the outputs' own errors do that.
        by_metric = bench.metric is not None and bounds.bound(METRIC) is not None
        self._guides = {name: max(bounds.bound(name) or 0, 1e-12) for name in watched if bounds.bound(name) is not None}
        self._predicts = not by_metric
        if by_metric:
            self._guides = {name: bounds.bound(name) or 1e-3 for name in watched or bench.names}

    def evaluate(self, choice: Choice, message: str = "Verifying a plan") -> Trial:
        if choice not in self.trials:
            step = self.progress.part(self._fraction, self._fraction, self._status(message))
            errors = self.bench.errors(Candidate.of_plan(self.space.base, self.space.low(choice)), step)
            self.trials[choice] = Trial(choice, judged(self.bench, errors, self.bounds, []), self.space.cost(choice))
        return self.trials[choice]

    def passing(self) -> list[Trial]:
        return sorted(
            (trial for trial in self.trials.values() if trial.comparison.passed), key=lambda trial: trial.cost
        )

    def _status(self, message: str) -> str:
        best = self.passing()[:1]
        return message + "".join(
            f" (best so far: error {t.comparison.error:.1e} at {t.cost:.0%} of fp32's cost)" for t in best
        )

    def run(self, accepts: Callable[[Trial], bool]) -> None:
        """`accepts` is asked about a trial that passed, and may still turn it down."""

        def passes(choice: Choice) -> bool:
            trial = self.evaluate(choice)
            return bool(trial.comparison.passed) and accepts(trial)

        space = self.space
        widest = min(map(space.without_islands, (space.free, space.start)), key=space.cost)
        if passes(widest) and len(space.free) > _SMALL:
            return
        quick = self.bench.on_worst_sample()
        small = len(space.free) <= _SMALL
        groups = (
            [(index,) for index in sorted(space.free)]
            if small
            else list(map(tuple, make_groups(space.rules.wiring, space.free)))
        )
        if not small and not self.alone:  # Something worth having, should the time run out while groups are measured.
            by_saving = sorted(groups, key=lambda group: sum(space.costs.saving[index] for index in group))
            for kept in (len(groups) // 2, len(groups) // 8):
                if passes(space.without_islands(frozenset(itertools.chain(*by_saving[len(groups) - kept :])))):
                    break

        for _ in range(_SPLITS + 1):
            self._measure(quick, groups)
            order = self._order(groups)
            raised = order[: self._predicted_count(order)]
            if not (whole := [group for group in raised if len(group) > 1 and group not in self._halves]):
                break
            parts = [part for group in whole for part in (group[:1], group[1:])]
            self._halves.update(parts)
            groups = [group for group in groups if group not in whole] + parts
        else:
            self._measure(quick, groups)
            order = self._order(groups)

        self._fraction = 0.85
        count = self._first_passing(order, passes)
        self._fraction = 0.92
        self._win_back(
            groups, set(order[:count]), passes, tries=4 * len(groups) if small else 4 + len(groups) // 8, swaps=small
        )

    def _measure(self, quick: Bench, groups: list[Group]) -> None:
        new = [group for group in groups if group not in self._loads]
        first = not self._loads
        for number, group in enumerate(new):
            self._fraction = 0.1 + 0.7 * number / len(new) if first else 0.8
            step = self.progress.part(
                self._fraction, self._fraction, self._status(f"Measuring group {number + 1} of {len(new)}")
            )
            errors = quick.errors(Candidate.of_plan(self.space.base, group, keep_io=True), step)
            self.quick_evaluations += 1
            self.alone[group] = max(
                error.error for name, error in errors.items() if not self.bounds.ignores(name) or name in self._guides
            )
            loads = np.array([errors[name].error / bound for name, bound in self._guides.items()])
            self._loads[group] = (
                np.full_like(loads, _BROKEN) if self.alone[group] == math.inf else np.minimum(loads, 1e6) ** 2
            )

    def _load(self, trial: Trial) -> np.ndarray:
        outputs = trial.comparison.outputs
        return np.minimum([outputs[name].error / bound for name, bound in self._guides.items()], 1e6) ** 2

    def _order(self, groups: list[Group]) -> list[Group]:
        """Greedy, with the Casts that each step adds or removes."""
        space, left, order = self.space, list(groups), []
        ends = space.ends(space.free)
        price = {group: space.costs.change(ends, group) for group in groups}
        loads = np.array([self._loads[group] for group in groups])
        while left:
            total = loads.sum(axis=0)
            gains = loads[:, total.argmax()] / [max(price[group], 1e-9) for group in left]
            group = left.pop(at := int(gains.argmax()))
            loads = np.delete(loads, at, axis=0)
            order.append(group)
            ends.difference_update(group)
            near = space.neighbours(group)
            price.update((other, space.costs.change(ends, other)) for other in left if not near.isdisjoint(other))
        return order

    def _predictions(self, order: list[Group]) -> np.ndarray:
        """The worst output's load once the first 0, 1, 2 … groups are raised."""
        floor = self._load(self.trials[frozenset()])
        remaining = np.cumsum([floor, *(self._loads[group] for group in reversed(order))], axis=0)
        return remaining[::-1].max(axis=1)

    def _predicted_count(self, order: list[Group]) -> int:
        return min(int(np.sum(self._predictions(order) > 1)), len(order))

    def _choice(self, raised: Iterable[Group]) -> Choice:
        return self.space.without_islands(self.space.free.difference(*raised))

    def _first_passing(self, order: list[Group], passes: Callable[[Choice], bool]) -> int:
        """Each evaluation corrects the prediction that picks the next; every other step halves, to bound the work."""
        predictions, failing, passing, limit = self._predictions(order), -1, len(order), 1.0
        for step in itertools.count():
            if passing - failing == 1:
                break
            guess = (
                int(np.sum(predictions > limit))
                if self._predicts and (step < 3 or step % 2)
                else (failing + passing) // 2
            )
            count = min(max(guess, failing + 1), passing - 1)
            choice = self._choice(order[:count])
            failing, passing = (failing, count) if passes(choice) else (count, passing)
            if 0 < (measured := self._load(self.trials[choice]).max()) < _BROKEN:
                limit = predictions[count] / measured
        return passing

    def _win_back(
        self, groups: list[Group], raised: set[Group], passes: Callable[[Choice], bool], *, tries: int, swaps: bool
    ) -> None:
        """Lower a raised group again, or swap it for a cheaper one, where that may still pass."""
        space, current = self.space, self.evaluate(self._choice(raised))
        seen = {current.choice}
        while tries > 0:
            moves = [({group}, set()) for group in groups if group in raised]
            if swaps:
                pairs = list(itertools.combinations([group for group in groups if group in raised], 2))
                moves += [(set(pair), set()) for pair in pairs]
                moves += [(back, {other}) for back, _ in moves for other in groups if other not in raised]
            load, ends, hopeful = self._load(current), space.ends(space.free.difference(*raised)), []
            for back, out in moves:
                predicted = load + sum(self._loads[group] for group in back) - sum(self._loads[group] for group in out)
                if predicted.max() <= (_OPTIMISM**2 if self._predicts else _BROKEN / 2):
                    gain = space.costs.change(ends, [index for group in back | out for index in group])
                    hopeful.append((gain, len(hopeful), raised - back | out))
            for gain, _, moved in sorted(hopeful):
                choice = self._choice(moved) if gain < 0 or swaps else current.choice
                if choice in seen or space.cost(choice) >= current.cost:
                    continue
                seen.add(choice)
                tries -= 1
                if passes(choice):
                    raised, current = moved, self.trials[choice]
                    break
                if tries <= 0:
                    return
            else:
                return
