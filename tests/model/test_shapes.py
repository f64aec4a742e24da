"""An export's annotations: as many as can be proved, and never a wrong one."""

import numpy as np
import onnx
import pytest

import core
from tests.helpers import FLOAT16, normal, parse, session, sweep
from tests.rewrite.test_random_graphs import SAMPLE, random_model

W = normal(8, 8)
INTEGERS = {"zero": np.int64([0]), "first": np.int64([1]), "five": np.int64([5]), "any": np.int64([-1])}


def annotated(proto):
    return {
        value.name: tuple(dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in proto.graph.value_info
    }


def assert_true_to_a_run(proto, feeds):
    """Each annotation fits the real tensor, and each name stands for one length."""
    claims, bare = annotated(proto), onnx.ModelProto.FromString(proto.SerializeToString())
    del bare.graph.value_info[:], bare.graph.output[:]
    bare.graph.output.extend(onnx.ValueInfoProto(name=name) for name in claims)
    lengths = {}
    for (name, claim), values in zip(claims.items(), session(bare, False).run(None, feeds), strict=True):
        pairs = zip(claim, values.shape, strict=True)
        assert tuple(dim if isinstance(dim, int) else lengths.setdefault(dim, n) for dim, n in pairs) == values.shape, (
            name
        )


def test_shapes_are_followed_through_reshapes_that_compute_their_target(build, export):
    text = """g (float[B,S,8] x) => (float[B,S,8] y) { h = MatMul(x, w) s = Shape <end = 2> (h)
        t = Concat <axis = 0> (s, heads) split = Reshape(h, t) flat = Reshape(split, rows) whole = Shape(x)
        back = Reshape(flat, whole) y = Add(back, h) }"""
    mixed = export(core.resolve(build(text, w=W, heads=np.int64([2, -1]), rows=np.int64([-1, 8]))))
    found = annotated(mixed)
    assert (found["split"], found["flat"], found["back"]) == (("B", "S", 2, 4), ("B*S", 8), ("B", "S", 8))
    assert {value.type.tensor_type.elem_type for value in mixed.graph.value_info if value.name == "flat"} == {FLOAT16}


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("r = Add(a, b)", [(1, 3), (3, 1), (3, 3)]),
        ("r = Slice(a, zero, five)", [(2, 2), (9, 2)]),
        ("r = Slice(a, first, any)", [(1, 1), (4, 1)]),
        ("r = Concat <axis = 0> (a, b)", [(2, 3)]),
        ("s = Shape(b) r = Expand(a, s)", [(1, 4), (4, 1)]),
        ("s = Squeeze(a) r = Reshape(s, any)", [(1, 1), (2, 1)]),
        ("g = Greater(a, level) n = NonZero(g) r = Cast <to = 1> (n)", [(3, 1)]),
        (
            """r = If(yes) <then_branch = t () => (float[] p) { p = Abs(b) },
            else_branch = e () => (float[] q) { q = Abs(a) }>""",
            [(2, 3)],
        ),
        (
            """r = Loop(turns, yes, a) <body = l (int64 i, bool go, float[] s) => (bool on, float[] n) {
            on = Identity(go) d = Neg(s) n = Concat <axis = 0> (s, d) }>""",
            [(2, 1)],
        ),
    ],
)
def test_no_guess_is_written(body, shapes, build, export):
    text = f"""g (float[M,8] x, float[N,8] z) => (float[?,?] y) {{ a = MatMul(x, w) b = MatMul(z, w) {body}
        n2 = Neg(r) y = Flatten <axis = 0> (n2) }}"""
    constants = INTEGERS | {"w": W, "level": 0.0, "yes": np.bool_(True), "turns": np.int64(2)}
    mixed = export(core.resolve(build(text, **constants)))
    assert "r" in annotated(mixed)
    for m, n in shapes:
        assert_true_to_a_run(mixed, {"x": normal(m, 8), "z": normal(n, 8)})


def test_inputs_that_share_a_name_are_equal_only_where_the_graph_joins_them(build, export):
    text = """g (float[S,8] source, float[S,8] mask, float[S,8] target) => (float[?,?] y) {
        e = MatMul(source, w) m = Neg(mask) masked = Add(e, m) k = Transpose(masked) d = MatMul(target, w)
        s = MatMul(d, k) y = Relu(s) }"""
    mixed = export(core.resolve(build(text, w=W)))
    assert annotated(mixed)["m"] == annotated(mixed)["masked"] == ("S", 8) != annotated(mixed)["d"]
    feeds = {"source": normal(5, 8), "mask": normal(5, 8), "target": normal(3, 8)}
    assert_true_to_a_run(mixed, feeds)
    assert session(mixed).run(None, feeds)[0].shape == (3, 5)


def test_the_sources_annotations_are_kept_where_they_hold(build, export):
    proto = parse(
        """g (float[N,8] x) => (float[?,8] y) <float[N,8] h, float[twice,8] c, float[N,8] d, float[1,8] r> {
        h = MatMul(x, w) c = Concat <axis = 0> (h, h) d = Neg(c) r = Relu(d) y = MatMul(r, w) }""",
        w=W,
    )
    proto.graph.value_info[0].doc_string = "hidden"
    mixed = export(core.resolve(build(proto)))
    assert [annotated(mixed)[name] for name in "hcdr"] == [("N", 8), ("twice", 8), ("twice", 8), ("twice", 8)]
    (kept,) = (value for value in mixed.graph.value_info if value.name == "h")
    assert (kept.doc_string, kept.type.tensor_type.elem_type) == ("hidden", FLOAT16)


@sweep(15)
def test_annotations_of_random_graphs_hold(seed, build, export):
    proto, _ = random_model(seed)
    for port in proto.graph.input[:2]:
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    mixed = export(core.resolve(build(proto)))
    if annotated(mixed):
        assert_true_to_a_run(mixed, SAMPLE)
    else:  # No shape is followed through a sequence.
        assert "SequenceAt" in [node.op_type for node in mixed.graph.node]
