"""The hardware and library versions that a study records."""

import os
import platform
import re
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

from gti_framework.core.registry import DISTRIBUTION, get_registry

LIBRARIES = (
    *(DISTRIBUTION, "numpy", "scipy", "numba", "cvxpy", "scs", "clarabel", "gurobipy", "mosek"),
    *("highspy", "pyscipopt"),
    *("networkx", "scikit-learn", "dagma", "flopsearch", "lingam", "tigramite", "joblib", "distributed"),
)


@cache
def read_processor_name() -> str:
    """Return the processor's model name, which `platform.processor` gives only on Windows."""
    if sys.platform == "darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    if sys.platform == "linux" and (
        match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    ):
        return match[1]
    return platform.processor() or platform.machine()


def get_peak_megabytes() -> float | None:
    """Return the peak resident memory of this process, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def describe_machine() -> dict[str, object]:
    blas = {
        f"{info['internal_api']} {info['version']}"
        for info in threadpool_info()
        if info["user_api"] == "blas"
    }
    return {
        "Written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "System": platform.platform(),
        "Processor": f"{read_processor_name()}, {os.cpu_count()} logical cores",
        "BLAS": f"{', '.join(sorted(blas))}; one thread for each run",
        "Python": platform.python_version(),
    }


def collect_library_versions() -> dict[str, str]:
    plugins = [entry.distribution for kind in get_registry().entries.values() for entry in kind.values()]
    return {
        name: distribution.version
        for name in (*LIBRARIES, *plugins)
        for distribution in metadata.distributions(name=name)
    }
