"""TensorRT with strongly typed networks. Op support is from NVIDIA's operator table for TensorRT 11.0.

That is docs/operators.md in github.com/onnx/onnx-tensorrt. None of this has been tested against a real engine.
"""

from dataclasses import replace

from onnx import NodeProto

from ..model.schemas import Schema
from ..model.walk import attribute
from .cuda import CUDA
from .kernels import IOTypes, Placement
from .op_table import GROUPS, PRODUCTS, REDUCTIONS, ops

OPSETS = range(9, 25)
_HALF = "float float16"
_FLOATS = f"{_HALF} bfloat16"
_NUMBERS = f"{_FLOATS} int32 int64"
# Supported data types → ops. An op that is not listed is not supported.
_TABLE = {
    "float": "STFT",
    _HALF: """BlackmanWindow DeformConv GridSample HammingWindow HannWindow Mish NonMaxSuppression NonZero RoiAlign""",
    _FLOATS: """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Clip Conv
        ConvTranspose Cos Cosh CumSum Dropout Einsum Elu Erf Exp Floor Gemm GlobalAveragePool GlobalLpPool
        GlobalMaxPool GroupNormalization GRU HardSigmoid HardSwish Hardmax ImageScaler InstanceNormalization IsInf
        LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool LRN LSTM MatMul MaxPool
        MeanVarianceNormalization ParametricSoftplus PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike Reciprocal Resize RMSNormalization RNN RotaryEmbedding Round ScaledTanh Scan Selu Sigmoid
        Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Upsample""",
    f"{_FLOATS} int32": "TensorScatter",
    _NUMBERS: """Abs Add ArgMax ArgMin DepthToSpace Div Equal Gelu Greater GreaterOrEqual IsNaN Less LessOrEqual Max
        Mean Min Mod Mul Neg Pad Pow Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
        ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Scatter ScatterElements ScatterND Shrink Sign
        SpaceToDepth Sub Sum TopK""",
    f"{_NUMBERS} bool": """Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND
        Identity If Loop OneHot Reshape ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze
        Where""",
    f"{_NUMBERS} bool uint8": "Cast CastLike",
    "bool": "And Not Or Xor",
    "int8 int4 float8e4m3fn float4e2m1": "DequantizeLinear",
}
TYPES = {op: frozenset(types.split()) for types, listed in _TABLE.items() for op in ops(listed)}
# Ops whose output gives their data type, because their first input is a shape, an index or a condition.
_BY_RESULT = ops(
    """BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow HannWindow If Loop OneHot RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Scan Where"""
)
_ON_BOTH_SIDES = ("Cast", "CastLike")
_RESIZE_GRIDS = (b"half_pixel", b"pytorch_half_pixel", b"tf_half_pixel_for_nn", b"asymmetric", b"align_corners")
# By op, the attributes that must have one of these values if they are given.
_ATTRIBUTES: dict[str, dict[str, tuple[object, ...]]] = {
    "Attention": {"softcap": (0.0,), "qk_matmul_output_mode": (0,)},
    "LSTM": {"input_forget": (0,), "layout": (0,)},
    "Resize": {
        "mode": (b"nearest", b"linear"),
        "coordinate_transformation_mode": _RESIZE_GRIDS,
        "antialias": (0,),
        "keep_aspect_ratio_policy": (b"stretch",),
    },
    "ScatterND": {"reduction": (b"none",)},
    "TopK": {"sorted": (1,)},
}


class _OperatorTable:
    def placement(self, op: str, schema: Schema, inputs: IOTypes, outputs: IOTypes, declined: bool) -> Placement:
        """onnxruntime runs the nodes that TensorRT does not support on its other providers."""
        if op in TYPES and not declined and not refused_type(op, inputs, outputs):
            return "gpu"
        assert CUDA.kernels
        return "nowhere" if CUDA.kernels.placement(op, schema, inputs, outputs, False) == "nowhere" else "cpu"


def refused_type(op: str, inputs: IOTypes, outputs: IOTypes) -> str | None:
    """The element type, if any, that TensorRT does not support for this op. It accepts double, computed as fp32."""
    data = outputs if op in _BY_RESULT else [*inputs[:1], *outputs] if op in _ON_BOTH_SIDES else inputs[:1]
    elements = (name.removeprefix("tensor(").removesuffix(")") for name in data if name and op in TYPES)
    # The table's note on quantised types: a constant may have one, for DequantizeLinear to read.
    known = TYPES.get(op, frozenset()) | (TYPES["DequantizeLinear"] if op == "Constant" else frozenset())
    return next((element for element in elements if element.replace("double", "float") not in known), None)


def _declines(node: NodeProto) -> str | None:
    for name, allowed in _ATTRIBUTES.get(node.op_type, {}).items():
        if (value := attribute(node, name, allowed[0])) not in allowed:
            return f"{name}={value.decode(errors='replace') if isinstance(value, bytes) else value}"
    if node.op_type in ("AveragePool", "LpPool", "MaxPool") and set(attribute(node, "dilations", ())) - {1}:
        return "dilations"
    if node.op_type in ("Attention", "LayerNormalization", "MaxPool") and any(node.output[1:]):
        return "a second output"
    if node.op_type == "Attention" and any(node.input[4:]):
        return "a cache"
    if node.op_type in ("GRU", "LSTM", "RNN") and attribute(node, "direction") == b"bidirectional":
        activations = attribute(node, "activations", [])
        if activations[: len(activations) // 2] != activations[len(activations) // 2 :]:
            return "other activations in each direction"
    return None


TENSORRT = replace(
    CUDA,
    name="tensorrt",
    accuracy_level=None,
    label="TensorRT",
    kernels=_OperatorTable(),
    declines=_declines,
    groups=(*GROUPS, ("always", "is compute-bound, so it gains the most", PRODUCTS)),
    # TensorRT fuses adjacent nodes of one type whatever their pattern, but only the known patterns are counted.
    fusions=dict.fromkeys(CUDA.fusions, ("fp32", "fp16", "bf16")),
    mixed_fusions={},
    fuses_itself=True,
    no_cast_before=frozenset(),
    low_sums=REDUCTIONS,  # An engine may accumulate in the layer's own type.
    caveat="Emulation sums in fp32. TensorRT chooses its kernels by their speed, and may sum in the low type.",
)
