"""Which token comes next, by a model's generation_config.json. Decoding is always greedy."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .class_names import BROKEN, ClassNames
from .decoding import Choose, DecodeStep
from .media.processor import Processor

DEFAULT_TOKENS = 64  # How many are generated, unless the user gives a number or the config has a lower limit.


def _listed(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _numbers(value: Any) -> list[int]:
    """The token ids in a setting, which may be one, a list or a table of them. Anything else gives none."""
    return [number for number in _listed(value) if isinstance(number, int) and number >= 0]


class TokenRules:
    """The start token, and the tokens that are forced or suppressed. Positions count from the decoder's first token."""

    def __init__(self, processor: Processor, *, has_encoder: bool) -> None:
        setting = processor.setting
        self.start = [*_numbers(setting("decoder_start_token_id")), *_numbers(setting("bos_token_id")), 0][0]
        self.endings = ClassNames(processor).endings
        banned = [words[0] for words in map(_numbers, _listed(setting("bad_words_ids"))) if len(words) == 1]
        self._suppressed = [*_numbers(setting("suppress_tokens")), *banned]
        self._at_first = _numbers(setting("begin_suppress_tokens"))
        self._allowed = _allowed_by_position(processor) if has_encoder else {}
        # A language model's `max_length` counts its prompt too, and is rarely meant.
        limits = [*_numbers(setting("max_new_tokens")), *(one - 1 for one in _numbers(setting("max_length")))]
        self.own_limit = limits[0] if limits and has_encoder else None

    def limit(self, asked: int) -> int:
        """The most tokens to generate. `asked` is the user's number, or 0."""
        return asked or max(1, min(DEFAULT_TOKENS, self.own_limit or DEFAULT_TOKENS))

    def scores(self, position: int, logits: np.ndarray, prompt_length: int) -> np.ndarray:
        """`logits`, with -inf for each token that may not come at `position`."""
        scores = logits.copy()
        if allowed := [token for token in self._allowed.get(position, ()) if token < len(logits)]:
            scores[:] = -np.inf
            scores[allowed] = logits[allowed]
            return scores
        is_first = position == max(prompt_length, 1 + max(self._allowed, default=0))
        scores[[token for token in (*self._suppressed, *self._at_first * is_first) if token < len(logits)]] = -np.inf
        return scores

    def chooser(self, prompt: list[int]) -> Choose:
        def choose(tokens: list[int], logits: np.ndarray) -> int:
            is_broken = not np.isfinite(logits.max())  # The largest is NaN if any is.
            return BROKEN if is_broken else int(self.scores(len(tokens), logits, len(prompt)).argmax())

        return choose

    def until_the_end(self, steps: Iterator[DecodeStep], limit: int) -> Iterator[DecodeStep]:
        """At most `limit` steps, up to the one that ends the text."""
        for step in itertools.islice(steps, limit):
            yield step
            if step.token == BROKEN or step.token in self.endings:
                return


def _allowed_by_position(processor: Processor) -> dict[int, list[int]]:
    """The forced tokens. Whisper's are a language, which it detects unless one is set, a task, and no timestamps."""
    setting = processor.setting
    pairs = (pair for pair in _listed(setting("forced_decoder_ids")) if isinstance(pair, list) and len(pair) == 2)
    allowed = {position: _numbers(token) for position, token in pairs if isinstance(position, int)}
    if forced := _numbers(setting("forced_bos_token_id")):
        allowed.setdefault(1, forced)
    if isinstance(languages := setting("lang_to_id"), dict) and setting("is_multilingual") is not False:
        named = languages.get(str(setting("language"))) or languages.get(f"<|{setting('language')}|>")
        allowed[1] = _numbers(named) or allowed.get(1) or _numbers(languages)
        tasks = table if isinstance(table := setting("task_to_id"), dict) else {}
        allowed[2] = _numbers(tasks.get(str(setting("task")))) or allowed.get(2) or _numbers(tasks.get("transcribe"))
    plain = _numbers(setting("no_timestamps_token_id"))
    if plain and not setting("return_timestamps") and plain not in allowed.values():
        allowed[1 + max(allowed, default=0)] = plain
    return {position: tokens for position, tokens in allowed.items() if tokens}
