"""A product whose kernel rounds its running sum after every term.

Its rounding errors are mostly independent, so noise of their size stands in for them. That fails in two cases, which
are found as the model runs: a running sum that may overflow, and one that *drifts*, because most terms have one sign,
until it swallows them. Those are added up term by term, which takes about a hundred times as long as the fp32 kernel.
"""

import math

from onnx import NodeProto

from ...model.walk import attribute
from ...targets.lowtype import LowType
from ...targets.sums import Summation, is_plain_product, rounding_error
from ..builder import Builder, given
from .operands import Product, after_second, ones_like
from .term_by_term import Sums, on_some_rows, term_by_term

# A sum's *alignment* is its square over the square of its terms' total magnitude. Random signs give about one over the
# number of terms, and it drifts from this many times that.
_DRIFTING = 48
# A convolution or an Einsum has no rows to choose from, so it is slower to add up, and must reach this alignment too.
_ALIGNED = 0.6


is_supported = is_plain_product


def compute(build: Builder, node: NodeProto, summation: Summation, low: LowType) -> None:
    if (product := Product.of(node)) is None:  # An Einsum that only multiplies.
        build.nodes.append(node)
        return
    op, result = build.op, _summed(build, product, list(node.input[:2]), summation, low)
    if (alpha := attribute(node, "alpha", 1)) != 1:
        result = op("Mul", build.rounded(result, low.code), build.number(alpha))
    if bias := given(node.input, 2):
        if node.op_type != "Gemm":
            ones = ones_like(build, after_second(build, op("Shape", result)))
            bias = op("Reshape", bias, op("Concat", build.integers([-1]), ones, axis=0))
        elif (beta := attribute(node, "beta", 1)) != 1:
            bias = op("Mul", bias, build.number(beta))
        op("Add", result, bias)
    build.nodes[-1].output[0] = node.output[0]


def _summed(build: Builder, product: Product, operands: list[str], summation: Summation, low: LowType) -> str:
    op, number = build.op, build.number
    sizes = [op("Abs", name) for name in operands]
    exact, reach = product(build, *operands), product(build, *sizes)
    channels, taps = product.channel_count(build, operands[0]), product.tap_numbers(build, operands[product.ordered])
    terms, place = build.cast(channels), product.channel_numbers(build, operands[product.ordered], channels)
    if taps:
        terms, place = op("Mul", terms, build.size(taps)), op("Add", op("Mul", taps, terms), place)
    density = number(product.overlap)  # Adding zero rounds nothing, and a Relu or pruning makes most terms zero.
    for name in sizes:
        density = op(
            "Mul", density, op("Div", build.total(build.cast(op("Greater", name, number(0)))), build.size(name))
        )
    at_once = build.integers([1])
    if summation.at_once > 1:
        whole = build.integers([summation.at_once])
        at_once = op("Where", op("Equal", op("Mod", channels, whole), build.integers([0])), whole, at_once)

    # A term is rounded again with each later one. So the error is as large as the same product, with each term
    # multiplied by the root of that number of roundings.
    later = op("Sub", op("Sub", terms, number(0.5)), place)
    roundings = op("Mul", later, op("Div", density, build.cast(at_once)))
    weighted = operands.copy()
    factors = op("Mul", op("Sqrt", roundings), number(rounding_error(low)))
    weighted[product.ordered] = op("Mul", operands[product.ordered], factors)
    noisy = op("Add", exact, op("Mul", product(build, *weighted), build.random_signs(exact, low.code)))
    noisy = op("Where", op("Less", reach, number(math.inf)), noisy, exact)

    least_alignment = op("Div", number(_DRIFTING), op("Mul", terms, density))
    if not product.has_rows:
        least_alignment = op("Max", least_alignment, number(_ALIGNED))
    sums = Sums(exact, reach, least_alignment, low)
    is_needed = op("Or", *sums.risks(build))
    slow, quick = build.inner(), build.inner()
    if product.has_rows:
        stepped = on_some_rows(slow, product, operands, at_once, sums, noisy)
    else:
        stepped = term_by_term(slow, product, operands, at_once, low)
    branches = slow.subgraph([stepped]), quick.subgraph([quick.op("Identity", noisy)])
    return op("If", is_needed, then_branch=branches[0], else_branch=branches[1])
