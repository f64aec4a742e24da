"""Halfwise's public API, which `__init__.pyi` lists. Everything else in this package is private.

Names are imported on first use, so that `halfwise --help` does not wait for onnx.
"""

import sys
import types
from typing import Any

import lazy_loader

from .alias import share_modules

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(types.ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `tune` would otherwise hide the function of that name.
        if not (name in __all__ and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
share_modules(__name__)
