"""Integer weights in a model folder."""

import json

import onnx
import pytest

import core
from tests.folder import tiny
from tests.folder.tiny import DECODERS, FOLDERS, MERGED, PLAIN, WITH_PAST
from tests.integers.models import bits_by_node

HEAD = "/lm_head/MatMul"


@pytest.mark.parametrize(
    ("options", "variant"),
    [
        ({"weights": "int4"}, "q4f16"),
        ({"weights": "int4", "overrides": [core.Override("*", "never")]}, "q4"),
        ({"weights": "int4", "target": "cpu"}, "q4"),
        ({"weights": "int8"}, "int8"),
    ],
)
def test_transformers_js_names(options, variant, tmp_path):
    plan = core.make_folder_plan(core.open_folder(FOLDERS / "llama"), layout="transformers.js", **options)
    core.convert(plan, tmp_path / "o", unchecked=True)
    assert [file.name for file in (tmp_path / "o" / "onnx").iterdir()] == [f"model_{variant}.onnx"]
    assert json.loads((tmp_path / "o" / "config.json").read_text())["transformers.js_config"]["dtype"] == variant
    replayed = core.parse_folder_plan(plan.folder, plan.to_json())
    assert replayed.variant == variant and replayed.digest == plan.digest


def test_another_variant_is_not_overwritten(tmp_path):
    options = {"layout": "transformers.js", "unchecked": True}
    core.convert(FOLDERS / "llama", tmp_path / "o", weights="int4", **options)
    with pytest.raises(core.InputError, match=r"model_q4f16\.onnx, which .* would be lost"):
        core.convert(FOLDERS / "llama", tmp_path / "o", **options)


def test_decoders_give_a_matrix_one_type():
    folder = core.open_folder(FOLDERS / "t5")
    plan = core.make_folder_plan(folder, weights="int4", overrides=[core.Override(f"{PLAIN}:{HEAD}", weights="int8")])
    heads = [dtype for name in DECODERS for node, dtype in plan.plans[name].integer_weights.items() if HEAD in node]
    assert heads == ["int8"] * 4  # The merged decoder has two.

    plan = core.make_folder_plan(folder, weights="int4")
    layer = next(node for node in plan.plans[PLAIN].integer_weights if node.endswith("wo/MatMul"))
    plan = plan.with_plans({PLAIN: plan.plans[PLAIN].override(core.Override(layer, tuned=True, weights="float"))})
    left = {
        name: [node for node, one in plan.plans[name].nodes.items() if "wo/MatMul" in node and one.integer_type]
        for name in DECODERS
    }
    assert left == {MERGED: [], PLAIN: [], WITH_PAST: []}


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_folder_is_widened_until_it_passes_end_to_end(name, tmp_path):
    source, options = FOLDERS / name, {"target": "cpu", "weights": "int4", "inputs": tiny.prompts(tmp_path)}
    start = core.convert(source, tmp_path / "a", max_error={"kl": 10, "labels": None}, **options).comparison.deciding
    bound = start.outputs["logits"].figures["kl"] / 8
    export = core.convert(source, tmp_path / "b", max_error={"kl": bound}, **options)
    assert export.comparison.deciding.outputs["logits"].figures["kl"] <= bound
    bits = {one for file in (tmp_path / "b").glob("*.onnx") for one in bits_by_node(onnx.load(file)).values()}
    assert bits == {4, 8}


def test_a_folder_that_is_quantised_already_gets_fp16_activations(tmp_path):
    large = tiny.overflowing(tmp_path, [tiny.ENCODER, *DECODERS])
    in_fp32 = {"weights": "int4", "overrides": [core.Override("*", "never")], "unchecked": True}
    core.convert(large, tmp_path / "q4", **in_fp32)
    export = core.convert(tmp_path / "q4", tmp_path / "q4f16", inputs=tiny.prompts(tmp_path))
    assert export.comparison.passed and export.comparison.deciding.outputs["logits"].error < 0.02
