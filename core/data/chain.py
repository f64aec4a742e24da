"""The components of a folder that generate text together: perhaps an encoder, and one to three decoders."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..model.model import Model, Port, open_beside
from .decoding import Choose, Decoder, DecodeStep, RunModel, find_decoder
from .fit import Sample
from .media.processor import Processor
from .roles import cache_outputs, is_cross_attention, token_mask, with_role

# The names that optimum and transformers.js give them.
ENCODER, MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
PLAIN, WITH_PAST = "decoder_model.onnx", "decoder_with_past_model.onnx"
Runs = Mapping[Model, RunModel]  # What runs each component: fp32, or a mixed form of it.


class Route(NamedTuple):
    """One way to decode. `first` reads the prompt, and `later`, which may be the same model, takes the next steps."""

    first: Decoder
    later: Decoder

    def steps(self, runs: Runs, constant: Sample, prompt: list[int], choose: Choose) -> Iterator[DecodeStep]:
        later = self.later, runs[self.later.model]
        return self.first.steps(runs[self.first.model], constant, prompt, choose, later)


@dataclass(frozen=True, eq=False)
class Chain:
    encoder: Model | None
    routes: tuple[Route, ...]  # The first is the one that optimum and transformers.js take by default.

    @property
    def head(self) -> Model:
        """The component that takes the user's inputs."""
        return self.encoder or self.routes[0].first.model

    @functools.cached_property
    def decoders(self) -> dict[Model, Decoder]:
        return {decoder.model: decoder for route in self.routes for decoder in route}

    def models(self, *routes: Route) -> tuple[Model, ...]:
        """The components of these routes, or else of all, in the order in which they run."""
        decoders = (decoder.model for route in routes or self.routes for decoder in route)
        return tuple(dict.fromkeys(filter(None, (self.encoder, *decoders))))

    def links(self) -> Iterator[tuple[Model, str, Model, str]]:
        """Each output that feeds an input: the two components, each followed by its port."""
        for decoder in self.decoders if self.encoder else ():
            for port in _states(decoder):
                yield self.head, _encoded(self.head).name, decoder, port.name
        for route in self.routes:
            for before in (route.first.model, route.later.model):
                for past, present in cache_outputs(route.later.model, before).items():
                    yield before, present, route.later.model, past

    def starts(self, runs: Runs, sample: Sample, rows: int, start: int) -> Iterator[tuple[Sample, list[int]] | None]:
        """For each example of one of the head's samples: the inputs that stay the same at each step, and the prompt.

        None for an example that has no prompt. `start` is the token that a decoder begins with after an encoder.
        """
        if not self.encoder:
            yield from (self.routes[0].first.prompt(sample, row) for row in range(rows))
            return
        states = runs[self.encoder](sample)[_encoded(self.encoder).name]
        mask = sample.get(port.name) if (port := token_mask(self.encoder)) else None
        mask = mask if mask is not None and mask.shape == states.shape[:2] else np.ones(states.shape[:2])
        for row in range(rows):
            constant = Sample()
            for decoder in self.decoders:
                constant |= {port.name: states[row : row + 1] for port in _states(decoder)}
                masks = (port for port in with_role(decoder, "mask") if is_cross_attention(port.name))
                constant |= {port.name: mask[row : row + 1].astype(port.dtype) for port in masks}
            yield constant, [start]


def _is_states(port: Port) -> bool:
    return "float" in port.dtype and len(port.shape or ()) == 3


def _states(decoder: Model) -> list[Port]:
    return [port for port in with_role(decoder, "data") if _is_states(port) and is_cross_attention(port.name)]


def _encoded(encoder: Model) -> Port:
    return max(encoder.outputs, key=lambda port: (port.name == "last_hidden_state", _is_states(port)))


def _decoder(model: Model | None) -> Decoder | None:
    """Only one that needs nothing but tokens and an encoder's states."""
    found = find_decoder(model) if model else None
    return found if found and {*with_role(found.model, "data")} == {found.ids, *_states(found.model)} else None


def _is_causal(model: Model) -> bool:
    """By its config. The ports of a model that fills in masked tokens look the same."""
    return bool(re.search("ForCausalLM|LMHeadModel", str(Processor(model).setting("architectures"))))


def find_chain(models: Mapping[str, Model]) -> Chain | None:
    """From the models of one directory, by file name. A language model may have any name."""
    merged, plain, with_past = (_decoder(models.get(name)) for name in (MERGED, PLAIN, WITH_PAST))
    routes = [Route(merged, merged)] if merged else []
    if (first := plain or merged) and with_past and with_past.has_cache:
        pasts = {port.name for port in with_role(with_past.model, "cache")}
        routes += [Route(first, with_past)] * (pasts <= cache_outputs(with_past.model, first.model).keys())
    if plain and not any(plain in route for route in routes):
        routes.append(Route(plain, plain))
    if not routes:
        ordered = sorted(models, key=lambda name: name != "model.onnx")
        others = (_decoder(models[name]) for name in ordered if name != WITH_PAST)
        routes = [Route(one, one) for one in others if one and (one.has_cache or _is_causal(one.model))][:1]
    if not routes or not _states(routes[0].first.model):
        return Chain(None, tuple(routes)) if routes else None
    encoder = models.get(ENCODER)
    return Chain(encoder, tuple(routes)) if encoder and _is_states(_encoded(encoder)) else None


def chain_before(model: Model) -> Chain | None:
    """The chain that gives `model` its samples, if it is a decoder that lies beside the component which feeds it."""
    if model.path.name not in (MERGED, PLAIN, WITH_PAST):
        return None
    files = (model.path.with_name(name) for name in (ENCODER, MERGED, PLAIN, WITH_PAST))
    try:
        chain = find_chain({file.name: open_beside(model, file) for file in files if file.is_file()})
    except InputError:  # A damaged neighbour does not keep this model from being used alone.
        return None
    return chain if chain and model in chain.decoders and model is not chain.head else None
