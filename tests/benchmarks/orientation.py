"""Arrow F1 on simulated fMRI, and SHD on planted DAGs, with and without the non-Gaussian score.

Usage: python tests/benchmarks/orientation.py fmri DATA_DIRECTORY
       python tests/benchmarks/orientation.py planted GRAPHS
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gti_framework as gti
from gti_framework.study.generators import dag, sem_filter

N_NODES, N_EDGES, N_ROWS, FIRST_SEED = 50, 100, 1000, 31_000
NOISES = {
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "Gumbel": lambda rng, shape: rng.gumbel(size=shape) * 6**0.5 / np.pi,
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
}


def fit_with_and_without_non_gaussian(table, groups=None, **options):
    """Return the directed support of the default fit, and of the fit with `non_gaussian=False`."""
    models = (gti.SEM(non_gaussian=choice, **options) for choice in ("auto", False))
    return [gti.fit(table, model=model, groups=groups).shift != 0 for model in models]


def measure_fmri(directory):
    """Print the arrow F1 of each network in `directory`. A 2-cycle counts as two edges."""
    for part in ("netsim", "fmri_feedbacks/subjects"):
        scores = {}
        for path in sorted(Path(directory, part).glob("*.csv.gz")):
            name, table = path.name.removesuffix(".csv.gz"), pd.read_csv(path)
            nodes, links = table.columns.drop("subject"), pd.read_csv(path.with_name(f"{name}.truth.csv"))
            truth = np.zeros((len(nodes), len(nodes)), bool)
            truth[nodes.get_indexer(links.target), nodes.get_indexer(links.source)] = True
            estimates = fit_with_and_without_non_gaussian(table, "subject", directed=True)
            scores[name] = [2 * np.sum(arrows & truth) / (arrows.sum() + truth.sum()) for arrows in estimates]
        frame = pd.DataFrame(scores, index=["default", "covariance alone"]).T
        print(pd.concat([frame, frame.mean().to_frame("mean").T]).round(2))


def measure_planted(n_graphs):
    """Print the mean structural Hamming distance over `n_graphs` DAGs, for each noise distribution."""
    for name, draw in NOISES.items():
        for kind in ("acyclic", "directed"):
            errors = []
            for seed in range(FIRST_SEED, FIRST_SEED + int(n_graphs)):
                shift = dag(rng := np.random.default_rng(seed), N_NODES, N_EDGES)
                noise = draw(rng, (N_ROWS, N_NODES)) * rng.uniform(0.5, 2, N_NODES)
                wrong = [
                    arrows != (shift != 0)
                    for arrows in fit_with_and_without_non_gaussian(
                        noise @ sem_filter(shift).T, **{kind: True}
                    )
                ]
                errors.append([np.triu(pairs | pairs.T).sum() for pairs in wrong])
            default, gaussian = np.mean(errors, axis=0)
            print(
                f"{name:12}{kind:9} mean SHD {default:.1f}; from the covariance alone {gaussian:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    {"fmri": measure_fmri, "planted": measure_planted}[sys.argv[1]](sys.argv[2])
