"""Halfwise's estimates of kernels and memory traffic, beside what the real CUDA provider launches. Needs `make stub`.

Both are counts for one pass over 8 by 128 tokens, and neither is a time.
"""

import contextlib
import functools
import tempfile
from pathlib import Path

import core
from tests.cuda_stub import Census

from .common import Rows, real_model, run
from .peers.models import TOKENS
from .peers.tools import TOKEN_MODELS


def rows(name: str, work: Path) -> Rows:
    model = core.open_model(real_model(name, work))
    ranges = core.measure_ranges(model, core.load_inputs(model, model.path.with_name("inputs.npz")))
    # Real sentences decide the plan, and the estimate is for the shapes that are counted.
    ranges = ranges.model_copy(update={"shapes": {port.name: TOKENS for port in model.inputs}})
    plans = {
        "fp16": core.resolve(model, ranges=ranges),
        "bf16": core.resolve(model, ranges=ranges, dtype="bf16", opset=17),
    }
    with contextlib.closing(Census()) as census, tempfile.TemporaryDirectory() as folder:

        def row(form: str, path: str | Path, kernels: int | None, traffic: int | None) -> list[str]:
            counted = census(path, TOKENS)
            return [
                name,
                form,
                f"{counted['kernels']}",
                f"{kernels}",
                f"{counted['megabytes']:,}",
                f"{(traffic or 0) / 1e6:,.0f}",
            ]

        summary = core.summarise(plans["fp16"])
        yield row("fp32", model.path, summary.fp32_kernels, summary.fp32_traffic_bytes)
        for form, plan in plans.items():
            summary = core.summarise(plan)
            written = core.convert(plan, Path(folder, "o.onnx"), unchecked=True)  # gpt2 fails its check in bf16.
            yield row(form, written.path, summary.kernels, summary.traffic_bytes)


if __name__ == "__main__":
    header = ("model", "type", "kernels", "estimate", "traffic, MB", "estimate")
    run(__doc__, header, {name: functools.partial(rows, name) for name in TOKEN_MODELS})
