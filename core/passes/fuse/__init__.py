"""`--fuse`: replaces groups of nodes by onnxruntime's fused ops, and folds shape arithmetic.

Unlike a repair, this comes after the plan, which is made for the unfused graph. A group is fused if the plan gives its
nodes one type, low or fp32. So guards, proofs, overrides and blame only ever see the source's nodes.

- An override on one of an attention's layers takes only the layers out of the fusion.
- A guard or a search that keeps part of an attention in fp32 keeps its two products there too, still fused.
- A norm leaves its Add out if the sum's mean square comes near fp16's limit, since CUDA's kernels held that in fp16
  until mid-2026.

To add a fusion, write a module with a `find` that yields `Fusion`s, and call it in `Candidates`. Test its numbers, and
where it must not fire, in tests/fuse/. `tools/tiny_exports.py` makes real exporters' graphs for that.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from ...errors import InputError
from ...model import walk
from ...model.graph import Graph
from ...model.opset import upgraded_proto
from . import activations, attention, linear, norms, rotary
from .assemble import Assembly
from .attention_ops import Attention
from .fusion import RUNTIME, Fusion, Miss, Unfusable
from .lengths import Lengths
from .linear import Linear
from .packing import PackedLayers, Projection
from .source import Source
from .writer import LATER, Made, NewNode, Setting, Writer

LEAST_OPSET = 11
# onnxruntime 1.20 loads its own attention ops and silently misreads their bias, and 1.23.0 miscomputes the standard
# op's grouped heads. These IR versions make the releases before 1.23, and before 1.24, refuse the file.
_IR_FOR_ATTENTION, _IR_FOR_STANDARD_ATTENTION = 11, 12


class Candidates:
    """All that could be fused in a graph, whatever the target and the types. Get it through `Graph.derived`."""

    def __init__(self, graph: Graph) -> None:
        source = self.source = Source(graph)
        layers = {layer.result: layer for layer in linear.find(source)}
        found: list[Fusion | Miss] = [layer for layer in layers.values() if not layer.is_plain]
        found += [*norms.find(source), *activations.find(source)]
        found += rotary.find(source, {*layers, *(one.result for one in found if isinstance(one, Fusion))})
        found += attention.find(source, layers, {one.result: one for one in found if isinstance(one, Fusion)})
        if graph.opsets.get("", 0) < LEAST_OPSET:
            found = [Miss(one.kind, one.anchor, f"the model's opset is older than {LEAST_OPSET}") for one in found]
        # Each comes before any that reads its result.
        self.fusions = [one for one in found if isinstance(one, Fusion)]
        self.fusions.sort(
            key=lambda one: (not isinstance(one, Linear), not isinstance(one, PackedLayers), max(one.nodes))
        )
        self.misses = [one for one in found if isinstance(one, Miss)]
        inner = {index for one in (*self.fusions, *layers.values()) for index in one.nodes} | source.only_measured
        inner |= {node.index for one in self.fusions for node in one.optional}
        hidden = {name for index in inner for name in graph.nodes[index].outputs}
        self.lengths = Lengths(
            source, hidden - {one.result for one in self.fusions if not isinstance(one, Linear | PackedLayers)}
        )

    @property
    def packed_layers(self) -> list[tuple[int, ...]]:
        """The products that each packed QKV makes one."""
        return [_layers(one.parts) for one in self.fusions if isinstance(one, PackedLayers)]

    def unpacked(self, integers: Mapping[int, str]) -> frozenset[int]:
        """The anchors of the fusions that cannot join their layers into one, if these nodes have integer weights."""

        def is_barred(fusion: Fusion) -> bool:
            if isinstance(fusion, PackedLayers):
                return len(set(map(integers.get, _layers(fusion.parts)))) > 1
            return isinstance(fusion, Attention) and any(map(integers.get, _layers(fusion.projections)))

        return frozenset(one.anchor.index for one in self.fusions if is_barred(one))


def _layers(projections: Sequence[Projection]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(one.layer.anchor.index for one in projections))


@dataclass(frozen=True)
class Fused:
    """A fused model, still all in fp32."""

    proto: onnx.ModelProto
    made: tuple[Made, ...]
    misses: tuple[Miss, ...]
    candidates: Sequence[Fusion]
    added: dict[str, NewNode]  # By id.
    weight_sources: dict[str, tuple[str, ...]]  # The weights that each new one is made of.


def fuse(graph: Graph, setting: Setting) -> Fused:
    candidates = graph.derived(Candidates)
    out = Writer(candidates.source, candidates.lengths, setting)
    written, misses = list[Made](), list(candidates.misses)
    for fusion in candidates.fusions:
        made = Made(fusion, statistics.mode(map(setting.type_of, fusion.members)), list(fusion.nodes))
        try:
            _write(out, made)
            written.append(made)
        except Unfusable as why:
            misses.append(Miss(fusion.kind, fusion.anchor, str(why), fusion.nodes))
    assembly = Assembly(out, out.source.only_measured.union(*(made.nodes for made in written if made.main)))
    kept = tuple(made for made in written if made.main in assembly.added)
    if (proto := assembly.model()) is None:
        parts = {node.index: "its mask is made from it" for made in kept for node in made.fusion.optional}
        assert not parts.keys() <= setting.kept_apart.keys(), "only a part that a fusion takes in can close a cycle"
        return fuse(graph, replace(setting, kept_apart=parts | dict(setting.kept_apart)))
    misses += [
        Miss(made.fusion.kind, made.fusion.anchor, f"it cannot take in {made.left_out[0]}", made.fusion.nodes)
        for made in written
        if made.left_out and not made.main
    ]
    remaining = tuple(miss for miss in misses if miss.anchor.index in assembly.kept)  # Not taken in by another fusion.
    added = {new.proto.name: new for new in assembly.added}
    try:
        proto = _with_versions(proto, kept)
    except InputError:
        return fuse(graph, replace(setting, against_opset=lambda _: "ONNX cannot upgrade this model that far"))
    return Fused(proto, kept, remaining, candidates.fusions, added, out.weight_sources)


def _write(out: Writer, made: Made) -> None:
    fusion, view = made.fusion, out.source.view
    out.begin(view.graph.nodes[max(fusion.nodes)], made)
    if reason := out.setting.target.never_fused.get(fusion.kind) or out.obstacle(fusion.members):
        raise Unfusable(reason)
    fusion.write(out)
    for twin in view.names(fusion.result)[1:] if made.main else ():
        if view.graph.producer[twin].index in fusion.nodes:
            out.replace(twin, fusion.result)


def _with_versions(model: onnx.ModelProto, made: tuple[Made, ...]) -> onnx.ModelProto:
    mains = [one.main.proto for one in made if one.main]
    if any(node.domain == RUNTIME for node in mains) and all(one.domain != RUNTIME for one in model.opset_import):
        model.opset_import.add(domain=RUNTIME, version=1)
    if opset := max((one.opset for one in made), default=0):
        model.opset_import.add(domain=LATER, version=1)
        model = upgraded_proto(model, opset)
        del model.opset_import[-1]
        for node in (node for inner in walk.graphs(model.graph) for node in inner.node if node.domain == LATER):
            node.ClearField("domain")
    for node in (node for node in mains if node.op_type.endswith("Attention")):
        needed = _IR_FOR_ATTENTION if node.domain == RUNTIME else _IR_FOR_STANDARD_ATTENTION
        model.ir_version = max(model.ir_version, needed)
    return model
