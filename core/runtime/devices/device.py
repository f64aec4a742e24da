"""A device as users see it listed."""

from ...record import Record


class Device(Record):
    """One place to run, and whether a real session ran there and obeyed its model's types."""

    name: str  # What `device=` takes: cpu, cuda, cuda:1, tensorrt, tensorrt:1, webgpu.
    label: str  # For people: the GPU's model and the provider.
    works: bool
    problem: str | None = None  # Why it does not work, and the command that fixes it.
    driver: str | None = None
    software: bool = False  # A WebGPU adapter that runs on the CPU: real error, and no GPU latency.
