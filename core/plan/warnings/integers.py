"""Warnings about integer weights that were asked for and cannot be had."""

from collections.abc import Iterator

from ...diagnostics import Diagnostic, Option
from ...passes.fuse import Candidates
from ...targets.lowtype import is_integer
from ...text import format_count
from ..casts.assignment import Assignment
from ..integers import IntegerRules, weight_refusal
from ..options import Options
from ..rules import Rules
from .decisions import listing


def about_weights(rules: Rules, options: Options, assignment: Assignment) -> Iterator[Diagnostic]:
    chosen = rules.winners(options.overrides, of_weights=True)
    asked = {index: override for index, override in chosen.items() if is_integer(override.weights)}
    if not asked and not is_integer(options.weights):
        return
    own = rules.derived(IntegerRules)
    # A glob or a scope takes in nodes with no weights too. One of those is named only if it matches nothing else.
    useful = {asked[index] for index in asked.keys() & {*own.matrices, *own.refusals}}
    firsts = {override: index for index, override in reversed(asked.items()) if override not in useful}
    named = sorted({*firsts.values(), *(asked.keys() & own.refusals.keys())})
    refused = [(index, weight_refusal(rules, index) or "") for index in named]
    yield from listing(rules, "override_refused", "An override has no effect on", refused)
    if is_integer(options.weights) and not own.has_default and not assignment.integers:
        first = next(iter(own.refusals | own.spared), None)
        why = "it has no fp32 weight matrix" if first is None else (own.refusals | own.spared)[first]
        yield Diagnostic(
            "no_integer_weights",
            "{option} finds no weight to quantise{where}: {why}.",
            option=Option("weights", options.weights),
            where="" if first is None else f". For example, {rules.mention(first)}",
            why=why,
        )
    if rules.fusing and any(not override.tuned for override in chosen.values()):
        packs = rules.graph.derived(Candidates).packed_layers
        split = [layers for layers in packs if len(set(map(assignment.integers.get, layers))) > 1]
        for first, *others in split[:1]:
            yield Diagnostic(
                "fusion_broken",
                "The layers that give Q, K and V at {named} have different types of weights, so they stay {kernels} in "
                "place of one{more}.",
                "Give them one type to keep the fusion.",
                node=rules.id_of(first),
                named=rules.mention(first),
                kernels=format_count(1 + len(others), "product"),
                more=f", as in {format_count(len(split) - 1, 'more attention')}" * bool(split[1:]),
            )
