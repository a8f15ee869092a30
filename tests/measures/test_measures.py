from fractions import Fraction
from itertools import product
from math import comb, inf, log, nan, sqrt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlxtend.frequent_patterns import association_rules, fpgrowth
from scipy import stats

import rulemine as rm
from rulemine.cli.commands.measures import render_catalogue_page
from rulemine.measures import get
from tests.helpers import ROOT, parse_baskets, run_command, small_baskets
from tests.oracles import itemsets as oracle

pytestmark = pytest.mark.quick
ARULES = pd.read_csv(ROOT / "tests" / "data" / "arules_measures.csv")
TABLE_MEASURES = [measure for measure in rm.measures.select(scope="table") if measure.builtin]
parametrize_measure = pytest.mark.parametrize("measure", TABLE_MEASURES, ids=lambda measure: measure.name)


@pytest.mark.parametrize("name", ARULES.columns[4:])
def test_agrees_with_arules(name):
    table = rm.Contingency(**{cell: ARULES[cell] for cell in ("n11", "n10", "n01", "n00")})
    np.testing.assert_allclose(get(name)(table), ARULES[name], rtol=1e-7, atol=1e-14)


def test_agrees_with_mlxtend():
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 6)) < 0.5)
    mlxtend_rules = association_rules(fpgrowth(frame, min_support=0.05), min_threshold=0)
    a, pa, pb = (mlxtend_rules[name].to_numpy() for name in ("support", "antecedent support", "consequent support"))
    table = rm.Contingency(*np.rint(200 * np.array([a, pa - a, pb - a, 1 - pa - pb + a])))
    for name in mlxtend_rules.columns[2:]:
        np.testing.assert_allclose(get(name)(table), mlxtend_rules[name], atol=1e-12, err_msg=name)


def test_measures_without_reference_implementation_match_their_formulas():
    a, b, c, d, pa, pb = 0.3, 0.1, 0.2, 0.4, 0.4, 0.5
    lift, expected_agreement, u, v = a / pa / pb, pa * pb + (1 - pa) * (1 - pb), a / pb, b / (1 - pb)
    cells = [(a, pa * pb), (b, pa * (1 - pb)), (c, (1 - pa) * pb), (d, (1 - pa) * (1 - pb))]
    expected = {
        "dw2005": log(lift),
        "dw2009": log(6),
        "piatetsky_shapiro": 10,
        "collective_strength": (a + d) / expected_agreement * (1 - expected_agreement) / (b + c),
        "log_conviction": log(2),
        "mutual_information": sum(cell * log(cell / marginals) for cell, marginals in cells),
        "log_likelihood": log(u / v),
        "kemeny_oppenheim": (u - v) / (u + v),
        "klosgen": sqrt(a) * 0.25,
        "one_way_support": a / pa * log(lift),
        "two_way_support": a * log(lift),
        "ley_steel_1": 0.5,
        "ley_steel_2": 1,
        "strachan": pa * pb * log(a / b / c),
        "modified_yule_q": (30.5 * 40.5 - 10.5 * 20.5) / (30.5 * 40.5 + 10.5 * 20.5 - 0.5),
        "casualSupport": 0.7,
        "casualConfidence": (0.75 + 0.4 / 0.6) / 2,
        "leastContradiction": 0.4,
        "stdLift": lift / 2,
        "generalized_mean(-1)": 2 / (pa / a + pb / a),
        "generalized_mean(3)": ((0.75**3 + 0.6**3) / 2) ** (1 / 3),
        "generalized_mean(-1e6)": 0.6,
        "generalized_mean(1e-12)": a / sqrt(pa * pb),
        "generalized_mean(inf)": 0.75,
    }
    table = rm.Contingency(n11=30, n10=10, n01=20, n00=40)
    assert {name: get(name)(table) for name in expected} == pytest.approx(expected)


