"""Starts one of Halfwise's modules in a process of its own."""

import sys
from pathlib import Path


def module_command(module: str) -> list[str]:
    """Runs `main()` of `core.<module>`, imported as this process imports it: as `core` or as `halfwise.core`."""
    package = __package__ or "core"
    root = Path(__file__).absolute().parents[package.count(".") + 1]
    start = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {package}.{module} import main; main()"
    return [sys.executable, "-P", "-c", start, str(root)]
