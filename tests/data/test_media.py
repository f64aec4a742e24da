"""Text, photos and audio become what the model's own processor makes of them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import core
from tests import toys
from tests.helpers import minilm

TEXTS = ["the cat sat", "a café on the mat"]


@pytest.fixture
def speaker(tmp_path):
    return toys.language_model(tmp_path / "speaker", cache=False)


@pytest.fixture
def classifier(tmp_path):
    return toys.colour_classifier(tmp_path / "classifier")


def tokens_of(inputs):
    return [sample["input_ids"][0].tolist() for sample in inputs]


def noise(height, width, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("texts.TXT", TEXTS),
        ("texts.jsonl", [json.dumps({"id": 1, "text": text}, ensure_ascii=False) for text in TEXTS]),
        ("texts.csv", ["id;Prompt", *(f'1;"{text}"' for text in TEXTS)]),
    ],
    ids=["txt", "jsonl", "csv"],
)
def test_text_as_people_save_it(speaker, tmp_path, name, lines, ending, encoding):
    (tmp_path / name).write_bytes(ending.join([*lines, ""]).encode(encoding))
    inputs = core.load_inputs(speaker, tmp_path / name)
    assert tokens_of(inputs) == list(map(toys.ids, TEXTS))
    assert inputs[0]["attention_mask"].tolist() == [[1, 1, 1]] and inputs[0]["position_ids"].tolist() == [[0, 1, 2]]


def test_messages_go_through_the_chat_template(speaker, tmp_path):
    (tmp_path / "chat.jsonl").write_text('{"messages": [{"role": "user", "content": "the dog"}]}')
    assert tokens_of(core.load_inputs(speaker, tmp_path / "chat.jsonl")) == [toys.ids("user: the dog bot:")]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b" \n", "no text"),
        ("a.txt", "the cat\ncafé".encode("cp1252"), "Line 2 .* not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"id": 1}', "Line 2 .* no text"),
        ("a.csv", b"x,y\n1,2\n", "which column holds the text"),
        ("a.png", b"", "takes none"),
    ],
)
def test_text_that_cannot_be_used_says_where(speaker, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(core.InputError, match=words):
        core.load_inputs(speaker, tmp_path / name)


def test_a_processor_is_found_above_an_onnx_folder_or_is_named(speaker, tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS[0])
    for folder in (speaker.path.parent / "onnx", tmp_path / "alone"):
        folder.mkdir()
        shutil.copy(speaker.path, folder)
    below, alone = (core.open_model(tmp_path / name / "model.onnx") for name in ("speaker/onnx", "alone"))
    assert tokens_of(core.load_inputs(below, tmp_path / "a.txt")) == [toys.ids(TEXTS[0])]
    with pytest.raises(core.InputError, match="--processor"):
        core.load_inputs(alone, tmp_path / "a.txt")
    named = core.load_inputs(alone, tmp_path / "a.txt", processor=speaker.path.parent)
    assert tokens_of(named) == [toys.ids(TEXTS[0])]


def test_a_processors_own_code_is_never_run(classifier, tmp_path):
    home = classifier.path.parent
    (home / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"image_processor_type": "Custom", "auto_map": {"AutoImageProcessor": "custom.Custom"}}
    (home / "preprocessor_config.json").write_text(json.dumps(config))
    with pytest.raises(core.InputError, match="never runs"):
        core.load_inputs(classifier, toys.photos(tmp_path / "photos"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.hub
def test_minilm_gets_its_tokenizers_tensors_from_the_repository_that_it_came_from(tmp_path):
    from transformers import AutoTokenizer

    texts = ["A naïve café, at 9 o'clock.", "word " * 600]
    (tmp_path / "a.txt").write_text("\n".join(texts), encoding="utf-8")
    model = core.open_model(minilm())
    inputs, own = core.load_inputs(model, tmp_path / "a.txt"), AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    for sample, text in zip(inputs, texts, strict=True):
        np.testing.assert_equal(sample, dict(own(text, truncation=True, return_tensors="np")))
    assert "512 tokens" in inputs.notes[0] and model.name == "Xenova/all-MiniLM-L6-v2"


@pytest.mark.hub
@pytest.mark.floors
@pytest.mark.parametrize("repository", ["microsoft/resnet-50", "facebook/dinov2-small"])
@pytest.mark.parametrize("side", [224, 112])
def test_photos_equal_those_of_a_real_processor_at_the_models_size(repository, side, tmp_path):
    from transformers import AutoImageProcessor

    model = toys.colour_classifier(tmp_path / "model", processor=False, shape=f"3, {side}, {side}")
    Image.fromarray(noise(300, 451)).save(tmp_path / "a.png")
    options = {"size": {"shortest_edge": side}}
    if "dinov2" in repository:
        options = {"size": {"shortest_edge": 256 * side // 224}, "crop_size": {"height": side, "width": side}}
    own = AutoImageProcessor.from_pretrained(repository)(Image.open(tmp_path / "a.png"), return_tensors="np", **options)
    np.testing.assert_equal(core.load_inputs(model, tmp_path / "a.png", processor=repository)[0], dict(own))


def test_photos_as_people_save_them(classifier, tmp_path):
    folder, pixels, exif = tmp_path / "photos", noise(16, 16), Image.Exif()
    folder.mkdir()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(pixels)).save(folder / "1 turned.PNG", exif=exif)
    Image.fromarray(np.dstack([pixels, np.full((16, 16), 255, np.uint8)])).save(folder / "2 rgba.png")
    Image.fromarray(pixels[..., 0]).save(folder / "3 grey.png")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(folder / "10 deep grey.png")
    for stray in (".DS_Store", "._1 turned.PNG", "Thumbs.db", "notes.txt"):
        (folder / stray).write_bytes(b"\0")
    inputs, grey = core.load_inputs(classifier, folder), pixels[..., [0, 0, 0]]
    for sample, wanted in zip(inputs, (pixels, pixels, grey, grey), strict=True):
        normalised = (wanted / 255 - toys.IMAGE_PROCESSOR["image_mean"]) / 0.2
        np.testing.assert_allclose(sample["pixel_values"][0].transpose(1, 2, 0), normalised, atol=1e-5)
    assert inputs.notes == ("Left out, as no image: Thumbs.db, notes.txt.",)


def test_an_unreadable_photo_is_named(classifier, tmp_path):
    folder = toys.photos(tmp_path / "photos")
    (folder / "cut.jpg").write_bytes((folder / "red.JPG").read_bytes()[:200])
    with pytest.raises(core.InputError, match=r"cut\.jpg cannot be read"):
        core.load_inputs(classifier, folder)


@pytest.mark.parametrize(("shape", "wanted"), [("3, h, w", (1, 3, 6, 8)), ("h, w, 3", (1, 6, 8, 3))])
def test_photos_without_a_processor(shape, wanted, cli, refused, tmp_path):
    model = toys.colour_classifier(tmp_path / "model", processor=False, shape=shape)
    Image.new("RGB", (40, 30), (255, 51, 0)).save(tmp_path / "a.png")
    refused("--mean", "inputs", model.path, "a.png", "-o", "frozen")
    refused("not a size", "inputs", model.path, "a.png", "-o", "frozen", "--size", "big")
    options = "--size", "6x8", "--mean", "0.5", "--std", "0.5,0.1,0.25"
    assert cli("inputs", model.path, "a.png", "-o", "frozen", *options).status == 0
    values = np.load(tmp_path / "frozen" / "sample_00000.npz")["pixel_values"]
    assert values.shape == wanted
    np.testing.assert_allclose(np.moveaxis(values, wanted.index(3), -1)[0, 0, 0], [1, -3, -2], atol=1e-6)


def test_audio_is_mixed_to_mono_and_resampled(tmp_path):
    model = toys.amplifier(tmp_path / "model")
    for name, rate, channels in (("a.wav", 16_000, 1), ("b.WAV", 44_100, 2), ("c.flac", 8000, 1)):
        toys.clip(tmp_path / "clips" / name, rate, channels)
    with pytest.raises(core.InputError, match="--sample-rate"):
        core.load_inputs(model, tmp_path / "clips")
    inputs = core.load_inputs(model, tmp_path / "clips", preprocessing={"sample_rate": 16_000})
    assert (len(inputs), inputs.noun) == (3, "clip")
    for sample in inputs:
        np.testing.assert_allclose(sample["wave"][0, 200:-200], toys.tone(16_000)[200:-200], atol=2e-3)
    (tmp_path / "clips" / "d.wav").write_text("no sound")
    with pytest.raises(core.InputError, match=r"d\.wav cannot be read"):
        core.load_inputs(model, tmp_path / "clips", preprocessing={"sample_rate": 16_000})


def test_audio_goes_through_its_feature_extractor(tmp_path):
    config = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 8000, "do_normalize": True}
    model = toys.amplifier(tmp_path / "model", {"preprocessor_config.json": config})
    wave = core.load_inputs(model, toys.clip(tmp_path / "a.wav", 48_000))[0]["wave"]
    assert wave.shape == (1, 4000) and wave.std() == pytest.approx(1, abs=1e-3)


def test_text_for_a_piper_voice_becomes_phonemes_with_no_noise(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs the program espeak-ng")
    table = {symbol: [at] for at, symbol in enumerate("_^$.haɪˈ")}
    text = """g (int64[batch, n] input, int64[batch] input_lengths, float[3] scales) => (float[batch, n] output) {
        output = Cast<to=1>(input) }"""
    model = toys.saved(tmp_path / "voice", text, {"model.onnx.json": {"phoneme_id_map": table}})
    (tmp_path / "a.txt").write_text("Hi.")
    (sample,) = core.load_inputs(model, tmp_path / "a.txt")
    assert "".join(list(table)[at] for at in sample["input"][0]) == "^_h_ˈ_a_ɪ_._$"
    assert (sample["input_lengths"].tolist(), sample["scales"].tolist()) == ([13], [0, 1, 0])


def test_a_preview_shows_what_the_model_gets(speaker, tmp_path):
    (tmp_path / "a.txt").write_text("the <b>zebra</b> sat\n" * 6)
    preview = core.preview_inputs(speaker, tmp_path / "a.txt")
    assert (preview.count, preview.noun, len(preview.items)) == (6, "text", 4)
    assert "the &lt;unknown&gt; sat" in core.render_preview(preview)
