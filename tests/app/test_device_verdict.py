"""A plan's result on its target's device stands, whatever is emulated afterwards."""

import functools

import numpy as np
import pytest

import core
from components import text
from components.graph.colouring import COLOURINGS
from components.work import edits, exports, input_setup, opening, storage
from components.work.jobs import fixing, measuring, placing, searching
from tests.app import models, results
from tests.app.driver import wait_for
from tests.app.headless import App
from tests.helpers import normal

pytestmark = pytest.mark.usefixtures("headless")
MATMUL = "/net/layer.1/dense/MatMul"
NEVER = (core.Override(MATMUL, "never"),)


def settled(bench):
    wait_for(lambda: not bench.jobs.busy)
    return bench.jobs.outcome


def give_inputs(bench, path, rows=12):
    np.savez(path, x=normal(rows, models.WIDTH))
    input_setup.use_inputs(bench, core.InputSpec(path=str(path)))
    measuring.ensure_ranges(bench)
    settled(bench)


@pytest.fixture
def bench(bench, tmp_path):
    bench.document.configure(latency=False)
    give_inputs(bench, tmp_path / "inputs.npz")
    return bench


@pytest.fixture
def without_cuda():
    if any(device.works for device in core.list_devices() if device.name == "cuda"):
        pytest.skip("It needs a machine on which CUDA does not work")


def store(bench, device, *, fails=False, name="", **fields):
    """Keep a made-up check of the current plan. On the device cpu, it is emulated."""
    made = results.comparison("y3", MATMUL, gpu=device != "cpu", error=0.5 if fails else 2e-3)
    own = {"device": device, "target": bench.plan.target if device == "cpu" else device, "is_check": True}
    return bench.runs.keep(bench.plan, bench.inputs.key, made.model_copy(update=own | fields), "compare", device=name)


def run_on(bench, device):
    bench.document.configure(device=device)
    measuring.run(bench)
    assert settled(bench).tone == "good"
    return bench.runs.all[-1]


@pytest.mark.parametrize(
    ("target", "other"),
    [("cuda", "cpu"), ("cuda", "webgpu"), ("tensorrt", "cuda"), ("webgpu", "cpu"), ("cpu", "webgpu")],
)
@pytest.mark.parametrize("fails", [True, False])
def test_only_another_run_on_the_device_replaces_its_verdict(target, other, fails, layered):
    bench = opening.open_path(layered)
    bench.editor.edit(target=target)
    store(bench, target, fails=fails)
    store(bench, other, fails=not fails)
    assert (bench.runs.current().number, exports.has_passed(bench)) == (1, not fails)
    store(bench, target, fails=not fails)
    assert (bench.runs.current().number, exports.has_passed(bench)) == (3, fails)


def test_it_stands_after_an_undo_a_restart_and_the_deleting_of_old_runs(layered, restart):
    bench = opening.open_path(layered)
    for device in ("cpu", "cuda", "cpu", "cpu"):
        store(bench, device, fails=device == "cuda")
    for change in ({"overrides": NEVER}, {"target": "tensorrt"}):
        bench.editor.edit(**change)
        assert (bench.runs.current(), bench.runs.shown().number, placing.deciding(bench).device) == (None, 2, "auto")
        assert bench.editor.undo() and bench.runs.current().number == 2
    restart()
    (work,) = (item for item in storage.listed() if item.kind == "work")
    assert storage.delete_old_runs(work) == 2
    assert opening.open_path(layered).runs.check().error == 0.5


def test_jobs_follow_a_run_to_its_gpu_unless_the_settings_name_a_device(layered):
    bench = opening.open_path(layered)
    store(bench, "cuda", name="cuda:1")
    places = {}
    for device in ("auto", "cpu", "webgpu", "cuda"):
        bench.document.configure(device=device)
        places[device] = placing.preferred(bench).device, placing.deciding(bench).device
    assert places == {
        "auto": ("cuda:1", "cuda:1"),
        "cpu": ("cpu", "cuda:1"),
        "webgpu": ("webgpu", "cuda:1"),
        "cuda": ("cuda", "cuda"),
    }


def test_a_device_run_takes_the_built_in_inputs_from_an_emulated_check(layered):
    bench = opening.open_path(layered)
    store(bench, "cuda", is_check=False)
    assert bench.runs.check() is None
    store(bench, "cpu", on_built_in=results.comparison("y3", MATMUL, gpu=False, error=0.7, synthetic=True))
    check = bench.runs.check()
    assert (check.device, check.passed, check.deciding[1].error) == ("cuda", False, 0.7)
    assert text.origin(check).startswith("emulated") and "and, by emulation, 1" in check.extent


