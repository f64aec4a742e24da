"""A repair as the plan records it: enough to replay it without input data."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field


class RepairError(Exception):
    """A recorded repair does not fit the graph. The message is a clause, for the caller to put in a sentence."""


@dataclass(frozen=True)
class Repair:
    """`saturate_mask` limits `constants` to ±`bound`. `respell_norm` rewrites `nodes` in an equal form that fuses.

    `rescale` stores each value in `exponents` as that power of two times itself, and scales `constants` to match.
    Of `nodes`, `sum_in_blocks` and `raise_epsilon` change only those that are low.
    """

    kind: str
    nodes: Annotated[tuple[str, ...], Field(description="The nodes that it changes, or whose values it changes.")]
    reason: Annotated[str, Field(description="For people; may be reworded.")] = ""
    constants: tuple[str, ...] = ()
    bound: Annotated[float | None, Field(gt=0, allow_inf_nan=False)] = None
    exponents: Annotated[
        tuple[tuple[str, int], ...],
        Field(description="Replay works out the weights' scales from them, and refuses any that change the result."),
    ] = ()
    blocks: Annotated[tuple[int, ...], Field(description="From format 3: how many, for each of its nodes.")] = ()

    @property
    def name(self) -> str:
        """Identifies it among a plan's repairs, as in `skip_repairs`."""
        subjects = [name for name, _ in self.exponents] or self.constants
        return f"{self.kind}:{subjects[0]}" if subjects else self.kind


def scale_text(exponent: int) -> str:
    """1/16, or 16 times its size."""
    power = f"{2 ** abs(exponent):,}" if abs(exponent) <= 20 else f"2^{abs(exponent)}"
    return f"1/{power}" if exponent < 0 else f"{power} times its size"
