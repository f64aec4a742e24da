"""`--fuse` beside the rest: verification, overrides, locked plans, targets, searches and what users are told."""

import json

import numpy as np
import onnx
import pytest

import core
from core.evaluate.check import check
from core.inputs.built_in.awkward import awkward_samples
from tests.fuse.tiny import FOLDER, error_of_file, masks, ops, samples, tiny
from tests.helpers import FLOAT, FLOAT16, all_types, minilm, normal, overrides, sample_model, sentences, session

SOFTMAX = "/model/encoder/layer.1/attention/self/Softmax"
QUERY = "/model/encoder/layer.1/attention/self/query/MatMul"


def three_attentions(build, first):
    """`first` makes `a0` from the scores `s0` of the first attention. The others are sound."""
    layer = """t{0} = Transpose <perm = [0,2,1]> (x{0}) s{0} = MatMul(x{0}, t{0}) {2}
        p{0} = Softmax(a{0}) c{0} = MatMul(p{0}, x{0}) x{1} = MatMul(c{0}, w)"""
    layers = (layer.format(at, at + 1, f"a{at} = Identity(s{at})" if at else first) for at in range(3))
    text = f"""g (int64[B,S] input_ids, int64[B,S] attention_mask) => (float[B,S,8] x3) {{
        x0 = Gather(table, input_ids) wide = Unsqueeze(attention_mask, one) keep = Cast <to = 9> (wide)
        {" ".join(layers)} }}"""
    weights = {"table": normal(64, 8), "w": normal(8, 8, scale=0.3), "one": np.int64([1]), "two": np.int64([2])}
    return build(text, fill=-1e4, far=-2e4, **weights)


# Scores so low that the padding wins, and a bias whose key axis is not known to have length 1.
DIFFERS = "f = Add(s0, far) a0 = Where(keep, f, fill)"
FAILS = "n = Shape(one) z = Sub(n, n) e = Max(n, n) b = Slice(x0, z, e, two) a0 = Add(s0, b)"


@pytest.mark.parametrize(("first", "why"), [(DIFFERS, "differed from the source by"), (FAILS, "failed to run")])
def test_a_fusion_that_is_wrong_in_fp32_is_left_out_with_the_reason(first, why, build, tmp_path):
    export = core.convert(three_attentions(build, first), tmp_path / "o.onnx", fuse=True)
    found = core.find_fusions(export.plan)
    assert [one.node for one in found.made] == ["p1", "p2"] and ops(export.path)["Softmax"] == 1
    assert f"in fp32 it {why}" in found.at("p0").explanation
    assert why in export.plan.warning("fusion_skipped") and export.plan.warning("fusion_skipped") in export.warnings


def test_a_plan_with_a_wrong_fusion_fails_its_check_and_is_mended(build, tmp_path):
    half_wrong = three_attentions(build, DIFFERS)
    plan = core.resolve(half_wrong, fuse=True, overrides=overrides(never="p0 a0 f s0 t0 c0"))
    inputs = core.load_inputs(half_wrong, {"input_ids": np.int64([[5, 6, 7]]), "attention_mask": np.int64([[1, 1, 1]])})
    run = check(plan, inputs, core.Bounds(), device="cpu")
    assert run.passed is False and run.outputs["x3"].passed and list(run.wrong_fusions) == ["p0"]
    with pytest.raises(core.CheckFailed, match="The fusion at 'p0' is wrong"):
        core.convert(plan, tmp_path / "o.onnx")
    mended = core.mend(plan, inputs, device="cpu")
    assert mended.met and [node for node, _ in mended.plan.options.skip_fusions] == ["p0"]


@pytest.mark.parametrize(
    ("name", "mask"), [("llama_optimum", "attention_mask"), ("t5_optimum", "encoder_attention_mask")]
)
def test_verification_has_both_paddings_holes_and_new_tokens_after_a_cache(name, mask):
    model = tiny(name)
    run, names = session(model.path), [port.name for port in model.outputs]
    base = core.load_inputs(model)[0]
    (_, first, _), (_, second, _) = awkward_samples(model, base, lambda one: dict(zip(names, run.run(None, one))))
    assert first["input_ids"].shape[0] == 2 and first[mask][1, :5].tolist() == [1, 0, 1, 1, 0]
    past = next(values for port, values in second.items() if port.startswith("past") and "encoder" not in port)
    assert second["input_ids"].shape == (2, 3) and past.shape[2] == first["input_ids"].shape[1] and past.any()


