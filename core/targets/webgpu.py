"""onnxruntime's WebGPU provider. tests/runtime/test_webgpu.py checks these facts against the real provider."""

from dataclasses import replace

from onnx import NodeProto

from ..model.walk import attribute
from . import intermediates
from .cuda import CUDA
from .kernels import Registry
from .op_table import GROUPS, PRODUCTS, REDUCTIONS, ops

_BOTH = ("fp32", "fp16")
_PRODUCTS = ops("MatMul Gemm Einsum Conv ConvTranspose", "Attention FusedConv FusedMatMul")


def _declines(node: NodeProto) -> str | None:
    if (node.domain, node.op_type) == ("com.microsoft", "Attention"):
        if any(node.input[3:4]):
            return "mask_index"
        if any(node.input[4:5]) or any(node.output[1:]) or attribute(node, "past_present_share_buffer"):
            return "a cache"
    return None


WEBGPU = replace(
    CUDA,
    name="webgpu",
    label="WebGPU",
    kernels=Registry("webgpu_kernels.json"),
    declines=_declines,
    groups=(
        *GROUPS,
        ("always", "is compute-bound, so it gains the most", PRODUCTS),
        ("never", "sums many values, and WebGPU stores that sum in fp16", REDUCTIONS | {"LogSoftmax"}),
    ),
    fusions=dict.fromkeys(CUDA.fusions, _BOTH)
    | dict.fromkeys(("SimplifiedLayerNormalization", "FusedMatMul", "BiasSoftmax"), ()),
    no_neighbours=frozenset({"SiLU"}),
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
    # docs/benchmarks.md has the errors that were measured at each length.
    longest_sums=dict.fromkeys(_PRODUCTS, 2048) | {"Softmax": 16384, "AveragePool": 256, "GlobalAveragePool": 256},
    blur_small_values=ops("Tanh Erf Elu Selu"),
    keeps_subnormals=False,
    caveat="Emulation is too hopeful for WebGPU, whose kernels sum in fp16: its error is often several times this.",
)
