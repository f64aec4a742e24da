"""The HTML templates beside this file. They escape everything that they are given."""

import functools
import math
from pathlib import Path

import jinja2

from ..text import format_bound, format_count, format_error, format_headroom, format_number, format_share, format_size


def _log_place(error: float) -> str:
    """Where an error lies on a logarithmic bar from 1e-7 to 1, as a CSS length."""
    place = 1.0 if not error < 1 else 0.0 if error <= 1e-7 else (math.log10(error) + 7) / 7
    return f"{place:.1%}"


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        error=format_error,
        bound=format_bound,
        number=format_number,
        percent=format_share,
        count=format_count,
        size=format_size,
        headroom=format_headroom,
        log_place=_log_place,
    )
    return environment.get_template(name)
