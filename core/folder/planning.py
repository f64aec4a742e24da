"""From a user's options, and perhaps a locked plan, to the plan that a folder starts from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, get_args

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.model import graph_of
from ..pipeline.planning import Planned, check_plan_source, from_locked, make_plan
from ..plan.file.reading import parse_any, read_text
from ..plan.file.schema import FolderFile, Layout, PlanFile
from ..plan.options import Options
from ..plan.overrides import Override, winners
from ..plan.selectors import Catalogue, catalogue, exact_selector
from ..system.paths import StrPath
from ..targets.op_table import Colour
from .contents import Folder
from .plan import FolderPlan, about, unfit_ports


def make_folder_plan(
    folder: Folder,
    *,
    layout: Layout | None = None,
    plan_file: StrPath | None = None,
    transfer: bool = False,
    op_table: Mapping[str, Colour] | None = None,
    **options: Any,
) -> FolderPlan:
    """As `make_plan`, for every component. A selector or a port's glob applies wherever it matches.

    A selector that begins with a component's name and a colon, as in `encoder_model:op:Softmax`, is for that one.
    """
    check_plan_source(plan_file, transfer, op_table)
    if layout not in (None, *get_args(Layout)):
        raise InputError(f"'{layout}' is not a layout. Use transformers.js, or leave it out for the source's.")
    if plan_file is not None:
        return _from_locked(folder, read_text(plan_file), str(plan_file), layout, transfer, options)
    own = _by_component(folder, {"target": "webgpu"} | options if layout else options)
    plans = {name: make_plan(model, op_table=op_table, **own[name]).plan for name, model in folder.components.items()}
    return FolderPlan(folder, plans, layout).agreed()


def parse_folder_plan(folder: Folder, text: str | bytes) -> FolderPlan:
    """Replay a folder's locked plan: nothing is decided again."""
    return _from_locked(folder, text, "", None, False, {})


def _from_locked(
    folder: Folder, text: str | bytes, named: str, layout: Layout | None, transfer: bool, options: dict[str, Any]
) -> FolderPlan:
    subject = f"The plan {named}".strip()
    file = parse_any(text, subject)
    parts = _parts(folder, file, subject)
    if layout and any(part.target not in ("webgpu", "cpu" * part.has_integers) for part in parts.values()):
        options = {"target": "webgpu"} | options
    own, planned = _by_component(folder, options), dict[str, Planned]()
    for name, model in folder.components.items():
        try:
            # An option for one component ends the replay of all, since they must agree again.
            changes = own[name] or ({"overrides": ()} if options else {})
            planned[name] = from_locked(model, parts[name], named, transfer, changes)
        except InputError as error:
            raise InputError(about(name, error.message)) from None
    plan = FolderPlan(
        folder,
        {name: one.plan for name, one in planned.items()},
        layout or (file.layout if isinstance(file, FolderFile) else None),
        tuple(dict.fromkeys(note for one in planned.values() for note in one.notes)),
        {name: one.transfer for name, one in planned.items() if one.transfer},
    ).agreed()
    if ports := unfit_ports(plan):
        listed = ", ".join(f"'{port}' of {name}" for name, port in ports)
        raise InputError(f"{subject} gives different types to ports that feed each other: {listed}. Give them one.")
    return plan


def _parts(folder: Folder, file: PlanFile | FolderFile, subject: str) -> Mapping[str, PlanFile]:
    names = ", ".join(folder.components)
    if isinstance(file, PlanFile):
        if len(folder.components) > 1:
            cause, remedy = "{subject} is for one file, and the folder has {names}.", "Make the folder's with {save}."
            raise InputError(
                Diagnostic("other_graph", cause, remedy, subject=subject, names=names, save=Option("save-plan"))
            )
        return dict.fromkeys(folder.components, file)
    if file.components.keys() != folder.components.keys():
        raise InputError(
            f"{subject} is for a folder with {', '.join(file.components)}, and this one has {names}. "
            "Give the folder that it was made for, or make a new plan."
        )
    return file.components


def _by_component(folder: Folder, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each component's options, with only the overrides and the ports' globs that it has a match for."""
    chosen = Options().changed(**options)
    shared = {key: value for key, value in options.items() if key not in ("overrides", "io_by_port")}
    overrides = _overrides(folder, chosen)
    ports = {
        name: [port.name for port in (*model.inputs, *model.outputs) if port.dtype == "float32"]
        for name, model in folder.components.items()
    }
    chosen.low_ports(dict.fromkeys(port for some in ports.values() for port in some))  # Refuses a glob with no match.
    found = {}
    for name, own in ports.items():
        pairs = [pair for pair in chosen.io_by_port if any(pair[0] == one or fnmatchcase(one, pair[0]) for one in own)]
        particular = {"overrides": overrides[name], "io_by_port": pairs}
        found[name] = shared | {key: value for key, value in particular.items() if value}
    return found


def _overrides(folder: Folder, options: Options) -> dict[str, list[Override]]:
    """A decoder's override also goes to its nodes' counterparts, whose ids may differ."""
    found: dict[str, list[Override]] = {name: [] for name in folder.components}
    if not options.overrides:
        return found
    nodes: dict[str, Catalogue] = {
        name: graph_of(model, options.opset).derived(catalogue) for name, model in folder.components.items()
    }
    for given in options.overrides:
        names, override = _addressed(nodes, given)
        if not (matching := [name for name in names if nodes[name].find(override.selector)[1]]):
            nodes[names[0]].match(override.selector)  # Raises, with a suggestion.
        for name in matching:
            found[name].append(override)
    for of_weights in (False, True):
        for name, override in list(_for_counterparts(folder, nodes, found, of_weights)):
            found[name].append(override)
    return found


def _for_counterparts(
    folder: Folder, nodes: Mapping[str, Catalogue], given: Mapping[str, list[Override]], of_weights: bool
) -> Iterator[tuple[str, Override]]:
    won = {
        name: {nodes[name].ids[at]: one for at, one in winners(nodes[name], own, of_weights=of_weights).items()}
        for name, own in given.items()
    }
    for group in folder.groups:
        places = [(name, node.id) for name, node in group if node.id in nodes[name].index_of]
        if held := [(name, won[name][node]) for name, node in places if node in won[name]]:
            leader = max(held, key=lambda pair: nodes[pair[0]].find(pair[1].selector)[0])[1]
            for name, node in places:
                if (own := won[name].get(node)) is None or own.says != leader.says:
                    note = leader.note or f"as '{leader.selector}' does for its counterpart"
                    yield name, replace(leader, selector=exact_selector(node), note=note, excluding=())


def _addressed(components: Iterable[str], override: Override) -> tuple[list[str], Override]:
    """The components that an override is for, and the override without a component's name in front."""
    lead, colon, rest = override.selector.partition(":")
    names = [name for name in components if colon and f"/{name}".endswith((f"/{lead}", f"/{lead}.onnx"))]
    return (names, replace(override, selector=rest)) if names else (list(components), override)
