"""The one way from a model to a file: its gate, its margin and its first lines."""

import contextlib
import json
import pickle
import re

import numpy as np
import pytest

import core
from core.search.search import Search
from tests.helpers import SAMPLES, chain, low, normal, overrides, sample_model

MODEL = SAMPLES / "overflow_transformer" / "model.onnx"
INPUTS, HOLDOUT = MODEL.with_name("inputs.npz"), MODEL.with_name("inputs_holdout.npz")


def test_with_no_inputs_the_overflow_sample_comes_out_right(cli):
    outcome = cli("convert", MODEL, "-o", "o.onnx", "--json")
    assert (outcome.status, outcome.err, outcome.json["heavy_low"]) == (0, "", 25)
    assert outcome.json["comparison"]["inputs"] == "4 built-in inputs" and outcome.json["comparison"]["synthetic"]
    assert cli("compare", MODEL, "--mixed", "o.onnx", "--inputs", HOLDOUT, "--max-error", "2e-3").status == 0


def test_the_answer_comes_first(cli, monkeypatch):
    monkeypatch.setattr(core, "has_gpu", lambda: False)
    out = cli("convert", MODEL, "-o", "o.onnx", "--inputs", INPUTS, "--save-plan", "p.json").out
    passed, answers, size, *reasons = out.splitlines()
    assert passed.startswith("Passed on 16 real examples and 4 built-in inputs, emulated on the CPU")
    assert "the same prediction at" in answers and size.startswith("Wrote o.onnx: ") and len(reasons) < 8
    assert out.count("does not speed up a CPU") == 1
    assert "does not speed up" not in cli("convert", MODEL, "-o", "o.onnx", "--target", "cuda").out
    with open("p.json") as file:  # Its norms' squares are far over fp16's limit, and are fp32 in any plan.
        assert "range_overflow" not in {node["reason_code"] for node in json.load(file)["nodes"].values()}


def test_a_plan_is_checked_and_never_changed(tmp_path):
    blind, out = core.resolve(core.open_model(MODEL)), tmp_path / "o.onnx"
    with pytest.raises(core.CheckFailed, match=r"'logits' has NaN or Inf on the built-in input .*`unchecked=True`"):
        core.convert(blind, out)
    with pytest.raises(core.InputError, match="never changed"):
        core.convert(blind, out, dtype="bf16")
    assert list(tmp_path.iterdir()) == []
    written = core.convert(blind, out, unchecked=True)
    assert written.plan is blind and written.comparison is None and written.warnings[0].code == "no_ranges"


def test_a_replay_is_run_only_with_inputs_or_a_bound(cli, tmp_path):
    assert (
        cli("convert", MODEL, "-o", "a.onnx", "--unchecked", "--save-plan", "p.json", "--json").json["comparison"]
        is None
    )
    replay = ["convert", MODEL, "-o", "b.onnx", "--plan", "p.json", "--json"]
    assert [cli(*replay, *more).status for more in (["--inputs", INPUTS], ["--max-error", "1"])] == [1, 1]
    assert not (tmp_path / "b.onnx").exists() and cli(*replay).json["comparison"] is None
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_unchecked_runs_nothing(cli, refused, monkeypatch):
    monkeypatch.setattr("core.emulate.segments.emulation.Emulation._run", lambda *_: pytest.fail("it ran"))
    outcome = cli("convert", MODEL, "-o", "o.onnx", "--unchecked", "--inputs", INPUTS)
    assert outcome.status == 0 and outcome.out.startswith("Not checked") and "inputs were not used" in outcome.err
    refused("cannot check --max-error", "convert", MODEL, "-o", "p.onnx", "--unchecked", "--max-error", "1e-2")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) y = custom.Odd(h) }", "Write it without a check"),
        ("g (float[4,8] x, int64[2] to) => (float[A,B] y) { h = MatMul(x, w) y = Reshape(h, to) }", "--inputs"),
        ("g (seq(float[4,8]) s) => (float[4,8] y) { x = ConcatFromSequence<axis=0>(s) y = MatMul(x, w) }", "tensors"),
    ],
    ids=["a custom op", "an input that cannot be guessed", "a sequence"],
)
def test_a_model_that_cannot_be_run_is_not_written(text, remedy, build, cli, tmp_path):
    path = build(text, w=normal(8, 8)).path
    outcome = cli("convert", path, "-o", "o.onnx")
    assert outcome.status == 1 and remedy in outcome.out and "--unchecked" in outcome.out
    assert cli("convert", path, "-o", "o.onnx", "--json").json["output"] is None and not (tmp_path / "o.onnx").exists()
    assert cli("convert", path, "-o", "o.onnx", "--unchecked").status == 0


