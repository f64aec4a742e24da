"""A fix is verified on its device, also where the search must run elsewhere, as it must for TensorRT."""

import numpy as np
import onnx
import pytest

import core
from core.runtime.devices import ExecutionProvider
from core.runtime.devices.backend import Backend
from core.targets import CUDA
from tests.helpers import normal, parse

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def searching_elsewhere(webgpu, monkeypatch):
    """WebGPU verifies, and the search emulates CUDA. That sums in fp32, so it sees less error than there is."""
    monkeypatch.setattr(Backend, "builds_engines", property(lambda backend: backend.kind == "webgpu"))
    monkeypatch.setattr(ExecutionProvider, "for_searching", ExecutionProvider(Backend(), CUDA))


def products(path, *weights):
    """A model that multiplies x0 by each square matrix in turn."""
    nodes = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(len(weights)))
    kind, named = f"float[N, {len(weights[0])}]", {f"w{at}": weight for at, weight in enumerate(weights)}
    onnx.save(parse(f"g ({kind} x0) => ({kind} x{len(weights)}) {{ {nodes} }}", **named), path)
    return core.open_model(path)


def test_a_plan_that_fails_on_the_device_alone_is_fixed_until_it_passes_there(webgpu, tmp_path):
    model = products(tmp_path / "model.onnx", *(normal(256, 256, scale=1 / 16, seed=at) for at in range(4)))
    plan, inputs = core.resolve(model, target="webgpu"), core.load_inputs(model, {"x0": normal(8, 256, seed=9)})
    real = core.compare(plan, inputs, device="webgpu").error
    bound = 0.8 * real
    assert core.compare(plan.edit(target="cuda"), inputs, device="cpu").error < 0.8 * bound
    fixed = core.mend(plan, inputs, bound, device="webgpu")
    assert (fixed.before.passed, fixed.before.error, fixed.met) == (False, real, True)
    assert fixed.comparison.source == f"measured on {webgpu.label}" and not fixed.only_in_fp32
    assert core.compare(fixed.plan, inputs, device="webgpu").error == fixed.comparison.error <= bound


def test_an_overflow_that_the_search_cannot_see_is_not_passed(tmp_path):
    """The first half of each sum overflows fp16, and the second half takes nearly all of it back."""
    weight = np.repeat(np.float32([1, -31 / 32]), 128 * 256).reshape(256, 256)
    model = products(tmp_path / "model.onnx", weight)
    plan = core.resolve(model, target="webgpu", repair="off", overrides=[core.Override("op:MatMul", "always")])
    fixed = core.mend(plan, core.load_inputs(model, {"x0": np.full((8, 256), 4096, np.float32)}), device="webgpu")
    assert not fixed.met and "the search, which runs by emulation, cannot see why" in fixed.message
