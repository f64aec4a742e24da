"""Error on the real WebGPU provider beside emulation's, for plans made for CUDA and for WebGPU. Needs `make vulkan`.

It runs on the software adapter, or with HALFWISE_OWN_GPU=1 on the machine's own. Nothing here is a time.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import core
from tests import software_vulkan

from .common import Rows, real_model, run

TOKENS = 32


def row(name: str, plan: core.Plan, inputs: core.Inputs) -> list[str]:
    result = core.compare(plan, inputs, device="webgpu", latency=False, profile=False)
    emulated, summary = max(one.emulated_error or 0 for one in result.outputs.values()), core.summarise(plan)
    return [
        name,
        plan.target,
        f"{summary.heavy_low}/{summary.heavy}",
        core.format_error(emulated),
        core.format_error(result.error),
    ]


def models(work: Path) -> Rows:
    """On the first example of the holdout, and its first tokens."""
    for name in ("minilm", "flan_t5_small_encoder", "resnet50"):
        model = core.open_model(real_model(name, work))
        ranges = core.measure_ranges(model, core.load_inputs(model, model.path.with_name("inputs.npz")))
        with np.load(model.path.with_name("inputs_holdout.npz")) as arrays:
            sample = {key: values[:1, :TOKENS] for key, values in arrays.items()}
        for target in ("cuda", "webgpu"):
            yield row(name, core.resolve(model, ranges=ranges, target=target), core.load_inputs(model, sample))


def sums(_: Path) -> Rows:
    """One node, forced low."""
    chance = np.random.default_rng(0)
    cases = [
        (f"MatMul, {n:,} {kind} terms", "MatMul(x, w)", {"x": draw((16, n)), "w": draw((n, 64))})
        for kind, draw in (("positive", chance.random), ("signed", chance.standard_normal))
        for n in (1024, 2048, 4096)
    ]
    cases += [
        (f"Softmax, {n:,} similar logits", "Softmax(x)", {"x": chance.random((4, n)) / 4}) for n in (16384, 150000)
    ]
    cases += [
        ("GlobalAveragePool, 112 × 112 around 10", "GlobalAveragePool(x)", {"x": 20 * chance.random((1, 8, 112, 112))})
    ]
    cases += [("Tanh near 1e-3", "Tanh(x)", {"x": chance.standard_normal(4096) / 1e3})]
    for name, node, sample in cases:
        ports = ", ".join(f"float{list(values.shape)} {key}" for key, values in sample.items())
        text = f'<ir_version: 8, opset_import: ["": 17]> g ({ports}) => (float[] y) {{ y = {node} }}'
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(onnx.parser.parse_model(text), path := Path(folder, "model.onnx"))
            plan = core.resolve(core.open_model(path), target="webgpu", overrides=[core.Override("*", "always")])
            yield row(name, plan, core.load_inputs(plan.model, sample))


if __name__ == "__main__":
    software_vulkan.activate()
    run(__doc__, ("model", "target", "heavy low", "emulated", "on WebGPU"), {"models": models, "sums": sums})
