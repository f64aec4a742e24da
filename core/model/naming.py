"""A display name for a model, and where its config may be. Most model files are just named model.onnx."""

import json
import re
from pathlib import Path

from ..system.hub import snapshot_of

_NO_NAME = re.compile(r"onnx|models?|fp32|exports?|outputs?|uploads|snapshots|tmp|[0-9a-f]{16,}|", re.IGNORECASE)
# How optimum names its files.
_SAYS_ONLY_ITS_ROLE = re.compile(r"((en|de)coder|text|vision|audio)_(\w+_)?model(_merged)?|model")
# How repositories name the files that are already converted or quantised.
_NOT_FP32 = re.compile(r"(?<![a-z])(b?fp?16|q?u?int[48]|q[48]|bnb4|quanti[sz]ed)", re.IGNORECASE)


def looks_converted(path: str) -> bool:
    return bool(_NOT_FP32.search(path))


def homes(path: Path) -> list[Path]:
    """The folders that may hold a model's config. Repositories keep it above their folder of ONNX files."""
    return [path.parent, *[path.parent.parent] * path.parent.name.lower().startswith("onnx")]


def model_name(path: Path) -> str:
    """The title in its sample.json, its repository, or else the nearest informative name in its path."""
    part = f" · {path.stem}" * (path.stem != "model")
    if title := _field(path.with_name("sample.json"), "title"):
        return title + part
    if snapshot := snapshot_of(path):
        return snapshot.repository + part
    if not _SAYS_ONLY_ITS_ROLE.fullmatch(path.stem):
        return path.name
    for folder in homes(path):
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source := _field(folder / "config.json", "_name_or_path")):
            return source + part
    name = homes(path)[-1].name
    return path.name if _NO_NAME.fullmatch(name) else name + part


def folder_name(path: Path) -> str:
    """As `model_name`, for a model folder."""
    name = model_name(path / "model.onnx")
    return homes(path / "model.onnx")[-1].name or "model" if name == "model.onnx" else name


def _field(file: Path, key: str) -> str:
    try:
        return str(json.loads(file.read_bytes())[key])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
