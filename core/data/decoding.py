"""Greedy decoding with a language model, with a KV cache or without one."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..model.model import Model, Port, graph_of
from .fill import fill, growing_caches, past_length, to_fixed_batch
from .fit import Sample, numpy_dtype
from .roles import cache_axes, cache_outputs, decoder_input, is_cross_attention, role, table_rows, token_input

RunModel = Callable[[Sample], dict[str, Any]]  # From a sample to the outputs by name.
_PADDED_VOCABULARY = 0.9  # A model's logits and its embedding table may be padded to different lengths.


class DecodeStep(NamedTuple):
    feeds: Sample
    logits: np.ndarray  # For the next token.


class Decoder:
    """Runs a language model step by step. Get one from `find_decoder`."""

    def __init__(self, model: Model, ids: Port, logits: str) -> None:
        self.model, self.ids, self.logits = model, ids, logits
        self.ports = {port.name: port for port in model.inputs}
        growing = growing_caches(model)
        self.presents = cache_outputs(model)
        length = self.ids.shape[-1] if self.ids.shape else None
        self.window = length if isinstance(length, int) else None  # The fixed sequence length, if it has one.
        grows = all(port.name in self.presents and cache_axes(port)[1] is not None for port in growing)
        self.has_cache = bool(growing) and grows and self.window in (None, 1)

    def prompt(self, sample: Sample, row: int) -> tuple[Sample, list[int]] | None:
        """One example's inputs that stay the same at each step, and its tokens without padding.

        None if the sample is a decode step, whose earlier tokens are not known.
        """
        if past_length(self.model, {name: values.shape for name, values in sample.items()}):
            return None
        batch, is_seq2seq = len(sample[self.ids.name]), role(self.ids) == "decoder_ids"
        tokens, kept = sample[self.ids.name][row], {}
        for name, values in sample.items():
            kind = role(self.ports[name]) if name in self.ports else "data"
            is_encoders = "decoder" not in name if is_seq2seq else is_cross_attention(name)
            if name != self.ids.name and (kind == "data" or (kind == "mask" and is_encoders)):
                kept[name] = values[row : row + 1] if values.ndim > 1 and len(values) == batch else values
            elif kind == "mask" and values.ndim == 2:
                tokens = tokens[values[row, : len(tokens)] != 0]
        return (kept, tokens.tolist()) if len(tokens) else None

    def steps(self, run: RunModel, constant: Sample, prompt: list[int]) -> Iterator[DecodeStep]:
        """Yields the prefill, and then greedy decode steps without end."""
        tokens, cache, done = list(prompt), Sample(), 0
        while True:
            new = tokens[done:][: self.window] if self.has_cache else tokens[-(self.window or len(tokens)) :]
            feeds = self._feeds(constant | cache, new)
            outputs = run(feeds)
            if self.has_cache:
                done += len(new)
                # A merged encoder-decoder export returns the cross-attention cache on its first step only.
                presents = {past: outputs[present] for past, present in self.presents.items()}
                cache |= {past: values for past, values in presents.items() if values.size}
                if done < len(tokens):  # A model that takes one token at a time is still reading its prompt.
                    continue
            logits = np.asarray(outputs[self.logits][0], np.float32)
            logits = logits[min(len(new), len(logits)) - 1] if logits.ndim > 1 else logits
            yield DecodeStep(feeds, logits)
            tokens.append(int(logits.argmax()))

    def _feeds(self, given: Sample, tokens: list[int]) -> Sample:
        ids = np.array([tokens], numpy_dtype(self.ids))
        if self.window:  # With causal attention, padding on the right does not affect earlier tokens.
            ids = np.pad(ids, ((0, 0), (0, self.window - len(tokens))))
        return fill(self.model, to_fixed_batch(self.model, given | {self.ids.name: ids}))


def find_decoder(model: Model) -> Decoder | None:
    """A `Decoder` if the model takes tokens and returns logits over the same vocabulary, and else None."""
    ids = decoder_input(model) or token_input(model)
    if ids is None or len(ids.shape or (0, 0)) != 2:
        return None
    rows = table_rows(graph_of(model), ids.name)
    for port in sorted(model.outputs, key=lambda port: "logits" not in port.name):
        width = port.shape[-1] if port.shape else None
        if "float" in port.dtype and len(port.shape or (0, 0)) in (2, 3):
            if rows and isinstance(width, int):
                if _PADDED_VOCABULARY <= width / rows <= 1 / _PADDED_VOCABULARY:
                    return Decoder(model, ids, port.name)
            elif "logits" in port.name and len(port.shape or (0, 0, 0)) == 3:
                return Decoder(model, ids, port.name)
    return None
