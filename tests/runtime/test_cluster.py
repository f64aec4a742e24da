"""Real Dask workers give what one process gives.

The tests share one cluster. Any order works, and this one starts the fewest processes.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

import core
from core.runtime import journal, providers
from core.runtime.devices import ExecutionProvider
from core.runtime.devices.backend import Backend
from core.runtime.workers import POOL, Done, Pool, link, payloads, spread
from core.targets import CUDA
from tests import toys
from tests.dask_cluster import DaskCluster, local_workers, waited_for
from tests.helpers import ROOT, chain, command, normal, overrides, sample_model, without_workers
from tests.runtime.fakes import NO_VULKAN, nvidia_driver

SAMPLES = [{"v0": normal(4, 32, scale=1 + seed % 3, seed=seed)} for seed in range(7)]
LAYERS, BOUND = 8, 5.5e-4


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with contextlib.closing(DaskCluster(tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(dask):
    return dask.ensure("one", "two")


@pytest.fixture
def nannied(dask):
    """One worker, as `dask worker` starts it on a machine with many cores."""
    return dask.ensure("small", nanny_limit="600MB")


@pytest.fixture
def briefly(monkeypatch):
    """No caller can shorten the waits for a worker and for a scheduler."""
    monkeypatch.setattr(spread.Cluster, "wait_seconds", 0.1)
    monkeypatch.setattr(link, "_CONNECT_SECONDS", 1)


@pytest.fixture
def alone_and_spread(cluster, cache):
    """Calls a function in this process, and again on the cluster with nothing to resume from."""

    def both(work):
        alone = work()
        shutil.rmtree(cache, ignore_errors=True)
        with core.Resources(cluster=cluster.client):
            return alone, work()

    return both


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    onnx.save(chain(LAYERS), path := tmp_path_factory.mktemp("task") / "model.onnx")
    model = core.open_model(path)
    return core.resolve(model), core.load_inputs(model, SAMPLES)


def search(task, progress=None):
    holdout = core.load_inputs(task[0].model, SAMPLES[:2])
    return core.tune(*task, BOUND, holdout=holdout, device="cpu", progress=progress)


@pytest.fixture(scope="module")
def searched_alone(task):
    return without_workers(search(task))


def once_at(start, action):
    """A `Progress` that calls `action` at the first message with that beginning."""

    def update(_, message):
        if message.startswith(start) and not progress.done:
            progress.done = True
            action()

    progress = core.Progress(update)
    progress.done = False
    return progress


def failure(cli, task, *arguments):
    outcome = cli("compare", task[0].model.path, *arguments)
    assert outcome.out == "" and outcome.err.count("\n") == 1
    return outcome.status, outcome.err


def test_a_scheduler_with_no_worker(task, dask, cli, briefly):
    status, message = failure(cli, task, "--cluster", dask.ensure().address)
    assert status == 3 and f"has no worker. Start one: `dask worker {dask.address}`" in message


def test_a_search_gives_the_same_plan_and_sends_everything_once(task, searched_alone, cluster):
    with core.Resources(cluster=cluster.client):
        shared = search(task)
    assert shared.evaluations > 2 * LAYERS and shared.reused == 0 and without_workers(shared) == searched_alone
    assert shared.comparison.origin == "emulated on the CPU of workers one, two for CUDA"

    received = cluster.received("two")
    assert (LAYERS * 32 * 32 * 4) in [size for size, _ in received.values()]
    assert str(task[0].model.path.parent).encode() not in b"".join(
        b"".join(content()) for content in payloads.pack(task[0].model).needs.values()
    )
    with core.Resources(cluster=cluster.address):
        core.blame(*task, device="cpu")
    assert cluster.received("two").items() >= received.items()


def test_ranges_blame_and_a_rescaled_plan(alone_and_spread):
    def measured():
        model, inputs = sample_model("overflow_transformer")
        plan = core.resolve(model, ranges=(ranges := core.measure_ranges(model, inputs)))
        assert plan.repairs
        broken = plan.edit(overrides=overrides(never="*", always="/blocks.2/ffn/*"), repair="off")
        found = core.compare(plan, inputs, device="cpu"), core.blame(broken, inputs, device="cpu")
        return [without_workers(result) for result in (ranges, *found, core.show_example(plan, inputs, 3))]

    alone, shared = alone_and_spread(measured)
    assert shared == alone


def test_a_metric_generated_text_and_a_failure_on_one_sample(build, alone_and_spread, tmp_path):
    talker, prompts = toys.language_model(tmp_path / "model"), tmp_path / "prompts.txt"
    prompts.write_text("the cat sat\na dog\non")
    text = "g (float[1] x) => (float[1] y) { a = Mul(x, c) n = Cast <to = 7> (a) y = Gather(table, n) }"
    picker = build(text, c=1.0, table=normal(4100))
    indexes = [{"x": np.float32([value])} for value in (1, 2, 3, 4099, 5)]  # 4099 is 4100 in fp16.

    def measured():
        inputs, plan = core.load_inputs(talker, prompts, generate=6), core.resolve(talker)
        return (
            core.compare(plan, inputs, device="cpu", metric=lambda fp32, mixed: len(fp32) + mixed[-1]["logits"].sum()),
            core.tune(plan, inputs, {"(text)": 0}, device="cpu"),
            core.mend(core.resolve(picker, overrides=overrides(always="a")), core.load_inputs(picker, indexes)),
        )

    alone, shared = alone_and_spread(measured)
    assert list(map(without_workers, shared)) == list(map(without_workers, alone))
    assert shared[0].generation[0].fp32 == toys.greedy("the cat sat", 6)
    assert "fails where fp32 does not" in shared[2].before.notes[-1]


def test_the_figures_name_the_workers_device_and_one_worker_times_both_models(build, cluster, webgpu):
    model = build(chain(2))
    plan, inputs = core.resolve(model, target="webgpu"), core.load_inputs(model, SAMPLES[:2])
    with core.Resources(cluster=cluster.address):
        assert webgpu in core.list_devices()
        result = core.compare(plan, inputs, device="webgpu", latency=True)
    assert result.source == f"measured on {webgpu.label}" and result.workers and not result.emulated
    assert result.latency.place in (f"{webgpu.label} of worker one", f"{webgpu.label} of worker two")
    assert result.error == core.compare(plan, inputs, device="webgpu").error


def test_of_unlike_workers_the_commonest_gpu_is_taken():
    gpus = [Backend(), Backend(), Backend(), Backend("cuda", 0, "A"), Backend("cuda", 0, "B"), Backend("cuda", 0, "A")]
    answers = [*(ExecutionProvider(backend, CUDA) for backend in gpus), core.DeviceError("Broken.")]

    class Unlike(Pool):
        def ask_all(self, *_):
            return [Done(answer, "w") for answer in answers]

    with contextlib.ExitStack() as stack:
        stack.callback(POOL.reset, POOL.set(Unlike()))
        assert providers.choose("auto").backend.gpu == "A"


@pytest.fixture
def with_bare(dask):
    """A third worker, which has no WebGPU."""
    if "bare" not in dask.processes:
        dask.ensure("one", "two")
    return dask.ensure("one", "two", "bare", variables=NO_VULKAN)


def test_a_worker_without_the_device_gets_none_of_its_work(build, with_bare, webgpu):
    model = build(chain(2))
    plan, inputs = core.resolve(model, target="webgpu"), core.load_inputs(model, SAMPLES)
    with core.Resources(cluster=with_bare.address):
        assert core.compare(plan, inputs, device="webgpu").workers == ("one", "two")
        assert core.compare(plan, inputs, device="cpu").workers == ("bare", "one", "two")


class SlowToKnow:
    """A client whose scheduler goes on listing the workers that it has now."""

    def __init__(self, client):
        self.client, self.identity = client, client.scheduler_info(n_workers=-1)

    def __getattr__(self, name):
        return getattr(self.client, name)

    def sync(self, *_, **__):
        return self.identity


def test_a_worker_that_is_gone_before_its_scheduler_knows_is_passed_over(task, with_bare):
    with core.Resources(cluster=SlowToKnow(with_bare.client)):
        core.environment()
        with_bare.kill("bare")
        assert core.compare(*task, device="cpu").workers == ("one", "two")


def test_a_copy_that_a_worker_loses_is_sent_again(task, cluster):
    with core.Resources(cluster=cluster.address):
        first = core.compare(*task, device="cpu")
        for name in ("one", "two"):
            shutil.rmtree(cluster.folder / name / "received")
        assert without_workers(core.compare(*task, device="cpu")) == without_workers(first)


def test_a_copy_that_is_deleted_between_two_commands_is_opened_anew(task, cluster, alone_and_spread):
    plan, inputs = task
    with core.Resources(cluster=cluster.address):
        core.compare(plan, inputs, device="cpu")
    for name in ("one", "two"):
        shutil.rmtree(cluster.folder / name / "received")
    other = plan.edit(dtype="bf16")  # A worker must read the weights again for it.
    alone, spread_out = alone_and_spread(lambda: core.compare(other, inputs, device="cpu"))
    assert spread_out.workers and without_workers(spread_out) == without_workers(alone)


def test_cancelling_gives_the_best_plan_and_leaves_no_task(task, cluster):
    with core.Resources(cluster=cluster.client):
        progress = once_at("Measuring group 9 ", lambda: progress.cancel())
        result = core.tune(*task, BOUND, device="cpu", progress=progress)
    assert result.met and result.stopped == "cancelled" and not result.stopped_short
    assert waited_for(lambda: not cluster.client.who_has()) and cluster.client.status == "running"


def test_a_job_runs_on_the_cluster(task, cluster):
    job = core.Job(kind="compare", model=str(task[0].model.path), plan=task[0].to_json(), cluster=cluster.address)
    with contextlib.closing(core.Worker()) as worker:
        spread_out, here = (worker.submit(one).result() for one in (job, job.model_copy(update={"cluster": ""})))
    assert spread_out.workers and not here.workers and spread_out.error == here.error


def test_workers_that_do_not_fit_are_one_message(task, cluster, cli):
    if not any(device.works for device in core.list_devices() if device.name == "cuda"):
        status, message = failure(cli, task, "--cluster", cluster.address, "--device", "cuda")
        assert status == 3 and re.match("error: No worker has the device cuda. On (one|two): ", message)
    with contextlib.ExitStack() as stack:
        stack.callback(journal.software.cache_clear)
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(onnxruntime, "__version__", "99.0")
        journal.software.cache_clear()
        status, message = failure(cli, task, "--cluster", cluster.address)
    assert status == 3 and re.search(r"It has onnxruntime 1\.\S+, and this machine 99.0. Install the same", message)
    cluster.client.run(
        exec, f"import sys; sys.hidden = sys.modules[{link.INSTALLED!r}]; sys.modules[{link.INSTALLED!r}] = None"
    )
    try:
        assert "It cannot import this Halfwise" in failure(cli, task, "--cluster", cluster.address)[1]
    finally:
        cluster.client.run(exec, f"import sys; sys.modules[{link.INSTALLED!r}] = sys.hidden")


def test_a_worker_that_is_killed_costs_only_its_evaluations(task, searched_alone, cluster):
    with core.Resources(cluster=cluster.address):
        shared = search(task, progress := once_at("Measuring group 2 ", lambda: cluster.kill("one")))
    assert progress.done and without_workers(shared) == searched_alone
    assert shared.comparison.workers == ("two",)


def test_a_worker_that_its_nanny_restarts_costs_no_traceback(task, nannied):
    def die_after_two_tasks(dask_worker):
        def watch(last):
            while dask_worker.state.executed_count < last:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=watch, args=[dask_worker.state.executed_count + 2]).start()
        return os.getpid()

    (first,) = nannied.client.run(die_after_two_tasks).values()
    arguments = "blame", task[0].model.path, "--samples", 2, "--device", "cpu", "--cluster", nannied.address
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert done.returncode == 0 and not psutil.pid_exists(first)
    assert not re.search("Traceback|WARNING|never retrieved", done.stderr)


def test_weights_that_would_fill_a_workers_limit_are_streamed(build, nannied):
    nodes = " ".join(f"v{at + 1} = MatMul(v{at}, w{at})" for at in range(24))
    weights = dict.fromkeys((f"w{at}" for at in range(24)), normal(2048, 2048, scale=2048**-0.5))
    model = build(f"g (float[4,2048] v0) => (float[4,2048] v24) {{ {nodes} }}", **weights)
    before = nannied.client.run(os.getpid)
    with core.Resources(cluster=nannied.address):
        result = core.compare(core.resolve(model), core.load_inputs(model, {"v0": normal(4, 2048)}), device="cpu")
    assert result.passed and nannied.client.run(os.getpid) == before
    assert "Pausing" not in (nannied.folder / "small" / "log").read_text()


def test_a_worker_that_dask_has_paused_is_a_message_and_no_hang(task, nannied, cli, briefly):
    def pause_at(fraction, status):
        nannied.client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", fraction))
        waited_for(lambda: [one["status"] for one in nannied.client.scheduler_info()["workers"].values()] == [status])

    pause_at(0.01, "paused")
    try:
        status, message = failure(cli, task, "--cluster", nannied.address)
    finally:
        pause_at(0.8, "running")
    assert status == 3 and "paused worker small" in message
    assert "600 MB: start it with a higher --memory-limit" in message


def test_a_scheduler_that_goes_away_leaves_the_finished_evaluations(task, nannied, briefly):
    nannied.client.close()
    progress = once_at("Measuring group 5 ", lambda: nannied.kill("scheduler"))
    with core.Resources(cluster=nannied.address), pytest.raises(core.DeviceError, match="no longer answers"):
        search(task, progress)
    assert search(task).reused > 3


def test_an_address_where_nothing_listens_or_that_is_none(task, cli, refused, briefly, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        status, message = failure(cli, task, "--cluster", address)
    assert status == 3 and f"No Dask scheduler answers at {address}" in message
    path = task[0].model.path
    refused("Write it as tcp://HOST:8786", "compare", path, "--cluster", "http://127.0.0.1:8787/status")
    refused("Give one of them", "compare", path, "--cluster", address, "--jobs", 2)
    refused("0 is no number of workers", "compare", path, "--jobs", 0)
    monkeypatch.setitem(sys.modules, "distributed", None)
    refused("cluster extra", "compare", path, "--jobs", 2)


def test_local_workers_give_the_same_plan_and_one_that_dies_is_replaced(task, searched_alone, cache):
    seen = []

    def kill_one():
        seen.extend(local_workers())
        listening = [one.laddr.ip for process in seen for one in process.net_connections() if one.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        if len(psutil.Process().cpu_affinity()) > 1:
            assert set(seen[0].cpu_affinity()).isdisjoint(seen[1].cpu_affinity())
        seen[0].kill()

    with core.Resources(jobs=2):
        shared = search(task, once_at("Measuring group 3 ", kill_one))
        assert len(local_workers()) == 2 and seen[0] not in local_workers()
    assert without_workers(shared) == searched_alone and not local_workers()
    assert not (cache / "received").exists()


def test_local_workers_get_a_gpu_each_and_end_with_a_parent_that_is_killed():
    script = """import os, threading, traceback, core
