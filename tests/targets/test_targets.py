"""What each target decides and says, with no device."""

import numpy as np
import pytest

import core
from core.emulate import candidate
from core.model.schemas import find_schema
from core.targets import tensorrt
from tests.helpers import SAMPLES, low, normal, overrides, sample_model, with_ranges

MODEL = SAMPLES / "digits_cnn" / "model.onnx"
W = normal(8, 8)


@pytest.mark.parametrize("options", [("--dtype", "bf16"), ("--bf16", "op:Gemm")])
def test_webgpu_refuses_bf16_at_once(options, refused):
    refused("WebGPU has no bf16", "convert", MODEL, "-o", "o.onnx", "--target", "webgpu", *options)


def test_an_emulated_verdict_names_its_target_and_what_it_misses(cli):
    given = MODEL, "--inputs", MODEL.with_name("inputs.npz")
    written = cli("convert", *given, "-o", "o.onnx", "--target", "webgpu", "--max-error", "1e-2", "--report", "r.html")
    assert written.status == 0 and "emulated on the CPU for WebGPU" in written.out and not written.err
    assert cli("convert", *given, "-o", "t.onnx", "--target", "tensorrt", "--report", "t.html").status == 0
    for name, has_caveat in (("r.html", False), ("t.html", True)):
        with open(name, encoding="utf-8") as report:
            assert ("Passes in emulation only" in report.read()) == has_caveat
    for target, words in (("webgpu", None), ("tensorrt", "may sum in the low type"), ("cuda", None)):
        result = cli("compare", *given, "--mixed", "o.onnx", "--target", target, "--device", "cpu", "--json").json
        assert result["target"] == target and [words in note for note in result["notes"]] == [True] * bool(words)


def test_a_saved_run_whose_emulation_summed_in_fp32_keeps_its_caveat():
    model, inputs = sample_model("multi_head")
    run = core.compare(core.resolve(model, target="webgpu"), inputs, device="cpu")
    note = "Emulation is too hopeful for WebGPU, whose kernels sum in fp16: its error is often several times this."
    saved = core.Comparison.model_validate_json(run.model_copy(update={"notes": (note,)}).model_dump_json())
    assert (run.standing, saved.standing, saved.caveat) == ("passes", "emulation_only", note)


@pytest.mark.parametrize("target", ["tensorrt", "webgpu"])
def test_the_target_is_locked_with_the_plan(target):
    model, _ = sample_model("multi_head")
    plan = core.resolve(model, target=target)
    replayed = core.parse_plan(model, plan.to_json())
    assert (replayed.target, replayed.digest) == (target, plan.digest) and plan.digest != core.resolve(model).digest
    assert not any("accumulates in fp32" in decision.reason for decision in plan.nodes.values())


def test_a_long_sum_is_left_to_the_measurement_where_there_is_data(build):
    model = build("g (float[5000,8] x) => (float[8,8] y) { t = Transpose(x) y = MatMul(t, x) }")
    assert "sums 5,000 terms" in core.resolve(model, target="webgpu").nodes["y"].reason
    plan, inputs = with_ranges(model, {"x": normal(5000, 8) / 9}, target="webgpu")
    assert "y" in low(plan) and not core.compare(plan, inputs, device="cpu").passed
    assert "y" not in low(core.mend(plan, inputs, device="cpu").plan)


def test_a_sum_that_is_not_emulated_is_named_and_limited(build):
    def resolved(terms):
        text = (
            f"g (float[1,4,{terms}] x) => (float[1,4,8] y) {{ y = com.microsoft.Attention <num_heads = 2> (x, w, b) }}"
        )
        model = build(text, w=normal(terms, 24) / 99, b=normal(24))
        return with_ranges(model, {"x": normal(1, 4, terms)}, target="webgpu")

    assert "Attention" in " ".join(core.compare(*resolved(64), device="cpu").notes)
    assert resolved(8192)[0].nodes["y"].reason_code == "long_sum"


