"""The locked plan's file formats. docs/plan-format.md describes them, and every later release must read both."""

import json
from collections.abc import Mapping
from importlib import metadata
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...model.graph import Graph
from ...model.ranges import Ranges
from ...passes.repair import RepairKind
from ...targets.lowtype import DType, Precision
from ...targets.op_table import Colour
from ...version import __version__
from ..options import IO, Options, RepairMode
from ..overrides import Override
from ..plan import Plan, rules_of
from .structure import Place, describe

FORMAT = 2


class OverrideEntry(BaseModel):
    selector: str = Field(description="A node id, a glob over ids, scope:GLOB, op:TYPE, or id: before an exact id.")
    colour: Colour
    note: str = Field("", description="Why.")
    tuned: bool = Field(False, description="Made by the search, not by the user.")
    dtype: DType | None = Field(None, description="With always: this low type, whatever the plan's is.")
    keep_weights: bool = Field(False, description="With never: the node's weights are not stored low.")
    excluding: tuple[str, ...] = Field((), description="Ids of nodes that it leaves alone, though they match.")


class NodeEntry(BaseModel):
    colour: Colour
    precision: Precision = Field(description="What replay obeys. In format 1, fp32 or the plan's dtype.")
    reason: str = Field(description="For people; may be reworded.")
    reason_code: str


class RepairEntry(BaseModel):
    kind: RepairKind
    nodes: tuple[str, ...] = Field(description="The nodes that it changes, or whose values it changes.")
    reason: str = Field("", description="For people; may be reworded.")
    constants: tuple[str, ...] = Field((), description="The constants that it changes.")
    bound: float | None = Field(None, gt=0, allow_inf_nan=False, description="The magnitude that they are limited to.")
    exponents: tuple[tuple[str, int], ...] = Field(
        (), description="Each value is stored as this power of two times itself."
    )


class Measurement(BaseModel):
    """One value in fp32, over all samples."""

    peak: float | None = Field(None, description="The largest finite magnitude.")
    least: float | None = Field(None, description="The smallest magnitude above zero.")
    lowest_row_max: float | None = Field(None, description="Of a Softmax's input; shows a wholly masked row.")
    quietest_row: float | None = Field(None, description="The smallest peak above zero of its rows.")
    inside: dict[str, float] | None = Field(None, description="The peaks inside the fused op that writes it.")
    non_finite: Literal["NaN", "Inf"] | None = None
    shape: tuple[int, ...] | None = Field(None, description="On the first sample.")


class Evidence(BaseModel):
    samples: int
    values: dict[str, Measurement]
    built_in_peaks: dict[str, float] | None = Field(
        None, description="The peaks on the built-in inputs, of the values that come near fp16's limit there."
    )


class PlanFile(BaseModel):
    """A locked Halfwise plan. Format 1 has none of the keys from `target` on."""

    model_config = ConfigDict(title="Halfwise plan")

    format: Literal[1, 2]
    dtype: DType
    io: IO
    opset: int | None = Field(None, description="The opset to upgrade to first; null keeps the model's.")
    fingerprint: str = Field(description="Of the source graph. Replay refuses another.")
    weights_hash: str = Field(description="Of the source weights. Replay warns of others.")
    versions: dict[str, str] = Field({}, description="What made the plan.")
    overrides: list[OverrideEntry]
    nodes: dict[str, NodeEntry] = Field(description="By node id, for each node with something to decide.")
    target: str = Field("cuda", description="Where the model will run.")
    repair: RepairMode = Field("auto", description="Whether an edit looks for repairs. Replay makes those listed.")
    skip_repairs: tuple[str, ...] = Field((), description="The repairs that an edit leaves out, by name or by kind.")
    repairs: list[RepairEntry] = []
    freeze: bool = Field(False, description="Whether weights that the source lists as inputs become constants.")
    weights: IO = Field("keep", description="Whether an edit stores the weights of fp32 nodes low.")
    low_weights: tuple[str, ...] = Field((), description="The weights that are stored low and read in fp32.")
    io_by_port: tuple[tuple[str, IO], ...] = Field((), description="Names or globs of ports that depart from io.")
    ports: dict[str, Precision] = Field({}, description="The type of each fp32 input and output in the export.")
    op_table: dict[str, Colour | None] = Field({}, description="Changes to the target's op table; null unlists an op.")
    evidence: Evidence | None = Field(None, description="What real inputs showed. An edit's guards use it.")
    structure: dict[str, Place] = Field({}, description="By node id, for each node in `nodes`.")

    @property
    def options(self) -> Options:
        recorded = {name: getattr(self, name) for name in Options.model_fields}
        return Options().changed(**recorded | {"overrides": [Override(**vars(entry)) for entry in self.overrides]})


_MEASURED = {"peak": "peaks", "least": "least", "lowest_row_max": "lowest_row_max", "non_finite": "non_finite"}
_MEASURED |= {"shape": "shapes", "quietest_row": "quietest_row", "inside": "insides"}


def ranges_from(evidence: Evidence, fingerprint: str, weights_hash: str) -> Ranges:
    columns: dict[str, Any] = {
        field: {name: found for name, value in evidence.values.items() if (found := getattr(value, key)) is not None}
        for key, field in _MEASURED.items()
    }
    columns["built_in_peaks"] = evidence.built_in_peaks
    return Ranges(
        fingerprint=fingerprint, weights_hash=weights_hash, samples=evidence.samples, synthetic=False, **columns
    )


def _measurements(ranges: Ranges) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key, field in _MEASURED.items():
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


def serialise(plan: Plan, version: int) -> str:
    """One line for each override, node and value, in graph order, so that two plans diff well."""

    def entries(items: tuple[Any, ...]) -> str:
        return _block([{key: value for key, value in vars(item).items() if value} for item in items])

    head = {
        "format": version,
        "dtype": plan.dtype,
        "io": plan.io,
        "opset": plan.opset,
        "fingerprint": plan.model.fingerprint,
        "weights_hash": plan.model.weights_hash,
        "versions": {"halfwise": __version__, "onnx": metadata.version("onnx")},
    }
    fields = {key: _text(value) for key, value in head.items()}
    rules, nodes = rules_of(plan), _block({node: decision._asdict() for node, decision in plan.nodes.items()})
    if version == 1:
        fields |= {"overrides": entries(plan.overrides), "nodes": nodes}
    else:
        builtin, ranges = rules.target.op_table, plan.ranges
        changed = sorted(op for op in {*builtin, *rules.table} if builtin.get(op) != rules.table.get(op))
        evidence = "null"
        if ranges and ranges.are_evidence:
            peaks = "" if ranges.built_in_peaks is None else f', "built_in_peaks": {_block(ranges.built_in_peaks)}'
            evidence = f'{{"samples": {ranges.samples}, "values": {_block(_measurements(ranges))}{peaks}}}'
        chosen = {key: getattr(plan.options, key) for key in ("skip_repairs", "freeze", "weights", "io_by_port")}
        fields |= {
            "target": _text(plan.target),
            "repair": _text(plan.repair),
            **{key: _text(value) for key, value in chosen.items() if value not in ((), False, "keep")},
            "op_table": _block({op: rules.table.get(op) for op in changed}),
            "overrides": entries(plan.overrides),
            "repairs": entries(plan.repairs),
            "ports": _block(plan.ports),
            **({"low_weights": _block(list(plan.low_weights))} if plan.low_weights else {}),
            "nodes": nodes,
            "evidence": evidence,
            "structure": rules.source.derived(_structure, tuple(plan.nodes)),
        }
    return "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in fields.items()) + "\n}\n"
