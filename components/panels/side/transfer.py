"""A plan from another export of the model: what is carried, what is dropped, and what differs."""

import streamlit as st

import core

from ... import actions, state, text, widgets
from ...graph.cache import graph_variant
from ...paging import paged
from ...text import count, quiet, tag
from ...work.bench import Bench
from ...work.bench.transfers import TransferOffer
from ...work.wording import in_app
from .. import buttons


def _accept() -> None:
    with actions.reported("The plan is carried over. Undo brings back the one before.") as bench:
        bench.transfers.accept()


def _replay(offer: TransferOffer) -> None:
    actions.replay(core.parse_plan(state.bench().model, offer.saved.plan))


def _header(offer: TransferOffer, is_accepted: bool) -> None:
    transfer = offer.transfer
    lead = tag("b", "Carried over: " if is_accepted else "Made for another export: ")
    outlook = (
        "Undo takes it back." if is_accepted else "Carrying it over keeps its overrides, and decides the rest anew."
    )
    counts = (
        f"{count(len(transfer.carried), 'override')} carried, {len(transfer.dropped):,} dropped. "
        f"{count(len(transfer.matches), 'node')} matched by structure, {len(transfer.new_nodes):,} new."
    )
    text.show(
        text.note("warn" if transfer.dropped or not is_accepted else "good", lead, f"{offer.saved.source}. {outlook}"),
        quiet(counts),
    )
    with st.container(horizontal=True, gap="xsmall"):
        if not is_accepted:
            widgets.button("Carry it over", "carry", _accept, primary=True, size="medium")
        if not is_accepted and offer.saved.can_replay:
            about = "Keeps every node's precision as the plan has it, though it was decided for other weights."
            widgets.button("Replay it", "replay_other", _replay, offer, help=about, size="medium")
        label = "Close" if is_accepted else "No, leave it"
        widgets.button(label, "close_transfer", state.bench().transfers.close, size="medium")


def _row(key: str, nodes: tuple[str, ...], *words: object) -> None:
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        text.show(*words)
        if nodes:
            buttons.show_nodes("Show", key, nodes, panel=None)


def _carried(plan: core.Plan, at: int, item: core.Carried) -> None:
    first, says = item.new[0].selector, item.old.says + " weights" * bool(item.old.weights)
    nodes = tuple(node for override in item.new for node in plan.select(override.selector))
    now = first.removeprefix("id:") + f" and {len(item.new) - 1:,} more" * (len(item.new) > 1)
    was = item.old.selector.removeprefix("id:")
    name = text.node_name(now if was == now else f"{was} → {now}", plan.where(nodes[0]) if len(nodes) == 1 else "")
    _row(f"carried_{at}", nodes, name, quiet(says, item.old.tuned and " · from a search"))


def render(bench: Bench) -> None:
    if not (offer := bench.transfers.offer):
        return
    transfer, is_accepted = offer.transfer, bench.transfers.is_accepted
    is_live = is_accepted and graph_variant(bench.plan) == graph_variant(transfer.plan)
    plan = bench.plan if is_live else bench.transfers.preview(offer)
    _header(offer, is_accepted)
    text.show(*(text.note("warn", in_app(words)) for words in transfer.cautions(plan)))
    if transfer.dropped:
        text.show(tag("h5", "Dropped"))
    for at, lost, rows in paged(transfer.dropped, "dropped_page"):
        with rows:
            _row(f"dropped_{at}", lost.candidates, tag("p", lost.reason))
    is_early = bench.jobs.awaits("ranges")
    changes = () if is_early else transfer.changes(plan)
    same = (
        "That depends on the ranges, which are being measured." if is_early else "Every node has the precision it had."
    )
    text.show(tag("h5", "What differs from the old plan"), not changes and quiet(same))
    for at, change, rows in paged(changes, "changes_page"):
        with rows:
            step = tag("b", f"{change.before or 'New'} → {change.after}. ")
            name = text.node_name(change.id, plan.where(change.id))
            _row(f"change_{at}", (change.id,), name, quiet(step, in_app(change.reason)))
    if transfer.carried:
        text.show(tag("h5", "Carried"))
    for at, item, rows in paged(sorted(transfer.carried, key=lambda item: item.old.tuned), "carried_page"):
        with rows:
            _carried(transfer.plan, at, item)
