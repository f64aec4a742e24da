"""What kind of input a model takes, so that a form asks only for that."""

from ..model.model import Model
from ..record import Record
from ..system.hub import snapshot_of
from .decoding import find_decoder
from .media.feeding import SUFFIXES, nouns_for
from .media.processor import SIGNAL_FILES, TOKENIZER_FILES, Processor
from .roles import signal_input

_LONG = 1000  # Audio has an axis of at least this length, or a dynamic one.


class Needs(Record):
    noun: str | None  # What it most likely takes: text, image or clip. None for plain tensors.
    suffixes: tuple[str, ...]  # The file suffixes of that kind.
    has_processor: bool  # Whether a tokenizer or processor for it comes with the model.
    can_generate: bool


def input_needs(model: Model) -> Needs:
    """From the model's interface and the files beside it. Nothing is fetched or run."""
    processor, noun = Processor(model), next(iter(nouns_for(model)), None)
    files = TOKENIZER_FILES if noun == "text" else SIGNAL_FILES
    has_processor = bool(processor.home(files) or (noun == "text" and processor.voice) or snapshot_of(model.path))
    shape = (port.shape if (port := signal_input(model)) else None) or ()
    is_short = len(shape) > 1 and all(isinstance(dim, int) and dim < _LONG for dim in shape[1:])
    if noun == "clip" and is_short and not processor.home(files):
        noun = None  # A few features per row: tabular data, not audio.
    return Needs(
        noun=noun,
        suffixes=SUFFIXES[noun] if noun else (),
        has_processor=has_processor,
        can_generate=find_decoder(model) is not None,
    )
