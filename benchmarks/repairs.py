"""What rescaling, types by port, the CPU target and fixing achieve on real models. Needs `make stub`.

Error is emulated, on a sample that the conversion did not see. Nodes, kernels and MB are counts, and not times.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import core
from tests.cuda_stub import Census

from .common import Rows, compared, halfwise, process, real_model, run
from .peers.models import TOKENS
from .peers.tools import SCRIPTS


def row(name: str, work: Path, *options: str, by_peer: bool = False) -> list[str]:
    path = real_model(name, work)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Census()) as census:
        out, heavy = Path(folder, "o.onnx"), ""
        if by_peer:
            process(SCRIPTS / "convert.py", "onnxruntime", path, "-o", out)
        else:
            given = "--inputs", path.with_name("inputs.npz")
            made = json.loads(halfwise("convert", path, *given, "-o", out, "--json", *options).stdout)
            heavy = f"{made['heavy_low']}/{made['heavy']}"
            if made["mending"]["changes"]:
                heavy += f", in {made['mending']['evaluations']} evaluations"
        unseen = "--inputs", path.with_name("inputs_holdout.npz"), "--device", "cpu"
        timed = ["--latency"] * ("cpu" in options)
        measured = compared(path, "--mixed", out, *unseen, *timed)
        counted = census(out, TOKENS if name.startswith(("minilm", "flan_t5")) else None)
        size = out.stat().st_size / path.stat().st_size
    work_left = f"{counted['nodes']:,} nodes"
    if "kernels" in counted:
        work_left = f"{counted['kernels']} kernels, {counted['megabytes']:,} MB"
    if times := measured["latency"]:
        least, most = times["interval"]
        work_left = f"CPU speed-up {times['speedup']:.2f} ({least:.2f} to {most:.2f})"
    how = "onnxruntime's converter" if by_peer else f"`{' '.join(options)}`" if options else "default"
    error = "NaN" if measured["worst_error"] is None else core.format_error(measured["worst_error"])
    return [name, how, heavy, f"{size:.1%}", error, work_left]


def rescaling(work: Path) -> Rows:
    for name in ("flan_t5_small_encoder", "flan_t5_base_encoder"):
        yield row(name, work)
        yield row(name, work, "--skip-repair", "rescale")
        yield row(name, work, by_peer=True)


def ports(work: Path) -> Rows:
    yield row("smollm", work)
    yield row("smollm", work, "--io", "low", "--io", "logits=keep")
    yield row("smollm", work, by_peer=True)


def cpu(work: Path) -> Rows:
    yield row("resnet50", work, "--target", "cpu")


def mending(work: Path) -> Rows:
    yield row("minilm", work, "--max-error", "1e-3")
    yield row("minilm", work, "--max-error", "1e-3", "--budget", "0.001")


if __name__ == "__main__":
    header = ("model", "how", "heavy low", "file", "error", "work")
    run(__doc__, header, {part.__name__: part for part in (rescaling, ports, cpu, mending)})
