"""Backend-independent search strategies: mining itemsets together with their subsets, and the top k by support."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._engine.backend import ItemsetListResult, MiningBackend
from rulemine._engine.item_order import order_items
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.types import BoolArray
from rulemine.errors import InputError, TooManyResultsError
from rulemine.measures import Measure, get
from rulemine.results import Results
from rulemine.results._patterns import check_ranking, is_support

_TRIAL_MAX_ITEMSETS = 2_000_000  # the itemset limit of each trial in `search_with_subsets`
_INITIAL_BUDGET = 200_000
_INITIAL_TIE_ITEM_COUNT = 64

type SearchFunction[ResultsT] = Callable[[Constraints, Limits], ResultsT]


class SubsetSearchResult(NamedTuple):
    itemsets: ItemsetSearch | ItemsetListResult
    has_subsets: bool


def search_itemsets(
    backend: MiningBackend, constraints: Constraints, limits: Limits
) -> ItemsetSearch | ItemsetListResult:
    """Call `backend.search_itemsets` within `limits`, on only the items `constraints.searched_items`."""
    if constraints.searched_items is not None:
        sides = constraints.searched_items * np.uint8(ANTECEDENT | CONSEQUENT)
        constraints = replace(constraints, sides=sides, searched_items=None)
    return backend.search_itemsets(constraints, limits)


def search_with_subsets(backend: MiningBackend, constraints: Constraints, limits: Limits) -> SubsetSearchResult:
    """Mine from `backend` the itemsets that satisfy `constraints`, together with their subsets, within `limits`.

    Rules and generators need the counts of the subsets. If the search exceeds `_TRIAL_MAX_ITEMSETS` with the subsets
    but not without them, the subsets are omitted. `has_subsets` is then False, and the caller counts the subsets that
    it needs.
    """
    relaxed_constraints = constraints.include_subsets()
    if constraints.omits_subsets:
        trial_limits = replace(limits, max_patterns=min(limits.max_patterns, _TRIAL_MAX_ITEMSETS))
        with suppress(TooManyResultsError):
            return SubsetSearchResult(search_itemsets(backend, relaxed_constraints, trial_limits), has_subsets=True)
        with suppress(TooManyResultsError):
            return SubsetSearchResult(search_itemsets(backend, constraints, trial_limits), has_subsets=False)
    return SubsetSearchResult(search_itemsets(backend, relaxed_constraints, limits), has_subsets=True)


def resolve_min_count(min_count: int | None, top_k: int | None, by: Measure) -> int:
    """Return `min_count`, or 1 if it is None. None is valid only if `top_k` is set and `by` is support."""
    check_ranking(top_k, by)
    threshold_options = f"{format_option_name('min_support')} or {format_option_name('min_count')}"
    if min_count is None and top_k is None:
        remedy = (
            f"Pass {threshold_options}, or request the most frequent results with {format_option('top_k')}. "
            "`discover` needs no threshold."
        )
        raise InputError("No support threshold is set.", remedy, option="min_support")
    if min_count is None and not is_support(by):
        cause = (
            f"{format_option('by', by.name)} would rank the least frequent results first, "
            f"so {format_option_name('top_k')} also needs {threshold_options}."
        )
        raise InputError(cause, "Pass one of them.", option="min_support")
    return 1 if min_count is None else min_count


def check_top_k(top_k: int, limits: Limits) -> int:
    k = checks.check_integer("top_k", top_k)
    if k > limits.max_results:
        top_k_name, max_results_name = format_option_name("top_k"), format_option_name("max_results")
        cause = f"{top_k_name} ({k:,}) exceeds {max_results_name} ({limits.max_results:,})."
        raise InputError(cause, f"Lower {top_k_name} or raise {max_results_name}.", option="top_k")
    return k


def search_top_k[ResultsT: Results](
    find_results: SearchFunction[ResultsT],
    marginals: ItemMarginals,
    constraints: Constraints,
    limits: Limits,
    k: int,
    *,
    initial_item_rank: int,
    max_pattern_length: int | None = None,
) -> ResultsT:
    """Return the `k` results of highest support, by lowering `min_count` until `find_results` returns at least `k`.

    Ties favour shorter results, and then the search order. The first threshold is the count of the item whose frequency
    rank is `initial_item_rank`. Each trial has a small result budget, so that a trial whose threshold is too low fails
    early. The budget grows only when no threshold lies between `upper_bound`, which yields fewer than `k` results, and
    `lower_bound`, which exceeds the budget. `max_pattern_length` is the maximum length of a pattern, if that differs
    from the number of items, as for sequences.
    """
    counts = np.append(np.sort(marginals.item_counts)[::-1], 0)
    length_limit = max_pattern_length or len(counts)
    # These searches visit the items by descending count, and a result does not depend on the items that it lacks.
    is_plain_search = max_pattern_length is None and constraints.kind == "frequent" and constraints.sides is None
    budget = min(max(_INITIAL_BUDGET, 8 * k) + len(counts), limits.max_patterns)
    upper_bound = min(int(counts[0]), constraints.max_count) + 1  # a threshold that yields fewer than k results
    lower_bound = None  # a threshold that exceeds the budget
    threshold = min(int(counts[min(initial_item_rank, max(len(counts) - 2, 0))]), constraints.max_count)
    untied_results = None  # the results at `upper_bound`
    while True:
        trial = replace(constraints, min_count=max(threshold, constraints.min_count))
        trial_limits = replace(limits, max_results=budget, max_patterns=budget)
        try:
            results = find_results(trial, trial_limits)
            if len(results) >= k or trial.min_count == constraints.min_count:
                return results._select_top_k(k, get("support"))
            upper_bound, untied_results = trial.min_count, results
        except TooManyResultsError:
            lower_bound = trial.min_count
        if lower_bound is None:
            threshold = upper_bound * 3 // 5
            continue
        if upper_bound - lower_bound > max(1, upper_bound >> 40):
            threshold = (upper_bound + lower_bound) // 2
            continue
        with suppress(TooManyResultsError):
            if untied_results is None:
                untied_results = find_results(replace(constraints, min_count=upper_bound), trial_limits)
            trial = replace(constraints, min_count=lower_bound, max_len=min(constraints.max_len, length_limit))
            if is_plain_search:
                tie_count = k - len(untied_results)
                searched_items = _find_tie_items(find_results, marginals, trial, trial_limits, upper_bound, tie_count)
                searched_items[untied_results._find_used_items()] = True
                trial = replace(trial, searched_items=searched_items)
            if tied_results := _find_shortest_ties(find_results, trial, trial_limits, untied_results, k):
                return tied_results._select_top_k(k, get("support"))
        if budget == limits.max_patterns:
            limits.check_pattern_count(np.inf)
        budget = min(8 * budget, limits.max_patterns)
        threshold, lower_bound = lower_bound, None


def _find_shortest_ties[ResultsT: Results](
    find_results: SearchFunction[ResultsT], constraints: Constraints, limits: Limits, untied_results: ResultsT, k: int
) -> ResultsT | None:
    """Return the results at the smallest `max_len` that yields at least `k`, or None if none does.

    This handles the case in which the ties at `constraints.min_count` exceed `limits`, such as the subsets of one long
    basket. `max_len` starts at the maximum length among `untied_results`, so that all of those are included.
    """
    for max_len in range(int(untied_results["length"].max(initial=constraints.min_len)), constraints.max_len + 1):
        if len(results := find_results(replace(constraints, max_len=max_len), limits)) >= k:
            return results
    return None


def _find_tie_items(
    find_results: SearchFunction[Results],
    marginals: ItemMarginals,
    constraints: Constraints,
    limits: Limits,
    upper_bound: int,
    tie_count: int,
) -> BoolArray:
    """Return a mask of the items of the first `tie_count` results below `upper_bound`, by length and search order.

    A search emits the results on the m most frequent items before all others, so m is raised only until they suffice.
    """
    ids = order_items(marginals.item_counts, marginals.scale.total, constraints).ids
    is_tie_item = np.zeros(len(marginals.labels), bool)
    for length in range(constraints.min_len, constraints.max_len + 1):
        item_count = _INITIAL_TIE_ITEM_COUNT
        while True:
            searched_items = np.zeros_like(is_tie_item)
            searched_items[ids[-item_count:]] = True
            results = find_results(replace(constraints, max_len=length, searched_items=searched_items), limits)
            tie_indices = np.flatnonzero((results["length"] == length) & (results._get_counts() < upper_bound))
            if len(tie_indices) >= tie_count or item_count >= len(ids):
                break
            item_count *= 2
        is_tie_item[results._take_rows(tie_indices[:tie_count])._find_used_items()] = True
        if (tie_count := tie_count - len(tie_indices)) <= 0:
            break
    return is_tie_item
