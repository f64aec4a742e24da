"""The link that lets its holder in. It is printed and opened when the server starts."""

import contextlib
import html
import secrets
import sys
import threading
import webbrowser
from collections.abc import AsyncGenerator

import platformdirs
import streamlit as st
from starlette.middleware import Middleware
from streamlit.web.server.server_util import get_display_address, get_url

import core

from .guard import Guard

TOKEN = secrets.token_hex(24)
MIDDLEWARE = [Middleware(Guard, token=TOKEN)]


@contextlib.asynccontextmanager
async def announced(_: object) -> AsyncGenerator[None]:
    """The server's lifespan. Its port is bound by now."""
    host = get_display_address(st.get_option("server.address") or "localhost")
    link = f"{get_url(f'[{host}]' if ':' in host else host)}/?token={TOKEN}"
    print(f"\nHalfwise is running. Whoever has this link can use it as you:\n\n  {link}\n", flush=True)
    with contextlib.ExitStack() as running:
        if not st.get_option("server.headless"):
            with contextlib.suppress(OSError, core.DeviceError):  # The printed link still works.
                running.enter_context(_opened_in_browser(link))
        yield


def _opened_in_browser(link: str) -> core.Scratch:
    """Any user can read a browser's command line, so the browser is given a private file that forwards to the link."""
    # A browser from Snap or Flatpak sees neither the temporary folder nor the hidden ones in the home folder.
    downloads = platformdirs.user_downloads_path()
    folder = core.Scratch(downloads if sys.platform == "linux" and downloads.is_dir() else None)
    page = folder.path / "halfwise.html"
    page.touch(0o600)
    page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(link)}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()  # It may wait for the browser.
    return folder
