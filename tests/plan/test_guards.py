"""Each guard fires where it must, names the tensor and its value, and leaves the rest low."""

import numpy as np
import pytest

import core
from tests.helpers import low, normal, overrides, with_ranges

W, X = normal(8, 8, scale=0.3), normal(4, 8)


def chain(body):
    """`body` leads from h, the result of the layer `first`, to z, the input of the layer `last`."""
    return f"g (float[4,8] x) => (float[4,8] y) {{ [first] h = MatMul(x, w) {body} [last] y = MatMul(z, w) }}"


def error(plan):
    return core.compare(plan, core.load_inputs(plan.model, {"x": X}), device="cpu").error


def test_a_huge_constant_holds_its_path_and_no_more(build):
    model = build(chain("[up] a = Mul(h, big) [mid] b = MatMul(a, w) [down] z = Div(b, big)"), w=W, big=1e6)
    plan = core.resolve(model)
    assert low(plan) == {"first", "last"}
    assert plan.nodes["up"].reason == "The constant 'big' reaches 1,000,000; fp16 holds 65,504."
    assert "'big' reaches 1,000,000" in plan.nodes["mid"].reason
    assert error(plan) < 2e-3
    assert low(plan.edit(dtype="bf16")) == set(plan.nodes)


def test_constants_that_fit_can_multiply_into_one_that_does_not(build):
    plan = core.resolve(build(chain("[both] k = Mul(c, c) a = Div(h, k) z = Mul(a, k)"), w=W, c=1000.0))
    assert plan.nodes["both"].reason_code == "constant_overflow"
    assert error(plan) < 2e-3


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_without_repairs_a_mask_sentinel_stays_as_it_is(dtype, build, export):
    model = build(
        chain("k = Greater(x, zero) [fill] s = Where(k, h, lowest) z = Softmax(s)"),
        w=W,
        zero=0.0,
        lowest=float(np.finfo("f").min),
    )
    plan = core.resolve(model, dtype=dtype, repair="off")
    assert low(plan) == {"first", "last"}
    assert next(t for t in export(plan).graph.initializer if t.name == "lowest").raw_data == np.finfo("f").min.tobytes()


def test_an_estimate_is_not_carried_on_through_ordinary_layers(build):
    layers = " ".join(f"v{at + 1} = MatMul(v{at}, w)" for at in range(8))
    for start in ("v0 = Gather(table, ids)", "a = Mul(x, big) b = MatMul(a, w) v0 = Div(b, big)"):
        text = f"g (float[4,8] x, int64[4] ids) => (float[4,8] v8) {{ {start} {layers} }}"
        plan = core.resolve(build(text, w=W / 20, big=1e8, table=normal(100, 8)))
        assert low(plan) >= {f"v{at + 1}" for at in range(8)}


def test_a_sentinel_ends_inside_a_fused_attention(build):
    text = """g (float[1,4,8] x) => (float[1,4,8] y) {
        a = com.microsoft.MultiHeadAttention <num_heads = 1> (x, x, x, "", "", mask) y = MatMul(a, w) }"""
    model = build(text, w=W, mask=np.triu(np.full((1, 1, 4, 4), -1e30, "f"), 1))
    assert low(core.resolve(model, repair="off")) == {"y"}
    assert low(core.resolve(model)) == {"a", "y"}


def test_infinity_and_a_tiny_bias_are_harmless(build):
    model = build(chain("g = Gemm(h, w, bias) z = Max(g, floor)"), w=W, bias=np.full(8, 1e-9, "f"), floor=-np.inf)
    assert low(core.resolve(model)) == {"first", "g", "z", "last"}


def test_far_bounds_of_a_clip_hold_only_the_clip(build):
    plan = core.resolve(build(chain("z = Clip(h, least, most)"), w=W, least=-3e38, most=3e38))
    assert low(plan) == {"first", "last"}


