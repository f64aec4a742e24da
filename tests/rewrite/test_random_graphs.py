"""Properties that hold for any graph and any overrides. The seed is the test's id."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import core
from core import internal
from tests.helpers import CODES, FLOAT, all_nodes, all_types, barriers, low, normal, parse, session, sweep
from tests.patterns import ACTIVATIONS, MASKS, NORMS, NUMBERS, spelt

UNARY = ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Softmax", "Transpose", "Identity", "Erf", "Sin", "Cast <to = 1>"]
BINARY = ["Add", "Sub", "Mul", "Max", "MatMul", "Gemm", "CastLike"]


class Writer:
    """Writes nodes over 4x4 tensors, in ONNX's text format."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.weights = {f"w{at}": normal(4, 4, scale=0.5, seed=at) for at in range(3)}
        self.weights |= {"gain": normal(4), "bias": normal(4, seed=1), "two": 2.0, "eps": 1e-5}
        self.weights |= NUMBERS | {"upper": np.triu(np.full((4, 4), NUMBERS["lowest"], "f"), 1)}
        self.weights |= {"turns": np.int64(2), "yes": np.bool_(True), "zero": np.int64(0)}

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def block(self, values, length, depth):
        values, lines = list(values), []
        for _ in range(length):
            out, a, b = self.name(), self.random.choice(values[-3:]), self.random.choice([*values, "w0", "w1", "w2"])
            kinds = ["unary"] * 4 + ["binary"] * 6 + ["constant", "fill", "where", "sequence"]
            kinds += ["norm"] * 3 + ["activation"] * 2 + ["attention"] * 2
            lines.append(
                getattr(self, self.random.choice(kinds + ["branch", "loop"] * (depth < 2)))(out, a, b, values, depth)
            )
            values.append(out)
        return "\n".join(lines), values[-1], self.random.choice(values[-length:])

    def unary(self, out, a, *_):
        return f"{out} = {self.random.choice(UNARY)} ({a})"

    def binary(self, out, a, b, *_):
        return f"{out} = {self.random.choice(BINARY)} ({a}, {b})"

    def constant(self, out, a, *_):
        return f"{out}c = Constant <value_float = 0.5> ()\n{out}m = Mul({a}, {out}c)\n{out} = Add({out}m, {out}c)"

    def fill(self, out, a, *_):
        return f"{out}s = Shape({a})\n{out}f = ConstantOfShape({out}s)\n{out} = Add({a}, {out}f)"

    def where(self, out, a, b, *_):
        return f"{out}g = Greater({a}, {b})\n{out} = Where({out}g, {a}, {b})"

    def sequence(self, out, a, b, *_):
        return f"{out}q = SequenceConstruct({a}, {b})\n{out} = SequenceAt({out}q, zero)"

    def norm(self, out, a, *_):
        return spelt(NORMS[self.random.choice(list(NORMS))], a, out)

    def activation(self, out, a, *_):
        return spelt(ACTIVATIONS[self.random.choice(list(ACTIVATIONS))], a, out)

    def attention(self, out, a, b, *_):
        scores = f"{out}k = Transpose({b})\n{out}q = MatMul({a}, {out}k)\n{out}z = Mul({out}q, half)\n"
        return scores + spelt(MASKS[self.random.choice(list(MASKS))], f"{out}z", out)

    def branch(self, out, a, b, values, depth):
        def body(label):
            text, result, _ = self.block(values, self.random.randint(1, 3), depth + 1)
            return f"{label} = {out}{label} () => (float[4,4] {result}) {{ {text} }}"

        return f"{out} = If (flag) <{body('then_branch')}, {body('else_branch')}>"

    def loop(self, out, a, b, values, depth):
        text, result, _ = self.block([*values, f"{out}state"], self.random.randint(1, 3), depth + 1)
        ports = f"(int64 {out}i, bool {out}go, float[4,4] {out}state) => (bool {out}on, float[4,4] {result})"
        return f"{out} = Loop (turns, yes, {a}) <body = {out}body {ports} {{ {out}on = Identity({out}go)\n{text} }}>"


