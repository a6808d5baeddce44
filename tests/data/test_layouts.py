"""One black box's output in many layouts. Each is read as it is, or by following the message."""

import json
import math
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import special

import dirwrap
from dirwrap.cli import arguments
from dirwrap.cli.parser import build_parser
from dirwrap.data.table import open_table

ROWS = 200
RNG = np.random.default_rng(0)
NAMES = np.array(["cloud", "desert", "water"])
P = special.softmax(2 * RNG.normal(size=(ROWS, 3)), axis=1).round(6)
TOP, RANKS = P.argmax(axis=1), np.argsort(-P, axis=1)
LABELS = np.where(RNG.random(ROWS) < 0.8, TOP, RNG.integers(3, size=ROWS))
CHANCE = RNG.random(ROWS).round(4)
TRUTH = (RNG.random(ROWS) < CHANCE).astype(int)
NO_YES = np.array(["no", "yes"])


def read(tmp_path, columns, options="", suffix=".csv"):
    """The table as a command sees it, after adding whatever options its messages advise."""
    path, frame = tmp_path / f"table{suffix}", pd.DataFrame(columns)
    if suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, frame.astype(object).to_dict("records"))))
    else:
        getattr(frame, f"to_{suffix[1:]}")(path, index=False)
    for _ in range(3):
        words = ["assess", str(path), *shlex.split(options)]
        try:
            reader = open_table(arguments.table(build_parser().parse_args(words)))
            outline, message = reader.outline(), " ".join(reader.notes)
        except dirwrap.InputError as error:
            if not re.search(r"(need|use|add) --", message := str(error)):
                raise
        if not message:
            names = np.array([*reader.schema.classes, ""])
            return names[outline.output.predicted], outline.output.confidence, names[outline.labels]
        options += " " + re.search(r".*(?:need|use|add|try) (--.*?)\.?$", message)[1]
    pytest.fail(f"The advice leads nowhere: {message}")


def ranked(count, name="label", number="score", of=float):
    return [
        [{name: str(NAMES[c]), number: of(p[c])} for c in order[:count]]
        for p, order in zip(P, RANKS, strict=True)
    ]


def chat(entries):
    token = entries[0] | {"top_logprobs": [one | {"bytes": [1, 2]} for one in entries]}
    choice = {
        "message": {"content": f"{token['token'].title()}."},
        "logprobs": {"content": [token]},
    }
    return {"status_code": 200, "body": {"choices": [choice]}}


def by_class(template, values=P, names=NAMES):
    return {template.format(name): column for name, column in zip(names, values.T, strict=True)}


CHOICE = "response.body.choices[0]"
CHATS = {"response": [chat(one) for one in ranked(2, "token", "logprob", math.log)]}
TOP_TWO = np.where(P.min(axis=1, keepdims=True) < P, P, np.nan)
ANSWER = {"prediction": NAMES[TOP]}
THREE_CLASSES = {
    "log-probability": (ANSWER | {"logprob": np.log(P.max(axis=1))}, "", ".csv"),
    "named as a confidence": (ANSWER | {"lp": np.log(P.max(axis=1))}, "--confidence lp", ".csv"),
    "other names": ({"model_answer": NAMES[TOP], "score": P.max(axis=1)}, "", ".csv"),
    "bare columns": (by_class("{}"), "", ".csv"),
    "columns in brackets": (by_class("P({})") | ANSWER, "", ".csv"),
    "columns of log-probabilities": (by_class("prob_{}", np.log(P)), "", ".csv"),
    "columns of logits": (by_class("prob_{}", np.log(P) + 1), "", ".csv"),
    "columns of percentages": (by_class("prob_{}", 100 * P), "", ".csv"),
    "top two, others empty": (by_class("prob_{}", TOP_TWO), "", ".csv"),
    "top two, others zero": (by_class("prob_{}", np.nan_to_num(TOP_TWO)), "", ".csv"),
    "list in another order": (ANSWER | {"probability": list(P[:, ::-1])}, "", ".parquet"),
    "list as text": (
        {"p": list(map(json.dumps, P.tolist()))},
        "--confidence p --classes cloud,desert,water",
        ".csv",
    ),
    "top three": ({"prediction": ranked(3)}, "", ".jsonl"),
    "top three with numbers as text": ({"prediction": ranked(3, of=str)}, "", ".jsonl"),
    "top one": ({"prediction": [one[0] for one in ranked(1)]}, "", ".jsonl"),
    "top two through pandas": ({"output": ranked(2)}, "", ".csv"),
    "top two by expressions": (
        {"out": ranked(2)},
        "--prediction out[*].label --confidence out[*].score",
        ".parquet",
    ),
    "an object by class": ({"out": [dict(zip(NAMES, p, strict=True)) for p in P]}, "", ".jsonl"),
    "chat": (CHATS, "", ".jsonl"),
    "chat with its top tokens": (
        CHATS,
        f"--prediction {CHOICE}.message.content --log-probs "
        f"--confidence {CHOICE}.logprobs.content[0].top_logprobs",
        ".jsonl",
    ),
}


