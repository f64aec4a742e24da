"""On random graphs, a rescaled model run in fp32 equals its source bit for bit. The seed is the test's id."""

import os

import numpy as np
import pytest

import core
from core.model.model import graph_of
from core.passes import repaired
from core.passes.rescale.stretches import Structure
from core.plan.plan import rules_of
from tests.helpers import normal, parse, session
from tests.rewrite.test_random_graphs import SAMPLE, Writer

SEEDS = int(os.environ.get("HALFWISE_SEEDS", 80))
IMAGE = "{o}i = Reshape({a}, image)\n{o}j = %s\n{o} = Reshape({o}j, square)"
LAYERS = [
    "{o} = MatMul({a}, huge)",
    "{o} = MatMul({a}, tiny)",
    "{o}h = MatMul({a}, huge)\n{o}r = Relu({o}h)\n{o} = MatMul({o}r, tiny)",
    "{o}h = MatMul({a}, tiny)\n{o}r = LeakyRelu({o}h)\n{o} = MatMul({o}r, huge)",
    "{o}h = Gemm({a}, huge, bias)\n{o}s = Add({o}h, {b})\n{o} = LayerNormalization({o}s, gain, bias)",
    "{o}h = MatMul({a}, w0)\n{o} = Mul({o}h, million)",
    "{o} = Div({a}, million)",
    '{o} = Einsum <equation = "ij,jk,k->ik"> ({a}, {b}, gain)',
    "{o} = Clip({a}, half, million)",
    "{o} = LayerNormalization({a}, gain, bias)",
    "{o} = Tanh({a})",
    "{o} = PRelu({a}, gain)",
    "{o} = LpNormalization({a})",
    "{o} = CumSum({a}, zero)",
    "{o}a = Abs({a})\n{o}e = Add({o}a, eps)\n{o} = Sqrt({o}e)",
    "{o}n = ReduceL2 <axes = [1]> ({a})\n{o}m = Max({o}n, eps)\n{o} = Div({a}, {o}m)",
    "{o}c = Concat <axis = 1> ({a}, {b})\n{o}l, {o}r = Split <axis = 1> ({o}c)\n{o} = Min({o}l, {o}r)",
    "{o}p = Pad({a}, pads, half)\n{o} = Slice({o}p, first, fifth)",
    "{o} = BatchNormalization({a}, gain, bias, gain, variance)",
    IMAGE % "Conv({o}i, kernel, two_of)",
    IMAGE % "InstanceNormalization({o}i, two_of, two_of)",
    IMAGE % "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({o}i)",
    IMAGE % "MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({o}i)",
]


class Loud(Writer):
    """Replaces half the plain ops by layers with huge or tiny outputs, or with a scaling law of their own."""

    def __init__(self, seed):
        super().__init__(seed)
        self.weights |= {"huge": normal(4, 4, scale=1e5), "tiny": normal(4, 4, scale=1e-6, seed=1), "million": 1e6}
        self.weights |= {"kernel": normal(2, 2, 1, 1, scale=3e4), "two_of": normal(2), "variance": 1 + normal(4) ** 2}
        integers = {"image": [1, 2, 2, 4], "square": [4, 4], "pads": [1, 0, 0, 0], "first": [0], "fifth": [4]}
        self.weights |= {name: np.int64(values) for name, values in integers.items()}

    def binary(self, out, a, b, *_):
        if self.random.random() < 0.3:
            return super().binary(out, a, b)
        return self.random.choice(LAYERS[:6] if self.random.random() < 0.5 else LAYERS).format(o=out, a=a, b=b)


def drawn(seed):
    writer = Loud(seed)
    text, last, other = writer.block(["x", "y"], writer.random.randint(4, 12), 0)
    # Later layers can saturate and hide an error, so each layer in turn is also put right before an output.
    text += "\nu = MatMul(x, w1)\n" + LAYERS[seed % len(LAYERS)].format(o="v", a="u", b="y") + "\nz = MatMul(v, w2)"
    outputs = ", ".join(f"float[4,4] {name}" for name in dict.fromkeys([last, other, "z"]))
    graph = f"g (float[4,4] x, float[4,4] y, bool flag, float[4] keep) => ({outputs}) {{ {text} }}"
    return parse(graph, 17, **writer.weights), writer.random


def assert_same(proto, graph, rescales):
    before, after = session(proto, False), session(repaired(graph, rescales).proto, False)
    for sample in (SAMPLE, {**SAMPLE, "flag": np.array(False)}):
        for expected, found in zip(before.run(None, sample), after.run(None, sample), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_solution_of_the_laws_is_exact(seed, build):
    """Whatever the ranges would ask for: every stretch is scaled at random, some of them through added Muls."""
    proto, chance = drawn(seed)
    graph = graph_of(build(proto))
    structure = Structure(graph, {"lowest", "upper"})
    activations = [name for name in (*graph.inputs, *graph.producer) if graph.is_fp32(name)]
    activations = [name for name in activations if name not in graph.constants]
    system = structure.solved({name for name in activations if chance.random() < 0.5})
    shifts = {free: chance.choice([-4, 4, 8]) for name in activations for free in system.form(name)}
    exponents = {name: sum(shifts[free] * by for free, by in system.form(name).items()) for name in activations}
    scaled = {name: int(exponent) for name, exponent in exponents.items() if exponent}
    nodes = tuple(graph.nodes[index].id for index in structure.carriers(scaled))
    assert_same(proto, graph, (core.Repair("rescale", nodes, "", exponents=tuple(scaled.items())),))


def test_the_rescalings_that_plans_make_are_exact_and_export(build, tmp_path):
    rescaled = with_muls = 0
    for seed in range(SEEDS):
        proto, _ = drawn(seed)
        model = build(proto)
        inputs = core.load_inputs(model, [SAMPLE, {**SAMPLE, "flag": np.array(False)}])
        plan = core.resolve(model, ranges=core.measure_ranges(model, inputs))
        if not (rescales := tuple(repair for repair in plan.repairs if repair.kind == "rescale")):
            continue
        rescaled, with_muls = rescaled + 1, with_muls + bool(rules_of(plan).added)
        for some in {rescales, rescales[:1]}:
            assert_same(proto, graph_of(model), some)
        core.convert(plan, tmp_path / "first.onnx")
        core.convert(core.parse_plan(core.open_model(model.path), plan.to_json()), tmp_path / "again.onnx")
        assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes(), seed
        # Random graphs amplify rounding too much for a fixed bound, but rescaling must not be what breaks one.
        error, unrepaired = (
            core.compare(one, inputs, device="cpu").error for one in (plan, plan.edit(skip_repairs=["rescale"]))
        )
        assert np.isfinite(error) or not np.isfinite(unrepaired), seed
    assert rescaled > SEEDS / 3 and rescaled > with_muls > SEEDS / 10
