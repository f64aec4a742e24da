"""How much error the user accepts."""

import fnmatch
import math
import re
from collections.abc import Collection, Iterable, Mapping

from ..errors import InputError
from ..record import Record
from ..targets.lowtype import IntType, is_integer, low_type
from ..text import format_bound
from .folding import fold_names

METRIC = "(metric)"  # The name under which a user's metric is listed among the outputs.
BUILT_IN = "(built-in)"  # The key of the bound on the built-in inputs.
KL, MASKS = "(kl)", "(masks)"
# The task metrics that a user can bound like an output, the most informative first, with what each needs.
TASK_METRICS = {
    "(text)": "It needs {generate}.",
    "(labels)": "It needs an output that gives classes or tokens.",
    "(accuracy)": "It needs {labels}.",
    KL: "It needs an output of logits or probabilities.",
    MASKS: "It needs an output that is a mask.",
    "(rows)": "It needs outputs that a TopK or an NMS chose.",
    "(boxes)": "It needs an output of boxes.",
    "(cosine)": "It needs an output that is an embedding.",
    "(neighbours)": "It needs an output that is an embedding, and three examples or more.",
}
# The task metrics that are a share of the examples, each with the loosest bound that may be typed without a % sign.
# People write 0.5 for half a percent, and as a share it would let half of the answers be wrong.
SHARES = {"(text)": 0.1, "(labels)": 0.1, "(accuracy)": 0.05, "(rows)": 0.1, "(neighbours)": 0.1}
# With integer weights: the default bound on the error on real inputs, and on made-up ones.
_INTEGER_BOUNDS: dict[IntType, tuple[float, float]] = {"int8": (5e-2, 1.5e-1), "int4": (2e-1, 5e-1)}


def _loosest_without_percent(name: str) -> float:
    return SHARES.get(f"({name.strip('()')})", math.inf)


def _matches(pattern: str, name: str) -> bool:
    return name != METRIC and name not in TASK_METRICS and fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


class Bounds(Record):
    """Error bounds. `default` applies to every output that `outputs` does not name.

    A key of `outputs` is a name, a glob with * and ?, or a task metric such as (labels); the value None ignores
    that output. A name takes precedence over a glob, and a later glob over an earlier one.
    """

    default: float | None = None
    outputs: dict[str, float | None] = {}

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Bounds":
        """Each text is a number for all outputs, NAME=E for one, or NAME=ignore."""
        default = None
        outputs: dict[str, float | None] = {}
        for text in texts:
            name, equals, number = text.rpartition("=")
            outputs.pop(name, None)
            if equals:
                outputs[name] = None if number.strip() == "ignore" else cls.number(number, name)
            else:
                default = cls.number(number)
        return cls(default=default, outputs=outputs)

    @staticmethod
    def number(text: str, name: str = "") -> float:
        """One bound as a person types it: 1e-3, 0.001, 0,001 or 0.1%. `name` is what it bounds."""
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
        if digits == typed and value > _loosest_without_percent(name):
            readings = f"{value:g}%" + f", or {100 * value:g}% if you mean that" * (value <= 1)
            raise InputError(f"The bound {typed} on {name} is a share, and can be read in two ways. Write {readings}.")
        return value

    @staticmethod
    def typed(bound: float, name: str = "") -> str:
        """The reverse of `number`."""
        is_share = math.isfinite(_loosest_without_percent(name))
        return f"{100 * bound:.12g}%" if is_share and bound else format_bound(bound)

    @property
    def given(self) -> bool:
        """Whether any output has a bound."""
        named = (bound for name, bound in self.outputs.items() if name != BUILT_IN)
        return any(bound is not None for bound in (self.default, *named))

    @property
    def task_metrics(self) -> dict[str, float]:
        """The bounds on task metrics."""
        return {name: bound for name, bound in self.outputs.items() if name in TASK_METRICS and bound is not None}

    def _key(self, name: str) -> str | None:
        globs = (key for key in reversed(self.outputs) if _matches(key, name))
        return name if name in self.outputs else next(globs, None)

    def bound(self, name: str) -> float | None:
        key = self._key(name)
        return self.default if key is None else self.outputs[key]

    def has_own(self, name: str) -> bool:
        """Whether a name or a glob decides the output's bound, and not `default`."""
        return self._key(name) is not None

    def ignores(self, name: str) -> bool:
        key = self._key(name)
        return key is not None and self.outputs[key] is None

    def fitted(self, names: Collection[str]) -> "Bounds":
        """A copy without the keys that match none of these outputs."""
        words = {*TASK_METRICS, BUILT_IN, *names}
        known = (key for key in self.outputs if key in words or any(_matches(key, name) for name in names))
        return Bounds(default=self.default, outputs={key: self.outputs[key] for key in known})


def default_bound(dtype: str, *, synthetic: bool = False) -> float:
    """The bound on an output's error where the user gives none. On synthetic inputs it is much looser."""
    if is_integer(dtype):
        return _INTEGER_BOUNDS[dtype][synthetic]
    return low_type(dtype).gross_bound if synthetic else low_type(dtype).default_bound


def on_the_metric(bounds: Bounds) -> Bounds:
    """Moves the default bound from the outputs to the user's metric."""
    return bounds if bounds.default is None else Bounds(outputs={METRIC: bounds.default, **bounds.outputs})


MaxError = Bounds | float | Mapping[str, float | str | None] | None


def checked_bounds(given: MaxError, names: Collection[str]) -> Bounds:
    """`given` as `Bounds` for the outputs `names`. Raises for an unknown output or an impossible value."""
    if isinstance(given, Mapping):
        typed = {name: None if bound is None else Bounds.number(str(bound), name) for name, bound in given.items()}
        given = Bounds(outputs=typed)
    elif not isinstance(given, Bounds):
        given = Bounds(default=given)
    # Brackets need quoting in a shell, so `labels` also means (labels), unless an output has that name.
    words = {*TASK_METRICS, BUILT_IN}
    full_name = {key: f"({key})" if f"({key})" in words and key not in names else key for key in given.outputs}
    given = Bounds(default=given.default, outputs={full_name[key]: bound for key, bound in given.outputs.items()})
    for key in given.outputs.keys() - given.fitted(names).outputs.keys():
        raise InputError(
            f"The model has no output '{key}' to bound. Its outputs are {', '.join(map(repr, fold_names(names)))}."
        )
    for value in (given.default, *given.outputs.values()):
        if value is not None and not (math.isfinite(value) and value >= 0):
            raise InputError(f"{value} is not an error bound. Give a finite number of 0 or more, such as 1e-3.")
    if all(map(given.ignores, names)) and not given.task_metrics:
        raise InputError("Every output is ignored, so there is nothing to measure. Bound at least one.")
    return given
