"""Runs onnxruntime's real CUDA provider on the stub libraries that `make stub` builds, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIBRARIES = Path(sys.prefix) / "cuda_stub"


def is_built():
    return (LIBRARIES / "complete").exists()


def environment():
    return {**os.environ, "LD_LIBRARY_PATH": str(LIBRARIES)}


class Census:
    """`census(path)` is what census.py prints. One process serves all calls, and a crash starts another."""

    def __init__(self):
        self.process = None

    def __call__(self, path, tokens=None):
        self.process = self.process or subprocess.Popen(
            [sys.executable, "-m", "tests.cuda_stub.census"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=environment(),
        )
        print(json.dumps([str(path), tokens]), file=self.process.stdin, flush=True)
        if reply := self.process.stdout.readline():
            return json.loads(reply)
        self.close()
        return {"loads": False, "problem": "the process crashed"}

    def close(self):
        if self.process:
            self.process.communicate()
        self.process = None
