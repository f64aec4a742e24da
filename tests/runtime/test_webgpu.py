"""WebGPU as a device and as a target, against the real provider."""

import numpy as np
import onnx
import onnxruntime
import pytest

import core
from core.runtime.devices.plugins import WEBGPU, hardware_of
from core.targets.kernels import read_table
from tests import patterns
from tests.helpers import ROOT, low, minilm, normal, overrides, sample_model, sentences, session, sweep, with_ranges
from tests.rewrite.test_random_graphs import random_model, random_overrides
from tools import webgpu_kernels

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("webgpu")]
FORCED = core.Override("*", "always")


def direct(path, options=None):
    """A session as a user of the plugin opens it."""
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_provider_for_devices(list(hardware_of(WEBGPU)), {})
    return onnxruntime.InferenceSession(str(path), options)


def error(plan, inputs):
    return core.compare(plan, inputs, device="webgpu", latency=False, profile=False).error


@pytest.mark.hub
def test_compare_on_minilm_agrees_with_a_direct_session(cli, tmp_path):
    sample = {name: values[:1] for name, values in sentences(2, 12).items()}
    np.savez(tmp_path / "one.npz", **sample)
    options = "--inputs", "one.npz", "--target", "webgpu"
    assert cli("convert", minilm(), "-o", "o.onnx", *options, "--json").json["heavy_low"] == 48
    result = cli("compare", minilm(), *options, "--device", "webgpu", "--no-latency", "--no-profile", "--json").json
    (expected,), (found,) = session(minilm()).run(None, sample), direct(tmp_path / "o.onnx").run(None, sample)
    output = result["outputs"]["last_hidden_state"]
    assert output["error"] == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), rel=0.01)
    assert 0.7 < output["emulated_error"] / output["error"] < 1.4


def test_a_norm_of_zero_rows_is_right_with_no_data(tmp_path):
    case = ROOT / "tests" / "webgpu" / "norm_of_zero_rows"
    result = core.convert(case / "model.onnx", tmp_path / "o.onnx", target="webgpu")
    assert len(low(result.plan)) == 3
    for sample in (dict(np.load(file)) for file in case.glob("*.npz")):
        (expected,), (found,) = session(case / "model.onnx").run(None, sample), direct(result.path).run(None, sample)
        assert abs(found - expected).max() < 0.02 * abs(expected).max()


@pytest.mark.parametrize("name", ["pool_over_large_map", "softmax_over_vocabulary"])
def test_a_long_sum_is_held_with_no_data(name, tmp_path):
    model = core.open_model((case := ROOT / "tests" / "webgpu" / name) / "model.onnx")
    inputs, plan = core.load_inputs(model, case / "inputs.npz"), core.resolve(model, target="webgpu")
    (benign,) = [node.id for node in plan.graph_nodes if "benign_w" in node.inputs]
    assert benign in low(plan) and [one.reason_code for one in plan.nodes.values()].count("long_sum") == 1
    (expected,) = session(model.path).run(None, inputs[0])
    (found,) = direct(core.convert(plan, tmp_path / "o.onnx").path).run(None, inputs[0])
    assert abs(found - expected).max() < 0.02 * abs(expected).max()
    assert error(plan.override(FORCED), inputs) > 0.9


def positive(*shape):
    return abs(normal(*shape))


