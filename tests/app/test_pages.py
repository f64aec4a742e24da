"""Every page, run by Streamlit's AppTest against the real library and worker."""

import os
import re

import numpy as np
import onnx
import pytest
from streamlit.runtime.scriptrunner import RerunData, get_script_run_ctx

import core
from components import navigation
from components.graph.colouring import COLOURINGS
from components.graph.selection import NodeSelection
from components.panels.settings import devices
from components.work import input_setup, opening
from components.work.files.access import Access, access
from components.work.jobs import measuring, worker
from components.work.wording import in_app
from tests.app import models, results
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App
from tests.helpers import long_sums, normal

pytestmark = pytest.mark.usefixtures("headless")
MATMUL = "/net/layer.1/dense/MatMul"


@pytest.mark.parametrize("page", ["start", *navigation.PAGES])
def test_a_deep_link_with_no_model_leads_to_the_open_page(page):
    assert "Your own model" in App(page).words


@pytest.mark.parametrize("page", [page for page in navigation.PAGES if page != "open"])
def test_a_deep_link_opens_the_latest_work(page, bench, restart):
    restart()
    app = App(page)
    assert app.session.page == page and "Compute in fp16" in app.words


def test_the_command_line_opens_the_graph_and_real_inputs_inform_the_plan(overflowing):
    app = App("start", overflowing / "model.onnx", "--inputs", overflowing / "inputs.npz").settle()
    assert app.session.page == "graph"
    assert app.bench.plan.ranges.are_real and "runs at 1/32" in app.bench.plan.repairs[0].reason


def test_built_in_ranges_colour_the_graph_and_leave_a_sound_plan_as_it_is(layered):
    app = App("graph", layered)
    app.widget("segmented_control", "colouring").set_value("Headroom")
    app.run().settle()
    assert "built-in" in COLOURINGS["Headroom"](app.bench).source
    assert app.bench.inputs.ranges is not None and app.bench.plan.digest == core.resolve(app.bench.model).digest


def test_the_command_lines_plan_is_replayed_once(layered, tmp_path):
    core.resolve(core.open_model(layered), dtype="bf16").save(tmp_path / "plan.json")
    app = App("graph", layered, "--plan", tmp_path / "plan.json")
    assert app.bench.plan.replayed and "locked plan" in app.words
    app.type("search", MATMUL).click("set_never")
    assert "resolved anew" in app.words
    assert len(App("graph", layered, "--plan", tmp_path / "plan.json").bench.plan.overrides) == 1


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_bad_model_gets_one_message_and_the_open_one_stays(layered, tmp_path, content):
    if content is not None:
        (tmp_path / "bad.onnx").write_bytes(content)
    app = App("open", layered).submit("open_path", "open_model", tmp_path / "bad.onnx")
    assert app.session.notice.tone == "bad" and "bad.onnx" in app.words
    assert app.bench.work.model == str(layered)


def test_a_sample_opens_with_one_click_and_comes_back_as_recent_work():
    app = App("open").click("sample_multi_head").settle()
    assert app.session.page == "graph" and not app.bench.inputs.synthetic
    assert App("open").click(f"resume_{app.bench.store.key}").bench is app.bench


def test_saved_work_outside_the_root_is_neither_listed_nor_opened(bench, tmp_path):
    (tmp_path / "root").mkdir()
    app = App("open", "--root", tmp_path / "root")
    assert bench.work.title not in app.words
    app.test.query_params["work"] = bench.store.key
    assert "outside the folder" in app.run().words and app.bench is None
    assert access() == Access((tmp_path / "root").resolve())


def test_an_override_says_how_far_it_reached_and_can_be_undone(layered):
    app = App("graph", layered).type("search", MATMUL)
    assert app.bench.plan.nodes[MATMUL].reason in app.words
    before = app.bench.plan
    app.click("set_never")
    moved = [key for key, node in app.bench.plan.nodes.items() if node.precision != before.nodes[key].precision]
    assert f"{len(moved) - 1} other nodes changed with it" in app.words
    assert app.click("undo").bench.plan.overrides == ()
    assert app.click("redo").click("reset").bench.plan.overrides == ()


def test_repairs_can_be_turned_off_and_stay_off(restart):
    path = ROOT / "tests" / "cases" / "mask_finfo_min" / "model.onnx"
    bench = opening.open_path(path)
    assert len(bench.plan.repairs) == 1 and "is saturated" in App("graph", path).words
    bench.editor.edit(repair="off")
    restart()
    assert opening.open_path(path).plan.repairs == ()


def test_one_repair_is_turned_off_and_on(overflowing):
    app = App("graph", overflowing / "model.onnx", "--inputs", overflowing / "inputs.npz").settle()
    assert app.bench.summary.heavy_low == 25
    assert app.click("repair_off_0").bench.summary.heavy_low == 24
    assert "off With this repair: The residual stream reaches" in app.words
    assert app.click("repair_on_0").bench.summary.heavy_low == 25


