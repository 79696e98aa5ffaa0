"""Sparse counts like those of single cells, with a planted graph: CPU time, peak memory and skeleton F1.

Usage: python tests/benchmarks/sparse_counts.py CELLS GENES FIT[,FIT...] [SEED]

A fit is auto, markov, acyclic or cli, and with the suffix +log1p takes log(1 + x). With the suffix +null, the
genes share only the library size and the cell types. Each fit runs in a process of its own, and includes
reading an AnnData file, the summary, the edges with their probabilities, and saving.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

import gti_framework as gti

MODELS = {"auto": "auto", "markov": "markov", "acyclic": gti.SEM(acyclic=True)}
CELL_TYPE_COUNT, MARKER_FRACTION, LIBRARY_SIZE_SPREAD, BLOCK_CELLS = 5, 0.1, 0.4, 500


def generate_counts(cell_count, gene_count, seed, has_graph=True):
    """Return Poisson-lognormal counts, about 8% of them nonzero, and the planted graph.

    The log rates are the sum of a gene's level, a cell's library size, the markers of its type and a
    linear SEM of unit variance on a random forest, in which 80% of the genes have a parent.
    """
    rng = np.random.default_rng(seed)
    genes = rng.permutation(gene_count)
    children = np.flatnonzero(rng.random(gene_count) < 0.8 * has_graph)[1:]
    children, parents = genes[children], genes[rng.integers(children)]
    weights = rng.uniform(0.5, 0.8, len(children)) * rng.choice([-1, 1], len(children), p=[0.25, 0.75])
    levels = rng.normal(-3.4, 1, gene_count)
    markers = rng.normal(0, 1, (CELL_TYPE_COUNT, gene_count))
    markers *= rng.random(markers.shape) < MARKER_FRACTION
    blocks = []
    for start in range(0, cell_count, BLOCK_CELLS):
        size = min(BLOCK_CELLS, cell_count - start)
        log_rates = rng.standard_normal((gene_count, size))
        for child, parent, weight in zip(children, parents, weights, strict=True):
            log_rates[child] = weight * log_rates[parent] + np.sqrt(1 - weight**2) * log_rates[child]
        log_rates = log_rates.T + levels + markers[rng.integers(CELL_TYPE_COUNT, size=size)]
        log_rates += rng.normal(0, LIBRARY_SIZE_SPREAD, (size, 1))
        blocks.append(sparse.csr_array(rng.poisson(np.exp(log_rates)).astype(np.float32)))
    return sparse.vstack(blocks), np.column_stack([children, parents])


def measure_fit(directory, fit):
    name, *suffixes = fit.split("+")
    stem = directory / ("null" if "null" in suffixes else "planted")
    start, output = time.process_time(), directory / "result.json"
    if name == "cli":
        flags = ["--log1p"] * ("log1p" in suffixes)
        command = [sys.executable, "-m", "gti_framework", "fit", f"{stem}.h5ad", "-o", output, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds, result = usage.ru_utime + usage.ru_stime, gti.load(output)
        edges = result.edges()
    else:
        result = gti.fit(anndata.read_h5ad(f"{stem}.h5ad"), model=MODELS[name], log1p="log1p" in suffixes)
        result.summary()
        edges = result.edges()
        result.save(output)
        seconds, usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
    output.unlink()
    found = set(map(frozenset, edges[["source", "target"]].astype(int).to_numpy().tolist()))
    truth = set(map(frozenset, np.load(f"{stem}.npy").tolist()))
    print(
        f"{fit:18}{seconds:6.1f} s, {usage.ru_maxrss / 2**20:.2f} GB; {len(found)} edges, "
        f"{len(found - truth)} false ({(1 - edges.probability).sum():.0f} expected), "
        f"F1 {2 * len(found & truth) / max(len(found) + len(truth), 1):.3f}; "
        f"{result.loadings.shape[1]} factors, {result.description}",
        flush=True,
    )


def write_workload(stem, cell_count, gene_count, seed):
    counts, truth = generate_counts(cell_count, gene_count, seed, has_graph=stem.name != "null")
    anndata.AnnData(counts).write_h5ad(f"{stem}.h5ad")
    np.save(f"{stem}.npy", truth)
    print(f"{cell_count} × {gene_count}, {counts.nnz / cell_count / gene_count:.1%} nonzero", flush=True)


if __name__ == "__main__":
    if not sys.argv[1].isdigit():
        measure_fit(Path(sys.argv[1]), sys.argv[2])
    else:
        cells, genes, fits, seed = [*sys.argv[1:], 0][:4]
        with tempfile.TemporaryDirectory() as directory:
            for stem in {"null" if "null" in fit else "planted" for fit in fits.split(",")}:
                write_workload(Path(directory, stem), int(cells), int(genes), int(seed))
            for fit in fits.split(","):
                subprocess.run([sys.executable, __file__, directory, fit], check=True)
