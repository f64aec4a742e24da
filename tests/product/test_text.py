"""Figures read alike in the CLI, the workbench and the report."""

import math
import random

import pytest

import core


@pytest.mark.parametrize(
    ("error", "bound", "text"),
    [
        (0.00123, None, "1.2e-3"),
        (0.97, None, "9.7e-1"),
        (1.0, None, "1.0"),
        (250, None, "2.5e2"),
        (0, 0, "0"),
        (math.inf, 1e-2, "NaN/Inf"),
        (None, None, "–"),
        (5.04e-4, 5e-4, "5.04e-4"),
        (5.0004e-4, 5e-4, "5.0004e-4"),
        (4.96e-4, 5e-4, "5.0e-4"),
        (5.06e-4, 5.07e-4, "5.06e-4"),
    ],
)
def test_an_error(error, bound, text):
    assert core.format_error(error, bound) == text


def test_an_error_never_reads_on_the_wrong_side_of_its_bound():
    rng = random.Random(0)
    for _ in range(2000):
        bound = float(f"{10 ** rng.uniform(-7, 1):.{rng.randrange(4)}e}")
        error = bound * (1 + rng.choice((-1, 1)) * 10 ** rng.uniform(-12, -1))
        assert (float(core.format_error(error, bound)) > float(core.format_bound(bound))) == (error > bound)


def test_bounds_magnitudes_and_shares():
    assert [*map(core.format_bound, (0.01, 5.04e-4, 0, 2, 0.7 / 100))] == ["1.0e-2", "5.04e-4", "0", "2.0", "7.0e-3"]
    numbers = 65504, 3.4e38, 6.1e-5, 999.7, math.inf
    assert [*map(core.format_number, numbers)] == ["65,504", "3.4e38", "6.1e-5", "1,000", "Inf"]
    assert [*map(core.format_share, (0, 0.0123, 0.5, 0.999, 1))] == ["0%", "1.2%", "50%", ">99%", "100%"]
