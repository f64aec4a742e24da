"""ONNX's own operator tests, with every node forced low."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import core
from core.measure.emulate import emulate
from core.measure.runner import cpu_runner
from core.model.model import graph_of
from tests.helpers import FLOAT, session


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
    found = []
    for case in cases:
        if any(value.type.tensor_type.elem_type == FLOAT for value in case.model.graph.input):
            try:
                session(case.model).run(None, feeds_of(case))
            except Exception:  # Not ours to convert: the runtime lacks the op, the type or the opset.
                continue
            found.append(case)
    return found


def check(case, dtype, folder):
    """Returns whether any node went low."""
    onnx.save(case.model, folder / "source.onnx")
    plan = core.resolve(core.open_model(folder / "source.onnx"), dtype=dtype, overrides=[core.Override("*", "always")])
    core.convert(plan, folder / "mixed.onnx")
    onnx.checker.check_model(folder / "mixed.onnx", full_check=True)
    if dtype == "fp16":
        session(folder / "mixed.onnx")
    mixed = graph_of(core.open_model(folder / "mixed.onnx"))
    runner = cpu_runner(mixed.proto, emulate(mixed.proto), mixed.weights)
    feeds = feeds_of(case)
    if all(isinstance(value, np.ndarray) for value in feeds.values()):
        assert len(runner(feeds)) == len(case.model.graph.output)
    else:
        assert len(runner.session.run(None, feeds)) == len(case.model.graph.output)
    return any(decision.precision == dtype for decision in plan.nodes.values())


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_operator_converts(runnable, dtype, tmp_path):
    counts, failures = Counter(), {}
    for case in runnable:
        try:
            counts["lowered" if check(case, dtype, tmp_path) else "left in fp32 by the schema"] += 1
        except Exception as error:
            failures[case.name] = str(error)[:300]
    print(f"{dtype}: {len(runnable)} operator tests, {dict(counts)}, {len(failures)} failures")
    assert not failures, "\n".join(f"{name}: {cause}" for name, cause in failures.items())
    assert counts["lowered"] > 0.8 * len(runnable) > 500
