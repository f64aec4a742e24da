"""Accumulates one output's task metrics: KL divergence, changed predictions, IoU and cosine distance."""

import math
from collections import Counter

import numpy as np

from ...data.fit import is_float
from ..figures import Figure
from .interpretation import Interpretation, are_probabilities
from .pairs import OutputPair

_BLOCK = 1 << 16  # In float64, a few such blocks stay in the processor's cache.
_LEAST_PROBABILITY = 2.0**-24  # fp16's smallest number. A smaller probability is stored as 0.
# Two classes tie if their fp32 scores differ by less than this share of the average (top score - mean score).
_TIE = 0.01


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


class AnswerStats:
    """The statistics of consecutive shards merge exactly, so workers can compute them."""

    def __init__(self) -> None:
        self._worst: dict[Figure, float] = {}
        self._positions = 0  # How many rows of class scores were compared.
        self._kl: list[float] = []  # By sample, the sum over its positions.
        self._leads: list[float] = []  # By sample, the sum of (top score - mean score).
        self._gaps: list[float] = []  # For each changed prediction, how far apart fp32 scores the two classes.
        # For classes and masks: how often fp32 gives each value, and how often both models do.
        self._given: Counter[object] = Counter()
        self._same: Counter[object] = Counter()
        self._discrete: Figure = "changed"
        self._has_background = False

    @property
    def worst_kl(self) -> float:
        return self._worst.get("worst_kl", 0.0)

    @property
    def top1_agreement(self) -> float | None:
        return 1 - len(self._gaps) / self._positions if self._positions else None

    def add(self, meaning: Interpretation, fp32: np.ndarray, mixed: np.ndarray, counted: np.ndarray | None) -> None:
        """The two outputs have one shape. `counted` is as from `counted_elements`."""
        pair = OutputPair.of("", meaning, fp32, mixed)
        if meaning.is_scores and is_float(fp32.dtype):
            is_flat = meaning.kind == "label" and fp32.ndim > 0
            self._add_scores(pair, counted, fp32.size // (len(fp32) if meaning.has_batch else 1) if is_flat else 0)
        elif meaning.is_scores:
            self._has_background = meaning.kind == "tokens" or fp32.dtype == bool
            self._add_classes(fp32, mixed, counted)
        elif meaning.kind == "mask":
            self._discrete, self._has_background = "overlap", True
            ref, got = pair.masks()
            self._add_classes(ref, got, counted if ref.shape == fp32.shape else None)
        elif meaning.kind == "boxes":
            self._keep_worst("boxes", 1 - pair.unpadded().least_overlap)
        elif meaning.kind == "embedding":
            self._add_embeddings(meaning, fp32, mixed, counted)

    def _keep_worst(self, figure: Figure, value: float) -> None:
        self._worst[figure] = max(self._worst.get(figure, 0.0), value)

    def _add_scores(self, pair: OutputPair, counted: np.ndarray | None, width: int) -> None:
        """`width` is the number of classes, or 0 if that is the length of the last axis."""
        width = width or np.atleast_1d(pair.fp32).shape[-1]
        fp32, mixed = pair.fp32.reshape(-1, width), pair.mixed.reshape(-1, width)
        counted = None if counted is None else counted.reshape(-1, width)
        is_softmaxed, step, kl, lead = are_probabilities(fp32), max(1, _BLOCK // width), 0.0, 0.0
        for start in range(0, len(fp32), step):
            ref, got = (side[start : start + step].astype(np.float64) for side in (fp32, mixed))
            kept = np.isfinite(ref) & np.isfinite(got)
            if counted is not None:
                kept &= counted[start : start + step]
            if is_softmaxed:
                ref, got = (np.log(np.maximum(side, _LEAST_PROBABILITY)) for side in (ref, got))
            if width == 1:  # One logit scores a class against its absence.
                ref, got = (np.pad(side, ((0, 0), (1, 0))) for side in (ref, got))
                kept = kept.repeat(2, axis=1)
            if not kept.all():
                rows = kept.any(axis=1)
                ref, got, kept = *(np.where(kept, side, -np.inf)[rows] for side in (ref, got)), kept[rows]
            if not len(ref):
                continue
            own, other = _log_softmax(ref), _log_softmax(got)
            gap = np.subtract(own, other, out=np.zeros_like(own), where=kept)
            each = np.maximum(np.einsum("ij,ij->i", np.exp(own), gap), 0)
            self._keep_worst("worst_kl", float(each.max()))
            top, chosen = ref.max(axis=1), got.argmax(axis=1)
            kl, lead = kl + each.sum(), lead + (top - ref.mean(axis=1, where=kept)).sum()
            self._gaps += (top - ref[np.arange(len(ref)), chosen])[chosen != ref.argmax(axis=1)].tolist()
            self._positions += len(ref)
        self._kl.append(kl)
        self._leads.append(lead)

    def _add_classes(self, fp32: np.ndarray, mixed: np.ndarray, counted: np.ndarray | None) -> None:
        ref, got = (side.reshape(-1) if counted is None else side[counted] for side in (fp32, mixed))
        for counts, values in ((self._given, ref), (self._same, ref[ref == got])):
            counts.update(dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)))))

    def _add_embeddings(
        self, meaning: Interpretation, fp32: np.ndarray, mixed: np.ndarray, counted: np.ndarray | None
    ) -> None:
        """Each example's embedding is the mean over its real positions, as sentence models pool."""
        shape = len(fp32) if meaning.has_batch else 1, -1, fp32.shape[-1]
        kept = np.isfinite(fp32) if counted is None else np.isfinite(fp32) & counted
        ref, got = (side.reshape(shape).sum(1, np.float64, where=kept.reshape(shape)) for side in (fp32, mixed))
        own, other = np.linalg.norm(ref, axis=1), np.linalg.norm(got, axis=1)
        cosines = np.einsum("ij,ij->i", ref, got) / np.maximum(own * other, 1e-300)
        # An embedding that is zero but for rounding, as the mean of normalised positions can be, has no direction.
        size = np.abs(fp32.reshape(shape)).max(axis=(1, 2), initial=0, where=kept.reshape(shape))
        has_direction = (own > 1e-2 * size * kept.reshape(shape).any(axis=2).sum(axis=1)) & (ref != got).any(axis=1)
        self._keep_worst("cosine", 1 - float(cosines[has_direction].min(initial=1)))

    def merge(self, later: "AnswerStats") -> None:
        for figure, value in later._worst.items():
            self._keep_worst(figure, value)
        self._positions += later._positions
        self._kl += later._kl
        self._leads += later._leads
        self._gaps += later._gaps
        self._given += later._given
        self._same += later._same
        if later._given:
            self._discrete, self._has_background = later._discrete, later._has_background

    def figures(self) -> dict[Figure, float]:
        figures: dict[Figure, float] = {}
        if self._positions:
            tie = _TIE * math.fsum(self._leads) / self._positions
            figures["kl"] = math.fsum(self._kl) / self._positions
            figures["changed"] = sum(gap > tie for gap in self._gaps) / self._positions
        if total := self._given.total():
            # Agreeing on the background says nothing, so only places where either model has another value count.
            value, count = max(self._given.items(), key=lambda item: (item[1], str(item[0])))
            background = self._same[value] * (self._has_background and 2 * count > total)
            figures[self._discrete] = (total - self._same.total()) / (total - background or 1)
        return figures | self._worst
