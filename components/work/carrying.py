"""Brings a plan over from another export of the model: a locked plan's file, or the work on a file that has changed."""

import json
from pathlib import Path
from typing import Any

import core

from .activity import Carrying, Outcome
from .bench import ORIGIN, Bench
from .records import Choice, SavedTransfer, Work
from .store import Store
from .wording import in_app


def replay_or_offer(bench: Bench, plan: Path | bytes, name: str) -> core.Plan | None:
    """The replay of this very model's plan. Another export's is only offered, and changes nothing until it is taken."""
    try:
        locked = core.load_plan(bench.model, plan) if isinstance(plan, Path) else core.parse_plan(bench.model, plan)
    except core.InputError as error:
        if error.code != "other_graph":
            raise
        locked = None
    if locked and not locked.warning("other_weights"):
        return locked
    offer(bench, plan, name, can_replay=locked is not None)
    return None


def offer(bench: Bench, plan: Path | bytes, name: str, **fields: Any) -> None:
    """`fields` are those of `SavedTransfer`. A plan that cannot be carried over is refused."""
    data = plan.read_bytes() if isinstance(plan, Path) else plan
    saved = SavedTransfer(source=name, plan=data.decode(json.detect_encoding(data), "replace"), **fields)
    carrying = Carrying(bench.model, saved)
    _ = carrying.transfer  # It raises before anything is kept.
    bench.keep_carrying(carrying)


def accept(bench: Bench) -> None:
    if carrying := bench.carrying:
        bench.take(carrying.transfer.plan)
        carrying.saved = carrying.saved.model_copy(update={"basis": bench.work.choice.basis})
        bench.keep_carrying(carrying)


def replay(bench: Bench, plan: core.Plan) -> None:
    bench.replay(plan.to_json())
    bench.keep_carrying(None)


def is_taken(bench: Bench) -> bool:
    """Whether the transfer is the basis of the current plan. After an Undo, it is only on offer again."""
    return bool(bench.carrying and (basis := bench.carrying.saved.basis) and basis == bench.work.choice.basis)


def from_earlier_file(bench: Bench, earlier: Store, work: Work) -> Outcome:
    """For a new file at the path of `work`. Undo gives the plan without what was carried."""
    try:
        if work.choice.overrides:
            _offer_earlier(bench, earlier, work.choice)
    except core.InputError as error:
        if error.code != "no_structure":
            words = f"The file has changed, and the earlier plan does not fit it. {in_app(error)}"
            return Outcome("open", "warn", words)
    if not bench.carrying:
        return _without_description(bench, work)
    accept(bench)
    dropped = bench.carrying.transfer.dropped
    lost = f", but for {len(dropped):,} that no longer fit" * bool(dropped)
    words = f"The file has changed. Your overrides were carried over{lost}; its runs start anew."
    return Outcome("open", "warn" if lost else "info", words)


def _offer_earlier(bench: Bench, earlier: Store, choice: Choice) -> None:
    """If something describes the earlier graph. Work with no origin.json may have a run's plan that does."""
    source = "the plan of the file that was here before"
    runs = filter(None, map(earlier.read_run, reversed(earlier.run_numbers())))
    if (earlier.folder / ORIGIN).is_file():
        offer(bench, earlier.folder / ORIGIN, source, overrides=choice.overrides)
    elif name := choice.locked or choice.basis or next((run.plan for run in runs), None):
        options = core.Options(**choice.options)  # They may have changed since that run.
        offer(bench, earlier.plan_text(name), source, overrides=choice.overrides, options=options)


def _without_description(bench: Bench, work: Work) -> Outcome:
    """With no description of the earlier graph, ids cannot be matched. So only `op:` overrides and `*` are kept."""
    ops = {f"op:{node.op_type}" for node in bench.plan.graph_nodes}
    kept = tuple(override for override in work.choice.overrides if override.selector in {"*", *ops})
    bench.edit(**work.choice.options | {"overrides": kept})
    lost = [override.selector for override in work.choice.overrides if override not in kept]
    words = "The file has changed. Your settings and overrides were carried over"
    words += f", but for {len(lost):,} whose ids may name other nodes now: {', '.join(lost[:5])}" * bool(lost)
    return Outcome("open", "warn" if lost else "info", f"{words}.")
