"""Held-out figures with copies, groups and ties."""

import chex
import jax
import numpy as np
import pytest

import dirwrap
from dirwrap.wrapper.auto import ridge
from tests.problems import blind_spot, calibrated, jitter

KEY = jax.random.key(0)


@pytest.mark.parametrize("categorical", [False, True])
def test_folds_and_single_rows_are_left_out_exactly(categorical):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(60, 5)))
    y = np.float32(x[:, :2] + rng.normal(size=(60, 2)))
    members = [np.array([0, 7, 9]), np.array([3, 4, 20, 41])]
    precision = np.eye(5) + 0.5
    if categorical:
        precision, classes = None, np.arange(60) % 5
        x, y = np.eye(5, dtype="f4")[classes], y + np.float32(classes[:, None])
    features = ridge.categories(classes, 5) if categorical else x
    folds = [ridge.Fold(ridge.Totals.of(features[rows], y[rows]), rows) for rows in members]
    totals = ridge.Totals.of(features, y)
    found = ridge.Ridge(totals, features, y, folds, precision).fit(slice(None))

    def weights(kept):
        penalty = found.penalty * (np.eye(5) if categorical else precision)
        return np.linalg.solve(x[kept].T @ x[kept] + penalty, x[kept].T @ y[kept])

    def left_out(row):
        absent = next((rows for rows in members if row in rows), [row])
        return x[row] @ weights(~np.isin(np.arange(60), absent))

    np.testing.assert_allclose(found.left_out, list(map(left_out, range(60))), atol=1e-4)
    np.testing.assert_allclose(found.weights, weights(slice(None)), atol=1e-4)


@pytest.mark.parametrize(("signal", "least", "most"), [(0, 100, np.inf), (1, 0, 3.2)])
def test_the_shrinkage_is_learned(signal, least, most):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(300, 20)) / np.sqrt(20))
    y = np.float32(signal * x @ rng.normal(size=(20, 1)) + rng.normal(size=(300, 1)))
    assert least < ridge.Ridge(ridge.Totals.of(x, y), x, y).fit(slice(None)).penalty < most


@pytest.mark.parametrize("cosine", [1, 0.9999])
def test_copies_give_the_wrapper_of_the_rows_alone(cosine):
    x, p, labels = blind_spot(500)
    alone = dirwrap.fit(KEY, x, p, labels)
    doubled = dirwrap.fit(KEY, np.r_[x, jitter(x, cosine)], np.r_[p, p], np.r_[labels, labels])
    chex.assert_trees_all_equal((doubled.model, doubled.held_out), (alone.model, alone.held_out))


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_customers_other_rows_do_not_flatter_the_estimate(method):
    x, p, labels = calibrated(100, features=32)
    customers = np.arange(1000) % 100
    rows = jitter(x[customers], 0.8), p[customers], labels[customers]
    held_out = dirwrap.fit(KEY, *rows, groups=customers, method=method, epochs=10).held_out
    assert set(np.bincount(customers[held_out.rows])) <= {0, 10}
    # The embeddings are noise, so nothing can truly beat the black box.
    assert held_out.suggestion_correct.mean() <= held_out.prediction_correct.mean() + 0.02


def test_a_disputed_canned_input_is_learned_and_counted_once():
    x, p, labels = blind_spot(600)
    easy = np.flatnonzero((x[:, 0] < -1) & (p.argmax(axis=1) == labels))[0]
    rows = np.r_[np.arange(600), np.full(100, easy)]
    disputed = (labels[rows] + (np.arange(700) >= 650)) % 3
    wrapper = dirwrap.fit(KEY, x[rows], p[rows], disputed)
    assert dirwrap.score(wrapper, x[[easy]], p[[easy]]).error_probability > 0.25
    assert len(wrapper.held_out.rows) == 600


def test_tied_rows_stay_tied():
    predicted = np.repeat([0, 1], [360, 160])
    right = np.r_[np.arange(360) < 216, np.arange(160) < 136]
    wrapper = dirwrap.fit(KEY, None, predicted, np.where(right, predicted, 1 - predicted))
    held_out = wrapper.held_out
    real = dirwrap.score(wrapper, None, predicted[held_out.rows]).uncertainty
    np.testing.assert_allclose(held_out.uncertainty, real, atol=1e-6)
    nra = dirwrap.rejection_metrics(held_out.uncertainty, held_out.prediction_correct, 0.1).nra
    assert nra == pytest.approx((352 - 0.6 * 52) / 468)


def test_one_group_is_refused():
    with pytest.raises(dirwrap.InputError, match="in one group"):
        dirwrap.fit(KEY, *blind_spot(50), groups=["Ada"] * 50)
