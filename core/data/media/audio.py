"""From an audio file to a model's input: mono, at the model's sample rate, and through its feature extractor."""

from pathlib import Path

import numpy as np

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model
from ..fit import Sample
from ..roles import signal_input
from ..spec import Preprocessing
from .processor import Processor, require_package

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")


def read_audio(path: Path, rate: int) -> np.ndarray:
    soundfile = require_package("soundfile")
    try:
        with path.open("rb") as stream:
            channels, own_rate = soundfile.read(stream, dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError) as error:
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        raise InputError(f"The audio {path} cannot be read: {cause}. Save it as WAV or FLAC, or take it out.") from None
    if not channels.size:
        raise InputError(f"The audio {path} has no sound in it. Take it out.")
    mono = channels.mean(axis=1)
    return mono if own_rate == rate else require_package("soxr").resample(mono, own_rate, rate)


class AudioFeeder:
    def __init__(self, model: Model, processor: Processor, chosen: Preprocessing, notes: set[str]) -> None:
        port = signal_input(model)
        if port is None:
            raise InputError("The inputs are audio, and the model takes none. Give it the kind that it was made for.")
        self.port, self.names, self.notes = port, [port.name for port in model.inputs], notes
        self.extractor = processor.load("AutoFeatureExtractor")
        rate = getattr(self.extractor, "sampling_rate", None) or chosen.sample_rate
        if not rate:
            cause = "The model has no audio processor beside it, so its sample rate is not known."
            remedy = "Name one with {processor}, or for a model that takes the waveform itself, give {rate}."
            options = {"processor": Option("processor"), "rate": Option("sample-rate")}
            raise InputError(Diagnostic("no_processor", cause, remedy, **options))
        self.rate = rate
        lengths = [dim for dim in port.shape or () if isinstance(dim, int) and dim > 1]
        self.fixed = lengths[0] if len(lengths) == 1 and port.shape and port.shape[-1] == lengths[0] else None

    def __call__(self, path: Path) -> Sample:
        return self.of(read_audio(path, self.rate))

    def of(self, waveform: np.ndarray) -> Sample:
        """`waveform` is mono, at `rate`."""
        made = Sample()
        if self.extractor:
            made = dict(self.extractor(waveform, sampling_rate=self.rate, return_tensors="np"))
            values = np.asarray(made[self.extractor.model_input_names[0]])
        else:
            values = waveform[None]
        if values.ndim == 2:  # Still a waveform.
            if self.fixed and values.size != self.fixed:
                self.notes.add(f"Clips were cut or padded to the {self.fixed:,} samples that the model takes.")
                values, made = np.pad(values[0, : self.fixed], (0, max(self.fixed - values.size, 0))), {}
            values = values.reshape(*[1] * (len(self.port.shape or (1, 1)) - 1), -1)
        others = {name: np.asarray(array) for name, array in made.items() if name in self.names}
        return others | {self.port.name: values}
