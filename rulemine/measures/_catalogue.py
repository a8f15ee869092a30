"""The built-in measures. Each function has the name of its measure, and `t` is the contingency table.

In formulas, a = p(AB), b = p(A, not B), c = p(not A, B), d = p(neither), pA = a + b and pB = a + c.
"""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from rulemine._utils.messages import format_option
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import FloatArray
from rulemine.errors import InputError
from rulemine.measures._contingency import Contingency, ItemsetCounts, RuleFamily
from rulemine.measures._measure import Measure, MeasureFunction
from rulemine.measures._registry import add_measure
lazy from rulemine.measures import _hypergeometric

PAPER = "Crespo Cuaresma et al. (2015), Table A.1"
ARULES = "arules"

# Ranges of values.
UNIT = (0.0, 1.0)
SIGNED = (-1.0, 1.0)
RATIO = (0.0, inf)
REAL = (-inf, inf)

# Combinations of properties that several measures have.
_ONE_WAY = "confirmation monotone"
_TWO_WAY = _ONE_WAY + " symmetric"
_ONE_WAY_MAXIMAL = _ONE_WAY + " maximal"
_TWO_WAY_MAXIMAL = _TWO_WAY + " maximal"
_EXACT_TEST = "symmetric monotone always_defined"
_MEAN = "symmetric null_invariant monotone maximal"

_MAX_EXACT_SAMPLE_SIZE = 1e13  # a tail probability requires O(√N) steps
_TABLES_PER_TASK = 2**12

# The measures that Crespo Cuaresma et al. (2015) choose for jointness, in the order of their Table 1.
TABLE_1 = (
    "log_collective_strength",
    "log_relative_risk",
    "yule_q",
    "normalized_difference",
    "phi",
    "two_way_support",
    "all_confidence",
    "jaccard",
    "cosine",
    "kulczynski",
    "max_confidence",
)


def _register_builtin_measure(
    formula: str,
    bounds: tuple[float, float],
    independence: float | None,
    properties: str,
    *,
    better: str = "higher",
    aliases: tuple[str, ...] = (),
    source: str = PAPER,
    scope: str = "table",
    on_itemsets: MeasureFunction | None = None,
) -> Callable[[MeasureFunction], Measure]:
    """Return a decorator that registers a function as the built-in measure of the same name.

    `properties` lists property names, separated by spaces; tests compare them with `check_properties`. `on_itemsets`
    extends a table measure to itemsets. `bounds` becomes `Measure.range`, and `formula`, `independence`, `better`,
    `aliases`, `source` and `scope` become the fields of the same name.
    """

    def register_function(function: MeasureFunction) -> Measure:
        measure = Measure(
            name=function.__name__.rstrip("_"),
            function=function,
            formula=formula,
            range=bounds,
            independence=independence,
            better=better,
            aliases=aliases,
            source=source,
            scope=scope,
            builtin=True,
            _declared_properties=frozenset(properties.split()),
            _itemset_function=on_itemsets,
        )
        return add_measure(measure)

    return register_function


def _compute_xlogy(factor: FloatArray, ratio: FloatArray) -> FloatArray:
    """Return `factor * ln(ratio)`, with 0 · ln 0 defined as 0."""
    return np.where(factor == 0, 0.0, factor * np.log(ratio))


# Counts, supports, and measures of a rule's accuracy.


@_register_builtin_measure(
    "n11", RATIO, None, "symmetric null_invariant monotone always_defined", source=ARULES, on_itemsets=lambda s: s.count
)
def count(t: Contingency) -> FloatArray:
    return t.n11


@_register_builtin_measure("a", UNIT, None, "symmetric monotone always_defined", on_itemsets=lambda s: s.support)
def support(t: Contingency) -> FloatArray:
    return t.a


@_register_builtin_measure("pA", UNIT, None, "always_defined", aliases=("antecedent support",), source=ARULES)
def coverage(t: Contingency) -> FloatArray:
    return t.pa


@_register_builtin_measure("pB", UNIT, None, "always_defined", aliases=("consequent support",), source=ARULES)
def rhs_support(t: Contingency) -> FloatArray:
    return t.pb


@_register_builtin_measure("a / pA", UNIT, None, "null_invariant monotone maximal")
def confidence(t: Contingency) -> FloatArray:
    return t.both / t.with_a


