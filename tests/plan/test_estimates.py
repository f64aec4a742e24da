"""The estimate of kernels leaves out the arithmetic on shapes, and nothing else."""

import core
from tests.helpers import normal


def test_what_depends_only_on_the_length_of_a_shape_is_no_kernel(build):
    """This is how torch exports `expand`."""
    text = """g (float[B,8] x, float[1,8] row) => (float[B,8] y) <int64 minus = {-1}> {
        shape = Shape(x) rank = Shape(shape) ones = ConstantOfShape <value = int64[1] {1}> (rank)
        kept = Mul(ones, minus) is_kept = Equal(shape, kept) target = Where(is_kept, ones, shape)
        rows = Expand(row, target) h = MatMul(x, w) y = Sub(h, rows) }"""
    assert core.summarise(core.resolve(build(text, w=normal(8, 8)))).fp32_kernels == 3


def test_layers_after_an_if_on_a_shape_are_kernels(build):
    text = """g (float[B,8] x) => (float[B,8] y) <int64 eight = {8}> {
        size = Size(x) is_one = Equal(size, eight)
        h = If(is_one) <then_branch = a () => (float[B,8] p) { p = Relu(x) },
                        else_branch = b () => (float[B,8] q) { q = Neg(x) }>
        y = MatMul(h, w) }"""
    assert core.summarise(core.resolve(build(text, w=normal(8, 8)))).fp32_kernels == 3
