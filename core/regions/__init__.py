"""Regions: groups of nodes that implement one operation, and that the runtime can fuse into one kernel.

Each pattern has a file. Patterns match on structure and proved shapes, not names, after no-ops and duplicates are
removed as the runtime removes them.

Each region is given a form that fuses, and that is also correct on a runtime that does not fuse it. A guard on one
member keeps all of it in fp32. CUDA does not fuse a norm over any axis but the last, one between two Transposes, one
with no scale, or tf2onnx's LayerNorm. Their statistics still stay fp32, so each costs two Casts that a plain converter
does not add.

To add a region, write a `find` here, and name its kernel in `targets/cuda.py` and `targets/webgpu.py`. Add its
spellings to tests/patterns.py, and run `make sweeps SEEDS=2500`.
"""

from ..model.graph import Graph
from ..model.shapes import runtime_shapes
from . import gelu, matmul, norm, silu, softmax
from .region import Region
from .view import RuntimeView

# In the runtime's fusion order, which decides who gets a neighbour that two regions could absorb.
_PATTERNS = (matmul.find_gemms, norm.find, gelu.find, silu.find, softmax.find, matmul.find_scaled)


def find_regions(graph: Graph, bare: bool = False) -> tuple[Region, ...]:
    """The regions, which never overlap.

    With `bare`, using only the shapes that the runtime knows in the source model.
    """
    view, regions = graph.derived(RuntimeView).knowing(runtime_shapes) if bare else graph.derived(RuntimeView), []
    taken: set[int] = set()
    for find in _PATTERNS:
        for region in find(view):
            region = region.without_neighbours(taken)
            if taken.isdisjoint(region.own) and len(region.nodes) > 1:
                regions.append(region)
                taken.update(region.nodes)
    return tuple(regions)
