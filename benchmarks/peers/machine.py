"""Describe the machine that the figures come from."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")


def describe_machine() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    runtimes = metadata.packages_distributions()["onnxruntime"]
    return {
        "processor": f"{_processor()}, {cores} cores",
        "memory": f"{memory / 2**30:.0f} GiB",
        "load average at the start": f"{os.getloadavg()[0]:.1f}",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "runtime that loads and runs every result": ", ".join(f"{name} {metadata.version(name)}" for name in runtimes),
    }


def _processor() -> str:
    match = re.search(r"model name\s*: (.+)", CPU_INFO.read_text()) if CPU_INFO.exists() else None
    return match[1] if match else platform.processor() or platform.machine()
