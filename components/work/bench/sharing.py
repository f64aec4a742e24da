"""How an edit of one component reaches the others of its folder."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import core
from core import internal

from .. import edits
from ..saved.records import PlanChoice

# The options that name a component's own nodes or ports. All components have the others in common.
OWN_OPTIONS = ("overrides", "io_by_port", "skip_repairs", "skip_fusions")


def spread(plan: core.FolderPlan, choice: PlanChoice, name: str, changes: Mapping[str, Any]) -> dict[str, core.Options]:
    """Every component's options, after these changes to the one called `name`. `choice` gave `plan`."""
    before = choice.part(name).options
    options = before.changed(**changes)
    shared: dict[str, Any] = {
        field: value for field, value in options if field not in OWN_OPTIONS and value != getattr(before, field)
    }
    if "io" in shared:
        shared["io_by_port"] = ()
    found = {other: choice.part(other).options.changed(**shared) for other in plan.plans} | {name: options}
    if "io_by_port" in changes and "io" not in shared:
        for other, ports in _linked(plan, name, options).items():
            found[other] = found[other].changed(io_by_port=dict(found[other].io_by_port) | ports)
    if "overrides" in changes:
        mirrored = _mirrored(plan, name, options.overrides)
        found |= {other: found[other].changed(overrides=overrides) for other, overrides in mirrored.items()}
    return found


def _linked(plan: core.FolderPlan, name: str, options: core.Options) -> Mapping[str, dict[str, str]]:
    """By component, the new choice for each port that feeds, or is fed by, one whose type `options` change."""
    own = plan.plans[name]
    low, found = options.low_ports(own.ports), defaultdict[str, dict[str, str]](dict)
    changed = {(name, port) for port in low.symmetric_difference(own.low_ports)}
    for ports in internal.linked_ports(plan.folder):
        for _, leader in sorted(ports & changed)[:1]:
            for other, port in sorted(ports - changed):
                if port in plan.plans[other].ports:
                    found[other][port] = "low" if leader in low else "keep"
    return found


def _mirrored(
    plan: core.FolderPlan, name: str, overrides: tuple[core.Override, ...]
) -> Mapping[str, tuple[core.Override, ...]]:
    """The overrides of each component in which the nodes that `overrides` change have counterparts.

    A search's overrides are not copied: `FolderPlan.agreed` carries those over.
    """
    plans = {**plan.plans, name: plan.plans[name].edit(overrides=overrides)}
    found: dict[str, tuple[core.Override, ...]] = {}
    for of_weights in (False, True):
        changes = _changes(plan.plans[name], plans[name], of_weights)
        changed = {node for nodes in changes.values() for node in nodes}
        for says, nodes in changes.items():
            for other, twins in plan.folder.counterparts(name, nodes).items():
                if rest := [node for node in twins if other != name or node not in changed]:
                    current = plans[other].edit(overrides=found[other]) if other in found else plans[other]
                    found[other] = (
                        edits.assigned(current, rest, says)
                        if says
                        else edits.reset(current, rest, of_weights=of_weights)
                    )
    return found


def _changes(before: core.Plan, after: core.Plan, of_weights: bool) -> Mapping[str | None, list[str]]:
    """The nodes whose override of one kind the user has changed, by what it says now. None stands for no override."""
    old, new = before.overridden(of_weights=of_weights), after.overridden(of_weights=of_weights)
    found = defaultdict[str | None, list[str]](list)
    for node in after.nodes:
        if (now := new.get(node)) != old.get(node) and not (now and now.tuned):
            found[now.says if now else None].append(node)
    return found