def test_scaling_a_raw_input_down_holds_only_the_scaling(build):
    model = build("g (float[4,8] x) => (float[4,8] y) { s = Div(x, full) y = MatMul(s, w) }", w=W, full=2.0**31)
    assert low(core.resolve(model)) == {"y"}


def test_one_tiny_element_of_a_divisor(build):
    plan = core.resolve(build(chain("q = Div(h, d) z = Tanh(q)"), w=W, d=np.float32([1] * 7 + [1e-9])))
    assert plan.nodes["q"].reason.startswith("The constant 'd' goes down to 1e-9")


def test_an_override_that_defies_a_guard_is_obeyed_with_a_warning(build):
    model = build(chain("[up] a = Mul(h, big) z = Tanh(a)"), w=W, big=1e6)
    plan = core.resolve(model, overrides=overrides(always="up"))
    assert "up" in low(plan)
    assert any("'up'" in text and "reaches 1,000,000" in text for text in plan.warnings)


def test_all_that_feeds_a_shape_is_held(build):
    model = build(
        """g (float[4,8] x) => (float[L] y, float[4,8] other) {
            [predict] h = MatMul(x, w) m = ReduceMax <keepdims = 0> (h)
            c = Ceil(m) n = Cast <to = 7> (c) u = Unsqueeze(n, axes) y = ConstantOfShape(u)
            [free] other = MatMul(h, w) }""",
        w=W,
        axes=np.int64([0]),
    )
    plan = core.resolve(model)
    assert low(plan) == {"free"}
    assert plan.nodes["predict"].reason == "Its result goes into 'c', which sets the shape of 'y'."


def test_an_index_is_held_back_to_the_nearest_layer(build):
    model = build(
        chain("[scale] a = Mul(h, two) i = Cast <to = 7> (a) z = Gather(row, i)"), w=W, two=2.0, row=normal(16)
    )
    plan = core.resolve(model)
    assert plan.nodes["scale"].reason_code == "shape_arithmetic"
    assert {"first", "last"} <= low(plan)


@pytest.mark.parametrize(
    ("port", "body", "words"),
    [
        ("int64 n", "m = Identity(n)", "can be of any size"),
        ("uint16 n", "m = Identity(n)", "can reach 65,535"),
        ("uint8 n", "m = Identity(n)", None),
        ("int64 n", "m = Clip(n, first, last)", None),
        ("int64 n", "m = Mod(n, last)", None),
        ("int64 n", "m = Size(x)", None),
        ("int64 n_mask", "m = Identity(n_mask)", None),
    ],
)
def test_an_integers_type_counts_and_not_its_sample(port, body, words, build):
    text = (
        f"g (float[4,8] x, {port}) => (float[4,8] y) {{ h = MatMul(x, w) {body} f = Cast <to = 1> (m) y = Mul(h, f) }}"
    )
    model, (dtype, name) = build(text, w=W, first=np.int64(0), last=np.int64(512)), port.split()
    for plan in (core.resolve(model), with_ranges(model, {"x": X, name: np.array(1, dtype)})[0]):
        assert low(plan) - {"m"} == ({"h"} if words else {"h", "f", "y"})
        assert (words or "") in plan.nodes["f"].reason


def test_a_sample_can_show_that_a_mask_holds_more_than_0_and_1(build):
    model = build("g (float[4,8] x, int64 mask) => (float[4,8] y) { f = Cast <to = 1> (mask) y = Mul(x, f) }")
    assert "can reach 5,001" in with_ranges(model, {"x": X, "mask": np.array(5001)})[0].nodes["f"].reason


def test_rotary_angles_are_held_though_the_sample_is_short(build):
    model = build(
        """g (float[4,8] x, int64[4,1] at) => (float[4,8] y) {
            p = Cast <to = 1> (at) [angles] a = MatMul(p, frequencies)
            s = Sin(a) [layer] h = MatMul(x, w) y = Mul(h, s) }""",
        w=W,
        frequencies=normal(1, 8),
    )
    plan, _ = with_ranges(model, {"x": X, "at": np.arange(4)[:, None]})
    assert plan.nodes["angles"].reason_code == "lost_precision"
    assert "layer" in low(plan)


