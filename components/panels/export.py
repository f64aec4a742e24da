"""The export page's parts."""

import streamlit as st

import core

from .. import actions, launch, state, text
from ..text import quiet, tag
from ..work import exports
from ..work.bench import Bench
from . import result


def standing(bench: Bench) -> None:
    """Says so if the plan was never run, or failed."""
    run = bench.current_run()
    if run is None:
        text.show(
            text.note(
                "warn",
                tag("b", "This plan has not been run"),
                " on the current inputs. You can export it, but nothing is known about its error.",
            )
        )
        st.button("Run it first", "run_first", None, actions.run, disabled=bool(bench.activity))
        return
    comparison = bench.verdict(run)
    failed = comparison.passed is False and tag(
        "p", tag("b", "This plan failed its run."), " You can export it, but it is not fit to deploy."
    )
    text.show(result.verdict(comparison), failed, result.provenance(comparison))


def downloads(bench: Bench) -> None:
    plan, name, run, size = bench.plan, exports.stem(bench), bench.current_run(), bench.summary.size_bytes
    comparison = bench.verdict(run) if run else None
    model, locked, report = (column.container(border=True, height="stretch") for column in st.columns(3))
    with model:
        too_large, archive = size > exports.DOWNLOAD_LIMIT, exports.is_archive(bench)
        about = (
            "Too large for a download: save it to a path, below."
            if too_large
            else "Checked before it is handed over." + " A zip, with its external data." * archive
        )
        text.show(
            tag("h4", "Model"),
            quiet(
                f"{text.size(size)}, {text.share(bench.summary.compute_low)} of its compute in {plan.dtype}. {about}"
            ),
        )
        st.space("stretch")
        st.download_button(
            "Download the model",
            lambda: exports.model_bytes(bench),
            f"{name}.zip" if archive else f"{name}.onnx",
            "application/octet-stream",
            key="download_model",
            type="primary",
            icon=":material/download:",
            disabled=too_large or bool(bench.activity and bench.activity.kind != "convert"),
        )
    with locked:
        text.show(
            tag("h4", "Locked plan"),
            quiet("Every node's precision and reason. Replaying it gives the same model, byte for byte."),
        )
        st.space("stretch")
        st.download_button(
            "Download the plan",
            plan.to_json,
            f"{name}.plan.json",
            "application/json",
            key="download_plan",
            on_click="ignore",
            icon=":material/download:",
        )
    with report:
        text.show(
            tag("h4", "Report"),
            quiet(
                "One HTML file that reads offline: the verdict, size, speed, error, and what stayed in fp32 and why."
            ),
        )
        st.space("stretch")
        st.download_button(
            "Download the report",
            lambda: core.render_report(plan, comparison),
            f"{name}.report.html",
            "text/html",
            key="download_report",
            on_click="ignore",
            icon=":material/download:",
        )


@state.action
def _save() -> None:
    exports.save(
        state.bench(), launch.access().path(st.session_state["export_path"]), replace=st.session_state["replace"]
    )


def to_path(bench: Bench) -> None:
    text.show(
        tag("h5", "Save to a path"), quiet("On the machine that runs Halfwise. The plan is written beside the model.")
    )
    with st.form("save", border=False), st.container(horizontal=True, vertical_alignment="center"):
        st.text_input(
            "Path", key="export_path", placeholder=f"deploy/{exports.stem(bench)}.onnx", label_visibility="collapsed"
        )
        st.checkbox("Replace existing files", key="replace")
        st.form_submit_button("Save", key="save_to_path", on_click=_save, disabled=bool(bench.activity))


def command(bench: Bench) -> None:
    text.show(tag("h5", "Reproduce it from the command line"), quiet("With the downloaded plan in the working folder:"))
    st.code(exports.command(bench), "bash", wrap_lines=True)
