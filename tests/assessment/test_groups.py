import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import dirwrap
from dirwrap.assessment.distributions import FEW_VARIATES, Beta, Measure


def test_eight_right_of_ten_beside_an_empty_group():
    groups, correct = jnp.array([0] * 10 + [-1]), jnp.array([1] * 8 + [0] * 3)
    posterior = dirwrap.accuracy_posterior(groups, correct, 2)
    np.testing.assert_allclose(posterior.mean, [0.75, 0.5])
    np.testing.assert_allclose(posterior.interval(0.95), [[0.482, 0.025], [0.94, 0.975]], atol=5e-4)
    np.testing.assert_allclose(posterior.interval(0.5), [[0.674, 0.25], [0.841, 0.75]], atol=5e-4)


def test_precision_recall_and_bias_with_a_class_never_predicted():
    classes = dirwrap.assess_classes([0, 0, 0, 2, 2], [0.9, 0.8, 0.7, 1, 1], [0, 0, 1, 0, -1])
    np.testing.assert_array_equal([classes.rows, classes.labelled], [[3, 0, 2], [3, 0, 1]])
    np.testing.assert_allclose(classes.accuracy.mean, [3 / 5, 1 / 2, 1 / 3])
    np.testing.assert_allclose(classes.recall.mean, [3 / 5, 1 / 3, 1 / 2])
    low, high = classes.accuracy.interval()
    np.testing.assert_allclose(classes.bias.interval(), np.array([[0.8, 0.5, 1]]) - [high, low])
    assert dirwrap.assess_classes([0], None, [-1], num_classes=4).bias is None


def test_confusions_agree_with_class_accuracy(pool):
    confusions = dirwrap.confusion_posterior(pool[0], pool[2])
    accuracy = dirwrap.assess_classes(*pool).accuracy
    np.testing.assert_allclose(confusions.mean.sum(axis=1), 1)
    np.testing.assert_allclose([np.diag(end) for end in confusions.interval()], accuracy.interval())
    assert confusions.mean[7].argmax() == 8


def test_the_diagram_counts_only_labelled_rows():
    diagram = dirwrap.reliability_diagram([0] * 4, [0, 0.9, 1, 0.8], [-1, 0, 1, 0], num_bins=4)
    counts = [diagram.rows, diagram.labelled, diagram.right]
    np.testing.assert_array_equal(counts, [[1, 0, 0, 3], [0, 0, 0, 3], [0, 0, 0, 2]])
    np.testing.assert_allclose(diagram.confidence, [0, 0.375, 0.625, 0.9])
    np.testing.assert_allclose(diagram.accuracy.mean, [0.125, 0.375, 0.625, 3.75 / 5])


@pytest.mark.parametrize("gap", [0.02, 0.15])
def test_ece_intervals_cover_a_small_and_a_large_error(key, gap):
    generator = np.random.default_rng(0)
    covered = 0
    for trial_key in jax.random.split(key, 60):
        confidence = generator.uniform(0.2, 1, 500)
        wrong = generator.random(500) > confidence - gap
        diagram = dirwrap.reliability_diagram(np.zeros(500), confidence, wrong)
        low, high = dirwrap.ece_posterior(trial_key, diagram).interval()
        covered += low <= gap <= high
        assert high - low < 0.15
    assert covered >= 0.9 * 60


@pytest.mark.parametrize("count", [FEW_VARIATES // 3, 200_001], ids=["NumPy", "the sampler"])
def test_ranks_match_integration(key, count):
    a, b, offset = np.array([5, 9, 1, 3]), np.array([5, 4, 1, 2]), np.array([0, -0.1, 0, -0.8])
    ranks = dirwrap.rank_groups(key, Beta(a, b, offset), among=[1, 1, 0, 1], num_samples=count)
    first, *others = (stats.beta(a[g], b[g], offset[g]) for g in (0, 1, 3))
    highest, _ = integrate.quad(lambda x: first.pdf(x) * np.prod([o.cdf(x) for o in others]), 0, 1)
    assert ranks.highest[0] == pytest.approx(highest, abs=4 * 0.5 / count**0.5)
    assert ranks.lowest[3] > 0.99
    np.testing.assert_allclose(ranks.probability.sum(axis=1), [1, 1, 0, 1])
    np.testing.assert_array_equal(ranks.interval(0.95), [[2, 2, 0, 1], [3, 3, 0, 1]])


def test_practical_equivalence(key):
    both = Beta(np.array([280, 351]), np.array([203, 162]))
    result = dirwrap.compare_groups(key, both.select(0), both.select(1), margin=0.05)
    np.testing.assert_allclose(result[:3], [0.963, 0.037, 0], atol=0.003)


def test_pairing_sees_a_difference_that_separate_groups_miss(key):
    rows = np.arange(400)
    new, old, labels = rows >= 212, rows >= 200, np.zeros(400)
    paired = dirwrap.compare_classifiers(key, new, old, labels, margin=0.01)
    apart = dirwrap.compare_groups(key, Beta(213, 189), Beta(201, 201), margin=0.01)
    assert paired.difference.mean == pytest.approx(12 / 402, abs=2e-4)
    assert paired.above > 0.99 > 0.8 > apart.above


def test_no_labels_give_finite_priors(key):
    pool = [0, 0, 2], [1.0, 1.0, 0.0], [-1, -1, -1]
    diagram = dirwrap.reliability_diagram(*pool)
    posteriors = [
        diagram.accuracy,
        dirwrap.accuracy_posterior([], [], 2),
        dirwrap.ece_posterior(key, diagram),
        dirwrap.assess_classes(*pool).bias,
        dirwrap.confusion_posterior(pool[0], pool[2]),
        dirwrap.compare_classifiers(key, pool[0], pool[0], pool[2]).difference,
    ]
    for posterior in posteriors:
        low, high = posterior.interval()
        assert np.all((low < posterior.mean) & (posterior.mean < high))
        assert isinstance(jax.tree.map(np.asarray, posterior), type(posterior))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dirwrap.accuracy_posterior([0, 2], [1, 1], 2), "row 1.*groups is 2"),
        (lambda: dirwrap.accuracy_posterior([0], [1], 1).interval(95), "mass is 95"),
        (lambda: dirwrap.assess_classes([0, 1], [0.5, 90], [0, 1]), "row 1.*confidence is 90"),
        (lambda: dirwrap.assess_classes([0, 1], None, [0, -2]), "row 1.*or -1 for none"),
        (lambda: dirwrap.assess_classes([0, 1], None, [0]), "predicted has 2, labels has 1"),
        (lambda: dirwrap.assess_classes([], None, []), "empty"),
        (lambda: dirwrap.rank_groups(None, Measure(None, None)), "give a Beta, or the .table"),
        (lambda: dirwrap.reliability_diagram([0], None, [0]), "needs confidences"),
    ],
)
def test_errors(call, message):
    with pytest.raises(dirwrap.InputError, match=message):
        call()
