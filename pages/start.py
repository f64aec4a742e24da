"""The bare address: the graph if the link or the command line names a model, else the Open page."""

from components import shell

with shell.frame("start") as bench:
    shell.switch("graph" if bench else "open")
