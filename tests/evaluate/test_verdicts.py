"""Nothing passes that was not checked."""

import numpy as np
import pytest

import core
from tests.helpers import CASES, SAMPLES, normal, overrides

MODEL = SAMPLES / "overflow_transformer" / "model.onnx"
DATA = ["--inputs", MODEL.with_name("inputs.npz")]


@pytest.fixture
def small(build, tmp_path):
    """A model whose squares overflow fp16 on its inputs, and the arguments that give those."""
    text = "g (float[N,8] x) => (float[N,8] y) { h = MatMul(x, w) s = Mul(h, h) r = Sqrt(s) y = MatMul(r, v) }"
    np.savez(tmp_path / "x.npz", x=normal(4, 8, scale=300))
    return build(text, w=normal(8, 8), v=normal(8, 8, seed=1)).path, ["--inputs", "x.npz"]


@pytest.mark.parametrize("options", [["--always", "*"], ["--io", "low"], ["--dtype", "bf16"]], ids=" ".join)
def test_a_converted_file_is_no_source(options, small, cli, refused, tmp_path):
    model, data = small
    np.savez(tmp_path / "x.npz", x=normal(4, 8))  # The converted file must not overflow, as it is the reference here.
    cli("convert", model, "-o", "half.onnx", "--unchecked", *options)
    for name, *more in (
        ["compare"],
        ["blame"],
        ["tune", "--max-error", "1", "-o", "o.onnx"],
        ["compare", "--mixed", model],
    ):
        refused("--mixed half.onnx", name, "half.onnx", *data, *more)
    refused("already converted", "convert", "half.onnx", "-o", "o.onnx", *data, "--max-error", "1")
    outcome = cli("convert", "half.onnx", "-o", "o.onnx", *data, "--json")
    assert "already converted" in outcome.err
    reference = None if "--io" in options else "the partly converted source"  # With no fp32 node, nothing is run.
    assert (outcome.status, (outcome.json["comparison"] or {}).get("reference")) == (0, reference)


def test_an_export_that_kept_heavy_nodes_in_fp32_is_no_source_either(cli, refused):
    assert cli("convert", MODEL, "-o", "half.onnx", *DATA, "--repair", "off", "--json").json["heavy_low"] > 0
    refused("already converted to fp16 as far as this plan goes", "compare", "half.onnx", *DATA, "--repair", "off")


def test_a_partly_converted_source_says_what_its_figures_compare(cli, tmp_path):
    outcome = cli("compare", CASES / "already_mixed" / "model.onnx", "--max-error", "1e-2", "--report", "r.html")
    assert outcome.status == 0 and "partly converted" in outcome.err
    for text in (outcome.out, (tmp_path / "r.html").read_text()):
        assert "against the partly converted source" in text


@pytest.fixture
def plan(build):
    text = """g (float[N,8] x) => (float[N,8] y, float[N,8] root, float[1,1] total) {
        y = MatMul(x, w) root = Sqrt(x) total = ReduceSum(x) }"""
    return core.resolve(build(text, w=normal(8, 8)))


def run(plan, bound, *batches):
    inputs = core.load_inputs(plan.model, [{"x": np.float32(x)} for x in batches])
    return core.compare(plan, inputs, device="cpu", max_error=bound)


def test_an_empty_batch_is_no_pass(plan):
    result = run(plan, 1e30, np.ones((0, 8)))
    assert result.passed is False and not result.error <= 1e30 and "Nothing was compared" in " ".join(result.notes)
    assert run(plan, 1e-2, np.ones((0, 8)), np.ones((2, 8))).passed
    empty = core.load_inputs(plan.model, {"x": np.ones((0, 8))})
    assert core.compare(plan, empty, device="cpu", latency=True).latency is None


