"""Halfwise's own inputs, on which every conversion is run. They are chosen to provoke overflow.

With the model's processor they are texts, pictures or clips (`media.py`). Without one they are token ids
(`tokens.py`) or flat and noisy tensors (`signals.py`). Inputs that cannot be guessed, such as a speaker's style vector,
keep their values from a *base* sample: the user's first if there is one, and else a synthetic one.

Only a processor on this machine is used, unless the user names one. An input on which fp32 fails or gives NaN is
dropped, and a row that is too long is shortened. tests/product/test_cases.py checks that a new one raises no false
alarm.
"""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...data.chain import chain_before
from ...data.decoding import RunModel, find_decoder
from ...data.fit import Sample, fit, is_float
from ...data.inputs import Inputs, Origin, digest_of, samples_digest
from ...data.media.processor import Processor
from ...data.roles import batch_size, is_cross_attention, role, with_role
from ...data.spec import InputSpec
from ...diagnostics import Diagnostic, Option, cause_of
from ...emulate.candidate import Candidate
from ...emulate.reference import ArrayStore, cached_reference
from ...errors import NOT_RUNNABLE, DeviceError, InputError
from ...model.model import Model
from ...runtime.runner import RunFailed
from ..recorded import recorded_origins
from ..sizes import accepted_generator
from ..synthetic import SampleGenerator
from . import media, signals, tokens
from .draft import Draft
from .switches import with_switches

_SAMPLES_READ = 8  # How many of the user's samples give the scale of a float input.
_ENCODER_LENGTH = 8  # Of a cross-attention cache whose length nothing else gives.
_LEAST_FEATURES = 16  # A shorter vector may hold settings, such as a speed, which must stay positive.
# By model: the digest of the latest drafts, and those that fp32 could run. Each workbench job asks for the same ones.
_latest: weakref.WeakKeyDictionary[Model, tuple[str, list[Origin]]] = weakref.WeakKeyDictionary()


def built_in_origins(
    model: Model, spec: InputSpec, processor: Processor, real: Inputs | None = None, *, may_run: bool = True
) -> list[Origin]:
    """The built-in samples on which fp32 works. Raises an `InputError` with the code `cannot_run` if there are none.

    `real` are the user's inputs. Without `may_run`, no sample is tried.
    """
    failures: list[str] = []
    recorded = _recorded(model, spec, processor) if may_run else []
    for drafts in filter(None, itertools.chain([recorded], _draft_sets(model, spec, processor, real))):
        drafts = with_switches(model, drafts)
        if not may_run:
            return [_origin(ArrayStore(), draft, draft.samples[0]) for draft in drafts]
        if origins := _runnable(model, drafts, failures):
            return origins
    raise _cannot_run(failures[0] if failures else "They would be no different from the given ones.")


def _cannot_run(why: str) -> InputError:
    cause, remedy = "The model cannot be run on the built-in inputs. {why}", "Give real ones with {inputs}."
    return InputError(Diagnostic("cannot_run", cause, remedy, why=why, inputs=Option("inputs")))


def built_in_inputs(model: Model, inputs: Inputs | None) -> Inputs | None:
    """The built-in inputs, adapted to the user's `inputs` if there are any. None if the model runs on none of them."""
    if inputs and inputs.spec.is_built_in:
        return inputs
    spec = InputSpec(preprocessing=inputs.spec.preprocessing) if inputs else InputSpec()
    processor = inputs.processor if inputs else Processor(model)
    real = inputs if inputs and inputs.distinct and not inputs.synthetic else None
    try:
        return Inputs(model, spec, built_in_origins(model, spec, processor, real), set(), processor)
    except (InputError, DeviceError) as error:
        if error.code in NOT_RUNNABLE:
            return None
        raise


def _recorded(model: Model, spec: InputSpec, processor: Processor) -> list[Draft]:
    """For a decoder of a chain: what it is fed after the head's built-in inputs, and a row of extreme tokens."""
    if (chain := chain_before(model)) is None:
        return []
    try:
        heads = Inputs(chain.head, spec, built_in_origins(chain.head, spec, processor), set(), processor)
        origins = list(recorded_origins(chain, model, heads))
    except (InputError, DeviceError) as error:
        if error.code in NOT_RUNNABLE:
            return []
        raise
    drafts = [Draft(one.name, [one.load()], one.noun, is_step=one.is_step) for one in origins]
    reads_prompts = any(route.first.model is model for route in chain.routes)
    return drafts + (tokens.drafts(model, drafts[0].samples[0])[:1] if reads_prompts else [])


def _draft_sets(model: Model, spec: InputSpec, processor: Processor, real: Inputs | None) -> Iterator[list[Draft]]:
    """Sets of drafts, the most natural first. The next is tried only if fp32 runs on none of a set."""
    numbers = itertools.islice((at for at in range(len(real)) if at not in real.empty), _SAMPLES_READ) if real else ()
    seen = [real[at] for at in numbers] if real else []
    try:
        base = _first_example(model, seen[0]) if seen else _synthetic(SampleGenerator(model, "", ""))
    except InputError as error:  # An input has no declared shape, or is too large.
        if error.code == "cannot_feed":
            raise
        raise _cannot_run(cause_of(error.message)) from None
    yield media.drafts(model, base, processor, spec.preprocessing)
    yield _without_processor(model, base, seen)
    if not seen:  # The typical lengths of its axes may not suit the model.
        base = _synthetic(accepted_generator(model, "", ""))
        yield _without_processor(model, base, [])
        yield [Draft("typical values", [base])]


