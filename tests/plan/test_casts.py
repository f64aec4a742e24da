"""Casts are placed where they cost the least, and each can be explained."""

import itertools
import random

import numpy as np
import pytest

import core
from core.plan.casts.mincut import Net, cheapest_move
from tests.helpers import FLOAT, low, normal, overrides, sample_model, with_ranges

W = normal(64, 64, scale=0.1)
CONSTANTS = {"w": W, "rows": np.int64([64, 64]), "first": np.int64([0]), "second": np.int64([1])}


def cast_values(proto):
    return sorted(node.input[0].removesuffix("_fp16") for node in proto.graph.node if node.op_type == "Cast")


@pytest.mark.parametrize(
    ("rows", "body", "expected"),
    [
        (1, "e = Expand(x, rows) r = Relu(e) y = MatMul(r, w)", ["x", "y"]),
        (64, "s = Slice(x, first, second) y = MatMul(s, w)", ["s", "y"]),
        (1, "h = MatMul(x, w) e = Expand(h, rows) y = Exp(e)", ["h", "x"]),
        (64, "h = MatMul(x, w) s = Slice(h, first, second) y = Exp(s)", ["s", "x"]),
        (64, "h = MatMul(x, w) a = Add(h, x) g = MatMul(a, w) b = Add(g, a) y = MatMul(b, w)", ["x", "y"]),
        (64, "h = MatMul(x, w) m = ReduceMean <axes = [0]> (h) y = MatMul(m, w)", ["x", "y"]),
    ],
)
def test_casts_stand_on_the_smallest_and_fewest_values(rows, body, expected, build, export):
    plan = core.resolve(build(f"g (float[{rows},64] x) => (float[N,64] y) {{ {body} }}", **CONSTANTS))
    assert cast_values(export(plan)) == expected


def test_a_tied_table_is_stored_once_when_its_output_layer_is_fp32(build, export):
    text = """g (int64[3] ids) => (float[3,500] y) {
        e = Gather(table, ids) h = MatMul(e, w) r = Add(h, e) t = Transpose(table) y = MatMul(r, t) }"""
    plan = core.resolve(build(text, w=W, table=normal(500, 64)), overrides=overrides(never="y"))
    assert low(plan) >= {"h"} and "e" not in low(plan) and "needs its table in fp32" in plan.nodes["e"].reason
    assert [tensor.data_type for tensor in export(plan).graph.initializer if tensor.dims == [500, 64]] == [FLOAT]


def test_one_fp32_table_does_not_pull_every_layer_into_fp32(build, export):
    layers = " ".join(f"q{at} = MatMul(v{at}, w) v{at + 1} = Mul(q{at}, turn)" for at in range(4))
    text = f"""g (float[64,64] v0, int64[64] place) => (float[64,64] y) {{
        p = Cast <to = 1> (place) turn = Cos(p) {layers} y = MatMul(v4, w) }}"""
    plan = core.resolve(build(text, w=W))
    assert cast_values(export(plan)) == ["place", "turn", "v0", "y"]
    assert plan.nodes["v1"].reason.endswith("a Cast of 'turn' costs less than staying in fp32 would.")


@pytest.mark.parametrize(
    ("op", "x", "lowered"),
    [
        ("Softplus", None, False),
        ("Softplus", normal(64, 64), True),
        ("Softplus", normal(64, 64) + 5000, False),
        ("Exp", normal(64, 64), False),  # The next input need only be a little larger.
    ],
)
def test_a_result_that_can_be_huge_is_rounded_early_only_if_inputs_show_that_it_fits(op, x, lowered, build):
    text = f"""g (float[64,64] x) => (float[64,64] y) {{ h = MatMul(x, w) s = Slice(x, first, second) e = {op}(s)
        d = Div(h, e) y = MatMul(d, w) }}"""
    model = build(text, **CONSTANTS)
    plan = core.resolve(model) if x is None else with_ranges(model, {"x": x})[0]
    assert ("d" in low(plan)) == lowered


def test_without_data_an_inputs_offset_is_removed_in_fp32(build):
    text = "g (float[64,1] a, float[1,64] b) => (float[64,64] y) { d = Sub(a, b) y = MatMul(d, w) }"
    plan = core.resolve(build(text, w=W))
    sample = {"a": normal(64, 1) + 5000, "b": normal(1, 64) + 5000}
    assert core.compare(plan, core.load_inputs(plan.model, sample), device="cpu").error < 1e-3


@pytest.mark.parametrize("seed", range(200))
def test_the_cut_is_the_cheapest_and_the_smallest_such(seed):
    chance, ends = random.Random(seed), range(7)
    nets = [
        Net(
            chance.randint(1, 6),
            frozenset(chance.sample(ends, chance.randint(1, 3))),
            *(chance.random() < 0.35 for _ in "ab"),
        )
        for _ in range(9)
    ]
    penalties = {end: chance.randint(0, 2) for end in chance.sample(ends, 3)}

    def price(moved):
        split = [net for net in nets if (net.has_moved or net.free & moved) and (net.has_stayed or net.free - moved)]
        return sum(net.price for net in split) + sum(penalties.get(end, 0) for end in moved)

    subsets = (set(some) for size in range(8) for some in itertools.combinations(ends, size))
    assert cheapest_move(nets, penalties) == min(subsets, key=price)


def added_casts(plan):
    names = [node.name for node in core.skeleton(plan, converted=True).graph.node]
    return {cast.value: cast for name in names if (cast := core.explain_cast(plan, name))}


def test_every_cast_says_why_it_is_there_and_its_fix_removes_it():
    model, inputs = sample_model("overflow_transformer")
    plan = core.resolve(model, ranges=core.measure_ranges(model, inputs))
    casts = added_casts(plan)
    assert len(casts) == core.summarise(plan).casts > 4
    for value, cast in casts.items():
        assert cast.writer in cast.reason and cast.fix
        assert value not in added_casts(plan.override(*cast.fix))
    assert any("reaches" in cast.reason for cast in added_casts(plan.edit(repair="off")).values())
    assert any(cast.free and "fuses it into the" in cast.remedy for cast in casts.values())


def test_the_fix_for_a_cast_that_an_override_causes_undoes_that_override(build):
    text = "g (float[64,64] x) => (float[64,64] y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }"
    casts = added_casts(core.resolve(build(text, w=W), overrides=overrides(never="b")))
    assert (casts["a"].source, casts["a"].to, casts["a"].readers) == ("fp16", "fp32", ("b",))
    assert "The override 'b' says never." in casts["a"].reason
    assert casts["a"].fix == (core.Override("id:b", "always"),) and "5 kernels in place of 7" in casts["a"].remedy
    assert "Low inputs and outputs" in casts["x"].remedy
