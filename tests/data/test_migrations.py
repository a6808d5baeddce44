"""Older wrappers still know their training rows. tests/cli holds them to their scores."""

from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap
from tests.problems import blind_spot

SAVED = Path(__file__).with_name("format-2") / "blind_spot.dirwrap"
TRAIN, FRESH = blind_spot(120), blind_spot(500, seed=1)


@pytest.fixture(params=["as it was", "saved again"])
def wrapper(request, tmp_path):
    dirwrap.save(old := dirwrap.load(SAVED), tmp_path / "new")
    return old if request.param == "as it was" else dirwrap.load(tmp_path / "new")


def test_every_array_is_kept(wrapper):
    with np.load(SAVED) as old:
        chex.assert_trees_all_equal(
            (
                wrapper.record.memory.fingerprints,
                wrapper.label_counts,
                np.sort(wrapper.held_out.uncertainty),
            ),
            (old["seen"], old["label_counts"], np.sort(old["held_out/uncertainty"])),
        )


def test_a_wrapper_of_logits_still_reads_them():
    rows = pd.read_csv(SAVED.with_name("logits.csv"))
    scored = dirwrap.score_table(
        jax.random.key(0), dirwrap.load(SAVED.with_name("logits.dirwrap")), rows
    ).frame
    np.testing.assert_allclose(scored.uncertainty, rows.uncertainty, rtol=1e-3, atol=1e-5)


def test_training_rows_are_skipped(wrapper):
    mixed = map(np.concatenate, zip(TRAIN, FRESH, strict=True))
    certified, certificate = dirwrap.certify(wrapper, *mixed, max_risk=0.2)
    assert certificate == dirwrap.certify(wrapper, *FRESH, max_risk=0.2)[1]
    assert certified.promise.rows == 500


@pytest.mark.parametrize("decimals", [9, 4])
def test_the_training_table_is_refused(wrapper, decimals):
    x, p, labels = TRAIN
    with pytest.raises(dirwrap.CertificationError, match="fresh rows"):
        dirwrap.certify(wrapper, x, p.round(decimals), labels, max_risk=0.3)
