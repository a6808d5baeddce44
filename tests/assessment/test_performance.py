"""The joint posterior: what it saves, that it covers, and that its figures agree."""

import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

import dirwrap

FEW_DRAWS = {"num_samples": 300}


def black_box(rows, classes, skill, seed=0):
    """Overconfident probabilities, in classes that differ in how hard they are."""
    generator = np.random.default_rng(seed)
    labels, ease = generator.integers(classes, size=rows), generator.uniform(0.8, 1.2, classes)
    logits = generator.normal(size=(rows, classes))
    logits[np.arange(rows), labels] += skill * ease[labels]
    p = special.softmax(1.5 * skill * logits, axis=1)
    return p.argmax(axis=1), p.max(axis=1), labels, p


def sample(generator, labels, count):
    return np.where(generator.permutation(len(labels)) < count, labels, -1)


def for_accuracy(key, predicted, confidence, labels, count):
    seen = np.full_like(labels, -1)
    for _ in range(2):
        rows = dirwrap.next_to_label(
            key, predicted, confidence, seen, count // 2, target="accuracy"
        )
        seen[rows] = labels[rows]
    return seen


def holds(posterior, truth):
    low, high = posterior.interval(0.95)
    return (low <= truth) & (truth <= high)


def covers(hits):
    """Whether so few misses are within what a 95% interval has in 99 of 100 such tests."""
    return np.sum(hits) >= stats.binom.ppf(0.01, np.size(hits), 0.95)


def test_with_every_label_the_figures_are_the_plain_ones(key):
    predicted, confidence, labels, _ = black_box(600, 5, 1.5)
    cost = np.arange(25).reshape(5, 5) % 7
    found = dirwrap.assess(key, predicted, confidence, labels, cost=cost)
    *plain, support = metrics.precision_recall_fscore_support(labels, predicted)
    figures = found.precision, found.recall, found.f1, found.share
    np.testing.assert_allclose([one.mean for one in figures], [*plain, support / 600], atol=1e-6)
    assert found.macro_f1.mean == pytest.approx(plain[2].mean())
    assert found.cost.mean == pytest.approx(cost[predicted, labels].mean())
    exact = stats.binomtest(np.sum(predicted == labels), 600).proportion_ci(method="wilson")
    np.testing.assert_allclose(found.accuracy.interval(), exact, atol=0.005)


def test_the_figures_agree_in_every_draw(key):
    predicted, confidence, labels, p = black_box(2000, 6, 1.5)
    seen = sample(np.random.default_rng(0), labels, 100)
    found = dirwrap.assess(key, predicted, confidence, seen, probabilities=p, cost=1 - np.eye(6))
    for scope in zip(*found[:7], strict=True):
        accuracy, precision, recall, f1, share, macro_f1, cost = (one.values for one in scope)
        np.testing.assert_allclose(np.sum(share * recall, axis=1), accuracy, rtol=1e-5)
        np.testing.assert_allclose(stats.hmean([precision, recall]), f1, rtol=1e-5)
        np.testing.assert_allclose([f1.mean(axis=1), 1 - cost], [macro_f1, accuracy], rtol=1e-5)


@pytest.mark.parametrize(("design", "saving"), [("random", 1.25), ("for accuracy", 1.7)])
def test_accuracy_takes_fewer_labels_than_a_plain_mean(key, design, saving):
    """The savings here are about 1.4 and 2, and 300 trials measure each to a tenth."""
    predicted, confidence, labels, _ = black_box(5000, 4, 2.3)
    truth, generator, ours, plain, hits = (
        np.mean(predicted == labels),
        np.random.default_rng(0),
        [],
        [],
        [],
    )
    for trial in jax.random.split(key, 300):
        seen = sample(generator, labels, 200)
        plain.append(np.mean(predicted == seen, where=seen >= 0))
        if design == "for accuracy":
            seen = for_accuracy(trial, predicted, confidence, labels, 200)
        found = dirwrap.overall_accuracy(trial, predicted, confidence, seen, **FEW_DRAWS)
        ours.append(found.mean)
        hits.append(holds(found, truth))
    errors = np.subtract([plain, ours], truth)
    assert np.mean(errors[0] ** 2) >= saving * np.mean(errors[1] ** 2)
    assert covers(hits)


def test_recall_and_macro_f1_beat_twice_the_labels(key):
    predicted, confidence, labels, p = black_box(5000, 30, 2.8)
    generator = np.random.default_rng(0)

    def plain(seen):
        rows = seen >= 0
        found = metrics.precision_recall_fscore_support(
            seen[rows], predicted[rows], labels=range(30), zero_division=np.nan
        )
        return np.r_[found[1], np.nanmean(found[2])]

    truth, ours, doubled, hits = plain(labels), [], [], []
    for trial in jax.random.split(key, 100):
        seen = sample(generator, labels, 60)
        found = dirwrap.assess(trial, predicted, confidence, seen, probabilities=p, **FEW_DRAWS)
        ours.append(np.r_[found.recall.mean, found.macro_f1.mean])
        doubled.append(plain(sample(generator, labels, 120)))
        hits.append(np.r_[holds(found.recall, truth[:-1]), holds(found.macro_f1, truth[-1])])
    ours, doubled = (np.nanmean((one - truth) ** 2, axis=0) for one in (ours, doubled))
    assert np.all(ours < doubled)
    assert np.mean(hits) >= 0.93
    assert covers(np.array(hits)[:, -1])


