"""Pickles a call for a worker. Models and samples are sent separately, once, and a call refers to their hash."""

import functools
import io
import itertools
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
from cachetools import LRUCache

from ...data.fit import Sample
from ...data.shards import SampleLoader
from ...errors import DeviceError
from ...model.graph import Graph
from ...model.model import Model, graph_of
from ...model.weights import ByteRange, Weights
from ...system.cache import cache_folder
from ...system.paths import stamp
from ...targets import Target, find_target

Content = Callable[[], Iterable[bytes]]
_ROOT = __name__.removesuffix(".runtime.workers.payloads")  # `core` or `halfwise.core`.
# A worker's open models, each with the `stamp` of its weights file. Blaming a converted file needs three.
_models: LRUCache[str, tuple[object, Model]] = LRUCache(3)
_received_folder: Path | None = None


class MissingPayload(DeviceError):
    """A worker no longer has something that it was sent."""


class Payload(NamedTuple):
    data: bytes
    needs: dict[str, Content]  # By key, what the worker must have received.


def received(key: str = "") -> Path:
    """The path of a worker's copy of `key`, or the folder of all copies. A copy's folder is touched on each use."""
    folder = _received_folder or cache_folder() / "received"
    return folder / key / "data" if key else folder


def receive_into(folder: Path) -> None:
    """Stores copies in `folder` instead of the cache, for a worker that ends with the command."""
    global _received_folder
    _received_folder = folder


def pack(value: Any, *, same_disk: bool = False) -> Payload:
    """With `same_disk`, the worker reads weights from the model's own files."""
    packer = _Packer(stream := io.BytesIO(), same_disk)
    packer.dump(value)
    return Payload(stream.getvalue(), packer.needs)


def unpack(data: bytes) -> Any:
    return _Unpacker(io.BytesIO(data)).load()


def _pickled_graph(graph: Graph, weights_hash: str, same_disk: bool) -> tuple[str, bytes]:
    """The hash and the pickle of a graph with the locations of its weights."""
    weights = graph.weights
    places = weights if same_disk else [(source.length, source.data_type) for source in weights.sources]
    data = pack((graph.proto, weights_hash, places)).data
    return xxhash.xxh3_128_hexdigest(data), data


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, same_disk: bool) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.needs: dict[str, Content] = {}
        self._same_disk = same_disk

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if isinstance(value, Target):
            return "target", value.name
        if isinstance(value, SampleLoader):
            key = value.inputs.digests[value.number].hex()
            self.needs[key] = lambda: [pickle.dumps(value(), pickle.HIGHEST_PROTOCOL)]
            return "sample", key
        if isinstance(value, Model):
            graph = graph_of(value)
            key, data = graph.derived(_pickled_graph, value.weights_hash, self._same_disk)
            self.needs[key] = lambda: [data]
            if not self._same_disk:
                self.needs[f"{key}-weights"] = functools.partial(_all_weights, graph.weights)
            return "model", key
        return None


def _all_weights(weights: Weights) -> Iterable[bytes]:
    return (block.tobytes() for source in weights.sources for block in weights.read(source))


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """The other process may know this package by its other name."""
        package, dot, rest = module.removeprefix("halfwise.").partition(".")
        return super().find_class(_ROOT + dot + rest if package == "core" else module, name)

    def persistent_load(self, named: tuple[str, str]) -> Any:
        kind, key = named
        if kind == "target":
            return find_target(key)
        if kind == "sample":
            return functools.partial(_sample, _touched(key))
        copy = stamp(received(f"{key}-weights"))
        if key not in _models or _models[key][0] != copy:  # It may have been deleted, and sent again.
            _models[key] = copy, _model(key)
        if copy:
            _touched(f"{key}-weights")
        return _models[key][1]


def _touched(key: str) -> Path:
    file = received(key)
    if not file.is_file():
        raise MissingPayload(
            f"A worker cannot keep its copy of the model and the inputs in {received()}. Free some space there."
        )
    file.parent.touch()
    return file


def _sample(file: Path) -> Sample:
    return pickle.loads(file.read_bytes())


def _model(key: str) -> Model:
    file = _touched(key)
    proto, weights_hash, weights = unpack(file.read_bytes())
    if not isinstance(weights, Weights):
        places, weights, data = weights, Weights(), _touched(f"{key}-weights")
        for offset, (length, data_type) in zip(itertools.accumulate((size for size, _ in places), initial=0), places):
            weights.add(ByteRange(data, offset, length, data_type))
    model = Model(file, Graph(proto, weights), (), {})
    if model.weights_hash != weights_hash:
        received(f"{key}-weights").unlink(missing_ok=True)
        raise MissingPayload(f"A worker's copy of the weights in {received()} is damaged. Check its disk.")
    return model
