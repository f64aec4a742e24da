"""A plan from another export of the model: what is carried, what is dropped, and what differs."""

import streamlit as st

import core

from .. import actions, state, text
from ..graph.selection import Selection
from ..paging import paged
from ..text import count, quiet, tag
from ..work import carrying
from ..work.activity import Carrying
from ..work.bench import Bench
from ..work.wording import in_app
from . import sources


@state.action
def _accept() -> None:
    with actions.reported("The plan is carried over. Undo brings back the one before.") as bench:
        carrying.accept(bench)


@state.action
def _close() -> None:
    state.bench().keep_carrying(None)


@state.action
def _replay(offer: Carrying) -> None:
    sources.replay(state.bench(), core.parse_plan(state.bench().model, offer.saved.plan))


def _header(offer: Carrying, is_taken: bool) -> None:
    transfer = offer.transfer
    lead = tag("b", "Carried over: " if is_taken else "Made for another export: ")
    outlook = "Undo takes it back." if is_taken else "Carrying it over keeps its overrides, and decides the rest anew."
    counts = (
        f"{count(len(transfer.carried), 'override')} carried, {len(transfer.dropped):,} dropped. "
        f"{count(len(transfer.matches), 'node')} matched by structure, {len(transfer.new_nodes):,} new."
    )
    text.show(
        text.note("warn" if transfer.dropped or not is_taken else "good", lead, f"{offer.saved.source}. {outlook}"),
        quiet(counts),
    )
    with st.container(horizontal=True, gap="xsmall"):
        if not is_taken:
            st.button("Carry it over", "carry", None, _accept, type="primary", size="medium")
        if not is_taken and offer.saved.can_replay:
            about = "Keeps every node's precision as the plan has it, though it was decided for other weights."
            st.button("Replay it", "replay_other", about, _replay, [offer], size="medium")
        st.button("Close" if is_taken else "No, leave it", "close_transfer", None, _close, size="medium")


def _row(key: str, nodes: tuple[str, ...], *words: object) -> None:
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        text.show(*words)
        if nodes:
            st.button("Show", key, None, actions.select, [Selection(nodes)], {"panel": None}, size="small")


def _carried(plan: core.Plan, at: int, item: core.Carried) -> None:
    first, colour = item.new[0].selector, item.old.dtype or item.old.colour
    nodes = tuple(node for override in item.new for node in plan.select(override.selector))
    now = first.removeprefix("id:") + f" and {len(item.new) - 1:,} more" * (len(item.new) > 1)
    was = item.old.selector.removeprefix("id:")
    _row(
        f"carried_{at}",
        nodes,
        text.node_name(now if was == now else f"{was} → {now}", plan.where(nodes[0]) if len(nodes) == 1 else ""),
        quiet(colour, item.old.tuned and " · from a search"),
    )


def render(bench: Bench) -> None:
    if not (offer := bench.carrying):
        return
    transfer, is_taken = offer.transfer, carrying.is_taken(bench)
    is_live = is_taken and (bench.plan.opset, bench.plan.freeze) == (transfer.plan.opset, transfer.plan.freeze)
    plan = bench.plan if is_live else transfer.plan
    _header(offer, is_taken)
    text.show(*(text.note("warn", in_app(words)) for words in transfer.cautions(bench.plan)))
    if transfer.dropped:
        text.show(tag("h5", "Dropped"))
    for at, lost, rows in paged(transfer.dropped, "dropped_page"):
        with rows:
            _row(f"dropped_{at}", lost.candidates, tag("p", lost.reason))
    changes = transfer.changes(plan)
    text.show(
        tag("h5", "What differs from the old plan"), not changes and quiet("Every node has the precision it had.")
    )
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
