"""The process of one local worker. It reads its settings from standard input, and ends when that closes."""

import asyncio
import logging
import os
import pickle
import signal
import threading
import traceback
from pathlib import Path
from typing import NoReturn

import psutil

from ...system.process import take_stdin
from ...system.scratch import remove_all
from . import payloads
from .link import distributed

# Whoever can reach a scheduler can run code on its workers. So they listen on loopback only, with a certificate that
# only these processes have. Dask always opens an HTTP port too, so it is given no routes.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
NO_PAGES = {f"distributed.{server}.http.routes": list[str]() for server in ("scheduler", "worker")}


def _end(status: int) -> NoReturn:
    remove_all()
    os._exit(status)


def main() -> None:
    parent = take_stdin()
    address, security, name, processors, folder = pickle.load(parent)
    if processors:
        psutil.Process().cpu_affinity(processors)
    # A batch system signals every process, and the parent still needs this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    payloads.receive_into(Path(folder, "received"))

    def end_with_parent() -> None:
        parent.read()
        _end(0)

    async def serve() -> None:
        import dask

        dask.config.set({**NO_PAGES, "temporary-directory": folder})
        options = {"name": name, "security": security, "nthreads": 1, "memory_limit": 0, "dashboard": False}
        async with distributed().Worker(address, **options, **LOOPBACK) as worker:
            await worker.finished()

    threading.Thread(target=end_with_parent, daemon=True).start()
    logging.disable(logging.CRITICAL)
    try:
        asyncio.run(serve())
    except Exception:
        traceback.print_exc()
    _end(1)
