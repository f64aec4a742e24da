"""Integer weights on onnxruntime's real CUDA provider, on stub libraries, and on its real WebGPU provider."""

import numpy as np
import pytest

import core
from tests.fuse.tiny import samples, tiny
from tests.helpers import normal
from tests.integers.models import IDS, tied, weight_of

IN_FP32 = (core.Override("*", "never"),)


@pytest.mark.parametrize("options", [{}, {"dtype": "bf16"}, {"overrides": IN_FP32}, {"fuse": True}], ids=str)
@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("name", ["bert", "gpt2_optimum"])
def test_cuda_takes_every_node(name, weights, options, census, tmp_path):
    model = tiny(name)
    np.savez(inputs := tmp_path / "inputs.npz", **list(samples(model))[1])
    floats, integers = (
        census(
            core.convert(model, tmp_path / f"{kind}.onnx", unchecked=True, weights=kind, **options).path, str(inputs)
        )
        for kind in ("keep", weights)
    )
    assert integers["loads"], integers
    assert set(integers["on_cpu"]) <= set(floats["on_cpu"]) and integers["host_copies"] <= floats["host_copies"]


def on_webgpu(plan, sample):
    inputs = core.load_inputs(plan.model, sample)
    result = core.compare(plan, inputs, device="webgpu", latency=False, profile=True)
    assert not [one for one in result.profile.deviations if one.op_type in ("MatMul", "Gemm", "Gather")]
    return next(iter(result.outputs.values()))


@pytest.mark.gpu
@pytest.mark.parametrize("overrides", [(), IN_FP32], ids=["fp16", "fp32"])
@pytest.mark.parametrize(("weights", "width"), [("int8", 64), ("int4", 64), ("int4", 96), ("int4", 32), ("int8", 96)])
def test_webgpu_computes_what_emulation_does(weights, width, overrides, build, webgpu):
    plan = core.resolve(tied(build, twice=True, width=width), target="webgpu", weights=weights, overrides=overrides)
    found = on_webgpu(plan, IDS)
    assert (
        found.error == pytest.approx(found.emulated_error, rel=0.05)
        and found.error < {"int8": 0.02, "int4": 0.2}[weights]
    )


def test_no_scale_is_one_that_webgpu_may_flush(build, export):
    weight = normal(64, 64, scale=1e-3)
    model = build("g (float[B,64] x) => (float[B,64] y) { [layer] y = MatMul(x, w) }", w=weight)
    proto = export(core.resolve(model, target="webgpu", weights="int8"))
    (scales,) = (np.frombuffer(one.raw_data, np.float16) for one in proto.graph.initializer if "scales" in one.name)
    assert abs(scales).min() == 2.0**-14 and abs(weight_of(proto, "layer") - weight).max() < 2.0**-14
