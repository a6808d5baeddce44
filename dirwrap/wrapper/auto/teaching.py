"""Which rows' labels would teach the wrapper most."""

import numpy as np
from scipy import linalg

from dirwrap.wrapper.auto.arithmetic import squared_lengths
from dirwrap.wrapper.auto.kernel import Kernel


def plan_labels(
    kernel: Kernel, asked: np.ndarray, candidates: np.ndarray, errors: np.ndarray, count: int
) -> np.ndarray:
    """Pick, one by one, the rows whose labels would most lower the variance at the other rows.

    A Gaussian process's variance depends on where the labels are, and not on what they say, so a
    whole round can be planned at once. A row is worth more the more doubtful its outcome is.

    Args:
        kernel: The process's. Its variance is taken to equal that of a label's noise, since a
            learned shrinkage would stop the search wherever the first labels showed nothing.
        asked: The embedded rows that have a label, or will.
        candidates: The embedded rows to pick from, which also stand for the table.
        errors: Their error probabilities.
        count: At most their number.
    """
    known = kernel(asked)
    factor = linalg.cholesky(kernel.precision() + known.T @ known, lower=True).astype(np.float32)
    # The products of these rows are the process's covariances.
    rows = linalg.solve_triangular(factor, kernel(candidates).T, lower=True).T
    worth = errors * (1 - errors) + 1e-3
    weights = np.sqrt(worth)
    variances = squared_lengths(rows)
    reach = np.einsum("nf,nf->n", rows @ (rows.T * weights @ rows), rows)
    picks: list[int] = []
    explained = np.zeros((count, len(rows)), np.float32)
    for step in range(count):
        gains = worth * (reach - weights * variances**2) / (variances + 1)
        gains[picks] = -np.inf
        picks.append(pick := int(gains.argmax()))
        # Each pick takes one outer product out of the covariances.
        earlier = explained[:step]
        part = (rows @ rows[pick] - earlier[:, pick] @ earlier) / np.sqrt(variances[pick] + 1)
        weighted = weights * part
        shared = rows @ (weighted @ rows) - (earlier @ weighted) @ earlier
        reach += part * (part * (part @ weighted) - 2 * shared)
        variances -= part**2
        explained[step] = part
    return np.array(picks, int)
