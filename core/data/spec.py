"""Where samples come from and how they are read, as JSON that any process can follow."""

import math
import os
import re
from typing import Any, Literal

import pydantic

from ..errors import InputError
from ..record import Record

# Where samples came from: the user, `inputs/built_in/`, or the seeded generator in `inputs/synthetic.py`.
Provenance = Literal["real", "built-in", "synthetic"]
OutputKind = Literal["label", "tokens", "embedding", "image", "mask", "audio", "boxes", "values"]
CLASS_KINDS = frozenset({"label", "tokens"})  # The kinds that predict classes.
MAX_SAMPLES = 100_000
_LARGEST_SIDE = 16_384
_FUNCTION = re.compile(r"(.+\.py):([^\W\d]\w*)", re.DOTALL)


def check_sample_count(count: int) -> None:
    if count > MAX_SAMPLES:
        raise InputError(f"There are more than {MAX_SAMPLES:,} samples, which is the limit. Use fewer.")


def split_function(text: str) -> tuple[str, str | None]:
    """`FILE.py:FUNCTION` in its two parts. Any other path has no function."""
    found = _FUNCTION.fullmatch(text)
    return (found[1], found[2]) if found else (text, None)


def _numbers(text: str | None) -> list[float] | None:
    try:
        numbers = [float(part) for part in re.split(r"[,;\s]+", (text or "").strip("[]() ")) if part]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"'{text}' is not a list of numbers. Write it as 0.5, or as 0.485,0.456,0.406.")
    return numbers or None


class Preprocessing(Record):
    """Settings for images and audio. They replace a missing processor, and take precedence over an existing one."""

    size: tuple[int, int] | None = None  # Height and width.
    layout: Literal["nchw", "nhwc"] | None = None
    mean: tuple[float, ...] | None = None  # This and `std`: for pixels from 0 to 1, one value or one per channel.
    std: tuple[float, ...] | None = None
    sample_rate: int | None = None  # Of audio that the model takes or gives.

    @classmethod
    def parse(
        cls, size: str | None, layout: str | None, mean: str | None, std: str | None, sample_rate: int | None
    ) -> "Preprocessing":
        """As a person types them: 224 or 224x224, and 0.5 or 0.485,0.456,0.406."""
        sides = [side for side in re.split(r"[xX×,\s]+", size or "") if side]
        if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side[:9]) <= _LARGEST_SIDE for side in sides):
            raise InputError(f"'{size}' is not a size. Write it as 224, or as height and width: 480x640.")
        fields = {"size": (sides * 2)[:2] or None, "layout": layout, "sample_rate": sample_rate}
        return cls.model_validate(fields | {"mean": _numbers(mean), "std": _numbers(std)})


class InputSpec(Record):
    """Samples come from `path`, which is a file, a folder or `FILE.py:FUNCTION`. Without one they are the built-in
    inputs, or synthetic ones if any of `shapes`, `ranges`, `seed` and `samples` is set.

    `shapes` is `a:1x3x224x224,b:1x128` or `a:[1,3,224,224]`; `ranges` is `a:[0,255]` or `a:0..255`.
    With `root`, each sample file must lie in that folder when it is opened, after links are followed, and no
    function is run.
    """

    path: str | None = None
    shapes: str = ""
    ranges: str = ""
    seed: int = 0
    samples: int = 1
    root: str | None = None
    processor: str | None = None  # A folder or a Hugging Face repository. By default, the model's own.
    preprocessing: Preprocessing = Preprocessing()
    labels: str | None = None  # A file with the right answer for each example.
    columns: tuple[str, ...] = ()  # Of a table or of JSON Lines: the one with the text, or the two of a pair.
    label_column: str | None = None  # Of `labels`, or without that, of the inputs' own table.
    generate: int = 0  # How many tokens a language model decodes after each prompt.
    kinds: dict[str, OutputKind] = {}  # By output, how to read it. The others are guessed.

    def changed(self, **options: Any) -> "InputSpec":
        """A copy with these fields replaced. A wrong value raises `InputError`."""
        if unknown := options.keys() - InputSpec.model_fields.keys():
            raise TypeError(f"load_inputs() got an unexpected keyword argument '{min(unknown)}'")
        plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in options.items()}
        try:
            return InputSpec.model_validate(dict(self) | plain) if options else self
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"The option '{first['loc'][0]}' is wrong. {first['msg']}.") from None

    @property
    def is_built_in(self) -> bool:
        return (self.path, self.shapes, self.ranges, self.seed, self.samples) == (None, "", "", 0, 1)

    @property
    def file(self) -> str | None:
        """`path` without a function's name."""
        return self.path and split_function(self.path)[0]

    @property
    def function(self) -> str | None:
        """The name in `FILE.py:FUNCTION`."""
        return split_function(self.path or "")[1]

    def for_samples(self, path: str | None) -> "InputSpec":
        """A spec for other samples, such as a holdout, with the same preprocessing and kinds but no labels."""
        kept = {name: getattr(self, name) for name in ("processor", "preprocessing", "columns", "generate", "kinds")}
        return InputSpec(path=path, **kept)
