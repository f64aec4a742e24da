"""The search for the cheapest plan within the bounds, and whether its result still fits the work."""

import functools
import math

import core

from .. import edits
from ..bench import Bench
from ..bench.queue import Outcome
from ..files.access import confined
from ..saved.records import SavedRun, SavedTuning
from . import placing, worker


@functools.lru_cache(maxsize=2)
def _parsed(model: core.Model, plan_json: str) -> core.Plan:
    return core.parse_plan(model, plan_json)


def best_plan(bench: Bench, saved: SavedTuning) -> core.Plan:
    return _parsed(bench.model, saved.tuning.plan_json)


def changes_since(bench: Bench, saved: SavedTuning) -> list[str]:
    """What has changed since this search, of all that it depended on."""
    try:
        searched = best_plan(bench, saved)
    except core.InputError:  # That must not keep the user from searching again.
        return ["its plan, which no longer loads"]
    others = {"the inputs": saved.inputs != bench.inputs.key, "the bounds": saved.bounds != bench.work.bounds}
    others["your overrides"] = edits.manual(searched) != edits.manual(bench.plan)
    options = edits.changed_options(searched, bench.plan, edits.chosen_by_search(searched, bench.plan))
    return [*options, *(name for name, differs in others.items() if differs)]


def current(bench: Bench) -> SavedTuning | None:
    """The latest search, unless something that it depended on has changed."""
    return saved if (saved := bench.results.tuning) and not changes_since(bench, saved) else None


def overruling(bench: Bench, saved: SavedTuning) -> SavedRun | None:
    """For a current search: a run of its plan on the target's device, with another verdict than the search's."""
    return bench.runs.overruling(saved.tuning.comparison, best_plan(bench, saved))


def waits_to_be_applied(bench: Bench) -> bool:
    """Whether a current search has met its bounds, and the user has neither applied its plan nor run another since."""
    saved, runs = bench.results.tuning, bench.runs.all
    if not saved or not saved.tuning.met:
        return False
    if bench.folder:  # The search of a component is not among the runs.
        is_latest = not runs or runs[-1].time < saved.time
        return is_latest and not changes_since(bench, saved) and best_plan(bench, saved).digest != bench.plan.digest
    if not runs or runs[-1].origin != "tune":
        return False
    return runs[-1].digest != bench.plan.digest and not changes_since(bench, saved) and not overruling(bench, saved)


def _cost(tuning: core.Tuning) -> float:
    return min((point.cost for point in tuning.frontier if point.passed), default=math.inf)


def start(bench: Bench, budget: float | None, *, warm_start: bool = False) -> None:
    bounds, saved, place = bench.work.bounds, current(bench), placing.preferred(bench)
    earlier = saved and saved.tuning

    def keep(tuning: core.Tuning, plan: core.Plan, inputs: str) -> Outcome | None:
        if tuning.stopped_short:
            return Outcome("tune", "info", "The search stopped before it had verified a plan, so nothing has changed.")
        if earlier and tuning.stopped != "finished" and _cost(tuning) >= _cost(earlier):
            return Outcome("tune", "info", "The search stopped with nothing better, so the earlier result stays.")
        bench.results.keep(tuning=SavedTuning(inputs=inputs, bounds=bounds, tuning=tuning))
        if not bench.folder:
            found = bench.editor.editable(tuning.plan_json)
            bench.runs.keep(found, inputs, tuning.comparison, "tune", device=place.device)
        return None

    own, held = bench.component.inputs, bench.work.holdout
    is_fed = bench is bench.first or own.path  # Else the component runs on the built-in inputs.
    holdout = confined(own.for_samples(held.path)) if held and is_fed else None
    worker.start(bench, "tune", keep, place, holdout=holdout, budget=budget, warm_start=warm_start)
