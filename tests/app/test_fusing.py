"""Fusing in the workbench: the offer, the graph, overrides, fusions that fail, the export and the report."""

import shlex
from collections import Counter

import numpy as np
import onnx
import pytest

import core
from components.graph import colouring
from components.graph.cache import drawing_of, fused_of, outline_of
from components.graph.outline import Excerpt
from components.graph.selection import NodeSelection
from components.work import exports, opening
from tests.app import models, results
from tests.app.headless import App
from tests.app.test_report import Page
from tests.helpers import normal

pytestmark = pytest.mark.usefixtures("headless")

ATTENTION = "/blocks.0/attn/Softmax"
WRONG = "far/Norm"


def opened(model, inputs, **options):
    app = App("graph", model, "--inputs", inputs).settle()
    app.bench.document.configure(latency=False)
    app.bench.editor.edit(**options)
    return app.run()


@pytest.fixture
def app(overflowing):
    return opened(overflowing / "model.onnx", overflowing / "inputs.npz")


@pytest.fixture
def fused(overflowing):
    bench = opening.open_path(overflowing / "model.onnx")
    bench.editor.edit(fuse=True)
    return bench


@pytest.fixture
def unsafe(tmp_path):
    np.savez(tmp_path / "x.npz", x=normal(4, 5, models.WIDTH))
    model, overrides = models.unsafe_to_fuse(tmp_path / "unsafe.onnx"), (core.Override("far/*", "never"),)
    return opened(model, tmp_path / "x.npz", fuse=True, overrides=overrides)


def buttons(app):
    return {button.key for button in app.test.button}


def drawn(bench, shapes=False, excerpt=None):
    return onnx.ModelProto.FromString(drawing_of(bench, shapes, True, excerpt)).graph


def select(app, *ids):
    app.session.view.selection = NodeSelection(ids)
    return app.panel("Node")