@pytest.mark.parametrize(
    ("columns", "options", "suffix"), THREE_CLASSES.values(), ids=THREE_CLASSES
)
def test_three_classes(tmp_path, columns, options, suffix):
    answers, confidence, labels = read(
        tmp_path, columns | {"label": NAMES[LABELS]}, options, suffix
    )
    np.testing.assert_array_equal([answers, labels], [NAMES[TOP], NAMES[LABELS]])
    # Probabilities that miss a sum of 1 by under 0.02 are taken for rounded ones.
    np.testing.assert_allclose(confidence, P.max(axis=1), rtol=0.021)
    assert np.median(np.abs(confidence - P.max(axis=1))) < 1e-5


def two_classes(cutoff):
    cut, both = (cutoff <= CHANCE).astype(int), np.column_stack([1 - CHANCE, CHANCE])
    told = f"--cutoff {cutoff} --probability score"
    return {
        "one score": ({"id": range(ROWS), "label": TRUTH, "score": CHANCE}, told * (cutoff != 0.5)),
        "a logit": ({"label": TRUTH, "score": special.logit(CHANCE)}, f"{told} --logits"),
        "scikit-learn": ({"y_true": TRUTH, "y_pred": cut, "y_prob": CHANCE}, ""),
        "as a confidence": ({"label": TRUTH, "prediction": cut, "confidence": CHANCE}, ""),
        "of the first class": ({"label": TRUTH, "prediction": cut, "score": 1 - CHANCE}, ""),
        "columns": ({"label": TRUTH, "prediction": cut} | by_class("prob_{}", both, "01"), ""),
        "H2O": ({"predict": cut, "label": TRUTH} | by_class("p{}", both, "01"), ""),
        "H2O by prefix": (
            {"predict": cut, "price": 3, "label": TRUTH} | by_class("p{}", both, "01"),
            "--prob-prefix p",
        ),
        "bare": (
            by_class("{}", both, NO_YES) | {"predictions": NO_YES[cut], "truth": NO_YES[TRUTH]},
            "",
        ),
    }


@pytest.mark.parametrize("cutoff", [0.5, 0.3])
@pytest.mark.parametrize("layout", two_classes(0.5))
def test_two_classes_at_any_cutoff(tmp_path, layout, cutoff):
    answers, confidence, labels = read(tmp_path, *two_classes(cutoff)[layout])
    np.testing.assert_array_equal(
        np.isin([answers, labels], ["1", "yes"]), [cutoff <= CHANCE, TRUTH]
    )
    np.testing.assert_allclose(
        confidence, np.where(cutoff <= CHANCE, CHANCE, 1 - CHANCE), atol=1e-6
    )


