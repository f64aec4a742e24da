"""The journeys, in Chromium against a real server."""

import json
import os
import re
import signal
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from components.graph.scopes import PART
from components.panels.strip import POLL_SECONDS
from tests import exports, toys
from tests.app import models
from tests.app.driver import ROOT, Server, Tab, chromium, wait_for
from tests.helpers import minilm, normal, parse, sentences

pytestmark = pytest.mark.browser
MATMUL = "/net/layer.1/dense/MatMul"
PICKED = re.compile("picked")
SLOW_LINK = 1.5 * POLL_SECONDS  # So that a poll is always on its way.


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared by the tests that do not restart it. Each opens a model of its own."""
    with Server(tmp_path_factory.mktemp("server")) as started:
        yield started


@pytest.fixture
def new_tab(browser, server):
    tabs, logged = [], len(server.log.read_text())

    def make(on=server):
        tabs.append(Tab(browser, on))
        return tabs[-1]

    yield make
    for tab in tabs:
        tab.page.close()
    assert [(tab.outside, tab.errors) for tab in tabs] == [([], [])] * len(tabs)
    assert "Traceback" not in server.log.read_text()[logged:]


@pytest.fixture
def tab(new_tab):
    return new_tab()


def open_path(tab, model):
    tab.open("open").fill("open_model", str(model))
    tab.drawn()
    tab.idle()


@contextmanager
def run_under_way(tab, server, then=signal.SIGCONT):
    """After one whole run, a second that cannot end, because the worker is paused."""
    tab.click("run")
    expect(tab.key("side_latency")).to_be_visible()
    (worker,) = server.children()
    os.kill(worker, signal.SIGSTOP)
    try:
        tab.click("run")
        expect(tab.key("cancel")).to_be_visible()
        yield
    finally:
        os.kill(worker, then)


def weight_type(path, node_id):
    graph = onnx.load(path).graph
    (node,) = (node for node in graph.node if node.name == node_id)
    return next(tensor.data_type for tensor in graph.initializer if tensor.name == node.input[1])


def the_loop(tab, node_id, untouched, folder):
    """Click a node, override it, run, download both files, and find the override in them."""
    tab.graph.locator("#zoom-out-button").click()
    tab.pick(node_id)
    expect(tab.side.locator(".inspector")).to_contain_text(re.compile(f"always.*fp16.*{re.escape(node_id)}"))
    place = tab.node(node_id).bounding_box()
    tab.click("set_never")
    expect(tab.node(node_id)).to_have_attribute("data-shade", "never")
    expect(tab.node(node_id)).to_have_class(re.compile("overridden"))
    assert tab.node(node_id).bounding_box() == pytest.approx(place, abs=12)  # The mark adds a little.

    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    expect(tab.key("side_error")).to_contain_text("bound")
    expect(tab.key("side_latency")).to_contain_text("ms a run, on")

    tab.visit("Export")
    model, plan = tab.download("download_model", folder), tab.download("download_plan", folder)
    assert json.loads(plan.read_text())["nodes"][node_id]["precision"] == "fp32"
    assert weight_type(model, node_id) == onnx.TensorProto.FLOAT
    assert weight_type(model, untouched) == onnx.TensorProto.FLOAT16


def test_override_run_and_download(tab, tmp_path):
    tab.open().click("sample_digits_cnn")
    tab.drawn()
    tab.idle()
    the_loop(tab, "/stage2/first/conv/Conv", "/stage2/second/conv/Conv", tmp_path)


@pytest.mark.hub
def test_the_same_loop_on_minilm_from_hugging_face(tab, tmp_path):
    tab.open("open").panel("Hugging Face")
    tab.fill("repo", "https://huggingface.co/Xenova/all-MiniLM-L6-v2")
    expect(tab.key("page_open")).to_contain_text("onnx/model.onnx 90.4 MB")
    tab.click("hub_file_0")
    tab.drawn()
    tab.idle()
    the_loop(tab, *(f"/encoder/layer.{layer}/intermediate/dense/MatMul" for layer in (0, 1)), tmp_path)

    tab.visit("Inputs")
    tab.key("typed_text").locator("textarea").fill("The cat sat.\nA kitten rests.\n**Stocks** fell <b>today</b>.")
    tab.click("use_text")
    expect(tab.key("preview")).to_contain_text("[CLS] the cat sat. [SEP]")
    tab.click("to_outputs")
    expect(tab.key("page_outputs")).to_contain_text("The same nearest neighbour for 3 of 3 texts.")
    tab.key("examples").get_by_role("button", name="**Stocks** fell <b>today</b>.").click()
    expect(tab.key("example")).to_contain_text("**Stocks** fell <b>today</b>.")
    tab.key("examples").get_by_role("button", name="The cat sat.").click()
    expect(tab.key("example")).to_contain_text("Its nearest neighbour is “A kitten rests.” in both.")
    expect(tab.strip).to_contain_text("Xenova/all-MiniLM-L6-v2")


def test_uploaded_photos_wait_for_their_settings_and_get_labels_side_by_side(tab, tmp_path):
    open_path(tab, toys.colour_classifier(tmp_path / "model", processor=False).path)
    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(sorted(toys.photos(tmp_path / "photos").iterdir()))
    expect(tab.key("page_inputs")).to_contain_text("One more step")
    tab.fill("mean", "0.5")
    expect(tab.key("preview").locator("img")).to_have_count(3)
    tab.click("to_outputs")
    tab.key("examples").get_by_role("button", name="green.JPG").click()
    for side in ("fp32", "mixed"):
        expect(tab.key("example").locator(f".{side} .odds").first).to_contain_text("green")
    expect(tab.key("example").locator("img")).to_have_js_property("naturalWidth", 16)


def test_both_models_audio_plays(tab, tmp_path):
    open_path(tab, toys.amplifier(tmp_path / "model").path)
    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(toys.clip(tmp_path / "a.wav", 44_100, 2))
    expect(tab.key("page_inputs")).to_contain_text("One more step")
    tab.fill("sample_rate", "16000")
    tab.click("to_outputs")
    for side in ("fp32", "mixed"):
        player = tab.key("example").locator(f".{side} audio")
        assert (
            player.evaluate("async (audio) => { audio.muted = true; await audio.play(); return audio.duration }") == 0.5
        )


@pytest.fixture
def tab_alone(new_tab, tmp_path):
    """On a server that has no other test's saved work."""
    with Server(tmp_path / "server") as own:
        yield new_tab(own)


