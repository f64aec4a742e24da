"""Verifies in fp32 that the fused graph computes what its source does, and finds the fusions that do not.

Unlike the error of a plan, this covers every element of every output: padding and caches too.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..data.fit import Sample, is_float
from ..data.inputs import Inputs, digest_of
from ..emulate.candidate import Candidate, Outputs
from ..emulate.reference import cached_reference
from ..errors import DeviceError
from ..inputs.built_in.awkward import awkward_samples
from ..inputs.built_in.choose import built_in_inputs
from ..model import walk
from ..model.model import Model
from ..passes.fuse import Fused
from ..plan.fusing import fused_in_fp32
from ..plan.plan import Plan, rules_of
from ..progress import Progress
from ..record import Record
from ..runtime import journal
from ..runtime.runner import OutOfMemory
from ..text import format_error

TOLERANCE = 3e-4  # Another order of summing gives up to 1e-5 in a deep model, and any mistake 1e-2 or more.


class Verification(Record):
    wrong: dict[str, str]  # By the id of a fusion's anchor, a clause that says how it failed.


def verified(plan: Plan, inputs: Inputs, progress: Progress) -> Plan:
    """`plan` without the fusions that fail. A replayed plan is unchanged."""
    return plan if plan.replayed else without_fusions(plan, wrong_fusions(plan, inputs, progress))


def without_fusions(plan: Plan, wrong: Mapping[str, str]) -> Plan:
    return plan.edit(skip_fusions=(*plan.options.skip_fusions, *wrong.items())) if wrong else plan


def wrong_fusions(plan: Plan, inputs: Inputs, progress: Progress) -> dict[str, str]:
    """It runs the built-in inputs, or the first of `inputs` if the model takes none, and awkward samples like them."""
    rules, model = rules_of(plan), plan.model
    if not rules.fusing or not (whole := fused_in_fp32(rules, ())).made:
        return {}
    progress.step(0, "Verifying the fusions")
    built_in = built_in_inputs(model, inputs)
    data = whole.proto.SerializeToString(deterministic=True)
    key = journal.key_of("fusions", data, model.fingerprint, model.weights_hash, (built_in or inputs).digest)
    if not (found := journal.recall(key, Verification)):
        trial = _Trial(model, built_in or inputs, range(len(built_in)) if built_in else [inputs.first])
        found = Verification(wrong=_culprits(plan, trial, whole, progress) if trial.fault(whole) else {})
        journal.keep(key, found)
    return found.wrong


def _culprits(plan: Plan, trial: "_Trial", whole: Fused, progress: Progress) -> dict[str, str]:
    """Admits the fusions kind by kind, and halves each group that fails."""
    by_kind = itertools.groupby(sorted(whole.candidates, key=lambda one: one.kind), key=lambda one: one.kind)
    groups = [list(dict.fromkeys(one.anchor.id for one in group)) for _, group in by_kind]
    out, wrong = {node for group in groups for node in group}, dict[str, str]()
    while groups:
        progress.step(0, "Finding the fusions that fail")
        group = [node for node in groups.pop() if node not in wrong]
        if not (fault := trial.fault(fused_in_fp32(rules_of(plan), out.difference(group)))):
            out.difference_update(group)
        elif group[1:]:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        else:
            wrong |= dict.fromkeys(group, fault)
    return wrong


class _Trial:
    def __init__(self, model: Model, inputs: Inputs, numbers: Collection[int]) -> None:
        self._model, self._reference = model, cached_reference(model, inputs.digest, None)
        with Candidate.of_model(model).running() as emulation:

            def run(sample: Sample) -> Outputs:
                return next(emulation.over([(sample, digest_of(sample))])).values

            awkward = list(awkward_samples(model, inputs[inputs.first], run))
            self._reference.add((at, run(inputs[at])) for at in numbers if at not in self._reference)
        self._awkward, self._inputs, self._numbers = awkward, inputs, numbers

    def _cases(self) -> Iterator[tuple[str, Sample, Outputs]]:
        yield from self._awkward
        yield from ((self._inputs.origins[at].name, self._inputs[at], self._reference[at]) for at in self._numbers)

    def fault(self, fused: Fused) -> str | None:
        """How the fused graph differs from the source, as a clause."""
        name = "loading"
        try:
            with Candidate(lambda _: walk.copy_of(fused.proto), self._model).running() as emulation:
                for name, sample, expected in self._cases():
                    found = next(emulation.over([(sample, digest_of(sample))])).values
                    error = _error(expected, found)
                    if error > TOLERANCE:
                        size = f"by {format_error(error)}" if error < math.inf else "in shape or by NaN"
                        return f"in fp32 it differed from the source {size}, on {name[:60]}"
        except OutOfMemory:
            raise
        except DeviceError:
            return f"in fp32 it failed to run, on {name[:60]}"
        return None


def _error(expected: Mapping[str, Any], found: Mapping[str, Any]) -> float:
    """The worst relative L2 error. Integers count only if there is nothing else, since a tie can flip them."""
    arrays = {name: one for name, one in expected.items() if isinstance(one, np.ndarray) and one.dtype.kind in "fiub"}
    worst = 0.0
    for name in [name for name, one in arrays.items() if is_float(one.dtype)] or arrays:
        if arrays[name].shape != found[name].shape:
            return math.inf
        theirs, ours = (one.astype(np.result_type(one, np.float32), copy=False) for one in (arrays[name], found[name]))
        if not (finite := np.isfinite(theirs)).all():
            theirs, ours = theirs[finite], ours[finite]
        with np.errstate(over="ignore", invalid="ignore"):
            peak = max(-theirs.min(initial=0), theirs.max(initial=0)) or 1  # So that the squares do not overflow.
            error = float(np.linalg.norm((ours - theirs) / peak) / (np.linalg.norm(theirs / peak) or 1))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
