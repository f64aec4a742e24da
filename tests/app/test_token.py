"""Who gets into a real server on loopback."""

import http.client
import os
import re
import signal
import socket
import stat
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.app.driver import PATIENCE, ROOT, Server, Tab, chromium, wait_for

MODEL = ROOT / "sample_models" / "digits_cnn" / "model.onnx"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}
ROUTES = [
    ("GET", "/"),
    ("GET", "/export"),
    ("GET", "/favicon.png"),
    ("GET", "/media/0.onnx"),
    ("GET", "/component/netron/index.html"),
    ("GET", "/component/netron/_stcore/health"),
    ("GET", "/_stcore/host-config"),
    ("GET", "/_stcore/metrics"),
    ("PUT", "/_stcore/upload_file/session/file"),
]
# In the server's process, this reports each look-up of a name and each connection that it makes.
WATCHED = """
import sys
NAME = "socket.getaddrinfo"
def report(event, arguments):
    if event in ("socket.connect", NAME) and "127.0.0.1" not in str(arguments[event != NAME]):
        print("outside:", arguments, flush=True)
        raise OSError("The test allows none.")
sys.addaudithook(report)
from streamlit.web.cli import main
main()
"""


def ask(server, path="/", method="GET", headers=None, through=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    connection.sock = through
    try:
        connection.request(method, path, headers=headers or {})
        return connection.getresponse()
    finally:
        connection.close()


def websocket(server, through=None, **headers):
    headers = UPGRADE | {"Origin": server.url} | {name.replace("_", "-"): value for name, value in headers.items()}
    return ask(server, "/_stcore/stream", headers=headers, through=through).status


def token_of(server):
    return server.link.partition("?token=")[2]


def cookie_of(server):
    return ask(server, f"/?token={token_of(server)}").headers["Set-Cookie"].partition(";")[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    own = Server(tmp_path_factory.mktemp("server"), MODEL)
    flags = "--server.headless=true", f"--server.port={own.port}", "--"
    yield own.start(sys.executable, "-c", WATCHED, "run", ROOT / "app.py", *flags)
    own.kill()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_needs_the_token(server, method, path):
    cookie = cookie_of(server)
    forged = cookie[:-8] + "A" * 8
    for query, headers in (("", {}), ("?token=", {}), ("?token=%C3%A9", {}), ("", {"Cookie": forged})):
        refused = ask(server, path + query, method, headers)
        assert (refused.status, refused.headers["Set-Cookie"]) == (401, None)
    assert ask(server, path, method, {"Cookie": cookie}).status != 401


def test_the_websocket_needs_the_token(server):
    assert (websocket(server), websocket(server, Cookie=cookie_of(server))) == (403, 101)


@pytest.mark.parametrize("origin", ["http://127.0.0.1:1", "http://localhost:1", "https://page.invalid", "null"])
def test_a_foreign_page_is_refused_even_with_the_cookie_and_nothing_is_looked_up(server, origin):
    headers = {"Cookie": cookie_of(server), "Origin": origin}
    assert websocket(server, **headers) == 403
    assert {ask(server, path, method, headers).status for method, path in ROUTES} == {403}
    assert "outside:" not in server.log.read_text()


@pytest.mark.parametrize(
    ("host", "status"), [("page.invalid", 403), ("[", 403), ("localhost:9", 200), ("[::1]:9", 200)]
)
def test_only_loopbacks_names_are_answered_on_any_forwarded_port(server, host, status):
    assert ask(server, f"/?token={token_of(server)}", headers={"Host": host}).status == status


def test_the_cookie_is_kept_from_scripts_and_the_page_from_frames(server):
    answer = ask(server, f"//graph?work=1&token={token_of(server)}", headers={"Accept": "text/html"})
    assert (answer.status, answer.headers["Location"]) == (303, "/graph?work=1")
    assert "HttpOnly" in answer.headers["Set-Cookie"] and token_of(server) not in answer.headers["Set-Cookie"]
    assert ask(server, headers={"Cookie": cookie_of(server)}).headers["X-Frame-Options"] == "SAMEORIGIN"
    assert stat.S_IMODE((server.data / "cookie.key").stat().st_mode) == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whose a socket is")
def test_a_cookie_that_another_port_saw_is_no_use_to_another_account(server):
    cookie = cookie_of(server)
    with socket.create_connection(("127.0.0.1", server.port)) as own:
        assert websocket(server, Cookie=cookie, X_Forwarded_For=f"127.0.0.1:{own.getsockname()[1]}") == 403
    if os.geteuid() == 0:  # Only root can make a socket as someone else.
        os.seteuid(65534)
        try:
            theirs = socket.socket()
        finally:
            os.seteuid(0)
        theirs.connect(("127.0.0.1", server.port))
        assert websocket(server, theirs, Cookie=cookie) == 403


def test_after_a_restart_the_cookie_holds_unless_the_root_differs_and_the_old_link_does_not(tmp_path):
    own = Server(tmp_path / "server", "--root", tmp_path)
    with own:
        token, cookie = token_of(own), cookie_of(own)
    with own:
        assert (websocket(own, Cookie=cookie), ask(own, f"/?token={token}").status) == (101, 401)
    own.arguments = ()
    with own:
        assert websocket(own, Cookie=cookie) == 403


@pytest.mark.browser
def test_the_token_can_be_pasted(server):
    with chromium(economical=True) as browser:
        tab = Tab(browser, server, signed_in=False).open()
        tab.page.get_by_label("Token").fill(f" {token_of(server)} ")
        tab.page.get_by_role("button", name="Open").click()
        expect(tab.strip).to_be_visible()


@pytest.mark.browser
def test_ui_opens_the_browser_with_no_token_on_a_command_line_and_stops_cleanly(tmp_path):
    (tmp_path / "Downloads").mkdir()
    (opener := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/opened\n')
    opener.chmod(0o700)
    own, opened = Server(tmp_path / "server", MODEL), tmp_path / "opened"
    variables = {"BROWSER": str(opener), "DISPLAY": ":0", "XDG_DOWNLOAD_DIR": str(tmp_path / "Downloads")}
    command = Path(sys.executable).with_name("halfwise"), "ui", "--port", str(own.port)
    try:
        own.start(*command, environment=os.environ | variables)
        wait_for(lambda: opened.exists() and opened.read_text())
        address = opened.read_text().strip()
        file = Path(urlsplit(address).path)
        assert not file.stat().st_mode & 0o077 and not file.parent.stat().st_mode & 0o077
        with chromium(economical=True) as browser:
            first = Tab(browser, own, signed_in=False)
            first.page.goto(address)
            first.drawn()
            expect(first.page).to_have_url(re.compile(r"/graph\?work=\w+$"))
            first.page.goto(f"{own.url}/nodes")  # A new page load, with the cookie alone.
            expect(first.strip).to_be_visible()
            expect(Tab(browser, own, signed_in=False).open("nodes").strip).to_be_visible()
            server = psutil.Process(own.process.pid)
            lines = [address, *(" ".join(process.cmdline()) for process in (server, *server.children()))]
            assert not any(token_of(own) in line for line in lines)
            own.process.send_signal(signal.SIGINT)
            own.process.wait(PATIENCE)
        assert not file.exists() and "Traceback" not in own.log.read_text()
    finally:
        own.kill()
