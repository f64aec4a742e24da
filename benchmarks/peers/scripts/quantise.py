"""Quantise one model with onnxruntime's MatMulNBits quantiser, in that peer's environment.

It gets Halfwise's block size and accuracy level, and zero points. It quantises tables only to 4 bits, from opset 21 on.
"""

import sys

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer


def main(source: str, target: str, bits: int) -> None:
    model, ops = onnx.load(source), ("MatMul", "Gather") if bits == 4 else ("MatMul",)
    if "Gather" in ops:
        model = onnx.version_converter.convert_version(model, 21)
        model.ir_version = max(model.ir_version, 10)
        del model.graph.value_info[:]
    config = DefaultWeightOnlyQuantConfig(block_size=32, accuracy_level=4, bits=bits, op_types_to_quantize=ops)
    quantiser = MatMulNBitsQuantizer(model, bits=bits, algo_config=config)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
