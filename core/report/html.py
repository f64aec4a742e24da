"""A plan and its run as one page: no script, no outside file, and every name escaped."""

from datetime import UTC, datetime
from typing import Any

from ..diagnostics import without_flags
from ..evaluate.results import Comparison
from ..folder.plan import FolderPlan
from ..folder.results import FolderComparison
from ..metrics.folding import fold_names
from ..plan.groups import fp32_groups, weight_groups
from ..plan.plan import Plan
from ..plan.summary import summarise
from ..rewrite.fusions import find_fusions
from ..system.files import encoded
from ..targets import TARGET_LABELS
from ..targets.lowtype import is_integer
from .examples import context_of
from .templates import template

EXAMPLES_SHOWN = 3
NODES_LISTED = 40  # For each cause.


def _verdict(comparison: Comparison | None) -> tuple[str, str, str]:
    """A tone, a headline and a sentence."""
    if comparison is None:
        return "warn", "Not measured", "This plan has not been run, so nothing is known about its error or its speed."
    standing, sentence = comparison.standing, comparison.failure or comparison.headline.sentence
    if standing == "fails":
        is_unchecked = comparison.no_figure == "nothing compared"
        return "bad", "Not checked" if is_unchecked else "Fails: not fit to deploy", sentence
    if standing == "no_verdict":
        return "info", "Not all that has a bound was measured", sentence
    if standing == "synthetic":
        return "warn", f"Passes on {comparison.provenance} inputs only", f"{sentence} Real data may still overflow."
    if standing == "emulation_only":
        return "warn", "Passes in emulation only", f"{sentence} {comparison.caveat}"
    return "good", "Passes", f"Every bound is met, on {comparison.extent}. {sentence}"


def render_report(plan: Plan, comparison: Comparison | None = None, name: str | None = None) -> str:
    """The HTML of a report on `plan`. `comparison` must be a run of that plan; without one, the report says so.

    `name` is the model's, for the title, where `Model.name` will not do.
    """
    page = template("report.html").render(
        **_about_run(name or plan.model.name, plan, comparison),
        **_about_plan(plan),
        run=comparison,
        verdict=_verdict(comparison),
        warnings=[without_flags(warning) for warning in plan.warnings[:NODES_LISTED]],
    )
    return encoded(page).decode()


def render_folder_report(plan: FolderPlan, comparison: FolderComparison | None = None, name: str | None = None) -> str:
    """As `render_report`: one page for all of a folder's components."""
    parts = {component: _about_plan(one) for component, one in plan.plans.items()}
    deciding = comparison.deciding if comparison else None
    tone, headline, sentence = _verdict(deciding)
    speeds = {component: one.latency for component, one in comparison.speeds.items()} if comparison else {}
    runs = comparison.runs if comparison else ()
    notes = (note for run in runs for note in run.comparison.notes)
    cautions = *(comparison or plan.folder).notes, *map(without_flags, plan.warnings[:NODES_LISTED]), *notes
    page = template("folder.html").render(
        **_about_run(name or plan.folder.name, plan, deciding),
        chained={one for run in runs if run.is_end_to_end for one in run.components},
        found=comparison,
        verdict=(tone, headline, (comparison and comparison.failure) or sentence),
        parts=parts,
        size=sum(part["summary"].size_bytes for part in parts.values()),
        source_size=sum(part["summary"].source_bytes for part in parts.values()),
        timed={component: one for component, one in speeds.items() if one and (one.on_gpu or one.on_target)},
        cautions=list(dict.fromkeys(cautions)),
    )
    return encoded(page).decode()


def _about_run(name: str, plan: Plan | FolderPlan, comparison: Comparison | None) -> dict[str, Any]:
    shown = comparison.answers.examples[:EXAMPLES_SHOWN] if comparison and comparison.answers else ()
    return {
        "name": name,
        "dtype": plan.dtype,
        "form": f"with weights down to {plan.narrowest}" if is_integer(plan.narrowest) else f"in mixed {plan.dtype}",
        "agreements": comparison.findings if comparison else (),
        "examples": [context_of(example, comparison) for example in shown] if comparison else (),
        "date": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    }


def _about_plan(plan: Plan) -> dict[str, Any]:
    return {
        "plan": plan,
        "target": TARGET_LABELS[plan.target],
        "summary": summarise(plan),
        "fusions": find_fusions(plan) if plan.fuse else None,
        "causes": fp32_groups(plan),
        "weights": weight_groups(plan),
        "low_ports": fold_names(plan.low_ports),
        "types": " or ".join(plan.low_types),
        "listed": NODES_LISTED,
    }
