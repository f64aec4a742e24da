"""Measures the ranges of a model's activations, and decides when a plan gets new ones."""

from concurrent.futures import ThreadPoolExecutor

from ..data.inputs import Inputs
from ..emulate.intermediates import fused_ops
from ..emulate.trace import probed_graph, trace
from ..inputs.built_in.choose import built_in_inputs
from ..model import walk
from ..model.model import Model
from ..model.ranges import Ranges
from ..plan.plan import Plan
from ..progress import Progress
from ..runtime import journal
from ..runtime.runner import RunFailed, unfit_inputs
from ..targets.cpu import CPU
from ..targets.lowtype import AMPLE_HEADROOM, LOW_TYPES
from .fusions import verified, without_fusions, wrong_fusions


def calibrated(plan: Plan, inputs: Inputs, progress: Progress, ranges: Ranges | None = None) -> Plan:
    """`plan` with ranges measured on `inputs`, and without any fusion that fails. A replayed plan is unchanged.

    `ranges` stand in for that measurement.
    """
    if plan.replayed:
        return plan
    if (ranges := ranges or ranges_for(plan, inputs, progress)) == plan.ranges:
        return verified(plan, inputs, progress.part(1, 1))
    if not plan.fuse:
        return plan.edit(ranges=ranges)
    with ThreadPoolExecutor(1) as planner:  # Planning uses one core, and the verification does not depend on it.
        planned = planner.submit(plan.edit, ranges=ranges)
        wrong = wrong_fusions(plan, inputs, progress.part(1, 1))
    return without_fusions(planned.result(), wrong)


def ranges_for(plan: Plan, inputs: Inputs, progress: Progress) -> Ranges:
    """Real ranges outrank synthetic ones."""
    if not (inputs.synthetic and plan.ranges and plan.ranges.are_real):
        return measure_ranges(plan.model, inputs, progress)
    if plan.ranges.built_in_peaks is not None:
        return plan.ranges
    peaks = measure_ranges(plan.model, inputs, progress).built_in_peaks
    return plan.ranges.model_copy(update={"built_in_peaks": peaks})


def measure_ranges(model: Model, inputs: Inputs, progress: Progress | None = None) -> Ranges:
    """Run fp32 on the CPU over every sample and the built-in inputs. Give the result to `resolve(ranges=...)`."""
    progress = progress or Progress()
    ranges, extremes = _measure(model, inputs, progress.part(0, 0.7)), built_in_inputs(model, inputs)
    step = progress.part(0.7, 1, "Measuring ranges on the built-in inputs")
    peaks = (
        (ranges if extremes is inputs else _measure(model, extremes, step, only_peaks=True)).peaks if extremes else {}
    )
    large = LOW_TYPES["fp16"].limit / AMPLE_HEADROOM
    telling = {name: peak for name, peak in peaks.items() if peak > large or name not in ranges.peaks}
    return ranges.model_copy(update={"built_in_peaks": telling})


def _measure(model: Model, inputs: Inputs, progress: Progress, *, only_peaks: bool = False) -> Ranges:
    graph = probed_graph(model)
    data = graph.proto.SerializeToString(deterministic=True)
    whole = journal.key_of("ranges", data, model.fingerprint, model.weights_hash, inputs.digest, inputs.synthetic)
    key = journal.key_of(whole, "peaks") if only_peaks else whole
    if known := journal.recall(whole, Ranges) or journal.recall(key, Ranges):
        progress.step(0, "Reading the ranges")
        return known
    proto = walk.copy_of(graph.proto)
    try:
        found = trace(
            model, graph, proto, CPU, inputs, progress, exposed=fused_ops.expose(proto), only_peaks=only_peaks
        )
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
        insides=found.intermediates,
    )
    journal.keep(key, ranges)
    return ranges
