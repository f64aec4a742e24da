"""Chooses among a folder's text, images and audio what the model takes, and feeds it one item at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.model import Model
from ..fill import SPEECH_RATE, fill, to_fixed_batch
from ..fit import Sample
from ..roles import signal_input, takes_images, token_input
from ..spec import Preprocessing
from . import audio, images, texts
from .processor import Processor
from .texts import Prompt
from .tokens import Tokeniser

SUFFIXES = {"image": images.SUFFIXES, "clip": audio.SUFFIXES, "text": texts.SUFFIXES}
# No decoder here reads these. Among the samples, such a file gives an error and is not skipped.
_UNREADABLE = {"image": (".heic", ".heif"), "clip": (".m4a", ".aac"), "text": ()}


class Media(NamedTuple):
    noun: str  # A key of SUFFIXES.
    files: dict[Path, str]  # Each with the name to show for it.


def nouns_for(model: Model) -> list[str]:
    """The kinds of media that the model could take, the likeliest first."""
    signals = (["image", "clip"] if takes_images(model) else ["clip", "image"]) if signal_input(model) else []
    text = ["text"] * bool(token_input(model))
    return signals + text if takes_images(model) else text + signals


def having(noun: str, files: Sequence[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in SUFFIXES[noun] + _UNREADABLE[noun]]


def feed(
    model: Model, media: Media, prompts: Sequence[Prompt], processor: Processor, chosen: Preprocessing, notes: set[str]
) -> Iterator[tuple[str, Sample]]:
    """Each item's name, and its sample. `prompts` are those that a `media` of text holds."""
    rate = SPEECH_RATE
    if media.noun == "text":
        tokenise = Tokeniser(model, processor, notes)
        items = ((prompt.text, tokenise(prompt)) for prompt in prompts)
    else:
        feeder = (images.ImageFeeder if media.noun == "image" else audio.AudioFeeder)(model, processor, chosen, notes)
        rate = getattr(feeder, "rate", rate)
        items = ((name, feeder(file)) for file, name in media.files.items())
    start = processor.setting("decoder_start_token_id") or 0
    return ((name, fill(model, to_fixed_batch(model, made), start_token=start, rate=rate)) for name, made in items)
