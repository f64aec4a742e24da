"""Builds small models from ONNX's text format, and looks at exports with nothing but onnx and onnxruntime."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

import core
from core.model.model import facts_of, graph_of
from core.proof import proved_ranges, reachable_ranges

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
SAMPLES = ROOT / "sample_models"
FLOAT, FLOAT16, BFLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
CODES = {"fp32": FLOAT, "fp16": FLOAT16, "bf16": BFLOAT16}

# A sweep checks one property on many generated cases. `make test` runs a fixed sample of each. `make sweeps` sets this
# variable, and then a random sweep takes that many seeds, and a sweep over a finite list takes all of it.
SWEEP_SEEDS = int(os.environ.get("HALFWISE_SEEDS") or 0)


def seeds(sampled):
    """The seeds of a sweep that loops over them itself. Mark its test with `pytest.mark.sweep`."""
    return range(SWEEP_SEEDS or sampled)


def sweep(sampled):
    """Decorates a test that takes a `seed`, which is also its id. `make test` runs the first `sampled`."""
    return lambda test: pytest.mark.sweep(pytest.mark.parametrize("seed", seeds(sampled))(test))


def normal(*shape, scale=1.0, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape) * scale, np.float32)


def parse(text, opset=17, **weights):
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1, "custom": 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    used = {"", *(node.domain for node in all_nodes(proto.graph))}
    kept = [item for item in proto.opset_import if item.domain in used]
    del proto.opset_import[:]
    proto.opset_import.extend(kept)
    for name, values in weights.items():
        values = np.float32(values) if isinstance(values, float) else values
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return proto


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def all_types(proto):
    """Every value's element type, by ONNX's own inference."""
    top = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    graphs = [top, *(item.g for node in all_nodes(top) for item in node.attribute if item.HasField("g"))]
    types = {}
    for graph in graphs:
        types |= {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.input, *graph.output)}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return types


def session(model, optimise=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def overrides(**selectors):
    """overrides(always="a b", never="op:Add")"""
    return [core.Override(selector, colour) for colour, text in selectors.items() for selector in text.split()]


def low(plan):
    return {node for node, decision in plan.nodes.items() if decision.precision != "fp32"}


def barriers(proto):
    """The Reshapes that the conversion added to keep the runtime from fusing."""
    return [node.name for node in all_nodes(proto.graph) if node.op_type == "Reshape" and "_unfused" in node.name]


def with_ranges(model, sample, **options):
    inputs = core.load_inputs(model, sample)
    return core.resolve(model, ranges=core.measure_ranges(model, inputs), **options), inputs


def ranges_of(model):
    """Its proved ranges, and its reachable ones."""
    graph = graph_of(model)
    return [prove(graph, facts_of(model, graph)) for prove in (proved_ranges, reachable_ranges)]


def stored(plan, version):
    """The locked plan with only the keys that its format `version` has."""
    fields = json.loads(plan.to_json())
    first = ("dtype", "io", "opset", "fingerprint", "weights_hash", "overrides", "nodes")
    for entry in fields["nodes"].values() if version < 3 else ():
        entry.pop("proved_max", None)
    return json.dumps((fields if version > 1 else {key: fields[key] for key in first}) | {"format": version})


def command(*arguments, prelude=""):
    """`halfwise` in a process of its own, after the Python code `prelude`.

    It starts as from a terminal: `nohup pytest &` would otherwise hand down SIGHUP and SIGINT as ignored.
    """
    script = f"""import signal, sys
sys.path.insert(0, {str(ROOT)!r})
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
{prelude}
from core.cli import main
sys.exit(main())"""
    return [sys.executable, "-c", script, *map(str, arguments)]


def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(count, length):
    """Inputs for MiniLM: random words between its two marks, with the second sentence padded."""
    ids = np.random.default_rng(0).integers(2000, 12000, (count, length))
    ids[:, 0], ids[:, -1], ids[1, length // 2 - 1], ids[1, length // 2 :] = 101, 102, 102, 0
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def working(name):
    found = next(item for item in core.list_devices() if item.name == name)
    if not found.works:
        pytest.skip(f"{name} does not work: {found.problem}")
    return found


def sample_model(name):
    model = core.open_model(SAMPLES / name / "model.onnx")
    return model, core.load_inputs(model, SAMPLES / name / "inputs.npz")


def chain(layers, width=32, *, heads=0, culprit=None):
    """Text and weights of residual layers. The last `heads` are outputs too. Layer `culprit` loses most digits."""
    lines, weights = [], {"offset": 3000.0}
    for at in range(layers):
        weights[f"w{at}"] = normal(width, width, scale=0.5 / width**0.5, seed=at)
        spoilt = f"[spoil] u{at} = Add(m{at}, offset) s{at} = Sub(u{at}, offset)" if at == culprit else ""
        lines.append(f"m{at} = MatMul(v{at}, w{at}) {spoilt} t{at} = Tanh({'s' if spoilt else 'm'}{at})")
        lines.append(f"v{at + 1} = Add(v{at}, t{at})")
    outputs = ", ".join(f"float[N,{width}] v{at}" for at in range(layers - heads, layers + 1))
    return parse(f"g (float[N,{width}] v0) => ({outputs}) {{ {' '.join(lines)} }}", **weights)


def long_sums(build):
    """Three layers of 2,048 terms, whose error on WebGPU is just over the default bound."""
    text = """g (float[B,2048] h0) => (float[B,2048] embedding) {
        h1 = MatMul(h0, w) h2 = MatMul(h1, w) embedding = MatMul(h2, w) }"""
    return build(text, w=normal(2048, 2048, scale=1 / 45, seed=1))


def without_workers(result):
    """All of a result but who computed it, and what was on disk already."""

    def without(item):
        if isinstance(item, dict):
            return {key: without(inner) for key, inner in item.items() if key not in ("workers", "reused")}
        return list(map(without, item)) if isinstance(item, list) else item

    return without(json.loads(result.model_dump_json(), parse_constant=str))
