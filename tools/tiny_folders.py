"""Writes tests/tiny_folders: tiny models with random weights, each a folder as optimum exports it.

    python tools/tiny_folders.py

Needs torch, transformers below 4.58, optimum-onnx and accelerate.
"""

import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import onnx
import tokenizers
import torch
import transformers as hf
from optimum.exporters.onnx import main_export

FOLDER = Path(__file__).parents[1] / "tests" / "tiny_folders"
SPECIAL = ["<pad>", "</s>", "<unk>", "<start>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
TOKENS = [*SPECIAL, *string.ascii_lowercase, *string.digits, *" .,:;!?'-()[]{}+*/=<"]
IDS: dict[str, Any] = {"vocab_size": len(TOKENS), "pad_token_id": 0, "eos_token_id": 1}
TEXT: dict[str, Any] = IDS | {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"intermediate_size": 48, "max_position_embeddings": 256}
T5: dict[str, Any] = {"d_model": 32, "num_layers": 1, "num_heads": 2, "d_kv": 16, "d_ff": 48}
WHISPER: dict[str, Any] = {"d_model": 32, "num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 160}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
WHISPER_RULES: dict[str, Any] = {
    "forced_decoder_ids": [[1, None], [2, 6]],
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 4, "<|de|>": 5},
    "task_to_id": {"transcribe": 6},
    "no_timestamps_token_id": 7,
    "suppress_tokens": [0, 2, 3, 4, 5, 6, 7, *range(34, 44)],
    "begin_suppress_tokens": [1, 44],
    "max_length": 24,
}
MODELS: dict[str, tuple[Any, Any, str]] = {
    "t5": (
        hf.AutoModelForSeq2SeqLM,
        hf.T5Config(**T5, **IDS, feed_forward_proj="gated-gelu", decoder_start_token_id=0, tie_word_embeddings=False),
        "text2text-generation-with-past",
    ),
    "whisper": (
        hf.AutoModelForSpeechSeq2Seq,
        hf.WhisperConfig(**WHISPER, **IDS, bos_token_id=1, decoder_start_token_id=3, begin_suppress_tokens=None),
        "automatic-speech-recognition-with-past",
    ),
    "llama": (hf.AutoModelForCausalLM, hf.LlamaConfig(**TEXT, bos_token_id=3), "text-generation-with-past"),
    "bert": (hf.AutoModelForSequenceClassification, hf.DistilBertConfig(**TEXT, hidden_dim=48), "text-classification"),
}


def letter_tokenizer() -> Any:
    """One token for each character."""
    made = tokenizers.Tokenizer(
        tokenizers.models.BPE({one: at for at, one in enumerate(TOKENS)}, [], unk_token="<unk>")
    )
    made.normalizer, made.decoder = tokenizers.normalizers.Lowercase(), tokenizers.decoders.Fuse()
    named = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "additional_special_tokens": SPECIAL[3:]}
    inputs = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=made, model_max_length=128, model_input_names=inputs, **named)


def export(name: str, scratch: Path) -> None:
    maker, config, task = MODELS[name]
    torch.manual_seed(0)
    model = maker.from_config(config).eval()
    for weight in model.parameters():  # Large enough for the text to depend on the input.
        weight.data += torch.randn_like(weight) * (0.05 if name == "t5" else 0.25)
    if model.can_generate():
        model.generation_config.update(max_length=24, _from_model_config=False)
    if name == "whisper":
        vars(model.generation_config).update(WHISPER_RULES)
        hf.WhisperFeatureExtractor(feature_size=16, chunk_length=1).save_pretrained(scratch)
    model.save_pretrained(scratch)
    main_export(str(scratch), FOLDER / name, task=task, library_name="transformers", nb_max_frames=100, feature_size=16)
    letter_tokenizer().save_pretrained(FOLDER / name)
    for file in (FOLDER / name).glob("*.onnx"):
        proto = onnx.load(file)
        proto.graph.ClearField("value_info")
        onnx.save(proto, file)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            export(name, Path(scratch))
