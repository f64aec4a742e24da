"""The results as Markdown."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import core

from .models import MOST_RUNS, NO_MORE_RUNS_AFTER_SECONDS, TOKENS, ModelResult
from .results import Results, breakage, worst_error
from .tools import BASELINE
from .traps import RULE

MISSING = "–"
CENSUS = {"nodes": "nodes", "kernels": "kernels", "launches": "launches", "traffic, MB": "megabytes"}
LONGEST_PROBLEM = 200

METHOD = (
    f"Time and peak memory are those of the whole command, imports included: the median of up to {MOST_RUNS} runs, "
    f"with no further run once {NO_MORE_RUNS_AFTER_SECONDS} s are spent. Memory is the peak of the largest process; "
    f"Halfwise's load check runs in a second one, which may double it. The ratios are to {BASELINE.name}'s "
    "`float16.py`. Valid means that the ONNX checker passes and onnxruntime loads the file. Error is the worst "
    "output's relative L2 error against fp32, on a holdout sample that no tool saw. Heavy nodes are MatMul, Gemm and "
    "Conv. Nodes, kernels, launches and traffic are counted after the fusions of the real CUDA provider on stub "
    f"libraries, the last three for one pass over {TOKENS[0]}×{TOKENS[1]} tokens; they are no times. "
    "**Bold** marks the best figure among a model's valid results, whatever their error."
)


@dataclass(frozen=True)
class Column:
    title: str
    figure: Callable[[ModelResult], float | None]
    text: Callable[[ModelResult, float], str]
    best: Callable[[list[float]], float] = min
    absence: Callable[[ModelResult], str | None] = lambda row: None

    def cell(self, row: ModelResult, rivals: Sequence[ModelResult]) -> str:
        figure = self.figure(row)
        if figure is None:
            return self.absence(row) or MISSING
        text = self.text(row, figure)
        figures = [each for rival in rivals if rival.valid and (each := self.figure(rival)) is not None]
        is_best = row.valid and text == self.text(row, self.best(figures))  # Figures that print alike share the win.
        return f"**{text}**" if is_best else text


def markdown(results: Results) -> str:
    blocks = [*_setting(results), *_models(results), *_traps(results)]
    return "\n\n".join(blocks) + "\n"


def _setting(results: Results) -> list[str]:
    versions = {
        tool: ", ".join(f"{package} {version}" for package, version in packages.items())
        for tool, packages in results.versions.items()
    }
    facts = {"date": results.date, **results.machine, **versions}
    if devices := sorted({_device(row.comparison) for row in results.models if row.comparison}):
        facts["error measured on"] = ", ".join(devices)
    return ["# Halfwise beside other converters", _table(("", ""), facts.items())]


def _device(comparison: dict) -> str:
    return f"{comparison['device']}{' (emulated fp16)' if comparison['emulated'] else ''}"


def _models(results: Results) -> list[str]:
    if not results.models:
        return []
    columns = _columns(results)
    header = ("converter", "valid", *(column.title for column in columns))
    blocks = ["## Real models", METHOD]
    for model in dict.fromkeys(row.model for row in results.models):
        rows = [row for row in results.models if row.model == model]
        cells = [(_label(row), "yes" if row.valid else "no", *(c.cell(row, rows) for c in columns)) for row in rows]
        blocks += [f"### {model}, {rows[0].source_bytes / 1e6:.0f} MB", _table(header, cells)]
        if before := rows[0].source_census:
            blocks.append(
                "In fp32: " + ", ".join(f"{before[key]:,} {key}" for key in CENSUS.values() if key in before) + "."
            )
        if problems := [f"- {_label(row)}: {_problem(row.problem)}" for row in rows if row.problem]:
            blocks.append("\n".join(problems))
    return blocks


def _columns(results: Results) -> list[Column]:
    columns = [
        Column("time", lambda row: row.seconds, lambda _, seconds: f"{seconds:.2f} s"),
        Column("ratio", lambda row: results.ratio(row, "seconds"), lambda _, ratio: f"{ratio:.2f}×"),
        Column("peak memory", lambda row: row.peak_bytes, lambda _, size: f"{size / 1e6:,.0f} MB"),
        Column("ratio", lambda row: results.ratio(row, "peak_bytes"), lambda _, ratio: f"{ratio:.2f}×"),
        Column("error", worst_error, lambda _, error: core.format_error(error), absence=breakage),
        Column("heavy low", lambda row: row.heavy_low, lambda row, low: f"{low}/{row.heavy_nodes}", best=max),
        *(_counted(title, key) for title, key in CENSUS.items()),
        Column("file", lambda row: row.file_bytes, lambda row, n: f"{n / 1e6:.0f} MB ({n / row.source_bytes:.0%})"),
    ]
    if any(_latency(row, "mixed") for row in results.models):
        columns.append(Column("latency", lambda row: _latency(row, "mixed"), _latency_text))
    return columns


def _counted(title: str, key: str) -> Column:
    return Column(title, lambda row: (row.census or {}).get(key), lambda _, count: f"{count:,}")


def _latency(row: ModelResult, model: str) -> float | None:
    """A GPU's figure only: the CPU provider does not compute in fp16, so its latency says nothing of a plan."""
    if not row.comparison or row.comparison["emulated"] or not row.comparison["latency_ms"]:
        return None
    return row.comparison["latency_ms"][model]


def _latency_text(row: ModelResult, mixed: float) -> str:
    return f"{mixed:.2f} ms (fp32: {_latency(row, 'fp32'):.2f})"


def _traps(results: Results) -> list[str]:
    if not results.traps:
        return []
    tools = list(dict.fromkeys(trap.tool for trap in results.traps))
    kinds = (None, "structural", "numeric")
    totals = [(tool, *("{}/{}".format(*results.passes(tool, kind)) for kind in kinds)) for tool in tools]
    verdicts = {(trap.case, trap.tool): (trap.problem or "pass").partition(":")[0] for trap in results.traps}
    failed = sorted({trap.case for trap in results.traps if trap.problem})
    blocks = ["## Trap cases", RULE, _table(("converter", "passed", "structural", "numeric"), totals)]
    if failed:
        blocks.append("The cases that some tool fails; the JSON gives each cause in full.")
        blocks.append(_table(("case", *tools), [(case, *(verdicts[case, tool] for tool in tools)) for case in failed]))
    return blocks


def _label(row: ModelResult) -> str:
    return f"{row.tool}, with inputs" if row.with_data else row.tool


def _problem(problem: str) -> str:
    verdict, _, detail = problem.partition(": ")
    return f"{verdict}: `{textwrap.shorten(detail.replace('`', ''), LONGEST_PROBLEM, placeholder=' …')}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