@pytest.mark.parametrize("kind", ["shuffled", "reversed", "confidently wrong"])
def test_intervals_cover_when_confidence_misleads_the_choice_of_rows(key, kind):
    predicted, confidence, labels, _ = black_box(5000, 4, 2.3)
    generator = np.random.default_rng(0)
    if kind == "confidently wrong":
        labels = np.where(confidence > np.quantile(confidence, 0.95), (predicted + 1) % 4, labels)
    else:
        confidence = generator.permutation(confidence) if kind == "shuffled" else 1 - confidence
    hits = []
    for trial in jax.random.split(key, 100):
        seen = for_accuracy(trial, predicted, confidence, labels, 200)
        found = dirwrap.overall_accuracy(trial, predicted, confidence, seen, **FEW_DRAWS)
        hits.append(holds(found, np.mean(predicted == labels)))
    assert covers(hits)


@pytest.mark.parametrize("classes", [2, 5, 100])
@pytest.mark.parametrize("confidence", [None, 0.9, 0.999])
@pytest.mark.parametrize("rows", [300, 10_000])
def test_an_accuracy_of_99_9_percent_is_covered_from_300_labels(key, classes, confidence, rows):
    """300 labels hold no error or one in 96% of runs, so those two must be covered."""
    predicted = np.arange(rows) % classes
    confidence = confidence and np.full(rows, confidence)
    for errors in 0, 1:
        labels = np.where(
            np.arange(rows) < 300, (predicted + (np.arange(rows) < errors)) % classes, -1
        )
        low, high = dirwrap.overall_accuracy(key, predicted, confidence, labels).interval()
        assert 0.97 < low < 0.996 < 0.999 < high


def test_a_class_that_is_never_predicted_gets_its_share(key):
    predicted, confidence, labels, _ = black_box(5000, 40, 3.5)
    labels[:500], generator, shares, hits = 40, np.random.default_rng(0), [], []
    for trial in jax.random.split(key, 40):
        seen = sample(generator, labels, 200)
        found = dirwrap.assess(trial, predicted, confidence, seen, num_classes=41, **FEW_DRAWS)
        shares.append(found.share.mean[40])
        hits.append(holds(found.share.select(40), 0.1))
    assert np.mean(shares) == pytest.approx(0.1, abs=0.02)
    assert covers(hits)
    assert found.recall.mean[40] == 0


def test_another_models_probabilities_narrow_the_interval_only_if_they_know_more(key):
    predicted, confidence, labels, _ = black_box(5000, 3, 0.8)
    generator = np.random.default_rng(0)
    seen, noise = sample(generator, labels, 300), generator.normal(size=(5000, 3))

    def width(logits):
        p = None if logits is None else special.softmax(logits, axis=1)
        return np.ptp(
            dirwrap.assess(key, predicted, confidence, seen, probabilities=p).accuracy.interval()
        )

    assert width(3 * (noise + 3 * np.eye(3)[labels])) < 0.6 * width(None)
    assert width(3 * noise) == pytest.approx(width(None), rel=0.1)


@pytest.mark.parametrize("together", [0, 1])
def test_groups_widen_the_interval_as_far_as_they_err_together(key, together):
    generator, groups = np.random.default_rng(0), np.arange(1200) // 20
    predicted, hits, effects = np.arange(1200) % 3, [], []
    for trial in jax.random.split(key, 60):
        chance = generator.beta(0.8, 0.2, 60)[groups] if together else 0.8
        labels = (predicted + (generator.random(1200) > chance)) % 3
        found = dirwrap.assess(trial, predicted, None, labels, groups=groups, **FEW_DRAWS)
        hits.append(holds(found.accuracy, 0.8))
        effects.append(found.design_effect)
    assert covers(hits)
    # Rows of one group correlate by a half, which multiplies the variance by 1 + 19 / 2.
    assert np.mean(effects) == pytest.approx(10.5 if together else 1, rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probabilities": [[0.5, 0.5]]}, "predicted has 2, probabilities has 1"),
        ({"probabilities": np.eye(2), "cost": np.eye(3)}, "one for each of the 3 classes"),
        ({"groups": ["a"]}, "groups has 1"),
        ({"cost": np.eye(2), "num_classes": 3}, "cost has shape"),
    ],
)
def test_errors(key, options, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.assess(key, [0, 1], None, [0, -1], **options)
