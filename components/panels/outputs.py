"""The Outputs page's parts: the verdict in the user's terms, the examples from the worst on, and one of them."""

from functools import partial
from typing import Any

import streamlit as st

import core

from .. import actions, bound_fields, state, text, widgets
from ..paging import paged
from ..text import quiet, tag
from ..work import input_setup
from ..work.bench import Bench
from ..work.bench.queue import TITLES
from ..work.jobs import measuring
from ..work.saved.records import SavedRun
from ..work.saved.store import judging_key
from . import buttons, folder_result, result
from .inputs import preparation

OUTPUTS_LISTED = 8
_FOR_NAMES = (
    "To see names in place of these numbers, put a config.json with id2label, or the tokenizer's files, beside the "
    "model, and run again. Or name a processor that has them, on the Inputs page."
)
_KINDS = {
    "label": "a label",
    "tokens": "text or tokens",
    "embedding": "an embedding",
    "image": "an image",
    "mask": "a mask",
    "audio": "audio",
    "boxes": "boxes",
    "values": "plain numbers",
}


def _known_example(bench: Bench, run: SavedRun, number: int) -> core.Example | None:
    kept = run.comparison.answers.examples if run.comparison.answers else ()
    fetched = bench.runs.examples.get((run.number, run.component, number))
    return next((item for item in kept if item.number == number), fetched)


def _part(bench: Bench, run: SavedRun) -> SavedRun:
    """Of a folder's run, the measurement whose examples are shown."""
    found, at = bench.runs.of_folder(run), state.session().view.part
    if found is None:
        return run
    return run.narrowed(found.runs[at] if at is not None and at < len(found.runs) else found.deciding_run)


def _choose_part(at: int) -> None:
    view = state.session().view
    view.part, view.example = at, None


def _parts(bench: Bench, run: SavedRun) -> None:
    found, shown = bench.runs.of_folder(run), _part(bench, run).folder
    if found and shown and len(found.runs) > 1:
        labels = {
            at: folder_result.title(bench, part) + " · fails" * (part.comparison.passed is False)
            for at, part in enumerate(found.runs)
        }
        widgets.selectbox("Examples of", "part", labels, found.runs.index(shown.runs[0]), _choose_part)


def _chosen(run: SavedRun, answers: core.Answers) -> int:
    """The example that the user chose, for as long as the samples stay the same. Else the worst."""
    samples, number = state.session().view.example or ("", 0)
    return number if samples == run.samples and number < answers.count else answers.scores[0].number


def _show(run: SavedRun, number: int) -> None:
    view = state.session().view
    view.example, view.fetched = (run.samples, number), None


def _fetch(bench: Bench, run: SavedRun, number: int) -> None:
    """A run keeps only its worst examples. Any other is run when it is shown, and once, as that may be cancelled."""
    view, wanted = state.session().view, (run.number, run.component, number)
    with bench.lock:
        if view.fetched != wanted and run.inputs == bench.inputs.key and not bench.jobs.busy:
            view.fetched = wanted
            measuring.fetch_example(bench, run, number)


def _judge_anew(run: SavedRun, answers: core.Answers, **fields: Any) -> None:
    """The example on show stays, though another may be the worst now."""
    bench = state.bench()
    _show(run, _chosen(run, answers))
    bound_fields.commit()
    input_setup.use_inputs(bench, bench.work.inputs.model_copy(update=fields))
    if bench.runs.current() is None:
        measuring.run_next(bench)


def _set_kind(run: SavedRun, answers: core.Answers, output: str, kind: str) -> None:
    """The kind that was guessed needs no setting. Without one, the runs from before any choice count again."""
    bench = state.bench()
    others = {name: one for name, one in bench.work.inputs.kinds.items() if name != output}
    unset = bench.document.samples_key + judging_key(bench.work.inputs.changed(kinds=others))
    guessing = (one.comparison.answers for one in bench.runs.all if one.inputs == unset)
    is_the_guess = any(found and found.kinds.get(output) == kind for found in guessing)
    _judge_anew(run, answers, kinds=others if is_the_guess else bench.work.inputs.kinds | {output: kind})


