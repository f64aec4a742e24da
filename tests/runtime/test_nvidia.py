"""`pytest -m cuda`: what only an NVIDIA GPU can show, beyond test_gpu.py."""

import numpy as np
import pytest

import core
from tests.helpers import normal, overrides, with_ranges, working

pytestmark = pytest.mark.cuda


def test_tf32_is_off_for_the_reference_alone(build):
    device = working("cuda").name
    text = "g (float[4096,2048] x) => (float[4096,2048] y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }"
    w, kept = normal(2048, 2048, scale=0.02), []
    plan, inputs = with_ranges(build(text, w=w), {"x": normal(4096, 2048)}, overrides=overrides(never="*"))
    options = {"latency": False, "profile": False, "metric": lambda fp32, _: kept.extend(fp32) or 0.0}
    result = core.compare(plan, inputs, device=device, **options)
    exact = inputs[0]["x"][:8].astype(np.float64) @ w @ w @ w
    assert np.linalg.norm(kept[0]["y"][:8] - exact) / np.linalg.norm(exact) < 2e-5
    assert result.outputs["y"].error < 2e-3 and {"gpu", "driver", "tf32"} <= result.environment.keys()


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_out_of_memory_is_a_message(build, device):
    model = build("g (int64[1] n) => (float y) { z = ConstantOfShape(n) y = ReduceSum <keepdims = 0> (z) }")
    with pytest.raises(core.DeviceError, match="Out of memory"):
        core.compare(
            core.resolve(model), core.load_inputs(model, {"n": np.int64([2**40])}), device=working(device).name
        )
