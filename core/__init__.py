"""Halfwise's public API. Everything else in this package is private.

Names are imported on first use, so that `halfwise --help` does not wait for onnx.
"""

import importlib
import sys
import types
from typing import TYPE_CHECKING, Any

from .version import VERSION as __version__

if TYPE_CHECKING:
    from .errors import Cancelled, DeviceError, HalfwiseError, InputError
    from .jobs.job import Job
    from .jobs.worker import Task, Worker
    from .measure.bounds import Bounds
    from .measure.compare import compare, compare_file
    from .measure.devices import environment, list_devices
    from .measure.inputs import Inputs, InputSpec, load_inputs
    from .measure.ranges import measure_ranges
    from .measure.results import (
        Comparison,
        Deviation,
        Device,
        KernelTime,
        Latency,
        ModelProfile,
        OutputError,
        Profile,
        Timing,
    )
    from .model.files import check_target, write_text
    from .model.graph import Node
    from .model.model import Model, Port, open_model
    from .plan.file import load_plan, parse_plan
    from .plan.op_table import OP_TABLE
    from .plan.overrides import COLOURS, Colour, Override
    from .plan.plan import Plan, Value, resolve
    from .plan.ranges import Ranges
    from .plan.resolve import Decision
    from .plan.summary import Summary, summarise
    from .progress import Progress
    from .report.html import render_report
    from .rewrite.export import Export, convert
    from .rewrite.skeleton import skeleton
    from .tune.blame import blame
    from .tune.results import Blame, FrontierPoint, NodeError, Suspect, Tuning
    from .tune.tune import tune

_MODULES = {
    "errors": "Cancelled DeviceError HalfwiseError InputError",
    "jobs.job": "Job",
    "jobs.worker": "Task Worker",
    "measure.bounds": "Bounds",
    "measure.compare": "compare compare_file",
    "measure.devices": "environment list_devices",
    "measure.inputs": "InputSpec Inputs load_inputs",
    "measure.ranges": "measure_ranges",
    "measure.results": "Comparison Deviation Device KernelTime Latency ModelProfile OutputError Profile Timing",
    "model.files": "check_target write_text",
    "model.graph": "Node",
    "model.model": "Model Port open_model",
    "plan.file": "load_plan parse_plan",
    "plan.op_table": "OP_TABLE",
    "plan.overrides": "COLOURS Colour Override",
    "plan.plan": "Plan Value resolve",
    "plan.ranges": "Ranges",
    "plan.resolve": "Decision",
    "plan.summary": "Summary summarise",
    "progress": "Progress",
    "report.html": "render_report",
    "rewrite.export": "Export convert",
    "rewrite.skeleton": "skeleton",
    "tune.blame": "blame",
    "tune.results": "Blame FrontierPoint NodeError Suspect Tuning",
    "tune.tune": "tune",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = ["__version__", *sorted(_HOMES)]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


class _Package(types.ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `tune` would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
