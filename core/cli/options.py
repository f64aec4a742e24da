"""The flags that commands share, but for those of a plan."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

_BOUND = (
    "A number for all outputs, GLOB=E for some, GLOB=ignore, or a verdict such as labels=1% or kl=0.01. "
    "What it does not name keeps its default bound. May be repeated."
)
_FIX_BUDGET = (
    "End the search for a fix after this long. The command takes longer: loading, the ranges, the first three "
    "evaluations, up to seven fallback plans, the final check and the export are never cut short.  [default: 300]"
)
_BLAME_BUDGET = (
    "Stop refining the ranking after this long. The command takes longer: loading, the ranges, the plan's own "
    "evaluation, the search for overflows and a few last evaluations are never cut short."
)
_TUNE_BUDGET = (
    "End the search after this long, with the best plan so far. The command takes longer: loading, the ranges, the "
    "first three evaluations, the holdout, the final check and the export are never cut short."
)
TRANSFER = "Carry the options and overrides of --plan to this export of its model."
TRANSFER_NEEDS_PLAN = "--transfer carries a locked plan over to this model. Name that plan with --plan."

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An fp32 ONNX model.")]
OutputFlag = Annotated[Path, Option("-o", "--output", metavar="OUT.onnx", help="Where to write the mixed model.")]
MetricFlag = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Your own error, of the fp32 outputs and the mixed ones.")
]
DeviceFlag = Annotated[str, Option(metavar="D", help="auto, cuda, tensorrt, webgpu or cpu; cuda:1 is the second GPU.")]
MaxErrorFlag = Annotated[list[str] | None, Option(metavar="E", help=_BOUND)]
RequiredMaxErrorFlag = Annotated[list[str], Option(metavar="E", help=_BOUND)]
FixBudgetFlag = Annotated[float | None, Option(metavar="SECONDS", help=_FIX_BUDGET)]
BlameBudgetFlag = Annotated[float | None, Option(metavar="SECONDS", help=_BLAME_BUDGET)]
TuneBudgetFlag = Annotated[float | None, Option(metavar="SECONDS", help=_TUNE_BUDGET)]
SavePlanFlag = Annotated[Path | None, Option(metavar="F", help="Write the locked plan.")]
ReportFlag = Annotated[Path | None, Option(metavar="F", help="Write a self-contained HTML report.")]
MixedFlag = Annotated[
    Path | None, Option(metavar="OTHER.onnx", help="A file that any tool converted from MODEL, in place of a plan.")
]
JobsFlag = Annotated[int, Option(metavar="N", help="Start N workers here, one to a GPU where there are several.")]
ClusterFlag = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of a Dask scheduler that you trust.")
]
MemoryFlag = Annotated[
    str | None,
    Option(metavar="SIZE", help="Such as 8GB. A larger model runs in segments.  [default: half of the free]"),
]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class RealInputOptions:
    """Each field is a flag of every command that takes inputs."""

    path: Annotated[
        Path | None,
        Option(
            "--inputs", metavar="F", help="Real inputs: text, images, audio, an .npz, a folder, or FILE.py:FUNCTION."
        ),
    ] = None
    processor: Annotated[
        str | None, Option(metavar="FOLDER|REPO", help="The tokenizer or processor.  [default: the model's own]")
    ] = None
    size: Annotated[str | None, Option(metavar="HxW", help="Of images.  [default: the model's]")] = None
    layout: Annotated[Literal["nchw", "nhwc"] | None, Option(help="Of images.  [default: the model's]")] = None
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Taken off pixels that run from 0 to 1.")] = None
    std: Annotated[str | None, Option(metavar="R,G,B", help="What the pixels are then divided by.")] = None
    sample_rate: Annotated[int | None, Option(metavar="HZ", min=1, help="Of the model's audio.")] = None
    labels: Annotated[Path | None, Option(metavar="F", help="The right answer for each example, for accuracy.")] = None
    column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Of a CSV or JSON Lines: the text. Give it twice for a pair.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="Of --labels, or else of the inputs.  [default: label]")
    ] = None
    generate: Annotated[int | None, Option(metavar="N", min=1, help="Decode N tokens with each model.")] = None
    kind: Annotated[
        list[str] | None,
        Option(
            metavar="OUTPUT=KIND",
            help="label, tokens, embedding, image, mask, audio, boxes or values.  [default: guessed]",
        ),
    ] = None


@dataclass(frozen=True)
class InputOptions(RealInputOptions):
    """Adds the options that ask for synthetic inputs, in place of the built-in ones."""

    shapes: Annotated[
        list[str] | None, Option(metavar="SPEC", help="Of synthetic inputs: a:1x3x224x224 or a:[1,3,224,224].")
    ] = None
    ranges: Annotated[list[str] | None, Option(metavar="SPEC", help="Of synthetic inputs: a:[0,255] or a:0..255.")] = (
        None
    )
    seed: Annotated[int, Option(metavar="N", help="Of synthetic inputs.")] = 0
    samples: Annotated[int, Option(metavar="N", help="How many synthetic samples to make.")] = 1


def with_groups(command: Callable[..., int]) -> Callable[..., int]:
    """Shows typer the fields of each parameter that is a dataclass, in place of that parameter."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**given: Any) -> int:
        grouped = {name: group(**{field: given.pop(field) for field in fields[name]}) for name, group in groups.items()}
        return command(**grouped, **given)

    listed = [
        one for name, parameter in own.items() for one in (fields[name].values() if name in groups else [parameter])
    ]
    return _with_options(run, listed)


def with_resources(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options that say where the command's measurements run."""

    def run(jobs: JobsFlag = 1, cluster: ClusterFlag = None, memory: MemoryFlag = None, **given: Any) -> int:
        if (jobs, cluster, memory) == (1, None, None):  # A plain convert then imports nothing that measures.
            return command(**given)
        from .. import Resources

        with Resources(jobs=jobs, cluster=cluster, memory=memory):
            return command(**given)

    *added, _ = inspect.signature(run).parameters.values()
    return _with_options(functools.wraps(command)(run), [*inspect.signature(command).parameters.values(), *added])


def _with_options(run: Callable[..., int], listed: list[inspect.Parameter]) -> Callable[..., int]:
    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in listed])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in listed}
    return run
