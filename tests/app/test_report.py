import math
import re
from html.parser import HTMLParser

import pytest

import core
from tests.app import models, results


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.words = set(), set(), ""
        self.feed(markup)
        self.words = re.sub(r"\s+", " ", self.words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.words += data


@pytest.fixture
def plan(layered):
    return core.resolve(core.open_model(layered), overrides=[core.Override("op:Tanh", "never")])


def words(plan, **options):
    return Page(core.render_report(plan, results.comparison("y3", "/net/layer.0/dense/MatMul", **options))).words


def test_a_plan_that_was_never_run_says_so(plan):
    page = Page(core.render_report(plan))
    assert "Not measured" in page.words
    assert "Passes" not in page.words


def test_a_gpu_run_names_its_device_and_shows_emulation_beside_it(plan):
    found = words(plan)
    for phrase in ("Passes", "2.00× faster", "Measured on Test GPU", "emulated: 1.5e-3", "interval of 1.90 to 2.10"):
        assert phrase in found


def test_a_cpu_speed_up_is_not_the_headline(plan):
    found = words(plan, gpu=False)
    assert "It was not timed on a GPU" in found
    assert "say nothing about a GPU" in found
    assert "× faster" not in found
    assert "Emulated on the CPU" in found


@pytest.mark.parametrize(("error", "fault"), [(0.5, "The error of 'y3' is 5.0e-1"), (math.inf, "'y3' has NaN or Inf")])
def test_a_failure_is_the_verdict(plan, error, fault):
    assert f"Fails: not fit to deploy{fault}" in words(plan, error=error)


def test_an_error_just_over_its_bound_reads_as_over(plan):
    found = words(plan, error=1.004e-2)
    assert "is 1.004e-2, over the bound of 1.0e-2." in found
    assert found.count("1.004e-2") == 3  # The verdict, the card and the table.


def test_a_pass_on_synthetic_inputs_is_qualified(plan):
    assert "Passes on synthetic inputs only" in words(plan, synthetic=True)


def test_it_says_what_stayed_in_fp32_and_why(plan):
    found = words(plan)
    assert "Kept by an override: 4 nodes (4 Tanh)" in found
    assert plan.nodes["/net/layer.2/Tanh"].reason in found


def test_it_stands_alone_and_names_stay_text(tmp_path):
    model = core.open_model(models.hostile(tmp_path / "<b>.onnx"))
    plan = core.resolve(model, overrides=[core.Override("*", "never", note="<script>1</script>")])
    page = Page(core.render_report(plan, results.comparison(model.outputs[0].name, models.HOSTILE[0], error=1.0)))
    assert page.tags.isdisjoint({"script", "img", "link", "a", "iframe"})
    assert page.attributes.isdisjoint({"src", "href", "onerror"})
    assert all(name in page.words for name in models.HOSTILE)
    assert str(tmp_path) not in page.words
