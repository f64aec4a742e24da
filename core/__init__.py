"""Halfwise's public API, which `__init__.pyi` lists. Everything else in this package is private.

Names are imported on first use, so that `halfwise --help` does not wait for onnx.
"""

import lazy_loader

from .alias import share_modules

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
share_modules(__name__)
