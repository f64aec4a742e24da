"""The file formats that inputs come in. Nothing here ever loads a pickle."""

import base64
import contextlib
import functools
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...errors import InputError
from ...text import decode_json
from .fit import MAX_SAMPLE_BYTES, Sample

MAX_SAMPLES = 100_000
_FORMS = "Give an .npz keyed by input name, an .npy, Polygraphy's JSON, test_data_set folders, or a folder of these."
Found = list[tuple[str, Callable[[], Sample]]]  # Each sample's label and its reader.


def find_samples(path: Path, names: list[str]) -> Found:
    if not path.exists():
        raise InputError(f"The inputs {path} do not exist. Check the path.")
    with _reading(path):
        found = _in_folder(path, names) if path.is_dir() else _in_file(path)
    if not found:
        raise InputError(f"There is no sample in {path}. {_FORMS}")
    if len(found) > MAX_SAMPLES:
        raise InputError(f"{path} holds {len(found):,} samples, and the limit is {MAX_SAMPLES:,}. Use fewer.")
    return found


def _natural(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _in_folder(folder: Path, names: list[str]) -> Found:
    entries = sorted((entry for entry in folder.iterdir() if not entry.name.startswith((".", "__"))), key=_natural)

    def having(suffix: str) -> list[Path]:
        return [entry for entry in entries if entry.suffix.lower() == suffix and entry.is_file()]

    if tensors := [entry for entry in having(".pb") if entry.name.startswith("input_")]:
        return [(str(folder), functools.partial(_test_data, tensors))]
    if sets := [entry for entry in entries if entry.is_dir() and entry.name.startswith("test_data_set")]:
        return [found for entry in sets for found in _in_folder(entry, names)]
    arrays = having(".npy")
    if not having(".npz") and len(names) > 1 and {entry.stem for entry in arrays} & set(names):
        return [(str(folder), lambda: {entry.stem: _numpy(entry)["arr_0"] for entry in arrays})]
    return [found for entry in having(".npz") + arrays or having(".json") for found in _in_file(entry)]


def _in_file(path: Path) -> Found:
    if path.stat().st_size > MAX_SAMPLE_BYTES:
        raise _too_large(path)
    if path.suffix.lower() == ".json":
        return _polygraphy(path)
    if path.suffix.lower() == ".pb":
        return [(str(path), functools.partial(_test_data, [path]))]
    return [(str(path), functools.partial(_numpy, path))]


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} holds more than {MAX_SAMPLE_BYTES >> 30} GB, the limit for a sample. Use a smaller batch."
    )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use a smaller batch.") from None
    except OSError as error:
        raise InputError(f"Cannot read the inputs {path}: {error.strerror or error}. Check the file.") from None
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error, DecodeError) as error:
        if "pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, and Halfwise never loads pickles. "
                "Save plain arrays: numpy.savez(path, **{input name: array})."
            ) from None
        raise InputError(f"The inputs {path} are damaged or cut short ({error}). Save them again.") from None


def _numpy(path: Path) -> Sample:
    with _reading(path), path.open("rb") as stream:
        head = stream.read(24)
        if head.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the data itself. Run `git lfs pull`.")
        if not head.startswith((b"PK", b"\x93NUMPY", b"\x80")):
            raise InputError(f"{path} is {'not in a format that Halfwise reads' if head else 'empty'}. {_FORMS}")
        stream.seek(0)
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        members = loaded.zip.infolist()
        if any(member.filename.endswith(".pkl") for member in members):
            raise ValueError("a PyTorch pickle")
        if sum(member.file_size for member in members) > MAX_SAMPLE_BYTES:
            raise _too_large(path)
        return {name: loaded[name] for name in loaded.files if not name.startswith("__MACOSX")}


def _test_data(files: list[Path]) -> Sample:
    sample = {}
    for position, file in enumerate(files):
        with _reading(file):
            tensor = onnx.TensorProto.FromString(file.read_bytes())
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("the tensor's data is in another file")
            sample[tensor.name or f"arr_{position}"] = onnx.numpy_helper.to_array(tensor)
    return sample


def _polygraphy(path: Path) -> Found:
    """A list of samples, each of name → base64 `.npy`. Plain nested lists are taken too."""
    data = decode_json(path.read_bytes(), f"The inputs file {path}", "Save it again.")
    samples = data if isinstance(data, list) else [data]
    if not all(isinstance(sample, dict) for sample in samples):
        raise InputError(f"{path} is not a list of samples keyed by input name. {_FORMS}")

    def array(name: str, value: Any) -> np.ndarray:
        value = value.get("array", value) if isinstance(value, dict) else value
        if isinstance(value, str):
            return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
        values = np.asarray(value)
        if values.dtype == object:
            raise InputError(f"'{name}' in {path} is not an array. {_FORMS}")
        return values

    def read(sample: dict[str, Any]) -> Sample:
        with _reading(path):
            return {name: array(name, value) for name, value in sample.items()}

    return [(f"{path}, sample {at + 1}", functools.partial(read, sample)) for at, sample in enumerate(samples)]
