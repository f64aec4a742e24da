"""A measurement judged by the bounds as they stand now, so that moving a bound needs no new run."""

import math

import core


def judged(comparison: core.Comparison, bounds: core.Bounds) -> core.Comparison:
    outputs = {}
    for name, output in comparison.outputs.items():
        bound = bounds.bound(name)
        passed = None if bound is None else output.error <= bound
        if not math.isfinite(output.error) and not bounds.ignores(name):
            passed = False
        outputs[name] = output.model_copy(update={"bound": bound, "passed": passed})
    verdicts = [output.passed for output in outputs.values() if output.passed is not None]
    errors = [output.error for name, output in outputs.items() if not bounds.ignores(name)]
    return comparison.model_copy(
        update={"outputs": outputs, "error": max(errors, default=0.0), "passed": all(verdicts) if verdicts else None}
    )
