"""Makes a second name of this package give the very modules of the first.

Users import `halfwise.core`, and the app imports `core`. Loaded twice, a class would not equal itself.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from pathlib import Path
from types import ModuleType

_NAMES = ("core", "halfwise.core")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, alias: str, real: str) -> None:
        self.alias, self.real = alias, real

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name.startswith(f"{self.alias}.") else None

    def exec_module(self, module: ModuleType) -> None:
        """An import returns whatever it finds in `sys.modules` afterwards."""
        sys.modules[module.__name__] = importlib.import_module(self.real + module.__name__.removeprefix(self.alias))


def share_modules(name: str) -> None:
    """Called as the package loads under `name`. If it is loaded under its other name, that one takes its place."""
    for other in _NAMES:
        file = getattr(sys.modules.get(other), "__file__", None)
        if other != name and file and Path(file).parent.samefile(Path(__file__).parent):
            sys.meta_path.insert(0, _Alias(name, other))
            sys.modules[name] = sys.modules[other]
