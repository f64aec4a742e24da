"""The names of a model's classes and tokens, from its config and its tokenizer."""

import functools
import itertools
from collections.abc import Sequence

from ..errors import InputError
from .media.processor import Processor

BROKEN = -1  # The class or token that is reported for logits that hold NaN.


class ClassNames:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        table = processor.settings("config.json").get("id2label")
        pairs = table.items() if isinstance(table, dict) else ()
        self._classes = {int(key): str(name) for key, name in pairs if key.isdecimal()}
        self._classes_are_letters = len(self._classes) > 2 and all(len(name) == 1 for name in self._classes.values())

    def has_classes(self, count: int | None) -> bool:
        """Whether the config's id2label fits an output with `count` classes. A detector adds one for "no object"."""
        return bool(self._classes) and (count is None or count - 1 - max(self._classes) in (0, 1))

    def label(self, found: object, count: int | None = None) -> str:
        if found == BROKEN:
            return "NaN"
        return str(self._classes.get(found, found) if isinstance(found, int) and self.has_classes(count) else found)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        """Class numbers by lower-case name. ImageNet's names are lists, as in "tabby, tabby cat", and each matches."""
        parts = {part.strip().lower(): key for key, name in self._classes.items() for part in name.split(",")}
        return parts | {name.lower(): key for key, name in self._classes.items()}

    def number(self, label: object, count: int | None) -> int:
        """The class number for a label that the user gave as a name or a number."""
        number = self._numbers.get(label.lower()) if isinstance(label, str) else None
        try:
            value = float(label if number is None else number)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            known = f"such as '{next(iter(self._classes.values()))}'" if self._classes else "and its config names none"
            raise InputError(f"The label '{label}' is none of the model's classes, {known}. Give its number.") from None
        if not value.is_integer() or value < 0 or (count is not None and value >= count):
            raise InputError(f"The label {label} is none of the model's classes. Number them from 0.")
        return int(value)

    def can_decode(self) -> bool:
        return self._classes_are_letters or self._processor.tokenizer_if_any is not None

    def text(self, tokens: Sequence[int], count: int | None = None, *, special: bool = False) -> str:
        """Decodes `tokens`. `count` is their vocabulary's size, which tells class labels from the tokenizer's ids."""
        runs = itertools.groupby(tokens, key=lambda token: token == BROKEN)
        return "".join(
            "\N{REPLACEMENT CHARACTER}" * len(list(run)) if bad else self._text(list(run), count, special)
            for bad, run in runs
        )

    def _text(self, tokens: list[int], count: int | None, special: bool) -> str:
        if self.has_classes(count) and (count or self._classes_are_letters):
            return ("" if self._classes_are_letters else " ").join(self.label(token) for token in tokens)
        tokenizer = self._processor.tokenizer_if_any
        if tokenizer is None or min(tokens) < 0 or (count and count < len(tokenizer) / 2):
            return " ".join(map(str, tokens))
        is_ctc = "CTC" in type(tokenizer).__name__  # CTC needs its blank token to keep double letters.
        return tokenizer.decode(tokens, skip_special_tokens=not special and not is_ctc)

    @functools.cached_property
    def endings(self) -> frozenset[int]:
        """The tokens that end a text."""
        found = self._processor.setting("eos_token_id")
        found = getattr(self._processor.tokenizer_if_any, "eos_token_id", None) if found is None else found
        return frozenset(found if isinstance(found, list) else [] if found is None else [found])
