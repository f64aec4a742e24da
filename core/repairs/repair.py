"""A repair as the plan records it: all that replay needs, with no data."""

from dataclasses import dataclass
from typing import Literal


class RepairError(Exception):
    """A recorded repair does not fit the graph. The message is a clause."""


@dataclass(frozen=True)
class Repair:
    """`saturate_mask` limits `constants` to ±`bound`. `respell_norm` rewrites `nodes` in an equal form that fuses."""

    kind: Literal["saturate_mask", "respell_norm"]
    nodes: tuple[str, ...]  # The ids of the nodes that it changes, or whose values it changes.
    reason: str
    constants: tuple[str, ...] = ()
    bound: float | None = None
