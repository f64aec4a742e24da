"""What is written for integer weights, on onnxruntime's CPU provider."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import core
from tests.fuse.tiny import NAMES, samples, tiny
from tests.helpers import low, normal, session
from tests.integers.models import IDS, bits_by_node, branches, ops, relative, rows, tied, weight_of

W, X = normal(64, 48, scale=0.1), {"x": normal(5, 64)}


def int8(selector):
    return core.Override(selector, weights="int8")


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize(("weights", "error"), [("int8", 0.0054), ("int4", 0.077)])
@pytest.mark.parametrize(
    ("layer", "stored"),
    [
        ("[layer] p = MatMul(x, w)  y = Add(p, b)", W),
        ("[layer] y = Gemm(x, w, b)", W),
        ("[layer] y = Gemm<transB=1>(x, w, b)", W.T.copy()),
        ("i = Identity(w)  t = Transpose(i)  [layer] y = Gemm(x, t, b)", W.T.copy()),
    ],
)
def test_each_form_of_a_layer_computes_with_its_rounded_weight(layer, stored, weights, error, optimise, build, export):
    model = build(f"g (float[B,64] x) => (float[B,48] y) {{ {layer} }}", w=stored, b=normal(48))
    plan = core.resolve(model, target="cpu", weights=weights)
    proto = export(plan)
    weight, (found,) = weight_of(proto, "layer"), session(proto, optimise).run(None, X)
    assert [node.op_type for node in proto.graph.node] == ["MatMulNBits", "Add"]
    assert relative(weight, W) == pytest.approx(error, rel=0.1)
    assert relative(found, X["x"] @ weight + normal(48)) < 0.01
    assert relative(core.Session(plan).run(None, X)[0], found) < 1e-6
    assert plan.integer_weights == {"layer": weights} and plan.nodes["layer"].weights == weights


def test_only_the_cpu_rounds_a_layers_input(build, export):
    model = build("g (float[B,64] x) => (float[B,48] y) { [layer] y = MatMul(x, w) }", w=W)
    plan = core.resolve(model, weights="int8", overrides=[core.Override("*", "never")])
    exact = X["x"] @ weight_of(export(plan), "layer")
    assert relative(core.Session(plan).run(None, X)[0], exact) < 1e-6
    assert 1e-3 < relative(core.Session(plan.edit(target="cpu", overrides=())).run(None, X)[0], exact) < 1e-2


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize(("twice", "width"), [(True, 64), (False, 64), (True, 96), (False, 32)])
def test_a_tied_table_is_stored_once(twice, width, weights, target, build, export):
    model = tied(build, twice=twice, width=width)
    plan = core.resolve(model, target=target, weights=weights)
    proto = export(plan)
    assert bits_by_node(proto) == dict.fromkeys(("embed", "layer", "head"), int(weights[3]))
    of_the_table = [tensor.data_type for tensor in proto.graph.initializer if tensor.dims[0] == 100]
    assert sorted(of_the_table) == sorted([2, 2, 1 if target == "cpu" else 10])  # Codes, zero points and scales.
    expected = np.tanh(weight_of(proto, "head").T[IDS["ids"]] @ weight_of(proto, "layer")) @ weight_of(proto, "head")
    assert relative(session(proto).run(None, IDS)[0], expected) < 0.02
    assert core.summarise(plan).size_bytes == pytest.approx(proto.ByteSize(), abs=600)


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("width", [32, 64, 96])
def test_a_table_avoids_what_releases_of_onnxruntime_misread(width, weights, build, tmp_path):
    """It has zero points, and their rows fill whole bytes. For CUDA, 1.23 must refuse the file."""
    model = tied(build, twice=False, width=width)
    for target, release in (("cpu", "1.23"), ("cuda", "1.24")):
        written = core.convert(model, tmp_path / "o.onnx", target=target, weights=weights, unchecked=True)
        proto = onnx.load(written.path)
        (lookup,) = (node for node in proto.graph.node if node.name == "embed")
        scales, zero_points = (
            next(one for one in proto.graph.initializer if one.name == name) for name in lookup.input[2:]
        )
        assert scales.dims[1] * int(weights[3]) == zero_points.dims[1] * 8
        assert written.needs_onnxruntime == release and proto.ir_version == (12 if target == "cuda" else 10)


def test_a_table_that_differs_in_one_number_is_not_tied(build, export):
    proto = onnx.load(tied(build, twice=True).path)
    (copy,) = (tensor for tensor in proto.graph.initializer if tensor.name == "copy")
    copy.raw_data = copy.raw_data[:-4] + np.float32(9).tobytes()
    written = export(core.resolve(build(proto), target="cpu", weights="int8"))
    assert weight_of(written, "head")[-1, -1] == pytest.approx(9, rel=0.01)


def test_an_override_on_one_reader_of_a_table_reaches_the_other(build):
    plan = core.resolve(tied(build, twice=True), weights="int4", overrides=[int8("head")])
    assert plan.integer_weights == {"embed": "int8", "layer": "int4", "head": "int8"}
    assert plan.nodes["embed"].weights_reason == "The override 'head' says int8."
    floats = plan.override(core.Override("head", weights="float"), core.Override("head", "never"))
    assert floats.integer_weights == {"layer": "int4"} and len(floats.overrides) == 2 and "head" not in low(floats)


def test_never_is_about_the_weights_only_on_a_cpu(build):
    plan = core.resolve(branches(build, [1, 1]), weights="int4", overrides=[core.Override("layer0", "never")])
    assert plan.nodes["layer0"][1::3] == ("fp32", "int4")
    assert plan.edit(target="cpu").integer_weights == {"layer1": "int4"}


@pytest.mark.parametrize(
    ("body", "weight", "why"),
    [
        ("[n] y = MatMul(x, w)", normal(72, 48), "its rows have 72 numbers, which is no multiple of 16"),
        ("[n] y = MatMul(x, w)", normal(2, 64, 48), "its weight has 3 axes"),
        ("[n] y = MatMul(w, x)", W, "its weight is not the second factor"),
        ("[n] y = Gemm<alpha=2.0>(x, w)", W, "no transA, alpha or beta"),
        ("[n] y = Conv(x, w)", normal(32, 32, 1), "Conv has no kernel for integer weights"),
        ("[n] y = MatMul(x, w)", np.where(W > 0.3, np.inf, W).astype(np.float32), "NaN or Inf"),
        ("[n] p = MatMul(x, w)  [sum] s = ReduceSum(w)  y = Add(p, s)", W, "'sum' needs the same weight in floats"),
    ],
)
def test_a_node_that_cannot_take_it_says_why(body, weight, why, build):
    proto = onnx.load(build(f"g (float[A,B] x) => (float[C,D] y) {{ {body} }}", w=weight).path)
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.ClearField("shape")
    plan = core.resolve(build(proto), weights="int8")
    assert not plan.integer_weights and plan.narrowest == "fp16"
    assert why in plan.refusal("n", "int8") == plan.nodes["n"].weights_reason
    assert plan.warning("no_integer_weights") and why in plan.override(int8("n")).warning("override_refused")


def test_a_glob_is_refused_only_if_it_matches_no_matrix(build):
    model = tied(build, twice=True)
    assert not core.resolve(model, overrides=[int8("*")]).warning("override_refused")
    assert "no fp32 weight matrix" in core.resolve(model, overrides=[int8("op:Tanh")]).warning("override_refused")


def test_the_smallest_matrices_stay_floats_until_an_override_asks(build):
    text = "g (float[B,64] x) => (float[B,16] y, float[B,4096] z) { y = MatMul(x, small) z = MatMul(x, large) }"
    plan = core.resolve(build(text, small=normal(64, 16), large=normal(64, 4096)), target="cpu", weights="int8")
    assert plan.integer_weights == {"z": "int8"} and "smallest" in plan.nodes["y"].weights_reason
    assert plan.override(int8("y")).integer_weights == {"y": "int8", "z": "int8"}


def test_both_branches_of_an_if_share_one_matrix(build, export):
    text = """g (float[B,64] x, bool c) => (float[B,48] y) {
        y = If(c) <then_branch = a () => (float[B,48] p) { [one] p = MatMul(x, w) },
                   else_branch = b () => (float[B,48] r) { [two] q = MatMul(x, w)  r = Neg(q) }> }"""
    plan = core.resolve(build(text, w=W), target="cpu", weights="int8")
    proto = export(plan)
    assert bits_by_node(proto) == {"one": 8, "two": 8} and len(proto.graph.initializer) == 2
    for run in (session(proto).run, core.Session(plan).run):
        assert relative(run(None, X | {"c": np.array(False)})[0], -X["x"] @ W) < 0.015


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_real_exporters_graphs(name, fuse, tmp_path):
    model = tiny(name)
    plan = core.resolve(model, target="cpu", weights="int8", fuse=fuse)
    export, sample = core.convert(plan, tmp_path / "o.onnx", unchecked=True), list(samples(model))[1]
    (expected, *_), (found, *_) = (session(path).run(None, sample) for path in (model.path, export.path))
    assert 1e-4 < relative(found, expected) < 0.05
    assert relative(core.Session(plan).run(None, sample)[0], expected) == pytest.approx(
        relative(found, expected), rel=0.3
    )
    written = onnx.load(export.path)
    floats = (one for one in written.graph.initializer if len(one.dims) == 2 and "scales" not in one.name)
    assert not [
        one.name for one in floats if one.data_type in (1, 10) and one.dims[1] % 16 == 0 and np.prod(one.dims) > 768
    ]
    assert core.summarise(plan).size_bytes == pytest.approx(export.size_bytes, abs=8000)
    assert export.casts == core.summarise(plan).casts


def test_the_fusions_and_the_summary_estimate_the_same_traffic():
    floats, small = (core.resolve(tiny("llama_optimum"), fuse=True, weights=one) for one in ("keep", "int4"))
    assert core.find_fusions(small).traffic_bytes == core.summarise(small).traffic_bytes
    assert core.find_fusions(small).unfused_traffic_bytes < core.find_fusions(floats).unfused_traffic_bytes


def test_packed_layers_part_where_their_types_differ(tmp_path):
    plan = core.resolve(tiny("llama_optimum"), target="cpu", weights="int4", fuse=True)
    parted = plan.override(int8("/model/layers.0/self_attn/v_proj/MatMul"))
    whole, split = (
        core.convert(one, tmp_path / f"{at}.onnx", unchecked=True).path for at, one in enumerate((plan, parted))
    )
    assert ops(split)["MatMulNBits"] == ops(whole)["MatMulNBits"] + 2
    assert "stay 3 products in place of one" in parted.warning("fusion_broken")
    assert list(bits_by_node(onnx.load(split)).values()).count(8) == 1


def test_a_rescaled_table_still_shares_its_codes(build, tmp_path):
    text = """g (int64[B,T] ids) => (float[B,T,100] logits) {
        [embed] e = Gather(table, ids)  n = LayerNormalization(e, gain)  [layer] h = MatMul(n, w)  r = Add(e, h)
        m = LayerNormalization(r, gain)  turned = Transpose(table)  [head] logits = MatMul(m, turned) }"""
    model = build(text, table=normal(100, 64, scale=0.1), w=normal(64, 64, scale=5e3), gain=np.ones(64, np.float32))
    export = core.convert(model, tmp_path / "o.onnx", weights="int8", inputs=IDS)
    assert "rescale" in [repair.kind for repair in export.plan.repairs] and export.comparison.error < 0.015
    proto = onnx.load(export.path)
    assert len([one for one in proto.graph.initializer if one.dims[0] == 100]) == 3
    assert relative(weight_of(proto, "head").T / export.plan.value("table").scale, normal(100, 64, scale=0.1)) < 0.01
    assert export.plan.value("table").scale < 1


def test_a_locked_plan_replays_to_the_same_bytes(build, tmp_path):
    model = tied(build, twice=True)
    plan = core.resolve(model, weights="int4", overrides=[int8("layer")])
    replayed = core.parse_plan(model, plan.to_json())
    first, again = (
        Path(core.convert(one, tmp_path / f"{at}.onnx", unchecked=True).path) for at, one in enumerate((plan, replayed))
    )
    assert first.read_bytes() == again.read_bytes() and replayed.nodes == plan.nodes
    assert replayed.digest == plan.digest != plan.edit(overrides=()).digest
    assert replayed.edit().integer_weights == plan.integer_weights

    fields = json.loads(plan.to_json())
    fields["nodes"]["layer"]["weights"] = None
    assert core.parse_plan(model, json.dumps(fields)).integer_weights == {"embed": "int4", "head": "int4"}
    fields["nodes"]["t"]["weights"] = "int8"
    with pytest.raises(core.InputError, match=r"gives 't' int8 weights, which cannot be\. It has no fp32 weight"):
        core.parse_plan(model, json.dumps(fields))


def test_a_transfer_carries_overrides_of_both_kinds(build):
    both = int8("layer1"), core.Override("layer1", "never")
    plan = core.resolve(branches(build, [1, 1, 1]), weights="int4", overrides=both)
    carried = core.transfer_plan(branches(build, [2, 2, 2]), plan).plan
    assert carried.overrides == both and carried.nodes["layer1"][1::3] == ("fp32", "int8")


def test_a_transfer_lists_a_changed_type_of_weights(build):
    plan = core.resolve(branches(build, [1, 1]), weights="int4")
    transfer = core.transfer_plan(branches(build, [2, 2]), plan)
    (change,) = transfer.changes(transfer.plan.override(int8("layer1")))
    assert (change.id, change.before, change.after) == ("layer1", "fp16 with int4 weights", "fp16 with int8 weights")
    assert not transfer.changes() and "layer1" in change.reason


def test_another_converter_does_not_quantise(build):
    lists = core.node_lists(core.resolve(branches(build, [1, 1]), weights="int4"), "onnxruntime")
    assert "onnxruntime's converter will not quantise the weights of 2 nodes." in lists.warnings


def test_the_floats_of_a_matrix_are_never_all_in_memory(build, tmp_path):
    model = build("g (float[B,2048] x) => (float[B,4096] y) { y = MatMul(x, w) }", w=normal(2048, 4096))
    plan = core.resolve(model, target="cpu", weights="int4")
    tracemalloc.start()
    try:
        core.convert(plan, tmp_path / "o.onnx", unchecked=True)
        assert tracemalloc.get_traced_memory()[1] < model.size_bytes / 2
    finally:
        tracemalloc.stop()


def test_the_command_line(build, cli, refused, tmp_path):
    model = branches(build, [0.1, 0.1, 0.1])
    np.savez(tmp_path / "x.npz", **rows(1)[0])
    flags = "--weights", "int4", "--int8", "layer1", "--float-weights", "layer2", "--inputs", "x.npz"
    done = cli("convert", model.path, "-o", "o.onnx", "--target", "cpu", *flags, "--report", "r.html")
    assert done.status == 0 and bits_by_node(onnx.load("o.onnx")) == {"layer0": 4, "layer1": 8}
    assert "Weights in int8: 1 node, layer1. The override 'layer1' says int8." in done.out
    assert "The override &#39;layer2&#39; says float." in Path("r.html").read_text()
    assert cli("convert", model.path, "-o", "p.onnx", "--int4", "layer*", "--json").json["integers"] == {"int4": 3}
    measured = cli("compare", model.path, "--mixed", "o.onnx", "--target", "cpu", "--inputs", "x.npz", "--json").json
    assert measured["passed"] and measured["dtype"] == "int4"
    refused(
        "TensorRT has no kernels for int8", "convert", model.path, "-o", "q.onnx", "--target", "tensorrt", "--int8", "*"
    )


def test_a_quantised_source_keeps_its_scales_in_fp32_on_a_cpu(build, tmp_path):
    """Behind a Cast, an unoptimised session would give zeros."""
    model = build("g (float[B,512] x) => (float[B,512] y) { y = MatMul(x, w) }", w=normal(512, 512))
    first = core.convert(model, tmp_path / "a.onnx", target="cpu", weights="int4", unchecked=True).path
    again, x = core.convert(first, tmp_path / "b.onnx", target="cpu", unchecked=True).path, {"x": normal(3, 512)}
    assert np.array_equal(session(again, False).run(None, x)[0], session(first).run(None, x)[0])
