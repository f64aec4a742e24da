"""onnxruntime's CUDA provider. tests/targets/test_cuda.py checks these facts against the real provider."""

from onnx import NodeProto, TensorProto

from ..model.walk import attribute
from . import intermediates
from .kernels import Registry
from .op_table import GROUPS
from .target import WRITTEN, Target

_ALL, _NOT_BF16 = ("fp32", "fp16", "bf16"), ("fp32", "fp16")
_CUDNN_ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"], "RNN": [b"tanh"]}


def _declines(node: NodeProto) -> str | None:
    if node.op_type in _CUDNN_ACTIVATIONS:
        return _declines_recurrence(node)
    if node.op_type == "ConvTranspose":
        pads = attribute(node, "pads", [])
        if pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
            return "asymmetric pads"
        return "auto_pad" if attribute(node, "auto_pad", b"").startswith(b"SAME") else None
    if node.op_type in ("ArgMax", "ArgMin"):
        return "select_last_index" if attribute(node, "select_last_index") else None
    return "strings" if node.op_type == "Cast" and attribute(node, "to") == TensorProto.STRING else None


def _declines_recurrence(node: NodeProto) -> str | None:
    """cuDNN implements only the standard RNN, GRU and LSTM cells."""
    for name in ("clip", "activation_alpha", "activation_beta"):
        if attribute(node, name) is not None:
            return name
    activations = [name.lower() for name in attribute(node, "activations", [])]
    if activations != (_CUDNN_ACTIVATIONS[node.op_type] * 2)[: len(activations)]:
        return "these activations"
    if node.op_type == "GRU" and attribute(node, "linear_before_reset") != 1:
        return "linear_before_reset=0"
    if attribute(node, "input_forget"):
        return "input_forget"
    return "peepholes" if any(node.input[7:]) else None


CUDA = Target(
    name="cuda",
    label="CUDA",
    kernels=Registry("cuda_kernels.json"),
    declines=_declines,
    groups=GROUPS,
    fusions={
        "LayerNormalization": _ALL,
        "SimplifiedLayerNormalization": _ALL,
        "Gelu": _NOT_BF16,
        "BiasGelu": _ALL,  # From an Add and a Gelu node.
        "FastGelu": _NOT_BF16,
        "SiLU": _ALL,
        "QuickGelu": _NOT_BF16,
        "Gemm": _ALL,
        "FusedMatMul": _ALL,
        "BiasSoftmax": _NOT_BF16,
        WRITTEN: _ALL,
    },
    mixed_fusions={"SimplifiedLayerNormalization": ("fp16",)},
    no_cast_before=frozenset({"FastGelu"}),
    # A GPU of the T4's or the A10's class: 5 microseconds a launch, at 300 GB a second.
    launch_bytes=1.5e6,
    fp32_operations=30,
    low_operations=150,
    # Read from onnxruntime's source, since the tests' stub CUDA libraries compute nothing. The attention kernel depends
    # on the GPU, and the unfused one stores its scores in the low type. The norms compute their squares in fp32 only in
    # releases from mid-2026 on.
    intermediates={
        **dict.fromkeys((intermediates.ATTENTION, intermediates.MULTI_HEAD), ("scores",)),
        intermediates.PROJECTING_ATTENTION: ("projections", "scores"),
        **dict.fromkeys((*intermediates.SKIP_NORMS, intermediates.EMBEDDING_NORM), ("sum", "squares")),
        **dict.fromkeys(intermediates.RECURRENCES, ("state",)),
    },
)
