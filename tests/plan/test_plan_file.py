"""The locked plan. The golden files are as they were released: never regenerate them."""

import json

import jsonschema
import numpy as np
import onnx
import pytest

import core
from core.plan.file.schema import PlanFile
from tests.helpers import CASES, CODES, ROOT, all_nodes, all_types, low, normal, overrides, sample_model

GOLDEN = sorted((ROOT / "tests" / "golden").rglob("*.plan.json"))
SCHEMA = json.loads((ROOT / "docs" / "plan.schema.json").read_text())
TEXT = 'g (float[4,8] x) => (float[4,8] y) { ["größe"] h = MatMul(x, w) [act] y = Relu(h) }'


@pytest.fixture
def plan(build):
    return core.resolve(build(TEXT, w=normal(8, 8)), overrides=overrides(never="act"))


@pytest.mark.parametrize("file", GOLDEN, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_golden_plans_replay_whole(file, export):
    stored = json.loads(file.read_text())
    plan = core.load_plan(core.open_model(CASES / file.name.removesuffix(".plan.json") / "model.onnx"), file)
    assert plan.replayed and plan.warnings == ()
    assert json.loads(plan.to_json()) | {"versions": stored["versions"]} == stored
    mixed = export(plan)
    types, outputs = all_types(mixed), {node.name: node.output[0] for node in all_nodes(mixed.graph)}
    assert {node: types[outputs[node]] for node in stored["nodes"]} == {
        node: CODES[entry["precision"]] for node, entry in stored["nodes"].items()
    }
    jsonschema.validate(stored, SCHEMA)


@pytest.mark.parametrize("case", ["mask_finfo_min", "layernorm_decomposed"])
def test_a_format_1_plan_gives_the_arithmetic_of_its_release(case):
    """The stored outputs are what the release emulated. Today's default plan for these models differs."""
    folder = ROOT / "tests" / "golden" / "arithmetic"
    model = core.open_model(CASES / case / "model.onnx")
    plan, inputs = (
        core.load_plan(model, folder / f"{case}.plan.json"),
        core.load_inputs(model, CASES / case / "inputs.npz"),
    )
    assert plan.repairs == () and plan.digest != core.resolve(model).digest
    runs = []
    core.compare(plan, inputs, device="cpu", metric=lambda _, mixed: runs.extend(mixed) or 0)
    # A processor that sums in another order may round a few elements the other way.
    assert np.mean(runs[0]["y"] == np.load(folder / f"{case}.npy")) > 0.9


def test_evidence_and_the_op_table_outlive_a_save_and_an_edit():
    model, inputs = sample_model("overflow_transformer")
    table = {op: colour for op, colour in core.OP_TABLE.items() if op != "Relu"} | {"Softmax": "never"}
    plan = core.resolve(model, ranges=core.measure_ranges(model, inputs), op_table=table)
    text = plan.to_json()
    jsonschema.validate(json.loads(text), SCHEMA)
    assert json.loads(text)["op_table"] == {"Relu": None, "Softmax": "never"}
    replayed = core.parse_plan(model, text)
    assert replayed.ranges == plan.ranges and replayed.to_json() == text
    assert replayed.edit().nodes == plan.nodes != core.resolve(model).nodes


def test_a_reason_that_names_an_option_never_reaches_the_app_as_a_flag(build):
    model = build(TEXT.replace("Relu", "Sign"), opset=11, w=normal(8, 8))
    plan = core.resolve(model)
    for one in (plan, core.parse_plan(model, plan.to_json())):
        reason = one.nodes["act"].reason
        assert "--opset 13" in reason and "--" not in reason.worded(lambda option: option.name)
    casts = [core.explain_cast(plan, node.name) for node in core.skeleton(plan, converted=True).graph.node]
    reasons = " ".join(cast.reason for cast in casts if cast)
    assert "opset 13" in reasons and "--" not in reasons


def test_the_structure_says_what_each_node_reads(plan):
    assert json.loads(plan.to_json())["structure"] == {
        "größe": {"op": "MatMul", "inputs": ["input:x", "constant:w[8, 8]"]},
        "act": {"op": "Relu", "inputs": ["node:größe"]},
    }


def test_the_published_schema_is_the_one_in_use(plan):
    assert PlanFile.model_json_schema() | {"$schema": SCHEMA["$schema"]} == SCHEMA
    jsonschema.validate(json.loads(plan.to_json()), SCHEMA)


def test_an_override_changes_only_its_own_lines(plan):
    before, after = plan.to_json().splitlines(), plan.override(core.Override("act", "always")).to_json().splitlines()
    assert [old.split()[0] for old, new in zip(before, after, strict=True) if old != new] == ['{"selector":', '"act":']


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_plan_as_windows_saves_it(plan, encoding, tmp_path):
    (tmp_path / "plan.json").write_bytes(plan.to_json().replace("\n", "\r\n").encode(encoding))
    assert core.load_plan(plan.model, tmp_path / "plan.json").to_json() == plan.to_json()


def test_replay_decides_nothing_anew(plan):
    data = json.loads(plan.to_json())
    data["nodes"]["act"]["precision"], data["nodes"]["größe"]["precision"] = "fp16", "fp32"
    replayed = core.parse_plan(plan.model, json.dumps(data))
    assert low(replayed) == {"act"}
    assert low(replayed.edit()) == {"größe"} and not replayed.edit().replayed


def test_other_weights_get_a_warning_and_are_still_guarded(plan, build):
    replayed = core.parse_plan(build(TEXT, w=normal(8, 8, scale=1e6)), plan.to_json())
    assert low(replayed) == low(plan)
    assert "other weights" in replayed.warnings[0] and "The constant 'w' reaches" in replayed.warnings[1]


def test_storage_and_metadata_are_no_part_of_a_models_identity(build, tmp_path):
    model = build(TEXT.replace("[4,8] y", "[4,800] y"), w=normal(8, 800))
    proto = onnx.load(model.path)
    proto.doc_string = "edited"
    onnx.save(proto, tmp_path / "other.onnx", save_as_external_data=True)
    assert core.parse_plan(core.open_model(tmp_path / "other.onnx"), core.resolve(model).to_json()).warnings == ()


def test_another_graph_is_refused(plan, build):
    with pytest.raises(core.InputError, match="another graph"):
        core.parse_plan(build(TEXT.replace("Relu", "Tanh"), w=normal(8, 8)), plan.to_json())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 3', '"format": 4', "Upgrade Halfwise"),
        ('"format": 3,', "", "not a Halfwise plan"),
        ('"target": "cuda"', '"target": "abacus"', "not a target"),
        ('"y": "fp32"', '"y": "fp16"', "does not agree"),
        ('"repairs": []', '"repairs": [{"kind": "respell_norm", "nodes": ["act"]}]', "neither a square"),
        ('"repairs": []', '"repairs": [{"kind": "respell_norm", "nodes": ["gone"]}]', "'gone'"),
        ('"repairs": []', '"repairs": [{"kind": "saturate_mask", "nodes": [], "constants": ["h"]}]', "not an fp32"),
        ('"io": "keep"', '"io": "keep",', "line 4"),
        ('"io": "keep"', '"io": "keep", "io": "low"', "two different values"),
        ('"precision": "fp16"', '"precision": "half"', "größe → precision"),
        ('"dtype": "fp16"', '"dtype": "bf16"', "pass --dtype"),
        ('"act": {', '"gone": {', "'gone'"),
    ],
)
def test_a_wrong_plan_is_refused_with_the_place(plan, old, new, words):
    with pytest.raises(core.InputError, match=words):
        core.parse_plan(plan.model, plan.to_json().replace(old, new))
