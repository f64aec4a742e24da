"""Writes a model to a real file to run it on a device, and turns the runtime's errors into Halfwise's."""

import contextlib
import re
import zlib
from collections.abc import Iterator
from typing import Any

import onnx
import xxhash

from ..data.fit import Sample
from ..diagnostics import Diagnostic, Option
from ..errors import DeviceError, HalfwiseError, InputError
from ..model import walk
from ..model.save import write_external
from ..model.weights import Weights
from ..system import sessions
from ..system.scratch import Scratch, writing_scratch
from ..targets.op_table import RANDOM
from .devices.backend import AS_DEPLOYED, Backend, CudaSettings

_GPU_FAULT = re.compile(
    r"CUDA (failure|error)|\b(cuDNN|CUDNN|cuBLAS|CUBLAS)[ _]|libcudnn|cudnn64"
    r"|TensorRT ?(RTX )?EP|WebGPU (device|validation)"
)


class OutOfMemory(DeviceError):
    """On the device or on the host. `shortage.remedies` adds advice that fits the model and the sample."""

    doing = "run the model"


class RunFailed(DeviceError):
    """A model that loaded then failed on a sample."""

    detail = ""  # The runtime's whole message.


def unfit_inputs(error: RunFailed, *, synthetic: bool) -> InputError:
    remedy = (
        "Give real ones with {inputs}, or set {shapes} and {ranges}." if synthetic else "Check their shapes and values."
    )
    cause = "The fp32 model fails on these made-up inputs." if synthetic else "The fp32 model fails on these inputs."
    options = {name: Option(name) for name in ("inputs", "shapes", "ranges")}
    return InputError(Diagnostic("unfit_inputs", cause + " {why}", remedy, why=str(error), **options))


@contextlib.contextmanager
def runtime_errors(doing: str, kind: type[DeviceError] = DeviceError) -> Iterator[None]:
    try:
        yield
    except HalfwiseError:
        raise
    except Exception as error:  # The runtime's errors share no base class.
        if sessions.out_of_memory(error):
            shortage = OutOfMemory(f"Out of memory while trying to {doing}. Free some, or use a machine with more.")
            shortage.doing = doing
            raise shortage from None
        cause = f"onnxruntime could not {doing}: {sessions.brief(error)}."
        if _GPU_FAULT.search(str(error)):  # Not the fault of the inputs or of the plan.
            raise DeviceError(f"{cause} Check the GPU with `halfwise doctor`.") from None
        if kind is RunFailed:
            failure = RunFailed(cause)
            failure.detail = str(error)
            raise failure from None
        code = "cannot_load" if doing == "load the model" else "runtime_failed"
        raise kind(Diagnostic(code, "{why}", "Check that the model runs in onnxruntime here.", why=cause)) from None


def seed_random_ops(model: onnx.ModelProto) -> bool:
    """Gives each random op a fixed seed, so that new sessions draw the same numbers. True if there are any."""
    nodes = [node for graph in walk.graphs(model.graph) for node in graph.node if node.op_type in RANDOM]
    for node in nodes:
        if walk.attribute(node, "seed") is None:
            walk.set_attribute(node, "seed", float(zlib.crc32(node.name.encode()) % 1_000_003))
    return bool(nodes)


class Deployed:
    """A model written to a scratch folder as an export would be, to be opened as its user will open it."""

    def __init__(self, model: onnx.ModelProto, weights: Weights, weights_hash: str, only: Sample | None = None) -> None:
        """With `only`, the input shapes are fixed to those of that sample."""
        model = walk.copy_of(model)
        for value in model.graph.input:
            if only and value.name in only:
                for dim, length in zip(value.type.tensor_type.shape.dim, only[value.name].shape):
                    dim.dim_value = length
        model.ir_version = max(model.ir_version, 4)
        seed_random_ops(model)
        self.key = xxhash.xxh3_128_hexdigest(model.SerializeToString(deterministic=True) + weights_hash.encode())
        self.proto, self._folder = walk.copy_of(model), Scratch()  # Writing changes `model`.
        self.path = self._folder.path / "model.onnx"
        try:
            with writing_scratch(), self.path.open("wb") as stream, self.path.with_name("weights").open("wb") as data:
                write_external(model, weights, stream, lambda _: None, data, "weights")
        except DeviceError:
            self._folder.remove()
            raise

    def __enter__(self) -> "Deployed":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.remove()

    def open(self, backend: Backend, settings: CudaSettings = AS_DEPLOYED, *, threads: int = 0) -> Any:
        """With `threads=0` the runtime chooses their number."""
        options = sessions.session_options(optimise=True)
        options.intra_op_num_threads = threads
        # One session's idle threads would otherwise spin while the other is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with runtime_errors(f"load the model on {backend.label}"):
            return backend.open(str(self.path), options, settings, engine_key=self.key)
