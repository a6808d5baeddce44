"""How much less labels say when rows are copies of each other, or belong to one group."""

import numpy as np
from scipy import special

from dirwrap.assessment.cells import Grid
from dirwrap.assessment.forecast import fit_curve, label_weights
from dirwrap.assessment.pool import Pool
from dirwrap.rows.sizes import effective_size, kish_size


def design_effect(pool: Pool, grid: Grid, clusters: np.ndarray) -> float:
    """How many times the clusters multiply the variance of the estimated accuracy, from 1 up.

    The estimate is a sum of one term a row. This compares the variance of the clusters' sums with
    that of the terms, so it is 2 for a doubled table and near 1 for groups that share nothing.

    Args:
        clusters: `[N]` numbers from 0 up. Rows with the same one are not independent.
    """
    known = pool.labels >= 0
    if np.bincount(clusters).max() == 1 or not known.any():
        return 1.0
    # The classes' own effects would absorb those of clusters that each lie in one class.
    curve = fit_curve(grid.cells)
    p = grid.by_row(curve._replace(effects=0 * curve.effects).forecast(grid.cells))
    weights = known * grid.by_row(label_weights(grid.cells))
    terms = p - p.mean() + weights * ((pool.labels == pool.predicted) - p)
    squares = np.bincount(clusters, terms) ** 2 + 1e-12
    worst = np.square(np.bincount(clusters, np.abs(terms))).sum()
    # Few clusters, or few with errors, show their variance poorly. Student's t allows for that.
    count = min(effective_size(clusters[known]), 3 * float(kish_size(squares)))
    freedom = max(count - 1, 1e-1)
    margin = count / freedom * (special.stdtrit(freedom, 0.975) / special.ndtri(0.975)) ** 2
    return max(float(min(margin * squares.sum(), worst) / (terms @ terms)), 1.0)
