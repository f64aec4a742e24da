"""What timing and profiling return."""

from collections.abc import Sequence
from typing import Literal

from ..record import Record


def _place(device: str) -> str:
    return "the CPU" if device == "CPU" else device


def of_workers(names: Sequence[str]) -> str:
    """The words to add to a device's name, such as " of workers a, b"."""
    if len(names) > 3:
        return f" of {len(names)} workers"
    return f" of worker{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""


class Timing(Record):
    """Milliseconds per run, with inputs and outputs bound on the device."""

    median: float
    p90: float
    p99: float
    end_to_end: float  # The median with copies from and to the host.
    samples: tuple[float, ...]  # At most 500, evenly spread.


class Latency(Record):
    """Measured times of both models. On the CPU they say nothing about a GPU."""

    device: str  # For people: a named GPU, a software adapter, or "CPU".
    on_gpu: bool
    fp32: Timing
    mixed: Timing
    speedup: float
    interval: tuple[float, float]  # 95% confidence.
    verdict: Literal["faster", "slower", "no difference"]
    alternated: bool  # False where the two did not fit together and ran one after the other.
    on_target: bool = False  # The plan is made for this CPU, so its times are the ones that count.
    worker: str = ""  # The worker that timed both models. Empty without workers.
    # For a model with a KV cache, the same on a decode step. The other fields are then of a prefill.
    decode: "Latency | None" = None

    @property
    def steps(self) -> dict[str, "Latency"]:
        """Each sample's times, by what it is called. That is empty where only one was timed."""
        return {"prefill": self, "decode step": self.decode} if self.decode else {"": self}

    @property
    def place(self) -> str:
        """The device as a sentence names it after "on"."""
        return _place(self.device) + of_workers([self.worker] if self.worker else [])


class KernelTime(Record):
    """One kernel as the runtime ran it, after its own fusions."""

    name: str
    op_type: str
    # The node that does most of its work. None for an inserted Cast, a change of layout or a TensorRT engine.
    node_id: str | None
    provider: str
    ms: float  # Per run.


class ModelProfile(Record):
    kernels: tuple[KernelTime, ...]  # The slowest first.
    by_op: dict[str, float]
    by_node: dict[str, float]
    cast_share: float


class Deviation(Record):
    """A node that the runtime did not run as planned."""

    node_id: str
    op_type: str
    kind: Literal["provider", "type"]
    planned: str
    actual: str


class Profile(Record):
    """From onnxruntime's profiler, which slows a run: read shares here, and latency from `Latency`."""

    device: str
    on_gpu: bool
    fp32: ModelProfile
    mixed: ModelProfile
    deviations: tuple[Deviation, ...]

    @property
    def place(self) -> str:
        """The device as a sentence names it after "on"."""
        return _place(self.device)
