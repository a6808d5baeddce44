"""`assess_table` and `choose_rows` on tables as people have them."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import dirwrap
from dirwrap.rows.provenance import RESERVE_END
from dirwrap.workflows import hints

KEY = jax.random.key(0)


def pool(rows=3000, classes=3, level=2.0, seed=0):
    """A table with every label, whose confidence is calibrated."""
    generator = np.random.default_rng(seed)
    confidence = special.expit(level + 2 * generator.normal(size=rows))
    predicted = generator.integers(classes, size=rows)
    labels = (predicted + (generator.random(rows) > confidence)) % classes
    return pd.DataFrame({"prediction": predicted, "confidence": confidence, "label": labels})


def label_round(frame, truth, count, **options):
    choice = dirwrap.choose_rows(KEY, frame, count, **options)
    choice.frame.loc[choice.waiting, "label"] = truth[choice.waiting]
    return choice.frame


def accuracy(frame):
    return (frame.prediction == frame.label).mean()


def ends(estimate):
    return [estimate.low, estimate.high]


def test_fifty_labels_do_not_make_a_good_black_box_look_overconfident():
    truth = pool(5000, classes=10, level=5.0)
    truth["confidence"] = 1 - (1 - truth.confidence) * 2 / 3
    right = truth.prediction == truth.label
    bias = (truth.confidence - right).groupby(truth.prediction).mean().mean()

    def mean_bias(seed, method):
        seen = truth.assign(label=truth.label.sample(50, random_state=seed))
        found = dirwrap.assess_table(KEY, seen, method=method)
        return np.mean([one.bias.mean for one in found.classes])

    assert np.mean([mean_bias(seed, "auto") for seed in range(12)]) == pytest.approx(bias, abs=0.01)
    assert mean_bias(0, "poster") > 0.12


@pytest.mark.parametrize("column", ["emb_0", "text", "id", "group", None])
def test_a_doubled_table_is_assessed_as_the_plain_one(column):
    frame = pool(500).assign(half=np.arange(500) % 2, rival=np.arange(500) % 3)
    if column == "emb_0":
        noise = np.random.default_rng(0).normal(size=(500, 8))
        frame = frame.join(pd.DataFrame(noise).add_prefix("emb_"))
    elif column:
        frame[column] = [f"row {number}" for number in range(500)]
    if column:  # only that column tells the copies
        frame["confidence"] = frame.confidence.round(1)
    names = {column: column} if column in ("id", "group") else {}

    def intervals(rows):
        found = dirwrap.assess_table(KEY, dirwrap.Table(rows, **names), by="half", compare="rival")
        parts = found.accuracy, found.classes[0].recall, found.ece, found.comparison.difference
        return [np.ptp(ends(one)) for one in (*parts, found.groups.values[0].accuracy)]

    np.testing.assert_allclose(intervals(pd.concat([frame, frame])), intervals(frame), rtol=0.1)


@pytest.fixture(scope="module")
def surveyed():
    """A table with every label, and the same after two rounds for accuracy."""
    truth = pool().assign(half=np.arange(3000) % 2)
    frame = truth.drop(columns="label")
    for _ in range(2):
        frame = label_round(frame, truth.label, 200, target="accuracy")
    return truth, frame


def test_rows_for_accuracy_are_the_hard_ones_and_still_give_the_right_figures(surveyed):
    truth, frame = surveyed
    picked = frame.chosen_by != ""
    assert frame.chosen_by[picked].value_counts().to_dict() == {
        "accuracy_1": 200,
        "accuracy_2": 200,
    }
    assert accuracy(truth[picked]) < accuracy(truth) - 2 * np.sqrt(0.77 * 0.23 / 400)
    assert frame.dirwrap_order[picked].min() > RESERVE_END
    found = dirwrap.assess_table(KEY, frame, by="half")
    assert (found.labelled, found.notes) == (400, ())
    for estimate in found.accuracy, *(one.accuracy for one in found.groups.values):
        assert estimate.low < accuracy(truth) < estimate.high
    assert (
        found.ece.low
        < dirwrap.ece(truth.confidence, truth.prediction == truth.label)
        < found.ece.high
    )


def test_rows_for_accuracy_certify_nothing(surveyed):
    with pytest.raises(dirwrap.CertificationError, match="chosen actively"):
        dirwrap.fit_table(KEY, surveyed[1], max_risk=0.3)


def test_a_round_with_only_its_easy_rows_labelled_is_left_out(surveyed):
    truth, frame = surveyed
    waiting = dirwrap.choose_rows(KEY, frame, 200, target="accuracy").frame
    assert dirwrap.assess_table(KEY, waiting).accuracy == dirwrap.assess_table(KEY, frame).accuracy
    easy = (waiting.chosen_by != "") & (truth.prediction == truth.label)
    found = dirwrap.assess_table(KEY, waiting.assign(label=waiting.label.mask(easy, truth.label)))
    assert 400 <= found.labelled < 410
    assert "marked accuracy in chosen_by have no label" in found.notes[0]


@pytest.mark.parametrize("dropped", [[], ["dirwrap_order"]])
def test_the_rows_for_accuracy_alone_are_refused(surveyed, dropped):
    with pytest.raises(dirwrap.InputError, match="give the whole table"):
        dirwrap.assess_table(KEY, surveyed[1].query("chosen_by != ''").drop(columns=dropped))


def test_rounds_of_every_kind_add_up(surveyed):
    truth, frame = surveyed
    for options in {}, {"strategy": "uniform"}, {"target": "accuracy"}, {}:
        frame = label_round(frame, truth.label, 150, **options)
    found = dirwrap.assess_table(KEY, frame)
    assert found.labelled == 1000
    assert found.accuracy.low < accuracy(truth) < found.accuracy.high
    assert [note[:26] for note in found.notes] == ["300 labels are random only"]
    whole = dirwrap.assess_table(KEY, frame.assign(label=truth.label))
    assert (whole.labelled, whole.accuracy.mean) == (3000, pytest.approx(accuracy(truth)))


@pytest.mark.parametrize("options", [{}, {"target": "accuracy"}])
def test_labels_chosen_for_the_wrapper_bias_no_later_sample(options):
    """Here they hold every error outside the reserve, so the rest of that half has none."""
    truth = pool().drop(columns="confidence")
    frame = dirwrap.choose_rows(KEY, truth.drop(columns="label"), 1).frame
    taught = (truth.prediction != truth.label) & (frame.dirwrap_order > RESERVE_END)
    frame = frame.assign(label=truth.label.where(taught), chosen_by=np.where(taught, "wrapper", ""))
    with pytest.raises(dirwrap.InputError, match="No labelled row was chosen at random"):
        dirwrap.assess_table(KEY, frame)
    found = dirwrap.assess_table(KEY, label_round(frame, truth.label, 300, **options))
    assert found.accuracy.low < accuracy(truth) < found.accuracy.high < 0.9
    assert "only teach the wrapper" in found.notes[-1]


def test_the_black_boxs_runners_up_say_where_its_mistakes_belong():
    """Each answer is wrong three times in ten, and the true class is then 0 or 19."""
    generator = np.random.default_rng(0)
    p = 0.7 * np.eye(20)[np.arange(4000) % 20]
    p[np.arange(4000), np.where(np.arange(4000) % 20 < 10, 19, 0)] += 0.3
    labels = generator.multinomial(1, p).argmax(axis=1)
    frame = (
        pd.DataFrame(p)
        .add_prefix("prob_")
        .assign(label=np.where(np.arange(4000) < 60, labels, None))
    )
    found = dirwrap.assess_table(KEY, frame)
    assert {found.baseline.name, found.most_missed} <= {"0", "19"}
    for one in found.classes[0], found.classes[19]:
        assert one.share.mean == pytest.approx(0.185, abs=0.05)
    assert found.classes[5].recall.mean > 0.9


def test_features_that_cannot_be_read_stop_an_assessment_only_if_they_were_named():
    frame = pool(100).assign(emb_0="not a number")
    assert "the features are not used" in dirwrap.assess_table(KEY, frame).notes[0]
    with pytest.raises(dirwrap.InputError, match="absent"):
        dirwrap.assess_table(KEY, dirwrap.Table(frame, features=["absent"]))


def test_only_auto_and_uniform_pick_rows_for_accuracy():
    with pytest.raises(dirwrap.InputError, match="use auto or uniform"):
        dirwrap.choose_rows(
            KEY, pool(9).drop(columns="label"), target="accuracy", strategy="thompson"
        )


@pytest.fixture(scope="module")
def blind():
    """A table with every label. Only its features show where the black box errs."""
    generator = np.random.default_rng(0)
    x, predicted = generator.normal(size=(1500, 8)), generator.integers(2, size=1500)
    labels = np.where(x[:, 0] + 0.2 * generator.normal(size=1500) > 0, 1, 0)
    predicted = np.where(generator.random(1500) < 0.4, labels, predicted)
    return pd.DataFrame(x).add_prefix("emb_").assign(prediction=predicted, label=labels)


def test_features_are_worth_as_many_labels_again_and_leak_none(blind):
    noise = np.random.default_rng(1).normal(size=(1500, 8))
    widths, hits = [], []
    for seed in range(12):
        seen = blind.assign(label=blind.label.sample(150, random_state=seed))
        plain = seen[["prediction", "label"]]
        found = [
            dirwrap.assess_table(KEY, table)
            for table in (plain, seen, dirwrap.Table(plain, embeddings=noise))
        ]
        assert [one.used_features for one in found] == [False, True, True]
        widths.append([np.ptp(ends(one.accuracy)) for one in found])
        hits += [one.accuracy.low < accuracy(blind) < one.accuracy.high for one in found[1:]]
    without, useful, useless = np.mean(widths, axis=0)
    assert useful < without / np.sqrt(2)
    assert useless == pytest.approx(without, rel=0.05)
    assert np.sum(hits) >= 21


def test_a_sample_of_the_unlabelled_rows_stands_for_them_all(blind, monkeypatch):
    monkeypatch.setattr(hints, "_MOST_UNLABELLED", 400)
    seen = blind.assign(label=blind.label.sample(150, random_state=0))
    found = dirwrap.assess_table(KEY, seen)
    assert found.used_features
    assert found.accuracy.low < accuracy(blind) < found.accuracy.high
    share, recall, precision = (
        getattr(found.classes[1], one).mean for one in ("share", "recall", "precision")
    )
    assert share * recall / precision == pytest.approx(blind.prediction.mean(), abs=0.005)


def test_rows_for_the_wrapper_train_it_and_leave_the_reserve_to_certify(blind):
    frame = blind.drop(columns="label")
    for _ in range(2):
        frame = label_round(frame, blind.label, 40, target="wrapper")
    taught = frame.chosen_by == "wrapper"
    assert taught.sum() == 80
    assert frame.dirwrap_order[taught].min() > RESERVE_END
    with pytest.raises(dirwrap.CertificationError, match="chosen actively"):
        dirwrap.fit_table(KEY, frame, max_risk=0.1)
    fitted = dirwrap.fit_table(KEY, frame)
    frame = label_round(frame, blind.label, 300, strategy="uniform")
    found = dirwrap.certify_table(fitted.wrapper, frame, max_risk=0.1)
    assert (fitted.rows, found.certified, found.rows) == (80, True, 300)


def test_rows_for_the_wrapper_need_features():
    with pytest.raises(dirwrap.InputError, match="no features or text"):
        dirwrap.choose_rows(KEY, pool(50).drop(columns="label"), target="wrapper")
