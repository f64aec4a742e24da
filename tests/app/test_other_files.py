"""What comes from elsewhere: a plan of another export, a file that has changed, and another converter's file."""

import shutil

import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import core
from components.graph import colouring, selection
from components.graph.search import search
from components.node_filters import Filters
from components.work import opening
from components.work.saved.store import ORIGIN
from tests import exports
from tests.app.headless import App
from tests.helpers import stored

pytestmark = pytest.mark.usefixtures("headless")
KEY = "encoder.layer.2.attention.k/MatMul"


def saved(path, proto):
    onnx.save(proto, path)
    return path


def overridden(plan):
    return sorted(map(exports.roles(plan).get, plan.overridden()))


@pytest.fixture
def earlier(tmp_path):
    """The work on a first export, with one override by id."""
    bench = opening.open_path(saved(tmp_path / "model.onnx", exports.transformer()))
    bench.editor.edit(overrides=(core.Override(exports.ids(bench.plan)[KEY], "never"),), target="webgpu")
    return bench


def test_search_and_the_table_know_scopes(earlier):
    plan, scope = earlier.plan, "encoder.layer.2.attention.k"
    assert search(plan, scope) == selection.NodeSelection(plan.select(f"scope:{scope}"), f"scope:{scope}")
    assert len(search(plan, "MLP.UP").ids) == len(search(plan, "*.mlp.up").ids) == 8
    assert [key.split("_")[1] for key in Filters(scope).listed(plan)] == ["MatMul", "Add"]


def test_a_plan_that_does_not_fit_is_offered_and_changes_nothing_until_it_is_taken(earlier, tmp_path):
    earlier.plan.save(tmp_path / "plan.json")
    app = App("open")
    app.widget("text_input", "open_plan").set_value(str(tmp_path / "plan.json"))
    app.submit("open_path", "open_model", saved(tmp_path / "new.onnx", exports.transformer(in_front=["Neg"] * 2)))
    assert (
        "Made for another export" in app.words and f"{earlier.plan.overrides[0].selector} → node_MatMul_" in app.words
    )
    assert "replayed" not in app.words and app.bench.plan.overrides == ()
    app.settle().click("carry")
    assert (overridden(app.bench.plan), app.bench.plan.target) == ([KEY], "webgpu")
    assert "New → fp" in app.words
    app.click("undo")
    assert (app.bench.plan.overrides, app.bench.plan.target) == ((), "cuda") and "Made for another export" in app.words


@pytest.mark.parametrize("answer", ["close_transfer", "carry", "replay_other"])
def test_a_plan_of_other_weights_changes_nothing_before_the_answer(answer, earlier, tmp_path):
    app = App("inputs", saved(tmp_path / "new.onnx", exports.transformer(seed=1)))
    app.bench.editor.edit(overrides=(core.Override("op:Softmax", "never"),))
    own = app.bench.work.choice
    app.widget("file_uploader", "upload_plan").set_value(("plan.json", earlier.plan.to_json().encode("utf-16"), ""))
    assert "Made for another export" in app.run().words and app.bench.work.choice == own
    plan = app.click(answer).bench.plan
    if answer == "close_transfer":
        assert (app.bench.work.choice, app.bench.transfers.offer) == (own, None)
    else:
        assert (overridden(plan), plan.replayed) == ([KEY], answer == "replay_other")


def test_the_transfer_tab_outlasts_a_restart_until_it_is_closed(earlier, tmp_path, restart):
    path = saved(tmp_path / "model.onnx", exports.transformer(in_front=["Neg"] * 2))
    listed = App("graph", path).words.partition("Carried over: ")[2].partition("Carried ")[0]
    restart()
    app = App("graph", path)
    assert "1 override carried" in listed and listed[:300] in app.words and "New → fp" in app.words
    app.click("close_transfer")
    restart()
    assert App("graph", path).bench.transfers.offer is None


def test_the_command_line_names_a_plan_to_carry_and_a_converted_file(earlier, tmp_path):
    earlier.plan.save(tmp_path / "plan.json")
    new = saved(tmp_path / "new.onnx", exports.transformer(in_front=["Neg"]))
    theirs = saved(tmp_path / "theirs.onnx", convert_float_to_float16(onnx.load(new), keep_io_types=True))
    app = App("graph", new, "--plan", tmp_path / "plan.json", "--transfer", "--mixed", theirs)
    assert overridden(app.bench.plan) == [KEY] and "Carried over: plan.json" in app.words
    assert "theirs.onnx" in app.panel("File").words


