"""Thresholds under which the accepted rows of every true class are seldom wrong.

A new row's label is unknown, so the thresholds go by its answer. The right rows of class `k` are
those answered `k`, and its wrong ones are those answered otherwise. The boundary's proof orders the
two kinds apart, so it holds for every pair of thresholds on them at once. docs/decisions.md has the
argument.
"""

from collections.abc import Mapping

import numpy as np

from dirwrap.decisions.boundary import loosest_boundary
from dirwrap.decisions.strata import fewest_rows
from dirwrap.decisions.thresholds import Sample, cut

_MOST_CANDIDATES = 1024


def thresholds_by_label(
    samples: Mapping[int, list[Sample]],
    uncertainty: np.ndarray,
    answers: np.ndarray,
    num_classes: int,
    max_risk: float,
    delta: float,
) -> dict[int, float]:
    """For each answer, the thresholds that pass and accept most rows. It is empty if none pass.

    A class's wrong rows are counted up to the highest threshold of any other answer. So it can pay
    to give one answer a higher threshold than the rest, and never to vary those. With two classes
    that is every pair.

    Args:
        samples: The rows of each label.
        uncertainty, answers: Of all those rows together.
    """
    delta /= num_classes
    sizes = [sample.size for own in samples.values() for sample in own]
    if len(samples) < num_classes or min(sizes) < fewest_rows(max_risk, delta):
        return {}
    levels = np.unique(uncertainty[uncertainty < np.inf])
    # A threshold may as well rise until it meets the next error.
    errors = np.concatenate([own[0].uncertainty[~own[0].correct] for own in samples.values()])
    kept = np.unique(np.r_[np.searchsorted(levels, errors), len(levels)])
    kept = kept[np.unique(np.linspace(0, len(kept) - 1, _MOST_CANDIDATES).astype(int))]
    ends = np.r_[levels, np.inf][kept]

    # If answer `k` has candidate `i`, its class passes while no other has more than `reach[k, i]`.
    reach = np.stack(
        [
            np.min([_reach(sample, ends, max_risk, delta) for sample in samples[label]], axis=0)
            for label in range(num_classes)
        ]
    )
    accepted = np.stack([_count_below(uncertainty[answers == k], ends) for k in range(num_classes)])
    # With the other answers at each candidate, one may be raised as far as all their classes allow.
    lowest, second = np.sort(reach, axis=0)[:2]
    rest, leader = np.arange(len(ends)), np.arange(num_classes)[:, None]
    raised = lowest + (second - lowest) * (reach == lowest)
    passes = (raised >= rest) & (reach[leader, raised] >= rest)
    covered = np.where(passes, accepted[leader, raised] + accepted.sum(axis=0) - accepted, 0)
    if not covered.any():
        return {}
    best, shared = divmod(int(covered.argmax()), len(ends))
    others = dict.fromkeys(range(num_classes), cut(levels, kept[shared]))
    return others | {best: cut(levels, kept[raised[best, shared]])}


def _reach(sample: Sample, ends: np.ndarray, max_risk: float, delta: float) -> np.ndarray:
    """For each end of the right rows, the last end of the wrong rows that passes, or -1."""
    right, errors = sample.rounded(
        *(_count_below(sample.uncertainty[sample.correct == kind], ends) for kind in (True, False))
    )
    boundary = loosest_boundary(sample.size, float(max_risk), float(delta))
    allowed = np.r_[-1, boundary.errors][np.searchsorted(boundary.right, right, side="right")]
    return np.searchsorted(errors, allowed, side="right") - 1


def _count_below(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), ends)
