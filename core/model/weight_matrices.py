"""Finds the weight matrix of each linear layer and lookup table, and the matrices that a model holds twice."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from . import blockwise, recipes, walk, wire
from .graph import Graph, Node
from .recipes import Recipe

SHORTEST_BLOCK = 16  # Of the integer kernels.
VIEWS = ("Identity", "Transpose")


class Matrix(NamedTuple):
    """A constant that a node reads as `rows` outputs or entries, of `terms` numbers each."""

    name: str
    by_row: bool  # It is stored as [rows, terms], and not as [terms, rows].
    rows: int
    terms: int
    is_table: bool
    views: tuple[str, ...]  # The values between the constant and the node.


class Content(NamedTuple):
    """A matrix's numbers: `factor` times those of `recipe`. Equal matrices have the same `recipe` and `by_row`."""

    recipe: Recipe
    by_row: bool
    factor: float

    @property
    def key(self) -> tuple[str, bool]:
        return self.recipe.to_text(), self.by_row


def weight_matrices(graph: Graph) -> dict[int, Matrix | str]:
    """For each node that reads an fp32 weight matrix: that, or a clause on why no integer kernel can read it.

    Call it through `graph.derived`.
    """
    found = ((node.index, _matrix(graph, node)) for node in graph.nodes if node.op not in VIEWS)
    return {index: one for index, one in found if one}


def behind_views(graph: Graph, name: str) -> tuple[str, bool, tuple[str, ...]]:
    """The value that `name` is a view of, whether it is transposed, and the views."""
    views, is_transposed = list[str](), False
    while (node := graph.producer.get(name)) and node.op in VIEWS:
        is_transposed ^= node.op == "Transpose" and walk.attribute(node.proto, "perm") != [0, 1]
        views.append(name)
        name = node.inputs[0]
    return name, is_transposed, tuple(views)


def _matrix(graph: Graph, node: Node) -> Matrix | str | None:
    def is_weight(name: str) -> bool:
        tensor = graph.constants.get(name)
        is_large = tensor is not None and wire.key_of(tensor) is not None and graph.is_fp32(name)
        return is_large and sum(length > 1 for length in graph.constants[name].dims) > 1

    origins = [behind_views(graph, name) for name in node.inputs]
    at = {"MatMul": 1, "Gemm": 1, "Gather": 0}.get(node.op)
    if at is not None and origins[at][0] in graph.defaults and graph.is_fp32(origins[at][0]):
        return "its weight is listed as an input, so it is not a constant until the model is frozen"
    if node.op == blockwise.PRODUCT or not any(is_weight(name) for name, _, _ in origins):
        return None
    if at is None:
        return f"{node.op_type} has no kernel for integer weights"
    name, is_transposed, views = origins[at]
    if not is_weight(name):
        return "its weight is not the second factor"
    if len(dims := tuple(graph.constants[name].dims)) != 2:
        return f"its weight has {len(dims)} axes, and the integer kernels take two"
    settings = {one.name: walk.attribute(node.proto, one.name) for one in node.proto.attribute}
    if settings.get("axis", 0) not in (0, -2):
        return "it looks up columns, and the integer kernel looks up rows"
    if settings.get("transA") or settings.get("alpha", 1) != 1 or settings.get("beta", 1) != 1:
        return "the integer kernel has no transA, alpha or beta"
    by_row = is_transposed != (node.op == "Gather" or bool(settings.get("transB")))
    rows, terms = dims if by_row else dims[::-1]
    if terms % (multiple := SHORTEST_BLOCK * (2 if node.op == "Gather" else 1)):
        return f"its rows have {terms:,} numbers, which is no multiple of {multiple}"
    return Matrix(name, by_row, rows, terms, node.op == "Gather", views)


def content_of(graph: Graph, matrix: Matrix, source: Graph) -> Content:
    """`graph` is `source`, or a repaired or fused form of it."""
    own = _unwrapped(graph, matrix)
    first = source.derived(_copies).get(own.key)
    return first._replace(factor=own.factor) if first else own


def _unwrapped(graph: Graph, matrix: Matrix) -> Content:
    recipe, by_row, factor = graph.weights.recipe(graph.constants[matrix.name]), matrix.by_row, 1.0
    while isinstance(recipe, recipes.Scale | recipes.Transpose):
        by_row ^= isinstance(recipe, recipes.Transpose)
        factor *= recipe.factor if isinstance(recipe, recipes.Scale) else 1
        recipe = recipe.of
    return Content(recipe, by_row, factor)


def _copies(graph: Graph) -> dict[tuple[str, bool], Content]:
    """For each matrix that equals a lookup table, the first such table. Exporters often store a tied one twice."""
    matrices = [one for one in graph.derived(weight_matrices).values() if isinstance(one, Matrix)]
    alike = defaultdict[tuple[int, int], dict[tuple[str, bool], Content]](dict)
    for matrix in sorted(matrices, key=lambda one: not one.is_table):
        if matrix.is_table or (matrix.rows, matrix.terms) in alike:
            content = _unwrapped(graph, matrix)
            alike[matrix.rows, matrix.terms][content.key] = content
    found, firsts = {}, dict[bytes, Content]()
    for key, content in (pair for same_shape in alike.values() if len(same_shape) > 1 for pair in same_shape.items()):
        found[key] = firsts.setdefault(_checksums(graph, content).tobytes(), content)
    return found


def _checksums(graph: Graph, content: Content) -> np.ndarray:
    """For each row, a 64-bit sum of its numbers' bits with random factors. It is the same for either layout."""
    rows, terms = content.recipe.shape[:: 1 if content.by_row else -1]
    factors = np.random.default_rng(math.prod((rows, terms))).integers(1 << 63, size=terms, dtype=np.uint64) | 1
    sums, done = np.zeros(rows, np.uint64), 0
    for slab in graph.weights.slabs(content.recipe):
        bits, part = slab.view(np.uint32), np.s_[done : done + len(slab)]
        if content.by_row:
            sums[part] = (bits * factors).sum(axis=1)
        else:
            sums += (bits * factors[part, None]).sum(axis=0)
        done += len(slab)
    return sums
