"""Real Dask workers give what one process gives."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest

import core
from core.runtime import providers
from core.runtime.devices import ExecutionProvider
from core.runtime.devices.backend import Backend
from core.runtime.devices.nvidia import Driver
from core.runtime.workers import Done, Pool, link, local, payloads, spread
from core.targets import CUDA
from tests import toys
from tests.dask_cluster import DaskCluster, local_workers, waited_for
from tests.helpers import chain, command, normal, overrides, sample_model, without_workers

SAMPLES = [{"v0": normal(4, 32, scale=1 + seed % 3, seed=seed)} for seed in range(7)]
BOUND = 8e-4


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with contextlib.closing(DaskCluster(tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    return started.ensure("one", "two")


@pytest.fixture
def alone_and_spread(cluster, cache):
    """Calls a function in this process, and again on the cluster with nothing to resume from."""

    def both(work):
        alone = work()
        shutil.rmtree(cache, ignore_errors=True)
        with core.Resources(cluster=cluster.client):
            return alone, work()

    return both


@pytest.fixture
def task(build):
    model = build(chain(24))
    return core.resolve(model), core.load_inputs(model, SAMPLES)


def once_at(start, action):
    """A `Progress` that calls `action` at the first message with that beginning."""

    def update(_, message):
        if message.startswith(start) and not progress.done:
            progress.done = True
            action()

    progress = core.Progress(update)
    progress.done = False
    return progress


def test_a_search_gives_the_same_plan_and_sends_everything_once(task, alone_and_spread, cluster):
    holdout = core.load_inputs(task[0].model, SAMPLES[:2])
    alone, shared = alone_and_spread(lambda: core.tune(*task, BOUND, holdout=holdout, device="cpu"))
    assert alone.evaluations > 30 and shared.reused == 0 and without_workers(shared) == without_workers(alone)
    assert shared.comparison.origin == "emulated on the CPU of workers one, two for CUDA"

    received = cluster.received("two")
    assert (24 * 32 * 32 * 4) in [size for size, _ in received.values()]
    assert str(task[0].model.path.parent).encode() not in b"".join(
        b"".join(content()) for content in payloads.pack(task[0].model).needs.values()
    )
    with core.Resources(cluster=cluster.address):
        core.blame(*task, device="cpu")
    assert cluster.received("two").items() >= received.items()


def test_a_worker_that_is_killed_costs_only_its_evaluations(task, cluster, cache):
    alone = core.tune(*task, BOUND, device="cpu")
    shutil.rmtree(cache)
    with core.Resources(cluster=cluster.address):
        progress = once_at("Measuring group 5 ", lambda: cluster.kill("one"))
        shared = core.tune(*task, BOUND, device="cpu", progress=progress)
    assert progress.done and without_workers(shared) == without_workers(alone)
    assert shared.comparison.workers == ("two",)


def test_a_worker_that_is_gone_before_its_scheduler_knows_is_passed_over(task, cluster, monkeypatch):
    with core.Resources(cluster=cluster.address):
        core.environment()
        cluster.kill("one")
        monkeypatch.setattr(link.Link, "refresh", lambda self: None)
        assert core.compare(*task, device="cpu").workers == ("two",)


def test_ranges_blame_and_a_rescaled_plan(alone_and_spread):
    def measured():
        model, inputs = sample_model("overflow_transformer")
        plan = core.resolve(model, ranges=(ranges := core.measure_ranges(model, inputs)))
        assert plan.repairs
        broken = plan.edit(overrides=overrides(always="*"), repair="off")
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


def test_of_unlike_workers_the_commonest_gpu_is_taken(monkeypatch):
    gpus = [Backend(), Backend(), Backend(), Backend("cuda", 0, "A"), Backend("cuda", 0, "B"), Backend("cuda", 0, "A")]
    answers = [Done(ExecutionProvider(backend, CUDA), "w") for backend in gpus] + [
        Done(core.DeviceError("Broken."), "w")
    ]
    monkeypatch.setattr(Pool, "ask_all", lambda *_: answers)
    assert providers.choose("auto").backend.gpu == "A"


def test_a_worker_without_the_device_gets_none_of_its_work(build, cluster, webgpu, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", "none")
    monkeypatch.setenv("VK_ICD_FILENAMES", "none")
    model = build(chain(2))
    plan, inputs = core.resolve(model, target="webgpu"), core.load_inputs(model, SAMPLES)
    try:
        with core.Resources(cluster=cluster.ensure("one", "two", "bare").address):
            assert core.compare(plan, inputs, device="webgpu").workers == ("one", "two")
            assert core.compare(plan, inputs, device="cpu").workers == ("bare", "one", "two")
    finally:
        cluster.kill("bare")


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
        progress = once_at("Measuring group 20 ", lambda: progress.cancel())
        result = core.tune(*task, BOUND, device="cpu", progress=progress)
    assert result.met and result.stopped == "cancelled" and not result.stopped_short
    assert waited_for(lambda: not cluster.client.who_has()) and cluster.client.status == "running"


def test_a_job_runs_on_the_cluster(task, cluster):
    job = core.Job(kind="compare", model=str(task[0].model.path), plan=task[0].to_json(), cluster=cluster.address)
    with contextlib.closing(core.Worker()) as worker:
        spread_out, here = (worker.submit(one).result() for one in (job, job.model_copy(update={"cluster": ""})))
    assert spread_out.workers and not here.workers and spread_out.error == here.error


def failure(cli, task, *arguments):
    outcome = cli("compare", task[0].model.path, *arguments)
    assert outcome.out == "" and outcome.err.count("\n") == 1
    return outcome.status, outcome.err


def test_workers_that_do_not_fit_are_one_message(task, cluster, cli, monkeypatch):
    if not any(device.works for device in core.list_devices() if device.name == "cuda"):
        status, message = failure(cli, task, "--cluster", cluster.address, "--device", "cuda")
        assert status == 3 and re.match("error: No worker has the device cuda. On (one|two): ", message)
    newer = link.software() | {"onnxruntime": "99.0"}
    monkeypatch.setattr(link, "software", lambda: newer)
    status, message = failure(cli, task, "--cluster", cluster.address)
    assert status == 3 and re.search(r"It has onnxruntime 1\.\S+, and this machine 99.0. Install the same", message)
    monkeypatch.setattr(link.Link.__init__, "__defaults__", ("no_such_package",))
    assert "It cannot import this Halfwise" in failure(cli, task, "--cluster", cluster.address)[1]


def test_a_scheduler_with_no_worker_and_one_that_goes_away(task, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(spread.Cluster, "patience", 0.1)
    monkeypatch.setattr(link, "_CONNECT_SECONDS", 1)
    with contextlib.closing(DaskCluster(tmp_path)) as empty:
        status, message = failure(cli, task, "--cluster", empty.address)
        assert status == 3 and f"has no worker. Start one: `dask worker {empty.address}`" in message
        empty.ensure("one").client.close()
        progress = once_at("Measuring group 5 ", lambda: empty.kill("scheduler"))
        with core.Resources(cluster=empty.address), pytest.raises(core.DeviceError, match="no longer answers"):
            core.tune(*task, BOUND, device="cpu", progress=progress)
    assert core.tune(*task, BOUND, device="cpu").reused > 3


@pytest.fixture(scope="module")
def nannied(tmp_path_factory):
    """One worker, as `dask worker` starts it on a machine with many cores."""
    with contextlib.closing(DaskCluster(tmp_path_factory.mktemp("nanny"))) as cluster:
        yield cluster.ensure("small", nanny_limit="600MB")


def test_a_worker_that_its_nanny_restarts_costs_no_traceback(task, nannied, tmp_path):
    kill = f"""
