"""A model to measure, and the two ways to run it: emulated, or as a real file on a device."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx

from ..data.fit import Sample
from ..model import walk
from ..model.model import Model, graph_of
from ..plan.casts.assignment import Assignment
from ..plan.plan import Plan, assignment_of, rules_of
from ..rewrite.export import build
from ..rewrite.mix import mix
from ..runtime import binding
from ..runtime.devices.backend import AS_DEPLOYED, Backend, CudaSettings
from ..runtime.limits import limits
from ..runtime.runner import Deployed, RunFailed, runtime_errors
from ..runtime.shortage import remedies, require_room
from ..targets import CUDA, Target
from .segments.emulation import Emulation, SampleState

Outputs = dict[str, Any]


class OnDevice:
    """A session with the interface of an `Emulation`."""

    def __init__(self, session: Any) -> None:
        self.session, self.providers = session, session.get_providers()
        self.not_emulated: Counter[str] = Counter()
        self.sample: Sample = {}

    def __call__(self, sample: Sample) -> Outputs:
        self.sample = sample
        with runtime_errors("run the model", RunFailed):
            outputs = binding.run(self.session, binding.feeds_for(self.session, sample))
        return {port.name: value for port, value in zip(self.session.get_outputs(), outputs)}

    def over(self, samples: Iterable[tuple[Sample, bytes]]) -> Iterator[SampleState]:
        return (SampleState(sample, values=self(sample)) for sample, _ in samples)

    def close(self) -> None:
        """Frees the device before the next model loads."""
        del self.session


def _parsed(data: bytes, _: bool) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(data)


@dataclass(frozen=True)
class Candidate:
    """`proto(for_device)` builds a fresh copy of the graph, whose weights are references into `model`'s files."""

    proto: Callable[[bool], onnx.ModelProto]
    model: Model
    data: bytes = b""  # The serialised graph, if it is `portable`.

    @classmethod
    def of_model(cls, model: Model) -> "Candidate":
        return cls(lambda _: walk.copy_of(graph_of(model).proto), model)

    @classmethod
    def of_plan(cls, plan: Plan, low: Collection[int] | None = None, *, alone: bool = False) -> "Candidate":
        """`low` and `alone` are as in `assignment_of`."""
        return cls.of_assignment(plan, assignment_of(plan, low, alone=alone))

    @classmethod
    def of_nodes(cls, plan: Plan, nodes: Collection[int]) -> "Candidate":
        """With these nodes' compute types and integer weights as the plan has them, and all else in fp32."""
        own = assignment_of(plan)
        alone = assignment_of(plan, own.low_nodes.intersection(nodes), alone=True)
        return cls.of_assignment(
            plan, alone.with_integers({at: own.integers[at] for at in nodes if at in own.integers})
        )

    @classmethod
    def of_assignment(cls, plan: Plan, assignment: Assignment) -> "Candidate":
        rules = rules_of(plan)
        return cls(lambda for_device: (build if for_device else mix)(rules, assignment).proto, plan.model)

    def portable(self, for_device: bool) -> "Candidate":
        """With its graph built and serialised. Unlike other candidates, this one can be pickled for a worker."""
        data = self.proto(for_device).SerializeToString(deterministic=True)
        return Candidate(functools.partial(_parsed, data), self.model, data)

    def deploy(self, only: Sample | None = None) -> Deployed:
        return Deployed(self.proto(True), graph_of(self.model).weights, self.model.weights_hash, only)

    def deploy_for_timing(self, sample: Sample, backend: Backend) -> Deployed:
        """Fixes the input shapes for TensorRT, which tunes an engine for them, so that both models get the same."""
        return self.deploy(sample if backend.builds_engines else None)

    @contextlib.contextmanager
    def running(
        self, backend: Backend | None = None, target: Target = CUDA, settings: CudaSettings = AS_DEPLOYED
    ) -> Iterator[Emulation | OnDevice]:
        """Gives a callable that runs the model on `backend`, or without one, emulates `target`."""
        run: Emulation | OnDevice | None = None
        with remedies(self.model, backend, lambda: run.sample if run else {}), contextlib.ExitStack() as stack:
            if backend:
                require_room(self.model, backend)
                file = stack.enter_context(self.deploy())
                run = OnDevice(file.open(backend, settings, threads=limits().threads))
                stack.callback(run.close)
            else:
                run = Emulation(self.model, self.proto(False), target)
            yield run
