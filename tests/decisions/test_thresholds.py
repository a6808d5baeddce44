import math

import numpy as np
import pytest
from scipy import special, stats

import dirwrap
from dirwrap.decisions.boundary import Boundary, crossing_probability, loosest_boundary
from dirwrap.decisions.starts import start_from_labels, start_from_probabilities

GRID = (np.arange(10_000) + 0.5) / 10_000
# The chance of an error at each score, for max_risk = 0.1.
ERROR_RATES = {
    "rising": 0.4 * GRID,
    "just too high everywhere": np.full_like(GRID, 0.101),
    "errors in bursts": (GRID * 50 % 1 < 0.105).astype(float),
}


def draw(generator, rates, scores, rows):
    chosen = generator.integers(len(GRID), size=rows)
    return scores[chosen], generator.random(rows) >= rates[chosen]


def sgr_coverage(uncertainty, correct, max_risk, delta=0.05):
    """Geifman and El-Yaniv's binary search, keeping the best coverage that passed."""
    errors = np.cumsum(~correct[np.argsort(uncertainty)])
    steps = math.ceil(math.log2(len(errors)))
    low, high = 0, len(errors)
    for _ in range(steps):
        middle = (low + high + 1) // 2
        passes = special.bdtr(errors[middle - 1], middle, max_risk) <= delta / steps
        low, high = (middle, high) if passes else (low, middle)
    return low / len(errors)


@pytest.fixture
def no_advice(monkeypatch):
    """Skip the search for advice after a failure, which a simulation never reads."""
    monkeypatch.setattr("dirwrap.decisions.thresholds._least", lambda *_: None)


@pytest.mark.usefixtures("no_advice")
@pytest.mark.parametrize("start", [None, 0.3])
@pytest.mark.parametrize("scores", [GRID, GRID.round(1)], ids=["distinct", "tied"])
@pytest.mark.parametrize("rates", ERROR_RATES.values(), ids=ERROR_RATES)
def test_the_promise_holds(rates, scores, start):
    generator = np.random.default_rng(0)
    broken = 0
    for _ in range(1000):
        rows = draw(generator, rates, scores, 400)
        accepted = scores < dirwrap.certify_threshold(*rows, max_risk=0.1, start=start).threshold
        broken += accepted.any() and rates[accepted].mean() > 0.1
    assert broken <= stats.binom.ppf(0.99, 1000, 0.05)


@pytest.mark.parametrize("rows", [300, 20_000])
def test_the_boundary_spends_delta_and_no_more(rows):
    boundary = loosest_boundary(rows, 0.1, 0.05)
    chance = crossing_probability(boundary, 0.1)
    assert 0.045 < chance <= 0.05
    steps = np.diff(boundary.errors + boundary.right, prepend=0)
    errors = np.random.default_rng(0).binomial(steps, 0.1, (10_000, len(steps))).cumsum(axis=1)
    simulated = (errors <= boundary.errors).any(axis=1).mean()
    assert simulated == pytest.approx(chance, abs=4 * math.sqrt(0.05 / 10_000))


@pytest.mark.usefixtures("no_advice")
@pytest.mark.parametrize("rows", [300, 1000, 2500])
def test_coverage_beats_sgr_and_a_good_start_beats_none(rows):
    generator = np.random.default_rng(0)
    samples = [draw(generator, 0.4 * GRID**3, GRID, rows) for _ in range(200)]

    def coverage(start):
        return np.mean(
            [dirwrap.certify_threshold(*s, max_risk=0.05, start=start)[1] for s in samples]
        )

    assert coverage(0.45) > coverage(None) > np.mean([sgr_coverage(*s, 0.05) for s in samples])


@pytest.mark.parametrize(("rows", "early_errors"), [(59, 0), (200, 0), (1000, 3)])
@pytest.mark.parametrize("order", [1, -1])
def test_full_coverage(rows, early_errors, order):
    ranks = np.arange(rows)[::order]
    certificate = dirwrap.certify_threshold(ranks, ranks >= early_errors, max_risk=0.05)
    assert certificate == (np.inf, 1, None, None)