@pytest.mark.hub
def test_minilm_with_an_override_leaves_the_workbench_with_fewer_kernels_than_fp32(tab_alone, census, tmp_path):
    tab = tab_alone
    query, inputs = "/encoder/layer.0/attention/self/query/MatMul", tmp_path / "inputs.npz"
    np.savez(inputs, **sentences(8, 128))
    tab.open("open").panel("Path")
    tab.key("open_inputs").locator("input").fill(str(inputs))
    tab.fill("open_model", minilm())
    tab.drawn()
    expect(tab.notice).to_contain_text("activation ranges on your inputs")
    tab.idle()
    expect(tab.side).to_contain_text("is saturated from 3.4e38")
    expect(tab.strip.locator(".kernels")).to_contain_text(re.compile(r"Kernels, est\.\s*12\d\s*vs 15\d"))
    expect(tab.strip.locator(".traffic")).to_contain_text("41%")

    tab.fill("search", "/embeddings/LayerNorm/Pow")
    expect(tab.side).to_contain_text("Region: LayerNorm. CUDA runs its 9 nodes as one kernel.")
    tab.click("set_always")
    expect(tab.notice).to_contain_text("An override breaks the fusion")
    tab.click("undo")
    expect(tab.notice).to_contain_text("Undone")

    tab.fill("search", query)
    expect(tab.side.locator(".inspector")).to_contain_text(query)
    tab.click("set_never")
    expect(tab.node(query)).to_have_attribute("data-shade", "never")
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    tab.visit("Export")
    found = census(tab.download("download_model", tmp_path), (8, 128))
    assert weight_type(next(tmp_path.glob("*.onnx")), query) == onnx.TensorProto.FLOAT
    assert found["kernels"] <= 130 and found["megabytes"] <= 360, found


