"""Run scripts in any environment, through scripts/launch.py, and collect how each ended."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"

Command = Sequence[str | Path]
"""A Python script and its arguments."""


@dataclass(frozen=True)
class Finished:
    status: int
    seconds: float
    peak_bytes: int
    stdout: str
    stderr: str
    cpu_seconds: float = 0.0

    @property
    def failure(self) -> str | None:
        """One line on why the process failed, or None if it did not."""
        if self.status == 0:
            return None
        if self.status == -signal.SIGALRM:
            return f"timed out after {self.seconds:.0f} s"
        if self.status < 0:
            return f"killed by {signal.Signals(-self.status).name}"
        return cause(self.stderr) or f"exit status {self.status}"


def cause(stderr: str) -> str:
    """The exception's line from the last traceback, or without one, the last line."""
    _, is_traceback, rest = stderr.rpartition("Traceback (most recent call last):")
    lines = [line for line in rest.splitlines() if line.strip()]
    if is_traceback:
        return next((line for line in lines if not line.startswith(" ")), "")
    return lines[-1].strip() if lines else ""


def run_all(python: Path, commands: Sequence[Command], timeout: int, preload: Sequence[str] = ()) -> list[Finished]:
    """Run the commands in turn. With `preload` they share those imports, and their costs mean nothing."""
    # pip compiled the peers' bytecode. An editable Halfwise must be free to cache its own, or it compiles in every run.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        logs = [(Path(folder, f"{index}.out"), Path(folder, f"{index}.err")) for index in range(len(commands))]
        jobs = [{"argv": command, "stdout": out, "stderr": err} for command, (out, err) in zip(commands, logs)]
        request = json.dumps({"jobs": jobs, "timeout": timeout, "preload": preload}, default=str)
        launcher = subprocess.run(
            [python, "-P", SCRIPTS / "launch.py"],
            input=request,
            capture_output=True,
            text=True,
            cwd=folder,
            env=variables,
        )
        if launcher.returncode:
            raise RuntimeError(f"{python} could not start its jobs:\n{launcher.stderr}")
        return [
            Finished(**result, stdout=out.read_text(errors="replace"), stderr=err.read_text(errors="replace"))
            for result, (out, err) in zip(json.loads(launcher.stdout.splitlines()[-1]), logs, strict=True)
        ]
