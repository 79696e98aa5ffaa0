"""Timings outside the scope of a study: start-up, long files, the bootstrap, windows, each model, threads.

Usage: python tests/benchmarks/interfaces.py [commands] [compilation] [file] [features] [threads]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow.csv
from threadpoolctl import threadpool_limits

import gti_framework as gti
from gti_framework.study import generators

RNG = np.random.default_rng(2027)
# Measures a grandchild process, because a direct child would inherit this process's peak memory.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
)
GTI = Path(sys.executable).with_name("gti")


def measure_seconds(call, repeats=3):
    """The median time of `call`, after one run to warm up."""
    times = []
    for _ in range(1 + repeats):
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    return median(times[1:])


def measure_command(*arguments, repeats=5):
    return measure_seconds(lambda: subprocess.run(arguments, check=True, capture_output=True), repeats)


def generate_samples(n_nodes, n_samples=1000, make=generators.undirected_graph, noise=1.0):
    return generators.sem_samples(RNG, make(RNG, n_nodes, 2 * n_nodes), n_samples, noise)


def write_csv(X, path):
    pyarrow.csv.write_csv(pyarrow.table({f"x{k}": column for k, column in enumerate(X.round(6).T)}), path)
    return path


def measure_commands(directory):
    usage, numpy = measure_command(GTI, "--help"), measure_command(sys.executable, "-c", "import numpy")
    print(f"gti --help {usage:.3f} s; import numpy {numpy:.3f} s")
    fit = measure_command(GTI, "fit", write_csv(generate_samples(20), directory / "small.csv"))
    imports = measure_command(sys.executable, "-c", "import pandas, sklearn.covariance")
    print(f"gti fit, 20 nodes {fit:.2f} s; import pandas, sklearn.covariance {imports:.2f} s")


def measure_compilation(directory):
    """Print the CPU time of the first fit with an empty kernel cache, and that of the second."""

    def measure_cpu_seconds(arguments, environment):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([GTI, "fit", *arguments], check=True, capture_output=True, env=environment)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    example = Path(__file__).parents[2] / "docs" / "example.csv"
    for flags, generate_graph in ((["--directed"], generators.dag), ([], generators.undirected_graph)):
        table = write_csv(generate_samples(20, make=generate_graph), directory / "20-columns.csv")
        for path in (example, table):
            # This run caches the bytecode, as an installer does.
            measure_cpu_seconds([path, *flags], os.environ)
            environment = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=directory)}
            first, second = (measure_cpu_seconds([path, *flags], environment) for _ in range(2))
            command = " ".join(["gti fit", path.name, *flags])
            print(f"{command}: first {first:.1f} s, second {second:.2f} s, {first / second:.1f}×", flush=True)


def measure_long_file(directory):
    X = generate_samples(100, 10**6)
    for n_rows in (200_000, 10**6):
        path = write_csv(X[:n_rows], directory / "long.csv")
        peak = subprocess.check_output(
            [sys.executable, "-c", PEAK_MEMORY_SCRIPT, GTI, "fit", path], text=True
        ).strip()
        fresh = measure_command(
            sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})", repeats=2
        )
        warm = [measure_seconds(partial(read, path), 2) for read in (gti.fit, pd.read_csv)]
        cold = measure_command(GTI, "fit", path, repeats=2)
        print(
            f"{n_rows:,} × 100, {peak} MB. New process: fit {cold:.1f} s,",
            f"read_csv {fresh:.1f} s. Repeated in one: gti.fit {warm[0]:.1f} s, read_csv {warm[1]:.1f} s",
        )


def measure_threads(directory):
    X = generate_samples(1000, 10_000)
    found = []
    for limit in (1, 2):
        with threadpool_limits(limit):
            svd, start_time = measure_seconds(partial(np.linalg.svd, X[:1000])), time.perf_counter()
            found.append(gti.fit(X).shift)
            elapsed = time.perf_counter() - start_time
        print(f"1,000 nodes, {limit} threads: {elapsed:.1f} s, or {elapsed / svd:.0f} SVDs")
    print(f"the weights differ by at most {np.abs(found[0] - found[1]).max():.0e}")


def measure_features(directory):
    def build_calls(n):
        X, cyclic = generate_samples(n), generate_samples(n, make=generators.cyclic_graph)
        coloured, S = generators.coloured_noise(RNG, n), generators.undirected_graph(RNG, n, 2 * n)
        unequal, correlated = (
            generate_samples(n, 2000, noise=10 ** RNG.uniform(0, 1, n)),
            generate_samples(n, noise=coloured),
        )
        exact, long = gti.Moments(generators.sem_covariance(S), np.inf), generate_samples(n, 10_000)
        factors = RNG.normal(size=(1000, 3)) @ RNG.normal(size=(3, n)) + RNG.normal(size=(1000, n))
        filtered = RNG.normal(size=(10_000, n)) @ (np.eye(n) + 0.5 * S + 0.1 * S @ S)
        return {
            "undirected": lambda: gti.fit(X),
            "undirected, published": lambda: gti.fit(X, refine=False),
            "undirected, start from scs": lambda: gti.fit(X, backend="scs"),
            "undirected, start from gurobi": lambda: gti.fit(X, backend="gurobi", time_limit=10),
            "undirected, exact covariance": lambda: gti.fit(exact),
            "undirected, unequal noise": lambda: gti.fit(unequal),
            "undirected, coloured noise": lambda: gti.fit(correlated, model=gti.SEM(noise=coloured)),
            "undirected, latent factors": lambda: gti.fit(factors),
            "cyclic": lambda: gti.fit(cyclic, model=gti.SEM(directed=True)),
            "cyclic, unequal noise": lambda: gti.fit(cyclic, model=gti.SEM(directed=True, noise="unequal")),
            "polynomial": lambda: gti.fit(filtered, model=gti.PolynomialModel([1, 0.5, 0.1])),
            "bootstrap of 20": lambda: gti.bootstrap(X, 20),
            "10 windows": lambda: gti.fit_windows(long, 1000),
        }

    small, large = build_calls(20), build_calls(100)
    for name in small:
        small_seconds, large_seconds = measure_seconds(small[name]), measure_seconds(large[name], 1)
        print(f"{name:32} 20 nodes {small_seconds:6.3f} s; 100 nodes {large_seconds:6.2f} s", flush=True)


if __name__ == "__main__":
    benchmarks = {
        "commands": measure_commands,
        "compilation": measure_compilation,
        "file": measure_long_file,
        "features": measure_features,
        "threads": measure_threads,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](Path(temporary_directory))
