"""Fixing a plan that measures wrong: the worst row, and the fewest changes that meet a bound."""

import json
import re

import numpy as np
import pytest

import core
from core.metrics.rows import worst_row
from tests.helpers import CASES, low, normal, overrides, with_ranges

BAD_ROW = CASES.parent / "more_cases" / "one_bad_row_of_many"
ON_BAD_ROW = [BAD_ROW / "model.onnx", "--inputs", BAD_ROW / "inputs.npz"]


@pytest.mark.parametrize(("place", "shown"), [((1, 70), "[1, 70, :]"), ((..., 5), "[..., 5]")])
def test_the_worst_row_is_found_with_its_place(place, shown):
    expected = normal(2, 3000, 64)
    found = expected.copy()
    found[place] *= 1.25
    assert worst_row(expected, found, None, least=0, counts_tiny=False) == (pytest.approx(0.25, rel=1e-4), shown)


def test_a_row_near_zero_is_not_ruined_by_an_error_that_the_others_have_too():
    expected = normal(50, 64) * np.float32([[1e-6]] + [[1]] * 49)
    assert (
        worst_row(expected, expected + normal(50, 64, scale=1e-3, seed=1), None, least=0, counts_tiny=False).error
        < 6e-3
    )


@pytest.mark.parametrize(("ending", "is_ruined"), [("Identity", True), ("Relu", False)])
def test_a_channel_that_vanishes_counts_where_a_layer_gives_it(ending, is_ruined, build):
    w = normal(8, 16) * np.float32([1e-9] + [1] * 15)
    model = build(f"g (float[20,8] x) => (float[20,16] y) {{ h = MatMul(x, w) y = {ending}(h) }}", w=w)
    (y,) = core.compare(*with_ranges(model, {"x": normal(20, 8)}), device="cpu", max_error=1e-2).outputs.values()
    assert y.error < 1e-2 and y.passed is not is_ruined


def test_a_ruined_row_fails_every_command_alike(cli):
    compared = cli("compare", *ON_BAD_ROW, "--device", "cpu", "--max-error", "1e-2")
    assert compared.status == 1 and "FAIL: [700, :] is ruined" in compared.out
    assert cli("compare", *ON_BAD_ROW, "--device", "cpu").status == 1
    tuned = cli("tune", *ON_BAD_ROW, "--device", "cpu", "--max-error", "1e-2", "-o", "t.onnx", "--json")
    assert tuned.status == 0 and tuned.json["outputs"]["y"]["worst_row"] < 4e-2
    converted = cli("convert", *ON_BAD_ROW, "-o", "o.onnx")
    assert converted.status == 0 and converted.err == ""
    assert "[700, :] of it is 21% off" in converted.out and "trap/MatMul_1  Measuring kept it" in converted.out
    measured = cli("compare", *ON_BAD_ROW, "--mixed", "o.onnx", "--device", "cpu", "--json").json
    assert measured["outputs"]["y"]["worst_row"] == 0 < measured["outputs"]["side"]["error"]


def test_neither_an_override_nor_a_replayed_plan_is_changed(cli, tmp_path):
    assert cli("convert", BAD_ROW / "model.onnx", "-o", "bad.onnx", "--save-plan", "p.json").status == 0
    for fixed, words in ((["--plan", "p.json"], "replayed as it is"), (["--always", "trap/MatMul_1"], "the overrides")):
        gated = cli("convert", *ON_BAD_ROW, "-o", "o.onnx", *fixed)
        assert gated.status == 1 and words in gated.out and not (tmp_path / "o.onnx").exists()
        (bound,) = re.findall(r"--max-error ([\d.e-]+\d)", gated.out)
        accepted = cli("convert", *ON_BAD_ROW, "-o", "accepted.onnx", *fixed, "--max-error", bound, "--json")
        assert accepted.status == 0 and accepted.json["mending"]["changes"] == []
        assert (tmp_path / "accepted.onnx").read_bytes() == (tmp_path / "bad.onnx").read_bytes()


def stack(build, layers, culprits):
    """Each culprit is a layer that cancels inside, which no guard sees: two columns hold an offset and its negative."""
    lines, given = [], {"pair": np.tile(np.float32([[1000.3, 1000.1]]), (12, 1))}
    for at in range(layers):
        given[f"w{at}"] = normal(16, 16, scale=0.25, seed=at)
        source = f"v{at}" if at else "x"
        if at in culprits:
            given[f"w{at}"] = np.vstack([given[f"w{at}"], np.float32([[1] * 16, [-1] * 16])])
            lines.append(f"c{at} = Concat <axis = 1> ({source}, pair)")
            source = f"c{at}"
        lines.append(f"m{at} = MatMul({source}, w{at}) v{at + 1} = Tanh(m{at})")
    model = build(f"g (float[12,16] x) => (float[12,16] v{layers}) {{ {' '.join(lines)} }}", **given)
    return with_ranges(model, [{"x": normal(12, 16, seed=seed)} for seed in range(2)])


