import itertools
import random
import sys

import numpy as np
import pytest

import core
from core.emulate.candidate import Candidate
from core.evaluate.evaluator import Evaluator
from core.runtime.devices.backend import Backend
from core.search.search import Trial
from core.search.space import SearchSpace
from core.search.tune import fastest
from tests.helpers import SAMPLES, SWEEP_SEEDS, low, normal, overrides, sample_model, with_ranges


def stack(build, seed, layers):
    """Layers of different widths and sensitivities, large enough for Casts to matter."""
    chance, lines, weights, width = random.Random(seed), [], {}, 64
    for at in range(layers):
        after = chance.choice([32, 64, 128, 256])
        weights[f"w{at}"] = normal(width, after, scale=chance.uniform(0.8, 2.5) / width**0.5, seed=seed + at)
        lines.append(
            f"m{at} = MatMul(v{at}, w{at}) v{at + 1} = {chance.choice(['Relu', 'Tanh', 'Erf', 'Softplus'])}(m{at})"
        )
        width = after
    model = build(f"g (float[96,64] v0) => (float[96,{width}] v{layers}) {{ {' '.join(lines)} }}", **weights)
    return with_ranges(model, {"v0": normal(96, 64)})


@pytest.fixture(scope="module")
def transformer():
    model, inputs = sample_model("overflow_transformer")
    return core.resolve(model), inputs


@pytest.mark.sweep
def test_the_search_is_close_to_exhaustive_search(build):
    gaps = []
    for seed in range(6 if SWEEP_SEEDS else 2):
        plan, inputs = stack(build, seed, 4)
        space, evaluator = SearchSpace(plan), Evaluator(plan.model, inputs, Backend())
        assert len(space.free) == 8
        choices = [frozenset(some) for count in range(9) for some in itertools.combinations(space.free, count)]
        (name,) = evaluator.names
        points = [
            (
                evaluator.evaluate(Candidate.of_plan(plan, choice), core.Progress()).outputs[name].error,
                space.cost(choice),
            )
            for choice in choices
        ]
        for share in (0.5, 0.7, 0.9):
            bound = share * points[-1][0]
            result = core.tune(plan, inputs, bound, device="cpu")
            found = core.summarise(core.parse_plan(plan.model, result.plan_json)).cost
            assert result.met and result.comparison.error <= bound
            gaps.append(found / min(cost for error, cost in points if error <= bound) - 1)
    print(f"gap to exhaustive search: mean {np.mean(gaps):.2%}, worst {max(gaps):.2%}, over {len(gaps)} searches")
    assert min(gaps) > -1e-9 and np.mean(gaps) < 0.02 and max(gaps) < 0.1


@pytest.mark.parametrize("layers", [12, 24, 48])
def test_evaluations_grow_no_faster_than_the_heavy_nodes(layers, build):
    plan, inputs = stack(build, 1, layers)
    result = core.tune(plan, inputs, core.compare(plan, inputs, device="cpu").error / 2, device="cpu")
    assert result.met and result.evaluations <= 20 + 3 * layers