def test_numbered_columns_beside_named_answers(tmp_path):
    columns = by_class("prob_{}", P[:, ::-1], range(3)) | ANSWER | {"label": NAMES[LABELS]}
    with pytest.raises(dirwrap.InputError, match="--class-map"):
        read(tmp_path, columns)
    (tmp_path / "map.csv").write_text("prediction,label\n0,water\n1,desert\n2,cloud\n")
    answers, confidence, _ = read(tmp_path, columns, f"--class-map {tmp_path / 'map.csv'}")
    np.testing.assert_array_equal(answers, NAMES[TOP])
    np.testing.assert_allclose(confidence, P.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("options", ["", "--votes"])
@pytest.mark.parametrize("form", ["columns", "list"])
def test_votes(tmp_path, form, options):
    counts = RNG.multinomial(4, P / P.sum(axis=1, keepdims=True)) + 5 * np.eye(3, dtype=int)[TOP]
    votes = [np.repeat(NAMES, row).tolist() for row in counts]
    columns = by_class("prob_{}", counts) if form == "columns" else {"prediction": votes}
    answers, confidence, _ = read(tmp_path, columns | {"label": NAMES[LABELS]}, options, ".jsonl")
    np.testing.assert_array_equal(answers, NAMES[TOP])
    np.testing.assert_allclose(confidence, counts.max(axis=1) / 9, atol=1e-6)


def test_partial_evidence_keeps_its_answer_on_top():
    tokens = [[["The", 0.5], [" cat", 0.1], ["Cat", 0.1], ["dog", 0.05]], [["The", 0.9]], None]
    frame = pd.DataFrame({"prediction": tokens})
    rows = dirwrap.read_table(dirwrap.Table(frame, classes=["cat", "dog", "fox"]))
    assert rows.answers.tolist() == [0, -1, -1]
    # The fox has at most the smallest listed probability, and all share the other 0.7.
    np.testing.assert_allclose(
        rows.predictions[0], np.array([0.2, 0.05, 0.05]) + 0.7 / 3, rtol=1e-6
    )
    np.testing.assert_allclose(rows.predictions[1:], 1 / 3)


def test_top_classes_may_be_numbers():
    entries = [[{"label": 2, "score": 0.7}, {"label": 0, "score": 0.2}]]
    rows = dirwrap.read_table(dirwrap.Table(pd.DataFrame({"prediction": entries}), classes="012"))
    np.testing.assert_allclose(rows.predictions, [[0.2, 0.1, 0.7]], rtol=1e-6)


def test_a_probability_may_overshoot_by_rounding(tmp_path):
    columns = {"prediction": ["a", "b"], "confidence": [1.0002, 0.7], "label": "a"}
    assert read(tmp_path, columns)[1].tolist() == [1, 0.7]


def test_one_hot_labels_are_not_taken_for_probabilities(tmp_path):
    columns = by_class("{}", np.eye(3, dtype=int)[LABELS]) | ANSWER | {"label": NAMES[LABELS]}
    assert read(tmp_path, columns)[1] is None


@pytest.mark.parametrize("word", ["NA", "-1", "?"])
def test_a_label_that_may_mean_unknown(tmp_path, word):
    labels = np.where(np.arange(ROWS) % 2, NAMES[LABELS], word)
    np.testing.assert_array_equal(
        read(tmp_path, ANSWER | {"label": labels})[2] == "", labels == word
    )
    listed = read(tmp_path, ANSWER | {"label": labels}, f"--classes={word},cloud,desert,water")
    np.testing.assert_array_equal(listed[2], labels)


def test_stray_text_is_no_answer_but_a_rare_class_is_a_class(tmp_path):
    stray = {0: "", 1: "Parks and", 2: "Parks and", 3: "Sorry", 4: "NA", 5: "NA"}
    answers = [stray.get(row, "ice" if row < 9 else NAMES[TOP[row]]) for row in range(ROWS)]
    labels = np.where(np.arange(ROWS) < 9, "", NAMES[LABELS])
    columns = {"prediction": answers, "confidence": [None] + [0.9] * (ROWS - 1), "label": labels}
    assert read(tmp_path, columns | {"id": 1})[0].tolist() == [""] * 6 + answers[6:]


def test_few_labels_leave_every_answer_a_class(tmp_path):
    answers = [f"kind {row}" for row in range(ROWS)]
    assert (
        read(tmp_path, {"prediction": answers, "label": answers[:50] + [""] * 150})[0].tolist()
        == answers
    )


def test_a_file_with_hardly_an_answer_is_refused(tmp_path):
    answers = [NAMES[TOP[row]] if row < 20 else f"It is {row}" for row in range(ROWS)]
    with pytest.raises(dirwrap.InputError, match="180 of its 200 rows have no answer"):
        read(tmp_path, {"prediction": answers, "label": NAMES[LABELS]})


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (["Total", 150, ""], "holds no data"),
        (["prediction", "confidence", "label"], "repeated header"),
    ],
)
def test_a_row_that_is_no_call_does_not_pass_for_a_failed_one(tmp_path, last, message):
    frame = pd.DataFrame(
        ANSWER | {"confidence": P.max(axis=1), "label": NAMES[LABELS]}, dtype=object
    )
    frame.loc[ROWS] = last
    with pytest.raises(dirwrap.InputError, match=f"row 202, .*{message}"):
        read(tmp_path, frame)