def test_no_kernel_and_the_opset_that_has_one(build):
    model = build(
        "g (float[1,1,4,4] x) => (float[1,1,1,1] y) { [conv] c = Conv(x, k) [pool] y = GlobalAveragePool(c) }",
        k=normal(1, 1, 3, 3),
    )
    plan = core.resolve(model, dtype="bf16")
    assert plan.nodes["conv"].reason_code == "schema" and "--opset 22" in plan.nodes["conv"].reason
    assert any("1 Conv" in text and "--opset 22" in text for text in plan.warnings)
    upgraded = plan.edit(opset=22)
    assert low(upgraded) == {"conv"}
    assert upgraded.nodes["pool"].reason == "CUDA has no bf16 kernel for GlobalAveragePool at opset 22."


@pytest.mark.parametrize(("reduction", "precision"), [("add", "fp32"), ("max", "fp16"), ("none", "fp16")])
def test_a_scatter_that_accumulates(reduction, precision, build):
    body = f'z = ScatterElements <reduction = "{reduction}"> (h, places, h)'
    plan = core.resolve(build(chain(body), 18, w=W, places=np.zeros((4, 8), np.int64)))
    assert plan.nodes["z"].precision == precision


def test_a_quantised_layer_keeps_its_pattern(build):
    text = "q = QuantizeLinear(h, s) a = DequantizeLinear(q, s) b = DequantizeLinear(packed, s) z = MatMul(a, b)"
    plan = core.resolve(build(chain(text), 19, w=W, s=0.05, packed=np.ones((8, 8), np.uint8)))
    assert low(plan) == {"first", "last"}


@pytest.mark.parametrize(
    ("body", "constant", "held", "code", "words"),
    [
        ("a = Mul(h, c) s = Mul(a, a) r = Sqrt(s) z = Div(r, c)", 400.0, "sr", "range_overflow", "fp16 holds 65,504"),
        ("a = Mul(h, c) s = Mul(a, c) r = Div(s, c) z = Div(r, c)", 1e-4, "sr", "range_underflow", "is at most"),
        ("r = Relu(h) a = Mul(r, c) z = Sin(a)", 300.0, "az", "lost_precision", "is the phase"),
        ("a = Add(h, c) z = Sub(a, c)", 3000.0, "az", "lost_precision", "cancels to"),
        ("a = Add(h, c) z = LayerNormalization(a, ones)", 3000.0, "az", "lost_precision", "is never below"),
        ("a = Add(h, c) z = MatMul(a, centred)", 3000.0, "az", "lost_precision", "is never below"),
        ("a = Add(h, c) k = Greater(a, c) z = Where(k, h, c2)", 9000.0, "ak", "lost_precision", "is never below"),
        (
            "p = Mul(h, tiny) m = MatMul(p, w) a = Add(m, c) b = Mul(a, c) z = Softmax(b)",
            40.0,
            "bz",
            "lost_precision",
            "differences",
        ),
    ],
    ids=["overflow", "underflow", "phase", "cancellation", "offset norm", "offset layer", "offset test", "logits"],
)
def test_ranges_hold_what_would_break(body, constant, held, code, words, build):
    model = build(chain(body), w=W, c=constant, c2=3.0, tiny=0.05, ones=np.ones(8, "f"), centred=W - W.mean(0))
    assert not error(core.resolve(model)) < 0.02
    plan, _ = with_ranges(model, {"x": X}, skip_repairs=["rescale"])
    for node in held:
        assert plan.nodes[node].reason_code == code and words in plan.nodes[node].reason
    assert "last" in low(plan)
    assert error(plan) < 5e-3


def test_an_offset_is_harmless_in_a_layer_that_does_not_cancel_it(build):
    plan, _ = with_ranges(build(chain("z = Add(h, c)"), w=abs(W), c=3000.0), {"x": X})
    assert low(plan) == {"first", "z", "last"}


