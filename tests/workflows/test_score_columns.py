"""`score` replaces the columns of an earlier scoring, and never one of the user's own."""

import jax
import pandas as pd
import pytest

import dirwrap

KEY = jax.random.key(0)
LABELS = ["spam"] * 45 + ["ham"] * 30 + ["spam"] * 25
TABLE = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": LABELS})
EVIDENCE = ["mutual_information", "error_probability_low", "error_probability_high"]


@pytest.fixture(scope="module")
def score():
    wrapper = dirwrap.fit_table(KEY, TABLE, reject=0.5).wrapper
    return lambda frame, **options: dirwrap.score_table(KEY, wrapper, frame, **options)


@pytest.mark.parametrize("names", [["Mutual Information"], EVIDENCE[1:], EVIDENCE])
def test_the_users_evidence_columns_stay_and_the_wrappers_get_a_prefix(score, names):
    plain, found = score(TABLE).frame, score(TABLE.assign(**dict.fromkeys(names, "mine")))
    assert (found.frame[names] == "mine").all(axis=None)
    assert len(found.notes) == len(names)
    ours = found.frame.drop(columns=names).rename(columns=lambda one: one.removeprefix("dirwrap_"))
    pd.testing.assert_frame_equal(ours, plain)
    pd.testing.assert_frame_equal(score(found.frame).frame, found.frame)


def test_a_column_added_to_a_table_from_the_last_release_is_the_users(score):
    older = score(TABLE).frame.drop(columns=EVIDENCE)
    older.insert(older.columns.get_loc("beta"), "mutual_information", "mine")
    again = score(older).frame
    assert (again.mutual_information == "mine").all()
    assert "dirwrap_mutual_information" in again


@pytest.mark.parametrize("added_later", [False, True])
def test_the_users_own_prediction_sets_outlive_a_second_scoring(score, added_later):
    own = {"prediction_set": "mine", "set_size": 1}
    scored = score(TABLE).frame.assign(**own) if added_later else score(TABLE.assign(**own)).frame
    pd.testing.assert_frame_equal(score(scored).frame[list(own)], scored[list(own)])


def test_an_earlier_scorings_columns_go_even_if_none_replaces_them(score):
    priced = score(TABLE, review_cost=0.2).frame
    assert "expected_cost" in priced
    pd.testing.assert_frame_equal(score(priced).frame, score(TABLE).frame)
    fewer = priced.drop(columns="mutual_information")
    pd.testing.assert_frame_equal(score(fewer).frame, score(TABLE).frame)


def test_a_column_that_a_program_would_take_for_a_decision_is_refused(score):
    with pytest.raises(dirwrap.InputError, match="'Rejected' would be overwritten"):
        score(TABLE.assign(Rejected="by the bank"))
