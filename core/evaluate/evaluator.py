"""Measures the error of any mixed form of one model, on one set of inputs and one device.

Anything new that an evaluation depends on must go into its key in the journal, and into tests/search/test_resume.py. If
a worker needs it, it must pickle: see `runtime/workers/payloads.py`.
"""

import contextlib
import copy
import math
import pickle
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..data.inputs import Inputs, one_sample
from ..data.shards import Shard
from ..data.token_rules import TokenRules
from ..emulate.candidate import Candidate, Outputs
from ..metrics.answers.collector import SHOWN, AnswerCollector
from ..metrics.answers.records import Answers, Generation, agreements_of
from ..metrics.bounds import KL, MASKS, METRIC
from ..metrics.figures import OutputError
from ..metrics.run_stats import RunStats
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..progress import Progress
from ..record import Record
from ..runtime import journal
from ..runtime.devices import environment_of, reference_backend
from ..runtime.devices.backend import AS_DEPLOYED, FOR_RANKING, FOR_SEARCHING, Backend, CudaSettings
from ..runtime.workers import Call, Done, pool
from ..targets import CUDA, Target
from .detailed import UserMetric, generate_texts, metric_error, sample_outputs
from .preflight import check_task_metrics, no_task_metric
from .run_setup import CandidateFailed, RunSetup


class Evaluation(Record):
    """One candidate against fp32, on every sample."""

    outputs: dict[str, OutputError]
    worst_samples: dict[str, int]  # For each output, the number of its worst sample.
    failure: str = ""  # Why the candidate failed to run. Empty if it ran.
    not_emulated: dict[str, int] = {}  # By op, the count of low fused nodes whose intermediates were not emulated.
    nan_in_fp32: tuple[str, ...] = ()  # The outputs that hold NaN even in fp32.
    reordered: bool = False  # Whether rows after a TopK or an NMS changed places.
    answers: Answers | None = None  # This and `generation` need `detailed`, or a bound on a task metric.
    generation: tuple[Generation, ...] = ()
    workers: tuple[str, ...] = ()


@dataclass
class EvaluationCount:
    evaluations: int = 0
    reused: int = 0  # How many of them were read from the journal of an earlier run.