def test_repairs_that_are_all_off_are_turned_on_from_the_overrides(overflowing):
    app = App("graph", overflowing / "model.onnx", "--inputs", overflowing / "inputs.npz").settle()
    assert not app.panel("Overrides").click("force_low").bench.plan.repairs and "All repairs: nothing" in app.words
    assert app.click("skipped_repairs_on").bench.plan.repair == "auto" and "All repairs" not in app.words


def test_a_run_that_was_not_timed_is_timed_on_request(layered):
    app = App("runs", layered)
    app.bench.document.configure(latency=False)
    app.session.view.runs_tab = "Speed"
    assert "This run was not timed" in app.click("run").settle().words
    app.click("time_run")
    wait_for(lambda: app.bench.runs.current().comparison.latency)
    assert "On the CPU, fp32 takes" in app.run().words and len(app.bench.runs.all) == 1


def test_a_ruined_row_fails_and_one_button_fixes_it(restart):
    case = ROOT / "tests" / "more_cases" / "one_bad_row_of_many"
    app = App("graph", case / "model.onnx", "--inputs", case / "inputs.npz").settle()
    app.bench.editor.edit(overrides=(core.Override("MatMul_0", "always"),))
    assert "✕ fails" in app.click("run").settle().words and "[700, :] of it is 21% off" in app.words
    assert "With 1 more node in fp32" in app.click("mend").settle().words and "✓ passes" in app.words
    assert [override.selector for override in app.bench.plan.overrides] == ["MatMul_0", "id:trap/MatMul_1"]
    assert "✕ fails" in app.click("undo").words and "✓ passes" in app.click("redo").words
    restart()
    assert opening.open_path(case / "model.onnx").runs.current().origin == "mend"


