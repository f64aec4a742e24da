"""The trap cases: tiny models, each with one thing that converters get wrong, and one rule for passing."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .judge import Calibration, Conversion, Json, describe_sources, examine
from .processes import run_all
from .tools import Tool, empty_target

CASES = Path(__file__).resolve().parents[2] / "tests" / "cases"
TIMEOUT = 60
TOLERANCE = 0.02
SAFE_WEIGHT = "benign_w"

RULE = (
    "A case passes when the ONNX checker accepts the result, onnxruntime loads it with default optimisation, its "
    f"inputs and outputs are unchanged, the node that reads `{SAFE_WEIGHT}` is low, and in emulation each output's "
    f"largest error is within {TOLERANCE:.0%} of its largest value (integers must match). Structural cases come with "
    "no data; numeric ones come with their inputs, for the tools that take any."
)


@dataclass(frozen=True)
class TrapResult:
    case: str
    kind: str
    tool: str
    problem: str | None
    """The first part of the rule that was broken; None for a pass."""


def run_traps(tools: Sequence[Tool], work: Path) -> list[TrapResult]:
    copy = work / "cases"  # A peer may write temporary files beside its source.
    shutil.rmtree(copy, ignore_errors=True)
    cards = sorted(shutil.copytree(CASES, copy).glob("*/case.json"))
    kinds = {card.with_name("model.onnx"): json.loads(card.read_text(encoding="utf-8"))["kind"] for card in cards}
    originals = describe_sources(list(kinds), TIMEOUT)
    results = []
    for tool in tools:
        found = examine(_convert(tool, kinds, work), "cpu", TIMEOUT)
        for (source, kind), original, evidence in zip(kinds.items(), originals, found):
            results.append(TrapResult(source.parent.name, kind, tool.name, first_problem(original, evidence)))
    return results


def _convert(tool: Tool, kinds: dict[Path, str], work: Path) -> list[Conversion]:
    targets = {source: empty_target(work / "converted" / "traps" / source.parent.name / tool.name) for source in kinds}
    commands = [
        tool.command(source, targets[source], with_data=tool.takes_data and kind == "numeric")
        for source, kind in kinds.items()
    ]
    processes = run_all(tool.python(work), commands, TIMEOUT, tool.imports)
    return [
        Conversion(source, targets[source], source.with_name("inputs.npz"), process.failure)
        for source, process in zip(kinds, processes)
    ]


def first_problem(original: Json, evidence: Calibration) -> str | None:
    if evidence.problem or not evidence.description or not evidence.comparison:
        return evidence.problem
    for side, before in original["interface"].items():
        after = evidence.description["interface"][side]
        if len(before) != len(after) or not all(map(_is_kept, before, after)):
            return f"changes the interface: its {side} differ"
    if not _safe_node_is_low(original, evidence.description):
        return f"lowers too little: the node that reads {SAFE_WEIGHT} stays fp32"
    for name, output in evidence.comparison["outputs"].items():
        if inaccuracy := _inaccuracy(output):
            return f"wrong result: {name} {inaccuracy}"
    return None


def _is_kept(before: Json, after: Json) -> bool:
    """A tool may fill in a size that the source left unknown, but not change one that it states."""
    if (before["name"], before["type"]) != (after["name"], after["type"]):
        return False
    if before["shape"] is None:
        return True
    if after["shape"] is None or len(before["shape"]) != len(after["shape"]):
        return False
    return all(old in (None, new) for old, new in zip(before["shape"], after["shape"]))


def _safe_node_is_low(original: Json, converted: Json) -> bool:
    """Tools rename nodes, or add a prefix or suffix to weights, so either name identifies it."""
    names = {node["name"] for node in original["heavy"] if node["name"] and SAFE_WEIGHT in node["inputs"]}
    return any(
        node["low"] and (node["name"] in names or any(SAFE_WEIGHT in name for name in node["inputs"]))
        for node in converted["heavy"]
    )


def _inaccuracy(output: Json) -> str | None:
    if output["shape_changed"]:
        return "changes shape"
    if output["metric"] == "mismatch_share":
        return f"differs in {output['error']:.0%} of its elements" if output["error"] else None
    if output["non_finite"]:
        return "has NaN or Inf"
    if output["max_abs"] > TOLERANCE * output["reference_peak"]:
        return f"is off by {output['max_abs']:.3g}, where its largest value is {output['reference_peak']:.3g}"
    return None
