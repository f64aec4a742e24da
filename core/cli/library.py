"""The library, under whichever name it was imported.

`core.compare` is loaded when it is first used, whereas `from .. import compare` would make --help wait for onnx. So
the commands import by name only what is quick to load: errors, `Progress` and the number formats.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import core as core
else:
    core = importlib.import_module("..", __package__)
