"""The uncertainties that a black box's probabilities give without any wrapper."""

from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap import _checks
from dirwrap._checks import Values


class BlackBoxScores(NamedTuple):
    """One value a row in each field. Higher always means less certain."""

    entropy: np.ndarray
    softmax_response: np.ndarray
    least_confidence: np.ndarray
    margin: np.ndarray
    ratio: np.ndarray


def black_box_scores(predictions: Values) -> BlackBoxScores:
    """Score `[N, C]` probabilities, whose two largest in a row are `p₁ ≥ p₂`.

    The fields are the entropy `-Σ p·log p`, the softmax response `1 - p₁`, the least confidence
    `(1 - p₁)·C / (C - 1)`, the margin `1 - (p₁ - p₂)` and the ratio `p₂ / p₁`.

    Example:
        >>> scores = black_box_scores([[0.5, 0.5, 0.0], [1.0, 0.0, 0.0]])
        >>> print(scores.entropy.round(3), scores.margin)
        [0.693 0.   ] [1. 0.]
    """
    ranked = np.partition(_checks.probabilities("predictions", predictions), -2, axis=1)
    first, second = ranked[:, -1], ranked[:, -2]
    # 1 - p₁ would round every very confident row to zero, and tie them.
    rest = ranked[:, :-1].sum(axis=1)
    num_classes = ranked.shape[1]
    return BlackBoxScores(
        entropy=special.entr(ranked).sum(axis=1),
        softmax_response=rest,
        least_confidence=rest * num_classes / (num_classes - 1),
        margin=rest + second,
        ratio=second / first,
    )
