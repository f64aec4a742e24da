"""What onnxruntime's CUDA provider makes of a model, with no GPU. See build.sh.

    python -m tests.cuda_stub.census MODEL.onnx ...             does it load, and which nodes are left after fusion
    python -m tests.cuda_stub.census --tokens 8x128 MODEL.onnx  also one pass on ones: kernels, launches, bytes

With no model, it answers one `[path, tokens]` in JSON for each line of standard input. There, `tokens` may be an .npz.
Prints one JSON object a model. These are counts, never a latency. A kernel is a node that runs on the GPU; a fused
one may make several launches. A KV cache is fed empty. A Conv loads but cannot run.
"""

import argparse
import ctypes
import json
import math
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# These kernels for fused attention load code through the driver, which the stub cannot. The counts are the same.
os.environ["ORT_DISABLE_FUSED_ATTENTION"] = "1"
os.environ["ORT_DISABLE_FUSED_CROSS_ATTENTION"] = "1"
os.environ["ORT_DISABLE_TRT_FLASH_ATTENTION"] = "1"
import numpy as np
import onnx
import onnxruntime as ort

FREE = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape", "Size"}
BYTES = {"float16": 2, "bfloat16": 2, "int64": 8, "double": 8, "bool": 1, "int8": 1, "uint8": 1}


def launches():
    folder = Path(os.environ["LD_LIBRARY_PATH"].split(":")[0])
    libraries = (file for name in ("cudart", "cuda", "cublas", "cublasLt") for file in folder.glob(f"lib{name}.so.*"))
    return sum(ctypes.CDLL(file.name).stub_launches() for file in libraries)


def feeds(ports, tokens):
    """The arrays of an .npz, or tokens of ones and an empty cache of [batch, heads, past, size]."""
    if isinstance(tokens, str):
        return dict(np.load(tokens))
    floats = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
    return {
        port.name: np.zeros((tokens[0], port.shape[1], 0, port.shape[3]), floats[port.type])
        if port.type in floats
        else np.ones(tokens, np.int64)
        for port in ports
    }


def session(path, options):
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    made = ort.InferenceSession(path, options, providers=["CUDAExecutionProvider"], enable_fallback=0)
    assert made.get_providers()[0] == "CUDAExecutionProvider", "the stub libraries are not on LD_LIBRARY_PATH"
    return made


def fused_ops(path, scratch):
    """The ops that are left after fusion, and the names of the nodes that were placed on the CPU."""
    options = ort.SessionOptions()
    options.optimized_model_filepath = f"{scratch}/fused.onnx"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "fused.data")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    parts = session(path, options).get_provider_graph_assignment_info()
    on_cpu = [node.name for part in parts if part.ep_name == "CPUExecutionProvider" for node in part.get_nodes()]
    graph = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
    return Counter(node.op_type for node in all_nodes(graph) if node.op_type not in FREE), on_cpu


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def traffic(path, tokens, scratch):
    """The GPU kernels of one pass, and the megabytes that they read and write."""
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
    made = session(path, options)
    before = launches()
    made.run(None, feeds(made.get_inputs(), tokens))
    launched = launches() - before
    events = json.loads(Path(made.end_profiling()).read_text())
    kernels = [e["args"] for e in events if e.get("cat") == "Node" and e["name"].endswith("_kernel_time")]
    kernels = [k for k in kernels if k["provider"] != "CPUExecutionProvider" and k["op_name"] not in {*FREE, "If"}]
    moved = 0
    for kernel in kernels:
        reads = kernel["output_type_shape" if kernel["op_name"] == "Gather" else "input_type_shape"]
        for port in reads + kernel["output_type_shape"]:
            moved += sum(BYTES.get(kind, 4) * math.prod(dims) for kind, dims in port.items())
    return {"kernels": len(kernels), "launches": launched, "bytes": moved, "megabytes": round(moved / 1e6)}


def census(path, tokens=None):
    with tempfile.TemporaryDirectory() as scratch:
        try:
            ops, on_cpu = fused_ops(path, scratch)
        except AssertionError:
            raise
        except Exception as problem:
            return {"loads": False, "problem": " ".join(str(problem).split())[-300:]}
        copies = ops["MemcpyToHost"] + ops["MemcpyFromHost"]
        found = {"loads": True, "nodes": ops.total(), "casts": ops["Cast"], "host_copies": copies, "on_cpu": on_cpu}
        return found | (traffic(path, tokens, scratch) if tokens else {}) | {"ops": dict(ops.most_common())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--tokens", type=lambda text: tuple(map(int, text.split("x"))))
    arguments = parser.parse_args()
    ort.set_default_logger_severity(4)
    for model in arguments.models:
        print(json.dumps({"model": model} | census(model, arguments.tokens)), flush=True)
    for line in () if arguments.models else sys.stdin:
        print(json.dumps(census(*json.loads(line))), flush=True)
