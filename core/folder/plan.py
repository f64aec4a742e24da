"""The plan of a folder: one for each component, made to agree with the others."""

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..interop.transfer.results import Transfer
from ..plan.file.schema import FORMAT, Layout
from ..plan.options import IO
from ..plan.overrides import Override
from ..plan.plan import Plan, low_nodes
from ..plan.selectors import exact_selector
from ..system.files import write_text
from ..system.paths import StrPath
from ..targets.lowtype import NARROWEST_FIRST, DType, IntType
from .contents import Folder
from .counterparts import reads_matrix
from .layouts import variant_of

_AS_COUNTERPART = "Its counterpart "  # How the note of each override that `agreed` adds begins.
_MOST_ROUNDS = 8
PortOf = tuple[str, str]  # A component's name, and one of its inputs or outputs.


def about(component: str, message: str) -> Diagnostic:
    """A message of one component, with its name in front."""
    if not isinstance(message, Diagnostic):
        return Diagnostic("", "{component}: {why}", component=component, why=message)
    return Diagnostic(
        message.code, "{component}: " + message.cause, message.remedy, **message.arguments, component=component
    )


def merged(messages: Mapping[str, Iterable[str]]) -> list[str]:
    """Each component's messages as one list. Each is given once, and names its components unless all have it."""
    having = defaultdict[str, list[str]](list)
    for name, own in messages.items():
        for message in dict.fromkeys(own):
            having[message].append(name)
    return [one if len(names) == len(messages) else about(", ".join(names), one) for one, names in having.items()]


@dataclass(frozen=True, repr=False)
class FolderPlan:
    """From `make_folder_plan` or `parse_folder_plan`. `layout` is the library whose file names the export gets."""

    folder: Folder = field(compare=False)
    plans: Mapping[str, Plan] = field(hash=False)
    layout: Layout | None = None
    notes: tuple[str, ...] = field(default=(), compare=False)  # About where it came from.
    transfers: Mapping[str, Transfer] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.layout:
            _require_fit_for_transformers_js(self)

    def __repr__(self) -> str:
        return f"FolderPlan({self.folder!r}, {self.dtype})"

    @property
    def dtype(self) -> DType:
        return next(iter(self.plans.values())).dtype

    @property
    def narrowest(self) -> DType | IntType:
        return min((plan.narrowest for plan in self.plans.values()), key=NARROWEST_FIRST.index)

    @property
    def variant(self) -> str | None:
        """With a `layout`, that library's name for these types, such as q4f16."""
        computes_low = any(low_nodes(plan) for plan in self.plans.values())
        return self.layout and variant_of(self.narrowest, computes_low)

    @property
    def target(self) -> str:
        return next(iter(self.plans.values())).target

    @property
    def replayed(self) -> bool:
        return all(plan.replayed for plan in self.plans.values())

    @functools.cached_property
    def digest(self) -> str:
        """Equal for plans that export the same models. The layout only renames them, so it does not count."""
        digests = json.dumps({name: plan.digest for name, plan in self.plans.items()})
        return hashlib.sha256(digests.encode()).hexdigest()[:32]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Decoders decide alike, so a kind of warning that the first has is not repeated for the others."""
        own = {name: transfer.warnings(self.plans[name]) for name, transfer in self.transfers.items()}
        own = {name: (*own.get(name, ()), *plan.warnings) for name, plan in self.plans.items()}
        first, *others = list(self.folder.decoders) or [""]
        codes = {one.code for one in own.get(first, ()) if isinstance(one, Diagnostic)}
        for name in others:
            own[name] = tuple(one for one in own[name] if one in own[first] or getattr(one, "code", None) not in codes)
        return (*self.notes, *merged(own))

    def with_plans(self, plans: Mapping[str, Plan]) -> "FolderPlan":
        """With other plans for some components, which the rest then agree with."""
        return replace(self, plans={**self.plans, **plans}).agreed()

    def agreed(self) -> "FolderPlan":
        """With one type for ports that feed each other, and with decoders that decide alike.

        Where one decoder keeps a heavy node, a weight matrix or an overridden node in fp32, so do the others, and a
        matrix has the widest type that any of them gives it. The overrides that an earlier call added are dropped
        first. A replayed plan is unchanged.
        """
        if self.replayed:
            return self
        plans, decoders = dict(self.plans), self.folder.decoders
        shortest = min((plans[name].options.longest_sum for name in decoders), default=0)
        ports = _ports_to_fit(self.folder, plans)
        for name, plan in plans.items():
            changes: dict[str, Any] = {
                "overrides": tuple(one for one in plan.overrides if not one.note.startswith(_AS_COUNTERPART)),
                "io_by_port": tuple((dict(plan.io_by_port) | ports[name]).items()) if ports[name] else plan.io_by_port,
                "longest_sum": shortest if name in decoders else plan.options.longest_sum,
            }
            plans[name] = plan if plan.options.changed(**changes) == plan.options else plan.edit(**changes)
        for _ in range(_MOST_ROUNDS):
            added = defaultdict[str, list[Override]](list)
            for name, override in (*_as_counterparts(self.folder, plans), *_with_equal_weights(self.folder, plans)):
                added[name].append(override)
            if not added:
                break
            plans |= {name: plans[name].override(*overrides) for name, overrides in added.items()}
        return replace(self, plans=plans)

    def to_json(self) -> str:
        """The locked plan, which holds each component's."""
        parts = (f"{json.dumps(name)}: {plan.to_json().rstrip()}" for name, plan in self.plans.items())
        components = ",\n".join(parts).replace("\n", "\n    ")
        head = f'"format": {FORMAT},\n  "layout": {json.dumps(self.layout)}'
        return f'{{\n  {head},\n  "components": {{\n    {components}\n  }}\n}}\n'

    def save(self, path: StrPath) -> None:
        write_text(path, self.to_json(), self.folder.files)


