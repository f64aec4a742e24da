"""A user's colour or weight type for the nodes that a selector matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import Field

from ..errors import InputError
from ..targets.lowtype import DType, low_type
from ..targets.op_table import COLOURS, Colour
from .selectors import Catalogue

WeightOverride = Literal["int4", "int8", "float"]


@dataclass(frozen=True)
class Override:
    """`selector` is a node id, a glob over ids, `scope:GLOB`, `op:TYPE`, or `id:` before an exact id.

    It gives either a `colour` or a type of `weights`, so a node may have one override of each kind.
    """

    selector: str
    colour: Colour | None = None
    note: Annotated[str, Field(description="Why. It becomes part of the node's reason.")] = ""
    tuned: Annotated[bool, Field(description="Made by the search, which may replace it. A user's is fixed.")] = False
    dtype: Annotated[DType | None, Field(description="With always: this low type, whatever the plan's is.")] = None
    keep_weights: Annotated[bool, Field(description="With never: the node's weights are not stored low.")] = False
    excluding: Annotated[tuple[str, ...], Field(description="Ids of nodes that it leaves alone.")] = ()
    weights: Annotated[
        WeightOverride | None,
        Field(description="From format 3, in place of a colour. With float they are not quantised."),
    ] = None

    def __post_init__(self) -> None:
        if isinstance(self.excluding, str):
            raise InputError(f"`excluding` is a list of node ids. Write ['{self.excluding}'].")
        object.__setattr__(self, "excluding", tuple(self.excluding))
        if self.dtype is not None and (low_type(self.dtype) and self.colour != "always"):
            raise InputError(f"Only an `always` override has a type. Make it always, or leave out {self.dtype}.")
        if self.keep_weights and self.colour != "never":
            raise InputError("Only a `never` override can keep weights in fp32. Make it never, or leave that out.")
        if self.weights is None and self.colour not in COLOURS:
            raise InputError(f"'{self.colour}' is not a colour. Use always, follow or never.")
        if self.weights not in (None, *get_args(WeightOverride)):
            raise InputError(f"'{self.weights}' is not a type for an override's weights. Use int4, int8 or float.")
        if self.weights and self.colour:
            raise InputError("An override gives a colour or a type of weights, and not both. Make two.")

    @property
    def says(self) -> str:
        """What it asks for, in one word."""
        return self.weights or self.dtype or str(self.colour)

    @property
    def may_narrow(self) -> bool:
        """Whether it can hold a node in a low type, or its weights in integers."""
        return self.says not in ("never", "float")

    @property
    def key(self) -> tuple[str, bool]:
        """A later override with the same key replaces it."""
        return self.selector, bool(self.weights)

    @property
    def reason(self) -> str:
        """As a node that obeys it gives it."""
        note = self.note.removesuffix(".")
        if self.tuned and note:
            return f"{note}."
        said = f"The override '{self.selector}' says {self.says}"
        return f"{said} ({note})." if note else f"{said}."


def winners(nodes: Catalogue, overrides: Sequence[Override], *, of_weights: bool = False) -> dict[int, Override]:
    """Each matched node's override: that of its colour, or else that `of_weights`.

    Ids take precedence over globs and scopes, and those over `op:`. The later wins a tie.
    """
    best: dict[int, tuple[int, Override]] = {}
    for override in (one for one in overrides if bool(one.weights) == of_weights):
        strength, found = nodes.match(override.selector)
        left_out = set(map(nodes.index_of.get, override.excluding))
        for index in found:
            if index not in left_out and (index not in best or best[index][0] <= strength):
                best[index] = strength, override
    return {index: override for index, (_, override) in best.items()}
