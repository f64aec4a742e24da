"""A built-in sample that fp32 has not been tried on yet."""

from collections.abc import Sequence
from typing import NamedTuple

from ...data.fit import Sample


class Draft(NamedTuple):
    name: str  # For people: "a white picture", or a text itself.
    samples: Sequence[Sample]  # Alternatives, such as other lengths. The first that the model accepts is used.
    noun: str = "input"  # With a processor: text, image or clip.
    is_prompt: bool = False  # A model with a KV cache also gets the decode step that follows it.
    is_step: bool = False  # It is a decode step of the draft before it.
