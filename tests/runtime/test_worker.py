import os
import shutil
import signal
import threading
import time

import pytest

import core
from tests.helpers import SAMPLES, low, overrides, sample_model

FOLDER = SAMPLES / "overflow_transformer"


@pytest.fixture(scope="module")
def worker():
    worker = core.Worker()
    yield worker
    worker.close()


def job(kind, colours=(), **fields):
    plan = core.resolve(core.open_model(FOLDER / "model.onnx"), overrides=colours)
    inputs = core.InputSpec(path=str(FOLDER / "inputs.npz"))
    return core.Job(
        **{
            "kind": kind,
            "model": str(plan.model.path),
            "plan": plan.to_json(),
            "inputs": inputs,
            "device": "cpu",
            "latency": False,
        }
        | fields
    )


def long_task(worker):
    task = worker.submit(job("compare", inputs=core.InputSpec(samples=3000)))
    deadline = time.monotonic() + 60
    while "sample" not in task.message:
        assert time.monotonic() < deadline and not task.done()
        time.sleep(0.01)
    return task


def test_a_job_gives_what_the_library_gives_in_one_process(worker):
    model, inputs = sample_model("overflow_transformer")
    forced = overrides(always="*")
    result = worker.submit(job("compare", forced)).result(60)
    assert (
        result.model_dump_json()
        == core.compare(core.resolve(model, overrides=forced), inputs, device="cpu").model_dump_json()
    )
    pid, called = worker.pid, threading.Event()
    task = worker.submit(job("ranges"))
    task.on_done(lambda _: called.set())
    assert task.result(60) == core.measure_ranges(model, inputs)
    assert called.wait(10) and worker.pid == pid


def test_bad_input_comes_back_as_itself(worker):
    with pytest.raises(core.InputError, match="does not exist"):
        worker.submit(job("compare", model="missing.onnx")).result(60)


def test_a_death_costs_one_job(worker):
    task, waiting = long_task(worker), worker.submit(job("compare"))
    os.kill(worker.pid, signal.SIGKILL)
    with pytest.raises(core.DeviceError, match="was killed"):
        task.result(60)
    assert waiting.result(60).outputs.keys() == {"logits"}


def test_cancel_reaches_a_running_job_and_a_waiting_one(worker):
    tasks = [long_task(worker), worker.submit(job("compare"))]
    for task in reversed(tasks):
        task.cancel()
        with pytest.raises(core.Cancelled):
            task.result(60)
    assert worker.submit(job("devices")).result(60)[0].works


def test_a_second_look_at_the_devices_is_made_by_a_new_process(worker):
    """The old one has cached its probes, and cannot load an onnxruntime that was installed since."""
    first = worker.submit(job("devices")).result(60)
    pid = worker.pid
    assert worker.submit(job("devices")).result(60) == first
    assert worker.pid not in (pid, None)


def test_relative_paths_start_where_the_job_was_submitted(worker, tmp_path, monkeypatch):
    for name in ("digits_cnn", "multi_head"):
        monkeypatch.chdir(shutil.copytree(SAMPLES / name, tmp_path / name))
        model, inputs = core.open_model("model.onnx"), core.InputSpec(path="inputs.npz")
        ranges = worker.submit(core.Job(kind="ranges", model="model.onnx", inputs=inputs)).result(60)
        plan = core.resolve(model, ranges=ranges).to_json()
        worker.submit(core.Job(kind="convert", model="model.onnx", plan=plan, output="out.onnx")).result(60)
        assert ranges.fingerprint == model.fingerprint and (tmp_path / name / "out.onnx").exists()


def test_a_custom_op_table_reaches_the_search(worker):
    model, _ = sample_model("overflow_transformer")
    plan = core.resolve(model, op_table={**core.OP_TABLE, "Softmax": "never"})
    result = worker.submit(job("tune", plan=plan.to_json(), max_error=core.Bounds(default=1))).result(120)
    tuned = low(core.parse_plan(model, result.plan_json))
    assert tuned and tuned.isdisjoint(plan.select("op:Softmax"))
