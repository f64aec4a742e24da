"""The control for each field of `core.Options`. A new option needs only a control."""

from collections.abc import Callable

from onnx import defs

import core
from core import internal

from . import text, widgets

_KEEP_OR_LOW = {"keep": "keep fp32", "low": "low"}
_WEIGHTS = {"keep": "as computed", "low": "all low", "int8": "int8", "int4": "int4"}


def main(plan: core.Plan, edit: Callable[..., None]) -> None:
    """`edit` takes the changed options as keywords."""
    about = "Where the model will run. Each has its own kernels and guards. For a CPU, only the weights go low."
    widgets.segments("Target", "target", internal.TARGET_LABELS, plan.target, lambda to: edit(target=to), help=about)
    about = "bf16 has fp32's range, so it does not overflow, but it has fewer digits than fp16."
    widgets.segments("Low type", "dtype", ["fp16", "bf16"], plan.dtype, lambda to: edit(dtype=to), help=about)
    _weights(plan, edit)
    fuse(plan, edit, "fuse")


def _weights(plan: core.Plan, edit: Callable[..., None]) -> None:
    """For a CPU, `keep` means the same as `low`, and is left out."""
    choices = {mode: label for mode, label in _WEIGHTS.items() if plan.computes_low or mode != "keep"}
    about = "How weights are stored. “All low” also halves those of fp32 nodes. int8 or int4 quantises the weight "
    about += "matrices, with looser default bounds, and Fix it widens those that harm most."
    shown = plan.weights if plan.weights in choices else "low"
    widgets.segments("Weights", "weights", choices, shown, lambda to: edit(weights=to), help=about)
    if not plan.computes_low and not internal.is_integer(plan.weights):
        words = f"On a CPU, {plan.dtype} weights only make the file smaller. "
        words += "int8 or int4 can also make it faster, which Run measures."
        text.show(text.note("info", words))


def fuse(plan: core.Plan, edit: Callable[..., None], key: str) -> None:
    about = "Writes attention, norms and activations as onnxruntime's fused ops, which take fewer kernels. "
    about += "Only onnxruntime runs such a file."
    widgets.toggle("Fuse", key, plan.fuse, lambda on: edit(fuse=on), help=about)


def advanced(plan: core.Plan, edit: Callable[..., None]) -> None:
    options, source, is_cpu = plan.options, plan.model.opset, not plan.computes_low
    widgets.segments("Inputs and outputs", "io", _KEEP_OR_LOW, options.io, lambda to: edit(io=to, io_by_port=()))
    widgets.toggle(
        "Repairs",
        "repair",
        options.repair == "auto",
        lambda on: edit(repair="auto" if on else "off"),
        help="Rescales what would overflow, saturates a mask's huge sentinel, rewrites norms and splits long sums.",
        disabled=is_cpu,
    )
    if options.freeze or plan.warning("weights_as_inputs"):
        about = "Makes constants of the weights that the model also lists as inputs."
        widgets.toggle("Freeze weights", "freeze", options.freeze, lambda on: edit(freeze=on), help=about)
    if sums := internal.longest_sums(plan):
        about = "This target rounds a running sum after every term. A longer layer is summed in blocks, which is more "
        about += "accurate, and takes two more kernels. Fix it shortens this before it keeps any node in fp32."
        terms = {count: f"{count:,} terms" for count in sums}
        chosen, is_off = options.longest_sum, options.repair == "off"
        widgets.selectbox(
            "Longest sum", "longest_sum", terms, chosen, lambda to: edit(longest_sum=to), help=about, disabled=is_off
        )
    newer = sorted({*range(source + 1, defs.onnx_opset_version() + 1), *filter(None, [options.opset])})
    opsets = {None: f"{source}, as in the model", **{opset: str(opset) for opset in newer}}
    about = "Upgrades the model. bf16 needs opset 13 for MatMul, and 22 for Conv and pooling."
    widgets.selectbox("Opset", "opset", opsets, options.opset, lambda to: edit(opset=to), help=about)
