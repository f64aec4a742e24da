"""Norms, activations and attention are decided as one, in forms that the real CUDA provider fuses."""

import itertools

import numpy as np
import onnx
import pytest

import core
from tests.helpers import barriers, low, normal, overrides, session, with_ranges
from tests.patterns import ACTIVATIONS, MASKS, NORMS, spelt, weights

X = normal(2, 8, 8)
# The kernels left between the two MatMuls in fp16, for the forms that fuse into one.
KERNELS = {
    **dict.fromkeys(["torch LayerNorm", "LayerNorm with two Subs", "LayerNorm squared by Mul"], "LayerNormalization"),
    **dict.fromkeys(["RMSNorm", "TorchScript RMSNorm", "torch.export RMSNorm"], "SimplifiedLayerNormalization"),
    **dict.fromkeys(["GELU", "GELU halved first"], "Gelu"),
    **dict.fromkeys(["tanh GELU", "factored tanh GELU"], "FastGelu"),
    **dict.fromkeys(["SiLU", "QuickGELU"], "QuickGelu"),
}
PATTERNS = NORMS | ACTIVATIONS


@pytest.fixture
def between(build):
    def between(pattern, opset=17, **constants):
        text = (
            f"g (float[B,S,8] x) => (float[B,S,8] y) {{ h = MatMul(x, w) {spelt(pattern, 'h', 'z')} y = MatMul(z, w) }}"
        )
        return build(text, opset, **weights(8) | constants)

    return between


def error(plan, x=X):
    return core.compare(plan, core.load_inputs(plan.model, {"x": x}), device="cpu").error


@pytest.mark.parametrize("name", PATTERNS)
def test_every_spelling_is_one_region_and_needs_no_barrier(name, between, on_cuda, export):
    model = between(PATTERNS[name])
    for dtype, bound in (("bf16", 2e-2), ("fp16", 3e-3)):
        plan = core.resolve(model, dtype=dtype)
        region, found = core.explain_region(plan, "z"), on_cuda(plan)
        assert set(region.nodes) >= plan.nodes.keys() - {"h", "y", "z_u"}
        assert region.kind in name
        assert core.summarise(plan).kernels == found["nodes"], found
        assert barriers(export(plan)) == [] and error(plan) < bound
    if name in KERNELS:
        assert found["ops"] == {"Cast": 2, "MatMul": 2, KERNELS[name]: 1}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_region_is_right_unfused_on_values_whose_squares_overflow(name, between):
    plan = core.resolve(between(PATTERNS[name]))
    assert error(plan, X * 500) < 3e-3


def test_a_cube_that_overflows_harmlessly_is_neither_held_nor_blamed(between):
    plan, inputs = with_ranges(between(ACTIVATIONS["tanh GELU"]), {"x": X * 100})
    assert plan.ranges.peak("z_c") > 1e6 and low(plan) == set(plan.nodes)
    found = core.blame(plan, inputs, device="cpu")
    assert {suspect.kind for suspect in found.nodes} == {"rounding"}
    assert max(node.error for node in found.node_errors.values()) < 1e-2


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("GELU", "root_2", "two"),
        ("GELU", "Add(_e, one)", "Add(_e, two)"),
        ("tanh GELU", "three", "two"),
        ("tanh GELU", "Mul(_h, _p)", "Mul(_h, _p) other = Neg(_c)"),
        ("SiLU", "Mul(X, _s)", "Mul(x, _s)"),
        ("RMSNorm", "Pow(X, two)", "Pow(X, three)"),
        ("RMSNorm", "Div(X, _r)", "Div(x, _r)"),
    ],
)
def test_what_only_looks_alike_is_no_region(name, old, new, between):
    plan = core.resolve(between(PATTERNS[name].replace(old, new)))
    assert {region.kind for node in plan.nodes if (region := core.explain_region(plan, node))} <= {"scaled MatMul"}