TABLE_2 = {
    "all_confidence": [0.10, 0.10, 0.10, 0.20, 0.50, 0.40, 0.50, 0.90],
    "coherence": [0.05, 0.09, 0.10, 0.18, 0.33, 0.32, 0.47, 0.82],
    "cosine": [0.10, 0.22, 0.30, 0.37, 0.50, 0.49, 0.67, 0.90],
    "kulczynski": [0.10, 0.30, 0.50, 0.45, 0.50, 0.50, 0.70, 0.90],
    "max_confidence": [0.10, 0.50, 0.90, 0.70, 0.50, 0.60, 0.90, 0.90],
} | dict.fromkeys(rm.measures.TABLE_1[:6], (0,) * 8)
TABLE_3 = {
    "log_collective_strength": [-0.12, -2.48, -1.43, -2.94, -2.80, 2.38, 2.20, 0.13, inf, 1.15],
    "log_relative_risk": [-2.40, -4.51, -3.43, -2.94, -3.43, 4.39, inf, inf, inf, inf],
    "yule_q": [-0.85, -1.00, -0.98, -0.99, -1.00, 1.00, 1.00, 1.00, 1.00, 1.00],
    "normalized_difference": [-0.10, -0.90, -0.60, -0.90, -0.90, 0.89, 0.80, 0.11, 1.00, 0.50],
    "phi": [-0.10, -0.90, -0.69, -0.90, -0.90, 0.89, 0.82, 0.11, 1.00, 0.61],
    "all_confidence": [0.01, 0.01, 0.02, 0.05, 0.03, 0.90, 0.80, 0.11, 1.00, 0.50],
    "coherence": [0.01, 0.01, 0.02, 0.03, 0.02, 0.82, 0.80, 0.11, 1.00, 0.50],
    "kulczynski": [0.01, 0.05, 0.04, 0.05, 0.05, 0.90, 0.90, 0.56, 1.00, 0.75],
    "max_confidence": [0.01, 0.09, 0.07, 0.05, 0.07, 0.90, 1.00, 1.00, 1.00, 1.00],
}


@pytest.mark.parametrize(
    ("published_values", "pa", "pb", "lift"),
    [
        (TABLE_2, [1, 5, 9, 7, 5, 6, 5, 9], [1, 1, 1, 2, 5, 4, 9, 9], 1),
        (TABLE_3, [1, 9, 7, 5, 7, 1, 5, 9, 3, 4], [1, 1, 2, 5, 3, 1, 4, 1, 3, 2], np.repeat([0.1, 9], 5)),
    ],
)
def test_published_tables_are_reproduced_except_for_misprints(published_values, pa, pb, lift):
    pa, pb = np.array([pa, pb]) / 10
    a = np.minimum.reduce([pa, pb, lift * pa * pb])
    for name, values in published_values.items():
        np.testing.assert_allclose(get(name)(rm.Contingency(a, pa - a, pb - a, 1 - pa - pb + a)), values, atol=0.00501)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((2, 1, 0, 2), {"yule_q": 1, "yule_y": 1, "relative_risk": inf, "log_odds_ratio": inf, "strachan": inf}),
        ((0, 2, 3, 5), {"yule_q": -1, "log_lift": -inf, "two_way_support": 0, "j_measure": 0.2 * log(1 / 0.7)}),
        ((5, 0, 0, 5), {"mutual_information": log(2), "mutualInformation": 1, "kappa": 1, "collective_strength": inf}),
        ((3, 7, 0, 0), {"phi": nan, "yule_q": nan, "chi_squared": nan, "lift": 1, "jaccard": 0.3, "fisher": 1}),
        ((0, 0, 3, 7), {"confidence": nan, "max_confidence": nan, "leverage": 0, "mutual_information": 0}),
    ],
)
def test_empty_cells_give_limit_values_or_nan(cells, expected):
    assert {name: get(name)(rm.Contingency(*cells)) for name in expected} == pytest.approx(expected, nan_ok=True)


