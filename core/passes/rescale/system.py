"""Homogeneous linear equations over named unknowns, solved by incremental Gaussian elimination."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

Form = dict[str, Fraction]  # A linear combination: each free unknown's coefficient.


class System:
    """Each unknown is a linear combination of the free ones, so any values for those satisfy all the equations."""

    def __init__(self) -> None:
        self._forms: dict[str, Form] = {}
        self._age: dict[str, int] = {}
        self._dependants: dict[str, set[str]] = defaultdict(set)

    def form(self, name: str) -> Form:
        if name not in self._forms:
            self._forms[name], self._age[name] = {name: Fraction(1)}, len(self._age)
            self._dependants[name].add(name)
        return self._forms[name]

    def reach(self, free: str) -> int:
        return len(self._dependants[free])

    def dependants(self, free: str) -> Form:
        """How far each unknown moves when `free` moves by 1."""
        return {name: self._forms[name][free] for name in sorted(self._dependants[free], key=self._age.__getitem__)}

    def require_zero(self, terms: Iterable[tuple[str, int]]) -> None:
        """Add the equation `sum(terms) = 0`. It eliminates the newest unknown, on which the fewest others depend."""
        total: Form = {}
        for name, coefficient in terms:
            _add(total, self.form(name), Fraction(coefficient))
        if not total:
            return
        pivot = max(total, key=self._age.__getitem__)
        for name in self._dependants.pop(pivot):
            form = self._forms[name]
            _add(form, total, -form[pivot] / total[pivot])
            for free in total.keys() - {pivot}:
                (self._dependants[free].add if free in form else self._dependants[free].discard)(name)


def _add(form: Form, other: Form, times: Fraction) -> None:
    for name, coefficient in other.items():
        form[name] = form.get(name, 0) + times * coefficient
        if not form[name]:
            del form[name]
