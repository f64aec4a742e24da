"""What runs in the child process of one local worker."""

import asyncio
import logging
import signal
import traceback
from pathlib import Path
from typing import Any

import psutil

from ...system.child_main import exit_now
from . import payloads
from .link import distributed

# Whoever can reach a scheduler can run code on its workers. So they listen on loopback only, with a certificate that
# only these processes have. Dask always opens an HTTP port too, so it is given no routes.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
NO_PAGES = {f"distributed.{server}.http.routes": list[str]() for server in ("scheduler", "worker")}


def run_worker(address: str, security: Any, name: str, processors: list[int], folder: Path) -> None:
    """Serves the scheduler at `address`. The process ends when the worker does."""
    if processors:
        psutil.Process().cpu_affinity(processors)
    # A batch system signals every process, and the parent still needs this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    payloads.receive_into(folder / "received")

    async def serve() -> None:
        import dask

        dask.config.set({**NO_PAGES, "temporary-directory": str(folder)})
        options = {"name": name, "security": security, "nthreads": 1, "memory_limit": 0, "dashboard": False}
        async with distributed().Worker(address, **options, **LOOPBACK) as worker:
            await worker.finished()

    logging.disable(logging.CRITICAL)
    try:
        asyncio.run(serve())
    except Exception:
        traceback.print_exc()
    exit_now(1)
