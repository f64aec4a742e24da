"""Sources whose weights are already quantised in blocks: MatMulNBits and GatherBlockQuantized."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import core
from core.model.model import graph_of
from core.model.shapes import proved_shapes
from core.plan.plan import rules_of
from tests.helpers import low, normal, parse, ranges_of, session, with_ranges

BLOCK, WIDTH, WORDS = 16, 64, 48
IDS = {"ids": np.arange(WORDS).reshape(4, -1)}
FORMS = [(bits, zero_points) for bits in (4, 8) for zero_points in (None, "packed")] + [(4, "float"), (2, None)]


def packed(codes, bits):
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))]).reshape(len(codes), -1, 8 // bits)
    return (codes.astype(int) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def quantised(name, rows, terms, size, bits=4, zero_points=None):
    """The initializers of a random weight with about that peak, and the rows that they stand for."""
    random, blocks = np.random.default_rng([rows, terms, *name.encode()]), -(-terms // BLOCK)
    codes = random.integers(2**bits, size=(rows, blocks * BLOCK))
    scales = np.float32(random.uniform(0.5, 1, (rows, blocks)) * random.choice([-1, 1], (rows, blocks)))
    scales *= size / 2 ** (bits - 1)
    zeros = 2 ** (bits - 1) + (random.integers(-2, 2, (rows, blocks)) if zero_points else np.zeros_like(scales))
    tensors = {name: packed(codes, bits).reshape(rows, blocks, -1), f"{name}_s": scales}
    if zero_points:
        tensors[f"{name}_z"] = packed(zeros, bits) if zero_points == "packed" else np.float32(zeros := zeros + 0.25)
    values = (codes.reshape(rows, blocks, BLOCK) - zeros[..., None]) * scales[..., None]
    return tensors, values.reshape(rows, -1)[:, :terms]


def product(data, name, terms, outputs, bits=4, zero_points=None, bias="", more=""):
    inputs = f"{data}, {name}, {name}_s" + (f", {name}_z" if zero_points else ', ""' * bool(bias))
    inputs += f', "", {bias}' * bool(bias)
    return f"com.microsoft.MatMulNBits <K={terms}, N={outputs}, bits={bits}, block_size={BLOCK}{more}> ({inputs})"


def encoder(build, bits=4, zero_points=None, *, tied=False, table_size=8.0):
    """A residual stream that passes 65,504, from a quantised table to a quantised head."""
    looked_up = "packed" if zero_points == "packed" else None
    weights = quantised("table", WORDS, WIDTH, table_size, bits, looked_up)[0]
    for name, size in (("up", 30), ("down", 300)):
        weights |= quantised(name, WIDTH, WIDTH, size, bits, zero_points)[0]
    weights |= {} if tied else quantised("head", WORDS, WIDTH, 1, bits, looked_up)[0]
    form = bits, zero_points
    text = f"""g (int64[B,S] ids) => (float[B,S,{WORDS}] y) {{
        rows = Reshape(table, flat)
        e = com.microsoft.GatherBlockQuantized <bits={bits}, block_size={BLOCK}, gather_axis=0, quantize_axis=1>
            (rows, ids, table_s{", table_z" * bool(looked_up)})
        n = LayerNormalization(e, gain)
        u = {product("n", "up", WIDTH, WIDTH, *form)}
        r = Relu(u)
        d = {product("r", "down", WIDTH, WIDTH, *form, bias="bias")}
        stream = Add(e, d)
        m = LayerNormalization(stream, last)
        y = {product("m", "table" if tied else "head", WIDTH, WORDS, bits, looked_up)} }}"""
    others = {"gain": np.ones(WIDTH, "f"), "last": np.ones(WIDTH, "f"), "bias": normal(WIDTH, scale=1e4)}
    return build(text, 21, flat=np.array([WORDS, -1]), **weights, **others)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def initializers(proto):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


@pytest.mark.parametrize(("bits", "zero_points"), FORMS)
def test_a_rescaling_goes_through_the_scales_and_the_bias(bits, zero_points, build, export):
    model = encoder(build, bits, zero_points)
    plan, inputs = with_ranges(model, IDS)
    (repair,) = plan.repairs
    factor = 2.0 ** dict(repair.exponents)["stream"]
    assert plan.ranges.peaks["stream"] > 65504 > 2 * factor * plan.ranges.peaks["stream"]
    assert [node.id in low(plan) for node in plan.graph_nodes if node.heavy] == [True] * 3
    assert core.compare(plan, inputs, device="cpu").error < 3e-3
    before, after = initializers(onnx.load(model.path)), initializers(export(plan))
    for name in ("table_s", "bias"):
        np.testing.assert_allclose(after[name], before[name] * factor, rtol=2**-8)
    for name in before.keys() & {"table", "table_z", "down", "down_z"}:
        np.testing.assert_array_equal(after[name], before[name])
    forced = core.resolve(model, overrides=[core.Override("*", "always")], repair="off")
    assert not core.compare(forced, inputs, device="cpu").error < 1


@pytest.mark.parametrize("zero_points", [None, "packed"])
def test_scales_that_a_table_and_a_head_share(zero_points, build, export):
    model = encoder(build, 4, zero_points, tied=True)
    plan, inputs = with_ranges(model, IDS)
    assert dict(plan.repairs[0].exponents)["e"] < 0
    assert all(node.id in low(plan) for node in plan.graph_nodes if node.heavy)
    assert core.compare(plan, inputs, device="cpu").error < 3e-3
    (expected,), (found,) = session(model.path).run(None, IDS), session(export(plan)).run(None, IDS)
    assert relative_error(found, expected) < 3e-3


@pytest.mark.parametrize(("target", "is_rescaled"), [("cuda", True), ("webgpu", False)])
def test_a_rescaling_does_not_make_scales_underflow(target, is_rescaled, build):
    """The table's weights are near 0.06, and would fit at 1/16. Its scales are 128 times smaller."""
    plan, inputs = with_ranges(encoder(build, 8, table_size=0.06), IDS, target=target)
    assert any(repair.kind == "rescale" for repair in plan.repairs) == is_rescaled
    assert any("'table_s' would underflow" in one.reason for one in plan.nodes.values()) != is_rescaled
    assert core.compare(plan, inputs, device="cpu").error < 5e-3


