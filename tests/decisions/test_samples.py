import numpy as np
import pytest
from scipy import stats

from dirwrap.decisions.samples import count_certifying, set_aside
from dirwrap.decisions.thresholds import Sample, certify_samples
from dirwrap.rows.batch import from_arrays
from dirwrap.rows.labelled import labelled_rows
from tests.problems import blind_spot


def table(index, **names):
    rows = (field[index] for field in blind_spot(400))
    return labelled_rows(from_arrays(*rows, num_classes=3, **names), None)


def test_a_doubled_table_is_divided_as_the_plain_one():
    plain, doubled = (
        set_aside(np.random.default_rng(0), table(np.arange(size) % 400), 3) for size in (400, 800)
    )
    np.testing.assert_array_equal(doubled[0][:400], plain[0])
    np.testing.assert_array_equal(np.sort(doubled[1].distinct % 400), plain[1].rows)


def test_every_row_is_as_likely_to_certify_however_often_it_repeats():
    index = np.r_[np.arange(100), np.repeat(np.arange(100, 125), 4), np.full(100, 399)]
    rows, rng = table(index), np.random.default_rng(0)
    counts, distinct = np.zeros(300), np.zeros(400)
    for _ in range(300):
        train, witnesses = set_aside(rng, rows, 3)
        assert not train[witnesses.rows].any()
        assert not set(index[train]) & set(index[witnesses.distinct])
        counts[witnesses.rows] += 1
        distinct[index[witnesses.distinct]] += 1
    assert distinct[100:125].mean() == pytest.approx(distinct[:100].mean(), rel=0.05)
    np.testing.assert_allclose(counts.reshape(3, 100).mean(axis=1), counts.mean(), rtol=0.05)


def test_a_large_group_is_no_likelier_to_certify():
    customers = np.r_[np.arange(100), 100 + np.arange(300) // 10]
    rows, rng = table(np.arange(400), groups=customers), np.random.default_rng(0)
    aside = np.mean([~set_aside(rng, rows, 3)[0] for _ in range(300)], axis=0)
    assert aside[100:].mean() == pytest.approx(aside[:100].mean(), rel=0.05)


def test_a_message_that_every_customer_sends_does_not_join_them():
    customers, index = np.arange(400) // 4, np.where(np.arange(400) % 4, np.arange(400), 0)
    train, witnesses = set_aside(np.random.default_rng(0), table(index, groups=customers), 3)
    assert not set(customers[train]) & set(customers[witnesses.rows])
    assert 57 <= len(witnesses.distinct) == len(set(customers[witnesses.distinct])) <= 77


def test_groups_of_uneven_size_keep_the_promise(monkeypatch):
    """One customer in twenty sends thirty rows, and is wrong far more often than the others."""
    monkeypatch.setattr("dirwrap.decisions.thresholds._least", lambda *_: None)
    rng, broken = np.random.default_rng(0), 0
    for _ in range(200):
        large = rng.random(400) < 0.05
        right = rng.random(400) > np.where(large, 0.3, 0.05)  # 20.3% of rows are wrong
        customers = np.repeat(np.arange(400), np.where(large, 30, 1))
        zeros = np.zeros(len(customers), int)
        batch = from_arrays(None, zeros, zeros, num_classes=2, groups=customers)
        _, witnesses = set_aside(rng, labelled_rows(batch, None), 2)
        samples = witnesses.samples(zeros[witnesses.rows], right[customers][witnesses.rows])
        broken += certify_samples(samples, 0.2, 0.05, None).coverage > 0
    assert broken <= stats.binom.ppf(0.99, 200, 0.05)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"), [(300, 2, 200), (1000, 151, 547), (6000, 2, 3000), (1, 2, 1)]
)
def test_few_labels_go_mostly_to_the_certificate(labels, classes, expected):
    assert count_certifying(labels, classes) == expected


def test_a_threshold_must_pass_on_both_samples():
    uncertainty = np.arange(2000.0)
    everyone, distinct = Sample(uncertainty, uncertainty >= 0), uncertainty[::4]
    both = certify_samples([everyone, Sample(distinct, distinct < 1000)], 0.05, 0.05, None)
    assert 1000 < both.threshold < 1000 / 0.95
