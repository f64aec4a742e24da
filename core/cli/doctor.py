"""halfwise doctor"""

import math
import sys
from pathlib import Path
from typing import Any

from .. import DeviceError, Progress, format_error
from . import options as o
from .library import core
from .output import print_json, progress_bar, say, table
from .views import speedup_text

SAMPLES = Path(__file__).parents[2] / "sample_models"
_BF16_OPSET = 22  # The first with a bf16 Conv.


def try_samples(device: str, progress: Progress) -> list[dict[str, Any]]:
    rows, target = [], "cuda" if device == "cpu" else device.partition(":")[0]
    for file in sorted(SAMPLES.glob("*/model.onnx")):
        model = core.open_model(file)
        inputs = core.load_inputs(model, file.with_name("inputs.npz"))
        fp16 = core.resolve(model, ranges=core.measure_ranges(model, inputs), target=target)
        for plan in [fp16] if target == "webgpu" else [fp16, fp16.edit(dtype="bf16", opset=_BF16_OPSET)]:
            row: dict[str, Any] = {"device": device, "sample": file.parent.name, "dtype": plan.dtype}
            row |= dict.fromkeys(("error", "emulated_error", "speedup", "speedup_text", "problem"))
            try:
                step = progress.part(0, 1, f"Running {file.parent.name} in {plan.dtype} on {device}")
                result = core.compare(plan, inputs, device=device, profile=False, progress=step)
            except DeviceError as error:
                rows.append(row | {"problem": str(error)})
                continue
            if result.emulated:
                row["emulated_error"] = result.error
            else:
                emulated = [item.emulated_error for item in result.outputs.values() if item.emulated_error is not None]
                row |= {"error": result.error, "emulated_error": max(emulated, default=None)}
            if result.latency:
                row |= {"speedup": result.latency.speedup, "speedup_text": speedup_text(result.latency)}
            rows.append(row | {"problem": "NaN, Inf or a changed shape" if math.isinf(result.error) else None})
    return rows


def _sample_row(row: dict[str, Any]) -> dict[str, str]:
    error, emulated = ("" if row[key] is None else format_error(row[key]) for key in ("error", "emulated_error"))
    names = {"device": row["device"], "sample": row["sample"], "type": row["dtype"]}
    figures = {"error": error, "emulated error": emulated, "speed-up": row["speedup_text"] or ""}
    return names | figures | {"problem": row["problem"] or ""}


def run(as_json: o.JsonFlag = False) -> int:
    """List versions and devices, and try the samples on each."""
    devices = core.list_devices()
    working = [device for device in devices if device.works and device.name != "cpu"]
    has_gpu = not all(device.software for device in working)
    tried = ["cpu"] * (not has_gpu) + [device.name for device in working]
    versions = {key: value for name in tried[::-1] for key, value in core.environment(name).items()}
    versions["platform"] = sys.platform
    with progress_bar() as progress:
        rows = [row for device in tried for row in try_samples(device, progress)]
    if as_json:
        print_json({"versions": versions, "devices": [device.model_dump() for device in devices], "samples": rows})
        return 0
    say("Versions:")
    table([{"what": what, "version": version} for what, version in versions.items()])
    say("Devices:")
    table([{"device": item.name, "what": item.label, "state": item.problem or "works"} for item in devices])
    in_software = " and run on the software adapter" * bool(working)
    say(
        "The samples on each device:"
        if has_gpu
        else f"No GPU works, so the samples were only emulated on the CPU{in_software}:"
    )
    table([_sample_row(row) for row in rows])
    return 0
