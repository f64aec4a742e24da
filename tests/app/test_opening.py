"""Getting started: the next step, recent work, and models from Hugging Face."""

import http.server
import json
import threading

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_api

import core
from components.work import exports, hub, opening, sources, store
from components.work.wording import in_app
from tests.app import models
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App
from tests.helpers import normal, parse

pytestmark = pytest.mark.usefixtures("headless")
EXTERNAL = ROOT / "tests" / "cases" / "external_data"


def test_the_next_step_leads_from_a_bare_model_to_its_export(overflowing):
    app = App("graph", overflowing / "model.onnx")
    app.bench.configure(latency=False, bounds=core.Bounds(default=6e-4))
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
    app.bench.edit(dtype="bf16")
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
            opening.use_inputs(bench, core.InputSpec(path=str(sources.keep_inputs(files))))
        assert next(iter(files)) in in_app(caught.value) and "uploads" not in in_app(caught.value)


@pytest.mark.parametrize(("kind", "wrong"), [("range", "5..1"), ("shape", "2xN")])
def test_the_remedy_for_a_field_can_be_typed_into_it(layered, kind, wrong):
    app = App("inputs", layered)
    key = f"{kind}_0_{app.bench.store.key}"
    example = app.submit("use_synthetic", key, wrong).session.notice.message.rpartition("as in ")[2].removesuffix(".")
    example = example if kind == "range" else example.replace("1x3x224x224", "3x8")
    for typed in (example, f"x:{example}"):
        assert app.submit("use_synthetic", key, typed).session.notice.tone == "good"


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        (" owner/name/ ", ("owner/name", "", None)),
        ("owner/name/onnx/model.onnx", ("owner/name", "onnx/model.onnx", None)),
        ("https://huggingface.co/owner/name", ("owner/name", "", None)),
        ("https://hf.co/owner/name/tree/main/onnx", ("owner/name", "onnx", "main")),
        ("huggingface.co/owner/name/resolve/v2/a%20b.onnx?download=true", ("owner/name", "a b.onnx", "v2")),
    ],
)
def test_a_name_or_a_link_is_read(typed, place):
    assert hub.parse(typed) == place


@pytest.mark.parametrize("typed", ["name", "../owner/name", "a/b/../../c.onnx", "https://huggingface.co/datasets/a/b"])
def test_what_is_no_model_there_is_refused(typed):
    with pytest.raises(core.InputError, match="owner/name"):
        hub.parse(typed)


@pytest.fixture
def mock_hub(monkeypatch):
    """A hub on loopback with one repository. The body of slow.onnx stops half-way, until `go_on` is set."""
    files = {f"onnx/{file.name}": file.read_bytes() for file in EXTERNAL.glob("model.onnx*")}
    files = {"onnx/model_fp16.onnx": b"1", **files, "slow.onnx": bytes(4096)}
    go_on = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            body = json.dumps(listing).encode() if "/tree/" in self.path else files.get(name)
            self.send_response(404 if body is None else 200)
            extra = {"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": f'"{len(body)}"'}
            for header in {"Content-Length": len(body or b""), "X-Repo-Commit": "a" * 40, **extra}.items():
                self.send_header(*header)
            self.end_headers()
            if body and self.command == "GET":
                self.wfile.write(body[:2048])
                if name == "slow.onnx":
                    go_on.wait()
                self.wfile.write(body[2048:])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        huggingface_hub.close_session()
        yield go_on
        go_on.set()
        server.shutdown()
    huggingface_hub.close_session()


def test_a_repositorys_models_are_listed_and_one_opens_with_its_external_data(mock_hub):
    app = App("open").submit("open_hub", "repo", "https://huggingface.co/owner/name/tree/main/onnx")
    sizes = {place.path: size for place, size in app.session.hub_files.items()}
    whole = sum(file.stat().st_size for file in EXTERNAL.glob("model.onnx*"))
    assert list(sizes.items()) == [("onnx/model.onnx", whole), ("onnx/model_fp16.onnx", 1)]
    app.click("hub_file_0")
    wait_for(lambda: not app.session.fetch or app.session.fetch.path.done())
    assert (len(app.run().bench.model.data_files), app.bench.work.title) == (1, "owner/name")


def test_a_download_shows_its_progress_and_a_cancel_leaves_no_part_of_it(mock_hub):
    app = App("open").submit("open_hub", "repo", "owner/name/slow.onnx")
    fetch = app.session.fetch
    wait_for(lambda: fetch.fraction == 0.5)
    assert "slow.onnx: 2.05 kB of 4.1 kB" in app.run().words
    assert "was cancelled" in app.click("cancel_download").words
    mock_hub.set()
    assert isinstance(fetch.path.exception(30), core.Cancelled) and app.run().bench is None
    assert [file for file in sources.hub_folder().rglob("*") if file.is_file() and file.stat().st_size >= 1024] == []


def test_a_file_that_the_repository_lacks_is_one_message(mock_hub):
    app = App("open").submit("open_hub", "repo", "owner/name/none.onnx")
    wait_for(lambda: not app.session.fetch or app.session.fetch.path.done())
    assert "owner/name has no none.onnx" in app.run().words