@pytest.mark.parametrize(("opset", "is_low"), [(11, False), (13, True)])
def test_an_old_softmax_sums_all_axes_from_its_own(opset, is_low, build):
    text = "g (float[1,4000,8] x) => (float[1,4000,8] y) { h = MatMul(x, w) y = Softmax <axis = 1> (h) }"
    assert ("y" in low(core.resolve(build(text, opset, w=W), target="webgpu"))) == is_low


def unsupported(plan):
    return " ".join(warning for warning in plan.warnings if warning.code.endswith("not_supported"))


@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
def test_tensorrt_takes_the_samples(name):
    plan = core.resolve(sample_model(name)[0], target="tensorrt", dtype="bf16", opset=22)
    summary = core.summarise(plan)
    assert unsupported(plan) == "" and summary.heavy_low == summary.heavy


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        ("y = Det(h)", "1 Det ('y')"),
        ("i = Cast <to = 6> (h) j = BitwiseNot(i) y = Cast <to = 1> (j)", "1 BitwiseNot ('j')"),
        ("i = Cast <to = 5> (h) j = Neg(i) y = Cast <to = 1> (j)", "2 Cast in int16 ('i' first), 1 Neg in int16 ('j')"),
        ("y = com.microsoft.FastGelu(h)", "1 com.microsoft.FastGelu"),
        ("y = custom.Thing(h)", "1 custom.Thing"),
        ("s = SequenceConstruct(h) y = ConcatFromSequence <axis = 0> (s)", "1 SequenceConstruct"),
        ('y = Resize <mode = "cubic"> (h, "", scales)', "1 Resize with mode=cubic"),
        ("y, i = MaxPool <kernel_shape = [2, 2]> (h)", "1 MaxPool with a second output"),
        ("y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (h)", "1 AveragePool with dilations"),
    ],
)
def test_what_tensorrt_does_not_take_is_named(nodes, named, build):
    text = f"g (float[1,1,8,8] x) => (float[] y) {{ h = MatMul(x, w) {nodes} }}"
    plan = core.resolve(build(text, 19, w=W, scales=np.float32([1, 1, 2, 2])), target="tensorrt")
    assert named in unsupported(plan) and "h" in low(plan) and unsupported(plan.edit(target="cuda")) == ""


def test_tensorrt_has_its_own_types(build):
    """Its Mish has no bf16, while CUDA has no MaxPool at opset 22."""
    text = (
        "g (float[1,1,8,8] x) => (float[] y) { h = MatMul(x, w) p = MaxPool <kernel_shape = [2, 2]> (h) y = Mish(p) }"
    )
    plan = core.resolve(build(text, 22, w=W), target="tensorrt", dtype="bf16")
    assert "p" in low(plan) - low(plan.edit(target="cuda"))
    assert "TensorRT has no bf16 kernel for Mish" in plan.nodes["y"].reason


def test_an_opset_that_tensorrt_does_not_take(build):
    plan = core.resolve(build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", 8, w=W), target="tensorrt")
    assert "--opset 9" in unsupported(plan) and unsupported(plan.edit(opset=9)) == ""


def test_tensorrts_table_names_only_real_ops():
    assert [op for op in tensorrt.TYPES if find_schema("", op, 24) is None] == []


@pytest.mark.parametrize("work", ["tune", "mend", "blame"])
def test_a_candidate_that_fails_to_load_costs_one_candidate(work, monkeypatch):
    model, inputs = sample_model("digits_cnn")
    plan, real, refused = core.resolve(model, overrides=overrides(never="op:Gemm")), candidate.Emulation, []
    start = core.compare(plan, inputs, device="cpu").error

    def load(model, proto, *others):
        """Refuses the fourth model after the reference, for real: one of its nodes gets an unknown op."""
        refused.append(len(refused) == 3)
        if refused[-1]:
            proto.graph.node[-1].op_type = "Unknown"
        return real(model, proto, *others)

    monkeypatch.setattr(candidate, "Emulation", load)
    if work == "blame":
        assert any("could not be run" in one.explanation for one in core.blame(plan, inputs, device="cpu").nodes)
    else:
        result = getattr(core, work)(plan, inputs, start * 0.7, device="cpu")
        assert result.met and 0 < result.comparison.error <= start * 0.7
    assert any(refused)