def test_the_bound_that_a_failure_names_passes(cli, build, tmp_path):
    text = """g (float[N,1,8,8] x) => (float[N,1,8,8] y) {
        s = Mul(x, x) h = Conv(s, w) a = Add(h, offset) y = Sub(a, offset) }"""
    path = build(text, w=np.full((1, 1, 1, 1), 1e-2, "f"), offset=1000.0).path
    np.savez(tmp_path / "x.npz", x=np.linspace(0, 16, 64, dtype="f").reshape(1, 1, 8, 8))
    for more in ([], ["--inputs", "x.npz"], ["--inputs", "x.npz", "--max-error", "y=1e-4"]):
        arguments = ["convert", path, "-o", "o.onnx", "--always", "*", *more]
        outcome = cli(*arguments)
        bounds = [part for pair in re.findall(r"(--max-error) ([\w=.-]*\d)", outcome.out) for part in pair]
        accepted = cli(*arguments, *bounds)
        assert (outcome.status, accepted.status) == (1, 0), outcome.out + accepted.out


def test_a_fault_on_the_built_in_inputs_alone_fails_the_check_and_has_a_bound_of_its_own(build, cli, tmp_path):
    """Pixels near white cancel against the offset, and the user's picture has none."""
    text = "g (float[N,1,8,8] x) => (float[N,1,8,8] y) { h = Conv(x, w) d = Sub(top, h) y = Reciprocal(d) }"
    path = build(text, w=np.ones((1, 1, 1, 1), "f"), top=1.0007).path
    np.savez(tmp_path / "x.npz", x=np.linspace(0, 0.5, 64, dtype="f").reshape(1, 1, 8, 8))
    arguments = ["convert", path, "-o", "o.onnx", "--inputs", "x.npz"]
    forced = cli(*arguments, "--always", "*")
    assert forced.status == 1 and "on the built-in input “a white picture”" in forced.out
    (bound,) = re.findall(r"--max-error (built-in=[\w.-]*\d)", forced.out)
    assert cli(*arguments, "--always", "*", "--max-error", bound).status == 0
    assert cli("tune", *arguments[1:], "--always", "*", "--max-error", "1e-2").status == 1
    for fixed in (
        cli(*arguments, "--json").json["comparison"],
        cli("tune", *arguments[1:], "--max-error", "1e-2", "--json").json,
    ):
        assert fixed["passed"] and fixed["on_built_in"]["worst_error"] < 1e-1


def test_mend_judges_the_plan_that_it_was_given():
    model, inputs = sample_model("overflow_transformer")
    result = core.mend(core.resolve(model), inputs, device="cpu")
    assert result.met and result.before.passed is False and "runs at 1/32" in result.message
    assert "as it is" not in result.message and core.compare(result.plan, inputs, device="cpu").error < 1e-3
    assert pickle.loads(pickle.dumps(result)).plan_json == result.plan.to_json()


def test_a_result_from_a_worker_holds_its_plan():
    model, inputs = sample_model("overflow_transformer")
    job = core.Job(kind="tune", model=str(MODEL), plan=core.resolve(model).to_json(), inputs=inputs.spec, device="cpu")
    with contextlib.closing(core.Worker()) as worker:
        result = worker.submit(job.model_copy(update={"max_error": core.Bounds(default=1e-2)})).result()
    assert result.plan.to_json() == result.plan_json and result.frontier[0].plan.replayed


@pytest.mark.parametrize(("samples", "rows", "share"), [(1, 1, 1 / 2), (3, 1, 3 / 4), (1, 64, 0.8), (12, 1, 0.8)])
def test_the_fix_keeps_a_margin(samples, rows, share, build):
    model = build(chain(24, 64))
    given = core.load_inputs(model, [{"v0": normal(rows, 64, seed=seed)} for seed in range(samples)])
    unseen = core.load_inputs(model, [{"v0": normal(rows, 64, seed=100 + seed)} for seed in range(8)])
    bound = 0.7 * core.compare(core.resolve(model), given, device="cpu").error
    result = core.mend(core.resolve(model), given, bound, device="cpu")
    assert result.met and low(result.plan) and result.comparison.error <= share * bound
    assert core.compare(result.plan, unseen, device="cpu").error <= bound


