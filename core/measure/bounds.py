"""How much error the user accepts."""

import math
import re
from collections.abc import Collection, Iterable, Mapping

from ..errors import InputError
from ..record import Record

METRIC = "(metric)"  # The name under which a metric of the user's stands among the outputs.


class Bounds(Record):
    """`default` is for every output that `outputs` does not name. There, None leaves an output out."""

    default: float | None = None
    outputs: dict[str, float | None] = {}

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Bounds":
        """Each is a number for all outputs, NAME=E for one, or NAME=ignore."""
        default = None
        outputs: dict[str, float | None] = {}
        for text in texts:
            name, equals, number = text.rpartition("=")
            if equals and number.strip() == "ignore":
                outputs[name] = None
                continue
            if equals:
                outputs[name] = cls.number(number)
            else:
                default = cls.number(number)
        return cls(default=default, outputs=outputs)

    @staticmethod
    def number(text: str) -> float:
        """One bound as a person types it: 1e-3, 0.001, 0,001 or 0.1%."""
        typed = text.strip()
        digits = typed.removesuffix("%").strip()
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
            readings = f"{digits.replace(',', '.')} or {digits.replace(',', '')}"
            raise InputError(f"The error bound '{typed}' can be read in two ways. Write {readings}.")
        try:
            value = float(digits.replace(",", ".").replace("\N{MINUS SIGN}", "-")) / (100 if digits != typed else 1)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise InputError(f"'{typed}' is not an error bound. Write a number of 0 or more, such as 1e-3 or 0.1%.")
        return value

    @property
    def given(self) -> bool:
        """Whether any output has a bound."""
        return any(bound is not None for bound in (self.default, *self.outputs.values()))

    def bound(self, name: str) -> float | None:
        return self.outputs.get(name, self.default)

    def ignores(self, name: str) -> bool:
        return name in self.outputs and self.outputs[name] is None


def on_the_metric(bounds: Bounds) -> Bounds:
    """Where the user gives a metric, the default bound is for it alone."""
    return bounds if bounds.default is None else Bounds(outputs={METRIC: bounds.default, **bounds.outputs})


MaxError = Bounds | float | Mapping[str, float | None] | None


def checked_bounds(given: MaxError, names: Collection[str]) -> Bounds:
    if not isinstance(given, Bounds):
        given = Bounds(outputs=dict(given)) if isinstance(given, Mapping) else Bounds(default=given)
    for name in given.outputs:
        if name not in names:
            raise InputError(
                f"The model has no output '{name}' to bound. Its outputs are {', '.join(map(repr, names))}."
            )
    for value in (given.default, *given.outputs.values()):
        if value is not None and not (math.isfinite(value) and value >= 0):
            raise InputError(f"{value} is not an error bound. Give a finite number of 0 or more, such as 1e-3.")
    if all(map(given.ignores, names)):
        raise InputError("Every output is ignored, so there is nothing to measure. Bound at least one.")
    return given
