"""The text decides, a failure names its component and node, and what is written has passed."""

import shutil

import numpy as np
import onnx
import pytest

import core
from core.inputs.recorded import record
from tests.folder import tiny
from tests.folder.tiny import DECODERS, ENCODER, FOLDERS, MERGED, PLAIN, WITH_PAST
from tests.helpers import SAMPLES, session

SHORT = "--inputs", "prompts.txt", "--generate", 5
ONLY_MERGED = PLAIN, WITH_PAST


@pytest.fixture(autouse=True)
def _prompts(tmp_path):
    tiny.prompts(tmp_path)


def written_by(open_session, folder, ids, count):
    """A user's own loop over the plain decoder."""
    mask = np.ones_like(ids)
    (states,) = open_session(folder / ENCODER).run(None, {"input_ids": ids, "attention_mask": mask})
    decoder, tokens = open_session(folder / PLAIN), [0]
    for _ in range(count):
        feeds = {"input_ids": np.array([tokens]), "encoder_hidden_states": states, "encoder_attention_mask": mask}
        (logits,) = decoder.run(["logits"], feeds)
        tokens.append(int(logits[0, -1].argmax()) if np.isfinite(logits).all() else 2)
    return tokens


def test_an_overflow_is_cured_in_every_decoder_and_the_plan_replays(cli, tmp_path):
    source, files = tiny.overflowing(tmp_path, DECODERS), ("--save-plan", "plan.json", "--report", "report.html")
    found = cli("convert", source, "-o", "out", *SHORT, *files, "--json").json
    runs = found["comparison"]["runs"]
    assert found["comparison"]["passed"] and [run["components"] for run in runs] == [
        [ENCODER, MERGED],
        [ENCODER, PLAIN, WITH_PAST],
    ]
    assert [[text["prompt"] for text in run["generation"] if text["fp32"] == text["mixed"]] for run in runs] == [
        list(tiny.PROMPTS)
    ] * 2
    parts = found["components"]
    assert all(part["heavy_low"] == part["heavy"] for part in parts.values())
    rescaled = {name: [one for one in part["repairs"] if one["kind"] == "rescale"] for name, part in parts.items()}
    scales = {name: {power for one in own for _, power in one["exponents"]} for name, own in rescaled.items()}
    assert scales[MERGED] == scales[PLAIN] == scales[WITH_PAST] != set() == scales[ENCODER]
    report = (tmp_path / "report.html").read_text()
    assert "The same text on 2 of 2 prompts" in report and all(f"<b>{name}</b>" in report for name in parts)

    ids, naive = np.array([[20, 9, 31, 44, 12, 1]]), tmp_path / "naive"
    core.convert(source, naive, unchecked=True, overrides=[core.Override("*", "always")])
    expected = written_by(session, source, ids, 6)
    assert written_by(core.Session, tmp_path / "out", ids, 6) == expected != written_by(core.Session, naive, ids, 6)

    assert "nothing was run" in cli("convert", source, "-o", "again", "--plan", "plan.json").out
    core.convert(source, "library", inputs=core.InputSpec(path="prompts.txt", generate=5))
    assert tiny.listing(tmp_path / "out") == tiny.listing(tmp_path / "again") == tiny.listing(tmp_path / "library")


@pytest.mark.parametrize("culprit", [ENCODER, MERGED])
def test_a_failure_names_the_component_and_then_the_node(cli, tmp_path, culprit):
    source = tiny.overflowing(tmp_path, [culprit], ONLY_MERGED)
    status, out, _ = cli("convert", source, "-o", "out", *SHORT, "--always", "*")
    assert status == 1 and not (tmp_path / "out").exists()
    node = out.partition(f"The cause is in {culprit}, at '")[2].partition("'")[0]
    assert node.endswith("DenseReluDense/wo/MatMul") and "because of the overrides '*'" in out


def test_another_tools_folder_is_judged_too(cli, tmp_path):
    source = tiny.overflowing(tmp_path, [ENCODER], ONLY_MERGED)
    core.convert(source, "theirs", unchecked=True, overrides=[core.Override("*", "always")])
    outcome = cli("compare", source, "--mixed", "theirs", *SHORT, "--json")
    assert (outcome.status, outcome.json["culprit"]["component"]) == (1, ENCODER)
    assert all(text["first_difference"] == 0 for text in outcome.json["generation"])


def test_an_inner_tensor_does_not_decide_but_an_output_that_nobody_reads_does(cli, tmp_path):
    forced = "--always", "noisy_*", *SHORT
    inner = tiny.with_noise(tiny.copy("t5", tmp_path / "inner", ONLY_MERGED), "last_hidden_state")
    assert cli("compare", inner / ENCODER, *forced).status == 1
    assert cli("compare", inner, *forced).status == 0
    extra = tiny.with_noise(tiny.copy("t5", tmp_path / "extra", ONLY_MERGED), "extra")
    found = cli("compare", extra, *forced, "--json").json
    assert [run["passed"] for run in found["runs"]] == [True, False] and "'extra'" in found["failure"]


