"""Takes both models' outputs sample by sample, and gives the verdicts in the user's terms."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model, graph_of
from ..inputs import Inputs
from ..inputs.decoding import find_decoder
from ..inputs.fit import Sample
from ..inputs.roles import batch_size, is_cache_output
from ..inputs.spec import Kind
from .agreements import Counts
from .kinds import guess_kind
from .matching import selections
from .names import Names
from .pairs import Pair, can_be
from .records import Answers, Example, Generation, Score
from .views import Viewer, padding_mask

SHOWN, _SCORED, _SHOWN_BYTES, _NAME_LENGTH = 8, 1000, 2_000_000, 200


def row_of(arrays: Mapping[str, Any], row: int, batch: int) -> dict[str, np.ndarray]:
    """One example of a batch. Arrays without a batch axis are included only if the batch size is 1."""
    tensors = {name: values for name, values in arrays.items() if isinstance(values, np.ndarray)}
    split = {name: values[row, ...] for name, values in tensors.items() if values.shape[:1] == (batch,)}
    return tensors | split if batch == 1 else split


class Judge:
    """`shown` is how many of the worst examples to keep for showing."""

    def __init__(self, model: Model, inputs: Inputs, shown: int = SHOWN) -> None:
        self.model, self.inputs, self.graph, self._shown = model, inputs, graph_of(model), shown
        self.names = Names(inputs.processor)
        self.counts, self.viewer = Counts(self.names, inputs.noun), Viewer(model, inputs, self.names)
        self.kinds: dict[str, Kind] = {}
        self.generations: dict[int, Generation] = {}  # By example. Set them before the first sample.
        self._ranked = {name for selection in self.graph.derived(selections) for name in selection.outputs}
        self._scores: list[Score] = []
        self._worst: list[tuple[bool, float, int, int, Sample, list[Pair]]] = []  # A heap, the least bad on top.
        decoder = find_decoder(model) if inputs.spec.generate else None
        self._logits = decoder.logits if decoder else ""

    def rows(
        self, at: int, sample: Sample, expected: Mapping[str, Any], found: Mapping[str, Any]
    ) -> Iterator[tuple[Sample, list[Pair]]]:
        """For each example of that sample, its inputs and its outputs."""
        batch = max(self.inputs.rows[at], batch_size(self.model, sample))  # A fixed batch is filled with copies.
        for row in range(self.inputs.rows[at]):
            fed = row_of(sample, row, batch)
            used, pairs = padding_mask(self.model, fed), []
            for name, values in expected.items():
                if (
                    is_cache_output(name)
                    or not isinstance(values, np.ndarray)
                    or not isinstance(found[name], np.ndarray)
                ):
                    continue
                # An NMS that finds one box gives the shape [1, 4], whose 1 is not a batch axis.
                has_batch = values.shape[:1] == found[name].shape[:1] == (batch,) and not (
                    name in self._ranked and batch == 1 and values.shape[1:] == (4,)
                )
                if has_batch or batch == 1:
                    ours, theirs = (side[row, ...] if has_batch else side for side in (values, found[name]))
                    pairs.append(Pair(name, self._kind(name, ours), ours, theirs, used))
            yield fed, pairs

    def _kind(self, name: str, values: np.ndarray) -> Kind:
        if name not in self.kinds:
            chosen = self.inputs.spec.kinds.get(name)
            self.kinds[name] = chosen or guess_kind(self.graph, name, values, is_ranked=name in self._ranked)
        return self.kinds[name] if can_be(self.kinds[name], values) else "values"

    def _truth(self, number: int) -> Any:
        return self.inputs.labels[number] if self.inputs.labels else None

    def add(self, at: int, sample: Sample, expected: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        for row, (fed, pairs) in enumerate(self.rows(at, sample, expected, found)):
            number, origin = len(self._scores), self.inputs.origins[at]
            changed = self.counts.add(pairs, self._truth(number))
            if number in self.generations:
                changed = self.generations[number].first_difference is not None
            changed |= row in self.counts.matched.faulty
            error = max((pair.unpadded().error for pair in pairs), default=0.0) if self._shown else 0.0
            name = origin.name[:_NAME_LENGTH] or f"{self.inputs.noun.title()} {number + 1}"
            self._scores.append(Score(number=number, name=name, error=error, changed=changed))
            heapq.heappush(self._worst, (changed, error, -number, at, fed, pairs))
            if len(self._worst) > self._shown:
                heapq.heappop(self._worst)

    def example(self, number: int, at: int, fed: Sample, pairs: Sequence[Pair]) -> Example:
        shown = [pair for pair in pairs if pair.output != self._logits]  # The generated text says more.
        return self.viewer.example(number, self.inputs.origins[at], fed, shown, self._truth(number))

    def answers(self) -> Answers:
        agreements = self.counts.agreements(list(self.generations.values()), self._logits)
        if self.inputs.labels and self._scores and not {"label", "tokens"} & set(self.kinds.values()):
            cause, remedy = "No output of the model gives a class, so it has no accuracy.", "Leave out {labels}."
            raise InputError(Diagnostic("no_classes", cause, remedy, labels=Option("labels")))
        scores = sorted(map(self._with_neighbour, self._scores), key=lambda score: (not score.changed, -score.error))
        kept = {-number: rest for _, _, number, *rest in self._worst}
        examples, size = list[Example](), 0
        for score in scores:
            if score.number in kept and size < _SHOWN_BYTES:
                examples.append(self.example(score.number, *kept[score.number]))  # type: ignore[arg-type]
                size += len(examples[-1].model_dump_json())
        return Answers(
            count=self.inputs.examples,
            noun=self.inputs.noun,
            kinds=self.kinds,
            agreements=agreements,
            scores=tuple(scores[:_SCORED]),
            examples=tuple(examples),
        )

    def _with_neighbour(self, score: Score) -> Score:
        if score.number not in self.counts.neighbours:
            return score
        nearest, chosen = self.counts.neighbours[score.number]
        ours, theirs = self._scores[nearest].name, self._scores[chosen].name
        if nearest == chosen:
            return score.model_copy(update={"note": f"Its nearest neighbour is “{ours}” in both."})
        note = f"Its nearest neighbour is “{ours}” in fp32, and “{theirs}” in the mixed model."
        return score.model_copy(update={"note": note, "changed": True})
