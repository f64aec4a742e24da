"""A plan and its run as one page: no script, no outside file, and every name escaped."""

import math
from datetime import UTC, datetime

from ..diagnostics import without_flags
from ..measure.compare import format_worst_error
from ..measure.folding import fold_names
from ..measure.results import Comparison
from ..model.files import encoded
from ..plan.groups import fp32_groups
from ..plan.plan import Plan
from ..plan.summary import summarise
from ..targets import TARGET_LABELS
from ..text import format_bound, format_error, format_share
from .examples import context_of
from .templates import template

EXAMPLES_SHOWN = 3
NODES_LISTED = 40  # For each cause.


def _verdict(comparison: Comparison | None) -> tuple[str, str, str]:
    """A tone, a headline and a sentence."""
    if comparison is None:
        return "warn", "Not measured", "This plan has not been run, so nothing is known about its error or its speed."
    standing, (name, output) = comparison.standing, comparison.deciding or next(iter(comparison.outputs.items()))
    if standing == "fails":
        if output.nothing_compared:
            return "bad", "Not checked", f"Nothing was compared: the original model's output {name} is {output.blank}."
        if output.words:
            return "bad", "Fails: not fit to deploy", comparison.failure or ""
        if output.shape_changed:
            fault = "has another shape than in the original model"
        elif not math.isfinite(output.error):
            fault = "holds NaN or Inf that the original model does not give"
        elif output.error <= (output.bound or 0):
            fault = f"is {format_share(output.worst_row or 0)} off in {output.worst_row_at}"
        else:
            fault = f"is off by {format_error(output.error, output.bound)}"
            fault += "" if output.bound is None else f", and its bound is {format_bound(output.bound)}"
        return "bad", "Fails: not fit to deploy", f"The output {name} {fault}{output.where}."
    reference = "the original model" if comparison.reference == "fp32" else comparison.reference
    worst = f"The worst output's error against {reference} is {format_worst_error(comparison)}"
    if standing == "ruined_row":
        return "warn", "Passes as a whole, but a part is wrong", f"The output {comparison.failure}"
    if standing == "no_verdict":
        return "info", "Measured, with no bound set", f"{worst}."
    if standing == "synthetic":
        return "warn", f"Passes on {comparison.provenance} inputs only", f"{worst}. Real data may still overflow."
    if standing == "emulation_only":
        return "warn", "Passes in emulation only", f"{worst}. {comparison.caveat}"
    return "good", "Passes", f"{worst}, and every bound is met, on {comparison.extent}."


def render_report(plan: Plan, comparison: Comparison | None = None, name: str | None = None) -> str:
    """The HTML of a report on `plan`. `comparison` must be a run of that plan; without one, the report says so.

    `name` is the model's, for the title, where `Model.name` will not do.
    """
    answers = comparison.answers if comparison else None
    page = template("report.html").render(
        name=name or plan.model.name,
        agreements=answers.distinct if answers else (),
        examples=[context_of(example, comparison) for example in answers.examples[:EXAMPLES_SHOWN]]
        if comparison and answers
        else (),
        date=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        plan=plan,
        target=TARGET_LABELS[plan.target],
        summary=summarise(plan),
        run=comparison,
        verdict=_verdict(comparison),
        worst_error=comparison and format_worst_error(comparison),
        warnings=[without_flags(warning) for warning in plan.warnings[:NODES_LISTED]],
        causes=fp32_groups(plan),
        low_ports=fold_names(port for port, precision in plan.ports.items() if precision != "fp32"),
        types=" or ".join(plan.low_types),
        listed=NODES_LISTED,
    )
    return encoded(page).decode()
