"""The `mine_high_utility` function, which runs the EFIM search with a fixed `min_utility` or for the `top_k`.

In a top-k search, the threshold increases as itemsets with a higher utility are found.
"""

import threading
from dataclasses import replace

import numpy as np

from rulemine._core.constraints import MAX_RESULTS, Constraints, Limits, compute_min_count
from rulemine._core.frames import is_frame
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.backend import InMemoryBackend
from rulemine._engine.counting import ItemUtilities
from rulemine._engine.growth_tree import OutputChunk
from rulemine._engine.kernels.pattern_growth import PATTERN_RECORD
from rulemine._engine.marginals import ItemMarginals
from rulemine._engine.pattern_growth import decode_patterns
from rulemine._engine.subtree_splitting import TaskKey
from rulemine._utils import checks
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, IntArray, RecordArray
from rulemine.errors import InputError
from rulemine.mining._search import check_top_k
from rulemine.results import Itemsets
from rulemine.results._itemset_table import ItemsetTable
from rulemine.transactions import Transactions, as_transactions
from rulemine.utility._kernels import UtilitySearchParameters
from rulemine.utility._root import RootBuilder

_MIN_BATCH_SIZE = 64  # results per kernel call in a top-k search


class _TopKCollector:
    """Collects the `k` highest-utility itemsets. Ties are broken by length, then task key, then emission order."""

    def __init__(self, parameters: UtilitySearchParameters, k: int, ids: IntArray, limits: Limits) -> None:
        self.records = np.empty(0, PATTERN_RECORD)
        self._batches = [ItemsetArray.allocate(0, 0, ids.dtype)]  # may include itemsets that have been outranked
        self._batch_keys: list[TaskKey] = []
        self._key_indices = np.empty(0, np.int64)  # per record, into `_batch_keys`
        self._itemset_indices = np.empty(0, np.int64)  # per record, into the concatenated `_batches`
        self._stored_count = self._stored_length = 0  # of `_batches`
        self._parameters = parameters
        self._k = k
        self._ids = ids
        self._limits = limits
        self._lock = threading.Lock()

    def get_parameters(self, key: TaskKey) -> UtilitySearchParameters:
        """Return the parameters that admit only those itemsets of the task `key` that outrank the `k`-th itemset."""
        with self._lock:
            if len(self.records) < self._k:
                return self._parameters
            last_record = self.records[-1]
            max_tie_length = int(last_record["length"]) - int(key >= self._batch_keys[self._key_indices[-1]])
            return self._parameters._replace(min_utility=int(last_record["score"]), max_tie_length=max_tie_length)

    def compact_itemsets(self) -> ItemsetArray:
        """Drop the outranked itemsets, and return those of `records`."""
        itemsets = ItemsetArray.from_parts(self._batches).take(self._itemset_indices)
        self._batches = [itemsets]
        self._itemset_indices = np.arange(len(itemsets))
        self._stored_count, self._stored_length = len(itemsets), len(itemsets.items)
        return itemsets

    def _rank_keys(self, key_indices: IntArray) -> IntArray:
        """Return integers that sort like the `_batch_keys` at `key_indices`."""
        ranks = np.zeros(len(self._batch_keys), np.int64)
        used_indices = np.flatnonzero(np.bincount(key_indices)).tolist()
        ranks[sorted(used_indices, key=self._batch_keys.__getitem__)] = np.arange(len(used_indices))
        return ranks[key_indices]

    def add_chunk(self, key: TaskKey, chunk: OutputChunk) -> None:
        new_records, items = decode_patterns([chunk], self._ids)
        with self._lock:
            records = np.concatenate([self.records, new_records])
            key_indices = np.append(self._key_indices, np.full(len(new_records), len(self._batch_keys)))
            itemset_indices = np.append(self._itemset_indices, self._stored_count + np.arange(len(new_records)))
            self._batch_keys.append(key)
            self._batches.append(ItemsetArray(ItemsetArray.compute_offsets(new_records["length"], len(items)), items))
            self._stored_count += len(new_records)
            self._stored_length += len(items)
            top_indices = np.lexsort((self._rank_keys(key_indices), records["length"], -records["score"]))[: self._k]
            self.records = records[top_indices]
            self._key_indices = key_indices[top_indices]
            self._itemset_indices = itemset_indices[top_indices]
            total_length = int(self.records["length"].sum())
            self._limits.check_pattern_count(0, total_length)
            if self._stored_length > 2 * total_length:
                self.compact_itemsets()


