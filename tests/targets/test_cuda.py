"""onnxruntime's real CUDA provider, on stub libraries. It loads, places and fuses for real, and computes nothing."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import core
from core.rewrite import export as exporting
from tests import cuda_stub
from tests.helpers import ROOT, barriers, low, normal, overrides, sample_model, session

W = normal(8, 8)


def on_stub(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=cuda_stub.environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_shipped_table_claims_no_kernel_that_the_registry_lacks(census):
    shipped = json.loads((ROOT / "core" / "targets" / "cuda_kernels.json").read_text())
    registry = on_stub("-m", "tools.cuda_kernels")
    if shipped["onnxruntime"] == registry["onnxruntime"]:
        assert shipped["gpu"] == registry["gpu"]
    assert shipped["gpu"].keys() <= registry["gpu"].keys()


@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
@pytest.mark.parametrize("options", [{}, {"dtype": "bf16"}, {"dtype": "bf16", "opset": 22}], ids=str)
def test_the_samples_load(name, options, on_cuda):
    model, inputs = sample_model(name)
    plan = core.resolve(model, ranges=core.measure_ranges(model, inputs), **options)
    on_cuda(plan.override(core.Override("*", "always")))
    for op in sorted({node.op_type for node in plan.graph_nodes}):
        on_cuda(plan.override(core.Override(f"op:{op}", "never")))
    on_cuda(plan)


def test_the_advice_to_upgrade_names_what_the_upgrade_sends_to_the_cpu(build, on_cuda):
    text = (
        "g (float[1,2,8,8] x) => (float[1,2,3,3] y) { c = Conv(x, k) [pool] y = MaxPool <kernel_shape = [4, 4]> (c) }"
    )
    plan = core.resolve(build(text, k=normal(2, 2, 3, 3)), dtype="bf16")
    assert "--opset 22 to lower them. That sends 1 MaxPool to the CPU" in plan.warnings[0]
    assert on_cuda(plan)["on_cpu"] == []
    upgraded = plan.edit(opset=22).override(core.Override("pool", "always"))
    assert low(upgraded) == {"c"} and on_cuda(upgraded)["on_cpu"] == ["pool"]
    assert [warning.code for warning in upgraded.warnings] == ["override_refused", "cpu_fallback"]
    assert "1 MaxPool at opset 22 ('pool' first)" in upgraded.warnings[1] and "--opset 21" in upgraded.warnings[1]


def test_a_format_1_plan_that_cuda_cannot_load_replays_with_a_warning(build, census, tmp_path):
    plan = core.resolve(build("g (float[4,8] x) => (float[4,8] y) { y = Elu(x) }", 22), dtype="bf16")
    data = json.loads(plan.to_json())
    data["nodes"]["y"]["precision"] = "bf16"
    with pytest.raises(core.InputError, match="no bf16 kernel for Elu"):
        core.parse_plan(plan.model, json.dumps(data))
    replayed = core.parse_plan(plan.model, json.dumps(data | {"format": 1}))
    assert low(replayed) == {"y"} and "will not load on CUDA" in replayed.warnings[-1]
    assert not census(core.convert(replayed, tmp_path / "o.onnx").path)["loads"]


RECURRENT = "float[3,1,8] x, float[1,{0},8] a, float[1,{0},4] b, float[1,12] p"
IMAGE = "float[1,2,8,8] x, float[2,2,3,3] a"


@pytest.mark.parametrize(
    ("inputs", "node", "cause"),
    [
        (RECURRENT.format(16), "LSTM <hidden_size = 4> (x, a, b)", None),
        (RECURRENT.format(16), "LSTM <hidden_size = 4, clip = 1.0> (x, a, b)", "clip"),
        (RECURRENT.format(16), "LSTM <hidden_size = 4, input_forget = 1> (x, a, b)", "input_forget"),
        (RECURRENT.format(16), 'LSTM <hidden_size = 4> (x, a, b, "", "", "", "", p)', "peepholes"),
        (RECURRENT.format(12), "GRU <hidden_size = 4> (x, a, b)", "linear_before_reset=0"),
        (RECURRENT.format(12), "GRU <hidden_size = 4, linear_before_reset = 1> (x, a, b)", None),
        (RECURRENT.format(4), 'RNN <hidden_size = 4, activations = ["Relu"]> (x, a, b)', "these activations"),
        (RECURRENT.format(4), 'RNN <hidden_size = 4, activations = ["Tanh"]> (x, a, b)', None),
        (IMAGE, "ConvTranspose <pads = [0, 0, 1, 1]> (x, a)", "asymmetric pads"),
        (IMAGE, 'ConvTranspose <auto_pad = "SAME_UPPER", kernel_shape = [3, 3]> (x, a)', "auto_pad"),
        (IMAGE, "ConvTranspose <pads = [1, 1, 1, 1]> (x, a)", None),
    ],
)
def test_an_attribute_that_sends_a_node_to_the_cpu_is_named(inputs, node, cause, build, on_cuda):
    plan = core.resolve(build(f"g ({inputs}) => (float[?,?,?,?] y) {{ [tested] y = {node} }}"))
    assert on_cuda(plan)["on_cpu"] == ["tested"] * bool(cause)
    assert low(plan) == (set() if cause else {"tested"})
    assert [f"with {cause} " in warning for warning in plan.warnings if warning.code == "cpu_fallback"] == [
        True
    ] * bool(cause)


SEQUENCE_FIRST = """g (float[S,B,8] x) => (float[B,S,8] y) {
    h = MatMul(x, w) t = Transpose <perm = [1, 0, 2]> (h) y = MatMul(t, w) }"""


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("never", ["", "h", "h t", "y", "t"])
def test_a_transposed_batch_into_a_matmul_loads(never, dtype, build, on_cuda, export):
    plan = core.resolve(build(SEQUENCE_FIRST, w=W), dtype=dtype, overrides=overrides(never=never))
    on_cuda(plan)
    if dtype == "fp16":
        x = normal(3, 2, 8)
        expected = (x @ W).transpose(1, 0, 2) @ W
        np.testing.assert_allclose(session(export(plan)).run(None, {"x": x})[0], expected, atol=0.03)


def test_a_crash_that_nothing_foresees_is_searched_out(monkeypatch, tmp_path):
    monkeypatch.setattr(exporting, "known_faults", lambda *_: set())
    model = core.open_model(ROOT / "tests" / "more_cases" / "transpose_into_matmul" / "model.onnx")
    written = core.convert(core.resolve(model), tmp_path / "o.onnx")
    assert written.notes == () and len(barriers(onnx.load(written.path))) == 1
    assert session(written.path).run(None, {"x": normal(3, 2, 8)})[0].shape == (2, 3, 2)


ON_THE_DEVICE = """
import json, sys
import core
from core.perf import profiler
from core.runtime.devices.backend import Backend
from core.emulate.candidate import Candidate
from core.runtime.binding import BoundSession, feeds_for
from core.perf.profile import deviations, model_profile
from core.model.model import graph_of

