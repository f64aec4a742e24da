"""The export page's parts."""

from typing import Any

import streamlit as st

import core
from core import internal

from .. import actions, state, text, widgets
from ..text import quiet, tag
from ..work import exports
from ..work.bench import Bench
from ..work.files.access import access
from ..work.wording import fusing_gain, in_app, narrowed, place_of
from . import buttons, folder_result, result

AUTO_CONVERT_BYTES = 400e6  # A smaller model is converted as soon as it has passed its check.
CONVERTERS: dict[str, Any] = {"AutoCast": "autocast", "onnxruntime": "onnxruntime"}
LAYOUTS = {"source": "As the source", "transformers.js": "For transformers.js"}


def _noun(bench: Bench) -> str:
    return "folder" if bench.folder else "model"


def check_status(bench: Bench) -> None:
    """The verdict of the plan's check, which starts here if it has none. Only a pass unlocks the model."""
    exports.ensure_check(bench)
    if comparison := bench.runs.check():
        failed = tag("p", tag("b", "This plan failed its check,"), " so it is not fit to deploy.")
        text.show(result.verdict(comparison), comparison.failure and failed, result.provenance(comparison))
        folder_result.cause(bench, bench.runs.current())
        if buttons.can_fix(comparison):
            buttons.offer_fix(bench)
        result.about_the_device(bench)
    elif bench.jobs.busy:
        then = f"The {_noun(bench)} can be exported once it has passed."
        text.show(text.note("info", tag("b", "Checking this plan. "), then))
        return
    else:
        words = "Its run did not finish, so nothing is known about its error."
        if run := bench.runs.on_device():
            words = f"Run {run.number}, {place_of(run.comparison)}, measured only part of the check."
        text.show(text.note("warn", tag("b", "This plan has not been checked. "), words))
        widgets.button("Check it", "run_first", actions.run_on_device if run else actions.run, primary=True)
    if not exports.has_passed(bench):
        st.checkbox("Export anyway. The model may give NaN or wrong answers.", key=_anyway_key(bench))


def _anyway_key(bench: Bench) -> str:
    """The box is ticked for one plan alone."""
    return f"anyway--{bench.whole.digest}"


def _is_anyway(bench: Bench) -> bool:
    return bool(st.session_state.get(_anyway_key(bench)))


def _is_unlocked(bench: Bench) -> bool:
    return exports.has_passed(bench) or _is_anyway(bench)


def _prepare(bench: Bench) -> None:
    state.session().view.download = exports.prepare(bench, anyway=_is_anyway(bench))


def _download(label: str, data: str | bytes, name: str, key: str, **options: Any) -> None:
    """The data is given at once, since Streamlit drops a deferred download when a job reruns the page."""
    st.download_button(label, data, name, key=key, on_click="ignore", icon=":material/download:", **options)


def _model(bench: Bench) -> None:
    view, size = state.session().view, bench.total.size_bytes
    is_unlocked = _is_unlocked(bench)
    if view.download and not (is_unlocked and view.download.is_of(bench)):
        view.download = None
    if view.download is None and is_unlocked and size <= AUTO_CONVERT_BYTES and not bench.jobs.busy:
        _prepare(bench)
    data = view.download.data if view.download else None
    part = narrowed(bench.total, " or ".join(bench.plan.low_types), bench.plan.computes_low)
    about = f"{text.size(len(data) if data else size)}, with {part}."
    too_large = size > exports.DOWNLOAD_LIMIT and " Too large for a download: save it to a path, below."
    zipped = view.download and view.download.name.endswith(".zip") and " A zip, with its external data."
    if bench.folder:
        zipped = f" A zip of {text.count(len(bench.components), 'model')}, with the source's other files."
    fused = bench.total_fusions if bench.plan.fuse else core.Fusions()
    needs = bool(fused.made) and quiet(tag("b", f"It needs {fused.needs}"), f", for its fused ops: {fused.counts}.")
    text.show(tag("h4", _noun(bench).title()), quiet(about, too_large, zipped), needs)
    st.space("stretch")
    if view.download and data:
        label, kind = (f"the {_noun(bench)}", "primary") if exports.has_passed(bench) else ("it anyway", "secondary")
        _download(f"Download {label}", data, view.download.name, "download_model", type=kind)
    elif not is_unlocked:
        st.button("Checking…" if bench.jobs.busy else "It has not passed", "locked", disabled=True)
    elif bench.jobs.is_running("convert"):
        st.button("Converting and checking…", "converting", disabled=True)
    else:
        is_barred = bool(too_large) or bench.jobs.busy
        widgets.button("Prepare the download", "prepare", _prepare, bench, primary=True, disabled=is_barred)