def test_an_output_that_is_all_nan_in_fp32_is_no_pass(plan):
    result = run(plan, 1e30, -np.ones((2, 8)))
    assert result.passed is False and result.outputs["y"].passed and result.outputs["root"].passed is False
    assert "Nothing was compared" in core.render_report(plan, result)
    ignoring = core.Bounds(default=1e-2, outputs={"root": None})
    again, rerun = result.judged(ignoring), run(plan, ignoring, -np.ones((2, 8)))
    assert again.passed and again.model_dump_json() == rerun.model_dump_json()


def test_an_empty_output_beside_others_has_no_verdict_unless_it_is_named(build):
    text = "g (float[4,8] x) => (float[4,8] y, int64[2,K] found) { y = MatMul(x, w) n = IsNaN(x) found = NonZero(n) }"
    plan = core.resolve(build(text, w=normal(8, 8)))
    result = run(plan, 1e-2, normal(4, 8))
    assert (result.passed, result.outputs["found"].passed) == (True, None) and "'found'" in result.notes[0]
    for bounds in (["1e-2", "found=0"], ["1e-2", "y=ignore"]):
        assert run(plan, core.Bounds.parse(bounds), normal(4, 8)).passed is False


@pytest.mark.parametrize("x", [np.ones((0, 8)), -np.ones((2, 8))], ids=["empty", "nan"])
@pytest.mark.parametrize(
    "start", [["compare"], ["tune", "-o", "o.onnx"], ["convert", "-o", "o.onnx"]], ids=lambda s: s[0]
)
def test_no_command_passes_on_nothing(start, x, plan, cli, tmp_path):
    np.savez(tmp_path / "x.npz", x=x)
    outcome = cli(*start, plan.model.path, "--inputs", "x.npz", "--max-error", "1")
    assert outcome.status == 1 and "FAIL: nothing compared" in outcome.out and not (tmp_path / "o.onnx").exists()


def test_convert_gates_on_a_bound(small, cli, refused, tmp_path):
    (model, data), folder = small, tmp_path / "out"
    folder.mkdir()
    (folder / "o.onnx").write_text("old")
    arguments = ["convert", model, "-o", "out/o.onnx", "--save-plan", "out/p.json", "--report", "out/r.html"]
    for more in ([*data, "--max-error", "1e-6"], [*data, "--max-error", "1", "--always", "*"], ["--max-error", "0"]):
        outcome = cli(*arguments, *more, "--json")
        assert (outcome.status, outcome.json["output"], outcome.json["comparison"]["passed"]) == (1, None, False)
        assert [(file.name, file.read_text()) for file in folder.iterdir()] == [("o.onnx", "old")]
    assert "only for a gross fault" in outcome.json["refusal"]
    refused("Every output is ignored", *arguments, *data, "--max-error", "y=ignore")
    assert cli(*arguments, *data, "--max-error", "1e-2").status == 0
    assert cli("compare", model, "--mixed", "out/o.onnx", *data, "--max-error", "1e-2").status == 0


@pytest.mark.parametrize("typed", ["0,001", "1,0e-3", " 0,1 % ", "1E-3", ",001"])
def test_a_bound_as_people_type_it(typed):
    bounds = core.Bounds.parse([typed, f"y={typed}"])
    assert bounds.default == bounds.outputs["y"] == pytest.approx(1e-3)


@pytest.mark.parametrize("typed", ["1,000", "0,0,1", "1e-3x", "-1", "inf", ""])
def test_a_bound_that_is_unreadable_or_ambiguous(typed):
    with pytest.raises(core.InputError, match="error bound"):
        core.Bounds.parse([typed])


def test_the_error_of_a_run_is_the_users_metric(plan):
    inputs = core.load_inputs(plan.model, {"x": np.abs(normal(2, 8))})
    result = core.compare(plan, inputs, device="cpu", max_error=1e-6, metric=lambda *_: 1e-7)
    assert (result.passed, result.error) == (True, 1e-7) and result.outputs["y"].error > 1e-6
    huge = core.load_inputs(plan.model, {"x": np.full((2, 8), 1e6)})
    broken = core.compare(plan.override(*overrides(always="y")), huge, device="cpu", max_error=1, metric=lambda *_: 0)
    assert (broken.passed, broken.error) == (False, np.inf)
