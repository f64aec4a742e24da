"""What bf16, blame and the search achieve on real models. Error is emulated; times are of whole processes."""

import json
import tempfile
from pathlib import Path
from typing import Any

import core

from .common import Rows, compared, halfwise, real_model, run


def call(command: str, name: str, work: Path, *more: str | Path) -> tuple[dict[str, Any], str]:
    path = real_model(name, work)
    finished = halfwise(command, path, "--inputs", path.with_name("inputs.npz"), "--json", *more)
    return json.loads(finished.stdout), f"{finished.seconds:.0f} s"


def both_errors(seen: dict[str, Any], holdout: dict[str, Any]) -> str:
    return f"error {core.format_error(seen['worst_error'])}, on the holdout {core.format_error(holdout['worst_error'])}"


def bf16(work: Path) -> Rows:
    for name in ("resnet50", "flan_t5_small_encoder"):
        with tempfile.TemporaryDirectory() as folder:
            path, out = real_model(name, work), Path(folder, "o.onnx")
            made, seconds = call("convert", name, work, "--dtype", "bf16", "--opset", "22", "-o", out)
            holdout = path.with_name("inputs_holdout.npz")
            measured = compared(path, "--mixed", out, "--inputs", holdout, "--device", "cpu")
        errors = both_errors(made["comparison"], measured)
        yield [
            f"{name}: `convert --dtype bf16 --opset 22`",
            f"{made['heavy_low']}/{made['heavy']} heavy low, {errors}",
            str(made["mending"]["evaluations"]),
            seconds,
        ]


def blame(work: Path) -> Rows:
    for selector, shown in (("op:Pow", 1), ("op:MatMul", 2)):
        found, seconds = call(
            "blame", "flan_t5_small_encoder", work, "--always", selector, "--repair", "off", "--device", "cpu"
        )
        first = ", ".join(f"`{node['id']}`" for node in found["nodes"][:shown])
        yield [
            f"flan_t5_small_encoder: `blame --always {selector} --repair off`",
            f"first: {first}",
            str(found["evaluations"]),
            seconds,
        ]


def tune(work: Path) -> Rows:
    for name, bound in (("resnet50", "1e-3"), ("minilm", "1e-3"), ("piper", "1e-2")):
        with tempfile.TemporaryDirectory() as folder:
            holdout = real_model(name, work).with_name("inputs_holdout.npz")
            found, seconds = call(
                "tune",
                name,
                work,
                "--max-error",
                bound,
                "--holdout",
                holdout,
                "--device",
                "cpu",
                "-o",
                Path(folder, "o.onnx"),
            )
        errors = both_errors(found, found["holdout"])
        yield [
            f"{name}: `tune --max-error {bound} --holdout`",
            f"{found['heavy_low']}/{found['heavy']} heavy low, {errors}",
            str(found["evaluations"]),
            seconds,
        ]


if __name__ == "__main__":
    run(__doc__, ("what", "result", "evaluations", "time"), {part.__name__: part for part in (bf16, blame, tune)})
