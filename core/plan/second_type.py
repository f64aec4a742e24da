"""Nodes that compute in the other low type than their plan's: bf16 in an fp16 plan, or the reverse."""

from collections.abc import Collection, Mapping

from ..targets.op_table import Colour
from .defaults import Verdict
from .follow import Following


def spread(
    following: Following, defaults: Mapping[int, Verdict], chosen: Mapping[int, Colour], given: Collection[int]
) -> set[int]:
    """The nodes `given` that type, the followers that get all their inputs from them, and their own Constants.

    `following` and `defaults` are the second type's, so its own guards and kernels decide who may follow.
    `chosen` are the colours that overrides give.
    """
    wiring = following.wiring
    colours: dict[int, Colour] = dict.fromkeys(defaults, "never")
    for index, verdict in defaults.items():
        follows = verdict.colour == "follow" == chosen.get(index, "follow") and index not in wiring.constants
        # With no input to follow, an embedding would take any low type.
        if follows and (wiring.feeds[index] or index in wiring.sources):
            colours[index] = "follow"
    colours |= dict.fromkeys(given, "always")
    found = {
        end for end in following.follow(colours, (), set()) if isinstance(end, int) and end not in wiring.constants
    }
    theirs = (index for index in wiring.constants if wiring.readers[index] and found.issuperset(wiring.readers[index]))
    return found | {index for index in theirs if chosen.get(index) != "never"}
