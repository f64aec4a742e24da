"""What --transfer did, for a person and as JSON."""

from typing import Any

from .. import Planned
from .output import say, table

_SHOWN = 10


def show_transfer(planned: Planned | None) -> None:
    """Prints what was carried over and what changed. Dropped overrides are printed with the warnings."""
    if planned is None or planned.transfer is None:
        return
    plan, transfer = planned.plan, planned.transfer
    say(f"Transferred. {transfer.message}")
    carried = [
        (
            item.old.selector,
            item.new[0].selector + f" and {len(item.new) - 1:,} more" * (len(item.new) > 1),
            item.old.dtype or item.old.colour,
            "tuned" if item.old.tuned else "you",
        )
        for item in sorted(transfer.carried, key=lambda item: item.old.tuned)
    ]
    changes = [(one.id, plan.where(one.id), one.before or "new", one.after) for one in transfer.changes(plan)]
    for header, rows in ((("override", "is now", "colour", "by"), carried), (("node", "scope", "was", "is"), changes)):
        if rows:
            table(header, rows[:_SHOWN])
        if rows[_SHOWN:]:
            say(f"  and {len(rows) - _SHOWN:,} more, which --json lists.")


def transfer_json(planned: Planned | None) -> dict[str, Any]:
    """The "transfer" key for a command's JSON. Empty without --transfer."""
    if planned is None or planned.transfer is None:
        return {}
    plan, transfer = planned.plan, planned.transfer
    parts = {"carried": transfer.carried, "dropped": transfer.dropped, "changes": transfer.changes(plan)}
    listed = {key: [item.model_dump() for item in items] for key, items in parts.items()}
    return {"transfer": listed | {"new": transfer.new_nodes, "matched": len(transfer.matches)}}
