"""Float arithmetic on shapes, indexes and coordinates, where even a small rounding error gives a wrong answer."""

from ....model.elements import numpy_type
from ....model.graph import Graph, Node
from ....model.types import element_type
from ....targets.op_table import PRODUCTS
from ..legality import SETTINGS
from .constraints import Constraint, Constraints

# Inputs that decide the shape of the result.
_SHAPE_INPUTS = {
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Expand": (1,),
    "Tile": (1,),
    "ConstantOfShape": (0,),
    "Slice": (1, 2, 4),
    "Pad": (1,),
    "Resize": (1, 2, 3),
    "Upsample": (1,),
    "Split": (1,),
    "TopK": (1,),
    "OneHot": (1,),
    "Loop": (0,),
}
# Inputs that hold coordinates, though the op's other inputs are data.
_COORDINATES = {"NonMaxSuppression": 0, "RoiAlign": 1, "MaxRoiPool": 1, "GridSample": 1}


def _kind(graph: Graph, name: str) -> str:
    code = element_type(graph.types.get(name))
    return numpy_type(code).kind if code else ""


def _shape_makers(graph: Graph) -> dict[str, Node]:
    """Each value that sets a shape, directly or through integer arithmetic, with the node that takes the shape."""
    found: dict[str, Node] = {}
    for user in graph.nodes:
        stack = [user.inputs[at] for at in _SHAPE_INPUTS.get(user.op, ()) if at < len(user.inputs)]
        while stack:
            name = stack.pop()
            if name and name not in found:
                found[name] = user
                producer = graph.producer.get(name)
                if producer and _kind(graph, name) in ("i", "u"):
                    sources = graph.sources(name) if producer.op not in ("Shape", "Size") else []
                    is_cast = producer.op in ("Cast", "CastLike")
                    stack += sources[:1] if is_cast else [s for s in sources if _kind(graph, s) in ("i", "u")]
    return found


def guard_shapes_and_indexes(constraints: Constraints) -> None:
    """Keep in fp32 the float arithmetic that decides a shape or an index.

    A wrong shape breaks the model, so everything upstream of one is kept, learned layers too. An index that is off by
    one is a local error, so its path is kept only back to the nearest MatMul or Conv: a detector's backbone can go low.
    """
    graph = constraints.graph
    seen: set[str] = set()
    for start, user in _shape_makers(graph).items():
        text = f"Its result goes into '{start}', which sets the shape of {constraints.mention(user)}."
        constraints.path([start], lambda *_: True, seen, Constraint("shape_arithmetic", text))

    for node in graph.nodes:
        starts = []
        if node.op in ("Cast", "CastLike") and graph.is_fp32(node.inputs[0]):
            if _kind(graph, node.outputs[0]) in ("i", "u"):
                starts = [node.inputs[0]]
                text = f"It turns '{starts[0]}' into integers, and rounding first could change them."
                constraints.node(node, Constraint("shape_arithmetic", text))
        elif node.op in _COORDINATES:
            starts = [node.inputs[_COORDINATES[node.op]]]
        elif node.op in SETTINGS and (schema := graph.schema(node)):
            starts = [name for at, name in enumerate(node.inputs) if schema.input(at).name in SETTINGS[node.op]]
        for start in starts:
            text = f"Its result goes into '{start}', which {constraints.mention(node)} needs exact."
            for name in constraints.upstream([start], lambda producer, _: producer.op not in PRODUCTS, seen):
                if name not in graph.producer or graph.producer[name].op not in PRODUCTS:
                    constraints.producer(name, Constraint("shape_arithmetic", text))