def test_a_click_on_an_added_cast_says_why_it_is_there_and_removes_it(tab, tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { [a] h = MatMul(x, w) [b] m = MatMul(h, w) [c] y = MatMul(m, w) }"
    onnx.save(parse(text, w=normal(8, 8)), tmp_path / "casts.onnx")
    open_path(tab, tmp_path / "casts.onnx")
    tab.pick("b")
    expect(tab.side.locator("code.id")).to_have_text("b")
    tab.click("set_never")
    expect(tab.node("b")).to_have_attribute("data-shade", "never")
    tab.key("converted").locator("label").first.click()
    expect(tab.node("h_fp32_cast")).to_be_attached()
    tab.drawn()
    tab.pick("h_fp32_cast")
    expect(tab.node("h_fp32_cast")).to_have_class(PICKED)
    expect(tab.side.locator(".inspector")).to_contain_text("is needed in fp32 by 'b'")
    expect(tab.side.locator(".inspector")).to_contain_text("To remove it: always on 'b'")
    tab.click("remove_cast")
    expect(tab.node("h_fp32_cast")).to_have_count(0)
    expect(tab.node("b")).to_have_attribute("data-shade", "always")


def test_overflow_is_blamed_fixed_and_exported(tab, tmp_path):
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    tab.idle()
    tab.panel("Overrides")
    tab.click("force_low")
    expect(tab.notice).to_contain_text("Every node set to always")
    tab.click("run")
    expect(tab.side).to_contain_text(re.compile("Fails.*NaN or Inf"))

    tab.click("find_cause")
    culprit = tab.key("suspect_1").locator("code.id").inner_text()
    expect(tab.node(culprit)).to_have_attribute("data-shade", "breaks the output")
    expect(tab.node(culprit)).to_have_class(PICKED)
    expect(tab.node(culprit)).to_be_in_viewport()
    tab.click("apply_all" if tab.key("apply_all").count() else "fix_1")
    expect(tab.strip).to_contain_text("stale")
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")

    tab.click("to_export")
    onnx.checker.check_model(tab.download("download_model", tmp_path))
    report = tab.download("download_report", tmp_path).read_text(encoding="utf-8")
    assert "<b>Passes</b>" in report and culprit in report


def test_force_low_fail_one_button_and_every_heavy_node_is_low(tab_alone, tmp_path):
    tab, culprit = tab_alone, "/blocks.2/ffn/down/MatMul"
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    expect(tab.node(culprit)).to_have_attribute("data-scale", "1/32")
    expect(tab.side).to_contain_text("The residual stream reaches 317,775, so it runs at 1/32")
    tab.idle()
    tab.panel("Overrides")
    tab.click("force_low")
    expect(tab.graph.locator("[data-scale]")).to_have_count(0)
    tab.click("run")
    expect(tab.strip).to_contain_text("fails")

    tab.click("mend")
    expect(tab.strip).to_contain_text("passes")
    expect(tab.notice).to_contain_text("25 of 25 heavy nodes low")
    expect(tab.node(culprit)).to_have_attribute("data-scale", "1/32")
    tab.click("to_export")
    model = tab.download("download_model", tmp_path)
    assert weight_type(model, culprit) == onnx.TensorProto.FLOAT16


def test_tune_pick_a_point_and_export(tab, server, tmp_path):
    tab.open().click("sample_multi_head")
    tab.drawn()
    tab.idle()
    tab.visit("Tune")
    tab.fill("tune_bound", "3e-4")
    expect(tab.strip).to_contain_text("bound 3.0e-4")
    tab.click("tune")
    expect(tab.key("apply_best")).to_contain_text("Apply the best plan")
    points = tab.key("frontier").locator(".trace").first.locator(".point")
    expect(points.nth(1)).to_be_visible()
    tab.idle()
    last = points.count()
    points.last.hover(force=True)
    expect(tab.key("frontier").locator(".hovertext")).to_be_visible()
    points.last.click(force=True)
    expect(tab.key("point").locator("input").last).to_have_value(re.compile(f"Point {last} "))
    tab.click("apply_point")
    expect(tab.notice).to_contain_text(f"Point {last} is applied")
    expect(tab.strip).to_contain_text("passes")

    tab.visit("Export")
    exported = json.loads(tab.download("download_plan", tmp_path).read_text())["nodes"]
    (saved,) = server.data.glob("work/*/tuning.json")
    point = json.loads(json.loads(saved.read_text())["tuning"]["frontier"][-1]["plan_json"])["nodes"]
    assert {key: node["precision"] for key, node in exported.items()} == {
        key: node["precision"] for key, node in point.items()
    }


def test_work_survives_a_reload_a_second_tab_and_a_restart(new_tab, layered, data):
    with Server(data, layered) as own:
        tab, other = new_tab(own).open(), new_tab(own).open()
        tab.pick(MATMUL)
        tab.page.keyboard.press("n")
        expect(tab.node(MATMUL)).to_have_attribute("data-shade", "never")
        other.pick("/net/layer.0/Tanh")
        other.page.keyboard.press("a")
        expect(other.node(MATMUL)).to_have_attribute("data-shade", "never")
        other.click("run")
        expect(other.strip).to_contain_text("passes")
        other.page.close()

        tab.page.reload()
        expect(tab.graph.locator(".overridden")).to_have_count(2)
        link = tab.page.url.partition("?")[2]
        tab.page.goto("about:blank")
    own.arguments = ()
    with own:
        tab.open(f"runs?{link}")  # The new server's first request is a deep link.
        expect(tab.key("page_runs")).to_contain_text("Passes")
        tab.visit("Graph")
        expect(tab.graph.locator(".overridden")).to_have_count(2)
    assert "Traceback" not in own.log.read_text()


def test_a_killed_worker_costs_one_run(tab, server, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 3))
    with run_under_way(tab, server, then=signal.SIGKILL):
        tab.pick(MATMUL)  # The page stays live.
        tab.click("set_never")
        expect(tab.node(MATMUL)).to_have_attribute("data-shade", "never")
    expect(tab.notice).to_contain_text(re.compile("failed.*worker", re.IGNORECASE))
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")


