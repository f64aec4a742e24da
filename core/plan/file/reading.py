"""Reads and validates a locked plan's file."""

from pydantic import ValidationError

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model
from ...system.paths import StrPath, as_path
from ...targets import find_target
from ...targets.op_table import Colour
from ...text import decode_json
from .schema import FORMAT, FolderFile, PlanFile

MAX_PLAN_BYTES = 1 << 30


def read_text(path: StrPath) -> bytes:
    file = as_path(path)
    try:
        if file.stat().st_size > MAX_PLAN_BYTES:
            raise InputError(_not_a_plan(f"{file} is over 1 GB, too large for a plan."))
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the plan {file}: {error.strerror}. Check the path.") from None


def read_file(path: StrPath, model: Model) -> PlanFile:
    return parse_file(read_text(path), model, f"The plan {as_path(path)}")


def _not_a_plan(cause: str) -> Diagnostic:
    return Diagnostic("not_a_plan", "{text}", "Name the JSON that {save} wrote.", text=cause, save=Option("save-plan"))


def parse_file(text: str | bytes, model: Model, subject: str = "The plan") -> PlanFile:
    """Of a folder's plan, it gives the part that is for `model`."""
    found = parse_any(text, subject)
    if isinstance(found, PlanFile):
        return found

    def likeness(name: str) -> tuple[bool, bool, int]:
        part, has_name = found.components[name], model.path.as_posix().endswith(f"/{name}")
        return part.fingerprint == model.fingerprint, has_name, len(name) * has_name

    if not any(likeness(best := max(found.components, key=likeness))):
        listed = ", ".join(found.components)
        raise InputError(f"{subject} is for a folder with {listed}, and not for {model.path.name}. Give that folder.")
    return found.components[best]


def parse_any(text: str | bytes, subject: str) -> PlanFile | FolderFile:
    remedy = "Fix it, or save the plan again."
    data = decode_json(text, subject, remedy)
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(_not_a_plan(f'{subject} is not a Halfwise plan: it has no "format".'))
    if isinstance(data["format"], int) and data["format"] > FORMAT:
        raise InputError(
            f"{subject} has format {data['format']}, and this Halfwise reads up to format {FORMAT}. Upgrade Halfwise."
        )
    try:
        return FolderFile.model_validate(data) if "components" in data else PlanFile.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{subject} is wrong at {' → '.join(map(str, first['loc']))}: {first['msg']}. {remedy}"
        ) from None


def op_table_of(file: PlanFile) -> dict[str, Colour]:
    return {op: colour for op, colour in {**find_target(file.target).op_table, **file.op_table}.items() if colour}
