"""Mines frequent, closed and maximal itemsets, and generators."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from rulemine._core.constraints import KINDS, MAX_RESULTS, Constraints, Limits, compute_min_count
from rulemine._core.itemset_array import ITEMSETS_PER_TASK
from rulemine._core.kernels.itemsets import mark_generators
from rulemine._engine.backend import MiningBackend
from rulemine._engine.design import VariableSelection
from rulemine._utils import checks
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.parallel import map_tasks, split_range, use_execution_context
from rulemine._utils.types import BoolArray, DataLike
from rulemine.errors import InputError
from rulemine.measures import MeasureLike, get
from rulemine.mining._groups import mine_data
from rulemine.mining._search import check_top_k, resolve_min_count, search_itemsets, search_top_k, search_with_subsets
from rulemine.results import Itemsets
from rulemine.results._itemset_table import ItemsetTable
from rulemine.results._patterns import is_support


@overload
def mine_itemsets(data: DataLike, *arguments: Any, group_by: Iterable[Any], **options: Any) -> dict[Any, Itemsets]: ...


@overload
def mine_itemsets(data: DataLike, *arguments: Any, **options: Any) -> Itemsets: ...


@use_execution_context  # type: ignore[misc]
def mine_itemsets(
    data: DataLike,
    min_support: float | None = None,
    *,
    kind: str = "frequent",
    min_count: float | None = None,
    max_support: float | None = None,
    min_len: int | None = None,
    max_len: int | None = None,
    top_k: int | None = None,
    by: MeasureLike = "support",
    group_by: VariableSelection = None,
    min_group_size: int = 1,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> Itemsets | dict[Any, Itemsets]:
    """Mine the itemsets that reach a minimum support. Pass `min_support` or `min_count`, or `top_k`.

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The data to mine.
    min_support : float, optional
        The minimum fraction of rows that contain an itemset. All bounds are inclusive.
    kind : str
        "frequent", "closed" (no superset has the same count), "maximal" (no superset is frequent) or "generators"
        (no subset has the same count). The kind is determined before `min_len` and `max_len` apply.
    min_count : float, optional
        The minimum number of rows, as an alternative to `min_support`.
    max_support : float, optional
        The maximum fraction of rows.
    min_len, max_len : int, optional
        The minimum and maximum number of items.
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
    Itemsets or dict
        The itemsets, in an order that depends only on the data. With `group_by`, a dict of them by group, in
        sorted order; several variables give tuples as keys.

    Examples
    --------
    >>> [(row.itemset, row.count) for row in mine_itemsets([["a", "b"], ["a", "b"], ["a", "c"]], min_count=2)]
    [(('a',), 3), (('b',), 2), (('a', 'b'), 2)]
    """
    measure = get(by)
    limits = Limits.from_options(max_results, checks.check_choice("kind", kind, KINDS))

    def mine_backend(backend: MiningBackend) -> Itemsets:
        scale = backend.marginals.scale
        threshold = compute_min_count(scale, min_support, min_count)
        if threshold is None and top_k is not None and kind == "maximal":
            raise InputError(
                f"{format_option('kind', kind)} requires a minimum support, which determines the maximal itemsets.",
                f"Pass {format_option_name('min_support')} or {format_option_name('min_count')} too.",
                option="min_support",
            )
        constraints = Constraints.from_options(
            scale, resolve_min_count(threshold, top_k, measure), max_support, min_len, max_len
        )
        constraints = replace(constraints, kind=kind)
        find_itemsets = partial(_find_itemsets, backend)
        if top_k is None:
            return find_itemsets(constraints, limits)
        k = check_top_k(top_k, limits)
        working_limits = limits.relax_for_intermediates()
        if is_support(measure) and kind != "maximal":
            return search_top_k(find_itemsets, backend.marginals, constraints, working_limits, k, initial_item_rank=k)
        candidates = find_itemsets(constraints, replace(working_limits, max_results=working_limits.max_patterns))
        return candidates._select_top_k(k, measure)

    return mine_data(mine_backend, data, group_by, min_group_size, limits)


def _find_itemsets(backend: MiningBackend, constraints: Constraints, limits: Limits) -> Itemsets:
    if constraints.kind == "generators":
        itemsets, has_subsets = search_with_subsets(backend, constraints, limits)
    else:
        itemsets = search_itemsets(backend, constraints, limits)
        has_subsets = False
    table = ItemsetTable(
        *itemsets.expand_itemsets(), backend.marginals, backend, constraints.min_count, constraints.max_len
    )
    del itemsets
    if constraints.kind == "generators":
        is_selected = constraints.are_within_bounds(table.counts, table.itemsets.lengths)
        table_with_subsets = (
            table if has_subsets else table.add_itemsets(table.itemsets.list_immediate_subsets(), limits)
        )
        is_selected &= _compute_generator_mask(table_with_subsets, len(table.itemsets))
        limits.check_result_count(int(np.count_nonzero(is_selected)))
        table = table.take(np.flatnonzero(is_selected))
    return Itemsets(table)


def _compute_generator_mask(table: ItemsetTable, itemset_count: int) -> BoolArray:
    """Return for each of the first `itemset_count` itemsets of `table` whether no subset has the same count."""
    index = table.index
    is_generator = np.empty(itemset_count, bool)
    map_tasks(
        lambda span: mark_generators(index, table.counts, span[0], is_generator[slice(*span)]),
        split_range(itemset_count, ITEMSETS_PER_TASK),
    )
    return is_generator
