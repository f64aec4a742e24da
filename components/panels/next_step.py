"""The one thing to do next, which stands in the header of every page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from .. import actions, launch, state, text
from ..graph.selection import Selection
from ..text import tag
from ..work import carrying, edits, mixed, searching
from ..work.bench import Bench
from . import input_choice


class Step(NamedTuple):
    words: str
    button: str = ""  # Empty where the control for it is on the page already.
    act: Callable[[], None] | None = None
    is_run: bool = False  # Then the strip's Run button is its control.


def _to(page: str, words: str, button: str, there: str) -> Step:
    """A step on another page. `there` are its words once the user is on it."""
    return Step(there) if state.session().page == page else Step(words, button, partial(actions.go, page))


def inputs_beside(bench: Bench) -> Path | None:
    beside = Path(bench.work.model).with_name("inputs.npz")
    return beside if beside.is_file() and launch.access().allows(str(beside)) else None


def _real_inputs(bench: Bench) -> Step:
    if beside := inputs_beside(bench):
        take = partial(state.action(input_choice.use_samples), beside)
        return Step("give it real inputs. There is an inputs.npz beside the model.", "Use it", take)
    why = "only they show the error that you will get."
    return _to("inputs", f"give it real inputs; {why}", "Choose inputs", f"type or upload real inputs; {why}")


@state.action
def _show_overview() -> None:
    actions.select(Selection())
    actions.go("graph", "Node")


def _about_other_files(bench: Bench) -> Step | None:
    """While the user looks at a converted file or at a plan to carry over, that is the job in hand."""
    session = state.session()
    if session.page != "graph":
        return None
    if bench.carrying and session.view.panel == "Transfer" and not carrying.is_taken(bench):
        return Step("check what would be carried over, in the Transfer tab, and accept it.")
    if bench.work.mixed and session.view.panel == "File" and not bench.synthetic:
        return Step(f"{'adopt' if mixed.blame_of(bench) else 'measure'} the converted file, in the File tab.")
    return None


def of(bench: Bench) -> Step:
    if bench.activity:
        return Step("wait for the job that is under way. You can look around meanwhile.")
    if not bench.plan.nodes:
        return Step("open an fp32 model. This one has nothing to convert.", "Open", partial(actions.go, "open"))
    if bench.waiting:
        words = "choose the columns of your table." if bench.unchosen_columns else "name a processor for your inputs."
        return _to("inputs", words, "Go to Inputs", words)
    if bench.lacks_inputs:
        return _to("inputs", "the inputs' file is gone.", "Choose inputs", "choose other inputs.")
    if step := _about_other_files(bench):
        return step
    if searching.waits_to_be_applied(bench):
        return _to("tune", "the search has found a plan.", "See it", "apply the plan that the search found.")
    if edits.lowers_nothing(bench.plan):
        return Step(f"nothing is in {bench.plan.dtype}, so this plan gains nothing.", "See why", _show_overview)
    run = bench.current_run()
    comparison = run and bench.verdict(run)
    if comparison and comparison.no_figure == "nothing compared":
        return _to("inputs", "these inputs give nothing to compare.", "Choose inputs", "choose other inputs.")
    if comparison and comparison.failure and state.session().page == "tune":
        return Step("start the search, for the cheapest plan within the bound.")
    if comparison and comparison.failure:
        return Step("this plan fails, so let Halfwise look for the smallest fix.", "Fix it", actions.fix)
    is_leaving = state.session().page == "export" and comparison and comparison.passed
    if bench.synthetic and bench.plan.computes_low and not is_leaving:
        return _real_inputs(bench)
    if not comparison:
        return Step("press Run, to measure this plan's error against fp32.", is_run=True)
    if comparison.passed is None:
        return Step("press Run, to measure all that has a bound.", is_run=True)
    return _to("export", "this plan passes, so export it.", "Export", "download the model, and keep its locked plan.")


def render(bench: Bench) -> None:
    step = of(bench)
    with st.container(
        horizontal=True, vertical_alignment="center", horizontal_alignment="right", wrap=False, key="next_step"
    ):
        text.show(tag("b", "Next: "), step.words)
        if step.act:
            # A click that arrives late must not reach the step that has taken this one's place.
            key = f"next--{step.button.lower().replace(' ', '_')}"
            st.button(step.button, key, None, step.act, type="primary", size="medium")
