"""The commands and their options. Each imports its work only when it runs, which keeps --help quick."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from .. import __version__
from ..internal import LaunchOptions
from . import options as o
from .plan_options import PlanOptions

app = Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"halfwise {__version__}")
        raise Exit


@app.callback()
def halfwise(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Mixed precision for ONNX models, with a reason for every node."""


@app.command()
@o.with_groups
def ui(options: LaunchOptions) -> int:
    """Open the workbench in a browser."""
    from .ui import run

    return run(options)


@app.command()
@o.with_resources
@o.with_groups
def convert(
    model: o.ModelPath,
    output: o.OutputFlag,
    options: PlanOptions,
    data: o.RealInputOptions,
    max_error: o.MaxErrorFlag = None,
    unchecked: Annotated[bool, Option("--unchecked", help="Run nothing, and write the plan as it is.")] = False,
    budget: o.FixBudgetFlag = None,
    save_plan: o.SavePlanFlag = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Write the mixed-precision model. It is run first, fixed if it is wrong, and not written if it stays so."""
    from .convert import run

    return run(model, options, data, max_error or [], unchecked, budget, output, save_plan, report, as_json)


@app.command()
@o.with_resources
@o.with_groups
def compare(
    model: o.ModelPath,
    options: PlanOptions,
    data: o.InputOptions,
    mixed: o.MixedFlag = None,
    device: o.DeviceFlag = "auto",
    max_error: o.MaxErrorFlag = None,
    metric: o.MetricFlag = None,
    latency: Annotated[bool | None, Option(help="Time both models.  [default: on a GPU]")] = None,
    profile: Annotated[
        bool | None, Option(help="Time each node, and check its placement.  [default: on a GPU]")
    ] = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Measure error and latency against fp32."""
    from .compare import run

    return run(model, options, mixed, data, device, max_error or [], metric, latency, profile, report, as_json)


@app.command()
@o.with_resources
@o.with_groups
def blame(
    model: o.ModelPath,
    options: PlanOptions,
    data: o.InputOptions,
    mixed: o.MixedFlag = None,
    device: o.DeviceFlag = "auto",
    max_error: o.MaxErrorFlag = None,
    budget: o.BlameBudgetFlag = None,
    save_plan: Annotated[Path | None, Option(metavar="F", help="Write the plan with the fix in it.")] = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Name the nodes that cause the error."""
    from .blame import run

    return run(model, options, mixed, data, device, max_error or [], budget, save_plan, as_json)


@app.command()
@o.with_resources
@o.with_groups
def tune(
    model: o.ModelPath,
    max_error: o.RequiredMaxErrorFlag,
    output: o.OutputFlag,
    options: PlanOptions,
    data: o.InputOptions,
    holdout: Annotated[Path | None, Option(metavar="F", help="Other inputs that the plan must pass too.")] = None,
    device: o.DeviceFlag = "auto",
    metric: o.MetricFlag = None,
    budget: o.TuneBudgetFlag = None,
    save_plan: o.SavePlanFlag = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Find the cheapest plan within an error bound."""
    from .tune import run

    return run(model, options, data, holdout, device, max_error, metric, budget, output, save_plan, report, as_json)


@app.command()
@o.with_resources
@o.with_groups
def inputs(
    model: o.ModelPath,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write the samples.")],
    data: o.InputOptions,
    source: Annotated[Path | None, Argument(metavar="[F]", help="The same as --inputs F.")] = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Freeze inputs as .npz files, one a sample."""
    from .inputs import run

    return run(model, data, source, output, as_json)


@app.command()
@o.with_resources
@o.with_groups
def lists(
    model: o.ModelPath,
    converter: Annotated[
        Literal["onnxruntime", "autocast"], Option("--for", help="The converter that will read them.")
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="F.json", help="Where to write its arguments.")],
    options: PlanOptions,
    data: o.RealInputOptions,
    as_json: o.JsonFlag = False,
) -> int:
    """Write a plan as the node lists that another converter takes."""
    from .lists import run

    return run(model, options, data, converter, output, as_json)


@app.command()
@o.with_resources
def doctor(as_json: o.JsonFlag = False) -> int:
    """List versions and devices, and try the samples on each."""
    from .doctor import run

    return run(as_json)
