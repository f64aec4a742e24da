"""The built-in inputs: what they are, what they may change, and how outputs are judged on them."""

import shutil

import numpy as np
import pytest

import core
from core import internal
from core.inputs.built_in.choose import built_in_inputs
from tests import toys
from tests.helpers import low, normal, overrides

TOKENS = "int64[batch, seq] input_ids, int64[batch, seq] attention_mask"


def by_name(inputs):
    return {origin.name: sample for origin, sample in zip(inputs.origins, inputs)}


def special_token_model(build, special):
    """One token's embedding is large enough for the MatMul to overflow, and the norm after it then gives NaN."""
    table = normal(1000, 16)
    table[special] *= 60
    text = f"""g ({TOKENS}) => (float[batch, seq, 16] y) {{
        e = Gather(table, input_ids) h = MatMul(e, w) n = LayerNormalization(h, gain) y = MatMul(n, v) }}"""
    return build(text, table=table, w=normal(16, 16, scale=1500), gain=np.ones(16, "f"), v=normal(16, 16, seed=1))


def words(ids):
    return {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}


@pytest.mark.parametrize("gentle", [None, words(range(300, 320))], ids=["alone", "beside real inputs"])
@pytest.mark.parametrize("special", [0, 1, 2, 102, 999, 995])
def test_an_overflow_on_a_special_token_is_cured(special, gentle, build, tmp_path):
    model = special_token_model(build, special)
    unseen = core.load_inputs(model, words([500, 640, special]))
    assert core.compare(core.resolve(model), unseen, device="cpu").passed is False
    written = core.convert(model, tmp_path / "o.onnx", inputs=gentle)
    assert core.compare_file(model, written.path, unseen, device="cpu").error < 3e-3
    assert core.summarise(written.plan).heavy_low == 2 and written.plan.ranges.built_in_peaks["h"] > 65504
    # The cure survives in a locked plan that is resolved anew.
    assert core.parse_plan(model, written.plan_json).edit().digest == written.plan.digest


def test_the_rows_of_a_bare_token_model(build):
    samples = by_name(core.load_inputs(special_token_model(build, 0)))
    assert samples["the lowest token ids"]["input_ids"].tolist() == [list(range(128))]
    assert samples["one token"]["input_ids"].shape == (1, 1)
    right, left = (sample["attention_mask"][0].tolist() for name, sample in samples.items() if "padded" in name)
    assert right == [1] * 12 + [0] * 7 and left == [0] * 7 + [1] * 16


def test_a_row_that_is_too_long_is_shortened_and_a_decoder_takes_a_later_step(tmp_path):
    toys.language_model(tmp_path)  # It has 64 positions.
    for file in tmp_path.glob("*.json"):
        file.unlink()
    samples = by_name(core.load_inputs(core.open_model(tmp_path / "model.onnx")))
    assert samples["the lowest token ids"]["input_ids"].shape == (1, 64)
    step = samples["one token (a later decode step)"]
    assert (step["past_0"].shape[1], step["attention_mask"].shape, step["position_ids"].tolist()) == (1, (1, 2), [[1]])


def test_a_processor_gets_texts_pictures_and_clips(tmp_path):
    texts = core.load_inputs(toys.language_model(tmp_path / "text"))
    assert (texts.noun, texts.examples, len(texts)) == ("text", 3, 4)  # The left-padded text gives NaN in fp32.
    assert "hello" in by_name(texts)
    white = by_name(core.load_inputs(toys.colour_classifier(tmp_path / "image")))["a white picture"]["pixel_values"]
    np.testing.assert_allclose(white[0, :, 0, 0], [3, 2.5, 2], rtol=1e-6)  # By the processor's mean and deviation.
    clips = core.load_inputs(toys.amplifier(tmp_path / "audio"), preprocessing=internal.Preprocessing(sample_rate=8000))
    loudest = {name: (sample["wave"].shape, abs(sample["wave"]).max()) for name, sample in by_name(clips).items()}
    assert (clips.noun, loudest["silence"], loudest["a full-scale buzz"]) == ("clip", ((1, 24000), 0), ((1, 24000), 1))


