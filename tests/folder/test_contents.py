"""What a folder is taken to hold, and where its export may go."""

import json
import os
import shutil

import pytest

import core
from tests.folder import tiny
from tests.folder.tiny import DECODERS, ENCODER, FOLDERS, MERGED, PLAIN, WITH_PAST
from tests.helpers import SAMPLES

BERT = FOLDERS / "bert"


@pytest.mark.parametrize(
    ("without", "routes"),
    [
        ((), [(MERGED, MERGED), (PLAIN, WITH_PAST)]),
        ((MERGED,), [(PLAIN, WITH_PAST)]),
        ((PLAIN,), [(MERGED, MERGED), (MERGED, WITH_PAST)]),
        ((MERGED, WITH_PAST), [(PLAIN, PLAIN)]),
        ((MERGED, PLAIN), []),
        ((ENCODER,), []),
    ],
)
def test_the_ways_to_decode(tmp_path, without, routes):
    folder = core.open_folder(tiny.copy("t5", tmp_path, without))
    found = folder.chain.routes if folder.chain else ()
    assert [(route.first.model.path.name, route.later.model.path.name) for route in found] == routes
    assert folder.head == (ENCODER if routes else None)
    assert any("cannot chain" in note for note in folder.notes) == (not routes)


def test_a_repository_keeps_its_layout_and_loses_its_variants(tmp_path):
    source = tiny.copy("bert", tmp_path)
    (source / "onnx").mkdir()
    (source / "model.onnx").rename(source / "onnx/model.onnx")
    tiny.with_external_data(source / "onnx/model.onnx", "model.onnx_data")
    core.convert(source / "onnx/model.onnx", source / "onnx/half.onnx", unchecked=True)
    for junk in ("onnx/model_q4.onnx", "onnx/model_q4.onnx_data", "onnx/._model.onnx", ".git/HEAD", "1_Pooling/a.json"):
        (source / junk).parent.mkdir(exist_ok=True)
        (source / junk).write_text("no model")
    (source / "loop").symlink_to(source)
    configs = {file.name for file in BERT.glob("*.json")}

    export = core.convert(source, tmp_path / "out", unchecked=True)
    written = tiny.listing(tmp_path / "out")
    assert written.keys() == configs | {"onnx/model.onnx", "onnx/model.onnx_data", "1_Pooling/a.json"}
    assert all(written[name] == (source / name).read_bytes() for name in configs)
    assert export.size_bytes == sum(map(len, written.values()))
    assert export.notes == ("Left out, as already converted or quantised: onnx/half.onnx, onnx/model_q4.onnx.",)

    core.convert(source / "onnx", tmp_path / "inner", unchecked=True)
    assert tiny.listing(tmp_path / "inner").keys() == configs | {"model.onnx", "model.onnx_data"}

    core.convert(source, tmp_path / "web", unchecked=True, layout="transformers.js")
    web = tiny.listing(tmp_path / "web")
    assert {name for name in web if "onnx" in name} == {"onnx/model_fp16.onnx", "onnx/model_fp16.onnx_data"}
    own = {"dtype": "fp16", "use_external_data_format": {"model_fp16.onnx": 1}}
    assert json.loads(web["config.json"]) == json.loads(written["config.json"]) | {"transformers.js_config": own}


def test_a_converted_file_that_is_no_variant_is_still_shipped(tmp_path):
    source = tiny.copy("bert", tmp_path)
    core.convert(SAMPLES / "digits_cnn/model.onnx", source / "vision.onnx", unchecked=True)
    export = core.convert(source, tmp_path / "out", unchecked=True)
    assert (tmp_path / "out/vision.onnx").read_bytes() == (source / "vision.onnx").read_bytes()
    assert export.notes == ("Copied unchecked, as already converted or quantised: vision.onnx.",)


def test_bad_folders_and_options_are_refused(refused, tmp_path, monkeypatch):
    source = tiny.copy("bert", tmp_path)
    (tmp_path / "empty").mkdir()
    refused("has no .onnx file", "convert", "empty", "-o", "out")
    core.convert(source, "half", unchecked=True)
    refused("only models that are converted", "compare", "half")
    refused("names a file", "convert", source, "-o", "out.onnx")
    refused("would change the source folder", "convert", source, "-o", source / "fp16")
    refused("which this work needs", "convert", source, "-o", ".")
    refused("does not exist", "convert", source, "-o", "no/out")
    refused("one of the export's own files", "convert", source, "-o", "out", "--save-plan", "out/config.json")
    refused("which this work needs", "convert", source, "-o", "out", "--report", source / "config.json")
    refused("writes a folder", "convert", source / "model.onnx", "-o", "out", "--for", "transformers.js")
    refused("fp16 files for WebGPU", "convert", source, "-o", "out", "--for", "transformers.js", "--target", "cuda")
    refused("has 'logits' in fp32", "convert", source, "-o", "out", "--for", "transformers.js", "--io", "low")
    refused("matches no node", "convert", source, "-o", "out", "--never", "nowhere")
    refused("matches no fp32 input", "convert", source, "-o", "out", "--io", "past*=low")
    refused("no output 'last_hidden_state'", "compare", FOLDERS / "t5", "--max-error", "last_hidden_state=1")
    refused("has no onnx/model_fp16.onnx", "compare", source, "--mixed", "empty")
    refused("the fp32 model itself", "compare", source, "--mixed", source)
    monkeypatch.setattr("core.folder.contents.MOST_FILES", 3)
    refused("holds over 3 files", "convert", source, "-o", "out")


def test_only_an_earlier_export_is_replaced(refused, tmp_path):
    core.convert(BERT, "out", unchecked=True)
    core.convert(BERT, "out", unchecked=True, dtype="bf16", beside={tmp_path / "out/plan.json": "{}"})
    assert "bfloat16" in str(core.open_model("out/model.onnx")._graph.types.values())
    refused("holds plan.json", "convert", BERT, "-o", "out")
    os.remove("out/plan.json")
    with pytest.raises(core.InputError, match="exists"):
        core.convert(BERT, "out", unchecked=True, replace=False)
    shutil.copytree(BERT, "original")
    shutil.copy(FOLDERS / "llama/model.onnx", "original")
    refused("holds model.onnx", "convert", BERT, "-o", "original")


@pytest.mark.parametrize("step", [f"Writing {DECODERS[1]}", "Copying config.json"])
def test_the_folder_appears_whole_or_not_at_all(tmp_path, step):
    plan = core.make_folder_plan(core.open_folder(tiny.copy("whisper", tmp_path, (MERGED, WITH_PAST))))
    core.convert(plan, tmp_path / "old", unchecked=True)
    (tmp_path / "old/config.json").write_text("earlier")
    before = tiny.listing(tmp_path)
    for output in ("new", "old"):
        progress = core.Progress(lambda _, message: message == step and progress.cancel())  # noqa: B023
        with pytest.raises(core.Cancelled):
            core.convert(plan, tmp_path / output, progress, unchecked=True, beside={tmp_path / "plan.json": "{}"})
        assert tiny.listing(tmp_path) == before and not (tmp_path / "new").exists()
