"""Tables, labels and pictures as users really have them. Each file in `inputs/` is easy to misread."""

import errno
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import core
from tests import toys
from tests.helpers import ROOT, normal

FILES = ROOT / "tests" / "inputs"
AS_THEY_ARE = {"preprocessing": {"mean": [0], "std": [1]}}


@pytest.fixture
def reader(tmp_path):
    return toys.text_classifier(tmp_path / "reader")


@pytest.fixture
def colours():
    return core.open_model(FILES / "model.onnx")


@pytest.fixture
def never_runs(monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: pytest.fail("The model was run."))


def texts(inputs):
    return [origin.name for origin in inputs.origins]


def written(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "wanted", "column"),
    [
        (
            "instructions.jsonl",
            ["Give three tips for staying healthy.", "Translate to French.\n\nHello"],
            "instruction",
        ),
        ("open_quote.tsv", ["first", '"Stop right there', "second row", "third row", "fifth row"], "sentence"),
        ("titled.csv", ["first one", "second"], "text"),
        ("pairs.tsv", ["Who won?"], "question' and 'sentence"),
        ("one_column.csv", ["Great film", "Awful"], "review"),
        ("bare_commas.csv", ["Hello, world", "Zwei"], "text"),
    ],
)
def test_texts_are_read_right_and_their_columns_named(name, wanted, column, reader):
    inputs = core.load_inputs(reader, FILES / name)
    assert texts(inputs) == wanted and any(f"'{column}'" in note for note in inputs.notes)
    assert name != "pairs.tsv" or inputs[0]["input_ids"].shape == (1, 4)


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("a.csv", "Content\nid,text\n1,a cat\n", ["a cat"]),
        ("a.csv", "My export\n\ntext\na cat\n", ["a cat"]),
        ("a.csv", "text\nHello, world\nBye, all\n", ["Hello, world", "Bye, all"]),
        ("a.csv", "utterance\nHi\nquestion\n", ["Hi", "question"]),
        ("a.csv", "the cat sat\nthe dog ran\n", ["the cat sat", "the dog ran"]),
        ("a.csv", "text,,\na cat,,\n", ["a cat"]),
        ("a.csv", ",review,label\n0,a cat,good\n", ["a cat"]),
        ("a.csv", "title,text\nA long title,a cat\n", ["a cat"]),
        ("a.csv", 'text,label\n"a ""cat""\non a mat",1\n', ['a "cat"\non a mat']),
        ("a.tsv", 'text\tlabel\n"a ""cat"""\t1\n"open\t0\nshut"\t1\n', ['a "cat"', '"open', 'shut"']),
        ("a.tsv", 'text\tlabel\n"two\nlines"\t1\n', ["two\nlines"]),
        ("a.csv", "id,sentence\n1,a\n2,b\n3,c\nnot known,d\n", list("abcd")),
        ("a.csv", f"id,text\n1,{'cat ' * 40_000}\n", ["cat " * 40_000]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_tables_as_people_lay_them_out(name, content, wanted, reader, tmp_path):
    assert texts(core.load_inputs(reader, written(tmp_path, name, content))) == wanted


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "My export\nutterance,act\nHi,question\n", "'utterance', 'act'"),
        ("a.csv", "query,doc\na cat,the dog sat\n", "'query', 'doc'"),
        ("a.csv", "text,text2\ncat,dog\n", "'text', 'text2'"),
        ("a.jsonl", '{"system": "Be brief.", "prompt": "a cat"}', "'system', 'prompt'"),
        ("a.csv", 'text,label\nfirst,0\n"open,1\nlast,0\n', "line 3 .* Close the quote"),
        ("a.csv", "label\n0\n1\n", "which column holds the text"),
    ],
)
def test_a_table_that_is_not_plain_is_refused(name, content, words, reader, tmp_path):
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(reader, written(tmp_path, name, content))


def test_the_user_names_the_columns(reader, cli, refused):
    on = "inputs", reader.path, FILES / "acts.csv", "-o", "saved"
    refused("the columns 'utterance', 'act'", *on)
    refused("There is no column 'say'", *on, "--column", "say")
    assert cli(*on, "--column", "Utterance", "--json").json["samples"] == 5
    assert core.load_inputs(reader, FILES / "acts.csv", columns=["utterance", "act"])[0]["input_ids"].shape == (1, 3)


def test_a_label_column_beside_the_text_gives_the_accuracy(reader, cli, tmp_path):
    inputs = core.load_inputs(reader, FILES / "reviews.csv")
    assert "".join(inputs.labels) == "10101100010101"
    assert "right of 14" in cli("compare", reader.path, "--inputs", FILES / "reviews.csv", "--device", "cpu").out
    table = written(tmp_path, "a.csv", "text,mood\na cat,good\n,bad\na dog,bad\n")
    assert core.load_inputs(reader, table, label_column="mood").labels == ["good", "bad"]


def test_a_label_column_that_does_not_fit_the_model_is_left_out(reader, tmp_path):
    inputs = core.load_inputs(reader, FILES / "pairs.tsv")
    assert inputs.labels is None and "'entailment' is none of the model's classes" in inputs.notes[0]
    assert core.load_inputs(toys.language_model(tmp_path / "speaker"), FILES / "reviews.csv").labels is None
    with pytest.raises(core.InputError, match="'entailment' is none"):
        core.load_inputs(reader, FILES / "pairs.tsv", labels=FILES / "pairs.tsv")


