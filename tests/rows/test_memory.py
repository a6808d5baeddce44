import numpy as np
import pytest

from dirwrap.rows.batch import from_arrays
from dirwrap.rows.labelled import labelled_rows
from dirwrap.rows.memory import remember
from tests.problems import blind_spot, jitter

# Ever less to tell the rows apart by.
VIEWS = {
    "embeddings": lambda x, p: (x, p),
    "two numbers": lambda x, p: (x[:, :2], p),
    "sparse": lambda x, p: (x > 2.3, p),
    "no features": lambda x, p: (None, p),
    "few values": lambda x, p: (x[:, :2].round(), p.round(2)),
}


def labelled(x, p, labels, **names):
    return labelled_rows(from_arrays(x, p, labels, num_classes=3, **names), None)


def draw(view, rows, seed=0):
    x, p, labels = blind_spot(3000, features=32, seed=seed)
    return labelled(*VIEWS[view](x[rows], p[rows]), labels[rows])


@pytest.mark.parametrize("view", VIEWS)
def test_fresh_rows_are_not_taken_for_training_rows(view):
    for seed in range(5):
        known = remember(draw(view, slice(1000), seed)).recognise(
            draw(view, slice(1000, 3000), seed)
        )
        assert (known.trained.sum(), known.related.sum(), known.confused) == (0, 0, False)


@pytest.mark.parametrize("view", list(VIEWS)[:-1])
def test_training_rows_are_picked_out_of_a_longer_table(view):
    known = remember(draw(view, slice(1000))).recognise(draw(view, slice(2000)))
    assert (known.trained.sum(), known.confused) == (1000, False)
    assert known.trained[:1000].mean() > 0.99


def test_rows_that_only_their_labels_would_tell_apart_are_not_guessed_at():
    assert (
        remember(draw("few values", slice(1000)))
        .recognise(draw("few values", slice(2000)))
        .confused
    )


@pytest.mark.parametrize("view", VIEWS)
def test_the_training_table_twice_holds_nothing_new(view):
    known = remember(draw(view, slice(1000))).recognise(draw(view, np.arange(2000) % 1000))
    assert known.confused or known.related.all()


def test_no_training_row_passes_for_fresh_once_it_is_rounded():
    for seed in range(30):
        _, p, labels = blind_spot(600, seed=seed)
        known = remember(labelled(None, p, labels)).recognise(labelled(None, p.round(4), labels))
        assert known.confused or known.trained.all()


def test_a_stratified_split_of_bare_classes_is_fresh():
    def rows(seed):
        rng, labels = np.random.default_rng(seed), np.arange(3000) % 100
        predicted = np.where(rng.random(3000) < 0.97, labels, (labels + 1) % 100)
        return labelled_rows(from_arrays(None, predicted, labels, num_classes=100), None)

    for seed in range(1, 10):
        known = remember(rows(0)).recognise(rows(seed))
        assert not (known.confused or known.trained.any())


def test_near_copies_of_training_rows_are_related():
    x, p, labels = blind_spot(1000, features=100)
    known = remember(labelled(x[:500], p[:500], labels[:500])).recognise(
        labelled(jitter(x, 0.98), p, labels)
    )
    np.testing.assert_array_equal(known.related, np.arange(1000) < 500)


def test_a_canned_input_keeps_its_fresh_occurrences():
    canned = np.where(np.arange(3000) % 10, np.arange(3000), 0)
    memory = remember(draw("embeddings", canned[:1000]))
    fresh = memory.recognise(draw("embeddings", canned[1000:]))
    assert (fresh.trained.sum(), fresh.related.sum()) == (0, 200)
    whole = memory.recognise(draw("embeddings", canned))
    assert (whole.trained.sum(), whole.related.sum()) == (1000, 1200)


def test_ids_and_groups_are_remembered():
    p, labels = np.zeros(6, int), np.zeros(6, int)
    memory = remember(labelled(None, p[:2], labels[:2], ids=["a", "b"], groups=["x", ""]))
    known = memory.recognise(labelled(None, p, labels, ids=list("abcdef"), groups=[*"xyxyz", ""]))
    assert known.trained.tolist() == [1, 1, 0, 0, 0, 0]
    assert known.related.tolist() == [1, 1, 1, 0, 0, 0]
