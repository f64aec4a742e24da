"""Every node with something to decide, in a table that sorts, filters and selects."""

import pandas as pd
import streamlit as st

import core

from .. import actions, bound, palette, state, text
from ..graph.colouring import peak_of, scales_of
from ..graph.selection import Selection
from ..work.bench import Bench
from ..work.store import short_hash

CHIP_ORANGE = "#f8cb7e"  # The grid would write white on the palette's orange.
FILTERS = ("always", "follow", "never", "low", "fp32", "overridden")


def frame(bench: Bench) -> pd.DataFrame:
    plan, ranges, overridden = bench.plan, bench.ranges, bench.plan.overridden()
    nodes = [(node, plan.nodes[node.id]) for node in plan.graph_nodes if node.id in plan.nodes]
    columns: dict[str, list[object]] = {
        "Node": [node.id for node, _ in nodes],
        "Scope": [plan.where(node.id) for node, _ in nodes],
        "Op": [node.op_type for node, _ in nodes],
        "Colour": [decision.colour for _, decision in nodes],
        "Precision": [decision.precision for _, decision in nodes],
        "Override": ["◆" * (node.id in overridden) for node, _ in nodes],
    }
    if not any(columns["Scope"]):  # The ids say it all.
        del columns["Scope"]
    if scales := scales_of(plan):
        columns["Scale"] = [text.scale(scales[node.id]) if node.id in scales else "" for node, _ in nodes]
    if ranges:
        columns["Peak (synthetic)" if bench.synthetic else "Peak"] = [peak_of(ranges, node) for node, _ in nodes]
    if bench.blame and bench.is_current(bench.blame):
        errors = bench.blame.blame.node_errors
        columns["Own error (emulated)"] = [
            errors[node.id].local_error if node.id in errors else None for node, _ in nodes
        ]
    columns["Reason"] = [decision.reason for _, decision in nodes]
    return pd.DataFrame(columns).astype(dict.fromkeys(("Node", "Op", "Colour", "Precision", "Reason"), str))


def filtered(table: pd.DataFrame, query: str, wanted: list[str]) -> pd.DataFrame:
    """Filters of one kind add up; filters of different kinds narrow."""
    if query:
        texts = table.filter(["Node", "Scope", "Op", "Reason"])
        found = [texts[name].str.contains(query, case=False, regex=False) for name in texts]
        table = table[pd.concat(found, axis=1).any(axis=1)]
    if colours := set(wanted) & set(core.COLOURS):
        table = table[table["Colour"].isin(colours)]
    if ("low" in wanted) != ("fp32" in wanted):
        table = table[(table["Precision"] == "fp32") == ("fp32" in wanted)]
    return table[table["Override"] != ""] if "overridden" in wanted else table


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    texts = table.select_dtypes(exclude="number")
    inert = {name: texts[name].astype(str).str.replace(r"^(\s*[=+@-])", r"'\1", regex=True) for name in texts}
    return table.assign(**inert).to_csv(index=False)


def _select_rows(key: str, ids: list[str]) -> None:
    actions.select(Selection(tuple(ids[row] for row in st.session_state[key]["selection"]["rows"])))


def render(bench: Bench) -> None:
    whole = frame(bench)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="toolbar"):
        query = st.text_input(
            "Filter",
            key="filter",
            type="search",
            placeholder="Filter by name, scope, op or reason",
            live=True,
            label_visibility="collapsed",
            persist_state="session",
        )
        wanted = st.pills(
            "Only", FILTERS, selection_mode="multi", key="only", label_visibility="collapsed", persist_state="session"
        )
        table = filtered(whole, query.strip(), wanted)
        ids = table["Node"].tolist()
        st.button(
            f"Select {len(ids):,}",
            "select_listed",
            None,
            actions.select,
            [Selection(tuple(ids))],
            disabled=not ids,
            size="medium",
        )
        st.download_button("CSV", as_csv(table), "nodes.csv", "text/csv", key="csv", on_click="ignore", size="medium")
    chosen = set(state.session().view.selection.ids)
    rows = [row for row, node_id in enumerate(ids) if node_id in chosen]
    # Rows are reported by position, so another list of rows is another widget.
    key = bound.key_for(f"table_{short_hash(repr(ids))}", lambda shown: sorted(shown["selection"]["rows"]) == rows)
    number, chips = st.column_config.NumberColumn, st.column_config.MultiselectColumn
    with st.container(key="grid", height=600, border=False):
        st.dataframe(
            # The grid cannot format a number past 2**53.
            table.assign(
                **{
                    name: table[name].astype(float).where(lambda peak: peak < 1e15)
                    for name in table
                    if name.startswith("Peak")
                }
            ),
            key=key,
            on_select=lambda: _select_rows(key, ids),
            selection_default={"selection": {"rows": rows}},
            hide_index=True,
            height="stretch",
            row_height=28,
            placeholder="",
            lazy=False,
            column_config={
                "Node": st.column_config.TextColumn(
                    width=min(190 if "Scope" in table else 380, 40 + 6 * max(map(len, ids), default=10))
                ),
                "Scope": st.column_config.TextColumn(width=240),
                "Op": st.column_config.TextColumn(width=110),
                "Colour": chips(options=list(palette.INTENT), color=[palette.BLUE, palette.SKY, CHIP_ORANGE], width=80),
                "Precision": chips(
                    options=["fp32", *bench.plan.low_types],
                    color=[CHIP_ORANGE, palette.BLUE, palette.GREEN][: 1 + len(bench.plan.low_types)],
                    width=76,
                ),
                "Override": st.column_config.TextColumn(width=70),
                "Scale": st.column_config.TextColumn(
                    width=60, help="Of the values that a rescaling passes through it."
                ),
                "Peak": number(
                    format="%.1e", help="The largest activation that it reads or writes, in fp32. Empty past 1e15."
                ),
                "Peak (synthetic)": number(format="%.1e"),
                "Own error (emulated)": number(format="%.1e"),
            },
            alt="The nodes of the plan",
        )
    if not ids:
        text.show(text.quiet("No node fits the filters."))
