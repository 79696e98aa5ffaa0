"""Predictions are compared with the exact conditional distributions of planted models."""

import io
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.cli import main
from gti_framework.io import read
from gti_framework.io.readers import delimited
from gti_framework.prediction import tables
from gti_framework.prediction.gaussian import WindowGaussian
from gti_framework.study.generators import sem_covariance, sem_samples

NAMES = list("abcde")
SHIFT = 0.4 * (np.eye(5, k=1) + np.eye(5, k=-1))
UNITS, OFFSETS = np.array([1, 1000, 0.01, 5, 1]), np.array([0, -300, 7, 0, 20])
TRANSITION = 0.5 * np.eye(5) + 0.4 * np.eye(5, k=-1)


def draw_rows(row_count, seed):
    return sem_samples(np.random.default_rng(seed), SHIFT, row_count)


def draw_series(row_count, seed):
    rows = draw_rows(row_count, seed)
    for time in range(1, row_count):
        rows[time] += np.linalg.solve(np.eye(5) - SHIFT, 0.3 * TRANSITION @ rows[time - 1])
    return rows


def to_frame(rows):
    return pd.DataFrame(rows * UNITS + OFFSETS, columns=NAMES)


def mask_cells(frame, fraction=0.2):
    return frame.mask(np.random.default_rng(9).random(frame.shape) < fraction)


def compute_conditional_means(rows, covariance):
    filled = rows.copy()
    for row in filled:
        missing = np.isnan(row)
        weights = np.linalg.solve(covariance[np.ix_(~missing, ~missing)], row[~missing])
        row[missing] = covariance[np.ix_(missing, ~missing)] @ weights
    return filled


@pytest.fixture(scope="module")
def result():
    return gti.fit(to_frame(draw_rows(2000, 0)))


@pytest.fixture(scope="module")
def lagged_result():
    return gti.fit(to_frame(draw_series(3000, 0)), model=gti.SEM(lags=1))


def test_conditioning_agrees_with_the_partitioned_covariance():
    rng = np.random.default_rng(0)
    covariance, rows = np.cov(rng.standard_normal((5, 12))), rng.standard_normal((60, 5))
    rows[rng.random(rows.shape) < 0.4] = np.nan
    gaussian = WindowGaussian(np.zeros(5), covariance)
    windows = gaussian.stack_windows(rows)
    filled = gaussian.restore_rows(gaussian.fill_windows(windows))
    np.testing.assert_allclose(filled, compute_conditional_means(rows, covariance), atol=1e-6)
    for row, z_scores in zip(rows, gaussian.compute_residuals(windows), strict=True):
        observed = ~np.isnan(row)
        precision = np.linalg.inv(covariance[np.ix_(observed, observed)])
        expected = precision @ row[observed] / np.sqrt(precision.diagonal())
        np.testing.assert_allclose(z_scores[observed], expected, atol=1e-6)
        assert np.isnan(z_scores[~observed]).all()


def test_mean_and_precision(result):
    np.testing.assert_allclose((result.mean - OFFSETS) / UNITS, 0, atol=0.15)
    scaled = result.precision * np.outer(UNITS, UNITS)
    np.testing.assert_allclose(scaled, np.linalg.inv(sem_covariance(SHIFT)), atol=0.15)


def test_imputation_in_mixed_units_is_within_5_percent_of_the_oracle(result):
    rows = draw_rows(1000, 1)
    masked = mask_cells(to_frame(rows)).assign(label="x").iloc[:, ::-1]
    filled = result.impute_missing(masked)
    pd.testing.assert_frame_equal(filled.where(masked.notna()), masked)
    oracle = compute_conditional_means(
        ((masked[NAMES] - OFFSETS) / UNITS).to_numpy(copy=True), sem_covariance(SHIFT)
    )
    errors = (filled[NAMES] - OFFSETS) / UNITS - rows
    assert np.sum(errors.to_numpy() ** 2) < 1.05 * np.sum((oracle - rows) ** 2)
    np.testing.assert_allclose(result.impute_missing(masked[NAMES].to_numpy()), filled[NAMES])
    np.testing.assert_allclose(result.impute_missing(masked[NAMES].iloc[3]), filled[NAMES].iloc[3])


@pytest.mark.filterwarnings("error")
def test_forecast_is_near_that_of_the_true_model(lagged_result):
    transition = np.linalg.solve(np.eye(5) - SHIFT, 0.3 * TRANSITION)
    past = 3 * draw_series(5, 1)
    frame = to_frame(past).set_axis(pd.date_range("2030-01-01", periods=5))
    forecast = lagged_result.forecast_rows(frame, 2)
    expected = [transition @ past[-1], transition @ transition @ past[-1]]
    np.testing.assert_allclose((forecast - OFFSETS) / UNITS, expected, atol=0.4)
    assert list(forecast.index.day) == [6, 7]
    pd.testing.assert_frame_equal(lagged_result.forecast_rows(frame[::-1], 2), forecast)


