"""The tests of `compare`, for a change in a rule's odds ratio or in an item's frequency, and the table of results.

A change must be significant both among all rows and within the strata, so strata only remove findings.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.association import ALL_ROWS, AssociationTester, AssociationTests, CountedTests
from rulemine._engine.design import Design
from rulemine._engine.grouped_rows import GroupSums
from rulemine._utils.display import format_percent
from rulemine._utils.phrases import PhraseFormatter
from rulemine._utils.types import BoolArray, DataLike, FloatArray, IntArray
from rulemine.measures import Contingency
from rulemine.measures._catalogue import compute_log_fisher_p
from rulemine.measures._stratified import LogLevels, StratifiedTables, compute_log_change_p, pool_tables
from rulemine.results import Rules
from rulemine.results._adjustment import Adjustment

_MEASURES = ("count", "support", "confidence", "lift", "adjusted_lift")
_PERIODS = ("before", "after")
_UNCHANGED = "unchanged"
_ALL_LEVELS = LogLevels(-math.inf, 0.0)


def _build_plain_tables(rules: Rules, signs: FloatArray) -> StratifiedTables:
    """Return the 2×2 tables of `rules` as tests with one stratum, in the directions `signs`."""
    tables = rules.contingency
    margins = np.concatenate(np.broadcast_arrays(tables.total, tables.with_a, tables.with_b))
    indices = np.arange(len(margins)).reshape(3, -1)
    return StratifiedTables(tables.observations(margins)[:, None], indices, tables.observations(tables.both), signs)


def _compute_directions(rule_pair: Sequence[Rules]) -> FloatArray:
    """Return 1 for each rule whose odds ratio is higher in the second of `rule_pair`, and otherwise −1."""
    first, second = (rules.contingency for rules in rule_pair)
    has_risen = second.a * second.d * first.b * first.c > first.a * first.d * second.b * second.c
    return np.where(has_risen, 1.0, -1.0)


def _test_odds_ratios(testers: Sequence[AssociationTester], counted_pair: Sequence[CountedTests]) -> FloatArray:
    """Return the log p-value of each rule's change between the two batches `counted_pair`, one of each of `testers`."""
    before, after = (counted.tables for counted in counted_pair)
    if not testers[0].has_design_effects:
        return compute_log_change_p(before, after)
    pooled = pool_tables(before, after).fit_odds_ratio(0.0).log_odds_ratio
    effects, variances = [], []
    for tester, counted in zip(testers, counted_pair, strict=True):
        effects.append(tester.compute_design_effects(counted, np.arange(len(pooled)), pooled))
        variances.append(1 / np.maximum(counted.tables.moments[1], 1e-9))
    return compute_log_change_p(before, after, np.average(effects, axis=0, weights=variances))


def _test_within_strata(
    rule_pair: Sequence[Rules], testers: Sequence[AssociationTester], signs: FloatArray
) -> FloatArray:
    """Return the log p-value of each rule's change in the direction `signs`, under the designs of `testers`."""
    test_pair = [rules._get_sides().build_tests() for rules in rule_pair]
    log_p = np.zeros(len(signs))
    for indices, _ in testers[0].split_into_batches(test_pair[0]):
        batches = (replace(tests.take(indices), signs=signs[indices]) for tests in test_pair)
        log_p[indices] = _test_odds_ratios(
            testers, list(map(AssociationTester.count_margins, testers, batches, strict=True))
        )
    if not testers[0].design.by_size:
        return log_p
    # Independent items have a plain odds ratio above 1 and a stratified one below 1, and both depend on the basket
    # sizes. So the association must be positive where it is stronger, or negative where it is weaker.
    positive_log_p = [
        tester.compute_log_p(tests, LogLevels(log_p, 0.0)) for tester, tests in zip(testers, test_pair, strict=True)
    ]
    negative_log_p = [
        _build_plain_tables(rules, -np.ones(len(signs))).compute_log_p(LogLevels(log_p, 0.0)) for rules in rule_pair
    ]
    existence_log_p = np.where(signs > 0, *np.minimum(positive_log_p[::-1], negative_log_p))
    return np.maximum(log_p, existence_log_p)


