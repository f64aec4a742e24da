"""Bad input gets status 2, one message with the cause, and leaves no file behind."""

import json
import os
import random
import resource
import signal
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

import core
from tests.helpers import CASES, ROOT, SAMPLES, command, normal, parse, seeds

MODEL = SAMPLES / "digits_cnn" / "model.onnx"
INPUTS = MODEL.with_name("inputs.npz")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (MODEL.read_bytes()[:5000], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(60), "PyTorch"),
        (b"\x80\x02}q\x00.", "PyTorch"),
        ((2).to_bytes(8, "little") + b"{}", "safetensors"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"just some text", "not an ONNX model"),
        (b"\x14\0\0\0ORTM" + bytes(60), "ORT format"),
        (b"\x1c\0\0\0TFL3" + bytes(60), "TensorFlow Lite"),
    ],
    ids=["empty", "cut", "lfs", "torch", "pickle", "safetensors", "html", "text", "ort", "tflite"],
)
def test_files_that_are_no_models(content, words, refused, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    refused(words, "convert", "m.onnx", "-o", "out.onnx")


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("does not exist", ["convert", "missing.onnx", "-o", "out.onnx"]),
        ("is a folder", ["convert", MODEL.parent, "-o", "out.onnx"]),
        ("Missing option", ["convert", MODEL]),
        ("fp8", ["convert", MODEL, "-o", "out.onnx", "--dtype", "fp8"]),
        ("Try op:Conv", ["convert", MODEL, "-o", "out.onnx", "--never", "op:Konv"]),
        ("Choose 17 to", ["convert", MODEL, "-o", "out.onnx", "--opset", "9"]),
        ("does not exist", ["convert", MODEL, "-o", "out.onnx", "--save-plan", "no/plan.json"]),
        ("would overwrite", ["convert", MODEL, "-o", "out.onnx", "--save-plan", "out.onnx"]),
        (
            "another graph",
            ["convert", MODEL, "-o", "out.onnx", "--plan", CASES.parent / "golden" / "external_data.plan.json"],
        ),
        ("Cannot read the plan", ["convert", MODEL, "-o", "out.onnx", "--plan", "missing.json"]),
        ("lacks the input", ["convert", MODEL, "-o", "out.onnx", "--inputs", CASES / "ml_ops" / "inputs.npz"]),
        ("no sample", ["compare", MODEL, "--inputs", "."]),
        ("not a device", ["compare", MODEL, "--device", "gpu"]),
        ("not an error bound", ["compare", MODEL, "--max-error", "small"]),
        ("not an error bound", ["compare", MODEL, "--max-error", "nan"]),
        ("Its outputs are 'logits'", ["compare", MODEL, "--max-error", "logit=1"]),
        ("has no plan", ["compare", MODEL, "--mixed", MODEL, "--dtype", "bf16"]),
        ("converted from this model", ["compare", MODEL, "--mixed", CASES / "ml_ops" / "model.onnx"]),
        ("not a time budget", ["tune", MODEL, "-o", "out.onnx", "--max-error", "1", "--budget", "0"]),
    ],
)
def test_wrong_arguments(words, arguments, refused):
    refused(words, *arguments)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "in").mkdir()
    proto = parse("g (float[4,8] x) => (float[4,800] y) { y = MatMul(x, w) }", w=normal(8, 800))
    onnx.save(proto, tmp_path / "in" / "m.onnx", save_as_external_data=True, location="out.onnx.data")
    return tmp_path / "in" / "m.onnx", tmp_path / "in" / "out.onnx.data"


def test_external_data_in_hugging_faces_shared_store(external, tmp_path, refused):
    repository, expected = tmp_path / "hub" / "models--owner--name", core.open_model(external[0]).weights_hash
    snapshot = repository / "snapshots" / ("a" * 40) / "onnx"
    for file, shared in zip(
        external, (tmp_path / "hub" / "blobs" / "0a" / "0a1", tmp_path / "hub" / "blobs" / "ff" / "ff1")
    ):
        for folder in (snapshot, repository / "blobs", shared.parent):
            folder.mkdir(parents=True, exist_ok=True)
        (repository / "blobs" / shared.name).symlink_to(file.replace(shared))
        (snapshot / file.name).symlink_to(f"../../../blobs/{shared.name}")
    assert core.open_model(snapshot / "m.onnx").weights_hash == expected
    shared.symlink_to(shared.replace(tmp_path / "elsewhere"))
    refused("outside the model's folder", "convert", snapshot / "m.onnx", "-o", "out.onnx")


