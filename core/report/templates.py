"""The HTML templates beside this file. They escape everything that they are given."""

import functools
from pathlib import Path

import jinja2

from ..text import format_size
from . import figures


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in ("error", "number", "percent", "count", "log_place"):
        environment.filters[function] = getattr(figures, function)
    environment.filters["size"] = format_size
    return environment.get_template(name)
