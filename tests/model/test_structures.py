"""Graph forms that converters get wrong."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import core
from core import internal
from core.plan.casts.assignment import Assignment
from core.plan.plan import rules_of
from core.rewrite import check
from core.rewrite.export import build as build_mixed
from tests.helpers import (
    CASES,
    FLOAT,
    FLOAT16,
    all_nodes,
    all_types,
    low,
    normal,
    overrides,
    parse,
    session,
    with_ranges,
)
from tests.rewrite.test_random_graphs import random_model

W, X = normal(8, 8, scale=0.3), normal(4, 8)
LAYER = "g (float[N,8] x) => (float[N,8] y) { [mm] h = MatMul(x, w) [act] y = Relu(h) }"


def error(plan, **sample):
    return core.compare(plan, core.load_inputs(plan.model, sample or {"x": X}), device="cpu").error


def test_the_rewrite_is_the_graph_one_would_write(build, export):
    mixed = export(core.resolve(build(LAYER, w=W)))
    assert [(node.op_type, *node.input, *node.output) for node in mixed.graph.node] == [
        ("Cast", "x", "x_fp16"),
        ("MatMul", "x_fp16", "w", "h"),
        ("Relu", "h", "y_fp16"),
        ("Cast", "y_fp16", "y"),
    ]
    np.testing.assert_array_equal(numpy_helper.to_array(mixed.graph.initializer[0]), W.astype(np.float16))


@pytest.mark.parametrize("storage", ["raw", "typed", "constant", "external", "subgraph"])
def test_large_weights_convert_however_they_are_stored(storage, build, export, tmp_path):
    weight = normal(8, 70_000, scale=0.3)  # More than one block.
    proto = parse("g (float[4,8] x) => (float[4,70000] y) { y = MatMul(x, w) }", w=weight)
    (tensor,) = proto.graph.initializer
    if storage == "typed":
        tensor.CopyFrom(onnx.helper.make_tensor("w", FLOAT, weight.shape, weight.ravel()))
    elif storage == "constant":
        proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=proto.graph.initializer.pop()))
    elif storage == "subgraph":
        branch = "(float[4,70000] r) { r = MatMul(x, w) }"
        proto = parse(
            "g (float[4,8] x) => (float[4,70000] y)"
            f"{{ y = If(c) <then_branch = a () => {branch}, else_branch = b () => {branch}> }}",
            c=np.array(True),
        )
        for attribute in proto.graph.node[0].attribute:
            attribute.g.initializer.append(tensor)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=storage == "external", location="m.data")
    plan = core.resolve(core.open_model(tmp_path / "m.onnx"))
    mixed = export(plan)
    held = [item for node in all_nodes(mixed.graph) for item in node.attribute]
    stored = [*mixed.graph.initializer, *(item.t for item in held), *(t for item in held for t in item.g.initializer)]
    found = [numpy_helper.to_array(item) for item in stored if item.data_type == FLOAT16]
    assert found
    for values in found:
        np.testing.assert_array_equal(values, weight.astype(np.float16))
    assert (tmp_path / "export.onnx.data").exists() == (storage == "external")
    assert 0 < error(plan) < 1e-3


def test_a_model_past_protobufs_limit_gets_external_data(build, tmp_path, monkeypatch):

    monkeypatch.setattr("core.rewrite.export.MAX_INLINE_BYTES", 1000)
    written = core.convert(
        core.resolve(build(LAYER.replace("[N,8] y", "[N,512] y"), w=normal(8, 512))), tmp_path / "o.onnx"
    )
    assert written.data_path == str(tmp_path / "o.onnx.data")
    assert session(written.path).run(None, {"x": X})[0].shape == (4, 512)


def test_an_embedding_table_goes_low_even_before_an_fp32_node(build, export):
    model = build(
        "g (int64[N] ids) => (float[N,64] y) { [look] e = Gather(table, ids) y = Exp(e) }", table=normal(100, 64)
    )
    plan = core.resolve(model)
    assert low(plan) == {"look"}
    assert all_types(export(plan))["table"] == FLOAT16


def test_metadata_and_dynamic_axes_survive(build, export):
    proto = parse(LAYER, opset=13, w=W)
    proto.doc_string, proto.graph.doc_string, proto.producer_name, proto.model_version = "model", "graph", "maker", 7
    for owner in (proto, proto.graph, proto.graph.node[0], proto.graph.input[0]):
        owner.metadata_props.add(key="k", value="v")
    for opset in (None, 21):
        mixed = export(core.resolve(build(proto), opset=opset))
        assert (mixed.doc_string, mixed.graph.doc_string, mixed.producer_name, mixed.model_version) == (
            "model",
            "graph",
            "maker",
            7,
        )
        assert mixed.graph.input == proto.graph.input and mixed.graph.output == proto.graph.output
        assert all(owner.metadata_props[0].value == "v" for owner in (mixed, mixed.graph, mixed.graph.node[1]))
        assert mixed.opset_import[0].version == (opset or 13)


def test_ids(build):
    model = build(
        """g (float[4,8] x, bool c) => (float[4,8] y) {
            [one] a = Relu(x)  [twice] b = Relu(a)  [twice] d = Relu(b)  one = Relu(d)
            [pick] e = If(c) <then_branch = t () => (float[4,8] r) { [same] q = Neg(one) [only] r = Neg(q) },
                              else_branch = f () => (float[4,8] r) { [same] q = Abs(one) [one] r = Abs(q) }>
            [first] f = local.F(e)  [second] y = local.F(f)
        }
        <domain: "local", opset_import: ["": 17]> F (p) => (q) { [inner] q = Tanh(p) }"""
    )
    assert list(core.resolve(model).nodes) == [
        *("one", "b", "d", "one_2", "pick", "pick/then_branch/same", "only", "pick/else_branch/same", "pick/one"),
        *("first/inner", "second/inner"),
    ]


def test_nested_functions_with_attributes_and_defaults(build, export):
    model = build(
        """g (float[4,8] x) => (float[4,8] y, float[4,8] z) { h = MatMul(x, w) y, z = local.Outer <slope = 0.5> (h) }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Outer <slope> (a) => (b, d) { c = local.Inner <alpha: float = @slope> (a) b = local.Inner(c) d = Identity(a) }
        <domain: "local", opset_import: ["": 17]>
        Inner <alpha: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }""",
        w=W,
    )
    plan = core.resolve(model)
    product = X @ W
    found = session(export(plan)).run(None, {"x": X})
    np.testing.assert_allclose(found[0], np.where(product > 0, product, product * 0.125), atol=3e-3)
    assert low(plan) == set(plan.nodes)


SCAN = """g (float[4,8] x) => (float[8] last, float[4,8] y) {
    [scan] last, y = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [0],
    body = b (float[8] s, float[8] row) => (float[8] n, float[8] o) {
        [mm] m = MatMul(s, w) [big] g = Mul(row, gain) [sq] q = Mul(g, g) [root] r = Sqrt(q)
        t = Tanh(m) n = Add(t, row) o = Add(n, r)
    }> }"""


@pytest.mark.parametrize("colour", internal.COLOURS)
def test_scan_converts_inside_and_carries_one_type(colour, build, export):
    plan = core.resolve(build(SCAN, w=W, start=normal(8), gain=1.0), overrides=[core.Override("scan", colour)])
    types = all_types(export(plan))
    assert "mm" in low(plan)
    assert types["s"] == (FLOAT16 if colour == "always" else FLOAT)
    assert error(plan) < 3e-3


def test_ranges_reach_into_a_scan(build):
    model = build(SCAN, w=W, start=normal(8), gain=300.0)
    plan, _ = with_ranges(model, {"x": X}, overrides=overrides(always="scan"))
    assert plan.ranges.peak("q") == pytest.approx(np.abs(X * 300).max() ** 2, rel=1e-5)
    assert plan.nodes["sq"].reason_code == plan.nodes["root"].reason_code == "range_overflow"
    assert error(plan) < 3e-3


def test_a_body_may_return_its_constant(build, export):
    model = build(
        """g (float[4,8] x, bool c) => (float[4,8] y) { h = MatMul(x, w)
            [pick] y = If(c) <then_branch = t () => (float[4,8] r) { r = Relu(h) },
            else_branch = f () => (float k) <float k = {2.0}> {}> }""",
        w=W,
    )
    plan = core.resolve(model, overrides=overrides(always="pick"))
    assert session(export(plan)).run(None, {"x": X, "c": np.array(False)})[0] == 2


def test_optionals_stay_fp32(build, export):
    model = build(
        """g (float[4,8] x, optional(float[4,8]) extra) => (float[4,8] y, bool has) {
            [mm] h = MatMul(x, w) [wrap] o = Optional(h) y = OptionalGetElement(o) has = OptionalHasElement(extra) }""",
        w=W,
    )
    plan = core.resolve(model, overrides=overrides(always="*"))
    export(plan)
    assert low(plan) == {"mm"}
    assert "cannot be cast" in plan.nodes["wrap"].reason
    assert error(plan) < 1e-3 and error(plan, x=X, extra=X) < 1e-3


def test_an_initializer_that_is_an_output_keeps_its_name_and_its_values(build, export):
    plan = core.resolve(build("g (float[4,8] x) => (float[4,8] y, float[8,8] w) { y = MatMul(x, w) }", w=W))
    np.testing.assert_array_equal(session(export(plan)).run(["w"], {"x": X})[0], W)
    assert low(plan) == {"y"}


def test_a_sparse_initializer(build, export):
    proto = parse(LAYER)
    values, indices = numpy_helper.from_array(np.float32([2, 3]), "w"), numpy_helper.from_array(np.int64([0, 9]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [8, 8]))
    found = session(export(core.resolve(build(proto)))).run(None, {"x": X})[0]
    np.testing.assert_allclose(found[:, :2], np.maximum(X[:, :2] * [2, 3], 0), rtol=2e-3)


def test_double_stays_double(build, export):
    model = build(
        """g (double[4,8] x) => (double[4,8] y) {
            [wide] a = MatMul(x, d) f = Cast <to = 1> (a) [mm] h = MatMul(f, w) y = Cast <to = 11> (h) }""",
        w=W,
        d=W.astype(np.float64),
    )
    plan = core.resolve(model)
    assert "wide" not in plan.nodes and "mm" in low(plan)
    assert all_types(export(plan))["a"] == onnx.TensorProto.DOUBLE
    assert error(plan) < 1e-3


def test_converting_an_export_again_changes_nothing(build, export, tmp_path):
    once = export(
        core.resolve(build("g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) e = Exp(h) y = MatMul(e, w) }", w=W))
    )
    (tmp_path / "export.onnx").unlink()
    assert export(core.resolve(build(once))).graph.node == once.graph.node


def test_fused_transformer_ops_go_low(build, export):
    model = build(
        """g (float[1,4,8] x) => (float[1,4,8] y) {
            a = com.microsoft.Attention <num_heads = 2> (x, qkv, bias)
            m = com.microsoft.MultiHeadAttention <num_heads = 2> (a, a, a)
            n, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 1e-6> (m, x, gain)
            f = com.microsoft.FastGelu(n)
            y = com.microsoft.SkipLayerNormalization <epsilon = 1e-6> (f, s, gain) }""",
        qkv=normal(8, 24, scale=0.3),
        bias=normal(24),
        gain=normal(8),
    )
    plan = core.resolve(model)
    export(plan)
    assert low(plan) == set("amnfy")
    assert 0 < error(plan, x=X[None]) < 3e-3


def test_an_op_that_nobody_knows_is_left_alone_and_named(build, tmp_path):
    model = build(
        "g (float[4,8] x) => (float[4,8] y) { [mm] h = MatMul(x, w) [odd] u = custom.Odd(h) [after] y = MatMul(u, w) }",
        w=W,
    )
    plan = core.resolve(model, overrides=overrides(always="*"))
    assert low(plan) == {"mm"}
    assert plan.nodes["after"].reason_code == "unknown_type"
    assert sum("Not in the op table" in text and "custom.Odd" in text for text in plan.warnings) == 1
    assert "not load-tested" in core.convert(plan, tmp_path / "o.onnx", unchecked=True).notes[0]


def test_an_op_of_the_runtimes_own_in_the_default_domain(build, tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w)
        y = SimplifiedLayerNormalization <axis = -1, epsilon = 1e-6, stash_type = 1> (h, gain) }"""
    plan = core.resolve(build(text, w=W, gain=normal(8)))
    assert low(plan) == {"h", "y"}
    assert "refuses the source too" in core.convert(plan, tmp_path / "o.onnx").notes[0]
    assert error(plan) < 2e-3


