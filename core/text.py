"""Text in and out: JSON as people save it, and figures as messages print them."""

import json
from typing import Any

from .errors import InputError


def scientific(value: float, digits: int = 1) -> str:
    """1.2e-3, without a zero in the exponent."""
    return f"{value:.{digits}e}".replace("e-0", "e-")


def byte_size(amount: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale * 0.9995:
            return f"{amount / scale:.3g} {unit}"
    return f"{amount:.0f} B"


def decode_json(data: str | bytes, subject: str, remedy: str) -> Any:
    """In UTF-8, UTF-16 or UTF-32, with a byte-order mark or without."""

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