@pytest.mark.parametrize(
    ("blocks", "scale", "target", "code"),
    [
        (slice(8), 4e-5, "cuda", "op_table"),
        (slice(8), 4e-5, "webgpu", "constant_underflow"),
        (slice(WIDTH - 1), 1e-6, "cuda", "constant_underflow"),
        (slice(2), 1e-9, "webgpu", "op_table"),  # Dead channels, which nothing is lost with.
        (slice(1), 1e3, "cuda", "constant_overflow"),
    ],
)
def test_scales_are_guarded_by_the_weights_that_they_give(blocks, scale, target, code, build):
    weights = quantised("w", WIDTH, WIDTH, 0.03, 8)[0]
    weights["w_s"][blocks] = scale
    model = build(f"g (float[B,64] x) => (float[B,64] y) {{ y = {product('x', 'w', 64, 64, 8)} }}", **weights)
    (decision,) = core.resolve(model, target=target).nodes.values()
    assert (decision.reason_code, decision.is_low) == (code, code == "op_table")


@pytest.mark.parametrize(("terms", "outputs"), [(40, 7), (2000, 1100)], ids=["small", "streamed"])
@pytest.mark.parametrize(("bits", "zero_points"), FORMS)
def test_the_proved_range_is_reached_and_not_passed(bits, zero_points, terms, outputs, build):
    weights, rows = quantised("w", outputs, terms, 1, bits, zero_points)
    text = f"""g (float[B,{terms}] x) => (float[B,{outputs}] y) {{
        t = Tanh(x) y = {product("t", "w", terms, outputs, bits, zero_points, bias="b")} }}"""
    model = build(text, **weights, b=normal(outputs))
    (worst,) = session(model.path).run(None, {"x": np.float32(np.sign(np.concatenate([rows, -rows])) * 20)})
    proved, reachable = ranges_of(model)
    assert abs(worst).max() <= proved.peak("y") < 1.01 * abs(worst).max()
    assert reachable.peak("y") == np.inf


def test_the_proof_allows_for_an_input_that_is_rounded_to_int8(build):
    """62.6 of 127 steps round up to 63, and the weights are all positive."""
    weights = {"w": np.full((4, 2, 8), 0xFF, np.uint8), "w_s": np.ones((4, 2), "f")}
    tops = np.float32(np.tile([1] + [62.6 / 127] * 15, 2))
    text = f"""g (float[B,32] x) => (float[B,4] y) {{
        t = Tanh(x) s = Mul(t, tops) y = {product("s", "w", 32, 4, more=", accuracy_level=4")} }}"""
    model = build(text, tops=tops, **weights)
    (found,) = session(model.path).run(None, {"x": np.full((1, 32), 20, "f")})
    assert found.max() <= ranges_of(model)[0].peak("y") < 1.02 * 7 * tops.sum()


@pytest.mark.parametrize("element", [TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4])
def test_the_shape_and_the_range_of_a_lookup(element, build):
    width = 32
    proto = parse(
        f"""g (int64[B,S] ids) => (float[B,S,{width}] y) {{
        e = com.microsoft.GatherBlockQuantized <block_size=16> (table, ids, scales) y = Neg(e) }}""",
        21,
        scales=abs(normal(WORDS, 2)),
    )
    dims = WORDS, width // 2 if element == TensorProto.UINT8 else width
    codes = packed(np.arange(WORDS * width).reshape(WORDS, -1) % 16, 4).tobytes()
    proto.graph.initializer.append(TensorProto(name="table", data_type=element, dims=dims, raw_data=codes))
    model = build(proto)
    (found,) = session(model.path).run(None, IDS)
    assert graph_of(model).derived(proved_shapes).shapes["e"] == ("B", "S", found.shape[-1])
    assert abs(found).max() <= ranges_of(model)[0].peak("e") < 1.001 * abs(found).max()


def test_the_cost_counts_the_arithmetic_and_the_packed_bytes(build):
    text = f"g (float[5,64] x) => (float[5,48] y) {{ y = {product('x', 'w', 64, 48)} }}"
    costs = rules_of(core.resolve(build(text, **quantised("w", 48, 64, 1)[0]))).costs
    assert list(costs.operations.values()) == [2 * 5 * 64 * 48]
    assert costs.fp32.traffic == 4 * (5 * 64 + 5 * 48 + 48 * 4) + 64 * 48 // 2


@pytest.mark.gpu
@pytest.mark.usefixtures("webgpu")
@pytest.mark.parametrize("bits", [4, 8])
def test_the_rescaled_model_is_right_in_real_fp16(bits, build):
    plan, inputs = with_ranges(encoder(build, bits, "packed"), IDS, target="webgpu")
    assert all(node.id in low(plan) for node in plan.graph_nodes if node.heavy)
    assert core.compare(plan, inputs, device="webgpu", latency=False, profile=False).error < 1e-2
