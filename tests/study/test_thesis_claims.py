import math

import pandas as pd

from gti_framework.study import worker
from gti_framework.study.plan import RunFilter, StudyPlan


def test_sigmatch_is_biased_and_spectemp_needs_rank_but_covariance_matching_is_exact():
    methods = ["published", "default", "sigmatch", "spectemp"]
    plan = StudyPlan(
        "figure-3.11", RunFilter(methods=methods, seeds=5, first_seed=100, set={"n_samples": math.inf})
    )
    table = pd.DataFrame(run.get_labels() | worker.execute_run(run) for run in plan)
    errors = table.pivot(index=["workload", "seed"], columns="method", values="nse")

    assert (errors[["published", "default"]] < 1e-10).all(axis=None)
    assert (errors["sigmatch"] > 0.1).all()
    assert errors["spectemp"]["simple"].median() < 1e-4
    assert errors["spectemp"]["hard"].mean() > 0.01
