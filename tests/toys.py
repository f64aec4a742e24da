"""Tiny models that take text, photos and audio, each in a folder with its processor's files."""

import json

import numpy as np
import onnx
import soundfile
import tokenizers
from PIL import Image

import core
from tests.helpers import normal, parse

WORDS = ["<pad>", "<end>", "<unknown>", "the", "cat", "dog", "sat", "ran", "on", "a", "mat", "café", "user:", "bot:"]
WIDTH = 8
_LANGUAGE = {
    "table": normal(len(WORDS), WIDTH, scale=200),  # Its squares overflow fp16.
    "places": normal(64, WIDTH, scale=200),
    "head": normal(WIDTH, len(WORDS), seed=1) * (np.arange(len(WORDS)) > 2).astype(np.float32),
    "two": np.float32(2),
    "one": np.array([1]),
    "time": np.int64(1),
    "last": np.array([2]),
    "far": np.array([1000]),
}
_EMBED = "e = Gather(table, input_ids)  p = Gather(places, position_ids)  h = Add(e, p)"
_SUM = "f = Cast<to=1>(attention_mask)  m = Unsqueeze(f, last)  seen = Mul({0}, m)  sums = CumSum(seen, time)"
_HEAD = """[square] q = Pow({0}, two)  v = ReduceMean<axes=[-1]>(q)  r = Sqrt(v)  n = Div({0}, r)
    logits = MatMul(n, head)"""


def saved(folder, text, files=(), **weights):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text, **weights), folder / "model.onnx")
    for name, fields in dict(files).items():
        (folder / name).write_text(json.dumps(fields))
    return core.open_model(folder / "model.onnx")


def tokenizer_files(**settings):
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": "<pad>",
        "eos_token": "<end>",
        "chat_template": "{% for m in messages %}user: {{ m.content }} {% endfor %}bot:",
    }
    return {"tokenizer.json": json.loads(made.to_str()), "tokenizer_config.json": config | settings}


def ids(text):
    return [WORDS.index(word) for word in text.split()]


def language_model(folder, *, cache=True):
    """A running sum stands in for attention. With a KV cache or without, it is the same function."""
    ports = "int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids"
    logits = f"float[batch, new, {len(WORDS)}] logits"
    text = f"g ({ports}) => ({logits}) {{ {_EMBED} {_SUM.format('h')} {_HEAD.format('sums')} }}"
    if cache:
        text = f"""g ({ports}, float[batch, past_length, {WIDTH}] past_0) =>
            ({logits}, float[batch, total, {WIDTH}] present_0) {{
            {_EMBED} present_0 = Concat<axis=1>(past_0, h) {_SUM.format("present_0")}
            done = Shape<start=1, end=2>(past_0)  fresh = Slice(sums, done, far, one) {_HEAD.format("fresh")} }}"""
    return saved(folder, text, tokenizer_files(), **{key: _LANGUAGE[key] for key in _LANGUAGE if key in text})


def greedy(prompt, count):
    """What the language model writes, by numpy alone."""
    tokens = ids(prompt)
    for _ in range(count):
        total = (_LANGUAGE["table"][tokens] + _LANGUAGE["places"][: len(tokens)]).sum(axis=0)
        tokens.append(int((total @ _LANGUAGE["head"]).argmax()))
    return " ".join(WORDS[token] for token in tokens[-count:])


def text_classifier(folder):
    text = """g (int64[batch, n] input_ids) => (float[batch, 2] logits) {
        e = Gather(table, input_ids)  mean = ReduceMean<axes=[1], keepdims=0>(e)  logits = MatMul(mean, head) }"""
    files = tokenizer_files() | {"config.json": {"id2label": {0: "bad", 1: "good"}}}
    return saved(folder, text, files, table=normal(len(WORDS), WIDTH), head=normal(WIDTH, 2))


COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}
IMAGE_PROCESSOR = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 16, "width": 16},
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.2, 0.2],
}


def colour_classifier(folder, *, processor=True, shape="3, 16, 16"):
    """Names a photo's strongest channel."""
    axes = "2, 3" if shape.startswith("3") else "1, 2"
    text = f"""g (float[batch, {shape}] pixel_values) => (float[batch, 3] logits) {{
        means = ReduceMean<axes=[{axes}], keepdims=0>(pixel_values)  logits = MatMul(means, eye) }}"""
    files = {"config.json": {"id2label": dict(enumerate(COLOURS))}}
    files |= {"preprocessor_config.json": IMAGE_PROCESSOR} if processor else {}
    return saved(folder, text, files, eye=np.eye(3, dtype=np.float32))


def photos(folder):
    folder.mkdir(parents=True)
    for name, colour in COLOURS.items():
        Image.new("RGB", (40, 30), colour).save(folder / f"{name}.JPG")
    return folder


def amplifier(folder, files=()):
    text = "g (float[batch, time] wave) => (float[batch, time] audio) { audio = Mul(wave, gain) }"
    return saved(folder, text, files, gain=0.7)


def tone(rate, seconds=0.5):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def clip(path, rate, channels=1):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.tile(tone(rate)[:, None], channels), rate)
    return path
