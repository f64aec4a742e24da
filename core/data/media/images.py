"""From an image file to a model's input, through its processor or by size, mean and standard deviation."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model
from ...text import format_number
from ..fit import Sample, show_shape
from ..roles import channel_axis, signal_input
from ..spec import Preprocessing
from .processor import Processor

SUFFIXES = ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _in_8_bits(image: Image.Image, path: Path, notes: set[str]) -> Image.Image:
    """For 16 or 32 bits a pixel, which `convert` would clip. Such a file does not say which value is white."""
    pixels = np.asarray(image)
    whites = (1, 255, 65_535) if image.mode == "F" else (255, 65_535)
    white = next((white for white in whites if pixels.min() >= 0 and pixels.max() <= white), None)
    if white is None:
        span = f"{format_number(pixels.min())} to {format_number(pixels.max())}"
        raise InputError(f"The pixels of {path} run from {span}, which is no usual scale. Give it as a tensor.")
    if not (image.mode.startswith("I;16") and white == 65_535):
        notes.add(f"Images of over 8 bits whose pixels reach at most {white:,} were read with that as white.")
    return Image.fromarray(np.round(pixels * (255 / white)).astype(np.uint8))


def _opaque(image: Image.Image, notes: set[str]) -> Image.Image:
    """Composited on white, or on black if nothing would be seen on white."""
    image = image.convert("RGBA")
    if image.getchannel("A").getextrema() == (255, 255):
        return image
    for ground in ("white", "black"):
        shown = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
        if np.asarray(shown).min() < 255:
            break
    notes.add(f"Transparent pixels were made {ground}.")
    return shown


def read_image(path: Path, mode: str, notes: set[str]) -> Image.Image:
    """The image, rotated as its EXIF orientation says."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            image = _in_8_bits(image, path, notes)
        return (_opaque(image, notes) if image.has_transparency_data and mode != "RGBA" else image).convert(mode)
    except InputError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        cause = "it is in no format that Pillow knows" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"The image {path} cannot be read: {cause}. Save it as JPEG or PNG, or take it out.") from None


class ImageFeeder:
    def __init__(self, model: Model, processor: Processor, chosen: Preprocessing, notes: set[str]) -> None:
        port = signal_input(model)
        shape = (None,) * 4 if port is None or port.shape is None else port.shape
        if port is None or len(shape) not in (3, 4):
            raise InputError("The inputs are images, and the model takes none. Give it the kind that it was made for.")
        self.port, self.chosen, self.rank, self.notes = port, chosen, len(shape), notes
        self.axis = {"nchw": -3, "nhwc": -1, None: channel_axis(shape) or -3}[chosen.layout]
        channels, sides = shape[self.axis], shape[-2:] if self.axis == -3 else shape[-3:-1]
        self.channels = channels if isinstance(channels, int) else 3
        if self.channels not in _MODES:
            cause, remedy = "'{port}' is {shape}, which is no image in this layout.", "Check {option}."
            words = {"port": port.name, "shape": show_shape(shape), "option": Option("layout")}
            raise InputError(Diagnostic("no_image", cause, remedy, **words))
        fixed = (sides[0], sides[1]) if isinstance(sides[0], int) and isinstance(sides[1], int) else None
        self.size = chosen.size or fixed
        lengths = {len(values) for values in (chosen.mean, chosen.std) if values}
        if not lengths <= {1, self.channels} or 0 in (chosen.std or ()):
            raise InputError(f"Give one mean and one deviation, or {self.channels} of each. No deviation may be 0.")
        self.processor = processor.load("AutoImageProcessor")
        self.options = self._options() if self.processor else {}
        is_scale_unknown = not (self.processor or chosen.mean or chosen.std) and port.dtype != "uint8"
        if is_scale_unknown and not (chosen.size or chosen.layout):
            cause = "The model has no processor beside it, so how it wants its images is not known."
            remedy = "Name one with {processor}, or give {mean} and {std}, which for most ImageNet models are {usual}."
            options = {name: Option(name) for name in ("processor", "mean", "std")}
            usual = "0.485,0.456,0.406 and 0.229,0.224,0.225"
            raise InputError(Diagnostic("no_processor", cause, remedy, usual=usual, **options))
        if is_scale_unknown:
            notes.add("No mean or deviation was given, so pixels run from 0 to 1.")

    def _options(self) -> dict[str, Any]:
        """The arguments that override the processor's own settings."""
        own, options = self.processor, dict[str, Any]()
        for key, values in (("image_mean", self.chosen.mean), ("image_std", self.chosen.std)):
            if values:
                options |= {key: list(values * (self.channels // len(values))), "do_normalize": True}
        probe = Image.new(_MODES[self.channels], (48, 32))
        if not self.size or self._processed(probe, options).shape[1:] == self.size:
            return options
        (height, width), edge = self.size, dict(own.size).get("shortest_edge")
        self.notes.add(f"The processor's size was changed to {height}x{width}, which the model takes.")
        exact = {"height": height, "width": width}
        if getattr(own, "do_center_crop", False):  # Scale the resize too, so the crop covers the same part.
            scale = max(height / own.crop_size["height"], width / own.crop_size["width"])
            size = {key: round(value * scale) for key, value in dict(own.size).items() if value}
            return options | {"size": size, "crop_size": exact}
        return options | {"size": {"shortest_edge": height} if edge and hasattr(own, "crop_pct") else exact}

    def _processed(self, image: Image.Image, options: dict[str, Any]) -> np.ndarray:
        try:
            return np.asarray(self.processor(images=image, return_tensors="np", **options)["pixel_values"])[0]
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The processor fails on these images: {cause}. Check that it is this model's.") from error

    def __call__(self, path: Path) -> Sample:
        return self.of(read_image(path, _MODES[self.channels], self.notes))

    def of(self, image: Image.Image) -> Sample:
        image = image.convert(_MODES[self.channels])
        if self.processor:
            pixels = self._processed(image, self.options)
        else:
            image = image.resize(self.size[::-1], Image.Resampling.BILINEAR) if self.size else image
            pixels = np.atleast_3d(np.asarray(image))
            if self.port.dtype != "uint8":
                pixels = (pixels / 255 - (self.chosen.mean or 0)) / (self.chosen.std or 1)
            pixels = pixels.transpose(2, 0, 1)
        pixels = pixels.transpose(1, 2, 0) if self.axis == -1 else pixels
        return {self.port.name: pixels[None] if self.rank == 4 else pixels}
