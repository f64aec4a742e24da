"""The bound decides which weights are widened."""

import numpy as np
import pytest

import core
from core.emulate.candidate import Candidate
from core.evaluate.evaluator import Evaluator
from core.metrics.criteria import Criteria
from core.metrics.figures import OutputError
from core.runtime.providers import choose_for
from tests.fuse.tiny import samples, tiny
from tests.helpers import low, normal, without_workers
from tests.integers.models import branches, rows

GAINS = [0.01] * 20
GAINS[4], GAINS[11] = 1.0, 0.5


def planned(model, weights="int4", **options):
    return core.resolve(model, target="cpu", weights=weights, **options)


def wider(plan, narrowest="int4"):
    """The layers that are not of that type."""
    return {node: one.weights for node, one in plan.nodes.items() if "layer" in node and one.weights != narrowest}


@pytest.mark.parametrize(
    ("bound", "expected"),
    [(0.1, {}), (0.04, {"layer4": "int8"}), (0.01, {"layer4": "int8", "layer11": "int8"})],
)
def test_tune_widens_the_fewest(bound, expected, build):
    model = branches(build, GAINS)
    result = core.tune(planned(model), core.load_inputs(model, rows(2)), bound, device="cpu")
    assert result.met and result.by_size and wider(result.plan) == expected
    assert bound / 3 < result.comparison.error <= bound
    sizes = [point.size_bytes for point in result.frontier]
    assert sizes == sorted(sizes) and sizes == [core.summarise(point.plan).size_bytes for point in result.frontier]
    assert all(point.cost == pytest.approx(point.size_bytes / model.size_bytes, rel=0.02) for point in result.frontier)
    for node in expected:
        assert "widened its weights to int8: in int4 by itself it gives" in result.plan.nodes[node].weights_reason


def test_one_layer_may_stay_in_floats_while_most_are_int4(build):
    model = branches(build, [1.0, *[0.002] * 19])
    result = core.tune(planned(model), core.load_inputs(model, rows(2)), 1e-3, device="cpu")
    assert result.met and wider(result.plan) == {"layer0": "fp16"}


def test_harm_counts_by_the_byte(build):
    """Either layer would do. The large one harms a little more."""
    text = """g (float[B,64] x, float[B,512] z) => (float[B,64] y) {
        [layer_small] a = MatMul(x, small)  [layer_large] b = MatMul(z, large)  y = Add(a, b) }"""
    model = build(text, small=normal(64, 64, scale=0.11), large=normal(512, 64, scale=0.045))
    inputs = core.load_inputs(model, {"x": normal(32, 64), "z": normal(32, 512)})
    assert wider(core.tune(planned(model), inputs, 0.065, device="cpu").plan) == {"layer_small": "int8"}


def test_convert_widens_and_keeps_the_users_choice(build, tmp_path):
    model, forced = branches(build, GAINS), core.Override("layer11", weights="int4")
    options = {"target": "cpu", "weights": "int4", "inputs": rows(2)}
    export = core.convert(model, tmp_path / "o.onnx", max_error=0.04, overrides=[forced], **options)
    assert wider(export.plan) == {"layer4": "int8"} and export.comparison.error < 0.03
    with pytest.raises(core.HalfwiseError, match="left in int4 is there because of the overrides 'layer11'"):
        core.convert(model, tmp_path / "p.onnx", max_error=0.01, overrides=[forced], **options)
    assert not (tmp_path / "p.onnx").exists()


def test_with_no_inputs_and_no_bound_a_ruinous_layer_is_widened(build, tmp_path):
    """A few large weights set the scale of every block, and only the small ones reach the output."""
    weight = normal(64, 64)
    weight[::16] = 300
    text = """g (float[B,64] x) => (float[B,64] y) {
        m = Mul(x, keep)  [layer_odd] h = MatMul(m, odd)  [layer_plain] y = MatMul(h, plain) }"""
    model = build(text, keep=np.float32(np.arange(64) % 16 > 0), odd=weight, plain=normal(64, 64))
    export = core.convert(model, tmp_path / "o.onnx", target="cpu", weights="int4")
    assert wider(export.plan) == {"layer_odd": "fp16"} and export.comparison.error < 0.12


def test_a_bound_decides_the_mix_with_no_inputs_too(build, tmp_path):
    export = core.convert(branches(build, GAINS), tmp_path / "o.onnx", target="cpu", weights="int4", max_error=0.02)
    assert export.comparison.synthetic and wider(export.plan) == {"layer4": "int8", "layer11": "int8"}


