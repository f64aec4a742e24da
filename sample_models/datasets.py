"""The samples' data. All of it ships with scikit-learn or with Python, so nothing is downloaded."""

import re
from dataclasses import dataclass
from pydoc_data.topics import topics

import numpy as np
from sklearn.datasets import load_digits

CONTEXT = 48
FIRST_CHARACTER = ord(" ")
ALPHABET_SIZE = ord("~") - FIRST_CHARACTER + 1

HELD_OUT_IMAGES = 360
HELD_OUT_WINDOWS = 32
HELD_OUT_PARAGRAPH_STEP = 10


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray
    labels: np.ndarray

    def halves(self) -> tuple["Examples", "Examples"]:
        return Examples(self.inputs[::2], self.labels[::2]), Examples(self.inputs[1::2], self.labels[1::2])


@dataclass(frozen=True)
class Dataset:
    train: Examples
    held_out: Examples


def digits() -> Dataset:
    """Handwritten digits as N x 1 x 8 x 8 images with values from 0 to 1."""
    source = load_digits()
    images = (source.images[:, None] / 16).astype(np.float32)
    labels = source.target.astype(np.int64)
    held_out, train = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT_IMAGES])
    return Dataset(Examples(images[train], labels[train]), Examples(images[held_out], labels[held_out]))


def language_reference() -> Dataset:
    """Windows of Python's language reference, where each character's label is the character after it."""
    paragraphs = _prose_paragraphs()
    train = _windows([text for index, text in enumerate(paragraphs) if index % HELD_OUT_PARAGRAPH_STEP])
    held_out = _windows(paragraphs[::HELD_OUT_PARAGRAPH_STEP])
    held_out = held_out[np.linspace(0, len(held_out) - 1, HELD_OUT_WINDOWS).astype(int)]
    return Dataset(Examples(train[:, :-1], train[:, 1:]), Examples(held_out[:, :-1], held_out[:, 1:]))


def _prose_paragraphs() -> list[str]:
    """Topics repeat whole sections, so keep each paragraph once: a copy would leak into the held-out text."""
    paragraphs = (" ".join(text.split()) for name in sorted(topics) for text in topics[name].split("\n\n"))
    printable = (re.sub(r"[^ -~]", "'", text) for text in paragraphs)
    return list(dict.fromkeys(text for text in printable if text.endswith(".")))


def _windows(paragraphs: list[str]) -> np.ndarray:
    ids = np.frombuffer(" ".join(paragraphs).encode("ascii"), np.uint8).astype(np.int64) - FIRST_CHARACTER
    return np.lib.stride_tricks.sliding_window_view(ids, CONTEXT + 1)