def downloads(bench: Bench) -> None:
    plan, name, run = bench.whole, exports.stem(bench), bench.runs.current()
    model, locked, report = (column.container(border=True, height="stretch") for column in st.columns(3))
    with model:
        _model(bench)
    with locked:
        about = f"Every node's precision and reason. Replaying it gives the same {_noun(bench)}, byte for byte."
        text.show(tag("h4", "Locked plan"), quiet(about))
        st.space("stretch")
        _download("Download the plan", plan.to_json(), f"{name}.plan.json", "download_plan", mime="application/json")
    with report:
        about = "One HTML file that reads offline: the verdict, size, speed, examples, and what stayed in fp32 and why."
        text.show(tag("h4", "Report"), quiet(about))
        st.space("stretch")
        if isinstance(plan, core.FolderPlan):
            page = core.render_folder_report(plan, bench.runs.of_folder(run), bench.work.label)
        else:
            comparison = bench.runs.check() or (bench.runs.judged(run) if run else None)
            page = core.render_report(plan, comparison, bench.work.label)
        _download("Download the report", page, f"{name}.report.html", "download_report", mime="text/html")


def _lay_out(choice: str) -> None:
    with actions.reported("", quietly=True, with_options=True) as bench:
        bench.editor.lay_out(None if choice == "source" else "transformers.js")


def layout(bench: Bench, folder: core.Folder) -> None:
    """The choice of the export's file names, and what it will hold."""
    chosen, variant = bench.work.choice.layout, exports.variant(bench)
    about = "The source's file names, so it loads as the source does, such as in optimum."
    if chosen:
        target = "WebGPU" if bench.plan.computes_low else "the CPU"
        about = f"That library's file names, and a config that names {variant}. The target is {target}."
    names = [path for path, _ in internal.file_names(folder, variant).values()]
    missing = internal.missing_for_transformers_js(folder) if chosen else ()
    with widgets.row():
        widgets.segments(
            "Layout",
            "layout",
            LAYOUTS,
            chosen or "source",
            _lay_out,
            disabled=bench.jobs.busy,
            label_visibility="collapsed",
        )
        text.show(quiet(about), quiet(tag("code", ", ".join(names))))
    if folder.notes or missing:
        text.show(*map(quiet, folder.notes), *(text.note("warn", words) for words in missing))


def offer_fusing(bench: Bench) -> None:
    if exports.has_passed(bench) and (found := bench.fusing_offer):
        with widgets.row():
            text.show(tag("h5", "Fuse it for onnxruntime"), quiet(fusing_gain(found)))
            widgets.button("Fuse and check again", "export_fuse", actions.fuse, size="medium")


def _save() -> None:
    replace, st.session_state["replace"] = st.session_state["replace"], False  # The box is ticked for one save alone.
    bench, path = state.bench(), access().path(st.session_state["export_path"])
    exports.save(bench, path, replace=replace, anyway=_is_anyway(bench))


def to_path(bench: Bench) -> None:
    about = f"On the machine that runs Halfwise. The plan is written beside the {_noun(bench)}."
    text.show(tag("h5", "Save to a path"), quiet(about))
    with st.form("save", border=False), st.container(horizontal=True, vertical_alignment="center"):
        example = f"deploy/{exports.file_name(bench)}"
        st.text_input("Path", key="export_path", placeholder=example, label_visibility="collapsed")
        st.checkbox("Replace existing files", key="replace")
        is_barred = bench.jobs.busy or not _is_unlocked(bench)
        widgets.submit("Save", "save_to_path", _save, disabled=is_barred)


def node_lists(bench: Bench) -> None:
    box = st.expander("Node lists for another converter", key="lists", on_change="rerun")
    if not box.open:
        return
    with box:
        if bench.has_siblings:
            text.show(quiet("They are for ", tag("code", bench.name), ", the component on show."))
        label = st.segmented_control("Converter", list(CONVERTERS), default="AutoCast", required=True, key="converter")
        try:
            lists = core.node_lists(bench.plan, CONVERTERS[label])
        except core.InputError as error:
            text.show(text.note("warn", state.explain(error)))
            return
        part = f".{bench.model.path.stem}" * bench.has_siblings
        name = f"{exports.stem(bench)}{part}.{CONVERTERS[label]}.json"
        text.show(*(text.note("warn", in_app(words)) for words in lists.warnings))
        st.code(f"{lists.function}(MODEL, **json.load(open({name!r})))", "python", wrap_lines=True)
        _download("Download the lists", lists.to_json(), name, "download_lists", mime="application/json")


def command(bench: Bench) -> None:
    fused = bench.plan.fuse and ("The plan records each fusion, so the command needs no ", tag("code", "--fuse"), ". ")
    about = quiet(*fused or (), "With the downloaded plan in the working folder:")
    text.show(tag("h5", "Reproduce it from the command line"), about)
    st.code(exports.command(bench), "bash", wrap_lines=True)
