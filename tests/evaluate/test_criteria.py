"""Each kind of output passes or fails by what its users would notice."""

import json
import shlex
from typing import get_args

import numpy as np
import pytest

import core
from core.data.spec import OutputKind
from tests import toys
from tests.helpers import ROOT, low, normal, overrides, session, sweep

VERDICTS = sorted(path.parent for path in (ROOT / "tests" / "verdicts").glob("*/case.json"))
_TYPES = {"f": "float", "b": "bool", "i": "int64"}


@pytest.fixture
def judge(build):
    """Compares two models that give the arrays `outputs[name] = (fp32, mixed)`. A list is several samples."""

    def judge(outputs, max_error=None, fed=(), dims=(), **options):
        samples = []
        for one in outputs if isinstance(outputs, list) else [outputs]:
            sample = {f"{side}{at}": pair[side == "b"] for at, pair in enumerate(one.values()) for side in "ab"}
            samples.append(sample | dict(fed))

        def port(name, values):
            axes = dict(dims).get(name) or ", ".join(f"{name.replace('.', '')}_{at}" for at in range(values.ndim))
            return f'{_TYPES[values.dtype.kind]}[{axes}] "{name}"'

        takes = ", ".join(port(name, values) for name, values in samples[0].items())
        gives = ", ".join(port(name, pair[0]) for name, pair in one.items())
        nodes = (" ".join(f'"{name}" = Identity({side}{at})' for at, name in enumerate(one)) for side in "ab")
        model, mixed = (build(f"g ({takes}) => ({gives}) {{ {text} }}") for text in nodes)
        inputs = core.load_inputs(model, samples, **options)
        return core.compare_file(model, mixed.path, inputs, device="cpu", max_error=max_error)

    return judge


def softmax(logits):
    grown = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return grown / grown.sum(axis=-1, keepdims=True)


def kl(fp32, mixed):
    ours, theirs = softmax(fp32), softmax(mixed)
    return float((ours * np.log(ours / theirs)).sum(axis=-1).mean())


def noisy(values, scale):
    return values, values + normal(*values.shape, scale=scale, seed=1)


def ruined(values, place, factor=2.0):
    mixed = values.copy()
    mixed[place] *= factor
    return values, mixed


def agreement(comparison, name):
    return next(item for item in comparison.agreements if item.name == name)


@pytest.mark.parametrize("case", VERDICTS, ids=lambda case: case.name)
def test_a_wrong_answer_behind_a_small_error_fails_and_is_fixed(case, cli, tmp_path):
    assert len(VERDICTS) == 3 and json.loads((case / "case.json").read_text())["kind"] == "verdict"
    on = case / "model.onnx", "--inputs", case / "inputs.npz"
    assert cli("convert", on[0], "-o", "plain.onnx", "--always", "*", "--repair", "off", "--unchecked").status == 0
    for bound in ([], ["--max-error", "2e-2"]):
        assert cli("compare", *on, "--mixed", "plain.onnx", "--device", "cpu", *bound).status == 1
    model = core.open_model(on[0])
    holdout = core.load_inputs(model, case / "inputs_holdout.npz")[0]
    expected = session(on[0]).run(None, holdout)[1]
    for command in (["convert"], ["tune", "--max-error", "2e-2"]):
        assert cli(*command, *on, "-o", "o.onnx", "--save-plan", "p.json").status == 0
        plan = core.load_plan(model, tmp_path / "p.json")
        found = core.Session(plan).run(None, holdout)[1]
        if expected.dtype == bool:
            assert (expected & found).sum() >= 0.95 * (expected | found).sum() > 0
        else:
            assert (expected.argmax(-1) == found.argmax(-1)).mean() >= 0.95
        assert "tune" in command or any("benign_w" in node.inputs for node in plan.graph_nodes if node.id in low(plan))
    assert cli("blame", *on, "--always", "*", "--json").json["nodes"][0]["id"].startswith("trap/")


