"""Choose, from a wrapper's held-out rows, the threshold at which a certificate's tests begin.

Those rows are independent of the certifying rows, so any choice keeps the promise. But a start
takes most of `delta`, and one that fails wastes it. So a start is offered only if it should pass
with room to spare.
"""

import numpy as np

from dirwrap._checks import Values
from dirwrap.decisions.thresholds import cut
from dirwrap.metrics.counting import risk_coverage

# Passing takes a lead of about 1.7 standard errors below max_risk. The rest allows for chance.
_SAFE_LEAD = 3.0


def start_from_labels(
    uncertainty: Values, correct: Values, *, max_risk: float, rows: int
) -> float | None:
    """The highest threshold that should pass on `rows` rows like these, if there is one."""
    levels, accepted, errors = risk_coverage(uncertainty, correct)
    # This is the standard error of the difference between these rows and the certifying ones.
    spread = np.sqrt(max_risk * (1 - max_risk) * accepted * (1 + accepted[-1] / rows))
    (safe,) = np.nonzero(max_risk * accepted - errors >= _SAFE_LEAD * spread)
    return cut(levels, int(safe[-1]) + 1) if len(safe) else None


def start_from_probabilities(
    error_probability: np.ndarray, *, max_risk: float, rows: int
) -> float | None:
    """The threshold that is likeliest to pass on `rows` rows like these, if it should pass.

    This takes the error probabilities to be true. It serves when the labels are too few for
    `start_from_labels`.
    """
    ranked = np.sort(error_probability)
    accepted = np.arange(1, len(ranked) + 1)
    spread = np.sqrt(max_risk * (1 - max_risk) * accepted * len(ranked) / rows)
    lead = np.cumsum(max_risk - ranked) / spread
    if lead.max(initial=0) < _SAFE_LEAD:
        return None
    levels = np.unique(ranked)
    return cut(levels, int(np.searchsorted(levels, ranked[lead.argmax()])) + 1)
