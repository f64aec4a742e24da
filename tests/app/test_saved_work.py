import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import core
from components.work import input_setup, opening
from components.work.bench import Bench
from components.work.jobs import measuring, searching
from components.work.saved import store
from components.work.saved.records import SavedWork
from tests.app import models, results
from tests.app.driver import ROOT, wait_for
from tests.helpers import stored

GOLDEN = Path(__file__).with_name("golden")
NEVER = (core.Override("op:Tanh", "never"),)


def add(bench, selector):
    with bench.document.changing():
        bench.editor.edit(overrides=(*bench.plan.overrides, core.Override(selector, "never")))


def keep_a_run(bench):
    bench.runs.keep(bench.plan, bench.inputs.key, results.comparison("y3", "/net/layer.0/Tanh"), "compare")


def test_format_1_is_still_read(data):
    """The golden folder was written by version 0.1.0. Never regenerate it."""
    model = core.open_model(GOLDEN / "model.onnx")
    shutil.copytree(GOLDEN / "work", data / "work")
    bench = opening.open_path(model.path)
    assert bench.jobs.outcome is None
    assert bench.plan.overrides == (core.Override("op:Tanh", "never", "a note"),)
    assert (bench.work.device, bench.work.inputs.seed, bench.work.bounds) == (
        "cpu",
        7,
        core.Bounds(default=0.002, outputs={"y1": 0.004}),
    )
    assert [(run.number, run.origin) for run in bench.runs.all] == [(1, "compare"), (2, "tune")]
    assert bench.runs.all[0].comparison.latency.fp32.median > 0
    assert (bench.runs.all[0].inputs, bench.runs.all[0].digest) == (
        bench.inputs.key,
        bench.runs.plan_of(bench.runs.all[0]).digest,
    )
    assert bench.inputs.ranges.peak("y1") > 0
    assert bench.results.blame.blame.node_errors and bench.results.tuning.tuning.frontier


def test_the_options_are_written_as_format_1_has_them(bench):
    bench.editor.edit(overrides=NEVER)
    files = (bench.store.folder / "work.json", *GOLDEN.glob("work/*/work.json"))
    written, golden = (json.loads(file.read_text())["choice"] for file in files)
    assert list(written) == [*core.Options.model_fields, "locked", "basis", "since"]
    assert written.keys() >= golden.keys() and written["overrides"][0]["selector"] == "op:Tanh"


def test_overrides_settings_and_runs_return_after_a_restart(bench, layered, restart):
    bench.editor.edit(overrides=NEVER, dtype="bf16")
    bench.document.configure(bounds=core.Bounds(default=0.5))
    keep_a_run(bench)
    restart()
    again = opening.open_path(layered)
    assert again is not bench
    assert (again.plan.digest, again.plan.overrides, again.work.bounds.default) == (bench.plan.digest, NEVER, 0.5)
    assert again.runs.current().number == 1


def test_a_replay_stays_one_until_it_is_edited(bench, layered, restart):
    recorded = json.loads(bench.plan.to_json())
    recorded["nodes"]["/net/layer.0/dense/MatMul"].update(colour="never", precision="fp32")
    bench.editor.replay(json.dumps(recorded))
    restart()
    bench = opening.open_path(layered)
    assert bench.plan.replayed and bench.plan.nodes["/net/layer.0/dense/MatMul"].precision == "fp32"
    bench.editor.edit(overrides=NEVER)
    assert not bench.plan.replayed and bench.plan.nodes["/net/layer.0/dense/MatMul"].precision == "fp16"
    assert bench.editor.undo() and bench.plan.replayed


def test_undo_and_redo(bench):
    bench.editor.edit(overrides=NEVER)
    assert bench.editor.undo() and bench.plan.overrides == () and not bench.editor.undo()
    assert bench.editor.redo() and bench.plan.overrides == NEVER and not bench.editor.redo()


def test_a_refused_edit_changes_nothing(bench):
    with pytest.raises(core.InputError):
        bench.editor.edit(overrides=(core.Override("nothing", "never"),))
    assert bench.work.choice.options.overrides == bench.plan.overrides == () and not bench.editor.past


