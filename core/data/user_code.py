"""Runs a function that the user names as FILE.py:FUNCTION."""

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import HalfwiseError, InputError
from ..system.paths import as_path
from .fit import Sample
from .spec import split_function


@contextlib.contextmanager
def _running(named: str, file: Path) -> Iterator[None]:
    """Runs user code with its folder on `sys.path`, as for a script. Its prints go to stderr, to keep JSON clean."""
    sys.path.insert(0, str(file.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except HalfwiseError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f" at line {lines[-1]}" if lines else ""
        cause = " ".join(str(error).split())
        raise InputError(f"{named} raised {type(error).__name__}{place}: {cause}. Correct the file.") from error
    finally:
        sys.path.remove(str(file.parent))


def load_function(named: str) -> Callable[..., Any]:
    """The function `FILE.py:FUNCTION`. Whatever it raises becomes an `InputError` that gives the line."""
    path, name = split_function(named)
    if name is None:
        raise InputError(f"'{named}' names no function. Write it as FILE.py:FUNCTION.")
    file = as_path(path).absolute()
    spec = importlib.util.spec_from_file_location(f"halfwise_user_{file.stem}", file)
    if not file.is_file() or spec is None:
        raise InputError(f"The file {file} does not exist. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _running(named, file):  # Bypasses the bytecode cache, which misses an edit within the same second.
        exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise InputError(f"{file} has no function '{name}'. It has {', '.join(own) or 'none'}.")

    def guarded(*arguments: Any) -> Any:
        with _running(named, file):
            return function(*arguments)

    return guarded


def samples_from(named: str) -> Iterator[Sample]:
    """The function takes no argument, and yields or returns dicts of arrays keyed by input name."""
    given, file, end = load_function(named)(), as_path(split_function(named)[0]).absolute(), object()
    if isinstance(given, Mapping) or not hasattr(given, "__iter__"):
        given = [] if given is None else [given]
    stream = iter(given)
    while True:
        with _running(named, file):
            sample = next(stream, end)
            if sample is end:
                return
            if not isinstance(sample, Mapping):
                raise InputError(
                    f"{named} gave a {type(sample).__name__}. It must yield dicts of arrays, keyed by input name."
                )
            arrays = {str(name): np.array(values) for name, values in sample.items()}
        yield arrays
