"""The tiny transformers of `tools/tiny_exports.py`, and inputs of every awkward kind for them."""

from collections import Counter

import numpy as np
import onnx

import core
from tests.helpers import ROOT, all_nodes, normal, session

FOLDER = ROOT / "tests" / "tiny_models"
NAMES = sorted(file.stem for file in FOLDER.glob("*.onnx"))
TAKE_TOKENS = [name for name in NAMES if not name.startswith(("swin", "dinov2"))]
# New tokens, and tokens in the cache. With 8 queries and 15 keys, CUDA's MultiHeadAttention fails on a bias.
LENGTHS = ((1, 0), (8, 0), (13, 0), (32, 0), (1, 7), (8, 7), (3, 5))
ENCODER_LENGTH = 15
EVERYTHING_FP32 = (core.Override("*", "never"),)


def tiny(name):
    return core.open_model(FOLDER / f"{name}.onnx")


def masks(length, *, empty_row=True):
    """Padding on the left, padding on the right, holes, and a row with no token or with no padding."""
    rows = np.ones((4, length), np.int64)
    rows[0, : length // 3], rows[1, length // 2 + 1 :], rows[2, 1::3], rows[3] = 0, 0, 0, not empty_row
    return rows


def samples(model, **options):
    has_cache = any("past" in port.name for port in model.inputs)
    for new, past in LENGTHS if has_cache else LENGTHS[:4]:
        yield {port.name: _values(port, new, past, options) for port in model.inputs}


def _values(port, new, past, options):
    name, ids = port.name, np.random.default_rng(new).integers(3, 64, (4, new))
    if name == "pixel_values":
        return normal(new, *port.shape[1:])
    if name.startswith("past"):
        length = ENCODER_LENGTH if "encoder" in name else past
        return normal(4, port.shape[1], length, port.shape[3], seed=len(name))
    return {
        "input_ids": ids,
        "attention_mask": masks(past + new, **options),
        "position_ids": np.maximum(masks(past + new).cumsum(1) - 1, 0)[:, past:],
        "encoder_attention_mask": masks(ENCODER_LENGTH, **options),
        "encoder_hidden_states": normal(4, ENCODER_LENGTH, 32),
        "use_cache_branch": np.array([past > 0]),
    }[name]


def ops(path):
    return Counter(node.op_type for node in all_nodes(onnx.load(path).graph))


def relative(found, expected):
    """Over the elements that are finite in `expected`."""
    assert found.shape == expected.shape
    finite = np.isfinite(expected)
    return np.linalg.norm((found.astype(np.float64) - expected)[finite]) / (np.linalg.norm(expected[finite]) or 1)


def worst_error(model, run, inputs):
    """Of any output, against the source on the CPU provider. `run` gives a sample's outputs."""
    source = session(model.path, optimise=False)
    return max(relative(*pair) for sample in inputs for pair in zip(run(sample), source.run(None, sample), strict=True))


def fused_in_fp32(model, path, **options):
    """Writes the fused graph with nothing in a low type. Returns its plan."""
    plan = core.resolve(model, fuse=True, overrides=EVERYTHING_FP32, **options)
    core.convert(plan, path, unchecked=True)
    onnx.checker.check_model(path, full_check=True)
    return plan


def error_of_file(model, path, inputs):
    fused = session(path)
    return worst_error(model, lambda sample: fused.run(None, sample), inputs)