@_register_builtin_measure("(n11 + 1) / (n11 + n10 + 2)", UNIT, None, "null_invariant monotone always_defined")
def laplace(t: Contingency) -> FloatArray:
    return (t.observations(t.both) + 1) / (t.observations(t.with_a) + 2)


@_register_builtin_measure("a² / pA", UNIT, None, "monotone", source=ARULES)
def rule_power_factor(t: Contingency) -> FloatArray:
    return t.a * t.both / t.with_a


@_register_builtin_measure("(a − b) / pA", SIGNED, None, "null_invariant monotone maximal", source=ARULES)
def confirmed_confidence(t: Contingency) -> FloatArray:
    return (t.both - t.only_a) / t.with_a


@_register_builtin_measure("(a − b) / a", (-inf, 1), None, "null_invariant monotone maximal", source=ARULES)
def counterexample(t: Contingency) -> FloatArray:
    return (t.both - t.only_a) / t.both


@_register_builtin_measure(
    "(a − b) / pB", (-inf, 1), None, "null_invariant monotone maximal always_defined", source=ARULES
)
def least_contradiction(t: Contingency) -> FloatArray:
    return (t.both - t.only_a) / t.with_b


@_register_builtin_measure("a / b", RATIO, None, "null_invariant monotone maximal", source=ARULES)
def sebag(t: Contingency) -> FloatArray:
    return t.both / t.only_a


@_register_builtin_measure("b", UNIT, None, "monotone maximal always_defined", better="lower", source=ARULES)
def ralambondrainy(t: Contingency) -> FloatArray:
    return t.b


@_register_builtin_measure("a + d", UNIT, None, "symmetric monotone maximal always_defined", source=ARULES)
def casual_support(t: Contingency) -> FloatArray:
    return (t.both + t.neither) / t.total


@_register_builtin_measure("(a / pA + d / (1 − pA)) / 2", UNIT, 0.5, "confirmation monotone maximal", source=ARULES)
def casual_confidence(t: Contingency) -> FloatArray:
    return (t.both / t.with_a + t.neither / t.without_a) / 2


@_register_builtin_measure(
    "the fraction of rows in which neither side is unknown: always 1",
    UNIT,
    1,
    "symmetric null_invariant always_defined",
    source="mlxtend",
)
def representativity(t: Contingency) -> FloatArray:
    return np.ones_like(t.both)


# Measures that need more than one 2×2 table: a rule's more general rules, or an itemset's items.


@_register_builtin_measure(
    "confidence − the best confidence of a more general rule", SIGNED, None, "", scope="rule", source=ARULES
)
def improvement(rules: RuleFamily) -> FloatArray:
    return confidence(rules.table) - rules.best_general_confidence


@_register_builtin_measure(
    "confidence / the best confidence of a more general rule", (0, inf), None, "", scope="rule", source=ARULES
)
def boost(rules: RuleFamily) -> FloatArray:
    return confidence(rules.table) / rules.best_general_confidence


@_register_builtin_measure(
    "lift / the best lift of a more general rule", (0, inf), None, "", aliases=("LIC",), scope="rule", source=ARULES
)
def lift_increase(rules: RuleFamily) -> FloatArray:
    return boost(rules)  # the rules have the same consequent, so its support cancels


@_register_builtin_measure(
    "minimum item support / maximum item support", UNIT, None, "", scope="itemset", source=ARULES
)
def cross_support_ratio(itemsets: ItemsetCounts) -> FloatArray:
    return itemsets.of_items(np.minimum) / itemsets.of_items(np.maximum)


# Signed measures of the deviation from independence.


@_register_builtin_measure(
    "a / (pA pB)", RATIO, 1, _TWO_WAY, aliases=("interest",), on_itemsets=lambda s: s.support / s.of_items(np.multiply)
)
def lift(t: Contingency) -> FloatArray:
    return t.both * t.total / (t.with_a * t.with_b)


@_register_builtin_measure("ln lift", REAL, 0, _TWO_WAY, aliases=("log_ratio", "dw2005"))
def log_lift(t: Contingency) -> FloatArray:
    return np.log(lift(t))


@_register_builtin_measure("lift − 1", (-1, inf), 0, _TWO_WAY, source=ARULES)
def varying_liaison(t: Contingency) -> FloatArray:
    return t.excess / (t.with_a * t.with_b)


