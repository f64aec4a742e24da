"""Convert one model with a peer, in that peer's environment. Every peer keeps the inputs and outputs in fp32."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import onnx


def with_onnxruntime(source: str, target: str, inputs: str | None) -> None:
    """Given a path, float16.py needs a third less memory. It leaves Casts out of order, and OnnxModel sorts them."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    OnnxModel(convert_float_to_float16(source, keep_io_types=True)).save_model_to_file(target)


def with_optimizer(source: str, target: str, inputs: str | None, *, fp32: bool = False) -> None:
    """onnxruntime's transformer optimizer, with its fusions only. It must be told the nearest architecture."""
    from onnxruntime.transformers.optimizer import optimize_model

    architectures = {"minilm": "bert", "gpt2": "gpt2", "flan_t5_small_encoder": "t5", "smollm": "gpt2", "dinov2": "vit"}
    model = optimize_model(source, architectures[Path(source).parent.name], opt_level=0)
    if not fp32:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(target)


def with_onnxconverter_common(source: str, target: str, inputs: str | None) -> None:
    from onnxconverter_common.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def with_autocast(source: str, target: str, inputs: str | None) -> None:
    """Without calibration data, AutoCast makes random inputs of its own."""
    from modelopt.onnx.autocast import convert_to_mixed_precision
    from modelopt.onnx.utils import save_onnx

    model = convert_to_mixed_precision(source, low_precision_type="fp16", keep_io_types=True, calibration_data=inputs)
    save_onnx(model, target)


PEERS: dict[str, Callable[[str, str, str | None], None]] = {
    "onnxruntime": with_onnxruntime,
    "onnxconverter-common": with_onnxconverter_common,
    "autocast": with_autocast,
    "optimizer": with_optimizer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("source")
    parser.add_argument("-o", dest="target", required=True)
    parser.add_argument("--inputs", help="calibration data, for a peer that takes it")
    parser.add_argument("--fp32", action="store_true", help="for the optimizer: fuse, and do not convert")
    arguments = parser.parse_args()
    convert = functools.partial(with_optimizer, fp32=True) if arguments.fp32 else PEERS[arguments.peer]
    convert(arguments.source, arguments.target, arguments.inputs)


if __name__ == "__main__":
    main()
