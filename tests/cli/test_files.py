"""No command loses a file, however it ends."""

import os
import shutil
import signal
import subprocess
import tempfile

import numpy as np
import onnx
import pytest

import core
from tests.app.driver import wait_for
from tests.helpers import command, normal, parse, session

X = {"x": normal(4, 8)}


def save_split(path, seed=0, location="weights.bin"):
    """Two seeds give the same graph with different weights, so a model would load with the wrong data file."""
    path.parent.mkdir(exist_ok=True)
    text = "g (float[4,8] x) => (float[4,800] y) { y = MatMul(x, w) }"
    onnx.save(parse(text, w=normal(8, 800, seed=seed)), path, save_as_external_data=True, location=location)
    return path


def contents(folder):
    return {path.name: path.read_bytes() if path.is_file() else None for path in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    return save_split(tmp_path / "in" / "m.onnx")


@pytest.fixture
def out(source, tmp_path):
    """A folder that holds an earlier export, in bf16."""
    (tmp_path / "out").mkdir()
    core.convert(core.resolve(core.open_model(source), dtype="bf16", io="low"), tmp_path / "out" / "o.onnx")
    return tmp_path / "out"


def test_another_models_weights_are_never_replaced(source, refused, tmp_path):
    save_split(tmp_path / "other.onnx", 1, "o.onnx.data")
    before = (tmp_path / "o.onnx.data").read_bytes()
    refused("the weights of other.onnx", "convert", source, "-o", "o.onnx")
    assert (tmp_path / "o.onnx.data").read_bytes() == before


def test_a_copy_of_the_source_is_known_by_its_content(source, refused, tmp_path):
    shutil.copytree(source.parent, tmp_path / "original")
    refused("same content as m.onnx", "convert", source, "-o", "original/m.onnx")
    refused("same content as weights.bin", "convert", source, "-o", "o.onnx", "--report", "original/weights.bin")
    with pytest.raises(core.InputError, match="same content"):
        core.resolve(core.open_model(source)).save(tmp_path / "original" / "m.onnx")


def test_an_export_whose_weights_equal_the_sources_can_be_written_again(source, cli, tmp_path):
    assert [cli("convert", source, "-o", "o.onnx", "--never", "*").status for _ in range(2)] == [0, 0]
    assert (tmp_path / "o.onnx.data").read_bytes() == source.with_name("weights.bin").read_bytes()


@pytest.mark.parametrize("start", [["convert"], ["tune", "--max-error", "1"]], ids=["convert", "tune"])
@pytest.mark.parametrize(
    ("words", "more"),
    [
        ("would overwrite o.onnx.data", ["--save-plan", "o.onnx.data"]),
        ("would overwrite", ["--report", "samples/a.npz"]),
        ("among the samples", ["--report", "samples/b.npz"]),
        ("would overwrite", ["--report", "r", "--save-plan", "./r"]),
    ],
)
def test_one_check_covers_all_that_a_command_reads_and_writes(start, words, more, source, refused, tmp_path):
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples" / "a.npz", **X)
    refused(words, *start, source, "-o", "o.onnx", "--inputs", "samples", *more)


@pytest.mark.parametrize("start", [["compare"], ["tune", "--max-error", "1", "-o", "o.onnx"]], ids=["compare", "tune"])
def test_the_file_of_a_metric_is_never_overwritten(start, source, refused, tmp_path):
    (tmp_path / "own.py").write_text("def error(fp32, mixed):\n    return 0\n")
    refused("would overwrite own.py", *start, source, "--metric", "own.py:error", "--report", "own.py")


def test_a_folder_that_cannot_be_written_is_refused_before_the_search(source, refused, tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir(0o555)
    folder = "/proc" if os.access(tmp_path / "locked", os.W_OK) else "locked"  # Permissions do not apply to root.
    monkeypatch.setattr(core.Progress, "step", lambda *_: pytest.fail("The work has started."))
    refused("Cannot write", "tune", source, "--max-error", "1", "-o", f"{folder}/o.onnx")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(5, "Input/output error")], ids=["ctrl-c", "disk"])
@pytest.mark.parametrize("at", [1, 2, 3, 4])
def test_a_rename_that_fails_leaves_the_old_pair(fault, at, source, out, monkeypatch):
    before, replace, calls = contents(out), os.replace, []

    def failing(*paths):
        calls.append(paths)
        if len(calls) == at:
            raise fault
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises((KeyboardInterrupt, core.InputError)):
        core.convert(core.resolve(core.open_model(source)), out / "o.onnx")
    assert contents(out) == before


def after_renames(count, code):
    return f"""
import os, signal, time
replace, calls = os.replace, []
def watched(*paths):
    replace(*paths)
    calls.append(paths)
    if len(calls) == {count}:
        {code}
os.replace = watched"""


def assert_is_an_export_of(source, path):
    np.testing.assert_allclose(session(path).run(None, X)[0], session(source).run(None, X)[0], atol=0.02)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_between_the_renames_waits_for_the_last(name, source, out):
    prelude = after_renames(1, f"signal.raise_signal(signal.{name})")
    assert (
        subprocess.run(command("convert", source, "-o", out / "o.onnx", "--unchecked", prelude=prelude)).returncode != 0
    )
    assert contents(out).keys() == {"o.onnx", "o.onnx.data"}
    assert_is_an_export_of(source, out / "o.onnx")


@pytest.mark.parametrize("at", [1, 3])
def test_a_kill_leaves_no_mixed_pair_and_the_next_write_clears_up(at, source, out):
    prelude = after_renames(at, "signal.raise_signal(signal.SIGKILL)")
    done = subprocess.run(command("convert", source, "-o", out / "o.onnx", "--unchecked", prelude=prelude))
    assert done.returncode == -signal.SIGKILL and "o.onnx" not in contents(out)
    core.write_text(out / "note.txt", "")
    assert contents(out).keys() <= {"note.txt", "o.onnx.data"}


