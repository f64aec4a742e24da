"""A model folder is one piece of work: one plan, one verdict, one export and one report."""

import io
import json
import shlex
import shutil
import sys
import zipfile

import onnx
import pytest

import core
from components.work import edits, exports, opening, storage
from components.work.files import sources
from components.work.saved import store
from tests.app import models
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App

pytestmark = pytest.mark.usefixtures("headless")
TINY = ROOT / "tests" / "tiny_folders"
ENCODER, DECODER, WITH_PAST, MERGED = (
    f"{name}.onnx" for name in ("encoder_model", "decoder_model", "decoder_with_past_model", "decoder_model_merged")
)


@pytest.fixture
def t5(tmp_path):
    return shutil.copytree(TINY / "t5", tmp_path / "models" / "t5")


@pytest.fixture
def merged_t5(t5):
    """With one decoder, which halves the time of a run."""
    for name in (DECODER, WITH_PAST):
        (t5 / name).unlink()
    return t5


@pytest.fixture
def prompts(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("the cat sat\na dog ran\n")
    return path


def opened(folder, inputs):
    """With short texts, and with its ranges measured."""
    opening.open_path(folder).document.configure(inputs=core.InputSpec(path=str(inputs), generate=3), latency=False)
    return App("graph", folder).settle()


def switched(app, name):
    app.widget("button_group", "component").set_value(name)
    return app.run()


def weighted(bench):
    """The id of the last MatMul that reads a weight."""
    graph = onnx.load(bench.model.path).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights][-1]


def in_fp32(bench):
    """By component, how many heavy nodes are."""
    return {name: one.summary.heavy - one.summary.heavy_low for name, one in bench.components.items()}


