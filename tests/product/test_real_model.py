"""A real transformer from Hugging Face."""

import pytest

import core
from tests.helpers import minilm, sentences

pytestmark = pytest.mark.hub


def test_minilm_halves_with_every_heavy_node_low(tmp_path):
    model = core.open_model(minilm())
    plan, inputs = core.resolve(model), core.load_inputs(model)
    padded = sentences(2, 64)
    written = core.convert(model, tmp_path / "minilm.onnx")
    assert written.plan.digest == plan.digest and written.comparison.passed
    assert core.summarise(plan).heavy_low == 48 and written.notes == ()
    assert core.summarise(written.plan).safety.heavy_proved == 48
    assert written.size_bytes <= 0.55 * model.size_bytes
    assert core.compare_file(model, written.path, core.load_inputs(model, padded), device="cpu").error <= 3e-3
    measured = core.measure_ranges(model, core.load_inputs(model, padded)).peaks
    assert all(peak <= (plan.value(name).proved or peak) for name, peak in measured.items())
    # Its mask constant is the lowest fp32 value.
    forced = plan.edit(repair="off", overrides=[core.Override("*", "always")])
    assert core.compare(forced, inputs, device="cpu").passed is False


@pytest.mark.parametrize(("options", "most"), [({}, (130, 360)), ({"dtype": "bf16", "opset": 17}, (170, 600))])
def test_minilm_on_cuda_beats_a_plain_converter_and_meets_its_estimate(options, most, census, tmp_path):
    """onnxruntime's converter gives 155 kernels and 420 MB."""
    model = core.open_model(minilm())
    inputs = core.load_inputs(model, sentences(8, 128))
    plan = core.resolve(model, ranges=core.measure_ranges(model, inputs), **options)
    before, after = (census(path, (8, 128)) for path in (model.path, core.convert(plan, tmp_path / "o.onnx").path))
    assert after["kernels"] <= most[0] and after["megabytes"] <= most[1]
    summary = core.summarise(plan)
    estimated = summary.fp32_kernels, summary.fp32_traffic_bytes / 1e6, summary.kernels, summary.traffic_bytes / 1e6
    counted = before["kernels"], before["megabytes"], after["kernels"], after["megabytes"]
    assert estimated == pytest.approx(counted, rel=0.1)
