"""Real exporters' graphs: every layer is fused, equals its source, and runs on the real providers."""

from collections import Counter

import numpy as np
import onnx
import pytest

import core
from tests.fuse.tiny import NAMES, TAKE_TOKENS, error_of_file, fused_in_fp32, ops, relative, samples, tiny, worst_error
from tests.helpers import working

ENCODER = {"attention": 2, "LayerNorm": 5, "GELU": 2}
LLAMA = {"attention": 2, "packed QKV": 2, "rotary embedding": 4, "RMSNorm": 4, "SiLU": 2}
EXPECTED = {
    "bert": ENCODER,
    "bert_dynamo": ENCODER,
    "bloom_optimum": {"attention": 2, "packed QKV": 2, "LayerNorm": 4, "GELU": 2},
    "dinov2_dynamo": ENCODER | {"linear layer": 4},
    "gpt2_optimum": ENCODER | {"linear layer": 8},
    "llama_dynamo": LLAMA | {"RMSNorm": 5},
    "llama_optimum": LLAMA,
    "neox_optimum": {"attention": 2, "packed QKV": 2, "rotary embedding": 4, "LayerNorm": 2, "GELU": 2},
    "opt_optimum": {"attention": 2, "packed QKV": 2, "LayerNorm": 5},
    "swin_dynamo": ENCODER | {"LayerNorm": 4},
    "t5_optimum": {"attention": 8, "packed QKV": 4, "RMSNorm": 12, "GELU": 4},
}


@pytest.mark.parametrize("name", NAMES)
def test_the_fused_graph_equals_its_source_on_every_element(name, tmp_path):
    model = tiny(name)
    found = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx"))
    assert error_of_file(model, tmp_path / "o.onnx", samples(model)) < 3e-6
    assert Counter(one.kind for one in found.made) == EXPECTED[name] and not found.missed
    assert not ops(tmp_path / "o.onnx").keys() & {"Softmax", "Erf", "Tanh", "Sigmoid", "IsNaN", "GroupQueryAttention"}


def test_rotary_positions_may_have_a_batch_of_one_whatever_they_declare(tmp_path):
    model = tiny("llama_optimum")
    fused_in_fp32(model, tmp_path / "o.onnx")
    shared = [sample | {"position_ids": sample["position_ids"][:1]} for sample in samples(model)]
    assert error_of_file(model, tmp_path / "o.onnx", shared) < 3e-6


@pytest.mark.parametrize(("dtype", "bound"), [("fp16", 4e-3), ("bf16", 3e-2)])
@pytest.mark.parametrize("name", ["bert", "dinov2_dynamo", "llama_optimum", "t5_optimum"])
def test_a_checked_conversion_keeps_every_attention_fused_and_low(name, dtype, bound, tmp_path):
    export = core.convert(tiny(name), tmp_path / "o.onnx", fuse=True, dtype=dtype)
    attentions = [one for one in core.find_fusions(export.plan).made if one.kind == "attention"]
    assert len(attentions) == EXPECTED[name]["attention"] and {one.precision for one in attentions} == {dtype}
    assert bound / 30 < export.comparison.error < bound and not export.plan.options.skip_fusions
    assert not any("cannot see inside" in note for note in export.comparison.notes)
    onnx.checker.check_model(export.path, full_check=True)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("name", TAKE_TOKENS)
def test_cuda_runs_it_at_every_length_in_fewer_launches(name, dtype, census, tmp_path):
    model, inputs = tiny(name), tmp_path / "inputs.npz"
    plain, fused = (
        core.convert(model, tmp_path / f"{fuse}.onnx", unchecked=True, dtype=dtype, fuse=fuse).path
        for fuse in (False, True)
    )
    for at, sample in enumerate(samples(model)):
        np.savez(inputs, **sample)
        assert (found := census(fused, str(inputs)))["loads"], found
        if at == 1:
            before = census(plain, str(inputs))
            assert found["launches"] < before["launches"] and found["host_copies"] <= before["host_copies"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_webgpu_computes_what_is_fused_for_it(name, webgpu):
    model = tiny(name)
    inputs = list(samples(model, empty_row=False))[-2:]
    exact = core.resolve(model, target="webgpu", fuse=True, overrides=[core.Override("*", "never")])
    found = core.find_fusions(exact)
    assert found.made and {one.kind for one in found.missed} >= {"attention"}
    assert "attention" not in {one.kind for one in found.made}
    session = core.Session(exact, "webgpu")
    assert worst_error(model, lambda sample: session.run(None, sample), inputs) < 1e-4


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "bound"), [("fp32", 5e-3), ("fp16", 1e-2), ("bf16", 6e-2)])
@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_computes_it_at_every_length(name, dtype, bound):
    """Against the unfused plan, whose saturated mask changes the wholly masked rows in the same way."""
    model, device = tiny(name), working("cuda").name
    options = {"overrides": [core.Override("*", "never")]} if dtype == "fp32" else {"dtype": dtype}
    fused, plain = (
        core.Session(core.resolve(model, fuse=True, **options), device),
        core.Session(core.resolve(model, **options)),
    )
    for sample in samples(model):
        for found, expected in zip(fused.run(None, sample), plain.run(None, sample), strict=True):
            assert relative(found, expected) < bound
