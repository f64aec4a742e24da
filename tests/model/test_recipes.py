"""A weight can be made of several others, or become several, and still stream."""

import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import core
from core.model import recipes, wire
from core.model.elements import numpy_type
from core.model.model import graph_of
from tests.helpers import normal


def opened(tmp_path, **arrays):
    """The graph of a model that holds these weights."""
    weights = [numpy_helper.from_array(values, name) for name, values in arrays.items()]
    nodes = [onnx.helper.make_node("Identity", [name], [f"{name}_out"]) for name in arrays]
    outputs = [onnx.helper.make_tensor_value_info(f"{name}_out", 1, values.shape) for name, values in arrays.items()]
    proto = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], outputs, weights))
    onnx.save(proto, tmp_path / "model.onnx")
    return graph_of(core.open_model(tmp_path / "model.onnx"))


def values_of(graph, recipe):
    """Through a serialised tensor, as a worker gets it."""
    tensor = TensorProto.FromString(graph.weights.store(TensorProto(), recipe).SerializeToString())
    return graph.weights.raw(tensor).view(numpy_type(tensor.data_type)).reshape(tuple(tensor.dims))


def step(chance, recipe, values):
    """One more op on a recipe, and on the array that it should give."""
    axis, op = chance.randrange(values.ndim), chance.choice(["slice", "concat", "concat", "scale", "clip"])
    start = chance.randrange(values.shape[axis])
    stop = chance.randint(start + 1, values.shape[axis])
    part = recipes.Slice(recipe, axis, start, stop), values.take(range(start, stop), axis)
    if op == "concat":
        return recipes.Concat([part[0], recipe], axis), np.concatenate([part[1], values], axis)
    if op == "scale":
        return recipes.Scale(recipe, -0.375), values * np.float32(-0.375)
    return part if op == "slice" else (recipes.Clip(recipe, 0.5), values.clip(-0.5, 0.5))


@pytest.mark.parametrize("seed", range(40))
def test_a_recipe_gives_what_numpy_does(seed, tmp_path):
    chance = random.Random(seed)
    values = normal(*chance.choice([(7,), (5, 3), (300_001,), (700, 501), (2, 270_000), (3, 40, 2_500)]), seed=seed)
    graph = opened(tmp_path, w=values)
    recipe = graph.weights.recipe(graph.constants["w"])
    for _ in range(3):
        recipe, values = step(chance, recipe, values)
    np.testing.assert_array_equal(values_of(graph, recipe), values)
    np.testing.assert_array_equal(values_of(graph, recipes.Cast(recipe, TensorProto.FLOAT16)), values.astype("f2"))


def test_weights_in_the_file_and_in_the_graph_join_and_a_small_part_comes_inline(tmp_path):
    large, small = normal(40, 30), normal(40, 2, seed=1)
    graph = opened(tmp_path, large=large, small=small)
    joined = recipes.Concat([graph.weights.recipe(graph.constants[name]) for name in ("small", "large")], 1)
    np.testing.assert_array_equal(values_of(graph, joined), np.hstack([small, large]))
    assert wire.key_of(graph.weights.store(TensorProto(), joined)) is not None
    row = graph.weights.store(TensorProto(), recipes.Slice(joined, 0, 3, 4))
    np.testing.assert_array_equal(numpy_helper.to_array(row), np.hstack([small, large])[3:4])


def test_a_power_of_two_beyond_the_types_range_is_still_exact(tmp_path):
    graph = opened(tmp_path, w=np.float32([2.0**-140, 3, np.inf]))
    scaled = recipes.Scale(graph.weights.recipe(graph.constants["w"]), 2.0**200)
    assert values_of(graph, scaled).tolist() == [2.0**60, np.inf, np.inf]


@pytest.mark.parametrize("axis", [0, 1])
def test_joining_and_splitting_never_holds_a_whole_weight(axis, tmp_path):
    values = np.ones((4096, 4096), "f")
    graph = opened(tmp_path, w=values)
    whole = graph.weights.recipe(graph.constants["w"])
    tensor = graph.weights.store(TensorProto(), recipes.Concat([recipes.Slice(whole, 1 - axis, 0, 4096), whole], axis))
    tracemalloc.start()
    try:
        size, peak = sum(block.size for block in graph.weights.blocks(tensor)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 2 * values.nbytes and peak < values.nbytes / 4


@pytest.mark.parametrize("joined", [False, True])
def test_a_change_in_the_file_is_noticed_even_outside_the_part_that_is_read(joined, tmp_path):
    graph = opened(tmp_path, w=np.ones((600, 1000), "f"))
    first_rows = recipes.Slice(graph.weights.recipe(graph.constants["w"]), 0, 0, 2)
    with (tmp_path / "model.onnx").open("r+b") as file:
        file.seek(2_000_000)
        file.write(b"else")
    with pytest.raises(core.InputError, match="has changed since"):
        values_of(graph, recipes.Concat([first_rows, first_rows], 1) if joined else first_rows)


def test_parts_that_do_not_fit_are_refused():
    matrix = recipes.InFile((4, 6), TensorProto.FLOAT, 0)
    for axis, start, stop in [(2, 0, 1), (1, 3, 7), (0, 2, 2)]:
        with pytest.raises(ValueError, match="no part of"):
            recipes.Slice(matrix, axis, start, stop)
    for other in (recipes.Slice(matrix, 0, 0, 2), recipes.Cast(matrix, TensorProto.FLOAT16)):
        with pytest.raises(ValueError, match="cannot be joined"):
            recipes.Concat([matrix, other], 1)


def test_a_recipe_in_a_users_file_is_not_followed(tmp_path):
    values = normal(40, 30)
    opened(tmp_path, w=values)
    proto = onnx.load(tmp_path / "model.onnx")
    forged = proto.graph.initializer.add(name="forged", dims=[40, 30], data_type=TensorProto.FLOAT)
    wire.refer(forged, 0, recipes.InFile((40, 30), TensorProto.FLOAT, 99).to_text())
    (tmp_path / "forged.onnx").write_bytes(proto.SerializeToString())
    graph = graph_of(core.open_model(tmp_path / "forged.onnx"))
    assert graph.weights.raw(graph.constants["forged"]).tobytes() == values.tobytes()
