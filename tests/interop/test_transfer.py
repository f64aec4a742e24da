"""Carrying a plan to another export of its model."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import core
from tests import exports
from tests.helpers import SAMPLES, low, minilm, normal, sample_model, seeds, stored

UNARY = ("Relu", "Tanh", "Sigmoid", "Identity")


def marked(model):
    """A plan with an override on every node, whose note says which node that is."""
    plan = core.resolve(model)
    nodes = (node for node in plan.graph_nodes if node.id in plan.nodes)
    return plan.edit(overrides=[core.Override(f"id:{node.id}", "never", node.proto.doc_string) for node in nodes])


def misplaced(transfer):
    roles = exports.roles(transfer.plan)
    return {node: one.note for node, one in transfer.plan.overridden().items() if one.note != roles[node]}


@pytest.mark.parametrize("style", ["torch", "path", "weights", "bare"])
def test_every_override_lands_on_its_own_node_though_the_ids_have_shifted(build, style):
    old = marked(build(exports.transformer(style)))
    transfer = core.transfer_plan(build(exports.transformer(style, seed=1, in_front=["Tanh", "Neg", "Abs"])), old)
    assert (len(transfer.carried), transfer.dropped, misplaced(transfer)) == (len(old.nodes), (), {})
    assert [exports.roles(transfer.plan)[node] for node in transfer.new_nodes] == ["/Tanh", "/Neg", "/Abs"]
    assert [(change.id, change.before) for change in transfer.changes()] == [(new, None) for new in transfer.new_nodes]


@pytest.mark.parametrize("among_themselves", [False, True])
def test_and_though_every_name_is_dealt_out_at_random(build, among_themselves):
    old = marked(build(exports.transformer("path")))
    new = exports.renumbered(exports.transformer("path", seed=1), random.Random(0), among_themselves=among_themselves)
    transfer = core.transfer_plan(build(new), old)
    assert (len(transfer.carried), misplaced(transfer)) == (len(old.nodes), {})


def test_an_exception_from_a_wide_override_follows_its_node(build):
    plan = core.resolve(build(exports.transformer("torch")))
    node = plan.select("op:MatMul")[3]
    old = plan.override(core.Override("op:MatMul", "never", excluding=[node]))
    new = core.transfer_plan(build(exports.transformer("torch", in_front=["Tanh", "Neg"])), old).plan
    (spared,) = set(new.select("op:MatMul")) - new.overridden().keys()
    assert spared != node and exports.roles(new)[spared] == exports.roles(old)[node] and len(new.overrides) == 1


def random_net(seed):
    """Full of nodes that look alike: repeated blocks, twin branches, and chains of one op."""
    chance, net, value = random.Random(seed), exports.Net(random.Random(seed).choice(["torch", "path", "bare"])), "x"
    kinds = chance.choices(["layer", "dense", "twins", "residual", "chain", "gate"], k=chance.randint(1, 3))
    for number, kind in enumerate(kinds * chance.randint(1, 4)):
        name = f"net.layer.{number}"
        if kind == "layer":
            value = net.layer(name, value)
        elif kind == "dense":
            value = net.op(name, chance.choice(UNARY), net.linear(f"{name}.dense", value))
        elif kind == "twins":
            value = net.op(name, "Add", *(net.op(name, "Relu", net.linear(f"{name}.{side}", value)) for side in "ab"))
        elif kind == "residual":
            value = net.op(name, "Add", value, net.op(name, "Tanh", net.linear(f"{name}.dense", value)))
        elif kind == "gate":
            value = net.op(name, "Mul", net.op(name, "Sigmoid", net.linear(f"{name}.gate", value)), value)
        else:
            for op in chance.choices(UNARY[:2], k=3):
                value = net.op(name, op, value)
    return net.model(net.linear("head", value))


def insert(graph, chance, number):
    """An op before some or all readers of a value. It is of the kinds that the model is full of."""
    value = chance.choice(["x", *(node.output[0] for node in graph.node if node.output[0] != "y")])
    op = chance.choice([*UNARY, "Add", "Mul", "MatMul"])
    inputs = [value] if op in UNARY else [value, f"extra_weight_{number}"]
    shape = (exports.WIDTH,) * (2 if op == "MatMul" else chance.randint(0, 1))
    graph.initializer.extend(numpy_helper.from_array(normal(*shape), name) for name in inputs[1:])
    uses = [(node, at) for node in graph.node for at, name in enumerate(node.input) if name == value]
    for node, at in chance.sample(uses, chance.choice([1, len(uses)])):
        node.input[at] = f"extra_{number}"
    graph.node.append(helper.make_node(op, inputs, [f"extra_{number}"], f"extra_{op}_{number}", doc_string="new"))


@pytest.mark.sweep
@pytest.mark.parametrize("direction", ["more", "fewer"])
def test_no_override_is_ever_misplaced(build, direction):
    carried = total = 0
    for seed in seeds(40):
        chance, edited = random.Random(seed), random_net(seed)
        for number in range(chance.randint(0, 1 + len(edited.graph.node) // 10)):
            insert(edited.graph, chance, number)
        for node in edited.graph.node:
            if node.op_type in ("Add", "Mul") and chance.random() < 0.2:
                node.input.reverse()
        if chance.random() < 0.8:
            exports.renumbered(edited, chance, among_themselves=chance.random() < 0.5)
        old, new = map(build, (random_net(seed), edited)[:: 1 if direction == "more" else -1])
        plan = marked(old)
        try:
            transfer = core.transfer_plan(new, plan)
        except core.InputError:  # A model of one or two layers that has gained several more.
            assert sum(node.heavy for node in core.resolve(build(random_net(seed))).graph_nodes) < 4
            continue
        assert misplaced(transfer) == {}, seed
        assert len(transfer.carried) + len(transfer.dropped) == len(plan.overrides)
        carried, total = carried + len(transfer.carried), total + len(plan.overrides)
    assert carried > 0.7 * total


@pytest.mark.sweep
def test_nor_in_a_graph_that_both_gains_and_loses_nodes(build):
    """The listed seeds have twin branches, or chains of one op, that trade a node and so look as they did."""
    carried = total = 0
    for seed in (34, 159, 214, 313, 722, 807, 827, 905, 1085, 659, 2366, 3121, *seeds(10)):
        chance, pair = random.Random(seed), [random_net(seed), random_net(seed)]
        for side, edited in enumerate(pair):
            for number in range(chance.randint(1, 1 + len(edited.graph.node) // 10)):
                insert(edited.graph, chance, 100 * side + number)
        if chance.random() < 0.8:
            exports.renumbered(pair[1], chance)
        plan = marked(build(pair[0]))
        try:
            transfer = core.transfer_plan(build(pair[1]), plan)
        except core.InputError:  # A model of a few layers that has traded most of them.
            assert sum(node.heavy for node in plan.graph_nodes) < 6
            continue
        # If what one place lost is all that it gained, the graph is the same but for its names, and nothing can tell.
        assert misplaced(transfer) == {} or not (transfer.dropped and transfer.new_nodes), seed
        assert len(transfer.carried) + len(transfer.dropped) == len(plan.overrides)
        carried, total = carried + len(transfer.carried), total + len(plan.overrides)
    assert carried > 0.3 * total


def chain(*ops):
    body = " ".join(f"[n{at}] v{at + 1} = {op}(v{at})" for at, op in enumerate(ops))
    return (
        f"g (float[4,8] x) => (float[4,8] y) {{ [first] v0 = MatMul(x, w) {body} [last] y = MatMul(v{len(ops)}, w) }}"
    )


def test_an_ambiguous_match_is_dropped_and_named(build):
    given = [core.Override(node, "never") for node in ("n0", "n1", "n2", "last")]
    old = core.resolve(build(chain("Relu", "Tanh", "Neg"), w=normal(8, 8)), overrides=given)
    transfer = core.transfer_plan(build(chain("Relu", "Relu", "Tanh"), w=normal(8, 8)), old)
    assert [item.selector for item in transfer.plan.overrides] == ["n2", "last"]
    assert [(item.subject, item.why, item.candidates) for item in transfer.dropped] == [
        ("n0", "ambiguous", ("n0", "n1")),
        ("n2", "gone", ()),
    ]
    assert "'n0' is dropped as ambiguous" in transfer.warnings()[0]


def test_one_more_layer_is_told_by_its_scope_and_else_not_guessed(build):
    old = marked(build(exports.transformer()))
    transfer = core.transfer_plan(build(exports.transformer(layers=5)), old)
    assert (transfer.dropped, misplaced(transfer)) == ((), {})
    assert "told apart by their names" in transfer.warnings()[0]
    nameless = core.transfer_plan(build(exports.renumbered(exports.transformer(layers=5), random.Random(0))), old)
    assert {item.old.note for item in nameless.carried} == {"head/MatMul", "head/Add"}


@pytest.mark.parametrize(("style", "carried"), [("bare", 0), ("torch", 19)])
def test_a_layer_removed_here_and_one_added_there_do_not_shift_those_between(build, style, carried):
    def model(odd):
        net, value = exports.Net(style), "x"
        for number in range(6):
            value = net.op(f"net.layer.{number}", "Relu", net.linear(f"net.layer.{number}", value))
            if number == odd:
                value = net.op(f"extra{odd}", "MatMul", value, net.weight("extra", exports.WIDTH, exports.WIDTH))
        return build(net.model(net.op("head", "Tanh", value)))

    transfer = core.transfer_plan(model(4), marked(model(0)))
    assert misplaced(transfer) == {} and len(transfer.carried) >= carried


def test_branches_that_changed_places_are_not_taken_for_each_other(build):
    def model(order):
        net = exports.Net()
        value = net.layer("encoder.layer.1", net.layer("encoder.layer.0", "x"))
        sides = {side: net.linear(f"head.{side}", value) for side in "ab"}
        return build(net.model(net.op("head", "Concat", *map(sides.get, order), axis=1), 16))

    transfer = core.transfer_plan(model("ba"), marked(model("ab")))
    assert misplaced(transfer) == {} and len(transfer.dropped) == 4


def test_a_head_with_more_classes_is_still_the_head(build):
    transfer = core.transfer_plan(
        build(exports.transformer("bare", classes=5)), marked(build(exports.transformer("bare")))
    )
    assert (transfer.dropped, misplaced(transfer)) == ((), {})


def test_nodes_in_a_subgraph_and_constants_are_carried(build):
    def model(names):
        return build(
            f"""g (float[4,8] x, bool c) => (float[4,8] y) {{
            [{names[0]}] k = Constant <value = float {{2}}> () h = MatMul(x, w) m = Mul(h, k)
            y = If(c) <then_branch = a () => (float[4,8] p) {{ [{names[1]}] p = Relu(m) }},
                       else_branch = b () => (float[4,8] q) {{ [{names[2]}] q = Tanh(m) }}> }}""",
            w=normal(8, 8),
        )

    old = core.resolve(
        model(["one", "two", "three"]), overrides=[core.Override(node, "never") for node in ("one", "two")]
    )
    transfer = core.transfer_plan(model(["two", "three", "one"]), old)
    assert [item.selector for item in transfer.plan.overrides] == ["two", "three"]


def test_a_wide_selector_stays_only_where_it_means_the_same_nodes(build):
    wide = ["op:Softmax", "scope:encoder.layer.1.mlp", "node_MatMul_1?"]
    old = core.resolve(build(exports.transformer()), overrides=[core.Override(one, "never") for one in wide])
    shifted = core.transfer_plan(build(exports.transformer(in_front=["Neg"] * 5)), old)
    nameless = core.transfer_plan(build(exports.renumbered(exports.transformer(), random.Random(0))), old)
    assert [item.new == (item.old,) for item in shifted.carried] == [True, True, False]
    assert [item.new == (item.old,) for item in nameless.carried] == [True, False, False]
    for plan in (shifted.plan, nameless.plan):
        assert {*map(exports.roles(plan).get, plan.overridden())} == {*map(exports.roles(old).get, old.overridden())}


def test_options_are_carried_and_those_that_no_longer_fit_are_named(build):
    table = {**core.OP_TABLE, "Softmax": "never"}
    options = {"target": "webgpu", "opset": 19, "weights": "low", "io_by_port": {"x": "low", "y": "low"}}
    old = core.resolve(build(exports.transformer()), op_table=table, skip_repairs=["rescale", "rescale:v3"], **options)
    proto = exports.transformer(in_front=["Neg"])
    proto.graph.output[0].name = proto.graph.node[-1].output[0] = "scores"
    transfer = core.transfer_plan(build(proto), old)
    plan = transfer.plan
    assert (plan.target, plan.opset, plan.weights, plan.skip_repairs) == ("webgpu", 19, "low", ("rescale",))
    assert plan.ports == {"x": "fp16", "scores": "fp32"} and plan.nodes[plan.select("op:Softmax")[0]].colour == "never"
    assert [item.subject for item in transfer.dropped] == ["y", "rescale:v3"]


def test_guards_are_decided_anew_and_beat_what_the_search_lowered(build):
    text = "g (float[4,8] x) => (float[4,8] y) { [first] h = MatMul(x, w) [grow] e = Exp(h) [last] y = MatMul(e, v) }"
    tuned = core.Override("id:grow", "always", "The search lowered it", tuned=True)
    old = core.resolve(build(text, w=normal(8, 8, scale=0.1), v=normal(8, 8)), overrides=[tuned])
    model = build(text, w=normal(8, 8, scale=3), v=normal(8, 8))
    transfer = core.transfer_plan(model, old)
    assert transfer.plan.nodes["grow"][1:4:2] == ("fp16", "tuned")
    plan = transfer.plan.edit(ranges=core.measure_ranges(model, core.load_inputs(model, {"x": normal(4, 8)})))
    assert plan.nodes["grow"][1:4:2] == ("fp32", "range_overflow")
    assert ("grow", "fp16", "fp32") in [(change.id, change.before, change.after) for change in transfer.changes(plan)]


def test_an_unrelated_model_is_refused():
    plan = core.resolve(sample_model("overflow_transformer")[0])
    for name in ("digits_cnn", "multi_head"):
        with pytest.raises(core.InputError, match="no export of the model"):
            core.transfer_plan(sample_model(name)[0], plan)


def test_a_plan_of_format_1_goes_by_whole_modules_or_not_at_all(build):
    old = marked(build(exports.transformer("path")))
    transfer = core.transfer_plan(build(exports.transformer("path", in_front=["Neg"])), stored(old, 1).encode())
    assert (transfer.dropped, misplaced(transfer)) == ((), {})
    numbered = stored(marked(build(exports.transformer())), 1).encode()
    with pytest.raises(core.InputError, match="ids alone cannot be trusted"):
        core.transfer_plan(build(exports.transformer(in_front=["Neg"])), numbered)
    upgraded = core.transfer_plan(build(exports.transformer()), numbered).plan  # As the message advises.
    assert core.transfer_plan(build(exports.transformer(in_front=["Neg"])), upgraded).dropped == ()


def test_a_plan_whose_keys_were_sorted_and_one_that_was_damaged(build):
    fields = json.loads(marked(build(exports.transformer())).to_json())
    model = build(exports.transformer(in_front=["Neg"]))
    transfer = core.transfer_plan(model, json.dumps(fields, sort_keys=True).encode("utf-16"))
    assert (transfer.dropped, misplaced(transfer)) == ((), {})
    fields["structure"]["node_MatMul_1"]["inputs"][0] = "node:node_Add_2"
    with pytest.raises(core.InputError, match="cycle"):
        core.transfer_plan(model, json.dumps(fields).encode())


@pytest.fixture
def retrained(tmp_path):
    """The sample that overflows, with weights that moved a little and other names."""
    proto = onnx.load(SAMPLES / "overflow_transformer" / "model.onnx")
    for tensor in proto.graph.initializer:
        if (values := numpy_helper.to_array(tensor)).dtype == np.float32:
            tensor.CopyFrom(numpy_helper.from_array(values * (1 + normal(*values.shape, scale=0.01)), tensor.name))
    onnx.save(exports.renumbered(proto, random.Random(0)), tmp_path / "retrained.onnx")
    return tmp_path / "retrained.onnx"


def test_the_weekly_gate(cli, refused, retrained, tmp_path):
    folder = SAMPLES / "overflow_transformer"
    data = ("--inputs", folder / "inputs.npz", "-o", "out.onnx")
    own = ("--never", "/head/MatMul", "--save-plan", "plan.json")
    first = cli("tune", folder / "model.onnx", *data, "--max-error", "5e-4", *own, "--json").json
    refused("--transfer", "convert", retrained, "--plan", "plan.json", "-o", "x.onnx")
    refused("Name that plan with --plan", "convert", retrained, "--transfer", "-o", "x.onnx")
    carried = (retrained, "--plan", "plan.json", "--transfer")
    assert "needed real inputs" in cli("convert", *carried, "-o", "blind.onnx").err

    gate = cli("convert", *carried, *data, "--max-error", "7e-4", "--save-plan", "new.json", "--json")
    assert gate.status == 0 and gate.json["repairs"][0]["kind"] == "rescale"
    assert (gate.json["transfer"]["dropped"], gate.json["transfer"]["new"]) == ([], [])
    before, after = (json.loads((tmp_path / name).read_text())["nodes"].values() for name in ("plan.json", "new.json"))
    for code in ("override", "tuned"):
        assert sum(one["reason_code"] == code for one in before) == sum(one["reason_code"] == code for one in after) > 0

    holds = cli("tune", *carried, *data, "--max-error", "7e-4", "--json").json
    assert (holds["met"], holds["evaluations"], holds["heavy_low"]) == (True, 1, first["heavy_low"])
    tighter = cli("tune", *carried, *data, "--max-error", "4e-4", "--save-plan", "tight.json", "--json").json
    assert tighter["met"] and tighter["worst_error"] <= 4e-4 and tighter["evaluations"] > 1
    model = core.open_model(retrained)
    was, now = (core.load_plan(model, tmp_path / name) for name in ("new.json", "tight.json"))
    heavy = {node.id for node in now.graph_nodes if node.heavy}
    assert set() != low(now) & heavy < low(was)
    assert "Transferred. Overrides carried over" in cli("compare", *carried, *data[:2]).out


@pytest.mark.hub
def test_minilm_renumbered_at_random(build):
    proto = onnx.load(minilm())
    for node in proto.graph.node:
        node.doc_string = node.name
    old = marked(build(proto))
    transfer = core.transfer_plan(build(exports.renumbered(proto, random.Random(0))), old)
    assert misplaced(transfer) == {}
    assert {item.subject.rpartition("/")[2].partition("_")[0] for item in transfer.dropped} == {"Shape"}