def test_a_button_leaves_a_polling_page_over_a_slow_link(tab, server, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 4))
    tab.lag(SLOW_LINK)
    with run_under_way(tab, server):
        tab.click("to_runs")
        expect(tab.key("page_runs")).to_be_attached()
    tab.idle()
    expect(tab.key("per_output")).to_be_visible()
    assert "/runs?work=" in tab.page.url


def test_a_polling_page_whose_model_is_gone_leads_to_the_open_page(tab, server, tmp_path):
    model = models.layered(tmp_path / "gone.onnx", 5)
    open_path(tab, model)
    tab.lag(SLOW_LINK)
    with run_under_way(tab, server):
        model.unlink()
        tab.panel("Overrides")
        expect(tab.key("page_open")).to_be_attached()
    tab.click("sample_digits_cnn")
    tab.drawn()


def test_keys_that_arrive_together_take_effect_in_order(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 7))
    for key, colour in (("n", "never"), ("f", "follow"), ("a", "always")):
        tab.idle()
        with tab.stalled():
            tab.pick(MATMUL)
            for pressed in ("l", key):
                tab.page.keyboard.press(pressed)
            tab.panel("Overrides" if key == "f" else "Result")
        expect(tab.graph.locator(f'.picked.overridden[data-shade^="{colour}"]')).to_have_count(7)


def test_hostile_names_stay_text(tab, tmp_path):
    def inert():
        tab.idle()
        assert "owned" not in tab.page.title()
        expect(tab.page.locator('img[src="x"], a[href*="127.0.0.1:1/"], .katex, strong:text-is("x")')).to_have_count(0)
        expect(tab.graph.locator("img") if tab.key("viewer").count() else tab.page.locator("iframe")).to_have_count(0)

    open_path(tab, models.hostile(tmp_path / "**x** <img src=x>.onnx"))
    expect(tab.strip).to_contain_text("**x** <img src=x>.onnx")
    for name in models.HOSTILE:
        tab.pick(name)
        expect(tab.side.locator("code.id")).to_have_text(name)
        inert()
    tab.graph.get_by_role("button", name="Scopes").click()
    tab.click("run")
    expect(tab.key("side_error")).to_contain_text("**x** out")
    tab.panel("Blame")
    tab.click("first_blame")
    expect(tab.key("suspect_1")).to_be_visible()
    inert()
    for page, shown in (("Runs", "per_output"), ("Inputs", "back"), ("Export", "download_plan"), ("Nodes", "csv")):
        tab.visit(page)
        expect(tab.key(shown)).to_be_visible()
        inert()
    assert "\n'=1+1," in tab.download("csv", tmp_path).read_text(encoding="utf-8")


