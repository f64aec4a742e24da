import math

import numpy as np
import pytest

import core
from tests.helpers import CASES, chain, normal, overrides, sample_model

W, X = normal(8, 8, scale=0.3), normal(4, 8)


def blamed(model, sample, **selectors):
    plan, inputs = core.resolve(model, overrides=overrides(**selectors)), core.load_inputs(model, sample)
    result = core.blame(plan, inputs, device="cpu")
    return result, core.compare(plan.override(*result.nodes[0].fix), inputs, device="cpu").error


def layers(body):
    return f"g (float[4,8] x) => (float[4,8] y) {{ h = MatMul(x, w) {body} y = MatMul(z, w) }}"


def test_the_cause_is_named_and_not_the_nodes_after_it():
    model, inputs = sample_model("overflow_transformer")
    result, after = blamed(model, inputs[0], always="*")
    first = result.nodes[0]
    assert (first.id, first.kind, first.shares) == ("/blocks.2/ffn/down/MatMul", "overflow", {"logits": 1})
    assert "reaches 317," in first.explanation and "/final_norm/Pow" in first.members
    assert all(suspect.kind == "rounding" for suspect in result.nodes[1:])
    assert after == pytest.approx(first.expected_error, rel=0.1)
    assert [node for node, item in result.node_errors.items() if item.local_error == math.inf] == [first.id]
    assert result.evaluations <= 3 * core.summarise(core.resolve(model)).heavy


def test_an_overflow_that_ends_in_zeros(build):
    body = "[square] p = Pow(h, two) m = ReduceMean <axes = [-1]> (p) r = Sqrt(m) z = Div(h, r)"
    result, after = blamed(build(layers(body), w=W, two=2.0), {"x": X * 1000}, always="square")
    assert result.comparison.outputs["y"].non_finite == 0 and result.comparison.error > 0.9
    assert (result.nodes[0].id, result.nodes[0].kind) == ("square", "overflow")
    assert after < 2e-3


def test_one_overflow_does_not_hide_the_next(build):
    body = "[one] a = Mul(h, c) t = Tanh(a) b = MatMul(t, w) d = Mul(b, c) [two] e = Mul(d, c) z = Div(e, c)"
    result, _ = blamed(build(layers(body), w=W, c=1000.0), {"x": X * 200})
    assert {suspect.id for suspect in result.nodes if suspect.kind == "overflow"} == {"one", "two"}
    assert result.nodes[0].id == "two"  # Tanh makes the other harmless.


def test_past_the_limit_on_faults_the_mildest_are_measured_as_one(build):
    steps = [
        f"[f{at}] p{at} = Sum(t{at}, c, {'large' if at == 69 else 'c'}) t{at + 1} = Tanh(p{at})" for at in range(70)
    ]
    body = f"m = Mul(h, zero) t0 = Add(m, two) {' '.join(steps)} z = Identity(t70)"
    plan = core.resolve(build(layers(body), w=W, c=4e4, large=6e4, zero=0.0, two=2.0), overrides=overrides(always="*"))
    faults = [
        suspect
        for suspect in core.blame(plan, core.load_inputs(plan.model, {"x": X})).nodes
        if suspect.kind == "overflow"
    ]
    assert len(faults) == 64 and ("f69", "t70") in [suspect.members for suspect in faults]
    assert sum("together with 6 more faults" in suspect.explanation for suspect in faults) == 1


def test_underflow(build):
    body = "a = Mul(h, c) [tiny] b = Mul(a, c) d = Div(b, c) z = Div(d, c)"
    result, after = blamed(build(layers(body), w=W, c=1e-4), {"x": X})
    assert (result.nodes[0].id, result.nodes[0].kind) == ("tiny", "underflow")
    assert after < 5e-3


def test_a_nan_from_values_that_are_all_in_range(build):
    body = "a = Add(h, small) [gap] d = Sub(a, h) [ratio] z = Div(d, d)"
    result, after = blamed(build(layers(body), w=W, small=1e-4), {"x": X})
    assert result.nodes[0].kind == "non_finite" and "first appears in 'z'" in result.nodes[0].explanation
    assert "gap" in result.nodes[0].members
    assert after < 2e-3


def test_a_changed_shape(build):
    model = build(
        "g (float[1] x) => (float[N] y) { [scale] a = Mul(x, c) n = Cast <to = 7> (a) y = ConstantOfShape(n) }", c=1.0
    )
    result, after = blamed(model, {"x": np.float32([4099])}, always="scale")
    assert (result.nodes[0].id, result.nodes[0].kind, after) == ("scale", "shape", 0)


