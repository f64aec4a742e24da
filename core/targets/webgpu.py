"""onnxruntime's WebGPU provider. tests/runtime/test_webgpu.py checks these facts against the real provider.

Its kernel table comes from loading each op in each type on that provider. The sums are those of plugins 0.4 and 0.5 on
a software adapter. Another GPU, or a browser's onnxruntime-web, may choose other shaders.
"""

from dataclasses import replace

from onnx import NodeProto

from ..model.walk import attribute, op_of
from . import intermediates
from .cuda import CUDA
from .kernels import Registry
from .op_table import GROUPS, PRODUCTS, REDUCTIONS, ops
from .sums import Summation

_BOTH = ("fp32", "fp16")
_PRODUCTS = ops("MatMul Gemm Einsum Conv ConvTranspose", "Attention FusedConv FusedMatMul")
_SUMS = {
    **dict.fromkeys(_PRODUCTS | {"CumSum"}, Summation()),
    **dict.fromkeys(REDUCTIONS - {"CumSum"}, Summation(lanes=64)),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), Summation(lanes=128, least_terms=128)),
    "Softmax": Summation(lanes=256),
    "com.microsoft.MatMulNBits": Summation(at_once=4),
}


def _summation(node: NodeProto) -> Summation | None:
    """A Gemm with transB, and a Conv in three dimensions, take dot products of four terms."""
    is_gemm = node.op_type == "Gemm" and attribute(node, "transB") and not attribute(node, "transA")
    if is_gemm or (node.op_type == "Conv" and len(attribute(node, "kernel_shape", ())) == 3):
        return Summation(at_once=4)
    return _SUMS.get(op_of(node))


def _declines(node: NodeProto) -> str | None:
    if (node.domain, node.op_type) == ("com.microsoft", "Attention"):
        if any(node.input[3:4]):
            return "mask_index"
        if any(node.input[4:5]) or any(node.output[1:]) or attribute(node, "past_present_share_buffer"):
            return "a cache"
    return None


def _fails_low(node: NodeProto) -> str | None:
    if node.op_type == "Resize" and attribute(node, "mode") == b"cubic":
        return "a cubic Resize"
    if node.op_type == "ScatterND" and attribute(node, "reduction", b"none") != b"none":
        return "a ScatterND with a reduction"
    return "ThresholdedRelu" if node.op_type == "ThresholdedRelu" else None


WEBGPU = replace(
    CUDA,
    name="webgpu",
    label="WebGPU",
    kernels=Registry("webgpu_kernels.json"),
    declines=_declines,
    fails_low=_fails_low,
    groups=(
        *GROUPS,
        ("always", "is compute-bound, so it gains the most", PRODUCTS),
        ("never", "sums many values, and WebGPU stores that sum in fp16", REDUCTIONS | {"LogSoftmax"}),
    ),
    fusions=dict.fromkeys(CUDA.fusions, _BOTH)
    | dict.fromkeys(("SimplifiedLayerNormalization", "FusedMatMul", "BiasSoftmax"), ()),
    no_neighbours=frozenset({"SiLU"}),
    never_fused={
        "attention": "WebGPU's fused attentions are wrong by 5% or more on some adapters, in fp32 too",
        "packed QKV": "its Split costs WebGPU about as much as the products that it saves",
        "linear layer": "WebGPU may flush the small weights that a folded scale gives, and its Gemm has a free bias",
    },
    mixed_fusions={},
    # A laptop's GPU: 10 microseconds a dispatch at 100 GB a second, and fp16 at twice the rate of fp32.
    launch_bytes=1e6,
    fp32_operations=30,
    low_operations=60,
    intermediates={
        **dict.fromkeys((intermediates.ATTENTION, intermediates.MULTI_HEAD, intermediates.GROUP_QUERY), ("scores",)),
        intermediates.PROJECTING_ATTENTION: ("projections", "scores"),
        **dict.fromkeys(intermediates.SKIP_NORMS, ("sum",)),
    },
    low_types=("fp16",),
    low_sums=REDUCTIONS | {"LogSoftmax"},
    summation=_summation,
    low_norms=ops(
        "LayerNormalization SimplifiedLayerNormalization RMSNormalization InstanceNormalization",
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    ),
    low_positions=ops("ConvTranspose"),
    blur_small_values=ops("Tanh Erf Elu Selu"),
    keeps_subnormals=False,
)
