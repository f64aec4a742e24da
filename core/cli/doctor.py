"""halfwise doctor"""

import math
import sys
from pathlib import Path
from typing import Any

from .. import (
    DeviceError,
    Progress,
    compare,
    environment,
    format_error,
    list_devices,
    load_inputs,
    measure_ranges,
    open_model,
    resolve,
)
from .output import print_json, progress_bar, say, table
from .views import speedup_text

SAMPLES = Path(__file__).parents[2] / "sample_models"
_BF16_OPSET = 22  # The first with a bf16 Conv.


def try_samples(device: str, progress: Progress) -> list[dict[str, Any]]:
    rows, target = [], "cuda" if device == "cpu" else device.partition(":")[0]
    for file in sorted(SAMPLES.glob("*/model.onnx")):
        model = open_model(file)
        inputs = load_inputs(model, file.with_name("inputs.npz"))
        fp16 = resolve(model, ranges=measure_ranges(model, inputs), target=target)
        for plan in [fp16] if target == "webgpu" else [fp16, fp16.edit(dtype="bf16", opset=_BF16_OPSET)]:
            row: dict[str, Any] = {"device": device, "sample": file.parent.name, "dtype": plan.dtype}
            row |= dict.fromkeys(("error", "emulated_error", "speedup", "speedup_text", "problem"))
            try:
                step = progress.part(0, 1, f"Running {file.parent.name} in {plan.dtype} on {device}")
                result = compare(plan, inputs, device=device, profile=False, progress=step)
            except DeviceError as error:
                rows.append(row | {"problem": str(error)})
                continue
            row["emulated_error" if result.emulated else "error"] = result.error
            if not result.emulated:
                row["emulated_error"] = max(
                    (item.emulated_error for item in result.outputs.values() if item.emulated_error is not None),
                    default=None,
                )
            if result.latency:
                row |= {"speedup": result.latency.speedup, "speedup_text": speedup_text(result.latency)}
            rows.append(row | {"problem": "NaN, Inf or a changed shape" if math.isinf(result.error) else None})
    return rows


def run(as_json: bool) -> int:
    devices = list_devices()
    working = [device for device in devices if device.works and device.name != "cpu"]
    has_gpu = not all(device.software for device in working)
    tried = ["cpu"] * (not has_gpu) + [device.name for device in working]
    versions = {key: value for name in tried[::-1] for key, value in environment(name).items()}
    versions["platform"] = sys.platform
    with progress_bar() as progress:
        rows = [row for device in tried for row in try_samples(device, progress)]
    if as_json:
        print_json({"versions": versions, "devices": [device.model_dump() for device in devices], "samples": rows})
        return 0
    say("Versions:")
    table(("what", "version"), versions.items())
    say("Devices:")
    table(("device", "what", "state"), [(item.name, item.label, item.problem or "works") for item in devices])
    in_software = " and run on the software adapter" * bool(working)
    say(
        "The samples on each device:"
        if has_gpu
        else f"No GPU works, so the samples were only emulated on the CPU{in_software}:"
    )
    table(
        ("device", "sample", "type", "error", "emulated error", "speed-up", "problem"),
        [
            (
                *(row[key] for key in ("device", "sample", "dtype")),
                *("" if row[key] is None else format_error(row[key]) for key in ("error", "emulated_error")),
                row["speedup_text"] or "",
                row["problem"] or "",
            )
            for row in rows
        ],
    )
    return 0
