import itertools
import json
from typing import NamedTuple

import onnx
import pytest

import core
from core.cli import main
from tests import helpers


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
        core.convert(plan, path)
        onnx.checker.check_model(path, full_check=True)
        if plan.dtype == "fp16":
            helpers.session(path)
        return onnx.load(path)

    return export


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
