"""Ops that amplify their input's rounding error. Keeping such an op in fp32 is no use if its input was rounded."""

from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....targets.op_table import ELEMENTWISE, MOVES, POOLS, PRODUCTS, RANKINGS, SATURATING
from .constants import DIVISORS
from .constraints import Constraint, Constraints

# Ops whose slope is unbounded near 0 or 1, to which a low type rounds extreme probabilities.
_POLES = {"Log", "Log1p", "Atanh", "Acos", "Asin", "Acosh"}
_EXPONENT = 16  # Pow multiplies its base's relative error by the exponent. Larger exponents are guarded.
_CARRIES = ELEMENTWISE | MOVES | POOLS


def guard_steep(constraints: Constraints, facts: Facts) -> None:
    _guard_arguments(constraints, facts)
    _guard_saturated(constraints)


def _guard_arguments(constraints: Constraints, facts: Facts) -> None:
    """Keep a steep op's input in fp32, back to the nearest MatMul or Conv.

    If that one sums squares, as a mel filter bank does, it is kept too, since its values span all of fp32's range.
    """
    graph, energies = constraints.graph, _energies(constraints.graph)
    seen: set[str] = set()

    def enters(producer: Node, name: str) -> bool:
        if producer.op in PRODUCTS:
            return name in energies
        return producer.op in _CARRIES and (name in energies or not is_layer(name))

    def is_layer(name: str) -> bool:
        producer = graph.producer.get(name)
        return producer is not None and producer.op in PRODUCTS and energies.isdisjoint(producer.inputs)

    for node in graph.nodes:
        exponent = facts.extents.get(node.inputs[1]) if node.op == "Pow" else None
        if (node.op in _POLES or (exponent and exponent.peak > _EXPONENT)) and not is_layer(node.inputs[0]):
            named = f"{node.op} {constraints.mention(node)}"
            text = f"Its result goes into '{node.inputs[0]}', whose rounding {named} would magnify."
            constraints.path(node.inputs[:1], enters, seen, Constraint("lost_precision", text))


def _energies(graph: Graph) -> set[str]:
    """Squares, and their sums and roots."""
    found: set[str] = set()
    for node in graph.nodes:
        data = [name for name in node.inputs if graph.is_fp32(name) and name not in graph.constants]
        squares = node.op in ("Pow", "ReduceSumSquare", "ReduceL2") or (
            node.op == "Mul" and node.inputs[0] == node.inputs[1]
        )
        keeps = node.op in MOVES or node.op in ("Add", "Sum", "Mul", "Sqrt", "ReduceSum")
        if squares or (keeps and data and found.issuperset(data)):
            found.update(node.outputs)
    return found


def _guard_saturated(constraints: Constraints) -> None:
    """A low type rounds extreme Sigmoid or Softmax outputs to 0 and 1, so ranks tie and dividing by `1 - p` fails."""
    graph = constraints.graph
    origins: dict[str, Node] = {}  # Each value that is a saturating op's result, rearranged or rescaled.
    seen: set[str] = set()
    for node in graph.nodes:
        data = [name for name in constraints.rounded_by(node) if name not in graph.constants]
        known = [origins[name] for name in data if name in origins]
        if node.op in SATURATING:
            origins[node.outputs[0]] = node
        elif known and (node.op in MOVES or (node.op in _CARRIES and len(known) == len(data))):
            origins.update(dict.fromkeys(node.outputs, known[0]))
        at = 0 if node.op in RANKINGS else DIVISORS.get(node.op)
        if at is not None and (origin := origins.get(start := node.inputs[at])):
            use = "ranks" if node.op in RANKINGS else "is sensitive to tiny values of"
            text = f"{constraints.mention(node)} {use} '{start}',"
            text += f" and {constraints.low.name} rounds off the extreme outputs of"
            text += f" {origin.op} {constraints.mention(origin)}."
            constraint = Constraint("lost_precision", text)
            constraints.node(node, constraint)
            constraints.path(
                [start], lambda source, name: source.op not in SATURATING and name in origins, seen, constraint
            )