def test_a_file_that_changed_keeps_each_override_on_its_own_node(earlier, restart):
    restart()
    app = App("graph", saved(earlier.model.path, exports.transformer(seed=1, in_front=["Neg"] * 2)))
    assert (overridden(app.bench.plan), app.bench.plan.target) == ([KEY], "webgpu")
    assert app.session.view.panel == "Transfer" and "1 override carried, 0 dropped" in app.words
    assert [change.before for change in app.bench.transfers.offer.transfer.changes(app.bench.plan)] == [None, None]
    restart()
    assert overridden(opening.open_path(earlier.model.path).plan) == [KEY]


@pytest.mark.parametrize("was_edited_from_a_plan", [False, True])
def test_work_that_does_not_describe_its_graph_carries_no_id(earlier, was_edited_from_a_plan):
    if was_edited_from_a_plan:
        earlier.editor.replay(stored(earlier.plan, 1))
    earlier.editor.edit(overrides=(*earlier.plan.overrides, core.Override("op:Softmax", "never")))
    (earlier.store.folder / ORIGIN).unlink()  # As the first release saved it.
    changed = opening.open_path(saved(earlier.model.path, exports.transformer(in_front=["Neg"] * 2)))
    assert [override.selector for override in changed.plan.overrides] == ["op:Softmax"]
    assert earlier.plan.overrides[0].selector in changed.jobs.outcome.message


def test_the_first_releases_work_is_carried_by_the_modules_in_its_ids(tmp_path):
    bench = opening.open_path(saved(tmp_path / "model.onnx", exports.transformer("path")))
    bench.editor.replay(stored(bench.plan, 1))
    bench.editor.edit(overrides=(core.Override(exports.ids(bench.plan)[KEY], "never"),), io="low")
    (bench.store.folder / ORIGIN).unlink()
    changed = opening.open_path(saved(bench.model.path, exports.transformer("path", in_front=["Neg"])))
    assert (overridden(changed.plan), changed.plan.io) == ([KEY], "low")


def test_an_unrelated_file_at_a_known_path_starts_anew(earlier, overflowing):
    changed = opening.open_path(shutil.copy(overflowing / "model.onnx", earlier.model.path))
    assert changed.plan.overrides == () and "no export of the model" in changed.jobs.outcome.message


def test_another_converters_file_is_coloured_blamed_and_adopted(overflowing, tmp_path, restart):
    source = overflowing / "model.onnx"
    theirs = convert_float_to_float16(onnx.load(source), keep_io_types=True, op_block_list=["Pow", "ReduceMean"])
    app = App("open")
    app.widget("text_input", "pair_model").set_value(str(source))
    app.widget("text_input", "pair_inputs").set_value(str(overflowing / "inputs.npz"))
    assert "holds nothing in fp16" in app.submit("open_pair", "pair_mixed", source).words
    app.submit("open_pair", "pair_mixed", saved(tmp_path / "theirs.onnx", theirs)).settle()
    assert app.session.view.colouring == "File" and "needless round trips" in app.words

    app.click("blame_file").settle()
    assert "Fails." in app.words and not app.bench.runs.all
    drawn = colouring.converted_file(app.bench)
    shown = [drawn.legend[drawn.shades[node]].label for node in ("/head/MatMul", "/blocks.2/ffn/down/MatMul")]
    assert shown == ["fp16", "at fault"]
    app.click("adopt").click("run").settle()
    assert app.bench.runs.judged(app.bench.runs.current()).passed is False
    app.click("mend").settle()
    assert app.bench.runs.judged(app.bench.runs.current()).passed and app.bench.summary.heavy_low == 25
    app.panel("File").click("adopt_fixed").click("run").settle()
    assert app.bench.runs.judged(app.bench.runs.current()).passed

    restart()
    app = App("graph", source).panel("File")
    assert "Fails." in app.words
    (tmp_path / "theirs.onnx").unlink()
    assert "does not exist" in app.run().words
    assert app.click("close_file").bench.work.mixed is None
