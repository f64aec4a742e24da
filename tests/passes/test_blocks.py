"""Wide layers summed in blocks: what is written, what it costs, and how a fix chooses them."""

import json

import numpy as np
import pytest

import core
from core.emulate.segments.caches import caches_for
from core.model.model import graph_of
from tests.helpers import all_nodes, long_sums, low, normal, overrides, session, stored, with_ranges

W, BIAS = normal(4096, 16, scale=1 / 64, seed=1), normal(16, seed=2)
LAYERS = {
    "MatMul": ("float[B,T,4096] x", "y = MatMul(x, w)", (2, 3, 4096)),
    "MatMul and a bias": ("float[B,4096] x", "h = MatMul(x, w) y = Add(h, b)", (5, 4096)),
    "Gemm": ("float[B,4096] x", "y = Gemm <transB = 1> (x, turned, b)", (5, 4096)),
    "a tied weight": ("float[B,4096] x", "t = Transpose(turned) y = MatMul(x, t)", (5, 4096)),
    "a shared weight": ("float[B,4096] x", "h = MatMul(x, w) r = Relu(x) k = MatMul(r, w) y = Add(h, k)", (5, 4096)),
    "a branch": (
        "float[B,4096] x",
        "y = If(yes) <then_branch = a () => (float[B,16] p) { p = MatMul(x, w) },"
        " else_branch = b () => (float[B,16] q) { q = Gemm <transB = 1> (x, turned) }>",
        (5, 4096),
    ),
    "no rows": ("float[B,T,4096] x", "y = MatMul(x, w)", (2, 0, 4096)),
}


def layer(build, name="MatMul", opset=17):
    port, nodes, shape = LAYERS[name]
    weights = {"w": W, "turned": W.T.copy(), "b": BIAS, "yes": np.array(True)}
    used = {key: values for key, values in weights.items() if f"{key})" in nodes or f"{key}," in nodes}
    output = "float[B,T,16]" if len(shape) == 3 else "float[B,16]"
    return build(f"g ({port}) => ({output} y) {{ {nodes} }}", opset, **used), {"x": normal(*shape)}


def ops(proto):
    return [node.op_type for node in all_nodes(proto.graph)]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", LAYERS)
def test_a_wide_layer_is_the_same_layer_in_half_the_bytes(name, opset, build, export):
    model, sample = layer(build, name, opset)
    plan = core.resolve(model, target="webgpu", longest_sum=512)
    (repair,), written = plan.repairs, export(plan)
    assert set(repair.blocks) == {16} and ops(written).count("ReduceSum") == len(repair.nodes)
    assert written.ByteSize() < 0.52 * model.size_bytes
    (found,), (expected,) = (session(one).run(None, sample) for one in (written, model.path))
    np.testing.assert_allclose(found, expected, atol=1e-2, strict=True)
    assert export(core.parse_plan(model, plan.to_json())) == written


@pytest.mark.gpu
@pytest.mark.usefixtures("webgpu")
def test_blocks_cut_the_providers_error_and_keep_the_layers_name(build):
    plan, inputs = with_ranges(layer(build)[0], {"x": normal(2, 32, 4096)}, target="webgpu")
    split, whole = (
        core.compare(one, inputs, device="webgpu", latency=False, profile=True)
        for one in (plan, plan.edit(skip_repairs="sum_in_blocks"))
    )
    assert split.error < whole.error / 3 and 0.7 < split.outputs["y"].emulated_error / split.error < 1.4
    ran = {kernel.op_type: kernel.node_id for kernel in split.profile.mixed.kernels}
    assert ran["MatMul"] == ran["ReduceSum"] == ran["Transpose"] == "y" and split.profile.deviations == ()


def test_only_a_low_layer_on_a_target_that_needs_it_is_split(build, export):
    model, _ = layer(build, "a shared weight")
    plan = core.resolve(model, target="webgpu", overrides=overrides(never="k"))
    assert ops(export(plan)).count("ReduceSum") == 1
    assert not plan.override(*overrides(never="h")).repairs and not plan.edit(target="cuda").repairs
    assert not plan.edit(longest_sum=4096).repairs and plan.edit(longest_sum=4096).digest != plan.digest