def _as_counterparts(folder: Folder, plans: Mapping[str, Plan]) -> Iterator[tuple[str, Override]]:
    """For each low node that must follow a counterpart into fp32. One that the user has made low stays so."""
    overridden = {name: plans[name].overridden() for name in folder.decoders}
    for group in folder.groups:
        decided = [(name, node, plans[name].nodes[node.id]) for name, node in group if node.id in plans[name].nodes]
        for name, node, decision in decided:
            # Where a light `follow` node is fp32 for the sake of its neighbours, its counterparts will be too.
            is_chosen = decision.reason_code in ("override", "tuned") or reads_matrix(folder.components[name], node)
            if not decision.is_low and (node.heavy or (is_chosen and decision.colour == "never")):
                keeps = decision.weights == "fp32" and plans[name].options.stores_low
                note = f"{_AS_COUNTERPART}is in fp32: '{node.id}' in {name}"
                for other, twin, own in decided:
                    winner = overridden[other].get(twin.id)
                    is_lower = own.is_low or (keeps and own.weights != "fp32")
                    if is_lower and (winner is None or (winner.tuned and winner.colour != "never")):
                        yield other, Override(exact_selector(twin.id), "never", note, tuned=True, keep_weights=keeps)
                break


def _with_equal_weights(folder: Folder, plans: Mapping[str, Plan]) -> Iterator[tuple[str, Override]]:
    """For each node whose integer weights are narrower than a counterpart's, unless the user chose them."""
    overridden = {name: plans[name].overridden(of_weights=True) for name in folder.decoders}
    for group in folder.groups if any(plan.integer_weights for plan in plans.values()) else ():
        types = {(name, node.id): plans[name].integer_weights.get(node.id) for name, node in group}
        (name, node), widest = max(types.items(), key=lambda pair: NARROWEST_FIRST.index(pair[1] or "fp32"))
        note = f"{_AS_COUNTERPART}has wider weights: '{node}' in {name}"
        for (other, twin), own in types.items():
            if own != widest and ((winner := overridden[other].get(twin)) is None or winner.tuned):
                yield other, Override(exact_selector(twin), note=note, tuned=True, weights=widest or "float")


def linked_ports(folder: Folder) -> list[set[PortOf]]:
    """The sets of ports that feed each other."""
    found: list[set[PortOf]] = []
    for source, output, reader, port in folder.chain.links() if folder.chain else ():
        ends = {(folder.name_of(source), output), (folder.name_of(reader), port)}
        found = [*(one for one in found if not one & ends), ends.union(*(one for one in found if one & ends))]
    return found


def _ports_to_fit(folder: Folder, plans: Mapping[str, Plan]) -> defaultdict[str, dict[str, IO]]:
    """By component, the ports to change. Where linked ones differ, the one that departs from `io` was meant."""
    changes, low = defaultdict[str, dict[str, IO]](dict), {name: set(plan.low_ports) for name, plan in plans.items()}
    for ports in linked_ports(folder):
        if len({port in low[name] for name, port in ports}) > 1:
            for name, port in sorted(ports):
                if (port in low[name]) == (plans[name].io == "low") and port in plans[name].ports:
                    changes[name][port] = "keep" if plans[name].io == "low" else "low"
    return changes


def unfit_ports(plan: FolderPlan) -> list[PortOf]:
    """The first linked ports whose types differ, as they may in a locked plan that was edited."""
    types = {name: one.ports for name, one in plan.plans.items()}
    unfit = (
        sorted(ports) for ports in linked_ports(plan.folder) if len({types[name].get(port) for name, port in ports}) > 1
    )
    return next(unfit, [])


def _require_fit_for_transformers_js(plan: FolderPlan) -> None:
    words = {"layout": Option("for", plan.layout), "target": Option("target"), "io": Option("io", "'past*=low'")}
    targets = ("webgpu",) if plan.narrowest == plan.dtype else ("webgpu", "cpu")
    if any(one.target not in targets or one.low_types != ("fp16",) for one in plan.plans.values()):
        cause = "{layout} makes fp16 files for WebGPU, or files with integer weights for WebGPU or the CPU."
        remedy = "Leave out {target} and bf16."
        raise InputError(Diagnostic("other_target", cause, remedy, **words))
    inner = set().union(*linked_ports(plan.folder))
    for port in (port for name, one in plan.plans.items() for port in one.low_ports if (name, port) not in inner):
        cause, remedy = "transformers.js has '{port}' in fp32.", "Lower only the cache, with {io}."
        raise InputError(Diagnostic("low_port", cause, remedy, port=port, **words))
