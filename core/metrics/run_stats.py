"""The error of every output over some samples. The statistics of consecutive shards merge exactly."""

from collections import Counter

from ..data.shards import Shard
from ..model.model import Model, graph_of
from .answers.interpretation import Interpretation, SampleOutputs, interpret_outputs
from .answers.matching import MatchCounts
from .built_in_stats import BuiltInOutputStats, discrete_outputs
from .output_stats import OutputStats


class RunStats:
    def __init__(self, model: Model, shard: Shard, *, plots: bool) -> None:
        graph = graph_of(model)
        self.outputs: dict[str, OutputStats]
        if shard.provenance == "built-in":
            discrete = graph.derived(discrete_outputs)
            self.outputs = {name: BuiltInOutputStats(name in discrete, plots=plots) for name in graph.outputs}
        else:
            self.outputs = {name: OutputStats(plots=plots) for name in graph.outputs}
        self.kinds, self.matched = shard.kinds, MatchCounts()
        self.worst_samples: dict[str, int] = {}  # For each output, the number of its worst sample.
        self.largest_errors: dict[str, int] = {}  # Likewise, but by the error alone.
        self.not_emulated: Counter[str] = Counter()
        self.failure, self.may_recover = "", False  # As in `CandidateFailed`.

    def add(self, model: Model, given: SampleOutputs) -> tuple[SampleOutputs, dict[str, Interpretation]]:
        """Adds one sample, and returns what `interpret_outputs` made of it."""
        outputs, meanings = interpret_outputs(model, given, self.kinds, self.matched)
        self.not_emulated = outputs.not_emulated
        for name, output in self.outputs.items():
            severity, error = output.severity, output.error
            output.add(outputs.expected[name], outputs.found[name], meanings.get(name))
            if output.severity > severity:
                self.worst_samples[name] = outputs.number
            if output.error > error:
                self.largest_errors[name] = outputs.number
        return outputs, meanings

    def fail(self, failure: str, number: int, may_recover: bool) -> None:
        """Records that the candidate failed on the sample `number`."""
        self.failure, self.may_recover = failure, may_recover
        self.worst_samples, self.largest_errors = (dict.fromkeys(self.outputs, number) for _ in range(2))
        for output in self.outputs.values():
            output.fail()

    def merge(self, later: "RunStats") -> None:
        for name, output in self.outputs.items():
            if later.outputs[name].severity > output.severity:
                self.worst_samples[name] = later.worst_samples[name]
            if later.outputs[name].error > output.error:
                self.largest_errors[name] = later.largest_errors[name]
            output.merge(later.outputs[name])
        self.matched.moved += later.matched.moved
        self.not_emulated |= later.not_emulated
        if later.failure:
            self.failure, self.may_recover = later.failure, later.may_recover
            self.worst_samples, self.largest_errors = later.worst_samples, later.largest_errors
