"""Thresholds under which the accepted rows of every true class have a low error rate.

A new row's label is unknown, so its threshold depends on its answer. The right rows of class `k`
are those answered `k`, and its wrong rows are those with another answer. The proof of the boundary
orders right and wrong rows separately, so it still holds when the two kinds have different
thresholds. docs/decisions.md has the argument.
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
    """A threshold for each answer, chosen to accept the most rows. It is empty if none pass.

    For safety, a class's wrong rows are counted up to the highest threshold of any other answer.
    Under that count, the best choice gives one answer a higher threshold and all other answers a
    shared one, so only such choices are tried. With two classes, that covers every pair.

    Args:
        samples: The samples to test, for each label.
        uncertainty, answers: Those of the rows of all labels together.
    """
    delta /= num_classes
    sizes = [sample.size for own in samples.values() for sample in own]
    if len(samples) < num_classes or min(sizes) < fewest_rows(max_risk, delta):
        return {}
    levels = np.unique(uncertainty[uncertainty < np.inf])
    # Raising a threshold costs nothing until it meets the next error, so only errors give
    # candidates.
    errors = np.concatenate([own[0].uncertainty[~own[0].correct] for own in samples.values()])
    kept = np.unique(np.r_[np.searchsorted(levels, errors), len(levels)])
    kept = kept[np.unique(np.linspace(0, len(kept) - 1, _MOST_CANDIDATES).astype(int))]
    ends = np.r_[levels, np.inf][kept]

    # If answer `k` has candidate `i`, class `k` passes as long as no other answer has a candidate
    # above `reach[k, i]`.
    reach = np.stack(
        [
            np.min([_reach(sample, ends, max_risk, delta) for sample in samples[label]], axis=0)
            for label in range(num_classes)
        ]
    )
    accepted = np.stack([_count_below(uncertainty[answers == k], ends) for k in range(num_classes)])
    # For each shared candidate, raise one answer's threshold as far as all the other classes allow.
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
    """For each threshold on the right rows, the highest on the wrong rows that passes, or -1.

    Both thresholds are positions in `ends`.
    """
    right, errors = sample.rounded(
        *(_count_below(sample.uncertainty[sample.correct == kind], ends) for kind in (True, False))
    )
    boundary = loosest_boundary(sample.size, float(max_risk), float(delta))
    allowed = np.r_[-1, boundary.errors][np.searchsorted(boundary.right, right, side="right")]
    return np.searchsorted(errors, allowed, side="right") - 1


def _count_below(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), ends)
