"""`pytest -m gpu`: all that only a GPU can show. Each test runs on every device that works."""

import numpy as np
import pytest

import core
from tests.helpers import CASES, SAMPLES, low, normal, overrides, sample_model, with_ranges

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["cuda", "tensorrt"])
def device(request):
    found = next(item for item in core.list_devices() if item.name == request.param)
    if not found.works:
        pytest.skip(f"{request.param} does not work: {found.problem}")
    return request.param


def sample_plan(name, **options):
    model, _ = sample_model(name)
    return with_ranges(model, SAMPLES / name / "inputs.npz", **options)


@pytest.mark.parametrize("io", ["keep", "low"])
@pytest.mark.parametrize(("dtype", "bound"), [("fp16", 5e-3), ("bf16", 4e-2)])
@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
def test_measured_error_is_near_the_emulated_one(name, dtype, bound, io, device):
    plan, inputs = sample_plan(name, dtype=dtype, io=io, opset=22 if dtype == "bf16" else None)
    result = core.compare(plan, inputs, device=device, profile=False)
    logits = result.outputs["logits"]
    assert (result.device, result.emulated, result.latency.on_gpu) == (device, False, True)
    assert logits.emulated_error / 4 < logits.error < min(bound, 4 * logits.emulated_error)
    assert {"gpu", "driver", "tf32"} <= result.environment.keys()


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir()))
def test_the_trap_cases_hold(case, device):
    plan, inputs = with_ranges(core.open_model(CASES / case / "model.onnx"), CASES / case / "inputs.npz")
    for output in core.compare(plan, inputs, device=device, latency=False, profile=False).outputs.values():
        assert output.max_abs <= 0.02 * (output.reference_peak or 0)


def test_the_overflow_is_real_and_blame_finds_it(device):
    plan, inputs = sample_plan("overflow_transformer", overrides=overrides(always="op:MatMul"))
    result = core.blame(plan, inputs, device=device)
    assert result.comparison.passed is False and not result.comparison.emulated
    assert result.nodes[0].id == "/blocks.2/ffn/down/MatMul"


@pytest.fixture
def large_layers(build):
    text = "g (float[4096,2048] x) => (float[4096,2048] y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }"
    return with_ranges(build(text, w=normal(2048, 2048, scale=0.02)), {"x": normal(4096, 2048)})


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_error_reference_has_tf32_off(large_layers, device):
    plan, inputs = large_layers
    kept = []
    core.compare(
        plan, inputs, device=device, latency=False, profile=False, metric=lambda fp32, _: kept.extend(fp32) or 0.0
    )
    w = normal(2048, 2048, scale=0.02).astype(np.float64)
    exact = inputs[0]["x"][:8] @ w @ w @ w
    assert np.linalg.norm(kept[0]["y"][:8] - exact) / np.linalg.norm(exact) < 2e-5


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_profile_sees_kernels_and_the_plan_is_honoured(large_layers, device):
    result = core.compare(*large_layers, device=device)
    assert result.profile.deviations == ()
    assert set(result.profile.mixed.by_node) == set("aby") and result.profile.mixed.cast_share > 0
    assert {kernel.provider for kernel in result.profile.mixed.kernels} == {"CUDAExecutionProvider"}


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_node_without_a_kernel_is_reported(build, device):
    model = build("g (float[8,8] x) => (float y) { h = MatMul(x, x) y = Det(h) }")
    found = core.compare(core.resolve(model), device=device, latency=False).profile.deviations
    assert [(item.node_id, item.actual) for item in found] == [("y", "CPUExecutionProvider")]


def test_tune_verifies_on_the_device(device):
    plan, inputs = sample_plan("overflow_transformer")
    result = core.tune(plan, inputs, 2e-3, device=device)
    assert result.met and result.comparison.device == device and result.comparison.latency
    assert low(core.parse_plan(plan.model, result.plan_json))


def test_out_of_memory_is_a_message(build, device):
    model = build("g (int64[1] n) => (float y) { z = ConstantOfShape(n) y = ReduceSum <keepdims = 0> (z) }")
    with pytest.raises(core.DeviceError, match="Out of memory"):
        core.compare(core.resolve(model), core.load_inputs(model, {"n": np.int64([2**40])}), device=device)


def test_doctor_runs_the_samples(device, cli):
    rows = [row for row in cli("doctor", "--json").json["samples"] if row["device"] == device]
    assert len(rows) == 6 and all(row["error"] and row["emulated_error"] and row["speedup"] for row in rows)
