"""Every run in depth: its error, its speed, and how it stands against the others."""

from components import shell, state, widgets
from components.panels import result
from components.panels.runs import accuracy, history, speed

TABS = {"Error": accuracy.render, "Speed": speed.render, "History": history.render}

with shell.page("runs") as bench:
    view = state.session().view
    if run := history.choose_run(bench):
        with widgets.tabs("runs_tab", list(TABS), view.runs_tab, view.setter("runs_tab")):
            TABS[view.runs_tab](bench, run)
    else:
        result.invitation(bench)
