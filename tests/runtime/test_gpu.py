"""`pytest -m gpu`: all that only real fp16 arithmetic can show. `make test` gives WebGPU a software adapter for it.

Where there is an NVIDIA driver, each test runs on CUDA and TensorRT too.
"""

import numpy as np
import pytest

import core
from core.runtime.devices.nvidia import find_driver
from tests.helpers import CASES, SAMPLES, low, normal, overrides, with_ranges, working

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["webgpu", *(["cuda", "tensorrt"] if find_driver() else [])])
def device(request):
    """Each device that works here. Its target has the same name."""
    found = request.getfixturevalue("webgpu") if request.param == "webgpu" else working(request.param)
    return found.name


def sample_plan(name, **options):
    """On a few examples, since a software adapter is slow."""
    with np.load(SAMPLES / name / "inputs.npz") as arrays:
        sample = {key: values[:4] for key, values in arrays.items()}
    return with_ranges(core.open_model(SAMPLES / name / "model.onnx"), sample, **options)


@pytest.mark.parametrize("io", ["keep", "low"])
@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
def test_measured_error_is_near_the_emulated_one(name, io, device):
    for dtype, bound in [("fp16", 5e-3), ("bf16", 4e-2)][: 1 + (device != "webgpu")]:
        plan, inputs = sample_plan(name, dtype=dtype, io=io, opset=22 if dtype == "bf16" else None, target=device)
        result = core.compare(plan, inputs, device=device, profile=False)
        logits = result.outputs["logits"]
        assert (result.device, result.target, result.emulated) == (device, device, False)
        assert bool(result.latency and result.latency.on_gpu) is not result.software
        assert logits.emulated_error / 4 < logits.error < min(bound, 8 * logits.emulated_error)
        assert logits.error != logits.emulated_error


@pytest.mark.parametrize(
    "case", sorted(path.parent for path in CASES.parent.glob("*cases/*/case.json")), ids=lambda at: at.name
)
def test_the_trap_cases_hold(case, device):
    plan, inputs = with_ranges(core.open_model(case / "model.onnx"), case / "inputs.npz", target=device)
    plan = core.parse_plan(plan.model, core.mend(plan, inputs, device="cpu").plan_json)
    assert all(node.id in low(plan) for node in plan.graph_nodes if "benign_w" in node.inputs)
    for output in core.compare(plan, inputs, device=device, latency=False, profile=False).outputs.values():
        assert output.max_abs <= 0.02 * (output.reference_peak or 0)


def test_a_square_overflows_and_blame_finds_it(build, device):
    model = build("g (float[4] x) => (float[4] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }")
    plan, inputs = with_ranges(model, {"x": np.full(4, 300, np.float32)}, target=device, repair="off")
    assert core.compare(plan, inputs, device=device, latency=False).error < 1e-6
    result = core.blame(plan.override(core.Override("*", "always")), inputs, device=device)
    if device != "tensorrt":  # A compiler may keep the square in a register.
        assert result.comparison.outputs["y"].non_finite == 4 and not result.comparison.emulated
    assert (result.nodes[0].id, result.nodes[0].kind) == ("square", "overflow")


def test_the_samples_overflow_is_real_and_blame_finds_it(device):
    one_block = overrides(never="*", always="/blocks.2/ffn/*MatMul")  # Each low node costs an evaluation.
    plan, inputs = sample_plan("overflow_transformer", overrides=one_block, repair="off")
    assert len(low(plan)) > 1
    result = core.blame(plan, inputs, device=device)
    assert result.comparison.passed is False and not result.comparison.emulated
    assert result.nodes[0].id == "/blocks.2/ffn/down/MatMul"


def test_tune_verifies_on_the_device(device):
    plan, inputs = sample_plan("multi_head", target=device)
    default = core.compare(plan, inputs, device=device, latency=False, profile=False).error
    result = core.tune(plan, inputs, default / 2, device=device)
    assert result.met and result.comparison.device == device and 0 < result.comparison.error <= default / 2
    assert low(core.parse_plan(plan.model, result.plan_json))


def test_latency_and_the_profile_wait_for_the_kernels(build, device):
    """Only one of the two MatMuls has work to do. Merely queueing them would take equally long."""
    text = """g (float[256,512] x, float[1,4] a) => (float[256,512] y, float[1,4] z) {
        [large] h = MatMul(x, w) y = Abs(h) [small] z = MatMul(a, b) }"""
    plan = core.resolve(build(text, w=normal(512, 512), b=normal(4, 4)), target=device)
    result = core.compare(plan, device=device, latency=True, profile=True)
    assert result.profile.deviations == () and result.latency.on_gpu is not result.software
    if device != "tensorrt":
        by_node = result.profile.mixed.by_node
        assert set(by_node) == {"large", "small", "y"} and result.profile.mixed.cast_share > 0
        if result.software:  # There the two differ a thousandfold, which no noise can hide.
            assert by_node["large"] > by_node["small"] and result.latency.mixed.median > by_node["large"] / 20


def test_a_node_without_a_kernel_is_reported(build, device):
    model = build("g (float[8,8] x) => (float y) { h = MatMul(x, x) y = Det(h) }")
    plan = core.resolve(model, target=device)
    assert any("1 Det" in warning for warning in plan.warnings)
    found = core.compare(plan, device=device, latency=False, profile=True).profile.deviations
    assert [(item.node_id, item.actual) for item in found] == [("y", "CPUExecutionProvider")]


def test_doctor_runs_the_samples(device, cli):
    report = cli("doctor", "--json").json
    rows = [row for row in report["samples"] if row["device"] == device]
    (listed,) = [item for item in report["devices"] if item["name"] == device]
    assert len(rows) == (3 if device == "webgpu" else 6)
    assert all(row["error"] and row["emulated_error"] and bool(row["speedup"]) != listed["software"] for row in rows)