def test_logits_far_from_zero_pass_a_bound_in_fp16_and_fail_it_in_bf16(build, cli, tmp_path):
    """As GPT-2's, which average -110."""
    text = "g (float[1,200,16] x) => (float[1,200,50] logits) { h = MatMul(x, w) logits = Add(h, offset) }"
    model = build(text, w=normal(16, 50, scale=0.5), offset=np.full(50, -110, np.float32))
    np.savez(tmp_path / "x.npz", x=normal(1, 200, 16))
    on = "compare", model.path, "--inputs", "x.npz", "--device", "cpu", "--max-error", "1e-2"
    assert cli(*on).status == 0
    failed = cli(*on, "--dtype", "bf16", "--json")
    assert failed.status == 1 and failed.json["outputs"]["logits"]["error"] < 1e-2
    assert failed.json["headline"]["title"] == "KL divergence" and failed.json["headline"]["output"] == "logits"
    advice = next(line for line in cli(*on, "--dtype", "bf16").out.splitlines() if line.startswith("It would pass"))
    assert "kl=" in advice and cli(*on, "--dtype", "bf16", *shlex.split(advice)[4:]).status == 0
    assert cli(*on, "--dtype", "bf16", "--max-error", "(kl)=ignore").status == 0
    assert cli(*on, "--max-error", "(kl)=1e-6").status == 1


def test_blame_goes_by_the_figure_that_fails(build):
    """Rounding `shift` moves all logits of a row alike: most of the error, and no change of any probability."""
    text = """g (float[200,16] x) => (float[200,50] logits) {
        [shift] s = MatMul(x, one) [head] h = MatMul(x, w) logits = Add(h, s) }"""
    model = build(text, w=normal(16, 50), one=normal(16, 1, scale=10))
    plan = core.resolve(model, dtype="bf16", overrides=overrides(never="op:Add"))
    inputs, bounds = core.load_inputs(model, {"x": normal(200, 16)}), core.Bounds(outputs={"(kl)": 1e-6})
    assert core.blame(plan, inputs, device="cpu").nodes[0].id == "shift"
    found = core.blame(plan, inputs, device="cpu", max_error=bounds)
    (cause,) = found.sufficient(bounds)
    assert cause.id == "head" and cause.share[1] > 0.99 and "makes the KL divergence" in cause.explanation
    assert core.compare(plan.override(*cause.fix), inputs, device="cpu", max_error=bounds).passed


def test_kl_is_the_mean_over_the_real_positions_of_all_samples(judge):
    pairs = [noisy(normal(2, 5, 30, scale=3, seed=seed), 0.05 * (seed + 1)) for seed in range(2)]
    mask = np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]])
    found = judge([{"logits": pair} for pair in pairs], {"kl": 1}, {"attention_mask": mask})
    wanted = np.mean([kl(ours[mask == 1], theirs[mask == 1]) for ours, theirs in pairs])
    assert found.outputs["(kl)"].error == agreement(found, "(kl)").error == pytest.approx(wanted)


def test_a_bound_on_kl_is_for_the_logits_and_not_for_numbers_beside_them(judge):
    scores = noisy(normal(2000, 10, scale=1e3), 1)
    assert not judge({"scores": scores}, {"kl": 1e-5}).passed
    assert judge({"scores": scores, "logits": noisy(normal(2000, 10), 1e-3)}, {"kl": 1e-5}).passed


def test_probabilities_are_not_softmaxed_again(judge):
    ours, theirs = noisy(normal(50, 10, scale=2), 0.3)
    found = judge({"probs": (softmax(ours).astype("f"), softmax(theirs).astype("f"))})
    assert agreement(found, "(kl)").error == pytest.approx(kl(ours, theirs), rel=1e-3) and not found.passed