@pytest.mark.parametrize("degrees_of_freedom", [3, 1000])
def test_p_values_are_uniform_whatever_the_tails(degrees_of_freedom):
    rng = np.random.default_rng(0)
    rows = draw_rows(8000, 2) / np.sqrt(rng.chisquare(degrees_of_freedom, (8000, 1)) / degrees_of_freedom)
    p_values = gti.fit(rows[:4000]).score_anomalies(rows[4000:])
    for level in (0.01, 0.1, 0.5):
        assert np.mean(p_values < level) == pytest.approx(level, rel=0.3)


def test_fault_has_the_smallest_p_value_of_its_row(result):
    rows = draw_rows(200, 3)
    rows[:, 2] += 8
    p_values = result.score_anomalies(to_frame(rows).iloc[:, [3, 2, 0, 1, 4]])
    assert list(p_values) == list("dcabe")
    assert np.mean(p_values.idxmin(axis=1) == "c") > 0.95


def test_generated_rows_have_the_fitted_autocovariance(lagged_result):
    rows = lagged_result.generate_samples(20000, seed=1)
    assert rows.equals(lagged_result.generate_samples(20000, seed=1))
    rows = ((rows - lagged_result.mean) / UNITS).to_numpy()
    expected = lagged_result.joint_covariance / np.outer(np.tile(UNITS, 2), np.tile(UNITS, 2))
    np.testing.assert_allclose(
        np.cov(np.hstack([rows[1:], rows[:-1]]).T), expected, atol=0.08 * expected.max()
    )


def add_season(rows, start):
    angles = 2 * np.pi * (start + np.arange(len(rows))[:, None]) / 12
    return rows + 4 * np.sin(angles + np.arange(5))


def add_covariate(rows, is_text):
    level = np.random.default_rng(len(rows)).integers(3, size=len(rows))
    effect = np.array([0, 9, -5])[level] if is_text else level + np.sin(np.arange(len(rows)) ** 2)
    site = np.array(["west", "east", "north"])[level] if is_text else effect
    return pd.DataFrame(rows + effect[:, None]).assign(site=site)


def add_groups(rows):
    subject = np.arange(len(rows)) // 200
    means = np.random.default_rng(len(rows)).normal(0, 10, (subject.max() + 1, 5))
    return pd.DataFrame(rows + means[subject]).assign(subject=subject + len(rows))


# For each step: its settings, the map from planted rows to data, and the map of errors back to planted units.
PREPROCESSING = {
    "log": ({"log": True, "standardize": True}, np.exp, np.log),
    "ranks": ({"ranks": True}, np.sinh, np.arcsinh),
    "diff": ({"diff": True}, lambda rows: rows.cumsum(axis=0), np.positive),
    "prewhiten": ({"prewhiten": True}, lambda rows: lfilter([1], [1, -0.8], rows, axis=0), np.positive),
    "season": ({}, lambda rows: add_season(rows, len(rows) // 200), np.positive),
    "covariate": ({"regress_out": "site"}, lambda rows: add_covariate(rows, False), np.positive),
    "category": ({"regress_out": "site"}, lambda rows: add_covariate(rows, True), np.positive),
    "groups": ({"groups": "subject"}, add_groups, np.positive),
}


@pytest.mark.parametrize("name", PREPROCESSING)
def test_loaded_result_imputes_through_the_preprocessing(tmp_path, name):
    settings, transform, invert = PREPROCESSING[name]
    gti.fit(transform(draw_rows(2000, 0)), **settings).save(tmp_path / "result.json")
    result, rows = gti.load(tmp_path / "result.json"), draw_rows(600, 1)
    data, is_masked = pd.DataFrame(transform(rows)), np.zeros(rows.shape, bool)
    is_masked[4::4, 2] = True
    masked = data.copy()
    masked[2] = masked[2].mask(is_masked[:, 2])
    errors = invert(result.impute_missing(masked)[2]) - invert(data[2])
    oracle = compute_conditional_means(np.where(is_masked, np.nan, rows), sem_covariance(SHIFT))
    assert np.sum(errors.to_numpy() ** 2) < 1.1 * np.sum((oracle - rows) ** 2)
    assert 0.02 < np.mean(result.score_anomalies(data).to_numpy() < 0.05) < 0.09
    assert np.isfinite(result.generate_samples(20).to_numpy()).all()
    assert np.isfinite(result.forecast_rows(data[:200], 3).to_numpy()).all()


def test_seasonal_forecast_continues_the_phase_of_the_new_rows():
    result = gti.fit(add_season(draw_rows(1200, 0), 0))
    forecast = result.forecast_rows(add_season(draw_rows(30, 1), 5), 12)
    np.testing.assert_allclose(forecast, add_season(np.zeros((12, 5)), 35), atol=0.6)


def test_output_does_not_depend_on_the_chunks(monkeypatch):
    data = to_frame(draw_series(400, 0)).cumsum()
    result, masked = gti.fit(data, model=gti.SEM(lags=1), diff=True), mask_cells(data[:80])
    expected = result.impute_missing(masked), result.score_anomalies(masked)
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1)
    pd.testing.assert_frame_equal(result.impute_missing(masked), expected[0])
    pd.testing.assert_frame_equal(result.score_anomalies(masked), expected[1])


def test_constant_node_is_imputed_by_its_value():
    result = gti.fit(to_frame(draw_rows(300, 0)).assign(c=4.0))
    rows = to_frame(draw_rows(3, 1))
    assert result.impute_missing(rows.assign(c=np.nan))["c"].tolist() == [4, 4, 4]
    assert result.score_anomalies(rows).isna().any().tolist() == [False, False, True, False, False]


def test_window_is_applied_with_the_preprocessing_of_the_table():
    window = gti.fit_windows(np.exp(draw_rows(600, 0) + 5), 300, log=True)[1]
    assert np.log(window.forecast_rows(np.ones((1, 5)))) == pytest.approx(np.full((1, 5), 5), abs=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="b"), "missing columns of the fit: b"),
        (lambda frame: frame.assign(z=1.5), "unknown columns.*: z"),
        (lambda frame: frame.to_numpy()[:, :3], "3 unnamed columns, but the fit has 5"),
        (lambda frame: frame.assign(c=[1, "x", 2]), "row 2, column 'c': 'x'"),
        (lambda frame: frame.assign(c=np.inf), "row 1, column 'c': 'inf'"),
        (lambda frame: frame[:0], "no rows"),
    ],
)
def test_invalid_rows_are_rejected(result, change, message):
    with pytest.raises(gti.InputError, match=message):
        result.impute_missing(change(to_frame(draw_rows(3, 1))))


