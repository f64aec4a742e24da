"""What real inputs showed stays with a plan until other real inputs replace it."""

import numpy as np
import pytest

import core
from tests.helpers import low, normal, overrides, sample_model, stored

CULPRIT = "/blocks.2/ffn/down/MatMul"
HARMLESS = overrides(never="/head/MatMul")


@pytest.fixture(scope="module")
def guarded():
    model, inputs = sample_model("overflow_transformer")
    return core.resolve(model, ranges=core.measure_ranges(model, inputs), repair="off"), inputs


@pytest.mark.parametrize("version", [1, 2, 3])
def test_edits_keep_the_guards_through_saving_and_loading(version, guarded):
    plan, inputs = guarded
    edited = core.parse_plan(plan.model, stored(plan, version)).override(*HARMLESS)
    again = core.parse_plan(plan.model, edited.to_json()).edit(overrides=())
    synthetic = core.measure_ranges(plan.model, core.load_inputs(plan.model, core.InputSpec(ranges="0..0")))
    in_bf16 = edited.edit(dtype="bf16")
    assert CULPRIT in low(in_bf16)
    for later in (edited, again, again.edit(ranges=synthetic), in_bf16.edit(dtype="fp16"), again.edit(opset=19)):
        assert later.nodes[CULPRIT].reason_code == "range_overflow"
        assert core.compare(later, inputs, device="cpu", max_error=1e-2).passed


@pytest.fixture
def product(build):
    def product(scale):
        return build("g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=normal(8, 8, scale=scale))

    return product


def ranges(model, x):
    return core.measure_ranges(model, core.load_inputs(model, {"x": x}))


def held(model):
    return core.resolve(model, ranges=ranges(model, normal(4, 8, scale=1e5)), repair="off")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_only_other_real_inputs_replace_the_evidence(version, product):
    model = product(1)
    plan = core.parse_plan(model, stored(held(model), version))
    assert low(plan.edit(ranges=ranges(model, np.ones((0, 8))))) == set()
    assert low(core.parse_plan(model, core.tune(plan, None, 1e-2, device="cpu").plan_json).edit(io="keep")) == set()
    assert low(plan.edit(ranges=ranges(model, normal(4, 8)))) == {"y"}


def test_a_plan_for_other_weights_keeps_its_guards_when_edited(product):
    assert low(core.parse_plan(product(2), held(product(1)).to_json()).edit(io="keep")) == set()


def test_a_plan_for_other_weights_keeps_its_rescaling_when_edited(product):
    model, other, loud = product(1), product(2), normal(4, 8, scale=1e5)
    plan = core.resolve(model, ranges=ranges(model, loud))
    edited = core.parse_plan(other, plan.to_json()).edit(io="keep")
    assert low(edited) == {"y"} and edited.repairs == plan.repairs != () and edited.is_calibrated
    assert core.compare(edited, core.load_inputs(other, {"x": loud}), device="cpu").error < 1e-3


def test_ranges_from_another_checkpoint_are_refused(product):
    with pytest.raises(core.InputError, match="other weights"):
        core.resolve(product(1e4), ranges=ranges(product(1), normal(4, 8)))


def test_a_custom_op_table_outlives_an_edit_to_a_replayed_plan(product):
    model = product(1)
    text = core.resolve(model, op_table={**core.OP_TABLE, "MatMul": "never"}).to_json()
    assert low(core.parse_plan(model, text).edit(io="keep")) == set()
