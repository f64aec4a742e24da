"""What Windows does differently, as far as another system can show it."""

import contextlib
import errno
import os

import pytest

import core
from core.system import shell


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"C:\models\a.onnx", r"C:\models\a.onnx"),
        (r"C:\My models (new)\it's.onnx", r'''"C:\My models (new)\it's.onnx"'''),
        ("a & b", '"a & b"'),
        ("$(calc)'s `%x%\"", "'$(calc)''s `%x%\"'"),
        (
            "a\N{RIGHT SINGLE QUOTATION MARK};calc",
            "'a\N{RIGHT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK};calc'",
        ),
    ],
)
def test_a_word_is_quoted_for_powershell(word, typed, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    assert shell.quoted(word) == typed


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_is_open_is_waited_for_and_then_named(refusals, tmp_path, monkeypatch):
    core.write_bytes(target := tmp_path / "work.json", b"old")
    replace, left = os.replace, iter(range(refusals))

    def in_use(*paths):
        if next(left, None) is None:
            return replace(*paths)
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = 5
        raise error

    monkeypatch.setattr(os, "replace", in_use)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(core.InputError, match="has it open") if refusals > 3 else contextlib.nullcontext():
        core.write_bytes(target, b"new")
    assert target.read_bytes() == (b"old" if refusals > 3 else b"new")


def test_no_thread_of_a_worker_waits_on_its_standard_input(build, tmp_path):
    """Were that still the pipe from the parent, this function would wait on it for ever."""
    model = build("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (code := tmp_path / "feed.py").write_text(
        "import os, numpy\ndef feed(*_):\n    yield {'x': numpy.float32([len(os.read(0, 1)), 7])}\n"
    )
    job = core.Job(kind="ranges", model=str(model.path), inputs=core.InputSpec(path=f"{code}:feed"))
    with contextlib.closing(core.Worker()) as worker:
        assert not worker.submit(job).result(90).synthetic