def test_changed_labels_fail_however_small_the_logits_are_and_a_tie_does_not(judge):
    found = judge({"logits": noisy(normal(200, 10, scale=0.01) + 8, 0.004)})
    assert found.error < 1e-3 and agreement(found, "(kl)").error < 1e-4
    assert not found.passed and found.headline.title == "share of clearly changed predictions"
    tie = judge({"logits": (np.float32([[1, 1.001], [5, 0]]), np.float32([[1.001, 1], [5, 0]]))})
    assert tie.passed and tie.outputs["logits"].top1_agreement == 0.5


def test_one_wrong_answer_among_thousands_fails(judge):
    ours = np.tile(np.float32([8004, 8000, 7998]), (5000, 1))
    theirs = ours.copy()
    theirs[7] = 8000, 8004, 7998
    found = judge({"logits": (ours, theirs)})
    assert not found.passed and found.headline.title == "largest KL divergence"


def test_one_pair_of_logits_near_zero_is_no_large_error(judge):
    samples = [np.float32([[size, -size]]) for size in (4, 3.5, 0.02, 3, 4.2)]
    assert judge([{"logits": (one, one + np.float32([0.01, -0.01]))} for one in samples], 1e-2).passed
    assert not judge([{"y": (one, one + np.float32([0.01, -0.01]))} for one in samples]).passed


def test_numbers_that_only_look_like_logits_keep_the_fine_bound(judge):
    assert not judge({"scores": ruined(normal(20, 10, scale=1e-3), ..., 1.03)}).passed
    assert judge({"scores": noisy(normal(20, 10, scale=1e3), 1)}).passed


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("name", ["logits", "y"])
def test_a_masks_fill_is_left_out_but_a_nan_or_a_lost_mask_there_fails(name, fill, judge):
    ours, theirs = noisy(normal(20, 10), 1e-3)
    wanted = np.linalg.norm((theirs - ours)[:, 1:]) / np.linalg.norm(ours[:, 1:])
    ours[:, 0] = fill
    for stored, passed in ((-30_000, True), (-np.inf, True), (np.nan, False), (0, False)):
        theirs[:, 0] = stored
        found = judge({name: (ours, theirs)})
        assert found.passed is passed
        if passed:
            output = found.outputs[name]
            assert output.error == pytest.approx(wanted) and output.max_abs < 0.01 and output.reference_peak < 5


def test_one_large_negative_value_is_no_fill(judge):
    assert not judge({"y": (np.float32([-50_000, 3, 2]), np.float32([-30_000, 3, 2]))}).passed


MASK = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0]])


@pytest.mark.parametrize(
    ("name", "shape", "padded"),
    [
        ("last_hidden_state", (2, 6, 16), np.s_[0, 1]),
        ("present.0.key", (2, 6, 6, 4), np.s_[0, :, 1]),
        ("present_0", (2, 2, 3, 6, 4), np.s_[:, 1, :, 5]),
        ("start_logits", (2, 6), np.s_[1, 5]),
        ("logits", (2, 3, 16), np.s_[1, 2]),  # Three new tokens after a cache.
    ],
)
@pytest.mark.parametrize("mask", [MASK, (1 - MASK[:, None, None]) * np.float32(-1e9)], ids=["ones", "additive"])
def test_padding_is_left_out_but_a_nan_there_fails(name, shape, padded, mask, judge):
    fed = {"attention_mask": mask.astype("f" if mask.ndim > 2 else int), "input_ids": np.ones((2, 3), int)}
    found = judge({name: ruined(normal(*shape), padded, 50)}, 1e-3, fed)
    assert found.passed and found.error == found.outputs[name].max_abs == found.outputs[name].worst_row == 0
    assert all(score.error == 0 for score in found.answers.scores)
    assert not judge({name: ruined(normal(*shape), padded, np.nan)}, fed=fed).passed
    assert not judge({name: ruined(normal(*shape), padded, 50)}, 1e-3, fed | {"attention_mask": MASK * 0 + 1}).passed


