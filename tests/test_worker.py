import os
import signal
import threading
import time

import pytest

import core
from tests.helpers import SAMPLES, overrides, sample_model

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
