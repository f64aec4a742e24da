"""One plan for all components: decoders decide alike, ports fit, and a locked plan replays it all."""

import json
from collections import defaultdict

import jsonschema
import pytest

import core
from tests.folder import tiny
from tests.folder.tiny import DECODERS, ENCODER, FOLDERS, MERGED, PLAIN, WITH_PAST
from tests.helpers import ROOT

QUERY = "/model/decoder/layers.0/encoder_attn/q_proj/MatMul"


@pytest.fixture(scope="module")
def whisper():
    return core.open_folder(FOLDERS / "whisper")


def by_layer(plan):
    """The precisions of each heavy node, by its name without a merged decoder's prefix."""
    found = defaultdict(set)
    for own in map(plan.plans.get, DECODERS):
        for node in (node for node in own.graph_nodes if node.heavy):
            found[node.id.rpartition("branch/")[2]].add(own.nodes[node.id].precision)
    return found


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_counterparts_are_the_nodes_that_the_exporter_named_alike(name):
    folder = core.open_folder(FOLDERS / name)
    nodes = core.resolve(folder.components[WITH_PAST]).graph_nodes
    for node in (node.id for node in nodes if node.heavy or node.op in ("Softmax", "LayerNormalization", "Pow")):
        found = folder.counterparts(WITH_PAST, [node])
        names = {name: [one.rpartition("branch/")[2] for one in ids] for name, ids in found.items()}
        assert names == {MERGED: [node, node], PLAIN: [node]}


@pytest.mark.parametrize("selector", [QUERY, "/model/*encoder_attn/q_proj/MatMul", f"decoder_model:{QUERY}"])
def test_an_override_reaches_every_decoder_and_both_branches(whisper, selector):
    layers = by_layer(core.make_folder_plan(whisper, overrides=[core.Override(selector, "never")]))
    assert layers.pop(QUERY) == {"fp32"} and set().union(*layers.values()) == {"fp16"}


def test_a_selector_can_name_one_component(whisper):
    plan = core.make_folder_plan(whisper, overrides=[core.Override("encoder_model:op:MatMul", "never")])
    summaries = {name: core.summarise(own) for name, own in plan.plans.items()}
    assert summaries.pop(ENCODER).heavy_low == 2 and all(one.heavy_low == one.heavy for one in summaries.values())


def test_what_one_decoder_keeps_in_fp32_the_others_follow_until_it_lets_go(whisper):
    start = core.make_folder_plan(whisper)
    held = start.with_plans({PLAIN: start.plans[PLAIN].override(core.Override(QUERY, "never", tuned=True))})
    assert by_layer(held)[QUERY] == {"fp32"} and held.agreed().to_json() == held.to_json()
    assert f"'{QUERY}' in {PLAIN}" in held.plans[WITH_PAST].nodes[QUERY].reason
    assert held.with_plans({PLAIN: start.plans[PLAIN]}).digest == start.digest


@pytest.mark.parametrize(
    ("options", "states", "cache"),
    [
        ({"io_by_port": {"past*": "low"}}, "fp32", "fp16"),
        ({"io_by_port": {"last_hidden_state": "low"}}, "fp16", "fp32"),
        ({"io": "low", "io_by_port": {"encoder_hidden_states": "keep"}}, "fp32", "fp16"),
    ],
)
def test_ports_that_feed_each_other_have_one_type(whisper, options, states, cache):
    ports = [pair for own in core.make_folder_plan(whisper, **options).plans.values() for pair in own.ports.items()]
    assert {kind for port, kind in ports if "hidden_state" in port} == {states}
    assert {kind for port, kind in ports if port.startswith(("past", "present"))} == {cache}


def test_a_locked_plan_that_does_not_fit_is_refused(whisper, tmp_path):
    locked = json.loads(core.make_folder_plan(whisper).to_json())
    for part in locked["components"].values():
        jsonschema.validate(part, json.loads((ROOT / "docs/plan.schema.json").read_text()))
    text = json.dumps(locked)
    assert core.parse_plan(whisper.components[PLAIN], text).replayed
    with pytest.raises(core.InputError, match="is for a folder with encoder_model"):
        core.parse_plan(core.open_model(FOLDERS / "bert/model.onnx"), text)
    with pytest.raises(core.InputError, match=r"and this one has encoder_model.onnx, decoder_model_merged.onnx\."):
        core.parse_folder_plan(core.open_folder(tiny.copy("whisper", tmp_path, (PLAIN, WITH_PAST))), text)
    with pytest.raises(core.InputError, match=r"encoder_model\.onnx: The plan was made for another graph"):
        core.parse_folder_plan(core.open_folder(FOLDERS / "t5"), text)
    with pytest.raises(core.InputError, match="is for one file"):
        core.parse_folder_plan(whisper, json.dumps(locked["components"][PLAIN]))
    locked["components"][ENCODER] |= {"io": "low", "ports": {}}
    with pytest.raises(core.InputError, match="different types to ports that feed each other"):
        core.parse_folder_plan(whisper, json.dumps(locked))


def test_a_plan_is_carried_over_to_retrained_weights(whisper, tmp_path):
    core.make_folder_plan(whisper, overrides=[core.Override(QUERY, "never")], fuse=True).save(tmp_path / "plan.json")
    retrained = tiny.copy("whisper", tmp_path)
    tiny.edit_weights(retrained, DECODERS, "fc1/MatMul", lambda weight: weight * 1.5)
    plan = core.make_folder_plan(core.open_folder(retrained), plan_file=tmp_path / "plan.json", transfer=True)
    assert by_layer(plan)[QUERY] == {"fp32"} and all(own.fuse and not own.replayed for own in plan.plans.values())
