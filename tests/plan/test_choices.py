"""The other low type for a node, low weights under fp32 compute, a type for each port, and frozen weights."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import core
from tests.helpers import (
    BFLOAT16,
    FLOAT,
    FLOAT16,
    SAMPLES,
    all_types,
    low,
    normal,
    overrides,
    sample_model,
    session,
    with_ranges,
)

X, W = normal(6, 32), normal(32, 32, scale=32**-0.5)
DIGITS = SAMPLES / "digits_cnn"
CULPRIT = "/blocks.2/ffn/down/MatMul"


def precisions(plan):
    return {node: decision.precision for node, decision in plan.nodes.items()}


def replayed(plan):
    again = core.parse_plan(plan.model, plan.to_json())
    assert again.digest == again.edit().digest == plan.digest and again.to_json() == plan.to_json()
    return again


def test_bf16_nodes_in_an_fp16_plan_hold_what_fp16_cannot(build, on_cuda, tmp_path):
    body = "a = MatMul(x, w) b = MatMul(a, loud) r = Relu(b) c = MatMul(r, quiet) y = MatMul(c, w)"
    model = build(f"g (float[6,32] x) => (float[6,32] y) {{ {body} }}", w=W, loud=W * 1e6, quiet=W / 1e6)
    chosen = [core.Override(node, "always", dtype="bf16") for node in "bc"]
    plan, inputs = with_ranges(model, {"x": X}, overrides=chosen, repair="off")
    assert precisions(plan) == {"a": "fp16", "b": "bf16", "r": "bf16", "c": "bf16", "y": "fp16"}
    assert plan.warnings == () and plan.low_types == ("fp16", "bf16")
    assert plan.digest != plan.edit(overrides=overrides(always="b c r")).digest
    assert on_cuda(replayed(plan))["casts"] == core.summarise(plan).casts == 4
    assert all_types(onnx.load(tmp_path / "cuda.onnx"))["r"] == BFLOAT16
    assert 1e-3 < core.compare(plan, inputs, device="cpu").error < 1e-2
    assert "Why that MatMul is bf16" in core.explain_cast(plan, "a_bf16_cast").reason
    tuned = core.parse_plan(model, core.tune(plan, inputs, 1e-2, device="cpu").plan_json)
    assert [tuned.nodes[node].precision for node in "brc"] == ["bf16"] * 3


def test_fp16_gives_a_bf16_plan_the_convolutions_that_its_opset_lacks(cli, census, tmp_path):
    command = ["convert", DIGITS / "model.onnx", "-o", "o.onnx", "--dtype", "bf16", "--json"]
    assert cli(*command).json["heavy_low"] == 1
    assert cli(*command, "--fp16", "op:Conv").json["heavy_low"] == 7
    mixed = onnx.load(tmp_path / "o.onnx")
    by_op = {node.op_type: all_types(mixed)[node.output[0]] for node in mixed.graph.node}
    assert (by_op["Conv"], by_op["Relu"], by_op["Gemm"]) == (FLOAT16, FLOAT16, BFLOAT16)
    assert census(tmp_path / "o.onnx")["loads"]


def test_a_type_that_a_node_cannot_have_is_refused_and_one_that_is_unsafe_is_warned_of(build):
    plan = core.resolve(sample_model("digits_cnn")[0], overrides=[core.Override("op:Conv", "always", dtype="bf16")])
    assert plan.low_types == ("fp16",) and plan.warnings[0].code == "override_refused"
    assert "--opset 22" in plan.refusal(plan.select("op:Conv")[0], "bf16")
    model = build("g (float[6,32] x) => (float[6,32] y) { y = MatMul(x, w) }", w=W * 1e6)
    unsafe = core.resolve(model, dtype="bf16", overrides=[core.Override("y", "always", dtype="fp16")])
    assert unsafe.warnings[0].startswith("Against a guard, fp16 is used for 'y'")
    with pytest.raises(core.InputError, match="Only an `always` override"):
        core.Override("y", "never", dtype="bf16")


def test_blame_offers_the_other_type_where_it_has_a_kernel(build, on_cuda):
    model, inputs = sample_model("overflow_transformer")
    plan = core.resolve(model, overrides=overrides(always="op:MatMul"), repair="off")
    cause = core.blame(plan, inputs, device="cpu").nodes[0]
    fixed = plan.override(*cause.other_type_fix)
    assert cause.id == CULPRIT and fixed.nodes[CULPRIT].precision == "bf16"
    assert core.compare(fixed, inputs, device="cpu").error < 1e-2 and on_cuda(fixed)

    model = build("g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Conv(x, w) }", w=normal(2, 2, 1, 1))
    inputs = core.load_inputs(model, {"x": normal(1, 2, 4, 4, scale=1e5)})
    offers = [core.blame(core.resolve(model, opset=opset), inputs, device="cpu").nodes[0] for opset in (None, 22)]
    assert [bool(cause.other_type_fix) for cause in offers] == [False, True]


def optimised(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Counter((node.domain, node.op_type) for node in onnx.load(tmp_path / "optimised.onnx").graph.node)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_for_a_cpu_the_file_halves_and_the_same_kernels_run(dtype, tmp_path):
    model, inputs = sample_model("digits_cnn")
    plan = core.resolve(model, target="cpu", dtype=dtype)
    written, summary = core.convert(replayed(plan), tmp_path / "o.onnx"), core.summarise(plan)
    assert low(plan) == set() and plan.warnings == () and summary.kernels is None
    assert (
        written.size_bytes == pytest.approx(summary.size_bytes, rel=0.01)
        and written.size_bytes < 0.53 * model.size_bytes
    )
    assert optimised(written.path, tmp_path) == optimised(model.path, tmp_path)
    (found,), (expected,) = (session(path).run(None, inputs[0]) for path in (written.path, model.path))
    result = core.compare(plan, inputs)
    assert result.notes == () and result.error > 0
    assert result.error == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), rel=0.01)
    assert "stored in" in core.render_report(plan, result)


def test_no_override_lowers_a_node_for_a_cpu(cli, refused):
    command = ["convert", DIGITS / "model.onnx", "-o", "o.onnx", "--target", "cpu"]
    refused("nothing to do", *command, "--weights", "keep")
    outcome = cli(*command, "--always", "op:Conv", "--json")
    assert outcome.json["heavy_low"] == 0 and "The CPU computes in fp32" in outcome.err


def test_only_weights_that_fit_are_stored_low(build):
    body = """a = MatMul(x, w) b = MatMul(a, w) c = MatMul(x, huge) d = MatMul(x, tiny) e = Div(x, divisor)
        m = MatMul(x, counts) l = ReduceMax <axes = [0], keepdims = 0> (m) n = Cast <to = 7> (l)
        k = ConstantOfShape(n) dims = Shape(k) y = Sum(b, c, d, e)"""
    given = {"huge": W * 1e6, "tiny": W / 1e6, "divisor": np.where(normal(32, 32) > 2, 1e-9, 1).astype("f")}
    model = build(f"g (float[32,32] x) => (float[32,32] y, int64[N] dims) {{ {body} }}", w=W, counts=W + 1, **given)
    plan = core.resolve(model, weights="low", overrides=overrides(never="b"))
    stored = {
        tensor.name: tensor.data_type
        for tensor in onnx.load(core.convert(replayed(plan), model.path.with_name("o.onnx")).path).graph.initializer
    }
    assert plan.low_weights == ("w",) and plan.nodes["b"].precision == "fp32"
    assert stored == {"w": FLOAT16} | dict.fromkeys((*given, "counts"), FLOAT)


def test_mending_keeps_the_one_weight_that_matters_in_fp32(build):
    body = "a = MatMul(x, w) y = MatMul(a, cancels)"
    cancels = np.vstack([W[:30], np.float32([[1000.3] * 32, [-1000.1] * 32])])
    w = np.hstack([W[:, :31], W[:, 30:31]])
    plan, inputs = with_ranges(
        build(f"g (float[6,32] x) => (float[6,32] y) {{ {body} }}", w=w, cancels=cancels), {"x": X}, target="cpu"
    )
    result = core.mend(plan, inputs)
    assert result.met and result.before.error > 0.1 and "1 more weight in fp32" in result.message
    assert replayed(core.parse_plan(plan.model, result.plan_json)).low_weights == ("w",)


@pytest.fixture
def decoder(build):
    caches = [f"{layer}.{kind}" for layer in range(3) for kind in ("key", "value")]
    inputs, outputs = (", ".join(f'float[N,32] "{stem}.{name}"' for name in caches) for stem in ("past", "present"))
    body = " ".join(f'"present.{name}" = Concat <axis = 0> ("past.{name}", h)' for name in caches)
    body = f"h = MatMul(x, w) {body} logits = MatMul(h, w)"
    text = f"g (float[6,32] x, {inputs}) => (float[6,32] logits, {outputs}) {{ {body} }}"
    return build(text.replace('[N,32] "present', '[M,32] "present'), w=W)


def test_an_fp16_cache_with_fp32_logits(decoder, cli, tmp_path):
    ports = ["--io", "past.*=low", "--io", "present.*=low"]
    first = cli("convert", decoder.path, "-o", "o.onnx", *ports, "--save-plan", "p.json")
    assert "in fp16: past.*.key ×3, past.*.value ×3, present.*.key ×3, present.*.value ×3." in first.out
    loaded = session(tmp_path / "o.onnx")
    in_fp32 = [port.name for port in (*loaded.get_inputs(), *loaded.get_outputs()) if port.type == "tensor(float)"]
    assert in_fp32 == ["x", "logits"] and "Casts added: 2." in first.out
    for name, same in (("a", ["--plan", "p.json"]), ("b", ["--io", "x=keep", "--io", "low", "--io", "logits=keep"])):
        assert cli("convert", decoder.path, "-o", f"{name}.onnx", *same).status == 0
        assert (tmp_path / f"{name}.onnx").read_bytes() == (tmp_path / "o.onnx").read_bytes()
    compared = cli("compare", decoder.path, *ports, "--device", "cpu")
    assert "present.*.key ×3" in compared.out and "present.0" not in compared.out.partition("\n")[2]


def test_a_name_beats_a_glob_and_a_wrong_port_is_refused(decoder, refused):
    plan = replayed(core.resolve(decoder, io_by_port={"past.0.key": "keep", "past.*": "low"}))
    assert [port for port, precision in plan.ports.items() if precision == "fp16"][:2] == ["past.0.value", "past.1.key"]
    refused("'past.0.key'", "convert", decoder.path, "-o", "o.onnx", "--io", "past.0.keys=low")
    refused("Use keep or low", "convert", decoder.path, "-o", "o.onnx", "--io", "x=fp16")


def test_names_fold_only_where_a_number_is_all_that_differs():
    names = ["logits", "l.0.fc1", "l.1.fc1", "l.0.norm", "12", "13"]
    assert core.fold_names(names) == {
        "logits": ("logits",),
        "l.*.fc1 ×2": ("l.0.fc1", "l.1.fc1"),
        **{name: (name,) for name in names[3:]},
    }


def test_freezing_gives_the_export_of_a_model_that_never_listed_its_weights(cli, tmp_path):
    proto = onnx.load(DIGITS / "model.onnx")
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in proto.graph.initializer
    )
    onnx.save(proto, tmp_path / "old.onnx")
    listed = cli("convert", "old.onnx", "-o", "listed.onnx", "--json")
    assert "--freeze makes them constants" in listed.err and listed.json["size_bytes"] > listed.json["source_bytes"]
    data = ["--inputs", DIGITS / "inputs.npz"]
    assert cli("convert", "old.onnx", "-o", "frozen.onnx", "--freeze", *data, "--save-plan", "p.json").err == ""
    assert cli("convert", "old.onnx", "-o", "replayed.onnx", "--plan", "p.json").status == 0
    assert cli("convert", DIGITS / "model.onnx", "-o", "clean.onnx", *data).status == 0
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in ("frozen", "replayed", "clean")}) == 1
    assert cli("blame", "old.onnx", "--freeze", *data, "--device", "cpu", "--json").json["node_errors"]
