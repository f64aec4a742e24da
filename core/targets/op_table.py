"""Each op's default colour, and the families of ops that guards and repairs refer to.

Every Cast is a pass over memory on a GPU, so `never` is kept for ops that are unsafe in a low type. Ops that accumulate
in fp32 and have bounded outputs, such as Softmax and LayerNormalization, are `follow`.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, get_args

Colour = Literal["always", "follow", "never"]
COLOURS: tuple[Colour, ...] = get_args(Colour)
OpGroup = tuple[Colour, str, frozenset[str]]  # A colour, the reason for it, and the ops that have it.


def ops(onnx: str, microsoft: str = "") -> frozenset[str]:
    return frozenset(onnx.split()) | {f"com.microsoft.{name}" for name in microsoft.split()}


PRODUCTS = ops(
    "MatMul Gemm Conv ConvTranspose DeformConv Einsum LSTM GRU RNN Attention GroupedMatMul",
    """FusedMatMul FusedGemm FusedConv NhwcConv TransposeMatMul GemmFastGelu MatMulNBits MatMulBnb4 MoE Attention
    MultiHeadAttention GroupQueryAttention PackedAttention PackedMultiHeadAttention LongformerAttention
    DecoderAttention DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention SparseAttention PagedAttention""",
)
FUSED = ops(
    "",
    """Gelu BiasGelu FastGelu QuickGelu BiasSplitGelu SkipLayerNormalization SkipSimplifiedLayerNormalization
    EmbedLayerNormalization GroupNorm SkipGroupNorm""",
)
# The same elements in another order.
RESHAPES = ops("Identity Reshape Flatten Squeeze Unsqueeze Transpose DepthToSpace SpaceToDepth ReverseSequence")
LOOKUPS = ops("Gather GatherElements GatherND", "GatherBlockQuantized")
SELECTS = LOOKUPS | ops("Slice Compress CenterCropPad")
MOVES = RESHAPES | SELECTS | ops("Concat Split Expand Tile Pad Trilu Where Dropout Cast CastLike TensorScatter")
# Read a tensor's shape or type, never its values: op → the input's position.
SHAPE_READERS = {"Shape": 0, "Size": 0, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0, "CastLike": 1}
NORMS = ops(
    """Softmax BatchNormalization InstanceNormalization LayerNormalization GroupNormalization RMSNormalization
    SimplifiedLayerNormalization""",
    "BiasSoftmax",
)
# The output's magnitude does not grow with the input's.
BOUNDED = NORMS | ops("Sigmoid HardSigmoid Tanh Softsign Erf Sign Sin Cos Atan Hardmax")
SATURATING = ops("Softmax Sigmoid Tanh Softsign Erf", "BiasSoftmax")  # Many inputs give nearly the same result.
CENTRING = ops("BatchNormalization InstanceNormalization LayerNormalization GroupNormalization")
ELEMENTWISE = ops(
    """Add Sub Mul Div Sum Mean Min Max Clip Abs Neg Sqrt Floor Ceil Round Relu LeakyRelu PRelu Elu Selu Celu Gelu
    GeGLU SwiGLU Swish HardSwish ThresholdedRelu Shrink RotaryEmbedding""",
    "BiasAdd BiasDropout RotaryEmbedding GemmaRotaryEmbedding RemovePadding RestorePadding",
)
POOLS = ops(
    """MaxPool AveragePool GlobalMaxPool GlobalAveragePool MaxUnpool ReduceMax ReduceMin Resize Upsample Col2Im
    Scatter ScatterElements ScatterND"""
)
RANDOM = ops("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")
RANKINGS = ops("ArgMax ArgMin TopK")
COMPARISONS = RANKINGS | ops("Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN NonZero")
_STEEP = ops(
    "Exp Expm1 Pow Reciprocal Log Log1p LogSoftmax Softplus Mish Sinh Cosh Tan Asin Acos Asinh Acosh Atanh Mod Det"
)
REDUCTIONS = ops(
    """ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp CumSum CumProd
    LogCumSumExp LpNormalization LpPool GlobalLpPool LRN MeanVarianceNormalization DFT STFT NegativeLogLikelihoodLoss
    SoftmaxCrossEntropyLoss"""
)
# `never` only while their ranges are unknown, so the search may lower them once those are measured. ReduceMean is the
# only reduction here, since a sum grows with its input's length and the samples may all be short.
SAFE_WITH_DATA = _STEEP | {"ReduceMean"}
# `never` ops that compute in fp32 internally and do not amplify error. Between low nodes, fp32 only adds two Casts.
TAME = ops("ReduceMean ReduceSum Softplus Mish LogSoftmax")
# `follow` ops that are sensitive to rounding of their input, so they are never lowered just to save a Cast.
DELICATE = COMPARISONS | ops("Sin Cos Floor Ceil Round Sign")

GROUPS: tuple[OpGroup, ...] = (
    ("always", "is compute-bound and accumulates in fp32, so it gains the most", PRODUCTS),
    ("always", "is a fused kernel made for the low types", FUSED),
    ("follow", "only moves data", MOVES),
    ("follow", "is safe in the type that it is given", ELEMENTWISE | BOUNDED | POOLS | COMPARISONS),
    ("follow", "does no arithmetic of its own", ops("Shape Size If Constant ConstantOfShape EyeLike OneHot")),
    ("never", "can turn moderate values into huge or tiny ones", _STEEP),
    ("never", "sums or multiplies many values, which can overflow or lose the small ones", REDUCTIONS),
    ("never", "carries state whose rounding would build up with each iteration", ops("Loop Scan")),
    (
        "never",
        "works with positions, which need more digits than a low type has",
        ops(
            """Range RoiAlign MaxRoiPool GridSample AffineGrid NonMaxSuppression Unique HannWindow HammingWindow
            BlackmanWindow MelWeightMatrix"""
        ),
    ),
    ("never", "would draw other numbers in another type", RANDOM),
    (
        "never",
        "belongs to a quantisation that was calibrated in fp32",
        ops("QuantizeLinear DequantizeLinear DynamicQuantizeLinear", "QuantizeLinear DequantizeLinear"),
    ),
)

OP_TABLE: Mapping[str, Colour] = MappingProxyType({op: colour for colour, _, listed in GROUPS for op in sorted(listed)})
