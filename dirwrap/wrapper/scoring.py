"""Scores from a fitted wrapper."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from dirwrap import _chunks
from dirwrap._checks import InputError, Values
from dirwrap._jit import jit_full_precision, outside_trace
from dirwrap._mesh import rows_follow, shard_like, split_rows, to_host, using_mesh
from dirwrap.rows.batch import Batch, from_arrays
from dirwrap.sampling.api import DirichletScores, dirichlet_scores
from dirwrap.sampling.request import Design
from dirwrap.wrapper.dirichlet import Layer
from dirwrap.wrapper.inputs import Inputs, batch_inputs, traced_inputs
from dirwrap.wrapper.layer import as_probabilities
from dirwrap.wrapper.model import Model, Wrapper


class Scores(NamedTuple):
    """What a wrapper says of each row. Every field is `[N]`, except `mean`, which is `[N, C]`.

    Attributes:
        uncertainty: What the wrapper rejects by; higher is worse. It is `entropy` for the paper's
            method. Otherwise it is `error_probability`, raised by the chance that the row is out
            of distribution if the wrapper was fitted with `ood`.
        error_probability: `1 - mean[answer]`.
        entropy: `-Σ mean · log(mean)`.
        variation_ratio: One minus the share of draws that vote for the most popular class.
        mean: The mean draw: the wrapper's own class probabilities.
        beta: The concentration β. For `"auto"` it is the evidence behind `mean`, counted in labels.
            It is low where labels are few, and for rows unlike those that the wrapper has seen.
        answer: The class that is judged: the black box's, or `mean`'s largest if the wrapper was
            fitted with `answer="suggestion"`.
        mutual_information: `entropy` less the mean entropy of the draws. For `"auto"` it is the
            part of the doubt that more labels would remove.
    """

    uncertainty: Array
    error_probability: Array
    entropy: Array
    variation_ratio: Array
    mean: Array
    beta: Array
    answer: Array
    mutual_information: Array


def score(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> Scores:
    """Score rows: how likely each answer is to be wrong, and the evidence behind that.

    The scores are computed in closed form, so they depend on no key and on no other row. The rows
    may have any batch axes, or none, as under `vmap`. Under a JAX transformation only their shapes
    are checked, and not their values.

    Args:
        wrapper: From `fit` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without any.
        predictions: `[N, C]` probabilities or `[N]` class numbers, as the black box gave them.

    Returns:
        `Scores`. Reject the rows with the highest `uncertainty`.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> scores = score(wrapper, test.embeddings, test.predictions)
        >>> dirwrap.error_auroc(scores.uncertainty, scores.answer == test.labels) > 0.9
        True
    """
    inputs, batch_shape = _read_inputs(wrapper, embeddings, predictions)
    with using_mesh(embeddings, predictions):
        scores = score_inputs(wrapper.model, inputs)
    return shard_like(_with_batch_shape(scores, batch_shape), embeddings, predictions)


def sample_scores(
    key: Array,
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    num_samples: int,
    *,
    design: Design = "lattice",
) -> Scores:
    """Score rows by Monte Carlo, from draws of each row's Dirichlet. No draw is stored.

    This is how the paper scores. The results approach those of `score`, which is faster.

    Args:
        key: A JAX random key.
        wrapper: From `fit` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without any.
        predictions: `[N, C]` probabilities or `[N]` class numbers, as the black box gave them.
        num_samples: How many draws to make for each row. It is static under `jit`.
        design: `"lattice"` spreads the draws evenly. `"independent"` draws are noisier.

    Returns:
        `Scores`, whose `mean`, entropies and votes are averages over the draws.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> rows = test.embeddings[:5], test.predictions[:5]
        >>> sampled = sample_scores(jax.random.key(0), wrapper, *rows, 10_000)
        >>> print(abs(sampled.mean - score(wrapper, *rows).mean).max() < 0.02)
        True
    """
    inputs, batch_shape = _read_inputs(wrapper, embeddings, predictions)
    with using_mesh(embeddings, predictions):
        scores = sample_inputs(key, wrapper.model, inputs, num_samples, design)
    return shard_like(_with_batch_shape(scores, batch_shape), embeddings, predictions)


def error_interval(scores: Scores, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
    """An interval for each row's error probability: how far more labels might move it.

    In a draw of `Dirichlet(β·q)`, the chance of an error follows `Beta(β·e, β·(1 - e))`, where `e`
    is the row's `error_probability`. The interval runs between that distribution's exact quantiles.
    They come from SciPy, so JAX cannot trace this function. Where `e` is so near 0 or 1 that it
    falls outside the quantiles, the interval is stretched to include it.

    Args:
        scores: From a wrapper of the method `"auto"`, whose β measures evidence.
        level: The share of the draws that the interval holds.

    Returns:
        The `[N]` lower ends, and the `[N]` upper ends.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> scores = score(dirwrap.fit(jax.random.key(1), *train), *test[:2])
        >>> low, high = error_interval(scores)
        >>> print(low.mean() < scores.error_probability.mean() < high.mean())
        True
    """
    if not 0 < level < 1:
        raise InputError(f"level is {level}; use a number between 0 and 1, such as 0.9.")
    beta, error = (np.asarray(x, float) for x in to_host((scores.beta, scores.error_probability)))
    wrong, right = (np.maximum(beta * share, 1e-30) for share in (error, 1 - error))
    low, high = (special.betaincinv(wrong, right, (1 + side * level) / 2) for side in (-1, 1))
    return np.minimum(low, error).astype(np.float32), np.maximum(high, error).astype(np.float32)


def concentration(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> Array:
    """The concentration β of each row's Dirichlet.

    For the method `"auto"`, β is the evidence behind the row's probabilities, counted in labels. It
    is low where labels are few, and for rows unlike those that the wrapper has seen. For `"paper"`,
    it is how far to trust the black box.

    Args:
        wrapper: From `fit` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without any.
        predictions: `[N, C]` probabilities or `[N]` class numbers, as the black box gave them.

    Returns:
        `[N]` positive numbers.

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
    layer = _chunks.map_rows(_layer, model, *inputs[:3])
    return _sample(key, model, layer, inputs.predicted, num_samples, design)


