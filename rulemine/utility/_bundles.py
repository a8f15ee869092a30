"""`find_bundles`: the itemsets with the highest revenue among those whose items are bought together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
lazy from scipy import sparse

from rulemine._core.constraints import MAX_RESULTS, Limits
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import gather_ragged_indices
from rulemine._engine.backend import InMemoryBackend, MiningBackend
from rulemine._engine.counting import ItemUtilities
from rulemine._engine.design import AUTO, VariableSelection
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, IntArray, Label
from rulemine.mining import mine_rules
from rulemine.results import Itemsets
from rulemine.results._itemset_table import ItemsetTable
from rulemine.utility._mining import convert_to_valued_transactions

_DEFAULT_MIN_ROWS = 3  # fewer are hardly ever significant
_MAX_OVERLAP = 0.5


def _list_cliques(
    backend: MiningBackend, pairs: IntArray, max_len: int, min_count: int, min_confidence: float
) -> Iterator[IntArray]:
    """Yield `pairs`, and then for each length up to `max_len` a matrix of the itemsets that consist of such pairs.

    An itemset's count in `backend` must reach `min_count`, and `min_confidence` times the count of each of its items.
    """
    item_counts = backend.marginals.item_counts
    graph = sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(item_counts), len(item_counts)))
    level = pairs
    yield level
    while len(level) and level.shape[1] < max_len:
        degrees = np.diff(graph.indptr)[level[:, -1]]
        Limits.from_options(MAX_RESULTS, "utility").check_pattern_count(degrees.sum())
        neighbours = graph.indices[gather_ragged_indices(graph.indptr, level[:, -1])[1]]
        level = np.column_stack([level.repeat(degrees, axis=0), neighbours])
        for column in range(level.shape[1] - 2):
            level = level[graph[level[:, column], level[:, -1]]] if len(level) else level
        counts = backend.count_itemsets(ItemsetArray.from_matrix(level, backend.marginals.labels.dtype))
        level = level[(counts >= min_count) & (counts / item_counts[level].max(axis=1) >= min_confidence)]
        yield level


def _select_disjoint_bundles(itemsets: ItemsetArray, utilities: ItemUtilities, min_share: float) -> IntArray:
    """Return the indices of the `itemsets` that share no item with an earlier selected one, and that are balanced.

    An itemset is balanced if each item has a positive fraction of its utility in `utilities`, of at least `min_share`.
    """
    rows = utilities.rows
    arrays = (utilities.fixed_point_values, rows.items.astype(np.int64), rows.offsets)
    values = sparse.csr_array(arrays, (len(rows), rows.n_items)).tocsc()
    used_items: set[int] = set()
    selected_indices = []
    for index, itemset in enumerate(np.split(itemsets.items, itemsets.offsets[1:-1]) if len(itemsets) else ()):
        if used_items.isdisjoint(items := itemset.tolist()):
            columns = [slice(*values.indptr[item : item + 2]) for item in items]
            cover = reduce(np.intersect1d, (values.indices[column] for column in columns))
            amounts = [values.data[column][np.searchsorted(values.indices[column], cover)].sum() for column in columns]
            if min(amounts) > 0 and min(amounts) >= min_share * sum(amounts):
                used_items.update(items)
                selected_indices.append(index)
    return np.array(selected_indices, np.int64)


@use_execution_context
def find_bundles(
    data: DataLike,
    k: int = 20,
    *,
    involving: Label | Iterable[Label] = None,
    max_len: int = 3,
    min_support: float | None = None,
    min_count: float | None = None,
    min_confidence: float = 0.25,
    min_lift: float = 1.5,
    min_share: float = 0.15,
    stratify_by: VariableSelection = AUTO,
    cluster_by: VariableSelection = None,
    weight_type: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Itemsets:
    """Find the `k` short, distinct bundles with the highest revenue.

    Each pair of items in a bundle is a sound rule. No two bundles share an item or most of their baskets.

    Parameters
    ----------
    data : Transactions
        Baskets that were read with `price`, `quantity` or both.
    k : int
        The maximum number of bundles.
    involving : label or iterable, optional
        A bundle must contain one of these items.
    max_len : int
        The maximum number of items in a bundle.
    min_support, min_count : float, optional
        The minimum fraction or number of baskets that contain a bundle. Neither is required.
    min_confidence : float
        For each item, the minimum fraction of its baskets that contain the whole bundle. This excludes fees, such as
        postage, and best sellers that accompany many other items.
    min_lift : float
        The minimum `adjusted_lift` of each pair of items.
    min_share : float
        The minimum fraction of the bundle's revenue that each item contributes.
    stratify_by, cluster_by, weight_type : optional
        The strata, the clusters and the type of the weights in the tests, as for `discover`.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    Itemsets
        The bundles by descending `utility`: the value of their items in the baskets that contain all of them.

    Examples
    --------
    >>> products = ["tent", "mat"] * 40 + ["tea", "jam"] * 60
    >>> lines = {"order": np.arange(200) // 2, "product": products, "price": [5] * 200}
    >>> orders = rm.Transactions.from_long(lines, "order", "product", price="price")
    >>> [(row.itemset, row.utility) for row in find_bundles(orders)]
    [(('jam', 'tea'), 600.0), (('mat', 'tent'), 400.0)]
    """
    k = checks.check_integer("k", k)
    max_len = checks.check_integer("max_len", max_len, 2)
    min_share = checks.check_fraction("min_share", min_share)
    transactions = convert_to_valued_transactions(data)
    database = transactions._database
    utilities = ItemUtilities.from_database(database)
    if min_support is None and min_count is None:
        min_count = _DEFAULT_MIN_ROWS * database.weights[database.weights > 0].min(initial=1)
    rules = mine_rules(transactions, min_support, min_confidence, min_count=min_count, max_len=2)
    rules = rules[rules["all_confidence"] >= min_confidence].without_mirrors()
    rules = rules.sound(stratify_by=stratify_by, cluster_by=cluster_by, weight_type=weight_type)
    rules = rules[rules["adjusted_lift"] >= checks.check_number("min_lift", min_lift)]
    backend = InMemoryBackend(transactions, replace(ItemMarginals.from_database(database), shows_utility=True))
    levels = _list_cliques(backend, rules._get_unions().items.reshape(-1, 2), max_len, rules._min_count, min_confidence)
    itemsets = ItemsetArray.from_parts([ItemsetArray.from_matrix(level, database.labels.dtype) for level in levels])
    if involving is not None:
        is_involved = database.labels.build_mask(involving, "involving")
        itemsets = itemsets.take(np.flatnonzero(itemsets.reduce(np.logical_or, is_involved)))
    itemsets = itemsets.take(np.argsort(-backend.compute_utilities(itemsets), kind="stable"))
    itemsets = itemsets.take(_select_disjoint_bundles(itemsets, utilities, min_share))
    itemsets = itemsets.take(backend.select_distinct(itemsets, _MAX_OVERLAP, np.full(len(itemsets), -1), k))
    counts = backend.count_itemsets(itemsets)
    return Itemsets(ItemsetTable(itemsets, counts, backend.marginals, backend, rules._min_count, max_len))
