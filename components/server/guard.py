"""Checks every request before Streamlit sees it: pages, media, uploads, components and the websocket."""

import secrets
from pathlib import Path
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from streamlit.url_util import make_url_path

from core import internal

from ..work.files.access import access
from .cookies import Cookies

_SIGN_IN = Path(__file__).with_name("sign_in.html")


class Guard:
    """ASGI middleware. A request needs the token, or the cookie that its browser got for showing the token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token, self._cookies = app, token.encode(), Cookies()
        # A server on loopback answers to no other name, which stops DNS rebinding. Streamlit checks any that are set.
        self._takes_any_host = access().exposed or bool(st.get_option("server.allowedHosts"))
        # This one is open, for a supervisor or a container's health check. It says only "ok".
        self._health = make_url_path(st.get_option("server.baseUrlPath"), "_stcore/health")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        has_token = secrets.compare_digest(request.query_params.get("token", "").strip().encode(), self._token)
        answer = self._refusal(request, has_token)
        if scope["type"] == "websocket":
            return await (WebSocketClose() if answer else self._app)(scope, receive, send)
        if not answer and has_token and "text/html" in request.headers.get("accept", ""):
            clean = request.url.remove_query_params("token")  # So that it is not on a screen that is shared.
            answer = RedirectResponse(f"/{clean.path.lstrip('/')}{'?' * bool(clean.query)}{clean.query}", 303)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["X-Frame-Options"] = "SAMEORIGIN"  # In another port's frame, the cookie would still be sent.
                if has_token and message["status"] != 403:
                    headers.append("Set-Cookie", self._cookies.issue(request))
            await send(message)

        return await (answer or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection, has_token: bool) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Streamlit must never see a foreign Origin: it would ask an outside service for this machine's address.
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Halfwise answers only its own pages. A proxy must pass on the Host header.", 403)
        if not self._takes_any_host and not _names_loopback(host):
            words = "Halfwise answers only to localhost. For another name, set Streamlit's server.allowedHosts."
            return PlainTextResponse(words, 403)
        if has_token or request.scope["path"] == self._health or self._cookies.accepts(request):
            return None
        return HTMLResponse(_SIGN_IN.read_bytes(), 401)


def _names_loopback(host: str) -> bool:
    try:
        return internal.is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
