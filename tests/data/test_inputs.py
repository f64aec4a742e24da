"""Inputs as users bring them, and synthetic ones."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from onnx import numpy_helper

import core
from tests.helpers import normal

SAMPLE = {"Input:0": normal(2, 3), "ids": np.int64([[1, 2], [3, 4]])}


@pytest.fixture
def model(build):
    return build(
        'g (float[N,3] "Input:0", int64[N,T] ids) => (float[N,3] y, int64[N,T] z) { y = Relu("Input:0") z = Abs(ids) }'
    )


def npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def write(form, folder):
    if form == "npz":
        np.savez_compressed(folder / "a.npz", **SAMPLE)
        return folder / "a.npz"
    if form == "positional":
        np.savez(folder / "a.npz", *SAMPLE.values())
    elif form == "wide_and_narrow":
        np.savez(
            folder / "a.npz",
            **{"Input:0": np.asfortranarray(SAMPLE["Input:0"].astype(">f8")), "ids": SAMPLE["ids"].astype("i4")},
        )
        (folder / "._a.npz").write_bytes(b"what macOS leaves")
    elif form == "npy_by_name":
        for name, values in SAMPLE.items():
            np.save(folder / f"{name}.npy", values)
    elif form in ("test_data", "test_data_unnamed"):
        (folder / "test_data_set_0").mkdir()
        for at, (name, values) in enumerate(SAMPLE.items()):
            tensor = numpy_helper.from_array(values, name * (form == "test_data"))
            (folder / "test_data_set_0" / f"input_{at}.pb").write_bytes(tensor.SerializeToString())
        (folder / "test_data_set_0" / "output_0.pb").write_bytes(b"")
    elif form == "polygraphy":
        encoded = {
            name: {"array": base64.b64encode(npy(values)).decode(), "polygraphy_class": "ndarray"}
            for name, values in SAMPLE.items()
        }
        (folder / "a.json").write_text(json.dumps([encoded]), encoding="utf-16")
        return folder / "a.json"
    elif form == "lists":
        (folder / "a.json").write_text(json.dumps({name: values.tolist() for name, values in SAMPLE.items()}))
    return folder


@pytest.mark.parametrize(
    "form",
    ["npz", "positional", "wide_and_narrow", "npy_by_name", "test_data", "test_data_unnamed", "polygraphy", "lists"],
)
def test_every_form_gives_the_same_sample(form, model, tmp_path):
    (tmp_path / "in").mkdir()
    inputs = core.load_inputs(model, write(form, tmp_path / "in"))
    assert (len(inputs), inputs.synthetic, inputs.digest) == (1, False, core.load_inputs(model, SAMPLE).digest)
    for name, values in SAMPLE.items():
        np.testing.assert_array_equal(inputs[0][name], values, strict=True)


def test_a_folder_is_many_samples_in_natural_order(build, tmp_path):
    (tmp_path / "in").mkdir()
    for number in (10, 2, 1):
        np.save(tmp_path / "in" / f"s{number}.npy", np.float32([number]))
    inputs = core.load_inputs(build("g (float[1] x) => (float[1] y) { y = Relu(x) }"), tmp_path / "in")
    assert [sample["x"][0] for sample in inputs] == [1, 2, 10]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ids": np.float32([[0.5]])}, "holds 0.5"),
        ({"ids": np.uint64([[2**63]])}, "int64 cannot"),
        ({"Input:0": np.full((1, 3), 1e300)}, "float32 cannot"),
        ({"Input:0": np.full((1, 3), 2**24 + 1)}, "holds 16777217"),
        ({"Input:0": normal(1, 4)}, r"shape \[1, 4\], but the model takes \[N, 3\]"),
        ({"ids": np.array([["a"]])}, "the model takes int64"),
    ],
)
def test_what_would_lose_something_is_refused(model, change, words):
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(model, SAMPLE | change)


def test_an_array_too_many_is_left_out_with_a_note(model):
    assert core.load_inputs(model, SAMPLE | {"labels": np.zeros(2)}).notes == (
        "The model has no input 'labels', so that array was left out.",
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("form", ["npz", "npy", "pickle", "json"])
def test_a_pickle_is_never_loaded(form, model, tmp_path):
    trapped, file = np.array([Trap(tmp_path / "sprung")], object), tmp_path / f"in.{form}"
    if form == "npz":
        np.savez(file, ids=trapped)
    else:
        as_json = json.dumps([{"ids": base64.b64encode(npy(trapped)).decode()}]).encode()
        file.write_bytes({"npy": npy(trapped), "pickle": pickle.dumps(trapped), "json": as_json}[form])
    with pytest.raises(core.InputError, match="never loads pickles"):
        core.load_inputs(model, file)
    assert not (tmp_path / "sprung").exists()


def test_synthetic_inputs_are_seeded_and_valid(build):
    model = build(
        """g (int64[batch,T] ids, int64[batch,T] attention_mask, float[batch,2,past_length,4] cache)
            => (float[batch,T,4] y) {
            i = Identity(ids) y = Gather(table, i) }""",
        table=normal(11, 4),
    )
    inputs = core.load_inputs(model)
    assert (
        inputs.synthetic
        and inputs.digest == core.load_inputs(model).digest != core.load_inputs(model, core.InputSpec(seed=1)).digest
    )
    assert set(inputs[0]["ids"].ravel()) == set(range(11))
    assert (inputs[0]["attention_mask"] == 1).all()
    assert inputs[0]["cache"].shape == (1, 2, 0, 4)


@pytest.mark.parametrize(
    ("shapes", "ranges"),
    [
        ("Input:0:5x3,ids:5x7", "Input:0:-9..-8,ids:3..3"),
        ("Input:0:[5,3] ids:[5, 7]", "Input:0:[-9,-8], ids:[3,3]"),
        ("ids:5x7", "'Input:0':[-9e0,-8],ids:[3,3]"),
    ],
)
def test_shapes_and_ranges_in_both_syntaxes(model, shapes, ranges):
    (sample,) = core.load_inputs(model, core.InputSpec(shapes=shapes, ranges=ranges))
    assert (sample["Input:0"].shape, sample["ids"].shape) == ((5, 3), (5, 7))
    assert (sample["ids"] == 3).all() and (np.abs(sample["Input:0"] + 8.5) <= 0.5).all()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"shapes": "idz:1x2"}, "Its inputs are"),
        ({"shapes": "ids:1x-2"}, "is not a shape"),
        ({"shapes": "ids:1x2x3"}, "the model takes"),
        ({"shapes": "ids:1000000x1000000"}, "more than 16 GB"),
        ({"ranges": "ids:[5,1]"}, "is not a range"),
        ({"ranges": "ids:[0.2,0.8]"}, "cannot span"),
        ({"samples": 10**7}, "100,000 samples"),
    ],
)
def test_a_wrong_spec(model, spec, words):
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(model, core.InputSpec(**spec))


@pytest.fixture
def fixed(build):
    return build("g (float[2,3] x, int64[N] n, float[4,2] state, float rate) => (float[2,3] y) { y = Relu(x) }")


@pytest.mark.parametrize("how", ["stacked", "joined"])
def test_many_samples_in_one_file_are_split(how, fixed, tmp_path):
    samples = [
        {"x": normal(2, 3, seed=at), "n": np.int64([at, at]), "state": normal(4, 2, seed=at), "rate": np.float32(8)}
        for at in range(5)
    ]
    arrays = {
        name: np.stack(parts) if how == "stacked" else np.concatenate(parts, int(name == "state"))
        for name in ("x", "n", "state")
        if (parts := [sample[name] for sample in samples])
    }
    np.savez(tmp_path / "all.npz", **arrays, rate=8.0)
    inputs = core.load_inputs(fixed, tmp_path / "all.npz")
    assert (len(inputs), inputs.digest) == (5, core.load_inputs(fixed, samples).digest) and how in inputs.notes[0]


@pytest.mark.parametrize(("x", "n"), [((5, 3), (5,)), ((4, 2, 3), (3, 2)), ((2, 6), (2,))])
def test_arrays_that_do_not_split_evenly_are_refused(x, n, fixed):
    with pytest.raises(core.InputError, match="but the model takes"):
        core.load_inputs(fixed, {"x": normal(*x), "n": np.zeros(n, "i8"), "state": normal(4, 2), "rate": 8.0})


@pytest.mark.parametrize("names", [("x", "y"), ("input", "expected_output"), ("image_0", "scores_0"), ("x", "labels")])
def test_an_expected_output_beside_the_input_is_no_sample(names, build, tmp_path):
    (tmp_path / "in").mkdir()
    for value, name in enumerate(names):
        np.save(tmp_path / "in" / f"{name}.npy", np.float32([value]))
    inputs = core.load_inputs(build("g (float[1] x) => (float[1] scores) { scores = Relu(x) }"), tmp_path / "in")
    assert [sample["x"][0] for sample in inputs] == [0] and f"{names[1]}.npy was left out" in inputs.notes[0]


def test_json_may_hold_other_keys(model, tmp_path):
    extras = {"text": "a prompt", "meta": {"id": 1}, "spans": [[1], [2, 3]], "label": None}
    (tmp_path / "a.json").write_text(json.dumps({name: values.tolist() for name, values in SAMPLE.items()} | extras))
    inputs = core.load_inputs(model, tmp_path / "a.json")
    assert inputs.digest == core.load_inputs(model, SAMPLE).digest and len(inputs.notes) == len(extras)


def test_an_array_that_changes_after_loading_does_not_change_the_samples(build):
    plan = core.resolve(build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8)))
    x = normal(4, 8)
    inputs = core.load_inputs(plan.model, {"x": x})
    before = core.compare(plan, inputs, device="cpu").error
    x *= 3
    inputs[0]["x"][:] = 0
    core.compare(plan, inputs, device="cpu", metric=lambda fp32, _: fp32[0]["y"].fill(7) or 0)
    assert 0 < core.compare(plan, inputs, device="cpu").error == before < 1e-3


def test_a_file_that_changes_after_loading_is_not_held_against_the_old_outputs(model, tmp_path):
    np.savez(tmp_path / "a.npz", **SAMPLE)
    inputs, plan = core.load_inputs(model, tmp_path / "a.npz"), core.resolve(model)
    core.compare(plan, inputs, device="cpu")
    np.savez(tmp_path / "a.npz", **SAMPLE | {"ids": SAMPLE["ids"] + 1})
    with pytest.raises(core.InputError, match="have changed since"):
        core.compare(plan, inputs, device="cpu")


def test_a_root_is_checked_whenever_a_file_is_opened(model, tmp_path):
    (tmp_path / "root").mkdir()
    for file in ("root/a.npz", "secret.npz"):
        np.savez(tmp_path / file, **SAMPLE)
    inputs = core.load_inputs(model, core.InputSpec(path=str(tmp_path / "root"), root=str(tmp_path / "root")))
    (tmp_path / "root" / "a.npz").unlink()
    (tmp_path / "root" / "a.npz").symlink_to(tmp_path / "secret.npz")
    for use in (lambda: inputs[0], lambda: core.load_inputs(model, inputs.spec)):
        with pytest.raises(core.InputError, match="leads outside"):
            use()
