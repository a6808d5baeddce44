import numpy as np
import pytest
from scipy import stats

from dirwrap.rows.batch import Batch, Mark, Output
from dirwrap.rows.provenance import complete_order, in_reserve, trace_labels

ROWS = 2000


def table(seed=0, classes=5):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(classes))
    output = Output(rng.choice(classes, ROWS, p=shares), rng.uniform(0.5, 1, ROWS).round(2))
    batch = Batch.of(np.zeros((ROWS, 0)), output)
    return batch._replace(order=complete_order(rng, batch.order, batch.groups)), rng


def trace(batch, labelled, marks=Mark.NONE):
    marks = np.broadcast_to(marks, ROWS)
    return trace_labels(batch._replace(labels=np.where(labelled, 0, -1), marks=marks))


@pytest.mark.parametrize(("classes", "share"), [(2, 0.01), (5, 0.3), (500, 0.05), (5, 0.99)])
def test_random_labels_are_trusted(classes, share):
    doubted = 0
    for seed in range(500):
        batch, rng = table(seed, classes)
        labelled = rng.random(ROWS) < share
        doubted += not np.array_equal(trace(batch, labelled).random, labelled)
    assert doubted <= stats.binom.ppf(0.99, 500, 1e-3)


def test_whole_groups_may_be_labelled_at_random():
    for seed in range(20):
        batch, rng = table(seed)
        leaders = np.arange(ROWS) // 20 * 20
        batch = batch._replace(
            output=Output(*(field[leaders] for field in batch.output[:2])), groups=leaders + 1
        )
        assert not trace(batch, (rng.random(ROWS) < 0.3)[leaders]).doubts


@pytest.mark.parametrize("marks", [Mark.NONE, Mark.SEARCH])
@pytest.mark.parametrize("span", [(0.9, 1), (0.5, 0.6), (0.7, 0.8)])
def test_labels_chosen_by_confidence_stand_for_nothing(span, marks):
    batch, rng = table()
    chosen = (batch.output.confidence >= span[0]) & (batch.output.confidence <= span[1])
    found = trace(batch, chosen, np.where(chosen | (rng.random(ROWS) < 0.3), marks, 0))
    assert not found.random_in_class.any()
    assert "confidence" in found.doubts[0]


def test_labels_chosen_by_class_stand_for_their_class():
    batch, rng = table()
    labelled = rng.random(ROWS) < np.where(batch.output.predicted == 1, 0.4, 0.1)
    found = trace(batch, labelled)
    assert not found.random.any()
    np.testing.assert_array_equal(found.random_in_class, labelled)


def test_what_a_search_left_is_random_only_in_the_reserve():
    batch, _ = table()
    sought = (batch.output.predicted == 1) & ~in_reserve(batch.order)
    found = trace(batch, np.ones(ROWS, bool), np.where(sought, Mark.SEARCH, Mark.NONE))
    np.testing.assert_array_equal(found.random, in_reserve(batch.order))


def test_an_unfinished_sample_counts_as_far_as_it_is_complete_in_its_random_order():
    batch, _ = table()
    place = np.argsort(np.argsort(batch.order))
    marks = np.where(place < 800, Mark.UNIFORM, Mark.NONE)
    in_order = trace(batch, place < 300, marks)
    assert (in_order.random.sum(), in_order.doubts) == (300, ())

    easy = (place < 800) & (batch.output.confidence > 0.75)
    second_round = trace(batch, (place < 300) | easy, marks)
    assert 300 <= second_round.random.sum() < 310
    assert "have no label" in second_round.doubts[0]
    assert trace(batch, (place < 800) & (place != 700), marks).random.sum() == 700
    assert not trace(batch, easy, marks).random_in_class.any()
    assert not trace(batch._replace(order=0 * batch.order), place < 300, marks).random.any()


def test_a_group_is_wholly_in_the_reserve_or_outside_it_as_its_table_grows():
    rng = np.random.default_rng(0)
    groups = np.arange(ROWS) % 100 + 1
    first = complete_order(rng, np.zeros(500, np.uint64), groups[1500:])
    order = complete_order(rng, np.r_[np.zeros(1500, np.uint64), first], groups)
    np.testing.assert_array_equal(order[1500:], first)
    assert set(in_reserve(order).reshape(-1, 100).mean(axis=0)) == {0, 1}
