"""The types of the parts of the workflows' results, for annotations."""

from dirwrap.workflows.assessing import BinEstimate, Breakdown, ClassEstimate, Gap, ValueEstimate
from dirwrap.workflows.evaluating import Acceptance, PromiseCheck, RankingQuality, ThresholdQuality
from dirwrap.workflows.fitting import HeldOutSummary

__all__ = [
    "Acceptance",
    "BinEstimate",
    "Breakdown",
    "ClassEstimate",
    "Gap",
    "HeldOutSummary",
    "PromiseCheck",
    "RankingQuality",
    "ThresholdQuality",
    "ValueEstimate",
]
