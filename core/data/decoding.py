"""Greedy decoding with a language model, with a KV cache or without one."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..model.model import Model, Port, graph_of
from .fill import fill, growing_caches, past_length, to_fixed_batch
from .fit import Sample, numpy_dtype
from .roles import cache_axes, cache_outputs, decoder_input, is_cross_attention, role, table_rows, token_input

RunModel = Callable[[Sample], dict[str, Any]]  # From a sample to the outputs by name.
Choose = Callable[[list[int], np.ndarray], int]  # From the tokens so far and the logits, to the next token.
_PADDED_VOCABULARY = 0.9  # A model's logits and its embedding table may be padded to different lengths.


class DecodeStep(NamedTuple):
    feeds: Sample
    logits: np.ndarray  # For the next token.
    token: int  # The one that was chosen from them.


def likeliest(_: list[int], logits: np.ndarray) -> int:
    return int(logits.argmax())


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

    def steps(
        self,
        run: RunModel,
        constant: Sample,
        prompt: list[int],
        choose: Choose = likeliest,
        later: "tuple[Decoder, RunModel] | None" = None,
    ) -> Iterator[DecodeStep]:
        """Yields the prefill, and then decode steps without end. `later` runs those, if it is another model."""
        tokens, cache, done = list(prompt), Sample(), 0
        decoder, (follower, run_follower) = self, later or (self, run)
        pairs = cache_outputs(follower.model, self.model)
        while True:
            new = tokens[done:][: decoder.window] if follower.has_cache else tokens[-(self.window or len(tokens)) :]
            feeds = decoder.feeds(constant | cache, new)
            outputs = run(feeds)
            logits = np.asarray(outputs[decoder.logits][0], np.float32)
            if follower.has_cache:
                done += len(new)
                # An encoder-decoder export returns the cross-attention cache on its first step only.
                presents = {past: outputs[present] for past, present in pairs.items()}
                cache |= {past: values for past, values in presents.items() if values.size}
                decoder, run, pairs = follower, run_follower, follower.presents
                if done < len(tokens):  # A model that takes one token at a time is still reading its prompt.
                    continue
            logits = logits[min(len(new), len(logits)) - 1] if logits.ndim > 1 else logits
            tokens.append(choose(tokens, logits))
            yield DecodeStep(feeds, logits, tokens[-1])

    def feeds(self, given: Sample, tokens: list[int]) -> Sample:
        """All its inputs for these new `tokens`. `given` has the cache, and the inputs that stay the same."""
        given = {name: values for name, values in given.items() if name in self.ports}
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
