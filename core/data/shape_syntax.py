"""Shapes and ranges as trtexec and Polygraphy users type them. A name may hold colons."""

import math
import re
from collections.abc import Collection

from ..errors import InputError

_ITEM = re.compile(r"[\s,;]*(?P<name>.+?):\s*(?P<value>[\[(][^\])]*[\])]|[-+.\w×]+)(?=[\s,;]|$)")


def _items(text: str, names: Collection[str], example: str) -> dict[str, str]:
    text, found, at = text.strip(" \t\n,;"), {}, 0
    if text and ":" not in text and len(names) == 1:
        return {next(iter(names)): text}
    while at < len(text):
        item = _ITEM.match(text, at)
        if not item:
            raise InputError(f"Cannot read '{text[at:]}'. Write it as {example}.")
        name = item["name"].strip("'\"")
        if name not in names:
            raise InputError(f"The model has no input '{name}'. Its inputs are {', '.join(map(repr, names))}.")
        found[name], at = item["value"], item.end()
    return found


def parse_shapes(text: str, names: Collection[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, value in _items(text, names, "NAME:1x3x224x224 or NAME:[1,3,224,224]").items():
        lengths = [part for part in re.split(r"[xX×,\s]+", value.strip("[]()")) if part]
        if not all(part.isdecimal() and len(part) < 19 for part in lengths):
            raise InputError(f"'{value}' is not a shape for '{name}'. Write whole numbers, as in 1x3x224x224.")
        shapes[name] = tuple(map(int, lengths))
    return shapes


def parse_ranges(text: str, names: Collection[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, value in _items(text, names, "NAME:[0,255] or NAME:0..255").items():
        try:
            low, high = map(float, re.split(r",|\.\.", value.strip("[]()")))
        except ValueError:
            low = high = math.nan
        if not (math.isfinite(high - low) and low <= high):
            raise InputError(f"'{value}' is not a range for '{name}'. Write the lower end first, as in 0..255.")
        ranges[name] = low, high
    return ranges
