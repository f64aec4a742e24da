"""ONNX's own operator tests, with every node forced low. `make test` takes one for each op, and `make sweeps` all."""

import copy
import itertools
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import core
from core.emulate.candidate import Candidate
from core.model.model import graph_of
from core.model.shapes import proved_shapes
from tests.helpers import FLOAT, SWEEP_SEEDS, ranges_of, session

pytestmark = pytest.mark.sweep
REWRITTEN = ("Dropout", "Range")  # Before placement, the runtime removes Dropout and expands an fp16 Range.
FUSABLE = ("test_swish_expanded", "test_flexattention_gqa_expanded")  # These are always in the sample.


def feeds_of(case):
    values = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0]]
    return {
        port.name: np.asarray(value) if isinstance(value, np.generic) else value
        for port, value in zip(case.model.graph.input, values)
    }


@pytest.fixture(scope="module")
def runnable():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    found, sampled = [], set()
    for number, case in enumerate(cases):
        first, *others = case.model.graph.node
        # The sample also has a few of the cases of several nodes, which spell out an op's function body.
        left_out = number % 25 if others else first.op_type in sampled
        if not SWEEP_SEEDS and left_out and not case.name.startswith(FUSABLE):
            continue
        if any(value.type.tensor_type.elem_type == FLOAT for value in case.model.graph.input):
            try:
                session(case.model).run(None, feeds_of(case))
            except Exception:  # Skip it: the runtime lacks the op, the type or the opset.
                continue
            found.append(case)
            sampled |= set() if others else {first.op_type}
    assert len(found) > (1000 if SWEEP_SEEDS else 130)
    return found


def check(case, dtype, folder):
    """Returns whether any node went low."""
    onnx.save(case.model, folder / "source.onnx")
    plan = core.resolve(core.open_model(folder / "source.onnx"), dtype=dtype, overrides=[core.Override("*", "always")])
    core.convert(plan, folder / "mixed.onnx", unchecked=True)
    onnx.checker.check_model(folder / "mixed.onnx", full_check=True)
    if dtype == "fp16":
        session(folder / "mixed.onnx")
    with Candidate.of_model(core.open_model(folder / "mixed.onnx")).running() as run:
        assert len(run(feeds_of(case))) == len(case.model.graph.output)
    return any(decision.precision == dtype for decision in plan.nodes.values())


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_operator_converts(runnable, dtype, tmp_path):
    counts, failures = Counter(), {}
    for case in runnable:
        try:
            counts["lowered" if check(case, dtype, tmp_path) else "left in fp32"] += 1
        except Exception as error:
            failures[case.name] = str(error)[:300]
    print(f"{dtype}: {len(runnable)} operator tests, {dict(counts)}, {len(failures)} failures")
    assert not failures, "\n".join(f"{name}: {cause}" for name, cause in failures.items())
    # CUDA lacks many bf16 kernels, mostly for the rarer ops, which have more weight in the sample.
    assert counts["lowered"] > {"fp16": 0.8, "bf16": 0.6 if SWEEP_SEEDS else 0.45}[dtype] * len(runnable)


def test_no_proved_shape_is_wrong(runnable, tmp_path):
    """With fixed inputs, and with every axis of theirs dynamic."""
    proved = 0
    for case, dynamic in itertools.product(runnable, (False, True)):
        model = copy.deepcopy(case.model)
        lengths = {}
        for port in model.graph.input if dynamic else ():
            for axis, dim in enumerate(port.type.tensor_type.shape.dim):
                lengths[f"{port.name}_{axis}"], dim.dim_param = dim.dim_value, f"{port.name}_{axis}"
        for port in model.graph.output:
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.ClearField("shape")
        onnx.save(model, tmp_path / "source.onnx")
        shapes = proved_shapes(graph_of(core.open_model(tmp_path / "source.onnx"))).shapes
        for port, values in zip(model.graph.output, case.data_sets[0][1]):
            if port.name in shapes and isinstance(values, np.ndarray):
                pairs = zip(shapes[port.name], values.shape, strict=True)
                found = [dim if isinstance(dim, int) else lengths.setdefault(dim, real) for dim, real in pairs]
                assert tuple(found) == values.shape, case.name
                proved += 1
    assert proved > len(runnable)


