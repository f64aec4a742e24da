"""The library's messages, with the workbench's controls where the command line has options."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

import core
from core import internal

from .files.sources import as_named, is_upload

_CONTROLS = {
    "inputs": "the Inputs page",
    "shapes": "the shapes on the Inputs page",
    "ranges": "the ranges there",
    "opset": "opset {value} (in Settings)",
    "device": "the device {value} (in Settings)",
    "io": "low I/O",
    "weights": "{value} weights (in Settings)",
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
    "for": "The layout for {value}",
}

_OTHER_LAYOUT = " Or choose the source's layout, on the Export page."
_FURTHER_REMEDIES = {
    "windows_path": " For a file on your own computer, use Upload, or Download on the Export page.",
    "other_target": _OTHER_LAYOUT,
    "low_port": _OTHER_LAYOUT,
}


def place_of(comparison: core.Comparison) -> str:
    """Where a run was, as in "on CUDA" or "by emulation"."""
    if comparison.emulated:
        return "on the CPU" if comparison.target == "cpu" else "by emulation"
    return f"on {'software ' * comparison.software}{internal.TARGET_LABELS[comparison.device]}"


def setting_of(comparison: core.Comparison) -> str:
    """A run's target and where it ran, as in "for CUDA, by emulation"."""
    target = comparison.target and f"for {internal.TARGET_LABELS[comparison.target]}"
    return ", ".join(filter(None, (target, place_of(comparison))))


def short_names(components: Collection[str]) -> dict[str, str]:
    """Each component's name in short: its file's stem, or else its folder's name, if those tell them apart."""
    paths = {name: PurePosixPath(name) for name in components}
    for shortened in (lambda path: path.stem, lambda path: path.parent.name):
        found = {name: shortened(path) for name, path in paths.items()}
        if len({*found.values()} - {""}) == len(found):
            return found
    return {name: name for name in components}


def integer_counts(integers: Mapping[internal.IntType, int]) -> str:
    """How many nodes have weights of each integer type, in little room: "30 int4, 7 int8"."""
    return ", ".join(f"{amount:,} {dtype}" for dtype, amount in sorted(integers.items()))


def narrowed(summary: core.Summary, low: str, computes_low: bool) -> str:
    """What an export has that is narrower than fp32, as it follows "with". `low` names the low types."""
    parts = [f"{core.format_share(summary.compute_low)} of its compute in {low}"] * computes_low
    for dtype, amount in sorted(summary.integers.items()):
        parts.append(f"{dtype} weights in {core.format_count(amount, 'node')}")
    *others, last = parts or [f"its weights in {low}"]
    return " and ".join(filter(None, (", ".join(others), last)))


def narrowest_held(integers: Iterable[str], dtype: str) -> str:
    """The type that names an export. Unlike `Plan.narrowest`, it is never one that the plan merely allows."""
    return min(integers, default=dtype)


def weights_apart(decision: core.Decision) -> str:
    """Such as "int4 weights". Empty where the node's weights have the type that it computes in."""
    return f"{decision.weights} weights" * (decision.weights != decision.precision)


def about_weights(decision: core.Decision) -> str:
    """The type of a node's weights and its reason. Empty where there is nothing to add to its precision."""
    stored = f"Its weights are stored in {decision.weights}"
    stored += "." if decision.integer_type else ", and widened as the model loads."
    return f"{stored * bool(weights_apart(decision))} {in_app(decision.weights_reason)}".strip()


def reasons(decision: core.Decision) -> str:
    """Why it has its precision, after why its weights have their type if integers were asked for."""
    return f"{about_weights(decision) * bool(decision.weights_reason)} {in_app(decision.reason)}".strip()


def fusing_gain(found: core.Fusions) -> str:
    """What fusing would save, and what the file would then need."""
    saving = f" gives an estimated {found.saving}" if found.saving else " leaves fewer nodes to run"
    return f"Fusing {found.counts}{saving}. The file then needs {found.needs}."


def _control(option: core.Option) -> str:
    if option.name in ("opset", "device", "target", "weights") and option.value is None:
        return f"{option.name} (in Settings)"
    if option.name == "io" and "=" in str(option.value):
        return "'A type for each input and output' (in Settings)"
    return _CONTROLS.get(option.name, option.name).format(value=option.value)


def in_app(message: str | core.HalfwiseError) -> str:
    text = message.message if isinstance(message, core.HalfwiseError) else message
    if isinstance(text, core.Diagnostic):
        if text.code == "missing_data" and is_upload(text.arguments["file"]):
            text = core.Diagnostic(text.code, text.cause, "Upload it together with {model}.", **text.arguments)
        text = text.worded(_control) + _FURTHER_REMEDIES.get(text.code, "")
    return as_named(text)
