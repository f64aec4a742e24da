"""What a model or a folder that was exported again inherits from the work on the one that it replaced.

Without origin.json, a stored plan describes the old graph. With neither, only `op:` and `*` overrides carry over.
"""

import core

from .bench import Bench, sharing
from .bench.document import Source, models_of
from .bench.queue import Outcome
from .files.access import confined
from .saved.records import PlanChoice, SavedWork
from .saved.store import ORIGIN, Store, file_of
from .wording import in_app


def settings(source: Source, before: SavedWork) -> SavedWork:
    """The earlier settings, with the earlier inputs if they fit."""
    models = list(models_of(source).values())
    bounds = before.bounds.fitted([port.name for model in models for port in model.outputs])
    work = before.model_copy(update={"choice": PlanChoice(), "bounds": bounds, "mixed": None})
    try:
        if not before.inputs.function:  # Whether this server may run it is not known here.
            core.preview_inputs(models[0], confined(before.inputs))
    except core.InputError:
        return work.model_copy(update={"inputs": core.InputSpec(), "holdout": None})
    return work


def carry_plan(bench: Bench, earlier: Store, work: SavedWork) -> Outcome:
    """Carry the options and overrides of `work` over to `bench`. Undo gives the plan without them."""
    if bench.folder:
        return _carry_folder(bench, earlier, work.choice)
    try:
        if work.choice.options.overrides:
            _offer_earlier(bench, earlier, work.choice)
    except core.InputError as error:
        if error.code != "no_structure":
            words = f"The file has changed, and the earlier plan does not fit it. {in_app(error)}"
            return Outcome("open", "warn", words)
    if not bench.transfers.offer:
        return _without_description(bench, work)
    bench.transfers.accept()
    dropped = bench.transfers.offer.transfer.dropped
    lost = f", but for {len(dropped):,} that no longer fit" * bool(dropped)
    words = f"The file has changed. Your overrides were carried over{lost}; its runs start anew."
    return Outcome("open", "warn" if lost else "info", words)


def _carry_folder(bench: Bench, earlier: Store, choice: PlanChoice) -> Outcome:
    """Each component takes over from the one of its name. A new one gets the options that all have in common."""
    shared = choice.parts[0].options.changed(**dict.fromkeys(sharing.OWN_OPTIONS, ()))
    options, lost = dict.fromkeys(bench.components, shared), 0
    for name, part in choice.components.items():
        origin, overrides = earlier.folder / file_of(name, ORIGIN), part.options.overrides
        if not overrides or name not in options or not origin.is_file():
            lost += len(overrides)
            continue
        try:
            transfer = core.transfer_plan(bench.components[name].model, origin.read_bytes(), overrides=overrides)
        except core.InputError:
            lost += len(overrides)
        else:
            options[name], lost = transfer.plan.options, lost + len(transfer.dropped)
    try:
        bench.editor.edit_each(lambda name, _: dict(options[name]))
    except core.InputError as error:
        return Outcome("open", "warn", f"The folder has changed, and the earlier plan does not fit it. {in_app(error)}")
    but = f", but for {lost:,} that no longer fit" * bool(lost)
    words = f"The folder has changed. Your settings and overrides were carried over{but}; its runs start anew."
    return Outcome("open", "warn" if lost else "info", words)


def _offer_earlier(bench: Bench, earlier: Store, choice: PlanChoice) -> None:
    """A transfer needs a locked plan that describes the earlier graph: origin.json, or else any stored plan."""
    source = "the plan of the file that was here before"
    overrides = choice.options.overrides
    runs = filter(None, map(earlier.read_run, reversed(earlier.run_numbers())))
    if (earlier.folder / ORIGIN).is_file():
        bench.transfers.propose(earlier.folder / ORIGIN, source, overrides=overrides)
    elif name := choice.locked or choice.basis or next((run.plan for run in runs), None):
        bench.transfers.propose(earlier.plan_text(name), source, overrides=overrides, options=choice.options)


def _without_description(bench: Bench, work: SavedWork) -> Outcome:
    """With no description of the earlier graph, ids cannot be matched. So only `op:` overrides and `*` are kept."""
    ops = {f"op:{node.op_type}" for node in bench.plan.graph_nodes}
    kept = tuple(override for override in work.choice.options.overrides if override.selector in {"*", *ops})
    bench.editor.edit(**dict(work.choice.options) | {"overrides": kept, "skip_fusions": ()})
    lost = [override.selector for override in work.choice.options.overrides if override not in kept]
    words = "The file has changed. Your settings and overrides were carried over"
    words += f", but for {len(lost):,} whose ids may name other nodes now: {', '.join(lost[:5])}" * bool(lost)
    return Outcome("open", "warn" if lost else "info", f"{words}.")
