"""One fp32 generation for each example. It is the reference for a folder, and it gives each decoder its samples."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from ..data.chain import Chain, Runs
from ..data.class_names import BROKEN
from ..data.decoding import Decoder
from ..data.fit import Sample, fit
from ..data.inputs import Inputs, Origin
from ..data.roles import role
from ..data.token_rules import TokenRules
from ..diagnostics import Diagnostic, Option
from ..emulate.candidate import Candidate
from ..emulate.reference import ArrayStore
from ..errors import InputError
from ..model.model import Model
from ..progress import Progress
from ..runtime.runner import RunFailed

BUILT_IN_TOKENS = 12  # Made-up inputs only show gross faults, and those come in the first steps.
# A decode step holds the whole cache, so only the first examples keep any: their first step and their last. The
# other positions are covered all the same, by a prefill of each example's whole text.
_WITH_STEPS = 4
# A language model's own check covers every prompt, and its texts seldom end. So by default only these are continued.
_CONTINUED_PROMPTS = 4
_MEMORY_BYTES = 1 << 25  # The rest of a recording is on disk.
_recordings: weakref.WeakKeyDictionary[Model, LRUCache[object, "Recording"]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Generated:
    """What fp32 wrote for one example."""

    example: int  # Its place among all examples.
    sample: int  # The head's sample that holds it, and its row there.
    row: int
    prompt: list[int]
    tokens: list[int]
    logits: Callable[[], np.ndarray]  # A row for each of `tokens`.
    constant: Callable[[], Sample]  # The encoder's states and mask.
    steps: tuple[tuple[Callable[[], Sample], list[int]], ...]  # For some decode steps, the cache and the new tokens.


@dataclass(frozen=True)
class Recording:
    texts: tuple[Generated, ...]
    rules: TokenRules
    limit: int  # The most tokens of a text.
    cut: int  # How many texts had not ended when they reached the limit that Halfwise sets by default.


def record(chain: Chain, inputs: Inputs, progress: Progress | None = None) -> Recording:
    """`inputs` are the head's. The latest few recordings are kept for as long as the head is open."""
    rules = TokenRules(inputs.processor, has_encoder=bool(chain.encoder))
    limit = min(rules.default_limit, BUILT_IN_TOKENS) if inputs.provenance == "built-in" else rules.default_limit
    limit = inputs.spec.generate or limit
    known, models = _recordings.setdefault(chain.head, LRUCache(3)), chain.models(chain.routes[0])
    most = None if chain.encoder or inputs.spec.generate else _CONTINUED_PROMPTS
    key = inputs.digest, tuple(inputs.rows), limit, most, inputs.spec.processor, *(one.weights_hash for one in models)
    if key not in known:
        with contextlib.ExitStack() as stack:
            runs = {model: stack.enter_context(Candidate.of_model(model).running()) for model in models}
            texts = tuple(itertools.islice(_texts(chain, runs, inputs, rules, limit, progress or Progress()), most))
        if not texts:
            raise _cannot_generate("No sample has a prompt: each is empty, or is a decode step.")
        is_ours = not inputs.spec.generate and not inputs.synthetic and limit != rules.own_limit
        unended = sum(text.tokens[-1] not in rules.endings for text in texts)
        known[key] = Recording(texts, rules, limit, unended * is_ours)
    return known[key]


def _cannot_generate(why: str) -> InputError:
    cause, remedy = "The fp32 components cannot generate text from these inputs. {why}", "Give others with {inputs}."
    return InputError(Diagnostic("cannot_run", cause, remedy, why=why, inputs=Option("inputs")))


def _texts(
    chain: Chain, runs: Runs, inputs: Inputs, rules: TokenRules, limit: int, progress: Progress
) -> Iterator[Generated]:
    store, numbers, route = ArrayStore(_MEMORY_BYTES), itertools.count(), chain.routes[0]

    def one(example: int, at: int, row: int, constant: Sample, prompt: list[int]) -> Generated:
        tokens, logits, kept = list[int](), list[np.ndarray](), list[Sample]()
        for step in rules.until_the_end(route.steps(runs, constant, prompt, rules.chooser(prompt)), limit):
            progress.step(example / inputs.examples, f"Generating in fp32: {example + 1} of {inputs.examples}")
            if step.token == BROKEN:
                raise _cannot_generate(f"Its logits are NaN on example {example + 1}.")
            if tokens and route.later.has_cache and example < _WITH_STEPS:
                kept[1:] = [step.feeds]
            tokens.append(step.token)
            logits.append(step.logits.copy())
        caches = [name for name, port in route.later.ports.items() if role(port) == "cache"]
        steps = [({name: feeds[name] for name in caches}, feeds[route.later.ids.name][0].tolist()) for feeds in kept]
        scores = functools.partial(store.fetch, store.keep(np.stack(logits)))
        stored = tuple((store.keep_sample(cache), new) for cache, new in steps)
        return Generated(example, at, row, prompt, tokens, scores, store.keep_sample(constant), stored)

    try:
        for at, rows in enumerate(inputs.rows):
            for row, start in enumerate(chain.starts(runs, inputs[at], rows, rules.start) if rows else ()):
                example = next(numbers)
                if start:
                    yield one(example, at, row, *start)
    except RunFailed as error:
        raise _cannot_generate(str(error)) from None


def recorded_origins(chain: Chain, model: Model, inputs: Inputs) -> Iterator[Origin]:
    """The samples of one decoder: a prefill of each whole text, and decode steps. `inputs` are the head's."""
    decoder = chain.decoders[model]
    reads_prompts, takes_steps = (any(route[at].model is model for route in chain.routes) for at in (0, 1))
    for text in record(chain, inputs).texts:
        whole = [*text.prompt, *text.tokens[:-1]][: decoder.window]
        parts = [(Sample, whole)] * reads_prompts + list(text.steps) * (takes_steps and decoder.has_cache)
        source = inputs.origins[text.sample]
        for at, (cache, tokens) in enumerate(parts):
            load = functools.partial(_sample, decoder, text.constant, cache, tokens)
            yield Origin(load, source.name or f"Example {text.example + 1}", source.noun, at > 0, source.provenance)


def _sample(decoder: Decoder, constant: Callable[[], Sample], cache: Callable[[], Sample], new: list[int]) -> Sample:
    return fit(decoder.model, decoder.feeds(constant() | cache(), new), "a step of the fp32 generation", set())
