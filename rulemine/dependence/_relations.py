"""The rule that classifies a pair of items as complements or substitutes, and the reason for each class."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rulemine._utils.types import BoolArray, FloatArray
from rulemine.dependence._cells import MIN_CORRELATION, RELATION_THRESHOLD, find_nearest_to_zero

MIN_CERTAIN_PIP = 0.99  # above this, the table of a pair is computed from Bayes factors instead of draws
# The decrease in R² from removing both terms, divided by the sum of the decreases from removing each. The ratio is 1
# for independent terms, and ½ if neither term increases R² without the other.
MAX_JOINT_LOSS_RATIO = 0.625

_STRONG_THRESHOLD = 2 * RELATION_THRESHOLD
_UNRELATED_RANGE = f"between −{RELATION_THRESHOLD} and {RELATION_THRESHOLD}"
_RANGE_BY_RELATION = {
    "strong substitutes": f"at most −{_STRONG_THRESHOLD}",
    "substitutes": f"at most −{RELATION_THRESHOLD}",
    "unrelated": _UNRELATED_RANGE,
    "complements": f"at least {RELATION_THRESHOLD}",
    "strong complements": f"at least {_STRONG_THRESHOLD}",
    "undefined": "undefined",
    "undecided": f"only partly {_UNRELATED_RANGE}",
}
_RELATIONS = list(_RANGE_BY_RELATION)
_CERTAIN_CLAUSE = f"Both regressors have a PIP over {MIN_CERTAIN_PIP}"


class PairConditions(NamedTuple):
    """The masks of the pairs of regressors whose class depends on more than the interval of their log odds ratio."""

    is_fixed: BoolArray
    is_linked: BoolArray
    is_suppressed: BoolArray  # by the global null test
    is_certain: BoolArray
    is_additive: BoolArray  # certain, and not complements
    is_uncorrelated: BoolArray  # only where this changes the class
    is_rare: BoolArray  # the draws bound the log odds ratio, but do not estimate it


def classify_relations(low: FloatArray, high: FloatArray) -> pd.Categorical:
    """Return the Doppelhofer–Weeks class of each log odds ratio between `low` and `high`, by thresholds ±1 and ±2."""
    grades = np.trunc(np.clip(find_nearest_to_zero(low, high) / RELATION_THRESHOLD, -2, 2))
    codes = np.nan_to_num(grades + 2, nan=_RELATIONS.index("undefined")).astype(np.int8)
    codes[(grades == 0) & (np.maximum(-low, high) >= RELATION_THRESHOLD)] = _RELATIONS.index("undecided")
    return pd.Categorical.from_codes(codes, _RELATIONS)


def describe_rule(level: float, *, is_exact: bool) -> list[str]:
    """Return sentences that state every condition by which a pair of regressors is classified at `level`."""
    sentences = [
        f"A pair counts as complements if its log odds ratio is {_RANGE_BY_RELATION['complements']}, as substitutes "
        f"if it is {_RANGE_BY_RELATION['substitutes']}, and as strong from ±{_STRONG_THRESHOLD}. "
        f"It is unrelated if the ratio is {_UNRELATED_RANGE}."
    ]
    if not is_exact:
        sentences.append(
            f"This must hold for the whole Monte Carlo interval, at {100 * level:g}% confidence for all pairs at once; "
            "otherwise the pair is undecided. The interval allows for combinations that the chains never visited."
        )
    return [
        *sentences,
        f"The correlation (phi) of the two inclusions must also exceed {MIN_CORRELATION} in absolute value. "
        "Below that, a large ratio comes from models of negligible probability.",
        f"Two regressors that both have a PIP over {MIN_CERTAIN_PIP} are judged by dropping each and both from the "
        "most probable model. They count if they have that correlation there, or if dropping both loses at most "
        f"{MAX_JOINT_LOSS_RATIO:.1%} of the sum of the R² lost by dropping each.",
        f"No pair counts, except duplicate regressors, unless a test at {100 * (1 - level):.3g}% rejects the "
        "hypothesis that no regressor explains the outcome.",
        "A pair is undefined if the prior or collinearity fixes one regressor, or if heredity ties the two.",
    ]


def explain_relations(relations: pd.Categorical, conditions: PairConditions, *, is_exact: bool) -> pd.Categorical:
    """Return the reason for each of the `relations` of pairs of regressors."""
    exceptions = {
        "The prior or collinearity fixes whether one of the two is in a model.": conditions.is_fixed,
        "Heredity ties an interaction to its parents, whatever the data.": conditions.is_linked,
        "The outcome cannot be told from noise, so no dependence counts as found.": conditions.is_suppressed,
        f"{_CERTAIN_CLAUSE}, and their contributions to the best model are largely separate.": conditions.is_additive,
        f"The absolute correlation does not exceed {MIN_CORRELATION}, so the size of the log odds ratio does not "
        "count.": conditions.is_uncorrelated,
    }
    interval_template = "The log odds ratio is {}." if is_exact else "The interval of the log odds ratio is {}."
    templates = [
        interval_template,
        f"{interval_template} One of the four combinations has too few draws for an estimate.",
        f"{_CERTAIN_CLAUSE}. The log odds ratio{'' if is_exact else ' in the most probable model'} is {{}}.",
    ]
    reasons = [*exceptions, *(template.format(text) for template in templates for text in _RANGE_BY_RELATION.values())]
    template_indices = np.select([conditions.is_certain, conditions.is_rare], [2, 1])
    default_codes = len(exceptions) + template_indices * len(_RELATIONS) + relations.codes
    codes = np.select(list(exceptions.values()), list(range(len(exceptions))), default_codes)
    return pd.Categorical.from_codes(codes, reasons).remove_unused_categories()
