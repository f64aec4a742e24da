"""A user's colour for the nodes that a selector matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..errors import InputError
from ..targets.lowtype import DType, low_type
from ..targets.op_table import COLOURS, Colour
from .selectors import Catalogue


@dataclass(frozen=True)
class Override:
    """`selector` is a node id, a glob over ids, `scope:GLOB`, `op:TYPE`, or `id:` before an exact id."""

    selector: str
    colour: Colour
    note: Annotated[str, Field(description="Why. It becomes part of the node's reason.")] = ""
    tuned: Annotated[bool, Field(description="Made by the search, which may replace it. A user's is fixed.")] = False
    dtype: Annotated[DType | None, Field(description="With always: this low type, whatever the plan's is.")] = None
    keep_weights: Annotated[bool, Field(description="With never: the node's weights are not stored low.")] = False
    excluding: Annotated[tuple[str, ...], Field(description="Ids of nodes that it leaves alone.")] = ()

    def __post_init__(self) -> None:
        if isinstance(self.excluding, str):
            raise InputError(f"`excluding` is a list of node ids. Write ['{self.excluding}'].")
        object.__setattr__(self, "excluding", tuple(self.excluding))
        if self.dtype is not None and (low_type(self.dtype) and self.colour != "always"):
            raise InputError(f"Only an `always` override has a type. Make it always, or leave out {self.dtype}.")
        if self.keep_weights and self.colour != "never":
            raise InputError("Only a `never` override can keep weights in fp32. Make it never, or leave that out.")
        if self.colour not in COLOURS:
            raise InputError(f"'{self.colour}' is not a colour. Use always, follow or never.")


def winners(nodes: Catalogue, overrides: Sequence[Override]) -> dict[int, Override]:
    """Each matched node's override.

    Ids take precedence over globs and scopes, and those over `op:`. The later wins a tie.
    """
    best: dict[int, tuple[int, Override]] = {}
    for override in overrides:
        strength, found = nodes.match(override.selector)
        left_out = set(map(nodes.index_of.get, override.excluding))
        for index in found:
            if index not in left_out and (index not in best or best[index][0] <= strength):
                best[index] = strength, override
    return {index: override for index, (_, override) in best.items()}