def test_selecting_keys_and_the_converted_graph(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 2))
    tab.pick(MATMUL)
    tab.pick("/net/layer.1/Tanh", shift=True)
    for key in ("l", "n"):  # Pressed without waiting: no event may be lost.
        tab.page.keyboard.press(key)
    expect(tab.graph.locator('.picked.overridden[data-shade="never"]')).to_have_count(4)
    tab.page.keyboard.press("Control+z")
    expect(tab.graph.locator(".overridden")).to_have_count(0)

    tab.key("converted").locator("label").first.click()
    expect(tab.graph.locator(".added").first).to_be_attached()
    expect(tab.strip).to_contain_text(f"Casts{tab.graph.locator('.added').count()}")
    tab.key("shapes").locator("label").first.click()
    expect(tab.node("/net/layer.0/Shape")).to_be_attached()
    tab.key("colouring").get_by_text("Precision").click()
    expect(tab.node(MATMUL)).to_have_attribute("data-shade", "fp16")
    tab.page.keyboard.press("Control+Shift+z")  # With the focus outside the graph.
    expect(tab.node(MATMUL)).to_have_attribute("data-shade", "fp32")


def test_uploads_settings_and_the_table(tab, tmp_path):
    model = models.layered(tmp_path / "model.onnx", 6)
    np.savez(tmp_path / "wrong.npz", x=np.ones((2, 3), np.float32))
    np.savez(tmp_path / "right.npz", x=np.ones((2, models.WIDTH), np.float32))
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files(model)
    tab.click("open_upload")
    tab.drawn()

    tab.click("settings")
    tab.key("dtype").get_by_text("bf16").click()
    expect(tab.strip).to_contain_text("Compute in bf16")
    expect(tab.key("device")).to_be_visible()
    tab.pick("/net/layer.0/dense/MatMul")
    expect(tab.key("device")).to_be_hidden()
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/dense/MatMul")

    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(tmp_path / "wrong.npz")
    expect(tab.key("notice_bad")).to_contain_text("wrong.npz")
    tab.key("upload_inputs").locator("input").set_input_files(tmp_path / "right.npz")
    expect(tab.strip).to_contain_text("Real inputs")

    tab.visit("Nodes")
    tab.idle()
    tab.key("grid").locator(".dvn-scroller").click(position={"x": 16, "y": 128})  # The second row's box.
    expect(tab.side).to_contain_text("2 nodes selected")


def test_a_big_graph_is_entered_through_its_scopes(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 500))
    expect(tab.graph.locator("[data-node]")).to_have_count(PART)
    tab.graph.locator("#tree .name", has_text="layer.300 … layer.329").click()
    tab.graph.locator("#tree").get_by_text("layer.301", exact=True).click()
    expect(tab.graph.locator("[data-node]")).to_have_count(4)
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.301")
    tab.page.keyboard.press("n")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(4)
    tab.fill("search", "/net/layer.499/Tanh")
    expect(tab.node("/net/layer.499/Tanh")).to_be_in_viewport()


