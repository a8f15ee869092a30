"""The base class of `Itemsets` and `Rules`, whose patterns are unordered sets of items."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse

from rulemine._core.database import Database, list_group_chains
from rulemine._core.frames import Frame, is_frame
from rulemine._core.itemset_array import ItemsetArray, locate_itemsets
from rulemine._engine.backend import make_rows_not_in_memory_error
from rulemine._engine.matching import check_known_items, match_itemsets
from rulemine._utils import checks
from rulemine._utils.types import BoolArray, DataLike, FloatArray, IntArray
from rulemine.results._itemset_table import ItemsetTable, are_rows_in, merge_tables
from rulemine.results._results import Results
from rulemine.transactions import Transactions, as_transactions


class SetResults(Results):
    """Results whose rows refer to the itemsets of an `ItemsetTable`.

    The union of a row is the itemset of all its items: the itemset itself, or both sides of a rule together.
    """

    def __init__(self, table: ItemsetTable) -> None:
        super().__init__(table.marginals, table.min_count)
        self._table = table

    @abstractmethod
    def _get_unions(self) -> ItemsetArray:
        """Return the union of each row."""

    @abstractmethod
    def _get_union_indices(self) -> IntArray:
        """Return the index of each row's union in the table."""

    @abstractmethod
    def _compact_table(self) -> tuple[ItemsetTable, IntArray]:
        """Return a table of only the itemsets that the rows use, and a column of indices into it for each row."""

    @abstractmethod
    def _build_merged_results(self, table: ItemsetTable, itemset_indices: IntArray, other: Self) -> Self:
        """Return `self | other`, built from `table` and `itemset_indices` in the layout of `_compact_table`."""

    def without_own_groups(self, hierarchy: Mapping[Any, Any] | pd.Series) -> Self:
        """Drop the results that contain an item or a group together with its ancestor from `Transactions.with_groups`.

        Parameters
        ----------
        hierarchy : mapping or Series
            The hierarchy that was passed to `with_groups`.

        Returns
        -------
        Results
            The remaining results, of the same type.

        Examples
        --------
        >>> groups = {"butter": "spread", "jam": "spread"}
        >>> sets = rm.mine_itemsets(rm.Transactions.from_baskets(baskets).with_groups(groups), min_count=2, min_len=2)
        >>> sorted(sets.without_own_groups(groups)["itemset"])
        [('bread', 'butter'), ('bread', 'spread*')]
        """
        labels = self._marginals.labels
        pairs: set[tuple[int, int]] = set()
        for chain in list_group_chains(labels, hierarchy):
            pairs.update(combinations([labels.id_by_label[label] for label in chain if label in labels.id_by_label], 2))
        coordinates = np.array([*pairs], np.int32).reshape(-1, 2).T
        ancestry = sparse.csr_array((np.ones(len(pairs)), coordinates), (len(labels), len(labels)))
        membership = self.to_matrix()
        return self[((membership @ ancestry) * membership).sum(axis=1) == 0]

    def to_matrix(self, column: str | None = None) -> sparse.csr_array:
        """Return a sparse matrix of the items that each result contains.

        Parameters
        ----------
        column : str, optional
            For rules, "antecedent" or "consequent". The default is the union of both.

        Returns
        -------
        scipy.sparse.csr_array
            A boolean matrix with a row per result and a column for each of `items`.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2, min_confidence=1).to_matrix("consequent").toarray().tolist()
        [[True, False, False, False]]
        """
        if column is None:
            itemsets = self._get_unions()
        else:
            itemsets = self._get_pattern_columns()[checks.check_choice("column", column, self._PATTERN_COLUMNS)]
        csr_arrays = (np.ones(len(itemsets.items), bool), itemsets.items.astype(np.int32), itemsets.offsets.copy())
        return sparse.csr_array(csr_arrays, (len(itemsets), len(self._marginals.labels)))

    def rows(self, position: int, data: DataLike = None) -> Transactions:
        """Return the rows of `data` that contain all items of the result at `position`.

        Parameters
        ----------
        position : int
            The zero-based index of the result.
        data : Transactions, matrix or baskets, optional
            The data to select from. The default is the mined data.

        Returns
        -------
        Transactions
            The matching rows, with their `ids`.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).rows(0).ids.tolist()
        [0, 1]
        """
        transactions = self._resolve_transactions(data)
        return transactions[self._compute_cover(transactions, self[position]._get_unions())]

    def match_rows(self, data: DataLike = None) -> sparse.csr_array:
        """Return a sparse matrix of the rows of `data` that contain each itemset, or the antecedent of each rule.

        A matrix that does not fit in memory raises `TooManyResultsError`. Row weights are ignored.

        Parameters
        ----------
        data : Transactions, matrix, baskets or frame, optional
            The rows to match. The default is the mined data. Items are matched by label, and unknown items are ignored.
            A frame is binned like the mined table.

        Returns
        -------
        scipy.sparse.csr_array
            A boolean matrix with a row per row of `data` and a column per result.

        Examples
        --------
        >>> rules = rm.mine_rules(baskets, min_count=2, min_confidence=1)  # butter → bread
        >>> rules.match_rows([["butter", "tea"], ["bread"]]).toarray().tolist()
        [[True], [False]]
        """
        itemsets = self._get_pattern_columns()[self._PATTERN_COLUMNS[0]]
        database = self._add_required_items(self._resolve_transactions(data), itemsets)
        check_known_items(self._marginals, itemsets, database)
        return match_itemsets(database, itemsets, self._marginals.labels.map_ids_to(database.labels))

    def __contains__(self, query: object) -> bool:
        """Return whether the patterns of `query` (results, a row or its itemsets) are present, ignoring counts."""
        column_count = len(self._PATTERN_COLUMNS)
        if isinstance(query, Results):
            rows: list[Any] = list(query) if type(query) is type(self) else [None]
        elif column_count == 1 and not isinstance(query, self._ROW | self._ROW_WITH_UTILITY):
            rows = [(query,)]
        else:
            rows = [query]
        if not all(isinstance(row, tuple | list) and len(row) >= column_count for row in rows):
            return False
        item_count = len(self._marginals.labels)
        result_key_columns = []
        query_key_columns = []
        for column_index, column in enumerate(self._get_pattern_columns().values()):
            query_itemsets = self._encode_itemsets([row[column_index] for row in rows])
            if query_itemsets is None:
                return False
            result_key_columns.append(locate_itemsets(column, query_itemsets, item_count))
            query_key_columns.append(locate_itemsets(query_itemsets, query_itemsets, item_count))
        result_keys = np.column_stack(result_key_columns)
        matched_keys = set(map(tuple, result_keys[(result_keys >= 0).all(axis=1)].tolist()))
        return matched_keys.issuperset(map(tuple, np.column_stack(query_key_columns).tolist()))

    def _encode_itemsets(self, collections: Iterable[object]) -> ItemsetArray | None:
        """Return `collections` of labels as item ids, or None if any collection is empty or has an unknown label."""
        labels = self._marginals.labels
        id_sets = [
            {labels.id_by_label.get(label, -1) if isinstance(label, Hashable) else -1 for label in collection}
            for collection in map(checks.ensure_list, collections)
        ]
        if any(-1 in ids or not ids for ids in id_sets):
            return None
        items = np.array([item for ids in id_sets for item in ids], labels.dtype)
        return ItemsetArray.from_lengths(np.array(list(map(len, id_sets)), np.int64), items)

    def _are_rows_in(self, other: Self) -> BoolArray:
        columns, other_columns = (list(results._get_pattern_columns().values()) for results in (self, other))
        return are_rows_in(columns, self._marginals, other_columns, other._marginals)

    def _compute_union(self, other: Self) -> Self:
        first_table, first_indices = self._compact_table()
        difference = other - self
        second_table, second_indices = (
            difference._compact_table() if first_table.backend else difference._detach_table()
        )
        table, merged_indices = merge_tables(first_table, second_table)
        itemset_indices = merged_indices[np.hstack([first_indices, second_indices + len(first_table.itemsets)])]
        return self._build_merged_results(table, itemset_indices, other)

    def _detach_table(self) -> tuple[ItemsetTable, IntArray]:
        """Return the output of `_compact_table` without the backend. Like a saved file, a pickle omits the data."""
        if self._marginals.has_values:
            self._compute_utilities()
        table, itemset_indices = self._compact_table()
        return replace(table, backend=None, stored_size_effect=self._table.has_size_effect), itemset_indices

    def _compute_utilities(self) -> FloatArray:
        return self._table.compute_utilities(self._get_union_indices())

    def _serialize_metadata(self) -> dict[str, Any]:
        return super()._serialize_metadata() | {"has_size_effect": self._table.has_size_effect}

    def _serialize_utilities(self) -> dict[str, FloatArray]:
        return {"utilities": self._compute_utilities()} if self._marginals.has_values else {}

    def _resolve_transactions(self, data: DataLike) -> Transactions:
        """Return `data` as `Transactions`, or the mined data if it is None."""
        if data is None:
            if self._table.backend is None:
                raise make_rows_not_in_memory_error()
            return self._table.backend.get_transactions()
        data = self._marginals.align_new_data(data)
        # A table of only categories has no `bins`, so its columns are recognized by their items.
        prefixes = tuple(f"{name}=" for name in Frame(data).names) if is_frame(data) else ()
        is_table = prefixes and any(str(label).startswith(prefixes) for label in self._marginals.labels.values)
        return Transactions.from_table(data, bins=None) if is_table else as_transactions(data)

    def _add_required_items(self, transactions: Transactions, itemsets: ItemsetArray) -> Database:
        """Return the database of `transactions` with the negated items of `itemsets`. Raise if it is incompatible."""
        database = self._marginals.add_required_absences(transactions, itemsets)._database
        self._marginals.check_match(itemsets, database.labels, database.bins)
        return database

    def _compute_cover(self, transactions: Transactions, itemset: ItemsetArray) -> BoolArray:
        """Return for each row of `transactions` whether it contains `itemset`, an array of one itemset."""
        database = self._add_required_items(transactions, itemset)
        ids = self._marginals.labels.map_ids_to(database.labels)[itemset.items]
        return database.rows.match_itemset(ids) if ids.min() >= 0 else np.zeros(len(database), bool)
