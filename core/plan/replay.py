"""Gives every node the precision that a locked plan records."""

from collections.abc import Iterator
from types import MappingProxyType

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.model import Model, graph_of
from ..passes.repair import RepairError
from ..system.paths import StrPath
from ..targets.lowtype import IntType, is_low
from .colours.guards.constraints import Constraint
from .colours.guards.recorded import Recorded
from .decide import Decision, assign, with_weight_types
from .file.reading import op_table_of, parse_file, read_file
from .file.schema import NodeEntry, PlanFile, ranges_from
from .integers import weight_refusal
from .options import Options
from .plan import Plan, with_warnings
from .repairing import make_rules
from .rules import Rules

_FREE_IN_FORMAT_1 = ("opset", "versions", "target", "repair", "op_table", "ports", "evidence", "structure")


def load_plan(model: Model, path: StrPath) -> Plan:
    """Replay the locked plan in the file at `path`."""
    return replay(model, read_file(path, model))


def parse_plan(model: Model, text: str | bytes) -> Plan:
    """Replay a locked plan: every node gets its recorded precision, and nothing is decided again."""
    return replay(model, parse_file(text, model))


def replay(model: Model, file: PlanFile) -> Plan:
    if file.fingerprint != model.fingerprint:
        cause = "The plan was made for another graph than {file}'s."
        remedy = "If this is a new export of the same model, {transfer} carries the plan over. Else make a new one."
        raise InputError(Diagnostic("other_graph", cause, remedy, file=model.path.name, transfer=Option("transfer")))
    if file.format == 1 and (later := list(_beyond_format_1(file))):
        raise InputError(f'A plan of format 1 has no {later[0]}. Set its "format" to 2, or take that out.')
    options = file.options
    rules = _rules(model, file, options)
    low_ports = options.low_ports(rules.wiring.ports)
    _check_nodes(rules, file)
    _check_values(rules, file, low_ports)
    absent = NodeEntry(colour="never", precision="fp32", reason="The plan does not list it.", reason_code="absent")
    nodes = {node: _decision(rules, node, file.nodes.get(node, absent)) for node in rules.listed}
    warnings = []
    if missing := [node for node in nodes if node not in file.nodes]:
        text = "The plan leaves out {count:,} of the nodes, '{first}' first. They stay fp32."
        warnings.append(Diagnostic("nodes_absent", text, count=len(missing), first=missing[0]))
    if file.weights_hash != model.weights_hash:
        text = "The plan was made for other weights, whose ranges may differ."
        remedy = "Measure it on real inputs, or let {transfer} decide its guards and repairs again."
        warnings.append(Diagnostic("other_weights", text, remedy, transfer=Option("transfer")))
    assignment = assign(rules, nodes, low_ports, dict.fromkeys(file.low_weights, file.dtype))
    assignment = assignment.with_integers(_integers(rules, file))
    reasons = {rules.index_of(node): one.weights_reason for node, one in file.nodes.items() if one.weights_reason}
    decided = MappingProxyType(with_weight_types(rules, nodes, assignment, reasons))
    return with_warnings(Plan(model, options, decided, (), True, rules, assignment, file.format), warnings)


def _beyond_format_1(file: PlanFile) -> Iterator[str]:
    """The keys that would change the export, and that format 1 does not have."""
    for key, field in PlanFile.model_fields.items():
        if not field.is_required() and key not in _FREE_IN_FORMAT_1 and getattr(file, key) != field.default:
            yield key


def _decision(rules: Rules, node: str, entry: NodeEntry) -> Decision:
    """The file holds reasons as plain text. Where the rules give the same text, take their `Diagnostic`."""
    default = rules.defaults[rules.index_of(node)].reason
    reason = default if default == entry.reason else entry.reason
    return Decision(entry.colour, entry.precision, reason, entry.reason_code, entry.precision)


def _rules(model: Model, file: PlanFile, options: Options) -> Rules:
    graph, fused = graph_of(model, file.opset), frozenset().union(*file.fusions.values())
    for node in (*file.nodes, *(node for entry in file.repairs for node in entry.nodes), *sorted(fused)):
        if node not in graph.index_of:
            raise InputError(
                f"The plan names a node '{node}' that the model does not have. Fix it, or make a new plan."
            )
    same_weights = file.weights_hash == model.weights_hash  # Other weights give other ranges.
    ranges = ranges_from(file.evidence, file.fingerprint, file.weights_hash) if file.evidence and same_weights else None
    in_fp32 = {
        node: Constraint(one.reason_code, one.reason) for node, one in file.nodes.items() if not is_low(one.precision)
    }
    recorded = Recorded() if ranges else Recorded.of(file.dtype, in_fp32, file.repairs)
    try:
        return make_rules(model, options, ranges, op_table_of(file), recorded, file.repairs, fused)
    except RepairError as error:
        raise InputError(f"A repair in the plan does not fit the model: {error}. Make a new plan.") from None


def _check_nodes(rules: Rules, file: PlanFile) -> None:
    has_own_types = file.format > 1 and any(entry.dtype not in (None, file.dtype) for entry in file.overrides)
    for node, entry in file.nodes.items():
        index = rules.index_of(node)
        if is_low(entry.precision) and entry.precision != file.dtype and not has_own_types:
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
        if file.nodes.get(main := rules.id_of(index), entry).precision != entry.precision:
            raise InputError(f"A repair makes one node of '{node}' and '{main}'. Give them the same precision.")
        # Format 1 let an override lower a node that has no kernel. Such a plan still replays, with a warning.
        tolerated = file.format == 1 and index in rules.lowerings and not rules.lowerings[index].refusal
        if is_low(entry.precision) and not tolerated and (cause := rules.in_type(entry.precision).refusal(index)):
            text = "The plan gives '{node}' {precision}, which cannot be: {why}"
            raise InputError(
                Diagnostic("illegal", text, "Set it to fp32.", node=node, precision=entry.precision, why=cause)
            )


def _integers(rules: Rules, file: PlanFile) -> dict[int, IntType]:
    found = {}
    for node, dtype in ((node, entry.weights) for node, entry in file.nodes.items() if entry.weights):
        if file.format < 3:
            raise InputError(f'A plan of format {file.format} has no integer weights. Set its "format" to 3.')
        if cause := weight_refusal(rules, rules.index_of(node)):
            text = "The plan gives '{node}' {dtype} weights, which cannot be. {why}"
            raise InputError(Diagnostic("illegal", text, 'Take its "weights" out.', node=node, dtype=dtype, why=cause))
        found[rules.index_of(node)] = dtype
    return found


def _check_values(rules: Rules, file: PlanFile, low_ports: frozenset[str]) -> None:
    graph = rules.graph
    for name in file.low_weights:
        if name not in graph.constants or not graph.is_fp32(name) or name in graph.outputs:
            raise InputError(f"The plan stores '{name}' low, which is not an fp32 weight. Fix it, or make a new plan.")
    for port, precision in file.ports.items():
        if port not in rules.wiring.ports or precision != (file.dtype if port in low_ports else "fp32"):
            raise InputError(
                f"The plan gives the input or output '{port}' {precision}, which does not agree with its \"io\" or "
                'with the model. Take "ports" out, or make a new plan.'
            )