@pytest.mark.parametrize(
    ("body", "constant", "held"),
    [
        ("a = Mul(h, c) p = Softmax(a) z = Log(p)", 10.0, "p"),
        ("a = Mul(h, c) p = Sigmoid(a) k = Clip(p, tiny, most) q = Sub(one, k) o = Div(k, q) z = Log(o)", 6.0, "pkqo"),
        ("a = Mul(h, c) p = Sigmoid(a) q = Sub(one, p) z = Div(p, q)", 4.0, "pqz"),
        ("a = Mul(h, c) p = Cos(a) z = Acos(p)", 0.02, "p"),
        ("a = Mul(h, c) p = Add(a, one) z = Log(p)", 1e-3, "ap"),
        ("a = Mul(h, c) p = Add(a, one) z = Pow(p, many)", 1e-3, "ap"),
        ("a = Mul(h, c) p = Mul(a, a) m = MatMul(p, bank) z = Log(m)", np.float32([[1], [1], [1], [1e-4]]), "pm"),
        ("a = Mul(h, c) p = Sigmoid(a) v, i = TopK(p, eight) z = GatherElements <axis = 1> (x, i)", 8.0, "pv"),
    ],
    ids=["log softmax", "logit", "odds", "angle", "log near one", "power", "log mel", "top scores"],
)
def test_the_argument_of_a_steep_op_is_not_rounded(body, constant, held, build):
    constants = {"one": 1.0, "tiny": 1e-5, "most": 1 - 1e-5, "many": 1000.0, "eight": np.int64([8]), "bank": abs(W)}
    plan = core.resolve(build(chain(body), w=W, c=constant, **constants))
    assert [plan.nodes[node].reason_code for node in held] == ["lost_precision"] * len(held)
    assert {"first", "last"} <= low(plan)
    assert error(plan) < 1e-2
    assert not error(plan.edit(overrides=overrides(always=" ".join(held)))) < 0.02


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(h) g = Mul(h, s) z, i = TopK(g, eight)",
        "s = Sigmoid(h) z = Div(s, two)",
        "s = Softmax(h) m = MatMul(s, w) z, i = TopK(m, eight)",
    ],
    ids=["gate", "dividend", "layer between"],
)
def test_a_saturating_op_is_otherwise_free(body, build):
    plan = core.resolve(build(chain(body), w=W, two=2.0, eight=np.int64([8])))
    assert low(plan) == set(plan.nodes)


def test_boxes_keep_their_digits_on_the_way_to_suppression(build):
    text = """g (float[1,6,8] x, float[1,1,6] scores) => (int64[N,3] kept) {
        [layer] h = MatMul(x, w) [shift] boxes = Add(h, by_class) kept = NonMaxSuppression(boxes, scores, most) }"""
    plan = core.resolve(build(text, w=normal(8, 4), by_class=np.full((6, 1), 7680, "f"), most=np.int64([6])))
    assert low(plan) == {"layer"}
    assert plan.nodes["shift"].reason == "Its result goes into 'boxes', which 'kept' needs exact."


def test_a_tiny_variance_is_held_unless_epsilon_covers_it(build):
    weights = {"one": np.ones(8, "f"), "zero": np.zeros(8, "f"), "variance": np.float32([1] * 7 + [1e-8])}
    for epsilon, precision in ((1e-12, "fp32"), (1e-3, "fp16")):
        body = f"z = BatchNormalization <epsilon = {epsilon}> (h, one, zero, zero, variance)"
        assert core.resolve(build(chain(body), w=W, **weights)).nodes["z"].precision == precision


def test_a_double_is_not_cast_straight_to_the_low_type(build):
    model = build(chain("k = CastLike(big, h) a = Mul(h, k) z = Div(a, k)"), w=W, big=np.float64(1e6).reshape(1))
    assert error(core.resolve(model)) < 2e-3


