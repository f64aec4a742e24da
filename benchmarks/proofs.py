"""How much of each real model is proved not to overflow, and what proving costs beside a whole conversion.

Each conversion is given one real sample. Nodes are counted by their outputs in the source, and by all their values in
the export, after rescaling. Slack is the median ratio of a heavy node's proved peak to its measured one.
"""

import math
import statistics
import tempfile
import time
from pathlib import Path

import core
from core.model.model import facts_of, graph_of
from core.proof import fits, proved_ranges
from core.regions import find_regions
from core.targets.lowtype import LOW_TYPES

from .common import Rows, real_model, run

MODELS = ("minilm", "gpt2", "flan_t5_small_encoder", "smollm", "dinov2", "resnet50")


def proofs(work: Path) -> Rows:
    for name in MODELS:
        model = core.open_model(path := real_model(name, work))
        graph = graph_of(model)
        graph.derived(find_regions)  # A conversion finds these, and the shapes, anyway.
        start = time.perf_counter()
        proved = proved_ranges(graph, facts_of(model, graph))
        proving = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            plan = core.convert(path, Path(folder, "o.onnx"), inputs=path.with_name("inputs.npz")).plan
        whole, summary = time.perf_counter() - start - proving, core.summarise(plan)
        assert plan.ranges and summary.safety
        heavy = {node.outputs[0]: proved.peak(node.outputs[0]) for node in graph.nodes if node.heavy}
        slack = [peak / plan.ranges.peaks[value] for value, peak in heavy.items() if peak < math.inf]
        safety, fitting = summary.safety, sum(fits(peak, LOW_TYPES["fp16"]) for peak in heavy.values())
        yield [
            name,
            f"{fitting}/{len(heavy)}",
            f"{safety.heavy_proved}/{summary.heavy_low}",
            f"{safety.proved:,}/{safety.proved + safety.measured + safety.unknown:,}",
            f"{statistics.median(slack):.0f}" if slack else "",
            f"{proving:.2f} s, {proving / whole:.0%}",
        ]


if __name__ == "__main__":
    header = ("model", "heavy, in the source", "heavy, in the export", "all low nodes", "slack", "time")
    run(__doc__, header, {"proofs": proofs})
