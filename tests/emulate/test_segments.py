"""Emulating a segment at a time: the same figures, in less memory, and only from the first change."""

import shutil

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest

import core
from core.data.inputs import digest_of
from core.emulate.candidate import Candidate
from core.emulate.probes import ProbeRequest
from core.emulate.segments import caches, cuts
from core.emulate.segments.emulation import Emulation
from core.model.model import graph_of
from core.runtime.runner import OutOfMemory
from core.targets import CUDA
from tests.helpers import chain, minilm, normal, overrides, parse, sentences, without_workers
from tests.rewrite.test_random_graphs import SAMPLE, random_model, random_overrides


@pytest.fixture
def runs(monkeypatch):
    """The sessions that onnxruntime has run, once for each run."""
    ran, real = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda self, *given: ran.append(self) or real(self, *given)
    )
    return ran


def whole_and_cut(candidate, probes=None):
    """Its emulation with no cut, and with as many as the graph allows."""
    everywhere = cuts.find_cuts(graph_of(candidate.model), most_bytes=-1)
    assert everywhere
    return [Emulation(candidate.model, candidate.proto(False), CUDA, probes, chosen) for chosen in ((), everywhere)]


def samples(count, width=32):
    return [{"v0": normal(4, width, seed=seed)} for seed in range(count)]


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_and_any_plan_give_the_outputs_and_probes_of_a_whole_run(seed, build, runs):
    proto, chance = random_model(seed)
    model = build(proto)
    plan = core.resolve(model, overrides=random_overrides(model, chance), io="low" if seed % 3 else "keep")
    graph, fed = graph_of(model), [(one, digest_of(one)) for one in (SAMPLE, SAMPLE | {"flag": np.array(False)})]
    floats = {name for name in (*graph.inputs, *graph.producer) if graph.is_fp32(name) and name not in graph.constants}
    probes = ProbeRequest(floats, floats, floats, floats, {"x": -1}, floats)

    def results(emulation):
        runs.clear()
        done = list(emulation.over(fed))
        return [one.values | {(probe.kind, probe.value): value for probe, value in one.probed} for one in done], len(
            runs
        )

    # The plan comes second, so that it reuses the values that fp32 left in the cache.
    for arguments in ([Candidate.of_model(model)], [Candidate.of_plan(plan)], [Candidate.of_model(model), probes]):
        (whole, few), (cut, many) = map(results, whole_and_cut(*arguments))
        np.testing.assert_equal(cut, whole)
    assert many > few and len(whole[0]) > len(graph.outputs)


def test_inputs_with_defaults_packed_weights_and_outputs_from_anywhere(build):
    text = """g (float[4,64] x, float[64,64] w, float[2] unread) => (float[4,64] x, float[4,64] a, float[64,64] k,
        float[4,64] y, float[64,64] v) {
        a = MatMul(x, w) k = DequantizeLinear(q, step) b = MatMul(a, k) c = Tanh(b)
        d = MatMul(c, w) y = MatMul(d, v) }"""
    proto = parse(text, 21, w=normal(64, 64, scale=0.1), v=normal(64, 64, scale=0.1, seed=1), step=0.02)
    packed = np.random.default_rng(0).integers(0, 256, 2048, np.uint8).tobytes()
    proto.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [64, 64], packed, raw=True))
    sample = {"x": normal(4, 64), "unread": normal(2)}

    plan = core.resolve(build(proto), overrides=overrides(never="*"))
    whole, cut = (
        [run(sample | more) for more in ({}, {"w": normal(64, 64, seed=2)})]
        for run in whole_and_cut(Candidate.of_plan(plan))
    )
    np.testing.assert_equal(cut, whole)
    np.testing.assert_allclose(cut[0]["y"], onnx.reference.ReferenceEvaluator(proto).run(["y"], sample)[0], atol=1e-5)
    np.testing.assert_equal(core.Session(plan).run(None, sample | {"w": normal(64, 64, seed=2)}), [*cut[1].values()])
    assert not np.allclose(cut[1]["y"], cut[0]["y"])


@pytest.mark.hub
def test_a_real_model_over_the_limit_gives_the_same_figures(cache):
    def measured(memory):
        shutil.rmtree(cache, ignore_errors=True)
        with core.Resources(memory=memory):
            model = core.open_model(minilm())
            inputs = core.load_inputs(model, [sentences(2, 12), sentences(2, 7), sentences(2, 9)])
            ranges = core.measure_ranges(model, inputs)
            result = core.compare(core.resolve(model, ranges=ranges), inputs, device="cpu")
            return (
                without_workers(ranges),
                without_workers(result),
                caches.caches_for(graph_of(model).weights).weight_bytes,
            )

    (*roomy, all_bytes), (*tight, few_bytes) = measured("4GB"), measured("20MB")
    assert tight == roomy and few_bytes <= 8e6 and 45e6 < all_bytes < 46e6  # The fp16 weights alone.


def test_cuts_lie_where_one_value_crosses_and_keep_to_the_weights_allowed(build):
    graph = graph_of(build(chain(40)))
    assert all(node.startswith("m") for node in cuts.find_cuts(graph, 10**9))
    assert len(cuts.find_cuts(graph, 2 * 32 * 32 * 4)) >= 19 > len(cuts.find_cuts(graph, 10**9)) > 5


