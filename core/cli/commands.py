"""The list of commands. Each is the `run` of its module, whose parameters are its flags."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Annotated, Any

from typer import Exit, Option, Typer

from ..internal import LaunchOptions
from . import blame, compare, convert, doctor, inputs, lists, tune, ui
from .library import core

# The flags that say where measurements run. They are the same as those of `halfwise ui`.
_RESOURCES = [inspect.signature(LaunchOptions).parameters[name] for name in ("jobs", "cluster", "memory")]

app = Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"halfwise {core.__version__}")
        raise Exit


@app.callback()
def halfwise(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Mixed precision for ONNX models, with a reason for every node."""


def _add(name: str, run: Callable[..., int], *, measures: bool = True) -> None:
    """Adds a command. Typer is shown the fields of each parameter that is a dataclass, in place of that parameter."""
    own = inspect.signature(run, eval_str=True).parameters
    groups: dict[str, Any] = {key: one.annotation for key, one in own.items() if is_dataclass(one.annotation)}
    fields = {key: inspect.signature(group).parameters for key, group in groups.items()}
    added = _RESOURCES if measures else []

    def command(**given: Any) -> int:
        resources = {flag.name: value for flag in added if (value := given.pop(flag.name)) != flag.default}
        for key, group in groups.items():
            given[key] = group(**{field: given.pop(field) for field in fields[key]})
        # `Resources` imports the code that measures, which an unchecked convert does not need.
        with core.Resources(**resources) if resources else contextlib.nullcontext():
            return run(**given)

    flags = [flag for key, one in own.items() for flag in (fields[key].values() if key in groups else [one])] + added
    command.__signature__ = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])  # type: ignore[attr-defined]
    app.command(name, help=run.__doc__)(command)


_add("ui", ui.run, measures=False)
_add("convert", convert.run)
_add("compare", compare.run)
_add("blame", blame.run)
_add("tune", tune.run)
_add("inputs", inputs.run)
_add("lists", lists.run)
_add("doctor", doctor.run)
