"""The load check, with an onnxruntime that crashes."""

import pytest

import core
from core.rewrite.loader import stop_loader
from tests.helpers import normal
from tests.runtime.fakes import with_module

CRASHING = """import os, onnxruntime
class Crashing(onnxruntime.InferenceSession):
    def __init__(self, model, options, **more):
        if b"x_fp16" in model and options.graph_optimization_level.name in {levels}:
            os._exit(1)
        super().__init__(model, options, **more)
onnxruntime.InferenceSession = Crashing"""


@pytest.fixture
def convert_crashing_at(build, tmp_path, monkeypatch):
    def convert(*levels):
        variables = with_module(tmp_path / "site", "sitecustomize", CRASHING.format(levels=levels))
        monkeypatch.setenv("PYTHONPATH", variables["PYTHONPATH"])
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
        stop_loader()
        model = build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
        return core.convert(core.resolve(model), tmp_path / "o.onnx", unchecked=True)

    yield convert
    stop_loader()


def test_a_crash_in_the_cpus_layouts_is_a_note(convert_crashing_at):
    assert "ORT_ENABLE_EXTENDED" in convert_crashing_at("ORT_ENABLE_ALL").notes[0]


def test_a_crash_on_any_fp16_is_a_message(convert_crashing_at):
    with pytest.raises(core.DeviceError, match="optimiser crashes"):
        convert_crashing_at("ORT_ENABLE_ALL", "ORT_ENABLE_EXTENDED")
