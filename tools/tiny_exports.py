"""Writes tests/tiny_models: tiny transformers with random weights, as torch's two exporters and optimum spell them.

    python tools/tiny_exports.py

Needs torch, transformers below 4.58, optimum-onnx and onnxscript.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers as hf
from optimum.exporters.onnx import main_export

FOLDER = Path(__file__).parents[1] / "tests" / "tiny_models"
SMALL: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT: dict[str, Any] = SMALL | {"vocab_size": 64, "intermediate_size": 48, "max_position_embeddings": 160}
T5: dict[str, Any] = {"d_model": 32, "num_layers": 2, "num_heads": 2, "d_kv": 8, "d_ff": 48, "vocab_size": 64}
# Each with its attention's implementation, and whether it goes through torch's dynamo exporter.
BY_TORCH: dict[str, tuple[Any, str, bool]] = {
    "bert": (hf.BertConfig(**TEXT), "eager", False),
    "bert_dynamo": (hf.BertConfig(**TEXT), "sdpa", True),
    "llama_dynamo": (hf.LlamaConfig(**TEXT, num_key_value_heads=2, use_cache=False), "sdpa", True),
    "swin_dynamo": (hf.SwinConfig(16, 2, embed_dim=16, depths=[2], num_heads=[2], window_size=4), "eager", True),
    "dinov2_dynamo": (hf.Dinov2Config(**SMALL, image_size=16, patch_size=4, mlp_ratio=2), "sdpa", True),
}
BY_OPTIMUM: dict[str, Any] = {  # All with a KV cache.
    "gpt2": hf.GPT2Config(**SMALL, vocab_size=64, n_positions=160, n_inner=48),
    "llama": hf.LlamaConfig(**TEXT, num_key_value_heads=2),
    "neox": hf.GPTNeoXConfig(**TEXT, rotary_pct=0.5),
    "bloom": hf.BloomConfig(**SMALL, vocab_size=64),
    "opt": hf.OPTConfig(**TEXT, ffn_dim=48, word_embed_proj_dim=32),
    "t5": hf.T5Config(**T5, feed_forward_proj="gated-gelu", decoder_start_token_id=0),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first: Any, second: Any = None) -> Any:
        return self.model(**dict(zip(self.names, (first, second))))[0]


def with_random_weights(maker: Any, config: Any, **options: Any) -> Any:
    """Biases and scales too, which start as zeros and ones."""
    torch.manual_seed(0)
    model = maker.from_config(config, **options).eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * 0.1
    return model


def export_with_torch(config: Any, attention: str, dynamo: bool, path: Path) -> None:
    given = {"input_ids": torch.randint(3, 64, (2, 7)), "attention_mask": torch.tensor([[1] * 7, [1] * 5 + [0] * 2])}
    axes = {0: "batch", 1: "sequence"}
    if hasattr(config, "image_size"):
        given, axes = {"pixel_values": torch.randn(2, 3, 16, 16)}, {0: "batch"}
    model = FirstOutput(with_random_weights(hf.AutoModel, config, attn_implementation=attention), list(given))
    options: dict[str, Any] = {"dynamic_axes": dict.fromkeys([*given, "hidden"], axes), "opset_version": 17}
    if dynamo:
        options = {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in given]}
    with torch.no_grad():
        names = {"input_names": list(given), "output_names": ["hidden"]}
        torch.onnx.export(model.eval(), tuple(given.values()), path, dynamo=dynamo, **names, **options)


def keep(path: Path, name: str) -> None:
    """Without stack traces, which are large and hold paths."""
    model = onnx.load(path)
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    onnx.save(model, FOLDER / f"{name}.onnx")


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for name, (config, attention, dynamo) in BY_TORCH.items():
        with tempfile.TemporaryDirectory() as scratch:
            export_with_torch(config, attention, dynamo, Path(scratch, "model.onnx"))
            keep(Path(scratch, "model.onnx"), name)
    for name, config in BY_OPTIMUM.items():
        maker, task, file = hf.AutoModelForCausalLM, "text-generation-with-past", "model.onnx"
        if config.is_encoder_decoder:
            maker, task, file = hf.AutoModelForSeq2SeqLM, "text2text-generation-with-past", "decoder_model_merged.onnx"
        with tempfile.TemporaryDirectory() as scratch:
            with_random_weights(maker, config).save_pretrained(f"{scratch}/torch")
            main_export(f"{scratch}/torch", f"{scratch}/onnx", task=task, library_name="transformers")
            keep(Path(scratch, "onnx", file), f"{name}_optimum")
