"""Regions: groups of nodes that stand for one operation, and that the runtime fuses into one kernel.

Each pattern has a file. All are found by structure, on the graph as the runtime sees it after its first clean-up.
"""

from ..model.graph import Graph
from ..model.shapes import runtime_shapes
from . import gelu, matmul, norm, silu, softmax
from .region import Region
from .view import View

# In the order in which the runtime fuses, for a neighbour that two regions could take in.
_PATTERNS = (matmul.find_gemms, norm.find, gelu.find, silu.find, softmax.find, matmul.find_scaled)


def find_regions(graph: Graph, bare: bool = False) -> tuple[Region, ...]:
    """No node is in two of them. With `bare`, those of the model as it is, which lacks an export's annotations."""
    view, regions = graph.derived(View).knowing(runtime_shapes) if bare else graph.derived(View), []
    taken: set[int] = set()
    for find in _PATTERNS:
        for region in find(view):
            region = region.without_neighbours(taken)
            if taken.isdisjoint(region.own) and len(region.nodes) > 1:
                regions.append(region)
                taken.update(region.nodes)
    return tuple(regions)
