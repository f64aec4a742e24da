"""The cookie that stands for the token after the first visit. It outlasts a restart, so open tabs reconnect."""

import contextlib
import os
import secrets
from pathlib import Path

from filelock import FileLock
from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.requests import HTTPConnection

from ..work.files.access import access
from ..work.saved.store import data_folder, short_hash

LIFETIME_SECONDS = 30 * 24 * 3600
_KEY_BYTES = 32
_SOCKET_TABLES, _CONNECTED = (Path("/proc/net/tcp"), Path("/proc/net/tcp6")), "01"


class Cookies:
    def __init__(self) -> None:
        # The salt keeps a guest of a server with --root out of a later server that has another root, or none.
        self._signer = URLSafeTimedSerializer(_signing_key(), salt=repr(access()))

    def issue(self, request: HTTPConnection) -> str:
        """The value of a Set-Cookie header."""
        value, secure = self._signer.dumps(_local_users(request)), "; Secure" * (request.scope["scheme"] == "https")
        # With Strict, a browser would hold the cookie back after following the link from a file or another site.
        return f"{_name(request)}={value}; Path=/; Max-Age={LIFETIME_SECONDS}; HttpOnly; SameSite=Lax{secure}"

    def accepts(self, request: HTTPConnection) -> bool:
        """A browser sends a host's cookies to all of its ports, so another user's server there may have seen this one.

        The websocket, through which everything is done, therefore takes it only from the account that it was issued to.
        """
        try:
            users = self._signer.loads(request.cookies.get(_name(request), ""), max_age=LIFETIME_SECONDS)
        except BadData:
            return False
        return request.scope["type"] != "websocket" or users == _local_users(request)


def _name(request: HTTPConnection) -> str:
    """One for each port, so that two servers do not replace each other's cookie."""
    return f"halfwise-{short_hash(request.headers.get('host', ''))}"


def _signing_key() -> bytes:
    """It is kept in the data folder, for this user's eyes. Where it cannot be, cookies end with the server."""
    file, fresh = data_folder() / "cookie.key", secrets.token_bytes(_KEY_BYTES)
    with contextlib.suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")), open(file, "a+b", opener=_private) as stream:
            stream.seek(0)
            if len(kept := stream.read()) >= _KEY_BYTES:
                return kept
            stream.truncate(0)
            stream.write(fresh)
    return fresh


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _local_users(request: HTTPConnection) -> list[str]:
    """The uid of the client's socket, and of any other between the same ports. Only Linux tells, of its own sockets."""
    if "x-forwarded-for" in request.headers:  # The client's address is then whatever that header claims.
        return []
    ports = [f"{request.scope[end][1]:04X}" for end in ("client", "server")]
    rows = (row.split() for table in filter(Path.exists, _SOCKET_TABLES) for row in table.read_text().splitlines())
    return [
        uid for _, near, far, state, _, _, _, uid, *_ in rows if [near[-4:], far[-4:], state] == [*ports, _CONNECTED]
    ]
