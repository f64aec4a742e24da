"""Run Python scripts one at a time, each in a child process with a time limit: launch.py < REQUEST.json

With no `preload`, a child is a fresh interpreter, and its time and memory are those of the whole command. With
`preload`, those modules are imported once and each child is a fork: far quicker for many tiny jobs, and a crash still
costs only one.

A child's peak memory starts from its parent's. That is why this small process does the measuring.
"""

import importlib
import json
import os
import runpy
import signal
import sys
import time
from typing import Any, NoReturn

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def become(job: dict[str, Any], timeout: int, fresh: bool) -> NoReturn:
    for descriptor, path in ((1, job["stdout"]), (2, job["stderr"])):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), descriptor)
    os.environ["HALFWISE_CACHE_DIR"] = f"{job['stdout']}.cache"  # No run may resume the one before.
    signal.alarm(timeout)  # It survives exec, and ends the process.
    if fresh:
        os.execv(sys.executable, [sys.executable, "-P", *job["argv"]])
    sys.argv = job["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit(0)


def run(job: dict[str, Any], timeout: int, fresh: bool) -> dict[str, float]:
    sys.stdout.flush()
    start = time.perf_counter()
    child = os.fork()
    if child == 0:
        become(job, timeout, fresh)
    _, status, usage = os.wait4(child, 0)
    return {
        "status": os.waitstatus_to_exitcode(status),
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * MAXRSS_UNIT,
    }


def main() -> None:
    # Importing onnxruntime otherwise starts an uploader thread, which a forked child waits for forever as it exits.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    request = json.load(sys.stdin)
    for module in request["preload"]:
        importlib.import_module(module)
    results = [run(job, request["timeout"], fresh=not request["preload"]) for job in request["jobs"]]
    print(f"\n{json.dumps(results)}")  # On a line of its own, since an import may have printed.


if __name__ == "__main__":
    main()
