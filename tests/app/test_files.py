"""Files on their way in and out."""

import io
import json
import os
import shlex
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import core
from components.panels.node_table import as_csv
from components.work import exports, input_setup, opening
from components.work.files import sources
from components.work.files.access import Access
from components.work.jobs import measuring, mixed
from components.work.wording import in_app
from tests.app import models
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App


def downloaded(bench):
    download = exports.prepare(bench, anyway=True)
    wait_for(lambda: not bench.jobs.busy)
    return download.data


@pytest.fixture
def confined(tmp_path):
    (tmp_path / "root" / "inputs").mkdir(parents=True)
    (tmp_path / "secret.npz").touch()
    (tmp_path / "root" / "inputs" / "link.npz").symlink_to(tmp_path / "secret.npz")
    return Access((tmp_path / "root").resolve(), exposed=True)


@pytest.mark.parametrize(
    "typed", ["../secret.npz", "{outer}/secret.npz", "inputs/link.npz", "inputs", "{outer}/root2/a"]
)
def test_a_root_confines_paths(confined, tmp_path, typed):
    with pytest.raises(core.InputError, match="only"):
        confined.path(typed.format(outer=tmp_path))


def test_a_root_admits_its_own_files_the_samples_and_uploads(confined, tmp_path):
    assert confined.path("model.onnx") == confined.root / "model.onnx"
    assert confined.allows(str(sources.samples()[0].folder / "model.onnx"))
    assert confined.allows(str(sources.keep_inputs({"a.npz": b"1"})))
    assert not confined.allows(str(tmp_path / "secret.npz"))


def test_an_exposed_server_without_a_root_takes_no_path(layered):
    with pytest.raises(core.InputError, match="--root"):
        Access(exposed=True).path(str(layered))


def test_an_upload_stays_in_its_folder(data):
    assert sources.keep_model({"../../escape.onnx": b"1"}).parent.parent == data.resolve() / "uploads"


def test_an_upload_with_external_data_opens_and_downloads_as_a_zip(tmp_path):
    (tmp_path / "weights").mkdir()
    model = onnx.load(ROOT / "sample_models" / "digits_cnn" / "model.onnx")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights/all.bin")
    files = {path.name: path.read_bytes() for path in (tmp_path / "model.onnx", tmp_path / "weights" / "all.bin")}
    bench = opening.open_path(sources.keep_model(files))
    zipfile.ZipFile(io.BytesIO(downloaded(bench))).extractall(tmp_path / "out")
    assert len(core.open_model(tmp_path / "out" / "model.fp16.onnx").data_files) == 1


def test_two_uploaded_models_are_refused():
    with pytest.raises(core.InputError, match="exactly one"):
        sources.keep_model({"a.onnx": b"1", "b.onnx": b"2"})


def test_the_command_line_reproduces_the_download_whatever_the_file_is_called(tmp_path):
    bench = opening.open_path(models.layered(tmp_path / "a b'$(touch x);.onnx", 2))
    bench.editor.edit(overrides=(core.Override("op:Tanh", "never"),))
    bench.plan.save(tmp_path / f"{exports.stem(bench)}.plan.json")
    program, *arguments = shlex.split(exports.command(bench))
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from core.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert program == "halfwise"
    assert (tmp_path / arguments[-1]).read_bytes() == downloaded(bench)


def test_saving_to_a_path_writes_the_plan_too_and_replaces_only_on_request(bench, layered, tmp_path):
    exports.save(bench, tmp_path / "out.onnx", replace=False, anyway=True)
    wait_for(lambda: not bench.jobs.busy)
    assert core.load_plan(bench.model, tmp_path / "out.plan.json").digest == bench.plan.digest
    with pytest.raises(core.InputError, match="exists"):
        exports.save(bench, tmp_path / "out.onnx", replace=False, anyway=True)
    source = layered.read_bytes()
    with pytest.raises(core.InputError, match="would overwrite"):
        exports.save(bench, layered, replace=True, anyway=True)
    assert layered.read_bytes() == source


def test_saving_never_replaces_a_file_that_any_work_needs(bench, tmp_path, restart):
    other = opening.open_path(models.layered(tmp_path / "other.onnx", 2))
    converted = Path(core.convert(bench.plan, tmp_path / "converted.onnx", unchecked=True).path)
    mixed.attach(bench, converted)
    (samples := tmp_path / "samples").mkdir()
    (samples / "first.plan.json").write_text(json.dumps({"x": [[1.0] * models.WIDTH]}))
    other.document.configure(inputs=core.InputSpec(path=str(samples)))
    restart()
    before = {file: file.read_bytes() for file in (converted, other.model.path, *samples.iterdir())}
    refusals = {converted: "which this work needs", other.model.path: "saved work 'other.onnx'"}
    for path, words in (refusals | dict.fromkeys((samples / "first.onnx", samples / "new.onnx"), "saved work")).items():
        for replace in (True, False):
            with pytest.raises(core.InputError, match=words):
                exports.save(bench, path, replace=replace, anyway=True)
    assert before == {file: file.read_bytes() for file in (converted, other.model.path, *samples.iterdir())}


def test_an_export_may_lie_beside_a_model_whose_folder_holds_its_samples(bench, layered):
    np.savez(layered.with_name("sample.npz"), x=np.ones((1, models.WIDTH), np.float32))
    bench.document.configure(inputs=core.InputSpec(path=str(layered.parent)))
    exports.save(bench, layered.with_name("out.onnx"), replace=False, anyway=True)
    wait_for(lambda: not bench.jobs.busy)
    assert core.load_plan(bench.model, layered.with_name("out.plan.json")).digest == bench.plan.digest