def test_a_row_of_units_is_refused_but_a_failed_first_call_is_not(tmp_path):
    frame = pd.DataFrame(
        ANSWER | {"confidence": P.max(axis=1), "label": NAMES[LABELS]}, dtype=object
    )
    frame.loc[0] = ["", "error", "cloud"]
    assert read(tmp_path, frame)[0][0] == ""
    frame.loc[0] = ["", "%", ""]
    with pytest.raises(dirwrap.InputError, match="row 2, confidence is '%'; remove"):
        read(tmp_path, frame)


def test_free_text_that_repeats_is_no_class(tmp_path):
    answers = np.where(np.arange(ROWS) < 60, [f"word{row % 20}" for row in range(ROWS)], NAMES[TOP])
    assert set(read(tmp_path, {"prediction": answers, "label": NAMES[LABELS]})[0]) == {"", *NAMES}


def test_one_faulty_cell_does_not_hide_the_columns_of_probabilities(tmp_path):
    frame = pd.DataFrame(by_class("p_{}") | ANSWER | {"label": NAMES[LABELS]}, dtype=object)
    frame.loc[3, "p_cloud"] = "about 0.3"
    with pytest.raises(dirwrap.InputError, match="row 5, p_cloud is 'about"):
        read(tmp_path, frame)


def test_a_point_in_a_feature_is_unclear_beside_decimal_commas():
    frame = pd.DataFrame({"score": ["0,25", "0,75"], "label": [0, 1], "income": ["900", "1.500"]})
    with pytest.raises(dirwrap.InputError, match="group thousands"):
        dirwrap.read_table(dirwrap.Table(frame, probability="score", features=["income"]))


def test_a_probability_of_either_class_is_not_guessed(tmp_path):
    with pytest.raises(dirwrap.InputError, match="say which with --positive"):
        read(tmp_path, {"label": np.array(["cat", "dog"])[TRUTH], "score": CHANCE})


def test_the_recipes_in_the_manual(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/tables.md").read_text("utf-8")
    recipes = dict(re.findall(r"^\| (\S+) [^|]*\|[^|]*\| `(--.*)` \|$", page, re.M))
    for name in "scikit-learn", "H2O":
        answers, *_ = read(tmp_path, two_classes(0.3)[name][0], recipes[name])
        np.testing.assert_array_equal(answers == "1", CHANCE >= 0.3)
    for name, columns in ("Hugging", {"output": ranked(3)}), ("OpenAI-style", CHATS):
        found = read(tmp_path, columns | {"label": NAMES[LABELS]}, recipes[name], ".jsonl")
        np.testing.assert_array_equal(found[0], NAMES[TOP])
        assert np.median(np.abs(found[1] - P.max(axis=1))) < 1e-5
