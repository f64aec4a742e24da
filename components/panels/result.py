"""A run at a glance, beside the graph."""

import math

import streamlit as st

import core
from core import internal

from .. import actions, text, widgets
from ..plots import base, error, speed
from ..text import Html, count, quiet, tag
from ..work.bench import Bench
from ..work.saved.records import SavedRun
from ..work.wording import place_of
from . import buttons, folder_result
from .settings import devices
from .side import fusions

AGREEMENTS_LISTED = 4
_ON_THE_CPU = "The CPU widens fp16 back to fp32 to compute, so any difference comes from Casts, fusions and noise."


def _failure(name: str, output: internal.OutputError, sentence: str) -> list[object]:
    if output.nothing_compared:
        return ["Nothing was compared: in fp32 itself, ", tag("code", name), f" is {output.blank}. Use other inputs."]
    if output.shape_changed:
        return [tag("code", name), f" has another shape than in fp32{output.where}."]
    if output.non_finite:
        where = output.where and f", starting{output.where}"
        return [tag("code", name), f" has {output.non_finite:,} NaN or Inf that fp32 does not{where}."]
    is_far = output.metric == "relative_l2" and max(0.1, output.bound or 0) < output.error < math.inf
    is_quoted = output.deciding is None or output.deciding.figure == "error"
    return [sentence, is_far and is_quoted and f" That is {output.error:.0%} off."]


def verdict(comparison: core.Comparison) -> Html:
    """Whether the run passes, and how far the two models' answers agree."""
    (tone, *words), answers = _verdict(comparison), comparison.answers
    several = answers is not None and len(answers.kinds) > 1
    agreements = [
        tag("li", item.sentence, several and tag("code.dim", f" {item.output}"))
        for item in comparison.findings[:AGREEMENTS_LISTED]
    ]
    listed = bool(agreements) and tag("ul.agreements", *agreements)
    return text.note(str(tone), *words, listed, *(tag("p", note) for note in comparison.too_few))


def _verdict(comparison: core.Comparison) -> tuple[object, ...]:
    """A tone, and then the words."""
    standing, (name, output) = comparison.standing, comparison.deciding or ("", None)
    sentence = comparison.headline.sentence
    if wrong := comparison.wrong_fusions:
        more = len(wrong) > 1 and f" {count(len(wrong) - 1, 'other fusion')} failed too."
        return "bad", tag("b", "Fails. "), comparison.failure, more, tag("p", sentence)
    if standing == "no_verdict" or output is None:
        return "info", f"{sentence} Run again to measure all that has a bound."
    if standing == "fails":
        others = sum(other.passed is False for other in comparison.outputs.values()) - 1
        more = others > 0 and f" {count(others, 'other output')} failed too."
        return "bad", tag("b", "Fails. "), *_failure(name, output, sentence), more
    within = f"{sentence} "
    if standing == "synthetic":
        advice = "Give your own inputs to see the error that you will get. "
        return "warn", tag("b", f"Passes on {comparison.provenance} inputs only. "), within, advice, comparison.caveat
    if comparison.is_narrow:
        used = f"It uses {text.share(comparison.share_used)} of its bound on few examples, so the next one may fail. "
        return "warn", tag("b", "Passes narrowly. "), within, used, comparison.caveat
    if standing == "emulation_only":
        return "warn", tag("b", "Passes in emulation. "), within, comparison.caveat
    return "good", tag("b", "Passes. "), within


def staleness(bench: Bench, run: SavedRun) -> Html:
    if bench.runs.is_current(run):
        return Html()
    return text.note("warn", tag("b", "Stale. "), f"The plan or the inputs changed since run {run.number}.")


def overruled(bench: Bench, standing: SavedRun, found: core.Comparison) -> Html:
    """In place of the verdict of `found`, which is from elsewhere than the target's device."""
    real = bench.runs.judged(standing)
    tone, verdict = {True: ("info", "passes"), False: ("bad", "fails"), None: ("info", "has run")}[real.passed]
    lead = tag("b", f"This plan {verdict} {place_of(real)}. ")
    why = f"That is run {standing.number}, and the target's device outranks what is found {place_of(found)}."
    return text.note(tone, lead, why)


def about_the_device(bench: Bench) -> None:
    """Why a later run has not changed the verdict, or that the plan failed on its device with other inputs."""
    if run := bench.runs.on_device():
        latest = max(bench.runs.ranked(), key=lambda other: other.number)
        if latest.number == run.number:
            return
        found = bench.runs.judged(latest)
        verdict = {True: "passes", False: "fails", None: "has no verdict"}[found.passed]
        words = f"Run {latest.number} {verdict} {place_of(found)}, but the target's device outranks that"
        text.show(text.note("info", f"{words}, so run {run.number} stands."))
    elif run := bench.runs.failed_on_other_inputs():
        words = f"On other inputs, this plan failed {place_of(run.comparison)}. "
        text.show(text.note("warn", tag("b", words), f"That was run {run.number}."))
    else:
        return
    buttons.run_on_device(bench, run, "run_on_device", size="medium")


def provenance(comparison: core.Comparison) -> Html:
    against = f" against {comparison.reference}" * (comparison.reference != "fp32")
    return quiet(f"Error{against}: {comparison.origin}, on {comparison.extent}.")


def notes(comparison: core.Comparison) -> Html:
    """The run's notes, without those that `speed_up` and `verdict` already give."""
    given = internal.CPU_LATENCY, comparison.passed and comparison.caveat, *comparison.too_few
    return tag("div", *(quiet(note) for note in comparison.notes if note not in given))


