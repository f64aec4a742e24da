"""Writes a locked plan with one line for each override, node and value, in graph order, so that two plans diff well."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from ...model.graph import Graph
from ...model.model import Model
from ...model.ranges import Ranges
from ...passes.repair import Repair
from ...targets.lowtype import Precision
from ...version import __version__
from ..decide import Decision
from ..headroom import proved_maxima
from ..options import Options
from ..rules import Rules
from .schema import MEASURED, NodeEntry
from .structure import describe


def _measurements(ranges: Ranges) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key, field in MEASURED.items():
        for name, value in getattr(ranges, field).items():
            found.setdefault(name, {})[key] = value
    return found


_text = json.JSONEncoder(ensure_ascii=False).encode


def _block(items: list[Any] | Mapping[str, Any]) -> str:
    """A JSON array or object with one item per line."""
    if isinstance(items, Mapping):
        lines, brackets = [f"{_text(key)}: {_text(value)}" for key, value in items.items()], "{}"
    else:
        lines, brackets = list(map(_text, items)), "[]"
    return brackets[0] + ",".join(f"\n    {line}" for line in lines) + ("\n  " if lines else "") + brackets[1]


def _structure(graph: Graph, nodes: tuple[str, ...]) -> str:
    places = graph.derived(describe)
    return _block({node: places[node] for node in nodes})


def _entries(items: Sequence[Any]) -> str:
    return _block([{key: value for key, value in vars(item).items() if value} for item in items])


def _evidence(ranges: Ranges | None) -> str:
    if not ranges or not ranges.are_real:
        return "null"
    peaks = "" if ranges.built_in_peaks is None else f', "built_in_peaks": {_block(ranges.built_in_peaks)}'
    return f'{{"samples": {ranges.samples}, "values": {_block(_measurements(ranges))}{peaks}}}'


def serialise(
    version: int,
    model: Model,
    options: Options,
    rules: Rules,
    decisions: Mapping[str, Decision],
    repairs: Sequence[Repair],
    fusions: Mapping[str, Sequence[str]],
    ports: Mapping[str, Precision],
    low_weights: Sequence[str],
) -> str:
    head = {
        "format": version,
        "dtype": options.dtype,
        "io": options.io,
        "opset": options.opset,
        "fingerprint": model.fingerprint,
        "weights_hash": model.weights_hash,
        "versions": {"halfwise": __version__, "onnx": metadata.version("onnx")},
    }
    if version > 1:
        head |= {"target": options.target, "repair": options.repair}
        head |= options.model_dump(mode="json", exclude={"overrides"}, exclude_defaults=True)
    fields = {key: _text(value) for key, value in head.items()}
    keys = [key for key, field in NodeEntry.model_fields.items() if field.is_required()]
    entries = {node: {key: getattr(decision, key) for key in keys} for node, decision in decisions.items()}
    for node, decision in decisions.items():
        about_weights = {"weights": decision.integer_type, "weights_reason": decision.weights_reason}
        entries[node] |= {key: value for key, value in about_weights.items() if value}
    for node, peak in rules.derived(proved_maxima).items() if version > 2 else ():
        entries.get(node, {})["proved_max"] = peak
    nodes = _block(entries)
    if version == 1:
        fields |= {"overrides": _entries(options.overrides), "nodes": nodes}
    else:
        builtin = rules.target.op_table
        changed = sorted(op for op in {*builtin, *rules.table} if builtin.get(op) != rules.table.get(op))
        fields |= {
            "op_table": _block({op: rules.table.get(op) for op in changed}),
            "overrides": _entries(options.overrides),
            "repairs": _entries(repairs),
            **({"fusions": _block(fusions)} if fusions else {}),
            "ports": _block(ports),
            **({"low_weights": _block(list(low_weights))} if low_weights else {}),
            "nodes": nodes,
            "evidence": _evidence(rules.ranges),
            "structure": rules.source.derived(_structure, tuple(decisions)),
        }
    return "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in fields.items()) + "\n}\n"