def _find_top_itemsets(
    builder: RootBuilder, parameters: UtilitySearchParameters, k: int, dtype: type[np.signedinteger], limits: Limits
) -> tuple[RecordArray, IntArray]:
    """Return the records and the concatenated items of the top `k` itemsets that satisfy `parameters`.

    The itemsets are sorted by descending utility, and their items have the type `dtype`.
    """
    parameters = parameters._replace(min_utility=builder.compute_initial_threshold(parameters, k))
    search, ids = builder.build_search(parameters)
    collector = _TopKCollector(parameters, k, ids.astype(dtype), limits)
    # The last items have the highest TWU and the smallest subtrees, so they raise the threshold soonest.
    search.run_tasks(
        search.split_root()[::-1], collector.get_parameters, collector.add_chunk, max(k // 2, _MIN_BATCH_SIZE)
    )
    return collector.records, collector.compact_itemsets().items


def convert_to_valued_transactions(data: DataLike) -> Transactions:
    """Return `as_transactions(data)`, but reject a frame, since its prices would be ignored."""
    if is_frame(data):
        raise InputError(
            "data is a table, not Transactions.",
            "Convert it first: Transactions.from_long(frame, basket, item, price=...).",
        )
    return as_transactions(data)


@use_execution_context
def mine_high_utility(
    data: DataLike,
    min_utility: float | None = None,
    top_k: int | None = None,
    *,
    min_support: float | None = None,
    min_count: float | None = None,
    max_support: float | None = None,
    min_len: int | None = None,
    max_len: int | None = None,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> Itemsets:
    """Find the itemsets with the highest utility, such as revenue. Pass `min_utility`, `top_k` or both.

    The utility of an itemset is the value of its items, summed over the baskets that contain all of them. Values may
    be negative, and a basket's weight multiplies them. Only itemsets that occur in the data are returned.

    Parameters
    ----------
    data : Transactions
        Baskets that were read with `price`, `quantity` or both.
    min_utility : float, optional
        The minimum utility, in the unit of the prices. All bounds are inclusive.
    top_k : int, optional
        The maximum number of itemsets, selected by descending utility. Ties are broken by ascending length.
    min_support, min_count : float, optional
        The minimum fraction or number of baskets that contain an itemset. Without either, an itemset can qualify
        through a single high-value basket.
    max_support : float, optional
        The maximum fraction of baskets that contain an itemset.
    min_len, max_len : int, optional
        The minimum and maximum number of items. `min_len=2` excludes single products.
    max_results : int or None
        The maximum number of results. Exceeding it raises `TooManyResultsError`.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    Itemsets
        The itemsets with the column `utility`, in an order that depends only on the data.

    Examples
    --------
    >>> lines = {"order": [1, 1, 2], "product": ["tent", "peg", "peg"], "price": [90, 2, 3]}
    >>> orders = rm.Transactions.from_long(lines, "order", "product", price="price")
    >>> [(row.itemset, row.utility) for row in mine_high_utility(orders, top_k=2)]
    [(('peg', 'tent'), 92.0), (('tent',), 90.0)]
    """
    transactions = convert_to_valued_transactions(data)
    database = transactions._database
    utilities = ItemUtilities.from_database(database)
    if min_utility is None and top_k is None:
        remedy = f"Give {format_option_name('min_utility')}, or ask for the best with {format_option('top_k')}."
        raise InputError("No utility threshold was given.", remedy, option="min_utility")
    count_threshold = compute_min_count(database.scale, min_support, min_count) or 1
    constraints = Constraints.from_options(database.scale, count_threshold, max_support, min_len, max_len)
    utility_threshold = utilities.to_min_units(
        -float("inf") if min_utility is None else checks.check_number("min_utility", min_utility)
    )
    parameters = UtilitySearchParameters(
        min_utility=utility_threshold,
        max_tie_length=constraints.max_len,
        min_count=constraints.min_count,
        max_count=constraints.max_count,
        min_len=constraints.min_len,
        max_len=constraints.max_len,
    )
    limits = Limits.from_options(max_results, "utility")
    builder = RootBuilder(database, utilities)
    dtype = database.labels.dtype
    if top_k is None:
        search, ids = builder.build_search(parameters)
        records, items = decode_patterns(
            search.find_all_patterns(parameters, utility_threshold, limits), ids.astype(dtype)
        )
    else:
        records, items = _find_top_itemsets(builder, parameters, check_top_k(top_k, limits), dtype, limits)
    backend = InMemoryBackend(transactions, replace(ItemMarginals.from_database(database), shows_utility=True))
    itemsets = ItemsetArray.from_lengths(records["length"], items)
    amounts = utilities.to_amounts(records["score"].copy())
    counts = records["count"].copy()
    return Itemsets(
        ItemsetTable(
            itemsets, counts, backend.marginals, backend, count_threshold, constraints.max_len, utilities=amounts
        )
    )