# Each gives a model's text, its weights and its input, for a sum of `n` terms that do not cancel.
SUMS = {
    "MatMul": lambda n: ("y = MatMul(x, w)", {"w": positive(n, 8)}, positive(4, n)),
    "MatMul of two inputs": lambda n: ("t = Transpose(x) y = MatMul(x, t)", {}, positive(4, n)),
    "Gemm": lambda n: ("y = Gemm <transB = 1> (x, w)", {"w": positive(8, n)}, positive(4, n)),
    "Einsum": lambda n: ('y = Einsum <equation = "...b,bc->...c"> (x, w)', {"w": positive(n, 8)}, positive(4, n)),
    "Conv": lambda n: ("y = Conv(x, w)", {"w": positive(4, n // 4, 2, 2)}, positive(1, n // 4, 3, 3)),
    "ConvTranspose": lambda n: ("y = ConvTranspose(x, w)", {"w": positive(n // 4, 4, 2, 2)}, positive(1, n // 4, 5, 5)),
}


@pytest.mark.parametrize("form", SUMS)
def test_with_no_data_a_product_is_held_from_the_length_at_which_it_goes_wrong(form, build):
    for terms in (1024, 8192):
        nodes, weights, x = SUMS[form](terms)
        model = build(f"g (float{list(x.shape)} x) => (float[] y) {{ {nodes} }}", **weights)
        plan, inputs = core.resolve(model, target="webgpu", repair="off"), core.load_inputs(model, {"x": x})
        assert ("y" in low(plan)) == (terms == 1024) and "y" in low(plan.edit(target="cuda"))
        assert error(plan, inputs) < 2e-2
    assert "sums 8,192 terms" in plan.nodes["y"].reason and error(plan.override(FORCED), inputs) > 1e-2


def test_a_weight_with_both_signs_may_sum_more(build):
    text = "g (float[4,2048] x) => (float[4,8] y) { y = MatMul(x, w) }"
    plan = core.resolve(build(text, w=normal(2048, 8)), target="webgpu")
    assert low(plan) == {"y"} and error(plan, core.load_inputs(plan.model, {"x": positive(4, 2048)})) < 1e-2
    assert low(core.resolve(build(text, w=positive(2048, 8)), target="webgpu")) == set()


POOLED = "g (float[1,2,{0},{0}] x) => (float[1,2,1,1] y) {{ c = Conv(x, w) y = GlobalAveragePool(c) }}"


@pytest.mark.parametrize(
    ("side", "level", "is_low"),
    [(7, None, True), (28, None, False), ("N", 1, False), (28, 1, True), (56, 1, False), (28, 160, False)],
)
def test_a_mean_is_judged_by_its_length_and_by_data(side, level, is_low, build):
    model = build(POOLED.format(side), w=np.eye(2, dtype=np.float32).reshape(2, 2, 1, 1))
    inputs = core.load_inputs(model, {"x": positive(1, 2, *[28 if side == "N" else side] * 2) * (level or 1)})
    plan = core.resolve(model, target="webgpu", ranges=level and core.measure_ranges(model, inputs))
    assert ("y" in low(plan)) == is_low and error(plan, inputs) < 5e-3
    assert np.isinf(error(plan.override(FORCED), inputs)) == (level == 160)


def test_a_sum_between_low_nodes_stays_fp32(build):
    text = """g (float[4,4096] x) => (float[4,8] y) {
        h = Mul(x, x) [mean] m = ReduceMean <axes = [1]> (h) y = MatMul(m, w) }"""
    plan, inputs = with_ranges(build(text, w=normal(1, 8)), {"x": 8 * normal(4, 4096)}, overrides=overrides(always="h"))
    assert "mean" in low(plan) and error(plan, inputs) == np.inf
    assert "mean" not in low(plan.edit(target="webgpu")) and error(plan.edit(target="webgpu"), inputs) < 2e-3


@pytest.mark.parametrize("op", ["Tanh", "Erf", "Elu"])
def test_a_curve_near_zero_is_held(op, build):
    model = build(f"g (float[64,8] x) => (float[64,8] y) {{ h = MatMul(x, w) y = {op}(h) }}", w=normal(8, 8, scale=0.3))
    plan, inputs = with_ranges(model, {"x": normal(64, 8, scale=1e-3)}, target="webgpu")
    assert "y" not in low(plan) and error(plan, inputs) < 5e-3 < 2e-2 < error(plan.override(FORCED), inputs)
    assert "y" in low(with_ranges(model, {"x": normal(64, 8)}, target="webgpu")[0])


def test_scores_overflow_on_the_device_as_in_emulation(build):
    text = (
        "g (float[1,16,12] x) => (float[1,16,12] y) { y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x) }"
    )
    plan, inputs = with_ranges(build(text), {"x": normal(1, 16, 12, scale=100)}, target="webgpu")
    output = core.compare(plan.override(FORCED), inputs, device="webgpu", latency=False, profile=False).outputs["y"]
    assert low(plan) == set() and output.error == output.emulated_error == np.inf


def test_a_model_that_the_device_cannot_run_is_the_devices_fault(build):
    text = """g (float[1,4,8] x, int32[1,4] m) => (float[1,4,8] y) {
        y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, "", m) }"""
    plan, inputs = with_ranges(build(text), {"x": normal(1, 4, 8), "m": np.ones((1, 4), np.int32)})
    with pytest.raises(core.DeviceError, match=r"even in fp32.*the device's.*key_padding_mask"):
        error(plan, inputs)


def test_an_attribute_that_sends_attention_to_the_cpu_is_named(build):
    text = """g (float[1,4,8] x, int32[1,4] m) => (float[1,4,8] y) {
        y = com.microsoft.Attention <num_heads = 2> (x, w, b, m) }"""
    sample = {"x": normal(1, 4, 8), "m": np.ones((1, 4), np.int32)}
    plan, inputs = with_ranges(build(text, w=normal(8, 24), b=normal(24)), sample, target="webgpu")
    assert low(plan) == set() and "with mask_index" in plan.warnings[0]
    (found,) = core.compare(plan, inputs, device="webgpu", latency=False, profile=True).profile.deviations
    assert found.actual == "CPUExecutionProvider"


@pytest.mark.parametrize("op", ["Cast", "Conv", "LSTM", "MaxPool", "Relu", "Resize", "Selu", "Softmax"])
def test_the_shipped_table_is_the_plugins(op):
    shipped = read_table("webgpu_kernels.json")
    schemas = [one for one in webgpu_kernels.all_schemas() if (one.domain, one.name) == ("", op)][-2:]
    for schema in schemas:
        listed = [types for first, _, types in shipped["gpu"].get(op, ()) if first == schema.since_version]
        found = webgpu_kernels.kernels_of(schema)
        if shipped[WEBGPU.package] == core.environment("webgpu")[WEBGPU.package]:
            assert listed == found
        assert bool(listed) <= bool(found)


def test_a_software_adapter_is_named_is_never_chosen_and_gives_no_gpu_latency(webgpu, cli):
    model, inputs = sample_model("digits_cnn")
    inputs = core.load_inputs(model, {name: values[:2] for name, values in inputs[0].items()})
    plan = core.resolve(model, target="webgpu")
    automatic, named = (core.compare(plan, inputs, device=device, profile=False) for device in ("auto", "webgpu"))
    assert automatic.emulated == named.software == webgpu.software == (named.latency is None)
    assert ("software adapter" in named.source) == webgpu.software
    timed = cli("compare", model.path, "--device", "webgpu", "--latency", "--no-profile", "--json").json
    assert timed["latency"]["on_gpu"] == bool(timed["latency_ms"]) != webgpu.software
    assert timed["target"] == "webgpu" and "the plan is for CUDA" in timed["notes"][0]


def test_layout_changes_keep_their_nodes():
    model, inputs = sample_model("digits_cnn")
    inputs = core.load_inputs(model, {name: values[:2] for name, values in inputs[0].items()})
    plan = core.resolve(model, target="webgpu")
    profile = core.compare(plan, inputs, device="webgpu", latency=False, profile=True).profile
    convolutions = {node.id for node in plan.graph_nodes if node.op_type == "Conv"}
    assert {kernel.node_id for kernel in profile.mixed.kernels if kernel.op_type == "Conv"} == convolutions
    assert profile.deviations == ()


FUSIONS = (
    patterns.NORMS
    | patterns.ACTIVATIONS
    | {
        "residual LayerNorm": "_x = Add(X, x) " + patterns.NORMS["torch LayerNorm"].replace("X", "_x"),
        "GELU with a bias": "_x = Add(X, bias) " + patterns.ACTIVATIONS["GELU"].replace("X", "_x"),
        "tanh GELU with a bias": "_x = Add(X, bias) " + patterns.ACTIVATIONS["tanh GELU"].replace("X", "_x"),
        "SwiGLU": "_s = Sigmoid(X) _g = Mul(X, _s) _u = MatMul(X, w) Y = Mul(_g, _u)",
        "masked Softmax": patterns.MASKS["constant"],
        "scaled MatMul": "_m = MatMul(X, w) Y = Mul(_m, alpha)",
    }
)


@pytest.mark.parametrize("name", FUSIONS)
def test_the_targets_fusions_are_the_providers(name, build, tmp_path):
    nodes = f"h = MatMul(x, w) {patterns.spelt(FUSIONS[name], 'h', 'z')} y = MatMul(z, w)"
    model = build(f"g (float[B,8,8] x) => (float[B,8,8] y) {{ {nodes} }}", **patterns.weights(8))
    plan = core.resolve(model, target="webgpu")
    for each in (plan, plan.override(core.Override("*", "never"))):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        direct(core.convert(each, tmp_path / "o.onnx").path, options)
        kernels = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
        merged = core.summarise(each).kernels - len(kernels)  # The runtime makes x * (1 / root) one Div.
        assert merged in ((0, 1) if "RMSNorm" in name else (0,)), kernels
    assert (
        error(
            plan, core.load_inputs(model, {"x": normal(2, 8, 8) * (1 if name in ("masked Softmax", "SwiGLU") else 100)})
        )
        < 5e-3
    )


@sweep(8)
def test_any_overrides_on_a_random_graph_load(seed, build, tmp_path):
    proto, chance = random_model(seed)
    model = build(proto)
    for chosen in ((), random_overrides(model, chance)):
        plan = core.resolve(model, target="webgpu", overrides=chosen, io=chance.choice(["keep", "low"]))
        loaded = direct(core.convert(plan, tmp_path / "o.onnx").path)
        assert loaded.get_providers()[0] == WEBGPU.provider
