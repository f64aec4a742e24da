"""Draws the headline of docs/benchmarks.md from that page's first table, as docs/images/benchmarks.svg.

Plotly draws it in the tests' Chromium, which `make browser` installs.
"""

import argparse
import math
import urllib.parse
from pathlib import Path

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from tests.app.driver import chromium

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
IMAGE = PAGE.parent / "images" / "benchmarks.svg"
WIDTH, HEIGHT = 900, 620
# By the table's column.
PANELS = {"launches": "Kernel launches (a count)", "traffic, MB": "Memory traffic in MB (a count)"}
# By the table's converter, its name in the plot and its colour.
CONVERTERS = {
    "fp32": ("fp32 source", "#c9cdd4"),
    "AutoCast": ("ModelOpt AutoCast", "#8a919c"),
    "onnxruntime": ("onnxruntime converter", "#8a919c"),
    "optimizer": ("onnxruntime optimizer", "#8a919c"),
    "Halfwise": ("Halfwise", "#7aa7e6"),
    "`--fuse`": ("Halfwise --fuse", "#1f5fbf"),
}
_WRONG = 0.5  # With a larger error, little of the output is left.

Row = dict[str, str]


def rows_by_model() -> dict[str, list[Row]]:
    """The table names a model only in its first row."""
    table = next(part for part in PAGE.read_text(encoding="utf-8").split("\n\n") if part.startswith("|"))
    header, _, *lines = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    found: dict[str, list[Row]] = {}
    model = ""
    for row in (dict(zip(header, line)) for line in lines):
        model = row["model"] or model
        found.setdefault(model, []).append(row)
    return found


def _label(row: Row, column: str) -> str:
    error = float(row["error"] or 0)
    return row[column] + (" (gives NaN)" if math.isnan(error) else " (wrong output)" if error > _WRONG else "")


def figure() -> go.Figure:
    models = rows_by_model()
    titles = [f"<b>{model}</b>: {title}" for model in models for title in PANELS.values()]
    drawn = make_subplots(len(models), len(PANELS), shared_yaxes=True, subplot_titles=titles, vertical_spacing=0.08)
    names, colours = zip(*CONVERTERS.values())
    for down, rows in enumerate(models.values(), 1):
        shown = [next(row for row in rows if row["converter"] == converter) for converter in CONVERTERS]
        for across, column in enumerate(PANELS, 1):
            counts = [float(row[column].replace(",", "")) for row in shown]
            labels = [_label(row, column) for row in shown]
            bars = go.Bar(x=counts, y=names, text=labels, marker_color=colours, orientation="h", textposition="outside")
            drawn.add_trace(bars, down, across)
            drawn.update_xaxes(range=(0, 1.2 * max(counts)), visible=False, row=down, col=across)
    title = "The work of one pass over 8 × 128 tokens, for onnxruntime's CUDA provider. Less is better."
    subtitle = "These are counts, not times. They were taken on stub libraries, and nothing ran on a GPU."
    drawn.update_layout(title={"text": title, "subtitle": {"text": subtitle}, "x": 0.02, "y": 0.96})
    drawn.update_layout(template="simple_white", font_family="Arial, sans-serif", showlegend=False)
    drawn.update_layout(width=WIDTH, height=HEIGHT, margin={"t": 100, "b": 15, "l": 160, "r": 10})
    return drawn.update_yaxes(autorange="reversed", ticks="").update_annotations(font_size=13)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(figure().to_html(div_id="plot"))
        page.wait_for_selector(".bartext")
        address = page.evaluate("Plotly.toImage('plot', {format: 'svg', width: null, height: null})")
    IMAGE.write_text(urllib.parse.unquote(address.partition(",")[2]), encoding="utf-8")


if __name__ == "__main__":
    main()
