"""Small models with one trap each; `case.json` names it."""

import functools
import json

import numpy as np
import onnx
import pytest

import core
from tests.helpers import CASES, FLOAT16, all_types, session

# The benchmark runs the peers on `cases` alone, which stay the same 36 so that its scores can be compared.
FOLDERS = sorted(path.parent for path in CASES.parent.glob("*cases/*/case.json"))
FP16_MAX = float(np.finfo(np.float16).max)


def interface(path):
    loaded = session(path)
    return [(port.name, port.type) for port in (*loaded.get_inputs(), *loaded.get_overridable_initializers())], [
        value.SerializeToString() for value in onnx.load(path, load_external_data=False).graph.output
    ]


@functools.cache  # Plans and inputs are immutable, and several tests need the same ones.
def plan_for(folder, **options):
    model = core.open_model(folder / "model.onnx")
    inputs = core.load_inputs(model, folder / "inputs.npz")
    options |= {"opset": max(options["opset"], model.opset)} if "opset" in options else {}
    numeric = json.loads((folder / "case.json").read_text())["kind"] == "numeric"
    plan = core.resolve(model, ranges=core.measure_ranges(model, inputs) if numeric else None, **options)
    if numeric and "io" not in options:  # As `halfwise convert --inputs` does.
        plan = core.mend(plan, inputs, device="cpu").plan
    return plan, inputs


def test_all_cases_are_here():
    assert len(FOLDERS) == 36 + 12


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_fp16(folder, export, tmp_path):
    plan, inputs = plan_for(folder)
    mixed = export(plan)
    assert interface(tmp_path / "export.onnx") == interface(folder / "model.onnx")
    (benign,) = [node.id for node in plan.graph_nodes if "benign_w" in node.inputs]
    (written,) = [node.output[0] for node in mixed.graph.node if node.name == benign]
    assert plan.nodes[benign].precision == "fp16"
    assert all_types(mixed)[written] == FLOAT16
    for output in core.compare_file(plan.model, tmp_path / "export.onnx", inputs, device="cpu").outputs.values():
        assert output.max_abs <= 0.02 * (output.reference_peak or 0)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_built_in_inputs_raise_no_false_alarm(folder, tmp_path):
    written = core.convert(folder / "model.onnx", tmp_path / "o.onnx")
    assert written.comparison.passed and written.comparison.built_in
    assert all(
        written.plan.nodes[node.id].precision == "fp16"
        for node in written.plan.graph_nodes
        if "benign_w" in node.inputs
    )


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_bf16_at_opset_22(folder, export):
    plan, inputs = plan_for(folder, dtype="bf16", opset=22)
    export(plan)
    assert all(plan.nodes[node.id].precision == "bf16" for node in plan.graph_nodes if "benign_w" in node.inputs)
    assert core.compare(plan, inputs, device="cpu").error < 0.1


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("options", [{}, {"dtype": "bf16"}, {"dtype": "bf16", "opset": 22}], ids=str)
def test_loads_on_cuda(folder, options, on_cuda):
    plan, _ = plan_for(folder, **options)
    for each in (plan, plan.override(core.Override("*", "always")))[: 1 + bool(options)]:
        on_cuda(each)


# By case, the port that a guard warns of when it is made fp16. Every other case gives no such warning.
UNSAFE_PORTS = {
    "cumsum_phase": "increments",
    "epsilon_log": "power",
    "float_timestep": "t",
    "gemm_alpha_large": "y",
    "tiny_output_column": "farads",
}
# By case, the output that then fails its check. Every other output passes.
SPOILT_OUTPUTS = {
    # Their unsafe port does the harm that the warning names.
    "cumsum_phase": "y",
    "float_timestep": "y",
    "gemm_alpha_large": "y",
    "tiny_output_column": "farads",
    # No guard sees their traps. Only measuring does, and this test leaves out the automatic fix.
    "acos_small_angles": "y",
    "one_bad_row_of_many": "y",
    "one_pass_variance": "y",
    "world_to_ego": "y",
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_low_io_takes_and_gives_fp16(folder, export, tmp_path):
    plan, inputs = plan_for(folder, io="low")
    mixed = export(plan)
    assert onnx.TensorProto.FLOAT not in [v.type.tensor_type.elem_type for v in mixed.graph.output]
    assert all(port.type != "tensor(float)" for port in session(tmp_path / "export.onnx").get_inputs())
    warned = [warning.arguments["port"] for warning in plan.warnings if warning.code == "unsafe_port"]
    assert warned == ([UNSAFE_PORTS[folder.name]] if folder.name in UNSAFE_PORTS else [])

    source = session(folder / "model.onnx")
    for name, output in core.compare(plan, inputs, device="cpu").outputs.items():
        is_spoilt = name == SPOILT_OUTPUTS.get(folder.name)
        assert output.passed is not is_spoilt and (is_spoilt or output.error < 2e-3), name
        # Inf is right only for a value that an fp16 output cannot hold, and NaN never is.
        expected = [source.run([name], sample)[0] for sample in inputs] if is_spoilt else []
        assert output.non_finite == sum((abs(values) > FP16_MAX).sum() for values in expected), name


def test_probes_run_on_a_model_whose_declared_shapes_mislead():
    """Axes of different lengths share a name in its annotations, and onnxruntime shares buffers by those names."""
    folder = CASES.parent / "more_cases" / "shared_dim_names"
    plan, inputs = plan_for(folder)
    (found,) = session(folder / "model.onnx").run([plan.model.outputs[0].name], inputs[0])
    assert core.measure_ranges(plan.model, inputs).peak(plan.model.outputs[0].name) == pytest.approx(abs(found).max())
    assert core.blame(plan, inputs, device="cpu").comparison.error < 1e-2
    assert core.tune(plan, inputs, 1e-2, device="cpu").met
