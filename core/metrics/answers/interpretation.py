"""Interprets each output of one sample: its kind, and which of its positions a user would look at."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...data.fit import is_float
from ...data.roles import is_cache_output
from ...data.spec import CLASS_KINDS, OutputKind
from ...model.model import Model, graph_of
from ..figures import Family
from ..padding import Padding
from .kinds import OutputTraits, can_be, guess_kind, output_traits
from .matching import MatchCounts, match_rows

_DETECTED = 0.25  # The lowest confidence at which detectors are commonly deployed.


class SampleOutputs(NamedTuple):
    """What both models gave for one sample."""

    number: int
    rows: int  # How many examples the sample holds.
    expected: dict[str, Any]
    found: dict[str, Any]
    padding: Padding
    not_emulated: Counter[str]  # As in `Emulation`.


class Interpretation(NamedTuple):
    kind: OutputKind
    family: Family
    traits: OutputTraits
    has_batch: bool  # Whether its first axis runs over the examples.
    real: np.ndarray | None  # False at padding and at boxes that detect nothing. It is broadcastable to the output.

    @property
    def is_scores(self) -> bool:
        """Whether its floats, if it has any, score classes along the last axis."""
        return self.kind in CLASS_KINDS


def are_probabilities(values: np.ndarray) -> bool:
    """Whether each row along the last axis is a distribution."""
    return bool(values.size and values.min() >= 0 and np.abs(values.sum(axis=-1, dtype=np.float64) - 1).max() < 0.02)


def interpret_outputs(
    model: Model, given: SampleOutputs, chosen: Mapping[str, OutputKind], matched: MatchCounts
) -> tuple[SampleOutputs, dict[str, Interpretation]]:
    """`given` with the rows that a TopK or an NMS chose in fp32's order, and the interpretation of each tensor output.

    `chosen` has the kinds that the user gave. The rows are counted in `matched`.
    """
    graph, expected, padding, meanings = graph_of(model), given.expected, given.padding, {}
    traits, found = graph.derived(output_traits), match_rows(graph, expected, given.found, given.rows or 1, matched)
    for port in model.outputs:
        name, values = port.name, expected[port.name]
        if not isinstance(values, np.ndarray):
            continue
        # An NMS that finds one box gives the shape [1, 4], whose 1 is not a batch axis.
        has_batch = values.shape[:1] == (padding.batch,) and not (traits[name].is_ranked and values.shape == (1, 4))
        example = values[0, ...] if has_batch else values
        kind = chosen.get(name) or guess_kind(name, traits[name], example)
        kind = kind if can_be(kind, example) else "values"
        if kind == "label" and example.ndim > 1 and name not in chosen and port.shape:
            kind = "label" if isinstance(port.shape[-2:][0], int) else "tokens"  # A text that is one token long.
        family: Family = "values"
        if kind in CLASS_KINDS and not is_float(values.dtype):
            family = "classes"
        elif kind in CLASS_KINDS:
            is_sure = name in chosen or traits[name].is_logits or are_probabilities(values)
            family = "logits" if is_sure and example.size > 1 else "values"
        elif (kind == "embedding" and example.ndim > 1) or (is_cache_output(name) and name not in chosen):
            family = "features"
        real = _detected(values.shape[:-1], expected, found) if kind == "boxes" else padding.real(port, values)
        meanings[name] = Interpretation(kind, family, traits[name], has_batch, real)
    return given._replace(found=found), meanings


def _detected(rows: tuple[int, ...], expected: Mapping[str, Any], found: Mapping[str, Any]) -> np.ndarray | None:
    """Which boxes either model is confident of, if one output scores them. A detector discards the others."""
    scoring = [
        name
        for name, values in expected.items()
        if re.search("logit|score|prob|conf", name, re.IGNORECASE)
        and isinstance(values, np.ndarray)
        and is_float(values.dtype)
        and values.size
        and rows in (values.shape, values.shape[:-1])
        and values.shape == np.shape(found[name])
    ]
    if len(scoring) != 1 or not rows:
        return None
    ref, got = (side[scoring[0]].reshape(*rows, -1).astype(np.float64) for side in (expected, found))
    if not (np.isfinite(ref).all() and np.isfinite(got).all()):
        return None
    if ref.min() >= 0:  # Confidences, on whatever scale.
        kept = np.maximum(ref, got).max(axis=-1) >= _DETECTED * ref.max()
    elif ref.shape[-1] > 1 and np.mean((ref.argmax(axis=-1) == ref.shape[-1] - 1) & (ref[..., -1] > 0)) > 0.5:
        # As in DETR: a softmax, whose last class is "no object".
        odds = (np.exp(side - side.max(axis=-1, keepdims=True)) for side in (ref, got))
        kept = np.maximum(*(side[..., :-1].max(axis=-1) / side.sum(axis=-1) for side in odds)) >= _DETECTED
    else:  # A sigmoid for each class.
        kept = np.maximum(ref, got).max(axis=-1) >= np.log(_DETECTED / (1 - _DETECTED))
    return None if kept.all() else kept[..., None]
