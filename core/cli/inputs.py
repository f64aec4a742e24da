"""halfwise inputs"""

from dataclasses import replace
from pathlib import Path

from .. import InputError, format_count, open_model, save_inputs
from .loading import inputs_for
from .options import InputOptions
from .output import print_json, say, warn


def run(path: Path, data: InputOptions, source: Path | None, output: Path, as_json: bool) -> int:
    if source and data.path:
        raise InputError("The inputs are named twice. Give them after the model, or with --inputs.")
    inputs = inputs_for(open_model(path), replace(data, path=source or data.path))
    files = save_inputs(inputs, output)
    warn(inputs.notes, "note")
    if as_json:
        facts = {"samples": len(inputs), "examples": inputs.examples, "synthetic": inputs.synthetic}
        print_json({"output": str(output), "files": list(map(str, files)), **facts, "notes": inputs.notes})
    else:
        written = format_count(len(files), f"{inputs.provenance} sample" if inputs.synthetic else "sample")
        say(f"Wrote {written} to {output}. Give that folder as --inputs.")
    return 0
