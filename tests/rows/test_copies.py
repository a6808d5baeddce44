import numpy as np
import pytest

from dirwrap.rows.batch import from_arrays, hash_names
from dirwrap.rows.labelled import labelled_rows
from tests.problems import blind_spot, jitter


def originals(x, p, labels, **names):
    return labelled_rows(
        from_arrays(x, p, labels, num_classes=None, **names), None
    ).copies.originals


def twice(*arrays):
    return [None if one is None else np.concatenate([one, one]) for one in arrays]


@pytest.mark.parametrize("features", [0, 1, 2, 8, 100])
def test_a_doubled_table_is_found_whatever_its_features(features):
    x, p, labels = blind_spot(400, features=100)
    rows = x[:, :features], p, labels
    np.testing.assert_array_equal(originals(*rows), np.arange(400))
    np.testing.assert_array_equal(originals(*twice(*rows)), np.tile(np.arange(400), 2))


@pytest.mark.parametrize(("rows", "times"), [(400, 2), (100, 10), (15_000, 2)])
def test_near_copies_are_found_among_few_rows_and_many(rows, times):
    x, p, labels = blind_spot(rows, features=100)
    near = [jitter(x, 0.98, seed) for seed in range(times - 1)]
    found = originals(np.vstack([x, *near]), np.tile(p, (times, 1)), np.tile(labels, times))
    assert np.mean(found == np.tile(np.arange(rows), times)) > 0.999


def test_tight_clusters_are_not_copies():
    x, p, labels = blind_spot(3000, features=32)
    centres = 30 * np.random.default_rng(1).normal(size=(40, 32))
    assert len(set(originals(x + centres[np.arange(3000) % 40], p, labels))) == 3000


@pytest.mark.parametrize("sort", [False, True])
def test_rows_that_are_equal_by_chance_are_not_copies(sort):
    x, p, labels = blind_spot(2000, features=2)
    order = np.argsort(labels) if sort else np.arange(2000)
    for rows in (x.round(), p.round(1)), (x[:, :0], p.round(2)), (x[:, :0], p.argmax(axis=1)):
        hard = np.eye(3)[rows[1]] if rows[1].ndim == 1 else rows[1] / rows[1].sum(1, keepdims=True)
        assert len(set(originals(rows[0][order], hard[order], labels[order]))) == 2000


def test_an_id_says_what_cannot_be_seen():
    found = originals(None, np.eye(2)[[0] * 5], [0] * 5, ids=["007", "", 7.0, None, "b"])
    assert found.tolist() == [0, 1, 0, 3, 4]


def test_only_a_missing_name_has_no_hash():
    assert (hash_names(["", " ", None, np.nan, "None", "nan", 0]) > 0).tolist() == [0] * 4 + [1] * 3
