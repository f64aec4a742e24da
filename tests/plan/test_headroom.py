"""What a plan says of each node's safety from overflow: in the library, the plan file, the summary and the report."""

import json

import numpy as np
import pytest

import core
from tests.helpers import normal, overrides, stored, with_ranges

W, X, GAIN = normal(8, 8), normal(4, 8), np.float32([1, 2, 3, 4] * 2)
TEXT = """g (float[4,8] x) => (float[4,8] y) {
    [free] h = MatMul(x, w) [norm] n = LayerNormalization(h, gain, shift) [bound] y = MatMul(n, w) }"""


@pytest.fixture
def model(build):
    return build(TEXT, w=W, gain=GAIN, shift=GAIN / 2)


def test_a_layer_after_a_norm_is_bounded_by_the_length_of_its_columns(model):
    exact = (8**0.5 * np.linalg.norm(GAIN[:, None] * W, axis=0) + abs(GAIN / 2 @ W)).max()
    nodes = json.loads(core.resolve(model).to_json())["nodes"]
    assert exact <= nodes["bound"]["proved_max"] <= 1.01 * exact
    assert nodes["norm"]["proved_max"] == 13.4 and "proved_max" not in nodes["free"]
    assert core.resolve(model).value("y").proved == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("form", ["MatMul(n, wide)", "Gemm<transB=1>(n, tall)"])
def test_a_weight_of_many_blocks_is_read_whole(form, build):
    wide = normal(700, 1100)
    wide[:, -1] *= 3
    text = f"g (float[4,700] x) => (float[4,1100] y) {{ n = LayerNormalization(x, gain) y = {form} }}"
    model = build(text, gain=np.ones(700, "f"), wide=wide, tall=wide.T.copy())
    assert core.resolve(model).value("y").proved == pytest.approx(700**0.5 * np.linalg.norm(wide[:, -1]), rel=3e-3)


def test_a_node_is_proved_measured_or_unknown(model):
    def statuses(plan):
        return [room.status for room in plan.headroom().values()]

    blind, (seen, _) = core.resolve(model), with_ranges(model, {"x": X})
    assert statuses(blind) == ["unknown", "unknown", "proved"]
    assert statuses(seen) == ["measured", "measured", "proved"]
    assert blind.headroom(seen.ranges) == seen.headroom()
    assert seen.headroom()["free"].times == pytest.approx(65504 / abs(X @ W).max())
    assert core.summarise(blind).safety.sentence == (
        "Proved from the weights: no input can overflow 1 of the 3 fp16 nodes, among them 1 of the 2 heavy nodes. "
        "Neither proved nor measured: 2."
    )
    assert core.summarise(seen).safety.sentence in core.render_report(seen)
    assert core.summarise(seen.edit(dtype="bf16")).safety is None
    # WebGPU's running sums are in fp16, and may pass a result that fits.
    assert statuses(seen.edit(target="webgpu"))[-1] == "measured"


def test_the_proved_maximum_is_the_sources_and_the_headroom_the_exports(build):
    body = "n = LayerNormalization(x, gain) h = MatMul(n, loud) y = MatMul(h, quiet)"
    text = f"g (float[4,8] x) => (float[4,8] y) {{ {body} }}"
    plan, _ = with_ranges(build(text, gain=GAIN, loud=W * 1e4, quiet=W / 1e4), {"x": X})
    room = plan.headroom()["h"]
    assert room.status == "proved" and room.peak < 65504 < room.proved_max
    assert plan.edit(repair="off", overrides=overrides(always="h")).headroom()["h"].times < 1


def test_a_value_that_is_proved_to_fit_needs_no_headroom(build):
    model = build("g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) t = Tanh(h) y = Mul(t, c) }", w=W, c=6e4)
    assert with_ranges(model, {"x": X})[0].nodes["y"].precision == "fp16"


def test_thin_headroom_is_named(build, cli, tmp_path):
    model = build("g (float[4,8] x) => (float[4,8] y) { [loud] y = MatMul(x, w) }", w=W * 1000)
    np.savez(tmp_path / "in.npz", x=X)
    words = cli("convert", model.path, "-o", "o.onnx", "--inputs", "in.npz", "--report", "r.html").out
    safety = cli("convert", model.path, "-o", "o.onnx", "--inputs", "in.npz", "--json").json["safety"]
    assert 2 < safety["thin"]["loud"] <= 65504 / abs(X @ W * 1000).max() * 1.001
    assert safety["sentence"] in words and "Thin headroom, so larger inputs may overflow: loud at " in words
    assert "<td><code>loud</code></td>" in (tmp_path / "r.html").read_text()


def test_a_masks_fill_is_not_thin_headroom(build):
    text = "g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) m = Add(h, mask) y = Softmax(m) }"
    plan, _ = with_ranges(build(text, w=W, mask=np.float32([0] * 7 + [-1e4])), {"x": X})
    assert core.summarise(plan).safety.thin == {} and plan.headroom()["m"].peak > 9990


def test_an_older_format_gains_no_proof_until_it_is_edited(model):
    replayed = core.parse_plan(model, stored(core.resolve(model), 2))
    assert "proved_max" not in replayed.to_json() and json.loads(replayed.to_json())["format"] == 2
    assert replayed.edit().to_json() == core.resolve(model).to_json()
