"""Each planted mistake in a model or a backend is detected, with a message that names it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import gti_framework as gti
from gti_framework import testing

TRUTH = 0.3 * (np.eye(5, k=1) + np.eye(5, k=-1))
SAMPLES = np.random.default_rng(0).multivariate_normal(np.zeros(5), np.linalg.inv(np.eye(5) - TRUTH), 5000)
MOMENTS = gti.Samples(SAMPLES).moments


class PrecisionEvaluation(gti.Evaluation):
    """The precision matrix is I − S."""

    def __init__(self, covariance, shift):
        self.shift, self.observed, self.loss = shift, covariance, np.inf
        precision = np.eye(len(shift)) - shift
        if np.linalg.eigvalsh(precision)[0] > 0:
            self.implied, product = np.linalg.inv(precision), precision @ covariance
            self.loss = (np.trace(product) - np.linalg.slogdet(product)[1] - len(shift)) / 2

    @property
    def gradient(self):
        return self.implied - self.observed

    def information(self, rows, columns):
        (i, j), (k, m), M = rows, columns, self.implied
        return M[i][:, k] * M[j][:, m] + M[i][:, m] * M[j][:, k]

    def findings(self):
        return {"covariance": self.implied}


class Precision(gti.Model):
    name = "precision"
    evaluation = PrecisionEvaluation

    def estimate(self, data, solve):
        shift = -np.linalg.inv(data.covariance)
        return gti.Estimate(shift - np.diag(shift.diagonal()), directed=False)

    def likelihood(self, data):
        members = {"at": lambda _, shift: self.evaluation(data.covariance, shift)}
        return type("Likelihood", (gti.Likelihood,), members)(len(data.nodes), data.n_samples)


def make_model(**members):
    return type("Faulty", (Precision,), members)


def make_model_with_evaluation(**members):
    return make_model(evaluation=type("Faulty", (PrecisionEvaluation,), members))


def scale_gradient(factor):
    return make_model_with_evaluation(gradient=property(lambda self: factor * (self.implied - self.observed)))


def initialize_with_offset(self, covariance, shift):
    PrecisionEvaluation.__init__(self, covariance, shift)
    self.loss += len(shift) / 2


def compute_partial_information(self, rows, columns):
    return self.implied[rows[0]][:, columns[0]] * self.implied[rows[1]][:, columns[1]]


class RidgeOptions(gti.GraphOptions):
    ridge: float = 0.1


class WrongForm:
    description, symmetric, exhaustive, unit_bound, power, gains = "", True, True, False, 0.5, "shared"

    def rows(self, A, gains, root):
        x = gains[:, None] * root
        return x, x, A @ x, x, A @ x


MODEL_MISTAKES = {
    "`gradient` has the wrong sign": scale_gradient(-1),
    "`gradient` has the wrong scale: it is 0.5 times": scale_gradient(0.5),
    "`information` has the wrong scale: it is 5e\\+03 times": make_model_with_evaluation(
        information=lambda *arguments: 5000 * PrecisionEvaluation.information(*arguments)
    ),
    "`information` differs from the Hessian": make_model_with_evaluation(
        information=compute_partial_information
    ),
    "`loss` must be 0": make_model_with_evaluation(__init__=initialize_with_offset),
    "option `factors` but ignores it": make_model(Options=gti.FactorOptions),
    "option `ridge` but ignores it": make_model(Options=RidgeOptions),
    "option `penalty` but ignores it": make_model(refine=lambda self, data, start, context: start),
    "option `forbidden` but ignores it": make_model(
        priors=lambda self, *arguments: replace(
            Precision.priors(self, *arguments), forbidden=Precision().priors(*arguments).forbidden
        )
    ),
    "sparse form: .* has the wrong scale: it is 2 times": make_model(sparse_forms=lambda *_: [WrongForm()]),
}


def test_correct_model_passes():
    testing.check_model(Precision, MOMENTS, TRUTH)
    testing.check_model(make_model(Options=RidgeOptions), MOMENTS, unused_options=["ridge"])


def test_unidentified_factor_is_not_reported_as_a_wrong_gradient():
    testing.check_model(gti.Markov(factors=1), MOMENTS)


@pytest.mark.parametrize("message", MODEL_MISTAKES)
def test_model_mistake_is_named(message):
    with pytest.raises(testing.ConformanceError, match=message):
        testing.check_model(MODEL_MISTAKES[message], MOMENTS)


class Quadratic(gti.Backend):
    """A solver of linear and quadratic programs, written without `CvxpyBackend`."""

    name = "quadratic"
    accepts = (gti.ConicProgram,)

    def refusal(self, task):
        return None if task.program.is_qp() else "it solves only linear and quadratic programs"

    def convert_program(self, program):
        return program

    def solve(self, problem, budget):
        self.convert_program(problem.program).solve(solver="CLARABEL")
        return gti.Solution(problem.variable.value, float(problem.program.objective.value), status="optimal")


def make_backend(**members):
    return type("Faulty", (Quadratic,), members)


def drop_equalities(self, program):
    return cp.Problem(program.objective, [one for one in program.constraints if "==" not in str(one)])


def solve_with_cache(self, problem, budget):
    if not hasattr(problem.program, "cached"):
        problem.program.cached = Quadratic.solve(self, problem, budget)
    return replace(problem.program.cached, objective=float(problem.program.objective.value))


def solve_without_constant(self, problem, budget):
    solution = Quadratic.solve(self, problem, budget)
    return replace(solution, objective=solution.objective - 3)


def solve_without_assignment(self, problem, budget):
    solution = Quadratic.solve(self, problem, budget)
    problem.variable.value = None
    return solution


BACKEND_MISTAKES = {
    r"linear program: `x` violates constraints\[2\] \(Equality\)": make_backend(
        convert_program=drop_equalities
    ),
    'linear program: it calls the objective .* "optimal", but the optimum is 0': make_backend(
        convert_program=lambda self, program: cp.Problem(
            cp.Maximize(program.objective.expr), program.constraints
        )
    ),
    'with new parameters: it calls the objective .* "optimal"': make_backend(solve=solve_with_cache),
    "`objective` must be the objective at `x`": make_backend(solve=solve_without_constant),
    "must set the value of every variable": make_backend(solve=solve_without_assignment),
    "conic program: it raised .* `refusal` must say so": make_backend(
        refusal=lambda self, task: None,
        convert_program=lambda _, program: program if program.is_qp() else None,
    ),
}


def test_solver_of_linear_and_quadratic_programs_passes():
    testing.check_backend(Quadratic)


@pytest.mark.parametrize("message", BACKEND_MISTAKES)
def test_backend_mistake_is_named(message):
    with pytest.raises(testing.ConformanceError, match=message):
        testing.check_backend(BACKEND_MISTAKES[message])
