"""The types that occur inside results such as `Assessment` and `Evaluation`, for annotations."""

from dirwrap.decisions.drift import Shift
from dirwrap.decisions.strata import Acceptance
from dirwrap.workflows.assessing import Baseline
from dirwrap.workflows.breakdowns import BinEstimate, Breakdown, Gap, ValueEstimate
from dirwrap.workflows.class_estimates import ClassEstimate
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