def _test_rules(
    rule_pair: Sequence[Rules], testers: Sequence[AssociationTester], log_level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the direction and the one-sided log p-value of each rule's change between the two tables of `rule_pair`.

    Only the rules whose plain test passes at `log_level` are tested with `testers`.
    """
    signs = _compute_directions(rule_pair)
    log_p = compute_log_change_p(_build_plain_tables(rule_pair[0], signs), _build_plain_tables(rule_pair[1], signs))
    if not testers[0].is_plain and len(indices := np.flatnonzero(log_p <= log_level)):
        adjusted_log_p = _test_within_strata([rules[indices] for rules in rule_pair], testers, signs[indices])
        log_p[indices] = np.maximum(log_p[indices], adjusted_log_p)
    return signs, log_p


def _test_items_within_strata(testers: Sequence[AssociationTester], ids: IntArray, signs: FloatArray) -> FloatArray:
    """Return the log p-value of a change in the direction `signs` in the frequency of each item of `ids`.

    It tests the association between the item and the period, within the strata of `testers`.
    """
    indices = np.array([np.full(len(ids), ALL_ROWS), np.full(len(ids), ALL_ROWS), np.arange(len(ids))])
    itemsets = ItemsetArray.from_matrix(ids[:, None], np.int32)
    tests = AssociationTests(itemsets, indices, np.zeros(len(ids), np.int64), signs, np.ones(len(ids), bool))
    log_p = np.zeros(len(ids))
    for batch_indices, batch in testers[0].split_into_batches(tests):
        counted_pair = [tester.count_margins(batch) for tester in testers]
        keys = np.union1d(counted_pair[0].keys, counted_pair[1].keys)
        earlier, later = (GroupSums(counted.keys, counted.tables.margins).reindex(keys) for counted in counted_pair)
        table_indices = counted_pair[0].tables.indices + np.array([[0], [1], [0]])  # A is the later period
        tables = StratifiedTables(
            np.vstack([earlier + later, later[-1]]), table_indices, later[:-1].sum(axis=1), batch.signs
        )
        # The item's residual is the score of a test whose A is independent of it, and contains half of the rows.
        effects = [
            tester.compute_design_effects(_halve_antecedents(counted), np.arange(len(batch)))
            for tester, counted in zip(testers, counted_pair, strict=True)
        ]
        log_p[batch_indices] = tables.compute_log_p(_ALL_LEVELS, np.maximum(*effects))
    return log_p


def _halve_antecedents(counted: CountedTests) -> CountedTests:
    """Return `counted`, whose tests have all rows as A, with margins in which A contains half of the rows."""
    tables = counted.tables
    margins = np.vstack([tables.margins, tables.margins[-1] / 2])
    return replace(counted, tables=replace(tables, margins=margins, indices=tables.indices + np.array([[0], [1], [0]])))


def _test_items(testers: Sequence[AssociationTester], ids: IntArray, log_level: float) -> FloatArray:
    """Return the one-sided log p-value of the change in the frequency of each item of `ids` between `testers`.

    Only the items whose plain test passes at `log_level` are tested within the strata.
    """
    cells = []
    for tester in testers:
        counts = tester.backend.marginals.item_counts[ids]
        tables = tester.backend.marginals.build_contingency(counts, counts, counts)
        cells.append(np.rint([tables.observations(tables.both), tables.observations(tables.neither)]))
    earlier, later = cells
    has_risen = later[0] * earlier[1] > earlier[0] * later[1]
    log_p = compute_log_fisher_p(Contingency(*np.where(has_risen, [*later, *earlier], [*earlier, *later])))
    if not testers[0].is_plain and len(indices := np.flatnonzero(log_p <= log_level)):
        signs = np.where(has_risen[indices], 1.0, -1.0)
        log_p[indices] = np.maximum(log_p[indices], _test_items_within_strata(testers, ids[indices], signs))
    return log_p


def _tabulate_items(testers: Sequence[AssociationTester], ids: IntArray, log_p: FloatArray) -> pd.DataFrame:
    """Return the rows of the result for the changed items `ids`, with their `log_p`, in the data of `testers`."""
    marginal_pair = [tester.backend.marginals for tester in testers]
    labels = marginal_pair[0].labels.objects[ids].tolist()
    columns: dict[str, Any] = {"antecedent": [()] * len(ids), "consequent": [(label,) for label in labels]}
    for period, marginals in zip(_PERIODS, marginal_pair, strict=True):
        supports = marginals.item_supports[ids]
        values = (marginals.scale.to_weights(marginals.item_counts[ids]), supports, supports, np.nan, np.nan)
        columns |= {f"{name}_{period}": value for name, value in zip(_MEASURES, values, strict=True)}
    is_absent = [marginals.item_counts[ids] == 0 for marginals in marginal_pair]
    return pd.DataFrame(
        columns | {"p_value": log_p, "change": np.select(is_absent, ["new item", "vanished item"], "item shift")}
    )


def _format_change(row: Any, phrases: PhraseFormatter) -> str:
    """Return a sentence for the `row` of the result, which has a change, with its labels formatted by `phrases`."""
    subject = f"{row.change.capitalize()}: "
    consequent = phrases.format_itemset(row.consequent)
    later, earlier = format_percent(row.confidence_after), format_percent(row.confidence_before)
    if not row.antecedent:
        return f"{subject}{consequent} is in {later} of the rows, against {earlier} before."
    return (
        f"{subject}if {phrases.format_itemset(row.antecedent)}, then {consequent}: "
        f"{later} ({row.adjusted_lift_after:.1f} times the expected), "
        f"against {earlier} ({row.adjusted_lift_before:.1f} times) before."
    )


def _find_frequent_items(mined_rules: Sequence[Rules], rule_pair: Sequence[Rules]) -> IntArray:
    """Return the ids in `rule_pair` of the items that reach the minimum count of either of `mined_rules`."""
    masks: list[BoolArray] = [
        rules._marginals.item_counts >= max(mined._min_count, 1)
        for mined, rules in zip(mined_rules, rule_pair, strict=True)
    ]
    return np.flatnonzero(masks[0] | masks[1])


def tabulate_changes(
    mined_rules: Sequence[Rules], after: DataLike, designs: Sequence[Design], weight_type: str | None, alpha: float
) -> pd.DataFrame:
    """Build the result of `compare` from `mined_rules` and `designs`, which have an entry for each data set.

    The union of the rules is rescored on `after`, and tested with `weight_type` at the family-wise level `alpha`.
    """
    union = mined_rules[0] | mined_rules[1]
    rule_pair, testers = [], []
    for rules, design in zip((union, union.rescore(after)), designs, strict=True):
        table = rules._table.prepare_tests(weight_type, is_corrected=True)
        assert table.backend is not None
        testers.append(AssociationTester(table.backend, design))
        rule_pair.append(rules._replace_adjustment(table, Adjustment(design, testers[-1])))
    # Both tests are conditional on counts that determine their family, so that selecting by support does not bias them.
    # Each family gets half of `alpha`, and each direction half of that.
    log_rule_factor = math.log(4 * max(sum(rules.searched for rules in mined_rules), 1))
    log_item_factor = math.log(4 * max(len(union.items), 1))
    signs, log_p = _test_rules(rule_pair, testers, math.log(alpha) - log_rule_factor)
    passes_before, passes_after = (union._are_rows_in(rules) for rules in mined_rules)
    conditions = [log_p + log_rule_factor > math.log(alpha), (signs > 0) & ~passes_before, signs > 0, ~passes_after]
    table = union.to_pandas()[["antecedent", "consequent"]].assign(
        **{
            f"{name}_{period}": rules[name]
            for name in _MEASURES
            for period, rules in zip(_PERIODS, rule_pair, strict=True)
        },
        p_value=log_p + log_rule_factor,
        change=np.select(conditions, [_UNCHANGED, "new", "stronger", "vanished"], "weaker"),
    )
    ids = _find_frequent_items(mined_rules, rule_pair)
    item_log_p = _test_items(testers, ids, math.log(alpha) - log_item_factor) + log_item_factor
    if (has_changed := item_log_p <= math.log(alpha)).any():
        table = pd.concat([table, _tabulate_items(testers, ids[has_changed], item_log_p[has_changed])])
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    phrases = PhraseFormatter(union.items)
    sentences = [_format_change(row, phrases) for row in table[table["change"] != _UNCHANGED].itertuples()]
    return table.assign(
        p_value=np.exp(np.minimum(table["p_value"], 0)),
        change=table["change"].astype(str),
        sentence=pd.Series(sentences + [""] * (len(table) - len(sentences)), dtype=str),
    )
