"""A real Dask scheduler and workers on loopback, started as a user starts them. They share no cache with anyone."""

import contextlib
import json
import os
import subprocess
import sys
import time

import distributed
import psutil

PATIENCE = 120
_GIVE_UP_SOON = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}  # How long a scheduler tries a dead worker.
# Dask's own profiler and monitor wake each process every 10 ms.
_IDLE = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False", "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms"}


def waited_for(condition):
    end = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < end, "The cluster never got there."
        time.sleep(0.05)
    return found


class DaskCluster:
    """It starts nothing until `ensure`, and then only what is missing, so tests may share it in any order."""

    def __init__(self, folder):
        self.folder, self.processes, self.address, self.client = folder, {}, "", None

    def _start_scheduler(self):
        self.close()
        (file := self.folder / "scheduler.json").unlink(missing_ok=True)
        self._start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file, variables=_GIVE_UP_SOON)
        self.address = json.loads(waited_for(lambda: file.exists() and file.read_text()))["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start(self, name, *arguments, variables=()):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        variables = (
            os.environ
            | _IDLE
            | dict(variables)
            | dict.fromkeys(("HALFWISE_CACHE_DIR", "DASK_TEMPORARY_DIRECTORY"), str(home))
        )
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        with (home / "log").open("w") as log:
            command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
            self.processes[name] = subprocess.Popen(command, cwd=home, env=variables, stdout=log, stderr=log)

    def ensure(self, *names, nanny_limit=None, variables=()):
        """Starts and kills workers until the scheduler has just these. New ones get `variables`.

        With `nanny_limit`, each has Dask's nanny, which kills it at that size and starts it again.
        """
        if "scheduler" not in self.processes:
            self._start_scheduler()
        for name in self.processes.keys() - {"scheduler", *names}:
            self.kill(name)
        watch = ["--memory-limit", nanny_limit] if nanny_limit else ["--no-nanny"]
        for name in names:
            if name not in self.processes:
                self._start(
                    name, "worker", self.address, "--name", name, "--nthreads", "1", *watch, variables=variables
                )
        waited_for(lambda: {one["name"] for one in self.client.scheduler_info()["workers"].values()} == set(names))
        return self

    def kill(self, name):
        process = self.processes.pop(name)
        for one in (process, *psutil.Process(process.pid).children()):
            one.kill()
        process.wait()

    def received(self, name):
        """By key, the size and the inode of each thing that this worker was sent."""
        files = self.folder.glob(f"{name}/received/*/*")
        return {file.parent.name: (file.stat().st_size, file.stat().st_ino) for file in files}

    def close(self):
        if self.client:
            self.client.close()
        for name in list(self.processes):
            self.kill(name)


def local_workers():
    """Those that `--jobs` has started from this process, oldest first. No other child leads a session."""
    leaders = []
    for child in psutil.Process().children():
        # A short-lived child may end while it is looked at.
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if child.status() != psutil.STATUS_ZOMBIE and os.getsid(child.pid) == child.pid:
                leaders.append((child.create_time(), child.pid, child))
    return [child for *_, child in sorted(leaders)]
