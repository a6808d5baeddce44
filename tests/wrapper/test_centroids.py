"""The centroids' second opinion."""

import jax
import numpy as np
import pytest

import dirwrap
from dirwrap.wrapper.auto.centroids import Centroids, add_labels
from tests.problems import clusters, hide

pytestmark = pytest.mark.filterwarnings("ignore::dirwrap.UnlabelledClassWarning")


def test_rows_and_folds_are_left_out_exactly():
    rng = np.random.default_rng(0)
    x, memberships = rng.normal(size=(40, 6)), rng.dirichlet(np.ones(4), 40)
    labels = np.array([0] * 8 + [1] * 3 + [2] * 2 + [3])
    folds = np.array([0, 1, 1] + [-1] * 5 + [0] + [-1] * 5)
    unlabelled = Centroids.of(x, memberships)
    pieces = [(fold, x[:14][folds == fold], labels[folds == fold]) for fold in (-1, 0, 1)]
    fitted, found = add_labels(unlabelled, pieces, x[:14], memberships[:14], labels, folds)

    def left_out(row):
        kept = (np.arange(14) != row) & ((folds != folds[row]) | (folds < 0))
        known = np.eye(4)[labels] * kept[:, None]
        weights = memberships * fitted.row_weights * (np.arange(40) != row)[:, None]
        sums = x.T @ weights + x[:14].T @ known * (known.sum(axis=0) > 1)
        return x[row] @ sums / np.linalg.norm(sums, axis=0)

    np.testing.assert_allclose(found, list(map(left_out, range(14))), atol=1e-4)
    # The last class has one label, which would be the difference between these two.
    np.testing.assert_allclose(fitted.sums[:, 3], x.T @ memberships[:, 3] * fitted.row_weights[3])


@pytest.mark.parametrize(("error", "least", "most"), [(0, 16, 64.1), (3, 0.9, 2)])
def test_labels_say_what_the_student_is_worth(error, least, most):
    rng = np.random.default_rng(0)
    means, labels = rng.normal(size=(50, 100)) / 3, np.arange(300) % 50
    x, student = rng.normal(means[labels]), Centroids.of(rng.normal(means, error / 3), np.eye(50))
    pieces, alone = [(-1, x, labels)], np.full(300, -1)
    fitted, _ = add_labels(student, pieces, x, np.zeros((300, 50)), labels, alone)
    assert least < fitted.row_weights[0] < most


def siblings(seed):
    """Ten pairs among fifty classes lie close together, and the black box merges each pair."""
    x, p, labels = clusters(2000, classes=50, features=256, spread=6, seed=seed)
    merged = np.where(np.arange(50) < 20, np.arange(50) // 2 * 2, np.arange(50))
    centres = np.random.default_rng(0).normal(size=(50, 256)) / 2
    return x + centres[merged[labels]], p @ np.eye(50)[merged], labels


def test_the_second_opinion_doubts_classes_that_were_merged():
    x, p, labels = siblings(0)
    wrapper = dirwrap.fit(jax.random.key(0), x, p, hide(labels, 150), answer="suggestion")
    head = wrapper.model.head._replace(centroid_odds=np.float32(0))
    without = wrapper.replace(model=wrapper.model.replace(head=head))
    x, p, labels = siblings(1)
    scores = [dirwrap.score(one, x, p) for one in (wrapper, without)]
    ours, plain = (dirwrap.aurc(one.uncertainty, one.answer == labels) for one in scores)
    assert ours < plain / 2
