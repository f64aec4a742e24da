"""A model in which there is nothing to convert says so before any input is made."""

import numpy as np
import onnx
import pytest

import core
from tests.folder import tiny
from tests.helpers import low, normal, session

QUANTISATION = {"s": 0.05, "z": np.int8(0), "w": np.int8(normal(8, 8, scale=30))}
LAYER = "g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }"
MODELS = {
    "integers": ("g (int64[N,8] x) => (int64[N,8] y) { y = Add(x, x) }", {}, {}, "has no fp32 node"),
    "qlinear": (
        """g (float[N,8] x) => (float[N,8] y) { q = QuantizeLinear(x, s, z)
        p = QLinearMatMul(q, s, z, w, s, z, s, z) d = DequantizeLinear(p, s, z) y = Softmax(d) }""",
        QUANTISATION,
        {},
        "layers are quantised",
    ),
    "qdq": (
        """g (float[N,8] x) => (float[N,8] y) { q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, s, z) p = MatMul(a, b) r = Relu(p)
        t = QuantizeLinear(r, s, z) y = DequantizeLinear(t, s, z) }""",
        QUANTISATION,
        {},
        "layers are quantised",
    ),
    "no weights": (LAYER, {"w": normal(8, 8)}, {"target": "cpu"}, "no weight that is worth storing"),
}


@pytest.fixture
def no_inputs(monkeypatch):
    def made(*_):
        pytest.fail("Inputs were made.")

    for module in ("core.inputs.load", "core.search.tune", "core.search.blame"):
        monkeypatch.setattr(f"{module}.load_inputs", made)


@pytest.mark.parametrize("name", MODELS)
def test_convert_writes_it_unchanged_and_the_searches_refuse(name, build, tmp_path, request):
    text, weights, options, cause = MODELS[name]
    model, convert, tune, blame = build(text, **weights), core.convert, core.tune, core.blame
    request.getfixturevalue("no_inputs")
    for bound in (None, 1e-3):
        result = convert(model, tmp_path / "o.onnx", max_error=bound, **options)
        (warning,) = [one for one in result.warnings if one.code == "nothing_to_convert"]
        assert cause in warning and warning.remedy and result.comparison is None
    sample = {"x": normal(3, 8).astype(np.int64 if name == "integers" else np.float32)}
    np.testing.assert_array_equal(*(session(path).run(None, sample) for path in (model.path, result.path)))
    for search in (lambda: tune(result.plan, None, 1e-3), lambda: blame(result.plan)):
        with pytest.raises(core.InputError) as error:
            search()
        assert error.value.message == warning


def test_an_opset_without_the_low_type_is_named(build):
    warning = core.resolve(build(LAYER, 12, w=normal(8, 8)), dtype="bf16").warning("nothing_to_convert")
    assert "No node of the model can run in bf16" in warning and "--opset 13" in warning


@pytest.mark.parametrize("options", [{}, {"target": "cpu"}])
def test_overrides_that_keep_everything_are_the_users_choice(options, build, tmp_path):
    model = build(LAYER.replace("8", "64"), w=normal(64, 64))
    kept = [core.Override("*", "never", keep_weights=True)]
    result = core.convert(model, tmp_path / "o.onnx", overrides=kept, **options)
    assert not low(result.plan) and not result.plan.low_weights
    assert not result.plan.warning("nothing_to_convert") and result.comparison.error == 0


def test_low_ports_are_something_to_convert(build, tmp_path):
    text, weights, *_ = MODELS["qlinear"]
    result = core.convert(build(text, **weights), tmp_path / "o.onnx", io="low")
    assert not result.plan.warning("nothing_to_convert") and result.comparison.error > 0


def test_a_float_layer_among_integer_ones_is_converted(build, tmp_path):
    text = MODELS["qlinear"][0].replace("Softmax(d)", "MatMul(d, v)")
    result = core.convert(build(text, **QUANTISATION, v=normal(8, 8)), tmp_path / "o.onnx")
    assert [node.op for node in result.plan.graph_nodes if node.id in low(result.plan)] == ["MatMul"]
    assert not result.plan.warning("nothing_to_convert")


def test_a_folder_converts_around_such_a_component(build, tmp_path):
    folder = tiny.copy("t5", tmp_path)
    onnx.save(onnx.load(build(MODELS["integers"][0]).path), folder / "counter.onnx")
    result = core.convert(folder, tmp_path / "out")
    halves = {
        file.name
        for file in (tmp_path / "out").glob("*.onnx")
        if any(tensor.data_type == tensor.FLOAT16 for tensor in onnx.load(file).graph.initializer)
    }
    assert tiny.ENCODER in halves and (tmp_path / "out" / "counter.onnx").exists() and "counter.onnx" not in halves
    assert result.comparison.passed
