"""halfwise inputs"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import InputError, format_count
from . import options as o
from .library import core
from .loading import inputs_for
from .output import print_json, say, warn


def run(
    model_path: o.ModelPath,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write the samples.")],
    data: o.InputOptions,
    source: Annotated[Path | None, Argument(metavar="[F]", help="The same as --inputs F.")] = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Freeze inputs as .npz files, one a sample."""
    if source and data.path:
        raise InputError("The inputs are named twice. Give them after the model, or with --inputs.")
    inputs = inputs_for(core.open_model(model_path), replace(data, path=source or data.path))
    files = core.save_inputs(inputs, output)
    warn(inputs.notes, "note")
    if as_json:
        facts = {"samples": len(inputs), "examples": inputs.examples, "synthetic": inputs.synthetic}
        print_json({"output": str(output), "files": list(map(str, files)), **facts, "notes": inputs.notes})
    else:
        written = format_count(len(files), f"{inputs.provenance} sample" if inputs.synthetic else "sample")
        say(f"Wrote {written} to {output}. Give that folder as --inputs.")
    return 0
