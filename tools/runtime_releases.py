"""Prints `core/targets/releases.json`: the opsets and kernels that each onnxruntime added. Run `make releases`.

It installs each release's GPU wheel in a temporary folder, and asks it on stub libraries that are built for it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from core.model.schemas import find_schema
from core.system import sessions
from core.targets.releases import as_numbers, kernel_feature

from .cuda_kernels import tables

OLDEST = 19  # The minor version. 1.18 does not import beside numpy 2.
BUILD_STUB = Path(__file__).parents[1] / "tests" / "cuda_stub" / "build.sh"


def _loads(ir_version: int, opset: int) -> bool:
    text = f'<ir_version: {ir_version}, opset_import: ["": {opset}]> g (float[1] x) => (float[1] y) {{ y = Neg(x) }}'
    try:
        sessions.new_session(
            onnx.parser.parse_model(text).SerializeToString(), sessions.session_options(optimise=False)
        )
    except Exception:  # The runtime's errors share no base class.
        return False
    return True


def features() -> Iterator[str]:
    """What the onnxruntime of this process has, on CUDA or on the CPU."""
    opsets = [opset for opset in range(13, onnx.defs.onnx_opset_version() + 1) if _loads(8, opset)]
    yield from (f"opset {opset}" for opset in opsets)
    yield from (f"IR version {version}" for version in range(8, onnx.IR_VERSION + 1) if _loads(version, 13))
    for op, kernels in (item for table in tables().values() for item in table.items()):
        domain, _, op_type = op.rpartition(".")
        for first, last, types in kernels:
            schemas = (find_schema(domain, op_type, version) for version in range(first, (last or first) + 1))
            for since in {schema.since for schema in schemas if schema and schema.since >= first}:
                yield kernel_feature(op, since)
                yield from (kernel_feature(op, since, name) for name in types if "bfloat16" in types[name].split())


def _features_of(release: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"PYTHONPATH": folder, "LD_LIBRARY_PATH": f"{folder}/stub"}
        install = "-m", "pip", "install", "-q", "--no-deps", "--target", folder, f"onnxruntime-gpu=={release}.*"
        subprocess.run([sys.executable, *install], check=True)
        subprocess.run([BUILD_STUB, sys.executable, f"{folder}/stub"], env=variables, check=True)
        ask = "from tools.runtime_releases import features; print(*features(), sep='\\n')"
        return set(subprocess.check_output([sys.executable, "-c", ask], env=variables, text=True).splitlines())


def main() -> None:
    releases = [f"1.{minor}" for minor in range(OLDEST, as_numbers(sessions.ort().__version__)[1] + 1)]
    since: dict[str, str] = {}
    for release in releases:
        since = {feature: since.get(feature, release) for feature in _features_of(release)}
    added = {release: sorted(key for key in since if since[key] == release) for release in releases[1:]}
    print("{\n" + ",\n".join(f' "{release}": {json.dumps(new)}' for release, new in added.items()) + "\n}")


if __name__ == "__main__":
    main()
