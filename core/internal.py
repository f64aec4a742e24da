"""What the app and the CLI need beyond the public API. `internal.pyi` lists it, and any release may change it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__package__, __file__)
