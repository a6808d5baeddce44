"""How much less labels say when rows are copies of each other, or belong to one group."""

import numpy as np
from scipy import special

from dirwrap.assessment.cells import Grid
from dirwrap.assessment.forecast import fit_curve, label_weights
from dirwrap.assessment.pool import Pool
from dirwrap.rows.sizes import effective_size, kish_size


def design_effect(pool: Pool, grid: Grid, clusters: np.ndarray) -> float:
    """The factor, 1 or more, by which clusters multiply the variance of the estimated accuracy.

    The estimate is a sum with one term for each row. This divides the variance of the clusters'
    sums by that of the single terms. It is 2 for a doubled table, and near 1 for groups whose rows
    are right or wrong independently.

    Args:
        pool, grid: The rows, and their cells.
        clusters: `[N]` numbers from 0 up. Rows with the same number are not independent.
    """
    known = pool.labels >= 0
    if np.bincount(clusters).max() == 1 or not known.any():
        return 1.0
    # Leave out the classes' effects, which would absorb the errors of clusters that lie in one
    # class.
    curve = fit_curve(grid.cells)
    p = grid.by_row(curve._replace(effects=0 * curve.effects).forecast(grid.cells))
    weights = known * grid.by_row(label_weights(grid.cells))
    terms = p - p.mean() + weights * ((pool.labels == pool.predicted) - p)
    squares = np.bincount(clusters, terms) ** 2 + 1e-12
    worst = np.square(np.bincount(clusters, np.abs(terms))).sum()
    # With few clusters, or few that have errors, the variance is poorly estimated. Widen it as
    # Student's t does, but never beyond the case in which each cluster's terms all have one sign.
    count = min(effective_size(clusters[known]), 3 * float(kish_size(squares)))
    freedom = max(count - 1, 1e-1)
    margin = count / freedom * (special.stdtrit(freedom, 0.975) / special.ndtri(0.975)) ** 2
    return max(float(min(margin * squares.sum(), worst) / (terms @ terms)), 1.0)