def test_a_failure_gives_advice_that_works():
    certificate = dirwrap.certify_threshold(np.arange(40), np.ones(40), max_risk=0.05)
    assert certificate == (-np.inf, 0, 0.073, 59)
    assert dirwrap.certify_threshold(np.arange(40), np.ones(40), max_risk=0.073).coverage == 1


def test_no_advice_when_every_row_is_wrong():
    certificate = dirwrap.certify_threshold(np.arange(40), np.zeros(40), max_risk=0.05)
    assert certificate == (-np.inf, 0, None, None)


def test_a_single_error_is_counted():
    # 49 · (1 / 49) is below 1. Flawless, these rows would pass.
    assert dirwrap.certify_threshold(np.ones(49), np.ones(49), max_risk=0.07).coverage == 1
    assert dirwrap.certify_threshold(np.ones(49), np.arange(49) > 0, max_risk=0.07).coverage == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_neighbouring_floats_stay_apart(dtype):
    low = dtype(0.1)
    for high in (np.nextafter(low, dtype(1)), dtype(0.2), dtype(np.inf)):
        scores = np.repeat([low, high], 200)
        certificate = dirwrap.certify_threshold(scores, scores == low, max_risk=0.05)
        assert certificate.coverage == 0.5
        for threshold in (certificate.threshold, dirwrap.fraction_threshold(scores, 0.5)):
            np.testing.assert_array_equal(scores >= threshold, scores == high)
            np.testing.assert_array_equal(scores.astype(float) >= threshold, scores == high)


@pytest.mark.parametrize(("fraction", "rejected"), [(0, 0), (0.1, 1), (0.2, 1), (0.5, 6), (1, 10)])
def test_a_fraction_keeps_ties_whole(fraction, rejected):
    scores = np.array([0, 1, 2, 3, 4, 4, 4, 4, 4, 5])
    assert np.sum(scores >= dirwrap.fraction_threshold(scores, fraction)) == rejected


@pytest.mark.parametrize("options", [{"max_risk": 5}, {"delta": 0}, {"start": np.nan}])
def test_bad_options_are_named(options):
    with pytest.raises(dirwrap.InputError, match=f"{next(iter(options))} is"):
        dirwrap.certify_threshold([1], [1], **{"max_risk": 0.1} | options)


def test_a_start_is_promised_only_where_the_risk_is_clearly_low():
    uncertainty = np.arange(2000)
    start = start_from_labels(uncertainty, uncertainty < 1000, max_risk=0.1, rows=2000)
    assert 1000 < start < 1111  # the risk reaches 0.1 at the latter
    assert start_from_labels(uncertainty, uncertainty % 11 != 0, max_risk=0.1, rows=2000) is None


def test_probabilities_give_a_start_only_if_enough_rows_will_test_it():
    chances = 0.4 * GRID[::50] ** 3
    # The lead over 5%, in standard errors, peaks where a row's own chance is 0.029.
    assert start_from_probabilities(chances, max_risk=0.05, rows=1000) == pytest.approx(
        0.029, abs=0.002
    )
    assert start_from_probabilities(chances, max_risk=0.05, rows=130) is None


@pytest.mark.usefixtures("no_advice")
def test_a_small_sample_covers_more_without_a_start():
    generator = np.random.default_rng(0)
    samples = [draw(generator, 0.4 * GRID**6, GRID, 130) for _ in range(200)]
    # Even the start that is likeliest to pass accepts too few of so few rows.
    started, free = (
        np.mean([dirwrap.certify_threshold(*s, max_risk=0.05, start=start)[1] for s in samples])
        for start in (0.62, None)
    )
    assert free > started + 0.05


def test_the_crossing_probability_of_one_corner_is_a_binomial_tail():
    corner = Boundary(errors=np.array([7]), right=np.array([260]))
    assert crossing_probability(corner, 0.05) == pytest.approx(stats.binom.cdf(7, 267, 0.05))