def test_a_plan_that_passes_is_offered_fusing_beside_its_export(app, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(core, "find_fusions", None)  # Calling it would hold up the first verdict.
        assert "next_fuse" not in buttons(select(app, ATTENTION))
    before = app.click("run").settle().bench.summary.kernels
    offer = app.words
    assert {"next--export", "next_fuse"} <= buttons(app) and not app.bench.plan.fuse

    after = app.click("next_fuse").settle().bench.summary.kernels
    assert f"an estimated {after} kernels in place of {before}, for onnxruntime 1.23 or later" in offer
    assert after < before and app.bench.runs.check().passed and "next_fuse" not in buttons(app)
    assert "fusing on → off" in app.click("undo").words and app.bench.summary.kernels == before


def test_the_export_is_unfused_until_the_offer_is_taken(app, overflowing, tmp_path, restart):
    def ops():
        return Counter(node.op_type for node in onnx.load_from_string(app.session.view.download.data).graph.node)

    assert "The file then needs onnxruntime 1.23 or later." in app.visit("export").finish().words
    assert (ops()["Softmax"], ops()["Attention"]) == (3, 0)
    words = app.click("export_fuse").finish().words
    assert (ops()["Softmax"], ops()["Attention"]) == (0, 3)
    assert "It needs onnxruntime 1.23 or later, for its fused ops: attention ×3, " in words
    digest = app.bench.plan.digest
    restart()
    assert opening.open_path(overflowing / "model.onnx").plan.digest == digest


def test_nothing_is_offered_where_nothing_gains(layered):
    app = App("export", layered).finish()
    assert app.session.view.download.data and "export_fuse" not in buttons(app)
    assert "Nothing in this plan can be fused." in app.visit("graph").panel("Fusion").words


def test_tensorrt_says_that_it_fuses_by_itself(app):
    app.bench.editor.edit(target="tensorrt")
    app.panel("Fusion").widget("toggle", "fuse_here").set_value(True)
    assert "'Fuse' has nothing to gain for TensorRT" in app.run().words
    assert app.bench.plan.fuse and "· fused" not in app.words


def test_an_override_shows_what_it_unfuses_and_what_that_costs(app):
    def shade(node_id):
        found = colouring.fusion(app.bench)
        return found.legend[found.shades.get(node_id, -1)].label

    app.bench.editor.edit(fuse=True)
    before = app.bench.summary.kernels
    assert "Fusion: attention. 16 nodes become one Attention in fp16." in select(app, ATTENTION).words
    assert [shade(key) for key in (ATTENTION, "/blocks.0/ffn_norm/Mul", "/embed/Gather")] == [
        "attention",
        "RMSNorm",
        "in no fusion",
    ]
    assert len(app.click("fusion").session.view.selection.ids) == 16

    select(app, ATTENTION).click("set_never")
    cost = f"{app.bench.summary.kernels} kernels in place of {before}"
    assert cost in app.session.notice.message and cost in app.click("dismiss").words
    assert (shade(ATTENTION), shade("/blocks.1/attn/Softmax")) == ("not fused", "attention")
    assert cost not in select(app, "/blocks.1/attn/Softmax").words
    assert "It is not fused: " in app.panel("Fusion").words
    assert ATTENTION in app.click("missed_0").session.view.selection.ids


def test_a_fused_node_stands_for_its_source_nodes(fused):
    graph, outline, nodes = fused_of(fused, True), outline_of(fused), fused.fusions.at(ATTENTION).nodes
    (node,) = (node for node in drawn(fused).node if node.name == ATTENTION)
    at = int(node.metadata_props[0].value)
    assert node.op_type == "Attention"
    assert tuple(outline.nodes[source].id for source in graph.sources([at])) == nodes
    assert {graph.stand_in(outline.index[key]) for key in nodes} == {at}
    assert fused_of(fused, False).sources([at]) == [at]


def test_a_scope_inside_a_fusion_draws_the_fused_node(fused):
    outline, nodes = outline_of(fused), set(fused.fusions.at(ATTENTION).nodes) - {ATTENTION}
    scope = next(at for at, one in enumerate(outline.scopes) if {outline.nodes[n].id for n in one.drawn} <= nodes)
    assert ATTENTION in [node.name for node in drawn(fused, excerpt=Excerpt(scope)).node]


@pytest.mark.parametrize(("shapes", "expected"), [(False, {"Reshape"}), (True, {"Shape", "Concat", "Reshape"})])
def test_a_fusions_own_shape_arithmetic_is_drawn_only_on_request(fused, shapes, expected):
    graph = drawn(fused, shapes)
    assert {node.op_type for node in graph.node if node.name.startswith(f"{ATTENTION}/")} == expected
    assert [value.name for value in graph.input] == [port.name for port in fused.model.inputs]


def test_a_helper_node_leads_to_its_fusion(app):
    app.bench.editor.edit(fuse=True)
    app.session.view.added = f"{ATTENTION}/Reshape"
    assert f"Fusing adds it for the Attention at '{ATTENTION}'" in app.panel("Node").words
    assert app.click("helper_nodes").session.view.selection.ids == app.bench.fusions.at(ATTENTION).nodes


def test_a_wrong_fusion_fails_until_fix_it_leaves_it_out(unsafe, cli, tmp_path):
    app, bench = unsafe.click("run").settle(), unsafe.bench
    assert f"Fails. The fusion at '{WRONG}' is wrong: in fp32 it differed" in app.words
    assert not exports.has_passed(bench)
    assert app.click("show_wrong").session.view.selection.ids == ("far/Bias", "far/Add", WRONG)

    app.click("next--fix_it").settle()
    assert [node for node, _ in bench.plan.options.skip_fusions] == [WRONG] and not bench.plan.replayed
    assert [one.node for one in bench.fusions.made] == ["near/Norm"]

    download = app.visit("export").finish().session.view.download
    bench.plan.save(tmp_path / f"{exports.stem(bench)}.plan.json")
    arguments = shlex.split(exports.command(bench))[1:]
    assert cli(*arguments).status == 0 and (tmp_path / arguments[-1]).read_bytes() == download.data

    assert "It is left out, because in fp32 it differed" in app.visit("graph").panel("Fusion").words
    app.click("try_fusion_0")
    assert [one.node for one in bench.fusions.made] == ["near/Norm", WRONG] and not exports.has_passed(bench)


def test_a_later_run_that_is_no_check_does_not_hide_a_wrong_fusion(unsafe):
    bench = unsafe.click("run").settle().bench
    bench.runs.keep(bench.plan, bench.inputs.key, results.comparison("y", "dense"), "blame")
    assert list(bench.runs.check().wrong_fusions) == [WRONG] and not exports.has_passed(bench)


def test_a_search_that_leaves_a_fusion_out_is_not_stale(unsafe):
    app = unsafe.visit("tune").click("tune").settle()
    assert "Stale" not in app.words and app.test.button(key="apply_best").label == "Apply the best plan"
    bench = app.click("apply_best").settle().bench
    assert [node for node, _ in bench.plan.options.skip_fusions] == [WRONG] and exports.has_passed(bench)


def test_a_new_model_at_the_same_path_tries_every_fusion_again(layered):
    opening.open_path(layered).editor.edit(fuse=True, skip_fusions=(("/net/layer.0/Add", "it failed"),))
    options = opening.open_path(models.layered(layered, 3)).plan.options
    assert (options.fuse, options.skip_fusions) == (True, ())


def test_the_report_says_what_was_fused_and_what_was_not(fused):
    plan = fused.plan.edit(skip_fusions=((ATTENTION, "it <b>failed</b>"),))
    words = Page(core.render_report(plan)).words
    assert "Fused: attention ×2" in words and "The file needs onnxruntime 1.23 or later." in words
    assert f"Not fused: 1 attention {ATTENTION}It is not fused: it <b>failed</b>." in words
    assert "needs onnxruntime" not in Page(core.render_report(plan.edit(fuse=False))).words