def test_a_chain_far_deeper_than_the_recursion_limit(build, tmp_path):
    chain = " ".join(f"v{at + 1} = Relu(v{at})" for at in range(3000))
    plan = core.resolve(build(f"g (float[4,8] x) => (float[4,8] v3000) {{ v0 = MatMul(x, w) {chain} }}", w=W))
    assert len(low(plan)) == 3001
    assert core.convert(plan, tmp_path / "o.onnx").casts == 2


@pytest.mark.parametrize("opset", [12, 17])
@pytest.mark.parametrize("centred", [True, False], ids=["layer_norm", "rms_norm"])
def test_a_decomposed_norm_loads_with_any_of_its_parts_low(opset, centred, build):
    """onnxruntime fuses these, Casts included, and can mistype the result."""
    centre = "m = ReduceMean <axes = [-1]> (h) c = Sub(h, m)" if centred else "c = Identity(h)"
    model = build(
        f"""g (float[4,8] x) => (float[4,8] y) {{ h = MatMul(x, w) {centre}
            p = Pow(c, two) v = ReduceMean <axes = [-1]> (p)
            e = Add(v, eps) r = Sqrt(e) d = Div(c, r) s = Mul(d, gain) y = Add(s, gain) }}""",
        opset,
        w=W,
        two=2.0,
        eps=1e-5,
        gain=normal(8),
    )
    rules, expected = rules_of(core.resolve(model)), session(model.path).run(None, {"x": X})[0]
    parts = ["h", "mc" if centred else "c", "pver", "d", "s", "y"]
    for chosen in itertools.product([False, True], repeat=len(parts)):
        nodes = {rules.graph.index_of[node] for part in itertools.compress(parts, chosen) for node in part}
        found = session(build_mixed(rules, Assignment.lowering(rules.wiring, nodes)).proto).run(None, {"x": X})[0]
        np.testing.assert_allclose(found, expected, atol=0.02, err_msg=str(chosen))


@pytest.mark.parametrize("seed", range(20))
def test_a_large_graph_is_load_tested_in_slices(seed, build, tmp_path, monkeypatch):
    for name, value in (("_WHOLE_NODES", 0), ("_SLICE_NODES", 3), ("_OVERLAP_NODES", 2)):
        monkeypatch.setattr(check, name, value)
    assert core.convert(core.resolve(build(random_model(seed)[0])), tmp_path / "o.onnx").notes == ()


def test_slices_still_show_a_fusion_that_goes_wrong(tmp_path, monkeypatch):
    for name, value in (("_WHOLE_NODES", 0), ("_SLICE_NODES", 2), ("_OVERLAP_NODES", 10)):
        monkeypatch.setattr(check, name, value)
    monkeypatch.setattr("core.rewrite.export.with_barriers", lambda graph, _: graph)
    plan = core.resolve(core.open_model(CASES / "layernorm_decomposed" / "model.onnx"))
    plan = plan.override(*overrides(never="op:Mul"))
    with pytest.raises(core.DeviceError, match="cannot load the mixed model"):
        core.convert(plan, tmp_path / "o.onnx")
    assert not (tmp_path / "o.onnx").exists()