def test_an_override_inside_an_attention_unfuses_just_that_one(tmp_path):
    plan = core.resolve(tiny("bert"), fuse=True, overrides=overrides(never=SOFTMAX))
    export = core.convert(plan, tmp_path / "o.onnx")
    proto, whole = onnx.load(export.path), core.summarise(plan.edit(overrides=()))
    (softmax,) = (node for node in proto.graph.node if node.op_type == "Softmax")
    assert ops(export.path)["Attention"] == 1 and softmax.name == SOFTMAX
    assert all_types(proto)[softmax.output[0]] == FLOAT and core.summarise(plan).heavy_low == whole.heavy_low
    cost = f"{core.summarise(plan).kernels} kernels in place of {whole.kernels}"
    assert "unfuses the attention at" in plan.warning("fusion_broken") and cost in plan.warning("fusion_broken")
    assert f"'{SOFTMAX}' is fp32, and the rest is fp16" in core.find_fusions(plan).at(SOFTMAX).explanation


def test_an_override_on_a_projection_takes_only_the_projections_out(tmp_path):
    plan = core.resolve(tiny("bert"), fuse=True, overrides=overrides(never=QUERY))
    types = all_types(proto := onnx.load(core.convert(plan, tmp_path / "o.onnx").path))
    by_name = {node.name: node for node in proto.graph.node}
    assert (by_name[SOFTMAX].op_type, types[by_name[SOFTMAX].output[0]]) == ("MultiHeadAttention", FLOAT16)
    assert types[by_name[QUERY].output[0]] == FLOAT and "takes a part out of" in plan.warning("fusion_broken")


def test_an_override_on_a_whole_layer_keeps_it_fused_in_fp32():
    plan = core.resolve(tiny("bert"), fuse=True, overrides=overrides(never="/model/encoder/layer.1/attention/self/*"))
    found = core.find_fusions(plan).at(SOFTMAX)
    assert (found.op, found.precision) == ("Attention", "fp32") and QUERY in found.nodes
    assert not plan.warning("fusion_broken")


def test_every_cast_of_a_fused_graph_is_explained_by_source_nodes():
    plan = core.resolve(tiny("llama_optimum"), fuse=True, overrides=overrides(never="*layers.1/mlp/*"))
    casts = (core.explain_cast(plan, node.name) for node in core.skeleton(plan, converted=True).graph.node)
    found = list(filter(None, casts))
    assert len(found) == core.summarise(plan).casts > 8
    assert {node for cast in found for node in (cast.writer, *cast.readers) if node} <= plan.nodes.keys()


