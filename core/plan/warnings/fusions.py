"""Warnings about `--fuse`."""

from collections.abc import Iterator, Sequence

from ...diagnostics import Diagnostic, Option
from ...text import format_count, format_share
from ..casts.assignment import Assignment
from ..decide import assign, decide
from ..fusing import fused_plan
from ..options import Options
from ..overrides import Override
from ..rules import Rules


def about_options(rules: Rules, options: Options) -> Iterator[Diagnostic]:
    if options.fuse and rules.target.fuses_itself:
        text = "{fuse} has nothing to gain for {target}, which fuses by itself and does not take onnxruntime's ops."
        yield Diagnostic("fuses_itself", text, "Nothing was fused.", fuse=Option("fuse"), target=rules.target.label)
    if rules.fusing and (skipped := [pair for pair in options.skip_fusions if pair[0] in rules.source.index_of]):
        (node, why), more = skipped[0], f", and {format_count(len(skipped) - 1, 'more fusion')} too" * bool(skipped[1:])
        text = "The fusion at {named} is left out, because {why}{more}."
        yield Diagnostic(
            "fusion_skipped", text, node=node, named=rules.mention(rules.index_of(node)), why=why, more=more
        )


def about_overrides(rules: Rules, overrides: Sequence[Override], assignment: Assignment) -> Iterator[Diagnostic]:
    """What the user's overrides unfuse, and what the plan costs with them."""
    if not rules.fusing or all(override.tuned or override.weights for override in overrides):
        return
    ports = assignment.low_ports
    before = fused_plan(rules, assign(rules, decide(rules, (), ports), ports).with_integers(assignment.integers))
    after, chosen = fused_plan(rules, assignment), set(rules.ids_of(rules.winners(overrides)))
    left, kinds = after.nodes, [one.fusion.kind for one in before.fused.made]
    split = [
        (node, kind)
        for (node, nodes), kind in zip(before.nodes.items(), kinds)
        if not chosen.isdisjoint(nodes) and not set(nodes) <= set(left.get(node, ()))
    ]
    if split:
        node, kind = min(split, key=lambda pair: (pair[0] in left, pair[1] != "attention"))
        yield Diagnostic(
            "fusion_broken",
            "An override {undoes} the {kind} at {named}{more}. By estimate the plan has {kernels} in place of {was:,}, "
            "and {traffic} of the memory traffic.",
            "Give all the nodes of a fusion one type to keep it.",
            undoes="takes a part out of" if node in left else "unfuses",
            kind=kind,
            node=node,
            named=rules.mention(rules.index_of(node)),
            more=f", and changes {format_count(len(split) - 1, 'more fusion')}" * bool(split[1:]),
            kernels=format_count(after.work.kernels, "kernel"),
            was=before.work.kernels,
            traffic=format_share(after.work.traffic / (before.work.traffic or 1)),
        )