@pytest.mark.parametrize(
    ("fed", "name", "shape", "dims"),
    [
        ({"attention_mask": MASK}, "logits", (2, 6), {}),  # As many classes as positions.
        ({"attention_mask": MASK}, "y", (2, 6, 4), {"y": "n, 6, 4"}),  # The axis is fixed, and the mask's is not.
        ({"key_padding_mask": MASK}, "y", (2, 6, 4), {}),  # Its ones may be the padding.
        ({"loss_mask": MASK}, "y", (2, 6, 4), {}),
        ({"encoder_attention_mask": MASK}, "logits", (2, 6, 4), {}),
    ],
)
def test_what_only_looks_like_padding_counts(fed, name, shape, dims, judge):
    assert not judge({name: ruined(normal(*shape), np.s_[0, 1], 50)}, fed=fed, dims=dims).passed


def test_the_unused_end_of_a_static_cache_hides_no_new_token(judge):
    fed = {"attention_mask": np.array([[1, 1, 1, 1, 0, 0]]), "input_ids": np.ones((1, 3), int)}
    assert not judge({"logits": ruined(normal(1, 3, 16), np.s_[0, 2], 50)}, fed=fed).passed


def test_a_left_padded_batch_loses_no_node_to_its_padding(build, tmp_path):
    text = """g (int64[batch, n] input_ids, int64[batch, n] attention_mask) => (float[batch, n, 8] last_hidden_state) {
        e = Gather(table, input_ids) f = Cast<to=1>(attention_mask) m = Unsqueeze(f, last) pad = Sub(one, m)
        shift = Mul(pad, offset) [layer] h = MatMul(e, w) a = Add(h, shift) last_hidden_state = Sub(a, shift) }"""
    model = build(text, table=normal(20, 8), w=normal(8, 8), last=np.array([2]), one=1.0, offset=3000.0)
    sample = {"input_ids": np.arange(12).reshape(2, 6), "attention_mask": MASK}
    assert not core.convert(model, tmp_path / "o.onnx", inputs=sample).plan.overrides


def test_one_frame_of_many_may_be_off_but_not_ruined_and_no_example_may(judge):
    frames = normal(4, 3000, 16) + 1
    assert judge({"last_hidden_state": ruined(frames, np.s_[0, 7], 1.25)}).passed
    assert not judge({"last_hidden_state": ruined(frames, np.s_[0, 7], 0)}).passed
    assert not judge({"y": ruined(frames, np.s_[0, 7], 1.25)}).passed
    found = judge({"last_hidden_state": ruined(normal(400, 4, 16) + 1, np.s_[9, :, :8], 1.2)})
    assert found.error < 1e-2 and found.headline.title == "cosine distance" and not found.passed


@pytest.mark.parametrize("form", ["bool", "inverted", "classes", "logits", "probabilities"])
def test_masks_are_judged_by_their_overlap(form, judge):
    ours = np.zeros((1, 100, 100), bool)
    ours[0, :4, :5] = True
    type_string = {
        "bool": lambda mask: mask,
        "inverted": lambda mask: ~mask,
        "classes": lambda mask: mask * 7 + 1,
        "logits": lambda mask: np.where(mask, 1e-3, np.where(np.arange(100) < 10, -1e-3, -9)).astype("f"),
        "probabilities": lambda mask: np.where(mask, 0.501, 0.499).astype("f"),
    }[form]
    pair = type_string(ours), type_string(np.roll(ours, 1, axis=2))
    found = judge({"mask": pair}, 2e-2)
    assert found.error < 1e-2 and not found.passed and agreement(found, "(masks)").error == pytest.approx(1 - 16 / 24)
    assert "8 of 10,000 elements" in found.answers.examples[0].views[0].note
    assert judge({"mask": pair}, {"masks": 0.4}).passed


