"""Which onnxruntime an export needs. Each release here is the first whose real CUDA provider loaded that export."""

import pytest

import core
from core.targets import releases
from core.targets.kernels import read_table
from tests.helpers import SAMPLES, normal


@pytest.mark.parametrize(
    ("nodes", "opset", "options", "needed"),
    [
        ("y = Relu(h)", 17, {}, None),
        ("y = Relu(h)", 17, {"dtype": "bf16"}, None),
        ("y = Relu(h)", 17, {"opset": 22}, "1.21"),
        ("y = Relu(h)", 22, {"dtype": "bf16"}, None),
        ("y = Relu(h)", 17, {"opset": 23}, "1.23"),
        ("s = Sigmoid(h) z = Mul(h, s) y = MatMul(z, w)", 17, {"dtype": "bf16"}, "1.23"),
        ("a = Add(h, x) z = LayerNormalization(a, g, g) y = MatMul(z, w)", 17, {"dtype": "bf16"}, "1.24"),
        ("n = ArgMax <axis = 2> (h) y = Cast <to = 1> (n)", 17, {"dtype": "bf16"}, "1.32"),
    ],
)
def test_an_export_says_what_it_needs_beyond_its_source(nodes, opset, options, needed, build, tmp_path):
    text = f"g (float[B,S,8] x) => (float[B,S,D] y) {{ h = MatMul(x, w) {nodes} }}"
    plan = core.resolve(build(text, opset, w=normal(8, 8), g=normal(8)), **options)
    export = core.convert(plan.override(core.Override("*", "always")), tmp_path / "out.onnx", unchecked=True)
    assert export.needs_onnxruntime == needed
    assert [f"onnxruntime {needed} or later" in note for note in export.notes] == [True] * bool(needed)


def test_the_command_names_the_release_and_the_cause(cli):
    arguments = "convert", SAMPLES / "digits_cnn" / "model.onnx", "-o", "out.onnx", "--dtype", "bf16", "--opset", 22
    assert "needs onnxruntime 1.24 or later, for Conv in bf16" in cli(*arguments, "--unchecked").err
    assert cli(*arguments, "--unchecked", "--json").json["needs_onnxruntime"] == "1.24"


def test_the_table_reaches_the_release_that_plans_are_made_for():
    newest = max(map(releases.as_numbers, read_table("releases.json")))
    assert newest == releases.as_numbers(read_table("cuda_kernels.json")["onnxruntime"])