def test_a_plan_is_carried_to_an_export_whose_layers_are_in_its_metadata(tab, tmp_path):
    for name, in_front in (("old", []), ("new", ["Neg"] * 3)):
        onnx.save(exports.transformer(layers=12, in_front=in_front), tmp_path / f"{name}.onnx")
    open_path(tab, tmp_path / "old.onnx")
    expect(tab.graph.locator("#tree .name", has_text=re.compile(r"^layer\.\d+$"))).to_have_count(12)
    tab.fill("search", "node_MatMul_3")
    expect(tab.side.locator("code.scope")).to_have_text("encoder.layer.0.attention.k")
    tab.click("twins")
    expect(tab.side).to_contain_text("12 nodes selected")
    tab.click("set_never")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(12)
    tab.visit("Export")
    expect(tab.key("download_model")).to_be_visible()
    plan = tab.download("download_plan", tmp_path)

    open_path(tab, tmp_path / "new.onnx")
    tab.visit("Inputs")
    tab.page.get_by_text("Start from an existing plan").click()
    tab.key("upload_plan").locator("input").set_input_files(plan)
    expect(tab.side).to_contain_text("12 overrides carried, 0 dropped")
    tab.click("carry")
    expect(tab.node("node_MatMul_6")).to_have_attribute("data-shade", "never")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(12)


def test_an_override_goes_to_the_scope_that_is_highlighted_and_a_reload_keeps_the_view(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 13))
    tab.graph.locator("#tree .scope", has_text="layer.3").locator(".mix").click()
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.3")
    tab.graph.locator("#tree").get_by_text("layer.5", exact=True).click()
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.5")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("scope:net.layer.5: 5 nodes set to never")
    top = tab.notice.bounding_box()["y"]
    wait_for(lambda: (frame := tab.page.locator("iframe").bounding_box())["y"] + frame["height"] <= top)
    tab.key("colouring").get_by_text("Precision").click()
    expect(tab.graph.locator('[data-shade="fp32"]')).to_have_count(4)
    tab.idle()
    tab.page.reload()
    expect(tab.graph.locator('[data-shade="fp32"]')).to_have_count(4)
    expect(tab.graph.locator("[data-node]")).to_have_count(4)


def test_a_key_straight_after_a_search_overrides_what_was_found(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 14))
    tab.pick("/net/layer.0/Tanh")
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/Tanh")
    tab.idle()
    with tab.stalled():
        tab.fill("search", "/dense/")
        tab.page.keyboard.press("n")
    expect(tab.notice).to_contain_text("*/dense/*: 14 nodes set to never")
    expect(tab.key("search").locator("input")).to_have_value("/dense/")
    tab.panel("Overrides")
    tab.click("edit_0")
    tab.key("selector_0").locator("input").fill("op:Tanh")
    tab.click("remove_0")
    expect(tab.side).to_contain_text("No overrides yet")


def test_the_tables_order_outlasts_an_edit(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 15))
    tab.visit("Nodes")
    grid = tab.key("grid").locator(".dvn-scroller")
    first_op = tab.key("grid").get_by_test_id("glide-cell-2-0")
    expect(first_op).to_have_text("MatMul")
    tab.idle()
    grid.click(position={"x": 280, "y": 16})  # The heading of Op.
    expect(first_op).to_have_text("Add")
    tab.click("select_listed")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("75 nodes set to never")
    expect(tab.key("grid").get_by_test_id("glide-cell-1-0")).to_contain_text("◆ /net/layer.0/Add")


def test_the_tour_breaks_and_fixes_the_sample_and_leaves_the_users_work_on_it_alone(tab_alone):
    tab = tab_alone
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    tab.idle()
    tab.fill("search", "/head/MatMul")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("1 node set to never")
    tab.visit("Open")
    tab.click("start_tour")
    expect(tab.key("tour")).to_contain_text("127 operations")
    for page, words in (
        ("outputs", "'logits' has NaN or Inf"),
        ("graph", "/blocks.2/ffn/down/MatMul"),
        ("graph", "25 of the 25 matrix multiplications stay in fp16"),
        ("outputs", "The same text on"),
        ("export", "down from 696 kB"),
    ):
        tab.click("tour_next")
        expect(tab.key("tour")).to_contain_text(words)
        expect(tab.key(f"page_{page}")).to_be_attached()
        tab.idle()
    tab.click("tour_end")
    expect(tab.key("page_open")).to_contain_text("1 override · 0 runs")


