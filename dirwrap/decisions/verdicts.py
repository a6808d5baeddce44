"""Test whether a promise still holds, on new labelled rows that were chosen at random."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from dirwrap.decisions.strata import Acceptance
from dirwrap.decisions.thresholds import Sample

Status = Literal["holds", "unclear", "broken", "untested"]
Test = Callable[[float, float, float], float]
"""`test(rows, errors, risk)` is a p-value for the claim that the error rate is at most `risk`."""

# The factors by which the odds of an error may have risen. `any_looks` weights them equally.
_ODDS_RATIOS = np.geomspace(1.2, 20, 12)
_FAR_WORSE = 2.0  # a class is reported if its error rate is this many times the promised one
_FAR_WORSE_LEVEL = 0.05  # the significance level of that report, over all classes


class Verdict(NamedTuple):
    """A promise's status, with the counts of the sample that did worst and its stratum's `code`."""

    status: Status
    rows: int = 0
    errors: int = 0
    code: int = 0


def one_look(rows: float, errors: float, risk: float) -> float:
    """The exact binomial test, for a number of rows that was fixed beforehand."""
    return float(special.bdtrc(int(errors + 1e-6) - 1, round(rows), risk))


def any_looks(rows: float, errors: float, risk: float) -> float:
    """A test that may be repeated after every label: the reciprocal of a mean likelihood ratio.

    While the error rate is at most `risk`, that mean is a supermartingale. By Ville's inequality,
    the chance that the result ever falls to `α` is then at most `α`. The result depends on the
    counts alone, so the order in which the labels arrived need not be known.
    """
    log_ratios = errors * np.log(_ODDS_RATIOS) - rows * np.log1p(risk * (_ODDS_RATIOS - 1))
    return float(np.exp(min(np.log(len(log_ratios)) - special.logsumexp(log_ratios), 0)))


def judge(samples: Mapping[int, list[Sample]], risk: float, level: float, test: Test) -> Verdict:
    """Test each stratum's samples. Only rows whose `uncertainty` field is 0 are counted.

    The promise is broken if any sample has more errors than chance explains, at the significance
    `level` of its stratum. It is unclear if an error rate is above `risk`, but within chance.
    """
    worst, found = -1.0, Verdict("untested")
    for code, own in samples.items():
        for sample in own:
            counted = sample.uncertainty == 0
            rows, errors = int(counted.sum()), int(np.sum(counted & ~sample.correct))
            status: Status = "holds"
            if errors > risk * rows:
                chance = test(sample.weight * rows, sample.weight * errors, risk)
                status = "broken" if chance <= level / len(own) else "unclear"
            if rows and (badness := (status == "broken") + errors / rows) > worst:
                worst, found = badness, Verdict(status, rows, errors, code)
    return found


def far_worse(records: Sequence[Acceptance], max_risk: float) -> list[Acceptance]:
    """The classes with at least twice the promised error rate, beyond chance, clearest first."""
    chances = {one: one_look(one.accepted, one.errors, max_risk) for one in records if one.accepted}
    clear = [one for one, chance in chances.items() if chance <= _FAR_WORSE_LEVEL / len(chances)]
    return sorted(
        (one for one in clear if one.risk >= _FAR_WORSE * max_risk), key=chances.__getitem__
    )