def test_without_the_device_its_failure_stands_and_there_is_a_way_on(bench, layered, without_cuda):
    store(bench, "cuda", fails=True)
    app = App("graph", layered).panel("Result")
    assert "verifies that on CUDA" in app.words
    for button in ("mend", "find_cause"):
        notice = app.click(button).settle().session.notice
        assert "Run 1 was on CUDA, so this must run there too. The device cuda does not work." in notice.message
        assert "choose the device cpu in Settings" in notice.message and len(bench.runs.all) == 1

    assert "Run 2 passes by emulation, but the target's device outranks that" in app.click("run").settle().words
    assert "✕ fails" in app.words and COLOURINGS["Time"](bench).source == "Mixed model on Test GPU"
    assert "failed its check" in app.visit("export").finish().words and app.session.view.download is None
    app.session.view.run = 2
    assert "This plan fails on CUDA." in app.visit("runs").words and "Passes." not in app.words
    app.session.view.runs_tab = "History"
    assert "Run 2outranked by run 1" in app.run().words and "✓ passes" not in app.words

    bench.document.configure(device="cpu")
    app.visit("graph").click("find_cause").settle()
    assert "This plan fails on CUDA." in app.words and "needs no fix" not in app.words
    app.click("fix_1").click("run").settle()
    assert exports.has_passed(bench)


def test_a_fix_or_a_search_that_leads_back_to_a_failed_plan_does_not_pass_it(bench, layered):
    bench.document.configure(device="cpu")
    searching.start(bench, None)
    settled(bench)
    bench.editor.restore(bench.results.tuning.tuning.plan_json)
    store(bench, "cuda", fails=True)
    app = App("tune", layered)
    assert "This plan fails on CUDA." in app.words and "The bound is met" not in app.words

    bench.editor.edit(overrides=NEVER)
    failed = store(bench, "cuda", fails=True)
    bench.editor.edit(overrides=(*NEVER, edits.FORCED), repair="off")
    fixing.start(bench)
    outcome = settled(bench)
    assert outcome.tone == "bad" and f"the plan of run {failed.number}, which fails on CUDA" in outcome.message


def test_a_failure_on_the_device_is_not_forgotten_with_its_inputs(bench, layered, tmp_path):
    store(bench, "cuda", fails=True)
    give_inputs(bench, tmp_path / "others.npz", rows=9)
    assert placing.preferred(bench).device == "cuda"
    store(bench, "cpu")
    assert "On other inputs, this plan failed on CUDA" in App("export", layered).finish().words


@pytest.mark.gpu
def test_a_fix_for_a_failure_on_the_device_is_verified_there(bench, webgpu):
    bench.editor.edit(target="webgpu")
    real, emulated = run_on(bench, "webgpu"), run_on(bench, "cpu")
    assert bench.jobs.outcome.message.startswith("Run 2, by emulation, is on the Runs page. The result on")
    bound = 0.8 * min(real.comparison.error, emulated.comparison.error)
    bench.document.configure(bounds=core.Bounds(default=bound))
    fixing.start(bench)
    assert settled(bench).message.endswith(f"Verified on {'software ' * webgpu.software}WebGPU.")
    fixed = bench.runs.check()
    assert bench.plan.digest != real.digest and fixed.source == real.comparison.source and fixed.error <= bound


@pytest.mark.gpu
def test_blame_on_the_device_outranks_an_emulated_check(bench, webgpu):
    bench.editor.edit(target="webgpu")
    bench.document.configure(device="webgpu")
    store(bench, "cpu", fails=True)
    measuring.blame(bench)
    settled(bench)
    assert bench.runs.check().error == bench.results.blame.blame.comparison.error and exports.has_passed(bench)


@pytest.mark.gpu
def test_the_check_and_the_examples_run_where_the_plan_did(bench, webgpu):
    bench.editor.edit(target="webgpu")
    bench.document.configure(device="cpu")
    store(bench, "webgpu", is_check=False)
    exports.ensure_check(bench)
    settled(bench)
    real = bench.runs.current()
    assert (real.number, real.comparison.source) == (2, f"measured on {webgpu.label}") and exports.has_passed(bench)

    kept, fetch = real.comparison.answers.examples[0], functools.partial(measuring.fetch_example, bench)
    fetch(real, kept.number)
    assert settled(bench).tone == "good" and bench.runs.examples[2, "", kept.number].views == kept.views
    fetch(bench.runs.all[0], kept.number)  # That run names another GPU.
    assert f"The device webgpu is now {webgpu.label}." in settled(bench).message and len(bench.runs.examples) == 1