class Evaluator:
    """Evaluates candidates against fp32.

    With `native` the real model runs on `backend`; without, `target` is emulated on the CPU.
    """

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        backend: Backend,
        target: Target = CUDA,
        *,
        native: bool | None = None,
        metric: UserMetric | None = None,
    ) -> None:
        self.model, self.inputs, self.backend, self.target, self.metric = model, inputs, backend, target, metric
        self.native = backend.computes_low if native is None else native
        self.graph: Graph = graph_of(model)
        self.names = [port.name for port in model.outputs]
        self.task_metrics: frozenset[str] = frozenset()  # Those that have a bound, such as (labels).
        self.count = EvaluationCount()  # Shared with the copies from `on_inputs` and `on_sample`.
        self.environment: dict[str, str] = pool().ask(environment_of, backend)
        full_fp32: Backend = pool().ask(reference_backend, backend)
        is_emulated = not self.native or (backend.computes_low and not full_fp32.computes_low)
        self._reference_backend = None if is_emulated else full_fp32
        self._kept: set[str] = set()  # The journal keys that this run wrote, which do not count as reused.
        self._floors: dict[str, Evaluation] = {}  # The device's own error in fp32, by the inputs' digest.

    def set_task_metrics(self, task_metrics: Iterable[str]) -> None:
        """Sets the task metrics to measure. Raises if the model cannot give one."""
        self.task_metrics = frozenset(task_metrics)
        if self.task_metrics:
            check_task_metrics(self.model, self.inputs, self.task_metrics)

    @property
    def _counted(self) -> frozenset[str]:
        """The `task_metrics` that are counted example by example. Every evaluation measures the others."""
        return self.task_metrics - {KL, MASKS}

    def on_inputs(self, inputs: Inputs, metric: UserMetric | None = None) -> "Evaluator":
        """A copy for other inputs, which measures no task metrics."""
        other = copy.copy(self)
        other.inputs, other.metric, other.task_metrics = inputs, metric, frozenset()
        return other

    def on_sample(self, number: int) -> "Evaluator":
        """A copy for one sample. Ranking many candidates needs only the sample that the plan did worst on."""
        return self.on_inputs(one_sample(self.inputs, number))

    def setup(self, *, native: bool = False, forgiving: bool = False, settings: CudaSettings = AS_DEPLOYED) -> RunSetup:
        backend = self.backend if native or self.native else None
        return RunSetup(self.model, self.target, backend, self._reference_backend, forgiving, settings)

    def evaluate(
        self,
        candidate: Candidate,
        progress: Progress,
        *,
        native: bool = False,
        forgiving: bool = False,
        plots: bool = False,
        detailed: bool = False,
    ) -> Evaluation:
        """Runs `candidate` on every sample, or takes the result from the journal.

        `native` runs the real, optimised model even if this evaluator emulates. `forgiving` reports a candidate that
        fails to load or run as broken instead of raising, so that a search can go on. `detailed` adds what users are
        shown: plot data, `answers` with examples, and `generation`.

        The journal is skipped with `detailed`, and with a user's metric, which may depend on anything.
        """
        settings = FOR_SEARCHING if forgiving and not detailed else AS_DEPLOYED
        setup = self.setup(native=native, forgiving=forgiving, settings=settings)
        candidate, key = self._prepared(setup, candidate, plots)
        is_journalled = not detailed and not self.metric
        if is_journalled and (known := self._recall(key, progress)):
            return known
        whole = Shard.of(self.inputs)
        stats = RunStats(self.model, whole, plots=plots or detailed)
        if detailed or self._counted or self.metric:
            evaluation = self._detailed(setup, candidate, whole, stats, progress, detailed)
        else:
            shards, workers = whole.parts(setup.parts), set[str]()
            calls = (Call((setup, candidate, shard, plots), shard.part_of(progress)) for shard in shards)
            with contextlib.closing(pool().stream(RunSetup.stats, calls, setup.backend)) as stream:
                for later, worker in stream:
                    stats.merge(later)
                    workers.add(worker)
                    if stats.failure:
                        break
            evaluation = self._evaluation(stats, workers)
        self._require_task_metrics(evaluation)
        return self._finished(evaluation, key if is_journalled and not stats.may_recover else None)

    def rank(self, candidates: Iterable[tuple[Candidate, Progress]]) -> Iterator[Evaluation]:
        """Yields each candidate's evaluation in order, while workers run the next ones.

        Task metrics and the user's metric are not measured, and TF32 is off. A device has some error even in fp32, as
        it sums in another order than the reference. That noise floor is subtracted in quadrature.
        """
        if self.native and self.inputs.digest not in self._floors:
            (self._floors[self.inputs.digest],) = self._ranked([(Candidate.of_model(self.model), Progress())], False)
        floor = self._floors.get(self.inputs.digest)
        for found in self._ranked(candidates, True):
            yield _less_floor(found, floor) if floor else found

    def _ranked(self, candidates: Iterable[tuple[Candidate, Progress]], forgiving: bool) -> Iterator[Evaluation]:
        plain, keys = self.on_inputs(self.inputs), deque[str]()
        setup, shard = self.setup(forgiving=forgiving, settings=FOR_RANKING), Shard.of(self.inputs)

        def calls() -> Iterator[Call | Done]:
            for candidate, progress in candidates:
                candidate, key = plain._prepared(setup, candidate, False)
                keys.append(key)
                known = self._recall(key, progress)
                yield Done(known) if known else Call((setup, candidate, shard, False), progress)

        for found, worker in pool().stream(RunSetup.stats, calls(), setup.backend):
            key = keys.popleft()
            if isinstance(found, RunStats):
                found = self._finished(self._evaluation(found, [worker]), None if found.may_recover else key)
            yield found

    def _prepared(self, setup: RunSetup, candidate: Candidate, plots: bool) -> tuple[Candidate, str]:
        """The candidate in a form that can be sent to a worker, and its evaluation's key in the journal."""
        candidate, inputs = candidate.portable(bool(setup.backend)), self.inputs
        models = self.graph.derived(_graph_key), self.model.weights_hash, candidate.model.weights_hash
        settings = setup.settings if setup.backend and setup.backend.kind in ("cuda", "tensorrt") else None
        place = self.target.name, setup.backend, setup.reference_backend, settings, self.environment
        metrics = _task_metrics_key(inputs, self.task_metrics) if self.task_metrics else b""
        fed = inputs.digest, inputs.rows, inputs.provenance, sorted(inputs.spec.kinds.items())
        return candidate, journal.key_of(candidate.data, models, place, fed, plots, metrics)

    def _recall(self, key: str, progress: Progress) -> Evaluation | None:
        if known := journal.recall(key, Evaluation):
            progress.step(0, "Taking the result of an earlier run")
            self.count.evaluations += 1
            self.count.reused += key not in self._kept
        return known

    def _finished(self, evaluation: Evaluation, key: str | None) -> Evaluation:
        self.count.evaluations += 1
        if key:
            journal.keep(key, evaluation)
            self._kept.add(key)
        return evaluation

    def _evaluation(self, stats: RunStats, workers: Iterable[str]) -> Evaluation:
        inputs, outputs = self.inputs, dict[str, OutputError]()
        is_nonsense = inputs.synthetic and inputs.noun not in ("text", "image", "clip")
        for name, output in stats.outputs.items():
            about: dict[str, object] = {"on_nonsense": is_nonsense}
            if inputs.provenance == "built-in":
                worst = inputs.origins[stats.largest_errors.get(name, inputs.first)]
                about["worst_input"] = textwrap.shorten(worst.name, 60, placeholder="…") or None
            outputs[name] = output.result().model_copy(update=about)
        return Evaluation(
            outputs=outputs,
            worst_samples=dict.fromkeys(stats.outputs, self.inputs.first) | stats.worst_samples,
            failure=stats.failure,
            not_emulated=dict(stats.not_emulated.most_common()),
            nan_in_fp32=tuple(name for name, output in stats.outputs.items() if output.fp32_has_nan),
            reordered=bool(stats.matched.moved),
            workers=tuple(sorted(filter(None, workers))),
        )

    def _detailed(
        self, setup: RunSetup, candidate: Candidate, shard: Shard, stats: RunStats, progress: Progress, detailed: bool
    ) -> Evaluation:
        """Evaluates with task metrics, examples or a user's metric. Each sample is added to `stats`."""
        collects, workers = detailed or self._counted, set[str]()
        collector = AnswerCollector(self.model, self.inputs, stats.matched, SHOWN * detailed) if collects else None
        fp32, mixed = list[Outputs](), list[Outputs]()  # All outputs, for the user's metric.
        try:
            if collector and collector.decoder and (detailed or "(text)" in self.task_metrics):
                generate_texts(setup, candidate, collector.decoder, collector, progress.part(0, 0.9), whole=detailed)
                progress = progress.part(0.9, 1)
            for given, worker in sample_outputs(setup, candidate, shard, progress):
                workers.add(worker)
                outputs, meanings = stats.add(self.model, given)
                if collector:
                    collector.add(outputs, meanings)
                if self.metric:
                    fp32.append(copy.deepcopy(given.expected))  # A metric may work in place.
                    mixed.append(copy.deepcopy(given.found) if collector else given.found)
        except CandidateFailed as error:
            stats.fail(*error.args)
        evaluation, more = self._evaluation(stats, workers), dict[str, object]()
        if collector and not stats.failure:
            more["answers"] = collector.answers(evaluation.outputs)
            more["generation"] = tuple(collector.generations.values())
        if self.metric:
            usable = fp32 and not any(output.shape_changed for output in evaluation.outputs.values())
            value = float(self.metric(fp32, mixed)) if usable else math.inf
            more["outputs"] = evaluation.outputs | {METRIC: metric_error(value)}
        return evaluation.model_copy(update=more)

    def _require_task_metrics(self, evaluation: Evaluation) -> None:
        """Raises if a task metric has a bound and the run did not give it. A broken run is not checked."""
        if not self.task_metrics or any(math.isinf(output.error) for output in evaluation.outputs.values()):
            return
        counted = evaluation.answers.agreements if evaluation.answers else ()
        found = [item.name for item in (*counted, *agreements_of(evaluation.outputs))]
        for name in sorted(self.task_metrics.difference(found)):
            raise no_task_metric(name, found)


