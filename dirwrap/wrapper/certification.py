"""Give a wrapper a threshold that keeps the error among accepted rows under a limit."""

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._mesh import to_host
from dirwrap.metrics.thresholds import Certificate, certify_threshold
from dirwrap.wrapper.inputs import fingerprints
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import largest_uncertainty, read_inputs, score


def certify(
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    labels: Values,
    *,
    max_risk: float,
    delta: float = 0.05,
) -> tuple[Wrapper, Certificate]:
    """The wrapper with the threshold that `certify_threshold` finds on fresh, random rows.

    Rows without a label, and rows that the wrapper recognises from its training, are skipped.

    Example:
        >>> import dirwrap, jax
        >>> train, fresh = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> wrapper, certificate = certify(wrapper, *fresh, max_risk=0.15)
        >>> certificate.coverage > 0.7
        True
    """
    scores, labels = to_host((score(wrapper, embeddings, predictions), labels))
    labels = _checks.classes("labels", labels, wrapper.num_classes, unknown=True)
    _checks.same_length(predictions=np.asarray(scores.answer), labels=labels)
    fresh = (labels >= 0) & ~trained_on(wrapper, embeddings, predictions)
    if not fresh.any():
        raise InputError(
            "No labelled row is new to the wrapper; certify on fresh rows, drawn at random."
        )
    largest = largest_uncertainty(wrapper.model)
    uncertainty = np.asarray(scores.uncertainty)
    # Rows without an answer are rejected under every threshold.
    uncertainty = np.where(uncertainty < largest, uncertainty, np.inf)
    correct = np.asarray(scores.answer) == labels
    certificate = certify_threshold(
        uncertainty[fresh], correct[fresh], max_risk=max_risk, delta=delta
    )
    return with_threshold(wrapper, certificate.threshold), certificate


def with_threshold(wrapper: Wrapper, threshold: float) -> Wrapper:
    """Set a threshold, lowered if need be so that it rejects rows without an answer."""
    return wrapper.replace(threshold=min(threshold, largest_uncertainty(wrapper.model)))


def trained_on(wrapper: Wrapper, embeddings: Values | None, predictions: Values) -> np.ndarray:
    """Whether the wrapper recognises each row from its training."""
    return np.isin(fingerprints(*read_inputs(wrapper, embeddings, predictions)), wrapper.seen)
