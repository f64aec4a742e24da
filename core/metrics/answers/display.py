"""Tensors as small PNG and WAV files in base64, for a page to embed."""

import base64
import io
import wave

import numpy as np
from PIL import Image, ImageDraw

from ...data.roles import channel_axis

_SIDE, _MOST_SECONDS, _MOST_BOXES = 224, 30, 20
_NOT_FINITE = (255, 0, 255)


def as_pixels(values: np.ndarray) -> np.ndarray:
    """Shaped [height, width, 1 or 3]. Other channel counts are averaged, and a vector is folded into a square."""
    values = np.asarray(values, np.float32)
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim < 2:
        side = int(np.ceil(np.sqrt(values.size)))
        values = np.pad(values.reshape(-1), (0, side * side - values.size), "edge").reshape(side, side)
    if values.ndim == 3 and (axis := channel_axis(values.shape)):
        return np.moveaxis(values, axis, -1)[..., :3]
    return values.reshape(-1, *values.shape[-2:]).mean(axis=0)[..., None]


def span_of(pixels: np.ndarray) -> tuple[float, float]:
    """The values to draw as black and as white. A flat picture is white if it is bright, and else black."""
    finite = pixels[np.isfinite(pixels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    return (low, high) if high - low > 1e-5 * abs(high) else (0.0, max(high, 1.0))


def picture(pixels: np.ndarray, span: tuple[float, float] | None = None) -> Image.Image:
    """`span` runs from black to white, and defaults to the pixels' own. NaN and Inf are magenta."""
    span, bad = span or span_of(pixels), ~np.isfinite(pixels).all(axis=-1)
    scaled = np.clip((np.where(bad[..., None], 0, pixels) - span[0]) / (span[1] - span[0] or 1), 0, 1)
    colours = np.broadcast_to(np.round(scaled * 255), (*bad.shape, 3)).astype(np.uint8)
    colours[bad] = _NOT_FINITE
    image = Image.fromarray(colours)
    image.thumbnail((_SIDE * 4, _SIDE) if image.width > 4 * image.height else (_SIDE, _SIDE))
    return image


def with_boxes(backdrop: Image.Image | None, corners: np.ndarray, extent: tuple[float, float]) -> Image.Image:
    """`extent` is the width and height of the backdrop, in the boxes' units."""
    image = backdrop.copy() if backdrop else Image.new("RGB", (_SIDE, _SIDE), "white")
    scale = np.tile(np.array(image.size) / extent, 2)
    for box in np.nan_to_num(corners[:_MOST_BOXES] * scale).clip(-_SIDE, 5 * _SIDE):
        ends = [*np.minimum(box[:2], box[2:]), *np.maximum(box[:2], box[2:])]
        ImageDraw.Draw(image).rectangle(ends, outline=(213, 94, 0), width=2)
    return image


def png(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def wav(values: np.ndarray, rate: int, peak: float) -> str:
    """The first 30 seconds, at full scale where they reach `peak`. NaN is silence."""
    sound = np.nan_to_num(np.asarray(values, np.float32).reshape(-1)[: _MOST_SECONDS * rate]).clip(-peak, peak) / peak
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.round(sound * 32767).astype("<i2").tobytes())
    return base64.b64encode(file.getvalue()).decode()
