"""Groups input and output names that differ only by a number, such as a KV cache's, into one row of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable


def fold_names(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The groups by label, in the order given. The label is like `present.*.key` with a count, or a lone name."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in names:
        is_number = name.isdecimal()  # Old exporters name unrelated values with plain numbers.
        groups[(name,) if is_number else tuple(re.split(r"[0-9]+", name))].append(name)
    folded = {}
    for members in groups.values():
        columns = zip(*(re.split(r"([0-9]+)", name) for name in members))
        label = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
        folded[label + f" ×{len(members)}" * (len(members) > 1)] = tuple(members)
    return folded
