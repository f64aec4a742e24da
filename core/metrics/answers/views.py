"""Prepares one example for display: its input, and each output from both models."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from ...data.class_names import ClassNames
from ...data.fit import Sample, is_float
from ...data.inputs import Inputs, Origin
from ...data.roles import channel_axis, signal_input, token_input, with_role
from ...model.model import Model
from ...text import at_least, format_number, format_share
from . import display
from .agreements import decibels
from .generation import softmax
from .interpretation import are_probabilities
from .pairs import OutputPair
from .records import Example, MarkedText, OutputView, Side

# The most labels, numbers, tokens, outputs and embedding dimensions to show.
_TOP, _VALUES, _POSITIONS, _OUTPUTS, _STRIP = 5, 12, 1000, 8, 256
_CLASS_IDS = 20  # As many as there are boxes drawn.
_USUAL_RATE = 22_050


def _padding_mask(model: Model, example: Sample) -> np.ndarray | None:
    masks = (example[port.name] for port in with_role(model, "mask") if port.name in example)
    return next((mask != 0 for mask in masks if mask.ndim == 1), None)


def _marked(ref: str, got: str) -> tuple[MarkedText, MarkedText]:
    """Both texts, with the words that differ marked."""
    first, second = (re.findall(r"\w+|\W", text) for text in (ref, got))
    edits = difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return (
        tuple(("".join(first[start:end]), kind != "equal") for kind, start, end, _, _ in edits),
        tuple(("".join(second[start:end]), kind != "equal") for kind, _, _, start, end in edits),
    )


def _are_class_ids(pair: OutputPair) -> bool:
    """Whether it lists a class for each detection or position. Some detectors give those numbers as floats."""
    if pair.kind not in ("values", "tokens") or not re.search("label|class", pair.output, re.IGNORECASE):
        return False
    sides = pair.fp32, pair.mixed
    is_list = pair.fp32.dtype.kind in "iuf" and np.squeeze(pair.fp32).ndim <= 1
    return is_list and all(np.isfinite(side).all() and np.array_equal(side, np.abs(side).round()) for side in sides)


def _drawn(pixels: np.ndarray, span: tuple[float, float] | None = None, caption: str = "") -> Side:
    return Side(png=display.png(display.picture(pixels, span)), caption=caption)


class ExampleViewer:
    def __init__(self, model: Model, inputs: Inputs, names: ClassNames) -> None:
        self.model, self.names, self.processor, self.chosen = model, names, inputs.processor, inputs.spec.preprocessing
        voice = self.processor.voice.get("audio")
        own = voice.get("sample_rate") if isinstance(voice, dict) else self.processor.setting("sampling_rate")
        self.rate: int | None = self.chosen.sample_rate or own

    def example(self, number: int, origin: Origin, fed: Sample, pairs: Sequence[OutputPair], truth: Any) -> Example:
        given = self.given(origin, fed)
        if truth is not None and np.size(truth) == 1:
            label = np.asarray(truth).reshape(-1).tolist()[0]
            given = given.model_copy(update={"caption": f"The right label: {self.names.label(label)}"})
        ordered = sorted(pairs, key=lambda pair: pair.kind == "values")[:_OUTPUTS]
        return Example(number=number, given=given, views=tuple(self._view(pair.unpadded(), fed) for pair in ordered))

    def given(self, origin: Origin, fed: Sample, *, as_tokens: bool = False) -> Side:
        """Shows one example's input as the model gets it. `fed` has no batch axis."""
        if origin.noun != "clip" and (image := self._photo(fed)) is not None:
            return Side(png=display.png(image))
        signal, tokens = signal_input(self.model), token_input(self.model)
        if origin.noun == "clip" and signal:
            values = fed[signal.name]
            if values.size == values.shape[-1]:
                return self._sound(values, values)
            pixels = display.as_pixels(values)  # A spectrogram. With every frame, it would be drawn as a thin line.
            return _drawn(pixels[:, :: max(1, pixels.shape[1] // (3 * len(pixels)))])
        ids = fed.get(tokens.name) if tokens and (as_tokens or not origin.name) else None
        if ids is not None and ids.ndim == 1 and self.names.can_decode():
            used = _padding_mask(self.model, fed)
            ids = ids[used] if used is not None and used.shape == ids.shape else ids
            return Side(text=((self.names.text(ids[:_POSITIONS].tolist(), special=as_tokens), False),))
        return Side(text=((origin.name, False),) if origin.noun == "text" else ())

    def _photo(self, fed: Sample) -> Image.Image | None:
        """The input image, if there is one, with its normalisation undone where that is known."""
        port = signal_input(self.model)
        values = fed.get(port.name) if port else None
        if values is None or values.ndim != 3 or not values.size or not channel_axis(values.shape):
            return None
        pixels = display.as_pixels(values)
        mean = self.chosen.mean or self.processor.setting("image_mean")
        std = self.chosen.std or self.processor.setting("image_std")
        if np.size(mean) == np.size(std) == pixels.shape[-1] == 3:
            pixels = pixels * np.array(std) + np.array(mean)
        return display.picture(pixels)

    def _view(self, pair: OutputPair, fed: Sample) -> OutputView:
        kinds = {
            "label": self._labels,
            "tokens": self._tokens,
            "embedding": self._embedding,
            "image": self._image,
            "mask": self._mask,
            "audio": self._audio,
            "boxes": lambda pair: self._boxes(pair, fed),
            "values": self._values,
        }
        is_empty = not pair.fp32.size or not pair.mixed.size
        show = self._class_ids if _are_class_ids(pair) else kinds[pair.kind]
        shown = (self._values if is_empty else show)(pair)
        if pair.kind == "boxes" and not pair.fp32.size and not pair.mixed.size:
            shown["note"] = "Neither model detects anything."
        return OutputView(output=pair.output, kind=pair.kind, **shown)

    def _labels(self, pair: OutputPair) -> dict[str, Any]:
        def side(values: np.ndarray, chosen: np.ndarray) -> Side:
            scores = values.reshape(-1)
            if pair.classes != scores.size or np.isnan(scores).any():
                names = (self.names.label(item, pair.classes) for item in chosen.tolist()[:_TOP])
                return Side(labels=tuple((name, None) for name in names))
            odds = scores if are_probabilities(scores) else np.nan_to_num(softmax(scores))
            top = np.argsort(-scores, kind="stable")[:_TOP].tolist()
            return Side(labels=tuple((self.names.label(at, pair.classes), float(odds[at])) for at in top))

        ref, got = pair.choices
        note = "The same label." if np.array_equal(ref, got) else "The label changed."
        lacks_names = pair.fp32.dtype.kind != "O" and not self.names.has_classes(pair.classes)
        return {"fp32": side(pair.fp32, ref), "mixed": side(pair.mixed, got), "note": note, "lacks_names": lacks_names}

    def _class_ids(self, pair: OutputPair) -> dict[str, Any]:
        def text(ids: np.ndarray) -> str:
            names = (self.names.label(int(one)) for one in ids.reshape(-1)[:_CLASS_IDS])
            return ", ".join(names) + ", …" * (ids.size > _CLASS_IDS)

        first, second = _marked(text(pair.fp32), text(pair.mixed))
        return {"fp32": Side(text=first), "mixed": Side(text=second), "lacks_names": not self.names.has_classes(None)}

    def _tokens(self, pair: OutputPair) -> dict[str, Any]:
        def text(tokens: np.ndarray) -> str:
            are_ids = tokens.dtype.kind in "iu"
            return self.names.text(tokens.tolist(), pair.classes) if are_ids else " ".join(map(str, tokens))

        ref, got = pair.choices
        first, second = _marked(text(ref[:_POSITIONS]), text(got[:_POSITIONS]))
        same = int((ref == got).sum()) if ref.shape == got.shape else 0
        note = f"The top prediction at each position: the same at {same:,} of {len(ref):,}."
        lacks_names = not self.names.can_decode() and not self.names.has_classes(pair.classes)
        return {"fp32": Side(text=first), "mixed": Side(text=second), "note": note, "lacks_names": lacks_names}

    def _embedding(self, pair: OutputPair) -> dict[str, Any]:
        ref, got = (side[None, :_STRIP, None] for side in pair.directions)
        got = np.full_like(got, np.nan) if pair.is_broken else got
        pooled = ", averaged over positions" * (pair.fp32.size > pair.fp32.shape[-1])
        caption = f"The first {ref.size} of its dimensions" if pair.fp32.shape[-1] > _STRIP else ""
        first, second = (_drawn(side, display.span_of(ref), caption) for side in (ref, got))
        note = "NaN, Inf or another shape." if pair.is_broken else f"Cosine {at_least(pair.cosine, 6)}{pooled}."
        return {"fp32": first, "mixed": second, "note": note}

    def _image(self, pair: OutputPair) -> dict[str, Any]:
        ref, got = display.as_pixels(pair.fp32), display.as_pixels(pair.mixed)
        first, second = (_drawn(side, display.span_of(ref)) for side in (ref, got))
        if ref.shape != got.shape:
            return {"fp32": first, "mixed": second, "note": "The size changed."}
        with np.errstate(invalid="ignore"):
            gap = np.abs(got - ref).max(axis=-1, keepdims=True)
        largest = display.span_of(gap)[1]
        difference = _drawn(gap, (0, largest), f"White is {format_number(largest)}")
        note = "NaN and Inf are magenta."
        if not pair.is_broken:
            note = f"At most {format_share(pair.largest_gap)} of the range off."
        return {"fp32": first, "mixed": second, "difference": difference, "note": note}

    def _mask(self, pair: OutputPair) -> dict[str, Any]:
        if pair.is_broken:
            return self._image(pair)
        ref, got = (np.atleast_2d(side) for side in pair.masks())
        shown = self._image(replace(pair, fp32=ref.astype(np.float32), mixed=got.astype(np.float32)))
        changed = f"{int((ref != got).sum()):,} of {ref.size:,} elements have another class."
        return shown | {"difference": shown["difference"].model_copy(update={"caption": ""}), "note": changed}

    def _sound(self, values: np.ndarray, loudness_of: np.ndarray) -> Side:
        rate, peak = self.rate or _USUAL_RATE, max(map(abs, display.span_of(loudness_of))) or 1.0
        return Side(wav=display.wav(values, rate, peak), caption=f"{values.size / rate:.2f} s")

    def _audio(self, pair: OutputPair) -> dict[str, Any]:
        if pair.fp32.size != pair.mixed.size:
            note = "The length changed."
        elif pair.is_broken:
            note = "The mixed model gives NaN or Inf."
        else:
            note = f"The same length, and {decibels(pair.error)}."
        note += f" The sample rate is not known, so it plays at {_USUAL_RATE:,} Hz." * (not self.rate)
        return {"fp32": self._sound(pair.fp32, pair.fp32), "mixed": self._sound(pair.mixed, pair.fp32), "note": note}

    def _boxes(self, pair: OutputPair, fed: Sample) -> dict[str, Any]:
        corners, photo, port = pair.corners(), self._photo(fed), signal_input(self.model)
        reach = display.span_of(corners[0])[1]
        extent: Any = (1, 1) if reach <= 1.5 else (reach, reach)  # Coordinates up to 1.5 are relative to the image.
        if reach > 1.5 and photo and port:
            extent = display.as_pixels(fed[port.name]).shape[1::-1]
        drawn = [display.png(display.with_boxes(photo, side, extent)) for side in corners]
        first, second = (Side(png=png, caption=f"{len(side):,} boxes") for png, side in zip(drawn, corners))
        note = "The boxes changed." if pair.is_broken else f"The lowest IoU is {at_least(pair.least_overlap, 3)}."
        return {"fp32": first, "mixed": second, "note": note + " The first 20 are drawn." * (len(corners[0]) > 20)}

    def _values(self, pair: OutputPair) -> dict[str, Any]:
        def listed(values: np.ndarray) -> str:
            first = values.reshape(-1)[:_VALUES]
            shown = [f"{value:.4g}" for value in first.astype(float)] if is_float(values.dtype) else map(str, first)
            return "  ".join(shown) + "  …" * (values.size > _VALUES) or "empty"

        ref, got = listed(pair.fp32), listed(pair.mixed)
        return {"fp32": Side(text=((ref, False),)), "mixed": Side(text=((got, False),))}
