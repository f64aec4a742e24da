"""How much error the user accepts."""

import math
from collections.abc import Collection, Iterable, Mapping

from ..errors import InputError
from ..record import Record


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
            try:
                value = float(number)
            except ValueError:
                raise InputError(f"'{text}' is not an error bound. Write 1e-3, NAME=1e-3 or NAME=ignore.") from None
            if equals:
                outputs[name] = value
            else:
                default = value
        return cls(default=default, outputs=outputs)

    def bound(self, name: str) -> float | None:
        return self.outputs.get(name, self.default)

    def ignores(self, name: str) -> bool:
        return name in self.outputs and self.outputs[name] is None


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
