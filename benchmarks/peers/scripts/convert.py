"""Convert one model with a peer, in that peer's environment. Every peer keeps the inputs and outputs in fp32."""

import argparse

import onnx


def with_onnxruntime(source: str, target: str, inputs: str | None) -> None:
    """Given a path, float16.py needs a third less memory. It leaves Casts out of order, and OnnxModel sorts them."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    OnnxModel(convert_float_to_float16(source, keep_io_types=True)).save_model_to_file(target)


def with_onnxconverter_common(source: str, target: str, inputs: str | None) -> None:
    from onnxconverter_common.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def with_autocast(source: str, target: str, inputs: str | None) -> None:
    """Without calibration data, AutoCast makes random inputs of its own."""
    from modelopt.onnx.autocast import convert_to_mixed_precision
    from modelopt.onnx.utils import save_onnx

    model = convert_to_mixed_precision(source, low_precision_type="fp16", keep_io_types=True, calibration_data=inputs)
    save_onnx(model, target)


PEERS = {"onnxruntime": with_onnxruntime, "onnxconverter-common": with_onnxconverter_common, "autocast": with_autocast}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("source")
    parser.add_argument("-o", dest="target", required=True)
    parser.add_argument("--inputs", help="calibration data, for a peer that takes it")
    arguments = parser.parse_args()
    PEERS[arguments.peer](arguments.source, arguments.target, arguments.inputs)


if __name__ == "__main__":
    main()
