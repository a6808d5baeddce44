"""Learning from rows without labels."""

import jax
import numpy as np
import pytest
from scipy import special

import dirwrap
from tests.problems import calibrated, clusters, hide, jitter

pytestmark = pytest.mark.filterwarnings("ignore::dirwrap.UnlabelledClassWarning")
KEY = jax.random.key(0)
TRAIN, TEST = clusters(2000), clusters(2000, seed=1)


def excess(wrapper, x, p, labels):
    """Over that of the black box's confidence."""
    correct = p.argmax(axis=1) == labels
    ours = dirwrap.excess_aurc(dirwrap.score(wrapper, x, p).uncertainty, correct)
    return ours / dirwrap.excess_aurc(1 - p.max(axis=1), correct)


def advantage(wrappers, x, p):
    """How much lower the log-odds of an error are under the wrapper of a row's own half."""
    errors = [dirwrap.score(one, x, p).error_probability.clip(1e-6, 1 - 1e-6) for one in wrappers]
    first, second = special.logit(errors).reshape(2, 2, -1).mean(axis=2)
    return (first[1] + second[0] - first[0] - second[1]) / 2


def assert_advantage_is_removed(wrappers, x, p):
    """What is left comes through the row's neighbours, whose shares it has nudged."""
    forgetful = [
        one.replace(model=one.model.replace(student=one.model.student._replace(roster=None)))
        for one in wrappers
    ]
    whole = advantage(forgetful, x, p)
    assert whole > 0.15
    assert abs(advantage(wrappers, x, p)) < whole / 4


def fit(x, p, labels, count, **options):
    return dirwrap.fit(KEY, x, p, hide(labels, count), **options)


def test_no_labels_find_errors_and_the_fit_says_that_it_is_unchecked():
    with pytest.warns(dirwrap.UnlabelledClassWarning, match="No row has a label.*unchecked"):
        wrapper = fit(*TRAIN, 0)
    assert excess(wrapper, *TEST) < 0.2
    assert len(wrapper.held_out.uncertainty) == 0


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_handful_of_labels_does_no_harm(count):
    assert excess(fit(*TRAIN, count), *TEST) < 0.25


def test_unlabelled_rows_help_few_labels():
    alone = fit(*(column[:50] for column in TRAIN), 50)
    assert excess(fit(*TRAIN, 50), *TEST) < excess(alone, *TEST) / 2


def test_bare_classes_teach_too():
    x, p, labels = TRAIN
    scores = dirwrap.score(fit(x, p.argmax(axis=1), labels, 0), TEST[0], TEST[1].argmax(axis=1))
    assert dirwrap.error_auroc(scores.uncertainty, scores.answer == TEST[2]) > 0.9
    assert 0.1 < scores.error_probability.mean() < 0.5


def test_a_black_boxs_favourites_are_discounted():
    x, p, labels = clusters(2000, bias=5, seed=1)
    answers = dirwrap.score(fit(*clusters(2000, bias=5), 0, answer="suggestion"), x, p).answer
    assert np.mean(answers == labels) > np.mean(p.argmax(axis=1) == labels) + 0.1


def test_an_embedding_of_noise_leaves_the_black_box_as_it_is():
    x, p, _ = calibrated(2000, classes=10, features=32, seed=1)
    wrapper = fit(*calibrated(2000, classes=10, features=32), 0)
    assert abs(dirwrap.score(wrapper, x, p).mean - p).mean() < 0.002


@pytest.mark.parametrize("count", [0, 100])
def test_a_calibrated_black_box_on_the_same_columns_is_not_smoothed_away(count):
    def rows(size, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(size, 6))
        chance = special.expit(2 * x[:, 0] * x[:, 1] + 3 * (x[:, 2] > 1) + x[:, 3] - 3.5)
        return x, np.column_stack([1 - chance, chance]), np.int32(rng.random(size) < chance)

    assert excess(fit(*rows(2000, 0), count), *rows(20_000, 1)) < 1.05


def test_labels_teach_a_class_that_is_never_predicted():
    def rows(seed):
        x, p, labels = clusters(2000, seed=seed)
        return x, special.softmax(np.log(p) - 1e3 * (np.arange(10) == 9), axis=1), labels

    x, p, labels = rows(1)
    answers = dirwrap.score(fit(*rows(0), 300, answer="suggestion"), x, p).answer
    assert np.mean(answers[labels == 9] == 9) > 0.7


def test_a_fitted_row_scores_as_a_new_one():
    """Many features and few rows a class give each row a strong pull on its centroid."""
    x, p, labels = clusters(4000, classes=50, features=256, spread=6)
    wrappers = [fit(x[half], p[half], labels[half], 0) for half in np.arange(4000).reshape(2, -1)]
    assert_advantage_is_removed(wrappers, x, p)
    assert_advantage_is_removed(wrappers, x.round(4), p)


def test_near_copies_have_no_advantage_from_each_other():
    x, p, _ = clusters(4000, classes=50, features=256, spread=6)
    wrappers = [
        fit(np.r_[x[half], jitter(x[half], 0.99)], np.r_[p[half], p[half]], np.zeros(4000), 0)
        for half in np.arange(4000).reshape(2, -1)
    ]
    assert_advantage_is_removed(wrappers, x, p)


def test_three_levels_of_confidence_get_their_own_error_rates():
    confidence, errors = np.repeat([0.8, 0.9, 0.95], 200), np.repeat([90, 60, 16], 200)
    predicted = np.arange(600) % 2
    labels = np.where(np.arange(600) % 200 < errors, 1 - predicted, predicted)
    p = dirwrap.to_predictions(predicted, range(2), confidence=confidence)
    found = dirwrap.score(dirwrap.fit(KEY, None, p, labels), None, p[::200]).error_probability
    np.testing.assert_allclose(found, [0.45, 0.30, 0.08], atol=0.025)


@pytest.mark.parametrize("size", [2, 3, 7])
@pytest.mark.parametrize("count", [0, 7])
def test_tiny_tables(size, count):
    wrapper = fit(*(column[:size] for column in TRAIN), count)
    assert all(np.isfinite(field).all() for field in dirwrap.score(wrapper, *TEST[:2]))
