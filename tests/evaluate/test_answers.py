"""Task metrics: labels, accuracy, ranked rows, embeddings, and bounds on them."""

import base64
import io
import re
import wave

import numpy as np
import onnx
import pytest

import core
from tests import toys
from tests.helpers import CASES, SAMPLES, low, normal, overrides, parse, sample_model, session

TIED = CASES.parent / "more_cases" / "tied_detections"
DIGITS = SAMPLES / "digits_cnn"


def agreement(comparison, name):
    return next(item for item in comparison.answers.agreements if item.name == name)


def run(model, inputs, max_error=None, **options):
    return core.compare(core.resolve(model, **options), inputs, device="cpu", max_error=max_error)


def tipping(build):
    """A classifier, and four examples. In the third, class 1 leads by less than fp16 resolves."""
    model = build("g (float[n,2] x) => (float[n,2] logits) { [head] logits = MatMul(x, w) }", w=np.eye(2, dtype="f"))
    return model, {"x": np.array([[2, 1], [1, 2], [1, 1.0001], [3, 1]], np.float32)}


def test_labels_and_accuracy_count_examples_and_agree_with_numpy():
    model = core.open_model(DIGITS / "model.onnx")
    inputs = core.load_inputs(model, DIGITS / "inputs.npz", labels=DIGITS / "labels.npz")
    found, (logits,) = run(model, inputs), session(model.path).run(None, inputs[0])
    assert (found.samples, found.extent) == (1, "180 real images")
    assert agreement(found, "(labels)").words == "the same label on 180 of 180 images"
    assert agreement(found, "(accuracy)").fp32 == (logits.argmax(1) == np.load(DIGITS / "labels.npz")["inputs"]).mean()


@pytest.mark.parametrize("metric", ["(labels)", "(accuracy)", "labels"])
def test_a_changed_label_comes_first_fails_its_bound_and_is_tuned_away(metric, build, tmp_path):
    model, sample = tipping(build)
    (tmp_path / "labels.txt").write_text("0\n1\n1\n0\n")
    inputs = core.load_inputs(model, sample, labels=tmp_path / "labels.txt")
    found = run(model, inputs, {metric: 0})
    assert found.passed is False and found.error < 1e-3 and agreement(found, f"({metric.strip('()')})").error == 0.25
    assert [(score.number, score.changed) for score in found.answers.scores if score.changed] == [(2, True)]
    assert found.answers.examples[0].number == 2 and run(model, inputs, {metric: "25%"}).passed
    tuned = core.tune(core.resolve(model), inputs, {metric: 0}, device="cpu")
    assert tuned.met and low(core.parse_plan(model, tuned.plan_json)) == set()


