"""The contract of the command line."""

import json
import signal
import subprocess
import sys

import onnx
import pytest

import core
from core.text import passing_bound
from tests.helpers import CASES, ROOT, SAMPLES, normal

MODEL = SAMPLES / "overflow_transformer" / "model.onnx"
DATA = ["--inputs", MODEL.with_name("inputs.npz")]
ON_CPU = [*DATA, "--device", "cpu"]


def test_compare_has_the_fixed_keys(cli):
    outcome = cli("compare", MODEL, *ON_CPU, "--json", "--latency")
    assert outcome.status == 0 and "error" not in outcome.json
    assert (outcome.json["device"], outcome.json["emulated"], outcome.json["latency_ms"]) == ("cpu", True, None)
    assert outcome.json["latency"]["on_gpu"] is False
    assert {"error", "metric", "max_abs", "cosine", "non_finite"} <= outcome.json["outputs"]["logits"].keys()


@pytest.mark.parametrize(
    ("bounds", "status"), [(["1e-2"], 0), (["1e-5"], 1), (["1e-5", "logits=1e-2"], 0), (["1", "logits=1e-5"], 1)]
)
def test_bounds_set_the_status(bounds, status, cli):
    outcome = cli("compare", MODEL, *ON_CPU, *(part for bound in bounds for part in ("--max-error", bound)))
    assert outcome.status == status
    assert ("would pass" in outcome.out) == bool(status)


def test_an_error_just_over_its_bound_reads_as_over(cli):
    bound = f"{cli('compare', MODEL, *ON_CPU, '--json').json['worst_error'] * 0.9999:.5e}"
    printed = cli("compare", MODEL, *ON_CPU, "--max-error", bound).out
    row = next(line.split() for line in printed.splitlines() if "FAIL: over" in line)
    assert float(row[1]) > float(row[-1]) == float(bound)


@pytest.mark.parametrize(
    ("error", "bound", "text"), [(4.121e-4, None, "4.13e-4"), (5e-4, 5e-4, "5.0e-4"), (5.003e-4, 5.005e-4, "5.005e-4")]
)
def test_a_point_of_the_frontier_passes_the_error_that_is_printed_for_it(error, bound, text):
    assert passing_bound(error, bound) == text


def test_a_nan_fails_any_bound_and_is_null(cli):
    outcome = cli("compare", MODEL, *ON_CPU, "--always", "*", "--max-error", "1e30", "--json")
    assert outcome.status == 1
    assert outcome.json["outputs"]["logits"]["error"] is None and outcome.json["outputs"]["logits"]["non_finite"] > 0


def test_an_ignored_output_does_not_count(cli):
    ignored = [part for name in ("logits", "embedding", "reconstruction") for part in ("--max-error", f"{name}=ignore")]
    assert (
        cli("compare", SAMPLES / "multi_head" / "model.onnx", "--device", "cpu", "--max-error", "0", *ignored).status
        == 0
    )


def test_without_inputs_compare_measures_the_plan_that_convert_writes(cli):
    cli("convert", MODEL, "-o", "out.onnx")
    planned, written = (
        cli("compare", MODEL, "--device", "cpu", "--json", *more).json for more in ([], ["--mixed", "out.onnx"])
    )
    assert planned["synthetic"] and planned["outputs"] == written["outputs"]
    assert "on 4 built-in inputs" in cli("compare", MODEL, "--device", "cpu").out
    assert "on 2 synthetic examples" in cli("compare", MODEL, "--device", "cpu", "--samples", "2").out


