"""How outputs are compared on the built-in inputs, which must show gross faults and raise no false alarm.

Those inputs are extreme on purpose. Padding, an output near zero and scores that tie all give large errors there that
harm no user. A new NaN or Inf still counts wherever it is.
"""

import math
import statistics
from typing import Any

import numpy as np

from ..model.graph import Graph
from ..model.model import Model
from .candidate import Outputs
from .inputs.fit import Sample, is_float
from .inputs.roles import token_mask
from .metrics import Tally
from .results import OutputError

_CHOICES = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax", "Multinomial")


def without_padding(model: Model, sample: Sample, expected: Outputs, found: Outputs) -> tuple[Outputs, Outputs]:
    """Both models' outputs, with the padded positions cut out of the first axis that is as long as the mask."""
    port = token_mask(model)
    if port is None or not sample[port.name].size or (used := np.atleast_2d(sample[port.name])[0] != 0).all():
        return expected, found
    expected, found = dict(expected), dict(found)
    for name, ours in expected.items():
        theirs = found[name]
        if not isinstance(ours, np.ndarray) or ours.shape != np.shape(theirs) or len(used) not in ours.shape:
            continue
        if not is_float(ours.dtype) or not (np.isfinite(ours) & ~np.isfinite(theirs)).any():
            expected[name], found[name] = (side.compress(used, ours.shape.index(len(used))) for side in (ours, theirs))
    return expected, found


def discrete_outputs(graph: Graph) -> frozenset[str]:
    """The outputs that a choice among activations decides, such as a label or a detector's boxes."""
    computed, chosen = set(graph.inputs), set[str]()
    for node in graph.nodes:
        scores = any(name in computed and graph.is_fp32(name) for name in node.inputs)
        if not chosen.isdisjoint(node.reads) or (node.op_type in _CHOICES and scores):
            chosen.update(node.writes)
        if not computed.isdisjoint(node.reads) and node.op not in ("Shape", "Size"):
            computed.update(node.writes)
    return frozenset(name for name in graph.outputs if name in chosen or "float" not in graph.types.get(name, "float"))


class LenientTally(Tally):
    """The error is the worst sample's, relative to the output's usual size if the sample's own is smaller.

    Of a discrete output it is the median sample's, since a flat picture or random tokens give scores that tie. No row
    is judged by itself.
    """

    def __init__(self, is_logits: bool, is_discrete: bool, *, plots: bool) -> None:
        super().__init__(is_logits, plots=plots)
        self._is_discrete = is_discrete
        self._samples: list[tuple[float, float]] = []  # Each one's error, and the RMS of its fp32 output.
        self._ran = True

    def add(self, reference: Any, mixed: Any) -> None:
        alone = Tally(self._is_logits, plots=self._plots)
        alone.add(reference, mixed)
        alone._row = None
        super().merge(alone)
        self._samples.append((alone.error, alone.rms))

    def fail(self) -> None:
        super().fail()
        self._ran = False

    def merge(self, later: Tally) -> None:
        assert isinstance(later, LenientTally)
        super().merge(later)
        self._samples += later._samples
        self._ran &= later._ran

    def result(self) -> OutputError:
        result = super().result()
        if result.non_finite or not self._ran or not self._samples:
            return result
        if self._is_discrete:
            error = statistics.median_low(error for error, _ in self._samples)
        else:
            usual = statistics.median_low(size for _, size in self._samples)
            error = max(error * size / usual if 0 < size < usual else error for error, size in self._samples)
        return result.model_copy(update={"error": max(error, 0.0), "shape_changed": math.isinf(error)})
