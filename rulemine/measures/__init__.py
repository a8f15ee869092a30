"""Interest measures: the 2×2 contingency table, the built-in catalogue, and the user-extensible registry."""

from rulemine.measures._catalogue import TABLE_1
from rulemine.measures._contingency import Contingency, ItemsetCounts, RuleFamily
from rulemine.measures._measure import PROPERTIES, Measure
from rulemine.measures._registry import MeasureLike, check_properties, describe, generalized_mean, get, register, select

__all__ = [
    "PROPERTIES",
    "TABLE_1",
    "Contingency",
    "ItemsetCounts",
    "Measure",
    "MeasureLike",
    "RuleFamily",
    "check_properties",
    "describe",
    "generalized_mean",
    "get",
    "register",
    "select",
]
