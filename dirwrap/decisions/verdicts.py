"""Whether a promise still holds, by the labels of rows that could have certified it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from dirwrap.decisions.strata import Acceptance
from dirwrap.decisions.thresholds import Sample

Status = Literal["holds", "unclear", "broken", "untested"]
Test = Callable[[float, float, float], float]
"""A p-value for "the error rate is at most the third argument", from rows and their errors."""

# How far the odds of an error may have risen. The sequential test bets equally on each.
_ODDS_RATIOS = np.geomspace(1.2, 20, 12)
_FAR_WORSE = 2.0
_PLAIN = 0.05


class Verdict(NamedTuple):
    """A status, and the counts of the sample that did worst, which is of the stratum `code`."""

    status: Status
    rows: int = 0
    errors: int = 0
    code: int = 0


def one_look(rows: float, errors: float, risk: float) -> float:
    """The exact binomial test, for a number of rows that was fixed beforehand."""
    return float(special.bdtrc(int(errors + 1e-6) - 1, round(rows), risk))


def any_looks(rows: float, errors: float, risk: float) -> float:
    """A test that may be repeated after every label: one over a mixture of likelihood ratios.

    While the error rate is at most `risk` the mixture is a supermartingale, so by Ville's
    inequality this ever falls to `α` with a chance of at most `α`. It depends on the counts alone,
    so the order in which the labels arrived need not be known.
    """
    log_ratios = errors * np.log(_ODDS_RATIOS) - rows * np.log1p(risk * (_ODDS_RATIOS - 1))
    return float(np.exp(min(np.log(len(log_ratios)) - special.logsumexp(log_ratios), 0)))


def judge(samples: Mapping[int, list[Sample]], risk: float, level: float, test: Test) -> Verdict:
    """Test each stratum's samples, in which an `uncertainty` of 0 marks the rows that count.

    The promise is broken if any has more errors than chance explains at the stratum's `level`, and
    unclear if one is above `risk` by less than that.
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
    """The classes with twice the promised error or more, and not by chance, the plainest first."""
    chances = {one: one_look(one.accepted, one.errors, max_risk) for one in records if one.accepted}
    plain = [one for one, chance in chances.items() if chance <= _PLAIN / len(chances)]
    return sorted(
        (one for one in plain if one.risk >= _FAR_WORSE * max_risk), key=chances.__getitem__
    )
