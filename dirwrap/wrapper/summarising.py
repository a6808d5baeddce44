"""Give a wrapper the `Reference` of a table."""

import dataclasses

import numpy as np
import scipy
from scipy import special

from dirwrap.rows.batch import Batch, take
from dirwrap.rows.class_map import map_output
from dirwrap.rows.copies import find_copies, first_equal, hash_rows, linked
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.sizes import effective_size
from dirwrap.wrapper.gauges import fit_gauges, rescaled, whitening
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.reference import (
    Moments,
    Reference,
    by_aspect,
    chance_of,
    noise_of_mean,
    trusting,
)
from dirwrap.wrapper.scoring import inputs_for, score_inputs

REFERENCE_ROWS = 4096  # their noise is then a small part of a change that matters
FEWEST_ROWS = 40
_MOST_PROBABILITIES = 2**23
_MOST_EQUAL_ROWS = 4


def with_reference(
    wrapper: Wrapper, table: Batch, labelled: Labelled, *, trust: float = 1.0
) -> Wrapper:
    """The wrapper with a summary of `table`, or with none if the rows are too few for one.

    Args:
        wrapper: It scores some of the rows.
        table: All the rows of a table, or a random sample of them. Their labels are not read.
        labelled: The table's labelled rows, from which the black box's accuracy is taken.
        trust: From `measure_trust`.
    """
    reference = _summarise(wrapper, table, labelled, trust)
    return wrapper.replace(record=dataclasses.replace(wrapper.record, reference=reference))


def draw_rows(size: int, most: int, num_classes: int) -> np.ndarray:
    """A mask of at `most` random rows, or fewer if their probabilities would fill the memory."""
    most = min(most, _MOST_PROBABILITIES // num_classes)
    return np.random.default_rng(0).permutation(size) < most


def find_units(batch: Batch, class_map: np.ndarray | None) -> np.ndarray:
    """Find the copies among rows that may lack labels, and give their `independent_units`."""
    output = map_output(batch.output, class_map)
    copies = find_copies(batch._replace(labels=np.full_like(batch.labels, -1)), output)
    # With few features and no labels, equal rows may be copies or a coincidence. A small set is
    # treated as copies, which at worst costs some power. A large set is just a common value.
    values = np.column_stack([batch.features, output.predicted, output.confidence_or_one()])
    equal = _without_large_sets(first_equal(hash_rows(values)), _MOST_EQUAL_ROWS)
    return independent_units(linked(copies.originals, equal), batch.groups)


def independent_units(originals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the rows so that those of one group, or one set of copies, share a number.

    A very large set of copies is a standard input that keeps recurring, and not a slip in an
    export. Each of its occurrences therefore counts as independent.
    """
    copies = _without_large_sets(originals, np.sqrt(len(originals)))
    return np.where(groups > 0, first_equal(groups), copies)


def measure_trust(chances: np.ndarray, correct: np.ndarray) -> float:
    """The factor on the odds of `chances` that makes their sum match the number of `correct` rows.

    It is shrunk towards 1 as James and Stein do, so that noise alone seldom moves it.
    """
    logits = special.logit(np.clip(chances.astype(float), 1e-6, 1 - 1e-6))
    gap, variance = np.sum(correct - chances), np.sum(chances * (1 - chances)) + 1
    if gap**2 <= variance:
        return 1.0
    target = special.expit(logits).sum() + gap - variance / gap
    target = np.clip(target, 0.25, len(logits) - 0.25)
    return float(
        np.exp(scipy.optimize.brentq(lambda s: special.expit(logits + s).sum() - target, -40, 40))
    )


def _summarise(
    wrapper: Wrapper, table: Batch, labelled: Labelled, trust: float
) -> Reference | None:
    batch = take(table, draw_rows(table.size, REFERENCE_ROWS, wrapper.num_classes))
    if batch.size < FEWEST_ROWS:
        return None
    units, rng = find_units(batch, wrapper.class_map), np.random.default_rng(0)
    distinct = rng.permutation(np.unique(units))
    if len(distinct) < FEWEST_ROWS // 4:
        return None
    # Gauges overfit the rows that they are chosen on, so their averages come from the other half.
    measuring = np.isin(units, distinct[::2])
    choosing = rng.permutation(np.flatnonzero(~measuring))
    inputs = inputs_for(wrapper, batch)
    rows = inputs.features, inputs.p, inputs.predicted
    gauges = fit_gauges(*take(rows, choosing))
    gauges = rescaled(gauges, gauges.read(*take(rows, measuring)))
    readings = gauges.read(*rows)
    correlation = np.mean((readings.expected * readings.given)[measuring], axis=0)

    def moments(values: np.ndarray, among: np.ndarray) -> Moments:
        mean, matrix = values[among].mean(axis=0, dtype=float), whitening(values[choosing])
        noise = noise_of_mean((values[among] - mean) @ matrix, units[among])
        return Moments(mean, matrix, noise, effective_size(units[among]))

    # The outputs' gauges are hardly fitted at all, so every row counts for them.
    counted = measuring, np.ones(batch.size, bool), measuring
    of_inputs, of_outputs, of_link = map(moments, by_aspect(readings, correlation), counted)
    q = trusting(np.asarray(score_inputs(wrapper.model, inputs).mean), inputs.predicted, trust)
    accuracy = (chances := chance_of(q, inputs.predicted)).mean()
    whitened = (readings.outputs - of_outputs.mean) @ of_outputs.whitening
    slopes = of_outputs.whitening @ np.linalg.solve(
        whitened.T @ whitened + np.eye(whitened.shape[1]), whitened.T @ chances
    )
    if labelled.random.sum() >= FEWEST_ROWS:
        accuracy = np.mean((labelled.output.predicted == labelled.batch.labels)[labelled.random])
    return Reference(
        gauges,
        correlation,
        of_inputs,
        of_outputs,
        of_link,
        class_shares=q.mean(axis=0, dtype=float),
        trust=trust,
        accuracy=float(accuracy),
        slopes=slopes,
        rows=batch.size,
    )


def _without_large_sets(firsts: np.ndarray, most: float) -> np.ndarray:
    return np.where(np.bincount(firsts)[firsts] > most, np.arange(len(firsts)), firsts)
