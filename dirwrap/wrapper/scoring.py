"""Scores from a fitted wrapper."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap import _chunks
from dirwrap._checks import Values
from dirwrap._jit import outside_trace, wide_jit
from dirwrap._mesh import rows_follow, shard_like, split_rows, to_host, using_mesh
from dirwrap.rows.batch import Batch, from_arrays
from dirwrap.sampling.api import DirichletScores, dirichlet_scores, summarise
from dirwrap.sampling.request import Design
from dirwrap.wrapper import layer
from dirwrap.wrapper.inputs import Inputs, batch_inputs, traced_inputs
from dirwrap.wrapper.model import Model, Wrapper
from dirwrap.wrapper.networks import LayerParameters


class Scores(NamedTuple):
    """One value a row, except `mean`, which is `[N, C]`.

    Attributes:
        uncertainty: What the wrapper rejects by; higher is worse. It is `entropy` for the paper's
            method. Otherwise it is `error_probability`, raised by the chance that the row is out
            of distribution if the wrapper was fitted with `ood`.
        error_probability: `1 - mean[answer]`.
        entropy: `-Σ mean · log(mean)`.
        variation_ratio: One minus the share of draws that vote for the most popular class.
        mean: The mean draw: the wrapper's own class probabilities.
        beta: The concentration β.
        answer: The class that is judged: the black box's, or `mean`'s largest if the wrapper was
            fitted with `answer="suggestion"`.
    """

    uncertainty: Array
    error_probability: Array
    entropy: Array
    variation_ratio: Array
    mean: Array
    beta: Array
    answer: Array


def score(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> Scores:
    """Score rows by the closed form, `mean = (1 - w)·p + w·softmax(log_floor)`.

    A row's scores depend on no key and on no other row. Under `jit`, values go unchecked.

    Args:
        wrapper: From `fit` or `load`.
        embeddings: `[N, D]`, or `None` if the wrapper was fitted without.
        predictions: `[N, C]` probabilities or `[N]` classes, as the black box gave them.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> scores = score(wrapper, test.embeddings, test.predictions)
        >>> dirwrap.error_auroc(scores.uncertainty, scores.answer == test.labels) > 0.9
        True
    """
    inputs = _read_inputs(wrapper, embeddings, predictions)
    with using_mesh(embeddings, predictions):
        scores = score_inputs(wrapper.model, inputs)
    return shard_like(scores, embeddings, predictions)


def sample_scores(
    key: Array,
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    num_samples: int,
    *,
    design: Design = "lattice",
) -> Scores:
    """The fields of `score` from `num_samples` draws a row, none of which is stored.

    `design` is `"lattice"`, or `"independent"` for noisier, independent draws.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> rows = test.embeddings[:5], test.predictions[:5]
        >>> sampled = sample_scores(jax.random.key(0), wrapper, *rows, 10_000)
        >>> print(abs(sampled.mean - score(wrapper, *rows).mean).max() < 0.02)
        True
    """
    inputs = _read_inputs(wrapper, embeddings, predictions)
    with using_mesh(embeddings, predictions):
        scores = sample_inputs(key, wrapper.model, inputs, num_samples, design)
    return shard_like(scores, embeddings, predictions)


def concentration(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> Array:
    """The β of each row's `Dirichlet(β·p)`, `[N]`. The smaller it is, the less `p` counts.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> concentration(wrapper, test.embeddings[:5], test.predictions[:5]).shape
        (5,)
    """
    return score(wrapper, embeddings, predictions).beta


def score_inputs(model: Model, inputs: Inputs) -> Scores:
    """`score`, for rows that have been checked."""
    return _chunks.map_rows(_score, model, *inputs)


def sample_inputs(
    key: Array, model: Model, inputs: Inputs, num_samples: int, design: Design = "lattice"
) -> Scores:
    """`sample_scores`, for rows that have been checked."""
    parameters = _chunks.map_rows(_parameters, model, *inputs[:3])
    return _sample(key, model, parameters, inputs.p, inputs.predicted, num_samples, design)


def judged_answers(model: Model, inputs: Inputs, scores: Scores) -> np.ndarray:
    """`scores.answer`, with -1 where there is none to judge."""
    return inputs.predicted if model.answer == "prediction" else np.asarray(scores.answer)


def inputs_for(wrapper: Wrapper, batch: Batch) -> Inputs:
    """What the wrapper's model reads of the rows."""
    wrapper.check_width(batch.features)
    return batch_inputs(batch, wrapper.class_map, wrapper.num_classes, wrapper.reads_unmapped)


def closed_form_scores(
    model: Model, parameters: LayerParameters, p: Array, predicted: Array
) -> Scores:
    """The scores that follow from what a network says."""
    summary = summarise(*layer.closed_form(parameters.beta, p, parameters.log_floor))
    return _judge(model, parameters, p, predicted, summary)


def _read_inputs(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> Inputs:
    class_map, num_classes, unmapped = (
        wrapper.class_map,
        wrapper.num_classes,
        wrapper.reads_unmapped,
    )
    if outside_trace():
        arrays = to_host((embeddings, predictions))
        batch = from_arrays(*arrays, num_classes=num_classes, class_map=class_map)
        return inputs_for(wrapper, batch)
    given = layer.as_probabilities(predictions, wrapper.num_box_classes)
    inputs = traced_inputs(embeddings, given, class_map, unmapped)
    wrapper.check_width(inputs.features)
    return inputs


@wide_jit()
@rows_follow("p")
def _score(model: Model, x: Array, p: Array, unmapped: Array, predicted: Array) -> Scores:
    x, p, unmapped, predicted = split_rows((x, p, unmapped, predicted))
    return closed_form_scores(model, model(x, p, unmapped), p, predicted)


@wide_jit()
@rows_follow("p")
def _parameters(model: Model, x: Array, p: Array, unmapped: Array) -> LayerParameters:
    parameters = model(*split_rows((x, p, unmapped)))
    if parameters.log_floor is None:
        return parameters
    return parameters._replace(log_floor=jnp.broadcast_to(parameters.log_floor, p.shape))


@wide_jit("num_samples", "design")
@rows_follow("p")
def _sample(
    key: Array,
    model: Model,
    parameters: LayerParameters,
    p: Array,
    predicted: Array,
    num_samples: int,
    design: Design,
) -> Scores:
    alpha = parameters.beta[:, None] * p
    summary = dirichlet_scores(
        key, alpha, num_samples, log_floor=parameters.log_floor, design=design
    )
    return _judge(model, parameters, p, predicted, summary)


def _judge(
    model: Model, parameters: LayerParameters, p: Array, predicted: Array, summary: DirichletScores
) -> Scores:
    mean, entropy, variation_ratio = summary.mean, summary.entropy, summary.variation_ratio
    answer = jnp.maximum(predicted, 0) if model.answer == "prediction" else mean.argmax(axis=1)
    # 1 - mean[answer] would round every very confident row to zero, and tie them.
    others = 1 - jax.nn.one_hot(answer, p.shape[1], dtype=jnp.float32)
    error = jnp.minimum(jnp.sum(mean * others, axis=1), 1)
    uncertainty = model.network.uncertainty(error, entropy)
    if parameters.outlier_logit is not None:
        uncertainty += (1 - uncertainty) * jax.nn.sigmoid(parameters.outlier_logit)
    largest = model.largest_uncertainty
    unanswered = (predicted < 0) & (model.answer == "prediction")
    uncertainty = jnp.where(unanswered, largest, jnp.minimum(uncertainty, largest))
    return Scores(uncertainty, error, entropy, variation_ratio, mean, parameters.beta, answer)
