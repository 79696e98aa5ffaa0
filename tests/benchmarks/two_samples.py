"""False positive rates of `gti.compare_samples` on random halves of bfi, and its time in fits.

Usage: python tests/benchmarks/two_samples.py DATA [SPLITS]
"""

import sys
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import gti_framework as gti

LEVEL, FIRST_SEED = 0.05, 1000


def main(data, split_count=100):
    table, rates = pd.read_csv(Path(data, "bfi/answers.csv.gz")), []
    for seed in range(FIRST_SEED, FIRST_SEED + int(split_count)):
        first = table.sample(frac=0.5, random_state=seed)
        second = table.drop(first.index).sample(frac=1, random_state=seed)
        tests = gti.compare_samples(first, second)
        p_values = tests["p_value"], tests.attrs["structure_p_value"], tests.attrs["strength_p_value"]
        rates.append([np.mean(values <= LEVEL) for values in p_values])
    pairs, structure, strength = np.transpose(rates)
    print(f"pairs {pairs.mean():.1%} ({pairs.min():.1%} to {pairs.max():.1%})", end="; ")
    print(f"structure {structure.mean():.1%}; global strength {strength.mean():.1%}")
    calls = lambda: gti.compare_samples(first, second), lambda: gti.fit(table, model="markov")
    seconds, fit_seconds = (min(timeit.repeat(call, number=1, repeat=5)) for call in calls)
    print(f"1,000 permutations: {seconds:.2f} s, or {seconds / fit_seconds:.1f} Markov fits")


if __name__ == "__main__":
    main(*sys.argv[1:])
