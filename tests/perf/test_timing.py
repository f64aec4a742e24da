"""The device path, run for real on the CPU provider, and its statistics on recorded times. No test times anything."""

import weakref

import numpy as np
import onnxruntime
import pytest

import core
from core.emulate.candidate import Candidate
from core.emulate.reference import cached_reference
from core.evaluate.evaluator import Evaluator
from core.model.model import graph_of
from core.perf import profiler, timing
from core.perf.fences import with_waits
from core.perf.profile import deviations
from core.perf.statistics import speedup, summarise_times, without_drift
from core.runtime import devices
from core.runtime.devices.backend import CUDA, Backend
from core.system import sessions
from tests.helpers import low, normal, overrides, sample_model
from tests.patterns import ACTIVATIONS, NORMS, spelt, weights


def recorded(seed, ratio):
    """Rounds with what real times have: a drift that both models see, jitter, and a few long stalls."""
    chance = np.random.default_rng(seed)
    drift = np.exp(np.cumsum(chance.normal(0, 0.1, (20, 1)), axis=0))

    def times(scale):
        jitter = chance.lognormal(0, 0.05, (20, 40)) * chance.lognormal(0, 0.02, (20, 1))
        return (scale * drift * jitter * np.where(chance.random((20, 40)) < 0.03, 8, 1)).tolist()

    return times(ratio), times(1)


def test_a_model_against_itself_is_no_difference():
    assert [speedup(*without_drift(*recorded(seed, 1)))[2] for seed in range(40)].count("no difference") >= 39


@pytest.mark.parametrize(("ratio", "verdict"), [(1.8, "faster"), (1.1, "faster"), (0.7, "slower")])
def test_a_known_ratio_is_recovered(ratio, verdict):
    results = [speedup(*without_drift(*recorded(seed, ratio))) for seed in range(40)]
    assert all(found == pytest.approx(ratio, rel=0.03) and said == verdict for found, _, said in results)
    assert sum(least <= ratio <= most for _, (least, most), _ in results) >= 35


def test_the_speed_up_is_the_ratio_of_the_medians_that_are_shown():
    for seed in range(10):
        ours, theirs = without_drift(*recorded(seed, 1.3))
        shown = summarise_times(ours, [1]).median / summarise_times(theirs, [1]).median
        assert speedup(ours, theirs)[0] == pytest.approx(shown, rel=1e-9)


def test_percentiles():
    times = summarise_times([range(501), range(501, 1001)], [3, 9, 4])
    assert (times.median, times.p90, times.p99, times.end_to_end, len(times.samples)) == (500, 900, 990, 4, 500)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    """No caller can shorten a timing."""
    monkeypatch.setattr(timing, "_CPU_SECONDS", 0.02)
    monkeypatch.setattr(timing, "_WARM_UP_SECONDS", 0)


def test_latency_profile_and_placement_on_the_cpu():
    model, inputs = sample_model("multi_head")
    plan = core.resolve(model, io="low")
    result = core.compare(plan, inputs, device="cpu", latency=True, profile=True)
    latency, profile = result.latency, result.profile
    assert (latency.device, latency.on_gpu, latency.alternated, result.emulated) == ("CPU", False, True, True)
    assert 0 < latency.mixed.median <= latency.mixed.p90 <= latency.mixed.p99 and latency.mixed.end_to_end > 0
    assert any("says nothing about a GPU" in note for note in result.notes)
    assert profile.fp32.cast_share == 0 < profile.mixed.cast_share < 1
    assert sum(profile.mixed.by_op.values()) == pytest.approx(sum(kernel.ms for kernel in profile.mixed.kernels))
    assert set(profile.fp32.by_node) <= set(plan.nodes)
    assert len(profile.fp32.by_node) >= core.summarise(plan).heavy
    # The CPU provider computes an fp16 layer in fp32, which the placement check must report.
    assert profile.deviations
    assert all(
        (item.kind, item.planned, item.actual) == ("type", "fp16", "fp32") and item.node_id in low(plan)
        for item in profile.deviations
    )


