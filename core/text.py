"""Text in and out: JSON as people save it, and figures as messages print them."""

import decimal
import json
import math
import re
from typing import Any

from .errors import InputError


def _exponential(value: float, digits: int) -> str:
    """1.2e-3 or 3.4e38. An exponent of zero is left out."""
    mantissa, _, exponent = f"{value:.{digits}e}".partition("e")
    return f"{mantissa}e{int(exponent)}" if int(exponent) else mantissa


def format_error(error: float | None, bound: float | None = None) -> str:
    """An error, as 1.2e-3. With `bound`, it gets the digits that it takes to read on the right side of that bound."""
    if error is None:
        return "–"
    if not math.isfinite(error):
        return "NaN/Inf"
    texts = (_exponential(error, digits) for digits in range(1, 17))
    return "0" if error == 0 else next(t for t in texts if bound is None or (float(t) > bound) == (error > bound))


def format_bound(bound: float) -> str:
    """A bound, in the format of errors, with all the digits that it was given."""
    texts = (_exponential(bound, digits) for digits in range(1, 17))
    return "0" if bound == 0 else next(text for text in texts if math.isclose(float(text), bound, rel_tol=1e-14))


def passing_bound(error: float, bound: float | None = None) -> str:
    """`error` rounded up to three digits, so that it passes when typed back as a bound.

    If `error` is within `bound`, so is the result.
    """
    if not math.isfinite(error):
        return format_error(error)
    rounded = float(decimal.Context(3, decimal.ROUND_UP).create_decimal(repr(error)))
    return format_bound(min(rounded, bound) if bound is not None and error <= bound else rounded)


def at_least(value: float, digits: int) -> str:
    """`value` rounded down, so that only an exact match reads as 1."""
    return f"{math.floor(value * 10**digits) / 10**digits:.{digits}f}"


def format_number(value: float | None) -> str:
    """A magnitude or a time: 0.0123, 65,504 or 3.4e38."""
    if value is None or math.isnan(value):
        return "–"
    if 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.3g}").replace("inf", "Inf")


def format_share(share: float) -> str:
    """A part of a whole, as a percentage that is never rounded to all or to nothing."""
    if share >= 0.1:
        return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
    return "0%" if share == 0 else "<0.001%" if share < 1e-5 else f"{share * 100:.2g}%"


def format_headroom(times: float) -> str:
    """How many times a peak fits, rounded down."""
    return f"{at_least(times, 1)}×" if times < 10 else f"{format_number(math.floor(times))}×"


def format_count(amount: int, noun: str) -> str:
    """1 node, or 1,200 nodes."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def format_size(amount: float) -> str:
    """Bytes, in decimal units."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale * 0.9995:
            return f"{amount / scale:.3g} {unit}"
    return f"{amount:.0f} B"


def decode_json(data: str | bytes, subject: str, remedy: str) -> Any:
    """Parses UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Errors name `subject` and `remedy`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise InputError(f'{subject} gives "{key}" two different values. {remedy}')
            found[key] = value
        return found

    if not data.strip():
        raise InputError(f"{subject} is empty. {remedy}")
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=unique)
    except UnicodeDecodeError:
        raise InputError(f"{subject} is not text in UTF-8 or UTF-16. {remedy}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{subject} is not valid JSON at {place}: {error.msg}. {remedy}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{subject} is nested too deeply, or holds an absurd number. {remedy}") from None
