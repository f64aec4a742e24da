"""Halfwise's speed and memory, each beside a baseline from the same run. The large model needs 8 GB of disk."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import core

from .common import Rows, halfwise, process, real_model, run
from .peers.processes import Finished

Pair = tuple[str, float]


def row(what: str, unit: str, ours: float, baseline: Pair) -> list[str]:
    return [what, f"{ours:,.3g} {unit}", f"{baseline[0]}: {baseline[1]:,.3g} {unit}", f"{ours / baseline[1]:.2g}×"]


def costs(what: str, ours: Finished, name: str, baseline: Finished) -> Rows:
    yield row(f"{what}, time", "s", ours.seconds, (name, baseline.seconds))
    yield row(f"{what}, peak memory", "GB", ours.peak_bytes / 1e9, (name, baseline.peak_bytes / 1e9))


def median_seconds(work: Callable[[int], object], runs: int = 9) -> float:
    times = []
    for number in range(runs):
        start = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def script(folder: str, text: str) -> Finished:
    Path(folder, "baseline.py").write_text(text)
    return process(Path(folder, "baseline.py"))


def start_up(work: Path) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        baseline = statistics.median(script(folder, "import onnx").seconds for _ in range(5))
    ours = statistics.median(halfwise("--help").seconds for _ in range(5))
    yield row("`halfwise --help`", "s", ours, ("`import onnx`", baseline))


def override(work: Path) -> Rows:
    path = real_model("piper", work)
    plan = core.resolve(core.open_model(path))
    heavy, graph = [node.id for node in plan.graph_nodes if node.heavy], core.skeleton(plan, shapes=False)
    ours = median_seconds(lambda at: plan.override(core.Override(heavy[-at], "never")))
    baseline = median_seconds(lambda _: onnx.shape_inference.infer_shapes(graph))
    yield row("A new plan after one override, piper", "ms", ours * 1e3, ("ONNX's shape inference", baseline * 1e3))


def new_error(work: Path) -> Rows:
    path = real_model("minilm", work)
    plan = core.resolve(core.open_model(path))
    inputs = core.load_inputs(plan.model, path.with_name("inputs.npz"))
    heavy = [node.id for node in plan.graph_nodes if node.heavy]
    core.compare(plan, inputs, device="cpu")
    ours = median_seconds(
        lambda at: core.compare(plan.override(core.Override(heavy[at], "never")), inputs, device="cpu")
    )
    baseline = median_seconds(
        lambda _: onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs[0])
    )
    yield row(
        "A new emulated error after one override, minilm", "s", ours, ("a new fp32 session and one run", baseline)
    )


def layers(path: Path, count: int, width: int, external: bool) -> Path:
    """A chain of `count` blocks of five nodes, each with a weight of its own."""
    nodes, weights = [], []
    values = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    with path.with_suffix(".data").open("wb") as data:
        for at in range(count):
            steps = [
                ("MatMul", [f"v{at}", f"w{at}"], f"m{at}"),
                ("Relu", [f"m{at}"], f"r{at}"),
                ("Add", [f"r{at}", f"v{at}"], f"a{at}"),
            ]
            steps += [("Tanh", [f"a{at}"], f"t{at}"), ("Softplus", [f"t{at}"], f"v{at + 1}")]
            nodes += [helper.make_node(op, inputs, [output], f"/{at}/{op}") for op, inputs, output in steps]
            weights.append(numpy_helper.from_array(values, f"w{at}"))
            if external:
                onnx.external_data_helper.set_external_data(
                    weights[-1], Path(data.name).name, data.tell(), values.nbytes
                )
                data.write(values.data)
                weights[-1] = TensorProto(
                    name=f"w{at}",
                    dims=values.shape,
                    data_type=TensorProto.FLOAT,
                    data_location=TensorProto.EXTERNAL,
                    external_data=weights[-1].external_data,
                )
    ends = ([helper.make_tensor_value_info(f"v{at}", TensorProto.FLOAT, [4, width])] for at in (0, count))
    graph = helper.make_graph(nodes, "layers", next(ends), next(ends), weights)
    path.write_bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
    return path


def many_nodes(work: Path) -> Rows:
    for options in ((), ("--unchecked",)):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            source, out = Path(folder, "m.onnx"), Path(folder, "o.onnx")
            small, large = (
                halfwise("convert", layers(source, count, 8, False), "-o", out, *options) for count in (1000, 10_000)
            )
        yield from costs(f"`{' '.join(('convert', *options))}`, 50,000 nodes", large, "5,000 nodes", small)


def many_samples(work: Path) -> Rows:
    path, runs = real_model("minilm", work), []
    with tempfile.TemporaryDirectory(dir=work) as folder:
        for count in (10, 100):
            for number in range(count):
                Path(folder, f"{number}.npz").write_bytes(path.with_name("inputs.npz").read_bytes())
            runs.append(halfwise("compare", path, "--inputs", folder, "--device", "cpu"))
    yield from costs("`compare` with ranges, minilm, 100 samples", runs[1], "10 samples", runs[0])


def blame_memory(work: Path) -> Rows:
    path = real_model("resnet50", work)
    inputs = path.with_name("inputs.npz")
    with tempfile.TemporaryDirectory() as folder:
        session = f"onnxruntime.InferenceSession({str(path)!r}, providers=['CPUExecutionProvider'])"
        once = script(folder, f"import numpy, onnxruntime; {session}.run(None, dict(numpy.load({str(inputs)!r})))")
    peak = halfwise("blame", path, "--inputs", inputs, "--device", "cpu").peak_bytes
    yield row("`blame`, resnet50, peak memory", "GB", peak / 1e9, ("one fp32 inference", once.peak_bytes / 1e9))


def large_model(work: Path) -> Rows:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        path = layers(Path(folder, "m.onnx"), 48, 4096, True)
        loading = script(folder, f"import onnx; onnx.load({str(path)!r})")
        for options in (("--unchecked",), ()):
            converted = halfwise("convert", path, "-o", Path(folder, "o.onnx"), *options)
            yield from costs(
                f"`{' '.join(('convert', *options))}`, 3.2 GB of external data", converted, "`onnx.load`", loading
            )
        compared = halfwise(
            "compare", path, "--mixed", Path(folder, "o.onnx"), "--device", "cpu", "--max-error", "1e-2"
        )
        yield from costs("`compare` of that export", compared, "`onnx.load`", loading)


if __name__ == "__main__":
    parts = (start_up, override, new_error, many_nodes, many_samples, blame_memory, large_model)
    run(__doc__, ("what", "Halfwise", "baseline", "ratio"), {part.__name__: part for part in parts})
