"""Held-out accuracy of a result's predictions on planted data, `weather` and `sp500`.

Usage: python tests/benchmarks/prediction.py DATA_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import FactorAnalysis
from sklearn.linear_model import RidgeCV

import gti_framework as gti
from gti_framework.study import generators


def compute_rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def stack_lags(rows, lag_count):
    return np.hstack([rows[lag_count - lag : len(rows) - lag] for lag in range(1, lag_count + 1)])


def build_gaussian_result(mean, covariance):
    estimate = gti.Estimate(np.zeros_like(covariance), covariance=covariance)
    return gti.Result(estimate, list(range(len(mean))), mean=mean, steps=[])


def report_weather(training, held_out):
    rng, (row_count, node_count) = np.random.default_rng(0), held_out.shape
    is_masked = rng.random(held_out.shape) < 0.1
    masked = np.where(is_masked, np.nan, held_out)
    shrunk = LedoitWolf().fit(training)
    baseline = build_gaussian_result(shrunk.location_, shrunk.covariance_)
    stations, faulty = rng.integers(node_count, size=row_count), held_out.copy()
    faulty[np.arange(row_count), stations] += rng.choice([-3, 3], row_count)
    lagged = {count: gti.fit(training, model=gti.SEM(lags=count)) for count in (1, 2)}
    for name, result in {"Ledoit-Wolf": baseline, "default": gti.fit(training), "lags=2": lagged[2]}.items():
        error = compute_rmse((result.impute_missing(masked) - held_out)[is_masked])
        alarms = np.mean(result.score_anomalies(held_out) < 0.01)
        pinned = np.mean(result.score_anomalies(faulty).argmin(axis=1) == stations)
        print(f"  {name:12} imputation RMSE {error:.3f}, 1% alarms {alarms:.1%}, faults pinned {pinned:.1%}")
    rows = np.vstack([training, held_out])
    for count, result in lagged.items():
        ridge = RidgeCV(np.logspace(-2, 3, 20)).fit(stack_lags(training, count), training[count:])
        theirs = ridge.predict(stack_lags(rows, count)[-row_count:])
        ours = np.vstack(
            [result.forecast_rows(rows[end - 48 : end]) for end in range(len(training), len(rows))]
        )
        errors = [compute_rmse(forecast - held_out) for forecast in (ours, theirs)]
        print(f"  lags={count}       forecast RMSE {errors[0]:.3f}, ridge VAR {errors[1]:.3f}")


def report_stocks(training, held_out):
    result, shrunk = gti.fit(training), LedoitWolf().fit(training)
    eigenvalues, vectors = np.linalg.eigh(covariance := np.cov(training.T))
    common = vectors[:, -5:] * eigenvalues[-5:] @ vectors[:, -5:].T
    precisions = {
        "default": result.precision,
        "Ledoit-Wolf": shrunk.precision_,
        "PCA, 5 factors": np.linalg.inv(common + np.diag((covariance - common).diagonal())),
        "factor analysis": FactorAnalysis(5).fit(training).get_precision(),
    }
    for name, precision in precisions.items():
        centred = held_out - (result.mean if name == "default" else training.mean(axis=0))
        squares = np.sum(centred @ precision * centred, axis=1)
        scores = (np.linalg.slogdet(precision / (2 * np.pi))[1] - squares) / 2
        risk = np.std(held_out @ precision.sum(axis=1) / precision.sum()) * np.sqrt(252)
        # A stock split shows as a return beyond 30%, and dominates any Gaussian likelihood.
        is_ordinary = np.abs(held_out).max(axis=1) < 0.3
        ordinary_risk = np.std(held_out[is_ordinary] @ precision.sum(axis=1) / precision.sum()) * np.sqrt(252)
        print(f"  {name:16} days without splits: {scores[is_ordinary].mean():.1f}; risk {ordinary_risk:.2%}")
        print(
            f"  {name:16} log-likelihood mean {scores.mean():.1f}, "
            f"median {np.median(scores):.1f}; risk {risk:.2%}"
        )


def report_planted(seed_count=8):
    """Print errors relative to the true model's, in mixed units, and the coverage of total effects."""
    imputation, forecast, is_covered = [], [], []
    for rng in map(np.random.default_rng, range(500, 500 + seed_count)):
        shift, units = generators.dag(rng, 12, 14, (0.4, 1)), 10 ** rng.uniform(-2, 2, 12)
        mixing = np.linalg.inv(np.eye(12) - shift)
        rows = rng.standard_normal((2000, 12)) @ mixing.T * units
        result = gti.fit(rows[:1000], model=gti.SEM(acyclic=True))
        oracle = build_gaussian_result(np.zeros(12), mixing @ mixing.T * np.outer(units, units))
        masked = np.where(rng.random((1000, 12)) < 0.1, np.nan, rows[1000:])
        errors = [
            compute_rmse((model.impute_missing(masked) - rows[1000:]) / units) for model in (result, oracle)
        ]
        imputation.append(errors[0] / errors[1])
        for source in range(12):
            truth = np.delete(mixing[:, source] * units / units[source], source)
            effects = result.compute_effects(source)[np.abs(truth) > 1e-9]
            truth = truth[np.abs(truth) > 1e-9]
            is_covered += list((effects["lower"] <= truth) & (truth <= effects["upper"]))

        series, shift, lagged = generators.lagged_series(rng, 8, 8, 6)
        rows, units = series[:-100], units[:8]
        result = gti.fit(rows * units, model=gti.SEM(acyclic=True, lags=1))
        ends = range(len(rows), len(series))
        ours = np.vstack([result.forecast_rows(series[end - 1 : end] * units) for end in ends]) / units
        exact = series[-101:-1] @ np.linalg.solve(np.eye(8) - shift, lagged).T
        forecast.append(compute_rmse(ours - series[-100:]) / compute_rmse(exact - series[-100:]))
    print(
        f"planted: RMSE over the oracle's: imputation {np.mean(imputation):.3f}, "
        f"forecast {np.mean(forecast):.3f}; "
        f"coverage of {len(is_covered)} nonzero effects {np.mean(is_covered):.1%}"
    )


def main(directory):
    report_planted()
    temperatures = pd.read_csv(directory / "weather/temperatures.csv.gz").to_numpy()
    for split in (300, 450):
        print(f"weather, trained on {split} hours")
        report_weather(temperatures[:split], temperatures[split:])
    returns = pd.read_csv(directory / "sp500/returns.csv.gz").select_dtypes("number").to_numpy()
    print("sp500, trained on 252 days")
    report_stocks(returns[:252], returns[252:504])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
