"""Which token comes next, by a model's generation_config.json. Decoding is always greedy."""

import itertools
from collections.abc import Iterator

import numpy as np
import pydantic

from ..errors import InputError
from ..record import Record
from ..text import decode_json
from .class_names import BROKEN, ClassNames
from .decoding import Choose, DecodeStep
from .media.processor import Processor

DEFAULT_TOKENS = 64  # How many are generated, unless the user gives a number or the config has a lower limit.
_FILE = "generation_config.json"


class GenerationConfig(Record):
    """The settings of transformers that Halfwise follows."""

    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: list[int] | int | None = None
    max_new_tokens: int | None = None
    max_length: int | None = None
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    bad_words_ids: list[list[int]] = []
    forced_bos_token_id: int | None = None
    forced_decoder_ids: list[tuple[int, int | None]] = []
    is_multilingual: bool = True  # This and the rest are Whisper's.
    lang_to_id: dict[str, int] = {}
    language: str = ""
    task_to_id: dict[str, int] = {}
    task: str = ""
    no_timestamps_token_id: int | None = None
    return_timestamps: bool | str = False

    @classmethod
    def of(cls, processor: Processor) -> "GenerationConfig":
        """Older models have these settings in config.json."""
        home, remedy = processor.home((_FILE,)), "Fix it, or restore it from the model's repository."
        own = decode_json((home / _FILE).read_bytes(), str(home / _FILE), remedy) if home else {}
        try:
            both = (*processor.settings("config.json").items(), *_OBJECT.validate_python(own).items())
            return cls.model_validate({key: value for key, value in both if value is not None})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = f" at {' → '.join(map(str, first['loc']))}" * bool(first["loc"])
            raise InputError(f"The model's {_FILE} or config.json is wrong{where}: {first['msg']}. {remedy}") from None

    def forced(self) -> dict[int, list[int]]:
        """By position, the only tokens that may come there.

        Whisper's are a language, which it detects unless one is set, a task, and the token for no timestamps.
        """
        allowed = {1: [self.forced_bos_token_id]} | {position: [token] for position, token in self.forced_decoder_ids}
        if self.lang_to_id and self.is_multilingual:
            language = self.lang_to_id.get(self.language) or self.lang_to_id.get(f"<|{self.language}|>")
            language, task = language or allowed[1][0], self.task_to_id.get(self.task) or allowed.get(2, [None])[0]
            allowed[1] = [language] if language else [*sorted(self.lang_to_id.values())]
            allowed[2] = [task or self.task_to_id.get("transcribe")]
        found = {at: some for at, tokens in allowed.items() if (some := [one for one in tokens if one is not None])}
        plain = self.no_timestamps_token_id
        if plain is not None and not self.return_timestamps and [plain] not in found.values():
            found[1 + max(found, default=0)] = [plain]
        return found


_OBJECT = pydantic.TypeAdapter(dict[str, object])


class TokenRules:
    """The start token, and the tokens that are forced or suppressed. Positions count from the decoder's first token."""

    def __init__(self, processor: Processor, *, has_encoder: bool) -> None:
        config = GenerationConfig.of(processor)
        self.start = next(one for one in (config.decoder_start_token_id, config.bos_token_id, 0) if one is not None)
        self.endings = frozenset(map(int, ClassNames(processor).endings))
        self._suppressed = [*config.suppress_tokens, *(words[0] for words in config.bad_words_ids if len(words) == 1)]
        self._at_first = config.begin_suppress_tokens
        self._allowed = config.forced() if has_encoder else {}
        # A language model's `max_length` counts its prompt too, and is rarely meant.
        limit = config.max_new_tokens or (config.max_length and config.max_length - 1)
        self.own_limit = limit if has_encoder else None
        self.default_limit = max(1, min(DEFAULT_TOKENS, self.own_limit or DEFAULT_TOKENS))

    def scores(self, position: int, logits: np.ndarray, prompt_length: int) -> np.ndarray:
        """`logits`, with -inf for each token that may not come at `position`."""
        scores = logits.copy()
        if allowed := [token for token in self._allowed.get(position, ()) if 0 <= token < len(logits)]:
            scores[:] = -np.inf
            scores[allowed] = logits[allowed]
            return scores
        is_first = position == max(prompt_length, 1 + max(self._allowed, default=0))
        banned = (*self._suppressed, *self._at_first * is_first)
        scores[[token for token in banned if 0 <= token < len(logits)]] = -np.inf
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
