"""A norm whose epsilon is too small for WebGPU's fp16 kernel."""

import json

import numpy as np
import pytest

import core
from tests import patterns
from tests.helpers import low, normal, overrides, with_ranges

NORMS = {
    "one node": "Y = LayerNormalization <epsilon = 1e-12> (X, gain, bias)",
    "with a residual": "Y = com.microsoft.SkipLayerNormalization(X, X, gain, bias)",
    "decomposed": patterns.NORMS["torch LayerNorm"],
    "respelt": patterns.NORMS["LayerNorm squared by Mul"],
}
X = normal(1, 4, 8) * np.float32([[0], [1], [1], [0]])


def normed(build, name, eps=1e-12):
    nodes = f"h = MatMul(x, w) {patterns.spelt(NORMS[name], 'h', 'z')} y = MatMul(z, w)"
    weights = patterns.weights(8) | {"eps": eps}
    return build(f"g (float[1,4,8] x) => (float[1,4,8] y) {{ {nodes} }}", **weights)


def error(plan, inputs, device):
    return core.compare(plan, inputs, device=device, latency=False, profile=False).error


@pytest.mark.gpu
@pytest.mark.usefixtures("webgpu")
@pytest.mark.parametrize("name", NORMS)
def test_a_row_of_zeros_stays_finite_with_the_repair_or_without(name, build):
    plan, inputs = with_ranges(normed(build, name), {"x": X}, target="webgpu")
    held = plan.edit(skip_repairs="raise_epsilon")
    assert "raise_epsilon" in [repair.kind for repair in plan.repairs] and "z" in low(plan) - low(held)
    assert error(plan, inputs, "webgpu") < 5e-3 and error(held, inputs, "webgpu") < 5e-3
    assert core.parse_plan(plan.model, plan.to_json()).digest == plan.digest


def test_emulation_gives_nan_without_the_repair(build):
    plan, inputs = with_ranges(normed(build, "one node"), {"x": X}, target="webgpu", overrides=overrides(always="*"))
    assert error(plan, inputs, "cpu") < 5e-3 and error(plan.edit(repair="off"), inputs, "cpu") == np.inf


def test_a_shared_epsilon_is_raised_for_the_low_norm_alone(build, export):
    first, second = (patterns.spelt(NORMS["decomposed"], *ends) for ends in (("h", "z"), ("k", "y")))
    text = f"g (float[4,8] x) => (float[4,8] y) {{ h = MatMul(x, w) {first} k = MatMul(z, w) {second} }}"
    plan = core.resolve(build(text, **patterns.weights(8) | {"eps": 1e-12}), target="webgpu")
    for colour, expected in (("always", [2.5e-10] * 2), ("never", [2.5e-10, 1e-12])):
        graph = export(plan.override(core.Override("y", colour))).graph
        values = {tensor.name: np.frombuffer(tensor.raw_data, "f") for tensor in graph.initializer if not tensor.dims}
        found = [values[node.input[1]][0] for node in graph.node if node.output[0].endswith("_e")]
        assert found == pytest.approx(expected, abs=0) and ("eps" in values) == (1e-12 in expected)


def test_an_epsilon_that_a_rescaling_made_tiny_is_raised(build):
    text = "g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) y = LayerNormalization(h, gain) }"
    plan, _ = with_ranges(build(text, w=normal(8, 8, scale=1e7), gain=normal(8)), {"x": X[0]}, target="webgpu")
    assert [repair.kind for repair in plan.repairs] == ["rescale", "raise_epsilon"]


def test_other_norms_and_other_targets_are_left_alone(build):
    assert not core.resolve(normed(build, "decomposed", 1e-6), target="webgpu").repairs
    assert not core.resolve(normed(build, "one node"), target="cuda").repairs


def test_a_locked_repair_must_name_norms(build):
    plan = core.resolve(normed(build, "one node"), target="webgpu")
    fields = json.loads(plan.to_json())
    fields["repairs"][0]["nodes"] = ["h"]
    with pytest.raises(core.InputError, match="'h' is not a norm"):
        core.parse_plan(plan.model, json.dumps(fields))