def test_the_search_does_not_learn_from_every_sample_where_there_are_enough(build, monkeypatch):
    model, learnt, real = build(chain(24, 64)), [], Search.run
    monkeypatch.setattr(
        Search, "run", lambda self, *given: learnt.append(len(self.evaluator.inputs)) or real(self, *given)
    )
    given = core.load_inputs(model, [{"v0": normal(1, 64, seed=seed)} for seed in range(12)])
    result = core.mend(
        core.resolve(model), given, 0.7 * core.compare(core.resolve(model), given, device="cpu").error, device="cpu"
    )
    assert learnt[0] == 9 and result.comparison.samples == 12 and result.met


def test_a_fault_in_a_sample_that_was_held_back_is_found_all_the_same(build):
    text = """g (float[6,3] x, float[3,2] pose) => (float[6,2] y, float[6,3] z) {
        y = MatMul(x, pose) t = Tanh(x) h = MatMul(t, w) z = MatMul(h, w) }"""
    model = build(text, w=normal(3, 3))
    samples = [{"x": normal(6, 3, seed=seed), "pose": normal(3, 2)} for seed in range(12)]
    far = np.hstack([2000 + normal(6, 2), np.ones((6, 1), "f")])
    samples[3] = {"x": far, "pose": np.float32([[1, 0], [0, 1], [-2000.3, -2000.3]])}
    result = core.mend(core.resolve(model), core.load_inputs(model, samples), device="cpu")
    assert result.met and "y" not in low(result.plan) and {"h", "z"} <= low(result.plan)


@pytest.mark.parametrize(("rows", "is_fixed"), [(1, True), (64, False)])
def test_a_narrow_pass_is_widened_only_on_few_examples(rows, is_fixed, build):
    model = build(chain(24, 64))
    given = core.load_inputs(model, {"v0": normal(rows, 64)})
    plan = core.resolve(model, ranges=core.measure_ranges(model, given))
    result = core.mend(plan, given, 1.05 * core.compare(plan, given, device="cpu").error, device="cpu")
    assert result.met and result.before.passed and bool(result.changes) is is_fixed


def test_the_default_bound_suits_the_low_type(build, tmp_path):
    model = build(chain(60, 64))
    written = core.convert(model, tmp_path / "o.onnx", inputs={"v0": normal(16, 64)}, dtype="bf16")
    ((_, output),) = written.comparison.outputs.items()
    assert 1e-2 < output.error < output.bound == 5e-2 and written.plan.overrides == ()


@pytest.mark.parametrize(("command", "bound"), [("tune", "5e-4"), ("convert", "1e-5")])
def test_a_search_that_is_cut_short_with_nothing_low_leaves_the_earlier_export(command, bound, cli, tmp_path):
    (tmp_path / "o.onnx").write_text("earlier")
    outcome = cli(command, MODEL, "-o", "o.onnx", "--inputs", INPUTS, "--max-error", bound, "--budget", "1e-6")
    assert outcome.status == 1 and "ran out of time" in outcome.out and (tmp_path / "o.onnx").read_text() == "earlier"


def test_an_all_fp32_export_can_be_written_again_and_replaced(build, cli, tmp_path):
    path = build("g (float[4,8] x) => (float[4,8] y) { [first] y = MatMul(x, w) }", w=normal(8, 8)).path
    assert cli("convert", path, "-o", "source.onnx", "--never", "*").status == 0  # Now in Halfwise's normal form.
    for more in (["--never", "*"], ["--never", "*"], []):
        assert cli("convert", "source.onnx", "-o", "o.onnx", *more).status == 0


@pytest.mark.parametrize("unchecked", [False, True])
def test_the_library_never_writes_over_its_inputs(unchecked, tmp_path):
    (file := tmp_path / "inputs.npz").write_bytes(INPUTS.read_bytes())
    with pytest.raises(core.InputError, match="would overwrite"):
        core.convert(MODEL, file, inputs=file, unchecked=unchecked)
    assert file.read_bytes() == INPUTS.read_bytes()


def test_the_library_takes_the_commands_options(cli, tmp_path):
    cli("convert", MODEL, "-o", "a.onnx", "--never", "/head/MatMul", "--io", "low", "--save-plan", "p.json")
    core.convert(MODEL, "b.onnx", overrides=overrides(never="/head/MatMul"), io="low")
    core.convert(MODEL, "c.onnx", plan_file="p.json")
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in "abc"}) == 1
    with pytest.raises(TypeError, match="'dtpye' is not a plan option"):
        core.convert(MODEL, "d.onnx", dtpye="bf16")