def test_missing_or_cut_external_data(external, refused):
    model, data = external
    data.write_bytes(data.read_bytes()[:-4])
    refused("is cut short", "convert", model, "-o", "out.onnx")
    data.unlink()
    refused("out.onnx.data is missing", "convert", model, "-o", "out.onnx")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_models_folder(way, external, refused, tmp_path):
    model, data = external
    outside = data.rename(tmp_path / "elsewhere")
    proto = onnx.load(model, load_external_data=False)
    data.symlink_to(outside)
    location = {"relative": "../elsewhere", "absolute": str(outside), "link": data.name}[way]
    proto.graph.initializer[0].external_data[0].value = location
    model.write_bytes(proto.SerializeToString())
    refused("outside the model's folder", "convert", model, "-o", "out.onnx")


def test_a_hugging_face_cache_links_both_files_and_is_fine(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in external:
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert len(core.open_model(tmp_path / "snapshot" / "m.onnx").data_files) == 1


def test_the_source_is_never_overwritten(external, refused, tmp_path):
    model, data = external
    before = model.read_bytes(), data.read_bytes()
    os.link(model, tmp_path / "same.onnx")
    for target in (model, "same.onnx", "in/../in/m.onnx", data, "in/out.onnx"):
        refused("would overwrite", "convert", model, "-o", target)
    assert (model.read_bytes(), data.read_bytes()) == before


def test_weights_that_change_after_opening_are_not_exported(external, tmp_path):
    plan = core.resolve(core.open_model(external[0]))
    external[1].write_bytes(bytes(external[1].stat().st_size + 4))
    with pytest.raises(core.InputError, match="has changed since"):
        core.convert(plan, tmp_path / "out.onnx")
    assert not list(tmp_path.glob("*out.onnx*"))


def test_a_full_disk_leaves_the_old_file(tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    (tmp_path / "out.onnx").write_text("old")
    arguments = command("convert", MODEL, "-o", tmp_path / "out.onnx")
    # Under the limit, Python would cache truncated bytecode, and every later import of those modules would fail.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(arguments, preexec_fn=limit, env=variables, capture_output=True, text=True)
    assert done.returncode == 2 and "Free some space" in done.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.onnx", "old")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{ y = Relu(nothing) }", "which nothing defines"),
        ("{ a = Relu(y) y = Relu(a) }", "has a cycle"),
        ("{ y = Relu(x) y = Tanh(x) }", "defined twice"),
        ("{ y = MatMul(x, x) }", "not a valid model"),
        ("{ y = Div(x) }", "takes 2 inputs"),
        (
            '{ y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }',
            "calls itself",
        ),
    ],
)
def test_invalid_graphs(text, words, refused, tmp_path):
    (tmp_path / "m.onnx").write_bytes(parse(f"g (float[4,8] x) => (float[4,8] y) {text}").SerializeToString())
    refused(words, "convert", "m.onnx", "-o", "out.onnx")


def test_functions_that_would_expand_past_the_limit_are_refused_before_they_do(refused, tmp_path):
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    levels = [f"{header} F{n} (a) => (b) {{ c = local.F{n + 1}(a) b = local.F{n + 1}(c) }}" for n in range(25)]
    levels.append(f"{header} F25 (a) => (b) {{ b = Relu(a) }}")
    text = f"g (float[4] x) => (float[4] y) {{ y = local.F0(x) }} {' '.join(levels)}"
    (tmp_path / "m.onnx").write_bytes(parse(text).SerializeToString())
    refused("more than 1,000,000 nodes", "convert", "m.onnx", "-o", "out.onnx")


