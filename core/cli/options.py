"""The options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_SELECTOR = "A node id, a glob over ids, or op:TYPE. May be repeated."
_BOUND = "A number for all outputs, NAME=E for one, or NAME=ignore. May be repeated."

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An fp32 ONNX model.")]
Output = Annotated[Path, Option("-o", "--output", metavar="OUT.onnx", help="Where to write the mixed model.")]
PlanPath = Annotated[
    Path | None, Option("--plan", metavar="F", help="Replay a locked plan. With another plan option, resolve anew.")
]
DType = Annotated[Literal["fp16", "bf16"] | None, Option(help="The low type.  [default: fp16]")]
IO = Annotated[Literal["keep", "low"] | None, Option(help="The type of inputs and outputs.  [default: keep]")]
Opset = Annotated[int | None, Option(metavar="N", help="Upgrade the model to this opset first.")]
Target = Annotated[Literal["cuda"] | None, Option(help="Where the model will run.  [default: cuda]")]
Repair = Annotated[
    Literal["auto", "off"] | None, Option(help="Saturate masks, and respell norms so that they fuse.  [default: auto]")
]
Always = Annotated[list[str] | None, Option(metavar="S", help=f"Compute in the low type. {_SELECTOR}")]
Follow = Annotated[list[str] | None, Option(metavar="S", help="Go low only where the inputs already are.")]
Never = Annotated[list[str] | None, Option(metavar="S", help="Compute in fp32.")]
InputsPath = Annotated[Path | None, Option("--inputs", metavar="F", help="Real inputs: an .npz, or a folder of them.")]
Shapes = Annotated[
    list[str] | None, Option(metavar="SPEC", help="Of synthetic inputs: a:1x3x224x224 or a:[1,3,224,224].")
]
Ranges = Annotated[list[str] | None, Option(metavar="SPEC", help="Of synthetic inputs: a:[0,255] or a:0..255.")]
Seed = Annotated[int, Option(metavar="N", help="Of synthetic inputs.")]
Samples = Annotated[int, Option(metavar="N", help="How many synthetic samples to make.")]
Device = Annotated[str, Option(metavar="D", help="auto, cuda, tensorrt or cpu; cuda:1 is the second GPU.")]
MaxError = Annotated[list[str] | None, Option(metavar="E", help=_BOUND)]
RequiredMaxError = Annotated[list[str], Option(metavar="E", help=_BOUND)]
SavePlan = Annotated[Path | None, Option(metavar="F", help="Write the locked plan.")]
Report = Annotated[Path | None, Option(metavar="F", help="Write a self-contained HTML report.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class PlanOptions:
    file: Path | None
    dtype: Literal["fp16", "bf16"] | None
    io: Literal["keep", "low"] | None
    opset: int | None
    always: list[str] | None
    follow: list[str] | None
    never: list[str] | None
    target: str | None
    repair: Literal["auto", "off"] | None

    @property
    def decides(self) -> bool:
        """Whether any option but --plan was given."""
        chosen = self.dtype, self.io, self.target, self.repair, self.always, self.follow, self.never
        return any(chosen) or self.opset is not None


@dataclass(frozen=True)
class InputOptions:
    path: Path | None
    shapes: list[str] | None = None
    ranges: list[str] | None = None
    seed: int = 0
    samples: int = 1