def heavy_in_fp32(plan):
    return {node.id for node in plan.graph_nodes if node.heavy} - low(plan)


def test_only_the_culprits_change(build):
    plan, inputs = stack(build, 40, {31, 37})
    plan = plan.override(*overrides(always="m39", never="m2"))
    result = core.mend(plan, inputs, device="cpu")
    mended = result.plan
    assert core.parse_plan(plan.model, result.plan_json).digest == mended.digest and not mended.replayed
    assert result.met and result.before.error > 0.05 and result.stopped == "finished"
    assert heavy_in_fp32(mended) == {"m2", "m31", "m37"} and mended.overrides == plan.overrides + result.changes
    assert all(change.tuned and "low by itself it" in change.note for change in result.changes)
    assert core.compare(mended, inputs, device="cpu").error == result.comparison.error <= 1e-2
    again = core.mend(mended, inputs, device="cpu")
    assert (again.met, again.changes, again.evaluations) == (True, (), 1)


def test_a_budget_that_ends_at_once_still_gives_a_useful_plan(build):
    plan, inputs = stack(build, 40, {37})
    result = core.mend(plan, inputs, device="cpu", budget=1e-9)
    mended = core.parse_plan(plan.model, result.plan_json)
    assert (
        result.met and result.stopped == "budget" and result.evaluations <= 10 and "ran out of time" in result.message
    )
    assert core.summarise(mended).heavy_low >= 20 and core.compare(mended, inputs, device="cpu").error <= 1e-2


def test_cancelling_before_any_useful_plan_gives_none(build):
    plan, inputs = stack(build, 40, {37})
    progress = core.Progress(lambda _, message: progress.cancel() if "Measuring group" in message else None)
    with pytest.raises(core.Cancelled):
        core.mend(plan, inputs, device="cpu", progress=progress)


def test_where_the_bound_is_out_of_reach_the_worst_is_still_mended(build):
    plan, inputs = stack(build, 8, {6})
    result = core.mend(plan.edit(io="low"), inputs, 1e-6, device="cpu")
    assert not result.met and "the low inputs and outputs" in result.message
    assert result.comparison.error < 1e-3 < 0.05 < result.before.error


def test_an_all_fp32_model_does_not_pass_the_gate(cli, tmp_path):
    outcome = cli("convert", *ON_BAD_ROW, "-o", "o.onnx", "--max-error", "1e-6")
    assert outcome.status == 1 and "only the one with everything in fp32" in outcome.out
    assert list(tmp_path.iterdir()) == []


def test_the_mended_plan_is_the_one_that_is_saved(cli, tmp_path):
    first = cli("convert", *ON_BAD_ROW, "-o", "o.onnx", "--save-plan", "p.json", "--budget", "60", "--json").json
    assert [change["selector"] for change in first["mending"]["changes"]] == ["id:trap/MatMul_1"]
    assert json.loads((tmp_path / "p.json").read_text())["nodes"]["trap/MatMul_1"]["reason_code"] == "tuned"
    assert cli("convert", BAD_ROW / "model.onnx", "--plan", "p.json", "-o", "again.onnx").status == 0
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "o.onnx").read_bytes()


def test_a_wrong_budget_is_refused(refused):
    refused("not a time budget", "convert", *ON_BAD_ROW, "-o", "o.onnx", "--budget", "0")


def test_a_culprit_in_a_branch_that_one_sample_takes_is_found(build):
    text = """g (float[6,3] x, float[3,2] pose, bool flag) => (float[6,2] y) {
        h = MatMul(x, w)
        y = If (flag) <then_branch = a () => (float[6,2] p) { p = MatMul(x, pose) },
                       else_branch = b () => (float[6,2] q) { q = MatMul(h, pose) }> }"""
    far = np.hstack([2000 + normal(6, 2), np.ones((6, 1), "f")])
    samples = [
        {"x": normal(6, 3), "pose": normal(3, 2), "flag": np.array(False)},
        {"x": far, "pose": np.float32([[1, 0], [0, 1], [-2000.3, -2000.3]]), "flag": np.array(True)},
    ]
    plan, inputs = with_ranges(build(text, w=normal(3, 3)), samples)
    result = core.mend(plan, inputs, device="cpu")
    assert result.met and heavy_in_fp32(core.parse_plan(plan.model, result.plan_json)) - heavy_in_fp32(plan) == {"p"}
