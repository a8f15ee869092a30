"""The `SequentialRules` class."""

from collections import namedtuple
from collections.abc import Iterable
from typing import Self

import numpy as np
lazy import pandas as pd

from rulemine._core.sequence_database import TimeLimits
from rulemine._utils import checks
from rulemine._utils.phrases import PhraseFormatter
from rulemine._utils.types import Array, DataLike, Label
from rulemine.errors import InputError
from rulemine.measures import Contingency, Measure, MeasureLike, get
from rulemine.results._patterns import PatternColumn, format_baselines, format_rule_sentences
from rulemine.results._recommendation import build_recommendation_table
from rulemine.sequences._baselines import build_rule_contingency
from rulemine.sequences._pattern_array import PatternArray
from rulemine.sequences._recommendation import evaluate_next_items, prepare_histories, recommend_next_items
from rulemine.sequences._results import PatternTable, SequenceResults
from rulemine.sequences._sequences import to_sequence_database

SequentialRule = namedtuple("SequentialRule", ["antecedent", "consequent", "count", "support", "confidence", "lift"])  # type: ignore[misc]


def _format_window(limits: TimeLimits, is_single_step: bool) -> tuple[str, str]:
    """Return the phrases for the window after an antecedent and for its baseline, such as "in any 30 days"."""
    max_gap, max_span = (limits.max_window, None) if is_single_step else (limits.max_gap, limits.max_span)
    phrases = [] if max_gap is None else [f"within {limits.format_duration(max_gap)}"]
    if max_span is not None:
        phrases.append(f"within {limits.format_duration(max_span)} of the first step")
        return " and ".join(phrases), "in any window of that length"
    return phrases[0], f"in any {phrases[0].removeprefix('within ').removeprefix('1 ')}"


