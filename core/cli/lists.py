"""halfwise lists"""

from pathlib import Path
from typing import Literal

from .. import node_lists, open_model, write_text
from .files import check_files
from .loading import inputs_for
from .options import RealInputOptions
from .output import print_json, progress_bar, say, warn
from .plan_options import PlanOptions
from .transfer import show_transfer, transfer_json


def run(
    path: Path,
    options: PlanOptions,
    data: RealInputOptions,
    converter: Literal["onnxruntime", "autocast"],
    output: Path,
    as_json: bool,
) -> int:
    model = open_model(path)
    inputs = inputs_for(model, data) if data.path else None
    check_files(model, [inputs], options.plan_file, report=output)
    with progress_bar() as progress:
        planned = options.plan(model).with_ranges(inputs, progress)
    lists = node_lists(planned.plan, converter)
    write_text(output, lists.to_json())
    warnings = [*planned.warnings, *lists.warnings]
    warn(warnings)
    if as_json:
        print_json({"output": str(output), **lists.model_dump(), **transfer_json(planned), "warnings": warnings})
    else:
        show_transfer(planned)
        say(f"Wrote {output}. Call {lists.function}(MODEL, **json.load(open({str(output)!r}))).")
    return 0