def test_inputs_on_which_fp32_itself_fails(build, refused, tmp_path):
    model = build("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=normal(4))
    np.savez(tmp_path / "in.npz", i=[9])
    refused("fp32 model fails on these inputs", "compare", model.path, "--inputs", "in.npz")


def test_inputs_that_are_cut_or_claim_an_absurd_size(refused, tmp_path):
    (tmp_path / "cut.npz").write_bytes(INPUTS.read_bytes()[:200])
    refused("damaged or cut short", "compare", MODEL, "--inputs", "cut.npz")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("image.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)})
    refused("huge.npz", "compare", MODEL, "--inputs", "huge.npz")


@pytest.mark.parametrize("case", ["if_outer_capture", "local_function", "resize_scales"])
@pytest.mark.sweep
def test_a_damaged_byte_never_gives_an_unforeseen_error(case, cli, tmp_path):
    chance, data = random.Random(0), (CASES / case / "model.onnx").read_bytes()
    statuses = set()
    for _ in seeds(30):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        outcome = cli("convert", "m.onnx", "-o", "out.onnx", "--save-plan", "plan.json", "--report", "r.html", "--json")
        assert "Halfwise met an" not in json.dumps(outcome.json)
        statuses.add(outcome.status)
    assert {0, 2} <= statuses


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("y = Mul(x, x, x)", "has 3 inputs"),
        ('y = Add(x, "")', "lacks its input B"),
        ('y = Transpose <perm = "0"> (x)', "perm of the wrong type"),
        ("short = Constant <value = int64[3] {2}> () y = Reshape(x, short)", "'short' does not fit its shape"),
    ],
)
def test_a_node_that_cannot_run_is_named_on_opening(node, words, build):
    with pytest.raises(core.InputError, match=words):
        build(f"g (float[2] x) => (float[2] y) {{ {node} }}")


@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf\r\n"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_a_model_written_as_text_is_told_its_format(form, mark, refused, tmp_path):
    file = tmp_path / "m.onnx"
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), file, format=form)
    file.write_bytes(mark + file.read_bytes())
    refused(f'format="{form}"', "convert", file, "-o", "out.onnx")


def test_the_damaged_models(cli, refused):
    damaged = ROOT / "tests" / "damaged"
    refused("has no type", "convert", damaged / "mutated_a.onnx", "-o", "out.onnx")
    assert cli("convert", damaged / "mutated_b.onnx", "-o", "out.onnx", "--report", "r.html").status == 1
    assert cli("convert", damaged / "mutated_b.onnx", "-o", "out.onnx", "--report", "r.html", "--unchecked").status == 0


def test_a_damaged_npy_header_and_an_unknown_compression(refused, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((1, 1, 8, 8), np.float32))
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes().replace(b"8, 8), }", b"8, 8(, }"))
    refused("damaged or cut short", "compare", MODEL, "--inputs", "a.npy")
    packed = bytearray(INPUTS.read_bytes())
    packed[packed.rindex(b"PK\x01\x02") + 10] = packed[packed.index(b"PK\x01\x02") + 10] = 99
    (tmp_path / "a.npz").write_bytes(packed)
    refused("Cannot unpack", "compare", MODEL, "--inputs", "a.npz")


@pytest.mark.parametrize("name", ["loop", "n" * 300, "loop/inside"], ids=["loop", "long", "in a loop"])
@pytest.mark.parametrize("place", ["model", "-o", "--inputs", "--plan", "--save-plan", "--report"])
def test_a_path_that_cannot_be_looked_up(name, place, refused, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    arguments = {"model": MODEL, "-o": "out.onnx", place: name}
    refused("cannot be used", "convert", arguments.pop("model"), *(part for pair in arguments.items() for part in pair))


def test_file_names_in_latin_1(cli, tmp_path):
    model, inputs, output = (os.fsdecode(b"caf\xe9." + ending) for ending in (b"onnx", b"npz", b"fp16.onnx"))
    (tmp_path / model).write_bytes(MODEL.read_bytes())
    (tmp_path / inputs).write_bytes(INPUTS.read_bytes())
    for more in ([], ["--json"]):
        assert cli("convert", model, "-o", output, "--inputs", inputs, "--report", "r.html", *more).status == 0
    assert "caf\\udce9.onnx" in (tmp_path / "r.html").read_text(encoding="utf-8") and (tmp_path / output).exists()


def test_a_contrib_op_whose_domain_is_not_imported(cli, tmp_path):
    proto = parse("g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) y = com.microsoft.Gelu(h) }", w=normal(8, 8))
    del proto.opset_import[1:]
    onnx.save(proto, tmp_path / "m.onnx")
    outcome = cli("convert", "m.onnx", "-o", "out.onnx", "--report", "r.html", "--json")
    assert outcome.status == 0, outcome.json
    assert outcome.json["heavy_low"] == 1
