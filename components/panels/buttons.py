"""The buttons that several panels show."""

from collections.abc import Callable
from functools import partial
from typing import Any

import core

from .. import actions, text, widgets
from ..graph.selection import NodeSelection
from ..text import quiet, tag
from ..work import edits
from ..work.bench import Bench
from ..work.jobs import fixing, placing
from ..work.saved.records import SavedRun
from ..work.wording import place_of


def show_nodes(label: str, key: str, ids: tuple[str, ...], panel: str | None = "Node") -> None:
    widgets.button(label, key, partial(actions.select, panel=panel), NodeSelection(ids), size="small")


def job(bench: Bench, label: str, key: str, start: Callable[..., None], *args: Any, **options: Any) -> None:
    """For an action that starts a job. It is disabled while another job runs."""
    widgets.button(label, key, start, *args, disabled=bench.jobs.busy, **options)


def can_fix(comparison: core.Comparison) -> bool:
    """Whether the run is wrong, or nearly so, in a way that another plan could fix."""
    return comparison.is_narrow or (comparison.failure is not None and comparison.no_figure != "nothing compared")


def fix(bench: Bench) -> None:
    if not fixing.is_exhausted(bench):
        job(bench, "Fix it", "mend", actions.fix, primary=True, size="medium")


def run_on_device(bench: Bench, run: SavedRun, key: str, **options: Any) -> None:
    """`run` is the plan's result on its target's device."""
    job(bench, f"Run {place_of(run.comparison)} again", key, actions.run_on_device, **options)


def about_fix(bench: Bench) -> text.Html:
    if fixing.is_exhausted(bench):
        return quiet(
            tag("b", "Fix it "), "has done what it can. It is back once the plan, the inputs or a bound changes."
        )
    plan, followed = bench.plan, placing.deciding(bench).run
    verified = f", and verifies that {place_of(followed.comparison)}" if followed else ""
    first = "resolves the locked plan anew, then " * plan.replayed
    if any(map(edits.is_forced, bench.plans)):
        first = "takes back “Force every node low” and turns the repairs on. It then "
    if (check := bench.runs.check()) and check.wrong_fusions:
        first += "leaves out each fusion that is wrong, and if need be "
    remedy = "keeps in fp32 the fewest nodes that meet the bound"
    if edits.has_integers(bench.whole):
        remedy = "widens the weights that harm most, until the bound is met"
    words = f"{first}{remedy}{verified}. Undo reverts it."
    return quiet(tag("b", "Fix it "), words)


def offer_fix(bench: Bench) -> None:
    with widgets.row():
        fix(bench)
        text.show(about_fix(bench))