def test_a_float_node_on_the_cpu_is_reported_and_shape_arithmetic_is_not(build):
    model = build("g (float[N,8] x) => (float[N,8] y, int64[2] n) { y = Relu(x) s = Shape(x) n = Neg(s) }")
    with Candidate.of_model(model).deploy() as deployed:
        events = profiler.record(deployed, {"x": normal(4, 8)}, Backend())
    planned = {node: decision.precision for node, decision in core.resolve(model).nodes.items()}
    assert deviations(graph_of(model), events, planned, Backend()) == []
    (found,) = deviations(graph_of(model), events, planned, Backend("cuda"))
    assert (found.node_id, found.kind, found.planned, found.actual) == ("y", "provider", CUDA, sessions.CPU)


def test_a_conv_that_took_in_its_relu_and_changed_its_layout_keeps_its_time():
    model, inputs = sample_model("digits_cnn")
    plan = core.resolve(model)
    profile, ops = (
        core.compare(plan, inputs, device="cpu", profile=True).profile,
        {n.id: n.op_type for n in plan.graph_nodes},
    )
    for timed in (profile.fp32, profile.mixed):
        kernels = [kernel.node_id for kernel in timed.kernels if kernel.op_type.endswith("Conv")]
        assert sorted(kernels) == sorted(node for node, op in ops.items() if op == "Conv")
        assert "Relu" not in {ops[node] for node in timed.by_node}


def test_a_fused_kernel_whose_name_tells_nothing_is_found_by_its_result(build):
    norm, gelu = spelt(NORMS["torch LayerNorm"], "r", "n"), spelt(ACTIVATIONS["GELU"], "b", "a")
    text = f"""g (float[2,8,8] x) => (float[2,8,8] y) {{
        h = MatMul(x, w) r = Add(h, x) {norm} m = MatMul(n, w) b = Add(m, bias) {gelu} y = MatMul(a, w) }}"""
    profile = core.compare(core.resolve(build(text, **weights(8))), device="cpu", profile=True).profile
    found = {kernel.node_id: kernel.op_type for kernel in profile.fp32.kernels if kernel.op_type != "Reshape"}
    assert found["n"] == "SkipLayerNormalization" and "Gelu" in found["a"] and found.keys() == set("hnmay")


def test_fences_give_each_kernel_its_wait_less_their_own_cost():
    fences = {"a1": ("a", True), "a2": ("a", False), "b1": ("b", True), "b2": ("b", False)}
    spans = [("a", 5), ("a1", 1040), ("a2", 40), ("b", 5), ("b1", 30), ("b2", 40)]
    events = [{"name": f"{name}_kernel_time", "ts": at, "dur": time} for at, (name, time) in enumerate(spans)]
    assert [(event["name"][0], event["dur"]) for event in with_waits(events, fences)] == [("a", 1005), ("b", 5)]


def test_bf16_crosses_the_binding_in_both_directions(build):
    model = build("g (float[4,8] x) => (float[8,4] y) { y = Transpose(x) }")
    plan, inputs = core.resolve(model, dtype="bf16", io="low"), core.load_inputs(model, {"x": normal(4, 8)})
    native = (
        Evaluator(model, inputs, Backend(), native=True).evaluate(Candidate.of_plan(plan), core.Progress()).outputs["y"]
    )
    result = core.compare(plan, inputs, device="cpu", latency=True, profile=True)
    assert native.error == result.error > 1e-3
    assert result.latency.mixed.median > 0 and result.profile.deviations == ()


@pytest.mark.parametrize(
    ("asked", "lead"),
    [(["latency"], "No latency"), (["profile"], "No profile"), (["latency", "profile"], "No latency and no profile")],
)
def test_bf16_arithmetic_has_no_cpu_latency_or_profile_and_says_so(asked, lead):
    model, inputs = sample_model("digits_cnn")
    plan = core.resolve(model, dtype="bf16", opset=22)
    result = core.compare(plan, inputs, device="cpu", **dict.fromkeys(asked, True))
    assert result.latency is result.profile is None
    assert f"{lead}: the CPU provider cannot run bf16 models. Measure on an NVIDIA GPU, or use fp16." in result.notes
    assert result.speed_problem.startswith(lead) and result.speed_problem in result.notes
    assert 0 < result.error < 2e-2