def random_model(seed, loads=lambda proto: True):
    """The runtime's own GELU fusion breaks a few such graphs in fp32 already. For those, another is drawn."""
    for attempt in range(10):
        proto, chance = _drawn(seed + 10**6 * attempt)
        with contextlib.suppress(InvalidArgument):
            if session(proto) and loads(proto):
                return proto, chance
    pytest.fail("No graph loads.")


def _drawn(seed):
    writer = Writer(seed)
    text, last, other = writer.block(["x", "y"], writer.random.randint(3, 12), 0)
    outputs = ", ".join(f"float[4,4] {name}" for name in dict.fromkeys([last, other]))
    graph = f"g (float[4,4] x, float[4,4] y, bool flag, float[4] keep) => ({outputs}) {{ {text} }}"
    return parse(graph, writer.random.choice([15, 16, 17]), **writer.weights), writer.random


SAMPLE = {
    "x": normal(4, 4, seed=7),
    "y": normal(4, 4, seed=8),
    "flag": np.array(True),
    "keep": np.float32([1, 1, 0, 1]),
}


def random_overrides(model, chance):
    """As often a few as many, since one override inside a region exercises other code than a dozen do."""
    ids = list(core.resolve(model).nodes)
    count = chance.randint(0, len(ids) if chance.random() < 0.5 else min(3, len(ids)))
    return [core.Override(f"id:{node}", chance.choice(internal.COLOURS)) for node in chance.sample(ids, count)]


def relative_error(found, expected):
    return np.linalg.norm(found.astype("d") - expected) / max(np.linalg.norm(expected), 1e-3)


def rounding_noise(proto, sample):
    """The relative error that one rounding to fp16 causes in this graph. Some random graphs amplify it a lot.

    It is measured in fp32, by perturbing the inputs by that much.
    """
    source = session(proto, False)
    expected, errors = source.run(None, sample), [2**-11]
    for at in range(4):
        nudged = {name: sample[name] * (1 + normal(4, 4, scale=2**-11, seed=at)) for name in "xy"}
        errors += map(relative_error, source.run(None, sample | nudged), expected)
    return max(errors)


