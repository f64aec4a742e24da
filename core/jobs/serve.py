"""The worker process: jobs come in on standard input and results leave on standard output, a JSON line each."""

import json
import os
import queue
import signal
import threading
import traceback
from typing import Any

from ..diagnostics import to_json
from ..errors import DeviceError, HalfwiseError
from ..progress import Progress
from ..system.process import take_stdin
from ..system.scratch import remove_all
from .job import Job, result_type, run_job

CANCEL = "cancel"


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then closes the pipe.
    requests, replies = take_stdin(), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # What a library prints must not get between the replies.
    jobs: queue.Queue[tuple[Job, Progress]] = queue.Queue()

    def send(**message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)

    def listen() -> None:
        progress = Progress()
        for line in requests:
            if line.strip() == CANCEL.encode():
                progress.cancel()
            else:
                progress = Progress(lambda fraction, message: send(fraction=fraction, message=message))
                jobs.put((Job.model_validate(json.loads(line)), progress))
        remove_all()
        os._exit(0)  # The parent is gone, and nobody waits for the running job.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job, progress = jobs.get()
        try:
            send(result=result_type(job.kind).dump_json(run_job(job, progress)).decode())
        except HalfwiseError as error:
            kind = next(base for base in type(error).__mro__ if HalfwiseError in base.__bases__)
            send(error=kind.__name__, message=to_json(error.message))
        except Exception as error:
            traceback.print_exc()
            send(error="DeviceError", message=to_json(DeviceError.unforeseen(error).message))
