"""The one typed session state: what a tab looks at. What is worth keeping lives in the bench."""

import functools
import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, ParamSpec

import streamlit as st

import core

from .graph.outline import Excerpt
from .graph.selection import NodeSelection
from .work.bench import Bench
from .work.bench.queue import Outcome
from .work.bench.transfers import TransferOffer
from .work.exports import Download
from .work.files.hub import Fetch, HubFolder, HubPath
from .work.saved.records import SavedView
from .work.wording import in_app

P = ParamSpec("P")
_SAVED = SavedView.model_fields.keys() - {"format", "time"}
_log = logging.getLogger(__name__)
_thread = threading.local()  # A script's thread serves one tab.


class Notice(NamedTuple):
    tone: str
    message: str
    nodes: tuple[str, ...] = ()  # It offers to select these.


@dataclass
class ViewState:
    """How a tab looks at one model, or at one folder."""

    component: str = ""  # Of a folder: the one on show.
    graph: str = ""  # The graph that the selection and the excerpt refer to.
    selection: NodeSelection = field(default_factory=NodeSelection)
    focus: str | None = None  # The selected node that the inspector shows.
    added: str | None = None  # A node that the conversion adds, which the inspector shows while nothing is selected.
    reveal: tuple[str, str] | None = None  # A node to scroll to, and a token that makes it happen once.
    excerpt: Excerpt | None = None
    colouring: str = "Intent"
    keeps_colouring: bool = False  # It was chosen while blame ran, so blame's result does not replace it.
    searched: str = ""  # The last query of the search box that was acted on.
    missed: str = ""  # A new token for each search with no match, which gives the search box the keys back.
    converted: bool = False
    shapes: bool = False
    panel: str = "Node"
    runs_tab: str = "Error"
    sort: tuple[str, bool] | None = None  # The Nodes table's column, and whether it ascends. None is graph order.
    editing: core.Override | None = None  # The override whose selector is open for editing.
    last_edit: tuple[core.Override, core.Override] | None = None  # An override, and what it was just changed to.
    mixed: str | None = None  # The converted file that this view last switched to.
    tour_step: int = 0
    run: int | None = None  # The run that the Runs page shows; None follows the plan.
    compared: tuple[int, int] | None = None  # The runs of the History tab's diff, once they are chosen.
    example: tuple[str, int] | None = None  # The Outputs page's, with the key of its samples. None is the worst.
    fetched: object = None  # The last example that the page ran unasked, which it does only once.
    part: int | None = None  # Of a folder's run: the measurement whose examples are shown. None is the deciding one.
    download: Download | None = None
    point: int | None = None  # The chosen point of the frontier.
    unread_bounds: dict[str | None, str] = field(default_factory=dict)  # As typed, by output; None is for all.
    drawn_bounds: dict[str, tuple[str, str | None, str]] = field(default_factory=dict)  # Key, output, text when drawn.
    saved: dict[str, Any] = field(default_factory=dict)  # The fields that a reload brings back, as they are on disk.

    @classmethod
    def restored(cls, bench: Bench) -> "ViewState":
        fields = (bench.store.read("view.json", SavedView) or SavedView()).model_dump(include=_SAVED)
        view = cls(**fields, saved=fields)
        view.excerpt = fields["excerpt"] and Excerpt(*fields["excerpt"])
        view.panel = "File" if view.colouring == "File" else view.panel
        return view

    def setter(self, name: str) -> Callable[[Any], None]:
        """A callback for a widget that only sets one field."""
        return functools.partial(setattr, self, name)

    def save(self, bench: Bench) -> None:
        if (fields := {name: getattr(self, name) for name in _SAVED}) != self.saved:
            self.saved = fields
            with bench.saver.attempt():  # That this small file was saved does not show that the work is.
                bench.store.write("view.json", SavedView(**fields))


@dataclass
class TabState:
    bench: Bench | None = None
    view: ViewState = field(default_factory=ViewState)
    page: str = ""
    goto: str | None = None  # The page that a callback asked for, until the tab is there.
    notice: Notice | None = None
    seen: Outcome | None = None
    offered: TransferOffer | None = None  # The last transfer that this tab switched to.
    hub_files: dict[HubPath, int] = field(default_factory=dict)  # The repository that the Open page lists, with sizes.
    hub_folder: HubFolder | None = None  # The same as one folder, if it may be one.
    fetch: Fetch | None = None  # The download under way.
    awaits_fetch: bool = False  # The user is watching it, so it is opened as soon as it ends.
    acknowledged: tuple[str, int] = ("", 0)  # The viewer's frame, and its last event that was handled.
    generations: Counter[str] = field(default_factory=Counter)  # How often each controlled widget was replaced.
    # Each click starts a run at once, beside the one before. An action holds this, and the next run waits for it.
    action_lock: threading.RLock = field(default_factory=threading.RLock)

    def attach(self, bench: Bench) -> Bench:
        """Returns the bench that the tab now shows: of a folder, that of the component on show."""
        if self.bench is None or self.bench.store.key != bench.store.key:
            self.view = ViewState.restored(bench)
            # What ended before this tab came is not announced, unless it is about the opening.
            outcome = bench.jobs.outcome
            self.seen = None if outcome and outcome.kind == "open" else outcome
        self.bench = bench.components.get(self.view.component, bench)
        return self.bench

    def close(self) -> None:
        """Leave the model, so that the address no longer names it."""
        self.bench = None
        st.query_params.pop("work", None)


def session() -> TabState:
    """This tab's. It is read from `st.session_state` only once a thread, since at each such read Streamlit may end
    the script for a newer click, which would cut an action in half."""
    if not hasattr(_thread, "session"):
        _thread.session = st.session_state.setdefault("halfwise", TabState())
    return _thread.session


def bench() -> Bench:
    current = session().bench
    if current is None:
        raise core.InputError("No model is open. Choose one on the Open page.")
    return current


def tell(tone: str, message: str, nodes: tuple[str, ...] = ()) -> None:
    session().notice = Notice(tone, message, nodes)


def explain(error: Exception) -> str:
    """One message for the page. The traceback of a defect goes to the server's log."""
    if isinstance(error, core.HalfwiseError):
        return in_app(error)
    if isinstance(error, OSError):
        return in_app(
            f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        )
    _log.error("Unexpected error", exc_info=error)
    return (
        f"Halfwise met an unexpected {type(error).__name__}. Your work is saved; "
        "reload the page. The server's log has the details."
    )


def slow_action(callback: Callable[P, Any]) -> Callable[P, None]:
    """Wraps a widget's callback: it clears the notice, and an error becomes the next. Other clicks need not wait."""

    @functools.wraps(callback)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        session().notice = None
        try:
            callback(*args, **kwargs)
        except Exception as error:
            tell("bad", explain(error))

    return guarded


def action(callback: Callable[P, Any]) -> Callable[P, None]:
    """The same, for a callback that must end before the tab's next one starts, and before its page is drawn."""

    @functools.wraps(callback)
    def locked(*args: P.args, **kwargs: P.kwargs) -> None:
        with session().action_lock:
            slow_action(callback)(*args, **kwargs)

    return locked
