"""One piece of a model, emulated and ready to run."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx
from onnx import helper

from ...data.fit import Sample
from ...errors import DeviceError
from ...model import walk
from ...model.interfaces import with_interfaces
from ...model.types import infer_types
from ...runtime import binding
from ...runtime.runner import OutOfMemory, RunFailed, runtime_errors, seed_random_ops
from ...system import sessions
from ...targets.target import Target
from ..probes import ProbeRequest, add_probes
from ..rounding import emulate, not_emulated
from .packed import hold_quantised

InputShapes = dict[str, tuple[int, ...]]
Load = Callable[[onnx.TensorProto, bool], Any]  # As `ModelCaches.weight`, for one model's weights.


class Segment:
    """`weights` has references to those that a run must be fed. Its session holds only those of `held`."""

    def __init__(self, model: onnx.ModelProto, target: Target, threads: int, probes: ProbeRequest | None) -> None:
        opsets = {opset.domain: opset.version for opset in model.opset_import}
        types = infer_types(model.graph, opsets)
        self.output_names = [value.name for value in model.graph.output]
        self.types = {name: types[name] for name in self.output_names if name in types}
        self.not_emulated = not_emulated(model.graph, target, opsets.get("", 0), types)
        self.held = hold_quantised(model, target)
        self.weights = emulate(model, target, types)
        self.probes = add_probes(model, probes, set(self.weights)) if probes else []
        self.is_random = seed_random_ops(model)
        self._model, self._threads = model, threads
        self._needs_shapes = False
        # The input shapes declared for a session, that session, and the values that it was given.
        self._open: tuple[InputShapes, Any, dict[str, Any]] | None = None

    def close(self) -> None:
        """Frees the session. The next run makes another."""
        self._open = None

    def reseed(self) -> None:
        """Makes the next run draw the same random numbers as the first."""
        if self.is_random:
            self.close()

    def run(self, sample: Sample, cut_inputs: Mapping[str, Any], weights: Mapping[str, Any], load: Load) -> list[Any]:
        """The values of `output_names`, and then a sequence for each list of `probes`. `load` is for `held`.

        A cut hides the shapes that the runtime would have inferred, and a few ops, such as Scan, fail without them.
        They are declared only after such a failure, because each set of shapes needs its own session, and an If branch
        that is not taken may reject them.
        """
        shapes = {name: values.shape for name, values in cut_inputs.items()}
        try:
            return self._run(shapes if self._needs_shapes else {}, sample, {**weights, **cut_inputs}, load)
        except DeviceError as error:
            if self._needs_shapes or not shapes or isinstance(error, OutOfMemory):
                raise
            first = error
        try:
            results = self._run(shapes, sample, {**weights, **cut_inputs}, load)
        except DeviceError as error:  # With declared shapes a mismatch fails at load, so report the first error.
            raise (error if isinstance(error, RunFailed) else first) from None
        self._needs_shapes = True
        return results

    def _run(self, shapes: InputShapes, sample: Sample, feeds: Mapping[str, Any], load: Load) -> list[Any]:
        opened = self._open
        if opened is None or opened[0] != shapes:
            with runtime_errors("load the model"):
                held = {name: load(*one) for name, one in self.held.items()}
            opened = self._open = shapes, self._session(shapes, held), held
        with runtime_errors("run the model", RunFailed):
            return opened[1].run(None, {**feeds, **binding.feeds_for(opened[1], sample)})

    def _session(self, shapes: InputShapes, held: Mapping[str, Any]) -> Any:
        """Unoptimised, so that every node runs as it is written."""
        model, options = walk.copy_of(self._model), sessions.session_options(optimise=False)
        for value in model.graph.input:
            if value.name in shapes:
                value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name]))
        options.intra_op_num_threads = self._threads
        if held:
            options.add_external_initializers(list(held), list(held.values()))
        sessions.share_arena(options)
        with runtime_errors("load the model"):
            return sessions.new_session(with_interfaces(model).SerializeToString(), options)
