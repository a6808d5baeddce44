import itertools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import dirwrap


def test_alternating_errors():
    rows = [0.1, 0.2, 0.3, 0.4], [True, False, True, False]
    assert dirwrap.aurc(*rows) == pytest.approx(0.2708, abs=1e-4)
    assert dirwrap.augrc(*rows) == pytest.approx(0.1875)
    metrics = dirwrap.rejection_metrics(*rows, [0.25, 0.5])
    np.testing.assert_allclose(metrics[:3], [[2 / 3, 0.5], [0.75, 0.5], [np.inf, 1]])


@pytest.mark.parametrize("correct", sorted(set(itertools.permutations([0, 0, 1, 1]))))
def test_a_tie_ignores_row_order(correct):
    tied = np.ones(4)
    assert (dirwrap.aurc(tied, correct), dirwrap.augrc(tied, correct)) == (0.5, 0.25)
    assert dirwrap.error_auroc(tied, correct) == 0.5
    np.testing.assert_allclose(dirwrap.rejection_metrics(tied, correct, 0.25)[:3], [0.5, 0.5, 1])


def test_every_rejection_point_matches_counting():
    generator = np.random.default_rng(0)
    uncertainty = generator.integers(12, size=300)
    correct = generator.random(300) > uncertainty / 20 + 0.1
    metrics = dirwrap.rejection_metrics(uncertainty, correct)
    assert len(metrics.fraction) == 12
    for point, threshold in enumerate(range(11, 0, -1), start=1):
        rejected = uncertainty >= threshold
        odds = np.sum(~correct[rejected]) / np.sum(correct[rejected])
        expected = [
            correct[~rejected].mean(),
            np.mean(correct != rejected),
            odds * correct.sum() / np.sum(~correct),
            rejected.mean(),
        ]
        np.testing.assert_allclose([field[point] for field in metrics], expected)
    auroc = roc_auc_score(~correct, uncertainty)
    assert dirwrap.error_auroc(uncertainty, correct) == pytest.approx(auroc)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fraction_that_is_a_whole_number_of_rows_is_exact(dtype):
    metrics = dirwrap.rejection_metrics(np.arange(30), np.arange(30) < 21, dtype([0.1, 0.3]))
    np.testing.assert_array_equal(metrics.rq, np.inf)


@pytest.mark.parametrize("right", [True, False])
def test_a_black_box_that_never_varies(right):
    rows = np.arange(10), np.full(10, right)
    metrics = dirwrap.rejection_metrics(*rows, [0.2])
    assert metrics.nra == right
    assert np.isnan(metrics.rq)
    assert np.isnan(dirwrap.error_auroc(*rows))
    assert dirwrap.excess_aurc(*rows) == 0


@pytest.mark.parametrize(
    ("uncertainty", "correct", "fractions", "message"),
    [
        ([1, np.nan], [1, 0], 0.1, "row 1.*uncertainty is nan"),
        ([1, 2], [1, 2], 0.1, "row 1.*correct is 2"),
        ([1, 2], [1], 0.1, r"rows differ: uncertainty has shape \(2,\), correct has shape \(1,\)"),
        ([[1], [2]], [[1], [0]], 0.1, r"shape \(2, 1\); reshape"),
        ([[1, 2]] * 2, [[1, 0]] * 3, 0.1, "batch axes differ"),
        ([[1, 2], [np.nan, 2]], [1, 0], 0.1, r"row 0 of batch entry \[1\]"),
        ([], [], 0.1, "empty"),
        ([1, 2], [1, 0], 10, "fractions is 10; use numbers from 0 to 1"),
    ],
)
def test_errors(uncertainty, correct, fractions, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.rejection_metrics(uncertainty, correct, fractions)
