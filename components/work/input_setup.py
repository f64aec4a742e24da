"""Giving a bench its inputs, its holdout and a locked plan to start from."""

from pathlib import Path
from typing import cast

import core

from .bench import Bench
from .files.access import confined
from .files.sources import samples
from .jobs import measuring

GENERATED = 40  # Tokens after each of a language model's prompts, until the user gives a number.
NOT_CHAINED = (
    "Halfwise cannot chain this folder's components, so each is checked on the built-in inputs. "
    "To check one on your own inputs, open its file."
)


def use_inputs(bench: Bench, spec: core.InputSpec) -> core.Preview:
    """Check the inputs against the model, and only then take them. Those that only lack a setting wait for it."""
    if spec.path and not bench.inputs.are_taken:
        raise core.InputError(NOT_CHAINED)
    try:
        preview = core.preview_inputs(bench.inputs.model, confined(spec))
    except core.InputError as error:
        if error.lacks_setting:
            columns = cast(core.Diagnostic, error.message).arguments.get("columns")
            bench.document.configure(waiting=spec, waiting_columns=tuple(columns.split("\n")) if columns else ())
        raise

    def take() -> None:
        bench.document.configure(inputs=spec, waiting=None)
        bench.document.previewed = bench.inputs.key, preview
        measuring.ensure_ranges(bench)

    with bench.lock:
        if bench.jobs.is_running("ranges") and bench.document.samples_key_of(spec) != bench.document.samples_key:
            bench.jobs.supersede(take)
        else:
            take()
    return preview


def spec_for(bench: Bench, path: Path | None) -> core.InputSpec:
    """The spec for the samples at `path`, with the processor and settings that are in use now.

    A shipped sample's inputs come with their labels. A language model's first real prompts are also continued.
    """
    present = bench.work.inputs
    if path is None or str(path) == present.path:
        return present if path else present.for_samples(None)
    spec, needs = present.for_samples(str(path)).changed(columns=()), core.input_needs(bench.inputs.model)
    is_shipped = path.name.startswith("inputs") and any(sample.folder == path.parent for sample in samples())
    is_first = needs.can_generate and bench.inputs.synthetic and not bench.folder  # A folder always generates.
    if is_first and (is_shipped or path.suffix.lower() in needs.suffixes):
        spec = spec.model_copy(update={"generate": spec.generate or GENERATED})
    return spec.model_copy(update={"labels": str(path.with_name("labels.npz"))}) if is_shipped else spec


def start_from(bench: Bench, plan_path: Path | None, inputs_path: Path | None) -> tuple[str, ...]:
    """Take a locked plan and inputs together: if either is refused, nothing changes. Returns what to tell of them.

    A plan of another export is left in `bench.transfers.offer`, for the user to accept.
    """
    plan = bench.transfers.replay_or_offer(plan_path, plan_path.name) if plan_path else None
    notes = use_inputs(bench, spec_for(bench, inputs_path)).notes if inputs_path else ()
    if plan:
        bench.transfers.replay(plan)
    return (*(plan.warnings[:2] if plan else ()), *notes)


def use_holdout(bench: Bench, path: Path | None) -> None:
    spec = core.InputSpec(path=str(path)) if path else None
    if spec:
        core.preview_inputs(bench.inputs.model, confined(bench.work.inputs.for_samples(spec.path)))
    bench.document.configure(holdout=spec)