def test_a_fault_of_the_compute_type_is_fixed_and_the_weights_stay_narrow(build, tmp_path):
    text = """g (float[B,64] x) => (float[B,64] y) {
        [layer] h = MatMul(x, w)  r = Relu(h)  up = Add(r, offset)  down = Sub(up, offset)  y = Mul(down, two) }"""
    model = build(text, w=normal(64, 64, scale=0.1), offset=np.float32(normal(64) + 3000), two=2.0)
    export = core.convert(model, tmp_path / "o.onnx", weights="int8", inputs=rows(2))
    assert export.plan.integer_weights == {"layer": "int8"} and "up" not in low(export.plan)
    assert export.comparison.error < 0.01


def test_the_holdout_counts(build):
    model = branches(build, GAINS)
    inputs, unseen = (core.load_inputs(model, rows(2, seed=seed)) for seed in (0, 9))
    result = core.tune(planned(model), inputs, 0.01, holdout=unseen, device="cpu")
    assert result.met and 0.003 < result.holdout.error <= 0.01


def test_the_built_in_inputs_take_part_in_the_search(build):
    """Rounding ruins one layer, which is idle unless all features are high at once."""
    weights = {f"w{at}": normal(64, 64, scale=0.001, seed=at) for at in range(20)}
    odd = normal(64, 64)
    odd[::16] = 60
    layers = " ".join(f"[layer{name}] b{name} = MatMul(x, {name})" for name in weights)
    text = f"""g (float[B,64] x) => (float[B,64] y) {{ {layers}
        mean = ReduceMean<axes = [1]>(x)  over = Sub(mean, one)  gate = Relu(over)
        m = Mul(gate, keep)  [layer_odd] h = MatMul(m, odd)  y = Sum(x, h, b{", b".join(weights)}) }}"""
    model = build(text, keep=np.float32(np.arange(64) % 16 > 0), one=1.0, odd=odd, **weights)
    result = core.tune(planned(model), core.load_inputs(model, rows(2)), 0.1, device="cpu")
    assert result.met and wider(result.plan) == {"layer_odd": "int8"} and "disagree" not in result.message
    assert min(point.size_bytes for point in result.frontier if point.passed) == core.summarise(result.plan).size_bytes


def test_packed_layers_are_widened_together():
    model = tiny("llama_optimum")
    inputs = core.load_inputs(model, list(samples(model))[1:3])
    plan = planned(model, fuse=True)
    start = core.compare(plan, inputs, device="cpu").outputs["logits"].error
    result = core.tune(plan, inputs, {"logits": start / 3}, device="cpu")
    types = result.plan.integer_weights
    assert result.met and set(types.values()) == {"int4", "int8"} and not core.find_fusions(result.plan).missed


def test_a_stopped_ranking_resumes_and_workers_give_the_same(build, cache, monkeypatch, tmp_path):
    model = branches(build, GAINS)
    inputs = core.load_inputs(model, rows(2))

    def stop(_, message):
        if "group 9" in message:
            progress.cancel()

    progress = core.Progress(stop)
    stopped = core.tune(planned(model), inputs, 0.01, device="cpu", progress=progress)
    assert stopped.met and set(stopped.plan.integer_weights.values()) == {"int8"} and stopped.stopped == "cancelled"
    resumed = core.tune(planned(model), inputs, 0.01, device="cpu")
    assert resumed.reused >= 10 and len(wider(resumed.plan)) == 2
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "other"))
    with core.Resources(jobs=2):
        assert without_workers(core.tune(planned(model), inputs, 0.01, device="cpu")) == without_workers(resumed)


def test_blame_ranks_the_weights_and_its_fix_widens_them(build):
    model = branches(build, GAINS)
    plan, inputs = planned(model), core.load_inputs(model, rows(1))
    first, second, *_ = core.blame(plan, inputs, device="cpu").nodes
    assert (first.id, second.id) == ("layer4", "layer11") and first.share[1] == pytest.approx(0.8, abs=0.05)
    fixed = plan.override(*first.fix)
    assert wider(fixed) == {"layer4": "int8"}
    assert core.compare(fixed, inputs, device="cpu").error == pytest.approx(first.expected_error, rel=0.1)