def test_a_segmentations_classes_are_its_channels(build):
    text = "g (float[1,2,16,16] x) => (float[1,6,16,16] logits) { logits = Conv(x, w, b) }"
    model = build(text, w=normal(6, 2, 1, 1), b=np.full(6, 4000, np.float32))
    plan, inputs = core.resolve(model), core.load_inputs(model, {"x": normal(1, 2, 16, 16)})
    ours, theirs = (one.run(None, inputs[0])[0].argmax(1) for one in (session(model.path), core.Session(plan)))
    found = core.compare(plan, inputs, device="cpu")
    assert not found.passed and agreement(found, "(masks)").error == pytest.approx((ours != theirs).mean())


def test_labels_count_over_all_samples(judge):
    def samples(flips):
        return [{"label": (np.array([at % 3]), np.array([at % 3 + (at < flips)]))} for at in range(100)]

    assert judge(samples(1)).passed and not judge(samples(3)).passed and not judge(samples(1)[:10]).passed


def test_boxes_are_judged_by_their_overlap_where_they_detect_something(judge):
    boxes = np.tile(np.float32([4000, 4000, 4006, 4006]), (1, 20, 1))
    logits = np.tile(np.float32([-3, -3, 6]), (1, 20, 1))  # The last class is "no object".
    logits[0, 0] = 6, -3, -3
    scores = np.float32([[0.9] + [0.01] * 19])
    for scoring in ({"logits": (logits, logits)}, {"scores": (scores, scores)}, {"logits": (logits[..., :2],) * 2}):
        assert judge({"boxes": ruined(boxes, np.s_[0, 5], 1.5)} | scoring).passed
        found = judge({"boxes": ruined(boxes, np.s_[0, 0], 1.0005)} | scoring)
        assert found.error < 1e-3 and not found.passed and found.headline.title == "IoU loss of the worst box"
    assert not judge({"boxes": ruined(boxes, np.s_[0, 5], 1.0005)}).passed


@sweep(60)
def test_whatever_an_output_is_read_as_it_passes_if_equal_and_fails_on_a_nan(seed, judge):
    random = np.random.default_rng(seed)
    name = str(random.choice(["y", "logits", "probs", "mask", "boxes", "hidden", "present.0", "start_logits", "audio"]))
    shape = (2, *map(int, random.choice([1, 2, 4, 6, 9], random.integers(4))))[: random.integers(5)]
    values = np.asarray(normal(*shape, scale=3, seed=seed).astype(random.choice(["f", "f", "int64", "?"])))
    kinds = {name: str(random.choice(get_args(OutputKind)))} if random.random() < 0.5 else {}
    fed = {"attention_mask": MASK, "input_ids": MASK} | ({"other": normal(3, 2)} if random.random() < 0.3 else {})
    others = {"scores": (normal(*shape[:-1]) ** 2,) * 2} if random.random() < 0.3 else {}
    found = judge({name: (values, values)} | others, fed=fed, kinds=kinds)
    assert (
        found.passed and found.share_used == 0 and core.Comparison.model_validate_json(found.model_dump_json()) == found
    )
    if values.dtype.kind == "f":
        spoilt = values.copy()
        spoilt.flat[random.integers(values.size)] = np.nan
        assert judge({name: (values, spoilt)} | others, fed=fed, kinds=kinds).passed is False


def test_offsets_from_anchors_are_no_boxes(judge):
    found = judge({"box_deltas": noisy(normal(1, 500, 4), 1e-3)})
    assert found.passed and found.answers.kinds == {"box_deltas": "values"}


