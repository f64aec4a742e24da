"""What the server was started with: `streamlit run app.py -- [MODEL] [--inputs F] [--plan F] [--root FOLDER]`."""

import argparse
import ipaddress
import os
import sys
from pathlib import Path

import streamlit as st

import core

from .wording import in_app
from .work import opening
from .work.access import Access
from .work.activity import Outcome
from .work.bench import Bench


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("model", nargs="?")
    for option in ("--inputs", "--plan", "--root"):
        parser.add_argument(option)
    try:
        return parser.parse_known_args(sys.argv[1:])[0]
    except argparse.ArgumentError as error:
        raise core.InputError(f"The server's command line is wrong ({error}). Start it with halfwise ui.") from error


def _is_loopback(address: str | None) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False


def access() -> Access:
    root = _arguments().root
    return Access(Path(root).resolve() if root else None, exposed=not _is_loopback(st.get_option("server.address")))


def permits(path: str | None) -> bool:
    """The operator's own files need no permission."""
    named = _arguments()
    return (
        path is None
        or path in [os.path.abspath(file) for file in (named.model, named.inputs) if file]
        or access().allows(path)
    )


@st.cache_resource(show_spinner=False)
def _apply_once(key: str, _bench: Bench, inputs: str | None, plan: str | None) -> None:
    """Once a server, so that a reload does not undo what the user did since."""
    if plan:
        _bench.replay(core.load_plan(_bench.model, plan).to_json())
    if inputs:
        opening.use_inputs(_bench, core.InputSpec(path=os.path.abspath(inputs)))


def named_bench() -> Bench | None:
    """The bench of the model on the command line. Bad inputs or a bad plan leave it open, with a message."""
    named = _arguments()
    if not named.model:
        return None
    bench = opening.open_path(Path(os.path.abspath(named.model)))
    try:
        _apply_once(str(bench.store.folder), bench, named.inputs, named.plan)
    except core.InputError as error:
        bench.outcome = Outcome("open", "bad", in_app(error))
    return bench


def has_model() -> bool:
    return bool(_arguments().model)
