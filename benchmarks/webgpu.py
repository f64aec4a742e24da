"""Emulation beside the real WebGPU provider: its error, and the time that it takes. Needs `make vulkan`.

The provider runs on the software adapter, or with HALFWISE_OWN_GPU=1 on the machine's own. It is not timed.

Each model is converted with its inputs or with none, and measured on those and on its holdout. "Unfixed" is the default
plan before the check. Size and estimated cost are shares of fp32's.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import core
from core.emulate.candidate import Candidate
from core.evaluate.evaluator import Evaluator
from core.runtime.devices.backend import Backend
from core.targets import find_target
from tests import software_vulkan

from .common import Rows, fresh, real_model, run

MODELS = ("minilm", "flan_t5_small_encoder", "resnet50", "gpt2", "dinov2", "piper", "smollm")
RUNS = 5


def row(name: str, plan: core.Plan, inputs: core.Inputs, note: str = "") -> list[str]:
    """The errors are the largest of any output."""
    result = core.compare(plan, inputs, device="webgpu", latency=False, profile=False)
    emulated = max(one.emulated_error or 0 for one in result.outputs.values())
    ratio = f"{emulated / result.error:.2f}" if 0 < result.error < np.inf else ""
    return [name, core.format_error(emulated), core.format_error(result.error), ratio, note]


def _described(plan: core.Plan) -> str:
    summary = core.summarise(plan)
    size, cost = summary.size_bytes / summary.source_bytes, summary.cost
    text = f"{summary.heavy_low}/{summary.heavy} heavy nodes low, {size:.0%} of the size, {cost:.0%} of the cost"
    return text + f", sums up to {plan.options.longest_sum}" * any(one.blocks for one in plan.repairs)


def _inputs(model: core.Model, *files: str) -> core.Inputs:
    return core.load_inputs(model, [dict(np.load(model.path.with_name(file))) for file in files])


def models(work: Path) -> Rows:
    """The default plan, and what `convert` makes of it with and without inputs. Measured on the holdout too."""
    for name in MODELS:
        model = core.open_model(real_model(name, work))
        inputs, both, seen = _inputs(model, "inputs.npz"), _inputs(model, "inputs.npz", "inputs_holdout.npz"), set()
        start = core.make_plan(model, target="webgpu")
        for label, plan in (
            ("unfixed", start.with_ranges(inputs, core.Progress()).plan),
            ("converted", core.prepare(start, inputs).plan),
            ("converted with no inputs", core.prepare(start).plan),
        ):
            if plan.digest not in seen:
                seen.add(plan.digest)
                yield row(f"{name}, {label}", plan, both, _described(plan))


def _evaluation_seconds(path: Path, target: str, work: Path) -> float:
    """Of a plan that is new to the caches. The fp32 reference is already there, as it is in a search."""
    with fresh(work):
        model = core.open_model(path)
        inputs = _inputs(model, "inputs.npz")
        plan = core.resolve(model, ranges=core.measure_ranges(model, inputs), target=target)
        evaluator = Evaluator(model, inputs, Backend(), find_target(target))
        evaluator.evaluate(Candidate.of_plan(plan, ()), core.Progress())
        start = time.perf_counter()
        evaluator.evaluate(Candidate.of_plan(plan), core.Progress())
        return time.perf_counter() - start


def speed(work: Path) -> Rows:
    for name in MODELS:
        path = real_model(name, work)
        pairs = [[_evaluation_seconds(path, target, work) for target in ("webgpu", "cuda")] for _ in range(RUNS)]
        ours, cuda = map(statistics.median, zip(*pairs))
        yield [f"{name}, one evaluation", f"{ours:.2f} s", "", f"{ours / cuda:.1f}", f"for CUDA: {cuda:.2f} s"]


def _single(
    name: str, node: str, sample: dict[str, np.ndarray], weight: np.ndarray | None = None, **options: Any
) -> list[str]:
    ports = ", ".join(f"float{list(values.shape)} {key}" for key, values in sample.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g ({ports}) => (float[] y) {{ y = {node} }}'
    )
    model.graph.initializer.extend([] if weight is None else [numpy_helper.from_array(weight.astype("f"), "w")])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        options = {"overrides": [core.Override("*", "always")], **options}
        plan = core.resolve(core.open_model(path), target="webgpu", **options)
        return row(name, plan, core.load_inputs(plan.model, sample), "" if weight is None else _described(plan))


def sums(_: Path) -> Rows:
    """One node, forced low."""
    chance = np.random.default_rng(0)
    for kind, draw in (("positive", chance.random), ("signed", chance.standard_normal)):
        for n in (1024, 4096):
            yield _single(f"MatMul, {n:,} {kind} terms", "MatMul(x, w)", {"x": draw((16, n)), "w": draw((n, 64))})
    for n in (16384, 150000):
        yield _single(f"Softmax, {n:,} similar logits", "Softmax(x)", {"x": chance.random((4, n)) / 4})
    pooled = {"x": 20 * chance.random((1, 8, 112, 112))}
    yield _single("GlobalAveragePool, 112 × 112 around 10", "GlobalAveragePool(x)", pooled)
    yield _single("Tanh near 1e-3", "Tanh(x)", {"x": chance.standard_normal(4096) / 1e3})


def forms(_: Path) -> Rows:
    """A layer of 4,096 terms and 1,024 columns, on 16 rows."""
    chance = np.random.default_rng(0)
    sample, weight = {"x": chance.standard_normal((16, 4096))}, chance.standard_normal((4096, 1024)) / 64
    choices: dict[str, dict[str, Any]] = {
        "one fp16 sum": {"skip_repairs": ["sum_in_blocks"]},
        "blocks": {},
        "fp16 weights under an fp32 sum": {"overrides": [core.Override("*", "never")], "weights": "low"},
    }
    for name, options in choices.items():
        yield _single(f"A wide layer, {name}", "MatMul(x, w)", sample, weight, **options)


if __name__ == "__main__":
    software_vulkan.activate()
    parts = {part.__name__: part for part in (models, speed, sums, forms)}
    run(__doc__, ("what", "emulated", "on WebGPU", "ratio", "note"), parts)