def environment(comparison: core.Comparison) -> Html:
    return quiet(", ".join(f"{name} {value}" for name, value in comparison.environment.items()))


def speed_up(latency: internal.Latency, step: str = "") -> Html:
    """Of one of `latency.steps`. A speed-up is claimed only for a GPU, or for the CPU that the plan is made for."""
    timed, lead = latency.steps[step], f"{step.capitalize()}: " * bool(step)
    times = f"fp32 takes {text.number(timed.fp32.median)} ms and mixed {text.number(timed.mixed.median)} ms"
    if not latency.on_gpu and not latency.on_target:
        why = _ON_THE_CPU if latency.device == "CPU" else "It is software, which runs on the CPU."
        caveat = quiet(f"On {latency.place}, {times}. That says nothing about a GPU. {why}")
        return tag("div", tag("b", f"{lead}No GPU latency"), caveat)
    low, high = timed.interval
    words = {
        "faster": f"{timed.speedup:.2f}× faster",
        "slower": f"{1 / timed.speedup:.2f}× slower",
        "no difference": "no difference" if step else "No difference",
    }[timed.verdict]
    verdict = tag("span.bad" if timed.verdict == "slower" else "span", words)
    interval = quiet(f"{times}: a speed-up of {timed.speedup:.2f}× (95% interval {low:.2f} to {high:.2f}).")
    return tag("div", tag("b", lead, verdict, f" on {latency.place}"), interval)


def plot_latency(latency: internal.Latency, step: str, height: int, key: str) -> None:
    plot = speed.distributions(latency.steps[step], height, step)
    base.draw(plot, speed.key_of(key, step), f"Latency of the fp32 and the mixed model{f' in a {step}' * bool(step)}")


def untimed_step(bench: Bench, latency: internal.Latency) -> Html | None:
    """Where the inputs of a model with a KV cache had only one kind of step. TensorRT always times only one."""
    is_partial = latency.decode is None and internal.with_role(bench.model, "cache") and not bench.has_siblings
    if not is_partial or not (latency.on_gpu or latency.on_target) or bench.plan.target == "tensorrt":
        return None
    return quiet("Only the first sample was timed. Give inputs with both a prefill and a decode step, to time each.")


def _speed(bench: Bench, run: SavedRun) -> None:
    if latency := bench.runs.timed(run, bench.name).latency:
        if bench.has_siblings:
            text.show(folder_result.about_one_component(bench, "These times are of"))
        for step in latency.steps:
            text.show(speed_up(latency, step))
            plot_latency(latency, step, 120, "side_latency")
        if words := untimed_step(bench, latency):
            text.show(words)
    elif bench.jobs.timing:
        text.show(tag("b", "Timing both models…"), quiet("You need not wait for it."))


def invitation(bench: Bench) -> None:
    if bench.jobs.awaits("compare"):
        text.show(tag("h5", "The first run is under way"), quiet("Its result will appear here."))
        return
    about = "A run measures each output's error against fp32, and times both models."
    if bench.folder and bench.folder.generates:
        about = "A run has all of the mixed folder write its text, and compares that with fp32's."
    elif bench.has_siblings:
        about = "A run measures each component's error against fp32."
    text.show(tag("h5", "This plan has not been run yet"), quiet(about))
    buttons.job(bench, "Run this plan", "first_run", actions.run, primary=True)
    devices.offer_webgpu(bench)


def render(bench: Bench) -> None:
    if (run := bench.runs.shown()) is None:
        invitation(bench)
        return
    comparison = bench.runs.judged(run)
    if not bench.runs.is_current(run):  # Its verdict and its plots would be read as the current plan's.
        earlier = quiet(f"Then: {text.headline(comparison)}, {text.origin(comparison)}. The Runs page has the rest.")
        text.show(staleness(bench, run), earlier)
        buttons.job(bench, "Run again", "run_again", actions.run, primary=True, size="medium")
        return
    text.show(verdict(comparison), provenance(comparison))
    folder_result.cause(bench, run)
    with st.container(horizontal=True, gap="xsmall"):
        if wrong := next(iter(comparison.wrong_fusions), None):
            buttons.fix(bench)
            if not bench.has_siblings:
                widgets.button("Show the fusion", "show_wrong", fusions.show, bench, wrong, size="medium")
        elif bench.inputs.are_taken and (
            comparison.no_figure == "nothing compared" or comparison.standing == "synthetic"
        ):
            widgets.button("Choose inputs", "to_inputs", actions.go, "inputs", primary=True, size="medium")
            if comparison.passed:
                widgets.button("Export", "to_export", actions.go, "export", size="medium")
        elif buttons.can_fix(comparison):
            buttons.fix(bench)
            buttons.job(bench, "Find the cause", "find_cause", folder_result.find_cause, bench, size="medium")
        else:
            widgets.button("Export", "to_export", actions.go, "export", primary=True, size="medium")
        widgets.button("Outputs", "to_outputs", actions.go, "outputs", size="medium")
        widgets.button("All plots", "to_runs", actions.go, "runs", size="medium")
    if buttons.can_fix(comparison):
        text.show(buttons.about_fix(bench))
    about_the_device(bench)
    devices.offer_webgpu(bench)
    if bench.folder:
        text.show(folder_result.parts(bench, run))
    plot = error.per_output(comparison, most=6, name_length=20)
    base.draw(plot, "side_error", "Each output's error against its bound")
    _speed(bench, run)
    text.show(notes(comparison))
