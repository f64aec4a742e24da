"""Runs fp32 and a candidate over some samples. This is the part of an evaluation that a worker can do."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..data.decoding import RunModel
from ..data.shards import Shard
from ..diagnostics import Diagnostic, Option, without_flags
from ..emulate.candidate import Candidate, OnDevice
from ..emulate.reference import Reference, cached_reference
from ..emulate.segments.emulation import Emulation
from ..errors import DeviceError
from ..metrics.answers.generation import Decoded, GenerationRequest, decode
from ..metrics.answers.interpretation import SampleOutputs
from ..metrics.padding import Padding
from ..metrics.run_stats import RunStats
from ..model import blockwise
from ..model.model import Model, graph_of
from ..progress import Progress
from ..runtime.devices.backend import AS_DEPLOYED, FOR_REFERENCE, Backend, CudaSettings
from ..runtime.runner import OutOfMemory, RunFailed, runtime_errors, unfit_inputs
from ..runtime.workers import pool
from ..targets import CUDA, Target
from ..targets.op_table import RANDOM


class CandidateFailed(DeviceError):
    """A candidate failed to run. That is recorded as its result, and does not end the work."""

    def __init__(self, failure: str, number: int, may_recover: bool = False) -> None:
        """`number` is the sample's. `may_recover` says that the device may be at fault, so it is not cached."""
        super().__init__(failure, number, may_recover)


@dataclass(frozen=True)
class RunSetup:
    """Where the candidate and fp32 run. For a backend of None, `target` is emulated.

    The generator methods are work for `pool().stream`, so they can run on a worker.
    """

    model: Model
    target: Target
    backend: Backend | None
    reference_backend: Backend | None
    forgiving: bool = False  # Raise `CandidateFailed` also if the candidate does not load, or the device fails on it.
    settings: CudaSettings = AS_DEPLOYED  # For the candidate. The reference has its own.

    @property
    def needs_one_session(self) -> bool:
        """Whether all samples must share one session: on a device, a random op's draws depend on earlier runs."""
        return self.backend is not None and any(node.op_type in RANDOM for node in graph_of(self.model).nodes)

    @property
    def parts(self) -> int:
        """Into how many calls the samples are split."""
        return 1 if self.needs_one_session else pool().size(self.backend)

    @property
    def _reference_target(self) -> Target:
        """What the CPU's kernels round in a source that is quantised already is no error of the conversion's."""
        is_quantised = any(node.op == blockwise.PRODUCT for node in graph_of(self.model).nodes)
        return self.target if is_quantised and not self.target.computes_low else CUDA

    def _reference(self, backend: Backend | None, shard: Shard, progress: Progress) -> Reference:
        """The cached fp32 outputs, after computing those of `shard` if any is missing.

        All GPU targets share them, so where the source has low nodes, those sum in fp32.
        """
        reference = cached_reference(self.model, shard.digest, backend, self._reference_target)
        if all(one.number in reference for one in shard.samples):
            return reference
        try:
            with (
                Candidate.of_model(self.model).running(backend, self._reference_target, FOR_REFERENCE) as run,
                runtime_errors("keep the fp32 outputs"),
            ):
                results = run.over(shard.read(progress, "Running fp32"))
                reference.add((one.number, done.values) for one, done in zip(shard.samples, results))
        except RunFailed as error:
            if backend is None:
                raise unfit_inputs(error, synthetic=shard.provenance != "real") from None
            self._reference(None, shard, progress)  # If the CPU fails too, the inputs are at fault.
            raise _device_fault(backend, error) from None
        return reference

    @contextlib.contextmanager
    def _running(self, candidate: Candidate, failed_on: Callable[[], Shard]) -> Iterator[Emulation | OnDevice]:
        try:
            with candidate.running(self.backend, self.target, self.settings) as run:
                yield run
        except RunFailed as error:  # If fp32 runs, rounding has changed a shape or an index.
            failure = f"The mixed model fails where fp32 does not. {error}"
        except DeviceError as error:
            if not self.forgiving or isinstance(error, OutOfMemory):
                raise
            failure = f"The mixed model could not be run. {without_flags(error.message)}"
            raise CandidateFailed(failure, failed_on().first, may_recover=True) from None
        else:
            return
        self._require_fp32(failed_on())
        raise CandidateFailed(failure, failed_on().first)

    def pairs(self, candidate: Candidate, shard: Shard, progress: Progress) -> Iterator[SampleOutputs]:
        """Yields both models' outputs for each sample. Raises `CandidateFailed` if only the candidate fails."""
        reference, done = self._reference(self.reference_backend, shard, progress.part(0, 0.4)), 0
        with self._running(candidate, lambda: shard.only(done, done + 1)) as run:
            results = run.over(shard.read(progress.part(0.4, 1), "Running the mixed model"))
            for one, found in zip(shard.samples, results):
                expected, padding = reference[one.number], Padding(self.model, found.sample)
                yield SampleOutputs(one.number, one.rows, expected, found.values, padding, run.not_emulated)
                done += 1

    def _require_fp32(self, shard: Shard) -> None:
        """Raises if this device cannot run even fp32. The reference does not show that, as it may run elsewhere."""
        if self.backend:
            try:
                with Candidate.of_model(self.model).running(self.backend) as run:
                    run(shard.samples[0].load())
            except RunFailed as error:
                raise _device_fault(self.backend, error) from None

    def stats(self, candidate: Candidate, shard: Shard, plots: bool, progress: Progress) -> Iterator[RunStats]:
        """Yields a single `RunStats` for all of `shard`, so that a worker need not send any output back."""
        stats = RunStats(self.model, shard, plots=plots)
        try:
            for outputs in self.pairs(candidate, shard, progress):
                stats.add(self.model, outputs)
        except CandidateFailed as error:
            stats.fail(*error.args)
        yield stats

    def texts(
        self, candidate: Candidate | None, first: Shard, prompts: list[GenerationRequest], progress: Progress
    ) -> Iterator[Decoded]:
        """Yields the text that `candidate`, or else fp32, generates for each prompt.

        After a failure, fp32 is run on the sample `first`, to tell whether the inputs or the device are at fault.
        """

        def decoded(run: RunModel) -> Iterator[Decoded]:
            for at, prompt in enumerate(prompts):
                yield decode(run, prompt, progress.part(at / len(prompts), (at + 1) / len(prompts)))

        if candidate:
            with self._running(candidate, lambda: first) as run:
                yield from decoded(run)
            return
        try:
            with Candidate.of_model(self.model).running(
                self.reference_backend, self._reference_target, FOR_REFERENCE
            ) as run:
                yield from decoded(run)
        except RunFailed:
            self._reference(self.reference_backend, first, progress)
            raise


def _device_fault(backend: Backend, error: RunFailed) -> DeviceError:
    cause = "The model fails on {label} even in fp32, and runs on the CPU, so the fault is the device's. {why}"
    remedy = "Check it with `halfwise doctor`, or use {cpu} to emulate the error."
    words = {"label": backend.label, "why": str(error), "cpu": Option("device", "cpu")}
    return DeviceError(Diagnostic("device_fault", cause, remedy, **words))
