"""Makes `core` and `halfwise.core` resolve to the same module objects.

Users import `halfwise.core`, and the app imports `core`. If both were loaded, each class would exist twice and
`isinstance` would fail between them.
"""

import importlib
import importlib.machinery
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_NAMES = ("core", "halfwise.core")


class _Alias:
    """A finder and a loader. It does not inherit from `importlib.abc`, which is slow to import."""

    def __init__(self, alias: str, real: str) -> None:
        self.alias, self.real = alias, real

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name.startswith(f"{self.alias}.") else None

    def create_module(self, _: object) -> None:
        """Python then makes an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        """Swaps in the real module: an import returns whatever is in `sys.modules` after this call."""
        sys.modules[module.__name__] = importlib.import_module(self.real + module.__name__.removeprefix(self.alias))


def share_modules(name: str) -> None:
    """Called while the package loads as `name`. If it is already loaded under its other name, that is reused."""
    for other in _NAMES:
        file = getattr(sys.modules.get(other), "__file__", None)
        if other != name and file and Path(file).parent.samefile(Path(__file__).parent):
            sys.meta_path.insert(0, _Alias(name, other))
            sys.modules[name] = sys.modules[other]
