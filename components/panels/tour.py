"""A guided tour of the sample that overflows. Each step really runs, and its words quote what was measured."""

from collections.abc import Callable
from typing import NamedTuple

import core

from .. import actions, launch, state, text, widgets
from ..graph.selection import NodeSelection
from ..text import count, tag
from ..work import edits, opening
from ..work.bench import Bench
from ..work.files.sources import SAMPLES
from ..work.jobs import fixing, measuring

SAMPLE = SAMPLES / "overflow_transformer"
_DEFAULT, _FORCED = core.Options(), core.Options(overrides=(edits.FORCED,), repair="off")


class TourStep(NamedTuple):
    title: str
    page: str
    options: core.Options  # Each step sets the whole plan, so that Back works too.
    start_job: Callable[[Bench], None] | None
    words: Callable[[Bench], str | None]  # None while what they quote is not measured.
    colouring: str = "Intent"


def _run(bench: Bench) -> None:
    if bench.runs.current() is None:
        measuring.run_next(bench)


def _about_the_model(bench: Bench) -> str:
    return (
        f"This small language model has {count(bench.summary.nodes, 'operation')} on 32-bit numbers (fp32). In 16 bits "
        "(fp16) it is half the size, and a GPU has half as much to move. Blue operations go to fp16, and orange ones "
        "stay in fp32. Click any of them to see why."
    )


def _about_the_failure(bench: Bench) -> str | None:
    if not (run := bench.runs.current()) or not edits.is_forced(bench.plan) or not bench.runs.judged(run).failure:
        return None
    return (
        "Here every operation is in fp16, as a plain converter would leave it. It gives no warning, and the file "
        f"loads. But run it as a GPU would round it, and the answers break: {bench.runs.judged(run).failure}"
    )


def _about_the_cause(bench: Bench) -> str | None:
    if not (blame := bench.results.plan_blame()) or not blame.nodes:
        return None
    cause, is_shown = blame.nodes[0], state.session().view.colouring == "Blame"
    marked = ", in dark red with the operations that its result reaches" * is_shown
    return f"Halfwise traces the failure to one {cause.op_type}{marked}. {cause.explanation}"


def _about_the_fix(bench: Bench) -> str | None:
    rescaled = " ".join(edits.rescalings(bench.plan))
    if not rescaled or not (run := bench.runs.current()) or not bench.runs.judged(run).passed:
        return None
    error = run.comparison.error
    return (
        f"One click on Fix it. {rescaled} So {run.summary.heavy_low} of the {run.summary.heavy} matrix "
        f"multiplications stay in fp16, and the error is {text.error(error)}, or {text.share(error)}."
    )


def _about_the_answers(bench: Bench) -> str | None:
    if not (run := bench.runs.current()) or not (answers := run.comparison.answers):
        return None
    sentences = " ".join(item.sentence for item in answers.distinct)
    return f"Halfwise also compares the answers themselves, and shows the worst example first. {sentences}"


def _about_the_export(bench: Bench) -> str:
    summary = bench.summary
    return (
        f"The model is {text.size(summary.size_bytes)}, down from {text.size(summary.source_bytes)}. The locked plan "
        "rebuilds it byte for byte, and the report is one page for whoever signs it off."
    )


STEPS = (
    TourStep("The model", "graph", _DEFAULT, None, _about_the_model),
    TourStep("A plain conversion breaks it", "outputs", _FORCED, _run, _about_the_failure),
    TourStep("The cause", "graph", _FORCED, measuring.blame, _about_the_cause, "Blame"),
    TourStep("The fix", "graph", _FORCED, fixing.start, _about_the_fix),
    TourStep("Are the answers the same?", "outputs", _DEFAULT, _run, _about_the_answers),
    TourStep("Take it away", "export", _DEFAULT, _run, _about_the_export),
)


@state.slow_action
def start() -> None:
    bench = opening.open_sample(SAMPLE, for_tour=True)
    bench.document.configure(latency=False)  # So small a model's latency says nothing.
    state.session().close()
    launch.enter(bench, STEPS[0].page)


def _go_to_step(number: int) -> None:
    bench, view, step = state.bench(), state.session().view, STEPS[number]
    bench.editor.edit(**dict(step.options))
    if step.start_job:
        step.start_job(bench)
    view.tour_step, view.panel, view.example = number, "Node", None
    view.colouring, view.keeps_colouring = step.colouring, False
    view.selection = NodeSelection()
    actions.go(step.page)


def _end() -> None:
    state.session().close()
    actions.go("open")


def render(bench: Bench) -> None:
    number = min(max(state.session().view.tour_step, 0), len(STEPS) - 1)
    step, busy, is_last = STEPS[number], bench.jobs.busy, number == len(STEPS) - 1
    words = None if busy and 0 < number < len(STEPS) - 1 else step.words(bench)
    words = words or ("Measuring…" if busy else "The plan has changed since this step. Next goes on with the tour.")
    with widgets.row(key="tour"):
        heading = tag("div.heading", tag("h4", step.title), tag("span.dim", f"{number + 1} of {len(STEPS)}"))
        text.show(heading, tag("p", words))
        if not is_last:
            widgets.button("End the tour", "tour_end", _end, type="tertiary")
        widgets.button("Back", f"tour_back--{number}", _go_to_step, number - 1, disabled=busy or not number)
        if is_last:
            widgets.button("Open your own model", "tour_end", _end, primary=True)
        else:
            widgets.button("Next", f"tour_next--{number}", _go_to_step, number + 1, primary=True, disabled=busy)