@pytest.mark.parametrize(
    ("labels", "folder"), [("image_id.csv", "photos"), ("file_name.csv", "photos"), ("by_class.csv", "by_class")]
)
def test_labels_are_matched_by_file(labels, folder, colours, cli):
    printed = cli("compare", colours.path, "--inputs", FILES / folder, "--labels", FILES / labels, "--mean", "0")
    assert "(6 and 6 right of 6)" in printed.out and "matched to the files by" in printed.err


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ("conflicting.csv", "gives a.png conflicting labels: '0' and '1'"),
        ("no_header.csv", "has no header"),
        ("ragged.json", "Example 2 has 2 labels"),
    ],
)
def test_labels_that_are_not_plain_are_refused_before_any_run(labels, words, colours, refused, never_runs):
    refused(words, "compare", colours.path, "--inputs", FILES / "photos", "--labels", FILES / labels, "--mean", "0")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("file,label\n1.png,0\n2.png,0\n", "could mean fox/1.png or tea/1.png"),
        ("id,label\n" + "x,0\n" * 6, "No column .* names the inputs' files"),
        ("file,kind,age\nfox/1.png,0,1\n", "'file', 'kind', 'age'.* --label-column"),
    ],
)
def test_labels_are_never_matched_by_a_guess(content, words, colours, tmp_path):
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(colours, FILES / "by_class", labels=written(tmp_path, "a.csv", content), **AS_THEY_ARE)


@pytest.mark.parametrize("header", ["", "picture,colour\n"])
def test_two_columns_need_no_known_names(header, colours, tmp_path):
    rows = "".join(f"{name},{at % 3}\n" for at, name in reversed(list(enumerate("abcdef"))))
    inputs = core.load_inputs(
        colours, FILES / "photos", labels=written(tmp_path, "a.csv", header + rows), **AS_THEY_ARE
    )
    assert inputs.labels == list("012012")


def test_deep_and_transparent_pictures_are_not_black(colours, tmp_path):
    inputs = core.load_inputs(colours, FILES / "not_black", **AS_THEY_ARE)
    pixels = {name: sample["pixel_values"] for name, sample in zip(texts(inputs), inputs)}
    assert pixels["black_on_clear.png"].max() == 1
    for name in ("float_half.tif", "int32_128.tif"):
        np.testing.assert_allclose(pixels[name], 128 / 255)
    white = np.full((16, 16, 4), 255, np.uint8)
    white[:8, :, 3] = 0
    Image.fromarray(white).save(tmp_path / "white.png")
    assert core.load_inputs(colours, tmp_path / "white.png", **AS_THEY_ARE)[0]["pixel_values"].mean() == 0.5
    Image.fromarray(np.full((16, 16), -1000, np.float32)).save(tmp_path / "scan.tif")
    with pytest.raises(core.InputError, match="run from -1,000"):
        core.load_inputs(colours, tmp_path / "scan.tif", **AS_THEY_ARE)


def test_pictures_are_found_at_any_depth_and_none_is_left_out_in_silence(colours, tmp_path):
    shutil.copytree(FILES / "by_class", tmp_path / "set" / "val")
    shutil.copy(FILES / "photos" / "a.png", tmp_path / "set")
    (tmp_path / "set" / "val" / "loop").symlink_to(tmp_path / "set")
    assert texts(core.load_inputs(colours, tmp_path / "set", **AS_THEY_ARE))[:2] == ["a.png", "val/fox/1.png"]
    assert len(core.load_inputs(colours, tmp_path / "set", **AS_THEY_ARE)) == 7
    np.savez(tmp_path / "set" / "x.npz", pixel_values=normal(1, 3, 16, 16))
    (note,) = core.load_inputs(colours, tmp_path / "set").notes
    assert note.endswith("tensors are the samples: a.png, val/fox/1.png, val/fox/2.png and 4 more.")


@pytest.mark.parametrize("command", [["compare"], ["blame"], ["convert", "-o", "o.onnx"], ["tune", "-o", "o.onnx"]])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--max-error", "nothing=1"], "no output 'nothing'"),
        (["--max-error", "accuracy=1%"], "--labels"),
        (["--max-error", "boxes=0.1"], "an output of boxes"),
        (["--max-error", "1", "--never", "nothing"], "nothing"),
    ],
)
def test_a_wrong_option_is_refused_before_any_run(command, options, words, colours, refused, never_runs):
    refused(words, command[0], colours.path, "--inputs", FILES / "photos", "--mean", "0", *command[1:], *options)


@pytest.mark.parametrize(("name", "line"), [("a.txt", "cat"), ("a.jsonl", json.dumps("cat")), ("a.csv", "a cat")])
def test_too_many_lines_are_refused_before_any_is_tokenised(name, line, reader, tmp_path):
    reader.path.with_name("tokenizer.json").write_text("{}")  # Tokenising would now give another error.
    with pytest.raises(core.InputError, match="more than 100,000 samples"):
        core.load_inputs(reader, written(tmp_path, name, f"{line}\n" * 100_001))


def test_a_full_disk_is_not_blamed_on_the_model(build, cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = build("g (float[1024,64] x) => (float[1024,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    monkeypatch.setattr("numpy.save", full)  # A disk cannot safely be filled for real.
    outcome = cli("convert", model.path, "-o", "o.onnx", "--memory", "1MB")  # So that the outputs go to disk.
    assert outcome.status == 3 and "No space left on device. Free some space, or set TMPDIR" in outcome.err
    assert "onnxruntime" not in outcome.err


@pytest.mark.parametrize("padding", ["", "x" * 2000], ids=["small", "large"])
def test_nesting_past_the_limit_is_not_called_damage(padding, tmp_path):
    proto = onnx.ModelProto()
    graph = proto.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.doc_string = padding
    (tmp_path / "deep.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(core.InputError, match="more than 28 deep"):
        core.open_model(tmp_path / "deep.onnx")
