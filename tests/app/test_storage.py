"""What the workbench keeps on disk, and where it sends its runs."""

import contextlib
import io

import numpy as np
import pytest

import core
from components.work import opening, storage
from components.work.files import sources
from components.work.jobs import measuring, resources
from components.work.saved import store
from components.work.saved.store import short_hash
from tests.app.driver import wait_for
from tests.app.headless import App
from tests.dask_cluster import DaskCluster

pytestmark = pytest.mark.usefixtures("headless")


def uploads():
    return list(sources.uploads_folder().glob("*/*"))


def upload(app, name, *files):
    app.widget("file_uploader", name).set_value([(file, data, "application/octet-stream") for file, data in files])
    return app.run()


def stored(app):
    app.test.session_state["stored"] = True
    return app.run()


def ran(bench, times):
    for at in range(times):
        bench.editor.edit(overrides=(core.Override(f"/net/layer.{at}/dense/MatMul", "never"),))
        measuring.run(bench)
        wait_for(lambda: not bench.jobs.busy)


def test_a_refused_upload_is_removed_and_an_accepted_one_stays(layered):
    app = upload(App("open"), "upload_model", ("model.onnx", b"not a model")).click("open_upload")
    assert app.session.notice.tone == "bad" and uploads() == []
    app = upload(app, "upload_model", ("model.onnx", layered.read_bytes())).click("open_upload")
    np.savez(wrong := io.BytesIO(), other=np.zeros(3), another=np.zeros(3))
    app = upload(app.visit("inputs"), "upload_inputs", ("inputs.npz", wrong.getvalue()))
    assert app.session.notice.tone == "bad" and [file.name for file in uploads()] == ["model.onnx"]
    app = upload(app, "upload_mixed", ("model.onnx", layered.read_bytes()))  # Refused, and in use as the model.
    assert app.session.notice.tone == "bad" and len(uploads()) == 1


def test_what_is_stored_is_listed_with_its_size_and_can_be_deleted(layered, cache):
    path = sources.keep_model({"<b>mine.onnx": layered.read_bytes()})
    (download := sources.hub_folder() / "owner" / "name" / "onnx").mkdir(parents=True)
    (download / "model.onnx").write_bytes(bytes(2_000_000))
    core.blame(core.resolve((bench := opening.open_path(path)).model), device="cpu")
    app = stored(App("graph").visit("open"))
    assert "owner/namefrom Hugging Face · 2 MB" in app.words and f"used by {bench.work.title}" in app.words
    assert "<b>mine.onnx" in app.words and {item.kind for item in storage.listed()} == {
        "work",
        "upload",
        "download",
        "cache",
    }
    for folder in (download.parent, cache / "evaluations", path.parent, bench.store.folder):
        app = stored(stored(app).click(f"delete_{short_hash(str(folder))}"))
        assert not folder.exists() and app.session.notice.tone == "good"
    assert storage.listed() == [] and store.recent() == [] and layered.exists()


def test_old_runs_go_and_the_latest_the_plan_and_undo_stay(bench, restart):
    bench.document.configure(latency=False)
    ran(bench, 3)
    bench.editor.replay(bench.runs.plan_of(bench.runs.all[0]).to_json())
    bench.editor.edit(overrides=())
    app = stored(App("graph").visit("open")).click(f"delete_runs_{short_hash(str(bench.store.folder))}")
    assert "Deleted 2 old runs" in app.session.notice.message and [run.number for run in bench.runs.all] == [3]
    assert len(list(bench.store.folder.glob("plans/*"))) == 2 and bench.runs.plan_of(bench.runs.all[0])
    assert bench.editor.undo() and bench.plan.replayed
    restart()
    assert [run.number for run in opening.open_path(bench.model.path).runs.all] == [3]


def settings(app):
    app.test.session_state["settings"] = True
    return app.run()


def test_the_workbench_sends_its_runs_to_a_cluster(layered, tmp_path):
    with contextlib.closing(DaskCluster(tmp_path)) as cluster:
        cluster.ensure("far")
        app = settings(App("graph", layered))
        app.bench.document.configure(latency=False)
        app = app.submit("apply_resources", "resources_cluster", f" {cluster.address} ").click("run").settle()
        assert "next run: auto on a cluster" in app.words and "emulated on the CPU of worker far" in app.words
        app = settings(app).submit("apply_resources", "resources_cluster", "").click("run").settle()
        assert [run.comparison.workers for run in app.bench.runs.all] == [("far",), ()]


def test_wrong_settings_change_nothing(layered):
    app = settings(App("graph", layered)).submit("apply_resources", "resources_memory", "8")
    assert "not an amount of memory" in app.session.notice.message and resources.current().memory == ""


def test_a_shared_server_takes_a_cluster_from_its_operator_alone(layered, tmp_path):
    resources.choose(1, "tcp://127.0.0.1:1", "")
    app = settings(App("graph", layered, "--root", tmp_path, "--memory", "2GB"))
    assert app.widget("text_input", "resources_cluster").disabled
    assert resources.current().options == {"jobs": 1, "cluster": "", "memory": "2GB"}


def test_a_ranking_goes_stale_when_outputs_are_weighed_anew(layered):
    app = App("graph", layered).panel("Blame").click("first_blame").settle()
    app.bench.document.configure(bounds=core.Bounds(default=1))
    assert "Stale" not in app.panel("Blame").words
    app.bench.document.configure(bounds=core.Bounds(outputs={app.bench.model.outputs[0].name: 1}))
    assert "the bounds changed since this ranking" in app.panel("Blame").words
