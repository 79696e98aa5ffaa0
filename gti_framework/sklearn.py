"""A scikit-learn estimator around `fit`. It needs the extra ``gti-framework[sklearn]``."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gti_framework.api.calls import fit
from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError
from gti_framework.core.components import Backend, Estimator, Relaxation
from gti_framework.data.covariance import compute_standard_deviations
from gti_framework.data.samples import Samples
from gti_framework.data.transforms import to_normal_scores
from gti_framework.io.tables.table import Table
from gti_framework.models.base import Model
from gti_framework.models.sem import SEM

VALIDATION_OPTIONS = {"dtype": float, "ensure_all_finite": "allow-nan"}


def _convert_arrow_table(X: Any) -> Any:
    """Convert a pyarrow or polars table to pandas. In pyarrow, `columns` holds arrays, not names."""
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def _validate_group_labels(values: Matrix, groups: Any) -> list[Any] | None:
    groups = _convert_arrow_table(groups)
    check_consistent_length(values, groups)
    return None if groups is None else list(groups.tolist() if hasattr(groups, "tolist") else groups)


def _build_rank_mapping(column: Vector, scores: Vector) -> tuple[Vector, Vector]:
    """Return the sorted distinct values of `column`, and the normal score of each."""
    present = ~np.isnan(column)
    levels, first = np.unique(column[present], return_index=True)
    return levels, scores[present][first]


class GraphLearner(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Learns the graph behind the columns of a table, and scores it by the held-out log-likelihood.

    Parameters
    ----------
    directed, acyclic, noise, stable, nonnegative : optional
        Options of the `SEM`, given here so that a grid can search them. None leaves the default.
    estimator, model, relaxation, backend, refine, seed, time_limit, options : optional
        As in `gti_framework.fit`. Steps that change the data belong in a pipeline.
    robust : bool, default True
        Whether to estimate the moments robustly against outliers and heavy tails.
    ranks : bool, default False
        Whether to fit normal scores. New rows are mapped to scores by interpolating the training rows.

    Attributes
    ----------
    result_ : Result
        The whole result, with its summary and standard errors.
    shift_ : array, shape (N, N)
        `shift_[i, j]` is the edge j → i.
    location_ : array, shape (N,)
        The mean of the training rows, or with `ranks` of their scores.
    covariance_ : array, shape (N, N), or None
        The covariance that the graph implies, if the estimator gives one.
    precision_ : array, shape (N, N), or None
        The inverse of `covariance_`.
    """

    # With metadata routing enabled, `groups` are passed to `fit` and `score` as well as to the splitter.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        *,
        directed: bool | None = None,
        acyclic: bool | None = None,
        noise: Any = None,
        stable: bool | str | None = None,
        nonnegative: bool | None = None,
        estimator: str | Estimator | None = None,
        model: str | Model | None = None,
        relaxation: str | Relaxation | None = None,
        backend: str | Backend | None = None,
        refine: bool | str | None = None,
        seed: int | None = None,
        time_limit: float | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        robust: bool = True,
        ranks: bool = False,
    ) -> None:
        self.directed = directed
        self.acyclic = acyclic
        self.noise = noise
        self.stable = stable
        self.nonnegative = nonnegative
        self.estimator = estimator
        self.model = model
        self.relaxation = relaxation
        self.backend = backend
        self.refine = refine
        self.seed = seed
        self.time_limit = time_limit
        self.options = options
        self.robust = robust
        self.ranks = ranks

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit the graph to `X`, shape (T, N), with NaN for missing values, and return this estimator.

        A DataFrame's columns name the nodes, and `y` is ignored. `groups` has a label for each row. Each
        group is then centred separately, and rescaled if the groups' scales differ.
        """
        X = _convert_arrow_table(X)
        values = validate_data(self, X, **VALIDATION_OPTIONS, ensure_min_samples=3, ensure_min_features=2)
        nodes = tuple(getattr(X, "columns", range(self.n_features_in_)))
        robust = self.robust and self.refine is not False
        # Every feature is a node here, even one that looks like a row counter.
        samples = Samples(values, nodes=nodes, robust=robust, groups=_validate_group_labels(values, groups))
        self._rank_mappings, self._grouped = [], groups is not None
        if self.ranks and self._grouped:
            samples = Samples(to_normal_scores(samples.source), robust=robust)
        elif self.ranks:
            raw_values, samples = (
                samples.table.to_array(),
                Samples(to_normal_scores(samples.table), robust=robust),
            )
            self._rank_mappings = list(
                map(_build_rank_mapping, raw_values.T, samples.table.to_array().T, strict=True)
            )
        self.result_ = fit(samples, **self._build_settings())
        self.shift_, self.covariance_ = self.result_.shift, self.result_.covariance
        self.location_ = samples.moments.mean
        divisors = np.array([group.scales for group in samples.groups.values()] or [np.ones(1)])
        self._scaled_by = (
            "columns" if np.ptp(divisors, axis=1).any() else "group" if np.ptp(divisors) else None
        )
        return self

    @property
    def precision_(self) -> Matrix | None:
        """The inverse of `covariance_`."""
        return self.result_.precision

    def transform(self, X: ArrayLike) -> Matrix:
        """A copy of `X`, shape (T, N), with each NaN imputed. After a fit with groups, `X` is one group."""
        check_is_fitted(self)
        values = validate_data(self, _convert_arrow_table(X), **VALIDATION_OPTIONS, reset=False)
        return self.result_.impute_missing(values)

    def score_samples(self, X: ArrayLike, groups: ArrayLike | None = None) -> Vector:
        """The Gaussian log-likelihood of each row of `X`, over the columns that varied in training.

        Each of `groups` is centred on its own mean, and rescaled if the training groups were, so new
        subjects can be scored. After a fit with groups, rows without `groups` form one group.
        """
        check_is_fitted(self)
        values = validate_data(self, _convert_arrow_table(X), **VALIDATION_OPTIONS, reset=False, copy=True)
        for column, scale in zip(values.T, self._rank_mappings, strict=False):
            column[:] = np.interp(column, *scale)
        if self.covariance_ is None:
            raise ConfigError(
                f"there is no score, as this fit implies no covariance: {self.result_.description}"
            )
        centred, scores = values - self.location_, np.zeros(len(values))
        is_scored = ~np.isnan(values) & (np.diag(self.covariance_) > 0)
        if self._grouped or groups is not None:
            labels = pd.Series(_validate_group_labels(values, groups) or [0] * len(values))
            for rows in labels.groupby(labels, dropna=False, sort=False).indices.values():
                centred[rows], scales = self._standardize_group(values[rows], is_scored[rows])
                scores[rows] = -(is_scored[rows] @ np.log(scales))
        for pattern in np.unique(is_scored[is_scored.any(axis=1)], axis=0):
            rows = (is_scored == pattern).all(axis=1)
            cholesky_factor = np.linalg.cholesky(self.covariance_[np.ix_(pattern, pattern)])
            whitened = solve_triangular(cholesky_factor, centred[np.ix_(rows, pattern)].T, lower=True)
            constant = (
                np.log(np.diag(cholesky_factor)).sum() + len(cholesky_factor) * math.log(2 * math.pi) / 2
            )
            scores[rows] -= np.sum(whitened**2, axis=0) / 2 + constant
        return scores

    def score(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> float:
        """The mean of `score_samples` for `X` and `groups`; higher is better. `y` is ignored."""
        return float(self.score_samples(X, groups).mean())

    def _standardize_group(self, rows: Matrix, is_scored: Mask) -> tuple[Matrix, Vector]:
        """Return a group's rows, centred and in the units of the fit, and each column's divisor."""
        if self.ranks and self._grouped:
            rows = to_normal_scores(Table.from_rows(tuple(self.result_.nodes), rows)).to_array()
        counts = np.maximum(is_scored.sum(axis=0), 1)
        centred = rows - np.nansum(rows, axis=0) / counts
        ratios = np.sqrt(np.nansum(centred**2, axis=0) / counts) / compute_standard_deviations(
            np.asarray(self.covariance_)
        )
        scales, known = np.ones(len(ratios)), is_scored.any(axis=0) & (ratios > 0)
        if self._scaled_by and known.any():
            scales[known] = (
                ratios[known] if self._scaled_by == "columns" else np.exp(np.log(ratios[known]).mean())
            )
        return centred / scales, scales

    def _build_settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        # `self.fit` has already computed the normal scores.
        settings.pop("ranks", None)
        sem = {name: settings.pop(name) for name in SEM.Options.model_fields if name in settings}
        if not sem:
            return settings
        if getattr(self.model, "name", self.model) not in (None, "auto", SEM.name):
            raise ConfigError(f"only the model 'sem' has the options: {', '.join(sem)}")
        options = dict(self.options or {})
        return settings | {"options": options | {SEM.name: {**options.get(SEM.name, {}), **sem}}}
