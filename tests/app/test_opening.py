"""Getting started: the next step and recent work."""

import numpy as np
import onnx
import pytest

import core
from components.work import exports, input_setup, opening
from components.work.files import sources
from components.work.saved import store
from components.work.wording import in_app
from tests.app import models
from tests.app.headless import App
from tests.helpers import normal, parse

pytestmark = pytest.mark.usefixtures("headless")


def test_the_next_step_leads_from_a_bare_model_to_its_export(overflowing):
    app = App("graph", overflowing / "model.onnx")
    app.bench.document.configure(latency=False, bounds=core.Bounds(default=6e-4))
    assert "Next: give it real inputs" in app.words
    assert "Next: press Run" in app.click("next--use_it").settle().words
    assert "Next: this plan fails" in app.click("run").settle().words
    assert "Next: this plan passes" in app.click("next--fix_it").settle().words
    assert "Next: download the model" in app.click("next--export").finish().words


def test_a_plan_that_lowers_nothing_is_not_sent_to_the_export(tmp_path):
    onnx.save(
        parse("g (float[2,4] x) => (float[2,4] y) { y = MatMul(x, w) }", 11, w=normal(4, 4)), tmp_path / "old.onnx"
    )
    app = App("nodes", tmp_path / "old.onnx")
    app.bench.editor.edit(dtype="bf16")
    assert "Next: nothing is in bf16" in app.run().words
    assert "opset 13 (in Settings)" in app.click("next--see_why").words


def test_recent_work_is_told_apart_paged_renamed_and_deleted(tmp_path, restart):
    for layers in range(1, 8):
        path = models.layered(tmp_path / "model.onnx", layers)
        key = opening.open_path(sources.keep_model({"model.onnx": path.read_bytes()})).store.key
    restart()
    app = App("open")
    assert "gives y6" in app.words and "gives y0" not in app.words and "uploads" not in app.words
    app.test.session_state["recent_page_2"] = 2
    assert "gives y0" in app.run().words
    app = App("open").submit(f"rename_{key}", f"name_{key}", " Ranker  **v7** ")
    bench = app.click(f"resume_{key}").bench
    assert "Ranker **v7**" in app.words and exports.stem(bench) == "Ranker_v7_.fp16"
    assert exports.command(bench).startswith("halfwise convert ./model.onnx ")
    app.settle().visit("open").click(f"forget_{key}")
    assert key not in [saved.key for saved, _ in store.recent()] and len(store.recent()) == 6


def test_a_download_takes_the_name_that_the_model_has_now(layered):
    app = App("export", layered).finish()
    assert app.session.view.download.name == "layered.fp16.onnx"
    opening.open_path(layered.rename(layered.with_name("renamed.onnx")))
    assert app.run().settle().session.view.download.name == "renamed.fp16.onnx"


def test_a_message_names_an_upload_as_the_user_does(bench, tmp_path):
    np.savez(tmp_path / "wrong.npz", x=np.ones((2, 3), np.float32))
    for files in ({"wrong.npz": (tmp_path / "wrong.npz").read_bytes()}, {"a.npz": b"no", "b.npz": b"no"}):
        with pytest.raises(core.InputError) as caught:
            input_setup.use_inputs(bench, core.InputSpec(path=str(sources.keep_inputs(files))))
        assert next(iter(files)) in in_app(caught.value) and "uploads" not in in_app(caught.value)


@pytest.mark.parametrize(("kind", "wrong"), [("range", "5..1"), ("shape", "2xN")])
def test_the_remedy_for_a_field_can_be_typed_into_it(layered, kind, wrong):
    app = App("inputs", layered)
    key = f"{kind}_0_{app.bench.store.key}"
    example = app.submit("use_synthetic", key, wrong).session.notice.message.rpartition("as in ")[2].removesuffix(".")
    example = example if kind == "range" else example.replace("1x3x224x224", "3x8")
    for typed in (example, f"x:{example}"):
        assert app.submit("use_synthetic", key, typed).session.notice.tone == "good"
