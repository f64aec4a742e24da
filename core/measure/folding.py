"""Folds the names of ports that differ only by a number, such as a KV cache's, so that each kind takes one row."""

import re
from collections import defaultdict
from collections.abc import Iterable


def fold_names(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Each group under a label, in the order given. That is `present.*.key` for several, and for one its name."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in names:
        is_number = name.isdecimal()  # Old exporters number unrelated values so.
        groups[(name,) if is_number else tuple(re.split(r"[0-9]+", name))].append(name)
    folded = {}
    for members in groups.values():
        columns = zip(*(re.split(r"([0-9]+)", name) for name in members))
        label = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)
        folded[label + f" ×{len(members)}" * (len(members) > 1)] = tuple(members)
    return folded
