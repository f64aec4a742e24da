"""Reads a model file, leaving its large weights on disk, or says why it is not a model."""

import codecs
import math
import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ..diagnostics import Diagnostic
from ..errors import InputError
from ..system.hub import snapshot_of
from ..system.paths import StrPath, as_path, real
from . import limits, walk, wire
from .elements import numpy_type
from .weights import ByteRange, Weights

_EXPORT = "Export the model to ONNX first (torch.onnx.export, or optimum-cli export onnx)."
_LFS = b"version https://git-lfs"
_FETCH = "is a Git LFS pointer, not the data itself. Run `git lfs pull`, or download the file."
# How the files that are mistaken for a model begin, and what to say of each.
_OTHER_FORMATS = {
    rb"\Z": "is empty. Download or export the model again.",
    _LFS: _FETCH,
    rb"PK\x03\x04|\x80[\x02-\x05]": f"is a zip archive or a pickle, such as a PyTorch checkpoint, not ONNX. {_EXPORT}",
    rb".{5}\0\0\0\{": f"is a safetensors file: weights with no graph. {_EXPORT}",
    rb"(?i)\s*<(!doctype|html)": "is a web page, not a model. Download the raw file, not the page that shows it.",
    rb".{4}ORTM": "is in onnxruntime's ORT format, which is already optimised and cannot be converted. "
    "Give the .onnx file that it was made from.",
    rb"GGUF": f"is a GGUF file. {_EXPORT}",
    rb".{4}TFL3": f"is a TensorFlow Lite file. {_EXPORT}",
}
# How each of onnx's text formats begins, keyed by its `format` argument to `onnx.load`.
_TEXT_FORMATS = {
    "onnxtxt": ("ONNX's textual syntax", rb"<\s*(ir_version|opset_import|producer_name)\s*:"),
    "textproto": ("protobuf's text format", rb"(ir_version|producer_name|opset_import|graph)\s*[:{]"),
    "json": ("JSON", rb'\{\s*"(ir_?version|producer_?name|opset_?import|graph)"'),
}


def read_proto(path: Path) -> tuple[onnx.ModelProto, Weights]:
    """The model, with references in place of its large inline tensors."""
    weights = Weights()
    if path.is_dir():
        found = ", ".join(sorted(file.name for file in path.glob("*.onnx"))[:5])
        raise InputError(f"{path} is a folder. Name the .onnx file" + (f" in it: {found}." if found else "."))
    try:
        with path.open("rb") as stream:
            _refuse_other_formats(path, stream.read(256))
            data = wire.strip(stream, path.stat().st_size, lambda *place: weights.add(ByteRange(path, *place)))
        proto = onnx.ModelProto.FromString(data)
    except FileNotFoundError:
        raise InputError(f"The model {path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the model {path}: {error.strerror}. Check the path and its permissions."
        ) from None
    except (ValueError, DecodeError) as error:
        if "MaxDepth" in str(error):
            raise limits.too_deep() from None
        cause = error if isinstance(error, ValueError) else "protobuf cannot parse it"
        raise InputError(
            f"{path} is cut short, damaged or not an ONNX model: {cause}. Download or export it again."
        ) from None
    if not proto.graph.output or not proto.opset_import:
        missing = "no graph with outputs" if not proto.graph.output else "no opset"
        raise InputError(f"{path} is cut short or not an ONNX model: it has {missing}. Download or export it again.")
    return proto, weights


def _refuse_other_formats(path: Path, head: bytes) -> None:
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, head, re.DOTALL):
            raise InputError(f"{path} {what}")
    text = re.sub(rb"(?m)^#.*", b"", head.removeprefix(codecs.BOM_UTF8)).lstrip()
    for form, (name, start) in _TEXT_FORMATS.items():
        if re.match(start, text, re.IGNORECASE):
            raise InputError(
                f"{path} is a model written as text, in {name}, and Halfwise reads the binary format. "
                f'Save it as that: onnx.save(onnx.load(PATH, format="{form}"), "model.onnx").'
            )


