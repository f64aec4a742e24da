"""How outputs are compared on the built-in inputs, which must show gross faults and raise no false alarm.

Those inputs are extreme on purpose. An output near zero and scores that tie give large errors there that harm no user.
A new NaN or Inf still counts wherever it is.
"""

import math
import statistics

from ..model.graph import Graph
from .figures import OutputError
from .output_stats import OutputStats

_CHOICES = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Hardmax", "Multinomial")


def discrete_outputs(graph: Graph) -> frozenset[str]:
    """The outputs that are not floats, or that depend on an ArgMax, a TopK or the like, as a detector's boxes do."""
    computed, chosen = set(graph.inputs), set[str]()
    for node in graph.nodes:
        scores = any(name in computed and graph.is_fp32(name) for name in node.inputs)
        if not chosen.isdisjoint(node.reads) or (node.op_type in _CHOICES and scores):
            chosen.update(node.writes)
        if not computed.isdisjoint(node.reads) and node.op not in ("Shape", "Size"):
            computed.update(node.writes)
    return frozenset(name for name in graph.outputs if name in chosen or "float" not in graph.types.get(name, "float"))


class BuiltInOutputStats(OutputStats):
    """The error is the worst sample's, relative to the output's usual size if the sample's own is smaller.

    For a discrete output it is the median sample's, since a flat picture or random tokens give scores that tie. The
    worst row is not reported.
    """

    def __init__(self, is_discrete: bool, *, plots: bool) -> None:
        super().__init__(plots=plots)
        self._is_discrete = is_discrete

    @property
    def _ruin(self) -> float:
        return -1.0

    def result(self) -> OutputError:
        result = super().result().model_copy(update={"worst_row": None, "worst_row_at": None})
        if result.non_finite or self._failed or not self._samples:
            return result
        errors = (error for error, _ in self._samples)
        error = statistics.median_low(errors) if self._is_discrete else self._worst_error(1)
        return result.model_copy(update={"error": error, "shape_changed": math.isinf(error)})
