import contextlib
import itertools
import json
import uuid
from typing import NamedTuple

import onnx
import pytest

import core
from core.cli import main
from tests import cuda_stub, helpers, software_vulkan

software_vulkan.activate()


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: many generated cases, which `make test` samples and `make sweeps` runs")


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    """For the fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HALFWISE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch, _shared_cache):
    """No test resumes another's search. The folder is made on first use."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def build(tmp_path):
    """Saves a model, given as text or as a proto, and opens it."""
    numbers = itertools.count()

    def build(source, opset=17, **weights):
        path = tmp_path / f"source{next(numbers)}.onnx"
        onnx.save(helpers.parse(source, opset, **weights) if isinstance(source, str) else source, path)
        return core.open_model(path)

    return build


@pytest.fixture
def export(tmp_path):
    """Converts a plan, and holds the file to the checker and, in fp16, to an ordinary load."""

    def export(plan):
        path = tmp_path / "export.onnx"
        core.convert(plan, path, unchecked=True)
        onnx.checker.check_model(path, full_check=True)
        if plan.dtype == "fp16":
            helpers.session(path)
        return onnx.load(path)

    return export


@pytest.fixture(scope="session")
def census():
    """What onnxruntime's real CUDA provider makes of a file."""
    if not cuda_stub.is_built():
        pytest.skip("needs the stub CUDA libraries: make stub")
    with contextlib.closing(cuda_stub.Census()) as started:
        yield started


@pytest.fixture
def on_cuda(census, tmp_path):
    """Converts a plan, and gives the census of an export that must load."""

    def on_cuda(plan):
        found = census(core.convert(plan, tmp_path / "cuda.onnx", unchecked=True).path)
        assert found["loads"], found
        return found

    return on_cuda


@pytest.fixture(scope="session")
def webgpu():
    """The device. Where `make vulkan` has installed an adapter, it must work."""
    found = next(device for device in core.list_devices() if device.name == "webgpu")
    if not found.works:
        (pytest.fail if software_vulkan.is_used() else pytest.skip)(found.problem)
    return found


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments):
        capfd.readouterr()
        return Outcome(main([str(argument) for argument in arguments]), *capfd.readouterr())

    return cli


@pytest.fixture
def refused(cli, tmp_path):
    """Runs a command that must end with status 2 and one message that holds `words`, and write nothing."""

    def refused(words, *arguments):
        before = sorted(tmp_path.rglob("*"))
        outcome, as_json = cli(*arguments), cli(*arguments, "--json")
        assert (outcome.status, outcome.out, as_json.status) == (2, "", 2)
        assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1 and words in outcome.err
        assert list(as_json.json) == ["error"] and words in as_json.json["error"]
        assert sorted(tmp_path.rglob("*")) == before

    return refused
