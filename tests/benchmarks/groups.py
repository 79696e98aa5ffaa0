"""Error rates of the comparison of groups, the coverage of their standard errors, and the choice of scales.

Usage: python tests/benchmarks/groups.py [halves DATA | planted | coverage | scales]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import gti_framework as gti
from gti_framework.study.generators import sem_samples, undirected_graph

LEVEL, FIRST_SEED = 0.05, 1000


def measure_null_splits(data, n_splits=400):
    """Print the false positive rates of `gti.compare` on random halves of real subjects."""
    result = gti.fit(Path(data) / "fmri_subjects/temporal_lobe.csv.gz", groups="subject")
    rng, halved = np.random.default_rng(FIRST_SEED), np.arange(len(result.group_weights())) % 2
    tables = [gti.compare(result, rng.permutation(halved), 999, seed) for seed in range(n_splits)]
    edgewise = np.mean([(table["p_value"] <= LEVEL).mean() for table in tables])
    familywise = np.mean([(table["p_adjusted"] <= LEVEL).any() for table in tables])
    print(f"{result.n_edges} edges, {n_splits} splits: {edgewise:.1%} of edges, {familywise:.1%} of splits")


def generate_subjects(rng, shifts, n_rows=200, weight_std=0.05):
    """Draw one table for each of `shifts`, with perturbed weights and a random mean and scale."""
    tables = []
    for shift in shifts:
        deviation = np.tril(shift != 0) * rng.normal(0, weight_std, shift.shape)
        rows = sem_samples(rng, shift + deviation + deviation.T, n_rows)
        tables.append((rows + rng.normal(0, 3, len(shift))) * rng.lognormal(0, 0.5))
    return tables


def generate_graph(rng):
    shift = undirected_graph(rng, 20, 25, weights=(0.2, 0.35))
    # A spectral radius of at most 0.7 keeps I − S nonsingular for every subject.
    return shift * min(1, 0.7 / np.abs(np.linalg.eigvalsh(shift)).max())


def measure_power(n_graphs=40):
    """Print the power of `gti.compare` for 15 subjects against 15 with one weaker edge."""
    for change in (0, 0.1, 0.15):
        found, false = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + n_graphs):
            shift = generate_graph(rng := np.random.default_rng(seed))
            target, source = rng.choice(np.argwhere(np.tril(shift)))
            other = shift.copy()
            other[[target, source], [source, target]] -= change * np.sign(shift[target, source])
            table = gti.compare(
                gti.fit(generate_subjects(rng, [shift] * 15 + [other] * 15)), [0] * 15 + [1] * 15
            )
            differing = table[table["p_adjusted"] <= LEVEL]
            right = (differing["source"] == source) & (differing["target"] == target) & (change > 0)
            found.append(right.any())
            false.append((~right).any())
        print(f"change {change}: found in {sum(found)} of {n_graphs} graphs, another edge in {sum(false)}")


def measure_coverage(n_graphs=20):
    """Print the coverage of 95% intervals for the population weights of the true positive edges."""
    for n_groups in (4, 8, 15, 30):
        errors = []
        for seed in range(FIRST_SEED, FIRST_SEED + n_graphs):
            shift = generate_graph(rng := np.random.default_rng(seed))
            result = gti.fit(generate_subjects(rng, [shift] * n_groups))
            is_true_positive = np.tril((shift != 0) & (result.shift != 0))
            errors += list(np.abs(result.shift - shift)[is_true_positive] / result.stderr[is_true_positive])
        normal, student = (np.mean(np.array(errors) <= z) for z in (1.96, stats.t.ppf(0.975, n_groups - 1)))
        print(
            f"{n_groups} groups, {len(errors)} intervals: {normal:.1%} by 1.96, {student:.1%} by Student's t"
        )


def count_scale_choices(n_graphs=50, n_nodes=10, n_groups=6, n_rows=500):
    """Count the standardizations chosen when every second group of a DAG's samples differs in one respect."""
    counts = {}
    for case in ("nothing", "one edge", "intervention", "one factor", "one column", "every column"):
        kinds = []
        for seed in range(FIRST_SEED, FIRST_SEED + n_graphs):
            rng, shape = np.random.default_rng(seed), (n_nodes, n_nodes)
            shift = (
                np.tril(rng.random(shape) < 0.3, -1) * rng.uniform(0.4, 1, shape) * rng.choice([-1, 1], shape)
            )
            other, noise, units = shift.copy(), np.ones(n_nodes), np.ones(n_nodes)
            node = rng.integers(1, n_nodes)
            if case == "one edge":
                other[node, node - 1] += 1
            elif case == "intervention":
                other[node], noise[node] = 0, rng.choice([0.3, 1, 3])
            elif case == "one factor":
                units *= 3
            elif case == "one column":
                units[node] = 10
            elif case == "every column":
                units = rng.lognormal(0, 0.7, n_nodes)
            tables = [
                rng.normal(0, size, (n_rows, n_nodes)) @ np.linalg.inv(np.eye(n_nodes) - weights).T * unit
                for weights, size, unit in [(shift, 1, 1), (other, noise, units)] * (n_groups // 2)
            ]
            found = np.array([group.scales for group in gti.Samples(tables).groups.values()])
            kinds.append(
                "by column" if np.ptp(found, axis=1).any() else "by group" if np.ptp(found) else "none"
            )
        counts[case] = pd.Series(kinds).value_counts()
    print(pd.DataFrame(counts).T.fillna(0).astype(int))


if __name__ == "__main__":
    benchmarks = {
        "halves": measure_null_splits,
        "planted": measure_power,
        "coverage": measure_coverage,
        "scales": count_scale_choices,
    }
    benchmarks[sys.argv[1]](*sys.argv[2:])