def judged_answers(model: Model, inputs: Inputs, scores: Scores) -> np.ndarray:
    """`scores.answer`, with -1 where there is none to judge."""
    return inputs.predicted if model.answer == "prediction" else np.asarray(scores.answer)


def inputs_for(wrapper: Wrapper, batch: Batch) -> Inputs:
    """What the wrapper's model reads of the rows."""
    wrapper.check_width(batch.features)
    return batch_inputs(batch, wrapper.class_map, wrapper.num_classes, wrapper.reads_unmapped)


def layer_scores(model: Model, layer: Layer, predicted: np.ndarray) -> Scores:
    """The scores of rows whose Dirichlets are already known, and held in NumPy arrays."""
    # Only the model's settings are read. Without its arrays, all models share one compilation.
    return _chunks.map_rows(_layer_scores, jax.tree.map(lambda _: None, model), layer, predicted)


def _read_inputs(
    wrapper: Wrapper, embeddings: Values | None, predictions: Values
) -> tuple[Inputs, tuple[int, ...] | None]:
    """The checked inputs as rows, and their original batch shape if it was not one axis."""
    embeddings, predictions, batch_shape = _as_rows(embeddings, predictions)
    class_map, unmapped = wrapper.class_map, wrapper.reads_unmapped
    if outside_trace():
        arrays = to_host((embeddings, predictions))
        batch = from_arrays(*arrays, num_classes=wrapper.num_classes, class_map=class_map)
        return inputs_for(wrapper, batch), batch_shape
    given = as_probabilities(predictions, wrapper.num_box_classes)
    inputs = traced_inputs(embeddings, given, class_map, unmapped)
    wrapper.check_width(inputs.features)
    return inputs, batch_shape


