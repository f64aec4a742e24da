"""What a transfer returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...diagnostics import without_flags
from ...plan.overrides import Override
from ...plan.plan import Plan
from ...record import Record

_DROPPED_NAMED = 10


class Carried(Record):
    """One of the old plan's overrides, and what stands for it in the new plan."""

    old: Override
    new: tuple[Override, ...]  # Several if a glob or a scope no longer matches the same nodes, and is expanded to ids.


class Dropped(Record):
    """An override, a part of one, or an option that has no place in the new plan."""

    subject: str  # The selector, the old node's id, or the option's value.
    why: Literal["ambiguous", "gone"]
    reason: str  # A sentence that names the subject.
    candidates: tuple[str, ...] = ()  # Of an ambiguous node: the ids that it may have now.


class Change(Record):
    """A node that has another precision or another type of integer weights than it had, or a new one."""

    id: str
    old_id: str | None  # These two are None for a new node.
    before: str | None
    after: str  # Such as "fp16", or "fp16 with int4 weights".
    reason: str


@dataclass(frozen=True)
class Transfer:
    """From `transfer_plan`."""

    plan: Plan
    carried: tuple[Carried, ...]
    dropped: tuple[Dropped, ...]
    matches: Mapping[str, str]  # From the old plan's ids to the model's.
    new_nodes: tuple[str, ...]  # Nodes of the new plan that no old node was matched to, except Constants.
    _about_matches: tuple[str, ...] = field(repr=False)
    _without_inputs: tuple[str, ...] = field(repr=False)  # Warnings that apply until the plan gets real inputs.
    _types: Mapping[str, tuple[str, str | None]] = field(repr=False)  # By old id: precision and integer type.

    @property
    def message(self) -> str:
        """The outcome in counts."""
        return (
            f"Overrides carried over: {len(self.carried):,}. Dropped: {len(self.dropped):,}. "
            f"Nodes matched: {len(self.matches):,}, and new or unmatched: {len(self.new_nodes):,}."
        )

    def warnings(self, plan: Plan | None = None) -> tuple[str, ...]:
        """All warnings about the transfer. `plan` is a later edit of the carried plan, and defaults to it."""
        reasons = [item.reason for item in self.dropped[:_DROPPED_NAMED]]
        if more := len(self.dropped) - len(reasons):
            reasons.append(f"And {more:,} more are dropped.")
        return (*reasons, *self.cautions(plan))

    def cautions(self, plan: Plan | None = None) -> tuple[str, ...]:
        """The warnings, except those about dropped items."""
        return self._about_matches + (() if (plan or self.plan).is_calibrated else self._without_inputs)

    def changes(self, plan: Plan | None = None) -> tuple[Change, ...]:
        """How `plan`, or else the carried one, differs from the old plan. Ranges and edits change the answer."""
        old_ids, new = {node: old for old, node in self.matches.items()}, set(self.new_nodes)
        changes = []
        for node, now in (plan or self.plan).nodes.items():
            was, types = self._types.get(old_ids.get(node, "")), (now.precision, now.integer_type)
            if was not in (None, types) or node in new:
                reason = without_flags(now.weights_reason if was and was[0] == now.precision else now.reason)
                before, after = was and _named(*was), _named(*types)
                changes.append(Change(id=node, old_id=old_ids.get(node), before=before, after=after, reason=reason))
        return tuple(changes)


def _named(precision: str, weights: str | None) -> str:
    return f"{precision} with {weights} weights" if weights else precision
