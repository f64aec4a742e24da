"""The steps of an evaluation that needs the outputs themselves: for task metrics, examples or the user's metric.

Workers run the models and send the outputs to this process, which has the tokenizer, the labels and the metric.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from ..data.decoding import Decoder
from ..data.shards import Shard
from ..emulate.candidate import Candidate, Outputs
from ..emulate.reference import cached_reference
from ..emulate.segments.caches import size_of
from ..errors import InputError
from ..metrics.answers.collector import AnswerCollector
from ..metrics.answers.generation import Decoded, compared, prompts_of
from ..metrics.figures import OutputError
from ..progress import Progress
from ..runtime.runner import RunFailed
from ..runtime.workers import Call, Done, pool
from ..text import format_number
from .run_setup import RunSetup

# Takes the fp32 outputs and the mixed model's, each a dict per sample. Returns an error: lower is better.
UserMetric = Callable[[Sequence[Outputs], Sequence[Outputs]], float]
_METRIC_NOISE = 1e-6  # A metric such as 1 - cosine may be this far below 0 by rounding.
_CALL_BYTES = 1 << 26  # The most bytes of outputs that one call sends back.


def sample_outputs(setup: RunSetup, candidate: Candidate, shard: Shard, progress: Progress) -> Iterator[Done]:
    """Yields each sample's `SampleOutputs`, with the worker that ran it."""
    most, sample_bytes = -(-len(shard.samples) // setup.parts), 0
    is_spread = pool().sends_work and not setup.needs_one_session

    def calls() -> Iterator[Call]:
        """Workers send outputs back, so a call gets one sample until their size is known, then as many as fit."""
        start = 0
        while start < len(shard.samples):
            fitting = _CALL_BYTES // sample_bytes if sample_bytes else 1
            part = shard.only(start, start + (max(1, min(fitting, most)) if is_spread else most))
            start += len(part.samples)
            yield Call((setup, candidate, part), part.part_of(progress))

    for done in pool().stream(RunSetup.pairs, calls(), setup.backend):
        sample_bytes = max(sample_bytes, size_of(done.value.expected) + size_of(done.value.found), 1)
        yield done


def metric_error(value: float) -> OutputError:
    """What the user's metric gave, as the error of an output."""
    if value < -_METRIC_NOISE:
        raise InputError(
            f"The metric gave {format_number(value)}, which would pass any bound. It must give an error: 0 where "
            "the two models agree, and more where the mixed one is worse. Return abs(…) or max(…, 0)."
        )
    return OutputError(error=math.inf if math.isnan(value) else max(value, 0.0), metric="custom")


def generate_texts(
    setup: RunSetup, candidate: Candidate, decoder: Decoder, collector: AnswerCollector, progress: Progress, whole: bool
) -> None:
    """Sets the collector's `generations`. Without `whole`, the mixed model stops where its text differs."""
    inputs, names, first = collector.inputs, collector.names, Shard.of(collector.inputs).only(0, 1)

    def texts(writer: Candidate | None, references: Sequence[Decoded], step: Progress) -> list[Decoded]:
        prompts, calls = list(prompts_of(decoder, inputs, names, references)), []
        size = -(-len(prompts) // setup.parts) or 1
        for at in range(0, len(prompts), size):
            part = step.part(at / len(prompts), (at + size) / len(prompts))
            calls.append(Call((setup, writer, first, prompts[at : at + size]), part))
        return [done.value for done in pool().stream(RunSetup.texts, calls, setup.backend)]

    known = cached_reference(setup.model, inputs.digest, setup.reference_backend).decoded
    key = inputs.spec.generate, inputs.spec.processor, tuple(item.name for item in inputs.origins)
    if key not in known:
        try:
            known[key] = texts(None, (), progress.part(0, 0.45))
        except RunFailed as error:
            raise InputError(f"The fp32 model fails while it generates. {error} Generate fewer tokens.") from None
    if not (fp32 := known[key]):
        raise InputError("There is no prompt to generate from: every sample is a decode step. Give a prefill, or text.")
    mixed = texts(candidate, () if whole else fp32, progress.part(0.45, 1))
    collector.generations = {ref.example: compared(ref, got, names) for ref, got in zip(fp32, mixed)}
