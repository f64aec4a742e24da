"""The colours of the graph and the plots. Categories are Okabe and Ito's; scales also run from light to dark."""

from typing import NamedTuple

from core import internal

INK, WHITE = "#1c2430", "#ffffff"
BLUE, SKY, ORANGE, RED, GREEN = "#0072b2", "#a5d5f2", "#f0a830", "#c4400a", "#00795a"
SAND = "#fbe0ad"  # To ORANGE as SKY is to BLUE: a follower that ends in fp32.
MINT = "#a8dfc9"  # To GREEN likewise.
PINK = "#e3a7c8"
ROSE, WINE = "#cc79a7", "#571239"  # Integer weights: the fewer bits, the darker.
GREY, PALE, PURPLE = "#7a8390", "#dde1e7", "#7b2cbf"
HEAT = ("#67001f", "#c4400a", "#f59a4a", "#fdd9a0", "#fff7e0")  # The worst first.
_DARK = {BLUE, RED, GREEN, GREY, PURPLE, WINE, HEAT[0]}

INTENT = {"always": BLUE, "follow": SKY, "never": ORANGE}


class Shade(NamedTuple):
    label: str
    fill: str
    always: bool = True  # In the legend even where no node has it.

    @property
    def ink(self) -> str:
        return WHITE if self.fill in _DARK else INK


def of_precision(precision: str, dtype: str) -> str:
    """`dtype` is the plan's low type."""
    return BLUE if precision == dtype else GREEN if internal.is_low(precision) else ORANGE


def of_weights(stored: str) -> str:
    """For weights that are stored narrower than their node computes."""
    return {"int4": WINE, "int8": ROSE}.get(stored, SKY)


def of_intent(colour: str, precision: str) -> str:
    return SAND if colour == "follow" and not internal.is_low(precision) else INTENT[colour]
