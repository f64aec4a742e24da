"""Writes a conversion, if it has passed."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import SkipValidation

from ..diagnostics import Diagnostic, Option
from ..errors import CheckFailed
from ..evaluate.results import Comparison
from ..plan.result import WithPlan
from ..progress import Progress
from ..rewrite.export import Written, write
from ..system.paths import StrPath
from .conversion import Conversion

Texts = Mapping[str, str] | Mapping[Path, str]


class Export(Written, WithPlan):
    """A model that was written, with its `plan`."""

    comparison: Comparison | None = None  # The check that it passed. None if it was not run.
    warnings: SkipValidation[tuple[str, ...]] = ()  # Validation would turn each `Diagnostic` into plain text.


def export(
    conversion: Conversion,
    path: StrPath,
    progress: Progress | None = None,
    *,
    beside: Texts | None = None,
    replace: bool = True,
) -> Export:
    """Write the result of `prepare`. This is the gate: one with a refusal raises `CheckFailed`."""
    raise_refusal(conversion.refusal)
    written = write(conversion.plan, path, progress, beside=beside, replace=replace)
    return Export.of(conversion.plan, **dict(written), comparison=conversion.comparison, warnings=conversion.warnings)


def raise_refusal(refusal: Diagnostic | None) -> None:
    if refusal:
        raise CheckFailed(f"Nothing was written. {refusal.worded(_as_keyword)}")


def _as_keyword(option: Option) -> str:
    name, _, number = str(option.value).rpartition("=")
    value = "True" if option.name == "unchecked" else f"{{{name!r}: {number}}}" if name else option.value or ""
    return f"`{option.name.replace('-', '_')}={value}`"
