"""Carrying a plan to another export, and blaming another converter's file, on real models. Error is emulated.

For the transfers, every node but the Shapes has an override by id. The retrain moves each weight by 1% and adds three
ops in front. A transfer's time includes making the new plan, and not opening the model.
"""

import json
import random
import tempfile
import time
from pathlib import Path

import onnx

import core
from tests.exports import renumbered

from .common import Rows, halfwise, process, real_model, run
from .peers.tools import SCRIPTS


def _carry(what: str, old: Path, new: Path, *, by_scope: bool = False) -> list[str]:
    """Overrides every node but Shape, and transfers the plan. Nodes are checked by `doc_string`, or scope and op."""

    def identities(plan: core.Plan) -> dict[str, str]:
        nodes = (node for node in plan.graph_nodes if node.id in plan.nodes and node.op_type != "Shape")
        return {one.id: f"{plan.scopes[one.id]} {one.op_type}" if by_scope else one.proto.doc_string for one in nodes}

    plan = core.resolve(core.open_model(old))
    overrides = [core.Override(f"id:{node}", "never", identity) for node, identity in identities(plan).items()]
    text, models = plan.edit(overrides=overrides).to_json().encode(), [core.open_model(new) for _ in range(2)]
    start = time.perf_counter()
    core.resolve(models[0])
    middle = time.perf_counter()
    transfer = core.transfer_plan(models[1], text)
    seconds, baseline = time.perf_counter() - middle, middle - start
    found = identities(transfer.plan)
    misplaced = sum(override.note != found[node] for node, override in transfer.plan.overridden().items())
    result = f"{len(transfer.carried):,} of {len(overrides):,} carried, {misplaced} misplaced"
    return [what, result, f"{seconds:.2f} s, {seconds / baseline:.1f}× a new plan"]


def carrying(work: Path) -> Rows:
    yield _carry(
        "dinov2 to its retrain", real_model("dinov2", work), real_model("dinov2_retrained", work), by_scope=True
    )
    for name in ("dinov2", "minilm", "resnet50", "piper"):
        with tempfile.TemporaryDirectory() as folder:
            proto, old, new = onnx.load(real_model(name, work)), Path(folder, "old.onnx"), Path(folder, "new.onnx")
            for number, node in enumerate(proto.graph.node):
                node.doc_string = str(number)
            onnx.save(proto, old)
            onnx.save(renumbered(proto, random.Random(0)), new)
            yield _carry(f"{name}, renumbered and reordered at random", old, new)


def tuning(work: Path) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        carried = "--plan", plan, "--transfer"
        for name, bound, how, options in (
            ("dinov2", "2e-3", "", ("--save-plan", plan)),
            ("dinov2_retrained", "3e-3", " --transfer", carried),
            ("dinov2_retrained", "2e-3", " --transfer", carried),
            ("dinov2_retrained", "2e-3", "", ()),
        ):
            path, start = real_model(name, work), time.perf_counter()
            given = "--inputs", path.with_name("inputs.npz"), "--device", "cpu", "--json", "-o", Path(folder, "o.onnx")
            found = json.loads(halfwise("tune", path, "--max-error", bound, *given, *options).stdout)
            result = f"{found['heavy_low']}/{found['heavy']} heavy low, evaluations: {found['evaluations']}"
            yield [f"{name}: `tune --max-error {bound}{how}`", result, f"{time.perf_counter() - start:.0f} s"]


def blaming(work: Path) -> Rows:
    path = real_model("flan_t5_small_encoder", work)
    given = "--inputs", path.with_name("inputs.npz"), "--device", "cpu", "--json"
    with tempfile.TemporaryDirectory() as folder:
        theirs, fixed = Path(folder, "theirs.onnx"), Path(folder, "fixed.json")
        process(SCRIPTS / "convert.py", "onnxruntime", path, "-o", theirs)
        start = time.perf_counter()
        found = json.loads(halfwise("blame", path, "--mixed", theirs, *given, "--save-plan", fixed).stdout)
        seconds = time.perf_counter() - start
        after = json.loads(halfwise("compare", path, "--plan", fixed, *given).stdout)["worst_error"]
    result = f"first: `{found['nodes'][0]['id']}`. {len(found['fix'])} selectors take the error from "
    result += f"{found['worst_error']:.1f} to {core.format_error(after)}"
    yield ["`blame --mixed` on onnxruntime's flan_t5_small_encoder", result, f"{seconds:.0f} s"]


if __name__ == "__main__":
    run(__doc__, ("what", "result", "time"), {part.__name__: part for part in (carrying, tuning, blaming)})
