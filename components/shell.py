"""The frame around every page: the theme, the model that the link names, the strip, the next step and the notice."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pandas  # noqa: F401  (Streamlit would import it on the way to the first graph.)
import streamlit as st

import core

from . import actions, launch, navigation, state, text, widgets
from .graph import viewer
from .graph.cache import is_big
from .graph.colouring import COLOURINGS, plain_colouring
from .panels import buttons, next_step, strip, switcher, tour
from .panels.settings import devices
from .panels.side import mixed_file
from .work import opening
from .work.bench import Bench
from .work.files.access import access
from .work.jobs import measuring, worker

HERE = Path(__file__).parent


def _attach(bench: Bench) -> Bench:
    session = state.session()
    bench = session.attach(bench)
    bench.refresh()
    if not all(access().allows_inputs(spec) for spec in (bench.work.inputs, bench.work.holdout) if spec):
        bench.document.configure(inputs=core.InputSpec(), holdout=None)
        state.tell(
            "warn",
            "The saved inputs lie outside the folder that this server uses, or are code, which it does not run. "
            "Choose others on the Inputs page.",
        )
    if bench.work.waiting and not access().allows_inputs(bench.work.waiting):
        bench.document.configure(waiting=None)
    if bench.work.mixed and not access().allows(bench.work.mixed):
        bench.document.configure(mixed=None)
    measuring.ensure_ranges(bench)
    if st.query_params.get("work") != bench.store.key:
        st.query_params["work"] = bench.store.key
    view = session.view
    actions.leave_other_graph()
    if view.mixed != bench.work.mixed:
        view.mixed = bench.work.mixed
        if view.mixed:
            mixed_file.show_file()
    if view.colouring not in COLOURINGS or (view.colouring == "File" and not bench.work.mixed):
        view.colouring = "Intent"
    if bench.transfers.offer and bench.transfers.offer is not session.offered:
        session.offered, view.panel = bench.transfers.offer, "Transfer"
    return bench


def _show_outcome(bench: Bench) -> None:
    """Show a job's result where the user expects it."""
    session = state.session()
    outcome, view = bench.jobs.outcome, session.view
    if outcome is None or outcome is session.seen:
        return
    session.seen = outcome
    if outcome.kind == "open":
        bench.jobs.outcome = None
    elif outcome.kind in ("compare", "mend") and outcome.tone in ("good", "warn"):
        view.panel, view.run = "Result", None
        view.part = view.part if view.example else None
        if view.colouring == "Blame" and bench.results.current_blame() is None:  # The ranking is of an earlier plan.
            view.colouring = plain_colouring(bench.plan)
    elif outcome.tone == "good" and outcome.kind == "blame" and outcome.component != bench.name:
        state.tell("good", f"The causes in {outcome.component} are ranked, in that component's Blame tab.")
    elif outcome.tone == "good" and outcome.kind == "blame" and bench.results.blame:
        view.panel, view.colouring = "Blame", view.colouring if view.keeps_colouring else "Blame"
        if (blame := bench.results.plan_blame()) and blame.nodes:
            state.action(actions.show_cause)(blame.nodes[0])
    elif outcome.kind == "file":
        mixed_file.show_file()
    elif outcome.kind == "tune":
        view.point = None
    view.keeps_colouring = False
    if outcome.message and (outcome.tone == "bad" or not bench.store.is_tour):  # The tour has its own text.
        state.tell(outcome.tone, outcome.message, outcome.nodes if outcome.component == bench.name else ())


def _notice() -> None:
    session = state.session()
    notice = session.notice
    if notice is None and session.bench and session.bench.saver.problem:
        notice = state.Notice("bad", session.bench.saver.problem)
    if notice is None:
        return
    with widgets.row(key=f"notice_{notice.tone}"):
        st.html(text.tag("div.hw.notice", notice.message, role="alert" if notice.tone == "bad" else "status"))
        if notice.nodes and session.page in ("graph", "nodes"):
            buttons.show_nodes("Show", "notice_show", notice.nodes)
        # Every action clears the notice.
        widgets.button("", "dismiss", lambda: None, help="Dismiss", icon=":material/close:", type="tertiary")


def switch(page: str, *, polled: bool = False) -> NoReturn:
    session = state.session()
    session.goto = page
    navigation.switch(page, session.bench.store.key if session.bench else None, polled=polled)


@contextmanager
def _showing_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text.show(text.note("bad", state.explain(error)))


@contextmanager
def frame(name: str, *, needs_model: bool = False) -> Iterator[Bench | None]:
    """A page that may have no model. Whatever goes wrong in it becomes one message."""
    navigation.ensure_routed()
    st.set_page_config(f"{name.title()} · Halfwise", str(HERE / "icon.svg"), "wide")
    st.html(HERE / "style.css")
    session = state.session()
    with session.action_lock:  # The last click's action may still be under way.
        pass
    # The tab may be polling this page: a strip does during a job, and the Open page does during a download.
    polled = session.page == name and name != "start"
    session.awaits_fetch &= name == "open"
    if session.goto == name:
        session.page, session.goto = name, None  # The notice stays, since an action led here.
    elif session.page != name:
        session.page, session.goto, session.notice = name, None, None
    elif session.goto:
        switch(session.goto, polled=polled)
    # These exist even when empty: an element that appears above the graph would remount it.
    top = st.container(key="top" if needs_model else "no_strip")
    body, bottom = st.container(key=f"page_{name}"), st.container(key="bottom")
    try:
        with top:
            bench = launch.find_bench(needs_model)
            if bench:
                bench = _attach(bench)
                _show_outcome(bench)
    except Exception as error:
        bench = None
        session.close()
        if session.notice is None or session.notice.tone != "bad":  # Keep the error from the user's last click.
            state.tell("bad", state.explain(error))
    if bench is None and needs_model:
        switch("open", polled=polled)
    timing = bench and bench.jobs.timing
    with body, _showing_errors():
        yield bench
    # The strip comes last. A big model's first figures even wait for its drawing, which they would slow down.
    drawing = name == "graph" and not viewer.is_drawn()
    with top, _showing_errors():
        waits = bench and drawing and is_big(bench.plan) and not bench.first.component.is_summarised
        if bench and name != "open" and not waits:
            strip.render(bench)
            if bench.has_siblings:
                switcher.render(bench)
    if bench and (bench.jobs.outcome not in (None, session.seen) or (timing and not bench.jobs.timing)):
        st.rerun()  # A job ended while the page was drawn, and the strip no longer waits for it.
    with bottom:
        st.html(f"<script>{(HERE / 'keys.js').read_text(encoding='utf-8')}</script>", unsafe_allow_javascript=True)
        with st.container():  # The notice comes and goes, and what follows it stays in its place.
            _notice()
        if bench and needs_model:
            with _showing_errors():
                (tour if bench.store.is_tour else next_step).render(bench)
                session.view.save(bench)
        # Looking for devices also starts the worker. That waits for the first drawing, which it would slow down.
        if not drawing and not worker.device_search().done() and bench:
            devices.rerun_when_found()
    if name == "open":
        opening.warm_up()


@contextmanager
def page(name: str) -> Iterator[Bench]:
    """A page about the open model. With none to be found, the Open page takes its place."""
    with frame(name, needs_model=True):
        yield state.bench()