def test_a_mask_that_fits_does_not_count_as_large_logits(build):
    model = build(chain("a = Add(h, mask) z = Softmax(a)"), w=W, mask=np.float32([0] * 7 + [-1e4]))
    assert low(with_ranges(model, {"x": X})[0]) == {"first", "a", "z", "last"}


def test_ranges_cover_every_sample(build):
    model = build(chain("z = Relu(h)"), w=W)
    plan, _ = with_ranges(model, [{"x": X}, {"x": X * 1e5}, {"x": X}], repair="off")
    assert f"'x' reaches {np.abs(X * 1e5).max():,.0f}" in plan.nodes["first"].reason
    assert any("--io low makes 'x' fp16" in text for text in plan.edit(io="low").warnings)


def test_nan_and_infinity_do_not_hide_a_peak(build):
    model = build("g (float[3] x) => (float[3] y) { y = Sqrt(x) }")
    ranges = core.measure_ranges(model, core.load_inputs(model, {"x": np.float32([-1, np.inf, 1e10])}))
    assert (ranges.peak("y"), ranges.non_finite) == (1e5, {"x": "Inf", "y": "NaN"})


def test_without_real_inputs_the_plan_says_that_no_range_was_checked(build):
    model = build(chain("z = Relu(h)"), w=W)
    assert any("No activation range was checked" in text for text in core.resolve(model).warnings)
    assert with_ranges(model, {"x": X})[0].warnings == ()


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ("alpha = 250000.0", "The alpha of 'g' is 250,000"),
        ("alpha = 50000.0", "with alpha 50,000, can be near"),
        ("alpha = 1e-9, beta = 0.0", "The alpha of 'g' is 1e-9"),
        ("beta = 1e6", "The beta of 'g' is 1,000,000"),
        ("alpha = 0.5, beta = 2.0", None),
    ],
)
def test_gemms_factors_need_no_data(attributes, words, build):
    body = f"h = MatMul(x, w) g = Gemm <{attributes}> (h, w, b) y = Relu(g)"
    plan = core.resolve(build(f"g (float[4,8] x) => (float[4,8] y) {{ {body} }}", w=W, b=normal(8)))
    assert low(plan) == ({"h"} if words else {"h", "g", "y"}) and (words or "") in plan.nodes["g"].reason
    assert error(plan) < 5e-3
    assert not words or not error(plan.override(*overrides(always="g"))) < 0.02


@pytest.mark.parametrize(
    ("body", "held"),
    [
        ('s = Mul(t, thousand) p = Einsum <equation = "ij,k->ik"> (s, row) y = Sin(p)', "p"),
        ("s = Mul(t, thousand) m = Unsqueeze(row, first) p = MatMul(s, m) q = Add(p, row) y = Cos(q)", "p q"),
        (
            "a = MatMul(x, w) b = Sigmoid(a) c = MatMul(b, column) s = Mul(c, thousand) p = Gemm(s, flat) y = Sin(p)",
            "p",
        ),
        ("p = MatMul(x, frequencies) y = Sin(p)", "p"),
        ("p = MatMul(x, w) y = Sin(p)", ""),
        ("a = MatMul(x, w) r = Relu(a) p = MatMul(r, frequencies) y = Sin(p)", ""),
    ],
    ids=["einsum", "outer MatMul", "learned time", "Fourier features", "tame", "a later layer"],
)
def test_a_phase_is_held_through_its_product_with_no_data(body, held, build):
    given = {"w": W, "frequencies": W * 200, "row": normal(8), "flat": normal(1, 8), "column": normal(8, 1)}
    text = f"g (float[4,8] x, float[4,1] t) => (float[4,8] y) {{ {body} }}"
    plan = core.resolve(build(text, thousand=1000.0, first=np.int64([0]), **given))
    assert all(plan.nodes[node].reason_code == "lost_precision" for node in held.split())
    assert ("p" in low(plan)) == (not held)
    assert all(node in low(plan) for node in "ac" if node in plan.nodes)
