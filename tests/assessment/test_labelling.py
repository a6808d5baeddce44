import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dirwrap
from dirwrap.assessment.simulation import Simulation
from experiments import labelling
from tests.compiling import quick_compiling

pytestmark = pytest.mark.optimised

# One size for all simulations, so that each strategy compiles once.
SIZE = {"budget": 1200, "num_runs": 50}


def simulate(pools, **options):
    """Fifty runs on each of the pools, joined into one result."""
    keys = jax.random.split(jax.random.key(0), len(pools))
    parts = [
        dirwrap.simulate_labelling(key, *pool, **SIZE, **options)
        for key, pool in zip(keys, pools, strict=True)
    ]
    guesses, asked, success = zip(*parts, strict=True)
    return Simulation(np.concatenate(guesses), np.concatenate(asked), np.mean(success, axis=0))


def labels_needed(simulation):
    """This is set by the unluckiest twentieth of the runs, so it takes many runs to measure."""
    assert simulation.success[-1] >= 0.95
    return np.flatnonzero(simulation.success < 0.95)[-1] + 2


@pytest.fixture(scope="module")
def thompson(pool):
    return simulate([pool] * 60, strategy="thompson")


def test_auto_saves_labels_when_confidence_is_informative(pool, thompson):
    auto = simulate([pool] * 4)
    np.testing.assert_allclose(auto.success, np.mean(auto.guesses[..., 0] == 7, axis=0))
    assert labels_needed(auto) <= 0.5 * labels_needed(thompson)


@pytest.mark.parametrize("kind", ["constant", "shuffled", "highest for the worst"])
def test_auto_survives_misleading_confidence(make_pool, accuracy, confidence, thompson, kind):
    # The ratios are about 1.15, 1.35 and 1. Shuffles differ widely, so that kind needs many.
    misleading = {
        "constant": np.full((20, 40), 0.9),
        "shuffled": np.random.default_rng(0).permuted(np.tile(confidence, (50, 1)), axis=1),
        "highest for the worst": [np.where(np.arange(40) == 7, 0.999, confidence)] * 20,
    }
    auto = simulate([make_pool(accuracy, one) for one in misleading[kind]])
    assert labels_needed(auto) <= 1.5 * labels_needed(thompson)


def test_thompson_matches_the_poster_written_plainly(pool, thompson):
    generator = np.random.default_rng(0)
    right = generator.permuted(np.tile((pool[0] == pool[2]).reshape(40, 100), (200, 1, 1)), axis=2)
    counts, runs = np.zeros((2, 200, 40), int), np.arange(200)
    for _ in range(400):
        draws = generator.beta(1 + counts[1], 1 + counts[0])
        chosen = np.where(counts.sum(axis=0) < 100, draws, 2).argmin(axis=1)
        outcome = right[runs, chosen, counts.sum(axis=0)[runs, chosen]]
        counts[outcome.astype(int), runs, chosen] += 1
    ours = np.sum(thompson.asked[:, :400] == 7, axis=1)
    assert stats.mannwhitneyu(ours, counts.sum(axis=0)[:, 7]).pvalue > 0.01


def test_a_run_sees_only_the_labels_that_it_asks_for(pool):
    predicted, confidence, labels = pool
    before = simulate([pool] * 4)
    spoilt = np.where(predicted == 20, 0, labels)
    after = simulate([(predicted, confidence, spoilt)] * 4)
    unseen = np.cumsum(before.asked == 20, axis=1) == 0
    assert unseen.sum() > 10 * len(unseen)
    np.testing.assert_array_equal(before.guesses[unseen], after.guesses[unseen])
    assert np.all(after.guesses[:, -1] == 20)


def test_the_experiment_writes_its_tables(tmp_path, folders):
    """It is in this file so that it shares the compiled simulations."""
    size = ["--runs", str(SIZE["num_runs"]), "--budget", str(SIZE["budget"])]
    for table in "least_accurate", "auto":
        labelling.main([*folders, "--only", table, *size])
    assert pd.read_csv(tmp_path / "least_accurate.csv")["class"][0] == 7
    (row,) = pd.read_csv(tmp_path / "auto.csv").itertuples()
    assert row.auto < row.thompson


