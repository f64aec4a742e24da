"""A virtual environment for each peer and one for building the models, since their requirements conflict."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# Installed first and alone, so that no later requirement swaps a CPU build for a newer CUDA one.
TORCH = "torch==2.13.0"
# Halfwise avoids this release, which is slow to import. So do the peers, or the times would not be fair.
ML_DTYPES = "ml_dtypes!=0.7.0"


@dataclass(frozen=True)
class Environment:
    name: str
    installs: tuple[str, ...]
    """The arguments of each `pip install`, in order."""

    def prepare(self, work: Path) -> Path:
        """Create the environment unless it is up to date, and return its interpreter."""
        folder = work / "environments" / self.name
        python, receipt = folder / "bin" / "python", folder / "installs.json"
        wanted = json.dumps(self.installs)
        if not receipt.exists() or receipt.read_text() != wanted:
            print(f"installing the {self.name} environment", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            for arguments in self.installs:
                pip = [str(python), "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *arguments.split()]
                subprocess.run(pip, check=True, stdout=sys.stderr)
            receipt.write_text(wanted)
        return python


MODEL_BUILDER = Environment(
    "model-builder",
    (TORCH, "transformers==5.27.1 onnx==1.24.0 onnxscript sentencepiece scikit-image soundfile piper-tts==1.8.0"),
)
OPTIMUM = Environment(
    "optimum", (TORCH, "optimum-onnx==0.1.0 transformers==4.57.6 onnxruntime onnx-ir sentencepiece pillow accelerate")
)
ONNXRUNTIME = Environment("onnxruntime", (f"onnxruntime==1.32.0 onnx==1.24.0 sympy {ML_DTYPES}",))
QUANTISER = Environment("quantiser", (f"onnxruntime==1.32.0 onnx==1.24.0 onnx-ir sympy {ML_DTYPES}",))
ONNXCONVERTER_COMMON = Environment("onnxconverter-common", (f"onnxconverter-common==1.16.0 onnx==1.24.0 {ML_DTYPES}",))

# ModelOpt's own `onnx` extra pulls CUDA packages, so its other requirements are listed instead.
AUTOCAST = Environment(
    "autocast",
    (
        TORCH,
        "--no-deps nvidia-modelopt==0.49.0",
        "ninja nvidia-ml-py tqdm PyYAML omegaconf pulp<4 pydantic regex rich safetensors scipy cppimport lief "
        f"{ML_DTYPES} onnx-graphsurgeon onnx~=1.21.0 onnxconverter-common onnxscript onnxslim polygraphy "
        "onnxruntime<1.31",
    ),
)
