"""The flags that commands share."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from .library import core

_BOUND = (
    "A number for all outputs, GLOB=E for some, GLOB=ignore, or a verdict such as labels=1% or kl=0.01. "
    "What it does not name keeps its default bound. May be repeated."
)
_TRANSFER = "Carry the options and overrides of --plan to this export of its model."
_WEIGHTS = (
    "low: store the weights of fp32 nodes low too. int8 or int4: quantise weight matrices, down to that type, as far "
    "as the bound allows.  [default: keep]"
)
_SELECTOR = "A node id, a glob over ids, scope:GLOB or op:TYPE. May be repeated."
# The `Override` that each flag makes. Of two equally specific selectors the later wins, so the safer goes last.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "always": {"colour": "always"},
    "fp16": {"colour": "always", "dtype": "fp16"},
    "bf16": {"colour": "always", "dtype": "bf16"},
    "follow": {"colour": "follow"},
    "never": {"colour": "never"},
    "int4": {"weights": "int4"},
    "int8": {"weights": "int8"},
    "float_weights": {"weights": "float"},
}

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An fp32 ONNX model.")]
ModelOrFolder = Annotated[
    Path, Argument(metavar="MODEL", help="An fp32 ONNX model, or a folder of them as optimum or the Hub has it.")
]
OutputFlag = Annotated[Path, Option("-o", "--output", metavar="OUT.onnx", help="Where to write the mixed model.")]
MetricFlag = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Your own error, of the fp32 outputs and the mixed ones.")
]
DeviceFlag = Annotated[str, Option(metavar="D", help="auto, cuda, tensorrt, webgpu or cpu; cuda:1 is the second GPU.")]
MaxErrorFlag = Annotated[list[str] | None, Option(metavar="E", help=_BOUND)]
RequiredMaxErrorFlag = Annotated[list[str], Option(metavar="E", help=_BOUND)]
SavePlanFlag = Annotated[Path | None, Option(metavar="F", help="Write the locked plan.")]
ReportFlag = Annotated[Path | None, Option(metavar="F", help="Write a self-contained HTML report.")]
MixedFlag = Annotated[
    Path | None, Option(metavar="OTHER.onnx", help="A file that any tool converted from MODEL, in place of a plan.")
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


@dataclass(frozen=True)
class PlanOptions:
    """Each field is a flag of every command that makes a plan.

    A flag that is named as its field of `Options` needs only its declaration here.
    """

    plan_file: Annotated[
        Path | None, Option("--plan", metavar="F", help="Replay a locked plan. With another plan option, resolve anew.")
    ] = None
    transfer: Annotated[bool, Option("--transfer", help=_TRANSFER)] = False
    dtype: Annotated[Literal["fp16", "bf16"] | None, Option(help="The low type.  [default: fp16]")] = None
    io: Annotated[
        list[str] | None,
        Option(metavar="[GLOB=]keep|low", help="The type of inputs and outputs. May be repeated.  [default: keep]"),
    ] = None
    opset: Annotated[int | None, Option(metavar="N", help="Upgrade the model to this opset first.")] = None
    target: Annotated[
        Literal["cuda", "tensorrt", "webgpu", "cpu"] | None,
        Option(help="Where the model will run. On cpu, only weights go low.  [default: cuda]"),
    ] = None
    weights: Annotated[Literal["keep", "low", "int8", "int4"] | None, Option(help=_WEIGHTS)] = None
    freeze: Annotated[bool, Option("--freeze", help="Make constants of the weights that are listed as inputs.")] = False
    fuse: Annotated[
        bool,
        Option("--fuse", help="Write attention, norms and the like as fused ops. The file then needs onnxruntime."),
    ] = False
    repair: Annotated[
        Literal["auto", "off"] | None,
        Option(help="Rescale overflows, clamp masks, rewrite norms and split long sums.  [default: auto]"),
    ] = None
    skip_repairs: Annotated[
        list[str] | None,
        Option("--skip-repair", metavar="NAME", help="Leave out one repair, or one kind. May be repeated."),
    ] = None
    longest_sum: Annotated[
        int | None, Option(metavar="N", help="For webgpu: sum a layer with more terms in blocks.  [default: 2048]")
    ] = None
    always: Annotated[list[str] | None, Option(metavar="S", help=f"Compute in the low type. {_SELECTOR}")] = None
    fp16: Annotated[list[str] | None, Option(metavar="S", help="Compute in fp16, whatever --dtype is.")] = None
    bf16: Annotated[list[str] | None, Option(metavar="S", help="Compute in bf16, whatever --dtype is.")] = None
    follow: Annotated[list[str] | None, Option(metavar="S", help="Go low only where the inputs already are.")] = None
    never: Annotated[list[str] | None, Option(metavar="S", help="Compute in fp32.")] = None
    int8: Annotated[list[str] | None, Option(metavar="S", help="Store weights in 8 bits, whatever --weights is.")] = (
        None
    )
    int4: Annotated[list[str] | None, Option(metavar="S", help="Store weights in 4 bits, whatever --weights is.")] = (
        None
    )
    float_weights: Annotated[list[str] | None, Option(metavar="S", help="Do not quantise these nodes' weights.")] = None

    @property
    def given(self) -> dict[str, Any]:
        """The flags that the user gave, by field."""
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) != one.default}

    @property
    def only_target(self) -> bool:
        """Whether no flag other than --target was given."""
        return self.given.keys() <= {"target"}

    def plan(self, model: "core.Model") -> "core.Planned":
        return core.make_plan(model, **self.keywords)

    @property
    def keywords(self) -> dict[str, Any]:
        """For `make_plan`."""
        given = self.given
        overrides = [core.Override(one, **made) for flag, made in _OVERRIDES.items() for one in given.pop(flag, ())]
        if overrides:
            given["overrides"] = overrides
        for glob, equals, choice in (text.rpartition("=") for text in given.pop("io", ())):
            if equals:
                given.setdefault("io_by_port", []).append((glob, choice))
            else:
                given["io"] = choice
        return given