def test_a_processor_that_does_not_load_leaves_the_bare_inputs(tmp_path):
    toys.language_model(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    model = core.open_model(tmp_path / "model.onnx")
    assert "one token" in by_name(core.load_inputs(model))
    with pytest.raises(core.InputError, match="cannot be loaded"):
        core.load_inputs(model, processor=tmp_path)


@pytest.mark.parametrize(
    ("first_op", "given", "ends"),
    [
        ("Identity(x)", None, (-2.2, 2.7)),
        ("Div(x, scale)", None, (0, 255)),
        ("Sub(x, mean)", None, (0, 1)),
        ("Identity(x)", (-0.6, 0.5), (-1, 1)),
        ("Identity(x)", (20, 130), (0, 255)),
        ("Identity(x)", (0, 16), (0, 16)),
    ],
)
def test_black_and_white_are_in_the_models_own_units(first_op, given, ends, build):
    text = f"g (float[N, 3, 8, 8] x) => (float[N, 2, 8, 8] y) {{ p = {first_op} y = Conv(p, w) }}"
    model = build(text, w=normal(2, 3, 1, 1), scale=255.0, mean=0.45)
    real = given and core.load_inputs(model, {"x": np.linspace(*given, 384, dtype="f").reshape(2, 3, 8, 8)})
    samples = by_name(built_in_inputs(model, real))
    for name, value in zip(("a black picture", "a white picture"), ends):
        np.testing.assert_array_equal(samples[name]["x"], np.full((1, 3, 8, 8), value, "f"))


def test_beside_real_features_they_stay_near_those(build, tmp_path):
    """Zeros would overflow here, and cost the model its MatMul for an input that it never gets."""
    model = build(
        "g (float[N, 8] x) => (float[N, 8] y) { d = Sub(x, origin) y = MatMul(d, w) }", origin=5e5, w=normal(8, 8)
    )
    written = core.convert(model, tmp_path / "o.onnx", inputs={"x": 5e5 + normal(20, 8, scale=10)})
    assert "y" in low(written.plan) and written.comparison.extent == "20 real examples and 3 built-in inputs"


def test_hidden_states_beside_tokens_are_small_and_signed(build):
    text = f"""g ({TOKENS}, float[batch, source, 32] encoder_hidden_states) => (float[batch, seq, source] y) {{
        e = Gather(table, input_ids) k = Transpose<perm=[0, 2, 1]>(encoder_hidden_states) y = MatMul(e, k) }}"""
    for sample in core.load_inputs(build(text, table=normal(200, 32))):
        states = sample["encoder_hidden_states"]
        assert (states.mean(), states.std()) == pytest.approx((0, 0.1), abs=0.01)


def test_one_on_which_fp32_fails_is_dropped(build):
    inputs = core.load_inputs(
        build("g (float[4, 8] x) => (float[4, 8] y) { g = Log(x) y = MatMul(g, w) }", w=normal(8, 8))
    )
    assert list(by_name(inputs)) == ["noise from 0 to 1"]


def test_they_do_not_bring_in_the_guards_on_precision(build, tmp_path):
    """On real inputs with these ranges, a guard keeps the scores in fp32. Here the error is not gross."""
    text = "g (float[N, 8] x) => (float[N, 8] y) { s = MatMul(x, w) p = Softmax(s) y = MatMul(p, v) }"
    model = build(text, w=normal(8, 8, scale=200), v=normal(8, 8, seed=1))
    as_real = core.load_inputs(model, list(core.load_inputs(model)))
    assert "s" not in low(core.resolve(model, ranges=core.measure_ranges(model, as_real)))
    assert core.convert(model, tmp_path / "o.onnx").plan.digest == core.resolve(model).digest


def test_a_gross_error_with_no_overflow_is_cured_by_the_search(build, tmp_path):
    text = """g (float[16, 8] x) => (float[16, 8] y, float[16, 8] z) {
        h = MatMul(x, w) [up] a = Add(h, offset) [down] y = Sub(a, offset) z = MatMul(x, w) }"""
    model = build(text, w=normal(8, 8, scale=0.3), offset=3000.0)
    written = core.convert(model, tmp_path / "o.onnx")
    assert {"up", "down"}.isdisjoint(low(written.plan)) and "z" in low(written.plan)
    assert (
        core.compare_file(model, written.path, core.load_inputs(model, {"x": normal(16, 8)}), device="cpu").error < 2e-3
    )


@pytest.mark.parametrize(("offset", "passed"), [(3000.0, True), (1e5, False)], ids=["an error", "Inf"])
def test_padding_counts_only_if_it_is_not_finite(offset, passed, build):
    text = f"""g ({TOKENS}) => (float[batch, seq, 8] y) {{
        e = Gather(table, input_ids) f = Cast<to=1>(attention_mask) m = Unsqueeze(f, last) pad = Sub(one, m)
        shift = Mul(pad, offset) a = Add(e, shift) y = Sub(a, shift) }}"""
    model = build(text, table=normal(200, 8), last=np.array([2]), one=1.0, offset=offset)
    plan, inputs = core.resolve(model, overrides=overrides(always="*")), core.load_inputs(model)
    assert core.compare(plan, inputs, device="cpu", max_error=1e-3).passed is passed
    assert core.compare(plan, core.load_inputs(model, list(inputs)), device="cpu", max_error=1e-3).passed is passed


def test_a_tie_on_one_flat_picture_is_no_fault(build):
    """The mean and one pixel tie on a flat picture, where a bias that fp16 rounds away decides."""
    text = """g (float[N, 1, 8, 8] x) => (int64[N] label) {
        r = Relu(x) f = Flatten(r) s = MatMul(f, w) b = Add(s, bias) label = ArgMax<axis=1, keepdims=0>(b) }"""
    w = np.zeros((64, 2), "f")
    w[:, 0], w[0, 1] = 1 / 64, 1
    model = build(text, w=w, bias=np.float32([0, 1e-4]))
    plan, inputs = core.resolve(model, overrides=overrides(always="*")), core.load_inputs(model)
    assert core.compare(plan, core.load_inputs(model, by_name(inputs)["a white picture"]), device="cpu").error == 1
    assert core.compare(plan, inputs, device="cpu").error == 0


def test_an_output_near_zero_is_measured_against_its_usual_size(build):
    text = "g (float[8, 8] x) => (float[8, 8] y) { h = MatMul(x, w) a = Add(h, more) y = Sub(a, less) }"
    model = build(text, w=normal(8, 8), more=1.0002, less=1.0)
    plan, inputs = core.resolve(model, overrides=overrides(always="*")), core.load_inputs(model)
    assert core.compare(plan, core.load_inputs(model, by_name(inputs)["zeros"]), device="cpu").error == 1
    assert core.compare(plan, inputs, device="cpu").error < 1e-3


def test_saved_ones_never_become_real(build, cli, tmp_path):
    path = special_token_model(build, 0).path
    for folder, more, extent in (("built_in", [], "4 built-in"), ("random", ["--samples", "2"], "2 synthetic")):
        cli("inputs", path, "-o", folder, *more)
        cli("inputs", path, folder, "-o", f"{folder}_again")
        run = cli("compare", path, "--inputs", f"{folder}_again", "--device", "cpu", "--json").json
        assert run["synthetic"] and run["inputs"].startswith(extent)
    shutil.copy(tmp_path / "built_in" / "sample_00001.npz", tmp_path / "renamed.npz")
    assert cli("convert", path, "--inputs", "renamed.npz", "-o", "o.onnx", "--json").json["comparison"]["synthetic"]
    assert np.load(tmp_path / "renamed.npz").files == ["input_ids", "attention_mask"]

    np.savez(tmp_path / "built_in" / "mine.npz", **words([300, 301]))
    mixed = core.load_inputs(core.open_model(path), tmp_path / "built_in")
    assert (len(mixed), mixed.synthetic) == (1, False) and "4 samples that Halfwise made up" in mixed.notes[0]
