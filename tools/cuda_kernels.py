"""Prints `core/targets/cuda_kernels.json` from the installed onnxruntime's own kernel registry. Run `make kernels`.

The CUDA provider must load, on a GPU or on the stub libraries. The CPU's kernels are listed too, because a node
that CUDA does not take goes there.
"""

import json
from collections import defaultdict
from typing import Any

from core.system import sessions

PROVIDERS = {"CUDAExecutionProvider": "gpu", "CPUExecutionProvider": "cpu"}
DOMAINS = {"": "", "ai.onnx.ml": "ai.onnx.ml.", "com.microsoft": "com.microsoft."}
OPEN_END = 2**31 - 1
Types = dict[str, frozenset[str]]


def merged(kernels: list[Types]) -> list[Types]:
    """Merge kernels that differ in only one type constraint."""
    kept: list[Types] = []
    for types in sorted(kernels, key=lambda types: sorted((name, sorted(each)) for name, each in types.items())):
        for other in kept:
            if other.keys() == types.keys() and sum(other[name] != types[name] for name in types) <= 1:
                other.update({name: other[name] | types[name] for name in types})
                break
        else:
            kept.append(dict(types))
    return kept


def tables() -> dict[str, dict[str, list[Any]]]:
    """By device and op: the first version, the last or None, and each constraint's tensor types."""
    found: dict[tuple[str, str, int, int], list[Types]] = defaultdict(list)
    for kernel in sessions.ort().capi._pybind_state.get_all_opkernel_def():
        if kernel.provider in PROVIDERS and kernel.domain in DOMAINS:
            types = {
                name: frozenset(type_string[7:-1] for type_string in allowed if type_string.startswith("tensor("))
                for name, allowed in kernel.type_constraints.items()
            }
            first, last = kernel.version_range
            found[PROVIDERS[kernel.provider], DOMAINS[kernel.domain] + kernel.op_name, first, last].append(types)
    result: dict[str, dict[str, list[Any]]] = {device: defaultdict(list) for device in PROVIDERS.values()}
    for (device, op, first, last), kernels in sorted(found.items()):
        for types in merged(kernels):
            type_string = {name: " ".join(sorted(types[name])) for name in sorted(types)}
            result[device][op].append([first, None if last == OPEN_END else last, type_string])
    if not result["gpu"]:
        raise SystemExit("The CUDA provider did not load. Run this through `make kernels`.")
    return result


def main() -> None:
    blocks = [f' "onnxruntime": "{sessions.ort().__version__}"']
    for device, table in tables().items():
        lines = ",\n".join(f"  {json.dumps(op)}: {json.dumps(kernels)}" for op, kernels in table.items())
        blocks.append(f' "{device}": {{\n{lines}\n }}')
    print("{\n" + ",\n".join(blocks) + "\n}")


if __name__ == "__main__":
    main()