def test_a_run_goes_stale_with_the_plan_or_the_inputs(bench):
    keep_a_run(bench)
    bench.editor.edit(overrides=NEVER)
    assert bench.runs.current() is None and bench.runs.shown().number == 1
    bench.editor.restore(bench.store.plan_text(bench.runs.all[0].plan))
    assert bench.runs.current().number == 1 and not bench.plan.replayed
    bench.document.configure(inputs=core.InputSpec(seed=1))
    assert bench.runs.current() is None


def test_ranges_follow_an_inputs_file_that_changes_and_outlive_one_that_goes(overflowing):
    def measured():
        bench.refresh()
        measuring.ensure_ranges(bench)
        wait_for(lambda: not bench.jobs.busy)
        return bench.plan.ranges

    bench = opening.open_path(overflowing / "model.onnx")
    input_setup.use_inputs(bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
    first = measured()
    (overflowing / "inputs_holdout.npz").replace(overflowing / "inputs.npz")
    second = measured()
    (overflowing / "inputs.npz").unlink()
    assert first.peaks != second.peaks and measured() is second


def test_moving_the_bound_judges_a_run_anew(bench):
    keep_a_run(bench)
    assert bench.runs.judged(bench.runs.all[0]).passed
    bench.document.configure(bounds=core.Bounds(default=1e-4))
    assert bench.runs.judged(bench.runs.all[0]).passed is False


def test_two_servers_lose_none_of_each_others_edits_or_runs(bench):
    other = Bench.open(bench.model, store.Store(bench.store.key), bench.work)

    def work(own, op_type):
        for key in own.plan.select(f"op:{op_type}"):
            add(own, key)
            keep_a_run(own)

    threads = [threading.Thread(target=work, args=pair) for pair in ((bench, "Tanh"), (other, "Add"))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    bench.refresh()
    assert len(bench.plan.overrides) == 8
    assert [run.number for run in bench.runs.all] == list(range(1, 9))


def test_a_kill_in_mid_write_leaves_the_work_before_it(bench, layered, restart, tmp_path):
    bench.editor.edit(overrides=NEVER)
    script = (
        "import os, sys, time, pathlib; from components.work import opening\n"
        "bench = opening.open_path(pathlib.Path(sys.argv[1]))\n"
        "os.fsync = lambda file: (os.ftruncate(file, 20), pathlib.Path(sys.argv[2]).touch(), time.sleep(600))\n"
        "bench.editor.edit(overrides=())"
    )
    with subprocess.Popen([sys.executable, "-c", script, layered, tmp_path / "writing"], cwd=ROOT) as writer:
        try:
            wait_for((tmp_path / "writing").exists)
        finally:
            writer.kill()
    restart()
    assert opening.open_path(layered).plan.overrides == NEVER
    assert not list(bench.store.folder.glob("*.part"))


def test_a_full_disk_keeps_the_edit_and_says_so(bench, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        bench.editor.edit(overrides=NEVER)
        assert bench.plan.overrides == NEVER and "No space left" in bench.saver.problem
    assert not list(bench.store.folder.glob("*.part"))
    bench.document.configure()
    assert bench.saver.problem is None and bench.store.read("work.json", SavedWork).choice.options.overrides == NEVER


def test_a_damaged_file_is_set_aside_and_the_runs_remain(bench, layered, restart):
    keep_a_run(bench)
    (bench.store.folder / "work.json").write_text('{"format": 1, "mod')
    restart()
    again = opening.open_path(layered)
    assert "damaged" in again.jobs.outcome.message and len(again.runs.all) == 1
    assert len(list(bench.store.folder.glob("*.damaged"))) == 1


def test_a_newer_format_is_refused_and_left_alone(bench, layered, restart):
    (bench.store.folder / "work.json").write_text('{"format": 2}')
    restart()
    with pytest.raises(core.InputError, match="newer Halfwise"):
        opening.open_path(layered)
    assert (bench.store.folder / "work.json").read_text() == '{"format": 2}'
    assert store.recent() == []


def test_work_follows_a_file_that_moved(bench, layered, tmp_path):
    bench.editor.edit(overrides=NEVER)
    moved = opening.open_path(layered.rename(tmp_path / "moved.onnx"))
    assert (moved.plan.overrides, moved.work.model) == (NEVER, str(tmp_path / "moved.onnx"))
    assert moved.plan.model.path == tmp_path / "moved.onnx"


def test_a_model_exported_again_keeps_its_overrides_but_not_its_runs(bench, layered):
    bench.editor.edit(overrides=NEVER)
    keep_a_run(bench)
    changed = opening.open_path(models.layered(layered, 5))
    assert (changed.plan.overrides, changed.runs.all) == (NEVER, [])
    assert "carried over" in changed.jobs.outcome.message


def test_a_link_cannot_name_another_folder():
    with pytest.raises(core.InputError):
        store.Store("../../elsewhere")


def is_guarded(bench):
    return any("/blocks.2/ffn/down/MatMul" in repair.nodes for repair in bench.plan.repairs)


def use(bench, spec):
    input_setup.use_inputs(bench, spec)
    wait_for(lambda: not bench.jobs.busy)


def test_synthetic_inputs_do_not_take_the_guards_away(overflowing, restart):
    bench = opening.open_path(overflowing / "model.onnx")
    use(bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
    bench.editor.edit(overrides=(core.Override("/head/MatMul", "never"),))
    use(bench, core.InputSpec())
    measuring.measure_ranges(bench)
    wait_for(lambda: not bench.jobs.busy)
    assert bench.inputs.ranges.synthetic and is_guarded(bench) and bench.editor.undo() and is_guarded(bench)
    restart()
    assert is_guarded(opening.open_path(overflowing / "model.onnx"))


@pytest.mark.parametrize("version", [1, 2])
def test_an_edit_keeps_a_loaded_plans_guards_until_other_real_inputs_come(version, layered, tmp_path, restart):
    def lowers():
        return bench.plan.nodes["/net/layer.0/dense/MatMul"].precision == "fp16"

    for name, scale in (("tame", 1), ("tamer", 0.5), ("wild", 1e6)):
        np.savez(tmp_path / f"{name}.npz", x=np.float32(scale * np.arange(models.WIDTH)[None]))
    bench = opening.open_path(layered)
    wild = core.measure_ranges(bench.model, core.load_inputs(bench.model, tmp_path / "wild.npz"))
    use(bench, core.InputSpec(path=str(tmp_path / "tame.npz")))
    use(bench, core.InputSpec())
    bench.editor.replay(stored(core.resolve(bench.model, ranges=wild, repair="off"), version))
    bench.editor.edit(overrides=NEVER, repair="off")
    restart()
    bench = opening.open_path(layered)
    assert not bench.plan.replayed and not lowers()
    use(bench, core.InputSpec(path=str(tmp_path / "tamer.npz")))
    use(bench, core.InputSpec())
    assert lowers()


def test_an_edit_keeps_a_loaded_plans_op_table(bench, layered, restart):
    bench.editor.replay(core.resolve(bench.model, op_table={**core.OP_TABLE, "MatMul": "never"}).to_json())
    bench.editor.edit(overrides=NEVER)
    restart()
    assert opening.open_path(layered).plan.nodes["/net/layer.0/dense/MatMul"].colour == "never"


def test_a_search_that_stops_early_leaves_a_finished_one(overflowing):
    bench = opening.open_path(overflowing / "model.onnx")
    use(bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
    bench.document.configure(bounds=core.Bounds(default=5e-4))
    for budget in (None, 1e-6):
        searching.start(bench, budget)
        wait_for(lambda: not bench.jobs.busy)
    assert bench.results.tuning.tuning.stopped == "finished" and len(bench.runs.all) == 1
    assert "nothing has changed" in bench.jobs.outcome.message
