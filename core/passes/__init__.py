"""Passes make *repairs*: edits that keep what a model computes, and let more of it run fast in a low type.

To add one, write a module with a `PASS` as `contract.py` describes, and name it below.

tests/passes/test_contract.py has an example that merges nodes and packs their weights.
"""

from importlib import import_module

from .contract import LowPass, Pass

_IN_ORDER = ("masks", "rescale", "canonical_norms", "epsilons", "blocks")
PASSES: dict[str, Pass | LowPass] = {
    one.kind: one for one in (import_module(f".{name}", __name__).PASS for name in _IN_ORDER)
}
