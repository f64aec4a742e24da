"""Single examples, to look at: what the model will be fed, and what both models give."""

import itertools
from pathlib import Path
from typing import Any

from ..data.class_names import ClassNames
from ..data.fit import show_shape
from ..data.inputs import Inputs, one_sample
from ..data.roles import batch_size
from ..data.shards import Shard
from ..data.spec import Provenance
from ..emulate.candidate import Candidate
from ..errors import InputError
from ..inputs.load import InputSource, own_or_heads
from ..metrics.answers.collector import AnswerCollector, row_of
from ..metrics.answers.interpretation import interpret_outputs
from ..metrics.answers.matching import MatchCounts
from ..metrics.answers.records import Example, Side
from ..metrics.answers.views import ExampleViewer
from ..metrics.folding import fold_names
from ..model.model import Model
from ..plan.plan import Plan
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..record import Record
from ..runtime.providers import choose_for
from ..runtime.workers import Call, pool
from .evaluator import Evaluator
from .run_setup import CandidateFailed, RunSetup

PREVIEWED = 4


class Preview(Record):
    """A summary of some inputs, with their first few examples."""

    samples: int
    count: int  # The number of examples. A sample may hold a batch of them.
    noun: str
    provenance: Provenance = "real"
    # The first sample's shapes, by input. Numbered inputs of one shape share a `fold_names` label.
    shapes: dict[str, str]
    items: tuple[tuple[str, Side], ...]  # The first few examples, each with its name, as the model gets it.
    notes: tuple[str, ...]
    paths: tuple[Path, ...] = ()  # As `Inputs.paths`.


def preview_inputs(model: Model, source: InputSource = None, **options: Any) -> Preview:
    """Checks inputs as `load_inputs` does, but never runs the model."""
    model, inputs = own_or_heads(model, source, options, may_run=False)
    viewer, first, items = ExampleViewer(model, inputs, ClassNames(inputs.processor)), inputs[inputs.first], []
    places = ((at, row) for at, rows in enumerate(inputs.rows) for row in range(rows))
    for at, row in itertools.islice(places, PREVIEWED):
        sample, origin = inputs[at], inputs.origins[at]
        fed = row_of(sample, row, max(inputs.rows[at], batch_size(model, sample)))
        items.append((origin.name, viewer.given(origin, fed, as_tokens=True)))
    shapes = dict[str, str]()
    for label, names in fold_names(first).items():
        each = {name: show_shape(first[name].shape) for name in names}
        shapes |= {label: each[names[0]]} if len(set(each.values())) == 1 else each
    return Preview(
        samples=len(inputs),
        count=inputs.examples,
        noun=inputs.noun,
        provenance=inputs.provenance,
        shapes=shapes,
        items=tuple(items),
        notes=inputs.notes,
        paths=inputs.paths,
    )


def show_example(
    plan: Plan, inputs: Inputs, number: int, *, device: str = "auto", progress: Progress | None = None
) -> Example:
    """fp32 beside `plan` for one example, counted from 0. A comparison holds only a few of the worst."""
    refuse_converted(plan.model)
    ends = list(itertools.accumulate(inputs.rows))
    if not 0 <= number < inputs.examples:
        raise InputError(f"There is no example {number}. The inputs have {inputs.examples:,}, counted from 0.")
    at = next(at for at, end in enumerate(ends) if end > number)
    provider = choose_for(plan, device)
    setup = Evaluator(plan.model, inputs, provider.backend, provider.target).setup()
    arguments = setup, Candidate.of_plan(plan).portable(bool(setup.backend)), Shard.of(one_sample(inputs, at))
    try:
        (done,) = pool().stream(RunSetup.pairs, [Call(arguments, progress or Progress())], setup.backend)
    except CandidateFailed as error:
        raise InputError(f"There is nothing to show of this example. {error.message}") from None
    matched = MatchCounts()
    outputs, meanings = interpret_outputs(plan.model, done.value._replace(number=at), inputs.spec.kinds, matched)
    collector = AnswerCollector(plan.model, inputs, matched)
    return collector.example(number, at, *list(collector.rows(outputs, meanings))[number - ends[at] + outputs.rows])
