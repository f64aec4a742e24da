"""`--fuse` beside onnxruntime's converter and its transformer optimizer. Needs `make stub`.

Launches and traffic are counts on the real CUDA provider, for one pass over 8 by 128 tokens, and neither is a time. The
one speed is the CPU's: that of each tool's fused graph in fp32, over the source's, on the model's own sample.

The optimizer is told the architecture. Launches are the calls that reach the stub's driver and libraries, of which one
kernel may make several. Halfwise's smollm has `--io low --io logits=keep`. The tools take turns.
"""

import contextlib
import functools
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import core
from tests.cuda_stub import Census

from .common import Rows, compared, fresh, real_model, run
from .peers.models import TOKENS
from .peers.processes import Finished, run_all
from .peers.tools import BASELINE, FUSED, HALFWISE, OPTIMIZER, Tool, empty_target

MODELS = ("minilm", "gpt2", "flan_t5_small_encoder", "smollm", "dinov2")
LOW_CACHE = "--io", "low", "--io", "logits=keep"
IN_FP32 = {FUSED.name: ("--fuse", "--never", "*", "--unchecked"), OPTIMIZER.name: ("--fp32",)}
NO_INPUTS = replace(FUSED, name="with no inputs", data_modes=(False,))
RUNS, ROUNDS = 3, 15


def convert(tool: Tool, source: Path, target: Path, work: Path) -> Finished:
    """`target` has a folder to itself."""
    empty_target(target.parent)
    with fresh(work):
        (finished,) = run_all(tool.python(work), [tool.command(source, target, tool.takes_data)], timeout=900)
    return finished


def speed_up(source: Path, fused: Path) -> float:
    """The ratio of the median times, with the two models taking turns."""
    sample, options = dict(np.load(source.with_name("inputs.npz"))), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Else the idle one takes the cores.
    sessions = [onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in (source, fused)]

    def seconds(session: Any) -> float:
        start = time.perf_counter()
        session.run(None, sample)
        return time.perf_counter() - start

    before, after = zip(*([seconds(session) for session in sessions] for _ in range(ROUNDS)))
    return statistics.median(before) / statistics.median(after)


def estimates(source: Path, plan_file: Path) -> core.Summary:
    """For the shapes that are counted."""
    plan = core.load_plan(model := core.open_model(source), plan_file)
    assert plan.ranges, "it was converted with inputs"
    shapes = {port.name: plan.ranges.shapes[port.name] for port in model.inputs}
    shapes = {name: TOKENS if len(shape) == 2 else (TOKENS[0], *shape[1:]) for name, shape in shapes.items()}
    return core.summarise(plan.edit(ranges=plan.ranges.model_copy(update={"shapes": shapes})))


def cells(tool: Tool, source: Path, target: Path, runs: list[Finished], census: Census, work: Path) -> list[str]:
    takes_tokens = source.parent.name != "dinov2"
    counted = {} if runs[0].failure else census(target, TOKENS if takes_tokens else None)
    if not counted.get("loads"):
        return ["fails" if runs[0].failure else "does not load"]
    holdout, plan_file = source.with_name("inputs_holdout.npz"), target.with_name("plan.json")
    error = compared(source, "--mixed", target, "--inputs", holdout, "--device", "cpu")["worst_error"]
    found = [f"{counted[key]:,}" if key in counted else "" for key in ("nodes", "kernels", "launches", "megabytes")]
    if takes_tokens and tool.takes_data:
        convert(replace(tool, options=(*tool.options, "--save-plan", str(plan_file))), source, target, work)
        summary = estimates(source, plan_file)
        found[1] += f" ({summary.kernels:,})"
        found[3] += f" ({(summary.traffic_bytes or 0) / 1e6:,.0f})"
    found.append("NaN" if error is None else core.format_error(error))
    found.append(f"{statistics.median(one.seconds for one in runs):.1f} s")
    found.append(f"{statistics.median(one.peak_bytes for one in runs) / 1e6:,.0f} MB")
    if tool.name in IN_FP32:
        convert(replace(tool, options=IN_FP32[tool.name]), source, target, work)
        found.append(f"{speed_up(source, target):.2f}×")
    return found


def rows(name: str, work: Path) -> Rows:
    source, ports = real_model(name, work), LOW_CACHE * (name == "smollm")
    tools = [replace(tool, options=(*tool.options, *ports)) for tool in (FUSED, NO_INPUTS, HALFWISE)]
    tools += [OPTIMIZER, BASELINE]
    with contextlib.closing(Census()) as census, fresh(work) as folder:
        targets = {tool.name: empty_target(folder / tool.name) for tool in tools}
        # The tools take turns, since a machine's speed drifts.
        rounds = [[convert(tool, source, targets[tool.name], work) for tool in tools] for _ in range(RUNS)]
        for tool, *runs in zip(tools, *rounds):
            yield [name, tool.name, *cells(tool, source, targets[tool.name], runs, census, work)]


if __name__ == "__main__":
    header = "nodes", "kernels (estimate)", "launches", "MB (estimate)", "error", "time", "memory", "CPU, fused fp32"
    run(__doc__, ("model", "converter", *header), {name: functools.partial(rows, name) for name in MODELS})
