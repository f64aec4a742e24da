"""Large models and long searches, each beside a baseline from the same run. Every run starts with an empty cache.

The large model needs 6 GB of disk. Kokoro's voice is a made-up vector, and whisper is whisper-tiny's encoder. Blame's
model is a chain of residual layers. The rows with `--jobs 2` are of the library.
"""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx

import core
from core.runtime.workers.spread import Cluster
from tests.helpers import chain, normal

from .common import Rows, fresh, halfwise, process, real_model, run
from .integers import TEXTS, TOKENIZERS
from .peers.processes import Finished
from .peers.tools import HALFWISE_SCRIPT
from .speed import layers, row


def tuning(path: Path, folder: Path) -> list[str | Path]:
    files: list[str | Path] = ["--inputs", path.with_name("inputs.npz"), "-o", folder / "o.onnx"]
    return [
        "tune",
        path,
        *files,
        "--save-plan",
        folder / "plan.json",
        "--max-error",
        "1e-3",
        "--device",
        "cpu",
        "--json",
    ]


def memory(work: Path) -> Rows:
    with fresh(work) as folder:
        path, inputs = layers(folder / "m.onnx", 48, 4096, True), folder / "x.npz"
        np.savez(inputs, v0=normal(4, 4096))
        commands: dict[str, list[Any]] = {"compare": ["--device", "cpu"], "convert": ["-o", folder / "o.onnx"]}
        for name, own in commands.items():
            done = halfwise(name, path, "--inputs", inputs, *own, "--memory", "1GB")
            what = f"`{name} --inputs --memory 1GB`, 3.2 GB, peak memory ({done.seconds:.0f} s)"
            yield row(what, "GB", done.peak_bytes / 1e9, ("the limit", 1))


def _tuned(name: str, work: Path, rounds: int) -> Rows:
    """The median of whole commands that take turns."""
    path, searches, conversions = real_model(name, work), [], []
    for _ in range(rounds):
        with fresh(work) as folder:
            searches.append(process(HALFWISE_SCRIPT, *tuning(path, folder), timeout=3600).seconds)
            cost = core.summarise(core.load_plan(core.open_model(path), folder / "plan.json")).cost
        with fresh(work) as folder:
            files: list[str | Path] = ["--inputs", path.with_name("inputs.npz"), "-o", folder / "o.onnx"]
            conversions.append(halfwise("convert", path, *files).seconds)
    baseline = "`convert`", statistics.median(conversions)
    yield row(f"`tune` to 1e-3, {name}, time", "s", statistics.median(searches), baseline)
    yield row("its plan's estimated cost", "%", 100 * cost, ("fp32", 100))


def tune(work: Path) -> Rows:
    for name in ("minilm", "dinov2", "whisper"):
        yield from _tuned(name, work, 3)


def kokoro(work: Path) -> Rows:
    yield from _tuned("kokoro", work, 1)


def blame(work: Path) -> Rows:
    def blamed(count: int, heads: int) -> Finished:
        with fresh(work) as folder:
            onnx.save(chain(count, 256, heads=heads), folder / "m.onnx")
            np.savez(folder / "x.npz", v0=normal(64, 256))
            return halfwise("blame", folder / "m.onnx", "--inputs", folder / "x.npz", "--device", "cpu")

    small, deep, wide, widest = blamed(60, 0), blamed(600, 0), blamed(600, 59), blamed(600, 599)
    yield row("`blame`, 600 layers, CPU time", "s", deep.cpu_seconds, ("60 layers", small.cpu_seconds))
    yield row("the same with 600 outputs", "s", widest.cpu_seconds, ("60 outputs", wide.cpu_seconds))
    yield row(
        "the same with 600 outputs", "s", widest.cpu_seconds, ("60 layers and outputs", blamed(60, 59).cpu_seconds)
    )


def resume(work: Path) -> Rows:
    path = real_model("dinov2", work)
    with fresh(work) as folder:
        total = json.loads(halfwise(*tuning(path, folder)).stdout)["evaluations"]
    with fresh(work) as folder:
        search = subprocess.Popen([HALFWISE_SCRIPT, *tuning(path, folder)], stderr=subprocess.DEVNULL)
        while len(list(folder.glob("evaluations/*.json"))) <= total // 2 and search.poll() is None:
            time.sleep(0.01)
        search.kill()
        search.wait()
        finished = len(list(folder.glob("evaluations/*.json"))) - 1  # One holds the ranges.
        again = json.loads(subprocess.check_output([HALFWISE_SCRIPT, *tuning(path, folder)], stderr=subprocess.DEVNULL))
    repeated = again["evaluations"] - again["reused"] - (total - finished)
    yield row("`tune`, dinov2, killed half-way: repeated", "evaluations", repeated, ("finished", finished))


def workers(work: Path) -> Rows:
    """The serial part is the time in which the workers have nothing to do."""
    real, parallel = Cluster.stream, [0.0]

    def timed(*arguments: Any) -> Iterator[Any]:
        start = time.perf_counter()
        try:
            yield from real(*arguments)
        finally:
            parallel[0] += time.perf_counter() - start

    def seconds(name: str, jobs: int, samples: int) -> float:
        path, parallel[0] = real_model(name, work), 0.0
        with fresh(work), mock.patch.object(Cluster, "stream", timed):
            start = time.perf_counter()
            with core.Resources(jobs=jobs):
                plan = core.resolve(model := core.open_model(path))
                if name in TOKENIZERS:
                    texts = core.load_inputs(model, TEXTS / "calibration.txt", processor=TOKENIZERS[name])
                    core.tune(plan.edit(target="cpu", fuse=True, weights="int4"), texts, {"kl": 0.12}, device="cpu")
                elif samples:
                    core.compare(plan, core.load_inputs(model, samples=samples), device="cpu")
                else:
                    core.tune(plan, core.load_inputs(model, path.with_name("inputs.npz")), 5e-4, device="cpu")
            return time.perf_counter() - start

    for what, name, samples in (
        ("`tune` to 5e-4", "dinov2", 0),
        ("`tune` to 5e-4", "gpt2", 0),
        ("`tune --weights int4` to a KL of 0.12", "smollm", 0),
        ("`compare` of 400 samples", "dinov2", 400),
    ):
        alone, shared = seconds(name, 1, samples), seconds(name, 2, samples)
        yield row(f"{what}, {name}, with `--jobs 2`", "s", shared, ("one process", alone))
        yield row("the part that stays serial, with the workers' start", "s", shared - parallel[0], ("all", shared))


if __name__ == "__main__":
    parts = (memory, tune, kokoro, blame, resume, workers)
    run(__doc__, ("what", "Halfwise", "baseline", "ratio"), {part.__name__: part for part in parts})
