"""Which device a job runs on. Once a plan has a result on its target's device, jobs about that result go there."""

from typing import NamedTuple

import core

from ..bench import Bench
from ..saved.records import SavedRun, device_kind
from ..wording import in_app, place_of

_DEVICE_IS_GONE = ("no_device", "no_worker", "other_hardware")
_WITHOUT_THE_DEVICE = (
    "Its result stands until the plan changes. To go on without it, choose the device cpu in Settings: "
    "Find the cause and Tune then emulate."
)


class Place(NamedTuple):
    device: str
    run: SavedRun | None = None  # The one that the job follows to that device.
    remedy: str = ""  # For when that device is gone.

    def explain(self, error: core.HalfwiseError) -> str:
        """Why a job here failed."""
        message = error.message
        if not self.run or not isinstance(message, core.Diagnostic) or message.code not in _DEVICE_IS_GONE:
            return in_app(error)
        cause = in_app(core.Diagnostic(message.code, message.cause, **message.arguments))
        lead = f"Run {self.run.number} was {place_of(self.run.comparison)}, so this must run there too."
        return f"{lead} {cause} {self.remedy}"


def as_set(bench: Bench) -> Place:
    return Place(bench.work.device)


def of_run(run: SavedRun) -> Place:
    """For a job that adds to a run."""
    return Place(run.device_name, run, "Choose another device in Settings, and run the plan again.")


def _following(bench: Bench, run: SavedRun) -> Place:
    is_set = device_kind(bench.work.device) == run.comparison.device
    return Place(bench.work.device if is_set else run.device_name, run, _WITHOUT_THE_DEVICE)


def preferred(bench: Bench) -> Place:
    """As the settings say, but `auto` never falls back to emulation for a plan that has a result on its device."""
    return own(bench) if bench.work.device == "auto" else as_set(bench)


def deciding(bench: Bench) -> Place:
    """For a job whose result must be able to replace the plan's verdict, whatever the settings say."""
    return _following(bench, run) if (run := bench.runs.on_device()) else preferred(bench)


def own(bench: Bench) -> Place:
    """The target's own device, if the plan has a result there: on these inputs, or a failure on others."""
    run = bench.runs.on_device() or bench.runs.failed_on_other_inputs()
    return _following(bench, run) if run else as_set(bench)
