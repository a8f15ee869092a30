"""The `Rules` class, with the filters and the recommendations of association rules."""

from collections import namedtuple
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from rulemine._core.itemset_array import ItemsetArray, take_objects
from rulemine._core.kernels.itemsets import gather_counts
from rulemine._core.table_items import find_absence_items
from rulemine._engine.backend import InMemoryBackend
from rulemine._engine.design import AUTO, VariableSelection
from rulemine._engine.target_rows import compute_item_columns, find_rows_with_target, find_target_column
from rulemine._serialization.store import Column
from rulemine._utils import checks
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.phrases import PhraseFormatter
from rulemine._utils.types import Array, DataLike, FloatArray, FrameLike, Int64Array, IntArray, Label, ObjectArray
from rulemine.measures import Contingency, Measure, MeasureLike, RuleFamily, get
from rulemine.measures._registry import ADJUSTED_LIFT, CLUSTER_COUNT
from rulemine.results._adjustment import Adjustment, RuleSides
from rulemine.results._evaluation import evaluate_rules
from rulemine.results._generalizations import find_general_confidences
from rulemine.results._importing import import_rules
from rulemine.results._itemset_table import ItemsetTable
from rulemine.results._patterns import (
    ColumnRenumberer,
    SetFactory,
    estimate_tuple_bytes,
    format_baselines,
    format_rule_sentences,
)
from rulemine.results._recommendation import RuleIndex, build_recommendation_table, convert_to_transactions
from rulemine.results._results import Measures
from rulemine.results._set_results import SetResults
from rulemine.results._significance import (
    adjust_p_values,
    are_significant,
    compute_p_values,
    resolve_adjustment,
    select_sound,
    transfer_adjustment,
)
from rulemine.results._trend import compute_rule_trend
from rulemine.transactions import Transactions

Rule = namedtuple("Rule", ["antecedent", "consequent", "count", "support", "confidence", "lift"])  # type: ignore[misc]
ValuedRule = namedtuple("ValuedRule", [*Rule._fields, "utility"])  # type: ignore[misc]
_MAX_LENGTH_TO_COUNT_ON_SAVE = 12  # the generalization count is exponential in the rule length
_MAX_RULES_TO_TEST_ON_SAVE = 100_000
_INTERVALS_PER_TASK = 2**12