def data_locations(path: StrPath) -> set[str]:
    """The external data files that the model at `path` names, relative to its folder. They need not exist."""
    proto = read_proto(as_path(path))[0]
    graphs = [proto.graph, *(onnx.GraphProto(node=function.node) for function in proto.functions)]
    tensors = [tensor for graph in graphs for _, tensor in walk.tensors(graph) if wire.key_of(tensor) is None]
    named = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return {name.replace("\\", "/") for name in named if isinstance(name, str) and "\0" not in name}


def link_weights(proto: onnx.ModelProto, weights: Weights, path: Path) -> tuple[Path, ...]:
    """Check every tensor's data, and make the external ones references too. Returns the external files."""
    files: dict[str, Path] = {}
    inline_count = len(weights.sources)
    for name, tensor in walk.tensors(proto.graph):
        key = wire.key_of(tensor)
        if tensor.data_location == TensorProto.EXTERNAL and (key is None or key >= inline_count):
            key = weights.add(_external_source(name, tensor, path, files))
        # As in onnxruntime, external data takes precedence over `raw_data`, and that over the typed fields.
        outranked = wire.DATA_FIELDS[1:] if tensor.HasField("raw_data") else ()
        for field in outranked if key is None else wire.DATA_FIELDS:
            tensor.ClearField(field)
        if key is not None:
            wire.refer(tensor, key)  # This also drops any entry of the file's that would pass for a recipe.
            weights.sources[key].data_type = tensor.data_type
        if tensor.data_type == TensorProto.FLOAT:
            held = len(tensor.raw_data) or 4 * len(tensor.float_data) if key is None else weights.sources[key].length
            if held != 4 * math.prod(tensor.dims):
                raise InputError(
                    f"The tensor '{name}' in {path} has {held:,} bytes, which does not fit its shape "
                    f"{list(tensor.dims)}. Download or export the model again."
                )
        if key is not None and weights.sources[key].length <= wire.INLINE_BYTES:
            weights.embed(tensor)
    return tuple(dict.fromkeys(files.values()))


def _external_source(name: str, tensor: TensorProto, model: Path, files: dict[str, Path]) -> ByteRange:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if location not in files:
        files[location] = _data_file(location, model)
    file = files[location]
    offset, length = entries.get("offset", "0"), entries.get("length")
    if not offset.isdecimal() or not (length is None or length.isdecimal()):
        raise InputError(f"The tensor '{name}' has a bad offset or length in {file}. Export the model again.")
    size = file.stat().st_size
    if length is None:  # Take what the shape needs, up to the end of the file.
        needed = math.prod(tensor.dims) * numpy_type(tensor.data_type).itemsize
        length = str(min(needed, max(size - int(offset), 0)))
    if int(offset) + int(length) > size:
        with file.open("rb") as stream:
            if stream.read(len(_LFS)) == _LFS:
                raise InputError(f"The external data file {file} {_FETCH}")
        raise InputError(
            f"The external data file {file} is cut short: it has {size:,} bytes, and the tensor '{name}' "
            f"ends at byte {int(offset) + int(length):,}. Download or copy it again."
        )
    return ByteRange(file, int(offset), int(length))


def _data_file(location: str, model: Path) -> Path:
    file = model.parent / location.replace("\\", "/")
    homes = [real(model.parent), real(model).parent]
    snapshot = snapshot_of(homes[0] / model.name)
    if snapshot and "\0" not in location and real(file.parent).is_relative_to(homes[0]):
        homes += map(real, snapshot.stores)  # In Hugging Face's cache, each file is a link to a blob.
    if "\0" in location or Path(location).is_absolute() or not any(map(real(file).is_relative_to, homes)):
        raise InputError(
            f"{model} keeps its weights in '{location}', outside the model's folder, and Halfwise does not read "
            "there. Save the model again with its external data beside it."
        )
    if not as_path(file).is_file():
        cause, remedy = "The model's external data file {file} is missing.", "Copy it next to {model}."
        raise InputError(Diagnostic("missing_data", cause, remedy, file=str(file), model=model.name))
    return file
