import math

import pytest

from components.plots import error, tradeoff
from tests.app import models, results


@pytest.mark.parametrize(
    ("errors", "kind", "ends"),
    [
        ((0, 1e-3, 2e-3), None, None),
        ((0, 1e-5, math.inf), "log", ("0", "NaN/Inf")),
        ((math.inf,), "log", ("0.1×", "NaN/Inf")),
    ],
)
def test_every_run_has_a_place_on_the_axis(errors, kind, ends):
    points = [tradeoff.Point(at, str(at), at, value, value / 1e-3, True) for at, value in enumerate(errors)]
    plot = tradeoff.scatter(points, tradeoff.COST, marked=0)
    axis = plot.layout.yaxis
    assert (axis.type, axis.ticktext and (axis.ticktext[0], axis.ticktext[-1])) == (kind, ends)
    assert all(axis.range[0] <= (math.log10(y) if kind else y) <= axis.range[1] for y in plot.data[0].y)


def test_an_outputs_name_is_not_markup():
    plot = error.per_output(results.comparison(models.HOSTILE[0], "node"), most=1, name_length=99)
    assert plot.layout.yaxis.ticktext[0].startswith("&lt;img")
    assert "<img" not in plot.data[0].hovertext[0]


def test_elements_that_are_not_finite_are_left_out_of_the_value_plots():
    output = results.comparison("y", "node").outputs["y"]
    assert error.values(output).data[1].x == (1.0, 2.0)
    assert len(error.histogram(output).data[0].x) == 2
