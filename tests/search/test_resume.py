"""A search that is stopped in any way goes on where it was."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest

import core
from core.runtime import journal
from tests.helpers import chain, command, normal, without_workers

SAMPLE = {"v0": normal(4, 32)}
BOUND = 8e-4


@pytest.fixture
def plan(build):
    return core.resolve(build(chain(24)))


@pytest.fixture
def arguments(plan, tmp_path):
    np.savez(tmp_path / "inputs.npz", **SAMPLE)
    files = "--inputs", tmp_path / "inputs.npz", "-o", tmp_path / "o.onnx", "--save-plan", tmp_path / "plan.json"
    return "tune", plan.model.path, *files, "--max-error", BOUND, "--device", "cpu", "--json"


def at_group(number, code):
    """Python that runs `code` once, as that group is about to be measured."""
    return f"""
import os, signal, core
step, sent = core.Progress.step, []
def watched(self, fraction, message):
    if message.startswith("Measuring group {number} ") and not sent:
        sent.append(1)
        {code}
    step(self, fraction, message)
core.Progress.step = watched"""


def tuned(plan, sample=SAMPLE, bound=BOUND, **options):
    return core.tune(plan, core.load_inputs(plan.model, sample, **options), bound, device="cpu")


def test_a_killed_search_repeats_nothing_and_ends_as_an_undisturbed_one(arguments, cli, cache, tmp_path, monkeypatch):
    killed = subprocess.run(command(*arguments, prelude=at_group(20, "os.kill(os.getpid(), signal.SIGKILL)")))
    finished = len(list(cache.glob("evaluations/*.json"))) - 3  # Two hold ranges, and one is on the built-in inputs.
    assert killed.returncode == -signal.SIGKILL and finished >= 19
    resumed, plan = cli(*arguments).json, (tmp_path / "plan.json").read_text()
    assert resumed["reused"] >= finished and resumed["evaluations"] > finished + 5

    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "another"))
    assert cli(*arguments).json == resumed | {"reused": 0} and (tmp_path / "plan.json").read_text() == plan


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_saves_the_best_plan_even_if_it_comes_twice_and_the_terminal_is_gone(name, arguments, plan, tmp_path):
    ours, theirs = os.openpty()
    hang_up = f"os.close({ours}); " * (name == "SIGHUP")
    twice = f"{hang_up}signal.raise_signal(signal.{name}); signal.raise_signal(signal.{name})"
    streams = {"stdout": theirs, "stderr": theirs} if hang_up else {}
    process = subprocess.Popen(command(*arguments, prelude=at_group(20, twice)), pass_fds=[ours], **streams)
    os.close(ours), os.close(theirs)
    assert process.wait() == 0
    saved, inputs = core.load_plan(plan.model, tmp_path / "plan.json"), core.load_inputs(plan.model, SAMPLE)
    assert core.summarise(saved).heavy_low > 0
    assert 0 < core.compare_file(plan.model, tmp_path / "o.onnx", inputs, device="cpu").error <= BOUND


def test_under_nohup_a_hang_up_stops_nothing(arguments):
    prelude = at_group(3, "signal.raise_signal(signal.SIGHUP)") + "\nsignal.signal(signal.SIGHUP, signal.SIG_IGN)"
    assert '"stopped": "finished"' in subprocess.check_output(command(*arguments, prelude=prelude), text=True)


def test_a_signal_before_any_plan_leaves_an_earlier_export(arguments, tmp_path):
    (tmp_path / "o.onnx").write_text("earlier")
    done = subprocess.run(command(*arguments, prelude=at_group(1, "signal.raise_signal(signal.SIGTERM)")))
    assert (done.returncode, (tmp_path / "o.onnx").read_text()) == (128 + signal.SIGTERM, "earlier")


def test_blame_and_another_bound_reuse_what_they_can(plan):
    first, looser = tuned(plan), tuned(plan, bound=1.1 * BOUND)
    assert first.reused == 0 and looser.reused >= 12
    blamed, again = (core.blame(plan, core.load_inputs(plan.model, SAMPLE), device="cpu") for _ in range(2))
    assert again.reused == again.evaluations - 1 and without_workers(again) == without_workers(blamed)


def test_nothing_is_reused_once_anything_that_it_rests_on_differs(plan, build):
    retrained = chain(24)
    retrained.graph.initializer[-1].raw_data = normal(32, 32, scale=0.1).tobytes()
    tuned(plan)
    assert tuned(core.resolve(build(chain(24)))).reused > 0  # The same content in another file.
    assert tuned(core.resolve(build(retrained))).reused == 0
    assert tuned(plan, {"v0": normal(4, 32, seed=1)}).reused == 0
    assert tuned(plan.edit(target="webgpu")).reused == 0


def test_nothing_is_reused_under_another_onnxruntime(plan, cli):
    arguments = "blame", plan.model.path, "--device", "cpu", "--budget", "1e-9", "--json"
    assert cli(*arguments).json["reused"] == 0
    same, other = (
        json.loads(subprocess.check_output(command(*arguments, prelude=prelude)))["reused"]
        for prelude in ("", "import onnxruntime; onnxruntime.__version__ += '+another'")
    )
    assert same > 0 == other


def test_other_labels_are_judged_anew(build, tmp_path):
    model = build("g (float[N,32] v0) => (float[N,32] logits) { logits = MatMul(v0, w) }", w=normal(32, 32))
    plan, found = core.resolve(model, overrides=[core.Override("*", "always")]), []
    for label in (0, 1):
        np.save(tmp_path / "labels.npy", np.full(4, label))
        found.append(tuned(plan, bound={"(accuracy)": 0}, labels=tmp_path / "labels.npy"))
    assert found[1].reused == 1  # How far fp32 differs from itself.


def test_a_damaged_or_unwritable_cache_costs_only_time(plan, cache, monkeypatch, tmp_path):
    first = tuned(plan)
    for at, file in enumerate(sorted(cache.glob("evaluations/*"))):
        file.write_bytes([b"", file.read_bytes()[:-9], b"\xff\xfe", b"[]"][at % 4])
    assert tuned(plan) == first
    (tmp_path / "file").touch()
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "file"))
    assert tuned(plan).plan_json == first.plan_json


def test_the_cache_keeps_to_its_limit(plan, cache, monkeypatch):
    """The real limit takes tens of thousands of evaluations to reach, so a patch lowers it."""
    monkeypatch.setattr(journal, "CACHE_BYTES", 10 * 4096)
    monkeypatch.setattr(journal, "_WRITES_BETWEEN_CHECKS", 1)
    assert tuned(plan).evaluations > 20 and len(list(cache.glob("evaluations/*"))) == 10
