"""Which onnxruntime an export needs, where that is newer than what its source needs."""

from collections.abc import Iterator

from ..model import walk
from ..model.graph import Graph
from ..model.model import graph_of
from ..passes.fuse.attention_ops import Attention
from ..passes.fuse.fusion import RUNTIME
from ..plan.fusing import FusedPlan, fused_plan
from ..plan.plan import Plan, assignment_of, rules_of
from ..targets import CUDA
from ..targets.releases import as_numbers, first_release, kernel_feature, needs_of

_NAMED = 3
# 1.24 runs the standard Attention on the CPU instead, and 1.25 fails on grouped heads with a mask.
_STANDARD_ATTENTION_ON_CUDA = 1, 26
_INT8_AND_TABLES = 1, 23  # The first release that runs 8-bit weights, and lookups in the layout that is written.


def newer_runtime(plan: Plan, export: Graph) -> tuple[str | None, str] | None:
    """The release, such as 1.23, and a note with the cause and the remedy."""
    rules, written = rules_of(plan), list[str]()
    release = first_release(needs_of(export))[0] if plan.integer_weights else ()
    if rules.fusing and (found := fused_plan(rules, assignment_of(plan))).fused.made:
        release, written = as_numbers(release_for_fusions(found, export) or "0"), ["fused ops"]
    if matrices := assignment_of(plan).matrices:
        is_new = "int8" in plan.integer_weights.values() or any(one.is_table for one in matrices.values())
        release, written = max(release, _INT8_AND_TABLES if is_new else ()), [*written, "integer weights"]
    if written:
        version = ".".join(map(str, release)) if any(release) else None
        needs = f"onnxruntime {version} or later" if version else "onnxruntime to run"
        return version, f"The export has {' and '.join(written)}, so it needs {needs}."
    if plan.opset is None and "bf16" not in plan.low_types:
        return None
    release, lacking = first_release([*needs_of(export), *_needs_of_fusions(plan)])
    if release <= first_release(needs_of(graph_of(plan.model)))[0]:
        return None
    version = ".".join(map(str, release))
    named = ", ".join(lacking[:_NAMED]) + f" and {len(lacking) - _NAMED} more" * (len(lacking) > _NAMED)
    remedy = "keep those nodes in fp32" if all("bf16" in one for one in lacking) else "keep the source's opset"
    cause = f"Unlike its source, the export needs onnxruntime {version} or later, for {named}."
    return version, f"{cause} For an older one, {remedy}."


def release_for_fusions(found: FusedPlan, export: Graph | None = None) -> str | None:
    """The first release that runs a fused export. None if all that are known do."""
    needs = list(needs_of(export or found.after.wiring.graph))
    for made in found.fused.made:
        if made.precision == "bf16" and made.main:
            needs.append((kernel_feature(walk.op_of(made.main.proto), 1, "T"), made.op_type))
    release, attentions = (
        first_release(needs)[0],
        (one for one in found.fused.made if isinstance(one.fusion, Attention)),
    )
    if found.rules.target is CUDA and any(one.main and one.main.proto.domain != RUNTIME for one in attentions):
        release = max(release, _STANDARD_ATTENTION_ON_CUDA)
    return ".".join(map(str, release)) or None


def _needs_of_fusions(plan: Plan) -> Iterator[tuple[str, str]]:
    """Older releases make these fusions in bf16 too, and then fail for want of a kernel."""
    rules, assignment = rules_of(plan), assignment_of(plan)
    in_bf16 = [node for node in rules.graph.nodes if assignment.type_of(node.index) == "bf16"]
    normalised = {region.input for region in rules.regions if region.kernel == "LayerNormalization"}
    normalised |= {node.inputs[0] for node in in_bf16 if node.op == "LayerNormalization"}
    if any(node.op == "Add" and node.outputs[0] in normalised for node in in_bf16):
        yield kernel_feature("com.microsoft.SkipLayerNormalization", 1, "T"), "Add with LayerNorm in bf16"
    if any(region.kernel == "SiLU" and assignment.type_of(region.members[0]) == "bf16" for region in rules.regions):
        yield kernel_feature("com.microsoft.QuickGelu", 1, "T"), "SiLU in bf16"
