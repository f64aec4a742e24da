"""Detects a model that leaves a conversion idle: whatever its inputs show, no node or weight would go low."""

from ...diagnostics import Diagnostic, Option
from ...model.blockwise import is_embedding
from ..options import Options
from ..rules import Rules
from .converted import quantised_ops

_LASTING = ("quantised", "target")  # The reasons for fp32 that no measurement and no repair can lift.


def nothing_to_convert(rules: Rules, options: Options) -> Diagnostic | None:
    """For a plan that lowers nothing. None if inputs, a search or other overrides might still lower something."""
    graph, low, target = rules.graph, rules.low.name, rules.target
    if options.low_ports(rules.wiring.ports) or (options.stores_low and options.overrides and rules.listed):
        return None
    work = [index for index in rules.listed.values() if graph.nodes[index].op != "Constant"]
    left = [index for index in work if rules.defaults[index].code not in _LASTING]

    def gains(index: int) -> bool:
        """Between integer layers, only these would be worth their Casts."""
        node = graph.nodes[index]
        return "always" in (rules.table.get(node.op), target.op_table.get(node.op)) or is_embedding(graph, node)

    ops, why = quantised_ops(graph), ""
    if not work:
        cause, remedy = "The model has no fp32 node", "If it was made from an fp32 model, give that one."
    elif ops and not any(map(gains, left)):
        cause, remedy = (
            "The model's layers are quantised, with {ops} nodes",
            "Use it as it is, or give the fp32 original.",
        )
    elif not all(map(rules.refusal, left)):
        return None
    elif not target.computes_low:
        cause = "The {target} computes in fp32, and the model has no weight that is worth storing in {low}"
        remedy = "Use it as it is, or plan for a GPU with {gpu}."
    else:
        cause, remedy, why = "No node of the model can run in {low}", "{why}", rules.refusal(left[0]) or ""
    words = {"ops": ", ".join(ops), "low": low, "target": target.label, "gpu": Option("target", "cuda"), "why": why}
    return Diagnostic("nothing_to_convert", f"{cause}, so there is nothing to convert.", remedy, **words)
