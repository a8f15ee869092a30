"""Mines association rules by support and confidence."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from rulemine._core.constraints import MAX_RESULTS, UNLIMITED_COUNT, Constraints, Limits, compute_min_count
from rulemine._engine.backend import MiningBackend
from rulemine._engine.design import VariableSelection
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._engine.size_estimation import EVIDENCE_THRESHOLD
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, IntArray, Label
from rulemine.measures import Measure, MeasureLike, get
from rulemine.mining._groups import mine_data
from rulemine.mining._search import (
    SubsetSearchResult,
    check_top_k,
    resolve_min_count,
    search_top_k,
    search_with_subsets,
)
from rulemine.results import Rules
from rulemine.results._itemset_table import ItemsetTable
from rulemine.results._patterns import is_support
from rulemine.results._rule_generation import RuleGenerator

_MAX_UNCHECKED_OCCURRENCES = 30_000_000  # above this many item occurrences, the rule count is estimated first
_SAMPLE_SIZE = 30_000


@overload
def mine_rules(data: DataLike, *arguments: Any, group_by: Iterable[Any], **options: Any) -> dict[Any, Rules]: ...


@overload
def mine_rules(data: DataLike, *arguments: Any, **options: Any) -> Rules: ...


@use_execution_context  # type: ignore[misc]
def mine_rules(
    data: DataLike,
    min_support: float | None = None,
    min_confidence: float = 0.0,
    *,
    min_count: float | None = None,
    max_support: float | None = None,
    min_len: int | None = None,
    max_len: int | None = None,
    max_consequent: int | None = 1,
    antecedents: Iterable[Label] | None = None,
    consequents: Iterable[Label] | None = None,
    top_k: int | None = None,
    by: MeasureLike = "support",
    group_by: VariableSelection = None,
    min_group_size: int = 1,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> Rules | dict[Any, Rules]:
    """Mine the rules that reach a minimum support and confidence. Pass `min_support` or `min_count`, or `top_k`.

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The data to mine.
    min_support : float, optional
        The minimum fraction of rows that contain both antecedent and consequent. All bounds are inclusive.
    min_confidence : float
        The minimum fraction of the rows with the antecedent that also contain the consequent.
    min_count : float, optional
        The minimum number of rows, as an alternative to `min_support`.
    max_support : float, optional
        The maximum fraction of rows.
    min_len, max_len : int, optional
        The minimum and maximum number of items in antecedent and consequent together.
    max_consequent : int or None
        The maximum number of items in the consequent, or None for no limit.
    antecedents, consequents : iterable, optional
        The items that are allowed in the antecedent, and in the consequent.
    top_k : int, optional
        Keep only the `top_k` best results, best first. Ties favour the shorter pattern.
    by : str, Measure or callable
        The measure by which `top_k` ranks. Any measure other than support also needs `min_support` or `min_count`.
    group_by : str, list, Series or array, optional
        Mine each group of rows separately: names of attributes or columns, or one value per row. Rows without a value
        are omitted. Thresholds and `top_k` apply within a group, and `max_results` to all groups together.
    min_group_size : int
        With `group_by`, omit the groups with fewer rows.
    max_results : int or None
        The maximum number of results. Exceeding it raises `TooManyResultsError`.
    threads : int, optional
        The number of threads. The default is all cores.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long operations in a terminal or notebook.

    Returns
    -------
    Rules or dict
        The rules, in an order that depends only on the data. With `group_by`, a dict of them by group, in
        sorted order; several variables give tuples as keys.

    Examples
    --------
    >>> rules = mine_rules([["a", "b"], ["a", "b"], ["a", "c"]], min_count=2, min_confidence=0.9)
    >>> [(rule.antecedent, rule.consequent) for rule in rules]
    [(('b',), ('a',))]
    """
    measure = get(by)
    limits = Limits.from_options(max_results, "rules")
    # Each group reads these again.
    antecedents, consequents = (
        list(side) if isinstance(side, Iterator) else side for side in (antecedents, consequents)
    )

    def mine_backend(backend: MiningBackend) -> Rules:
        scale = backend.marginals.scale
        threshold = resolve_min_count(compute_min_count(scale, min_support, min_count), top_k, measure)
        constraints = Constraints.from_options(scale, threshold, max_support, min_len, max_len, min_pattern_len=2)
        constraints = constraints.add_rule_options(
            backend.marginals.labels, min_confidence, max_consequent, antecedents, consequents
        )
        find_rules = partial(_find_rules, backend)
        if top_k is None:
            return find_rules(constraints, limits)
        k = check_top_k(top_k, limits)
        if is_support(measure):
            return search_top_k(find_rules, backend.marginals, constraints, limits, k, initial_item_rank=math.isqrt(k))
        return _select_top_rules(create_rule_generator(backend, constraints, limits), k, measure)

    return mine_data(mine_backend, data, group_by, min_group_size, limits)


def _search_itemsets(backend: MiningBackend, constraints: Constraints, limits: Limits) -> SubsetSearchResult:
    if constraints.min_len == 2 and constraints.max_count == UNLIMITED_COUNT:  # these bounds exclude only single items
        constraints = constraints.include_subsets()
    return search_with_subsets(backend, constraints, limits)


def create_rule_generator(
    backend: MiningBackend, constraints: Constraints, limits: Limits, *, stores_all_rules: bool = False
) -> RuleGenerator:
    """Mine from `backend` the itemsets that the rules under `constraints` require, and return their `RuleGenerator`.

    `limits.max_results` bounds the number of rules only if `stores_all_rules` is true.
    """
    itemsets, has_subsets = _search_itemsets(backend, constraints, limits)
    if (
        stores_all_rules
        and isinstance(itemsets, ItemsetSearch)
        and itemsets.total_length > max(_MAX_UNCHECKED_OCCURRENCES, limits.max_results)
    ):
        limits.check_result_count(_estimate_min_rule_count(itemsets, backend, constraints, limits))
    table = ItemsetTable(
        *itemsets.expand_itemsets(), backend.marginals, backend, constraints.min_count, constraints.max_len
    )
    del itemsets
    has_all_items = constraints.sides is None and constraints.searched_items is None
    return RuleGenerator(table, constraints, limits, has_subsets=has_subsets and has_all_items)


def _estimate_min_rule_count(
    itemsets: ItemsetSearch, backend: MiningBackend, constraints: Constraints, limits: Limits
) -> int:
    """Return a lower bound on the number of rules that satisfy `constraints`, from a sample of `itemsets`.

    A search that exceeds `limits` can then fail before all itemsets are expanded in memory. By Bernstein's inequality,
    the bound is too high with a probability below 1 / `EVIDENCE_THRESHOLD`.
    """
    sample_fraction = min(1.0, _SAMPLE_SIZE / itemsets.itemset_count)
    sample = ItemsetTable(
        *itemsets.sample_itemsets(sample_fraction, np.random.default_rng(0)),
        backend.marginals,
        backend,
        constraints.min_count,
    )
    rule_count = RuleGenerator(sample, replace(constraints, max_consequent=1), limits, has_subsets=False).count_rules()
    # An itemset yields at most one rule per item.
    max_length = max(math.log2(itemsets.itemset_count + 1), sample.itemsets.lengths.max(initial=0))
    slack = max_length * math.log(EVIDENCE_THRESHOLD)
    return int((rule_count - math.sqrt(2 * rule_count * slack) - slack) / sample_fraction)


def _find_rules(backend: MiningBackend, constraints: Constraints, limits: Limits) -> Rules:
    generator = create_rule_generator(backend, constraints, limits, stores_all_rules=True)
    return Rules(generator.table, generator.generate_rules(), generator.hypothesis_count)


def _select_top_rules(generator: RuleGenerator, k: int, by: Measure) -> Rules:
    """Return the `k` best rules by the measure `by`.

    Rules are ranked in batches, so the result limit applies only to their itemsets.
    """
    top_indices: IntArray = np.empty((3, 0), np.int32)
    for batch in generator.generate_rule_batches():
        candidates = Rules(generator.table, np.concatenate([top_indices, batch], axis=1), generator.hypothesis_count)
        top_rules = candidates._select_top_k(k, by)
        top_indices = top_rules._itemset_indices
    return top_rules