@pytest.mark.parametrize(
    ("strategy", "target", "answer"),
    [("auto", "most_accurate", [0, 3]), ("thompson", "most_biased", [1, 3])],
)
@quick_compiling()
def test_the_top_two_of_an_exhausted_pool(key, make_pool, strategy, target, answer):
    predicted, confidence, labels = make_pool([0.9, 0.4, 0.2, 0.6], [0.8, 0.9, 0.2, 1.0], rows=10)
    options = {"strategy": strategy, "target": target, "top": 2}
    # Doubling leaves the odd classes never predicted.
    pool = 2 * predicted, confidence, 2 * labels
    runs = dirwrap.simulate_labelling(key, *pool, budget=40, num_runs=16, **options)
    np.testing.assert_array_equal(np.sort(runs.asked), np.tile(pool[0], (16, 1)))
    np.testing.assert_array_equal(np.sort(runs.guesses[:, -1]), 2 * np.tile(answer, (16, 1)))
    assert runs.success[-1] == 1


@pytest.mark.parametrize("strategy", ["auto", "thompson", "random", "uniform"])
def test_a_batch_is_distinct_unlabelled_rows(key, pool, strategy):
    predicted, confidence, labels = pool
    seen = np.where(np.random.default_rng(0).random(4000) < predicted / 30, -1, labels)
    seen[predicted > 15] = labels[predicted > 15]
    rows = dirwrap.next_to_label(key, predicted, confidence, seen, 1000, strategy=strategy)
    np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(seen < 0))


@pytest.mark.parametrize("strategy", ["random", "uniform"])
def test_random_is_even_over_classes_and_uniform_over_rows(key, strategy):
    predicted = np.repeat(np.arange(40), 1 + np.arange(40) % 2 * 9)
    arguments = predicted, None, np.full_like(predicted, -1), 1
    keys = jax.random.split(key, 500)
    rows = np.concatenate([dirwrap.next_to_label(k, *arguments, strategy=strategy) for k in keys])
    in_large_class = np.sum(predicted[rows] % 2)
    assert (
        stats.binomtest(in_large_class, 500, 0.5 if strategy == "random" else 10 / 11).pvalue > 0.01
    )
    assert len(set(rows)) > 150


def test_one_key_gives_new_classes_in_each_round(key, pool):
    seen = np.full_like(pool[2], -1)
    for _ in range(20):
        rows = dirwrap.next_to_label(key, *pool[:2], seen, 1, strategy="random")
        seen[rows] = pool[2][rows]
    assert len(set(pool[0][seen >= 0])) > 10


def test_labelling_by_hand_finds_the_answer_and_knows_it(key, pool):
    predicted, confidence, labels = pool
    seen = np.full_like(labels, -1)
    assert dirwrap.current_answer(key, predicted, confidence, seen).probability < 0.5
    for batch_key in jax.random.split(key, 16):
        rows = dirwrap.next_to_label(batch_key, predicted, confidence, seen, 50)
        seen[rows] = labels[rows]
    answer = dirwrap.current_answer(key, predicted, confidence, seen)
    assert (list(answer.classes), answer.probability > 0.9) == ([7], True)
    assert dirwrap.current_answer(key, *pool, target="most_accurate") == (39, 1)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1], {}, "Every row already has a label"),
        ([0, -1], {"strategy": "best"}, "use one of auto, thompson"),
        ([0, -1], {"target": "most_biased"}, "give confidence"),
        ([0, -1], {"top": 3}, "only 2 classes"),
        ([0, -1], {"count": 0}, "count is 0"),
    ],
)
def test_errors(key, labels, options, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.next_to_label(key, [0, 1], None, labels, **{"count": 1} | options)


@pytest.mark.parametrize(
    ("labels", "budget", "message"),
    [([0, -1], 1, "row 1.*every label"), ([0, 1], 3, "only 2 rows")],
)
def test_simulation_errors(key, labels, budget, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.simulate_labelling(key, [0, 1], None, labels, budget=budget, num_runs=1)
