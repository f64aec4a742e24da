"""Every node with something to decide, in a table that sorts, filters and selects."""

import pandas as pd
import streamlit as st

from .. import actions, node_filters, palette, state, text, widgets
from ..graph.colouring import peak_of, scales_of
from ..graph.selection import NodeSelection
from ..work import edits
from ..work.bench import Bench
from ..work.saved.store import short_hash
from ..work.wording import reasons, weights_apart

CHIP_ORANGE = "#f8cb7e"  # The grid would write white on the palette's orange.
FIGURES = {"Peak": text.number, "Peak (made-up inputs)": text.number, "Own error (emulated)": text.error}
TALL, COMPACT = 62, 28  # Pixels. The grid wraps text only in rows of over 4 rem.


def frame(bench: Bench) -> pd.DataFrame:
    plan, ranges, overridden = bench.plan, bench.inputs.ranges, edits.winners(bench.plan)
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
    stored = [decision.weights if decision.weights_reason or weights_apart(decision) else None for _, decision in nodes]
    if any(stored):
        columns["Weights"] = list(stored)
    if scales := scales_of(plan):
        columns["Scale"] = [text.scale(scales[node.id]) if node.id in scales else "" for node, _ in nodes]
    if ranges:
        heading = "Peak (made-up inputs)" if bench.inputs.synthetic else "Peak"
        columns[heading] = [peak_of(ranges, node) for node, _ in nodes]
    if blame := bench.results.plan_blame():
        errors = {key: found.local_error for key, found in blame.node_errors.items()}
        columns["Own error (emulated)"] = [errors.get(node.id) for node, _ in nodes]
    columns["Reason"] = [reasons(decision) for _, decision in nodes]
    return pd.DataFrame(columns).astype(dict.fromkeys(("Node", "Op", "Colour", "Precision", "Reason"), str))


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    texts = table.select_dtypes(exclude="number")
    inert = {name: texts[name].astype(str).str.replace(r"^(\s*[=+@-])", r"'\1", regex=True) for name in texts}
    return table.assign(**inert).to_csv(index=False)


def in_order(table: pd.DataFrame, sort: tuple[str, bool] | None) -> pd.DataFrame:
    """Sorted here and not in the browser, which forgets its order whenever the rows change."""
    if sort is None or sort[0] not in table:
        return table
    return table.sort_values(sort[0], ascending=sort[1], kind="stable", na_position="last")


def for_display(table: pd.DataFrame, *, tall: bool) -> pd.DataFrame:
    """All text, since the grid cannot format a number past 2**53. Reason comes early, to fit a small screen."""
    names = table["Node"] if tall else table["Node"].map(lambda node: text.tail(node, 34))
    names = table["Override"].replace("◆", "◆ ") + names
    if tall and "Scope" in table:
        names, table = names + table["Scope"].map(lambda scope: scope and f" ({scope})"), table.drop(columns="Scope")
    figures = {name: table[name].map(FIGURES[name], na_action="ignore") for name in FIGURES if name in table}
    shown = table.assign(Node=names, **figures).drop(columns="Override")
    order = "Node", "Op", "Colour", "Precision", "Weights", "Reason"
    first = [name for name in order if name in shown]
    return shown[[*first, *(name for name in shown if name not in first)]]


@state.action
def _clicked(key: str, ids: list[str]) -> None:
    """A click on a heading sorts by it: one way, the other way, and then in graph order again."""
    picked, view = st.session_state[key]["selection"], state.session().view
    if not picked["columns"]:
        actions.select(NodeSelection(tuple(ids[row] for row in picked["rows"])))
        return
    column = picked["columns"][0]
    first = column, column not in FIGURES
    view.sort = (column, not first[1]) if view.sort == first else None if view.sort == (column, not first[1]) else first


def _grid(bench: Bench, table: pd.DataFrame, *, tall: bool) -> None:
    view, ids, types = state.session().view, table["Node"].tolist(), bench.plan.low_types
    chosen = set(view.selection.ids)
    rows = [row for row, node_id in enumerate(ids) if node_id in chosen]
    # Rows are reported by position, so another list of rows is another widget.
    key = widgets.key_for(
        f"table_{short_hash(repr(ids))}",
        lambda shown: not shown["selection"]["columns"] and sorted(shown["selection"]["rows"]) == rows,
    )

    def heading(name: str) -> str:
        return f"{name} {'↑' if view.sort[1] else '↓'}" if view.sort and view.sort[0] == name else name

    widths = {
        "Node": 165 if "Weights" in table else 195,
        "Op": 92,
        "Reason": 370 if "Weights" in table else 405,
        "Scope": 240,
        "Scale": 60,
        "Peak": 78,
    }
    about = {
        "Peak": "The largest activation that it reads or writes, in fp32 and before any repair.",
        "Node": "◆ marks an override.",
    }
    config = {
        name: st.column_config.TextColumn(heading(name), width=widths.get(name), help=about.get(name)) for name in table
    }
    stored = [*types, "int8", "int4"]
    for name, options, fills in (
        ("Colour", list(palette.INTENT), [palette.BLUE, palette.SKY, CHIP_ORANGE]),
        ("Precision", ["fp32", *types], [CHIP_ORANGE, palette.BLUE, palette.GREEN][: 1 + len(types)]),
        ("Weights", ["fp32", *stored], [CHIP_ORANGE, *map(palette.of_weights, stored)]),
    ):
        config[name] = st.column_config.MultiselectColumn(heading(name), options=options, color=fills, width=68)
    st.dataframe(
        for_display(table, tall=tall),
        key=key,
        on_select=lambda: _clicked(key, ids),
        selection_mode=["multi-row", "single-column"],
        selection_default={"selection": {"rows": rows}},
        hide_index=True,
        height="stretch",
        row_height=TALL if tall else COMPACT,
        placeholder="",
        lazy=False,
        column_config=config,
        alt="The nodes of the plan",
    )


def render(bench: Bench) -> None:
    query_key, only_key = node_filters.keys(bench)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="toolbar"):
        st.text_input(
            "Filter",
            key=query_key,
            type="search",
            placeholder="Find a node, op or weight",
            live=True,
            label_visibility="collapsed",
            persist_state="session",
        )
        st.pills(
            "Only",
            (*node_filters.KINDS, *sorted(bench.summary.integers)),
            selection_mode="multi",
            key=only_key,
            label_visibility="collapsed",
            persist_state="session",
        )
        table = frame(bench)
        table = table[table["Node"].isin(node_filters.current(bench).listed(bench.plan))]
        table = in_order(table, state.session().view.sort)
        ids = tuple(table["Node"])
        label, listed = f"Select {len(ids):,}", NodeSelection(ids)
        widgets.button(label, "select_listed", actions.select, listed, disabled=not ids, size="medium")
        compact = st.toggle("Compact", key="compact", persist_state="session")
        st.download_button("CSV", as_csv(table), "nodes.csv", "text/csv", key="csv", on_click="ignore", size="medium")
    with st.container(key="grid", height=600, border=False):
        if ids:
            _grid(bench, table, tall=not compact)
        else:
            text.show(text.tag("div.empty", "No node fits the filters. Names match by whole parts, as in layer.1."))