def _as_rows(embeddings: Any, predictions: Any) -> tuple[Any, Any, tuple[int, ...] | None]:
    """Flatten the batch axes of arrays. Anything else is left for the checks to judge."""
    given = [x for x in (embeddings, predictions) if x is not None]
    if not all(isinstance(x, np.ndarray | jax.Array) for x in given):
        return embeddings, predictions, None
    if embeddings is not None:
        batch_shape = embeddings.shape[:-1]
    elif predictions.ndim == 1 and outside_trace():
        batch_shape = predictions.shape
    else:
        probabilities = predictions.ndim == 2 and outside_trace()
        probabilities |= jnp.issubdtype(predictions.dtype, jnp.floating)
        batch_shape = predictions.shape[: predictions.ndim - probabilities]
    fits = predictions.shape[: len(batch_shape)] == batch_shape
    if len(batch_shape) == 1 or not fits or predictions.ndim > len(batch_shape) + 1:
        return embeddings, predictions, None
    size = math.prod(batch_shape)
    rows = jax.tree.map(
        lambda x: x.reshape(size, *x.shape[len(batch_shape) :]), (embeddings, predictions)
    )
    return *rows, batch_shape


def _with_batch_shape(scores: Scores, batch_shape: tuple[int, ...] | None) -> Scores:
    if batch_shape is None:
        return scores
    return jax.tree.map(lambda field: field.reshape((*batch_shape, *field.shape[1:])), scores)


@jit_full_precision()
@rows_follow("p")
def _score(model: Model, x: Array, p: Array, unmapped: Array, predicted: Array) -> Scores:
    x, p, unmapped, predicted = split_rows((x, p, unmapped, predicted))
    return _layer_scores(model, model(x, p, unmapped), predicted)


@jit_full_precision()
def _layer_scores(model: Model, layer: Layer, predicted: Array) -> Scores:
    return _judge(model, layer, predicted, model.summarise(layer))


@jit_full_precision()
@rows_follow("p")
def _layer(model: Model, x: Array, p: Array, unmapped: Array) -> Layer:
    layer = model(*split_rows((x, p, unmapped)))
    if layer.log_floor is None:
        return layer
    return layer._replace(log_floor=jnp.broadcast_to(layer.log_floor, p.shape))


@jit_full_precision("num_samples", "design")
@rows_follow("predicted")
def _sample(
    key: Array, model: Model, layer: Layer, predicted: Array, num_samples: int, design: Design
) -> Scores:
    alpha = layer.beta[:, None] * layer.centre
    drawn = dirichlet_scores(key, alpha, num_samples, log_floor=layer.log_floor, design=design)
    return _judge(model, layer, predicted, drawn)


def _judge(model: Model, layer: Layer, predicted: Array, summary: DirichletScores) -> Scores:
    mean, entropy, variation_ratio, _, information = summary
    answer = jnp.maximum(predicted, 0) if model.answer == "prediction" else mean.argmax(axis=1)
    # 1 - mean[answer] would round every very confident row to zero, and tie them.
    others = 1 - jax.nn.one_hot(answer, model.num_classes, dtype=jnp.float32)
    error = jnp.minimum(jnp.sum(mean * others, axis=1), 1)
    uncertainty = model.uncertainty(error, entropy)
    if layer.outlier_logit is not None:
        uncertainty += (1 - uncertainty) * jax.nn.sigmoid(layer.outlier_logit)
    largest = model.largest_uncertainty
    unanswered = (predicted < 0) & (model.answer == "prediction")
    uncertainty = jnp.where(unanswered, largest, jnp.minimum(uncertainty, largest))
    return Scores(
        uncertainty, error, entropy, variation_ratio, mean, layer.beta, answer, information
    )
