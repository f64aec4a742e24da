"""The options of `halfwise ui`. The command and the server that it starts both parse their arguments with them."""

import functools
import ipaddress
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InputError

_PATHS = ("inputs", "plan", "mixed", "root")


@dataclass(frozen=True)
class LaunchOptions:
    """The files that the workbench opens with, where it listens, and where its jobs run."""

    model: Annotated[Path | None, Argument(metavar="[MODEL]", help="An fp32 ONNX model to open, or a folder.")] = None
    inputs: Annotated[Path | None, Option(metavar="F", help="Real inputs, as for the other commands.")] = None
    plan: Annotated[Path | None, Option(metavar="F", help="A locked plan to start from.")] = None
    transfer: Annotated[
        bool, Option("--transfer", help="Carry the options and overrides of --plan to this export of its model.")
    ] = False
    mixed: Annotated[Path | None, Option(metavar="OTHER.onnx", help="A converted file to look into.")] = None
    port: Annotated[
        int | None, Option(metavar="N", min=1, max=65535, help="[default: the first free one from 8501]")
    ] = None
    host: Annotated[str, Option(metavar="ADDRESS", help="Listen here. Beyond loopback, give --root.")] = "127.0.0.1"
    root: Annotated[Path | None, Option(metavar="FOLDER", help="Confine the paths typed in the app to this.")] = None
    browser: Annotated[bool, Option(help="Open a browser, if there is a screen.")] = True
    jobs: Annotated[int, Option(metavar="N", help="Start N workers here, one to a GPU where there are several.")] = 1
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of a Dask scheduler that you trust.")
    ] = None
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Such as 8GB. A larger model runs in segments.  [default: half of the free]"),
    ] = None

    def server_arguments(self) -> list[str]:
        """What follows `streamlit run app.py --`. The host, the port and the browser are Streamlit's own settings."""
        values = {name: getattr(self, name) for name in (*_PATHS, "jobs", "cluster", "memory")}
        flags = [f"--{name}={value}" for name, value in values.items() if value]
        return [*flags, *["--transfer"] * self.transfer, *(["--", str(self.model)] if self.model else [])]

    @staticmethod
    @functools.cache
    def parse(*arguments: str) -> "LaunchOptions":
        """The inverse of `server_arguments`. Paths become absolute, and the root's links are resolved."""
        parser, lenient = typer.Typer(add_completion=False), {"ignore_unknown_options": True, "allow_extra_args": True}
        parser.command(add_help_option=False, context_settings=lenient)(LaunchOptions)
        try:
            given = typer.main.get_command(parser).main(arguments, "app.py", standalone_mode=False)
        except typer.TyperException as error:
            cause = error.format_message().rstrip(".")
            raise InputError(f"The server's command line is wrong ({cause}). Start it with halfwise ui.") from error
        paths = {name: Path(os.path.abspath(path)) for name in ("model", *_PATHS) if (path := getattr(given, name))}
        return replace(given, **paths | {"root": given.root and Path(os.path.realpath(given.root))})


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
