"""A mixed-precision file from any converter, matched against its fp32 original."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...errors import InputError
from ...model.graph import Graph, Node
from ...model.model import Model, graph_of, open_model
from ...model.types import FP32
from ...plan.file.structure import Structure
from ...plan.overrides import Override
from ...plan.plan import Plan, resolve, rules_of
from ...plan.shorten import cover
from ...plan.warnings.converted import refuse_converted
from ...record import Record
from ...system.paths import StrPath
from ...targets import find_target
from ...targets.lowtype import LOW_NAMES, DType, Precision, is_low
from ..matching import Matching

_PRECISIONS: dict[str, Precision] = {FP32: "fp32", **LOW_NAMES}


class RoundTrip(Record):
    """A value that is computed in fp32, cast down, and cast back for an fp32 node. That rounds it, and gains nothing.

    Ids are the converted file's.
    """

    down: str  # The two Casts.
    up: str
    precision: str  # The low type in between.
    writer: str | None  # None for an input of the model.
    readers: tuple[str, ...]  # Empty for an output of the model.


def open_converted(model: Model, path: StrPath) -> Model:
    """Refuses a file whose inputs and outputs are not the model's."""
    other = open_model(path)
    for side, ours, theirs in (("inputs", model.inputs, other.inputs), ("outputs", model.outputs, other.outputs)):
        expected, found = sorted(port.name for port in ours), sorted(port.name for port in theirs)
        if expected != found:
            raise InputError(
                f"{other.path} has the {side} {found}, but {model.path.name} has {expected}. "
                "Give a file that was converted from this model."
            )
    return other


def declared_precisions(graph: Graph) -> dict[str, Precision]:
    """Each node's precision in a file with no plan: the type of its first float output, or else input."""
    found = {}
    for node in graph.nodes:
        types = (_PRECISIONS.get(graph.types.get(name, "")) for name in node.outputs + node.inputs)
        if precision := next(filter(None, types), None):
            found[node.id] = precision
    return found


class MixedFile:
    """From `open_mixed`. `precisions` and `unmatched` have the original's ids; `matches` maps the file's to them."""

    def __init__(self, model: Model, converted: Model) -> None:
        self.model, self.path, self._converted = model, converted.path, converted
        original, graph = graph_of(model), graph_of(converted)
        ours, self._declared = declared_precisions(original), declared_precisions(graph)
        counts = Counter(filter(is_low, self._declared.values()))
        stored = (_PRECISIONS.get(graph.types.get(name, "")) for name in graph.constants)
        low = max(counts, key=counts.__getitem__) if counts else min(filter(None, stored), default="fp32")
        if not is_low(low):
            raise InputError(f"{self.path.name} holds nothing in fp16 or bf16. Give the converted file.")
        self.dtype: DType = low
        self._matching = Matching(Structure.of(original, ours), Structure.of(graph, self._declared), by_id=True)
        self.matches: Mapping[str, str] = {theirs: node for node, theirs in self._matching.pairs.items()}
        self.precisions: Mapping[str, Precision] = {
            node: self._declared[self._matching.pairs[node]] for node in ours if node in self._matching.pairs
        }
        # Usually these are nodes that the converter fused.
        self.unmatched = tuple(node for node in self._matching.old.ids if node not in self.precisions)
        self.round_trips = tuple(_round_trips(graph))

    def __repr__(self) -> str:
        return f"MixedFile({str(self.path)!r})"

    @property
    def files(self) -> tuple[Path, ...]:
        """The file, and its external data."""
        return self.path, *self._converted.data_files

    def adopt(self, *, target: str = "cuda") -> Plan:
        """A plan for the original in which each node has the file's precision, and nothing is rescaled.

        It has no round trips, and an unmatched node gets its default colour.
        """
        types = {port.name: port.dtype for port in (*self._converted.inputs, *self._converted.outputs)}
        ports = [port.name for port in (*self.model.inputs, *self.model.outputs) if port.dtype == "float32"]
        low = [port for port in ports if types[port] != "float32"]
        is_all_low = bool(ports) and low == ports
        default = resolve(
            self.model,
            dtype=self.dtype,
            opset=self._converted.opset if self.dtype == "bf16" and self._converted.opset > self.model.opset else None,
            io="low" if is_all_low else "keep",
            io_by_port=[] if is_all_low else [(port, "low") for port in low],
            target=computing(target),
            skip_repairs=["rescale"],
        )
        wanted, rules = dict(self.precisions), rules_of(default)
        for node, decision in default.nodes.items():
            if node not in wanted:
                producers = rules.ids_of(rules.wiring.producers(rules.index_of(node)))
                stays = decision.colour == "follow" and "fp32" in map(wanted.get, producers)
                wanted[node] = "fp32" if stays else decision.precision
        return with_precisions(default, wanted)


def computing(target: str) -> str:
    """`target`, or CUDA in place of the CPU target, whose plans cannot have low nodes."""
    return target if find_target(target).computes_low else "cuda"


def with_precisions(plan: Plan, wanted: Mapping[str, Precision]) -> Plan:
    """Force every node low, then add a few overrides for the exceptions. Constants follow their consumers."""
    forced = plan.edit(overrides=[Override("*", "always")] * bool(plan.nodes))
    decided = [node.id for node in plan.graph_nodes if node.id in plan.nodes and node.op != "Constant"]
    overrides = list(forced.overrides)
    for precision in sorted({wanted[node] for node in decided if node in wanted} - {plan.dtype}):
        selectors = cover(forced, [node for node in decided if wanted.get(node) == precision])
        overrides += [
            Override(selector, "always", dtype=precision) if is_low(precision) else Override(selector, "never")
            for selector in selectors
        ]
    return plan.edit(overrides=overrides)


def open_mixed(model: Model, path: StrPath) -> MixedFile:
    """`model` is the fp32 original, and `path` a file that was converted from it."""
    refuse_converted(model)
    return MixedFile(model, open_converted(model, path))


def _round_trips(graph: Graph) -> Iterator[RoundTrip]:
    def cast_to(node: Node) -> Precision | None:
        return _PRECISIONS.get(graph.types.get(node.outputs[0], "")) if node.op == "Cast" else None

    for down in graph.nodes:
        if is_low(precision := cast_to(down)) and graph.is_fp32(down.inputs[0]):
            producer = graph.producer.get(down.inputs[0])
            for up in graph.readers.get(down.outputs[0], ()):
                readers = [node for node in graph.readers.get(up.outputs[0], ()) if node.op != "Shape"]
                if up.op == "Cast" and graph.is_fp32(up.outputs[0]) and (readers or up.outputs[0] in graph.outputs):
                    yield RoundTrip(
                        down=down.id,
                        up=up.id,
                        precision=precision,
                        writer=producer.id if producer else None,
                        readers=tuple(node.id for node in readers),
                    )