@_register_builtin_measure(
    "min(a, d) / (min(a, d) + min(b, c)): lift, rescaled to the range that the margins allow",
    UNIT,
    None,
    "symmetric monotone maximal",
    aliases=("stdLift",),
    source="McNicholas et al. (2008)",
)
def standardized_lift(t: Contingency) -> FloatArray:
    above_minimum = np.minimum(t.both, t.neither)
    return above_minimum / (above_minimum + np.minimum(t.only_a, t.only_b))


@_register_builtin_measure("a − pA pB", (-0.25, 0.25), 0, _TWO_WAY + " always_defined", aliases=("carnap",))
def leverage(t: Contingency) -> FloatArray:
    return t.excess / t.total**2


@_register_builtin_measure("N (a − pA pB)", REAL, 0, _TWO_WAY + " always_defined")
def piatetsky_shapiro(t: Contingency) -> FloatArray:
    return t.sample_size * leverage(t)


@_register_builtin_measure("a / pA − pB", SIGNED, 0, _ONE_WAY, aliases=("centered_confidence",))
def added_value(t: Contingency) -> FloatArray:
    return t.excess / (t.with_a * t.total)


@_register_builtin_measure("(a / pA − pB) / (1 − pB)", (-inf, 1), 0, _ONE_WAY_MAXIMAL, aliases=("certainty_factor",))
def certainty(t: Contingency) -> FloatArray:
    return t.excess / (t.with_a * t.without_b)


@_register_builtin_measure("(a − pA pB) / √(pA pB (1 − pA)(1 − pB))", SIGNED, 0, _TWO_WAY_MAXIMAL)
def phi(t: Contingency) -> FloatArray:
    return t.excess / np.sqrt((t.with_a * t.without_a) * (t.with_b * t.without_b))


def _compute_expected_disagreement(t: Contingency) -> FloatArray:
    return t.with_a * t.without_b + t.without_a * t.with_b


@_register_builtin_measure(
    "(a + d − E) / (1 − E), E = pA pB + (1 − pA)(1 − pB)", SIGNED, 0, _TWO_WAY_MAXIMAL + " always_defined"
)
def kappa(t: Contingency) -> FloatArray:
    return 2 * t.excess / _compute_expected_disagreement(t)


@_register_builtin_measure(
    "(a + d) / E × (1 − E) / (b + c), E as for kappa", RATIO, 1, _TWO_WAY_MAXIMAL + " always_defined"
)
def collective_strength(t: Contingency) -> FloatArray:
    expected_agreement = t.with_a * t.with_b + t.without_a * t.without_b
    return (t.both + t.neither) * _compute_expected_disagreement(t) / (expected_agreement * (t.only_a + t.only_b))


@_register_builtin_measure("ln collective_strength", REAL, 0, _TWO_WAY_MAXIMAL + " always_defined")
def log_collective_strength(t: Contingency) -> FloatArray:
    return np.log(collective_strength(t))


@_register_builtin_measure("pA (1 − pB) / b", RATIO, 1, _ONE_WAY_MAXIMAL)
def conviction(t: Contingency) -> FloatArray:
    return t.with_a * t.without_b / (t.only_a * t.total)


@_register_builtin_measure("ln conviction", REAL, 0, _ONE_WAY_MAXIMAL)
def log_conviction(t: Contingency) -> FloatArray:
    return np.log(conviction(t))


@_register_builtin_measure("ad / (bc)", RATIO, 1, _TWO_WAY_MAXIMAL)
def odds_ratio(t: Contingency) -> FloatArray:
    return t.both * t.neither / (t.only_a * t.only_b)


@_register_builtin_measure("ln odds_ratio", REAL, 0, _TWO_WAY_MAXIMAL, aliases=("dw2009",))
def log_odds_ratio(t: Contingency) -> FloatArray:
    return np.log(odds_ratio(t))


@_register_builtin_measure("(a / pA) / (c / (1 − pA))", RATIO, 1, _ONE_WAY_MAXIMAL)
def relative_risk(t: Contingency) -> FloatArray:
    return t.both * t.without_a / (t.with_a * t.only_b)


@_register_builtin_measure("ln relative_risk", REAL, 0, _ONE_WAY_MAXIMAL)
def log_relative_risk(t: Contingency) -> FloatArray:
    return np.log(relative_risk(t))


