"""Greedy decoding with both models, and a plan as a session."""

import numpy as np
import onnx
import pytest

import core
from tests import toys
from tests.helpers import overrides, sample_model, session

PROMPTS = ["the cat sat", "a dog", "on"]
EVERY_NODE = overrides(always="*")


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    return tmp_path / "prompts.txt"


@pytest.fixture
def model(tmp_path):
    return toys.language_model(tmp_path / "model")


@pytest.mark.parametrize("cache", [True, False])
def test_the_texts_are_the_greedy_ones(cache, prompts, cli, tmp_path):
    model = toys.language_model(tmp_path / "model", cache=cache)
    found = cli("compare", model.path, "--inputs", prompts, "--generate", 8, "--json").json["generation"]
    assert [(item["prompt"], item["fp32"], item["mixed"], item["first_difference"]) for item in found] == [
        (prompt, toys.greedy(prompt, 8), toys.greedy(prompt, 8), None) for prompt in PROMPTS
    ]


def test_another_converters_overflow_changes_the_text_though_the_cpu_provider_hides_it(model, prompts, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    theirs = OnnxModel(convert_float_to_float16(onnx.load(model.path), keep_io_types=True))
    theirs.topological_sort()
    onnx.save(theirs.model, tmp_path / "theirs.onnx")
    inputs = core.load_inputs(model, prompts, generate=4)
    (on_cpu,) = session(tmp_path / "theirs.onnx").run(["logits"], inputs[0])
    assert [on_cpu[0, -1].argmax()] == toys.ids(toys.greedy(PROMPTS[0], 1))

    found = core.compare_file(model, tmp_path / "theirs.onnx", inputs, device="cpu", max_error={"(text)": 0})
    assert [item.first_difference for item in found.generation] == [0, 0, 0] and found.passed is False
    assert "no near tie" in found.generation[0].parting and "the same text on 0 of 3 prompts" in found.failure


def test_texts_that_part_on_a_near_tie_say_so(tmp_path):
    """After "cat", "ran" leads "sat" by less than fp16 resolves."""
    table = np.zeros((len(toys.WORDS),) * 2, np.float32)
    the, cat, sat, ran = toys.ids("the cat sat ran")
    table[the, cat], table[cat, sat], table[cat, ran], table[sat, the], table[ran, the] = 9, 8, 8.001, 9, 9
    text = f"""g (int64[b, n] input_ids) => (float[b, n, {len(table)}] logits) {{
        h = Gather(table, input_ids)  [head] logits = MatMul(h, eye) }}"""
    model = toys.saved(tmp_path / "model", text, toys.tokenizer_files(), table=table, eye=np.eye(len(table), dtype="f"))
    (tmp_path / "a.txt").write_text("the")
    inputs = core.load_inputs(model, tmp_path / "a.txt", generate=3)
    found = core.compare(core.resolve(model), inputs, device="cpu")
    (item,) = found.generation
    assert (item.fp32, item.mixed, item.first_difference, item.tokens) == (
        "cat ran the",
        "cat sat the",
        1,
        ("ran", "sat"),
    )
    assert item.probabilities == pytest.approx((0.5, 0.5), abs=2e-3) and item.parting.endswith("is a near tie.")
    assert 'cat<mark class=""> sat the</mark>' in core.render_example(found.answers.examples[0], found)

    tuned = core.tune(core.resolve(model), inputs, {"(text)": 0}, device="cpu")
    assert tuned.met and tuned.comparison.generation[0].mixed == "cat ran the"


def test_generation_ends_at_the_end_token(model, prompts):
    last = toys.greedy(PROMPTS[0], 2).split()[-1]
    model.path.with_name("generation_config.json").write_text(f'{{"eos_token_id": {toys.ids(last)}}}')
    inputs = core.load_inputs(model, prompts, generate=20)
    words = core.compare(core.resolve(model), inputs, device="cpu").generation[0].fp32.split()
    assert words.index(last) == len(words) - 1


@pytest.mark.gpu
def test_generation_on_a_device(model, prompts, webgpu):
    inputs = core.load_inputs(model, prompts, generate=3)
    safe = core.resolve(model, target="webgpu", ranges=core.measure_ranges(model, inputs))
    good, bad = (
        core.compare(plan, inputs, device="webgpu", latency=False, profile=False)
        for plan in (safe, core.resolve(model, target="webgpu", overrides=EVERY_NODE, repair="off"))
    )
    assert [item.mixed for item in good.generation] == [toys.greedy(prompt, 3) for prompt in PROMPTS]
    assert not bad.emulated and all(item.first_difference == 0 for item in bad.generation)


def test_only_a_language_model_generates():
    model, _ = sample_model("digits_cnn")
    with pytest.raises(core.InputError, match="no language model"):
        core.load_inputs(model, generate=3)


def test_a_session_overflows_as_a_gpu_would():
    model, inputs = sample_model("overflow_transformer")
    (wanted,) = session(model.path).run(None, inputs[0])
    safe = core.Session(core.resolve(model, ranges=core.measure_ranges(model, inputs)))
    (found,) = safe.run(None, inputs[0])
    assert 1e-5 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < 2e-3
    (broken,) = core.Session(core.resolve(model, overrides=EVERY_NODE, repair="off")).run(["logits"], inputs[0])
    assert np.isnan(broken).any()
    with pytest.raises(core.InputError, match="no output 'other'"):
        safe.run(["other"], inputs[0])


def test_a_session_has_the_exports_interface(tmp_path):
    model, inputs = sample_model("multi_head")
    plan, feeds = core.resolve(model, io="low"), {"image": inputs[0]["image"].astype(np.float16)}
    ours, theirs = core.Session(plan), session(core.convert(plan, tmp_path / "out.onnx").path)

    def interface(one):
        ports = [(port.name, port.type, port.shape) for port in (*one.get_inputs(), *one.get_outputs())]
        return ports, [values.dtype for values in one.run(None, feeds)]

    assert interface(ours) == interface(theirs)