@pytest.mark.parametrize("layers", [12, 96])
def test_progress_follows_the_evaluations(layers, build):
    plan, inputs = stack(build, 1, layers)
    seen, bound = [], core.compare(plan, inputs, device="cpu").error / 2
    core.tune(plan, inputs, bound, device="cpu", progress=core.Progress(lambda fraction, _: seen.append(fraction)))
    steps = list(dict.fromkeys(fraction for fraction in seen if fraction > 0.08))
    assert steps == sorted(steps) and steps[-1] > 0.7
    assert 0.35 < steps[len(steps) // 2] < 0.65


def test_the_result_is_an_ordinary_verified_plan(transformer):
    plan, inputs = transformer
    holdout = core.load_inputs(plan.model, SAMPLES / "overflow_transformer" / "inputs_holdout.npz")
    fixed = overrides(always="/head/MatMul", never="/blocks.0/attn/q/MatMul")
    result = core.tune(plan.override(*fixed), inputs, 5e-4, holdout=holdout, device="cpu")
    tuned = core.parse_plan(plan.model, result.plan_json)
    assert result.met and result.stopped == "finished"
    assert core.compare(tuned, inputs, device="cpu").error == result.comparison.error <= 5e-4
    assert core.compare(tuned, holdout, device="cpu").error == result.holdout.error <= 5e-4
    assert (
        list(tuned.overrides[:2]) == fixed
        and "/head/MatMul" in low(tuned)
        and "/blocks.0/attn/q/MatMul" not in low(tuned)
    )
    assert [repair.kind for repair in tuned.repairs] == ["rescale"]
    changed = [decision for decision in tuned.nodes.values() if decision.reason_code == "tuned"]
    assert changed and all(decision.reason.startswith("The search") for decision in changed)
    assert low(tuned.edit(ranges=core.measure_ranges(plan.model, inputs))) == low(tuned)
    assert core.summarise(tuned).heavy_low >= 12

    assert len(result.frontier) >= 3
    assert [point.cost for point in result.frontier] == sorted(point.cost for point in result.frontier)
    for point in result.frontier:
        assert core.compare(core.parse_plan(plan.model, point.plan_json), inputs, device="cpu").error == point.error


def test_a_holdout_that_breaks_the_best_plan_changes_the_choice(build):
    model = build(
        "g (float[64,64] x) => (float[64,64] y) { h = MatMul(x, w) t = Tanh(h) y = MatMul(t, w) }",
        w=normal(64, 64, scale=0.1),
    )
    inputs, holdout = (core.load_inputs(model, {"x": normal(64, 64, scale=scale)}) for scale in (1, 1e5))
    result = core.tune(core.resolve(model), inputs, 1e-2, holdout=holdout, device="cpu")
    assert result.met and "holdout failed" in result.message
    assert "h" not in low(core.parse_plan(model, result.plan_json))


def test_an_island_that_saves_nothing_is_left_in_fp32(build):
    text = "g (float[30000,2] x) => (float[30000,2] y) { a = CumSum(x, axis) m = MatMul(a, w) y = CumSum(m, axis) }"
    plan, inputs = with_ranges(build(text, w=normal(2, 2), axis=np.int64(1)), {"x": normal(30000, 2)})
    assert low(plan) == {"m"}
    assert low(core.parse_plan(plan.model, core.tune(plan, inputs, 1.0, device="cpu").plan_json)) == set()


def test_a_bound_that_the_users_overrides_rule_out(transformer):
    plan, inputs = transformer
    result = core.tune(plan.edit(overrides=overrides(always="op:MatMul"), repair="off"), inputs, 1e-2, device="cpu")
    assert not result.met and "'op:MatMul'" in result.message and "'logits' has NaN or Inf" in result.message


def test_a_bound_below_what_fp32_itself_repeats_to(transformer):
    result = core.tune(*transformer, 1e-9, device="cpu")
    assert result.self_error["logits"] > 1e-9
    assert "every node in fp32" in result.message and "differs from itself" in result.message


def test_stopping_early_gives_the_best_verified_plan(transformer):
    plan, inputs = transformer
    progress = core.Progress(lambda _, message: "group 17" in message and progress.cancel())
    result = core.tune(plan, inputs, 5e-4, device="cpu", progress=progress)
    assert (result.stopped, result.met) == ("cancelled", True)
    assert core.compare(result.plan, inputs, device="cpu").error <= 5e-4 and core.summarise(result.plan).heavy_low > 0


def test_a_search_that_stops_with_nothing_lowered_has_not_met_its_bound(transformer):
    result = core.tune(*transformer, 5e-4, device="cpu", budget=1e-6)
    assert (result.stopped, result.stopped_short, result.met) == ("budget", True, False)
    assert result.message == "The search ran out of time before it had verified any plan in fp16."


def test_an_output_whose_shape_depends_on_rounding(build):
    text = """g (float[64,64] x) => (int64[2,N] y, float[64,64] z) {
        h = MatMul(x, w) g = Greater(h, edge) y = NonZero(g) z = MatMul(x, w) }"""
    x, w = normal(64, 64), normal(64, 64, seed=1)
    rounded = (x.astype("f2").astype("f") @ w.astype("f2").astype("f")).astype("f2")
    at = np.unravel_index(np.argmax(x @ w - rounded), rounded.shape)
    plan, inputs = with_ranges(build(text, w=w, edge=float(rounded[at])), {"x": x})
    assert core.compare(plan, inputs, device="cpu").outputs["y"].shape_changed
    result = core.tune(plan, inputs, 1e-2, device="cpu")
    assert result.met and low(core.parse_plan(plan.model, result.plan_json)) == {"z"}


def test_a_metric_of_the_users(transformer):
    def flipped(fp32, mixed):
        return np.mean([a["logits"].argmax(-1) != b["logits"].argmax(-1) for a, b in zip(fp32, mixed)])

    plan, inputs = transformer
    plan = plan.edit(dtype="bf16")
    assert core.compare(plan, inputs, device="cpu", metric=flipped).outputs["(metric)"].error > 0
    result = core.tune(plan, inputs, 0, metric=flipped, device="cpu")
    assert result.met and result.comparison.outputs["(metric)"].error == 0 < result.comparison.outputs["logits"].error


def test_measured_latency_picks_among_the_finalists(build, monkeypatch):
    """The timings are put in by a patch: only a GPU gives real ones, and not the same ones twice."""
    plan, inputs = stack(build, 0, 2)
    space, evaluator = SearchSpace(plan), Evaluator(plan.model, inputs, Backend())
    finalists = [Trial(choice, None, 0, {}) for choice in (space.free, space.start - {0}, frozenset())]
    real = core.compare(plan, inputs, device="cpu", latency=True).latency
    for recorded, winner in (([1.5, 1.9, 1.0], 1), ([1.5, 1.55, 1.0], 0)):
        times = iter(
            real.model_copy(update={"speedup": value, "interval": (value - 0.1, value + 0.1)}) for value in recorded
        )
        monkeypatch.setattr("core.perf.speed.measure_latency", lambda *_, times=times: next(times))
        assert fastest(space, evaluator, Backend(), finalists) is finalists[winner]


@pytest.fixture
def with_exp(build):
    """Two layers around an Exp, which the op table keeps in fp32. Narrow layers make its Casts count."""

    def with_exp(width, rows):
        port = f"float[{rows},{width}]"
        text = f"g ({port} x) => ({port} y) {{ h = MatMul(x, w) e = Exp(h) y = MatMul(e, w) }}"
        return core.resolve(build(text, w=normal(width, width, scale=0.5 / width**0.5))), (rows, width)

    return with_exp


@pytest.mark.parametrize(
    ("width", "rows", "samples", "lowered"), [(256, 256, 8, True), (256, 256, 1, False), (4096, 16, 8, False)]
)
def test_a_safety_rule_is_given_up_only_for_a_real_saving_on_enough_samples(width, rows, samples, lowered, with_exp):
    plan, shape = with_exp(width, rows)
    inputs = core.load_inputs(plan.model, [{"x": normal(*shape, seed=seed)} for seed in range(samples)])
    result = core.tune(plan, inputs, 1e-2, device="cpu")
    assert result.met and ("e" in low(core.parse_plan(plan.model, result.plan_json))) == lowered
    assert any("one sample and no holdout" in warning for warning in result.warnings) == (samples == 1)


def test_the_search_leaves_the_statistics_of_norms_in_fp32(build):
    text = """g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w) p = Pow(h, two) m = ReduceMean <axes = [-1]> (p)
        a = Add(m, eps) s = Sqrt(a) n = Div(h, s) g = Mul(n, scale) y = MatMul(g, w) }"""
    model = build(text, w=normal(64, 64, scale=0.1), two=2.0, eps=1e-3, scale=normal(64))
    step, prefill = (core.load_inputs(model, {"x": normal(4096, 64, scale=scale)}) for scale in (1, 1000))
    tuned = core.parse_plan(model, core.tune(core.resolve(model), step, 1e-2, device="cpu").plan_json)
    assert "y" in low(tuned) and core.compare(tuned, prefill, device="cpu").error < 1e-2


def test_a_finalist_that_fails_its_verification_gives_way_to_the_next(transformer, monkeypatch):
    """As when the search runs on CUDA and the verification on TensorRT, whose errors are larger.

    With one device the two always agree, so a patch enlarges the verification's errors.
    """
    plan, inputs = transformer
    first = core.tune(plan, inputs, 6e-4, device="cpu")
    verification = sys.modules["core.evaluate.compare"]
    judged = verification.judged

    def harsher(evaluator, found, *rest):
        worse = {
            name: item.model_copy(update={"error": item.error * 1.01 * 6e-4 / first.comparison.error})
            for name, item in found.outputs.items()
        }
        return judged(evaluator, found.model_copy(update={"outputs": worse}), *rest)

    monkeypatch.setattr(verification, "judged", harsher)
    result = core.tune(plan, inputs, 6e-4, device="cpu")
    assert result.met and "failed the final verification" in result.message
    assert result.plan_json != first.plan_json and low(core.parse_plan(plan.model, result.plan_json))
    assert not any(point.passed for point in result.frontier if point.plan_json == first.plan_json)


def test_a_remembered_price_is_that_of_the_types_around_it_now(transformer):
    space, chance = SearchSpace(transformer[0]), random.Random(0)
    groups = [tuple(sorted(space.free)[at : at + 3]) for at in range(0, len(space.free), 3)]
    for _ in range(20):
        assignment = space.assignment(frozenset(chance.sample(sorted(space.free), len(space.free) // 2)))
        for group in groups:
            assert space.change(assignment, group) == pytest.approx(space.costs._change(assignment, group))
