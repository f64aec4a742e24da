"""The converters under test, and how each is called."""

import json
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

from . import environments
from .processes import SCRIPTS, Command

HALFWISE_PYTHON = Path(sys.executable)
HALFWISE_SCRIPT = Path(sysconfig.get_path("scripts")) / "halfwise"
HALFWISE_IMPORTS = ("onnx", "onnxruntime", "pydantic", "typer")

TOKEN_MODELS = ("minilm", "gpt2", "flan_t5_small_encoder")  # Their inputs are all batch by sequence.

PRINT_VERSIONS = "import importlib.metadata as m, json, sys; print(json.dumps({p: m.version(p) for p in sys.argv[1:]}))"


@dataclass(frozen=True)
class Tool:
    name: str
    environment: environments.Environment | None
    """None for Halfwise, which runs where the benchmark does."""
    packages: tuple[str, ...]
    """The distributions whose versions are reported."""
    imports: tuple[str, ...]
    """Slow imports that the trap cases share."""
    data_modes: tuple[bool, ...]
    """One row on each real model for each entry: whether the tool is given the model's inputs."""
    options: tuple[str, ...] = ()
    """Added to its command line."""

    @property
    def takes_data(self) -> bool:
        return True in self.data_modes

    def python(self, work: Path) -> Path:
        return self.environment.prepare(work) if self.environment else HALFWISE_PYTHON

    def command(self, source: Path, target: Path, with_data: bool) -> Command:
        program = [SCRIPTS / "convert.py", self.name] if self.environment else [HALFWISE_SCRIPT, "convert"]
        data = ["--inputs", source.with_name("inputs.npz")] if with_data else []
        return [str(part) for part in (*program, source, "-o", target, *data, *self.options)]

    def versions(self, work: Path) -> dict[str, str]:
        return json.loads(subprocess.check_output([self.python(work), "-P", "-c", PRINT_VERSIONS, *self.packages]))


def empty_target(folder: Path) -> Path:
    """Where a tool is to write its model. The folder is emptied, so that no earlier result can stand in for it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder / "model.onnx"


HALFWISE = Tool("halfwise", None, ("halfwise", "onnx"), HALFWISE_IMPORTS, data_modes=(False, True))
UNCHECKED = replace(HALFWISE, name="halfwise-unchecked", data_modes=(False,), options=("--unchecked",))
FUSED = replace(HALFWISE, name="halfwise-fused", data_modes=(True,), options=("--fuse",))
BASELINE = Tool(
    "onnxruntime",
    environments.ONNXRUNTIME,
    packages=("onnxruntime", "onnx"),
    imports=("onnxruntime.transformers.onnx_model",),
    data_modes=(False,),
)
ONNXCONVERTER_COMMON = Tool(
    "onnxconverter-common",
    environments.ONNXCONVERTER_COMMON,
    packages=("onnxconverter-common", "onnx"),
    imports=("onnxconverter_common.float16",),
    data_modes=(False,),
)
AUTOCAST = Tool(
    "autocast",
    environments.AUTOCAST,
    packages=("nvidia-modelopt", "onnx", "onnxruntime", "torch"),
    imports=("modelopt.onnx.autocast",),
    data_modes=(True,),
)
OPTIMIZER = replace(BASELINE, name="optimizer")
TOOLS = {tool.name: tool for tool in (HALFWISE, UNCHECKED, BASELINE, ONNXCONVERTER_COMMON, AUTOCAST)}
