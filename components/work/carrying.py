"""Brings a plan over from another export of the model: a locked plan's file, or the work on a file that has changed."""

from dataclasses import replace
from pathlib import Path

import core

from .activity import Carrying, Outcome
from .bench import ORIGIN, Bench
from .records import Work
from .store import Store
from .wording import in_app


def replay_or_offer(bench: Bench, plan: Path | bytes, name: str) -> core.Plan | None:
    """The replay of a locked plan, or None for another graph's. A plan of any other export is offered as a transfer."""
    try:
        locked = core.load_plan(bench.model, plan) if isinstance(plan, Path) else core.parse_plan(bench.model, plan)
    except core.InputError as error:
        if error.code != "other_graph":
            raise
        offer(bench, plan, name)
        return None
    bench.carrying = None
    if locked.warning("other_weights"):
        offer(bench, plan, name)
    return locked


def offer(bench: Bench, plan: Path | bytes, name: str) -> None:
    bench.carrying = Carrying(core.transfer_plan(bench.model, plan), name)


def accept(bench: Bench) -> None:
    if bench.carrying:
        bench.take(bench.carrying.transfer.plan)
        bench.carrying = replace(bench.carrying, basis=bench.work.choice.basis)


def is_taken(bench: Bench) -> bool:
    """Whether the transfer is the basis of the current plan. After an Undo, it is only on offer again."""
    return bool(bench.carrying and bench.carrying.basis and bench.carrying.basis == bench.work.choice.basis)


def from_earlier_file(bench: Bench, earlier: Store, work: Work) -> Outcome:
    """For a new file at the path of `work`. Undo gives the plan without what was carried."""
    try:
        if not work.choice.overrides or not (transfer := _transfer_of(bench, earlier, work)):
            return _without_description(bench, work)
    except core.InputError as error:
        return Outcome("open", "warn", f"The file has changed, and the earlier plan does not fit it. {in_app(error)}")
    bench.carrying = Carrying(transfer, "the plan of the file that was here before")
    accept(bench)
    lost = f", but for {len(transfer.dropped):,} that no longer fit" * bool(transfer.dropped)
    words = f"The file has changed. Your overrides were carried over{lost}; its runs start anew."
    return Outcome("open", "warn" if lost else "info", words)


def _transfer_of(bench: Bench, earlier: Store, work: Work) -> core.Transfer | None:
    """None if nothing describes the earlier graph. Work with no origin.json may have a run's plan that does."""
    choice = work.choice
    if (earlier.folder / ORIGIN).is_file():
        return core.transfer_plan(bench.model, (earlier.folder / ORIGIN).read_bytes(), overrides=choice.overrides)
    runs = filter(None, map(earlier.read_run, reversed(earlier.run_numbers())))
    if not (name := choice.locked or choice.basis or next((run.plan for run in runs), None)):
        return None
    try:
        transfer = core.transfer_plan(bench.model, earlier.plan_text(name), overrides=choice.overrides)
    except core.InputError as error:
        if error.code == "no_structure":
            return None
        raise
    options = choice.edited(overrides=transfer.plan.overrides).options  # They may have changed since that run.
    return replace(transfer, plan=transfer.plan.edit(**options))


def _without_description(bench: Bench, work: Work) -> Outcome:
    """With no description of the earlier graph, ids cannot be matched. So only `op:` overrides and `*` are kept."""
    ops = {f"op:{node.op_type}" for node in bench.plan.graph_nodes}
    kept = tuple(override for override in work.choice.overrides if override.selector in {"*", *ops})
    bench.edit(**work.choice.options | {"overrides": kept})
    lost = [override.selector for override in work.choice.overrides if override not in kept]
    words = "The file has changed. Your settings and overrides were carried over"
    words += f", but for {len(lost):,} whose ids may name other nodes now: {', '.join(lost[:5])}" * bool(lost)
    return Outcome("open", "warn" if lost else "info", f"{words}.")
