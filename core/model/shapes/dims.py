"""Exact arithmetic on the lengths of axes. Two lengths compare equal only if they are equal in every run."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass

from ..walk import Names

Term = tuple[str, ...]  # A product of symbols, sorted. The empty one is the number 1.
_MOST_TERMS, _MOST_FACTORS = 16, 8


@dataclass(frozen=True)
class Size:
    """A polynomial in symbols, such as `batch*12` or `past + new`. No symbol is ever negative."""

    terms: tuple[tuple[Term, int], ...]

    @functools.cached_property
    def text(self) -> str:
        if symbol := self.symbol:
            return symbol
        parts = []
        for term, factor in sorted(self.terms, key=lambda item: not item[0]):
            factors = [name if re.fullmatch(r"\w+", name) else f"({name})" for name in term]
            parts.append("*".join(factors + [str(factor)] * (factor != 1 or not term)))
        return " + ".join(parts)

    @property
    def symbol(self) -> str | None:
        """The symbol's name, if the polynomial is a single symbol."""
        term, factor = self.terms[0]
        return term[0] if len(self.terms) == len(term) == factor == 1 else None

    @property
    def factors(self) -> "list[list[Dim]]":
        """For each of its terms, the single symbols and the number that it is the product of."""
        return [
            [*(Size((((name,), 1),)) for name in term), *[factor] * (factor != 1 or not term)]
            for term, factor in self.terms
        ]


Dim = int | Size
Dims = tuple[Dim, ...]


def _terms(dim: Dim) -> Iterable[tuple[Term, int]]:
    return dim.terms if isinstance(dim, Size) else [((), dim)]


def _collect(terms: Iterable[tuple[Term, int]]) -> Dim:
    total: Counter[Term] = Counter()
    for term, factor in terms:
        total[term] += factor
    kept = sorted((term, factor) for term, factor in total.items() if factor)
    return Size(tuple(kept)) if any(term for term, _ in kept) else total[()]


def never_negative(dim: Dim) -> bool:
    return all(factor >= 0 for _, factor in _terms(dim))


def _times(first: Dim, second: Dim) -> list[tuple[Term, int]]:
    return [(tuple(sorted(a + b)), m * n) for a, m in _terms(first) for b, n in _terms(second)]


