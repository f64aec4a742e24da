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
    port = signal_input(model)
    if (
        noun == "clip"
        and port
        and not processor.home(files)
        and all(isinstance(dim, int) and dim < _LONG for dim in (port.shape or ())[1:])
        and len(port.shape or ()) > 1
    ):
        noun = None  # A few features per row: tabular data, not audio.
    return Needs(
        noun=noun,
        suffixes=SUFFIXES[noun] if noun else (),
        has_processor=has_processor,
        can_generate=find_decoder(model) is not None,
    )
