"""Which rows' labels would teach the wrapper most."""

import numpy as np
import scipy

from dirwrap.rows.batch import take
from dirwrap.wrapper.auto.arithmetic import squared_lengths
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.inputs import Inputs

_SHARED_VARIANCE = 0.5  # of each of the head's two main terms, in units of one label's noise


def plan_labels(model: AutoModel, asked: Inputs, candidates: Inputs, count: int) -> np.ndarray:
    """Pick, one by one, the rows whose labels would most lower the variance at the other rows.

    The model is treated as one Gaussian process, whose variance depends on where the labels are
    and not on what they say. A whole round can therefore be planned at once. A row counts in
    proportion to the standard deviation of its outcome, both as a label and as a place to predict.

    Args:
        model: Fitted to the labels so far, with NumPy arrays.
        asked: The rows that have a label, or soon will.
        candidates: The rows to pick from, which also stand for the whole table.
        count: How many to pick, which is at most the number of candidates.

    Returns:
        Positions among the candidates, the most instructive first.
    """
    rows, right = _posterior_factors(model, asked, candidates)
    return pick_greedily(rows, np.sqrt(right * (1 - right) + 1e-3), count)


def pick_greedily(rows: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The picks, given the rows' weights, and `rows` whose inner products are their covariances."""
    variances = squared_lengths(rows)
    # A row's reach is the weighted sum of its squared covariances with all the rows.
    reach = np.einsum("nf,nf->n", rows @ (rows.T * weights @ rows), rows)
    picks: list[int] = []
    explained = np.zeros((count, len(rows)), np.float32)
    for step in range(count):
        gains = weights * (reach - weights * variances**2) / (variances + 1)
        gains[picks] = -np.inf
        picks.append(pick := int(gains.argmax()))
        # Each pick subtracts the outer product of `part` from the covariances.
        earlier = explained[:step]
        part = (rows @ rows[pick] - earlier[:, pick] @ earlier) / np.sqrt(variances[pick] + 1)
        weighted = weights * part
        shared = rows @ (weighted @ rows) - (earlier @ weighted) @ earlier
        reach += part * (part * (part @ weighted) - 2 * shared)
        variances -= part**2
        explained[step] = part
    return np.array(picks, int)


def _posterior_factors(
    model: AutoModel, asked: Inputs, candidates: Inputs
) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose inner products are the candidates' covariances, and their chance of being right.

    The kernel's prior variance is taken to equal that of a label's noise. The shrinkage that the
    model has learned would stop the search wherever the first labels showed nothing.
    """
    x = model.embed(np.vstack([candidates.features, asked.features]))
    opinions, _ = model.read(x, np.vstack([candidates.p, asked.p]))
    # The first labels mostly teach how far to trust the black box and the student, so the support
    # that each gives to the answer is a feature too.
    student = opinions.student - opinions.student.mean(axis=1, keepdims=True)
    shared = np.column_stack([opinions.segments.sum(axis=1), (student * opinions.top).sum(axis=1)])
    shared /= np.sqrt(np.mean(shared**2, axis=0) / _SHARED_VARIANCE) + 1e-9
    new, known = np.split(np.hstack([model.kernel(x), shared]), [len(candidates.p)])
    precision = scipy.linalg.block_diag(model.kernel.precision(), np.eye(2)) + known.T @ known
    factor = scipy.linalg.cholesky(precision, lower=True).astype(np.float32)
    x, opinions = take((x, opinions), slice(len(new)))
    right = np.sum(model.probabilities(x, opinions)[0] * opinions.top, axis=1).clip(0, 1)
    return scipy.linalg.solve_triangular(factor, new.T, lower=True).T, right