def test_a_node_is_given_the_other_low_type_from_the_inspector_and_from_blame(overflowing):
    app, culprit = App("graph", overflowing / "model.onnx"), "/blocks.2/ffn/down/MatMul"
    app.type("search", culprit).click("other_type")
    assert app.bench.plan.nodes[culprit].precision == "bf16" and "Compute in fp16/bf16" in app.words
    assert COLOURINGS["Precision"](app.bench).shades[culprit] == 1
    assert app.visit("nodes").visit("graph").click("reset").bench.plan.overrides == ()
    app.bench.editor.edit(repair="off", overrides=(core.Override("op:MatMul", "always"),))
    input_setup.use_inputs(app.bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
    measuring.blame(app.run().settle().bench)
    assert "With all repairs on" in app.settle().words
    assert app.click("other_fix_1").bench.plan.nodes[culprit].precision == "bf16"


def test_weights_that_are_listed_as_inputs_are_frozen_in_one_step_and_every_page_takes_a_cpu_plan(layered, restart):
    proto = onnx.load(layered)
    for tensor in proto.graph.initializer:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    onnx.save(proto, layered)
    app = App("graph", layered)
    assert app.bench.summary.casts == 3 and app.click("freeze_weights").bench.summary.casts == 2
    app.bench.editor.edit(target="cpu", io_by_port=(("x", "low"),))
    assert "For a CPU" in app.click("run").settle().words and "Passes" in app.words
    for page in ("nodes", "runs", "tune", "export"):
        assert "For a CPU" in app.visit(page).settle().words
    restart()
    plan = opening.open_path(layered).plan
    assert (plan.freeze, plan.target, plan.ports["x"]) == (True, "cpu", "fp16")


def test_a_remedy_names_the_workbenchs_controls_and_leaves_a_nodes_name_alone(build):
    model = build('g (float[2] x) => (float[2] y) { ["--opset 9"] y = Relu(x) }', 12)
    warning = core.resolve(model, dtype="bf16", overrides=[core.Override("*", "always")]).warning("override_refused")
    assert "'--opset 9'" in in_app(warning) and in_app(warning).endswith("opset 13 (in Settings) does.")


def test_a_newer_click_does_not_cut_an_action_short(layered, monkeypatch):
    """The newer click arrives while the edit is being saved."""

    def overtaken(_):
        if context := get_script_run_ctx(suppress_warning=True):
            context.script_requests.request_rerun(RerunData(page_script_hash=context.page_script_hash))
            clicks.append(context)

    app, clicks = App("graph", layered).type("search", MATMUL), []
    monkeypatch.setattr(os, "fsync", overtaken)
    assert "1 node set to never" in app.click("set_never").words and clicks


def test_a_page_waits_for_the_action_before_it(layered):
    class HeldByAnEdit:
        """A lock that another click's action holds, until it has changed the plan."""

        def __enter__(self):
            bench.editor.edit(dtype="bf16")

        def __exit__(self, *_):
            pass

    app = App("nodes", layered)
    bench, app.session.action_lock = app.bench, HeldByAnEdit()
    assert "bf16" in app.run().test.dataframe[0].value["Precision"].tolist()


def test_the_override_list_is_edited_in_place(layered):
    app = App("nodes", layered).panel("Overrides").submit("add_override", "new_selector", "op:Tanh")
    app.click("edit_0").type("selector_0", "op:Tahn")
    assert "matches no node" in app.words and app.widget("text_input", "selector_0").value == "op:Tanh"
    app.widget("selectbox", "colour_0").set_value("always")
    assert app.run().bench.plan.overrides == (core.Override("op:Tanh", "always"),)
    assert app.click("remove_0").bench.plan.overrides == ()


def test_the_table_filters_edits_in_bulk_and_shares_its_selection(layered):
    app = App("nodes", layered).type("filter", "dense").click("select_listed").click("set_never")
    assert app.test.dataframe[0].value["Precision"].tolist() == ["fp32"] * 4
    assert "4 nodes selected" in app.visit("graph").words


def test_synthetic_shapes_are_editable_and_checked(layered):
    app = App("inputs", layered)
    key = f"shape_0_{app.bench.store.key}"
    app.submit("use_synthetic", key, "3x8")
    assert core.load_inputs(app.bench.model, app.bench.work.inputs)[0]["x"].shape == (3, 8)
    app.submit("use_synthetic", key, "3x9")
    assert app.session.notice.tone == "bad" and app.bench.work.inputs.shapes == "x:[3,8]"


@pytest.mark.parametrize("typed", ["tight", "-1", "nan"])
def test_a_bad_bound_is_refused(layered, typed):
    app = App("tune", layered).type("tune_bound", typed)
    assert "is not an error bound" in app.words and app.bench.work.bounds == core.Bounds()


def test_history_diffs_and_restores(layered):
    app = App("graph", layered)
    app.bench.document.configure(latency=False)
    app.click("run").settle().type("search", MATMUL).click("set_never")
    assert "stale" in app.words
    app.session.view.runs_tab = "History"
    app.visit("runs")
    assert MATMUL in app.test.dataframe[0].value["Node"].tolist()
    assert "stale" not in app.click("restore_1").words and app.bench.plan.overrides == ()


@pytest.mark.parametrize("gpu", [True, False])
def test_speed_says_where_it_was_measured(bench, gpu):
    bench.runs.keep(bench.plan, bench.inputs.key, results.comparison("y3", MATMUL, gpu=gpu), "compare")
    app = App("runs")
    assert ("Emulated error" in app.test.dataframe[0].value) == gpu
    app.session.view.runs_tab = "Speed"
    words = app.run().words
    assert ("2.00× faster on Test GPU" in words) == ("interval 1.90 to 2.10" in words) == ("× faster" in words) == gpu
    assert gpu or "On the CPU, fp32 takes 8 ms and mixed 4 ms" in words
    assert ("says nothing about a GPU" in words) != gpu
    for phrase in ("end to end", "Casts take 25%", "1 node ran otherwise than planned"):
        assert phrase in words
    assert COLOURINGS["Time"](bench).shades == {MATMUL: 4 if gpu else 0}


def test_a_missing_device_says_why(layered):
    app = App("graph", layered)
    missing = [device for device in worker.device_search().result() if not device.works]
    app.test.session_state["settings"] = True
    words = app.run().words
    offered = {label.partition(": ")[0] for label in app.widget("selectbox", "device").options}
    assert "cpu" in offered and offered.isdisjoint(device.name for device in missing)
    assert all(device.problem in words for device in missing)


def test_the_error_comes_first_and_the_cpu_timing_joins_its_run(bench, layered, restart):
    bench.document.configure(device="cpu")
    measuring.run(bench)
    wait_for(lambda: not bench.jobs.busy)
    wait_for(lambda: not bench.jobs.timing)
    restart()
    (run,) = opening.open_path(layered).runs.all
    assert run.comparison.emulated and run.comparison.latency.on_gpu is False


def test_a_cancelled_run_leaves_no_result(bench):
    app = App("graph")
    measuring.run(bench)
    bench.jobs.cancel()
    assert "was cancelled" in app.settle().words and bench.runs.all == []


def test_a_defect_is_one_message_and_no_traceback(layered):
    app = App("graph", layered)
    app.session.view.selection = NodeSelection(("no such node",))
    app.test.run()
    assert not app.test.exception and "unexpected KeyError" in app.words


def test_a_model_that_was_deleted_is_a_message(tmp_path):
    bench = opening.open_path(models.layered(tmp_path / "gone.onnx", 1))
    app = App("graph")
    bench.model.path.unlink()
    assert "gone.onnx" in app.run().words and app.session.page == "open"


@pytest.mark.parametrize("way", ["page", "command line"])
def test_wrong_inputs_beside_a_good_plan_change_nothing(way, bench, layered, tmp_path):
    core.resolve(bench.model, dtype="bf16").save(tmp_path / "plan.json")
    (tmp_path / "wrong.npz").write_text("no")
    bench.editor.edit(overrides=(core.Override(MATMUL, "never"),))
    if way == "page":
        app = App("open")
        for key, value in (("open_plan", tmp_path / "plan.json"), ("open_inputs", tmp_path / "wrong.npz")):
            app.widget("text_input", key).set_value(str(value))
        app.submit("open_path", "open_model", layered)
    else:
        app = App("graph", layered, "--plan", tmp_path / "plan.json", "--inputs", tmp_path / "wrong.npz")
    assert "wrong.npz" in app.words and (bench.plan.dtype, len(bench.plan.overrides)) == ("fp16", 1)


def test_a_converted_file_is_named_on_opening_and_never_passes(layered, tmp_path):
    half = core.convert(core.resolve(core.open_model(layered)), tmp_path / "half.onnx").path
    app = App("graph", half)
    assert "already converted to fp16" in app.words
    app.click("run").settle()
    assert "Check a conversion" in app.words and not app.bench.runs.all


def test_an_empty_batch_is_no_pass_in_the_app(layered, tmp_path):
    np.savez(tmp_path / "empty.npz", x=np.ones((0, models.WIDTH), np.float32))
    app = App("graph", layered, "--inputs", tmp_path / "empty.npz").settle().click("run").settle()
    assert "Nothing was compared" in app.words and "passes" not in app.words.lower()


def test_a_search_waits_for_a_bound_that_can_be_read(layered):
    app = App("tune", layered)
    input_setup.use_inputs(app.bench, core.InputSpec(seed=1))
    app.settle().type("tune_bound", "1e-3x").click("tune")
    assert "Nothing was run" in app.words and not app.bench.jobs.busy and not app.bench.results.tuning
    app.submit("tune", "tune_bound", "0,002").settle()
    assert app.bench.results.tuning.bounds.default == 0.002 and "one sample and no holdout" in app.words


@pytest.mark.parametrize(
    ("software", "has_cuda", "target", "words"),
    [
        (False, False, "cuda", "can run it for real, on Iris.*the plan is for CUDA"),
        (False, True, "tensorrt", "can run it for real, on Iris.*the plan is for TensorRT"),
        (True, False, "webgpu", "software adapter.*no GPU latency"),
        (False, True, "cuda", None),
        (False, False, "webgpu", None),  # `auto` takes it.
        (True, False, "cuda", None),
    ],
)
def test_webgpu_is_offered_where_a_run_would_be_emulated(software, has_cuda, target, words, bench):
    found = (
        core.Device(name="cuda", label="CUDA", works=has_cuda),
        core.Device(name="webgpu", label="Iris", works=True, software=software),
    )
    offer = devices.webgpu_offer(bench.plan.edit(target=target), found)
    assert re.search(words, " ".join(offer)) if words else offer is None


@pytest.mark.gpu
def test_the_offer_of_webgpu_runs_the_plan_there(layered, webgpu):
    if not webgpu.software:
        pytest.skip("`auto` takes a real GPU by itself")
    app = App("graph", layered)
    worker.device_search().result()
    app.bench.editor.edit(target="webgpu")
    assert "This machine has a software adapter" in app.run().words
    assert app.click("run_on_webgpu").settle().bench.runs.current().comparison.device == "webgpu"
    assert "run_on_webgpu" not in [button.key for button in app.test.button]


def test_the_longest_sum_is_offered_for_webgpu_alone_and_is_saved(build, restart):
    model = build("g (float[4,1024] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(1024, 8))
    app = App("graph", model.path)
    for target in ("cuda", "webgpu"):
        app.bench.editor.edit(target=target)
        app.test.session_state["settings"] = True
        assert ("Longest sum" in [box.label for box in app.run().test.selectbox]) == (target == "webgpu")
    app.widget("selectbox", "longest_sum").select("512 terms")
    app.test.session_state["settings"] = True
    app.run()
    restart()
    assert [repair.blocks for repair in opening.open_path(model.path).plan.repairs] == [(4,)]


def test_a_search_that_shortens_the_sums_is_not_stale(build, tmp_path):
    np.savez(tmp_path / "x.npz", h0=normal(4, 2048))
    app = App("tune", long_sums(build).path, "--inputs", tmp_path / "x.npz")
    app.bench.editor.edit(target="webgpu")
    app.settle().type("tune_bound", "6e-3").settle().click("tune").settle()
    assert "Stale" not in app.words and app.test.button(key="apply_best").label == "Apply the best plan"
    assert app.click("apply_best").settle().bench.plan.options.longest_sum == 1024
