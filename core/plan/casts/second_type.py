"""Nodes in the *second* type, the low type that is not their plan's: bf16 in an fp16 plan, or the reverse."""

from collections.abc import Collection, Mapping

from ...targets.op_table import Colour
from ..colours.defaults import Verdict
from .follow import Following


def spread(
    following: Following, defaults: Mapping[int, Verdict], chosen: Mapping[int, Colour], given: Collection[int]
) -> set[int]:
    """The nodes in the second type: those `given` it, `follow` nodes fed only by them, and their own Constants.

    `following` and `defaults` are the second type's, so its guards and kernels decide which nodes may follow. `chosen`
    are the colours that overrides give.
    """
    wiring = following.wiring
    colours: dict[int, Colour] = dict.fromkeys(defaults, "never")
    for index, verdict in defaults.items():
        follows = verdict.colour == "follow" == chosen.get(index, "follow") and index not in wiring.constants
        # An embedding has no float input to follow, and would otherwise always take the second type.
        if follows and (wiring.feeds[index] or index in wiring.sources):
            colours[index] = "follow"
    colours |= dict.fromkeys(given, "always")
    found = {
        end for end in following.follow(colours, (), set()) if isinstance(end, int) and end not in wiring.constants
    }
    theirs = (index for index in wiring.constants if wiring.readers[index] and found.issuperset(wiring.readers[index]))
    return found | {index for index in theirs if chosen.get(index) != "never"}
