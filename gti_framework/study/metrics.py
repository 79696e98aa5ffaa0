"""Accuracy metrics that compare an estimated shift operator with the true one. Both have shape (N, N)."""

from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix


class EdgeScores(NamedTuple):
    """Edge recovery scores. Each lies between 0 and 1, and higher is better.

    Attributes
    ----------
    precision : float
        The fraction of the estimated edges that are true.
    recall : float
        The fraction of the true edges that are estimated.
    f1 : float
        Their harmonic mean.
    """

    precision: float
    recall: float
    f1: float


def nse(estimate: Matrix, truth: Matrix) -> float:
    """Return the normalised squared error ‖Ŝ − S‖²_F / ‖S‖²_F of `estimate` Ŝ and `truth` S; 1 if Ŝ = 0."""
    return float(np.sum((estimate - truth) ** 2) / np.sum(truth**2))


def rescaled(estimate: Matrix, truth: Matrix) -> Matrix:
    """Return the multiple of `estimate` that is nearest to `truth`, for methods that lose the scale."""
    squared_norm = np.sum(estimate**2)
    return estimate * (np.sum(estimate * truth) / squared_norm) if squared_norm else estimate


def skeleton(shift: Matrix | Mask) -> Mask:
    """Return the mask of the pairs i < j that are adjacent in `shift`, in either direction."""
    support = shift != 0
    return np.triu(support | support.T, 1)


def edge_scores(estimate: Matrix | Mask, truth: Matrix | Mask) -> EdgeScores:
    """Return the scores of the skeleton of `estimate` against that of `truth`.

    The precision of an empty estimate is 1, as is the recall of an empty truth.
    """
    return arrow_scores(skeleton(estimate), skeleton(truth))


def arrow_scores(estimate: Matrix | Mask, truth: Matrix | Mask) -> EdgeScores:
    """Return the scores of the directed edges of `estimate` against those of `truth`.

    A 2-cycle counts as two edges. A reversed edge is both a false positive and a false negative.
    """
    predicted, expected = estimate != 0, truth != 0
    true_positive_count, predicted_count, expected_count = (
        int(np.sum(predicted & expected)),
        int(predicted.sum()),
        int(expected.sum()),
    )
    return EdgeScores(
        precision=true_positive_count / predicted_count if predicted_count else 1.0,
        recall=true_positive_count / expected_count if expected_count else 1.0,
        f1=2 * true_positive_count / (predicted_count + expected_count)
        if predicted_count + expected_count
        else 1.0,
    )


def lagged_scores(estimate: Matrix | Mask, truth: Matrix | Mask) -> EdgeScores:
    """Return the `arrow_scores` of `estimate` against `truth`, for arrays of shape (L, N, N).

    Their L may differ. An edge is a true positive only at its true lag.
    """
    n_lags = max(len(estimate), len(truth))
    predicted, expected = (
        np.pad(stack != 0, [(0, n_lags - len(stack)), (0, 0), (0, 0)]) for stack in (estimate, truth)
    )
    return arrow_scores(predicted, expected)


def structural_hamming_distance(estimate: Matrix | Mask, truth: Matrix | Mask) -> int:
    """Return the number of pairs whose edge or orientation differs between `estimate` and `truth`."""
    return int(skeleton((estimate != 0) != (truth != 0)).sum())


def top_precision(estimate: Matrix, truth: Matrix | Mask, eligible: Mask, count: int) -> float:
    """Return the precision, against `truth`, of the `count` `eligible` pairs of largest signed `estimate`."""
    pairs = np.triu(eligible, 1)
    strongest = np.argsort(-estimate[pairs], kind="stable")[:count]
    return float(np.mean(truth[pairs][strongest] != 0))


def compute_average_precision(scores: Matrix, truth: Matrix | Mask) -> float:
    """Return the area under the precision-recall curve (AUPR) of `scores` for the skeleton of `truth`.

    A pair is ranked by the larger of its two entries in `scores`, and tied pairs enter together. The result
    is the mean precision at the true edges, or NaN if there are none.
    """
    true_counts, ranks = _count_pairs_above_edges(scores, truth)
    return float(np.mean(true_counts / ranks)) if len(ranks) else np.nan


def compute_best_f1(scores: Matrix, truth: Matrix | Mask) -> float:
    """Return the highest F1, for the skeleton of `truth`, of the pairs whose `scores` exceed any threshold.

    The threshold is chosen with knowledge of the truth, so this is an upper bound on what tuning it achieves.
    """
    true_counts, ranks = _count_pairs_above_edges(scores, truth)
    return float(np.max(2 * true_counts / (ranks + len(ranks)))) if len(ranks) else np.nan


def _count_pairs_above_edges(scores: Matrix, truth: Matrix | Mask) -> tuple[Indices, Indices]:
    """Return, for each true edge, the numbers of true edges and of all pairs that score at least as high."""
    pairs = np.triu_indices(len(truth), 1)
    pair_scores = np.maximum(scores, scores.T)[pairs]
    true_scores = pair_scores[skeleton(truth)[pairs]]
    true_counts, ranks = (
        np.searchsorted(np.sort(-values), -true_scores, "right") for values in (true_scores, pair_scores)
    )
    return true_counts, ranks
