"""Reads the profiler's events: where the time went, and which nodes did not run as planned."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..model.graph import CONTROL_FLOW, Graph
from ..passes import blocks
from ..runtime.devices.backend import Backend
from ..system import sessions
from .fences import KERNEL, Event
from .profiler import WARM_UP, Recording
from .results import Deviation, KernelTime, ModelProfile

_FLOATS = {"float": "fp32", "float16": "fp16", "bfloat16": "bf16"}


def _kernels(events: list[Event]) -> tuple[dict[str, list[Event]], int]:
    """Each kernel's events after the warm-up, and the number of those runs."""
    runs = sorted(event["ts"] for event in events if event.get("name") == "model_run")[WARM_UP:]
    kernels = defaultdict(list)
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith(KERNEL) and runs and event["ts"] >= runs[0]:
            kernels[event["name"].removesuffix(KERNEL)].append(event)
    return kernels, len(runs)


def model_profile(graph: Graph, recording: Recording) -> ModelProfile:
    by_name, runs = _kernels(recording.events)
    kernels = []
    for name, found in by_name.items():
        op_type, provider = found[0]["args"]["op_name"], found[0]["args"]["provider"]
        if op_type not in CONTROL_FLOW:  # Its time is already counted in the nodes inside it.
            ms = sum(event["dur"] for event in found) / runs / 1e3
            exported = recording.nodes.get(name, "")
            node = next(filter(graph.index_of.__contains__, (exported, blocks.layer_of(exported))), None)
            kernels.append(KernelTime(name=name, op_type=op_type, node_id=node, provider=provider, ms=ms))
    kernels.sort(key=lambda kernel: -kernel.ms)
    by_op = _totals((kernel.op_type, kernel.ms) for kernel in kernels)
    return ModelProfile(
        kernels=tuple(kernels),
        by_op=by_op,
        by_node=_totals((kernel.node_id, kernel.ms) for kernel in kernels if kernel.node_id),
        cast_share=by_op.get("Cast", 0) / (sum(by_op.values()) or 1),
    )


def _totals(items: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for key, ms in items:
        totals[key] += ms
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def deviations(graph: Graph, recording: Recording, planned: Mapping[str, str], backend: Backend) -> list[Deviation]:
    """The float nodes that ran on another provider, or in another precision than `planned` gives.

    Integer shape arithmetic is left out, since it runs on the CPU by design.
    """
    found = []
    for name, (event, *_) in _kernels(recording.events)[0].items():
        details = event["args"]
        node = recording.nodes.get(name, "")
        if node not in planned or node not in graph.index_of or details["op_name"] in ("Shape", "Size"):
            continue
        op_type = graph.nodes[graph.index_of[node]].op_type
        provider = details["provider"]
        if provider != backend.provider and (provider == sessions.CPU or backend.kind == "tensorrt"):
            found.append(
                Deviation(node_id=node, op_type=op_type, kind="provider", planned=backend.provider, actual=provider)
            )
        ports = [*details.get("input_type_shape", ()), *details.get("output_type_shape", ())]
        types = [_FLOATS[kind] for port in ports for kind in port if kind in _FLOATS]
        if types and planned[node] not in types:
            found.append(Deviation(node_id=node, op_type=op_type, kind="type", planned=planned[node], actual=types[0]))
    return found
