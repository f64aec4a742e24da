"""Measures the error of any mixed form of one model, on one set of inputs and one device."""

import contextlib
import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from ..model import walk
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..model.weights import Weights
from ..plan.assignment import Assignment
from ..plan.converted import refuse_converted
from ..plan.plan import Plan, assignment_of, rules_of
from ..progress import Progress
from ..rewrite.export import build
from ..rewrite.mix import mix
from .backend import Backend
from .bounds import METRIC
from .emulate import emulate
from .inputs import Inputs, one_sample
from .metrics import Tally, looks_like_logits
from .ranges import unfit_inputs
from .reference import Reference, cached_reference
from .results import OutputError
from .rows import is_linear
from .runner import Deployed, RunFailed, Runner, cpu_runner, runtime_errors

Outputs = dict[str, Any]
# The fp32 outputs and the mixed ones, a dict for each sample → an error, where lower is better.
Metric = Callable[[Sequence[Outputs], Sequence[Outputs]], float]


@dataclass(frozen=True)
class Candidate:
    """A model to measure. `proto(for_device)` gives a fresh weightless copy."""

    proto: Callable[[bool], onnx.ModelProto]
    weights: Weights
    weights_hash: str

    @classmethod
    def of_model(cls, model: Model) -> "Candidate":
        graph = graph_of(model)
        return cls(lambda _: walk.copy_of(graph.proto), graph.weights, model.weights_hash)

    @classmethod
    def of_plan(cls, plan: Plan, low: Collection[int] | None = None, *, alone: bool = False) -> "Candidate":
        """`low` and `alone` are as in `assignment_of`."""
        return cls.of_assignment(plan, assignment_of(plan, low, alone=alone))

    @classmethod
    def of_assignment(cls, plan: Plan, assignment: Assignment) -> "Candidate":
        rules = rules_of(plan)

        def proto(for_device: bool) -> onnx.ModelProto:
            return build(rules, assignment).proto if for_device else mix(rules, assignment).proto

        return cls(proto, rules.graph.weights, plan.model.weights_hash)

    def deploy(self) -> Deployed:
        return Deployed(self.proto(True), self.weights, self.weights_hash)


class Bench:
    """With `native` the real model runs on the backend, as it does on a GPU; without, it is emulated."""

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        backend: Backend,
        *,
        native: bool | None = None,
        metric: Metric | None = None,
    ) -> None:
        refuse_converted(model)
        self.model, self.inputs, self.backend, self.metric = model, inputs, backend, metric
        self.native = backend.on_gpu if native is None else native
        self.graph: Graph = graph_of(model)
        self.names = [port.name for port in model.outputs]
        self.evaluations = 0
        self.failure = ""  # Why the last candidate did not run to its end.
        self.nan_in_fp32: list[str] = []  # Outputs.
        self.worst_sample = inputs.first  # Where its largest error was.

    @contextlib.contextmanager
    def _runner(self, candidate: Candidate, backend: Backend, native: bool) -> Iterator[Callable[[Any], Outputs]]:
        with contextlib.ExitStack() as stack:
            if native:
                runner = Runner(stack.enter_context(candidate.deploy()).open(backend, tf32=False))
                names = [port.name for port in runner.session.get_outputs()]
            else:
                proto = candidate.proto(False)
                names = [value.name for value in proto.graph.output]
                runner = cpu_runner(proto, emulate(proto), candidate.weights)
            yield lambda sample: dict(zip(names, runner(sample)))
            del runner.session  # Frees the device before the next model loads.

    def on_worst_sample(self) -> "Bench":
        """For ranking many candidates, which needs no more than the sample that the last one did worst on."""
        return Bench(self.model, one_sample(self.inputs, self.worst_sample), self.backend, native=self.native)

    def reference(self, progress: Progress) -> Reference:
        backend = self.backend.without_tensorrt

        def compute() -> Iterator[list[Any]]:
            with self._runner(Candidate.of_model(self.model), backend, self.native) as run:
                for number, sample in enumerate(self.inputs):
                    progress.step(
                        number / len(self.inputs), f"Running fp32 on sample {number + 1} of {len(self.inputs)}"
                    )
                    outputs = {} if number in self.inputs.empty else run(sample)
                    yield [outputs.get(name) for name in self.names]

        try:
            with runtime_errors("keep the fp32 outputs"):
                return cached_reference(self.model, (self.inputs.digest, backend.name, str(self.native)), compute)
        except RunFailed as error:
            raise unfit_inputs(error, self.inputs) from None

    def errors(self, candidate: Candidate, progress: Progress, *, native: bool = False) -> dict[str, OutputError]:
        """With `native`, the candidate runs for real and optimised even where the reference is emulated."""
        reference = self.reference(progress)
        tallies = {name: Tally(looks_like_logits(self.graph, name), is_linear(self.graph, name)) for name in self.names}
        expected_runs, found_runs = [], []
        self.evaluations, self.failure = self.evaluations + 1, ""
        try:
            with self._runner(candidate, self.backend, native or self.native) as run:
                for number, sample in enumerate(self.inputs):
                    progress.step(
                        number / len(self.inputs),
                        f"Running the mixed model on sample {number + 1} of {len(self.inputs)}",
                    )
                    if number in self.inputs.empty:
                        continue
                    expected, found = dict(zip(self.names, reference[number])), run(sample)
                    before = max(tally.harm for tally in tallies.values())
                    for name, tally in tallies.items():
                        tally.add(expected[name], found[name])
                    if max(tally.harm for tally in tallies.values()) > before:
                        self.worst_sample = number
                    if self.metric:
                        expected_runs.append(copy.deepcopy(expected))  # A metric may work in place.
                        found_runs.append(found)
        except RunFailed as error:  # fp32 ran, so rounding has changed a shape or an index.
            self.failure = f"The mixed model fails where fp32 does not. {error}"
            for tally in tallies.values():
                tally.fail()
        self.nan_in_fp32 = [name for name, tally in tallies.items() if tally.fp32_has_nan]
        errors = {name: tally.result() for name, tally in tallies.items()}
        if self.metric:
            usable = found_runs and not any(error.shape_changed for error in errors.values())
            value = float(self.metric(expected_runs, found_runs)) if usable else math.inf
            errors[METRIC] = OutputError(error=math.inf if math.isnan(value) else value, metric="custom")
        return errors
