"""Run Halfwise and the other fp16 converters on five real models and the trap cases. Needs Linux or macOS.

Prints a Markdown report, and writes it and its JSON form to WORK/results.md and WORK/results.json. The first run
downloads the models and installs each peer in an environment of its own, all under WORK.
"""

import argparse
import datetime
import sys
from pathlib import Path

from ..make_models import FOR_PEERS
from .machine import describe_machine
from .models import build_missing, run_model
from .report import markdown
from .results import Results
from .tools import HALFWISE_SCRIPT, TOOLS
from .traps import run_traps

TRAPS = "traps"
DEFAULT_WORK = Path(__file__).resolve().parents[1] / "work"

MODELS = [build.__name__ for build in FOR_PEERS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    subjects = [*MODELS, TRAPS]
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK, help="default: benchmarks/work")
    parser.add_argument(
        "--models", nargs="+", choices=subjects, default=subjects, metavar="NAME", help="some of %(choices)s"
    )
    parser.add_argument(
        "--tools", nargs="+", choices=TOOLS, default=list(TOOLS), metavar="NAME", help="some of %(choices)s"
    )
    parser.add_argument(
        "--device",
        choices=("auto", "cuda", "tensorrt", "cpu"),
        default="auto",
        help="where the real models' error is measured; a GPU adds latency (default: auto)",
    )
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each step on a real model (default: 600)")
    arguments = parser.parse_args()
    if not HALFWISE_SCRIPT.exists():
        parser.error("Halfwise measures every result, and is not installed in this environment: pip install -e .")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    work = arguments.work.resolve()
    tools = [tool for name, tool in TOOLS.items() if name in arguments.tools]
    names = [name for name in MODELS if name in arguments.models]
    work.mkdir(parents=True, exist_ok=True)

    machine = describe_machine()
    build_missing(names, work)
    versions = {tool.name: tool.versions(work) for tool in tools}
    results = Results(datetime.date.today().isoformat(), machine, versions, models=[], traps=[])
    if TRAPS in arguments.models:
        print("running the trap cases", file=sys.stderr)
        results.traps.extend(run_traps([tool for tool in tools if not tool.options], work))
        save(results, work)
    for name in names:
        print(f"running {name}", file=sys.stderr)
        results.models.extend(run_model(name, tools, work, arguments.device, arguments.timeout))
        save(results, work)
    print(markdown(results), end="")


def save(results: Results, work: Path) -> None:
    """Called after each model, so that an interrupted run keeps what it measured."""
    (work / "results.json").write_text(results.to_json(), encoding="utf-8")
    (work / "results.md").write_text(markdown(results), encoding="utf-8")


if __name__ == "__main__":
    main()