@pytest.mark.parametrize("name", ["torch LayerNorm", "torch.export RMSNorm", "GELU", "tanh GELU", "SiLU"])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_regions_fuse_inside_a_subgraph(name, dtype, build, on_cuda):
    body = f"h = MatMul(x, w) {spelt(PATTERNS[name], 'h', 'z')} r = MatMul(z, w)"
    text = f"""g (float[B,S,8] x, bool c) => (float[B,S,8] y) {{ y = If(c) <
        then_branch = t () => (float[B,S,8] r) {{ {body} }},
        else_branch = f () => (float[B,S,8] n) {{ n = Neg(x) }}> }}"""
    plan = core.resolve(build(text, **weights(8)), dtype=dtype)
    assert core.explain_region(plan, "z").kind in name
    assert KERNELS[name] in on_cuda(plan)["ops"] or (name, dtype) == ("tanh GELU", "bf16")


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_norm_in_a_subgraph_cannot_swallow_a_cast_outside_it(dtype, build, on_cuda, export):
    text = f"""g (float[B,S,8] x, bool c) => (float[B,S,8] y) {{ h = MatMul(x, w) y = If(c) <
        then_branch = t () => (float[B,S,8] r) {{ {spelt(NORMS["torch LayerNorm"], "h", "z")} r = MatMul(z, w) }},
        else_branch = f () => (float[B,S,8] n) {{ n = Neg(x) }}> }}"""
    plan = core.resolve(build(text, **weights(8)), dtype=dtype)
    assert "LayerNormalization" in on_cuda(plan)["ops"] and barriers(export(plan)) == []


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize(("name", "opset"), [("torch LayerNorm", 14), ("torch LayerNorm", 17), ("RMSNorm", 17)])
def test_a_norm_loads_on_cuda_with_any_of_its_parts_low(name, opset, dtype, between, on_cuda):
    plan = core.resolve(between(NORMS[name], opset), dtype=dtype)
    parts = [
        part
        for part in (["h"], ["z_m", "z_c"], ["z_p"], ["z_v", "z_e", "z_r"], ["z_d"], ["z_g", "z"])
        if part[-1] in plan.nodes
    ]
    for colours in itertools.product(["always", "never"], repeat=len(parts)):
        chosen = [
            core.Override(node, colour) for part, colour in zip(parts, colours) for node in part if node in plan.nodes
        ]
        on_cuda(plan.override(*chosen))


BLOCK = """g (float[B,S,8] x, float[B,S] keep2) => (float[B,S,8] y) {{
    q = MatMul(x, w) k = Transpose <perm = [0, 2, 1]> (q) s = MatMul(q, k) scaled = Div(s, root_2)
    keep = Unsqueeze(keep2, second) {mask} c = MatMul(p, q) o = MatMul(c, w) b = Add(o, bias) r = Add(b, x) {norm}
    u = MatMul(n, w) v = Add(u, bias) {gelu} y = MatMul(g, w) }}""".format(
    mask=spelt(MASKS["multiplied"], "scaled", "p"),
    norm=spelt(NORMS["torch LayerNorm"], "r", "n"),
    gelu=spelt(ACTIVATIONS["GELU"], "v", "g"),
)


@pytest.fixture
def block(build):
    return core.resolve(build(BLOCK, second=np.int64([1]), **weights(8)))


def test_a_transformer_block_keeps_every_fusion(block, on_cuda):
    fused = {"FusedMatMul": 1, "BiasSoftmax": 1, "SkipLayerNormalization": 1, "BiasGelu": 1}
    assert on_cuda(block)["ops"] == {"MatMul": 5, "Cast": 3, "Sub": 1, "Mul": 1, **fused}
    assert core.summarise(block).kernels == 14
    assert core.explain_region(block, "scaled").fused == ("k", "s", "scaled")
    assert core.explain_region(block, "r").explanation == "CUDA runs its 11 nodes as one kernel."


