"""The device path, run for real on the CPU provider, and its statistics on recorded times. No test times anything."""

import weakref

import numpy as np
import pytest

import core
from core import runtime
from core.measure import profiler, timing
from core.measure.backend import CUDA, Backend
from core.measure.bench import Bench, Candidate
from core.measure.profile import deviations, source_node
from core.measure.runner import Deployed, OutOfMemory, runtime_errors
from core.measure.statistics import speedup, summarise_times
from core.model.model import graph_of
from tests.helpers import low, normal, overrides, sample_model


def recorded(seed, ratio):
    """Rounds with what real times have: a drift that both models see, jitter, and a few long stalls."""
    chance = np.random.default_rng(seed)
    drift = np.exp(np.cumsum(chance.normal(0, 0.1, (20, 1)), axis=0))

    def times(scale):
        jitter = chance.lognormal(0, 0.05, (20, 40)) * chance.lognormal(0, 0.02, (20, 1))
        return (scale * drift * jitter * np.where(chance.random((20, 40)) < 0.03, 8, 1)).tolist()

    return times(ratio), times(1)


def test_a_model_against_itself_is_no_difference():
    assert [speedup(*recorded(seed, 1))[2] for seed in range(40)].count("no difference") >= 39


@pytest.mark.parametrize(("ratio", "verdict"), [(1.8, "faster"), (1.1, "faster"), (0.7, "slower")])
def test_a_known_ratio_is_recovered(ratio, verdict):
    results = [speedup(*recorded(seed, ratio)) for seed in range(40)]
    assert all(found == pytest.approx(ratio, rel=0.03) and said == verdict for found, _, said in results)
    assert sum(least <= ratio <= most for _, (least, most), _ in results) >= 35


def test_percentiles():
    times = summarise_times([range(501), range(501, 1001)], [3, 9, 4])
    assert (times.median, times.p90, times.p99, times.end_to_end, len(times.samples)) == (500, 900, 990, 4, 500)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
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
    # The CPU provider computes an fp16 layer in fp32: just the kind of thing that placement is there to tell.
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
    assert (found.node_id, found.kind, found.planned, found.actual) == ("y", "provider", CUDA, runtime.CPU)


@pytest.mark.parametrize(
    ("kernel", "op", "node"),
    [
        ("/a/Mul/LayerNormFusion/", "LayerNormalization", "/a/Mul"),
        ("fused /a/Mul", "FusedConv", "/a/Mul"),
        ("out_nchwc", "Conv", "/a/Mul"),
        ("out_fp16_cast", "Cast", None),
        ("TRTKernel_graph_0", "TRTKernel", None),
    ],
)
def test_fused_kernels_map_back_where_they_can(kernel, op, node, build):
    assert (
        source_node(graph_of(build('g (float[2] x) => (float[2] out) { ["/a/Mul"] out = Mul(x, x) }')), kernel, op)
        == node
    )


def test_bf16_crosses_the_binding_in_both_directions(build):
    model = build("g (float[4,8] x) => (float[8,4] y) { y = Transpose(x) }")
    plan, inputs = core.resolve(model, dtype="bf16", io="low"), core.load_inputs(model, {"x": normal(4, 8)})
    native = Bench(model, inputs, Backend(), native=True).errors(Candidate.of_plan(plan), core.Progress())["y"]
    result = core.compare(plan, inputs, device="cpu", latency=True, profile=True)
    assert native.error == result.error > 1e-3
    assert result.latency.mixed.median > 0 and result.profile.deviations == ()


def test_bf16_arithmetic_has_no_cpu_latency_and_says_so():
    model, inputs = sample_model("digits_cnn")
    result = core.compare(core.resolve(model, dtype="bf16", opset=22), inputs, device="cpu", latency=True)
    assert result.latency is None and "No latency: the CPU provider cannot run bf16 models." in result.notes
    assert 0 < result.error < 2e-2


def test_the_whole_gpu_comparison_with_the_cpu_standing_in(monkeypatch):
    """Everything but the provider: real models for the error, emulation beside it, latency and profile by default."""
    monkeypatch.setattr(Backend, "on_gpu", True)
    monkeypatch.setattr(Backend, "without_tensorrt", Backend())
    monkeypatch.setattr(Backend, "memory", ("cpu", 0))
    monkeypatch.setattr(Backend, "providers", lambda *_, **__: [runtime.CPU])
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
    alive, real = weakref.WeakSet(), Deployed.open

    def room_for_one(self, *arguments, **options):
        with runtime_errors("load the model"):
            if alive:
                raise RuntimeError("CUDA failure 2: out of memory")
        alive.add(opened := real(self, *arguments, **options))
        return opened

    monkeypatch.setattr(Deployed, "open", room_for_one)
    model, inputs = sample_model("digits_cnn")
    assert core.compare(core.resolve(model), inputs, device="cpu", latency=True).latency.alternated is False


def test_out_of_memory_is_a_message(build):
    model = build("g (int64[1] n) => (float y) { z = ConstantOfShape(n) y = ReduceSum <keepdims = 0> (z) }")
    with pytest.raises(OutOfMemory, match="smaller batch"):
        core.compare(core.resolve(model), core.load_inputs(model, {"n": np.int64([2**50])}), device="cpu")
