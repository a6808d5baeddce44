"""Give a wrapper a threshold that keeps the error among accepted rows under a limit."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from dirwrap._checks import InputError, Values
from dirwrap._mesh import to_host
from dirwrap.decisions.samples import Witnesses, find_witnesses
from dirwrap.decisions.thresholds import Certificate, Sample, certify_samples, promising_start
from dirwrap.rows.batch import from_arrays, take
from dirwrap.rows.labelled import Labelled, labelled_rows
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.policy import Promise
from dirwrap.wrapper.scoring import inputs_for, score_inputs

Status = Literal["holds", "unclear", "broken", "untested"]


class Verdict(NamedTuple):
    """Whether a promise holds on some rows, of which it accepts `accepted` with `errors`."""

    status: Status
    accepted: int = 0
    errors: int = 0


@dataclasses.dataclass(frozen=True)
class Certification:
    """The result of trying to certify a threshold.

    Attributes:
        wrapper: With the threshold and its `promise`. If none passed, it rejects every row.
        certificate: The threshold and its coverage, or else what the rows would support.
        rows: How many rows tested it.
        distinct_rows: The same, counting copies and groups once, and none that training has met.
        notes: Remarks on the rows that were left out.
    """

    wrapper: Wrapper = dataclasses.field(repr=False)
    certificate: Certificate
    rows: int
    distinct_rows: int
    notes: tuple[str, ...] = ()

    @property
    def certified(self) -> bool:
        return self.certificate.coverage > 0


def certify(
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    labels: Values,
    *,
    max_risk: float,
    delta: float = 0.05,
    groups: Values | None = None,
    ids: Values | None = None,
    like_training: bool = False,
) -> tuple[Wrapper, Certificate]:
    """The wrapper with the threshold that `certify_threshold` finds on fresh, random rows.

    Rows without a label, and rows that the wrapper recognises from its training, are skipped. The
    threshold must also pass when copies and groups count once. If none passes, the wrapper rejects
    every row; otherwise its `promise` says what was certified.

    Args:
        wrapper: From `fit` or `load`.
        embeddings, predictions, labels: `N` rows, in the form that `fit` took.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of these rows, that the promise is broken.
        groups: `[N]` names of groups, such as customers. The promise is then about new groups.
        ids: `[N]` names. Rows with one name are the same row, here and in `fit`.
        like_training: Says that the rows were split off the training data. The search then starts
            where the held-out rows suggest, which covers more. The promise holds either way.

    Raises:
        CertificationError: If no row is new to the wrapper, or if the labelled rows differ plainly
            from the unlabelled ones, and so are not a random sample.

    Example:
        >>> import dirwrap, jax
        >>> train, fresh = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> wrapper, certificate = certify(wrapper, *fresh, max_risk=0.15)
        >>> certificate.coverage > 0.7, wrapper.promise.rows
        (True, 250)
    """
    if groups is None and wrapper.record.memory.groups.any():
        raise InputError("The wrapper was fitted with groups; give these rows' groups too.")
    batch = from_arrays(
        *to_host((embeddings, predictions, labels)),
        num_classes=wrapper.num_classes,
        class_map=wrapper.class_map,
        ids=ids,
        groups=groups,
    )
    wrapper.check_width(batch.features)
    rows = labelled_rows(batch, wrapper.class_map)
    witnesses = find_witnesses(rows, wrapper.record.memory.recognise(rows))
    found = certify_rows(wrapper, rows, witnesses, max_risk, delta, like_training=like_training)
    return found.wrapper, found.certificate


def certify_rows(
    wrapper: Wrapper,
    rows: Labelled,
    witnesses: Witnesses,
    max_risk: float,
    delta: float,
    *,
    like_training: bool,
) -> Certification:
    """`certify`, once the rows that may test a threshold are known."""
    batch = take(rows.batch, witnesses.rows)
    scores = score_inputs(wrapper.model, inputs_for(wrapper, batch))
    # Rows without an answer are rejected under every threshold.
    answered = scores.uncertainty < wrapper.model.largest_uncertainty
    uncertainty = np.where(answered, scores.uncertainty, np.inf)
    samples = witnesses.samples(uncertainty, np.asarray(scores.answer) == batch.labels)
    start = None
    if like_training and 0 < max_risk < 1:
        held_out, size = wrapper.held_out.typical(), min(sample.size for sample in samples)
        right = held_out.correct(wrapper.model.answer)
        start = promising_start(held_out.uncertainty, right, max_risk=max_risk, rows=max(size, 1))
    certificate = certify_samples(samples, max_risk, delta, start)
    wrapper = wrapper.with_threshold(certificate.threshold)
    if certificate.coverage and wrapper.threshold is not None:
        promise = Promise(
            wrapper.threshold, float(max_risk), float(delta), len(witnesses.strangers)
        )
        wrapper = wrapper.replace(last_promise=promise)
    return Certification(wrapper, certificate, len(witnesses.rows), len(witnesses.strangers))


def check_promise(promise: Promise, samples: list[Sample]) -> Verdict:
    """Test a promise on the samples of some `Witnesses`.

    It is broken if either has more errors than chance explains at the promise's own `delta`, and
    unclear if one is above the limit by less than that. The counts are those of the worse sample.
    """

    def test(sample: Sample) -> tuple[float, Verdict]:
        kept = sample.uncertainty < promise.threshold
        accepted, errors = int(kept.sum()), int((kept & ~sample.correct).sum())
        status: Status = "holds" if accepted else "untested"
        if errors > promise.max_risk * accepted:
            worth, wrong = round(sample.weight * accepted), int(sample.weight * errors)
            chance = special.bdtrc(wrong - 1, worth, promise.max_risk)
            status = "broken" if chance <= promise.delta / len(samples) else "unclear"
        risk = errors / accepted if accepted else -1
        return (status == "broken") + risk, Verdict(status, accepted, errors)

    return max(map(test, samples))[1]