def test_a_candidate_runs_only_from_its_first_change(build, runs):
    model = build(chain(40))
    plan, inputs = core.resolve(model), core.load_inputs(model, samples(1))
    core.compare(plan, inputs, device="cpu")
    each = len(runs) // 2
    for node, most in (("m39", 1), ("m20", each // 2 + 1)):
        runs.clear()
        edited = plan.override(core.Override(node, "never"))
        error = core.compare(edited, inputs, device="cpu").error
        assert 0 < len(runs) <= most < each
        fresh = core.parse_plan(again := build(chain(40)), edited.to_json())
        assert core.compare(fresh, core.load_inputs(again, samples(1)), device="cpu").error == error
        core.compare(plan, inputs, device="cpu")


def test_a_metric_that_works_in_place_spoils_no_later_run(build):
    def spoiling(fp32, mixed):
        for values in (*fp32[0].values(), *mixed[0].values()):
            values[...] = np.nan
        return 0

    model = build(chain(40, heads=39))
    plan, inputs = core.resolve(model), core.load_inputs(model, samples(1))
    first = core.tune(plan, inputs, 1, device="cpu", metric=spoiling)
    assert first.met and core.compare(plan, inputs, device="cpu").error < 1e-2


def test_weights_that_do_not_fit_are_read_once_for_many_samples(build, monkeypatch):
    model, reads, real = build(chain(16, 256)), [], onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    inputs = core.load_inputs(model, samples(10, 256))
    monkeypatch.setattr(
        onnxruntime.OrtValue, real.__name__, lambda data, code: reads.append(data.tobytes()) or real(data, code)
    )
    with core.Resources(memory="2MB"):
        core.compare_file(model, model.path, inputs, device="cpu")
    first, *_, last = (tensor.raw_data for tensor in onnx.load(model.path).graph.initializer[1:])
    assert (reads.count(first), reads.count(last)) == (2, 4)  # In each of two runs, the first sample goes alone.


def test_random_ops_draw_alike_for_each_sample_and_go_on_drawing_in_a_session(build):
    model = build("g (float[4,32] v0) => (float[4,32] y) { n = RandomNormalLike(v0) y = Add(v0, n) }")
    plan, (one, two) = core.resolve(model, overrides=overrides(always="y")), samples(2)
    errors = [core.compare(plan, core.load_inputs(model, some), device="cpu").error for some in (one, two, [one, two])]
    assert errors[2] == max(errors[:2]) < 1e-3
    session = core.Session(plan)
    assert not np.array_equal(session.run(None, one)[0], session.run(None, one)[0])


def test_what_needs_the_whole_model_is_left_out_over_the_limit(build):
    model = build(chain(16, 256))
    plan, inputs = core.resolve(model), core.load_inputs(model, samples(1, 256))
    with core.Resources(memory="2MB"):
        result, tuned = core.compare(plan, inputs, device="cpu", latency=True), core.tune(plan, inputs, 1, device="cpu")
    assert result.latency is None and "needs about 8.39 MB, and the memory limit is 2 MB" in result.notes[0]
    assert tuned.met and tuned.self_error == {} and "too large to load whole" in tuned.cautions[-1]


@pytest.mark.parametrize(
    ("declared", "shape", "weights", "advised", "not_advised"),
    [
        ("N,8", (1, 8), 0, "Free some, or use a machine with more.", "batch|shorter|--memory"),
        ("4,8", (4, 8), 0, "Free some", "batch|shorter"),
        ("N,8", (4, 8), 0, "a smaller batch than 4", "shorter"),
        ("N,L", (1, 8), 0, "shorter inputs", "batch"),
        ("N,8", (1, 8), 1, "a --memory below 3 GB", "batch|shorter"),
    ],
)
def test_out_of_memory_advises_only_what_would_help(declared, shape, weights, advised, not_advised, build):
    text = f"""g (float[{declared}] x) => (float[{declared}] y) {{
        z = ConstantOfShape(huge) s = ReduceSum(z) t = ReduceSum <keepdims = 0> (w) y = Sum(x, s, t) }}"""
    model = build(text, huge=np.int64([2**50]), w=np.zeros(17_000_000 if weights else 512, np.float32))
    inputs = core.load_inputs(model, {"x": normal(*shape)})
    for work in (lambda: core.measure_ranges(model, inputs), lambda: core.compare(core.resolve(model), inputs)):
        with core.Resources(memory="3GB"), pytest.raises(OutOfMemory, match=f"^Out of memory.*{advised}") as caught:
            work()
        assert not any(word in str(caught.value) for word in not_advised.split("|"))


@pytest.mark.parametrize(("typed", "size"), [("8GB", 8e9), (" 1.5 gib", 1.5 * 2**30), ("512M", 512e6), (2**30, 2**30)])
def test_memory_is_read_as_people_write_it(typed, size):
    assert core.Resources(memory=typed).memory == size


@pytest.mark.parametrize("typed", ["8", "lots", "-1GB", "1,5GB", "0", "8 GB each", "1e999"])
def test_an_amount_of_memory_that_cannot_be_meant(typed, build, refused):
    refused("is not an amount of memory", "compare", build(chain(1)).path, f"--memory={typed}")
