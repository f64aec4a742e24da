"""Traces a folder's failure to a component, and then to a node."""

import contextlib
from typing import Any

from ..data.inputs import Inputs
from ..errors import InputError
from ..inputs.built_in.choose import built_in_inputs
from ..plan.plan import Plan, lowers_something
from ..progress import Progress
from ..search.blame import blame
from ..search.blame_file import blame_file
from .check import FolderCheck, Mixed
from .results import Culprit, FolderComparison

_BLAME_SECONDS, _TRACED_EXAMPLES = 20, 2


def failing_component(
    checker: FolderCheck, found: FolderComparison, mixed: Mixed, progress: Progress
) -> tuple[str, Inputs]:
    """The component that a failure comes from, and its samples of the inputs on which that shows.

    Of a chain, it is the one that moves the logits most on the worst examples, while the others are in fp32.
    """
    run, failed, chain = found.deciding_run, found.deciding.decided_by, checker.folder.chain
    is_built_in = failed is not found.deciding
    names = [name for name in run.components if not isinstance(one := mixed[name], Plan) or lowers_something(one)]
    if found.deciding.wrong_fusions:
        names = [name for name in run.components if checker.wrong_fusions(name, mixed[name], progress.part(0, 0))]
    elif chain and run.is_end_to_end and names[1:]:
        route, scores = chain.routes[found.runs.index(run)], failed.answers.scores if failed.answers else ()
        worst = None if failed.no_figure else [score.number for score in scores[:_TRACED_EXAMPLES]]

        def error(name: str) -> float:
            step = progress.part(0, 0, f"Running with only {name} mixed")
            return checker.generate(route, {name: mixed[name]}, step, built_in=is_built_in, only=worst).error

        names = [max(names, key=error)]
    name = next(iter(names), run.components[0])
    inputs = checker.inputs.of(name)
    return name, (is_built_in and built_in_inputs(checker.folder.components[name], inputs)) or inputs


def traced(checker: FolderCheck, found: FolderComparison, mixed: Mixed, progress: Progress) -> FolderComparison:
    """`found` with its `culprit`, if it fails."""
    if found.passed is not False or found.deciding.no_figure == "nothing compared":
        return found
    name, inputs = failing_component(checker, found, mixed, progress)
    culprit, subject = Culprit(component=name, node=next(iter(found.deciding.wrong_fusions), "")), mixed[name]
    if not culprit.node:
        step = progress.part(0, 1, f"Finding the cause in {name}")
        shared: dict[str, Any] = {"device": checker.device, "budget": _BLAME_SECONDS, "progress": step}
        with contextlib.suppress(InputError):  # A file with nothing low has no node to blame.
            if isinstance(subject, Plan):
                causes = blame(subject, inputs, **shared).nodes
            else:
                model = checker.folder.components[name]
                causes = blame_file(model, subject.path, inputs, target=checker.target, **shared).nodes
            if causes:
                culprit = Culprit(component=name, node=causes[0].id, explanation=causes[0].explanation)
    return found.model_copy(update={"culprit": culprit})