def test_a_light_node_behind_a_layer_is_found_inside_its_group(build):
    body = "r = Relu(h) [offset] a = Add(r, c) s = Sub(a, c) z = Tanh(s)"
    result, after = blamed(build(layers(body), w=W, c=500.0), {"x": X})
    assert result.nodes[0].id in ("offset", "s")
    assert result.nodes[0].shares["y"] > 0.99
    assert sum(suspect.shares["y"] for suspect in result.nodes) == pytest.approx(1)
    assert after < 2e-3


@pytest.mark.parametrize(("case", "cause"), [("loop_accumulator", "body_Mul_"), ("old_opset_ir3", "Conv_0")])
def test_inside_a_loop_and_at_an_old_opset(case, cause):
    model = core.open_model(CASES / case / "model.onnx")
    result, _ = blamed(model, CASES / case / "inputs.npz")
    assert result.nodes[0].id.startswith(cause)
    assert result.node_errors


def deep(build, layers, **options):
    model = build(chain(layers, **options))
    return core.resolve(model, overrides=overrides(always="*")), core.load_inputs(model, {"v0": normal(4, 32)})


def test_only_the_stretch_that_holds_the_error_is_split(build):
    result = core.blame(*deep(build, 200, culprit=137), device="cpu")
    first = result.nodes[0]
    assert first.id in ("spoil", "s137") and first.layers == 1 and first.share[1] > 0.5
    assert result.evaluations < 70 and sum(item.layers for item in result.nodes) >= 200
    assert sum(item.shares["v200"] for item in result.nodes) == pytest.approx(1)
    longest = max(result.nodes, key=lambda item: item.layers)
    assert longest.layers >= 12 and f"in a stretch of {len(longest.members)} nodes" in longest.explanation


def test_a_budget_gives_a_coarser_ranking_that_still_covers_every_node(build, cli):
    plan, inputs = deep(build, 40, culprit=20)
    whole, rushed = (core.blame(plan, inputs, device="cpu", budget=budget) for budget in (None, 1e-9))
    assert (whole.stopped, rushed.stopped, rushed.evaluations) == ("finished", "budget", 2)
    assert {node for item in rushed.nodes for node in item.members} == set(plan.nodes)
    assert rushed.nodes[0].error_alone == whole.comparison.error and "time ran out" in rushed.notes[0]
    assert cli("blame", plan.model.path, "--budget", "1e-9", "--json").json["stopped"] == "budget"


@pytest.fixture
def two_heads(build):
    """`rough` loses digits, and `broken` overflows."""
    text = """g (float[4,8] x) => (float[4,8] fine, float[4,8] rough, float[4,8] broken) {
        fine = MatMul(x, w) h = MatMul(x, v) a = Add(h, c) rough = Sub(a, c) b = Mul(x, c) broken = Mul(b, c) }"""
    model = build(text, w=W, v=normal(8, 8, seed=1), c=500.0)
    return core.resolve(model, overrides=overrides(always="*"), repair="off"), core.load_inputs(model, {"x": X})


@pytest.mark.parametrize(
    ("bounds", "output", "counted"),
    [
        (None, "broken", {"fine", "rough", "broken"}),
        ({"broken": None}, "rough", {"fine", "rough"}),
        ({"broken": None, "rough": 1, "fine": 1e-4}, "fine", {"fine", "rough"}),
        ({"broken": None, "rough": None}, "fine", {"fine"}),
    ],
)
def test_the_ranking_heeds_bounds_and_ignored_outputs(bounds, output, counted, two_heads):
    result = core.blame(*two_heads, device="cpu", max_error=bounds)
    assert result.nodes[0].share == (output, pytest.approx(1)) and output in result.nodes[0].members
    assert {item.output for item in result.nodes} == counted == result.nodes[0].shares.keys()


def test_the_fixes_that_are_needed_go_by_each_outputs_own_bound(two_heads):
    plan, inputs = two_heads
    bounds = core.Bounds(outputs={"broken": 1e-2, "rough": 1, "fine": 1e-4})
    needed = core.blame(plan, inputs, device="cpu", max_error=bounds).needed(bounds)
    assert [item.output for item in needed] == ["broken", "fine"]
    fixed = plan.override(*(override for item in needed for override in item.fix))
    assert core.compare(fixed, inputs, device="cpu", max_error=bounds).passed


def test_the_table_names_the_output_of_each_share(two_heads, cli, tmp_path):
    np.savez(tmp_path / "x.npz", x=X)
    arguments = "blame", two_heads[0].model.path, "--inputs", "x.npz", "--always", "*", "--max-error", "broken=ignore"
    table = cli(*arguments).out.partition("causes")[2]
    assert "100% of rough" in table and "100% of fine" in table and "broken" not in table
