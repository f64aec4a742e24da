"""Exports in the real optimum, and in the real transformers.js under Node. `make consumers` installs both."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import core
from core.inputs.recorded import record
from tests.folder import tiny
from tests.folder.tiny import FOLDERS, MERGED
from tests.helpers import ROOT, session

OPTIMUM, WEB = Path(sys.prefix) / "optimum", Path(sys.prefix) / "transformers.js"
LOW_CACHE = {"io_by_port": {"past*": "low"}}


def answers(home, command, requests):
    if not (home / "complete").exists():
        pytest.skip(f"needs {home.name}: make consumers")
    done = subprocess.run(command, input=json.dumps(requests, default=str), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def in_fp32(name, inputs, tokens=12):
    """The prompt and what follows it, as Halfwise's own generation has them."""
    folder = core.open_folder(FOLDERS / name)
    text = record(folder.chain, core.load_inputs(folder.chain.head, inputs, generate=tokens)).texts[0]
    return text.prompt + text.tokens


def greedy(file, tokens, count):
    model = session(file)
    pasts = (port for port in model.get_inputs() if port.name.startswith("past"))
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts}
    for _ in range(count):
        ids = np.array([tokens])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": np.arange(ids.size)[None]}
        tokens = [*tokens, int(model.run(["logits"], feeds | cache)[0][0, -1].argmax())]
    return tokens


def exported(source, path, **options):
    return core.convert(source, path, unchecked=True, **options).path


def test_optimum_loads_each_export_and_writes_fp32s_text(tmp_path):
    prompts, clip, hello = tiny.prompts(tmp_path), tiny.clip(tmp_path), tiny.PROMPTS[0]
    (sample,) = core.load_inputs(core.open_model(FOLDERS / "whisper" / tiny.ENCODER), clip)
    np.save(features := tmp_path / "features.npy", sample["input_features"])
    t5, whisper, llama = in_fp32("t5", prompts), in_fp32("whisper", clip, 20)[4:], in_fp32("llama", prompts)
    split = tiny.copy("llama", tmp_path)
    tiny.with_external_data(split / "model.onnx", "model.onnx_data")
    fused = exported(FOLDERS / "t5", tmp_path / "a", fuse=True, **LOW_CACHE)
    speech = exported(FOLDERS / "whisper", tmp_path / "b")
    cases = [
        (("ORTModelForSeq2SeqLM", fused, {}, hello), t5),
        (("ORTModelForSeq2SeqLM", fused, {"use_merged": False}, hello), t5),
        (("ORTModelForSpeechSeq2Seq", speech, {}, features), whisper),
        (("ORTModelForSpeechSeq2Seq", speech, {"use_merged": False}, features), whisper),
        (("ORTModelForCausalLM", exported(split, tmp_path / "c"), {}, hello), llama),
    ]
    given = core.load_inputs(core.open_model(FOLDERS / "bert/model.onnx"), prompts)[0]
    logits = pytest.approx(session(FOLDERS / "bert/model.onnx").run(None, given)[0][0], abs=1e-2)
    cases.append((("ORTModelForSequenceClassification", exported(FOLDERS / "bert", tmp_path / "d"), {}, hello), logits))
    command = OPTIMUM / "bin/python", ROOT / "tests/consumers/in_optimum.py"
    found = answers(OPTIMUM, command, [request for request, _ in cases])
    found[2:4] = (tokens[: len(whisper)] for tokens in found[2:4])
    assert found == [expected for _, expected in cases]


def test_transformers_js_loads_each_export_and_writes_fp32s_text(tmp_path):
    prompts, split = tiny.prompts(tmp_path), tiny.copy("t5", tmp_path)
    tiny.with_external_data(split / MERGED, "weights.bin")
    t5 = exported(split, tmp_path / "a", layout="transformers.js", **LOW_CACHE)
    llama = exported(FOLDERS / "llama", tmp_path / "b", layout="transformers.js")
    assert (tmp_path / "a/onnx/decoder_model_merged_fp16.onnx_data").exists()
    variants = {"q4f16": {"weights": "int4"}, "q4": {"weights": "int4", "target": "cpu"}, "int8": {"weights": "int8"}}
    small = [
        exported(FOLDERS / "llama", tmp_path / name, layout="transformers.js", **own) for name, own in variants.items()
    ]
    requests = [("AutoModelForSeq2SeqLM", t5, tiny.PROMPTS[0])]
    requests += [("AutoModelForCausalLM", folder, tiny.PROMPTS[0]) for folder in (llama, *small)]
    command = "node", ROOT / "tests/consumers/in_transformers.mjs", WEB
    expected = [in_fp32("t5", prompts), in_fp32("llama", prompts)]
    prompt = expected[1][:-12]  # Integer weights change a text, so each of those must give that of its own file.
    expected += [greedy(next(Path(folder, "onnx").iterdir()), prompt, 12) for folder in small]
    assert answers(WEB, command, requests) == expected