def _without_processor(model: Model, base: Sample, seen: Sequence[Sample]) -> list[Draft]:
    of_tokens = tokens.drafts(model, base)
    drafts = [*of_tokens, *signals.drafts(model, base, seen, only_media=bool(of_tokens))]
    return [draft for draft in drafts if not seen or digest_of(draft.samples[0]) != digest_of(base)]


def _first_example(model: Model, sample: Sample) -> Sample:
    """The first row of a batch, as a batch of one."""
    batch = batch_size(model, sample)
    batched = {port.name for port in model.inputs if port.shape and not isinstance(port.shape[0], int)}
    return {name: values[:1] if name in batched and len(values) == batch else values for name, values in sample.items()}


def _synthetic(generator: SampleGenerator) -> Sample:
    """The generator's sample, adjusted for a model that takes encoder states or embeddings besides its tokens."""
    model = generator.model
    masks = (port.name for port in with_role(model, "mask") if is_cross_attention(port.name))
    length = next((generator.shapes[name][-1] for name in masks), _ENCODER_LENGTH)
    for port in with_role(model, "cache"):
        if is_cross_attention(port.name):  # A decoder that starts from an encoder's keys and values needs some.
            generator.shapes[port.name] = tuple(size or length for size in generator.shapes[port.name])
    sample = generator.sample()
    for name, values in sample.items() if tokens.ids_input(model) else ():
        if is_float(values.dtype) and values.shape[-1:] >= (_LEAST_FEATURES,) and "mask" not in name.lower():
            # Hidden states and embeddings have both signs, and may be as small as 0.1. Larger ones than a model was
            # trained on can make it chaotic, which would look like a precision fault.
            sample[name] = ((values - 0.5) / 3).astype(values.dtype)
    return sample


def _origin(store: ArrayStore, draft: Draft, sample: Sample, *, is_step: bool = False) -> Origin:
    name = f"{draft.name} (a later decode step)" if is_step and draft.noun != "text" else draft.name
    return Origin(store.keep_sample(sample), name, draft.noun, is_step or draft.is_step, "built-in")


def _runnable(model: Model, drafts: Sequence[Draft], failures: list[str]) -> list[Origin]:
    """Runs fp32 on the drafts, and keeps its outputs as the reference. The runtime's messages go to `failures`."""
    drafts = [one._replace(samples=[fit(model, each, one.name, set()) for each in one.samples]) for one in drafts]
    key = samples_digest(digest_of(draft.samples[0]) for draft in drafts)
    if (known := _latest.get(model)) and known[0] == key:
        return known[1]
    store, ran = ArrayStore(), list[tuple[int, Origin, dict[str, Any]]]()
    with Candidate.of_model(model).running() as emulation:

        def run(sample: Sample) -> dict[str, Any]:
            """As an evaluation runs it, so that random ops draw the same numbers as they will in the mixed model."""
            return next(emulation.over([(sample, digest_of(sample))])).values

        for draft in drafts:
            for at, (sample, outputs) in enumerate(_accepted(model, run, draft, failures)):
                kept = {name: store.keep(values) for name, values in outputs.items()}
                ran.append((_non_finite_rank(outputs), _origin(store, draft, sample, is_step=at > 0), kept))
    # Some outputs hold Inf by design. So a sample is dropped only if fp32 does better on another.
    least = min((rank for rank, _, _ in ran), default=0)
    origins = [origin for rank, origin, _ in ran if rank == least]
    if origins:
        runs = ({name: store.fetch(one) for name, one in kept.items()} for rank, _, kept in ran if rank == least)
        digest = samples_digest(digest_of(origin.load()) for origin in origins)
        cached_reference(model, digest, None).add(enumerate(runs))
        _latest[model] = key, origins
    return origins


def _accepted(
    model: Model, run: RunModel, draft: Draft, failures: list[str]
) -> Iterator[tuple[Sample, dict[str, Any]]]:
    """The first of the draft's samples that runs, with its outputs, and then the next decode step if it has one."""
    for sample in draft.samples:
        try:
            outputs = run(sample)
        except RunFailed as error:
            failures.append(str(error))
            continue
        yield sample, outputs
        decoder = find_decoder(model) if draft.is_prompt else None
        if decoder and decoder.has_cache and not _non_finite_rank(outputs) and (prompt := decoder.prompt(sample, 0)):
            caches = (port.name for port in model.inputs if role(port) == "cache" and is_cross_attention(port.name))
            steps = decoder.steps(run, prompt[0] | {name: sample[name] for name in caches}, prompt[1])
            with contextlib.suppress(RunFailed):
                later = next(itertools.islice(steps, 1, None)).feeds
                yield fit(model, later, draft.name, set()), run(later)
        return


def _non_finite_rank(outputs: Mapping[str, Any]) -> int:
    """2 if an output holds NaN, 1 if one holds Inf, and else 0."""
    floats = [values for values in outputs.values() if isinstance(values, np.ndarray) and is_float(values.dtype)]
    return max((0 if np.isfinite(values).all() else 1 + int(np.isnan(values).any()) for values in floats), default=0)