@pytest.mark.parametrize(
    ("dtype", "of_tokens", "passing", "failing"),
    [
        ("fp16", True, 4e-3, 6e-3),
        ("int8", True, 9e-3, 0.011),
        ("int4", True, 0.14, 0.16),
        ("int4", False, 0.019, 0.021),
    ],
)
def test_the_default_kl_divergence_of_each_type(dtype, of_tokens, passing, failing):
    def passes(kl):
        output = OutputError(error=0.01, metric="relative_l2", family="logits", of_tokens=of_tokens, figures={"kl": kl})
        return Criteria(core.Bounds(), dtype).applied("logits", output).passed

    assert passes(passing) and not passes(failing)


@pytest.mark.parametrize(
    ("dtype", "on_nonsense", "beside_real", "own", "bound"),
    [
        ("int8", False, False, {}, 0.02),
        ("int8", True, False, {}, 0.1),
        ("int4", True, False, {}, 0.25),
        ("int8", False, True, {}, 0.09),
        ("int4", True, True, {"(kl)": 0.12}, 1.08),
        ("fp16", True, True, {"(kl)": 0.12}, 0.12),
    ],
)
def test_the_kl_divergence_on_made_up_tokens(dtype, on_nonsense, beside_real, own, bound):
    kind = {"family": "logits", "of_tokens": True, "on_nonsense": on_nonsense}
    output = OutputError(error=0.01, metric="relative_l2", figures={"kl": 0.0}, **kind)
    criteria = Criteria(core.Bounds(outputs=own), dtype, made_up=True, gross_only=beside_real)
    assert [check.bound for check in criteria.checks("logits", output)] == [pytest.approx(bound)]


def test_token_ids_with_no_tokenizer_count_as_nonsense():
    model = tiny("llama_optimum")
    made_up, real = (core.load_inputs(model, given) for given in (None, list(samples(model))[:1]))
    runs = (core.compare(planned(model, "int8"), inputs, device="cpu") for inputs in (made_up, real))
    bounds = [next(one.bound for one in run.outputs["logits"].checks if one.figure == "kl") for run in runs]
    assert bounds == [0.1, 0.01]


def test_logits_are_ranked_on_the_sample_with_the_worst_kl_divergence(build):
    """Small logits have the larger relative error, and hardly move a probability."""
    model = build("g (float[B,64] x) => (float[B,64] logits) { logits = MatMul(x, w) }", w=normal(64, 64))
    inputs = core.load_inputs(model, rows(1) + [{"x": normal(1, 64, scale=0.01, seed=seed)} for seed in range(8)])
    evaluator = Evaluator(model, inputs, *choose_for(plan := planned(model), "cpu")[:2])
    assert evaluator.evaluate(Candidate.of_plan(plan), core.Progress()).worst_samples == {"logits": 0}


def test_a_cache_is_left_to_the_logits_but_other_features_are_not():
    moved, criteria = OutputError(error=0.3, metric="relative_l2", family="features"), Criteria(core.Bounds(), "int8")
    assert criteria.applied("present.0.key", moved).passed and not criteria.applied("hidden", moved).passed
    assert not Criteria(core.Bounds(), "fp16").applied("present.0.key", moved).passed


def test_a_long_fix_of_weights_is_shortened(build):
    plan = planned(branches(build, GAINS[:6]))
    long = [core.Override(f"id:layer{at}", weights="int8") for at in range(6)]
    assert core.shorten(plan, long) == (core.Override("op:MatMul", weights="int8"),)
    assert core.shorten(plan, long[1:]) == tuple(long[1:])
    assert core.shorten(plan.override(core.Override("layer*", weights="float")), long) == tuple(long)


def test_a_prefill_and_a_decode_step_are_both_timed(cli, tmp_path):
    model = tiny("llama_optimum")
    (tmp_path / "x").mkdir()
    for at, sample in enumerate(sorted(samples(model), key=lambda one: -one["past_key_values.0.key"].size)):
        np.savez(tmp_path / "x" / f"{at}.npz", **sample)
    flags = "compare", model.path, "--inputs", "x", "--target", "cpu", "--weights", "int8", "--latency"
    latency = cli(*flags, "--json").json["latency"]
    assert latency["on_target"] and latency["decode"]["on_target"] and latency["decode"]["decode"] is None
    assert "samples" not in latency["decode"]["fp32"] and latency["decode"]["fp32"]["median"] > 0
    printed = cli(*flags).out
    assert "Latency of a prefill in ms" in printed and "Latency of a decode step in ms" in printed
