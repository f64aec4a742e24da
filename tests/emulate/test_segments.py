"""Emulating a segment at a time: the same figures, in less memory, and only from the first change."""

import itertools
import shutil

import numpy as np
import onnx
import onnx.reference
import pytest

import core
from core.emulate import segments
from core.emulate.segments import caches, cuts
from core.emulate.segments.segment import Segment
from core.model.model import graph_of
from core.model.weights import Weights
from core.runtime.runner import OutOfMemory
from tests.helpers import chain, minilm, normal, overrides, parse, sentences, without_workers
from tests.rewrite.test_random_graphs import SAMPLE, random_model, random_overrides


@pytest.fixture
def whole_and_cut(monkeypatch, cache):
    """Calls a function with no cut, and again with as many as the graph allows."""

    def both(work):
        monkeypatch.setattr(segments, "find_cuts", lambda *_: frozenset())
        whole = work()
        shutil.rmtree(cache, ignore_errors=True)
        monkeypatch.setattr(cuts, "_LONGEST", 1)
        monkeypatch.setattr(segments, "find_cuts", lambda *arguments: cuts.find_cuts(*arguments))
        return whole, work()

    return both


@pytest.fixture
def runs(monkeypatch):
    """What each segment that ran gave."""
    ran, real = [], Segment.run
    monkeypatch.setattr(Segment, "run", lambda self, *given: ran.append(self.gives) or real(self, *given))
    return ran


def samples(count, width=32):
    return [{"v0": normal(4, width, seed=seed)} for seed in range(count)]


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_and_any_plan_give_the_figures_of_a_whole_run(seed, build, whole_and_cut, runs):
    proto, chance = random_model(seed)
    chosen, counts = random_overrides(build(proto), chance), []

    def measured():
        model, before = build(proto), len(runs)
        inputs = core.load_inputs(model, [SAMPLE, SAMPLE | {"flag": np.array(False)}])
        ranges = core.measure_ranges(model, inputs)
        plan = core.resolve(model, overrides=chosen, io="low" if seed % 3 else "keep", ranges=ranges)
        found = without_workers(ranges), without_workers(core.compare(plan, inputs, device="cpu"))
        counts.append(len(runs) - before)
        return found

    whole, cut = whole_and_cut(measured)
    assert cut == whole and counts[1] > counts[0]


def test_inputs_with_defaults_packed_weights_and_outputs_from_anywhere(build, whole_and_cut):
    text = """g (float[4,64] x, float[64,64] w, float[2] unread) => (float[4,64] x, float[4,64] a, float[64,64] k,
        float[4,64] y, float[64,64] v) {
        a = MatMul(x, w) k = DequantizeLinear(q, step) b = MatMul(a, k) c = Tanh(b)
        d = MatMul(c, w) y = MatMul(d, v) }"""
    proto = parse(text, 21, w=normal(64, 64, scale=0.1), v=normal(64, 64, scale=0.1, seed=1), step=0.02)
    packed = np.random.default_rng(0).integers(0, 256, 2048, np.uint8).tobytes()
    proto.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [64, 64], packed, raw=True))
    sample = {"x": normal(4, 64), "unread": normal(2)}

    def measured():
        plan = core.resolve(build(proto), overrides=overrides(never="*"))
        return [core.Session(plan).run(None, sample | more) for more in ({}, {"w": normal(64, 64, seed=2)})]

    whole, cut = whole_and_cut(measured)
    expected = onnx.reference.ReferenceEvaluator(proto).run(None, sample)
    for ours, theirs in zip(itertools.chain(*cut), itertools.chain(*whole), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(cut[0][3], expected[3], atol=1e-5)
    assert not np.allclose(cut[1][3], cut[0][3])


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
                caches.held_for(graph_of(model).weights).weight_bytes,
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
    model, reads, real = build(chain(16, 256)), [], Weights.raw
    inputs = core.load_inputs(model, samples(10, 256))
    monkeypatch.setattr(Weights, "raw", lambda self, tensor: reads.append(tensor.name) or real(self, tensor))
    with core.Resources(memory="2MB"):
        core.compare_file(model, model.path, inputs, device="cpu")
    assert (reads.count("w0"), reads.count("w15")) == (2, 4)  # In each of two runs, the first sample goes alone.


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
def test_out_of_memory_advises_only_what_would_help(declared, shape, weights, advised, not_advised, build, monkeypatch):
    monkeypatch.setattr("core.runtime.shortage._NOTABLE_BYTES", 100 if weights else 10**9)
    text = f"""g (float[{declared}] x) => (float[{declared}] y) {{
        z = ConstantOfShape(huge) s = ReduceSum(z) t = ReduceSum <keepdims = 0> (w) y = Sum(x, s, t) }}"""
    model = build(text, huge=np.int64([2**50]), w=normal(512))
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
