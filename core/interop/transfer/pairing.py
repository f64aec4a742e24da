"""Matches the nodes of a locked plan to those of a new export."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.scopes import from_name
from ...plan.file.schema import PlanFile
from ...plan.file.structure import Structure
from ...plan.overrides import Override, winners
from ...plan.plan import Plan, rules_of
from ...plan.selectors import Catalogue
from ...text import format_count, format_share
from ..matching import Matching, likeness

# Two models count as exports of the same one if they have these shares of their layers and nodes in common.
_LAYERS, _NODES = 0.5, 0.6
_NEARLY_ALL = 0.9


class Pairing(NamedTuple):
    old: Catalogue  # The nodes that the plan lists.
    pairs: Mapping[str, str]  # From their ids to the model's.
    rivals: Mapping[str, list[str]] = {}  # For an unpaired node, its candidates in the new model.
    cautions: tuple[str, ...] = ()


def pair_nodes(file: PlanFile, overrides: Sequence[Override], base: Plan) -> Pairing:
    """`base` is a plan of the new model, with the options of `file`. An unrelated model is refused."""
    graph = rules_of(base).source
    if file.fingerprint == base.model.fingerprint and file.opset == base.opset:
        same = {node: node for node in file.nodes if node in base.nodes}
        is_described = file.structure.keys() >= same.keys()
        return Pairing(_catalogue(Structure(file.structure) if is_described else Structure.of(graph, same)), same)
    if not file.structure:
        return _by_module(file, base)
    old, new = Structure(file.structure), Structure.of(graph, base.nodes)
    layers, nodes = likeness(old, new)
    # A text encoder and an image encoder of one width have the same layers, but only one takes float inputs.
    kinds = [{name in ports for name in side.inputs} for side, ports in ((old, file.ports), (new, base.ports))]
    is_fed_otherwise = all(kinds) and kinds[0].isdisjoint(kinds[1]) and nodes < _NEARLY_ALL
    if layers < _LAYERS or nodes < _NODES or is_fed_otherwise:
        raise InputError(
            Diagnostic(
                "unrelated_model",
                "{file} is no export of the model that the plan was made for: they share {layers} of their layers"
                " and {nodes} of their nodes{inputs}.",
                "Check both files, or make a new plan.",
                file=base.model.path.name,
                layers=format_share(layers),
                nodes=format_share(nodes),
                inputs=", and take other kinds of input" * is_fed_otherwise,
            )
        )
    return _by_structure(Matching(old, new), overrides)


def _by_structure(matching: Matching, overrides: Sequence[Override]) -> Pairing:
    """Complete the matching for duplicate nodes, such as three Shapes of one value, which structure cannot tell apart.

    They are paired by id if no id has changed. If they all have the same override, or none, any pairing will do.
    """
    old, pairs, rivals = _catalogue(matching.old), dict(matching.pairs), dict[str, list[str]]()
    effects = defaultdict[str, tuple[Override, ...]](tuple)
    for index, override in (pair for kind in (False, True) for pair in old_winners(old, overrides, kind).items()):
        effects[old.ids[index]] += (replace(override, selector=""),)
    ids_stay = all(ours == theirs for ours, theirs in pairs.items())
    for ours, theirs in matching.undecided():
        sides = ((matching.old, ours), (matching.new, theirs))
        are_copies = len(ours) == len(theirs) > 1 and all(side.are_copies(ids) for side, ids in sides)
        if are_copies and ids_stay and set(ours) == set(theirs):
            pairs |= zip(ours, ours)
        elif are_copies and len(set(map(effects.get, ours))) == 1:
            pairs |= zip(ours, theirs)
        else:
            rivals |= dict.fromkeys(ours, theirs)
    before, now = (sum(label.is_layer for label in side.labels) for side in (matching.old, matching.new))
    caution = (
        f"The model has {format_count(now, 'heavy node')} where the plan's had {before:,}, so similar layers were told "
        "apart by their names. If layers were renumbered, check the overrides."
    )
    return Pairing(old, pairs, rivals, (caution,) * (matching.leans_on_names and before != now))


def old_winners(old: Catalogue, overrides: Sequence[Override], of_weights: bool) -> dict[int, Override]:
    """Like `winners`, but an override may match nothing, since a plan lists only nodes with fp32 inputs or outputs."""
    return winners(old, [override for override in overrides if old.find(override.selector)[1]], of_weights=of_weights)


def _catalogue(old: Structure) -> Catalogue:
    ids = list(old.places)
    return Catalogue(ids, [place.op for place in old.places.values()], lambda: list(map(old.scope, ids)))


def _modules(ids: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for node in ids:
        if "/" in node and (scope := from_name(node)):
            found[scope[-1]].add(node)
    return found


def _by_module(file: PlanFile, base: Plan) -> Pairing:
    """Match a format 1 plan, which has only ids. A node is matched if its module has exactly the same ids as before."""
    ours, theirs = _modules(file.nodes), _modules(base.nodes)
    pairs = {node: node for module, ids in ours.items() if ids == theirs.get(module) for node in ids}
    if len(pairs) < _LAYERS * len(file.nodes):
        raise InputError(
            Diagnostic(
                "no_structure",
                "The plan does not describe its graph, and its ids alone cannot be trusted in {file}.",
                "Upgrade it first: convert the model that it was made for, using {plan} with {transfer}, and save "
                "the new plan with {save}. Then carry that one over.",
                file=base.model.path.name,
                plan=Option("plan"),
                transfer=Option("transfer"),
                save=Option("save-plan"),
            )
        )
    graph, ids = rules_of(base).source, list(file.nodes)
    ops = [graph.nodes[graph.index_of[node]].op if node in pairs else "" for node in ids]
    rivals = {node: [node] for node in ids if node not in pairs and node in base.nodes}
    return Pairing(Catalogue(ids, ops, lambda: list(map(from_name, ids))), pairs, rivals)
