"""On random graphs, a rescaled model run in fp32 equals its source bit for bit. The seed is the test's id."""

import numpy as np
import onnx
import pytest

import core
from core.model.model import graph_of
from core.passes.pipeline import repaired
from core.passes.rescale.stretches import ScaleEquations
from tests.helpers import all_nodes, normal, parse, seeds, session, sweep
from tests.rewrite.test_random_graphs import SAMPLE, Writer, rounding_noise

BOTH_BRANCHES = [SAMPLE, {**SAMPLE, "flag": np.array(False)}]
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
    before, after = session(proto, False), session(repaired(graph, rescales).graph.proto, False)
    for sample in BOTH_BRANCHES:
        for expected, found in zip(before.run(None, sample), after.run(None, sample), strict=True):
            np.testing.assert_array_equal(found, expected)


@sweep(3 * len(LAYERS))
def test_any_solution_of_the_laws_is_exact(seed, build):
    """Whatever the ranges would ask for: every stretch is scaled at random, some of them through added Muls."""
    proto, chance = drawn(seed)
    graph = graph_of(build(proto))
    structure = ScaleEquations(graph, {"lowest", "upper"})
    activations = [name for name in (*graph.inputs, *graph.producer) if graph.is_fp32(name)]
    activations = [name for name in activations if name not in graph.constants]
    system = structure.solved({name for name in activations if chance.random() < 0.5})
    shifts = {free: chance.choice([-4, 4, 8]) for name in activations for free in system.form(name)}
    exponents = {name: sum(shifts[free] * by for free, by in system.form(name).items()) for name in activations}
    scaled = {name: int(exponent) for name, exponent in exponents.items() if exponent}
    nodes = tuple(graph.nodes[index].id for index in structure.carriers(scaled))
    assert_same(proto, graph, (core.Repair("rescale", nodes, "", exponents=tuple(scaled.items())),))


def muls(proto):
    return sum(node.op_type == "Mul" for node in all_nodes(proto.graph))


@pytest.mark.sweep
def test_the_rescalings_that_plans_make_are_exact_and_export(build, tmp_path):
    """Scaling by a power of two adds no error, so in fp16 only ordinary rounding may remain.

    The unit is the error of one rounding. A graph has some tens of nodes that round, so none may reach 20 units, and
    since most roundings are small or cancel, the median graph stays under 2.
    """
    drawn_seeds, errors, with_muls = seeds(len(LAYERS)), [], 0
    for seed in drawn_seeds:
        proto, _ = drawn(seed)
        model = build(proto)
        inputs = core.load_inputs(model, BOTH_BRANCHES)
        plan = core.resolve(model, ranges=core.measure_ranges(model, inputs))
        if not (rescales := tuple(repair for repair in plan.repairs if repair.kind == "rescale")):
            continue
        for some in {rescales, rescales[:1]}:
            assert_same(proto, graph_of(model), some)
        core.convert(plan, tmp_path / "first.onnx")
        core.convert(core.parse_plan(core.open_model(model.path), plan.to_json()), tmp_path / "again.onnx")
        assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes(), seed
        with_muls += muls(onnx.load(tmp_path / "first.onnx")) > muls(proto)
        noise = max(rounding_noise(proto, sample) for sample in BOTH_BRANCHES)
        errors.append(core.compare(plan, inputs, device="cpu").error / noise)
        assert errors[-1] < 20, seed
    assert np.median(errors) < 2
    assert len(errors) > len(drawn_seeds) / 3 and len(errors) > with_muls > len(drawn_seeds) / 10
