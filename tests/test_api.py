"""The public API is a promise. `golden/api.txt` may gain names and optional arguments, and must lose nothing."""

import contextlib
import dataclasses
import inspect
import pickle
import subprocess
import sys

import pydantic
import pytest

import core
from tests.helpers import ROOT, sample_model

# Users get these from a function and never build them, so their constructors are no part of the promise.
GIVEN = {"Model", "Plan", "Inputs", "Node", "Task", "MixedFile", "Transfer"}
# The fields of a Node that are for the library's own use.
INTERNAL = {"Node.index", "Node.op", "Node.reads", "Node.writes", "Node.proto"}


def arguments(function):
    shown = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in shown:
            shown.append("*")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}".partition("<")[0]
        shown.append("*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name + default)
    return f"({', '.join(shown)})"


def describe():
    for name in sorted(core.__all__):
        value = getattr(core, name)
        if not inspect.isclass(value):
            yield name + (arguments(value) if inspect.isfunction(value) else "")
            continue
        fields = list(getattr(value, "_fields", ()))
        if issubclass(value, pydantic.BaseModel):
            fields = list(value.model_fields)
        elif dataclasses.is_dataclass(value):
            fields = [field.name for field in dataclasses.fields(value)]
        built = name not in GIVEN and not issubclass(value, pydantic.BaseModel | Exception)
        yield name + (arguments(value) if built else "")
        for member in dict.fromkeys([*fields, *vars(value)]):
            if not member.startswith(("_", "model_")) and f"{name}.{member}" not in INTERNAL:
                method = getattr(value, member, None)
                yield f"{name}.{member}" + (
                    arguments(method) if inspect.isroutine(method) and member not in fields and callable(method) else ""
                )


def test_the_public_api_is_as_promised():
    assert list(describe()) == (ROOT / "tests" / "golden" / "api.txt").read_text().splitlines()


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
assert import_module("{names[1]}.tune.search") is import_module("{names[0]}.tune.search") and callable(second.tune)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_diagnostic_is_worded_by_each_front_end_and_survives_the_worker(build):
    model = build('g (float[2] x) => (float[2] y) { ["with --opset 9 {low}"] y = Relu(x) }', 12)
    plan = core.resolve(model, dtype="bf16", overrides=[core.Override("*", "always")])
    (warning,) = plan.warnings
    assert warning.code == "override_refused" and warning.endswith("; --opset 13 does.")
    worded = warning.worded(lambda option: f"<{option.name}={option.value}>")
    assert "'with --opset 9 {low}'" in worded and worded.endswith("; <opset=13> does.")
    assert pickle.loads(pickle.dumps(warning)).worded(str) == warning.worded(str)
    worker, bounds = core.Worker(), core.Bounds(outputs={"(text)": 0})
    with contextlib.closing(worker), pytest.raises(core.InputError) as caught:
        worker.submit(core.Job(kind="tune", model=str(model.path), plan=plan.to_json(), max_error=bounds)).result()
    assert caught.value.message.code == "no_aim" and "--generate" in str(caught.value)


def test_tune_is_the_function_even_once_its_subpackage_is_imported():
    from core.tune.search import Search

    assert inspect.isclass(Search) and inspect.isfunction(core.tune)