@sweep(40)
def test_any_overrides_export_as_planned(seed, build, export, tmp_path):
    proto, chance = random_model(seed)
    model = build(proto)
    ids, chosen = list(core.resolve(model).nodes), random_overrides(model, chance)
    plan = core.resolve(
        model, dtype=chance.choice(["fp16", "fp16", "bf16"]), io=chance.choice(["keep", "low"]), overrides=chosen
    )
    mixed = export(plan)

    types, nodes = all_types(mixed), {node.name: node for node in all_nodes(mixed.graph)}
    for node_id, decision in plan.nodes.items():
        node = nodes[node_id]
        floats = {types.get(name) for name in (*node.input, *node.output)} & set(CODES.values())
        assert floats <= {CODES[decision.precision]}, node_id
        assert decision.reason.endswith(".")
        assert decision.colour != "never" or decision.precision == "fp32"

    added = [node for name, node in nodes.items() if node.op_type == "Cast" and name not in ids]
    sources, results = [node.input[0] for node in added], {node.output[0] for node in added}
    constants = {tensor.name for tensor in mixed.graph.initializer}
    assert len(sources) == len(set(sources)), "a value is cast twice"
    assert results.isdisjoint(sources), "a round trip"
    assert constants.isdisjoint(sources), "a weight is cast at run time"
    assert core.summarise(plan).casts == len(added)

    first = (tmp_path / "export.onnx").read_bytes()
    core.convert(core.parse_plan(core.open_model(model.path), plan.to_json()), tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == first


@sweep(25)
def test_any_overrides_load_on_cuda_in_both_types(seed, build, census, on_cuda, tmp_path):
    proto, chance = random_model(seed, lambda drawn: census(build(drawn).path)["loads"])
    model = build(proto)
    chosen, io = random_overrides(model, chance), chance.choice(["keep", "low"])
    for dtype in ("fp16", "bf16"):
        on_cuda(core.resolve(model, dtype=dtype, io=io, overrides=chosen))
        on_cuda(core.resolve(model, dtype=dtype))
        # Only the runtime's early passes count a CastLike's second input as a use, so either outcome is possible.
        uncertain = any(node.op_type == "CastLike" for node in all_nodes(proto.graph))
        assert uncertain or barriers(onnx.load(tmp_path / "cuda.onnx")) == []


@sweep(12)
def test_both_low_types_in_one_plan_load_on_cuda_as_planned(seed, build, census, on_cuda, tmp_path):
    proto, chance = random_model(seed, lambda drawn: census(build(drawn).path)["loads"])
    model = build(proto)
    chosen = [
        core.Override(one.selector, "always", dtype=chance.choice(["fp16", "bf16"])) if chance.random() < 0.6 else one
        for one in random_overrides(model, chance)
    ]
    plan = core.resolve(model, dtype=chance.choice(["fp16", "bf16"]), io_by_port={"x": "low"}, overrides=chosen)
    on_cuda(plan)
    mixed = onnx.load(tmp_path / "cuda.onnx")
    types, nodes = all_types(mixed), {node.name: node for node in all_nodes(mixed.graph)}
    assert (types["x"], types["y"]) == (CODES[plan.dtype], FLOAT)
    for node_id, decision in plan.nodes.items():
        floats = {types.get(name) for name in (*nodes[node_id].input, *nodes[node_id].output)} & set(CODES.values())
        assert floats <= {CODES[decision.precision]} or nodes[node_id].op_type == "Constant", node_id
    core.convert(core.parse_plan(model, plan.to_json()), tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == mixed


@sweep(25)
def test_any_overrides_keep_the_values(seed, build, export):
    """Emulated, which fuses nothing, and as the CPU provider fuses it."""
    proto, chance = random_model(seed)
    model = build(proto)
    inputs = core.load_inputs(model, SAMPLE)
    ranges, chosen = core.measure_ranges(model, inputs), random_overrides(model, chance)
    expected, unit = session(proto, False).run(None, SAMPLE), rounding_noise(proto, SAMPLE)
    for dtype, coarser in (("fp16", 1), ("bf16", 8)):
        plan = core.resolve(model, dtype=dtype, ranges=ranges, overrides=chosen)
        if any(warning.code == "guard_defied" for warning in plan.warnings):
            plan = plan.edit(overrides=[override for override in chosen if override.colour == "never"])
        bound = 40 * unit * coarser
        assert core.compare(plan, inputs, device="cpu").error < bound
        if dtype == "fp16":
            assert max(map(relative_error, session(export(plan)).run(None, SAMPLE), expected)) < bound


@sweep(12)
def test_all_never_is_exactly_fp32(seed, build, export):
    proto, _ = random_model(seed)
    plan = core.resolve(build(proto), overrides=[core.Override("*", "never")])
    mixed = export(plan)
    assert low(plan) == set()
    assert set(all_types(mixed).values()) & set(CODES.values()) == {FLOAT}
    for expected, found in zip(
        session(proto, False).run(None, SAMPLE), session(mixed, False).run(None, SAMPLE), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@sweep(12)
def test_ranges_are_those_of_the_real_tensors(seed, build):
    proto, _ = random_model(seed)
    model = build(proto)
    ranges = core.measure_ranges(model, core.load_inputs(model, SAMPLE))
    types = all_types(proto)
    names = [
        node.output[0] for node in proto.graph.node if types[node.output[0]] == FLOAT and node.op_type != "Constant"
    ]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for name, values in zip(names, session(proto, False).run(None, SAMPLE)):
        assert ranges.peak(name) == pytest.approx(np.abs(values[np.isfinite(values)]).max(), rel=1e-5)
