"""A real transformer from Hugging Face."""

import pytest
from huggingface_hub import hf_hub_download

import core

pytestmark = pytest.mark.hub


def test_minilm_halves_with_every_heavy_node_low(tmp_path):
    model = core.open_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    plan, inputs = core.resolve(model), core.load_inputs(model)
    padded = inputs[0]
    padded["attention_mask"][:, 40:] = 0
    written = core.convert(plan, tmp_path / "minilm.onnx")
    assert core.summarise(plan).heavy_low == 48 and written.notes == ()
    assert written.size_bytes <= 0.55 * model.size_bytes
    assert core.compare_file(model, written.path, core.load_inputs(model, padded), device="cpu").error <= 3e-3
    # Its mask constant is the lowest fp32 value.
    assert core.compare(plan.override(core.Override("*", "always")), inputs, device="cpu").passed is False