def _listed(run: SavedRun, answers: core.Answers) -> None:
    chosen, changed = _chosen(run, answers), sum(score.changed for score in answers.scores)
    more = "+" * (changed == len(answers.scores) < answers.count)
    text.show(tag("h5", "Examples, the worst first", changed > 0 and tag("span.dim", f" · {changed:,}{more} changed")))
    with st.container(key="examples", gap="xsmall"):
        for at, score, rows in paged(answers.scores, f"examples_{run.number}"):
            with rows, widgets.row(gap="xsmall"):
                label, kind = " ".join(score.name.split())[:80], "secondary" if score.number == chosen else "tertiary"
                show = partial(_show, run, score.number)
                widgets.button(text.escaped(label), f"example_{at}", show, type=kind, width="stretch", size="small")
                figure = tag("div.hw.score", score.changed and tag("span.chip.bad", "changed"), text.error(score.error))
                st.html(figure, width="content")
    text.show(quiet(run.comparison.about_examples))


def overview(bench: Bench, run: SavedRun) -> None:
    comparison = bench.runs.judged(run)
    text.show(result.staleness(bench, run), result.verdict(comparison), result.provenance(comparison))
    folder_result.cause(bench, run)
    if not bench.runs.is_current(run):
        buttons.job(bench, "Run again", "run_again", actions.run, primary=True)
    elif buttons.can_fix(comparison):
        buttons.fix(bench)
    elif comparison.synthetic and bench.inputs.are_taken:
        widgets.button("Use your own inputs", "to_inputs", actions.go, "inputs", primary=True)
    _parts(bench, run)
    part = _part(bench, run)
    if (answers := bench.runs.judged(part).answers) and answers.scores:
        _listed(part, answers)


def _options(bench: Bench, run: SavedRun, answers: core.Answers) -> None:
    kinds = {} if bench.has_siblings else answers.kinds | bench.work.inputs.kinds
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for at, (output, kind) in enumerate(list(kinds.items())[:OUTPUTS_LISTED]):
            label, change = f"Read {text.escaped(text.tail(output, 30))} as", partial(_set_kind, run, answers, output)
            widgets.selectbox(label, f"kind_{at}", _KINDS, kind, change, width=190, disabled=bench.jobs.busy)
        preparation.tokens_to_generate(bench, bench.work.inputs, lambda to: _judge_anew(run, answers, generate=to))
        if answers.count > len(answers.examples):
            widgets.number_input(
                "Go to example",
                "example_number",
                _chosen(run, answers) + 1,
                lambda number: _show(run, number - 1),
                min_value=1,
                max_value=answers.count,
                width=150,
            )


def example(bench: Bench, run: SavedRun) -> None:
    run = _part(bench, run)
    answers = run.comparison.answers
    if not answers or not answers.scores:
        text.show(tag("div.empty", "This run has no examples to show."), result.notes(run.comparison))
        buttons.job(bench, "Run it again", "run_for_examples", actions.run_on_device)
        return
    number = _chosen(run, answers)
    if not (shown := _known_example(bench, run, number)):
        _fetch(bench, run, number)
    with st.container(key="example"):
        if shown:
            st.html(core.render_example(shown, run.comparison))
            if any(view.lacks_names for view in shown.views):
                text.show(quiet(_FOR_NAMES))
        elif run.inputs != bench.inputs.key:
            text.show(tag("div.empty", "A run keeps only its worst examples, and the inputs have changed since."))
        elif job := bench.jobs.active:
            text.show(tag("div.empty", f"{TITLES[job.kind]}…"))
        else:
            widgets.button(f"Run example {number + 1}", "fetch_example", _show, run, number, primary=True)
    _options(bench, run, answers)
