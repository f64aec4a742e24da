"""The product from end to end. `make floors` runs this with every dependency at its lowest allowed version."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import core
from tests import toys
from tests.helpers import SAMPLES, session

pytestmark = pytest.mark.floors


@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
def test_a_sample_converts_from_frozen_inputs(name, cli, tmp_path):
    source = SAMPLES / name / "model.onnx"
    assert cli("inputs", source, source.with_name("inputs.npz"), "-o", "frozen").status == 0
    found = cli("convert", source, "-o", "out.onnx", "--inputs", "frozen", "--report", "report.html", "--json").json
    assert found["comparison"]["passed"] and found["heavy_low"] == found["heavy"] > 0
    sample = dict(np.load(next(tmp_path.glob("frozen/*.npz"))))
    expected, got = (session(path).run(None, sample)[0] for path in (source, tmp_path / "out.onnx"))
    assert np.abs(got - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.hub
def test_a_real_model_converts_from_text(cli, tmp_path):
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (tmp_path / "texts.txt").write_text("Hello world\nA second text, which is longer.")
    found = cli("convert", source, "-o", "out.onnx", "--inputs", "texts.txt", "--json").json
    assert found["comparison"]["passed"] and found["size_bytes"] < 0.51 * found["source_bytes"]
    assert core.load_inputs(core.open_model(source), "texts.txt")[0]["input_ids"].tolist() == [[101, 7592, 2088, 102]]


def test_photos_go_through_their_processor_on_two_workers(cli, tmp_path):
    model, photos = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    found = cli("compare", model.path, "--inputs", photos, "--device", "cpu", "--jobs", 2, "--json").json
    assert found["passed"] and found["workers"] == ["local-1", "local-2"]
