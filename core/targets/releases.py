"""The first release of onnxruntime that loads a graph. `make releases` copies the table from the releases' wheels."""

import functools
from collections.abc import Iterable, Iterator

from ..model.graph import Graph
from .kernels import bound_types, read_table

Release = tuple[int, ...]
_ANY: Release = ()  # The oldest release in the table has it, or none does.


def as_numbers(version: str) -> Release:
    """The major and the minor version."""
    return tuple(map(int, version.split(".")[:2]))


def kernel_feature(op: str, since: int, bf16_constraint: str = "") -> str:
    """The table's name for a kernel of one version of an op, or for one that takes bf16 for a type constraint."""
    return f"{op}-{since}" + f" {bf16_constraint}=bf16" * bool(bf16_constraint)


@functools.cache
def _added_in() -> dict[str, Release]:
    return {feature: as_numbers(release) for release, new in read_table("releases.json").items() for feature in new}


def needs_of(graph: Graph) -> Iterator[tuple[str, str]]:
    """Each feature that the graph needs, and what to call it.

    fp16 needs none, since onnxruntime computes a node in fp32 where it lacks that kernel. It does not do so for bf16.
    """
    opset = graph.opsets.get("", 1)
    yield from ((feature, feature) for feature in (f"opset {opset}", f"IR version {graph.proto.ir_version}"))
    for node in graph.nodes:
        if schema := graph.schema(node):
            if not schema.has_function:
                yield kernel_feature(node.op, schema.since), f"{node.op_type} at opset {opset}"
            inputs, outputs = ([graph.types.get(name) for name in ends] for ends in (node.inputs, node.outputs))
            types = bound_types(schema, inputs, outputs)
            for constraint in (name for name, element in types.items() if element == "bfloat16"):
                yield kernel_feature(node.op, schema.since, constraint), f"{node.op_type} in bf16"


def first_release(needs: Iterable[tuple[str, str]]) -> tuple[Release, list[str]]:
    """The first release that has all of `needs`, and what the one before it lacks."""
    releases = [(_added_in().get(feature, _ANY), name) for feature, name in needs]
    first = max(release for release, _ in releases)
    return first, list(dict.fromkeys(name for release, name in releases if release == first))
