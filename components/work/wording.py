"""The library's messages, with the workbench's controls where the command line has options."""

import core
from core import internal

from .files.sources import as_named

_CONTROLS = {
    "inputs": "the Inputs page",
    "shapes": "the shapes on the Inputs page",
    "ranges": "the ranges there",
    "opset": "opset {value} (in Settings)",
    "device": "the device {value} (in Settings)",
    "io": "low I/O",
    "weights": "low weights (in Settings)",
    "freeze": "'Freeze weights' (in Settings)",
    "fuse": "'Fuse'",
    "never": "Never",
    "max-error": "{value} (in Settings)",
    "dtype": "the low type in Settings",
    "plan": "the plan",
    "replace": "'Replace existing files'",
    "mixed": "'Check a conversion' on the Open page",
    "transfer": "a transfer",
    "processor": "'Processor' on the Inputs page",
    "layout": "the layout there",
    "mean": "a mean",
    "std": "a deviation",
    "sample-rate": "the sample rate",
    "labels": "the labels on the Inputs page",
    "column": "'Columns' on the Inputs page",
    "label-column": "'Columns' on the Inputs page",
    "generate": "'Tokens to generate'",
    "memory": "memory limit (in Settings)",
    "jobs": "'Local workers'",
    "cluster": "'Dask cluster' (in Settings)",
    "unchecked": "'Export anyway'",
    "save-plan": "the Export page",
}

_FURTHER_REMEDIES = {
    "windows_path": " For a file on your own computer, use Upload, or Download on the Export page.",
}


def place_of(comparison: core.Comparison) -> str:
    """Where a run was, as in "on CUDA" or "by emulation"."""
    if comparison.emulated:
        return "on the CPU" if comparison.target == "cpu" else "by emulation"
    return f"on {'software ' * comparison.software}{internal.TARGET_LABELS[comparison.device]}"


def fusing_gain(found: core.Fusions) -> str:
    """What fusing would save, and what the file would then need."""
    saving = f" gives an estimated {found.saving}" if found.saving else " leaves fewer nodes to run"
    return f"Fusing {found.counts}{saving}. The file then needs {found.needs}."


def _control(option: core.Option) -> str:
    if option.name in ("opset", "device", "target") and option.value is None:
        return f"{option.name} (in Settings)"
    return _CONTROLS.get(option.name, option.name).format(value=option.value)


def in_app(message: str | core.HalfwiseError) -> str:
    text = message.message if isinstance(message, core.HalfwiseError) else message
    if isinstance(text, core.Diagnostic):
        text = text.worded(_control) + _FURTHER_REMEDIES.get(text.code, "")
    return as_named(text)
