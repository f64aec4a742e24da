"""The names of an export's files: the source's, or those that transformers.js looks for."""

import json
from collections import Counter
from collections.abc import Collection
from pathlib import PurePosixPath

from ..errors import InputError
from ..plan.file.schema import Layout
from ..text import decode_json
from .contents import Folder

CONFIG = "config.json"


def _for_transformers_js(name: str) -> str:
    path = PurePosixPath(name)
    home = path.parent if path.parent.name == "onnx" else path.parent / "onnx"
    return str(home / f"{path.stem}_fp16.onnx")


def converted_names(name: str) -> tuple[str, ...]:
    """Where a component may be in a folder that was converted."""
    return tuple(dict.fromkeys((_for_transformers_js(name), f"{name.rpartition('.')[0]}_fp16.onnx", name)))


def file_names(folder: Folder, layout: Layout | None) -> dict[str, tuple[str, str]]:
    """By component: its path in the export, and the name of its external data beside it, if it comes to have any."""
    found, shared = {}, Counter(file for model in folder.components.values() for file in model.data_files)
    for name, model in folder.components.items():
        path = _for_transformers_js(name) if layout else name
        own = [file.name for file in model.data_files if shared[file] == 1 and file.parent == model.path.parent]
        keeps_name = not layout and len(own) == len(model.data_files) == 1
        found[name] = path, own[0] if keeps_name else f"{PurePosixPath(path).name}_data"
    for path, count in Counter(path for path, _ in found.values()).most_common(1):
        if count > 1:
            raise InputError(f"Two components would both become {path}. Give a folder that has only one of them.")
    return found


def config_for_transformers_js(folder: Folder, with_data: Collection[str]) -> str | None:
    """The folder's config, which now says that the files are fp16, and which of them have external data."""
    if CONFIG not in folder.copies:
        return None
    file = folder.copies[CONFIG]
    if not isinstance(config := decode_json(file.read_bytes(), str(file), "Restore it."), dict):
        raise InputError(f"{file} is not a JSON object, so it is no config. Restore it.")
    own = config.get("transformers.js_config")
    kept = {key: one for key, one in own.items() if key == "free_dimension_overrides"} if isinstance(own, dict) else {}
    data = {"use_external_data_format": {PurePosixPath(path).name: 1 for path in with_data}} if with_data else {}
    return json.dumps(config | {"transformers.js_config": kept | {"dtype": "fp16"} | data}, indent=2) + "\n"


def missing_for_transformers_js(folder: Folder) -> list[str]:
    """Warnings of files that transformers.js needs, and that the source lacks."""
    needed = [CONFIG, *["tokenizer.json"] * ("tokenizer_config.json" in folder.copies)]
    missing = [name for name in needed if name not in folder.copies]
    if folder.chain and folder.chain.encoder and not any("merged" in name for name in folder.chained):
        missing.append("decoder_model_merged.onnx")
    return [
        f"transformers.js needs {name}, which the source lacks. Export the model again with it." for name in missing
    ]
