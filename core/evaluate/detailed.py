"""Evaluations that need the outputs themselves: for task metrics, examples, generated text or the user's metric.

Workers run the models and send the outputs to this process, which has the tokenizer, the labels and the metric.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

from ..data.decoding import find_decoder
from ..data.inputs import Inputs
from ..data.shards import Shard
from ..emulate.candidate import Candidate, Outputs
from ..emulate.reference import cached_reference
from ..emulate.segments.caches import size_of
from ..errors import InputError
from ..metrics.answers.collector import AnswerCollector
from ..metrics.answers.generation import Decoded, compared, prompts_of
from ..metrics.figures import OutputError
from ..metrics.run_stats import RunStats
from ..progress import Progress
from ..runtime.runner import RunFailed
from ..runtime.workers import Call, pool
from ..text import format_number
from .run_setup import CandidateFailed, RunSetup

# Takes the fp32 outputs and the mixed model's, each a dict per sample. Returns an error: lower is better.
UserMetric = Callable[[Sequence[Outputs], Sequence[Outputs]], float]
_METRIC_NOISE = 1e-6  # A metric such as 1 - cosine may be this far below 0 by rounding.
_CALL_BYTES = 1 << 26  # The most bytes of outputs that one call sends back.


class DetailedRun:
    """Evaluates one candidate, with its samples split into about `parts` calls."""

    def __init__(
        self, setup: RunSetup, inputs: Inputs, collector: AnswerCollector | None, metric: UserMetric | None, parts: int
    ) -> None:
        self.setup, self.inputs, self.collector, self.metric, self.parts = setup, inputs, collector, metric, parts
        self.workers: set[str] = set()
        # All fp32 and mixed outputs, kept for the user's metric.
        self._runs: tuple[list[Outputs], list[Outputs]] = [], []
        self._sample_bytes = 0

    def evaluate(self, candidate: Candidate, progress: Progress, *, plots: bool, texts: bool, whole: bool) -> RunStats:
        """With `texts`, both models also generate text. Without `whole`, the mixed one stops where it differs."""
        setup, collector, shard = self.setup, self.collector, Shard.of(self.inputs)
        matched = collector.counts.matched if collector else None
        stats = RunStats(setup.model, shard, plots=plots, matched=matched)
        try:
            if collector and texts:
                self._generate(collector, candidate, shard, progress.part(0, 0.9), whole)
                progress = progress.part(0.9, 1)
            for given, worker in pool().stream(RunSetup.pairs, self._calls(candidate, shard, progress), setup.backend):
                self.workers.add(worker)
                self._sample_bytes = max(self._sample_bytes, size_of(given.expected) + size_of(given.found), 1)
                outputs, meanings = stats.add(setup.model, given)
                if collector:
                    collector.add(outputs, meanings)
                if self.metric:
                    self._runs[0].append(copy.deepcopy(given.expected))  # A metric may work in place.
                    self._runs[1].append(copy.deepcopy(given.found) if collector else given.found)
        except CandidateFailed as error:
            stats.fail(*error.args)
        return stats

    def _calls(self, candidate: Candidate, shard: Shard, progress: Progress) -> Iterator[Call]:
        """Workers send outputs back, so a call gets one sample until their size is known, then as many as fit."""
        done, most = 0, -(-len(shard.samples) // self.parts)
        while done < len(shard.samples):
            fitting = _CALL_BYTES // self._sample_bytes if self._sample_bytes else 1
            part = shard.only(done, done + (max(1, min(fitting, most)) if self._is_spread else most))
            done += len(part.samples)
            yield Call((self.setup, candidate, part), part.part_of(progress))

    @property
    def _is_spread(self) -> bool:
        return pool().sends_work and not self.setup.needs_one_session

    def metric_error(self, *, usable: bool) -> OutputError:
        """The user's metric on the outputs so far. It is infinite if they are not `usable`."""
        value = float(self.metric(*self._runs)) if self.metric and usable and self._runs[0] else math.inf
        if value < -_METRIC_NOISE:
            raise InputError(
                f"The metric gave {format_number(value)}, which would pass any bound. It must give an error: 0 where "
                "the two models agree, and more where the mixed one is worse. Return abs(…) or max(…, 0)."
            )
        return OutputError(error=math.inf if math.isnan(value) else max(value, 0.0), metric="custom")

    def _generate(
        self, collector: AnswerCollector, candidate: Candidate, shard: Shard, progress: Progress, whole: bool
    ) -> None:
        inputs, setup = self.inputs, self.setup
        known = cached_reference(setup.model, inputs.digest, setup.reference_backend).decoded
        key = inputs.spec.generate, inputs.spec.processor, tuple(item.name for item in inputs.origins)
        if key not in known:
            try:
                known[key] = self._texts(collector, None, shard, (), progress.part(0, 0.45))
            except RunFailed as error:
                raise InputError(f"The fp32 model fails while it generates. {error} Generate fewer tokens.") from None
        if not (fp32 := known[key]):
            raise InputError(
                "There is no prompt to generate from: every sample is a decode step. Give a prefill, or text."
            )
        mixed = self._texts(collector, candidate, shard, () if whole else fp32, progress.part(0.45, 1))
        collector.generations = {ref.example: compared(ref, got, collector.names) for ref, got in zip(fp32, mixed)}

    def _texts(
        self,
        collector: AnswerCollector,
        candidate: Candidate | None,
        shard: Shard,
        references: Sequence[Decoded],
        progress: Progress,
    ) -> list[Decoded]:
        decoder = find_decoder(self.setup.model)
        assert decoder, "`load_inputs` refuses to generate without one"
        prompts = list(prompts_of(decoder, self.inputs, collector.names, references))
        size = -(-len(prompts) // self.parts) or 1
        calls = (
            Call(
                (self.setup, candidate, shard.only(0, 1), prompts[at : at + size]),
                progress.part(at / len(prompts), (at + size) / len(prompts)),
            )
            for at in range(0, len(prompts), size)
        )
        return [done.value for done in pool().stream(RunSetup.texts, calls, self.setup.backend)]
