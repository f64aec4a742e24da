"""Models and processors from Hugging Face, against a hub on loopback."""

import http.server
import json
import re
import threading
from urllib.parse import unquote

import huggingface_hub
import pytest
from huggingface_hub import file_download, hf_api

import core
from components.work.files import hub, sources
from tests import toys
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App

pytestmark = [pytest.mark.usefixtures("headless"), pytest.mark.floors]
EXTERNAL = ROOT / "tests" / "cases" / "external_data"
OLD, NEW = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        (" owner/name/ ", ("owner/name", "", None)),
        ("owner/name/onnx/model.onnx", ("owner/name", "onnx/model.onnx", None)),
        ("https://huggingface.co/owner/name", ("owner/name", "", None)),
        ("https://hf.co/owner/name/tree/main/onnx", ("owner/name", "onnx", "main")),
        ("huggingface.co/owner/name/resolve/v2/a%20b.onnx?download=true", ("owner/name", "a b.onnx", "v2")),
        ("https://huggingface.co/owner/name/blob/refs%2Fpr%2F3/a.onnx", ("owner/name", "a.onnx", "refs/pr/3")),
        ("https://huggingface.co/owner/name/tree/refs/pr/3", ("owner/name", "", "refs/pr/3")),
        ("hf://owner/name@v2/onnx", ("owner/name", "onnx", "v2")),
    ],
)
def test_a_name_or_a_link_is_read(typed, place):
    assert hub.parse(typed) == place


@pytest.mark.parametrize(
    "typed",
    [
        "name",
        "../owner/name",
        "a/b/../../c.onnx",
        "a/b/%2E%2E/c.onnx",
        "https://page.invalid/a/b",
        "hf.co/name",
        "https://huggingface.co/datasets/a/b",
    ],
)
def test_what_is_no_model_there_is_refused(typed):
    with pytest.raises(core.InputError, match="owner/name"):
        hub.parse(typed)


class Hub:
    """One repository with two commits. The body of slow.onnx stops half-way, until `go_on` is set."""

    def __init__(self):
        files = {f"onnx/{file.name}": file.read_bytes() for file in EXTERNAL.glob("model.onnx*")}
        files = {"onnx/model_fp16.onnx": b"1", **files, "slow.onnx": bytes(4096)}
        self.commits = {one: files | {"config.json": json.dumps({"of": one}).encode()} for one in (OLD, NEW)}
        self.names, self.go_on = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}, threading.Event()

    def answer(self, path):
        """The status, the headers and the body."""
        route = r"(?:/api/models)?/owner/([\w-]+)(?:/(revision|tree|resolve)/([^/?]+)/?([^?]*))?"
        name, kind, revision, file = re.match(route, path).groups()
        if name == "gated" and kind == "resolve":
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if name not in ("name", "gated"):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if not (commit := self.names.get(unquote(revision or "main"))):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if kind == "resolve" and file not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        if kind == "resolve":
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{commit}{len(files[file])}"'}, files[file]
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
        about = {"id": "owner/name", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return 200, {}, json.dumps(listing if kind == "tree" else about).encode()


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    served = Hub()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = served.answer(self.path)
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[:2048])
                if self.path.endswith("slow.onnx"):
                    served.go_on.wait()
                self.wfile.write(body[2048:])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        for module in (constants, file_download):  # Before 1.0, the second has a copy.
            template = url + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        new_session = getattr(huggingface_hub, "close_session", None) or huggingface_hub.utils.reset_sessions
        new_session()
        yield served
        served.go_on.set()
        server.shutdown()
    new_session()


def fetched(typed):
    app = App("open").submit("open_hub", "repo", typed)
    wait_for(lambda: not app.session.fetch or app.session.fetch.path.done())
    return app.run()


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
    mock_hub.go_on.set()
    assert isinstance(fetch.path.exception(30), core.Cancelled) and app.run().bench is None
    assert [file for file in sources.hub_folder().rglob("*") if file.is_file() and file.stat().st_size >= 1024] == []


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("owner/name/none.onnx", "owner/name has no none.onnx"),
        ("owner/name@v9", "has no branch, tag or commit 'v9'"),
        ("owner/gated/onnx/model.onnx", "is gated. Accept its terms"),
        ("owner/none", "does not exist on Hugging Face, or is private"),
    ],
)
def test_each_refusal_has_its_own_remedy(mock_hub, typed, words):
    assert words in fetched(typed).words


def test_each_revision_has_its_own_folder_and_its_own_processor(mock_hub):
    app = App("open").submit("open_hub", "repo", "owner/name")
    listed = next(iter(app.session.hub_files))
    mock_hub.names["main"] = OLD  # The branch moves after it was listed.
    models = [hub.Fetch(place).path.result(30) for place in (listed, hub.parse("owner/name@v1/onnx/model.onnx"))]
    assert [json.loads((model.parents[1] / "config.json").read_text())["of"] for model in models] == [NEW, OLD]
    assert hub.download_processor(hub.parse(hub.name_of(str(models[0].parents[1])))) == models[0].parents[1]


def test_a_model_in_the_cache_gets_the_processor_of_its_own_commit(mock_hub, tmp_path):
    home = toys.text_classifier(tmp_path / "toy").path.parent
    mock_hub.commits[OLD] = {file.name: file.read_bytes() for file in home.iterdir()}
    model = core.open_model(huggingface_hub.hf_hub_download("owner/name", "model.onnx", revision="v1"))
    (texts := tmp_path / "texts.txt").write_text("the cat")
    for processor in (None, "owner/name@v1"):
        assert core.load_inputs(model, texts, processor=processor)[0]["input_ids"].tolist() == [toys.ids("the cat")]


@pytest.mark.parametrize("typed", ["owner/name", "https://huggingface.co/owner/name/tree/main/onnx"])
def test_a_repository_opens_as_a_folder_without_its_variants_and_other_weights(mock_hub, typed):
    tiny = (ROOT / "tests" / "tiny_folders" / "t5").iterdir()
    wanted = {"onnx/" * (file.suffix == ".onnx") + file.name: file.read_bytes() for file in tiny}
    others = "onnx/encoder_model_q4.onnx", "onnx/decoder_model_fp16.onnx_data", "model.safetensors", "README.md"
    mock_hub.commits[NEW] = wanted | dict.fromkeys(others, b"1")
    app = App("open").submit("open_hub", "repo", typed)
    assert "4 fp32 models" in app.words and app.test.button(key="hub_folder").proto.type == "primary"
    app.click("hub_folder")
    wait_for(lambda: not app.session.fetch or app.session.fetch.path.done())
    folder = app.run().bench.folder
    assert {file.relative_to(folder.path).as_posix() for file in folder.files} == wanted.keys()
    assert (app.bench.work.title, app.bench.name) == ("owner/name", "onnx/encoder_model.onnx")