def product(*dims: Dim) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim if isinstance(result, int) and isinstance(dim, int) else _collect(_times(result, dim))
    return result


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless the division leaves no remainder in any run."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and not dividend % divisor else None
    (lead, scale), terms = max(_terms(divisor), key=lambda item: len(item[0])), []
    for term, factor in _terms(dividend):
        if scale and factor % scale == 0 and not Counter(lead) - Counter(term):
            terms.append((tuple(sorted((Counter(term) - Counter(lead)).elements())), factor // scale))
    exact = _collect(terms)
    return exact if product(exact, divisor) == dividend else None


class Symbols:
    """Creates the symbols of one inference run, and does the arithmetic that may need a new symbol."""

    def __init__(self, taken: Collection[str] = (), equal: Mapping[str, str] = {}) -> None:
        """`taken` are names to avoid. `equal` is the `met` attribute of an earlier run on the same graph."""
        self._names, self.equal = Names(taken), equal
        self._declared: dict[str, str] = {}  # For each input axis, the name that the model gives it.
        self._derived: dict[tuple[Hashable, ...], Size] = {}
        self._recipes: dict[Dim, tuple[Hashable, ...]] = {}
        self.met: dict[str, str] = {}  # Input axes of one declared name that were broadcast against each other.
        self.certain = True  # False inside a subgraph, which may never run.

    def _named(self, name: str) -> Size:
        return Size((((name,), 1),))

    def input_axis(self, declared: int | str | None) -> Size:
        if not isinstance(declared, str):
            return self.unknown()
        name = self._names.fresh(declared) if declared in self._declared else declared
        self._declared[name] = declared
        return self._named(self._root(self.equal, name))

    def unknown(self) -> Size:
        return self._named(self._names.fresh("length"))

    def is_input_axis(self, size: Size) -> bool:
        return size.symbol in self._declared

    def is_made_up(self, size: Size) -> bool:
        return any(name not in self._declared for term, _ in size.terms for name in term)

    def _derive(self, *recipe: Hashable) -> Size:
        """One symbol for each distinct calculation that a polynomial cannot express."""
        if recipe not in self._derived:
            self._derived[recipe] = size = self.unknown()
            self._recipes[size] = recipe
        return self._derived[recipe]

    def add(self, first: Dim, second: Dim, sign: int = 1) -> Dim:
        if isinstance(first, int) and isinstance(second, int):
            return first + sign * second
        return _collect([*_terms(first), *((term, sign * factor) for term, factor in _terms(second))])

    def multiply(self, *dims: Dim) -> Dim:
        result: Dim = 1
        for dim in dims:
            if isinstance(result, int) and isinstance(dim, int):
                result *= dim
                continue
            pairs = _times(result, dim)
            unwieldy = len(pairs) > _MOST_TERMS or any(len(term) > _MOST_FACTORS for term, _ in pairs)
            result = self.unknown() if unwieldy else _collect(pairs)
        return result

    def divide(self, dividend: Dim, divisor: Dim) -> Dim:
        """Rounds down. Neither may be negative."""
        if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
            return dividend // divisor
        exact = quotient(dividend, divisor)
        return self._derive("quotient", dividend, divisor) if exact is None else exact

    def least(self, first: Dim, second: Dim) -> Dim:
        """Neither may be negative."""
        if never_negative(self.add(second, first, -1)):
            return first
        if never_negative(self.add(first, second, -1)):
            return second
        return self._derive("least", frozenset((first, second)))

    def is_capped(self, dim: Dim, whole: Dim) -> bool:
        """Whether `dim` is `whole` up to some limit, as a slice of a table of positions is."""
        return whole in self._parts(dim, "least")

    def at_least_zero(self, dim: Dim) -> Dim:
        return dim if never_negative(dim) else 0 if isinstance(dim, int) else self._derive("positive part", dim)

    def broadcast(self, first: Dim, second: Dim) -> Dim:
        if first == second or second == 1:
            return first
        if first == 1:
            return second
        # Broadcasting requires the symbol to be that number, or 1.
        if isinstance(first, int) or isinstance(second, int):
            return first if isinstance(first, int) else second
        # Either may be 1 at run time, so the result is a new symbol, identified by the set of lengths that were
        # broadcast.
        parts = self._parts(first, "broadcast") | self._parts(second, "broadcast")
        parts -= {part for part in parts if not parts.isdisjoint(self._parts(part, "least") - {part})}
        self._note_meeting(parts)
        return next(iter(parts)) if len(parts) == 1 else self._derive("broadcast", parts)

    def _parts(self, dim: Dim, calculation: str) -> frozenset[Dim]:
        recipe = self._recipes.get(dim, ("",))
        return recipe[1] if recipe[0] == calculation and isinstance(recipe[1], frozenset) else frozenset([dim])

    def note_match(self, dims: Dims, target: Iterable[Dim | None]) -> None:
        """An input axis that is only in a value's `dims` has met one that is only in the `target` it is fitted to."""
        before, after = (
            {name for dim in some if dim for term, _ in _terms(dim) for name in term} for some in (dims, target)
        )
        for pair in itertools.product(before - after, after - before):
            self._note_meeting(map(self._named, pair))

    def _note_meeting(self, dims: Iterable[Dim]) -> None:
        axes = sorted(dim.text for dim in dims if isinstance(dim, Size) and self.is_input_axis(dim) and self.certain)
        first: dict[str, str] = {}
        for axis in axes:
            other = first.setdefault(self._declared[axis], axis)
            kept, merged = sorted(self._root(self.met, name) for name in (axis, other))
            if kept != merged:
                self.met[merged] = kept

    @staticmethod
    def _root(equal: Mapping[str, str], name: str) -> str:
        while name in equal:
            name = equal[name]
        return name
