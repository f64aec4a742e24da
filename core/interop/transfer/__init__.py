"""Carries a locked plan's options and overrides to another export of its model."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from ...diagnostics import Diagnostic, Option
from ...model.model import Model
from ...passes import PASSES
from ...plan.colours.guards.recorded import FROM_RANGES
from ...plan.file.reading import op_table_of, parse_file, read_file
from ...plan.file.schema import PlanFile
from ...plan.overrides import Override
from ...plan.plan import Plan, resolve
from ...plan.replay import replay
from ...system.paths import StrPath
from ...text import format_count
from .overrides import carry
from .pairing import pair_nodes
from .results import Dropped, Transfer


def transfer_plan(
    model: Model, plan: Plan | StrPath | bytes, *, overrides: Iterable[Override] | None = None
) -> Transfer:
    """`plan` belongs to an earlier export, and is a `Plan`, its file's path, or that file's bytes.

    Nodes are matched by structure. Guards and repairs are decided again, so give the result the new ranges with
    `Plan.edit`. `overrides` replace the plan's own, and name nodes of the earlier export.
    """
    plan = plan.to_json().encode() if isinstance(plan, Plan) else plan
    file = parse_file(plan, model) if isinstance(plan, bytes) else read_file(plan, model)
    return transfer_file(model, file, overrides)


def transfer_file(model: Model, file: PlanFile, overrides: Iterable[Override] | None = None) -> Transfer:
    own = list(file.options.overrides if overrides is None else overrides)
    if (file.fingerprint, file.weights_hash) == (model.fingerprint, model.weights_hash):  # Its ranges still apply.
        base, lost, notes = replay(model, file).edit(overrides=()), list[Dropped](), list[str]()
    else:
        base, lost = _with_options(model, file)
        notes = list(_about_calibration(file))
    pairing = pair_nodes(file, own, base)
    carried, dropped = carry(own, pairing, base)
    if any(old != new for old, new in pairing.pairs.items()):  # Then values may have been renamed too.
        lost += [
            Dropped(subject=name, why="ambiguous", reason=f"The repair '{name}' is on again: names have changed.")
            for name in base.skip_repairs
            if name not in PASSES
        ]
        base = base.edit(skip_repairs=[name for name in base.skip_repairs if name in PASSES])
    paired = set(pairing.pairs.values())
    undecided = (node.id for node in base.graph_nodes if node.id in base.nodes and node.op != "Constant")
    return Transfer(
        base.edit(overrides=[override for item in carried for override in item.new]),
        tuple(carried),
        (*dropped, *lost),
        pairing.pairs,
        tuple(node for node in undecided if node not in paired),
        pairing.cautions,
        tuple(notes),
        {node: (entry.precision, entry.weights) for node, entry in file.nodes.items()},
    )


def _with_options(model: Model, file: PlanFile) -> tuple[Plan, list[Dropped]]:
    """A plan for `model` with the file's options, and the options that had to be dropped."""
    ports = [port.name for port in (*model.inputs, *model.outputs) if port.dtype == "float32"]
    kept = [pair for pair in file.io_by_port if any(port == pair[0] or fnmatchcase(port, pair[0]) for port in ports)]
    lost = [
        Dropped(subject=glob, why="gone", reason=f"The type of '{glob}' is dropped: it matches no input or output.")
        for glob, choice in file.io_by_port
        if (glob, choice) not in kept
    ]
    opset = file.opset if file.opset and file.opset >= model.opset else None  # The new export may be at a later one.
    options = file.options.changed(opset=opset, io_by_port=kept, overrides=(), skip_fusions=())
    return resolve(model, op_table=op_table_of(file), **dict(options)), lost


def _about_calibration(file: PlanFile) -> Iterator[Diagnostic]:
    held = sum(entry.reason_code in FROM_RANGES for entry in file.nodes.values())
    rescales = sum(repair.kind == "rescale" for repair in file.repairs)
    if rescales or (held and (file.evidence or file.format == 1)):
        yield Diagnostic(
            "evidence_left",
            "The old plan needed real inputs to be safe: it made {rescales}, and kept {held} in fp32 because of "
            "measured values. Deciding those again takes inputs.",
            "Give some with {inputs}.",
            rescales=format_count(rescales, "rescaling"),
            held=format_count(held, "node"),
            inputs=Option("inputs"),
        )
