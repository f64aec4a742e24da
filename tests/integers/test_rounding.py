"""The rounding of one matrix."""

import numpy as np
import pytest

from core.model.quantising import Scheme, quantise
from tests.helpers import normal, sweep
from tests.integers.models import relative, widened

SCHEMES = Scheme(8, 32, False), Scheme(4, 32, False), Scheme(4, 32, True), Scheme(4, 16, True)


def rounded(matrix, scheme):
    codes, scales, zero_points = quantise([matrix], *matrix.shape, True, scheme)
    return widened(codes, scales, zero_points if scheme.has_zero_points else None, scheme.bits)


def to_nearest(matrix, top):
    """Each block's range in equal steps, with a whole zero point."""
    blocks = matrix.reshape(-1, 32).astype(float)
    lowest, step = blocks.min(1, keepdims=True), np.ptp(blocks, axis=1, keepdims=True) / top
    zero = np.rint(-lowest / step)
    return ((np.clip(np.rint(blocks / step) + zero, 0, top) - zero) * step).reshape(matrix.shape)


@pytest.mark.parametrize(("scheme", "error"), list(zip(SCHEMES, (0.0054, 0.083, 0.077, 0.064))))
def test_the_error_on_normal_weights(scheme, error):
    matrix = normal(256, 96)
    assert relative(rounded(matrix, scheme), matrix) == pytest.approx(error, rel=0.04)


def test_the_search_beats_rounding_to_nearest():
    matrix = normal(256, 128) ** 3
    assert relative(rounded(matrix, SCHEMES[2]), matrix) < 0.98 * relative(to_nearest(matrix, 15), matrix)


@sweep(8)
def test_the_layout_and_the_slabs_change_no_byte(seed):
    random, scheme = np.random.default_rng(seed), SCHEMES[seed % 4]
    count, terms = int(random.integers(1, 3000)), 32 * int(random.integers(1, 6))
    matrix = normal(count, terms, seed=seed)
    whole = quantise([matrix], count, terms, True, scheme)
    by_rows = quantise(np.array_split(matrix, min(count, 3)), count, terms, True, scheme)
    by_terms = quantise(np.split(matrix.T.copy(), terms // 32), count, terms, False, scheme)
    for other in (by_rows, by_terms):
        assert [part.tobytes() for part in other] == [part.tobytes() for part in whole]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_blocks_of_zeros_of_one_value_and_of_extreme_sizes(scheme):
    plain = normal(32)
    matrix = np.float32([plain * 0, plain * 0 + 3, plain * 0 - 3, plain * 1e30, plain * 1e-30, abs(plain) + 5])
    found = rounded(matrix, scheme)
    assert not found[0].any() and found[1:3] == pytest.approx(matrix[1:3], rel=1e-6)
    assert max(relative(*pair) for pair in zip(found[3:], matrix[3:].astype(float))) < 0.12


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_scale_is_below_the_least(scheme):
    matrix = normal(64, 64) * np.float32(10.0 ** np.linspace(-7, -1, 64))[:, None]
    floored = scheme._replace(least_scale=2.0**-14)
    assert abs(quantise([matrix], 64, 64, True, floored).scales).min() >= 2.0**-14 * (1 - 1e-6)
    assert abs(rounded(matrix, floored) - matrix)[:20].max() <= 2.0**-14
