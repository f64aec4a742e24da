"""Reads a locked plan, and gives every node the precision that it records."""

from dataclasses import fields
from types import MappingProxyType

from pydantic import ValidationError

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.model import Model, graph_of
from ..paths import StrPath, as_path
from ..repairs.repair import Repair, RepairError
from ..targets import find_target
from ..text import decode_json
from .file import FORMAT, NodeEntry, PlanFile, ranges_from
from .guards.holds import Hold
from .guards.recorded import Recorded
from .options import Options
from .overrides import Override
from .plan import Plan, with_warnings
from .repairing import make_rules
from .rules import Decision, Rules

MAX_PLAN_BYTES = 1 << 30
_AFTER_FORMAT_1 = ("repairs", "skip_repairs", "freeze", "low_weights", "io_by_port")


def load_plan(model: Model, path: StrPath) -> Plan:
    """Replay the locked plan in the file at `path`."""
    file = as_path(path)
    try:
        if file.stat().st_size > MAX_PLAN_BYTES:
            raise InputError(_not_a_plan(f"{file} is over 1 GB, too large for a plan."))
        return _replay(model, _validated(file.read_bytes(), f"The plan {file}"))
    except OSError as error:
        raise InputError(f"Cannot read the plan {file}: {error.strerror}. Check the path.") from None


def parse_plan(model: Model, text: str | bytes) -> Plan:
    """Replay a locked plan: every node gets the precision that it records, and nothing is decided anew."""
    return _replay(model, _validated(text, "The plan"))


def _not_a_plan(cause: str) -> Diagnostic:
    return Diagnostic("not_a_plan", "{text}", "Name the JSON that {save} wrote.", text=cause, save=Option("save-plan"))


def _validated(text: str | bytes, subject: str) -> PlanFile:
    remedy = "Mend it, or save the plan again."
    data = decode_json(text, subject, remedy)
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(_not_a_plan(f'{subject} is not a Halfwise plan: it has no "format".'))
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
    if file.format == 1 and (later := [key for key in _AFTER_FORMAT_1 if getattr(file, key)]):
        raise InputError(f'A plan of format 1 has no {later[0]}. Set its "format" to 2, or take that out.')
    options = Options(*(getattr(file, field.name) for field in fields(Options)))
    rules = _rules(model, file, options)
    low_ports = options.low_ports(rules.wiring.ports)
    _check_nodes(rules, file)
    _check_values(rules, file, low_ports)
    ids = [rules.graph.nodes[index].id for index in rules.lowerings if index not in rules.added]
    absent = NodeEntry(colour="never", precision="fp32", reason="The plan does not list it.", reason_code="absent")
    nodes = MappingProxyType({node: Decision(**vars(file.nodes.get(node, absent))) for node in ids})
    warnings = []
    if missing := [node for node in ids if node not in file.nodes]:
        text = "The plan leaves out {count:,} of the nodes, '{first}' first. They stay fp32."
        warnings.append(Diagnostic("nodes_absent", text, count=len(missing), first=missing[0]))
    if file.weights_hash != model.weights_hash:
        text = "The plan was made for other weights, whose ranges may differ."
        warnings.append(Diagnostic("other_weights", text, "Measure it on real inputs."))
    overrides = tuple(Override(**vars(entry)) for entry in file.overrides)
    assignment = rules.assign(nodes, low_ports, frozenset(file.low_weights))
    plan = Plan(model, overrides, nodes, (), True, options, rules, assignment, file.format)
    return with_warnings(plan, warnings)


def _rules(model: Model, file: PlanFile, options: Options) -> Rules:
    graph = graph_of(model, file.opset)
    for node in (*file.nodes, *(node for entry in file.repairs for node in entry.nodes)):
        if node not in graph.index_of:
            raise InputError(
                f"The plan names a node '{node}' that the model does not have. Mend it, or make a new plan."
            )
    table = {op: colour for op, colour in {**find_target(file.target).op_table, **file.op_table}.items() if colour}
    same_weights = file.weights_hash == model.weights_hash  # Other weights give other ranges.
    ranges = ranges_from(file.evidence, file.fingerprint, file.weights_hash) if file.evidence and same_weights else None
    repairs = tuple(Repair(**vars(entry)) for entry in file.repairs)
    held = {node: Hold(one.reason_code, one.reason) for node, one in file.nodes.items() if one.precision == "fp32"}
    recorded = Recorded() if ranges else Recorded.of(file.dtype, held, repairs)
    try:
        return make_rules(model, options, ranges, table, recorded, repairs)
    except RepairError as error:
        raise InputError(f"A repair in the plan does not fit the model: {error}. Make a new plan.") from None


def _check_nodes(rules: Rules, file: PlanFile) -> None:
    has_second = file.format > 1 and any(entry.dtype not in (None, file.dtype) for entry in file.overrides)
    for node, entry in file.nodes.items():
        index = rules.graph.index_of[node]
        if entry.precision not in ("fp32", file.dtype) and not has_second:
            raise InputError(
                Diagnostic(
                    "other_dtype",
                    "The plan's dtype is {low}, but it gives '{node}' {precision}.",
                    "To change the low type, pass {dtype} beside {plan}.",
                    low=file.dtype,
                    node=node,
                    precision=entry.precision,
                    dtype=Option("dtype"),
                    plan=Option("plan"),
                )
            )
        # Format 1 let an override lower a node that has no kernel. Such a plan replays as it was, with a warning.
        tolerated = file.format == 1 and index in rules.lowerings and not rules.lowerings[index].refusal
        if entry.precision != "fp32" and not tolerated and (cause := rules.in_type(entry.precision).bar(index)):
            text = "The plan gives '{node}' {precision}, which cannot be: {why}"
            raise InputError(
                Diagnostic("illegal", text, "Set it to fp32.", node=node, precision=entry.precision, why=cause)
            )


def _check_values(rules: Rules, file: PlanFile, low_ports: frozenset[str]) -> None:
    graph = rules.graph
    for name in file.low_weights:
        if name not in graph.constants or not graph.is_fp32(name) or name in graph.outputs:
            raise InputError(f"The plan stores '{name}' low, which is no fp32 weight. Mend it, or make a new plan.")
    for port, precision in file.ports.items():
        if port not in rules.wiring.ports or precision != (file.dtype if port in low_ports else "fp32"):
            raise InputError(
                f"The plan gives the input or output '{port}' {precision}, which does not agree with its \"io\" or "
                'with the model. Take "ports" out, or make a new plan.'
            )