def test_no_proved_range_is_wrong(runnable, tmp_path):
    """With the inputs as constants, and with each float input free to move between its own least and greatest."""
    proved, chance = 0, np.random.default_rng(0)
    for case, is_free in itertools.product(runnable, (False, True)):
        model, free = copy.deepcopy(case.model), {}
        feeds = feeds_of(case)
        if not all(isinstance(values, np.ndarray) for values in feeds.values()):
            continue
        for port in list(model.graph.input):
            name, values = port.name, feeds[port.name]
            if is_free and values.dtype == np.float32 and values.size > 4 and np.isfinite(values).all():
                port.name, free[f"{name}_free"] = f"{name}_free", values
                given = {f"{name}_least": values.min(), f"{name}_most": values.max()}
                model.graph.node.insert(0, onnx.helper.make_node("Min", [f"{name}_raised", f"{name}_most"], [name]))
                model.graph.node.insert(
                    0, onnx.helper.make_node("Max", [port.name, f"{name}_least"], [f"{name}_raised"])
                )
            else:
                given = {name: values}
                model.graph.input.remove(port)
            model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in given.items())
        if model.ir_version < 4 or (is_free and min(one.version for one in model.opset_import) < 8):
            continue
        onnx.save(model, tmp_path / "source.onnx")
        ends, runner = ranges_of(core.open_model(tmp_path / "source.onnx"))[0].ends, session(model, optimise=False)
        names = [port.name for port in model.graph.output if port.name in ends]
        extremes = [{name: np.float32(chance.choice([-1e9, 1e9], v.shape)) for name, v in free.items()}]
        extremes += [{name: np.full_like(values, end) for name, values in free.items()} for end in (-1e9, 1e9)]
        is_nan = any(v.dtype.kind == "f" and np.isnan(v).any() for v in feeds.values())
        for sample in (free, *extremes * bool(free)) if names and not is_nan else ():
            try:
                results = runner.run(names, sample)
            except Exception:  # The op refuses these values, or numpy lacks the type.
                continue
            for name, values in zip(names, results):
                assert not ((values < ends[name][0]) | (values > ends[name][1])).any(), (case.name, name, ends[name])
                proved += 1
    assert proved > len(runnable)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_operator_loads_on_cuda_and_any_that_leaves_it_is_named(runnable, dtype, census, tmp_path):
    failures, on_cpu = {}, 0
    for case in runnable:
        if len(case.model.graph.node) > 1:  # An op's expanded function body, which other cases cover op by op.
            continue
        source = copy.deepcopy(case.model)
        source.graph.node[0].name = "tested"
        onnx.save(source, tmp_path / "source.onnx")
        model = core.open_model(tmp_path / "source.onnx")
        plan = core.resolve(model, dtype=dtype, overrides=[core.Override("*", "always")])
        found = census(core.convert(plan, tmp_path / "mixed.onnx", unchecked=True).path)
        if not found["loads"]:
            if census(model.path)["loads"]:
                failures[case.name] = found["problem"]
        elif "tested" in plan.nodes and source.graph.node[0].op_type not in REWRITTEN:
            named = any(warning.code == "cpu_fallback" for warning in plan.warnings)
            on_cpu += named
            if named != bool(found["on_cpu"]) and (named or "tested" in found["on_cpu"]):
                failures[case.name] = f"named: {named}, on the CPU: {found['on_cpu']}"
    assert not failures, "\n".join(f"{name}: {cause}" for name, cause in failures.items())
    assert on_cpu > (20 if SWEEP_SEEDS else 5)


def test_fusing_changes_no_operator(runnable, tmp_path):
    """The cases that spell out a function's body have attention, norms and rotations in forms of their own."""
    fused = 0
    for case in runnable:
        onnx.save(case.model, tmp_path / "source.onnx")
        plan = core.resolve(
            core.open_model(tmp_path / "source.onnx"), fuse=True, overrides=[core.Override("*", "never")]
        )
        if core.find_fusions(plan).made:
            fused += 1
            core.convert(plan, tmp_path / "fused.onnx", unchecked=True)
            found, expected = (session(one).run(None, feeds_of(case)) for one in (tmp_path / "fused.onnx", case.model))
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=case.name)
    print(f"{fused} of {len(runnable)} operator tests were fused")
    assert fused >= len(FUSABLE)