def test_a_bound_of_the_users_is_added_to_the_defaults(judge):
    outputs = {"logits": noisy(normal(50, 10), 1e-3), "y": ruined(normal(50, 10), ..., 1.03)}
    for bounds in ({"logits": 1e-2}, {"labels": 0.1}):
        assert judge(outputs, bounds).headline.output == "y" and not judge(outputs, bounds).passed
    assert judge(outputs, {"y": 5e-2}).passed and judge(outputs, {"y": None}).passed
    assert not judge(outputs, {"y": None, "logits": 1e-4}).passed


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_that_are_suggested_pass(seed, judge):
    scales = 10 ** np.random.default_rng(seed).uniform(-3.5, -0.3, 4)
    ours, theirs = noisy(normal(30, 40), scales[0])
    outputs = {
        "logits": noisy(normal(30, 10, scale=3.0 ** (1 - seed % 4)) + 50 * (seed % 2), scales[1]),
        "mask": (ours > 1, theirs > 1),
        "last_hidden_state": noisy(normal(30, 4, 16), scales[2]),
        "y": ruined(normal(30, 16), 3, 1 + scales[3]),
    }
    failed = judge(outputs)
    suggested = core.passing_bounds(failed, core.Bounds())
    assert bool(suggested) != failed.passed and judge(outputs, core.Bounds.parse(suggested)).passed


@pytest.mark.parametrize("bound", ["accuracy=0.5", "(accuracy)=0.1", "labels=1", "text=0.5"])
def test_a_loose_bound_on_a_share_needs_its_percent_sign(bound):
    name, number = bound.split("=")
    with pytest.raises(core.InputError, match=f"Write {number}%, or {float(number) * 100:g}%"):
        core.Bounds.parse([bound])
    assert core.Bounds.parse([f"{bound}%"]).outputs == {name: float(number) / 100}
    assert core.Bounds.number(core.Bounds.typed(float(number), name), name) == float(number)


def test_too_few_examples_for_a_bound_are_pointed_out(judge):
    outputs = {"logits": noisy(normal(16, 4), 1e-4)}
    found = judge(outputs, {"labels": "1%"})
    assert found.passed and "too few to resolve a bound of 1% on (labels): one of 16 is 6.2%" in found.notes[-1]
    assert not found.judged(core.Bounds(outputs={"(labels)": 0.1})).notes
    with pytest.raises(core.InputError, match="two ways"):
        judge(outputs, {"labels": 0.5})


def test_a_negative_metric_is_refused(build):
    model = build("g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, w) }", w=normal(2, 2))
    run = core.resolve(model), core.load_inputs(model, {"x": normal(2, 2)})
    with pytest.raises(core.InputError, match="gave -5, which would pass any bound"):
        core.compare(*run, device="cpu", max_error=1e-2, metric=lambda *_: -5)
    assert core.compare(*run, device="cpu", max_error=0, metric=lambda *_: -1e-9).passed


def test_a_quantised_source_is_not_called_fp32(build, cli):
    text = """g (float[2,32] x) => (float[2,8] y) {
        h = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, packed, scales) y = MatMul(h, w) }"""
    packed = np.random.default_rng(0).integers(0, 256, (8, 1, 16), np.uint8)
    model = build(text, packed=packed, scales=np.full(8, 0.1, np.float32), w=normal(8, 8))
    printed = cli("compare", model.path, "--device", "cpu")
    assert "against the quantised source" in printed.out and "against fp32" not in printed.out
    assert "it has MatMulNBits nodes" in printed.err


def test_the_terminal_and_the_report_lead_with_one_figure(cli, tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    inputs = core.load_inputs(model, folder)
    lead = core.compare(core.resolve(model, overrides=overrides(always="*")), inputs, device="cpu").headline
    assert (lead.output, lead.title) == ("logits", "KL divergence")
    for command in (["compare", "--device", "cpu"], ["convert", "-o", "o.onnx"]):
        printed = cli(*command, model.path, "--inputs", folder, "--always", "*", "--report", "r.html").out
        assert printed.splitlines()[0].endswith(lead.sentence)
        report = " ".join((tmp_path / "r.html").read_text().split())
        assert f"KL divergence of <code>logits</code></span> <b>{lead.figure}</b>" in report