def _graph_key(graph: Graph) -> str:
    return journal.key_of(graph.proto.SerializeToString(deterministic=True))


def _task_metrics_key(inputs: Inputs, task_metrics: frozenset[str]) -> bytes:
    """Everything besides the outputs that task metrics depend on, as part of a journal key."""
    spec, names = inputs.spec, [origin.name for origin in inputs.origins]
    rules = vars(TokenRules(inputs.processor, has_encoder=False)) if spec.generate else ()
    settings = sorted(task_metrics), spec.generate, names, inputs.processor.settings("config.json"), rules
    return ascii(settings).encode() + pickle.dumps(inputs.labels)


def _less_floor(evaluation: Evaluation, floor: Evaluation) -> Evaluation:
    """`evaluation` without the error of `floor`. Relative errors are subtracted in quadrature."""

    def less(total: float | None, own: float | None) -> float | None:
        return math.sqrt(max(total**2 - own**2, 0)) if total and own and math.isfinite(own) else total

    outputs = {}
    for name, error in evaluation.outputs.items():
        own = floor.outputs[name]
        sizes = {key: less(getattr(error, key), getattr(own, key)) for key in ("error", "worst_row")}
        figures = {key: max(value - own.figures.get(key, 0), 0) for key, value in error.figures.items()}
        outputs[name] = error.model_copy(update={**sizes, "figures": figures})
    return evaluation.model_copy(update={"outputs": outputs})