def test_a_bound_on_the_answer_is_met_by_fixing_components(cli, tmp_path):
    source = FOLDERS / "whisper"
    inputs = "--inputs", tiny.clip(tmp_path), "--generate", 6
    bound = cli("compare", source, *inputs, "--json").json["worst_error"] * 0.7
    found = cli("convert", source, "-o", "out", *inputs, "--max-error", bound, "--json").json
    assert found["mending"]["is_changed"] and any(part["heavy_low"] for part in found["components"].values())
    shipped = cli("compare", source, "--mixed", "out", *inputs, "--latency", "--json").json
    assert all(0 < run["worst_error"] <= bound for run in shipped["runs"])
    assert [name for name, speed in shipped["speeds"].items() if speed["latency"]["fp32"]["median"] > 0] == [
        ENCODER,
        *DECODERS,
    ]


def test_a_narrow_pass_on_one_clip_gets_a_margin(tmp_path):
    folder = core.open_folder(tiny.copy("whisper", tmp_path, ONLY_MERGED))
    plan, spec = core.make_folder_plan(folder), core.InputSpec(path=str(tiny.clip(tmp_path)), generate=6)
    first = core.prepare_folder(plan, spec)
    narrow = core.prepare_folder(plan, spec, first.comparison.deciding.error * 1.5)
    assert not first.mending.is_changed and "Before: It used 67% of its bound" in narrow.mending.message
    assert narrow.comparison.passed and narrow.comparison.deciding.error < first.comparison.deciding.error


def test_one_clearly_changed_text_fails_and_a_near_tie_does_not(tmp_path):
    """The converted file scores one token a little higher, which is too little for any other figure to fail."""
    source = tiny.copy("llama", tmp_path)
    folder = core.open_folder(source)
    spec = core.InputSpec(path=str(tmp_path / "prompts.txt"), generate=60)
    text = record(folder.chain, core.load_inputs(folder.chain.head, spec)).texts[0]
    ranked = np.sort(text.logits())
    for gap, passed in ((0, True), (0.15, False)):
        # The closest call that is at least this clear.
        at = min(
            (at for at, row in enumerate(ranked) if row[-1] - row[-2] > gap), key=lambda at: np.diff(ranked[at])[-1]
        )
        proto = onnx.load(source / "model.onnx")
        next(node for node in proto.graph.node if "logits" in node.output).output[0] = "plain"
        boost = np.zeros((200, ranked.shape[1]), np.float32)
        boost[len(text.prompt) - 1 + at, text.logits()[at].argsort()[-2]] = np.diff(ranked[at])[-1] + 1e-3
        proto.graph.initializer.append(onnx.numpy_helper.from_array(boost, "boost"))
        added = ("Gather", ["boost", "position_ids"], ["extra"]), ("Add", ["plain", "extra"], ["logits"])
        proto.graph.node.extend(onnx.helper.make_node(*node) for node in added)
        onnx.save(proto, shutil.copytree(source, tmp_path / f"mixed{gap}") / "model.onnx")
        found = core.compare_folder(folder, spec, mixed=tmp_path / f"mixed{gap}", device="cpu")
        first = found.deciding.generation[0]
        assert (found.passed, first.first_difference, first.is_near_tie) == (passed, at, passed)
        assert found.judged(core.Bounds(outputs={"(text)": 0})).passed is False
    assert "no near tie" in found.failure and found.judged(core.Bounds(outputs={"(text)": 1})).passed


def test_components_that_cannot_be_chained_are_each_checked_on_built_in_inputs(cli, tmp_path):
    for name, sample in (("unet", "overflow_transformer"), ("vae", "digits_cnn")):
        (tmp_path / "pipeline" / name).mkdir(parents=True)
        shutil.copy(SAMPLES / sample / "model.onnx", tmp_path / "pipeline" / name)
    found = cli("convert", "pipeline", "-o", "out", "--inputs", "prompts.txt", "--json").json
    assert [(run["components"], run["built_in"], run["passed"]) for run in found["comparison"]["runs"]] == [
        ([f"{name}/model.onnx"], True, True) for name in ("unet", "vae")
    ]
    assert "cannot chain unet/model.onnx, vae/model.onnx" in found["notes"][0] and "not used" in found["notes"][1]
    core.convert(tmp_path / "pipeline/unet/model.onnx", "alone.onnx")
    assert (tmp_path / "out/unet/model.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()


def test_a_chain_that_does_not_generate_in_fp32_is_checked_part_by_part(cli, tmp_path):
    source = tiny.copy("t5", tmp_path, (MERGED, WITH_PAST))
    tiny.configure(source / "generation_config.json", decoder_start_token_id=5000)
    found = cli("compare", source, "--json").json
    assert [run["end_to_end"] for run in found["runs"]] == [False, False]
    assert "cannot generate" in found["notes"][0]
