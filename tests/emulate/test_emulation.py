"""Emulation against arithmetic that really is in the low type, and the figures made from it."""

import math
import tempfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import core
from core.metrics.output_stats import OutputStats
from tests.helpers import normal, overrides, sample_model, session

TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}


def emulated(plan, sample):
    found = []
    inputs = core.load_inputs(plan.model, sample)
    core.compare(plan, inputs, device="cpu", metric=lambda _, mixed: found.extend(mixed) or 0.0)
    return found[0]["y"]


@pytest.mark.parametrize("io", ["keep", "low"])
@pytest.mark.parametrize("dtype", TYPES)
def test_elementwise_ops_match_the_reference_evaluator_bit_for_bit(dtype, io, build, export):
    model = build(
        "g (float[4000] x) => (float[4000] y) { a = Mul(x, w) b = Add(a, x) c = Sub(b, k) y = Div(c, w) }",
        w=normal(4000, seed=1),
        k=0.1,
    )
    plan, x = core.resolve(model, dtype=dtype, io=io, overrides=overrides(always="*")), normal(4000, scale=30)
    (expected,) = ReferenceEvaluator(export(plan)).run(None, {"x": x.astype(TYPES[dtype]) if io == "low" else x})
    np.testing.assert_array_equal(emulated(plan, {"x": x}), expected.astype(np.float32))
    assert (expected.astype(np.float32) != session(model.path).run(None, {"x": x})[0]).mean() > 0.9


@pytest.mark.parametrize("dtype", TYPES)
def test_layers_match_numpy_with_fp32_accumulation(dtype, build):
    first, second, x = normal(64, 64, scale=0.2), normal(64, 32, scale=0.2), normal(16, 64)
    model = build(
        "g (float[16,64] x) => (float[16,32] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }", a=first, b=second
    )

    def rounded(values):
        return values.astype(TYPES[dtype]).astype(np.float32)

    expected = rounded(np.maximum(rounded(rounded(x) @ rounded(first)), 0) @ rounded(second))
    # The order of a sum can tip a rounding.
    assert (emulated(core.resolve(model, dtype=dtype), {"x": x}) == expected).mean() > 0.95


def test_an_overflow_that_the_cpu_provider_hides(build, export):
    plan = core.resolve(
        build("g (float[1] x) => (float[1] y) { s = Mul(x, x) y = Sqrt(s) }"), overrides=overrides(always="*")
    )
    sample = {"x": np.float32([300])}
    with np.errstate(over="ignore"):
        assert emulated(plan, sample) == ReferenceEvaluator(export(plan)).run(None, sample)[0] == np.inf


def test_another_converters_file_is_measured_as_it_would_run(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model, inputs = sample_model("overflow_transformer")
    onnx.save(convert_float_to_float16(onnx.load(model.path), keep_io_types=True), tmp_path / "theirs.onnx")
    result = core.compare_file(model, tmp_path / "theirs.onnx", inputs, device="cpu")
    assert result.outputs["logits"].non_finite > 0
    assert (result.passed, result.emulated, result.latency) == (False, True, None)


def test_a_mistyped_file_is_refused_though_emulation_could_run_it(build):
    text = "g (float[2] x) => (float[2] y) { y = Add(x, w) }"
    with pytest.raises(core.InputError, match="is not a valid model"):
        core.compare_file(build(text, w=normal(2)), build(text, w=np.float16([1, 2])).path, device="cpu")


def test_random_ops_draw_the_same_numbers_in_both_models(build):
    model = build("g (float[64] x) => (float[64] y) { r = RandomNormalLike(x) y = Add(x, r) }")
    inputs = core.load_inputs(model, core.InputSpec(samples=3))
    assert 0 < core.compare(core.resolve(model, overrides=overrides(always="y")), inputs, device="cpu").error < 1e-3


def test_nan_in_fp32_itself_does_not_pass_in_silence(build):
    model = build("g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    result = core.compare(core.resolve(model), core.load_inputs(model, {"x": np.float32([-1, 4])}), device="cpu")
    assert result.notes == ("fp32 itself gives NaN in 'y'. The error leaves those elements out.",)


def stats_of(*pairs):
    figures = OutputStats()
    for expected, found in pairs:
        figures.add(
            *(np.array(values) if not isinstance(values, list | dict) else values for values in (expected, found))
        )
    return figures.result()


def test_error_is_that_of_the_worst_sample():
    result = stats_of(((3.0, 4.0), (3.0, 4.5)), ((30.0, 40.0), (31.0, 40.0)))
    assert (result.error, result.metric, result.max_abs, result.reference_peak) == (
        pytest.approx(0.1),
        "relative_l2",
        1,
        40,
    )
    assert result.snr_db == pytest.approx(20)
    assert result.cosine == pytest.approx(27 / 5 / math.hypot(3, 4.5))


@pytest.mark.parametrize(
    ("expected", "found", "error", "metric"),
    [
        ((0.0, 0.0), (0.3, -0.3), 0.3, "absolute_rms"),
        ((-np.inf, 2.0), (-np.inf, 3.0), 0.5, "relative_l2"),
        ((np.nan, 2.0), (np.nan, 2.0), 0, "relative_l2"),
        ((-np.inf, 2.0), (np.inf, 2.0), math.inf, "relative_l2"),
        ((1.0, 2.0), (1.0, np.nan), math.inf, "relative_l2"),
        ((1.0, 2.0), (1.0, 2.0, 0.0), math.inf, "relative_l2"),
        ((3e38, 3e38), (3e38, 3e38), 0, "relative_l2"),
        ((1, 2, 3, 4), (1, 2, 3, 5), 0.25, "mismatch_share"),
        (("a", "b"), ("a", "c"), 0.5, "mismatch_share"),
        ((), (), 0, "absolute_rms"),
        ([{0: 3.0, 1: 4.0}], [{0: 3.0, 1: 4.5}], 0.1, "relative_l2"),
    ],
)
def test_error_by_kind_of_output(expected, found, error, metric):
    result = stats_of((expected, found))
    assert (result.error, result.metric) == (pytest.approx(error), metric)


def test_top1_is_for_logits_alone():
    model, inputs = sample_model("multi_head")
    outputs = core.compare(core.resolve(model), inputs, device="cpu").outputs
    assert [name for name, output in outputs.items() if output.top1_agreement is not None] == ["logits"]


def test_the_reference_is_computed_once_and_spills_to_disk(build, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plan = core.resolve(build("g (float[4,8] x) => (float[4,2048] y) { y = MatMul(x, w) }", w=normal(8, 2048)))

    def run(seed):
        messages = []
        inputs = core.load_inputs(plan.model, core.InputSpec(seed=seed, samples=3))
        result = core.compare(plan, inputs, device="cpu", progress=core.Progress(lambda _, text: messages.append(text)))
        return result.error, sum("fp32" in text for text in messages)

    with core.Resources(memory="1MB"):  # It leaves room for one sample's outputs.
        first, again, other = run(0), run(0), run(1)
    assert len(list(tmp_path.rglob("*.npy"))) == 4
    assert (first[1], again[1], other[1]) == (3, 0, 3)
    assert 0 < first[0] == again[0] != other[0]
