"""Build real fp32 ONNX models, each with realistic inputs.

    python benchmarks/make_models.py OUTPUT_FOLDER [NAME ...]

Writes OUTPUT_FOLDER/NAME/model.onnx, inputs.npz and inputs_holdout.npz (a second,
different sample for checking that a precision choice generalises). No name means all.

Needs torch, transformers, onnx, onnxscript, sentencepiece and scikit-image; minilm needs no torch, piper and kokoro
need piper-tts, whose bundled espeak-ng gives the phonemes, and whisper needs soundfile and espeak-ng itself.
`python -m benchmarks.peers` installs the packages and runs this.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

Sample = dict[str, np.ndarray]

OPSET = 17
SAMPLE_FILES = ("inputs.npz", "inputs_holdout.npz")
TEXTS = (
    [
        "The committee postponed its decision until the auditors had finished reviewing last year's accounts.",
        "How do I reset my password if I no longer have access to the email address on file?",
        "Heavy rain is expected across the north on Tuesday, with gusts of up to 60 miles per hour near the coast.",
        "She poured the coffee and sat down.",
    ],
    [
        "Photosynthesis turns sunlight, water and carbon dioxide into sugar, releasing oxygen as it does so.",
        "Order #48213 shipped on 3 March; the tracking page still says 'label created'!",
        "def mean(values): return sum(values) / len(values)",
        "Nobody in the village could remember a colder winter, and the river stayed frozen until the end of April.",
    ],
)
PHOTOS = ("chelsea", "coffee")
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def save_samples(folder: Path, samples: Sequence[Sample]) -> None:
    for file_name, sample in zip(SAMPLE_FILES, samples):
        np.savez(folder / file_name, allow_pickle=False, **sample)


def download(folder: Path, repo: str, file_name: str) -> None:
    shutil.copyfile(hf_hub_download(repo, file_name), folder / "model.onnx")


def tokenise(repo: str, names: Sequence[str], prefix: str = "") -> list[Sample]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repo)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    batches = [tokenizer([prefix + t for t in texts], padding=True, return_tensors="np") for texts in TEXTS]
    return [{name: batch[name].astype(np.int64) for name in names} for batch in batches]


def photos(height: int, width: int) -> list[Sample]:
    """scikit-image's bundled photos, resized and ImageNet-normalised."""
    from skimage import data, transform

    samples = []
    for name in PHOTOS:
        image = transform.resize(getattr(data, name)(), (height, width), anti_aliasing=True)
        image = (image - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        samples.append({"pixel_values": image.transpose(2, 0, 1)[None].astype(np.float32, order="C")})
    return samples


def export(
    folder: Path, model: Any, samples: Sequence[Sample], outputs: list[str], axes: dict[int, str], **fixed: Any
) -> None:
    """Export `model`, returning only the named `outputs`, with the TorchScript exporter."""
    import torch

    names = list(samples[0])

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.model(**dict(zip(names, values)), **fixed)
            return tuple(result[name] for name in outputs)

    with torch.no_grad():
        torch.onnx.export(
            Wrapper().float().eval(),
            tuple(torch.from_numpy(value) for value in samples[0].values()),
            str(folder / "model.onnx"),
            input_names=names,
            output_names=outputs,
            dynamic_axes=dict.fromkeys(names + outputs, axes),
            opset_version=OPSET,
            dynamo=False,
        )
    save_samples(folder, samples)


def phonemes(text: str) -> list[str]:
    from piper.phonemize_espeak import EspeakPhonemizer

    return [phoneme for sentence in EspeakPhonemizer().phonemize("en-us", text) for phoneme in sentence]


def piper_inputs(text: str) -> Sample:
    """Both noise scales are 0, so that two runs give the same audio."""
    config = hf_hub_download("rhasspy/piper-voices", PIPER_VOICE + ".json")
    table = json.loads(Path(config).read_text())["phoneme_id_map"]
    ids = []
    for symbol in ["^", *phonemes(text)]:
        ids += table[symbol] + table["_"]
    ids += table["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def minilm(folder: Path) -> None:
    repo = "Xenova/all-MiniLM-L6-v2"
    download(folder, repo, "onnx/model.onnx")
    save_samples(folder, tokenise(repo, ["input_ids", "attention_mask", "token_type_ids"]))


def whisper(folder: Path) -> None:
    """whisper-tiny's encoder, whose activations are large. espeak-ng speaks its two clips."""
    import soundfile
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor, WhisperModel

    repo, samples = "openai/whisper-tiny", []
    for texts in TEXTS:
        subprocess.run(["espeak-ng", "-w", folder / "clip.wav", " ".join(texts)], check=True)
        wave, rate = soundfile.read(folder / "clip.wav")
        features = WhisperFeatureExtractor.from_pretrained(repo)(
            resample_poly(wave, 16_000, rate), sampling_rate=16_000
        )
        samples.append({"input_features": np.asarray(features["input_features"], np.float32)})
    model = WhisperModel.from_pretrained(repo, attn_implementation="eager").encoder
    export(folder, model, samples, ["last_hidden_state"], {0: "batch"})


def resnet50(folder: Path) -> None:
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export(folder, model, photos(224, 224), ["logits"], {0: "batch"})


def gpt2(folder: Path) -> None:
    from transformers import GPT2LMHeadModel

    repo = "openai-community/gpt2"
    samples = tokenise(repo, ["input_ids", "attention_mask"])
    model = GPT2LMHeadModel.from_pretrained(repo, attn_implementation="eager")
    export(folder, model, samples, ["logits"], {0: "batch", 1: "sequence"}, use_cache=False)


def flan_t5_small_encoder(folder: Path, repo: str = "google/flan-t5-small") -> None:
    from transformers import T5EncoderModel

    samples = tokenise(repo, ["input_ids", "attention_mask"], prefix="translate English to German: ")
    model = T5EncoderModel.from_pretrained(repo, attn_implementation="eager")
    export(folder, model, samples, ["last_hidden_state"], {0: "batch", 1: "sequence"})


def flan_t5_base_encoder(folder: Path) -> None:
    flan_t5_small_encoder(folder, "google/flan-t5-base")


def smollm(folder: Path) -> None:
    """A chat model with a KV cache, named as optimum names it. The samples are a prefill and a decode step."""
    import onnxruntime
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32, attn_implementation="eager").eval()
    slots = [f"{layer}.{kind}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]
    pasts, presents = ([f"{stem}.{slot}" for slot in slots] for stem in ("past_key_values", "present"))

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.lm_head = model.model, model.lm_head

        def forward(self, ids: Any, attention_mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache = DynamicCache(config=model.config)
            for layer, keys, values in zip(cache.layers, past[::2], past[1::2]):
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            total, new = attention_mask.shape[1], ids.shape[1]
            causal = torch.arange(total)[None] <= (torch.arange(new) + total - new)[:, None]
            seen = causal[None, None] & (attention_mask[:, None, None, :] > 0)
            mask = torch.where(seen, torch.tensor(0.0), torch.tensor(torch.finfo(torch.float32).min))
            hidden = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)[0]
            return self.lm_head(hidden), *(kept for layer in cache.layers for kept in (layer.keys, layer.values))

    axes = {name: {0: "batch", 1: "new"} for name in ("input_ids", "position_ids", "logits")}
    axes |= {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in pasts} | {name: {0: "batch", 2: "total"} for name in presents}
    example = torch.ones(1, 3).long(), torch.ones(1, 5).long(), torch.arange(2, 5)[None]
    with torch.no_grad():
        torch.onnx.export(
            Step(),
            (*example, *(torch.zeros(1, 3, 2, 64) for _ in slots)),
            str(folder / "model.onnx"),
            input_names=["input_ids", "attention_mask", "position_ids", *pasts],
            output_names=["logits", *presents],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )

    def step(ids: np.ndarray, cache: list[np.ndarray]) -> Sample:
        past = cache[0].shape[2]
        total = past + ids.shape[1]
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        return feeds | {"position_ids": np.arange(past, total)[None]} | dict(zip(pasts, cache))

    tokenizer, empty = AutoTokenizer.from_pretrained(repo), [np.zeros((1, 3, 0, 64), np.float32)] * len(slots)
    first, second = (step(tokenizer(texts[0], return_tensors="np").input_ids, empty) for texts in TEXTS)
    logits, *cache = onnxruntime.InferenceSession(folder / "model.onnx").run(None, second)
    save_samples(folder, [first, step(logits[:, -1:].argmax(-1), cache)])


def piper(folder: Path) -> None:
    download(folder, "rhasspy/piper-voices", PIPER_VOICE)
    save_samples(folder, [piper_inputs(texts[0]) for texts in TEXTS])


def kokoro(folder: Path) -> None:
    """Its voices are files of their own, so the style vector here is made up. That is enough for timing a search."""
    repo = "onnx-community/Kokoro-82M-v1.0-ONNX"
    download(folder, repo, "onnx/model.onnx")
    table = json.loads(Path(hf_hub_download(repo, "tokenizer.json")).read_text())["model"]["vocab"]
    voice = {"style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype("f"), "speed": np.ones(1, "f")}
    spoken = ([table[symbol] for symbol in phonemes(texts[-1]) if symbol in table] for texts in TEXTS)
    save_samples(folder, [{"input_ids": np.array([[0, *ids, 0]], np.int64), **voice} for ids in spoken])


def dinov2(folder: Path, retrained: bool = False) -> None:
    """From torch's default exporter, which numbers the nodes and keeps their scopes in metadata."""
    import torch
    from transformers import AutoModel

    model, samples = AutoModel.from_pretrained("facebook/dinov2-small").eval(), photos(112, 112)
    if retrained:
        torch.manual_seed(0)
        with torch.no_grad():
            for weight in model.parameters():
                weight.mul_(1 + 0.01 * torch.randn_like(weight))
        model.register_forward_pre_hook(lambda _, given: (given[0].clamp(-10, 10) * 1.001 + 0.001,))
    example = (torch.from_numpy(samples[0]["pixel_values"]),)
    names = {"input_names": ["pixel_values"], "output_names": ["last_hidden_state", "pooler_output"]}
    torch.onnx.export(model, example, folder / "model.onnx", verbose=False, **names)
    save_samples(folder, samples)


def dinov2_retrained(folder: Path) -> None:
    """Other weights, and three more ops in front, which shifts the exporter's numbers."""
    dinov2(folder, retrained=True)


FOR_PEERS: tuple[Callable[[Path], None], ...] = (minilm, resnet50, gpt2, flan_t5_small_encoder, piper)
OTHERS = flan_t5_base_encoder, smollm, dinov2, dinov2_retrained, kokoro, whisper
MODELS: dict[str, Callable[..., None]] = {build.__name__: build for build in (*FOR_PEERS, *OTHERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    for name in arguments.names or MODELS:
        folder = arguments.output / name
        folder.mkdir(parents=True, exist_ok=True)
        MODELS[name](folder)
        print(f"{name}: {(folder / 'model.onnx').stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