def files_of(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_from_a_folder_to_its_texts_and_its_export(merged_t5, prompts, tmp_path, cli):
    app = opened(merged_t5, prompts).click("run").settle()
    assert "end to end" in app.words and "✓ passes" in app.words and "Folder size" in app.words
    for page in ("inputs", "nodes", "runs", "tune", "outputs"):
        assert switched(app.visit(page), MERGED).bench.name == MERGED
    (text, _) = app.bench.runs.check().generation
    assert text.prompt in app.words and len(app.bench.runs.all) == 1

    download = app.visit("export").finish().session.view.download
    zipfile.ZipFile(io.BytesIO(download.data)).extractall(tmp_path / "download")
    downloaded = files_of(tmp_path / "download" / "t5.fp16")
    assert downloaded.keys() == files_of(merged_t5).keys() and download.name == "t5.fp16.zip"
    assert "Saved" in app.submit("save_to_path", "export_path", tmp_path / "saved").finish().words
    (tmp_path / "saved.plan.json").rename(tmp_path / "t5.fp16.plan.json")
    assert cli(*shlex.split(exports.command(app.bench))[1:]).status == 0
    assert downloaded == files_of(tmp_path / "saved") == files_of(tmp_path / "t5.fp16")

    switched(app.visit("graph"), ENCODER).bench.editor.edit(overrides=(core.Override("op:MatMul", "never"),))
    assert "stale" in switched(app, MERGED).words and not exports.has_passed(app.bench)


def test_a_failure_names_its_component_and_node_and_is_fixed(merged_t5, prompts):
    app = opened(merged_t5, prompts).panel("Overrides").click("force_low")  # The masks then overflow.
    assert all(map(edits.is_forced, app.bench.plans))
    assert "The cause is in encoder_model, at /Mul." in switched(app, MERGED).visit("export").finish().words
    assert app.session.view.download is None and app.test.button(key="save_to_path").disabled

    app.click("show_culprit")
    assert (app.session.page, app.bench.name, app.session.view.selection.ids) == ("graph", ENCODER, ("/Mul",))
    switched(app, MERGED).panel("Result").click("find_cause").settle()
    assert app.bench.name == ENCODER and app.bench.results.current_blame() and "encoder_model alone" in app.words
    assert app.bench.components[MERGED].results.blame is None and len(app.bench.runs.all) == 1

    app.panel("Result").click("mend").settle()
    assert exports.has_passed(app.bench) and not any(map(edits.is_forced, app.bench.plans))
    assert not app.bench.whole.replayed


def test_an_override_reaches_the_decoders_that_share_its_weights(t5, restart):
    bench = opening.open_path(t5).components[DECODER]
    node, before = weighted(bench), in_fp32(bench)
    bench.editor.edit(overrides=edits.assigned(bench.plan, [node], "never"))
    gained = {name: count - before[name] for name, count in in_fp32(bench).items()}
    assert gained == {ENCODER: 0, DECODER: 1, WITH_PAST: 1, MERGED: 2}

    merged = bench.components[MERGED]  # A reset in one of its branches takes them all away.
    merged.editor.edit(overrides=edits.reset(merged.plan, bench.folder.counterparts(DECODER, [node])[MERGED][:1]))
    assert in_fp32(bench) == before and not any(plan.overrides for plan in bench.plans)
    assert bench.first.editor.undo()
    digest = bench.whole.digest
    restart()
    assert opening.open_path(t5).whole.digest == digest and in_fp32(bench) != before


def test_options_and_linked_ports_are_shared(t5):
    encoder = opening.open_path(t5)
    decoder = encoder.components[DECODER]
    decoder.editor.edit(target="webgpu", weights="low")
    assert {(plan.target, plan.weights) for plan in encoder.plans} == {("webgpu", "low")}
    encoder.editor.edit(io_by_port={"last_hidden_state": "low"})
    assert decoder.plan.low_ports == ("encoder_hidden_states",)
    decoder.editor.edit(io_by_port={"encoder_hidden_states": "keep"})
    assert not any(plan.low_ports for plan in encoder.plans)


def test_a_locked_plan_replays_until_any_component_is_edited(t5, tmp_path):
    locked = core.make_folder_plan(
        core.open_folder(t5), layout="transformers.js", overrides=[core.Override("op:Softmax", "never")]
    )
    locked.save(tmp_path / "plan.json")
    bench = App("graph", t5, "--plan", tmp_path / "plan.json").bench
    assert bench.whole.replayed and bench.whole.to_json() == locked.to_json()
    bench.editor.edit(target="cuda")  # Which the layout does not allow.
    assert bench.whole.layout is None and not any(plan.replayed for plan in bench.plans)
    assert bench.editor.undo() and bench.whole.to_json() == locked.to_json()


def test_a_folder_of_one_model_has_no_switcher_and_exports_for_transformers_js(prompts):
    app = App("graph", TINY / "bert", "--inputs", prompts).settle()
    assert not [group for group in app.test.button_group if group.key == "component"]
    app.visit("export").finish().widget("button_group", "layout").set_value("transformers.js")
    archive = zipfile.ZipFile(io.BytesIO(app.run().finish().session.view.download.data))
    assert "bert.fp16/onnx/model_fp16.onnx" in archive.namelist() and app.bench.plan.target == "webgpu"
    assert json.loads(archive.read("bert.fp16/config.json"))["transformers.js_config"]["dtype"] == "fp16"


def test_components_that_are_not_chained_are_checked_on_built_in_inputs(tmp_path, prompts):
    models.layered(tmp_path / "pipeline" / "unet" / "model.onnx", 2)
    shutil.copytree(TINY / "bert", tmp_path / "pipeline" / "text_encoder")
    app = App("inputs", tmp_path / "pipeline", "--inputs", prompts)
    assert app.words.count("cannot chain this folder's components") == 2 and app.bench.work.inputs.is_built_in
    words = app.visit("graph").click("run").settle().words
    assert words.count("By itself: ") == 2 and "so try the export on real data" in words


def test_a_folder_is_one_saved_work_apart_from_that_on_its_files(t5, tmp_path, restart):
    alone, whole = opening.open_path(t5 / ENCODER), opening.open_path(t5)
    whole.editor.edit(overrides=(core.Override("op:Softmax", "never"),))
    assert not alone.plan.overrides and [work.title for _, work in store.recent()] == ["t5", "t5 · encoder_model"]
    restart()
    moved = opening.open_path(t5.rename(tmp_path / "moved"))
    assert moved.store.key == whole.store.key and moved.plan.overrides and moved.model.path.parent.name == "moved"
    storage.delete(storage.of_work(moved.store, moved.work))
    assert [work.title for _, work in store.recent()] == ["t5 · encoder_model"]


def test_a_folder_that_has_changed_inherits_the_overrides(t5):
    first = opening.open_path(t5)
    first.editor.edit(overrides=edits.assigned(first.plan, [weighted(first)], "never"), dtype="bf16")
    (t5 / WITH_PAST).unlink()
    second = opening.open_path(t5)
    assert second.store.key != first.store.key and second.plan.digest == first.plan.digest
    assert {plan.dtype for plan in second.plans} == {"bf16"} and "were carried over;" in second.jobs.outcome.message


def test_a_job_is_refused_once_a_component_has_other_weights(merged_t5):
    bench, model = opening.open_path(merged_t5), onnx.load(merged_t5 / ENCODER)
    bench.whole.to_json()  # As the Export page does. After that, the server reads no weights.
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(model, merged_t5 / ENCODER)
    download = exports.prepare(bench, anyway=True)
    wait_for(lambda: not bench.jobs.busy)
    assert download.data is None and "has changed since" in bench.jobs.outcome.message


def test_an_export_overwrites_nothing_that_any_work_reads(t5, tmp_path, layered):
    other = shutil.copytree(TINY / "bert", tmp_path / "bert")
    single, _, bench = map(opening.open_path, (layered, other, t5))
    before = files_of(t5), files_of(other)
    refusals = {t5: "source folder", t5 / "out": "source folder", other: "would be lost", other / "out": "work 'bert'"}
    for path, words in (refusals | {tmp_path / "out.onnx": "names a file"}).items():
        with pytest.raises(core.InputError, match=words):
            exports.save(bench, path, replace=True, anyway=True)
    with pytest.raises(core.InputError, match="saved work 't5'"):
        exports.save(single, t5 / DECODER, replace=True, anyway=True)
    assert (files_of(t5), files_of(other)) == before


def test_a_root_covers_every_file_of_a_folder(t5, prompts):
    sys.argv += ["--root", str(t5.parent)]
    bench = opening.open_path(t5)
    (t5 / "notes.txt").symlink_to(prompts)  # The export would copy it.
    with pytest.raises(core.InputError, match="uses files under"):
        exports.prepare(bench, anyway=True)
    opening.close(bench.store.folder)
    with pytest.raises(core.InputError, match="uses files under"):
        opening.open_path(t5)


def test_several_uploaded_models_are_a_folder_without_the_inputs_that_came_along(t5):
    files = files_of(t5) | {"prompts.txt": b"the cat", "README.md": b"T5"}
    bench = opening.open_path(sources.keep_folder(files))
    inputs, unused = sources.uploaded_beside(bench.model, files, bench.folder)
    assert {file.name for file in bench.folder.files} == files_of(t5).keys()
    assert (inputs.read_bytes(), unused) == (b"the cat", ["README.md"]) and "convert FOLDER" in exports.command(bench)
