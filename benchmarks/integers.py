"""Integer weights beside onnxruntime's MatMulNBits quantiser, on a language model and on an encoder.

Halfwise is given four paragraphs. Every file is then judged on eight others, and timed, by onnxruntime's own CPU
provider with no part of Halfwise in between. The paragraphs are model-written.
"""

import functools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import core

from .common import Rows, fresh, halfwise, real_model, run
from .peers.environments import QUANTISER
from .peers.processes import SCRIPTS, Finished, run_all

Feeds = dict[str, np.ndarray]
TEXTS = Path(__file__).parent / "texts"
TOKENIZERS = {"smollm": "HuggingFaceTB/SmolLM2-135M-Instruct", "minilm": "Xenova/all-MiniLM-L6-v2"}
COMMANDS = {
    "smollm": (
        ("convert", "--weights", "int8"),
        ("tune", "--weights", "int4", "--max-error", "kl=0.12"),
        ("convert", "--int4", "*", "--unchecked"),
    ),
    "minilm": (
        ("convert", "--weights", "int8"),
        ("convert", "--weights", "int4"),
        ("convert", "--int4", "*", "--unchecked"),
    ),
}
ROUNDS = 15


def opened(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def feeds_for(session: Any, ids: Sequence[int], cache: Sequence[np.ndarray] = ()) -> Feeds:
    past, ports = cache[0].shape[2] if cache else 0, session.get_inputs()
    pasts = [port for port in ports if port.name.startswith("past")]
    cache = cache or [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts]
    known = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, past + len(ids)), np.int64),
        "position_ids": np.arange(past, past + len(ids))[None],
        "token_type_ids": np.zeros((1, len(ids)), np.int64),
    }
    return {port.name: known[port.name] for port in ports if port.name in known} | {
        port.name: values for port, values in zip(pasts, cache)
    }


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def harm(fp32: Any, small: Any, texts: Sequence[Feeds]) -> str:
    """The mean KL divergence over all tokens, or for an encoder, the mean cosine distance of the texts' embeddings."""
    is_language_model, each = fp32.get_outputs()[0].name == "logits", list[float]()
    for feeds in texts:
        expected, found = (session.run(None, feeds)[0][0] for session in (fp32, small))
        if is_language_model:
            expected, found = log_softmax(expected), log_softmax(found)
            each += (np.exp(expected) * (expected - found)).sum(-1).tolist()
        else:
            expected, found = expected.mean(0), found.mean(0)
            each.append(1 - expected @ found / np.linalg.norm(expected) / np.linalg.norm(found))
    return f"{'KL' if is_language_model else 'cosine distance'} {statistics.fmean(map(float, each)):.2g}"


def speedup(fp32: Any, small: Any, feeds: Feeds) -> str:
    """The median over rounds in which the two take turns."""

    def seconds(session: Any) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    ratios = (min(seconds(fp32), seconds(fp32)) / min(seconds(small), seconds(small)) for _ in range(ROUNDS))
    return f"{statistics.median(ratios):.2f}×"


def rows(name: str, work: Path) -> Rows:
    source = real_model(name, work)
    fp32, tokenizer = opened(source), Tokenizer.from_file(hf_hub_download(TOKENIZERS[name], "tokenizer.json"))
    tokenizer.no_padding()
    paragraphs = [tokenizer.encode(line).ids for line in (TEXTS / "unseen.txt").read_text().splitlines()]
    texts, tokens = [feeds_for(fp32, ids) for ids in paragraphs], [*paragraphs[0], *paragraphs[1]]
    prefill = feeds_for(fp32, tokens[:128])
    cache = fp32.run(None, prefill)[1:]
    few = feeds_for(fp32, tokens[128:129], cache) if cache else feeds_for(fp32, tokens[:8])

    def row(label: str, done: Finished, file: Path) -> Sequence[str]:
        small, cost = opened(file), (f"{done.seconds:.0f} s", core.format_size(done.peak_bytes))
        speeds = (speedup(fp32, small, feeds) for feeds in (few, prefill))
        return name, label, core.format_size(file.stat().st_size), harm(fp32, small, texts), *speeds, *cost

    for command, *options in COMMANDS[name]:
        with fresh(work) as folder:
            given = "--inputs", str(TEXTS / "calibration.txt"), "--processor", TOKENIZERS[name]
            shared = (
                "-o",
                str(folder / "o.onnx"),
                "--target",
                "cpu",
                "--fuse",
                *(() if "--unchecked" in options else given),
            )
            done = halfwise(command, source, *shared, *options)
            yield row(f"`{' '.join((command, *options))}`", done, folder / "o.onnx")
    for bits in ("8", "4"):
        with fresh(work) as folder:
            script = SCRIPTS / "quantise.py", str(source), str(folder / "o.onnx"), bits
            (done,) = run_all(QUANTISER.prepare(work), [script], timeout=900)
            if done.failure:
                raise RuntimeError(done.failure)
            yield row(f"onnxruntime, {bits} bits", done, folder / "o.onnx")


if __name__ == "__main__":
    header = "model", "tool", "size", "on unseen text", "decode step, or 8 tokens", "128 tokens", "time", "memory"
    run(__doc__, header, {name: functools.partial(rows, name) for name in COMMANDS})