def test_empty_batches_are_not_timed_and_it_says_so(build):
    model = build("g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    plan, inputs = core.resolve(model), core.load_inputs(model, {"x": normal(0, 8)})
    note = "No latency: every sample is an empty batch. Use other inputs."
    assert note in core.compare(plan, inputs, device="cpu", latency=True).notes
    assert note not in core.compare(plan, inputs, device="cpu").notes


def test_a_note_on_memory_holds_no_flag(monkeypatch):
    """A note is plain text, so the workbench could not put its own controls in a flag's place."""

    def exhausted(*_):
        raise core.DeviceError.unforeseen(MemoryError())

    monkeypatch.setattr(onnxruntime.InferenceSession, "io_binding", exhausted)
    model, inputs = sample_model("digits_cnn")
    notes = core.compare(core.resolve(model), inputs, device="cpu", latency=True).notes
    assert notes[0].startswith("No latency: Out of memory. Give a lower memory limit,")


def test_the_whole_gpu_comparison_with_the_cpu_standing_in(monkeypatch):
    """Everything but the provider: real models for the error, emulation beside it, latency and profile by default.

    No stand-in for a driver computes real numbers, so the CPU's backend is patched to pass for a GPU's.
    """
    monkeypatch.setattr(Backend, "on_gpu", True)
    monkeypatch.setattr(Backend, "computes_low", True)
    monkeypatch.setattr(devices, "problem", lambda _: None)
    monkeypatch.setattr(Backend, "providers", lambda *_, **__: [sessions.CPU])
    monkeypatch.setattr(timing, "_GPU_SECONDS", 0.02)
    model, inputs = sample_model("digits_cnn")
    result = core.compare(core.resolve(model), inputs, device="cpu")
    logits = result.outputs["logits"]
    assert not result.emulated and result.latency and result.profile
    assert 0 < logits.error != logits.emulated_error < 2e-3
    tuned = core.tune(
        core.resolve(model, overrides=overrides(never="op:Gemm")), inputs, 0.8 * logits.error, device="cpu"
    )
    assert tuned.met and not tuned.comparison.emulated


def test_models_that_do_not_fit_together_run_one_after_the_other(monkeypatch):
    alive, bind = weakref.WeakSet(), onnxruntime.InferenceSession.io_binding

    def room_for_one(session):
        if alive:
            raise RuntimeError("CUDA failure 2: out of memory")
        alive.add(session)
        return bind(session)

    monkeypatch.setattr(onnxruntime.InferenceSession, "io_binding", room_for_one)
    model, inputs = sample_model("digits_cnn")
    assert core.compare(core.resolve(model), inputs, device="cpu", latency=True).latency.alternated is False


def test_ranking_leaves_out_the_error_that_the_device_gives_fp32_itself(build):
    """TF32 gives fp32 such an error. Here the reference is perturbed by 1e-3 instead."""
    model = build("g (float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    inputs, plan = core.load_inputs(model, {"x": normal(64, 64, seed=1)}), core.resolve(model, io="low")
    candidate, evaluator, quiet = (
        Candidate.of_plan(plan),
        Evaluator(model, inputs, Backend(), native=True),
        core.Progress(),
    )
    own = evaluator.evaluate(candidate, quiet, detailed=True).outputs["y"].error
    cached_reference(model, inputs.digest, Backend())[0]["y"] *= 1 + normal(64, 64, scale=1e-3, seed=2)
    assert evaluator.evaluate(candidate, quiet).outputs["y"].error > 2 * own
    assert next(evaluator.rank([(candidate, quiet)])).outputs["y"].error == pytest.approx(own, rel=0.2)
