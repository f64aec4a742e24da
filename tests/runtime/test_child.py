"""The mechanism behind every child process."""

import operator
import os
import signal
import subprocess
import sys

import psutil
import pytest

import core
from core.system.child import ChildDied, ChildProcess
from tests.helpers import ROOT

HANG = "import threading; threading.Event().wait()"


@pytest.fixture
def child():
    with ChildProcess(quiet=True, variables={"PYTHONUNBUFFERED": "1"}) as started:
        yield started


def test_results_and_progress_come_back_in_order(child):
    updates, large = [], bytes(range(256)) * 10_000
    first = child.submit(operator.methodcaller("step", 0.5, "Half"), on_progress=lambda *update: updates.append(update))
    assert child.call(bytes, large) == large
    assert first.done() and updates == [(0.5, "Half")]


def test_an_error_keeps_its_kind_and_its_diagnostic_and_the_process_lives(child):
    code = """import core
class Own(core.InputError): ...
raise Own(core.Diagnostic("why", "Give {option}.", option=core.Option("device", "cpu")))"""
    with pytest.raises(core.InputError, match="Give --device cpu") as raised:
        child.call(exec, code, {})
    assert raised.value.code == "why" and raised.value.message.worded(lambda option: option.value) == "Give cpu."
    with pytest.raises(core.DeviceError, match="unexpected ZeroDivisionError"):
        child.call(divmod, 1, 0)
    with pytest.raises(core.DeviceError, match="cannot pickle"):
        child.call(open, os.devnull)
    assert child.call(os.getpid) == child.pid


def test_prints_do_not_get_between_the_replies(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('at start-up', end='', flush=True)")
    with ChildProcess(quiet=True, variables={"PYTHONPATH": str(tmp_path)}) as child:
        assert child.call(os.write, 1, b"from a library") == 14
    assert child.log == "from a library"


def test_a_crash_fails_every_call_and_leaves_its_last_words(child):
    futures = child.submit(exec, "import os; print('Goodbye'); os._exit(7)"), child.submit(os.getpid)
    assert [future.exception(60).status for future in futures] == [7, 7]
    with pytest.raises(ChildDied):
        child.call(os.getpid)
    child.close()
    assert child.log == "Goodbye\n"


def test_a_call_that_hangs_is_killed(child):
    with pytest.raises(TimeoutError):
        child.call(exec, HANG, seconds=0.1)
    assert child.status == -signal.SIGKILL


def test_ctrl_c_is_left_to_the_parent(child):
    assert child.call(signal.raise_signal, signal.SIGINT) is None


def test_a_busy_child_ends_with_a_parent_that_is_killed_and_leaves_no_scratch(tmp_path):
    script = f"""import os, sys
from core.system.child import ChildProcess
child = ChildProcess(detached=True)
child.call(exec, "import core; core.kept = core.Scratch()")
child.submit(exec, {HANG!r})
print(len(os.listdir(sys.argv[1])), flush=True)
os.kill(os.getpid(), 9)"""
    # The child shares the parent's stderr, so `run` returns only once it has ended.
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=ROOT, env=variables, capture_output=True, timeout=120
    )
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == (b"2\n", b"", [])


def test_closing_leaves_no_process_and_no_open_pipe():
    before = psutil.Process().num_fds()
    with ChildProcess(quiet=True) as child:
        child.call(os.getpid)
    assert not psutil.pid_exists(child.pid) and psutil.Process().num_fds() <= before


def test_a_forked_program_gets_a_load_check_of_its_own():
    script = """import os, sys
from core.rewrite.loader import CRASHED, start_loader, try_load
refusal, first = try_load(b"no model"), start_loader().pid
if not os.fork():
    sys.exit(try_load(b"no model") != refusal or start_loader().pid == first)
assert os.wait()[1] == 0 and try_load(b"no model") == refusal != CRASHED and start_loader().pid == first"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)
