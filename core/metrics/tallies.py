"""The error of every output over some samples. Tallies of consecutive samples merge exactly."""

from collections import Counter
from collections.abc import Mapping

from ..data.spec import Kind, Provenance
from ..model.model import Model, graph_of
from .answers.matching import Matched
from .answers.reading import Reading, SampleOutputs, read_outputs
from .error import Tally
from .leniency import LenientTally, discrete_outputs


class Tallies:
    """`kinds` are those that the user gave to outputs."""

    def __init__(
        self,
        model: Model,
        provenance: Provenance,
        kinds: Mapping[str, Kind],
        *,
        plots: bool,
        matched: Matched | None = None,
    ) -> None:
        graph = graph_of(model)
        self.outputs: dict[str, Tally]
        if provenance == "built-in":
            discrete = graph.derived(discrete_outputs)
            self.outputs = {name: LenientTally(name in discrete, plots=plots) for name in graph.outputs}
        else:
            self.outputs = {name: Tally(plots=plots) for name in graph.outputs}
        self.kinds, self.matched = kinds, matched or Matched()
        self.worst_samples: dict[str, int] = {}  # For each output, the number of its worst sample.
        self.unseen: Counter[str] = Counter()
        self.failure, self.may_recover = "", False  # As in `Broken`.

    def add(self, model: Model, given: SampleOutputs) -> tuple[SampleOutputs, dict[str, Reading]]:
        """Adds one sample, and returns what `read_outputs` made of it."""
        outputs, readings = read_outputs(model, given, self.kinds, self.matched)
        self.unseen = outputs.unseen
        for name, tally in self.outputs.items():
            before = tally.harm
            tally.add(outputs.expected[name], outputs.found[name], readings.get(name))
            if tally.harm > before:
                self.worst_samples[name] = outputs.number
        return outputs, readings

    def fail(self, failure: str, number: int, may_recover: bool) -> None:
        """Records that the candidate failed on the sample `number`."""
        self.failure, self.may_recover = failure, may_recover
        self.worst_samples = dict.fromkeys(self.outputs, number)
        for tally in self.outputs.values():
            tally.fail()

    def merge(self, later: "Tallies") -> None:
        for name, tally in self.outputs.items():
            if later.outputs[name].harm > tally.harm:
                self.worst_samples[name] = later.worst_samples[name]
            tally.merge(later.outputs[name])
        self.matched.moved += later.matched.moved
        self.unseen |= later.unseen
        if later.failure:
            self.failure, self.may_recover, self.worst_samples = later.failure, later.may_recover, later.worst_samples
