"""The workbench exports only a plan that has passed its check, or one that the user takes anyway."""

import pytest

import core
from components.panels import result
from components.work import edits, exports, input_setup
from tests.app import models
from tests.app.headless import App
from tests.helpers import normal

pytestmark = pytest.mark.usefixtures("headless")


def export_page(folder, *arguments):
    app = App("graph", folder / "model.onnx", *arguments).settle()
    app.bench.document.configure(latency=False)
    return app


@pytest.mark.parametrize("with_inputs", [False, True])
def test_the_command_the_library_and_the_workbench_write_the_same_bytes(with_inputs, overflowing, cli, tmp_path):
    inputs = overflowing / "inputs.npz" if with_inputs else None
    given = ["--inputs", inputs] * with_inputs
    assert cli("convert", overflowing / "model.onnx", "-o", "command.onnx", *given).status == 0
    written = core.convert(overflowing / "model.onnx", tmp_path / "library.onnx", inputs=inputs)
    download = export_page(overflowing, *given).visit("export").finish().session.view.download
    assert (tmp_path / "command.onnx").read_bytes() == (tmp_path / "library.onnx").read_bytes() == download.data
    assert written.plan.repairs[0].kind == "rescale"


def test_so_they_do_after_a_fix(overflowing, cli, tmp_path):
    given = ["--inputs", overflowing / "inputs.npz"]
    fixed = cli("convert", overflowing / "model.onnx", "-o", "command.onnx", *given, "--max-error", "7e-4", "--json")
    app = export_page(overflowing, *given)
    app.bench.document.configure(bounds=core.Bounds(default=7e-4))
    assert "failed its check" in app.visit("export").finish().words and app.session.view.download is None
    download = app.click("mend").finish().session.view.download
    assert fixed.json["mending"]["changes"] and download.data == (tmp_path / "command.onnx").read_bytes()


def test_a_failing_plan_is_exported_only_on_purpose(overflowing, tmp_path):
    app = export_page(overflowing)
    app.bench.editor.edit(overrides=(edits.FORCED,), repair="off")
    assert "on the built-in input" in app.visit("export").finish().words and app.session.view.download is None
    assert app.test.button(key="save_to_path").disabled
    with pytest.raises(core.InputError, match="has not passed its check"):
        exports.save(app.bench, tmp_path / "out.onnx", replace=False, anyway=False)
    app.widget("checkbox", "anyway").check()
    assert app.run().finish().session.view.download.data

    app.bench.editor.edit(io="low")  # The tick was for the other plan.
    assert not app.run().finish().widget("checkbox", "anyway").value and app.session.view.download is None


def test_a_run_that_left_out_the_built_in_inputs_does_not_clear_a_plan(overflowing):
    app = export_page(overflowing, "--inputs", overflowing / "inputs.npz")
    bench, inputs = app.bench, core.load_inputs(app.bench.model, overflowing / "inputs.npz")
    bench.runs.keep(bench.plan, bench.inputs.key, core.compare(bench.plan, inputs, device="cpu"), "blame")
    assert bench.runs.judged(bench.runs.current()).passed and not exports.has_passed(bench)
    assert "16 real examples and 4 built-in inputs" in app.visit("export").finish().words and exports.has_passed(bench)


def test_the_bound_follows_the_type_and_the_inputs_until_one_is_typed(overflowing):
    app = export_page(overflowing)
    bench = app.bench

    def bounds():
        output = app.visit("export").finish().bench.runs.check().outputs["logits"]
        return {check.figure: check.bound for check in output.all_checks if check.figure in ("error", "kl")}

    assert bounds() == {"error": 1e-1, "kl": 5e-2}
    input_setup.use_inputs(bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
    app.settle()
    assert bounds() == {"error": 1e-1, "kl": 5e-3}
    bench.editor.edit(dtype="bf16")
    assert bounds() == {"error": 3e-1, "kl": 5e-3}
    bench.document.configure(bounds=core.Bounds(default=2e-2))
    assert bench.editor.undo() and bounds() == {"error": 2e-2, "kl": 5e-3}


def test_saved_built_in_samples_are_not_shown_as_real(overflowing, cli, tmp_path):
    cli("inputs", overflowing / "model.onnx", "-o", "saved")
    app = export_page(overflowing, "--inputs", tmp_path / "saved").visit("export").finish()
    assert "Passes on built-in inputs only" in app.words and "Real inputs" not in app.words


def test_a_narrow_pass_keeps_the_caveat_of_its_emulation(bench):
    plan = core.resolve(bench.model, target="tensorrt")
    run = core.compare(plan, core.load_inputs(bench.model, {"x": normal(1, models.WIDTH)}), device="cpu")
    narrow = run.judged(core.Bounds(default=1.05 * run.error))
    assert "Passes narrowly" in result.verdict(narrow) and narrow.caveat[:20] in result.verdict(narrow)
