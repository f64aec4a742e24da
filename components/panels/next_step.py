"""The one thing to do next, shown in the header of every page."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import core
from core import internal

from .. import actions, state, text, widgets
from ..graph.selection import NodeSelection
from ..text import tag
from ..work import edits
from ..work.bench import Bench
from ..work.jobs import fixing, mixed, placing, searching
from ..work.saved.records import device_kind
from ..work.wording import fusing_gain, place_of
from .inputs import input_choice

_LITTLE = 0.1  # A plan that lowers less of its compute, and saves less of its size, is hardly worth an export.


class NextStep(NamedTuple):
    words: str
    button: str = ""  # Empty where the control for it is on the page already.
    act: Callable[[], None] | None = None
    is_run: bool = False  # Then the strip's Run button is its control.
    may_fuse: bool = False  # Fusing is offered beside it, if that would gain.


def _to(page: str, words: str, button: str, there: str) -> NextStep:
    """A step on another page. `there` are its words once the user is on it."""
    return NextStep(there) if state.session().page == page else NextStep(words, button, partial(actions.go, page))


def _real_inputs(bench: Bench) -> NextStep:
    if beside := input_choice.beside_model(bench):
        take = partial(input_choice.use_samples, beside)
        return NextStep("give it real inputs. There is an inputs.npz beside the model.", "Use it", take)
    why = "only they show the error that you will get."
    return _to("inputs", f"give it real inputs; {why}", "Choose inputs", f"type or upload real inputs; {why}")


def _show_overview() -> None:
    actions.select(NodeSelection())
    actions.go("graph", "Node")


def _about_other_files(bench: Bench) -> NextStep | None:
    """While the user looks at a converted file or at a plan to carry over, the next step is about that."""
    session = state.session()
    if session.page != "graph":
        return None
    if bench.transfers.offer and session.view.panel == "Transfer" and not bench.transfers.is_accepted:
        return NextStep("check what would be carried over, in the Transfer tab, and accept it.")
    if bench.work.mixed and session.view.panel == "File" and not bench.inputs.synthetic:
        return NextStep(f"{'adopt' if mixed.blame_of(bench) else 'measure'} the converted file, in the File tab.")
    return None


def _after_failure(bench: Bench, comparison: core.Comparison) -> NextStep:
    if comparison.no_figure == "nothing compared":
        return _to("inputs", "these inputs give nothing to compare.", "Choose inputs", "choose other inputs.")
    if state.session().page == "tune" and not bench.has_siblings and not comparison.wrong_fusions:
        best = "smallest file" if edits.has_integers(bench.plan) else "cheapest plan"
        if not (saved := searching.current(bench)):
            return NextStep(f"start the search, for the {best} within the bound.")
        if saved.tuning.met and not searching.overruling(bench, saved):
            return NextStep("this plan fails, so apply the one that the search found.")
        if not saved.tuning.met and saved.tuning.stopped == "finished":
            return NextStep(f"the search found no plan within the bound. {_way_out(bench)}")
    if fixing.is_exhausted(bench):
        return NextStep(f"this plan fails, and Fix it could not help. {_way_out(bench)}")
    if comparison.wrong_fusions:
        return NextStep("a fusion is wrong, so let Halfwise leave it out.", "Fix it", actions.fix)
    return NextStep("this plan fails, so let Halfwise look for the smallest fix.", "Fix it", actions.fix)


def _way_out(bench: Bench) -> str:
    if any(map(edits.forcing, bench.plans)):
        return "Remove your overrides that keep nodes low, or loosen the bound."
    return "Find the cause, or loosen the bound in Settings."


def _after_pass(bench: Bench, comparison: core.Comparison) -> NextStep:
    total, is_leaving = bench.total, state.session().page == "export"
    size = total.size_bytes / (total.source_bytes or 1)
    if total.compute_low < _LITTLE and size > 1 - _LITTLE:
        low = f"{text.share(total.compute_low)} of its compute is low, and " * bench.plan.computes_low
        words = f"it passes, but gains little: {low}its size is {size:.0%} of fp32's."
        return NextStep(words, "See why", _show_overview)
    lead = "this plan passes, so export it."
    there = f"download the {'folder' if bench.folder else 'model'}, and keep its locked plan."
    if comparison.standing == "synthetic":
        lead = there = f"it passes only on {comparison.provenance} inputs, so try the export on real data."
    elif comparison.standing == "emulation_only":
        target = internal.TARGET_LABELS[bench.plan.target]
        lead = there = f"it passes only by emulation, so check the export on {target} before you ship it."
    # The Export page makes the offer to fuse itself.
    return _to("export", lead, "Export", there)._replace(may_fuse=not is_leaving)


def suggest(bench: Bench) -> NextStep:
    if bench.jobs.busy:
        return NextStep("wait for the job that is under way. You can look around meanwhile.")
    if not any(plan.nodes for plan in bench.plans):
        return NextStep("open an fp32 model. This one has nothing to convert.", "Open", partial(actions.go, "open"))
    if bench.work.waiting:
        columns = bench.work.unchosen_columns
        words = "choose the columns of your table." if columns else "name a processor for your inputs."
        return _to("inputs", words, "Go to Inputs", words)
    if bench.document.lacks_inputs:
        return _to("inputs", "the inputs' file is gone.", "Choose inputs", "choose other inputs.")
    if step := _about_other_files(bench):
        return step
    if searching.waits_to_be_applied(bench):
        return _to("tune", "the search has found a plan.", "See it", "apply the plan that the search found.")
    if all(map(edits.lowers_nothing, bench.plans)):
        types = " or ".join(dict.fromkeys((bench.plan.dtype, bench.whole.narrowest)))
        return NextStep(f"nothing is in {types}, so this plan gains nothing.", "See why", _show_overview)
    run = bench.runs.current()
    comparison = run and bench.runs.judged(run)
    if comparison and comparison.failure:
        return _after_failure(bench, comparison)
    is_leaving = state.session().page == "export" and comparison and comparison.passed
    rounds_much = bench.plan.computes_low or edits.has_integers(bench.whole)
    wants_inputs = bench.inputs.synthetic and bench.inputs.are_taken and rounds_much and not is_leaving
    if wants_inputs and (comparison or input_choice.beside_model(bench)):  # Else a first verdict is one click away.
        return _real_inputs(bench)
    if not comparison:
        return NextStep("press Run, to measure this plan's error against fp32.", is_run=True)
    if comparison.passed is None and placing.deciding(bench).device != bench.work.device:
        words = f"run it {place_of(comparison)} again, to measure all that has a bound."
        return NextStep(words, "Run there", actions.run_on_device)
    if comparison.passed is None:
        return NextStep("press Run, to measure all that has a bound.", is_run=True)
    if comparison.emulated and (device := device_kind(bench.work.device)) not in ("auto", "cpu"):
        words = f"it passes only by emulation so far. Press Run, to measure it on {internal.TARGET_LABELS[device]}."
        return NextStep(words, is_run=True)
    return _after_pass(bench, comparison)


def _fusing(found: core.Fusions) -> text.Html:
    gain = f"{text.count(len(found.made), 'group')} of nodes as one each"
    if found.kernels is not None:
        gain = f"an estimated {text.count(found.kernels, 'kernel')} in place of {found.unfused_kernels:,}"
    return tag("div.dim", f"Or fuse it first: {gain}, for {found.needs}.")


def render(bench: Bench) -> None:
    step = suggest(bench)
    with widgets.row(horizontal_alignment="right", key="next_step"):
        offer = bench.fusing_offer if step.may_fuse else None
        text.show(tag("b", "Next: "), step.words, offer and _fusing(offer))
        if offer:
            widgets.button("Fuse", "next_fuse", actions.fuse, help=text.escaped(fusing_gain(offer)), size="medium")
        if step.act:
            # A click that arrives late must not reach the step that has taken this one's place.
            key = f"next--{step.button.lower().replace(' ', '_')}"
            widgets.button(step.button, key, step.act, primary=True, size="medium")