def test_the_estimate_counts_the_kernels_that_blocks_add(build):
    text = "g (float[B,T,4096] x) => (float[B,T,16] y) { h = MatMul(x, w) k = MatMul(x, v) y = Mul(h, k) }"
    plan = core.resolve(build(text, w=W, v=-W), target="webgpu")
    split, whole = core.summarise(plan), core.summarise(plan.edit(longest_sum=4096))
    assert split.kernels == whole.kernels + 3 and split.traffic_bytes > whole.traffic_bytes  # One Transpose for both.


def test_with_no_inputs_a_layer_is_held_only_if_it_cannot_be_split(build):
    def plan(terms, **options):
        model = build(f"g (float[4,{terms}] x) => (float[4,8] y) {{ y = MatMul(x, w) }}", w=normal(terms, 8) / 99)
        return core.resolve(model, target="webgpu", **options)

    assert low(plan(8192)) == {"y"}
    assert plan(8191).nodes["y"].reason_code == plan(8192, repair="off").nodes["y"].reason_code == "long_sum"


@pytest.mark.parametrize("blocks", [[7], [1], [0], [], [16, 16]])
def test_a_locked_number_of_blocks_must_fit(blocks, build):
    model, _ = layer(build)
    fields = json.loads(core.resolve(model, target="webgpu").to_json())
    fields["repairs"][0]["blocks"] = blocks
    with pytest.raises(core.InputError, match=r"does not fit the model.*blocks"):
        core.parse_plan(model, json.dumps(fields))


def test_an_older_plan_replays_without_blocks(build, export):
    model, _ = layer(build)
    old = stored(core.resolve(model, target="webgpu", repair="off", overrides=overrides(always="*")), 2)
    assert ops(export(core.parse_plan(model, old))) == ["Cast", "MatMul", "Cast"]


def test_a_fix_and_a_search_shorten_sums_before_they_keep_a_layer_in_fp32(build):
    plan, inputs = with_ranges(long_sums(build), {"h0": normal(4, 2048)}, target="webgpu")
    fixed, tuned = core.mend(plan, inputs, device="cpu"), core.tune(plan, inputs, 6e-3, device="cpu")
    assert not fixed.before.passed and "layers of over 1,024 terms summed in blocks, the error" in fixed.message
    for result in (fixed, tuned):
        assert result.met and len(low(result.plan)) == 3 and result.plan.options.longest_sum == 1024
    assert core.mend(plan, inputs, 2e-2, device="cpu").plan.digest == plan.digest


def test_made_up_inputs_ask_for_blocks_only_at_twice_the_default_bound(build, cli):
    model = long_sums(build)
    given = "convert", model.path, "-o", "o.onnx", "--target", "webgpu"
    assert core.prepare(core.make_plan(model, target="webgpu")).mending.evaluations == 1
    assert "in blocks" not in cli(*given).out
    assert "Each fp16 layer with over 1,024 terms is summed in blocks" in cli(*given, "--max-error", "8e-3").out


def test_a_partly_converted_source_has_one_reference_for_every_target(build, tmp_path):
    model, sample = layer(build, "a shared weight")
    partly = core.convert(model, tmp_path / "mixed.onnx", unchecked=True, overrides=overrides(never="k"))
    mixed = core.open_model(partly.path)
    inputs = core.load_inputs(mixed, sample)
    plans = (core.resolve(mixed, target=target, longest_sum=64) for target in ("webgpu", "cuda"))
    on_webgpu, on_cuda = (core.compare(plan, inputs, device="cpu").error for plan in plans)
    assert on_cuda < 1e-3 and on_webgpu > 4e-3  # The layer that was low already has no blocks.


def test_blame_follows_a_split_layer_at_an_old_opset(build):
    model, sample = layer(build, "MatMul and a bias", 9)
    plan, inputs = with_ranges(model, sample, target="webgpu")
    split, whole = (core.blame(one, inputs, device="cpu") for one in (plan, plan.edit(longest_sum=4096)))
    assert 1e-3 < split.node_errors["h"].error < whole.node_errors["h"].error / 3


def test_a_split_weight_replaces_its_other_forms_in_memory(build):
    plan, inputs = with_ranges(*layer(build), target="webgpu")
    for longest in (4096, 2048, 128):
        assert core.compare(plan.edit(longest_sum=longest), inputs, device="cpu").error < 2e-2
        assert caches_for(graph_of(plan.model).weights).weight_bytes == W.nbytes / 2
