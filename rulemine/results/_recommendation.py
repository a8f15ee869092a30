"""Recommends items for baskets by applying ranked rules."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
lazy import pandas as pd

from rulemine._core.database import Database
from rulemine._core.frames import build_frame, is_frame, is_pandas_series
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import SparseRows, compute_offsets, invert_ids
from rulemine._core.table_items import find_absence_items
from rulemine._engine.marginals import ItemMarginals, is_record
from rulemine._utils.display import mark_sequence_column
from rulemine._utils.messages import format_values, warn_caller
from rulemine._utils.parallel import map_tasks, open_progress_bar, split_range
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.types import Array, DataLike, Int64Array, IntArray
from rulemine.errors import UnknownItemsWarning
from rulemine.measures import Measure
from rulemine.results._kernels import RuleLists, apply_rules
from rulemine.results._results import Results
from rulemine.transactions import Transactions, as_transactions
from rulemine.transactions._transactions import TransactionSource

_BASKETS_PER_TASK = 1024


def convert_to_transactions(data: DataLike, marginals: ItemMarginals) -> Transactions:
    """Convert `data`, which may be a single basket or item, to `Transactions`. Tables use the bins of `marginals`."""
    is_dataset = isinstance(data, Transactions | PathLike) or is_partitioned(data)
    if is_dataset or is_frame(data) or is_record(data, marginals.bins):
        return as_transactions(marginals.align_new_data(data))
    if isinstance(data, str) or not isinstance(data, Iterable | TransactionSource):
        data = [data]
    is_plain_iterable = isinstance(data, list | tuple | set | frozenset | Iterator)
    if not is_plain_iterable and getattr(data, "ndim", 2) != 1:
        return as_transactions(data)
    elements = data if is_pandas_series(data) else list(data)
    first = next(iter(elements), "")
    is_scalar = isinstance(first, str | bytes) or not isinstance(first, Iterable)
    is_single_basket = is_scalar or (isinstance(first, tuple) and first in marginals.labels.id_by_label)
    return Transactions.from_baskets([list(elements)] if is_single_basket else elements)


def warn_about_unknown_items(baskets: Database, marginals: ItemMarginals, subject: str = "No rule contains") -> None:
    is_unknown = (baskets.labels.map_ids_to(marginals.labels) < 0) & (baskets.item_counts > 0)
    if unknown_labels := baskets.labels.objects[is_unknown].tolist():
        warn_caller(f"{subject} {format_values(unknown_labels)}.", UnknownItemsWarning)


def find_exclusive_groups(marginals: ItemMarginals) -> Int64Array:
    """Return for each item of `marginals` the id of one item of its group of mutually exclusive items.

    A column's values form a group, as do an item and its negation.
    """
    columns = marginals.find_columns()
    _, first_ids, column_indices = np.unique(columns, return_index=True, return_inverse=True)
    groups = np.where(columns < 0, np.arange(len(columns)), first_ids[column_indices])
    for absence_id, base_id in find_absence_items(marginals.labels).items():
        groups[absence_id] = groups[base_id]
    return groups


class RuleIndex:
    """Ranked rules, listed under the rarest item of their antecedent, so a basket visits few of them.

    An *entry* is one consequent item of one rule, and entries are numbered best first. Entries for the items in order
    of popularity follow those of the rules.
    """

    def __init__(self, antecedents: ItemsetArray, consequents: ItemsetArray, marginals: ItemMarginals) -> None:
        self._marginals = marginals
        self._groups = find_exclusive_groups(marginals)
        used_items = np.union1d(antecedents.find_used_items(), consequents.find_used_items())
        self._used_items = ItemsetArray.from_matrix(used_items[None], np.int32)
        counts = marginals.item_counts.copy()
        counts[list(find_absence_items(marginals.labels))] = 0
        popular_ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 0)]
        self._rule_entry_count = len(consequents.items)
        rule_ranks = np.arange(len(consequents) + 1, dtype=np.int32)
        self._entry_rules = rule_ranks.repeat(np.append(consequents.lengths, len(popular_ids)))
        self._entry_items = np.concatenate([consequents.items, popular_ids], dtype=np.int32, casting="unsafe")

        # An empty antecedent, as of a popular item, is given an extra item that every basket contains.
        extra_id = len(counts)
        lengths = np.append(antecedents.lengths, 0)
        items = np.insert(antecedents.items.astype(np.int32), antecedents.offsets[lengths == 0], extra_id)
        antecedents = ItemsetArray(np.append(0, np.maximum(lengths, 1).cumsum()), items)
        ids_by_count = np.append(np.argsort(marginals.item_counts, kind="stable"), extra_id)
        keys = ids_by_count[antecedents.reduce(np.minimum, invert_ids(ids_by_count, extra_id + 1))][self._entry_rules]
        signatures = antecedents.reduce(np.bitwise_or, 1 << np.arange(extra_id + 1, dtype=np.uint64) % 64)

        # A list has the entries of one key and one consequent item. A key's lists are sorted by their best entry.
        list_codes = keys * extra_id + self._entry_items
        entries = np.argsort(list_codes, kind="stable").astype(np.int32)
        starts = np.flatnonzero(np.diff(list_codes[entries], prepend=-1))
        best_entries = entries[starts]
        list_order = np.argsort(keys[best_entries] << 32 | best_entries)
        self._lists = RuleLists(
            np.searchsorted(keys[best_entries], np.arange(extra_id + 2)),
            np.column_stack([starts, np.append(starts, len(entries))[1:]])[list_order],
            entries,
            signatures[self._entry_rules[entries]],
            self._entry_rules,
            self._entry_items,
            antecedents.offsets,
            antecedents.items,
        )

    def recommend_for_baskets(self, baskets: Database, k: int, *, fill: bool) -> tuple[IntArray, ...]:
        """Call `recommend_items` on `baskets`, which have labels of their own."""
        marginals = self._marginals
        ids = baskets.labels.map_ids_to(marginals.labels)
        if baskets.bins or (ids < 0).any():
            marginals.check_match(self._used_items, baskets.labels, baskets.bins)
            warn_about_unknown_items(baskets, marginals)
        if marginals.is_table or marginals.bins:  # a value that a saved file omits still fills its column
            marginals = marginals.restore_omitted(baskets, estimate_counts=False)
            ids = baskets.labels.map_ids_to(marginals.labels)
        # This takes no time per known item, unlike `align_items`.
        rows = baskets.rows.to_sparse()
        items = ids[rows.items]
        offsets = compute_offsets(items >= 0)[rows.offsets]
        aligned_rows = SparseRows(offsets, items[items >= 0].astype(np.uint32), len(marginals.labels))
        return self.recommend_items(aligned_rows, marginals, k, fill=fill)

    def recommend_items(
        self, rows: SparseRows, marginals: ItemMarginals, k: int, *, fill: bool
    ) -> tuple[IntArray, ...]:
        """Return (basket, rank, rule, item) of the first `k` recommended items that each basket in `rows` lacks.

        `rows` has the item ids of `marginals`, which may extend those of the index. With `fill`, popular items follow,
        as a rule after the last.
        """
        groups = self._groups if marginals is self._marginals else find_exclusive_groups(marginals)
        entry_count = len(self._entry_items) if fill else self._rule_entry_count
        top_entries = np.full(
            (len(rows), max(1, min(k, len(self._used_items.items) + fill * len(groups)))), entry_count, np.int32
        )

        def recommend_for_span(span: tuple[int, int]) -> None:
            scratch = np.zeros(len(groups) + 1, bool), np.zeros(len(groups), np.int64)
            baskets = rows.offsets[span[0] : span[1] + 1], rows.items
            apply_rules(self._lists, baskets, groups, scratch, top_entries[slice(*span)])
            progress_bar.advance(span[1] - span[0])

        with open_progress_bar("Recommending", len(rows)) as progress_bar:
            map_tasks(recommend_for_span, split_range(len(rows), _BASKETS_PER_TASK))
        basket_indices, ranks = np.nonzero(top_entries < entry_count)
        entries = top_entries[basket_indices, ranks]
        return basket_indices, ranks + 1, self._entry_rules[entries], self._entry_items[entries]


def build_recommendation_table(
    rules: Results,
    leading_columns: dict[str, Array],
    items: IntArray,
    rule_order: IntArray,
    rule_ranks: IntArray,
    by: Measure,
) -> pd.DataFrame:
    """Return a row per recommendation in `items`, with `leading_columns`, its rule in `rules`, and the measure `by`.

    The rule of recommendation i is `rule_order[rule_ranks[i]]`. A rank beyond `rule_order` denotes a popular item.
    """
    has_rule = rule_ranks < len(rule_order)
    rule_indices = np.full(len(items), -1)
    rule_indices[has_rule] = rule_order[rule_ranks[has_rule]]
    used_indices, used_rows = np.unique(rule_indices[has_rule], return_inverse=True)
    rows = rule_indices.copy()
    rows[has_rule] = used_rows
    used_rules = rules._take_rows(used_indices)
    rule_columns = dict(zip(rules._PATTERN_COLUMNS, used_rules._build_pattern_objects(tuple), strict=True))
    columns: dict[str, Any] = {
        name: values if values.dtype.kind in "iu" else pd.Series(values).array
        for name, values in leading_columns.items()
    }
    columns |= {"item": rules._marginals.labels.pandas_index.array.take(items), "rule": rule_indices}
    is_padded = not has_rule.all()
    for name, values in (rule_columns | used_rules._compute_measure_columns([by])).items():
        columns[name] = pd.api.extensions.take(values, rows, allow_fill=True) if is_padded else values[rows]
    return mark_sequence_column(rules._SEQUENCE_COLUMN, build_frame(columns))
