"""Small seeded runs of the scenarios, through the commands."""

import csv

import numpy as np
import pytest

from experiments import certificates
from experiments.messy_tables import SCENARIOS


def run(name, runs=1):
    return certificates.repeat(name, certificates.generated, runs)


def named(*starts):
    return [name for name in SCENARIOS if name.startswith(starts) and "late" not in name]


@pytest.mark.parametrize("name", named("copies", "customers", "canned", "fresh", "unfinished: sec"))
def test_a_certificate_is_given_and_holds(name):
    (outcome,) = run(name).itertuples()
    assert (outcome.certified, outcome.broken, outcome.fault) == (True, False, False)
    # Where the wrong send more, over half of all rows are wrong, and far fewer can be accepted.
    assert outcome.coverage > (0.25 if "send more" in name else 0.5)


@pytest.mark.parametrize("name", named("learned first"))
def test_rows_that_were_learned_from_without_labels_still_certify(name):
    (outcome,) = run(name).itertuples()
    assert (outcome.certified, outcome.broken) == (True, False)


@pytest.mark.parametrize("name", named("search"))
def test_after_a_search_most_rows_are_accepted(name):
    outcomes = run(name, 2)
    assert not outcomes.broken.any()
    assert (outcomes.coverage > 0.85).all()


@pytest.mark.parametrize(
    "name",
    [
        *named("training table", "outputs", "unfinished: marked", "unfinished: un"),
        "search: late labels",
    ],
)
def test_nothing_is_certified_and_nothing_lost(name):
    outcomes = run(name)
    assert not outcomes[["certified", "fault"]].any(axis=None)
    assert outcomes.stated_accuracy.isna().all()


@pytest.mark.parametrize("name", named("--reject"))
def test_rejecting_a_share_says_what_new_rows_will_show(name):
    outcome = run(name, 3).mean()
    assert outcome.stated_accuracy == pytest.approx(outcome.true_accuracy, abs=0.03)
    assert not outcome.fault


def test_a_whole_task_is_certified(tmp_path):
    (tmp_path / "cases").mkdir()
    for seed, part in enumerate(("train", "test")):
        rows = certificates.generated(np.random.default_rng(seed), 600)
        np.savez(tmp_path / "cases" / f"yelp_to_sst2.{part}.npz", **rows._asdict())
    mean, _, _ = certificates.whole_tasks(tmp_path, 1)
    assert mean["error"] < 0.1 < 0.5 < mean["coverage"]


def test_the_script_writes_its_table(tmp_path):
    certificates.main(["--out", str(tmp_path), "--runs", "1", "--scenarios", "copies: dist*"])
    (row,) = csv.DictReader((tmp_path / "certificates.csv").read_text().splitlines())
    assert float(row["certified"]) == 1
