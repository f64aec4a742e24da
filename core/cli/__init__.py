"""The `halfwise` command. It loads the library only when a command runs: see `library.py`."""

import atexit
import gc
import sys
from collections.abc import Sequence

import typer

from .. import DeviceError, HalfwiseError
from .commands import app
from .output import fail


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 the model failed its check, 2 bad input, 3 the device or runtime failed."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    gc.set_threshold(50_000)  # A large graph is many small objects that all stay alive.
    atexit.register(gc.freeze)  # Or the interpreter would collect them one by one as it ends.
    as_json = "--json" in arguments
    try:
        return app(arguments or ["--help"], prog_name="halfwise", standalone_mode=False) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        advice = f"See `{context.command_path if context else 'halfwise'} --help`."
        return fail(f"{error.format_message().rstrip('.')}. {advice}", 2, as_json)
    except HalfwiseError as error:
        return fail(str(error), 3 if isinstance(error, DeviceError) else 2, as_json)
    except Exception as error:
        return fail(str(DeviceError.unforeseen(error)), 3, as_json)
