"""Times WebGPU's kernels. The profiler sees only how long each takes to queue, which is nearly the same for all.

A *fence* reads one element of a kernel's result back to the host, and so lasts until that kernel has run. A second
fence right behind it finds nothing to wait for, and shows what a fence itself costs.
"""

import statistics
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from ..model import walk

Event = dict[str, Any]
KERNEL = "_kernel_time"  # Ends the name of a kernel's event.


def add_fences(model: ModelProto, kernels: Collection[str]) -> dict[str, tuple[str, bool]]:
    """Adds two fences after each of the nodes `kernels` of an optimised model.

    Returns, for each added node, the kernel that it follows and whether it is part of the first fence, which waits.
    """
    names, added = walk.Names.of(model.graph), {}
    flat, start, end = constants = [names.fresh("fence") for _ in range(3)]
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array([n], np.int64), at) for n, at in zip((-1, 0, 1), constants)
    )
    for graph in list(walk.graphs(model.graph))[::-1]:  # Inner ones first, since replacing nodes copies their bodies.
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for waits in (True, False) if node.name in kernels else ():
                value = walk.first_output(node)
                for op, settings in (("Reshape", [flat]), ("Slice", [start, end]), ("MemcpyToHost", [])):
                    nodes.append(helper.make_node(op, [value, *settings], [value := names.fresh("fence")], value))
                    added[value] = node.name, waits
        walk.replace(graph.node, nodes)
    return added


def with_waits(events: list[Event], fences: dict[str, tuple[str, bool]]) -> list[Event]:
    """The events without the fences. Each kernel's duration is extended by the time that its fence waited."""
    kept, latest = [], dict[str, Event]()
    # The time in fences, by the kernel's event and whether the fence waits.
    spent: dict[tuple[int, bool], float] = defaultdict(float)
    for event in sorted(events, key=lambda event: event["ts"]):
        name = event["name"].removesuffix(KERNEL)
        if name in fences:
            kernel, waits = fences[name]
            spent[id(latest[kernel]), waits] += event["dur"]
        else:
            kept.append(event)
            latest[name] = event
    idle = statistics.median([time for (_, waits), time in spent.items() if not waits] or [0])
    return [event | {"dur": event["dur"] + max(spent.get((id(event), True), 0) - idle, 0)} for event in kept]