def test_replace_is_ticked_for_one_save_and_a_windows_path_points_to_download(layered, tmp_path, monkeypatch, headless):
    monkeypatch.chdir(tmp_path)
    app = App("export", layered).finish()
    app.test.checkbox(key="replace").check()
    assert "Saved" in app.submit("save_to_path", "export_path", "out.onnx").finish().words
    assert not app.test.checkbox(key="replace").value
    before = sorted(tmp_path.iterdir())
    for typed in (
        r'"C:\Users\me\model.onnx"',
        "D:/models/a.onnx",
        r"\\server\share\a.onnx",
        r"deploy\a.onnx",
        r"C:\me",
    ):
        message = app.submit("save_to_path", "export_path", typed).session.notice.message
        assert message.startswith(f"{typed.strip(chr(34))} is a Windows path") and "Download" in message
    assert sorted(tmp_path.iterdir()) == before


def test_a_source_that_changed_since_its_check_is_not_exported(bench, layered, tmp_path):
    measuring.run(bench, times_later=False)
    wait_for(lambda: not bench.jobs.busy)
    times, proto = layered.stat(), onnx.load(layered)
    proto.graph.initializer[0].raw_data = bytes(4 * models.WIDTH**2)
    onnx.save(proto, layered)
    os.utime(layered, ns=(times.st_atime_ns, times.st_mtime_ns))
    exports.save(bench, tmp_path / "out.onnx", replace=False, anyway=False)
    wait_for(lambda: not bench.jobs.busy)
    assert "has changed since" in bench.jobs.outcome.message and not (tmp_path / "out.onnx").exists()
    assert opening.find(bench.store.key) is None


def test_saving_never_replaces_a_data_file_unasked_nor_another_models(tmp_path):
    model = onnx.load(ROOT / "sample_models" / "digits_cnn" / "model.onnx")
    onnx.save(model, tmp_path / "source.onnx", save_as_external_data=True, location="source.bin")
    bench, data = opening.open_path(tmp_path / "source.onnx"), tmp_path / "out.onnx.data"
    data.write_bytes(b"theirs")
    with pytest.raises(core.InputError, match="exists") as caught:
        exports.save(bench, tmp_path / "out.onnx", replace=False, anyway=True)
    assert "'Replace existing files'" in in_app(caught.value) and data.read_bytes() == b"theirs"
    onnx.save(
        onnx.load(tmp_path / "source.onnx"), tmp_path / "fp32.onnx", save_as_external_data=True, location=data.name
    )
    with pytest.raises(core.InputError, match=r"weights of fp32\.onnx"):
        exports.save(bench, tmp_path / "out.onnx", replace=True, anyway=True)


@pytest.mark.parametrize("replace", [False, True])
def test_the_original_of_an_upload_is_refused_and_replacing_is_not_offered(replace, layered):
    source = layered.read_bytes()
    bench = opening.open_path(sources.keep_model({layered.name: source}))
    with pytest.raises(core.InputError, match="an original") as caught:
        exports.save(bench, layered, replace=replace, anyway=True)
    assert "Replace" not in in_app(caught.value) and layered.read_bytes() == source


def test_a_root_holds_through_linked_folders_and_for_links_that_appear_later(layered, tmp_path):
    root = layered.parent.resolve()
    sys.argv += ["--root", str(root)]
    for folder in ("inputs", "real"):
        (root / folder).mkdir()
    (root / "inputs" / "test_data_set_0").symlink_to(root / "real")
    for file in (tmp_path / "secret.pb", root / "real" / "input_0.pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.ones((1, models.WIDTH), np.float32)), file)
    bench = opening.open_path(layered)
    input_setup.use_inputs(bench, core.InputSpec(path=str(Access(root).path("inputs"))))
    wait_for(lambda: not bench.jobs.busy)
    (root / "real" / "input_0.pb").unlink()
    (root / "real" / "input_0.pb").symlink_to(tmp_path / "secret.pb")
    measuring.run(bench)
    wait_for(lambda: not bench.jobs.busy)
    assert "leads outside" in bench.jobs.outcome.message and not bench.runs.all
    with pytest.raises(core.InputError, match="only"):
        Access(root).path("inputs")


def test_csv_cells_are_not_formulas():
    table = pd.DataFrame({"Node": ["=1+1", "@a", "plain"], "Peak": [-1.0, 2.0, 3.0]})
    assert as_csv(table).splitlines()[1:] == ["'=1+1,-1.0", "'@a,2.0", "plain,3.0"]


def test_plain_streamlit_run_is_private():
    config = tomllib.loads((ROOT / ".streamlit" / "config.toml").read_text())
    assert (config["server"]["address"], config["browser"]["gatherUsageStats"]) == ("127.0.0.1", False)


@pytest.mark.parametrize(
    ("file", "stem"),
    [
        ("whisper/onnx/decoder_with_past_model.onnx", "whisper_decoder_with_past_model"),
        ("whisper/my net.onnx", "my_net"),
        ("models/model.onnx", "model"),
    ],
)
def test_an_export_takes_the_nearest_name_that_says_something(file, stem, tmp_path):
    assert exports.stem(opening.open_path(models.layered(tmp_path / file, 1))) == f"{stem}.fp16"


def test_a_refused_save_leaves_no_new_folder(bench, tmp_path):
    with pytest.raises(core.InputError, match="has not passed"):
        exports.save(bench, tmp_path / "deploy" / "today" / "out.onnx", replace=False, anyway=False)
    assert not (tmp_path / "deploy").exists()
