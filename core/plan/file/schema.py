"""The locked plan's file formats. docs/plans.md describes them, and every later release must read them all."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...model.ranges import Ranges
from ...passes.repair import Repair
from ...targets.lowtype import DType, IntType, Precision
from ...targets.op_table import Colour
from ..options import IO, Options
from ..overrides import Override
from .structure import Place

FORMAT = 3
Layout = Literal["transformers.js"]


class NodeEntry(BaseModel):
    colour: Colour
    precision: Precision = Field(description="What replay obeys. In format 1, fp32 or the plan's dtype.")
    reason: str = Field(description="For people; may be reworded.")
    reason_code: str = Field(description="For programs. The manual lists the codes.")
    weights: IntType | None = Field(default=None, description="From format 3: replay quantises its weight matrix so.")
    weights_reason: str = Field(default="", description="For people: why that is quantised, or is not.")
    proved_max: float | None = Field(
        default=None,
        description="From format 3: no element of its outputs is larger in magnitude, in the source, on any input.",
    )


class Measurement(BaseModel):
    """One value in fp32, over all samples."""

    peak: float | None = Field(None, description="The largest finite magnitude.")
    least: float | None = Field(None, description="The smallest magnitude above zero.")
    lowest_row_max: float | None = Field(None, description="Of a Softmax's input; shows a wholly masked row.")
    quietest_row: float | None = Field(None, description="The smallest peak above zero of its rows.")
    inside: dict[str, float] | None = Field(None, description="The peaks inside the fused op that writes it.")
    non_finite: Literal["NaN", "Inf"] | None = None
    shape: tuple[int, ...] | None = Field(None, description="On the first sample.")


class Calibration(BaseModel):
    samples: int
    values: dict[str, Measurement]
    built_in_peaks: dict[str, float] | None = Field(
        None,
        description="The peaks on the built-in inputs, of the values that are large there or that no sample reached.",
    )


class PlanFile(Options):
    """A locked Halfwise plan. Format 1 has only the required keys, `opset` and `versions`."""

    model_config = ConfigDict(title="Halfwise plan")

    format: Literal[1, 2, 3]
    dtype: DType
    io: IO
    fingerprint: str = Field(
        description="Of the source graph: its nodes, edges, attributes and types, and the shapes of its constants. "
        "Metadata and the way that weights are stored do not count. Replay refuses another."
    )
    weights_hash: str = Field(
        description="Of the values of all constants. It is not cryptographic. Replay warns of others."
    )
    versions: dict[str, str] = Field({}, description="What made the plan.")
    overrides: tuple[Override, ...]
    nodes: dict[str, NodeEntry] = Field(description="By node id, for each node with something to decide.")
    repairs: tuple[Repair, ...] = Field((), description="Those that the export has.")
    fusions: dict[str, tuple[str, ...]] = Field(
        {},
        description="From format 3: by each fused node's id, the nodes that it stands for. Replay fuses no others.",
    )
    low_weights: tuple[str, ...] = Field((), description="The weights that are stored low and read in fp32.")
    ports: dict[str, Precision] = Field(
        {}, description="The type of each fp32 input and output in the export. It must agree with io and io_by_port."
    )
    op_table: dict[str, Colour | None] = Field({}, description="Changes to the target's op table; null unlists an op.")
    evidence: Calibration | None = Field(None, description="What real inputs showed. An edit's guards use it.")
    structure: dict[str, Place] = Field(
        {}, description="For each node in `nodes`. A transfer uses it, and replay does not."
    )

    @property
    def has_integers(self) -> bool:
        return any(entry.weights for entry in self.nodes.values())

    @property
    def options(self) -> Options:
        return Options().changed(**{name: getattr(self, name) for name in Options.model_fields})


class FolderFile(BaseModel):
    """The locked plan of a model folder, from format 3."""

    model_config = ConfigDict(title="Halfwise plan of a folder")

    format: Literal[3]
    layout: Layout | None = Field(
        None, description="The library whose file names the export has; null keeps the source's."
    )
    components: dict[str, PlanFile] = Field(min_length=1, description="By each ONNX file's path within the folder.")


MEASURED = {"peak": "peaks", "least": "least", "lowest_row_max": "lowest_row_max", "non_finite": "non_finite"}
MEASURED |= {"shape": "shapes", "quietest_row": "quietest_row", "inside": "insides"}


def ranges_from(evidence: Calibration, fingerprint: str, weights_hash: str) -> Ranges:
    columns: dict[str, Any] = {
        field: {name: found for name, value in evidence.values.items() if (found := getattr(value, key)) is not None}
        for key, field in MEASURED.items()
    }
    columns["built_in_peaks"] = evidence.built_in_peaks
    return Ranges(
        fingerprint=fingerprint, weights_hash=weights_hash, samples=evidence.samples, synthetic=False, **columns
    )
