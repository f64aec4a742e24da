"""The Settings popover: the plan's options, the error bounds and the device."""

from collections.abc import Callable

import streamlit as st
from onnx import defs

import core
from core import internal

from .. import actions, bound, state, text, typed_bounds
from ..text import quiet, tag
from ..work.bench import Bench
from . import devices, ports, workers

OUTPUTS_LISTED, FOLDED_FROM = 100, 4
VERDICTS = {
    "(text)": "Texts that change",
    "(labels)": "Labels that change",
    "(accuracy)": "Accuracy lost",
    "(kl)": "KL divergence",
    "(masks)": "1 − the masks' IoU",
    "(rows)": "Ranked rows that change",
    "(boxes)": "1 − the lowest IoU",
    "(cosine)": "1 − the lowest cosine",
    "(neighbours)": "Neighbours that change",
}


def bounds(bench: Bench, place: str) -> None:
    """`place` keeps the widgets of the popover and of a page apart."""
    current = bench.work.bounds
    typed_bounds.field(
        "Error bound",
        f"{place}_bound",
        None,
        placeholder="default",
        help=(
            "Relative L2 error against fp32 on the worst sample: 1e-2 is 1%. "
            "For an integer output, the share of elements that differ. Until you type one, it suits each output's kind "
            "and the low type. The answers are checked too, whatever you type here."
        ),
    )
    outputs, verdicts = _bounded_outputs(bench), _bounded_verdicts(bench)
    is_set = bool(current.outputs.keys() - verdicts)
    if len(bench.model.outputs) > 1 or is_set:
        with st.expander("A bound for each output", expanded=is_set):
            for at, key in enumerate(outputs[:OUTPUTS_LISTED]):
                label = tag("code", text.tail(key, 30), title=key)
                _row(label, f"Bound of output {at + 1}", f"{place}_bound_{at}", key, "number or ignore")
    if verdicts:
        with st.expander("Bounds on the answers", expanded=bool(current.task_metrics)):
            judged = bench.verdict(run) if (run := bench.shown_run()) else None
            for key in verdicts:
                _row(VERDICTS[key], VERDICTS[key], f"{place}_bound_{key.strip('()')}", key, _hint(judged, key))
            text.show(quiet("A number replaces the default, and “ignore” turns it off."))


def _hint(judged: core.Comparison | None, verdict: str) -> str:
    """The verdict's default, if the latest run was held to one."""
    checks = (check for output in judged.outputs.values() for check in output.checks) if judged else ()
    default = min((check.bound for check in checks if check.name == verdict), default=None)
    return "such as 0 or 1%" if default is None else f"default {core.Bounds.typed(default, verdict)}"


def _bounded_outputs(bench: Bench) -> list[str]:
    """Many outputs that differ only by a number, such as a KV cache's, share a glob."""
    keys: list[str] = []
    for label, names in core.fold_names(port.name for port in bench.model.outputs).items():
        keys += [label.rpartition(" ×")[0]] if len(names) >= FOLDED_FROM else names
    return list(dict.fromkeys([*keys, *(key for key in bench.work.bounds.outputs if key not in VERDICTS)]))


def _bounded_verdicts(bench: Bench) -> list[str]:
    """Those that the latest run gave, and any that has a bound."""
    run = bench.shown_run()
    given = {item.name for item in run.comparison.answers.agreements} if run and run.comparison.answers else set()
    return [key for key in VERDICTS if key in given or key in bench.work.bounds.outputs]


def _row(shown: object, label: str, name: str, key: str, hint: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        text.show(shown)
        typed_bounds.field(label, name, key, placeholder=hint, label_visibility="collapsed", width=130)


def _editing(field: str) -> Callable[[object], None]:
    return lambda value: actions.set_options(**{field: value})


def _main_options(plan: core.Plan) -> None:
    bound.segments(
        "Target",
        "target",
        list(internal.TARGET_LABELS),
        plan.target,
        _editing("target"),
        format_func=internal.TARGET_LABELS.get,
        help="Where the model will run. Each has its own kernels and guards. For a CPU, only the weights go low.",
    )
    about = "bf16 has fp32's range, so it does not overflow, but it has fewer digits than fp16."
    bound.segments("Low type", "dtype", ["fp16", "bf16"], plan.dtype, _editing("dtype"), help=about)


def _rare_options(bench: Bench) -> None:
    plan, source = bench.plan, bench.model.opset
    bound.segments(
        "Inputs and outputs",
        "io",
        ["keep", "low"],
        plan.io,
        lambda io: actions.set_options(io=io, io_by_port=()),
        format_func={"keep": "keep fp32", "low": "low"}.get,
    )
    bound.segments(
        "Weights of fp32 nodes",
        "weights",
        ["keep", "low"],
        plan.weights if plan.computes_low else "low",
        _editing("weights"),
        format_func={"keep": "keep fp32", "low": "low"}.get,
        disabled=not plan.computes_low,
    )
    bound.toggle(
        "Repairs",
        "repair",
        plan.repair == "auto",
        lambda on: actions.set_options(repair="auto" if on else "off"),
        help="Rescales what would overflow, saturates a mask's huge sentinel, and respells norms so that they fuse.",
        disabled=not plan.computes_low,
    )
    if plan.freeze or plan.warning("weights_as_inputs"):
        about = "Makes constants of the weights that the model also lists as inputs."
        bound.toggle("Freeze weights", "freeze", plan.freeze, _editing("freeze"), help=about)
    newer = sorted({*range(source + 1, defs.onnx_opset_version() + 1), *filter(None, [plan.opset])})
    opsets = {None: f"{source}, as in the model", **{opset: str(opset) for opset in newer}}
    about = "Upgrades the model. bf16 needs opset 13 for MatMul, and 22 for Conv and pooling."
    bound.selectbox("Opset", "opset", opsets, plan.opset, _editing("opset"), help=about)


def popover(bench: Bench) -> None:
    work = bench.work
    limit = "default bounds" if work.bounds.default is None else f"bound {core.format_bound(work.bounds.default)}"
    limit = "bounds by output" if work.bounds.outputs else limit
    limit = "bound unreadable" if state.session().view.unread_bounds else limit
    text.show(
        tag(
            "div.settled",
            tag("div", f"device {work.device}{workers.place()}"),
            tag("div", limit),
        )
    )
    # The label never changes, because that would close it.
    box = st.popover("Settings", icon=":material/settings:", key="settings", on_change="rerun")
    if box.open:
        with box, st.container(horizontal=True, width=700, gap="medium"):
            with st.container(width=320):
                _main_options(bench.plan)
                bounds(bench, "settings")
            with st.container():
                with st.container():  # What is in here comes and goes, and the expander below stays as it is.
                    devices.chooser(bench)
                with st.expander("Interface, weights, repairs and opset", key="rare_options"):
                    _rare_options(bench)
                ports.render(bench.plan)
                workers.settings(bench)
