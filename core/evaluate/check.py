"""The check that a plan must pass before it is written: on the user's inputs, if any, and on the built-in ones."""

from ..data.inputs import Inputs
from ..emulate.candidate import Candidate
from ..inputs.built_in.choose import built_in_inputs
from ..metrics.bounds import Bounds
from ..metrics.criteria import Criteria
from ..plan.plan import Plan
from ..progress import Progress
from ..runtime.devices.backend import Backend
from ..runtime.providers import choose_for
from .compare import RunOptions, judged, measure
from .detailed import UserMetric
from .evaluator import Evaluator
from .fusions import wrong_fusions
from .preflight import bounds_for
from .results import Comparison


def check(
    plan: Plan,
    inputs: Inputs,
    bounds: Bounds,
    *,
    device: str = "auto",
    latency: bool | None = False,
    profile: bool | None = False,
    metric: UserMetric | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """As `compare`, and the plan is also run on the built-in inputs."""
    progress = progress or Progress()
    options = RunOptions(device, bounds, latency, profile, metric)
    own = measure(plan.model, plan, inputs, options, progress.part(0, 0.8))
    bounds = bounds_for(plan.model, bounds, has_metric=bool(metric))
    return with_built_in(own, plan, inputs, built_in_evaluator(plan, inputs), progress.part(0.8, 1)).judged(bounds)


def built_in_evaluator(plan: Plan, inputs: Inputs) -> Evaluator | None:
    """An evaluator on the built-in inputs. None if `inputs` already are those, or if the model runs on none of them.

    It always emulates: TensorRT would build an engine for each of their shapes.
    """
    extremes = built_in_inputs(plan.model, inputs)
    if extremes is None or extremes.digest == inputs.digest:
        return None
    return Evaluator(plan.model, extremes, Backend(), choose_for(plan, "cpu").target)


def with_built_in(
    own: Comparison, plan: Plan, inputs: Inputs, evaluator: Evaluator | None, progress: Progress
) -> Comparison:
    """Adds what the built-in inputs show to `own`, a run of `plan` on `inputs`. The caller must judge it anew."""
    update: dict[str, object] = {"is_check": True, "wrong_fusions": wrong_fusions(plan, inputs, progress.part(0, 0))}
    if evaluator:
        step = progress.part(0, 1, "Running the mixed model on the built-in inputs")
        found = evaluator.evaluate(Candidate.of_plan(plan), step)
        extremes = judged(evaluator, found, Criteria(Bounds(), plan.narrowest))
        update["on_built_in"] = extremes.model_copy(update={"environment": {}})
    return own.model_copy(update=update)
