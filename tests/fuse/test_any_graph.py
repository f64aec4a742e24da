"""Fusing holds for any graph and any overrides. The seed is the test's id."""

import numpy as np
import onnx
import pytest

import core
from tests.fuse.tiny import error_of_file, fused_in_fp32, ops
from tests.helpers import normal, parse, session, sweep
from tests.patterns import ACTIVATIONS, NORMS, spelt, weights
from tests.rewrite.test_random_graphs import SAMPLE, Writer, random_overrides, relative_error, rounding_noise


class WithWholeLayers(Writer):
    def attention(self, out, a, b, *rest):
        keys = self.random.choice([a, b])
        if self.random.random() < 0.5:
            layers = f"{out}Q = MatMul({a}, w0)\n{out}K = MatMul({keys}, w1)\n{out}V = MatMul({keys}, w2)\n"
            return (
                f"{layers}{super().attention(f'{out}p', f'{out}Q', f'{out}K', *rest)}\n{out} = MatMul({out}p, {out}V)"
            )
        return f"{super().attention(f'{out}p', a, b, *rest)}\n{out} = MatMul({out}p, {keys})"

    def norm(self, out, a, b, *rest):
        layer = f"{out}l = MatMul({a}, w0)\n{out}b = Add({out}l, bias)\n{out}s = Mul({out}b, gain)\n"
        skip = f"{out}t = Add({out}{self.random.choice('lbs')}, {b})\n"
        return f"{layer}{skip}{super().norm(f'{out}n', f'{out}t')}\n{out} = Identity({out}n)"


def drawn(seed):
    writer = WithWholeLayers(seed)
    text, last, other = writer.block(["x", "y"], writer.random.randint(3, 12), 0)
    outputs = ", ".join(f"float[4,4] {name}" for name in dict.fromkeys([last, other]))
    graph = f"g (float[4,4] x, float[4,4] y, bool flag, float[4] keep) => ({outputs}) {{ {text} }}"
    return parse(graph, writer.random.choice([15, 17]), **writer.weights), writer.random


@sweep(20)
def test_in_fp32_it_equals_the_source(seed, build, tmp_path):
    proto, _ = drawn(seed)
    fused_in_fp32(build(proto), tmp_path / "o.onnx")
    source, fused = session(proto, False), session(tmp_path / "o.onnx", False)
    for sample in (SAMPLE, SAMPLE | {"flag": np.array(False), "keep": np.float32([0, 1, 1, 1])}):
        errors = map(relative_error, fused.run(None, sample), source.run(None, sample))
        assert max(errors) < rounding_noise(proto, sample) / 20


@sweep(15)
def test_any_overrides_load_on_cuda_keep_the_values_and_replay(seed, build, census, on_cuda, tmp_path):
    proto, chance = drawn(seed)
    model = build(proto)
    inputs = core.load_inputs(model, SAMPLE)
    options = {"dtype": chance.choice(["fp16", "bf16"]), "ranges": core.measure_ranges(model, inputs)}
    plan = core.resolve(model, fuse=True, overrides=random_overrides(model, chance), **options)
    if plan.warning("guard_defied"):
        plan = plan.edit(overrides=[override for override in plan.overrides if override.colour == "never"])
    bound = 40 * rounding_noise(proto, SAMPLE) * (8 if plan.dtype == "bf16" else 1)
    assert core.compare(plan, inputs, device="cpu").error < bound
    for fusion in core.find_fusions(plan).made:
        assert plan.nodes[fusion.node].precision == fusion.precision
    if census(model.path)["loads"]:  # The runtime's own GELU fusion breaks a few such graphs.
        on_cuda(plan)
        core.convert(core.parse_plan(model, plan.to_json()), tmp_path / "again.onnx")
        assert onnx.load(tmp_path / "again.onnx") == onnx.load(tmp_path / "cuda.onnx")


@pytest.mark.parametrize("name", [*NORMS, *ACTIVATIONS])
def test_each_exporters_spelling_is_fused(name, build, tmp_path):
    layer = "h = MatMul(x, w) b = Add(h, bias) " + ("t = Add(b, x)" if name in NORMS else "t = Identity(b)")
    text = f"g (float[B,S,8] x) => (float[B,S,8] y) {{ {layer} {spelt((NORMS | ACTIVATIONS)[name], 't', 'y')} }}"
    model = build(text, **weights(8))
    found = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx"))
    assert error_of_file(model, tmp_path / "o.onnx", [{"x": normal(3, 5, 8)}]) < 1e-6
    if name == "tf2onnx LayerNorm":
        assert "does not divide by the root" in found.missed[0].explanation
    else:
        left = ops(tmp_path / "o.onnx")
        assert len(found.made) == 1 and left.keys() - {"Identity"} == {
            "MatMul",
            found.made[0].op,
            *["Add"] * (name in ("SiLU", "QuickGELU")),
        }
