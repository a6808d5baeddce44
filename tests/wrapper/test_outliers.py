"""Fitting with `ood`."""

import jax
import numpy as np
import pytest
from scipy import special

import dirwrap
from tests.problems import blind_spot, calibrated

KEY = jax.random.key(0)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_outliers_are_rejected_first(method):
    def outliers(rows, seed):
        x, p, _ = blind_spot(rows, classes=2, seed=seed)
        return x - 6 * (np.arange(8) < 3), p

    train = blind_spot(2000, classes=2) if method == "auto" else calibrated(2000, classes=2)
    test = (blind_spot if method == "auto" else calibrated)(1900, classes=2, seed=1)
    # The paper's network needs more examples before its least sure outlier is clear of the rest.
    known = outliers(200 if method == "auto" else 1000, 2)
    wrapper = dirwrap.fit(KEY, *train, ood=known, method=method, num_samples=None)
    inside = dirwrap.score(wrapper, *test[:2]).uncertainty
    outside = dirwrap.score(wrapper, *outliers(100, 3)).uncertainty
    assert outside.min() >= np.quantile(np.r_[inside, outside], 0.9)


def test_mass_that_the_class_map_drops_marks_an_outlier():
    def rows(seed, dropped):
        x, p, labels = blind_spot(500, seed=seed)
        rest = np.random.default_rng(seed).uniform(*dropped, (500, 1))
        return x, np.hstack([(1 - rest) * p, rest]), labels

    usual, odd = (0, 0.4), (0.7, 0.99)
    wrapper = dirwrap.fit(KEY, *rows(0, usual), ood=rows(1, odd)[:2], class_map=[0, 1, 2, -1])
    inside, outside = (jax.jit(dirwrap.score)(wrapper, *rows(2, one)[:2]) for one in (usual, odd))
    assert np.quantile(outside.uncertainty, 0.05) > 0.9 > np.quantile(inside.uncertainty, 0.7)
    np.testing.assert_allclose(outside.mean.mean(axis=0), 1 / 3, atol=0.05)
    assert np.median(outside.entropy) > 0.95 * np.log(3)
    with pytest.raises(dirwrap.InputError, match="keep the class map"):
        dirwrap.score(wrapper.replace(class_map=None), *blind_spot(5)[:2])


def test_outliers_leave_ordinary_rows_calibrated():
    def rows(seed, shift=0):
        rng = np.random.default_rng(seed)
        labels = rng.integers(3, size=500)
        x = rng.normal(size=(500, 8)) + 4 * np.eye(8)[labels + shift]
        return x, special.softmax(2 * np.eye(3)[labels] + rng.normal(size=(500, 3)), 1), labels

    wrapper = dirwrap.fit(KEY, *rows(0), ood=rows(1, shift=3)[:2])
    x, p, labels = rows(2)
    scores = dirwrap.score(wrapper, x, p)
    assert dirwrap.ece(1 - scores.error_probability, scores.answer == labels) < 0.02


@pytest.mark.parametrize("embed", [lambda x: None, np.ones_like], ids=["none", "constant"])
def test_outliers_can_show_in_the_predictions_alone(embed):
    def rows(seed, sharpness):
        x, p, labels = blind_spot(200, seed=seed)
        return embed(x), special.softmax(sharpness * np.log(p), axis=1), labels

    wrapper = dirwrap.fit(KEY, *rows(0, 1), ood=rows(1, 0.05)[:2])
    inside, outside = (dirwrap.score(wrapper, *rows(2, s)[:2]).uncertainty for s in (1, 0.05))
    assert np.quantile(inside, 0.9) < np.quantile(outside, 0.1)
