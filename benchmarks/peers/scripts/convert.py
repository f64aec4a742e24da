"""Convert one model with a peer, in that peer's environment. Every peer keeps the inputs and outputs in fp32."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx


def with_onnxruntime(source: str, target: str, inputs: str | None) -> None:
    """Given a path, float16.py needs a third less memory. It leaves Casts out of order, and OnnxModel sorts them."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    OnnxModel(convert_float_to_float16(source, keep_io_types=True)).save_model_to_file(target)


def _optimised(source: str) -> Any:
    """The model after onnxruntime's transformer optimizer, with its fusions only. It must be told the architecture."""
    from onnxruntime.transformers.optimizer import optimize_model

    architecture = {"minilm": "bert", "gpt2": "gpt2", "flan_t5_small_encoder": "t5"}[Path(source).parent.name]
    return optimize_model(source, architecture, opt_level=0)


def with_optimizer(source: str, target: str, inputs: str | None) -> None:
    model = _optimised(source)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(target)


def with_optimizer_then_halfwise(source: str, target: str, inputs: str | None, halfwise: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fused = f"{folder}/fused.onnx"
        _optimised(source).save_model_to_file(fused)
        subprocess.run(
            [halfwise, "convert", fused, "-o", target, *(["--inputs", inputs] if inputs else [])], check=True
        )


def with_onnxconverter_common(source: str, target: str, inputs: str | None) -> None:
    from onnxconverter_common.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def with_autocast(source: str, target: str, inputs: str | None) -> None:
    """Without calibration data, AutoCast makes random inputs of its own."""
    from modelopt.onnx.autocast import convert_to_mixed_precision
    from modelopt.onnx.utils import save_onnx

    model = convert_to_mixed_precision(source, low_precision_type="fp16", keep_io_types=True, calibration_data=inputs)
    save_onnx(model, target)


PEERS = {
    "onnxruntime": with_onnxruntime,
    "onnxconverter-common": with_onnxconverter_common,
    "autocast": with_autocast,
    "optimizer": with_optimizer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=[*PEERS, "optimizer+halfwise"])
    parser.add_argument("source")
    parser.add_argument("-o", dest="target", required=True)
    parser.add_argument("--inputs", help="calibration data, for a peer that takes it")
    parser.add_argument("--halfwise", help="its command, for a peer that it follows")
    arguments = parser.parse_args()
    if arguments.peer in PEERS:
        PEERS[arguments.peer](arguments.source, arguments.target, arguments.inputs)
    else:
        with_optimizer_then_halfwise(arguments.source, arguments.target, arguments.inputs, arguments.halfwise)


if __name__ == "__main__":
    main()
