"""Texts, pictures and clips, made for this project, and fed through the model's own processor."""

import numpy as np
from PIL import Image

from ...data.fill import fill, to_fixed_batch
from ...data.fit import Sample
from ...data.media.audio import AudioFeeder
from ...data.media.images import ImageFeeder
from ...data.media.processor import SIGNAL_FILES, TOKENIZER_FILES, Processor
from ...data.media.texts import Prompt
from ...data.media.tokens import Tokeniser
from ...data.roles import role, signal_input, takes_images, token_mask
from ...data.spec import Preprocessing
from ...errors import InputError
from ...model.model import Model
from . import signals, tokens
from .draft import Draft

_WORD = "hello"
_PARAGRAPH = (
    "The ferry left the harbour at 6:45, an hour late, because the fog had not lifted. Most of the passengers were "
    'asleep; a few stood at the rail and watched the lights go out behind them. "Will we still make the train?" a boy '
    "asked. Nobody knew. By noon the sea was flat and bright, the island had turned from grey to green, and the "
    "captain announced that lunch would be free for everyone on board."
)
_CODE = "for (i = 0; i < 1024; i++) { total += price[i] * 0.25; } // TODO!!!"
_FOREIGN = "Où est la gare ? Der Zug fährt um zwölf. 今日は晴れです。"
_PICTURE = 480, 640
_CLIP_SECONDS = 3


def drafts(model: Model, base: Sample, processor: Processor, chosen: Preprocessing) -> list[Draft]:
    """Empty if the model has no processor that can be used. One that the user named must work."""
    processor = processor.offline()
    try:
        return [*_texts(model, base, processor), *_signals(model, base, processor, chosen)]
    except InputError:
        if processor.named:
            raise
        return []


def _texts(model: Model, base: Sample, processor: Processor) -> list[Draft]:
    port = tokens.ids_input(model)
    if port is None or role(port) != "data" or not (processor.home(TOKENIZER_FILES) or processor.voice):
        return []
    tokenise, mask = Tokeniser(model, processor, set()), token_mask(model)
    made = {text: tokenise(Prompt(text)) for text in (_PARAGRAPH, _WORD, _CODE, _FOREIGN)}

    def ids(text: str) -> list[int]:
        row = made[text][port.name].reshape(-1)
        return (row[made[text][mask.name].reshape(-1) != 0] if mask and mask.name in made[text] else row).tolist()

    rows = (
        tokens.Row(_PARAGRAPH, ids(_PARAGRAPH)[: tokens.LONG]),
        tokens.Row(_WORD, ids(_WORD), is_prompt=True),
        tokens.Row(_CODE, ids(_CODE), "right"),
        tokens.Row(_FOREIGN, ids(_FOREIGN), "left"),
    )
    others = {one.name for one in model.inputs if one != port and role(one) == "data"}
    settings = {name: values for name, values in made[_WORD].items() if name in others}  # A Piper voice's.
    return tokens.of_rows(model, base | settings, rows, tokenise.pad_id, "text")


def _signals(model: Model, base: Sample, processor: Processor, chosen: Preprocessing) -> list[Draft]:
    def draft(name: str, made: Sample, noun: str) -> Draft:
        own = {port.name: base[port.name] for port in model.inputs if port.name in base and role(port) == "data"}
        return Draft(name, [base | fill(model, own | to_fixed_batch(model, made))], noun)

    has_files = processor.home(SIGNAL_FILES)
    if takes_images(model) and (has_files or chosen.mean or chosen.std or chosen.size):
        feeder = ImageFeeder(model, processor, chosen, set())
        pictures = signals.pictures(signals.scene(*_PICTURE), 0, 255)
        pixels = {name: np.broadcast_to(values, (*_PICTURE, 3)).astype(np.uint8) for name, values in pictures.items()}
        return [draft(name, feeder.of(Image.fromarray(values)), "image") for name, values in pixels.items()]
    is_audio = signal_input(model) and not tokens.ids_input(model)
    if is_audio and ((has_files and processor.setting("sampling_rate")) or chosen.sample_rate):
        audio = AudioFeeder(model, processor, chosen, set())
        clips = signals.sounds(audio.rate * _CLIP_SECONDS)
        return [draft(name, audio.of(wave.astype(np.float32)), "clip") for name, wave in clips.items()]
    return []
