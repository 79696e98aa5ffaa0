import pickle

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import derive_file_labels, prepare_data

NAMES = ["a", "b", "c", "d", "e"]
CHAIN = np.eye(5, k=-1) * 0.7


def draw_rows(rng, n_rows, shift=CHAIN, noise=1.0):
    return np.linalg.solve(np.eye(5) - shift, (rng.standard_normal((n_rows, 5)) * noise).T).T


def make_group_tables(n_rows=40, seed=0):
    rng = np.random.default_rng(seed)
    return {
        k: pd.DataFrame(draw_rows(rng, n_rows) + rng.normal(0, 5, 5), columns=NAMES) for k in ("x", "y", "z")
    }


def concatenate_groups(parts):
    return pd.concat(parts, names=["who", None]).reset_index(0).reset_index(drop=True)


def prepare_with_steps(data, **steps):
    return prepare_data(data, Preparation.parse(steps, "setting"))


def test_every_form_gives_the_covariance_within_groups(tmp_path):
    parts, table = make_group_tables(), concatenate_groups(make_group_tables())
    table.to_csv(tmp_path / "all.csv", index=False)
    for step, (label, part) in zip((1, -1, 1), parts.items(), strict=True):
        part.iloc[:, ::step].to_csv(tmp_path / f"{label}.csv.gz", index=False)
    arrays = [part.to_numpy() for part in parts.values()]
    np.save(tmp_path / "stack.npy", arrays)
    named = [
        prepare_with_steps(parts),
        prepare_with_steps(table, groups="who"),
        prepare_with_steps(table.set_index("who"), groups="who"),
        prepare_with_steps(table.iloc[np.arange(120).reshape(3, 40).T.ravel()], groups="who"),
        prepare_with_steps(table[NAMES], groups=table["who"][::-1]),
        prepare_with_steps(tmp_path / "all.csv", groups="who"),
        prepare_with_steps([tmp_path / f"{label}.csv.gz" for label in parts]),
        gti.Samples(table, groups="who"),
        prepare_with_steps(table.groupby("who")),
        gti.Samples(table.groupby(["who"])[NAMES]),
        prepare_with_steps({label: gti.Samples(part) for label, part in parts.items()}),
        prepare_with_steps(iter(sorted(tmp_path.glob("*.gz")))),
    ]
    numbered = [
        prepare_with_steps(arrays),
        prepare_with_steps(tmp_path / "stack.npy"),
        gti.Samples([gti.Samples(array) for array in arrays]),
        prepare_with_steps([array.tolist() for array in arrays]),
        gti.Samples(np.array(arrays)),
        gti.Samples(np.vstack(arrays), groups=np.arange(120) // 40),
    ]
    assert {repr(list(samples.groups)) for samples in named} == {"['x', 'y', 'z']"}
    assert {repr(list(samples.groups)) for samples in numbered} == {"[0, 1, 2]"}
    for samples in named + numbered:
        np.testing.assert_allclose(samples.moments.covariance, sum(part.cov() for part in parts.values()) / 3)
        assert samples.moments.n_samples == 120 - 2
        assert np.flatnonzero(np.isnan(samples.table.to_array()).all(axis=1)).tolist() == [40, 81]


def test_lists_of_numbers_stay_one_table():
    table = make_group_tables()["x"]
    for data in (table.to_numpy().tolist(), list(table.to_numpy()), table.to_dict("list")):
        assert (prepare_with_steps(data).groups, prepare_with_steps(data).values.shape) == ({}, (40, 5))


def test_no_difference_or_rank_crosses_a_group_boundary():
    parts = make_group_tables()
    differenced, ranked = prepare_with_steps(parts, diff=True), prepare_with_steps(parts, ranks=True)
    for label, part in parts.items():
        steps = part.diff().dropna()
        np.testing.assert_allclose(differenced.groups[label].samples.values, steps - steps.mean())
        np.testing.assert_allclose(
            ranked.groups[label].samples.values, prepare_with_steps(part, ranks=True).values
        )
    assert len(prepare_with_steps(parts, prewhiten=True).values) == 3 * 39
    interleaved = prepare_with_steps(
        np.vstack(list(parts.values())), groups=np.arange(120) // 20 % 2, diff=True
    )
    assert len(interleaved.values) == 6 * 19


def test_steps_on_samples_start_from_the_rows_as_given():
    parts = {label: np.exp(part / 9) for label, part in make_group_tables().items()}
    np.testing.assert_allclose(
        prepare_with_steps(gti.Samples(parts), log=True).values, prepare_with_steps(parts, log=True).values
    )


def test_text_covariates_share_one_encoding_across_tables():
    sexes = np.array([["f", "m"] * 20, ["m", "f"] * 20, ["m", "f"] * 20])
    parts = {
        k: t.add(sex == "m", axis=0).assign(sex=sex)
        for (k, t), sex in zip(make_group_tables().items(), sexes, strict=True)
    }
    whole = prepare_with_steps(concatenate_groups(parts), groups="who", regress_out="sex")
    np.testing.assert_allclose(prepare_with_steps(parts, regress_out="sex").values, whole.values)


@pytest.mark.parametrize("seed", range(3))
def test_unit_differences_are_distinguished_from_weight_differences(seed):
    rng = np.random.default_rng(seed)

    def compute_scale_ratio(other):
        first, second = gti.Samples([draw_rows(rng, 1000), other]).groups.values()
        return second.scales / first.scales

    stronger, cut = CHAIN.copy(), CHAIN.copy()
    stronger[1, 0], cut[2] = 1.5, 0
    for other in (
        draw_rows(rng, 1000),
        draw_rows(rng, 1000, stronger),
        draw_rows(rng, 1000, cut, [1, 1, 3, 1, 1]),
    ):
        assert (compute_scale_ratio(other) == 1).all()
    common = compute_scale_ratio(7 * draw_rows(rng, 1000))
    assert np.ptp(common) == 0
    assert common[0] == pytest.approx(7, rel=0.1)
    for units in ([1, 1, 10, 1, 1], [3, 0.2, 1, 50, 0.5]):
        np.testing.assert_allclose(compute_scale_ratio(draw_rows(rng, 1000) * units), units, rtol=0.12)


def test_standardization_preserves_missing_values_constants_and_outliers():
    parts = make_group_tables(100)
    parts["x"]["a"], parts["y"]["b"] = 0.1, np.nan
    parts["z"].loc[7, "c"] = 1e9
    for level, part in enumerate(parts.values()):
        part["e"] = level + 0.3
    samples = pickle.loads(pickle.dumps(gti.Samples(parts)))
    assert samples.varying().tolist() == [True] * 4 + [False]
    assert "row 8 in group z (c)" in " ".join(samples.notes)
    assert "removed by centring: e." in " ".join(samples.notes)
    x, y, z = samples.subset(samples.varying()).groups.values()
    assert (x.samples.nodes, x.scales.shape) == (tuple("abcd"), (4,))
    assert not x.samples.values[:, 0].any()
    assert np.isnan(y.samples.table.to_array()[:, 1]).all()
    assert abs(np.delete(z.samples.values[:, 2], 7).mean()) < 1e-9


def test_a_column_that_is_all_zero_in_some_groups_is_missing_there():
    rng = np.random.default_rng(1)
    stack = np.array([draw_rows(rng, 200) for _ in range(8)])
    expected = gti.Samples(stack).moments.covariance
    stack[:3, :, 2] = 0
    samples = gti.Samples(stack)
    np.testing.assert_allclose(samples.moments.covariance, expected, atol=0.1)
    assert has_note(samples.notes, "absent_signals")
    counts = rng.poisson(0.3, stack.shape) * (stack != 0)
    assert not gti.Samples(counts).table.statistics.has_missing_values


def test_a_panel_of_four_waves_has_unbiased_lags_and_pooled_errors():
    rng, lagged = np.random.default_rng(3), 0.4 * (np.eye(3) + np.eye(3, k=-1))
    X = rng.standard_normal((1000, 24, 3))
    for t in range(1, 24):
        X[:, t] += X[:, t - 1] @ lagged.T
    rows, labels = (X[:, 20:] + rng.standard_normal((1000, 1, 3))).reshape(-1, 3), np.arange(4000) // 4
    joint = gti.Samples(rows, groups=labels, robust=False).with_regressors(1).moments.joint.covariance
    np.testing.assert_allclose(np.linalg.solve(joint[3:, 3:], joint[3:, :3]).T, lagged, atol=0.09)
    assert gti.fit(rows[:400], groups=labels[:400], model=gti.SEM(lags=1)).lagged_stderr.max() < 0.15


def test_rare_counts_in_groups_are_not_outliers():
    counts = np.random.default_rng(2).poisson(0.03, (6, 100, 20))
    expected = np.mean([np.cov(group.T) for group in counts], axis=0)
    np.testing.assert_allclose(gti.Samples(counts).moments.covariance, expected, atol=1e-12)


def test_a_group_column_kept_as_a_node_gets_a_note():
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(rng.integers(1, 6, (200, 5)), columns=["subject", *NAMES[1:]])
    assert "--groups subject" in " ".join(gti.Samples(ratings).notes)
    grouped = prepare_with_steps(ratings, groups="subject", missing=[5])
    assert (sorted(grouped.groups), grouped.nodes) == ([1, 2, 3, 4, 5], tuple("bcde"))


def test_a_three_dimensional_archive_has_names_and_is_transposed_per_group(tmp_path):
    stack = np.array(list(make_group_tables().values()))
    np.savez(tmp_path / "stack.npz", series=stack.swapaxes(1, 2), names=NAMES)
    samples = prepare_with_steps(tmp_path / "stack.npz", transpose=True)
    assert list(samples.nodes) == NAMES
    np.testing.assert_allclose(samples.moments.covariance, prepare_with_steps(stack).moments.covariance)
    with pytest.raises(gti.InputError, match="holds 3 tables"):
        gti.read(tmp_path / "stack.npz")


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["none", "5%", "true"], ["none", "5%", "true"]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["007", "1.5", "2.0"], [7, 1.5, 2]),
        ([str(10**17 + k) for k in range(3)], [10**17 + k for k in range(3)]),
    ],
)
def test_labels_that_differ_in_a_file_are_different_groups(tmp_path, written, labels):
    concatenate_groups(make_group_tables()).assign(who=np.repeat(written, 40)).iloc[:, ::-1].to_csv(
        tmp_path / "all.csv", index=False
    )
    assert list(prepare_with_steps(tmp_path / "all.csv", groups="who").groups) == labels


