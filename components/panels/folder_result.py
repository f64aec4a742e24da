"""What a folder's run adds to its verdict: the cause of a failure, and each measurement that was made."""

import core

from .. import actions, text, widgets
from ..graph.selection import NodeSelection
from ..text import Html, quiet, tag
from ..work.bench import Bench
from ..work.jobs import measuring
from ..work.saved.records import SavedRun
from ..work.wording import in_app, short_names


def _route(bench: Bench, part: core.FolderRun) -> str:
    return " → ".join(map(short_names(bench.components).__getitem__, part.components))


def _scope(part: core.FolderRun) -> str:
    return "end to end" if part.is_end_to_end else "by itself"


def title(bench: Bench, part: core.FolderRun) -> str:
    return f"{_route(bench, part)}, {_scope(part)}"


def _part(bench: Bench, part: core.FolderRun) -> Html:
    figure = quiet(f"{_scope(part).capitalize()}: {text.headline(part.comparison, with_bound=True)}")
    return tag("div.part", text.verdict_chip(part.comparison), tag("div", _route(bench, part), figure))


def _culprit(found: core.FolderComparison | None) -> core.Culprit | None:
    return found.cause if found else None


def _show(culprit: core.Culprit) -> None:
    actions.show_component(culprit.component)
    actions.go("graph", "Node")
    if culprit.node:
        actions.select(NodeSelection((culprit.node,)))


def find_cause(bench: Bench) -> None:
    """Rank the nodes of the component that a failure comes from, or else of the one on show."""
    if culprit := _culprit(bench.runs.of_folder(bench.runs.current())):
        bench = actions.show_component(culprit.component)
    measuring.blame(bench)


def cause(bench: Bench, run: SavedRun | None) -> None:
    """For a current run that fails: the component, then the node, and a button that goes there."""
    culprit = _culprit(bench.runs.of_folder(run)) if run and bench.runs.is_current(run) else None
    if culprit is None or not (culprit.node or bench.has_siblings):
        return
    where = (", at ", tag("code", culprit.node)) if culprit.node else ()
    name = tag("b", short_names(bench.components)[culprit.component])
    with widgets.row(key="culprit"):
        text.show(tag("p", "The cause is in ", name, *where, ". ", in_app(culprit.explanation)))
        widgets.button("Show", "show_culprit", _show, culprit, size="small")


def parts(bench: Bench, run: SavedRun | None) -> Html:
    """Each measurement with its own verdict, and what was left out."""
    if (found := bench.runs.of_folder(run)) is None:
        return Html()
    rows = [_part(bench, part) for part in found.runs]
    listed = (bench.has_siblings or len(rows) > 1) and tag("div", tag("h5", "What was run"), *rows)
    return tag("div", listed, *(quiet(in_app(note)) for note in found.notes))


def about_one_component(bench: Bench, subject: str) -> Html:
    """For a page or a tab that is not about the whole folder. `subject` begins the sentence."""
    if not bench.folder or not bench.has_siblings:
        return Html()
    name, whole = short_names(bench.components)[bench.name], "end to end" if bench.folder.generates else "as a whole"
    return quiet(f"{subject} ", tag("b", name), f" alone, fed as in fp32. Run judges the folder {whole}.")
