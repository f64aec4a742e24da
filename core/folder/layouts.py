"""The names of an export's files: the source's, or those that transformers.js looks for."""

import json
from collections import Counter
from collections.abc import Collection
from pathlib import PurePosixPath

from ..errors import InputError
from ..text import decode_json
from .contents import Folder

CONFIG = "config.json"
_VARIANTS = ("fp16", "q4f16", "q4", "int8")  # transformers.js's `dtype`, which also ends its file names.


def variant_of(narrowest: str, computes_low: bool) -> str:
    """transformers.js has no name for int8 weights with fp16 compute, and loads those as int8 too."""
    return {"int4": "q4f16" if computes_low else "q4", "int8": "int8"}.get(narrowest, "fp16")


def _for_transformers_js(name: str, variant: str) -> str:
    path = PurePosixPath(name)
    home = path.parent if path.parent.name == "onnx" else path.parent / "onnx"
    return str(home / f"{path.stem}_{variant}.onnx")


def converted_names(name: str) -> tuple[str, ...]:
    """Where a component may be in a folder that was converted."""
    stem = name.rpartition(".")[0]
    names = (one for variant in _VARIANTS for one in (_for_transformers_js(name, variant), f"{stem}_{variant}.onnx"))
    return tuple(dict.fromkeys((*names, name)))


def file_names(folder: Folder, variant: str | None) -> dict[str, tuple[str, str]]:
    """By component: its path in the export, and the name of its external data beside it, if it comes to have any."""
    found, shared = {}, Counter(file for model in folder.components.values() for file in model.data_files)
    for name, model in folder.components.items():
        path = _for_transformers_js(name, variant) if variant else name
        own = [file.name for file in model.data_files if shared[file] == 1 and file.parent == model.path.parent]
        keeps_name = not variant and len(own) == len(model.data_files) == 1
        found[name] = path, own[0] if keeps_name else f"{PurePosixPath(path).name}_data"
    for path, count in Counter(path for path, _ in found.values()).most_common(1):
        if count > 1:
            raise InputError(f"Two components would both become {path}. Give a folder that has only one of them.")
    return found


def config_for_transformers_js(folder: Folder, variant: str, with_data: Collection[str]) -> str | None:
    """The folder's config, which now names the files' variant, and which of them have external data."""
    if CONFIG not in folder.copies:
        return None
    file = folder.copies[CONFIG]
    if not isinstance(config := decode_json(file.read_bytes(), str(file), "Restore it."), dict):
        raise InputError(f"{file} is not a JSON object, so it is no config. Restore it.")
    own = config.get("transformers.js_config")
    kept = {key: one for key, one in own.items() if key == "free_dimension_overrides"} if isinstance(own, dict) else {}
    data = {"use_external_data_format": {PurePosixPath(path).name: 1 for path in with_data}} if with_data else {}
    return json.dumps(config | {"transformers.js_config": kept | {"dtype": variant} | data}, indent=2) + "\n"


def missing_for_transformers_js(folder: Folder) -> list[str]:
    """Warnings of files that transformers.js needs, and that the source lacks."""
    needed = [CONFIG, *["tokenizer.json"] * ("tokenizer_config.json" in folder.copies)]
    missing = [name for name in needed if name not in folder.copies]
    if folder.chain and folder.chain.encoder and not any("merged" in name for name in folder.chained):
        missing.append("decoder_model_merged.onnx")
    return [
        f"transformers.js needs {name}, which the source lacks. Export the model again with it." for name in missing
    ]
