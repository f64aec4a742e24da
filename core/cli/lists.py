"""halfwise lists"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from . import options as o
from .files import check_files
from .library import core
from .loading import inputs_for
from .output import print_json, progress_bar, say, warn
from .views import show_transfer, transfer_json


def run(
    model_path: o.ModelPath,
    converter: Annotated[
        Literal["onnxruntime", "autocast"], Option("--for", help="The converter that will read them.")
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="F.json", help="Where to write its arguments.")],
    options: o.PlanOptions,
    data: o.RealInputOptions,
    as_json: o.JsonFlag = False,
) -> int:
    """Write a plan as the node lists that another converter takes."""
    model = core.open_model(model_path)
    inputs = inputs_for(model, data) if data.path else None
    check_files(model, [inputs], options.plan_file, report=output)
    with progress_bar() as progress:
        planned = options.plan(model).with_ranges(inputs, progress)
    lists = core.node_lists(planned.plan, converter)
    core.write_text(output, lists.to_json())
    warnings = [*planned.warnings, *lists.warnings]
    warn(warnings)
    if as_json:
        print_json({"output": str(output), **lists.model_dump(), **transfer_json(planned), "warnings": warnings})
    else:
        show_transfer(planned)
        say(f"Wrote {output}. Call {lists.function}(MODEL, **json.load(open({str(output)!r}))).")
    return 0
