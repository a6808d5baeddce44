import jax
import numpy as np
import pytest

import dirwrap


def rejectors(rng, shape):
    """Two noisy views of each row's risk, and whether it is right."""
    risk = rng.random(shape)
    first, second = (risk + noise * rng.normal(size=shape) for noise in (0.2, 0.3))
    return first, second, rng.random(shape) > risk / 2


def test_the_interval_covers_the_true_difference(key):
    rng = np.random.default_rng(0)
    *pair, correct = rejectors(rng, 1_000_000)
    truth = dirwrap.aurc(pair[0], correct) - dirwrap.aurc(pair[1], correct)
    result = dirwrap.compare_rejectors(key, *rejectors(rng, (200, 200)), mass=0.8, num_samples=150)
    covered = np.mean((result.low < truth) & (truth < result.high))
    assert covered == pytest.approx(0.8, abs=0.085)  # three standard errors


def test_pairing_leaves_no_doubt_about_equal_rankings(key):
    first, _, correct = rejectors(np.random.default_rng(0), 200)
    assert dirwrap.compare_rejectors(key, first, np.exp(first), correct) == (0, 0, 0)


def test_copies_in_a_group_add_no_certainty(key):
    rows = rejectors(np.random.default_rng(0), 200)
    copies, names = np.tile(rows, 9), np.tile([f"row {i}" for i in range(200)], 9)
    results = [
        dirwrap.compare_rejectors(key, *rows),
        dirwrap.compare_rejectors(key, *copies, groups=names),
        dirwrap.compare_rejectors(key, *copies),
    ]
    alone, grouped, ungrouped = (result.high - result.low for result in results)
    assert (grouped, 3 * ungrouped) == pytest.approx((alone, alone), rel=0.15)


def test_a_traced_call_resamples_alike(key):
    first, second, correct = rejectors(np.random.default_rng(0), 200)
    options = {"second_correct": ~correct, "weights": first**2, "groups": np.arange(200) // 2}

    def compare(*rows, **options):
        return dirwrap.compare_rejectors(key, *rows, metric=dirwrap.error_auroc, **options)

    result = compare(first, second, correct, **options)
    areas = (
        dirwrap.error_auroc(*ranking, weights=first**2)
        for ranking in ((first, correct), (second, ~correct))
    )
    assert result.difference == pytest.approx(np.subtract(*areas))
    traced = jax.jit(compare)(first, second, correct, **options)
    np.testing.assert_allclose(traced, result, atol=1e-5)