@parametrize_measure
def test_declared_properties_range_and_independence_value_are_correct(measure):
    assert {name for name, holds in rm.measures.check_properties(measure).items() if holds} == measure.properties
    values = measure(rm.Contingency(*np.array(list(product([0, 1, 3, 50, 10**6], repeat=4))).T))
    assert measure.range[0] - 1e-12 <= np.nanmin(values) and np.nanmax(values) <= measure.range[1] + 1e-12
    independence_values = measure(rm.Contingency([6, 20, 81], [14, 5, 9], [24, 60, 9], [56, 15, 1]))
    if measure.independence is None:
        assert np.ptp(independence_values) > 1e-6
    else:
        np.testing.assert_allclose(independence_values, measure.independence, atol=1e-12)


def test_property_checks_and_selection_accept_user_defined_measure():
    rm.measures.register("agreement_gap", aliases=["gap"])(lambda t: t.a * t.d - t.b * t.c)
    assert get("gap").properties == {"confirmation", "symmetric", "monotone", "always_defined"}
    assert "agreement_gap" in [measure.name for measure in rm.measures.select("confirmation", null_invariant=False)]
    with pytest.raises(rm.InputError, match="already registered"):
        rm.measures.register("lift")(lambda t: t.a)


def test_lookup_resolves_aliases_and_suggests_names():
    assert get("mutualInformation").name == "normalized_mutual_information"
    assert get("Mutual_Information").name == "mutual_information"
    assert [get(name).name for name in ("LIC", "rhsSupport", "centeredConfidence")] == [
        "lift_increase",
        "rhs_support",
        "added_value",
    ]
    with pytest.raises(rm.InputError, match="Did you mean 'kulczynski'"):
        get("kulczinsky")


def test_count_based_measures_require_sample_size():
    with pytest.raises(rm.InputError, match="sample_size"):
        get("chi_squared")(rm.Contingency(0.3, 0.1, 0.1, 0.5))
    assert get("chi_squared")(rm.Contingency(0.375, 0.125, 0.125, 0.375, sample_size=160_000)) == 40_000
    assert get("chi_squared")(rm.Contingency(*np.array([60_000, 20_000, 20_000, 60_000], np.int32))) == 40_000


@given(st.tuples(*[st.integers(0, 40)] * 4).filter(any))
def test_exact_tests_match_rational_arithmetic(cells):
    n11, n10, n01, _ = cells
    with_a, with_b, total = n11 + n10, n11 + n01, sum(cells)
    probabilities = [
        Fraction(comb(with_b, k) * comb(total - with_b, with_a - k), comb(total, with_a)) for k in range(with_a + 1)
    ]
    quantile = next(k for k in range(with_a + 1) if sum(probabilities[: k + 1]) >= Fraction(99, 100))
    expected = {
        "fisher": sum(probabilities[n11:]),
        "fisher_substitutes": sum(probabilities[: n11 + 1]),
        "hyper_confidence": sum(probabilities[:n11]),
        "hyper_lift": n11 / quantile if quantile else inf if n11 else nan,
    }
    actual = {name: get(name)(rm.Contingency(*cells)) for name in expected}
    assert actual == pytest.approx(
        {name: float(value) for name, value in expected.items()}, rel=1e-11, abs=0, nan_ok=True
    )


def test_fisher_matches_scipy_on_large_tables():
    n11, n10, n01, n00 = np.random.default_rng(0).multinomial(3_000_000, [0.0602, 0.14, 0.24, 0.5598], 20).T
    expected = stats.hypergeom.sf(n11 - 1, 3_000_000, n11 + n10, n11 + n01)
    np.testing.assert_allclose(get("fisher")(rm.Contingency(n11, n10, n01, n00)), expected, rtol=1e-7)


