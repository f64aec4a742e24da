"""Counts, example by example, how far the two models agree, and puts that into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...data.class_names import ClassNames
from ...data.spec import CLASS_KINDS
from ...errors import InputError
from ...text import at_least, format_count, format_share
from ..bounds import TASK_METRICS
from .matching import MatchCounts
from .pairs import OutputPair
from .records import Agreement, Generation

_MOST_NEIGHBOURS = 2000  # The examples among which nearest neighbours are sought.
_CLOSE = 0.9  # A lower cosine or IoU is worded as a fault, and not as a guarantee.
_ORDER = (*TASK_METRICS, "(audio)", "(image)")


def _share(name: str, output: str, same: int, total: int, words: str) -> Agreement:
    return Agreement(name=name, output=output, error=(total - same) / total, words=words, same=same, total=total)


def decibels(error: float) -> str:
    if 0 < error < 1:
        return f"the difference is {-20 * math.log10(error):.0f} dB below the sound"
    return "the difference is as loud as the sound" if error else "there is no difference"


class AgreementCounter:
    """Accumulates the task metrics that are counted per example. `noun` is what an example is called."""

    def __init__(self, names: ClassNames, noun: str, matched: MatchCounts) -> None:
        self.names, self.noun, self.matched = names, noun, matched
        self._same: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2, int))  # Counts: [same, total].
        self._correct: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))  # Correct in [fp32, mixed], total.
        self._figures: dict[tuple[str, str], list[float]] = defaultdict(list)  # Keyed like `_same`: (kind, output).
        self._directions: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._broken = Counter[str]()  # By output: how many examples have NaN, Inf or another shape.
        self.neighbours: dict[int, tuple[int, int]] = {}  # By example: its nearest in fp32, and in the mixed model.

    def add(self, pairs: Sequence[OutputPair], truth: Any) -> bool:
        """Adds one example, and returns whether an answer changed. `truth` is its label, or None."""
        changed = False
        classifying = next((pair for pair in pairs if pair.kind in CLASS_KINDS), None)
        if truth is not None and classifying is not None:
            self._count_correct(classifying, truth)
        for pair in map(OutputPair.unpadded, pairs):
            key, changed = (pair.kind, pair.output), changed or pair.is_broken
            self._broken[pair.output] += pair.is_broken
            if pair.kind in CLASS_KINDS:
                ref, got = pair.choices
                same = int((ref == got).sum()) if ref.shape == got.shape else 0
                same, total = (int(same == len(ref)), 1) if pair.kind == "label" else (same, len(ref))
                self._same[key] += same, total
                changed |= same < total
            elif pair.kind == "embedding":
                self._figures[key].append(pair.cosine)
                if len(self._directions[pair.output]) < _MOST_NEIGHBOURS:
                    self._directions[pair.output].append(pair.directions)
            elif pair.kind == "audio":
                self._same[key] += pair.fp32.size == pair.mixed.size, 1
                self._figures[key] += [pair.error] * (pair.fp32.size == pair.mixed.size)
            elif pair.kind == "image":
                self._figures[key].append(pair.largest_gap)
            elif pair.kind == "boxes" and pair.fp32.shape == pair.mixed.shape:
                self._figures[key].append(pair.least_overlap)
        return changed

    def _count_correct(self, pair: OutputPair, truth: Any) -> None:
        ref, got = pair.choices
        wanted = np.asarray(truth).reshape(-1)
        if wanted.size == pair.classes and ref.size == 1 and wanted.dtype.kind in "fiub":  # One-hot.
            wanted = wanted.argmax(axis=0, keepdims=True)
        if wanted.size != ref.size:
            raise InputError(
                f"An example has {format_count(wanted.size, 'label')}, and '{pair.output}' makes "
                f"{format_count(ref.size, 'prediction')} for it. Give one label for each."
            )
        if ref.dtype.kind != "O" and (wanted.size == 1 or wanted.dtype.kind not in "iu"):
            wanted = np.array([self.names.number(label, pair.classes) for label in wanted.tolist()])
        counted = wanted >= 0 if wanted.dtype.kind == "i" else np.ones(wanted.size, bool)  # -100 marks "ignore".
        if pair.real is not None and pair.kind == "tokens" and pair.real.size == counted.size:
            counted &= pair.real.reshape(-1)
        right = [(side == wanted)[counted].sum() if side.shape == wanted.shape else 0 for side in (ref, got)]
        self._correct[pair.output] += *right, counted.sum()

    def agreements(self, texts: Collection[Generation], logits: str, more: Iterable[Agreement]) -> list[Agreement]:
        """The counted task metrics and `more`, the most informative first. `logits` is the output that `texts` use."""
        found = [*self._of_labels(), *self._of_rows(), *self._of_figures(), *self._of_neighbours(), *more]
        if total := len(texts):
            same = sum(item.first_difference is None for item in texts)
            noun = self.noun if self.noun in ("image", "clip") else "prompt"
            words = f"the same text on {same:,} of {format_count(total, noun)}"
            found.append(_share("(text)", logits, same, total, words))
        return sorted(found, key=lambda item: _ORDER.index(item.name))

    def _of_labels(self) -> Iterator[Agreement]:
        for (kind, output), counts in self._same.items():
            same, total = counts.tolist()
            if kind == "label":
                words = f"the same label on {same:,} of {format_count(total, self.noun)}"
                yield _share("(labels)", output, same, total, words)
            elif kind == "tokens" and total:
                words = f"the same prediction at {same:,} of {format_count(total, 'position')}"
                yield _share("(labels)", output, same, total, words)
        for output, counts in self._correct.items():
            ref, got, total = counts.tolist()
            if total:
                words = f"accuracy {got / total:.1%} against fp32's {ref / total:.1%}"
                words += f" ({got:,} and {ref:,} right of {total:,})"
                figures = {"error": max(ref - got, 0) / total, "fp32": ref / total, "mixed": got / total}
                yield Agreement(name="(accuracy)", output=output, words=words, total=total, **figures)

    def _of_rows(self) -> Iterator[Agreement]:
        matched = self.matched
        if matched.rows:
            noun = "detection" if any(kind == "boxes" for kind, _ in self._figures) else "ranked row"
            same = matched.rows - matched.lost
            words = f"the same {same:,} of {format_count(matched.rows, noun)}"
            words += f", {matched.moved:,} of them in another place" * bool(matched.moved)
            words += f"; {format_count(matched.first_changed, 'list')} with another first" * bool(matched.first_changed)
            yield _share("(rows)", matched.output, same, matched.rows, words)

    def _if_broken(self, kind: str, output: str) -> str:
        """A broken output has no cosine or IoU. The 0 that a bound sees in its place is no figure to quote."""
        broken, total = self._broken[output], format_count(len(self._figures[kind, output]), self.noun)
        return f"NaN, Inf or another shape on {broken:,} of {total}" * bool(broken)

    def _of_figures(self) -> Iterator[Agreement]:
        for (kind, output), figures in self._figures.items():
            every = f"all {format_count(len(figures), self.noun)}" if len(figures) > 1 else f"1 {self.noun}"
            least, most = min(figures, default=0.0), max(figures, default=math.inf)
            if kind == "embedding":
                words = f"a cosine of {at_least(least, 6)} or more on {every}"
                poor = f"a cosine as low as {least:.2f}"
                words = self._if_broken(kind, output) or (words if least >= _CLOSE else poor)
                yield Agreement(name="(cosine)", output=output, error=1 - least, words=words)
            elif kind == "boxes":
                words = f"every box overlaps fp32's by an IoU of {at_least(least, 3)} or more"
                poor = f"a box overlaps fp32's by an IoU of only {at_least(least, 2)}"
                words = self._if_broken(kind, output) or (words if least >= _CLOSE else poor)
                yield Agreement(name="(boxes)", output=output, error=1 - least, words=words)
            elif kind == "image":
                words = f"no pixel off by more than {format_share(most)} of the range on {every}"
                yield Agreement(name="(image)", output=output, error=most, words=words if most < 1 else "ruined pixels")
            else:
                same, total = self._same[kind, output].tolist()
                words = f"the same length on {same:,} of {format_count(total, 'clip')}"
                words += f", and at worst {decibels(most)}" * bool(figures)
                error = most if same == total else math.inf
                yield Agreement(name="(audio)", output=output, error=error, words=words, same=same, total=total)

    def _of_neighbours(self) -> Iterator[Agreement]:
        for output, directions in self._directions.items():
            if len(directions) < 3 or len({side.shape for pair in directions for side in pair}) > 1:
                continue
            ref, got = (side @ side.T - 3 * np.eye(len(side)) for side in map(np.array, zip(*directions)))
            nearest, chosen = ref.argmax(axis=1), got.argmax(axis=1)
            is_same = ref[np.arange(len(ref)), chosen] >= ref.max(axis=1) - 1e-12  # A tie counts as same.
            is_same &= [mixed.any() or not fp32.any() for fp32, mixed in directions]
            chosen = np.where(is_same, nearest, chosen)
            self.neighbours = self.neighbours or dict(enumerate(zip(nearest.tolist(), chosen.tolist())))
            same, total = int(is_same.sum()), len(directions)
            words = f"the same nearest neighbour for {same:,} of {format_count(total, self.noun)}"
            yield _share("(neighbours)", output, same, total, words)
