"""The locked plan: its format, and its replay."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import InputError
from ..model.model import Model, StrPath
from ..targets.lowtype import DType
from ..targets.op_table import OP_TABLE
from ..text import decode_json
from ..version import __version__
from .overrides import Colour, Override
from .plan import IO, Plan, assemble, make_rules
from .resolve import Decision, Precision

FORMAT = 1
MAX_PLAN_BYTES = 1 << 30


class OverrideEntry(BaseModel):
    selector: str = Field(description="A node id, a glob over ids, op:TYPE, or id: before an exact id.")
    colour: Colour
    note: str = Field("", description="Why.")
    tuned: bool = Field(False, description="Made by the search, not by the user.")


class NodeEntry(BaseModel):
    colour: Colour
    precision: Precision = Field(description="What replay obeys: fp32, or the plan's dtype.")
    reason: str = Field(description="For people; may be reworded.")
    reason_code: str


class PlanFile(BaseModel):
    """A locked Halfwise plan."""

    model_config = ConfigDict(title="Halfwise plan")

    format: Literal[1]
    dtype: DType
    io: IO
    opset: int | None = Field(None, description="The opset to upgrade to first; null keeps the model's.")
    fingerprint: str = Field(description="Of the source graph. Replay refuses another.")
    weights_hash: str = Field(description="Of the source weights. Replay warns of others.")
    versions: dict[str, str] = Field({}, description="What made the plan.")
    overrides: list[OverrideEntry]
    nodes: dict[str, NodeEntry] = Field(description="By node id, for each node with something to decide.")


def serialise(plan: Plan) -> str:
    """One line for each override and each node, in graph order, so that two plans diff well."""

    def text(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def block(lines: list[str], brackets: str) -> str:
        return brackets[0] + ",".join(f"\n    {line}" for line in lines) + ("\n  " if lines else "") + brackets[1]

    head = {
        "format": FORMAT,
        "dtype": plan.dtype,
        "io": plan.io,
        "opset": plan.opset,
        "fingerprint": plan.model.fingerprint,
        "weights_hash": plan.model.weights_hash,
        "versions": {"halfwise": __version__, "onnx": metadata.version("onnx")},
    }
    overrides = [text({key: value for key, value in vars(override).items() if value}) for override in plan.overrides]
    nodes = [f"{text(node)}: {text(decision._asdict())}" for node, decision in plan.nodes.items()]
    fields = {key: text(value) for key, value in head.items()}
    fields |= {"overrides": block(overrides, "[]"), "nodes": block(nodes, "{}")}
    return "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in fields.items()) + "\n}\n"


def load_plan(model: Model, path: StrPath) -> Plan:
    """Replay the locked plan in the file at `path`."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_PLAN_BYTES:
            raise InputError(f"{file} is over 1 GB, too large for a plan. Name the JSON that --save-plan wrote.")
        return _replay(model, _validated(file.read_bytes(), f"The plan {file}"))
    except OSError as error:
        raise InputError(f"Cannot read the plan {file}: {error.strerror}. Check the path.") from None


def parse_plan(model: Model, text: str | bytes) -> Plan:
    """Replay a locked plan: every node gets the precision that it records, and nothing is decided anew."""
    return _replay(model, _validated(text, "The plan"))


def _validated(text: str | bytes, subject: str) -> PlanFile:
    remedy = "Mend it, or save the plan again with --save-plan."
    data = decode_json(text, subject, remedy)
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(f'{subject} is not a Halfwise plan: it has no "format". Name the JSON that --save-plan wrote.')
    if isinstance(data["format"], int) and data["format"] > FORMAT:
        raise InputError(
            f"{subject} has format {data['format']}, and this Halfwise reads up to format {FORMAT}. Upgrade Halfwise."
        )
    try:
        return PlanFile.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{subject} is wrong at {' → '.join(map(str, first['loc']))}: {first['msg']}. {remedy}"
        ) from None


def _replay(model: Model, file: PlanFile) -> Plan:
    if file.fingerprint != model.fingerprint:
        raise InputError(
            f"The plan was made for another graph than {model.path.name}'s. "
            "Use it with the model that it was made for, or make a new plan for this one."
        )
    rules = make_rules(model, file.dtype, file.opset, None, OP_TABLE)
    for node, entry in file.nodes.items():
        if node not in rules.graph.index_of:
            raise InputError(
                f"The plan names a node '{node}' that the model does not have. Mend it, or make a new plan."
            )
        if entry.precision not in ("fp32", file.dtype):
            raise InputError(
                f"The plan's dtype is {file.dtype}, but it gives '{node}' {entry.precision}. "
                "To change the low type, pass --dtype beside --plan."
            )
        lowering = rules.lowerings.get(rules.graph.index_of[node])
        if entry.precision != "fp32" and (lowering is None or lowering.refusal):
            cause = lowering.refusal[1] if lowering and lowering.refusal else "It has no fp32 input or output."
            raise InputError(f"The plan gives '{node}' {entry.precision}, which cannot be: {cause} Set it to fp32.")

    ids = [rules.graph.nodes[index].id for index in rules.lowerings]
    absent = NodeEntry(colour="never", precision="fp32", reason="The plan does not list it.", reason_code="absent")
    decisions = {node: Decision(**vars(file.nodes.get(node, absent))) for node in ids}
    warnings = []
    if missing := [node for node in ids if node not in file.nodes]:
        warnings.append(f"The plan leaves out {len(missing):,} of the nodes, '{missing[0]}' first. They stay fp32.")
    if file.weights_hash != model.weights_hash:
        warnings.append(
            "The plan was made for other weights, whose ranges may differ. Check it with `halfwise compare`."
        )
    overrides = tuple(Override(**vars(entry)) for entry in file.overrides)
    return assemble(model, rules, file.io, file.opset, overrides, decisions, warnings, replayed=True)
