"""Emulation for WebGPU against the real provider: the size of each kernel's error, and where it overflows or fails."""

import numpy as np
import pytest

import core
from tests.helpers import low, normal, sample_model, with_ranges

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("webgpu")]


def positive(*shape, seed=0):
    return abs(normal(*shape, seed=seed))


def forced(build, nodes, x, opset=17, **weights):
    model = build(f"g (float{list(x.shape)} x) => (float[] y) {{ {nodes} }}", opset, **weights)
    plan = core.resolve(model, target="webgpu", repair="off", overrides=[core.Override("*", "always")])
    return plan, core.load_inputs(model, {"x": x})


def errors(plan, inputs):
    """The emulated one, and the provider's."""
    runs = (core.compare(plan, inputs, device=device, latency=False, profile=False) for device in ("cpu", "webgpu"))
    return tuple(run.error for run in runs)


# For each: the nodes, the input's shape and the weight's. Every sum has about 1,500 terms.
PRODUCTS = {
    "MatMul": ("y = MatMul(x, w)", (2, 16, 1536), (1536, 32)),
    "MatMul of a vector": ("y = MatMul(x, w)", (1536,), (1536, 512)),
    "Gemm": ("y = Gemm <alpha = 0.5, transA = 1> (x, w)", (1536, 32), (1536, 32)),
    "Gemm by dot products": ("y = Gemm <transB = 1> (x, w)", (32, 1536), (32, 1536)),
    "Einsum": ('y = Einsum <equation = "abc,bcd->ad"> (x, w)', (32, 6, 256), (6, 256, 32)),
    "Conv": ("y = Conv <pads = [1, 1, 1, 1]> (x, w)", (1, 160, 8, 8), (16, 160, 3, 3)),
    "grouped Conv": ("y = Conv <group = 2> (x, w)", (1, 1024, 66), (16, 512, 3)),
    "ConvTranspose": ("y = ConvTranspose <strides = [2, 2]> (x, w)", (1, 384, 5, 5), (384, 8, 4, 4)),
}


@pytest.mark.parametrize("draw", [normal, positive])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_products_error_has_the_providers_size(name, draw, build):
    nodes, data, weight = PRODUCTS[name]
    emulated, real = errors(*forced(build, nodes, draw(*data), w=draw(*weight, seed=1)))
    assert real > 1e-3 and 0.7 < emulated / real < 1.4  # One rounding gives 2e-4.


def test_zeros_after_a_relu_add_no_error(build):
    x, w = normal(32, 1536), normal(1536, 32, seed=1)
    (dense, _), (emulated, real) = (
        errors(*forced(build, "y = MatMul(x, w)", values, w=w)) for values in (x, np.maximum(x - 1.3, 0))
    )
    assert 0.7 < emulated / real < 1.4 and emulated < dense / 2


@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize("nodes", ["y = MatMul(x, w)", "y = Gemm(x, w, b)"])
def test_a_running_sum_overflows_though_its_result_fits(nodes, opset, build):
    w, b = np.float32([[1] * 4] * 32 + [[-1] * 4] * 31 + [[0] * 4]), np.zeros(4, np.float32)
    for level, overflows in ((1500, False), (2500, True)):
        plan, inputs = forced(build, nodes, np.full((2, 64), level, np.float32), opset, w=w, b=b)
        assert [np.isinf(error) for error in errors(plan, inputs)] == [overflows] * 2
    assert np.isfinite(core.compare(plan.edit(target="cuda"), inputs, device="cpu").error)


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = com.microsoft.SkipLayerNormalization(x, x, gain, bias)", normal(1, 64, 256) + 5),
        ("y = InstanceNormalization(x, gain, bias)", normal(1, 256, 64) + 8),
        ("y = ReduceSum(x, last)", normal(512, 4096)),
        ("y = ReduceL2 <axes = [-1]> (x)", normal(512, 1024)),
    ],
    ids=lambda value: value.split()[2].partition("(")[0] if isinstance(value, str) else "",
)
def test_a_norms_or_a_reductions_error_has_the_providers_size(nodes, x, build):
    weights = {"gain": normal(256, seed=1), "bias": normal(256, seed=2), "last": np.int64([-1])}
    emulated, real = errors(*forced(build, nodes, x, **weights))
    assert 0.7 < emulated / real < 1.4


@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
def test_a_samples_reported_error_is_the_providers(name):
    model, inputs = sample_model(name)
    emulated, real = errors(*with_ranges(model, {key: rows[:32] for key, rows in inputs[0].items()}, target="webgpu"))
    assert 0.7 < emulated / real < 1.4


@pytest.mark.parametrize("nodes", ["y = MatMul(l, w)", "u = Unsqueeze(l, last) y = Conv(u, kernel)"])
def test_a_row_that_is_not_finite_in_fp32_spoils_no_other(nodes, build):
    x = positive(8, 64) * np.float32([[-1], [0], *[[1]] * 6])
    weights = {"w": positive(64, 8), "kernel": positive(8, 64, 1), "last": np.int64([-1])}
    emulated, real = errors(*forced(build, f"l = Log(x) {nodes}", x, **weights))
    assert 0 < emulated < 1e-2 and 0 < real < 1e-2


FAILING = {
    "a cubic Resize": 'y = Resize <mode = "cubic"> (h, "", scales)',
    "a ScatterND with a reduction": 'y = ScatterND <reduction = "max"> (h, first, h)',
    "ThresholdedRelu": "y = ThresholdedRelu(h)",
}


@pytest.mark.parametrize("form", FAILING)
def test_a_kernel_that_fails_in_fp16_is_held_and_fails_in_emulation_too(form, build):
    weights = {"w": normal(4, 4), "scales": np.float32([1, 1, 2, 2]), "first": np.int64([[0]])}
    plan, inputs = forced(build, f"h = MatMul(x, w) {FAILING[form]}", normal(1, 1, 4, 4), 18, **weights)
    emulated = core.compare(plan, inputs, device="cpu")
    assert not emulated.passed and f"kernel for {form} fails as it runs. Keep 'y' in fp32" in emulated.notes[-1]
    default = plan.edit(overrides=())
    assert low(default) == {"h"} and max(errors(default, inputs)) < 2e-3


@pytest.mark.parametrize(("declared", "length"), [(1000, 1000), ("N", 1000), (2000, 2000)])
def test_a_long_transposed_convolution_is_held_since_its_positions_are_rounded(declared, length, build):
    text = f"g (float[1,4,{declared}] x) => (float[1,4,M] y) {{ y = ConvTranspose <strides = [2]> (x, w) }}"
    plan, inputs = with_ranges(build(text, w=normal(4, 4, 4)), {"x": normal(1, 4, length)}, target="webgpu")
    assert ("y" in low(plan)) == (declared == 1000) and max(errors(plan, inputs)) < 2e-3
    emulated, real = errors(plan.override(core.Override("y", "always")), inputs)
    assert 0.5 < emulated / real < 2 and (real > 0.1) == (length == 2000)
