"""Samples on which a fused op is most likely to differ from the nodes that it stands for."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.decoding import RunModel
from ...data.fill import fill
from ...data.fit import Sample, fit
from ...data.roles import cache_outputs, decoder_input, is_cross_attention, role, with_role
from ...errors import InputError
from ...model.model import Model
from ...runtime.runner import RunFailed
from . import tokens

_ROWS = (tokens.Row("left", range(11, 17), "left"), tokens.Row("right", range(21, 27), "right"))
_HOLES = slice(1, 5, 3)
_NEW_TOKENS = 3
_AT_EACH_STEP = ("positions", "cache_position", "use_cache", "zeros")


def awkward_samples(model: Model, base: Sample, run: RunModel) -> Iterator[tuple[str, Sample, dict[str, Any]]]:
    """Each with its name and fp32's outputs. `base` is a sample that runs. Any that the model refuses is left out."""
    has_tokens = tokens.ids_input(model) is not None
    rows = [draft.samples[0] for draft in tokens.of_rows(model, base, _ROWS)] if has_tokens else [base, base]
    name = "a batch with padding on both sides and holes in its mask" if has_tokens else "a batch of two"
    for some in (rows, rows[:1]) if has_tokens else (rows,):
        with contextlib.suppress(RunFailed, InputError):
            sample = fit(model, _with_holes(model, _batch(model, some)), name, set())
            yield name, sample, (outputs := run(sample))
            if has_tokens and cache_outputs(model):
                name = "several new tokens after a cache"
                sample = fit(model, _next_step(model, sample, outputs), name, set())
                yield name, sample, run(sample)
            return


def _batch(model: Model, rows: list[Sample]) -> Sample:
    batched = [port.name for port in model.inputs if len(port.shape or ()) > 1 and not isinstance(port.shape[0], int)]  # type: ignore[index]
    return rows[0] | {name: np.concatenate([row[name] for row in rows]) for name in batched if name in rows[0]}


def _with_holes(model: Model, sample: Sample) -> Sample:
    masks = {port.name: sample[port.name].copy() for port in with_role(model, "mask") if port.name in sample}
    for mask in (mask for mask in masks.values() if mask.ndim == 2):
        mask[-1, _HOLES] = 0
    return sample | masks


def _next_step(model: Model, sample: Sample, outputs: dict[str, Any]) -> Sample:
    ids = decoder_input(model) or tokens.ids_input(model)
    assert ids, "only a model that takes tokens has a next step"
    given = {
        port.name: sample[port.name] for port in model.inputs if port.name in sample and role(port) not in _AT_EACH_STEP
    }
    given |= {past: outputs[present] for past, present in cache_outputs(model).items() if outputs[present].size}
    new = given[ids.name] = sample[ids.name][..., -_NEW_TOKENS:]
    for mask in (port.name for port in with_role(model, "mask") if port.name in given):
        is_encoders = "decoder" not in mask if decoder_input(model) else is_cross_attention(mask)
        if not is_encoders and given[mask].ndim == new.ndim:
            given[mask] = np.concatenate([given[mask], np.ones_like(new, given[mask].dtype)], axis=-1)
    return fill(model, given)
