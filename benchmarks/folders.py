"""Whole model folders, beside onnxruntime's converter on each of their files. Needs espeak-ng.

Each export is judged on inputs that its converter has not seen: by emulation, and for WebGPU in real fp16 on the
software adapter of `make vulkan`.

Halfwise is given four prompts, or one clip of synthesised speech. Four other inputs go through the merged decoder and
through the other two, which makes eight texts. A file on which onnxruntime's converter fails is left in fp32.
"""

import functools
import shutil
import subprocess
from pathlib import Path

import core
from tests import software_vulkan

from .common import Rows, compared, fresh, halfwise, run
from .peers.environments import OPTIMUM
from .peers.processes import Finished, run_all
from .peers.tools import BASELINE

MODELS = {
    "flan-t5-small": ("google/flan-t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
GIVEN = (
    "translate English to German: The house is wonderful and the garden is green.",
    "What is the capital of France?",
    "summarize: The committee met on Tuesday. After three hours, it agreed to spend less on roads and more on schools.",
    "Write a short story about a dog.",
)
UNSEEN = (
    "translate English to French: Where is the station?",
    "Is this review positive or negative? I loved every minute of this film.",
    "Good morning everyone. Today we will talk about the history of the railway.",
    "Answer step by step: a farmer has seventeen sheep and buys five more. How many has she now?",
)


def source_of(name: str, work: Path) -> Path:
    folder, (repository, task) = work / "folders" / name, MODELS[name]
    if not (folder / "config.json").exists():
        exporter = OPTIMUM.prepare(work).with_name("optimum-cli")
        subprocess.run([exporter, "export", "onnx", "-m", repository, "--task", task, folder], check=True)
    return folder


def inputs_of(name: str, texts: tuple[str, ...], folder: Path) -> Path:
    """The texts, or for Whisper a clip of each."""
    folder.mkdir()
    if "whisper" not in name:
        (folder / "prompts.txt").write_text("\n".join(texts))
    for at, text in enumerate(texts if "whisper" in name else ()):
        subprocess.run(["espeak-ng", "-s", "140", "-w", folder / f"{at}.wav", text], check=True)
    return folder


def file_by_file(source: Path, target: Path, work: Path) -> list[Finished]:
    """A file that the converter fails on is left in fp32."""
    shutil.copytree(source, target)
    commands = [BASELINE.command(file, target / file.name, False) for file in sorted(source.glob("*.onnx"))]
    return run_all(BASELINE.python(work), commands, timeout=900)


def judged(source: Path, target: Path, unseen: Path, *options: str) -> list[str]:
    found = compared(source, "--mixed", target, "--inputs", unseen, "--no-latency", "--no-profile", *options)
    texts = [text for one in found["runs"] for text in one["generation"]]
    same = sum(text["first_difference"] is None for text in texts)
    divergence = max(one["outputs"]["logits"]["figures"].get("kl", float("inf")) for one in found["runs"])
    return [f"{same} of {len(texts)}", core.format_error(divergence)]


def rows(name: str, work: Path) -> Rows:
    source = source_of(name, work)
    size = core.open_folder(source).size_bytes
    for options in ((), ("--fuse", "--io", "past*=low"), ("--for", "transformers.js"), None):
        with fresh(work) as folder:
            given = inputs_of(name, GIVEN[: 1 if "whisper" in name else None], folder / "given")
            unseen, target = inputs_of(name, UNSEEN, folder / "unseen"), folder / "out"
            if options is None:
                runs = file_by_file(source, target, work)
            else:
                runs = [halfwise("convert", source, "-o", target, "--inputs", given, *options)]
            label = "onnxruntime" if options is None else f"`{' '.join(('convert', *options))}`"
            if failed := sum(bool(one.failure) for one in runs):
                label += f", which fails on {failed} of {len(runs)} files"
            written = sum(file.stat().st_size for file in target.rglob("*") if file.is_file())
            cost = f"{sum(one.seconds for one in runs):.0f} s", core.format_size(max(one.peak_bytes for one in runs))
            device = "webgpu" if "transformers.js" in (options or ()) else "cpu"
            yield name, label, f"{written / size:.1%}", *cost, *judged(source, target, unseen, "--device", device)


if __name__ == "__main__":
    software_vulkan.activate()
    header = "folder", "converter", "size", "time", "memory", "same texts", "KL"
    run(__doc__, header, {name: functools.partial(rows, name) for name in MODELS})
