"""The library as a package. test_docs.py runs the manual's programs."""

import contextlib
import pickle
import subprocess
import sys

import pytest

import core
from tests.helpers import ROOT, sample_model


def test_the_attributes_of_a_model_and_of_inputs():
    model, inputs = sample_model("digits_cnn")
    assert {"path", "data_files", "size_bytes", "opset", "weights_hash", "inputs", "outputs"} <= vars(model).keys()
    assert {"spec", "synthetic", "digest", "notes"} <= vars(inputs).keys()


@pytest.mark.parametrize("names", [("core", "halfwise.core"), ("halfwise.core", "core")])
def test_both_names_of_the_package_give_the_same_objects(names):
    script = f"""
from importlib import import_module
first, second = map(import_module, {names})
assert first is second and first.Plan is second.Plan
assert import_module("{names[1]}.search.search") is import_module("{names[0]}.search.search") and callable(second.tune)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_diagnostic_is_worded_by_each_front_end_and_survives_the_worker(build):
    model = build('g (float[2] x) => (float[2] y) { ["with --opset 9 {low}"] y = Relu(x) }', 12)
    plan = core.resolve(model, dtype="bf16", overrides=[core.Override("*", "always")])
    warning = plan.warnings[0]
    assert warning.code == "override_refused" and warning.endswith("; --opset 13 does.")
    worded = warning.worded(lambda option: f"<{option.name}={option.value}>")
    assert "'with --opset 9 {low}'" in worded and worded.endswith("; <opset=13> does.")
    assert pickle.loads(pickle.dumps(warning)).worded(str) == warning.worded(str)
    worker, bounds, plan = core.Worker(), core.Bounds(outputs={"(text)": 0}), plan.edit(dtype="fp16")
    with contextlib.closing(worker), pytest.raises(core.InputError) as caught:
        worker.submit(core.Job(kind="tune", model=str(model.path), plan=plan.to_json(), max_error=bounds)).result()
    assert caught.value.message.code == "no_aim" and "--generate" in str(caught.value)
