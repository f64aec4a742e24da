"""Measures the ranges of a model's activations."""

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model import walk
from ..model.model import Model
from ..model.ranges import Ranges
from ..progress import Progress
from ..targets.cpu import CPU
from . import insides, journal
from .inputs import Inputs
from .runner import RunFailed
from .trace import probed_graph, trace


def unfit_inputs(error: RunFailed, *, synthetic: bool) -> InputError:
    remedy = (
        "Give real ones with {inputs}, or set {shapes} and {ranges}." if synthetic else "Check their shapes and values."
    )
    cause = "The fp32 model fails on these synthetic inputs." if synthetic else "The fp32 model fails on these inputs."
    options = {name: Option(name) for name in ("inputs", "shapes", "ranges")}
    return InputError(Diagnostic("unfit_inputs", cause + " {why}", remedy, why=str(error), **options))


def measure_ranges(model: Model, inputs: Inputs, progress: Progress | None = None) -> Ranges:
    """Run fp32 on the CPU over every sample, for the guards: `resolve(model, ranges=...)`."""
    progress, graph = progress or Progress(), probed_graph(model)
    data = graph.proto.SerializeToString(deterministic=True)
    key = journal.key_of("ranges", data, model.fingerprint, model.weights_hash, inputs.digest, inputs.synthetic)
    if known := journal.recall(key, Ranges):
        progress.step(0, "Reading the ranges")
        return known
    proto = walk.copy_of(graph.proto)
    try:
        found = trace(model, graph, proto, CPU, inputs, progress, inside=insides.expose(proto))
    except RunFailed as error:
        raise unfit_inputs(error, synthetic=inputs.synthetic) from None
    first = inputs[inputs.first]
    order = [name for name in (*graph.inputs, *graph.producer) if name in found.peaks]
    ranges = Ranges(
        fingerprint=model.fingerprint,
        weights_hash=model.weights_hash,
        samples=len(inputs) - len(inputs.empty),
        synthetic=inputs.synthetic,
        peaks={name: found.peaks[name] for name in order},
        least=found.least,
        non_finite=found.non_finite,
        shapes={name: values.shape for name, values in first.items()} | found.shapes,
        lowest_row_max=found.lowest_row_max,
        quietest_row=found.quietest_row,
        insides=found.insides,
    )
    journal.keep(key, ranges)
    return ranges
