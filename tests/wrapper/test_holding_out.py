"""Held-out figures with copies, groups and ties."""

import chex
import jax
import numpy as np
import pytest

import dirwrap
from dirwrap.wrapper import ridge
from tests.problems import blind_spot, calibrated, jitter

KEY = jax.random.key(0)


def test_folds_and_single_rows_are_left_out_exactly():
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(60, 5)))
    y = np.float32(x[:, :2] + rng.normal(size=(60, 2)))
    members = np.array([[0, 7, 9, 60], [3, 4, 20, 41]])
    parts = [ridge.moments(x[rows[rows < 60]], [y[rows[rows < 60]]]) for rows in members]
    folds = ridge.Folds(jax.tree.map(lambda *one: np.stack(one), *parts), members)
    (found,) = jax.jit(ridge.solve)(ridge.moments(x, [y]), x, [y], folds)

    def weights(penalty, kept):
        return np.linalg.solve(x[kept].T @ x[kept] + penalty * np.eye(5), x[kept].T @ y[kept])

    def left_out(penalty, row):
        absent = next((rows for rows in members if row in rows), [row])
        return x[row] @ weights(penalty, ~np.isin(np.arange(60), absent))

    trials = {one: np.array([left_out(one, row) for row in range(60)]) for one in ridge._PENALTIES}
    best = min(trials, key=lambda penalty: np.square(trials[penalty] - y).sum())
    np.testing.assert_allclose(found.left_out, trials[best], atol=1e-4)
    np.testing.assert_allclose(found.weights, weights(best, slice(None)), atol=1e-4)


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