@pytest.mark.parametrize(
    "labels", [np.tile(["red", "white", "pink"], 40), np.repeat([0, 1, 2], [30, 50, 40])]
)
def test_a_likely_group_column_is_suggested(labels):
    table = concatenate_groups(make_group_tables())[NAMES].assign(kind=labels)
    assert "--groups kind" in " ".join(prepare_with_steps(table).notes)
    assert "--groups" not in " ".join(prepare_with_steps(table, groups="kind").notes)
    assert "is a node" not in " ".join(prepare_with_steps(table, regress_out="kind").notes)


def test_files_are_labelled_by_their_distinct_path_components():
    assert derive_file_labels(["in/s.1.csv.gz", "in/s.2.tsv"]) == ["s.1", "s.2"]
    assert derive_file_labels(["in/ann/rest.csv", "in/bo/rest.csv"]) == ["ann", "bo"]
    assert derive_file_labels(["in/a.csv", "in/a.tsv"]) == ["a.csv", "a.tsv"]


@pytest.mark.parametrize(
    ("data", "steps", "message"),
    [
        (
            concatenate_groups(make_group_tables()).assign(who=np.arange(120) // 2),
            {"groups": "who"},
            r"at least 3 rows, but there are fewer in 0 \(2\), 1 \(2\)",
        ),
        (make_group_tables() | {"w": make_group_tables()["x"][:2]}, {}, "in group w, .* at least 3 rows"),
        (
            make_group_tables() | {"w": make_group_tables()["x"][NAMES[1:]]},
            {},
            "columns differ: group w lacks a, unlike group x",
        ),
        (
            concatenate_groups(make_group_tables()).replace({"who": {"z": None}}),
            {"groups": "who"},
            "no group label in row 81, 82",
        ),
        (concatenate_groups(make_group_tables()), {"groups": "woh"}, "did you mean 'who'"),
        (concatenate_groups(make_group_tables()), {"groups": "WHO"}, "did you mean 'who'"),
        (concatenate_groups(make_group_tables()), {"groups": [1, 2]}, "2 group labels for 120 rows"),
        (concatenate_groups(make_group_tables()), {"groups": "who", "regress_out": "who"}, "either"),
        (make_group_tables(), {"groups": "a"}, "a group already"),
        (np.eye(3), {"groups": "0", "covariance": True, "n_samples": 9}, "cannot apply to a covariance"),
        ([make_group_tables()["x"], None], {}, "in group 1, .* not NoneType"),
        ([gti.Moments(np.eye(3), 9)] * 2, {}, "in group 0, .* table of samples, not Moments"),
        ([gti.Samples(make_group_tables()["x"], n_samples=9)] * 2, {}, "in group 0, .* n_samples"),
        (["a.csv", "./a.csv"], {}, "named twice"),
    ],
)
def test_invalid_groups_raise_a_specific_error(data, steps, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(data, **steps)


def test_sampling_noise_in_short_groups_is_not_rescaled():
    samples = gti.Samples(np.random.default_rng(0).standard_normal((100, 3, 6)))
    assert all((group.scales == 1).all() for group in samples.groups.values())


def test_only_dependence_within_groups_reduces_the_sample_size():
    rows = np.random.default_rng(0).standard_normal((100, 5, 6))
    assert gti.Samples(rows).moments.n_samples == 500 - 99
    # Each group repeats the one before, which only a lag across a join could see.
    rows = rows.reshape(5, 100, 6)
    assert gti.Samples(rows[0] + rows / 3).moments.serial_inflation == 1


def test_a_model_that_needs_the_mean_refuses_groups():
    with pytest.raises(gti.InputError, match="without groups"):
        gti.fit(make_group_tables(), model=gti.PolynomialModel(coefficients=[1, 0.5], input_mean=1))


def test_a_group_with_two_rows_is_excluded_with_a_note():
    table = concatenate_groups(make_group_tables())
    actual, expected = gti.Samples(table[:82], groups="who"), gti.Samples(table[:80], groups="who")
    np.testing.assert_array_equal(actual.moments.covariance, expected.moments.covariance)
    assert "Excluded the groups with fewer than 3 rows: z (2)." in actual.notes
    means = actual.table.group_means
    np.testing.assert_allclose(means.to_array(actual.nodes), table[:82].groupby("who").mean())
