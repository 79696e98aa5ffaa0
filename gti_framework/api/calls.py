"""The entry points `fit` and `solve`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from gti_framework.api.between_groups import defer_between_groups
from gti_framework.api.pipeline import run_fit
from gti_framework.base.errors import InputError
from gti_framework.base.threads import limit_blas_threads
from gti_framework.core.budget import Budget
from gti_framework.core.components import Backend, Estimator, Progress, Relaxation, ignore_progress
from gti_framework.io.config import gather_settings
from gti_framework.io.inputs import prepare_data
from gti_framework.models.base import Model
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.optimization.problems import Problem, Solution
from gti_framework.results.result import Result


def fit(
    data: Any,
    estimator: str | Estimator | None = None,
    model: str | Model | None = None,
    relaxation: str | Relaxation | None = None,
    backend: str | Backend | None = None,
    refine: bool | Literal["local"] | None = None,
    seed: int | None = None,
    time_limit: float | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    config: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = ignore_progress,
    **preparation: Any,
) -> Result:
    """Find the graph behind `data`.

    A setting left as None comes from `config`, or else takes the default given below.

    Parameters
    ----------
    data : array or DataFrame of shape (T, N), path, Samples, Moments or FilterMatrix
        A table has a row for each sample and a column for each node. A list or a dict of tables or paths,
        or an array of shape (G, T, N), holds groups that share the graph; so does a table with ``groups=``.
    estimator : str or Estimator, default "covmatch"
        The method. The default is covariance matching; the others are there for comparison.
    model : str or Model, default "auto"
        How the graph determines the data: a `SEM`, `Markov`, `GraphFilter` or `PolynomialModel`, or a
        plugin's model. "auto" selects the undirected one of lowest score among the first three.
    relaxation : str or Relaxation, default "auto"
        The reduction of a hard problem to convex ones, or "none".
    backend : str or Backend, default "auto"
        The solver.
    refine : bool or "local", default True
        False gives the unmodified published estimator. "local" selects edges and fits them from the
        solver's answer alone, without a search.
    seed : int, default 0
        The seed of the random search.
    time_limit : float, optional
        Seconds for the whole call; the best graph so far is returned.
    options : mapping, optional
        Options by component name, such as ``{"sem": {"noise": 1.0}}``.
    config : path, optional
        A TOML file with the same keys as these keywords.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.
    **preparation
        How to read a file: `header`, `skip_rows`, `missing`, `delimiter`, `decimal`, `encoding`, `variable`
        and `sheet`. What the data are: `covariance`, `filter_matrix`, `n_samples`, `mean` and `inputs`. The
        steps that act on them first, in this order: `transpose`, `columns`, `drop`, `groups`, `time`,
        `levels`, `log`, `log1p`, `clr`, `diff`, `ranks`, `regress_out`, `season`, `prewhiten`,
        `standardize`, `ordinal` and `robust`.

    Returns
    -------
    Result
        The graph, with its standard errors, its fit test and notes on what was assumed.

    Raises
    ------
    InputError, ConfigError
        If the data cannot be fitted, or a setting is wrong. The message names the cause.
    """
    settings = gather_settings(
        config,
        estimator=estimator,
        model=model,
        relaxation=relaxation,
        backend=backend,
        refine=refine,
        seed=seed,
        time_limit=time_limit,
        options=options,
        **preparation,
    )
    budget = Budget.of(settings.time_limit)
    prepared = prepare_data(data, settings)
    result = run_fit(prepared, settings, budget=budget, progress=progress)
    return replace(result, group_mean_fit=defer_between_groups(prepared, settings))


def solve(
    problem: Problem,
    relaxation: str | Relaxation = "auto",
    backend: str | Backend = "auto",
    time_limit: float | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Solution:
    """Solve one optimisation problem, without any model of a graph.

    Parameters
    ----------
    problem : Problem
        Such as a `DiscreteLeastSquares` or a `BestDAG`.
    relaxation : str or Relaxation
        The reduction of that problem to convex ones, or "none".
    backend : str or Backend
        The solver. An exact one runs until it proves the optimum.
    time_limit : float, optional
        Seconds, after which the best point so far is returned.
    options : mapping, optional
        Options by component name, as in `fit`.

    Returns
    -------
    Solution
        The solver's answer, with its objective, feasibility and bound verified.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"solve takes a Problem, such as DiscreteLeastSquares, not {type(problem).__name__}")
    settings = gather_settings(relaxation=relaxation, backend=backend, time_limit=time_limit, options=options)
    solver = Dispatcher(settings, Budget.of(settings.time_limit))
    with limit_blas_threads(0):
        return solver(problem)
