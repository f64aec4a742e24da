"""A plan or an exported file as an onnxruntime session, for driving a loop of the user's through it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..model.elements import narrow
from ..model.graph import Graph
from ..model.model import Model, graph_of, open_model, port_of
from ..model.types import LOW_CODES, element_type
from ..plan.plan import Plan
from ..rewrite.check import uses_bf16
from ..runtime.devices import choose, require_low_types
from ..system.paths import StrPath
from .candidate import Candidate


class NodeArg(NamedTuple):
    """An input or an output, as onnxruntime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


class Session:
    """Runs a plan's export, or an ONNX file, in place of onnxruntime's `InferenceSession`.

    On the device `cpu` it emulates the low precision, so it overflows as a GPU does. onnxruntime's own CPU provider
    would compute the export in fp32, and hide that. `target` is what a file is emulated for, and defaults to cuda.
    """

    def __init__(self, plan: Plan | Model | StrPath, device: str = "cpu", target: str | None = None) -> None:
        if isinstance(plan, Plan):
            if target not in (None, plan.target):
                raise InputError(f"The plan is for {plan.target}. Leave out `target`, or edit the plan's.")
            candidate, low_types, target = Candidate.of_plan(plan), plan.low_types, plan.target
        else:
            candidate = Candidate.of_model(plan if isinstance(plan, Model) else open_model(plan))
            low_types = ("bf16",) if uses_bf16(graph_of(candidate.model)) else ("fp16",)
        require_low_types(device, low_types)
        model, (backend, emulated, _) = candidate.model, choose(device, target)
        graph = Graph(candidate.proto(False), graph_of(model).weights)
        self._inputs, self._outputs = (
            [NodeArg(value.name, graph.types[value.name], list(port_of(graph, value).shape or ())) for value in values]
            for values in (graph.proto.graph.input, graph.proto.graph.output)
        )
        self._required = [port.name for port in model.inputs if not port.dtype.startswith("optional")]
        self._defaults, self._open = graph.defaults, contextlib.ExitStack()
        self._run = self._open.enter_context(candidate.running(backend if backend.computes_low else None, emulated))

    def get_inputs(self) -> list[NodeArg]:
        return [port for port in self._inputs if port.name not in self._defaults]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        return list(self._run.providers)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """`run_options` is accepted for the callers that pass it, and has no effect."""
        types = {port.name: element_type(port.type) for port in self._outputs}
        known = {port.name for port in self._inputs}
        for problem, names in (
            ("has no output", [name for name in output_names or () if name not in types]),
            ("has no input", [name for name in input_feed if name not in known]),
            ("also needs the input", [name for name in self._required if name not in input_feed]),
        ):
            if names:
                raise InputError(f"The model {problem} '{names[0]}'. See `get_inputs` and `get_outputs`.")
        arrays = {name: value.numpy() if hasattr(value, "numpy") else value for name, value in input_feed.items()}
        found = self._run({name: np.asarray(value) for name, value in arrays.items()})
        for name in output_names or types:
            if types[name] in LOW_CODES and found[name].dtype == np.float32:  # Emulation holds a low output in fp32.
                found[name] = narrow(found[name], types[name])
        return [found[name] for name in output_names or types]

    def close(self) -> None:
        """Frees the device now, and not when the object is collected."""
        self._open.close()