def test_two_converts_to_one_path_take_turns(source, out, tmp_path):
    """The first pauses before its last rename until the second has written its temporary files, or has ended."""
    other = save_split(tmp_path / "other" / "m.onnx", 1)
    pausing = """
import os, sys
replace = os.replace
def watched(source, target):
    if os.path.basename(target) == "o.onnx":
        print(flush=True), sys.stdin.readline()
    replace(source, target)
os.replace = watched"""
    arguments = command("convert", source, "-o", out / "o.onnx", "--unchecked", prelude=pausing)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with subprocess.Popen(command("convert", other, "-o", out / "o.onnx", "--io", "low", "--unchecked")) as second:
            wait_for(lambda: second.poll() is not None or len(list(out.glob("*/new.part"))) == 3)
            first.communicate(b"\n")
    assert (first.returncode, second.returncode) == (0, 0)
    core.convert(core.resolve(core.open_model(other), io="low"), tmp_path / "o.onnx")
    assert contents(out) == {name: (tmp_path / name).read_bytes() for name in ("o.onnx", "o.onnx.data")}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.parametrize("stage", ["Writing the weights", "Profiling"])
def test_no_scratch_file_outlives_a_command(name, stage, source, out, tmp_path, cli, monkeypatch):
    prelude = f"""
import core, signal
core.Progress.step = lambda _, done, text: text.startswith({stage!r}) and signal.raise_signal(signal.{name})"""
    (tmp_path / "tmp").mkdir()
    before, environment = contents(out), {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    as_before = ["convert", "-o", out / "o.onnx", "--dtype", "bf16", "--io", "low", "--unchecked"]
    more = ["compare", "--profile", "--device", "cpu"] if stage == "Profiling" else as_before
    done = subprocess.run(command(*more, source, prelude=prelude), env=environment)
    assert done.returncode == -getattr(signal, name)
    if name == "SIGKILL":
        assert len(contents(out)) + len(contents(tmp_path / "tmp")) > len(before)
        monkeypatch.setattr(tempfile, "tempdir", environment["TMPDIR"])
        assert cli(*more, source).status == 0
    assert (contents(out), contents(tmp_path / "tmp")) == (before, {})


def test_scratch_that_is_in_use_stays(tmp_path):
    with core.Scratch(tmp_path) as folder:
        core.write_text(tmp_path / "a.txt", "")
        assert folder.is_dir()
    assert contents(tmp_path) == {"a.txt": b""} and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_without_replace_a_file_that_appears_meanwhile_stays(source, tmp_path):
    data = tmp_path / "o.onnx.data"
    progress = core.Progress(lambda *_: data.write_text("theirs"))
    with pytest.raises(core.InputError, match="exists"):
        core.convert(core.resolve(core.open_model(source)), tmp_path / "o.onnx", progress, replace=False)
    assert contents(tmp_path) == {"in": None, "o.onnx.data": b"theirs"}


@pytest.mark.parametrize("when", ["Checking the mixed model", "Writing the weights"])
def test_a_source_that_changes_during_the_export_is_noticed_whatever_its_times(when, tmp_path):
    text = "g (float[4,64] x) => (float[4,64] y) { a = MatMul(x, v) y = MatMul(a, w) }"
    onnx.save(parse(text, v=normal(64, 64), w=normal(64, 64, seed=1)), source := tmp_path / "m.onnx")
    plan, times, data = core.resolve(core.open_model(source)), source.stat(), source.read_bytes()

    def overwrite(_, message):
        if message == when:
            source.write_bytes(data.replace(normal(64, 64, seed=1).tobytes(), normal(64, 64, seed=2).tobytes()))
            os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))

    with pytest.raises(core.InputError, match="has changed since"):
        core.convert(plan, tmp_path / "out.onnx", core.Progress(overwrite), unchecked=True)
    assert list(contents(tmp_path)) == ["m.onnx"]
    source.write_bytes(data)  # The same bytes are no change.
    assert core.convert(plan, tmp_path / "out.onnx", unchecked=True).size_bytes < len(data)


KILLED_AT_REMOVAL = """
import os, sys
def kill(event, arguments):
    if event == "{event}" and "sample_00001" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
"""


@pytest.mark.parametrize("event", ["os.remove", "os.rename"])
def test_part_of_a_set_of_samples_is_never_used(event, source, cli, refused, tmp_path):
    freeze = "inputs", source, "--samples", 3, "-o", tmp_path / "frozen"
    assert cli(*freeze).status == 0
    killed = subprocess.run(command(*freeze, "--seed", 1, prelude=KILLED_AT_REMOVAL.format(event=event)))
    assert killed.returncode == -signal.SIGKILL and 0 < len(list(tmp_path.glob("frozen/*.npz"))) < 4
    refused("only part of its samples", "compare", source, "--inputs", "frozen")
    assert cli(*freeze).status == 0 and len(core.load_inputs(core.open_model(source), "frozen")) == 3


def test_a_windows_path_makes_no_junk_file(source, refused):
    refused("is a Windows path", "convert", source, "-o", r"C:\Users\me\model.onnx")
    refused("is a Windows path", "inputs", source, "-o", r"data\frozen")


def test_a_plan_in_the_inputs_folder_is_not_taken_for_a_sample(source, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "a.npz", **X)
    core.resolve(core.open_model(source)).save(folder / "plan.json")
    core.convert(
        source, tmp_path / "o.onnx", inputs=folder, plan_file=folder / "plan.json", beside={folder / "b.json": "1"}
    )
    assert (folder / "b.json").read_text() == "1"
