"""Small seeded runs of the promises on messy tables."""

import pytest

from experiments import guarantees


@pytest.fixture(autouse=True)
def _fewer_future_rows(monkeypatch):
    monkeypatch.setattr(guarantees, "FUTURE_ROWS", 60_000)


@pytest.mark.parametrize(
    "name",
    ["right answers three times", "a canned input", "customers, of whom the wrong send more"],
)
def test_promises_are_made_and_kept(name):
    runs = guarantees.certify_often(name, 4)
    assert runs.groupby("promise").certified.any().all()
    assert runs.broken.sum() <= 2  # of 20, each with a chance of at most 5%


def test_repeated_looks_find_a_broken_promise_and_not_a_kept_one():
    assert guarantees.watch_often("each with a near copy", 2, 1.0)["sequential"] == 0
    assert guarantees.watch_often("each with a near copy", 2, 2.0)["sequential"] == 1