from tests.dask_cluster import local_workers, waited_for
from tests.runtime.fakes import nvidia_driver
def report():
    try:
        waited_for(lambda: sum("-P" in one.cmdline() for one in local_workers()) == 3)
        print(*(one.environ()["CUDA_VISIBLE_DEVICES"] for one in local_workers()), flush=True)
    except Exception:
        traceback.print_exc()
    os.kill(os.getpid(), 9)
threading.Thread(target=report).start()
with nvidia_driver(A="8.0", B="8.0"), core.Resources(jobs=3):
    core.environment()
    threading.Event().wait()"""
    arguments = {"cwd": ROOT, "env": os.environ | {"CUDA_VISIBLE_DEVICES": "5,2"}, "timeout": 120}
    # The workers share that pipe as their stderr, so its closing shows that they have ended.
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **arguments)
    assert printed.stdout.split() == ["5", "2", "5"], printed.stderr


def test_workers_with_a_gpu_each_choose_the_device_and_none_can_be_named(task, cli, refused):
    with nvidia_driver(A="8.0", B="8.0"):
        refused("CUDA_VISIBLE_DEVICES", "compare", task[0].model.path, "--jobs", 2, "--device", "cuda:1")
        found = cli("compare", task[0].model.path, "--jobs", 2, "--samples", 4, "--device", "cpu", "--json").json
    assert found["workers"] == ["local-1", "local-2"]