def test_in_bf16_a_gelu_stays_fp32_to_fuse(block, on_cuda):
    plan = block.edit(dtype="bf16")
    assert plan.nodes["g_e"][:2] == ("never", "fp32") and "but not in bf16" in plan.nodes["g_e"].reason
    assert on_cuda(plan)["ops"]["BiasGelu"] == 1


def test_an_override_takes_its_region_along_and_says_so(block, on_cuda):
    plan = block.override(core.Override("g_e", "never"))
    assert low(block) - low(plan) == {"v", "g_a", "g_e", "g_p", "g_m", "g"}
    assert [warning.code for warning in plan.warnings] == ["region_moved", "no_ranges"]
    assert on_cuda(plan)["ops"]["BiasGelu"] == 1


@pytest.mark.parametrize(
    ("chosen", "kernel", "words"),
    [
        ({"never": "g_e", "always": "g"}, "BiasGelu", "Its GELU takes more kernels"),
        ({"always": "n_p"}, "SkipLayerNormalization", "Its LayerNorm takes more kernels"),
        ({"never": "scaled"}, None, "Its scaled MatMul takes more kernels"),
        ({"never": "p", "always": "p_s"}, "BiasSoftmax", "Its masked Softmax takes more kernels"),
    ],
)
def test_an_override_that_breaks_a_fusion_is_obeyed_and_says_so(chosen, kernel, words, block, on_cuda):
    plan = block.override(*overrides(**chosen))
    for colour, node in chosen.items():
        assert plan.nodes[node].precision == ("fp16" if colour == "always" else "fp32")
    assert plan.warnings[0].code == "fusion_broken" and words in plan.warnings[0]
    found = on_cuda(plan)
    assert kernel not in found["ops"] and found["nodes"] > on_cuda(block)["nodes"]
    assert core.summarise(plan).cost > core.summarise(block).cost


def test_a_norm_kept_in_fp32_needs_a_barrier_only_where_its_input_must_be_low(block, between, export, on_cuda):
    plan = block.override(core.Override("n*", "never"))
    assert barriers(export(plan)) == [] and on_cuda(plan)["ops"]["SkipLayerNormalization"] == 1
    plan = core.resolve(between(NORMS["torch LayerNorm"]), overrides=overrides(never="z*"))
    assert len(barriers(export(plan))) == 1 and on_cuda(plan)["ops"]["LayerNormalization"] == 1


@pytest.mark.parametrize("name", ["LayerNorm squared by Mul", "torch.export RMSNorm"])
def test_respelling_is_exact_recorded_and_optional(name, between, export):
    plan = core.resolve(between(NORMS[name]))
    assert [repair.kind for repair in core.parse_plan(plan.model, plan.to_json()).repairs] == ["respell_norm"]
    plan = plan.override(*overrides(never="h z*"))
    respelt, plain = export(plan), export(plan.edit(repair="off"))
    assert [node.op_type for node in respelt.graph.node] != [node.op_type for node in plain.graph.node]
    for proto in (respelt, plain):
        proto.graph.output.append(onnx.ValueInfoProto(name="z"))
    np.testing.assert_array_equal(*(session(proto, False).run(["z"], {"x": X})[0] for proto in (respelt, plain)))


def test_the_search_keeps_regions_whole(block, export):
    inputs = core.load_inputs(block.model, {"x": normal(4, 64, 8), "keep2": np.ones((4, 64), "f")})
    result = core.tune(block, inputs, 0.6 * core.compare(block, inputs, device="cpu").error, device="cpu")
    plan = core.parse_plan(block.model, result.plan_json)
    assert result.met and low(plan) and barriers(export(plan)) == []
    assert low(plan).isdisjoint(["n_m", "n_c", "n_p", "n_v", "n_e", "n_r", "n_d"])
    assert len({plan.nodes[node].precision for node in ("g_a", "g_e", "g_p", "g_m", "g")}) == 1
