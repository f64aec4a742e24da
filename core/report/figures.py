"""The report's figures, in words."""

import math


def error(value: float | None) -> str:
    if value is None:
        return "–"
    if not math.isfinite(value):
        return "NaN or Inf"
    return "0" if value == 0 else f"{value:.2f}" if 0.1 <= value < 100 else f"{value:.1e}".replace("e-0", "e-")


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def percent(value: float) -> str:
    """Two significant digits, and never rounded up to all."""
    if value >= 0.1:
        return ">99%" if 0.995 <= value < 1 else f"{value:.0%}"
    return "0%" if value == 0 else "<0.001%" if value < 1e-5 else f"{value * 100:.2g}%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def log_place(value: float) -> str:
    """Where an error lies on a bar that runs from 1e-7 to 1, as a CSS length."""
    place = 1.0 if not value < 1 else 0.0 if value <= 1e-7 else (math.log10(value) + 7) / 7
    return f"{place:.1%}"
