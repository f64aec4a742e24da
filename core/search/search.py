"""Searches for the cheapest choice that meets the bounds.

Each *stretch* of consecutive layers is put in the low type alone and measured. Those that would have to stay in fp32,
or that hold much of the error, are split and measured again, down to single layers. That gives an order in which to
*raise* groups to fp32. Real evaluations then find how many must be raised for the plan to pass, and try to lower some
of them again. `Sensitivity` defines the *load*, which is the search's measure of error.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..evaluate.compare import judged
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import Comparison
from ..metrics.bounds import Bounds
from ..metrics.criteria import Criteria
from ..progress import Progress
from ..targets.op_table import MOVES
from ..text import format_share
from .output_weights import counted_outputs
from .search_progress import SearchProgress
from .sensitivity import BROKEN, Group, Sensitivity
from .space import Choice, SearchSpace

Passes = Callable[[Choice], bool]  # Evaluates a choice, and says whether it is good enough.
_SMALL = 16  # With at most this many free nodes, each is its own group, and swaps of groups are tried too.
_PARTS = 3
_LARGE_SHARE = 0.15  # A group with more than this share of the total load is always split.
_NOTABLE = 4  # A layer with this many times the mean load is measured apart from similar layers.
_LAST_STEPS = 10  # About this many evaluations follow the last round of splitting.
_COARSE_GUIDE = 1e-3  # Where the bounded figure is too coarse to rank groups by, each output gets this bound instead.
_OPTIMISM = 1.3  # A prediction this far over the bound is still worth a try.


@dataclass(frozen=True)
class Trial:
    """A choice that was really evaluated on every sample."""

    choice: Choice
    comparison: Comparison
    cost: float
    worst_samples: Mapping[str, int]  # By output.


class Search:
    def __init__(
        self,
        space: SearchSpace,
        evaluator: Evaluator,
        criteria: Criteria,
        progress: Progress,
        *,
        within: Choice | None = None,
    ) -> None:
        """With `within`, only those nodes may be low."""
        self.space, self.evaluator, self.criteria, self.progress = space, evaluator, criteria, progress
        self.trials: dict[Choice, Trial] = {}
        self._pace = SearchProgress(0.08, 0.95)
        free, start = (space.free, space.start) if within is None else (within, within)
        self._small = len(free) <= _SMALL
        self._widest = min(map(space.without_islands, dict.fromkeys((free, start))), key=space.cost)
        self._universe = free if self._small else self._widest
        self._parts: dict[Group, list[Group]] = {}
        self._left_whole: dict[Group, float] = {}  # Each with the cost of raising it.
        self._order: list[Group] = []
        # A verdict, or a metric of the user's, is often too coarse to rank by, so the outputs' own errors do that.
        self._predicts = criteria.is_smooth
        watched, guide = counted_outputs(evaluator.names, criteria.bounds), criteria
        if not self._predicts:
            limits = {name: criteria.bounds.bound(name) or _COARSE_GUIDE for name in watched}
            guide = replace(criteria, bounds=Bounds(outputs=dict(limits)))
        self.sensitivity = Sensitivity(space, guide, watched)

    def loosen(self, times: float) -> None:
        """Makes the bounds that many times wider, and judges the trials so far anew. Call it before `run`."""
        self.criteria = replace(self.criteria, slack=times)
        self.sensitivity.criteria = replace(self.sensitivity.criteria, slack=times)
        for choice, trial in self.trials.items():
            self.trials[choice] = replace(trial, comparison=trial.comparison.by(self.criteria))

    def harmless(self) -> Choice:
        """The measured groups that harm least, for as long as together they are predicted to pass."""
        loads, chosen, total = self.sensitivity.loads, set[int](), np.zeros(1)
        for group in sorted(loads, key=lambda group: loads[group].max()):
            if (total + loads[group]).max() * _OPTIMISM**2 < 1:
                chosen, total = chosen.union(group), total + loads[group]
        return frozenset(chosen)

    def _step(self, message: str) -> Progress:
        for best in self.passing()[:1]:
            lead, cost = best.comparison.headline, format_share(best.cost)
            message += f" (best so far: {lead.named} at {cost} of fp32's {self.space.cost_is})"
        fraction = self._pace.step()
        return self.progress.part(fraction, fraction, message)

    def evaluate(self, choice: Choice, message: str = "Verifying a plan") -> Trial:
        if choice not in self.trials:
            found = self.evaluator.evaluate(self.space.candidate(choice), self._step(message), forgiving=True)
            comparison = judged(self.evaluator, found, self.criteria)
            self.trials[choice] = Trial(choice, comparison, self.space.cost(choice), found.worst_samples)
        return self.trials[choice]

    def passing(self) -> list[Trial]:
        """The cheapest first."""
        passed = (trial for trial in self.trials.values() if trial.comparison.passed)
        return sorted(passed, key=lambda trial: trial.cost)

    def load(self, comparison: Comparison) -> np.ndarray:
        return self.sensitivity.load(comparison.outputs)

    def run(self, accepts: Callable[[Trial], bool] = lambda _: True, limit: float = 1.0) -> None:
        """Fills `trials`. `accepts` may reject a trial that passed, and `limit` is the load expected to pass it."""

        def passes(choice: Choice) -> bool:
            trial = self.evaluate(choice)
            return bool(trial.comparison.passed) and accepts(trial)

        if passes(self._widest) and not self._small:
            return
        widest = self.trials[self._widest]
        worst = self.sensitivity.worst(widest.comparison.outputs)
        order = self._refined_order(self.evaluator.on_sample(widest.worst_samples[worst]), limit, passes)
        self._pace.stage(0.3, steps=3)
        self._order = order
        count = self._first_passing(order, limit, passes)
        self._win_back(order, set(order[:count]), limit, passes)

    def survey(self) -> None:
        """After `run`, evaluates a few more plans along its order, so that the frontier has no wide gap."""
        for count in dict.fromkeys(len(self._order) * eighths // 8 for eighths in (1, 3, 5) if self._order):
            self.evaluate(self._choice(self._order[:count]), "Measuring a plan for the frontier")

    def _stretches(self, layers: list[Group], count: int) -> list[Group]:
        size, stretches = -(-len(layers) // count), []
        for at in range(0, len(layers), size or 1):
            some = layers[at : at + size]
            stretches.append(stretch := tuple(itertools.chain(*some)))
            if len(some) > 1:
                self._parts[stretch] = self._stretches(some, _PARTS)
            elif len(stretch) > 1:
                # Split into the cheap ops and the leader. The first part's load may be inferred from the rest, so the
                # leader goes last and is always measured: rounding its output belongs to its own load.
                self._parts[stretch] = [stretch[1:], stretch[:1]]
        return stretches

    def _refined_order(self, quick: Evaluator, limit: float, passes: Passes) -> list[Group]:
        """Measures and splits groups until the costly ones cannot be split.

        Returns the order in which to raise them.
        """
        sensitivity, space = self.sensitivity, self.space
        layers = [[index] for index in sorted(self._universe)] if self._small else space.layers(self._universe)
        groups, first = self._stretches(list(map(tuple, layers)), space.stretches), True
        single = set(map(tuple, layers))
        self._expect_round(groups, len(groups))
        self._measure(quick, groups)
        while True:
            order = sensitivity.order(groups)
            predictions = self._predictions(order)
            if not self._predicts and first:  # Only real evaluations can tell how much load the metric tolerates.
                limit = predictions[self._first_passing(order, limit, passes)]
            count = max(1, int(np.sum(predictions > limit)))
            if first:  # Get one passing plan early, in case the time runs out.
                passes(self._choice(order[: count + 1]))
            sizes = {group: sensitivity.loads[group].max() for group in groups}
            large = {group for group in groups if sizes[group] > _LARGE_SHARE * predictions[0]}
            needed = large.union(order[:count])
            whole = self._worth_splitting([group for group in groups if group in self._parts and group in needed])
            if not whole:
                return order
            notable = _NOTABLE * predictions[0] / len(layers)
            ordinary = [group for group in whole if group in single and group not in large and sizes[group] <= notable]
            self._expect_round(whole, sum(len(self._parts[group]) - 1 for group in whole if group not in ordinary))
            self._split_alike(quick, ordinary)
            # A group's first part is the slowest to measure, and its load can be inferred from the others'.
            in_full = () if space.is_slow else large
            self._measure(quick, [part for group in whole for part in self._parts[group][group not in in_full :]])
            for group in whole:
                sensitivity.infer(group, self._parts[group])
            groups = [part for group in groups for part in (self._parts[group] if group in whole else [group])]
            self._measure(quick, groups)
            first = False

    def _worth_splitting(self, groups: list[Group]) -> list[Group]:
        """Splitting a group saves at most what raising it costs. The cheapest stay whole, while that is negligible."""
        if self.space.negligible and not self._small:
            assignment = self.space.assignment(self._universe)
            prices = {group: max(self.space.change(assignment, group), 0) for group in groups}
            for group in sorted(prices.keys() - self._left_whole.keys(), key=lambda group: (prices[group], group)):
                if sum(self._left_whole.values()) + prices[group] <= self.space.negligible:
                    self._left_whole[group] = prices[group]
        return [group for group in groups if group not in self._left_whole]

    def _expect_round(self, groups: list[Group], steps: int) -> None:
        """Gives a round of measuring `groups` its share of the progress. Deeper groups leave more for later rounds."""
        later = sum(map(self._depth, groups)) + _LAST_STEPS
        self._pace.stage((steps + 1) / (steps + 1 + later), steps=steps + 1)

    def _depth(self, group: Group) -> int:
        """How many times `group` can be split."""
        return 1 + self._depth(self._parts[group][0]) if group in self._parts else 0

    def _split_alike(self, quick: Evaluator, layers: list[Group]) -> None:
        """Splits layers into leader and cheap ops, with one evaluation for all layers that have the same ops."""
        nodes, loads, kinds = self.space.rules.graph.nodes, self.sensitivity.loads, defaultdict(list)
        for layer in layers:
            leader, *cheap = (nodes[index].op for index in layer)
            kinds[leader, *(op for op in cheap if op not in MOVES)].append(layer)
        together = {kind: tuple(layer[0] for layer in alike) for kind, alike in kinds.items()}
        for kind, leaders in together.items():
            if len(kind) == 1:  # The cheap ops only move data, which rounds nothing more.
                loads.setdefault(leaders, np.sum([loads[layer] for layer in kinds[kind]], axis=0))
        self._measure(quick, list(together.values()))
        for kind, alike in kinds.items():
            self.sensitivity.apportion(together[kind], alike)

    def _measure(self, quick: Evaluator, groups: list[Group]) -> None:
        new = [group for group in groups if group not in self.sensitivity.loads]
        numbered = enumerate(new, len(self.sensitivity.loads) + 1)
        candidates = ((self.space.alone(group), self._step(f"Measuring group {at}")) for at, group in numbered)
        for group, found in zip(new, quick.rank(candidates), strict=True):
            self.sensitivity.record(group, found.outputs)

    def _predictions(self, order: list[Group]) -> np.ndarray:
        return self.sensitivity.predictions(order, self.load(self.trials[frozenset()].comparison))

    def _choice(self, raised: Iterable[Group]) -> Choice:
        return self.space.without_islands(self._universe.difference(*raised))

    def _first_passing(self, order: list[Group], limit: float, passes: Passes) -> int:
        """The fewest groups of `order` to raise for the plan to pass.

        Each evaluation corrects the prediction that picks the next. From the fourth on, every other one bisects
        instead.
        """
        predictions, failing, passing, corrected = self._predictions(order), -1, len(order), limit
        for step in itertools.count():
            if passing - failing == 1:
                break
            trusted = self._predicts and (step < 3 or step % 2)
            guess = int(np.sum(predictions > corrected)) if trusted else (failing + passing) // 2
            count = min(max(guess, failing + 1), passing - 1)
            choice = self._choice(order[:count])
            failing, passing = (failing, count) if passes(choice) else (count, passing)
            if 0 < (measured := self.load(self.trials[choice].comparison).max()) < BROKEN:
                corrected = limit * predictions[count] / measured
        return passing

    def _win_back(self, groups: list[Group], raised: set[Group], limit: float, passes: Passes) -> None:
        """Tries to lower some of the `raised` groups again, and keeps each change that still passes."""
        raised = raised if self._small else self._refilled(groups, raised, limit, passes)
        current = self.evaluate(self._choice(raised))
        seen, tries = {current.choice}, 3 * len(groups) if self._small else 4 + len(groups) // 8
        moves = self._hopeful_moves(groups, raised, current, limit)
        least = 0 if self._small else self.space.negligible
        self._pace.stage(0.8, steps=min(tries, len(moves)))
        while moves and len(seen) <= tries:
            moved = moves.pop()
            choice = self._choice(moved)
            if choice not in seen and self.space.cost(choice) < current.cost * (1 - least):
                seen.add(choice)
                if passes(choice):
                    current = self.trials[choice]
                    moves = self._hopeful_moves(groups, moved, current, limit)

    def _refilled(self, order: list[Group], raised: set[Group], limit: float, passes: Passes) -> set[Group]:
        """The last group that was raised is needed, and may have left room for others. Lowers as many as pass."""
        load, loads = self.load(self.evaluate(self._choice(raised)).comparison), self.sensitivity.loads
        fitting, earlier = list[Group](), [group for group in order if group in raised][:-1]
        for group in reversed(earlier) if self._predicts else ():
            if (load + loads[group]).max() <= limit * _OPTIMISM:
                load, fitting = load + loads[group], [*fitting, group]
        cost, passing, failing = self.space.cost(self._choice(raised)), 0, len(fitting) + 1
        while failing - passing > 1:
            most = self._choice(raised.difference(fitting[: failing - 1]))
            if self.space.cost(most) >= cost * (1 - self.space.negligible / 4):
                break
            count = (passing + failing + 1) // 2
            if passes(choice := self._choice(raised.difference(fitting[:count]))):
                passing, cost = count, self.space.cost(choice)
            else:
                failing = count
        return raised.difference(fitting[:passing])

    def _hopeful_moves(self, groups: list[Group], raised: set[Group], current: Trial, limit: float) -> list[set[Group]]:
        """The raised sets to try next, the cheapest last: each lowers or swaps a group, and is predicted to pass."""
        space, loads = self.space, self.sensitivity.loads
        inside = [group for group in groups if group in raised]
        moves: list[tuple[set[Group], set[Group]]] = [({group}, set()) for group in inside]
        if self._small:
            moves += [(set(pair), set()) for pair in itertools.combinations(inside, 2)]
            moves += [(back, {other}) for back, _ in moves for other in groups if other not in raised]
        load, assignment = self.load(current.comparison), space.assignment(self._universe.difference(*raised))
        hopeful: list[tuple[float, int, set[Group]]] = []
        for back, out in moves:
            predicted = load + sum(loads[group] for group in back) - sum(loads[group] for group in out)
            if predicted.max() <= (limit * _OPTIMISM**2 if self._predicts else BROKEN / 2):
                change = space.change(assignment, [index for group in back | out for index in group])
                hopeful.append((-change, len(hopeful), raised - back | out))
        return [moved for _, _, moved in sorted(hopeful)]