class SequentialRules(SequenceResults):
    """Rules from a pattern, the `antecedent`, to its next step, the `consequent`. See `Results` for selection.

    The default measures are `count`, `support`, `confidence` and `lift`. Any measure of the 2×2 table applies.
    With `max_gap` or `max_span`, measures compare the confidence with that in any window of the same length.

    Examples
    --------
    >>> rules = rm.mine_sequences(trips, min_count=2).rules()
    >>> (["tent"], "stove") in rules, rules["count"].tolist()
    (True, [2])
    """

    _PATTERN_COLUMNS = ("antecedent", "consequent")
    _SEQUENCE_COLUMN = "antecedent"
    _SAVED_KIND = "sequential rules"
    _MEASURES = ("count", "support", "confidence", "lift")
    _COUNT_COLUMNS = ("units", "antecedent_units", "consequent_units")
    _ROW = SequentialRule

    def __init__(self, table: PatternTable) -> None:
        super().__init__(table.add_baselines())

    @property
    def contingency(self) -> Contingency:
        """The 2×2 contingency tables of all rules, as defined in the documentation on sequences."""
        return self._build_measure_input(slice(None), "table")

    def involving(self, items: Label | Iterable[Label], *, side: str | None = None, every: bool = False) -> Self:
        """Select the rules that contain `items`.

        Parameters
        ----------
        items : label or iterable
            One item or several.
        side : str, optional
            "antecedent" or "consequent". By default, both sides are searched.
        every : bool
            Whether a rule must contain all of `items`, rather than any.

        Returns
        -------
        SequentialRules
            The selected rules, in the same order.

        Examples
        --------
        >>> len(rm.mine_sequences(trips, min_count=2).rules().involving("tent", side="consequent"))
        0
        """
        if side is None:
            return super().involving(items, every=every)
        side_index = self._PATTERN_COLUMNS.index(checks.check_choice("side", side, self._PATTERN_COLUMNS))
        patterns = self._derive_counted_patterns(self._table.patterns)[1 + side_index]
        return self[
            self._build_containment_mask(patterns.collect_distinct_items(len(self._marginals.labels)), items, every)
        ]

    def without_repeats(self) -> Self:
        """Drop the rules whose consequent shares an item with their antecedent, such as tea → tea.

        Returns
        -------
        SequentialRules
            The selected rules, in the same order.

        Examples
        --------
        >>> rules = rm.mine_sequences([["tea", "tea", "jam"]], min_count=1, max_len=2).rules()
        >>> rules.without_repeats()["consequent"].tolist()
        [('jam',)]
        """
        return self[~self._table.patterns.build_repeat_mask(len(self._marginals.labels))]

    def top_per_antecedent(self, k: int, by: MeasureLike = "confidence") -> Self:
        """Select the top `k` rules of each antecedent.

        Parameters
        ----------
        k : int
            The maximum number of rules per antecedent.
        by : str, Measure or callable
            The measure that ranks the rules. Ties are broken by descending count.

        Returns
        -------
        SequentialRules
            The rules by descending antecedent count, and best first within each antecedent.

        Examples
        --------
        >>> rm.mine_sequences(trips, min_count=1, max_len=2).rules().top_per_antecedent(1)["consequent"].tolist()
        [('stove',), ('pan',), ('pan',)]
        """
        sorted_rules = self[self._rank_rows(get(by))]
        antecedents = sorted_rules._table.patterns.drop_last_steps()
        antecedent_ids = antecedents.find_first_duplicates(len(self._marginals.labels))
        order = np.lexsort((antecedent_ids, -sorted_rules._table.counts[1]))
        is_group_start = np.diff(antecedent_ids[order], prepend=-1) != 0
        ranks = np.arange(len(order)) - np.flatnonzero(is_group_start)[np.cumsum(is_group_start) - 1]
        return sorted_rules[order[ranks < checks.check_integer("k", k)]]

    def recommend(
        self, history: DataLike, k: int = 5, *, by: MeasureLike = "confidence", fill: bool = False
    ) -> pd.DataFrame:
        """Recommend the top `k` next items for `history`, each with the highest-ranked rule that predicts it.

        A rule applies if the history contains its antecedent, and a step immediately after the history's last step
        would satisfy `max_gap` and `max_span`. An item that is already in the history can be recommended again.

        Parameters
        ----------
        history : list or Sequences
            One list of steps, or many histories as `Sequences`. The times of a list are its positions, so time limits
            in other units do not apply to it. Items that were not in the mined data cause a warning.
        k : int
            The maximum number of items per history.
        by : str, Measure or callable
            The measure that ranks the rules. Ties are broken by descending count.
        fill : bool
            Whether to pad each list to `k` with the most frequent items. Their `rule` is −1, with no measures.

        Returns
        -------
        DataFrame
            One row per recommendation. `history` is the sequence's id, `rank` starts at 1, and `rule` is the index
            of the rule among these rules. The rule's antecedent, consequent and measures follow.

        Examples
        --------
        >>> rm.mine_sequences(trips, min_count=2).rules().recommend(["tent"])["item"].tolist()
        ['stove']
        """
        order = self._rank_rows(get(by))
        table, histories = prepare_histories(history, self._table.take(order))
        next_items = recommend_next_items(table, histories, checks.check_integer("k", k), fill)
        key_columns = {"history": histories.flat_database.ids[next_items.history_indices], "rank": next_items.ranks}
        return build_recommendation_table(
            self, key_columns, next_items.item_ids, order, next_items.rule_indices, get(by)
        )

    def evaluate(self, test: DataLike, k: int = 5, *, by: MeasureLike = "confidence") -> pd.DataFrame:
        """Evaluate `recommend` by holding out the last step of each `test` sequence that has two or more steps.

        Parameters
        ----------
        test : Sequences or lists
            Sequences that were not used to mine the rules.
        k : int
            The maximum number of recommended items per sequence.
        by : str, Measure or callable
            The measure that ranks the rules.

        Returns
        -------
        DataFrame
            One row each for the rules, the rules padded with popular items, and the most popular items alone.
            `hit_rate` is the fraction of the `sequences` for which a held-out item was recommended, and `coverage` is
            the fraction with any recommendation. `items_offered` counts the distinct recommended items.

        Examples
        --------
        >>> rules = rm.mine_sequences(trips, min_count=2).rules()
        >>> rules.evaluate([["tent", "stove"], ["tent", "pan"]], k=1).loc["rules", "hit_rate"].item()
        0.5
        """
        table = self._table.take(self._rank_rows(get(by)))
        return evaluate_next_items(table, to_sequence_database(test), checks.check_integer("k", k))

    def sentences(self) -> list[str]:
        """Format each rule as an English sentence.

        Returns
        -------
        list of str
            One sentence per rule, with its counts, and its window if there are time limits.

        Examples
        --------
        >>> rm.mine_sequences(trips, min_count=2).rules().sentences()
        ['If tent, then later stove: 2 of 3 (67%), against 50% overall.']
        >>> rm.mine_sequences(trips, min_count=2, max_gap=2).rules().sentences()
        ['If tent, then stove within 2 steps: 2 of 3 (67%), against 31% in any 2 steps.']
        """
        antecedents, consequents = self._build_pattern_objects(tuple)
        phrases = PhraseFormatter()
        conditions = map(phrases.format_steps, antecedents)
        outcomes = np.array(list(map(phrases.format_itemset, consequents)), object)
        baselines, counts, scale = self._table.get_baselines(), self._table.counts, self._marginals.scale
        has_window = ~np.isnan(baselines)
        outcomes[~has_window] = "later " + outcomes[~has_window]
        comparisons = np.array(format_baselines(counts[2] / float(scale.total or 1), "overall"), object)
        for is_single_step in (True, False):
            if (rows := has_window & ((self._table.patterns.n_steps == 2) == is_single_step)).any():
                window, scope = _format_window(self._table.time_limits, is_single_step)
                outcomes[rows] += f" {window}"
                comparisons[rows] = format_baselines(baselines[rows], scope)
        return format_rule_sentences(conditions, outcomes, counts[:2], scale, comparisons)

    def _evaluate_measures(self, measures: list[Measure]) -> list[Array]:
        """Keep `support` and `coverage` as fractions of the sequences, although a table's total may be larger."""
        columns = super()._evaluate_measures(measures)
        for index, measure in enumerate(measures):
            if self._table.time_limits and measure.builtin and measure.name in ("support", "coverage"):
                columns[index] = measure(self._marginals.build_contingency(*self._table.counts))
        return columns

    @staticmethod
    def _derive_counted_patterns(patterns: PatternArray) -> list[PatternArray]:
        return [patterns, *patterns.split_last_steps()]

    def _extract_steps(self, row: object) -> object:
        if not isinstance(row, tuple | list) or len(row) < 2:
            return ()
        return [*checks.ensure_list(row[0]), row[1]]

    def _get_pattern_columns(self) -> dict[str, PatternColumn]:
        patterns = self._table.patterns
        return {"antecedent": patterns.drop_last_steps(), "consequent": patterns.take_last_steps()}

    def _build_measure_input(self, rows: slice, scope: str) -> Contingency:
        if scope == "rule":
            raise InputError(
                "This measure compares a rule with more general ones, and does not apply to sequential rules."
            )
        return build_rule_contingency(
            self._table.counts[:, rows], self._table.get_baselines()[rows], self._marginals.scale
        )
