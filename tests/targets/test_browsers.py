"""Which build of onnxruntime-web an export needs. The expected nodes are those for which Chromium left the GPU."""

import numpy as np
import pytest

import core
from tests import patterns
from tests.helpers import normal

DEFAULT, NATIVE = "onnxruntime-web", "onnxruntime-web/webgpu"
WEIGHTS = patterns.weights(8) | {"last": np.array([-1]), "sizes": np.array([4, 4])}
MASK = "b = Cast <to = 9> (mask) u = Unsqueeze(b, last) m = And(u, u) y = Where(m, h, zero_f)"
CAUSAL = "s = Shape(h) o = ConstantOfShape <value = float[1] {1}> (s) t = Trilu(o) y = Add(h, t)"
NORM = """m = ReduceMean(h, last) c = Sub(h, m) p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, eps) r = Sqrt(e)
    d = Div(c, r) a = Mul(d, gain) n = Add(a, bias) y = MatMul(n, w)"""
DOUBLE = "d = Cast <to = 11> (h) e = Exp(d) f = Cast <to = 1> (e)"

# After `h = MatMul(x, w)`: the nodes, the opset, and what the default build runs on the CPU.
FALLBACKS = {
    "plain": ("y = Relu(h)", 17, None),
    "missing ops": ("a = Max(h, x) b = Max(a, one) y = Trilu(b)", 17, "2 Max and 1 Trilu"),
    "duplicates": ("a = Max(h, x) b = Max(h, x) y = Add(a, b)", 17, "1 Max"),
    "no-op": ("i = Identity(h) y = Relu(i)", 17, None),
    "constants": ("t = Trilu(w) y = MatMul(h, t)", 17, None),
    "shape arithmetic": (CAUSAL, 17, None),
    "mask from an input": (MASK, 17, None),
    "mask from data": ("a = Less(h, one) b = Less(x, h) m = And(a, b) y = Where(m, h, x)", 17, "1 And"),
    "lowered": ("a, b = Split <axis = 2> (h, sizes) y = Add(a, b)", 17, "1 Split in fp16"),
    "added casts": ("y = Relu(h)", 23, "2 Cast at opset 23"),
    "fused casts": (NORM, 23, "2 Cast at opset 23"),
}


def model_of(build, nodes, opset=17):
    text = f"g (float[B,S,8] x, int64[B,S] mask) => (float[B,S,D] y) {{ h = MatMul(x, w) {nodes} }}"
    return build(text, opset, **WEIGHTS)


def plan_of(model, target="webgpu"):
    return core.resolve(model, target=target).override(core.Override("op:MatMul", "always"))


@pytest.mark.parametrize(("nodes", "opset", "on_cpu"), FALLBACKS.values(), ids=FALLBACKS)
def test_the_nodes_that_the_default_build_runs_on_the_cpu(nodes, opset, on_cpu, build):
    warning = plan_of(model_of(build, nodes, opset)).warning("browser_build")
    if on_cpu is None:
        assert warning is None
    else:
        assert f"would run {on_cpu} on the CPU" in warning and warning.endswith(f"Import '{NATIVE}'.")
        assert "the default build" in warning and "the /webgpu build" not in warning


def test_it_follows_the_plan_and_the_target(build):
    model = model_of(build, FALLBACKS["lowered"][0])
    assert plan_of(model).warning("browser_build")
    assert not plan_of(model).override(core.Override("op:Split", "never")).warning("browser_build")
    assert not plan_of(model, "cuda").warning("browser_build")


def test_a_build_that_loads_beats_one_with_more_on_the_gpu(build):
    warning = plan_of(model_of(build, f"{DOUBLE} y = Max(f, x)")).warning("browser_build")
    assert "would run 1 Max on the CPU" in warning and warning.endswith(f"Import '{DEFAULT}'.")
    assert "will not load the export, as it has no kernel for 2 Cast in double and 1 Exp in double" in warning


def test_no_build_is_advised_where_neither_loads(build):
    nodes = f"{DOUBLE} u = Cast <to = 12> (f) r = ReduceMax(u) y = Cast <to = 1> (r)"
    warning = plan_of(model_of(build, nodes)).warning("browser_build")
    assert warning.count("will not load") == 2 and "1 ReduceMax in uint32" in warning
    assert "Import" not in warning and warning.arguments["build"] is None


def test_it_reaches_the_library_the_command_and_the_report(build, cli, tmp_path):
    model = build("g (float[B,8] x) => (float[B,8] y) { h = MatMul(x, w) y = Softplus(h) }", w=normal(8, 8))
    words = "would run 1 Softplus on the CPU"
    export = core.convert(core.resolve(model, target="webgpu"), tmp_path / "library.onnx", unchecked=True)
    assert any(words in warning for warning in export.warnings)
    arguments = "convert", model.path, "-o", "out.onnx", "--target", "webgpu", "--unchecked"
    assert words in cli(*arguments, "--report", "report.html").err
    assert words in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert any(words in warning for warning in cli(*arguments, "--json").json["warnings"])