@_register_builtin_measure("a / pA − c / (1 − pA)", SIGNED, 0, _ONE_WAY_MAXIMAL, aliases=("doc",))
def normalized_difference(t: Contingency) -> FloatArray:
    return t.excess / (t.with_a * t.without_a)


@_register_builtin_measure("(ad − bc) / (ad + bc)", SIGNED, 0, _TWO_WAY_MAXIMAL)
def yule_q(t: Contingency) -> FloatArray:
    return t.excess / (t.both * t.neither + t.only_a * t.only_b)


@_register_builtin_measure("(√(ad) − √(bc)) / (√(ad) + √(bc))", SIGNED, 0, _TWO_WAY_MAXIMAL)
def yule_y(t: Contingency) -> FloatArray:
    concordant = np.sqrt(t.both * t.neither)
    discordant = np.sqrt(t.only_a * t.only_b)
    return (concordant - discordant) / (concordant + discordant)


@_register_builtin_measure(
    "(P − Q) / (P + Q − ½), P = (n11 + ½)(n00 + ½), Q = (n10 + ½)(n01 + ½)",
    SIGNED,
    None,
    "symmetric monotone maximal always_defined",
    source="Hofmarcher et al. (2018)",
)
def modified_yule_q(t: Contingency) -> FloatArray:
    n11, n10, n01, n00 = (t.observations(cell) + 0.5 for cell in (t.both, t.only_a, t.only_b, t.neither))
    return (n11 * n00 - n10 * n01) / (n11 * n00 + n10 * n01 - 0.5)


@_register_builtin_measure("pA pB ln(a / (bc))", REAL, None, "symmetric monotone maximal", source="Strachan (2009)")
def strachan(t: Contingency) -> FloatArray:
    return t.pa * t.pb * np.log(t.both * t.total / (t.only_a * t.only_b))


@_register_builtin_measure("ln(u / v), u = a / pB, v = b / (1 − pB)", REAL, 0, _ONE_WAY_MAXIMAL)
def log_likelihood(t: Contingency) -> FloatArray:
    return np.log(t.both * t.without_b / (t.with_b * t.only_a))


@_register_builtin_measure("(u − v) / (u + v), u = a / pB, v = b / (1 − pB)", SIGNED, 0, _ONE_WAY_MAXIMAL)
def kemeny_oppenheim(t: Contingency) -> FloatArray:
    return t.excess / (t.both * t.without_b + t.with_b * t.only_a)


@_register_builtin_measure("√a × max(a / pA − pB, a / pB − pA)", SIGNED, 0, "symmetric")
def klosgen(t: Contingency) -> FloatArray:
    return np.sqrt(t.a) * np.maximum(t.excess / t.with_a, t.excess / t.with_b) / t.total


@_register_builtin_measure("(a / pA) ln lift", (-1, inf), 0, "")
def one_way_support(t: Contingency) -> FloatArray:
    return _compute_xlogy(t.both / t.with_a, lift(t))


@_register_builtin_measure("a ln lift", SIGNED, 0, "symmetric always_defined")
def two_way_support(t: Contingency) -> FloatArray:
    return _compute_xlogy(t.a, lift(t))


@_register_builtin_measure(
    "(a − pA pB) / max(a (1 − pA), pA c)", SIGNED, 0, _ONE_WAY_MAXIMAL, aliases=("zhang",), source="mlxtend"
)
def zhangs_metric(t: Contingency) -> FloatArray:
    return t.excess / np.maximum(t.both * t.without_a, t.with_a * t.only_b)


@_register_builtin_measure("√N (a − pA pB) / √(pA pB)", REAL, 0, _TWO_WAY, source=ARULES)
def lerman(t: Contingency) -> FloatArray:
    return t.excess / t.total * np.sqrt(t.sample_size / (t.with_a * t.with_b))


@_register_builtin_measure("√N (b − pA (1 − pB)) / √(pA (1 − pB))", REAL, 0, _ONE_WAY, better="lower", source=ARULES)
def implication_index(t: Contingency) -> FloatArray:
    return -t.excess / t.total * np.sqrt(t.sample_size / (t.with_a * t.without_b))


@_register_builtin_measure(
    "log10(laplace(A → B) / laplace(not A → B))", REAL, None, "monotone always_defined", source=ARULES
)
def importance(t: Contingency) -> FloatArray:
    with_a = (t.observations(t.both) + 1) / (t.observations(t.with_a) + 2)
    return np.log10(with_a * (t.observations(t.without_a) + 2) / (t.observations(t.only_b) + 1))