@parametrize_measure
@pytest.mark.parametrize(
    ("probabilities", "sample_size"),
    [((0.3, 0.1, 0.2, 0.4), 200), ((0.02, 0.08, 0.05, 0.85), 300), ((0.09, 0.21, 0.21, 0.49), 400)],
)
def test_intervals_have_nominal_coverage(measure, probabilities, sample_size):
    draws = np.random.default_rng(0).multinomial(sample_size, probabilities, 1500)
    low, high = measure.interval(rm.Contingency(*draws.T), 0.95)
    true_value = measure(rm.Contingency(*np.rint(sample_size * np.array(probabilities))))
    coverage = np.mean((low <= true_value + 1e-12) & (true_value - 1e-12 <= high))
    assert coverage > 0.925
    if sample_size == 200 and measure.name != "representativity":
        assert coverage < 0.98


def test_intervals_approximate_wilson_and_wald_intervals():
    table = rm.Contingency(300, 100, 200, 400)
    assert get("confidence").interval(table) == pytest.approx(
        stats.binomtest(300, 400).proportion_ci(method="wilson"), abs=5e-4
    )
    margin = 1.96 * sqrt(1 / 300 + 1 / 100 + 1 / 200 + 1 / 400)
    assert get("log_odds_ratio").interval(table) == pytest.approx((log(6) - margin, log(6) + margin), abs=5e-3)
    low, high = get("yule_q").interval(rm.Contingency(1, 0, 50, 50))
    assert low < 0 and high == 1


@given(rows=small_baskets, confidence=st.sampled_from([0, 0.6]), constrained=st.booleans())
def test_improvement_compares_with_every_more_general_rule(rows, confidence, constrained):
    rows = [*rows, ["a", "b"]]
    options = {"consequents": ["a", "b"], "min_len": 3} if constrained else {}
    rules = rm.mine_rules(rows, min_count=1, min_confidence=confidence, max_consequent=2, **options)[::2]
    for rule in rules.to_pandas(["improvement", "boost", "LIC"]).itertuples():
        general_antecedents = oracle.iterate_subsets(rule.antecedent, 1, len(rule.antecedent) - 1)
        best_confidence = max(
            (
                oracle.count_itemset(rows, {*antecedent, *rule.consequent}) / oracle.count_itemset(rows, antecedent)
                for antecedent in general_antecedents
            ),
            default=0,
        )
        assert rule.improvement == rule.confidence - best_confidence
        assert rule.boost == rule.LIC == (rule.confidence / best_confidence if best_confidence else inf)


def test_itemsets_support_only_itemset_measures():
    itemsets = rm.mine_itemsets(parse_baskets("abc abc ab a c"), min_count=2, min_len=3)
    values = itemsets.to_pandas(["allConfidence", "crossSupportRatio", "lift"]).iloc[0, 3:].tolist()
    assert values == pytest.approx([0.5, 0.75, 0.4 / (0.8 * 0.6 * 0.6)])
    with pytest.raises(rm.InputError, match="2×2"):
        itemsets["phi"]


def test_catalogue_page_and_command_list_registered_measures():
    assert (ROOT / "docs" / "catalogue.md").read_text("utf-8") == render_catalogue_page() + "\n"
    output = run_command("measures", "--property", "null_invariant").stdout
    assert "jaccard" in output and "yule_q" not in output


@pytest.mark.parametrize("cells", [(30, 10, 20, 40), (3, 0, 8, 60), (9, 0, 0, 20), (0, 7, 2, 500), (1, 1, 1, 1)])
def test_interval_endpoints_match_dense_random_search(cells):
    directions = np.random.default_rng(0).normal(size=(4, 200_000))
    half_residuals = 1.959964 / 2 * directions / np.linalg.norm(directions, axis=0)
    means = (half_residuals + np.sqrt(np.array(cells)[:, None] + half_residuals**2)) ** 2
    for name in ("yule_q", "phi", "confidence", "cosine", "leverage", "all_confidence", "kappa"):
        values = get(name)(rm.Contingency(*means))
        expected_interval = np.nanmin(values), np.nanmax(values)
        assert get(name).interval(rm.Contingency(*cells)) == pytest.approx(
            expected_interval, abs=0.04 * (expected_interval[1] - expected_interval[0])
        ), name
