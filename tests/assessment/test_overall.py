import jax
import numpy as np
import pytest

import dirwrap


@pytest.mark.parametrize("strategy", ["uniform", "auto"])
def test_intervals_cover_with_two_labels_a_class(key, pool, accuracy, strategy):
    predicted, confidence, labels = pool
    means, covered = [], 0
    for trial_key in jax.random.split(key, 40):
        seen = np.full_like(labels, -1)
        for batch_key in jax.random.split(trial_key, 4):
            rows = dirwrap.next_to_label(batch_key, *pool[:2], seen, 20, strategy=strategy)
            seen[rows] = labels[rows]
        posterior = dirwrap.overall_accuracy(trial_key, predicted, confidence, seen)
        low, high = posterior.interval()
        covered += low <= accuracy.mean() <= high
        means.append(posterior.mean)
    assert covered >= 0.9 * 40
    # Summed Beta(1, 1) posteriors are 0.15 too low here.
    assert np.mean(means) == pytest.approx(accuracy.mean(), abs=0.04)


@pytest.mark.parametrize("right", [0, 0.7, 1])
def test_many_labels_leave_only_sampling_error(key, make_pool, right):
    pool = make_pool([right, right], [1.0, 0.0], rows=100_000)
    low, high = dirwrap.overall_accuracy(key, *pool).interval()
    reach = 1.96 * np.sqrt(right * (1 - right) / 200_000)
    np.testing.assert_allclose([low, high], [right - reach, right + reach], atol=2e-4)


def test_no_labels_give_a_wide_prior(key):
    low, high = dirwrap.overall_accuracy(key, [0, 2], None, [-1, -1]).interval()
    assert 0 <= low < 0.1 < 0.9 < high <= 1


def test_zero_one_cost_is_the_error_rate(key, pool):
    cost = dirwrap.expected_cost(key, *pool, 1 - np.eye(40)).overall
    low, high = dirwrap.overall_accuracy(key, *pool).interval()
    np.testing.assert_allclose(cost.interval(), [1 - high, 1 - low], atol=0.002)


def test_cost_matches_dirichlet_draws(key):
    counts, cost = np.array([300, 600, 200, 100]), np.array([[0, 1, 5, 20]] + [[9] * 4] * 3)
    labels = np.r_[np.repeat(np.arange(4), counts), -1]
    result = dirwrap.expected_cost(key, [0] * 1200 + [2], None, labels, cost)
    exact = np.random.default_rng(0).dirichlet(counts, 20_000) @ cost[0]
    np.testing.assert_array_equal(result.classes, [0, 2])
    expected = np.c_[np.quantile(exact, [0.025, 0.975]), [9, 9]]
    np.testing.assert_allclose(result.by_class.interval(), expected, atol=0.06)


def test_a_cost_matrix_must_be_square(key):
    with pytest.raises(dirwrap.InputError, match=r"cost has shape \(2, 3\)"):
        dirwrap.expected_cost(key, [0], None, [0], np.ones((2, 3)))