# Measures from the hypergeometric distribution.


def _round_cells_to_counts(t: Contingency) -> list[FloatArray]:
    """Return the four cells of `t`, scaled to the sample size and rounded to integers."""
    if np.any(t.sample_size > _MAX_EXACT_SAMPLE_SIZE):
        raise InputError(
            f"The sample size ({np.nanmax(t.sample_size):g}) exceeds the maximum for exact tests "
            f"({_MAX_EXACT_SAMPLE_SIZE:g}).",
            f"Pass {format_option('sample_size')} with the data.",
            option="sample_size",
        )
    return [np.fmax(np.rint(t.observations(cell)), 0) for cell in (t.both, t.only_a, t.only_b, t.neither)]


def _run_hypergeometric_kernel(kernel: Callable[..., None], cells: Sequence[FloatArray]) -> FloatArray:
    """Run a hypergeometric `kernel` in parallel on the four arrays in `cells`, and return one value per table."""
    flat_cells = [np.ravel(cell) for cell in cells]
    out = np.empty(len(flat_cells[0]))
    tasks = [slice(*span) for span in split_range(len(out), _TABLES_PER_TASK)]
    map_tasks(lambda rows: kernel(tuple(cell[rows] for cell in flat_cells), out[rows]), tasks)
    return out.reshape(np.shape(cells[0]))


def compute_log_fisher_p(t: Contingency) -> FloatArray:
    """Return the natural logarithm of the p-value of `fishers_exact_test` for the tables `t`, without underflow."""
    return _run_hypergeometric_kernel(_hypergeometric.compute_log_upper_tails, _round_cells_to_counts(t))


@_register_builtin_measure(
    "P(n11 or more | the margins)", UNIT, None, _EXACT_TEST, better="lower", aliases=("fisher",), source=ARULES
)
def fishers_exact_test(t: Contingency) -> FloatArray:
    return _run_hypergeometric_kernel(_hypergeometric.compute_upper_tails, _round_cells_to_counts(t))


@_register_builtin_measure(
    "P(n11 or fewer | the margins)", UNIT, None, "symmetric always_defined", better="lower", source=ARULES
)
def fisher_substitutes(t: Contingency) -> FloatArray:
    n11, n10, n01, n00 = _round_cells_to_counts(t)
    return _run_hypergeometric_kernel(_hypergeometric.compute_upper_tails, (n10, n11, n00, n01))


@_register_builtin_measure("P(fewer than n11 | the margins)", UNIT, None, _EXACT_TEST, source=ARULES)
def hyper_confidence(t: Contingency) -> FloatArray:
    n11, n10, n01, n00 = _round_cells_to_counts(t)
    return _run_hypergeometric_kernel(_hypergeometric.compute_upper_tails, (n10 + 1, n11 - 1, n00 - 1, n01 + 1))


@_register_builtin_measure(
    "n11 / the 99% quantile of n11, given the margins", RATIO, None, "symmetric monotone", source=ARULES
)
def hyper_lift(t: Contingency) -> FloatArray:
    cells = _round_cells_to_counts(t)
    return cells[0] / _run_hypergeometric_kernel(_hypergeometric.compute_upper_quantiles, cells)


# Null-invariant measures, which ignore the rows with neither A nor B.


@_register_builtin_measure(
    "min(a / pA, a / pB)", UNIT, None, _MEAN, on_itemsets=lambda s: s.support / s.of_items(np.maximum)
)
def all_confidence(t: Contingency) -> FloatArray:
    return np.minimum(t.both / t.with_a, t.both / t.with_b)


@_register_builtin_measure(
    "a / (a + b + c)", UNIT, None, _MEAN + " always_defined", aliases=("coherence", "ley_steel_1")
)
def jaccard(t: Contingency) -> FloatArray:
    return t.both / (t.with_a + t.only_b)


@_register_builtin_measure("a / √(pA pB)", UNIT, None, _MEAN)
def cosine(t: Contingency) -> FloatArray:
    return t.both / np.sqrt(t.with_a * t.with_b)


@_register_builtin_measure("(a / pA + a / pB) / 2", UNIT, None, _MEAN)
def kulczynski(t: Contingency) -> FloatArray:
    return (t.both / t.with_a + t.both / t.with_b) / 2


