"""The file formats that inputs come in. Nothing here ever loads a pickle."""

import base64
import contextlib
import functools
import io
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import HalfwiseError, InputError
from ..text import decode_json
from .fit import MAX_SAMPLE_BYTES, Sample

FORMS = (
    "Give an .npz keyed by input name, an .npy, Polygraphy's JSON, test_data_set folders, text (.txt, .jsonl, .csv), "
    "images, audio, or a folder of these."
)
_NPY_IN_BASE64 = "k05VTVBZ"


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path} holds more than {MAX_SAMPLE_BYTES >> 30} GB, the limit for a sample. Use a smaller batch."
    )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use a smaller batch.") from None
    except OSError as error:
        raise InputError(f"Cannot read the inputs {path}: {error.strerror or error}. Check the file.") from None
    except HalfwiseError:
        raise
    except RuntimeError as error:  # What zipfile raises for a password, or for a compression that it lacks.
        raise InputError(f"Cannot unpack the inputs {path}: {error}. Save them with numpy.savez.") from None
    except Exception as error:  # On damaged bytes, the parsers of numpy, zip and protobuf raise errors of any kind.
        if "pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, and Halfwise never loads pickles. "
                "Save plain arrays: numpy.savez(path, **{input name: array})."
            ) from None
        raise InputError(f"The inputs {path} are damaged or cut short ({error}). Save them again.") from None


def read_numpy(path: Path) -> Sample:
    with reading(path), path.open("rb") as stream:
        head = stream.read(24)
        if head.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the data itself. Run `git lfs pull`.")
        if not head.startswith((b"PK", b"\x93NUMPY", b"\x80")):
            raise InputError(f"{path} is {'not in a format that Halfwise reads' if head else 'empty'}. {FORMS}")
        stream.seek(0)
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        members = loaded.zip.infolist()
        if any(member.filename.endswith(".pkl") for member in members):
            raise ValueError("a PyTorch pickle")
        if sum(member.file_size for member in members) > MAX_SAMPLE_BYTES:
            raise too_large(path)
        return {name: np.asarray(loaded[name]) for name in loaded.files if not name.startswith("__MACOSX")}


def read_tensors(*files: Path) -> Sample:
    sample = {}
    for position, file in enumerate(files):
        with reading(file):
            tensor = onnx.TensorProto.FromString(file.read_bytes())
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("the tensor's data is in another file")
            sample[tensor.name or f"arr_{position}"] = onnx.numpy_helper.to_array(tensor)
    return sample


def read_json(path: Path, inputs: Collection[str]) -> list[Callable[[], Sample]]:
    """A list of samples, each of name → base64 `.npy`, as Polygraphy writes it. Plain nested lists are taken too."""
    data = decode_json(path.read_bytes(), f"The inputs file {path}", "Save it again.")
    samples = data if isinstance(data, list) else [data]
    if not all(isinstance(sample, dict) for sample in samples):
        raise InputError(f"{path} is not a list of samples keyed by input name. {FORMS}")

    def array(name: str, value: Any) -> np.ndarray:
        value = value.get("array", value) if isinstance(value, dict) else value
        if isinstance(value, str) and value.startswith(_NPY_IN_BASE64):
            return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
        try:
            values = np.asarray(value)
        except ValueError:  # Rows of different lengths.
            values = np.asarray(None)
        if values.dtype == object and name in inputs:
            raise InputError(f"'{name}' in {path} is not an array with rows of one length. {FORMS}")
        return values

    def read(sample: dict[str, Any]) -> Sample:
        with reading(path):
            return {name: array(name, value) for name, value in sample.items()}

    return [functools.partial(read, sample) for sample in samples]
