"""What each build of onnxruntime-web lacks of the native WebGPU plugin. `make kernels` writes the data.

The data comes from loading each op, at each version and in nine types, in both builds in Chromium. That was on a
software adapter without fp16, so it shows placement only. The main gaps, in 1.31.1:

- The default build runs these on the CPU: Max, Min, PRelu, Softplus, TopK, Trilu, And, ScatterElements, LSTM, GRU,
  RMSNormalization and RotaryEmbedding; Split, Einsum, ArgMax, ArgMin and GatherElements in fp16; Conv from opset 22;
  and Cast, Reshape and Transpose from 23. It does not load the reductions in uint32, or a Gemm on integers.
- The other does not load most arithmetic in double, or `ai.onnx.ml`.
"""

from typing import Literal, get_args

from ..model.schemas import Schema
from .kernels import read_table

# By what a page imports. The first is JSEP, whose kernels are in JavaScript. The second is the plugin's own provider,
# compiled to WebAssembly with fewer CPU kernels.
BUILDS = ("onnxruntime-web", "onnxruntime-web/webgpu")
Lack = Literal["cpu", "nowhere"]  # The node falls back to the CPU, or the model does not load.
_FILE = "browser_kernels.json"


def version() -> str:
    return str(read_table(_FILE)["version"])


def lack(build: str, op: str, schema: Schema, bound: dict[str, str]) -> Lack | None:
    """Where the build puts a node with these `bound_types`, if that is worse than where the plugin puts it."""
    for place in get_args(Lack):
        for first, last, types in read_table(_FILE)[build][place].get(op, ()):
            if first <= schema.since <= last and all(bound.get(name) in types[name].split() for name in types):
                return place
    return None