def test_error_names_what_the_result_or_the_rows_lack():
    rows = draw_rows(300, 0)
    earlier = gti.load(Path(__file__).parents[1] / "io" / "saved" / "fit_version_2.json")
    cases = {
        "format versions 1 and 2": earlier,
        "no covariance": gti.fit(rows, "netdeconv"),
        "pass mean=": gti.fit(gti.Moments(np.cov(rows.T), 300)),
        "fitted with clr": gti.fit(np.exp(rows), clr=True),
        "at least 2 past rows, but there are 1": gti.fit(rows, model=gti.SEM(lags=2)),
    }
    for message, result in cases.items():
        with pytest.raises(gti.GTIError, match=message):
            result.forecast_rows(rows[:1])
    assert earlier.precision.shape == (3, 3)


def run_apply(capsys, *arguments, status=0):
    with pytest.raises(SystemExit) as exit_info:
        main(["apply", *map(str, arguments)])
    assert exit_info.value.code == status
    return capsys.readouterr()


def test_command_writes_what_the_methods_return(tmp_path, capsys, monkeypatch, lagged_result):
    lagged_result.save(saved := tmp_path / "result.json")
    frame = mask_cells(to_frame(draw_series(30, 1)))
    frame.assign(remark="=x").to_csv(path := tmp_path / "new.csv", index=False)
    for flags, expected in {
        "--impute": lagged_result.impute_missing(frame),
        "--anomalies": lagged_result.score_anomalies(frame),
        "--forecast=3": lagged_result.forecast_rows(frame, 3),
    }.items():
        output = run_apply(capsys, saved, path, flags).out
        np.testing.assert_allclose(pd.read_csv(io.StringIO(output))[NAMES], expected)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert run_apply(capsys, saved, "-").out.count(",'=x\n") == 30
    assert "is an input" in run_apply(capsys, saved, path, "-o", path, status=2).err
    assert "choose one" in run_apply(capsys, saved, path, "--impute", "--anomalies", status=2).err


def test_command_keeps_labels_and_runs_in_flat_memory(tmp_path, capsys, monkeypatch):
    frame = to_frame(draw_rows(250, 0)).round(3)
    frame.insert(0, "id", [f"{row:04}" for row in range(250)])
    gti.fit(frame).save(saved := tmp_path / "result.json")
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 2**13)
    monkeypatch.setattr(read, "MAX_CACHED_CELL_COUNT", 0)
    peaks = []
    for copies in (1, 8, 24):
        pd.concat([frame] * copies).to_csv(path := tmp_path / "new.csv", index=False)
        tracemalloc.start()
        run_apply(capsys, saved, path, "-o", tmp_path / "filled.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert (tmp_path / "filled.csv").read_text().splitlines()[-1].startswith("0249,")


def test_sentinels_that_the_fit_detected_are_imputed():
    frame = to_frame(draw_rows(500, 0))
    coded = frame.assign(a=frame["a"].mask(frame.index % 20 == 0, -999))
    result = gti.fit(coded)
    pd.testing.assert_frame_equal(
        result.impute_missing(coded), result.impute_missing(coded.replace(-999, np.nan))
    )


def test_rows_with_a_constant_sum_raise_alarms_only_where_it_is_violated():
    rows = draw_rows(300, 0)
    rows -= rows.mean(axis=1, keepdims=True)
    result = gti.fit(rows)
    rows[7, 0] += 0.5
    assert np.flatnonzero((result.score_anomalies(rows) < 0.01).any(axis=1)).tolist() == [7]
