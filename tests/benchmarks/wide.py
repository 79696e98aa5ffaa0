"""Wide tables with as many edges as columns and three latent factors: time, memory and skeleton F1.

Usage: python tests/benchmarks/wide.py ROWS COLUMNS[,COLUMNS...] [SEED [TIME_LIMIT]]

Each fit runs in a process of its own, after a small one that loads the compiled code.
"""

import resource
import subprocess
import sys
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh, splu

import gti_framework as gti
from gti_framework.core.budget import Budget
from gti_framework.core.components import Context
from gti_framework.core.registry import get_registry
from gti_framework.search.screened import driver
from gti_framework.search.screened.selector import ScreenedGraph, ScreenedProblem

MODELS = {"acyclic": gti.SEM(acyclic=True), "undirected": gti.SEM(), "markov": "markov"}
FACTORS, RADIUS = 3, 0.8


def generate_wide_table(kind, n_rows, n_nodes, seed, factors=FACTORS, degree=1):
    """Return a table and its sparse shift. Weights are 0.5–1, scaled to `RADIUS` if undirected."""
    rng, n_edges = np.random.default_rng(seed), int(degree * n_nodes)
    pairs = np.sort(rng.integers(n_nodes, size=(3 * n_edges, 2)))
    pairs = rng.permutation(np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0))[:n_edges]
    weights = rng.uniform(0.5, 1, n_edges) * rng.choice([-1, 1], n_edges)
    shift = sparse.csr_array((weights, tuple(rng.permutation(n_nodes)[pairs].T)), shape=(n_nodes, n_nodes))
    if kind != "acyclic":
        shift += shift.T
        shift *= RADIUS / abs(eigsh(shift, 1, v0=np.ones(n_nodes))[0][0])
    A = sparse.eye_array(n_nodes) - shift
    noise = rng.standard_normal((n_nodes, n_rows))
    if kind == "markov":
        # Noise with the covariance A gives columns with the precision A.
        lu = splu(A.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        noise = (lu.L @ (np.sqrt(lu.U.diagonal())[:, None] * noise))[lu.perm_r]
    noise += rng.normal(0, 0.6, (n_nodes, factors)) @ rng.standard_normal((factors, n_rows))
    return np.ascontiguousarray(splu(A.tocsc(), "MMD_AT_PLUS_A").solve(noise).T), shift


def compute_skeleton_f1(found, truth):
    found, truth = ({*map(frozenset, np.transpose(shift.nonzero()).tolist())} for shift in (found, truth))
    return 2 * len(found & truth) / (len(found) + len(truth))


def refit_from_truth(kind, X, truth):
    """Run edge selection from the planted graph, with the true noise model and factor count."""
    model = get_registry().find_component(gti.Model, "markov")() if kind == "markov" else MODELS[kind]
    context = Context(model, gti.solve, np.random.default_rng(0), Budget())
    form = model.sparse_forms(data := gti.Samples(X).moments)[0]
    selector = driver.create_selector(
        ScreenedProblem(data, model.priors(data, True), False, context), form, FACTORS
    )
    entries = sparse.coo_array(sparse.triu(truth) if form.symmetric else truth)
    edges, order = tuple(index.astype(int) for index in entries.coords), np.zeros(len(data.nodes))
    while not form.symmetric and (order[edges[0]] <= order[edges[1]]).any():
        np.maximum.at(order, edges[0], order[edges[1]] + 1)
    factors = driver.create_initial_candidate(selector.problem, form, FACTORS).point.graph.factors
    order = np.argsort(np.argsort(order)).astype(float)
    *_, best = selector.iterate_candidates(
        ScreenedGraph(edges, entries.data, np.ones(len(order)), factors, order)
    )
    return gti.Estimate(best.shift, score=float(best.score))


def measure_fit(kind, n_rows, n_nodes, seed, time_limit):
    gti.fit(generate_wide_table(kind, 60, 400, 0)[0], model=MODELS[kind])
    X, truth = generate_wide_table(kind, n_rows, n_nodes, seed)
    start = time.perf_counter()
    result = gti.fit(X, model=MODELS[kind], time_limit=time_limit)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    f1, count, description = (
        compute_skeleton_f1(result.shift, truth),
        result.loadings.shape[1],
        result.description,
    )
    del result
    start = time.perf_counter()
    np.corrcoef(X.T)
    ratio = seconds / (time.perf_counter() - start)
    ideal = compute_skeleton_f1(refit_from_truth(kind, X, truth).shift, truth)
    print(
        f"{kind:11}{n_rows} × {n_nodes:<7}{seconds:6.1f} s, {ratio:5.1f}× corrcoef, {peak:.2f} GB; "
        f"F1 {f1:.3f}, from the truth {ideal:.3f}; {count} factors, {description}"
    )


if __name__ == "__main__":
    if sys.argv[1] in MODELS:
        kind, rows, columns, seed, limit = [*sys.argv[1:], 0, 0][:5]
        measure_fit(kind, int(rows), int(columns), int(seed), float(limit) or None)
    else:
        for columns in sys.argv[2].split(","):
            for kind in MODELS:
                subprocess.run(
                    [sys.executable, __file__, kind, sys.argv[1], columns, *sys.argv[3:]], check=True
                )
