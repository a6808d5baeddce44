import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import dirwrap

quick = settings(derandomize=True, deadline=None, database=None)
# Few levels, so that most rows tie.
rankings = st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30)


def measure(rows, transform=float):
    ranking = [transform(uncertainty) for uncertainty, _ in rows], [right for _, right in rows]
    areas = dirwrap.aurc(*ranking), dirwrap.augrc(*ranking), dirwrap.error_auroc(*ranking)
    return np.r_[areas, *dirwrap.rejection_metrics(*ranking, [0, 0.15, 0.5, 1])]


@quick
@given(rankings, st.randoms(use_true_random=False))
def test_only_the_order_of_the_uncertainties_matters(rows, random):
    np.testing.assert_array_equal(measure(random.sample(rows, len(rows)), np.exp), measure(rows))


@quick
@given(rankings)
def test_areas_agree_with_scikit_learn_and_with_each_other(rows):
    uncertainty, correct = map(np.array, zip(*rows, (0, True), (0, False), strict=True))
    auroc, risk = roc_auc_score(~correct, uncertainty), 1 - correct.mean()
    assert dirwrap.error_auroc(uncertainty, correct) == pytest.approx(auroc)
    # Traub et al. 2024.
    expected = (1 - auroc) * risk * (1 - risk) + risk**2 / 2
    assert dirwrap.augrc(uncertainty, correct) == pytest.approx(expected)


@quick
@given(rankings, st.integers(0, 5))
def test_a_cut_between_levels_matches_counting(rows, level):
    uncertainty, correct = map(np.array, zip(*rows, (0, True), strict=True))
    kept = uncertainty <= level
    metrics = dirwrap.rejection_metrics(uncertainty, correct, 1 - kept.mean())
    assert (metrics.nra, metrics.cq) == pytest.approx(
        (correct[kept].mean(), np.mean(kept == correct))
    )