def test_replay_is_byte_identical_and_another_option_resolves_anew(cli, tmp_path):
    assert cli("convert", MODEL, "-o", "a.onnx", *DATA, "--never", "/head/MatMul", "--save-plan", "a.json").status == 0
    assert cli("convert", MODEL, "-o", "b.onnx", "--plan", "a.json", "--save-plan", "b.json").err == ""
    for suffix in ("onnx", "json"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()
    anew = cli("convert", MODEL, "-o", "c.onnx", "--plan", "a.json", "--dtype", "bf16", "--save-plan", "c.json")
    nodes = json.loads((tmp_path / "c.json").read_text())["nodes"]
    assert "resolved anew" in anew.err
    assert (nodes["/head/MatMul"]["precision"], nodes["/blocks.2/ffn/down/MatMul"]["precision"]) == ("fp32", "bf16")


def test_every_flag_of_a_plan_reaches_its_options(cli, tmp_path):
    flags = "--dtype bf16 --io keep --io logits=low --io low --opset 21 --target tensorrt --weights low --freeze"
    flags += " --repair off --skip-repair rescale --never op:Add --follow op:Mul"
    flags += " --bf16 op:Pow --fp16 op:Div --always op:MatMul"
    assert cli("convert", MODEL, "-o", "o.onnx", "--unchecked", "--save-plan", "p.json", *flags.split()).status == 0
    assert core.load_plan(core.open_model(MODEL), tmp_path / "p.json").options == core.Options(
        dtype="bf16",
        io="low",
        io_by_port=(("logits", "low"),),
        opset=21,
        target="tensorrt",
        weights="low",
        freeze=True,
        repair="off",
        skip_repairs=("rescale",),
        overrides=(
            core.Override("op:MatMul", "always"),
            core.Override("op:Div", "always", dtype="fp16"),
            core.Override("op:Pow", "always", dtype="bf16"),
            core.Override("op:Mul", "follow"),
            core.Override("op:Add", "never"),
        ),
    )


def test_never_wins_on_the_command_line(cli):
    assert (
        cli("convert", MODEL, "-o", "o.onnx", "--never", "op:MatMul", "--always", "op:MatMul", "--json").json[
            "heavy_low"
        ]
        == 0
    )


def test_convert_is_never_silently_wrong(cli, tmp_path):
    phase = [CASES / "cumsum_phase" / "model.onnx", "--inputs", CASES / "cumsum_phase" / "inputs.npz"]
    for wrong in ([MODEL, "--always", "*"], [MODEL, *DATA, "--always", "*"], [*phase, "--always", "op:Sin"]):
        assert cli("convert", *wrong, "-o", "o.onnx").status == 1 and list(tmp_path.iterdir()) == []
    assert cli("convert", *phase, "-o", "o.onnx")[::2] == (0, "")
    assert "No activation range was checked" in cli("convert", MODEL, "-o", "o.onnx", "--unchecked").err


def test_blame_lists_the_worst_first(cli):
    worst = cli("blame", MODEL, *ON_CPU, "--always", "op:MatMul", "--repair", "off", "--json").json["nodes"][0]
    assert (worst["id"], worst["op_type"]) == ("/blocks.2/ffn/down/MatMul", "MatMul")


def test_tune_writes_a_model_only_when_the_bound_is_met(cli, tmp_path):
    arguments = ["tune", MODEL, *ON_CPU, "-o", "o.onnx", "--save-plan", "p.json", "--max-error", "6e-4", "--json"]
    assert cli(*arguments, "--always", "op:MatMul", "--repair", "off").status == 1
    assert list(tmp_path.iterdir()) == []
    tuned = cli(*arguments, "--report", "r.html")
    measured = cli("compare", MODEL, *ON_CPU, "--mixed", "o.onnx", "--max-error", "6e-4", "--json")
    assert (tuned.status, measured.status) == (0, 0)
    assert tuned.json["outputs"] == measured.json["outputs"]
    assert "emulat" in (tmp_path / "r.html").read_text()


def test_a_nodes_name_stays_text(cli, build):
    model = build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    proto = onnx.load(model.path)
    proto.graph.node[0].name = "[red]$(rm x)\x1b[2J\n"
    onnx.save(proto, model.path)
    printed = cli("blame", model.path, "--device", "cpu").out
    assert "\x1b" not in printed and r"--never 'id:[red]$(rm x)\x1b[2J\n'" in printed


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "onnx", "pydantic", "rich"}
    script = f"import sys, core.cli; core.cli.main(['--help']); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).endswith("set()\n")


def test_ui_refuses_to_open_the_whole_disk_to_the_network(cli):
    outcome = cli("ui", "--host", "0.0.0.0")
    assert outcome.status == 2 and "--root" in outcome.err


def ctrl_c_at(stage, monkeypatch):
    """Press Ctrl-C once, at the first progress message that starts with `stage`."""
    step = core.Progress.step

    def interrupted(self, fraction, message):
        if message.startswith(stage) and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))
        step(self, fraction, message)

    sent = []
    monkeypatch.setattr(core.Progress, "step", interrupted)


def test_ctrl_c_gives_the_best_plan_so_far(cli, tmp_path, monkeypatch):
    ctrl_c_at("Measuring group 17 ", monkeypatch)
    outcome = cli("tune", MODEL, *ON_CPU, "-o", "o.onnx", "--max-error", "5e-4", "--json")
    assert (outcome.status, outcome.json["stopped"]) == (0, "cancelled")
    assert cli("compare", MODEL, *ON_CPU, "--mixed", "o.onnx", "--max-error", "5e-4").status == 0


def test_ctrl_c_before_any_plan_leaves_an_earlier_export(cli, tmp_path, monkeypatch):
    ctrl_c_at("Measuring the plan as it is", monkeypatch)
    (tmp_path / "o.onnx").write_text("earlier")
    outcome = cli("tune", MODEL, *ON_CPU, "-o", "o.onnx", "--max-error", "5e-4")
    assert outcome.status == 130 and (tmp_path / "o.onnx").read_bytes() == b"earlier"
