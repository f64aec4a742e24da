"""The sample models are small, solve their tasks, and show what their cards claim. Halfwise itself is not used."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

SAMPLES = Path(__file__).parents[2] / "sample_models"
NAMES = ("overflow_transformer", "digits_cnn", "multi_head")
FP16_MAX = float(np.finfo(np.float16).max)

each_sample = pytest.mark.parametrize("name", NAMES)
each_input_file = pytest.mark.parametrize("stem", ["inputs", "inputs_holdout"])


def load_model(name: str) -> onnx.ModelProto:
    return onnx.load(SAMPLES / name / "model.onnx")


def load_arrays(name: str, stem: str) -> dict[str, np.ndarray]:
    with np.load(SAMPLES / name / f"{stem}.npz") as arrays:
        return dict(arrays)


def run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in model.graph.output), session.run(None, feeds), strict=True))


def peaks_by_node(name: str, stem: str) -> dict[str, float]:
    """The largest magnitude that each node produces."""
    model = load_model(name)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node)
    values = run(model, load_arrays(name, stem))
    return {node.name: float(np.abs(values[node.output[0]]).max()) for node in model.graph.node}


def test_every_folder_has_a_card_and_the_transformer_comes_first() -> None:
    cards = {path.parent.name: json.loads(path.read_text(encoding="utf-8")) for path in SAMPLES.glob("*/sample.json")}
    assert tuple(sorted(cards, key=lambda name: cards[name]["order"])) == NAMES
    assert all(card["title"] and card["description"] for card in cards.values())


@each_sample
def test_model_is_small_and_valid(name: str) -> None:
    assert (SAMPLES / name / "model.onnx").stat().st_size < 3_000_000
    onnx.checker.check_model(load_model(name), full_check=True)


@each_sample
def test_nodes_have_unique_names_and_no_stack_traces(name: str) -> None:
    nodes = load_model(name).graph.node
    assert len({node.name for node in nodes if node.name}) == len(nodes)
    assert not any(node.doc_string or node.metadata_props for node in nodes)


@each_sample
def test_weights_are_fp32_and_fit_fp16(name: str) -> None:
    weights = [numpy_helper.to_array(tensor) for tensor in load_model(name).graph.initializer]
    assert {weight.dtype.name for weight in weights} == {"float32"}
    assert max(np.abs(weight).max() for weight in weights) < FP16_MAX


@each_sample
def test_batch_size_is_free(name: str) -> None:
    feeds = {key: value[:3] for key, value in load_arrays(name, "inputs").items()}
    assert {len(output) for output in run(load_model(name), feeds).values()} == {3}


@each_sample
def test_holdout_shares_no_example_with_the_inputs(name: str) -> None:
    (inputs,), (holdout,) = (load_arrays(name, stem).values() for stem in ("inputs", "inputs_holdout"))
    assert not {row.tobytes() for row in inputs} & {row.tobytes() for row in holdout}


@each_input_file
@pytest.mark.parametrize(("name", "floor"), [("overflow_transformer", 0.6), ("digits_cnn", 0.97), ("multi_head", 0.97)])
def test_model_solves_its_task(name: str, floor: float, stem: str) -> None:
    logits = run(load_model(name), load_arrays(name, stem))["logits"]
    assert np.mean(logits.argmax(-1) == load_arrays(name, "labels")[stem]) >= floor


@each_input_file
def test_every_head_of_multi_head_is_meaningful(stem: str) -> None:
    feeds, labels = load_arrays("multi_head", stem), load_arrays("multi_head", "labels")[stem]
    outputs = run(load_model("multi_head"), feeds)

    assert outputs["digit"].dtype == np.int64
    np.testing.assert_array_equal(outputs["digit"], outputs["logits"].argmax(-1))
    assert np.mean((outputs["reconstruction"] - feeds["image"]) ** 2) < 0.2 * feeds["image"].var(axis=0).mean()

    similarity = outputs["embedding"] @ outputs["embedding"].T
    np.testing.assert_allclose(similarity.diagonal(), 1, atol=1e-5)
    np.fill_diagonal(similarity, -1)
    assert np.mean(labels[similarity.argmax(-1)] == labels) >= 0.95


@each_input_file
def test_transformer_overflows_from_its_last_projection_to_its_final_norm(stem: str) -> None:
    peaks = peaks_by_node("overflow_transformer", stem)
    overflowing = [node for node, peak in peaks.items() if peak > FP16_MAX]

    assert overflowing[:2] == ["/blocks.2/ffn/down/MatMul", "/blocks.2/Add_1"]
    assert peaks[overflowing[0]] > 2 * FP16_MAX
    assert all(node.startswith("/final_norm/") for node in overflowing[2:])


@each_input_file
@pytest.mark.parametrize("name", ["digits_cnn", "multi_head"])
def test_digit_models_stay_in_range(name: str, stem: str) -> None:
    assert max(peaks_by_node(name, stem).values()) < FP16_MAX
