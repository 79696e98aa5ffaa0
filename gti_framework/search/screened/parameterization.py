"""The protocol through which the screened search uses a model."""

from typing import Any, Literal, Protocol

from gti_framework.base.arrays import Matrix, Vector


class PrecisionParameterization(Protocol):
    """A precision matrix K as a function of A = I − S and the gains g, the inverse noise standard deviations.

    For a root R of the covariance, the loss is ½ tr(RᵀKR) − power·log det A − Σ log g, plus a constant.

    Attributes
    ----------
    description : str
        The model's name in the summary.
    symmetric : bool
        Whether the graph is undirected and stable. If not, it is a DAG, and K = Aᵀ diag(g)² A.
    exhaustive : bool
        Whether the model allows only such graphs, so that the screened search excludes none.
    power : float
        The exponent of det A in √det K.
    gains : "each", "shared" or ndarray of shape (N,)
        Whether one gain is fitted for each node or one for all nodes; or the known gains.
    unit_bound : bool
        Whether gains are fitted for each node although the columns must share one unit.
    """

    description: str
    symmetric: bool
    exhaustive: bool
    power: float
    gains: Literal["each", "shared"] | Vector
    unit_bound: bool

    def rows(self, A: Any, gains: Vector, root: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix, Matrix]:
        """Return the terms of the loss and its derivatives, for a SciPy sparse `A` and `root` R.

        Returns
        -------
        x, u : ndarray of shape (N, rank)
            ½ tr(RᵀKR) has the derivative −(uᵢ·xⱼ + uⱼ·xᵢ) with respect to the undirected weight S[i, j].
        a, b : ndarray of shape (N, rank)
            RᵀKR = aᵀb, and ½ tr(RᵀKR) has the derivative aᵢ·bᵢ with respect to log gᵢ.
        residuals : ndarray of shape (N, rank)
            Rows i and j are uncorrelated if the pair needs no edge. Screening ranks their correlations.
        """

    def loadings(self, A: Any, gains: Vector, B: Matrix) -> Matrix:
        """Return the reported loadings, shape (N, n_factors), of factors that add BBᵀ to the covariance."""


class AcyclicParameterization(PrecisionParameterization, Protocol):
    """A parameterization of DAGs. `arrows_rest_on` is the value of that field of the `Estimate`."""

    arrows_rest_on: str
