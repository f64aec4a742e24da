"""Takes both models' outputs sample by sample, and gives the task metrics and the worst examples."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...data.class_names import ClassNames
from ...data.decoding import find_decoder
from ...data.fit import Sample
from ...data.inputs import Inputs
from ...data.roles import is_cache_output
from ...data.spec import CLASS_KINDS, OutputKind
from ...model.model import Model
from ..bounds import KL
from ..figures import OutputError
from .agreements import AgreementCounter
from .interpretation import Interpretation, SampleOutputs
from .label_check import no_classes
from .matching import MatchCounts
from .pairs import OutputPair
from .records import Answers, Example, Generation, Score, agreements_of
from .views import ExampleViewer

SHOWN, _SHOWN_BYTES = 8, 2_000_000  # The most examples that a result holds, and their size as JSON.
_SCORED, _NAME_LENGTH = 1000, 200  # The most scores that it holds, and the length of an example's name.


def row_of(arrays: Mapping[str, Any], row: int, batch: int) -> dict[str, np.ndarray]:
    """One example of a batch. Arrays without a batch axis are included only if the batch size is 1."""
    tensors = {name: values for name, values in arrays.items() if isinstance(values, np.ndarray)}
    split = {name: values[row, ...] for name, values in tensors.items() if values.shape[:1] == (batch,)}
    return tensors | split if batch == 1 else split


class AnswerCollector:
    """`matched` is what `interpret_outputs` counts in. `shown` is how many of the worst examples to keep."""

    def __init__(self, model: Model, inputs: Inputs, matched: MatchCounts, shown: int = SHOWN) -> None:
        self.inputs, self._shown, self.names = inputs, shown, ClassNames(inputs.processor)
        self.counts = AgreementCounter(self.names, inputs.noun, matched)
        self.viewer = ExampleViewer(model, inputs, self.names)
        self.kinds: dict[str, OutputKind] = {}
        self.generations: dict[int, Generation] = {}  # By example. Set them before the first sample.
        self._scores: list[Score] = []
        self._worst: list[tuple[bool, float, int, int, Sample, list[OutputPair]]] = []  # A heap, the least bad on top.
        self.decoder = find_decoder(model) if inputs.spec.generate else None
        self._logits = self.decoder.logits if self.decoder else ""

    def rows(
        self, outputs: SampleOutputs, meanings: Mapping[str, Interpretation]
    ) -> Iterator[tuple[Sample, list[OutputPair]]]:
        """For each example of a sample, its inputs and its outputs. The arguments are from `interpret_outputs`."""
        sample, expected, found, tensors = self.inputs[outputs.number], outputs.expected, outputs.found, []
        batch = max(outputs.rows, outputs.padding.batch)
        for name, meaning in meanings.items():
            has_batch = meaning.has_batch and np.shape(found[name])[:1] == (batch,)
            if not is_cache_output(name) and isinstance(found[name], np.ndarray) and (has_batch or batch == 1):
                self.kinds.setdefault(name, meaning.kind)
                tensors.append((OutputPair.of(name, meaning, expected[name], found[name]), has_batch))
        for row in range(outputs.rows):
            yield row_of(sample, row, batch), [pair.row(row) if has_batch else pair for pair, has_batch in tensors]

    def _truth(self, number: int) -> Any:
        return self.inputs.labels[number] if self.inputs.labels else None

    def add(self, outputs: SampleOutputs, meanings: Mapping[str, Interpretation]) -> None:
        at = outputs.number
        for row, (fed, pairs) in enumerate(self.rows(outputs, meanings)):
            number, origin = len(self._scores), self.inputs.origins[at]
            changed = self.counts.add(pairs, self._truth(number))
            if number in self.generations:
                changed = self.generations[number].first_difference is not None
            changed |= row in self.counts.matched.faulty
            error = max((pair.error for pair in pairs), default=0.0) if self._shown else 0.0
            name = origin.name[:_NAME_LENGTH] or f"{self.inputs.noun.title()} {number + 1}"
            self._scores.append(Score(number=number, name=name, error=error, changed=changed))
            heapq.heappush(self._worst, (changed, error, -number, at, fed, pairs))
            if len(self._worst) > self._shown:
                heapq.heappop(self._worst)

    def example(self, number: int, at: int, fed: Sample, pairs: Sequence[OutputPair]) -> Example:
        shown = [pair for pair in pairs if pair.output != self._logits]  # The generated text says more.
        return self.viewer.example(number, self.inputs.origins[at], fed, shown, self._truth(number))

    def answers(self, outputs: Mapping[str, OutputError]) -> Answers:
        # The KL divergence means nothing for an output that only looks like logits, so it is not shown.
        shown = (item for item in agreements_of(outputs) if item.name != KL or outputs[item.output].family == "logits")
        agreements = self.counts.agreements(self.generations.values(), self._logits, shown)
        if self.inputs.labels and self._scores and CLASS_KINDS.isdisjoint(self.kinds.values()):
            raise no_classes()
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
            agreements=tuple(agreements),
            scores=tuple(scores[:_SCORED]),
            examples=tuple(examples),
        )

    def _with_neighbour(self, score: Score) -> Score:
        if score.number not in self.counts.neighbours:
            return score
        nearest, chosen = self.counts.neighbours[score.number]
        ref, got = self._scores[nearest].name, self._scores[chosen].name
        if nearest == chosen:
            return score.model_copy(update={"note": f"Its nearest neighbour is “{ref}” in both."})
        note = f"Its nearest neighbour is “{ref}” in fp32, and “{got}” in the mixed model."
        return score.model_copy(update={"note": note, "changed": True})