@_register_builtin_measure("max(a / pA, a / pB)", UNIT, None, _MEAN)
def max_confidence(t: Contingency) -> FloatArray:
    return np.maximum(t.both / t.with_a, t.both / t.with_b)


@_register_builtin_measure("a / (b + c)", RATIO, None, _MEAN + " always_defined", source="Ley and Steel (2007)")
def ley_steel_2(t: Contingency) -> FloatArray:
    return t.both / (t.only_a + t.only_b)


@_register_builtin_measure(
    "|pA − pB| / (a + b + c)", UNIT, None, "symmetric null_invariant maximal always_defined", better="lower"
)
def imbalance(t: Contingency) -> FloatArray:
    return np.abs(t.only_a - t.only_b) / (t.with_a + t.only_b)


# Unsigned measures of the deviation from independence.


@_register_builtin_measure("N phi²", RATIO, 0, "symmetric maximal", aliases=("chi_square", "chi2"))
def chi_squared(t: Contingency) -> FloatArray:
    return t.sample_size * phi(t) ** 2


@_register_builtin_measure("(a² + b²) / pA + (c² + d²) / (1 − pA) − pB² − (1 − pB)²", (0, 0.5), 0, "")
def gini(t: Contingency) -> FloatArray:
    return 2 * (t.excess / t.total) ** 2 / (t.with_a * t.without_a)


def _compute_information_term(t: Contingency, cell: FloatArray, row: FloatArray, column: FloatArray) -> FloatArray:
    """Return the term of `cell` in the mutual information. `row` and `column` are its margins."""
    return _compute_xlogy(cell / t.total, cell * t.total / (row * column))


@_register_builtin_measure("a ln(a / (pA pB)) + b ln(b / (pA (1 − pB)))", UNIT, 0, "always_defined")
def j_measure(t: Contingency) -> FloatArray:
    return np.maximum(
        _compute_information_term(t, t.both, t.with_a, t.with_b)
        + _compute_information_term(t, t.only_a, t.with_a, t.without_b),
        0,
    )


@_register_builtin_measure(
    "Σ cell × ln(cell / the product of its margins)", (0, float(np.log(2))), 0, "symmetric always_defined"
)
def mutual_information(t: Contingency) -> FloatArray:
    concordant = _compute_information_term(t, t.both, t.with_a, t.with_b) + _compute_information_term(
        t, t.neither, t.without_a, t.without_b
    )
    discordant = _compute_information_term(t, t.only_a, t.with_a, t.without_b) + _compute_information_term(
        t, t.only_b, t.without_a, t.with_b
    )
    return np.maximum(concordant + discordant, 0)


@_register_builtin_measure(
    "mutual_information / the smaller of the entropies of A and B",
    UNIT,
    0,
    "symmetric maximal",
    aliases=("mutualInformation",),
    source=ARULES,
)
def normalized_mutual_information(t: Contingency) -> FloatArray:
    def compute_entropy(present: FloatArray, absent: FloatArray) -> FloatArray:
        return _compute_xlogy(present / t.total, t.total / present) + _compute_xlogy(absent / t.total, t.total / absent)

    return mutual_information(t) / np.minimum(
        compute_entropy(t.with_a, t.without_a), compute_entropy(t.with_b, t.without_b)
    )


@_register_builtin_measure(
    "(max(a, b) + max(c, d) − max(pB, 1 − pB)) / min(pB, 1 − pB)", UNIT, 0, "maximal", source=ARULES
)
def lambda_(t: Contingency) -> FloatArray:
    errors = np.minimum(t.with_b, t.without_b)
    return (errors - (np.minimum(t.both, t.only_a) + np.minimum(t.only_b, t.neither))) / errors


@_register_builtin_measure(
    "|D| / (|D| + m), D = ad − bc, m = min(b, c) if D > 0 and min(a, d) if not",
    UNIT,
    0,
    "symmetric maximal",
    aliases=("RLD",),
    source=ARULES,
)
def relative_linkage_disequilibrium(t: Contingency) -> FloatArray:
    slack = np.where(t.excess > 0, np.minimum(t.only_a, t.only_b), np.minimum(t.both, t.neither))
    return np.abs(t.excess) / (np.abs(t.excess) + slack * t.total)
