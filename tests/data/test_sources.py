"""Samples from a function, from the user's own pipeline and from nothing, and freezing them as files."""

import numpy as np
import pytest

import core
from tests import toys
from tests.helpers import SAMPLES, normal, session

DIGITS = SAMPLES / "digits_cnn" / "model.onnx"
MAKER = """
import numpy as np
from helper import SHAPE

def samples():
    print("This must not reach the JSON.")
    for level in range(12):
        yield {"image": np.full(SHAPE, level / 16)}

def failing():
    yield {"image": np.zeros(SHAPE)}
    raise KeyError("gone")

def bare():
    return [np.zeros(SHAPE)]
"""


@pytest.fixture
def maker(tmp_path):
    (tmp_path / "helper.py").write_text("SHAPE = 1, 1, 8, 8")
    (tmp_path / "maker.py").write_text(MAKER)
    return tmp_path / "maker.py"


def test_a_functions_samples_are_frozen_in_order_and_measure_alike(maker, cli, tmp_path):
    assert cli("inputs", DIGITS, "maker.py:samples", "-o", "frozen", "--json").json["samples"] == 12
    assert [np.load(file)["image"].mean() * 16 for file in sorted((tmp_path / "frozen").iterdir())] == list(range(12))
    live, frozen = (
        cli("compare", DIGITS, "--inputs", given, "--json").json for given in ("maker.py:samples", "frozen")
    )
    assert live["worst_error"] == frozen["worst_error"] > 0


def test_freezing_replaces_an_earlier_set_and_nothing_else(maker, cli, refused, tmp_path):
    cli("inputs", DIGITS, "maker.py:samples", "-o", "frozen")
    refused("being read", "inputs", DIGITS, "frozen", "-o", "frozen")
    cli("inputs", DIGITS, "--samples", 2, "-o", "frozen")
    assert len(list((tmp_path / "frozen").iterdir())) == 2
    np.savez(tmp_path / "frozen" / "mine.npz", a=1)
    refused("mine.npz", "inputs", DIGITS, "-o", "frozen")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (":failing", "KeyError at line 12"),
        (":bare", "must yield dicts"),
        (":other", "has samples"),
        ("", "no function"),
    ],
)
def test_a_function_that_fails_is_one_message(maker, name, words):
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(core.open_model(DIGITS), f"{maker}{name}")


def test_no_function_runs_under_a_root(maker):
    with pytest.raises(core.InputError, match="runs no code"):
        core.load_inputs(core.open_model(DIGITS), f"{maker}:samples", root=maker.parent)


def test_a_recorder_keeps_copies_of_what_a_pipeline_feeds():
    recorder, buffer = core.Recorder(session(DIGITS), limit=2), np.zeros((1, 1, 8, 8), np.float32)
    for _ in range(3):
        buffer += 0.25
        (logits,) = recorder.run(None, {recorder.get_inputs()[0].name: buffer})
    np.testing.assert_equal([logits], session(DIGITS).run(None, {"image": buffer}))
    inputs = core.load_inputs(core.open_model(DIGITS), recorder.samples)
    assert [sample["image"].mean() for sample in inputs] == [0.25, 0.5]


def test_a_decoder_is_measured_on_its_prefill_and_on_decode_steps(tmp_path):
    (tmp_path / "a.txt").write_text("the cat sat")
    inputs = core.load_inputs(toys.language_model(tmp_path / "model"), tmp_path / "a.txt")
    first, second = toys.ids(toys.greedy("the cat sat", 2))
    assert [sample["input_ids"].tolist() for sample in inputs] == [[toys.ids("the cat sat")], [[first]], [[second]]]
    assert [sample["position_ids"].tolist() for sample in inputs] == [[[0, 1, 2]], [[3]], [[4]]]
    assert [(sample["past_0"].shape[1], sample["attention_mask"].sum()) for sample in inputs] == [
        (0, 3),
        (3, 4),
        (4, 5),
    ]
    assert inputs.examples == 1


def test_synthetic_inputs_fit_a_kv_cache(tmp_path):
    model = toys.language_model(tmp_path / "model")
    (sample,) = core.load_inputs(model, seed=1)
    assert sample["attention_mask"].shape[1] == sample["past_0"].shape[1] + sample["input_ids"].shape[1]
    assert np.isfinite(session(model.path).run(None, sample)[0]).all()


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("g (float[b, 1, t] x) => (float[b, 2, u] y) { y = Conv<strides=[160]>(x, w) }", normal(2, 1, 400)),
        ("g (float[b, bins, t] x) => (float[b, 2, u] y) { y = Conv(x, w) }", normal(2, 80, 3)),
        ("g (float[b, t, 4] x) => (float[b, t, 4] y) { y = Add(x, w) }", normal(1500, 4)),
    ],
    ids=["a long window", "mel bins", "a table of positions"],
)
def test_synthetic_inputs_find_sizes_that_the_model_accepts(text, weight, build):
    model = build(text, w=weight)
    (found,) = session(model.path).run(None, core.load_inputs(model)[0])
    assert found.size >= 2 and core.load_inputs(model)[0]["x"].shape[-1] > 1


def test_a_length_that_only_broadcasts_is_not_taken_for_the_models_own(build):
    text = "g (float[b, 2, t] x) => (float[b, 4, u] y) { h = Conv<strides=[2], pads=[1, 1]>(x, w)  y = Add(h, places) }"
    model = build(text, w=normal(4, 2, 3), places=normal(4, 1500))
    assert core.load_inputs(model)[0]["x"].shape == (1, 2, 3000)
