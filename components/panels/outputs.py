"""The Outputs page's parts: the verdict in the user's terms, the examples from the worst on, and one of them."""

from functools import partial
from typing import Any

import streamlit as st

import core

from .. import actions, bound, state, text, typed_bounds
from ..paging import paged
from ..state import action
from ..text import quiet, tag
from ..work import jobs, opening
from ..work.bench import Bench
from ..work.records import Run
from . import fixing, preparation, result

OUTPUTS_LISTED = 8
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


def _at_hand(bench: Bench, run: Run, number: int) -> core.Example | None:
    kept = run.comparison.answers.examples if run.comparison.answers else ()
    return next((item for item in kept if item.number == number), bench.examples.get((run.number, number)))


def _chosen(answers: core.Answers) -> int:
    number = state.session().view.example
    return number if number is not None and number < answers.count else answers.scores[0].number


@action
def _show(run: Run, number: int) -> None:
    bench = state.bench()
    state.session().view.example = number
    if not _at_hand(bench, run, number) and run.inputs == bench.inputs and not bench.activity:
        jobs.fetch_example(bench, run, number)


def _judge_anew(**fields: Any) -> None:
    bench = state.bench()
    typed_bounds.settle()
    opening.use_inputs(bench, bench.work.inputs.model_copy(update=fields))
    jobs.run_next(bench)


def _set_kind(output: str, kind: str) -> None:
    _judge_anew(kinds=state.bench().work.inputs.kinds | {output: kind})


def _listed(run: Run, answers: core.Answers) -> None:
    chosen, changed = _chosen(answers), sum(score.changed for score in answers.scores)
    more = "+" * (changed == len(answers.scores) < answers.count)
    text.show(tag("h5", "Examples, the worst first", changed > 0 and tag("span.dim", f" · {changed:,}{more} changed")))
    with st.container(key="examples", gap="xsmall"):
        for at, score, rows in paged(answers.scores, f"examples_{run.number}"):
            with rows.container(horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
                st.button(
                    text.unmarked(" ".join(score.name.split())[:80]),
                    f"example_{at}",
                    None,
                    _show,
                    [run, score.number],
                    type="secondary" if score.number == chosen else "tertiary",
                    width="stretch",
                    size="small",
                )
                figure = tag("div.hw.score", score.changed and tag("span.chip.bad", "changed"), text.error(score.error))
                st.html(figure, width="content")
    text.show(quiet(run.comparison.about_examples))


def overview(bench: Bench, run: Run) -> None:
    comparison = bench.verdict(run)
    text.show(result.staleness(bench, run), result.verdict(comparison), result.provenance(comparison))
    if not bench.is_current(run):
        st.button("Run again", "run_again", None, actions.run, type="primary", disabled=bool(bench.activity))
    elif fixing.can_help(comparison):
        fixing.button(bench)
    elif comparison.synthetic:
        st.button("Use your own inputs", "to_inputs", None, actions.go, ["inputs"], type="primary")
    if comparison.answers and comparison.answers.scores:
        _listed(run, comparison.answers)


def _options(bench: Bench, run: Run, answers: core.Answers) -> None:
    kinds = answers.kinds | bench.work.inputs.kinds
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for at, (output, kind) in enumerate(list(kinds.items())[:OUTPUTS_LISTED]):
            label, change = f"Read {text.unmarked(text.tail(output, 30))} as", partial(_set_kind, output)
            bound.selectbox(label, f"kind_{at}", _KINDS, kind, change, width=190, disabled=bool(bench.activity))
        if core.input_needs(bench.model).can_generate:
            preparation.tokens_to_generate(bench.work.inputs, lambda tokens: _judge_anew(generate=tokens))
        if answers.count > len(answers.examples):
            bound.number_input(
                "Go to example",
                "example_number",
                _chosen(answers) + 1,
                lambda number: _show(run, number - 1),
                min_value=1,
                max_value=answers.count,
                width=150,
            )


def example(bench: Bench, run: Run) -> None:
    answers = run.comparison.answers
    if not answers or not answers.scores:
        text.show(tag("div.empty", "This run has no examples to show."), result.notes(run.comparison))
        st.button("Run it again", "run_for_examples", None, actions.run, disabled=bool(bench.activity))
        return
    number = _chosen(answers)
    with st.container(key="example"):
        if shown := _at_hand(bench, run, number):
            st.html(core.render_example(shown, run.comparison))
        elif run.inputs != bench.inputs:
            text.show(tag("div.empty", "A run keeps only its worst examples, and the inputs have changed since."))
        elif bench.activity:
            text.show(tag("div.empty", f"{jobs.TITLES[bench.activity.kind]}…"))
        else:
            st.button(f"Run example {number + 1}", "fetch_example", None, _show, [run, number], type="primary")
    _options(bench, run, answers)
