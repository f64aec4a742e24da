"""Starts Halfwise's modules in processes of their own, and quotes commands for the user's shell."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

_WINDOWS = sys.platform == "win32"
_CREATE_NEW_PROCESS_GROUP = 0x200


def module_command(module: str) -> list[str]:
    """Runs `main()` of `core.<module>`, imported as this process imports it: as `core` or as `halfwise.core`."""
    package = __name__.removesuffix(".system.process")
    root = Path(__file__).absolute().parents[package.count(".") + 2]
    start = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {package}.{module} import main; main()"
    return [sys.executable, "-P", "-c", start, str(root)]


def run_within(
    seconds: float, command: list[str], text: str = "", variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str] | None:
    """Runs `command` on the input `text`, and captures its output. None if it had to be killed for taking too long.

    `subprocess.run` would wait for the killed process, and one that hangs inside a GPU's driver may never end.
    """
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command, env=variables, encoding="utf-8", errors="replace", **pipes)
    try:
        output, errors = process.communicate(text, seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def away_from_terminal() -> dict[str, Any]:
    """The arguments of `Popen` for a child that must not get the terminal's Ctrl-C or hang-up."""
    return {"creationflags": _CREATE_NEW_PROCESS_GROUP} if _WINDOWS else {"start_new_session": True}


def take_stdin() -> BinaryIO:
    """The pipe from the parent, for a thread to wait on. Standard input is empty from then on.

    On Windows, a DLL that looks at standard input as it loads, as OpenBLAS does, hangs while a thread reads from it.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def quoted(word: str) -> str:
    """As one argument in this system's shell. On Windows that is PowerShell, and cmd too where a form suits both."""
    if not _WINDOWS:
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=-]+", word):
        return word
    if re.fullmatch(r"[\w ./\\:=*?()\[\]&;,@#+'-]+(?<!\\)", word):
        return f'"{word}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"  # PowerShell takes each of these for a quote.
