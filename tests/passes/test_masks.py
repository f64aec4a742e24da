"""A mask's sentinel is saturated where that keeps the result, and only there."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import core
from tests.helpers import low, normal, overrides, session, with_ranges
from tests.patterns import MASKS, NUMBERS, spelt, weights

X = normal(8, 8)
PADDED, EMPTY = np.float32([1] * 5 + [0] * 3), np.zeros(8, "f")


@pytest.fixture
def attention(build):
    def attention(mask, outputs="", width=8, **constants):
        text = f"""g (float[{width},{width}] x, float[{width}] keep) => (float[{width},{width}] y{outputs}) {{
            q = MatMul(x, w) k = Transpose(q) s = MatMul(q, k) {spelt(mask, "s", "p")} y = MatMul(p, x) }}"""
        return build(text, **weights(width) | constants)

    return attention


def error(plan, keep, x=X):
    return core.compare(plan, core.load_inputs(plan.model, {"x": x, "keep": keep}), device="cpu").error


@pytest.mark.parametrize(("dtype", "bound"), [("fp16", 3e-3), ("bf16", 3e-2)])
@pytest.mark.parametrize("name", MASKS)
def test_attention_goes_low_and_a_wholly_masked_row_stays_finite(name, dtype, bound, attention):
    model = attention(MASKS[name])
    for plan in (core.resolve(model, dtype=dtype), with_ranges(model, {"x": X, "keep": PADDED}, dtype=dtype)[0]):
        assert [repair.kind for repair in plan.repairs] == ["saturate_mask"]
        assert low(plan) >= {"s", "p_s", "p", "y"}
        assert error(plan, PADDED) < bound
        # Scores of thousands, and in most rows two sentinels on top of each other.
        assert np.isfinite(error(plan, EMPTY, X * 20))


@pytest.mark.parametrize("sentinel", [NUMBERS["lowest"], -1e9, -1e5, -65504.0, -1e4])
@pytest.mark.parametrize(("dtype", "bound"), [("fp16", 3e-3), ("bf16", 3e-2)])
@pytest.mark.parametrize("name", ["multiplied", "selected and added", "filled", "two added in turn"])
def test_with_inputs_that_hold_a_wholly_masked_row_it_is_close_to_fp32(name, dtype, bound, sentinel, attention):
    model = attention(MASKS[name], lowest=sentinel)
    samples = [{"x": X, "keep": PADDED}, {"x": X, "keep": EMPTY}]
    plan, inputs = with_ranges(model, samples, dtype=dtype)
    assert core.compare(plan, inputs, device="cpu").error < bound
    assert low(plan) >= {"s", "y"}
    # A fused Add and Softmax sums in fp32, where a saturated sentinel does not absorb the scores as in emulation.
    assert (
        name == "filled"
        or dtype == "bf16"
        or sentinel == -1e4
        or (plan.repairs == () and "wholly masked" in plan.nodes["p"].reason)
    )


def test_scores_as_large_as_the_bound_keep_their_mask(attention):
    plan, _ = with_ranges(attention(MASKS["multiplied"]), {"x": X * 60, "keep": PADDED})
    assert plan.repairs == () and "would not hide them" in plan.nodes["p"].reason


@pytest.mark.parametrize(
    ("mask", "outputs"),
    [
        (MASKS["multiplied"], ", float[8,8] p_s"),
        (MASKS["multiplied"].replace("Softmax", "LogSoftmax"), ""),
        (MASKS["multiplied"] + " top = ReduceMin(_m)", ", float[1] top"),
        ("_s = Add(X, lowest) Y = Softmax(_s)", ""),
        ("_s = Mul(X, lowest) Y = Softmax(_s)", ""),
        ("_m = Mul(q, lowest) _s = Add(X, _m) Y = Softmax(_s)", ""),
        ("_n = Sub(keep, one) _m = Mul(_n, lowest) _s = Add(X, _m) Y = Softmax(_s)", ""),
        ("_s = Add(X, ladder) Y = Softmax(_s)", ""),
    ],
)
def test_a_large_constant_whose_size_matters_is_left_alone(mask, outputs, attention):
    plan = core.resolve(attention(mask, outputs, lowest=-1e5, ladder=np.arange(8, dtype="f") * -1e5))
    assert plan.repairs == () and plan.nodes["p_s"].reason_code == "constant_overflow"


@pytest.mark.parametrize("keep", [PADDED * 0.9999, PADDED * 4 - 3])
def test_inputs_can_show_that_a_mask_is_not_of_zeros_and_ones(keep, attention):
    assert with_ranges(attention(MASKS["multiplied"], lowest=-1e6), {"x": X, "keep": keep})[0].repairs == ()


def test_a_large_mask_streams_and_is_saturated_in_the_file(attention, export):
    plan = core.resolve(attention(MASKS["constant"], width=32))
    stored = next(numpy_helper.to_array(tensor) for tensor in export(plan).graph.initializer if tensor.name == "upper")
    np.testing.assert_array_equal(stored, np.triu(np.full((32, 32), -30000, "f2"), 1), strict=True)
    assert error(plan, np.ones(32, "f"), normal(32, 32, scale=0.5)) < 3e-3


def test_a_mask_that_nothing_low_meets_is_not_touched(attention, export):
    plan = core.resolve(attention(MASKS["multiplied"]), overrides=overrides(never="p*"))
    assert plan.repairs == ()
    feeds = {"x": X, "keep": EMPTY}
    np.testing.assert_allclose(
        session(export(plan)).run(None, feeds)[0], session(plan.model.path).run(None, feeds)[0], atol=2e-3
    )


def test_the_plan_records_the_repair_and_the_option_turns_it_off(attention, cli, tmp_path):
    model = attention(MASKS["two added together"]).path
    assert "saturated from 3.4e38 to 15,000" in cli("convert", model, "-o", "a.onnx", "--save-plan", "p.json").out
    (repair,) = json.loads((tmp_path / "p.json").read_text())["repairs"]
    assert (repair["constants"], repair["bound"]) == (["lowest", "upper"], 15000)
    cli("convert", model, "-o", "b.onnx", "--plan", "p.json")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert (
        cli("convert", model, "-o", "c.onnx", "--repair", "off", "--save-plan", "q.json", "--json").json["repairs"]
        == []
    )
    assert cli("convert", model, "-o", "c.onnx", "--plan", "q.json", "--io", "keep", "--json").json["repairs"] == []
    (lowest,) = (tensor for tensor in onnx.load(tmp_path / "c.onnx").graph.initializer if tensor.name == "lowest")
    assert numpy_helper.to_array(lowest) == NUMBERS["lowest"]


def test_blame_does_not_take_a_saturated_mask_for_a_fault(attention):
    plan, inputs = with_ranges(attention(MASKS["multiplied"]), {"x": X, "keep": PADDED})
    found = core.blame(plan, inputs, device="cpu")
    assert {suspect.kind for suspect in found.nodes} == {"rounding"}
    assert max(node.error for node in found.node_errors.values()) < 1e-2