import os, core
from core.runtime.workers import spread
wait, left = spread.Cluster._wait, [{next(iter(nannied.client.run(os.getpid).values()))}]
def killing(self, jobs):
    if left and len(jobs) > 2:
        os.kill(left.pop(), signal.SIGKILL)
        print("killed")
    wait(self, jobs)
spread.Cluster._wait = killing
"""
    arguments = "blame", task[0].model.path, "--device", "cpu", "--cluster", nannied.address
    done = subprocess.run(command(*arguments, prelude=kill), capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("killed")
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


def test_a_worker_that_dask_has_paused_is_a_message_and_no_hang(task, nannied, cli, monkeypatch):
    monkeypatch.setattr(spread.Cluster, "patience", 0.1)
    nannied.client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", 0.01))
    waited_for(lambda: [one["status"] for one in nannied.client.scheduler_info()["workers"].values()] == ["paused"])
    status, message = failure(cli, task, "--cluster", nannied.address)
    assert (
        status == 3 and "paused worker small" in message and "600 MB: start it with a higher --memory-limit" in message
    )


def test_an_address_where_nothing_listens_or_that_is_none(task, cli, refused, monkeypatch):
    monkeypatch.setattr(link, "_CONNECT_SECONDS", 1)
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


def test_local_workers_give_the_same_plan_and_one_that_dies_is_replaced(task, cache):
    alone, seen = core.tune(*task, BOUND, device="cpu"), []
    shutil.rmtree(cache)

    def kill_one():
        seen.extend(local_workers())
        listening = [one.laddr.ip for process in seen for one in process.net_connections() if one.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        if len(psutil.Process().cpu_affinity()) > 1:
            assert set(seen[0].cpu_affinity()).isdisjoint(seen[1].cpu_affinity())
        seen[0].kill()

    with core.Resources(jobs=2):
        shared = core.tune(*task, BOUND, device="cpu", progress=once_at("Measuring group 14 ", kill_one))
        assert len(local_workers()) == 2 and seen[0] not in local_workers()
    assert without_workers(shared) == without_workers(alone) and not local_workers()
    assert not (cache / "received").exists()


def test_local_workers_get_a_gpu_each_and_end_with_a_parent_that_is_killed(task):
    prelude = """
import os, signal, psutil, core
from core.runtime.devices.nvidia import Driver
from core.runtime.workers import local
local.find_driver = lambda: Driver("999", 13, ("A", "B"))
def report(*_):
    print(*(f"{one.pid}:{one.environ()['CUDA_VISIBLE_DEVICES']}" for one in psutil.Process().children()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
local.LocalWorkers._wait_for_all = lambda self: report(self.link)
os.environ["CUDA_VISIBLE_DEVICES"] = "5,2"
"""
    arguments = command("compare", task[0].model.path, "--jobs", 3, prelude=prelude)
    printed = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    # The workers share that pipe as their stderr, so its closing shows that they have ended.
    assert [pair.partition(":")[2] for pair in printed.stdout.split()] == ["5", "2", "5"]


def test_workers_with_a_gpu_each_choose_the_device_and_none_can_be_named(task, cli, refused, monkeypatch):
    monkeypatch.setattr(local, "find_driver", lambda: Driver("999", 13, ("A", "B")))
    refused("CUDA_VISIBLE_DEVICES", "compare", task[0].model.path, "--jobs", 2, "--device", "cuda:1")
    found = cli("compare", task[0].model.path, "--jobs", 2, "--samples", 4, "--device", "cpu", "--json").json
    assert found["workers"] == ["local-1", "local-2"]
