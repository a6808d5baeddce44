"""The types of the parts of the workflows' results, for annotations."""

from dirwrap.decisions.drift import Shift
from dirwrap.decisions.strata import Acceptance
from dirwrap.workflows.assessing import (
    Baseline,
    BinEstimate,
    Breakdown,
    ClassEstimate,
    Gap,
    ValueEstimate,
)
from dirwrap.workflows.evaluating import CostQuality, RankingQuality, ThresholdQuality
from dirwrap.workflows.fitting import HeldOutSummary
from dirwrap.workflows.monitoring import AccuracyNow, ClassShare
from dirwrap.workflows.promises import PromiseCheck, SetCheck

__all__ = [
    "Acceptance",
    "AccuracyNow",
    "Baseline",
    "BinEstimate",
    "Breakdown",
    "ClassEstimate",
    "ClassShare",
    "CostQuality",
    "Gap",
    "HeldOutSummary",
    "PromiseCheck",
    "RankingQuality",
    "SetCheck",
    "Shift",
    "ThresholdQuality",
    "ValueEstimate",
]