@pytest.mark.parametrize("name", ["bert", "t5_optimum"])
def test_a_locked_plan_replays_the_same_bytes_and_fuses_nothing_else(name, tmp_path):
    model = tiny(name)
    export = core.convert(model, tmp_path / "a.onnx", fuse=True)
    replayed = core.parse_plan(model, text := export.plan.to_json())
    core.convert(replayed, tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert replayed.digest == export.plan.digest != export.plan.edit(fuse=False).digest
    fields = json.loads(text)
    del fields["fusions"][next(node for node in fields["fusions"] if "Softmax" in node)]
    assert ops(core.convert(core.parse_plan(model, json.dumps(fields)), tmp_path / "c.onnx").path)["Softmax"] == 1


def test_a_transfer_carries_fuse_and_an_override_inside_a_fusion():
    plan = core.resolve(tiny("bert"), fuse=True, overrides=overrides(never=QUERY))
    carried = core.transfer_plan(tiny("bert_dynamo"), plan).plan
    assert sorted(one.op for one in core.find_fusions(carried).made if one.kind == "attention") == [
        "Attention",
        "MultiHeadAttention",
    ]


def test_an_overflow_is_rescaled_and_blamed_on_source_nodes(tmp_path):
    model, inputs = sample_model("overflow_transformer")
    export = core.convert(model, tmp_path / "o.onnx", inputs=inputs, fuse=True)
    assert "Softmax" not in ops(export.path) and export.comparison.error < 3e-3
    assert "rescale" in {repair.kind for repair in export.plan.repairs}
    fused, plain = (
        core.blame(core.resolve(model, fuse=fuse, repair="off"), inputs, device="cpu") for fuse in (True, False)
    )
    assert fused.nodes[0].id == plain.nodes[0].id


def test_a_search_keeps_the_attentions_fused():
    model = tiny("bert")
    inputs = core.load_inputs(model, list(samples(model, empty_row=False))[1:3])
    bound = core.compare(core.resolve(model, fuse=True), inputs, device="cpu", latency=False).error / 2
    tuned = core.tune(core.resolve(model, fuse=True), inputs, max_error=bound, device="cpu")
    made = core.find_fusions(tuned.plan).made
    assert tuned.comparison.error <= bound and sum(one.kind == "attention" for one in made) == 2
    assert any(override.tuned for override in tuned.plan.overrides) and core.summarise(tuned.plan).heavy_low


def test_for_a_cpu_packed_weights_are_stored_low(tmp_path):
    model = tiny("llama_optimum")
    export = core.convert(model, tmp_path / "o.onnx", fuse=True, target="cpu")
    packed = [one for one in onnx.load(export.path).graph.initializer if one.name.endswith("/weight")]
    assert len(packed) == 2 and {one.data_type for one in packed} == {FLOAT16} and ops(export.path)["Attention"] == 2
    assert 1e-5 < error_of_file(model, export.path, samples(model)) < 2e-3


def test_tensorrt_has_nothing_to_gain(tmp_path):
    a, b = (
        core.convert(tiny("bert"), tmp_path / f"{fuse}.onnx", target="tensorrt", fuse=fuse) for fuse in (True, False)
    )
    assert (tmp_path / "True.onnx").read_bytes() == (tmp_path / "False.onnx").read_bytes()
    assert "nothing to gain for TensorRT" in a.plan.warning("fuses_itself") and not core.find_fusions(b.plan).saves


@pytest.mark.parametrize(
    ("name", "options", "ir_version", "release"),
    [
        ("bert", {}, 11, "1.23"),
        ("bert", {"dtype": "bf16"}, 11, "1.24"),
        ("llama_optimum", {"target": "cpu"}, 12, "1.24"),
        ("llama_optimum", {}, 12, "1.26"),
        ("bert", {"target": "webgpu"}, 8, None),
    ],
)
def test_runtimes_that_would_miscompute_it_refuse_the_file(name, options, ir_version, release, tmp_path):
    export = core.convert(tiny(name), tmp_path / "o.onnx", fuse=True, unchecked=True, **options)
    assert (onnx.load(export.path).ir_version, export.needs_onnxruntime) == (ir_version, release)
    assert core.find_fusions(export.plan).needs_onnxruntime == release and "needs onnxruntime" in export.notes[0]


def test_the_command_offers_it_and_then_says_what_it_did(cli):
    plain, fused = (cli("convert", FOLDER / "bert.onnx", "-o", "o.onnx", *flags) for flags in ((), ["--fuse"]))
    estimate = cli("convert", FOLDER / "bert.onnx", "-o", "o.onnx", "--fuse", "--json").json["estimate"]
    offer = f"--fuse would fuse attention ×2, LayerNorm ×5, GELU ×2, for an estimated {estimate['kernels']} kernels"
    assert offer in plain.out and "The file then needs onnxruntime 1.23 or later." in plain.out
    assert "Fused: attention ×2, LayerNorm ×5, GELU ×2" in fused.out and "--fuse" not in fused.out
    missed = cli("convert", FOLDER / "bert.onnx", "-o", "o.onnx", "--fuse", "--target", "webgpu").out
    assert "and 1 more. It is not fused: WebGPU's fused attentions are wrong" in missed


@pytest.mark.hub
def test_minilm_meets_its_counts_and_is_right_with_left_padding(census, tmp_path):
    model, sample = core.open_model(minilm()), sentences(8, 128)
    export = core.convert(model, tmp_path / "o.onnx", inputs=sample, fuse=True)
    counted, summary = census(export.path, (8, 128)), core.summarise(export.plan)
    assert counted["launches"] <= 65 and counted["megabytes"] <= 172 and export.comparison.error < 3e-3
    assert summary.kernels == pytest.approx(counted["kernels"], rel=0.05)
    assert summary.traffic_bytes == pytest.approx(counted["bytes"], rel=0.05)
    awkward = {name: values[:4, :13] for name, values in sample.items()} | {
        "attention_mask": masks(13, empty_row=False)
    }
    fused = core.Session(export.plan).run(None, awkward)[0]
    assert np.linalg.norm(fused - (exact := session(model.path).run(None, awkward)[0])) < 3e-3 * np.linalg.norm(exact)