def test_a_refused_upload_leaves_its_box(tab, tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files(tmp_path / "broken.onnx")
    tab.click("open_upload")
    expect(tab.notice).to_contain_text(re.compile(r"^broken\.onnx|[ ']broken\.onnx"))
    expect(tab.key("upload_model")).not_to_contain_text("broken.onnx")


def test_a_subgraph_is_entered_and_edited(tab):
    open_path(tab, ROOT / "tests" / "cases" / "if_outer_capture" / "model.onnx")
    tab.fill("search", "op:If")
    tab.click("enter")
    expect(tab.key("leave")).to_be_visible()
    inner = tab.node(tab.side.locator("code.id").inner_text())
    expect(inner).to_have_class(PICKED)
    tab.click("set_never")
    expect(inner).to_have_attribute("data-shade", "never")


def test_a_slow_layout_shows_progress_and_then_the_graph(tab, tmp_path):
    held = []
    tab.page.route("**/worker.js", lambda route: held.append(route))
    tab.open("open").fill("open_model", str(models.layered(tmp_path / "model.onnx", 8)))
    expect(tab.graph.locator("#wait")).to_contain_text("Still laying out")
    expect(tab.graph.locator("#wait")).to_be_visible()
    expect(tab.graph.locator("html")).to_have_attribute("data-state", "loading")
    held.pop().continue_()
    tab.drawn()
    expect(tab.node("/net/layer.0/dense/MatMul")).to_be_in_viewport()
    expect(tab.graph.locator("#wait")).to_be_hidden()
    tab.pick("/net/layer.0/Tanh")
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/Tanh")


@pytest.mark.parametrize("link", ["fast", "slow"])
def test_a_double_click_on_a_bin_removes_one_override(link, tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 9 + (link == "slow")))
    tab.pick(MATMUL)
    for node in ("/net/layer.0/dense/MatMul", "/net/layer.0/Tanh"):
        tab.pick(node, shift=True)
    tab.page.keyboard.press("n")
    overridden, count = tab.graph.locator(".overridden"), 3
    expect(overridden).to_have_count(count)
    tab.panel("Overrides")
    tab.key("remove_0").locator("button:visible").first.hover()
    tab.idle()
    if link == "slow":
        tab.lag(SLOW_LINK)
    for clicks in (1, 2):
        tab.page.mouse.down(click_count=clicks)
        tab.page.mouse.up(click_count=clicks)
        if link == "fast":  # The next row is under the pointer by the second click.
            expect(overridden).to_have_count(count - 1)
            tab.idle()
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    expect(overridden).to_have_count(count - 1)


def test_a_bound_that_is_typed_and_not_entered_holds_for_the_run(tab, tmp_path):
    def type_and_run(bound):
        tab.idle()
        tab.click("settings")
        tab.key("settings_bound").locator("input").fill(bound)
        tab.click("run")

    open_path(tab, models.layered(tmp_path / "model.onnx", 11))
    type_and_run("tiny")
    expect(tab.notice).to_contain_text("Nothing was run")
    expect(tab.strip).to_contain_text("not run yet")
    type_and_run("0,00001")
    expect(tab.strip).to_contain_text("fails")
    expect(tab.strip).to_contain_text("bound 1.0e-5")


def test_inputs_that_are_uploaded_with_the_model_are_used(tab, tmp_path):
    model = models.layered(tmp_path / "model.onnx", 12)
    np.savez(tmp_path / "inputs.npz", x=normal(3, 2, models.WIDTH))
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files([model, tmp_path / "inputs.npz"])
    expect(tab.key("upload_model")).to_contain_text("inputs.npz")
    expect(tab.key("upload_model").get_by_role("progressbar")).to_have_count(0)
    tab.click("open_upload")
    expect(tab.strip).to_contain_text("Real inputs")
    tab.idle()
    tab.click("run")
    expect(tab.side).to_contain_text("6 real examples")


