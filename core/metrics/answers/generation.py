"""Decodes each prompt greedily with both models, and finds where the texts diverge."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data.class_names import BROKEN, ClassNames
from ...data.decoding import Decoder, RunModel
from ...data.fit import Sample
from ...data.inputs import Inputs
from ...data.token_rules import TokenRules
from ...progress import Progress
from .records import Generation

_TOP_K = 256  # How many of each step's likeliest tokens keep their probability. The rest count as 0.


class GenerationRequest(NamedTuple):
    """All that generating one text needs, so that a worker can do it with no tokenizer."""

    decoder: Decoder
    example: int
    examples: int
    text: str
    start: tuple[Sample, list[int]]  # From `Decoder.prompt`.
    most_tokens: int
    rules: TokenRules
    expected: list[int] | None  # Decoding stops at the first token that differs from these.


class Decoded(NamedTuple):
    example: int
    prompt: str
    tokens: list[int]
    odds: list[dict[int, float]]  # At each step, the probabilities of the likeliest tokens.


def softmax(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        grown = np.exp(logits.astype(np.float64) - logits.max())
    return grown / grown.sum()


def prompts_of(
    decoder: Decoder, inputs: Inputs, names: ClassNames, references: Sequence[Decoded] = ()
) -> Iterator[GenerationRequest]:
    """Yields a request per example. Decoding will stop at the first token that differs from `references`, if given."""
    numbers, others = itertools.count(), {other.example: other.tokens for other in references}
    rules = TokenRules(inputs.processor, has_encoder=False)
    for at, origin in enumerate(inputs.origins):
        sample = inputs[at] if inputs.rows[at] else {}
        for row, example in zip(range(inputs.rows[at]), numbers):
            if (start := decoder.prompt(sample, row)) is not None:
                text, ending = origin.name or names.text(start[1]), (inputs.spec.generate, rules)
                yield GenerationRequest(decoder, example, inputs.examples, text, start, *ending, others.get(example))


def likeliest_odds(logits: np.ndarray) -> dict[int, float]:
    odds = softmax(logits)
    likeliest = np.argpartition(-odds, min(_TOP_K, len(odds)) - 1)[:_TOP_K]
    return dict(zip(likeliest.tolist(), np.nan_to_num(odds[likeliest]).tolist()))


def decode(run: RunModel, prompt: GenerationRequest, progress: Progress) -> Decoded:
    decoded, rules = Decoded(prompt.example, prompt.text, [], []), prompt.rules
    steps = prompt.decoder.steps(run, *prompt.start, rules.chooser(prompt.start[1]))
    for step in rules.until_the_end(steps, prompt.most_tokens):
        progress.step(0, f"Generating text {prompt.example + 1} of {prompt.examples}")
        decoded.tokens.append(step.token)
        decoded.odds.append(likeliest_odds(step.logits))
        if prompt.expected is not None and decoded.tokens != prompt.expected[: len(decoded.tokens)]:
            break
    return decoded


def compared(fp32: Decoded, mixed: Decoded, names: ClassNames) -> Generation:
    at = next((at for at, (ref, got) in enumerate(zip(fp32.tokens, mixed.tokens)) if ref != got), None)
    ref, got = names.text(fp32.tokens), names.text(mixed.tokens)
    whole = Generation(prompt=fp32.prompt, example=fp32.example, first_difference=at, shared=ref, fp32=ref, mixed=got)
    if at is None:
        return whole
    pair = fp32.tokens[at], mixed.tokens[at]
    tokens = tuple("" if token == BROKEN else names.text([token], special=True) or " " for token in pair)
    odds = tuple(fp32.odds[at].get(token, 0.0) for token in pair)
    return whole.model_copy(update={"shared": names.text(fp32.tokens[:at]), "tokens": tokens, "probabilities": odds})