class Rules(SetResults):
    """Association rules: rows with the `antecedent` tend to contain the `consequent`. See `Results` for indexing.

    The default measures are `count`, `support`, `confidence` and `lift`. If the data has prices, `utility` is the
    utility of the union of antecedent and consequent. `adjusted_lift` is the count over its expectation within the
    strata of the tests, by default basket sizes. After a test with `cluster_by`, `cluster_count` is the number of
    clusters that support a rule.

    Examples
    --------
    >>> rules = rm.mine_rules(baskets, min_count=2)
    >>> rules[0] in rules, (["butter"], ["bread"]) in rules
    (True, True)
    """

    _PATTERN_COLUMNS = ("antecedent", "consequent")
    _SAVED_KIND = "rules"
    _MEASURES = ("count", "support", "confidence", "lift")
    _ROW = Rule
    _ROW_WITH_UTILITY = ValuedRule

    def __init__(
        self,
        table: ItemsetTable,
        itemset_indices: IntArray,
        hypothesis_count: float | Callable[[], float],
        general_confidences: FloatArray | None = None,
        adjustment: Adjustment | None = None,
    ) -> None:
        super().__init__(table)
        # Each rule is a column, with the indices of its antecedent, its consequent and their union in the table.
        self._itemset_indices = np.ascontiguousarray(itemset_indices)
        self._antecedent_indices, self._consequent_indices, self._union_indices = self._itemset_indices
        self._hypothesis_count = hypothesis_count
        self._precomputed_general_confidences = general_confidences
        self._own_adjustment = adjustment  # None stands for the table's default

    @classmethod
    def from_pandas(cls, frame: FrameLike, n_rows: int | None = None, n_items: int | None = None) -> Self:
        """Import a table of rules, such as the output of `to_pandas`, mlxtend or arules.

        Parameters
        ----------
        frame : table
            A table with the columns `antecedent` and `consequent` (or their plurals, or `lhs` and `rhs`), and
            `support`. It also needs `confidence` and `lift`, or mlxtend's `antecedent support` and
            `consequent support`.
        n_rows : int, optional
            The number of rows in the mined data. Without it or a column `count`, counts are fractions and the sample
            size is unknown.
        n_items : int, optional
            The number of items in the mined data. Tests that correct for multiple testing require it.

        Returns
        -------
        Rules
            The rules, with no data attached.

        Examples
        --------
        >>> table = {"antecedent": [["a"]], "consequent": [["b"]], "support": [0.3], "confidence": [0.6], "lift": [1.5]}
        >>> Rules.from_pandas(table, n_rows=10).contingency.n01.tolist()
        [1.0]
        """
        return cls(*import_rules(frame, n_rows, n_items))

    @property
    def searched(self) -> float:
        """The number of rules that the search considered. `significant` corrects for this many tests."""
        return self._hypothesis_count() if callable(self._hypothesis_count) else self._hypothesis_count

    @property
    def assumptions(self) -> str:
        """A sentence on the strata and clusters of the tests that selected these rules, or "" if none did."""
        return self._adjustment.design.format_assumptions() if self._is_tested else ""

    @property
    def contingency(self) -> Contingency:
        """The 2×2 contingency tables of all rules."""
        return self._build_contingency(slice(None))

    def interval(self, measure: MeasureLike, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Return each rule's confidence interval for a measure.

        Parameters
        ----------
        measure : str, Measure or callable
            Any measure of the 2×2 table.
        level : float
            The confidence level.

        Returns
        -------
        low, high : ndarray
            The lower and upper bounds.

        Examples
        --------
        >>> low, high = rm.mine_rules(baskets, min_count=2, min_confidence=1).interval("confidence")
        >>> high.tolist()
        [1.0]
        """
        resolved_measure = get(measure)
        tasks = split_range(len(self), _INTERVALS_PER_TASK) or [(0, 0)]
        bounds = map_tasks(lambda span: resolved_measure.interval(self._build_contingency(slice(*span)), level), tasks)
        low, high = np.concatenate(bounds, axis=1)
        return low, high

    def involving(self, items: Label | Iterable[Label], *, side: str | None = None, every: bool = False) -> Self:
        """Return the rules that contain any or all of `items`.

        Parameters
        ----------
        items : label or iterable
            One item or several.
        side : str, optional
            The side to search: "antecedent" or "consequent". The default is both together.
        every : bool
            Whether a rule must contain all of `items`, rather than any.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> len(rm.mine_rules(baskets, min_count=2).involving("bread", side="consequent"))
        1
        """
        itemsets = self._table.itemsets
        indices = self._union_indices
        if side is not None:
            side_index = self._PATTERN_COLUMNS.index(checks.check_choice("side", side, self._PATTERN_COLUMNS))
            indices = self._itemset_indices[side_index]
        if len(self) < len(itemsets):
            return self[self._build_containment_mask(itemsets.take(indices), items, every)]
        return self[self._build_containment_mask(itemsets, items, every)[indices]]

    def without_mirrors(self) -> Self:
        """Keep the rule with the higher confidence from each pair A → B and B → A, or the first rule if they tie.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).without_mirrors()["antecedent"].tolist()
        [('butter',)]
        """
        order = np.argsort(-self["confidence"], kind="stable")
        sides = (self._antecedent_indices, self._consequent_indices)
        pair_keys = np.minimum(*sides).astype(np.int64) << 32 | np.maximum(*sides)
        return self[np.sort(order[np.unique(pair_keys[order], return_index=True)[1]])]

    def non_redundant(self) -> Self:
        """Drop each rule for which a proper subset of its antecedent predicts its consequent with no lower confidence.

        The generalization need not be in this table.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> rules = rm.mine_rules(baskets, min_count=1, consequents=["bread"])
        >>> len(rules), len(rules.non_redundant())
        (3, 2)
        """
        has_singleton_antecedent = self._table.itemsets.get_lengths(self._antecedent_indices) == 1
        return self[(self["confidence"] > self._general_confidences) | has_singleton_antecedent]

    def significant(
        self,
        alpha: float = 0.05,
        *,
        test: str = "fisher",
        correction: str = "holm",
        stratify_by: VariableSelection = AUTO,
        cluster_by: VariableSelection = None,
        weight_type: str | None = None,
    ) -> Self:
        """Return the rules whose antecedent and consequent have a statistically significant positive association.

        Parameters
        ----------
        alpha : float
            The significance level.
        test : str
            The test: "fisher" or "chi_squared".
        correction : str
            The multiple-testing correction: "holm", "bh" (Benjamini–Hochberg) or "none". It corrects for all
            `searched` rules, not only for those in this table.
        stratify_by : str, list, Series, array or False
            The strata within which a rule must also hold, as for `discover`. The default keeps those of earlier tests.
        cluster_by : str, Series or array, optional
            The clusters of dependent rows, as for `discover`. The default keeps those of earlier tests.
        weight_type : str, optional
            "frequency" or "sampling", as for `discover`.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> len(rm.mine_rules(baskets, 0.5).significant()), len(rm.mine_rules(baskets * 50, 0.5).significant())
        (0, 2)
        """
        checks.check_open_unit_interval("alpha", alpha, 0.05)
        rules = self._prepare_tests(stratify_by, cluster_by, weight_type, is_corrected=correction != "none")
        p_values = compute_p_values(rules.contingency, test)
        if not rules._adjustment.is_plain:
            p_values = adjust_p_values(p_values, rules._get_sides(), rules._adjustment, self.searched, alpha)
        return rules[are_significant(p_values, self.searched, alpha, correction)]

    def sound(
        self,
        alpha: float = 0.05,
        *,
        stratify_by: VariableSelection = AUTO,
        cluster_by: VariableSelection = None,
        weight_type: str | None = None,
    ) -> Self:
        """Return the rules that pass the tests of `discover`, which require them to be significant and productive.

        A rule is productive if it is significantly better than each rule with one antecedent item fewer.

        Parameters
        ----------
        alpha : float
            The family-wise error rate: the probability of returning any rule if the items are independent. It is
            divided among all possible rules.
        stratify_by : str, list, Series, array or False
            The strata within which a rule must also hold, as for `discover`. The default keeps those of earlier tests.
        cluster_by : str, Series or array, optional
            The clusters of dependent rows, as for `discover`. The default keeps those of earlier tests.
        weight_type : str, optional
            "frequency" or "sampling", as for `discover`.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> rules = rm.mine_rules(two_kinds, 0.1)
        >>> len(rules), len(rules.sound())
        (18, 12)
        """
        checks.check_open_unit_interval("alpha", alpha, 0.05)
        rules = self._prepare_tests(stratify_by, cluster_by, weight_type)
        return rules[
            select_sound(rules._table, rules._get_sides(), rules._gather_rule_counts(), rules._adjustment, alpha)
        ]

    def distinct(self, max_overlap: float = 0.5, data: DataLike = None) -> Self:
        """Drop each rule whose row overlap with an earlier retained rule exceeds `max_overlap`. Sort the rules first.

        Parameters
        ----------
        max_overlap : float
            The maximum Jaccard index between the rows that contain both sides of one rule and those of another.
        data : Transactions, matrix or baskets, optional
            The data, for rules that were saved without it.

        Returns
        -------
        Rules
            The selected rules, in the same order.

        Examples
        --------
        >>> len(rm.mine_rules(two_kinds, 0.1).sort("lift").distinct())
        2
        """
        if checks.check_fraction("max_overlap", max_overlap) == 1:
            return self
        # Rules with the same union overlap completely, unless they cover no rows, which is possible in new data.
        is_candidate = (self._get_counts() == 0) | (data is not None)
        is_candidate[np.unique(self._union_indices, return_index=True)[1]] = True
        candidate_indices = np.flatnonzero(is_candidate)
        table = self._table.take(self._union_indices[candidate_indices])
        unions = table.itemsets
        backend = table.backend
        if data is not None or backend is None:
            transactions = self._marginals.add_required_absences(self._resolve_transactions(data), unions)
            self._marginals.check_match(unions, transactions._database.labels, transactions._database.bins)
            backend = InMemoryBackend(transactions, self._marginals)
        distinct_indices = backend.select_distinct(unions, max_overlap, np.full(len(unions), -1), len(unions))
        return self[candidate_indices[distinct_indices]]

    def rescore(self, data: DataLike) -> Self:
        """Return the same rules, counted in `data`, such as a hold-out set.

        `significant` then corrects only for these rules, so `data` must not have been used to select them.

        Parameters
        ----------
        data : Transactions, matrix, baskets or scan
            The new data. Items are matched by label. Different bins, or labels that differ only in type, case or
            spacing, raise an error. For rules of `discover(target=)`, rows with a missing target are excluded.

        Returns
        -------
        Rules
            The rules with their new counts, in the same order.

        Examples
        --------
        >>> rules = rm.mine_rules(baskets, min_count=2, min_confidence=1)
        >>> rules.rescore([["butter"], ["butter", "bread"]])["confidence"].tolist()
        [0.5]
        """
        table, itemset_indices = self._compact_table()
        table = table.recount_in_data(self._drop_rows_without_target(data))
        return type(self)(table, itemset_indices, len(self), None, transfer_adjustment(self._own_adjustment, table))

    def compute_trend(self, time: VariableSelection, period: str | None = None) -> pd.DataFrame:
        """Count each rule in each period of the mined data. For other data or saved rules, call `rescore` first.

        Parameters
        ----------
        time : str, Series or array
            The date of each row: the name of an attribute, a Series indexed by id, or an array. Rows without a date
            are omitted.
        period : str, optional
            A period alias of pandas, such as "D", "W", "M", "Q" or "Y". By default, dates are grouped by month, and
            any other value, such as a week number, is a period of its own.

        Returns
        -------
        DataFrame
            One row per rule and period with data: `rule`, the index of the rule in this table, `period`, and the
            `count`, `support`, `confidence` and `lift` within that period. An undefined measure is NaN.

        Examples
        --------
        >>> rules = rm.mine_rules(baskets, min_count=2, consequents=["butter"])
        >>> rules.compute_trend(["2026-01-05", "2026-01-20", "2026-02-03", "2026-02-17"], "M")
           rule   period  count  support  confidence  lift
        0     0  2026-01      2      1.0         1.0   1.0
        1     0  2026-02      0      0.0         0.0   NaN
        """
        return compute_rule_trend(*self._compact_table(), time, period)

    def counterexamples(self, position: int, data: DataLike = None) -> Transactions:
        """Return the rows of `data` that contain the antecedent but not the consequent of the rule at `position`.

        Parameters
        ----------
        position : int
            The zero-based index of the rule.
        data : Transactions, matrix or baskets, optional
            The data to select from. The default is the mined data.

        Returns
        -------
        Transactions
            The matching rows, with their `ids`.

        Examples
        --------
        >>> list(rm.mine_rules(baskets, min_count=2, consequents=["butter"]).counterexamples(0))
        [('bread',)]
        """
        transactions = self._resolve_transactions(data)
        has_antecedent, has_consequent = (
            self._compute_cover(transactions, side) for side in self[position]._get_pattern_columns().values()
        )
        return transactions[has_antecedent & ~has_consequent]

    def recommend(
        self, baskets: DataLike, k: int = 5, *, by: MeasureLike = "confidence", fill: bool = False
    ) -> pd.DataFrame:
        """Recommend up to `k` items that each basket lacks, each with the highest-ranked rule that predicts it.

        For a row of a table, at most one value is recommended per column, and only for columns that have no value.
        The first call builds an index of the rules. For the highest hit rate, use `fit_recommender` instead.

        Parameters
        ----------
        baskets : iterable, Transactions, matrix or frame
            One basket or many; one row of a table may be a dict. Items absent from the mined data cause a warning.
        k : int
            The maximum number of items per basket.
        by : str, Measure or callable
            The measure that ranks the rules. Ties are broken by higher support.
        fill : bool
            Whether to pad each list to `k` with the most frequent items. For those, `rule` is −1 and measures are NaN.

        Returns
        -------
        DataFrame
            One row per recommendation. `basket` is the basket's id, `rank` starts at 1, and `rule` is the index of the
            rule in this table. The rule's sides and measures follow.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).recommend(["butter"])["item"].tolist()
        ['bread']
        """
        k = checks.check_integer("k", k)
        order, index = self._get_index(get(by))
        database = convert_to_transactions(baskets, self._marginals)._database
        basket_indices, ranks, rule_ranks, items = index.recommend_for_baskets(database, k, fill=fill)
        leading_columns = {"basket": database.ids[basket_indices], "rank": ranks}
        return build_recommendation_table(self, leading_columns, items, order, rule_ranks, get(by))

    def evaluate(self, test: DataLike, k: int = 5, *, by: MeasureLike = "confidence", seed: int = 0) -> pd.DataFrame:
        """Evaluate `recommend`: hold out one item of each basket with two or more, and test whether it is recommended.

        If all consequents are values of one column of a table, that column is held out instead.

        Parameters
        ----------
        test : Transactions, matrix or baskets
            Baskets that were not used to mine the rules.
        k : int
            The maximum number of recommendations per basket.
        by : str, Measure or callable
            The measure that ranks the rules.
        seed : int
            The random seed that selects the held-out items.

        Returns
        -------
        DataFrame
            One row each for the rules, the rules padded with popular items, and the most popular items alone.
            `hit_rate` is the fraction of the `baskets` whose held-out item was recommended, and `coverage` is the
            fraction with any recommendation. `items_offered` is the number of distinct recommended items.

        Examples
        --------
        >>> rm.mine_rules(two_kinds, 0.1).evaluate(two_kinds, k=1).loc["rules", "hit_rate"].round(2).item()
        1.0
        """
        _, antecedents, consequents = self._rank_sides(get(by))
        database = self._resolve_transactions(self._drop_rows_without_target(test))._database
        self._marginals.check_match(ItemsetArray.from_parts([antecedents, consequents]), database.labels, database.bins)
        marginals = self._marginals.restore_omitted(database, estimate_counts=True)
        antecedents, consequents = (
            ItemsetArray(side.offsets, side.items.astype(marginals.labels.dtype)) for side in (antecedents, consequents)
        )
        return evaluate_rules(antecedents, consequents, marginals, database, checks.check_integer("k", k), seed)

    def _drop_rows_without_target(self, data: DataLike) -> DataLike:
        """If `discover` found these rules for a target, return `data` without the rows that it would leave out."""
        if not (self._own_adjustment and self._own_adjustment.design.has_target) or is_partitioned(data):
            return data
        transactions = self._resolve_transactions(data)
        database, labels = transactions._database, self._marginals.labels
        base_ids = find_absence_items(labels)
        consequent_ids = self._get_pattern_columns()["consequent"].find_used_items().tolist()
        target_ids = labels.map_ids_to(database.labels)[[base_ids.get(item, item) for item in consequent_ids]]
        is_target = np.isin(np.arange(len(database.labels)), target_ids)
        is_in_column = find_target_column(compute_item_columns(database), is_target)
        rows = find_rows_with_target(transactions, is_target, is_in_column)
        return transactions if rows is None else transactions[rows]

    def _get_index(self, measure: Measure) -> tuple[IntArray, RuleIndex]:
        """Return the order of the rules by `measure`, and their index, which is built on first use."""
        cached = vars(self).get("_index")
        if cached is None or cached[0] != measure:
            order, antecedents, consequents = self._rank_sides(measure)
            cached = self._index = measure, order, RuleIndex(antecedents, consequents, self._marginals)
        return cached[1:]

    def _rank_sides(self, measure: Measure) -> tuple[IntArray, ItemsetArray, ItemsetArray]:
        """Return the indices, antecedents and consequents of the rules whose `measure` is not NaN, best first."""
        order = self._rank_rows(measure)
        antecedents, consequents = self[order]._get_pattern_columns().values()
        return order, antecedents, consequents

    def sentences(self) -> list[str]:
        """Return the rules as English sentences.

        Returns
        -------
        list of str
            One sentence per rule, with its counts. For tested rules, the baseline is that within the strata.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2, min_confidence=1).sentences()
        ['If butter, then bread: 2 of 2 (100%), against 75% overall.']
        """
        format_itemset = PhraseFormatter(self._marginals.labels.values).format_itemset
        antecedents, consequents = (map(format_itemset, side) for side in self._build_pattern_objects(tuple))
        *counts, consequent_counts = self._gather_rule_counts()
        scale = self._marginals.scale
        baselines = format_baselines(consequent_counts / float(scale.total or 1), "overall")
        if self._is_tested:
            baselines = self._adjustment.adjust_baselines(self._get_sides(), counts[1], baselines)
        return format_rule_sentences(antecedents, consequents, counts, scale, baselines)

    def __len__(self) -> int:
        return len(self._union_indices)

    def __reduce__(self) -> tuple[object, ...]:
        confidences = self._compute_general_confidences_to_save()
        general_confidences = None if np.isnan(confidences).any() else confidences
        adjustment = self._prepare_to_save()._adjustment.detach()
        return type(self), (*self._detach_table(), self.searched, general_confidences, adjustment)

    @property
    def _adjustment(self) -> Adjustment:
        return self._own_adjustment or self._table.default_adjustment

    @property
    def _is_tested(self) -> bool:
        return self._own_adjustment is not None and self._own_adjustment.is_applied

    def _replace_adjustment(self, table: ItemsetTable, adjustment: Adjustment) -> Self:
        confidences = self._precomputed_general_confidences
        return type(self)(table, self._itemset_indices, self._hypothesis_count, confidences, adjustment)

    def _prepare_tests(
        self,
        stratify_by: VariableSelection,
        cluster_by: VariableSelection,
        weight_type: str | None,
        *,
        is_corrected: bool = True,
    ) -> Self:
        """Return the same rules, with the sample size and the adjustment that the options of a test specify."""
        table = self._table.prepare_tests(weight_type, is_corrected=is_corrected)
        previous = self._adjustment if table is self._table else replace(self._adjustment, statistics={})
        return self._replace_adjustment(table, resolve_adjustment(previous, table, stratify_by, cluster_by))

    def _prepare_to_save(self) -> Self:
        if self._table.backend is None or (len(self) > _MAX_RULES_TO_TEST_ON_SAVE and not self._is_tested):
            return self
        return self._replace_adjustment(self._table, self._adjustment.store_statistics(self._get_sides()))

    def _get_sides(self) -> RuleSides:
        antecedents, consequents = self._get_pattern_columns().values()
        return RuleSides(
            antecedents, consequents, self._get_counts(), self._marginals.labels, np.zeros(len(self), bool)
        )

    def _compute_data_column(self, measure: Measure) -> Array | None:
        if measure is CLUSTER_COUNT:
            return self._adjustment.count_clusters(self._get_sides())
        if measure is not ADJUSTED_LIFT:
            return super()._compute_data_column(measure)
        if not self._adjustment.design.format_strata():
            return self["lift"]
        with np.errstate(invalid="ignore"):
            return self._get_counts() / self._adjustment.compute_expected_counts(self._get_sides())

    def _get_preview_details(self) -> tuple[str, Measures]:
        subtitle = " ".join(filter(None, [self._subtitle, self.assumptions]))
        return subtitle, self._adjustment.list_columns() if self._is_tested else None

    def _get_unions(self) -> ItemsetArray:
        return self._table.itemsets.take(self._union_indices)

    def _get_union_indices(self) -> IntArray:
        return self._union_indices

    def _compact_table(self) -> tuple[ItemsetTable, IntArray]:
        used_indices, itemset_indices = np.unique(self._itemset_indices, return_inverse=True)
        return self._table.take(used_indices), itemset_indices.reshape(3, -1).astype(np.int32)

    def _build_merged_results(self, table: ItemsetTable, itemset_indices: IntArray, other: Self) -> Self:
        adjustment = transfer_adjustment(self._own_adjustment, table) if other._is_tested else None
        return type(self)(table, itemset_indices.astype(np.int32), max(self.searched, other.searched), None, adjustment)

    def _take_rows(self, indices: IntArray) -> Self:
        # `vars` reads the cached property without computing it.
        confidences = vars(self).get("_general_confidences", self._precomputed_general_confidences)
        general_confidences = None if confidences is None else confidences[indices]
        itemset_indices = self._itemset_indices.take(indices, axis=1)
        adjustment = self._own_adjustment and self._own_adjustment.take(indices)
        return type(self)(self._table, itemset_indices, self._hypothesis_count, general_confidences, adjustment)

    def _get_lengths(self, rows: slice = slice(None)) -> IntArray:
        return self._table.itemsets.get_lengths(self._union_indices[rows])

    def _get_counts(self, rows: slice = slice(None)) -> Int64Array:
        return self._gather_counts(self._union_indices[rows])

    def _gather_counts(self, indices: IntArray) -> Int64Array:
        counts = np.empty(len(indices), np.int64)
        gather_counts(self._table.counts, indices, counts)
        return counts

    def _gather_rule_counts(self, rows: slice = slice(None)) -> tuple[Int64Array, ...]:
        """Return the counts of the unions, the antecedents and the consequents of `rows`, in fixed-point units."""
        index_arrays = (self._union_indices, self._antecedent_indices, self._consequent_indices)
        return tuple(self._gather_counts(indices[rows]) for indices in index_arrays)

    @cached_property
    def _general_confidences(self) -> FloatArray:
        """The maximum confidence among the generalizations of each rule."""
        if self._precomputed_general_confidences is not None:
            return self._precomputed_general_confidences
        return find_general_confidences(self._table, self._itemset_indices)

    def _compute_general_confidences_to_save(self) -> FloatArray:
        """Return `_general_confidences`, or NaN if they require counts that this method does not compute.

        Missing itemsets are counted only with a backend, and if no rule exceeds `_MAX_LENGTH_TO_COUNT_ON_SAVE` items.
        """
        can_count = (
            self._table.backend is not None and self._get_lengths().max(initial=0) <= _MAX_LENGTH_TO_COUNT_ON_SAVE
        )
        if can_count or self._precomputed_general_confidences is not None:
            return self._general_confidences
        return find_general_confidences(self._table, self._itemset_indices, may_count=False)

    def _build_contingency(self, rows: slice) -> Contingency:
        return self._marginals.build_contingency(*self._gather_rule_counts(rows))

    def _build_measure_input(self, rows: slice, scope: str) -> Contingency | RuleFamily:
        contingency = self._build_contingency(rows)
        return RuleFamily(contingency, self._general_confidences[rows]) if scope == "rule" else contingency

    def _get_pattern_columns(self) -> dict[str, ItemsetArray]:
        itemsets = self._table.itemsets
        return {
            "antecedent": itemsets.take(self._antecedent_indices),
            "consequent": itemsets.take(self._consequent_indices),
        }

    @cached_property
    def _side_indices(self) -> IntArray:
        """The indices of the itemsets that are the antecedent or the consequent of some rule."""
        is_side = np.zeros(len(self._table.itemsets), bool)
        is_side[self._itemset_indices[:2].astype(np.intp)] = True  # NumPy is slow with 32-bit indices
        return np.flatnonzero(is_side)

    def _build_pattern_objects(self, set_factory: SetFactory) -> list[ObjectArray]:
        """Return the sides as objects built by `set_factory`.

        Equal sides share an object, unless the table has more than 16 itemsets per rule.
        """
        itemsets = self._table.itemsets
        if 16 * len(self) < len(itemsets):
            return super()._build_pattern_objects(set_factory)
        objects = np.empty(len(itemsets), object)
        objects[self._side_indices] = itemsets.take(self._side_indices).to_objects(self._marginals.labels, set_factory)
        return [take_objects(objects, indices) for indices in self._itemset_indices[:2]]

    def _estimate_object_bytes(self) -> int:
        return estimate_tuple_bytes(self._table.itemsets.get_lengths(self._side_indices))

    def _find_used_items(self) -> IntArray:
        return self._table.itemsets.take(self._side_indices).find_used_items()

    def _serialize_metadata(self) -> dict[str, Any]:
        design = self._adjustment.design.serialize()
        return super()._serialize_metadata() | {
            "searched": self.searched,
            "design": design,
            "is_tested": self._is_tested,
        }

    def _serialize_columns(self, renumber: ColumnRenumberer) -> dict[str, Column]:
        sides = {name: renumber(itemsets) for name, itemsets in self._get_pattern_columns().items()}
        columns: dict[str, Column] = {name: (itemsets.offsets, itemsets.items) for name, itemsets in sides.items()}
        columns["antecedent_units"] = self._gather_counts(self._antecedent_indices)
        columns["consequent_units"] = self._gather_counts(self._consequent_indices)
        columns["units"] = self._get_counts()
        columns["best_general_confidence"] = self._compute_general_confidences_to_save()
        return columns | self._adjustment.statistics | self._serialize_utilities()