def test_a_root_confines_what_a_visitor_opens_reads_and_writes(new_tab, tmp_path):
    root = tmp_path / "root"
    models.layered(root / "model.onnx", 2)
    for folder in ("inputs", "real"):
        (root / folder).mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(normal(1, models.WIDTH)), tmp_path / "secret.pb")
    (root / "inputs" / "test_data_set_0").symlink_to(root / "real")
    (root / "real" / "input_0.pb").symlink_to(tmp_path / "secret.pb")
    with Server(tmp_path / "server", "--root", root) as own:
        tab = new_tab(own).open("open")
        tab.fill("open_model", str(models.layered(tmp_path / "outside.onnx", 3)))
        expect(tab.notice).to_contain_text("only")
        tab.fill("open_model", "model.onnx")
        tab.drawn()
        for page, key, path in (("Inputs", "inputs_path", "inputs"), ("Export", "export_path", "../out.onnx")):
            tab.visit(page)
            expect(tab.key("back" if page == "Inputs" else "download_model")).to_be_visible()
            tab.idle()
            tab.fill(key, path)
            expect(tab.notice).to_contain_text(f"files under {root} only")
        expect(tab.strip).to_contain_text("Built-in inputs")
        tab.fill("export_path", "out.onnx")
        expect(tab.notice).to_contain_text("Saved")
    assert (root / "out.onnx").exists() and not (tmp_path / "out.onnx").exists()


@pytest.mark.gpu
def test_the_whole_loop_on_webgpu(tab, webgpu, tmp_path):
    """A pool whose sum overflows on WebGPU alone: run, find the cause, change the target, profile, tune and export."""
    case = ROOT / "tests" / "webgpu" / "pool_over_large_map"
    pool = "trap/GlobalAveragePool_2"
    tab.open("open").panel("Path")
    tab.key("open_inputs").locator("input").fill(str(case / "inputs.npz"))
    tab.fill("open_model", str(case / "model.onnx"))
    tab.drawn()
    tab.idle()
    tab.click("settings")
    expect(tab.page.get_by_text("No tensorrt.").or_(tab.page.get_by_text("Look again")).first).to_be_visible()
    tab.key("device").locator("input").click()
    tab.page.get_by_role("option", name=f"webgpu: {webgpu.label}").click()
    expect(tab.page.get_by_text("These figures hold for WebGPU, and the plan is for CUDA")).to_be_visible()
    tab.page.keyboard.press("Escape")
    tab.idle()
    tab.click("run")
    expect(tab.side).to_contain_text(re.compile(f"Fails.*NaN or Inf.*measured on {re.escape(webgpu.label)}"))
    tab.click("find_cause")
    expect(tab.key("suspect_1")).to_contain_text(pool)
    tab.idle()

    tab.click("settings")
    tab.key("target").get_by_text("WebGPU").click()
    expect(tab.node(pool)).to_have_attribute("data-shade", "no figure")  # The ranking is of the plan before.
    expect(tab.strip).to_contain_text("stale")
    tab.page.keyboard.press("Escape")
    tab.idle()
    tab.click("run")
    expect(tab.strip).to_contain_text(re.compile(f"on {'software ' * webgpu.software}WebGPU.*passes"))
    expect(tab.key("side_error")).to_contain_text("emulated")  # Beside the measured error.
    tab.idle()

    tab.visit("Runs")
    expect(tab.key("per_output").locator(".point").first).to_be_visible()
    expect(tab.key("histogram").locator(".point").first).to_be_attached()
    tab.panel("Speed")
    if webgpu.software:
        expect(tab.page.get_by_text("Software gives no GPU latency")).to_be_visible()
        tab.click("profile")
    expect(tab.key("by_op")).to_contain_text(re.compile(f"Conv.*{re.escape(webgpu.label[:8])}"))
    expect(tab.key("latency").locator(".point").first).to_be_attached()
    tab.idle()
    tab.click("settings")
    expect(tab.key("timed")).to_be_visible()  # No widget of the popover shares its key with one of the page.
    tab.page.keyboard.press("Escape")
    tab.idle()

    tab.visit("Tune")
    tab.click("tune")
    expect(tab.key("page_tune")).to_contain_text("The bound is met")
    tab.idle()
    tab.visit("Export")
    plan = json.loads(tab.download("download_plan", tmp_path).read_text())
    assert (plan["target"], plan["nodes"][pool]["reason_code"]) == ("webgpu", "long_sum")
