"""How a kernel adds up terms, where it holds the running sum in the low type. Emulation and the guards both read it."""

from typing import NamedTuple

from onnx import NodeProto

from .lowtype import LowType


class Summation(NamedTuple):
    """The terms of one element are dealt out to `lanes` running sums, which a tree then adds up."""

    lanes: int = 1
    at_once: int = 1  # Terms are added to each other in groups of this many first, if that divides their number.
    least_terms: int = 0  # With fewer terms than this, the kernel has a single lane.

    def most_steps(self, terms: int) -> float:
        """How many times a running sum may be rounded."""
        lanes = 1 if terms < self.least_terms else self.lanes
        return terms / lanes / (1 if terms % self.at_once else self.at_once)


def rounding_error(low: LowType) -> float:
    """The root mean square of one rounding's relative error. A sum of n random terms has √(n / 2) times that."""
    return 0.41 / low.whole


def is_plain_product(node: NodeProto) -> bool:
    """Whether it is a standard op that sums products of two operands. Emulation covers every form of those."""
    is_einsum = node.op_type == "Einsum" and len(node.input) == 2
    return not node.domain and (is_einsum or node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose"))