model = core.open_model(sys.argv[1])
plan, sample, cuda = core.load_plan(model, sys.argv[2]), core.load_inputs(model)[0], Backend("cuda")
with Candidate.of_plan(plan).deploy() as deployed:
    session = deployed.open(cuda)
    bound = BoundSession(session, feeds_for(session, sample), cuda)
    bound.prepare()
    bound.run()
    outputs = [(value.device_name(), value.data_type(), value.shape()) for value in bound.binding.get_outputs()]
    events = profiler.record(deployed, sample, cuda)
planned = {node: decision.precision for node, decision in plan.nodes.items()}
kernels = model_profile(graph_of(model), events).kernels
print(json.dumps({
    "outputs": outputs,
    "kernels": {k.node_id: [k.op_type, k.provider] for k in kernels if k.node_id},
    "deviations": [[found.node_id, found.kind] for found in deviations(graph_of(model), events, planned, cuda)],
}))
"""


@pytest.mark.parametrize(("dtype", "element"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_binding_profiling_and_placement(dtype, element, build, census, tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        [first] h = MatMul(x, w) [off] e = Elu(h) [last] m = MatMul(e, w) [scale] y = Mul(m, half) }"""
    plan = core.resolve(build(text, 22, w=W, half=0.5), dtype=dtype, io="low")
    plan.save(tmp_path / "plan.json")
    found = on_stub("-c", ON_THE_DEVICE, plan.model.path, tmp_path / "plan.json")
    assert found["outputs"] == [["cuda", f"tensor({element})", [4, 8]]]
    assert found["kernels"] == {
        "first": ["MatMul", "CUDAExecutionProvider"],
        "off": ["Elu", "CPUExecutionProvider"],
        "last": ["FusedMatMul", "CUDAExecutionProvider"],
    }
    assert found["deviations"] == [["off", "provider"]]