def test_a_bound_on_a_task_metric_that_is_not_there_is_refused(build):
    model, sample = tipping(build)
    with pytest.raises(core.InputError, match="--labels"):
        run(model, core.load_inputs(model, sample), {"(accuracy)": 0})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffblue\r\nGreen\r\nblue\r\n"),
        ("labels.csv", "label;file\nblue;red.JPG\n2;blue.JPG\ngreen;green.JPG\n"),
        ("labels.json", '{"red": "blue", "blue": 2, "green": 1}'),
    ],
)
def test_labels_by_name_by_number_and_by_file(name, content, cli, tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    (folder / name).write_text(content, encoding="utf-8")
    printed = cli("compare", model.path, "--inputs", folder, "--labels", folder / name).out
    assert "the same label on 3 of 3 images" in printed and "(2 and 2 right of 3)" in printed


@pytest.mark.parametrize(
    ("content", "words"), [("red\n", "1 labels, and the inputs have 3"), ("a\nb\nc", "'a' is none")]
)
def test_labels_that_do_not_fit_are_refused(content, words, cli, tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    (tmp_path / "labels.txt").write_text(content)
    outcome = cli("compare", model.path, "--inputs", folder, "--labels", "labels.txt")
    assert outcome.status == 2 and words in outcome.err


def test_near_ties_that_swap_are_no_error_and_cost_no_precision():
    model = core.open_model(TIED / "model.onnx")
    inputs = core.load_inputs(model, TIED / "inputs.npz")
    plan = core.resolve(model)
    (ours,), (theirs,) = (one.run(["boxes"], inputs[0]) for one in (session(model.path), core.Session(plan)))
    assert np.abs(ours - theirs).max() > 0.1  # The rows do change places.
    found = run(model, inputs, 1e-2)
    assert found.passed and re.match(r"the same 6 of 6 detections, \d of them", agreement(found, "(rows)").words)
    blamed = core.blame(plan, inputs, device="cpu")
    assert blamed.comparison.error < 1e-3 and {suspect.kind for suspect in blamed.nodes} == {"rounding"}
    assert "MatMul_0" in low(core.parse_plan(model, core.tune(plan, inputs, 1e-2, device="cpu").plan_json))


RANKING = """g (float[8] x, float[8,4] candidates) => (float[3] scores, float[3,4] boxes) {{
    y = Mul(x, gain)  scores, order = TopK(y, k)  {0}  boxes = Gather(candidates, {1}) }}"""


@pytest.mark.parametrize(
    ("gain", "edit", "passes"),
    [
        ([1] * 8, ("", "order"), True),
        ([1, 1, 1, 1, 1.5, 1, 1, 1], ("", "order"), False),
        ([1] * 8, ("other = Gather(order, turned)", "other"), False),
    ],
    ids=["the same", "another row", "boxes with another's score"],
)
def test_other_rows_than_fp32s_still_fail(gain, edit, passes, build, tmp_path):
    model = build(RANKING.format("", "order"), gain=np.ones(8, "f"), k=np.array([3]))
    other = parse(RANKING.format(*edit), gain=np.array(gain, "f"), k=np.array([3]), turned=np.array([2, 1, 0]))
    onnx.save(other, tmp_path / "other.onnx")
    sample = {"x": np.arange(8, dtype="f"), "candidates": np.abs(normal(8, 4))}
    found = core.compare_file(model, tmp_path / "other.onnx", core.load_inputs(model, sample), max_error=1e-2)
    assert found.passed is passes and (agreement(found, "(rows)").error == 0) is passes


def test_rows_after_nms_are_matched(build):
    text = """g (float[1,4,4] corners, float[1,1,4] x) => (float[n,4] boxes) {
        odds = MatMul(x, eye)  kept = NonMaxSuppression(corners, odds, most, overlap)
        at = Gather<axis=1>(kept, column)  rows = Gather<axis=1>(corners, at)  boxes = Squeeze(rows, first) }"""
    model = build(
        text, eye=np.eye(4, dtype="f"), most=np.array([4]), overlap=0.5, column=np.int64(2), first=np.array([0])
    )
    corners = np.array([[[at, at, at + 1, at + 1] for at in (0, 2, 4, 6)]], "f")
    inputs = core.load_inputs(model, {"corners": corners, "x": np.array([[[0.9, 0.9001, 0.5, 0.3]]], "f")})
    found = run(model, inputs, 1e-3)
    assert found.passed and "4 of 4 detections, 2 of them in another place" in agreement(found, "(rows)").words


def test_an_output_with_no_ranking_is_not_reordered(build, tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { y = Identity(x) }")
    onnx.save(
        parse("g (float[2,8] x) => (float[2,8] y) { y = Gather(x, at) }", at=np.array([1, 0])), tmp_path / "o.onnx"
    )
    assert core.compare_file(model, tmp_path / "o.onnx", core.load_inputs(model, {"x": normal(2, 8)})).error > 0.5


def test_embeddings_give_their_cosine_and_a_neighbour_that_changes(build):
    model = build("g (float[n,8] x) => (float[n,8] embedding) { embedding = MatMul(x, w) }", w=np.eye(8, dtype="f"))
    rows = np.zeros((3, 8), np.float32)
    rows[:, 0], rows[1, 1], rows[2, 2] = 1, 1.0002, 1.0001  # The first is a little nearer to the third.
    found = run(model, core.load_inputs(model, {"x": rows}), {"(neighbours)": 0, "(cosine)": 1e-6})
    rounded = rows.astype(np.float16).astype(float)
    cosines = (rows * rounded).sum(1) / np.linalg.norm(rows.astype(float), axis=1) / np.linalg.norm(rounded, axis=1)
    assert agreement(found, "(cosine)").error == pytest.approx(1 - cosines.min(), rel=1e-3)
    assert (found.outputs["(cosine)"].passed, found.outputs["(neighbours)"].passed) == (True, False)
    assert "“Example 3” in fp32, and “Example 2” in the mixed model" in found.answers.scores[0].note


def test_bounds_take_globs_and_a_name_takes_precedence(cli, refused):
    given = "compare", SAMPLES / "multi_head" / "model.onnx", "--max-error"
    outputs = cli(*given, "logits=1", "--max-error", "*i*=0.5", "--max-error", "emb*=ignore", "--json").json["outputs"]
    bounds = {name: output["bound"] for name, output in outputs.items()}
    assert bounds == {"logits": 1, "reconstruction": 0.5, "embedding": None, "digit": 0.5}
    refused("no output 'x*'", *given, "x*=1")


def test_a_metric_from_a_file_judges_and_steers_the_search(build, cli, tmp_path):
    model, sample = tipping(build)
    np.savez(tmp_path / "x.npz", **sample)
    (tmp_path / "own.py").write_text(
        "def flips(fp32, mixed):\n    return (fp32[0]['logits'].argmax(1) != mixed[0]['logits'].argmax(1)).sum()"
    )
    given = model.path, "--inputs", "x.npz", "--metric", "own.py:flips", "--max-error", "0", "--json"
    outcome = cli("compare", *given)
    assert (outcome.status, outcome.json["outputs"]["(metric)"]["error"]) == (1, 1)
    assert cli("tune", *given, "-o", "tuned.onnx").status == 0
    assert cli("compare", *given, "--mixed", "tuned.onnx").json["outputs"]["(metric)"]["error"] == 0


def test_kinds_are_guessed_and_can_be_changed():
    model, inputs = sample_model("multi_head")
    guessed = {"logits": "label", "reconstruction": "image", "embedding": "embedding", "digit": "label"}
    assert run(model, inputs).answers.kinds == guessed
    changed = run(model, core.load_inputs(model, inputs.spec, kinds={"embedding": "values"}))
    assert "(cosine)" not in [item.name for item in changed.answers.agreements]


def test_any_example_can_be_shown_as_the_run_shows_it():
    model, inputs = sample_model("multi_head")
    found = run(model, inputs)
    worst = found.answers.examples[0]
    assert found.answers.scores[0].error == max(score.error for score in found.answers.scores) > found.error
    assert found.about_examples and core.show_example(core.resolve(model), inputs, worst.number, device="cpu") == worst
    with pytest.raises(core.InputError, match="no example 180"):
        core.show_example(core.resolve(model), inputs, 180)


def test_nan_is_never_the_same_answer():
    model, inputs = sample_model("overflow_transformer")
    found = run(model, inputs, overrides=overrides(always="*"), repair="off")
    assert agreement(found, "(labels)").error > 0.5 and found.answers.scores[0].changed


def test_audio_plays_at_its_rate(tmp_path):
    model = toys.amplifier(tmp_path / "model")
    inputs = core.load_inputs(model, toys.clip(tmp_path / "a.wav", 16_000), preprocessing={"sample_rate": 16_000})
    (view,) = run(model, inputs, overrides=overrides(always="*")).answers.examples[0].views
    for side in (view.fp32, view.mixed):
        with wave.open(io.BytesIO(base64.b64decode(side.wav))) as sound:
            heard = np.frombuffer(sound.readframes(10**6), np.int16)
            assert sound.getframerate() == 16_000 and np.corrcoef(heard, toys.tone(16_000))[0, 1] > 0.9999


def test_the_report_leads_with_the_name_the_verdict_and_examples(tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "Colour namer"), toys.photos(tmp_path / "photos")
    (folder / "red.JPG").rename(folder / "<script>.jpg")
    page = core.render_report(core.resolve(model), run(model, core.load_inputs(model, folder), 1e-2))
    parts = "<h1>Colour namer", "The same label on 3 of 3 images", "File size", "Speed", "<span>green<", "For engineers"
    places = [page.index(part) for part in parts]
    assert places == sorted(places) and "<script>" not in page and "&lt;script&gt;.jpg" in page
