"""Results as a GPU would give them, for the pages and the report. The figures are made up."""

import core
from core.metrics.figures import OutputError
from core.perf.results import Deviation, KernelTime, Latency, ModelProfile, Profile, Timing


def timing(median):
    samples = tuple(median * (1 + step / 100) for step in range(-5, 6))
    return Timing(median=median, p90=median * 1.04, p99=median * 1.05, end_to_end=median + 0.5, samples=samples)


def profile_of(*kernels):
    by_op, by_node = {}, {}
    for kernel in kernels:
        by_op[kernel.op_type] = by_op.get(kernel.op_type, 0) + kernel.ms
        if kernel.node_id:
            by_node[kernel.node_id] = kernel.ms
    return ModelProfile(
        kernels=kernels, by_op=by_op, by_node=by_node, cast_share=by_op.get("Cast", 0) / sum(by_op.values())
    )


def comparison(output, node, *, gpu=True, error=2e-3, synthetic=False):
    device = "Test GPU" if gpu else "CPU"
    kernel = KernelTime(name="k", op_type="MatMul", node_id=node, provider="CUDAExecutionProvider", ms=3.0)
    cast = kernel.model_copy(update={"op_type": "Cast", "node_id": None, "ms": 1.0})
    deviation = Deviation(node_id=node, op_type="MatMul", kind="provider", planned="CUDA", actual="CPU")
    measured = OutputError(
        error=error,
        metric="relative_l2",
        bound=1e-2,
        passed=error <= 1e-2,
        emulated_error=1.5e-3 if gpu else None,
        reference_values=(1.0, 2.0, 3.0),
        mixed_values=(1.001, 2.0, float("nan")),
    )
    return core.Comparison(
        device="cuda" if gpu else "cpu",
        source="measured on Test GPU (CUDA)" if gpu else "emulated on the CPU",
        emulated=not gpu,
        synthetic=synthetic,
        samples=1,
        outputs={output: measured},
        error=error,
        passed=measured.passed,
        latency=Latency(
            device=device,
            on_gpu=gpu,
            fp32=timing(8.0),
            mixed=timing(4.0),
            speedup=2.0,
            interval=(1.9, 2.1),
            verdict="faster",
            alternated=True,
        ),
        profile=Profile(
            device=device, on_gpu=gpu, fp32=profile_of(kernel), mixed=profile_of(kernel, cast), deviations=(deviation,)
        ),
    )
