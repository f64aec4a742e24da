"""The default bounds on real models: a sound fp16 export must pass them whole. Error is emulated. Needs espeak-ng.

Each model is converted with real inputs and no option, and each cell is its run's headline. Six models are built by
`make_models.py`, and the rest are optimum's exports, of Whisper the encoder. The clips are spoken by espeak-ng, and the
texts are model-written. bf16 is at opset 22. The bounds were chosen with most of these models in view, but not e5 or
whisper-small.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

from tests.helpers import ROOT

from .common import Rows, compared, fresh, halfwise, real_model, run
from .make_models import TEXTS
from .peers.environments import ONNXRUNTIME, OPTIMUM
from .peers.tools import SCRIPTS

OWN = "minilm", "resnet50", "gpt2", "flan_t5_small_encoder", "smollm", "dinov2"
# As optimum exports them: the repository, the task and the inputs.
EXPORTS = {
    "sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification", "reviews.csv"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", "left_padded.npz"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past", "texts"),
    "roberta": ("FacebookAI/roberta-base", "fill-mask", "texts"),
    "ner": ("dslim/bert-base-NER", "token-classification", "texts"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "feature-extraction", "texts"),
    "e5": ("intfloat/e5-small-v2", "feature-extraction", "texts"),
    "rerank": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification", "pairs"),
    "squad": ("distilbert/distilbert-base-cased-distilled-squad", "question-answering", "pairs"),
    "vit": ("google/vit-base-patch16-224", "image-classification", "photo"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "automatic-speech-recognition", "clips"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition", "clips"),
    "whisper-small": ("openai/whisper-small", "automatic-speech-recognition", "clips"),
}


def exported(name: str, work: Path) -> Path:
    """Of Whisper, the encoder."""
    (repository, task, _), folder = EXPORTS[name], work / "folders" / name
    if not (folder / "config.json").exists():
        program = OPTIMUM.prepare(work).with_name("optimum-cli")
        subprocess.run(
            [program, "export", "onnx", "-m", repository, "--task", task, folder], check=True, capture_output=True
        )
    return next(file for file in (folder / "model.onnx", folder / "encoder_model.onnx") if file.exists())


def inputs_of(kind: str, folder: Path, work: Path) -> Path:
    texts = [text for some in TEXTS for text in some]
    if kind == "clips":
        (folder / "clips").mkdir()
        for at, text in enumerate(texts):
            subprocess.run(["espeak-ng", "-w", folder / "clips" / f"{at}.wav", text], check=True)
        return folder / "clips"
    if kind in ("texts", "pairs"):
        rows = (
            texts if kind == "texts" else [{"question": one, "context": two} for one in texts[:3] for two in texts[:3]]
        )
        (folder / "texts.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return folder / "texts.jsonl"
    return real_model("resnet50", work).with_name("inputs.npz") if kind == "photo" else ROOT / "tests" / "inputs" / kind


def verdict(run: dict[str, Any]) -> str:
    lead = run["headline"]
    return f"{'passes' if run['passed'] else '**fails**'}: {lead['title']} {lead['figure']}"


def row(name: str, path: Path, inputs: Path, folder: Path, work: Path) -> list[str]:
    made = json.loads(halfwise("convert", path, "--inputs", inputs, "-o", folder / "o.onnx", "--json").stdout)
    theirs, on = folder / "theirs.onnx", (path, "--inputs", inputs, "--device", "cpu")
    command: list[str | Path] = [ONNXRUNTIME.prepare(work), SCRIPTS / "convert.py", "onnxruntime", path, "-o", theirs]
    subprocess.run(command, check=True, capture_output=True)
    try:
        peer = verdict(compared(*on, "--mixed", theirs))
    except RuntimeError:
        peer = "does not run"
    size, changes = made["size_bytes"] / made["source_bytes"], len(made["mending"]["changes"])
    return [
        name,
        verdict(made["comparison"]),
        f"{changes}",
        f"{size:.1%}",
        peer,
        verdict(compared(*on, "--dtype", "bf16", "--opset", "22")),
    ]


def own(work: Path) -> Rows:
    for name in OWN:
        with fresh(work) as folder:
            path = real_model(name, work)
            yield row(name, path, path.with_name("inputs.npz"), folder, work)


def optimum(work: Path) -> Rows:
    for name, (_, _, kind) in EXPORTS.items():
        with fresh(work) as folder:
            yield row(name, exported(name, work), inputs_of(kind, folder, work), folder, work)


if __name__ == "__main__":
    header = ("model", "`convert`", "nodes fixed", "file", "onnxruntime's converter", "bf16, before any fix")
    run(__doc__, header, {part.__name__: part for part in (own, optimum)})
