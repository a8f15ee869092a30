"""Defines `Transactions`, and converts any in-memory `data` argument to that type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from os import PathLike
from typing import Any, Literal, overload

import numpy as np
from bitarray import bitarray
lazy import pandas as pd
lazy from scipy.sparse import csr_array

from rulemine._core.attributes import convert_to_attributes, index_attributes, list_attribute_names
from rulemine._core.database import Database, list_group_chains, look_up_groups, negate_items, substitute_items
from rulemine._core.database_format import deserialize_database, serialize_database
from rulemine._core.description import format_one_line_summary
from rulemine._core.encoding import EncodedBaskets, build_basket_rows, encode_baskets
from rulemine._core.frames import Frame, is_frame, is_pandas_series
from rulemine._core.labels import Labels
from rulemine._core.selection import resolve_selection
from rulemine._core.table_items import Bins
from rulemine._core.weights import check_weight_options
from rulemine._ingest import binning, matrices
from rulemine._ingest.attribute_items import add_cut_items
from rulemine._ingest.label_normalization import check_unsplit_labels
from rulemine._serialization import store
from rulemine._serialization.store import SavedObject
from rulemine._utils.checks import ensure_list
from rulemine._utils.memory import convert_memory_error, make_reading_memory_error
from rulemine._utils.parallel import split_range
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.types import Array, BoolArray, DataLike, FilePath, FrameLike, Label
from rulemine.errors import CellError, InputError
from rulemine.transactions._summary import Summary, build_summary
lazy from rulemine._ingest import builder
lazy from rulemine._ingest.options import ColumnSelection, WeightsLike, normalize_option_list

_ROWS_PER_BATCH = 2**10


def _read_frame(data: FrameLike, **options: object) -> Database:
    with convert_memory_error(make_reading_memory_error):
        return builder.build_from_frame(Frame(data), **options)


def _split_attributes(data: DataLike, attributes: ColumnSelection | FrameLike) -> tuple[ColumnSelection, FrameLike]:
    """Return (`attributes`, None) if `attributes` names columns of the frame `data`, and else (None, `attributes`)."""
    are_names = is_frame(data) and not (isinstance(attributes, Mapping) or is_frame(attributes))
    return (attributes, None) if are_names else (None, attributes)


def _attach_attributes(database: Database, attributes: FrameLike | None) -> Database:
    if attributes is None:
        return database
    return replace(database, attributes=convert_to_attributes(attributes, database.keys, len(database)))


def _build_database_from_collections(
    baskets: DataLike,
    encoded_baskets: EncodedBaskets,
    weights: WeightsLike = None,
    sample_size: float | None = None,
    weight_type: str | None = None,
) -> Database:
    keys = None
    if isinstance(baskets, Mapping):
        keys = np.fromiter(baskets, object, len(baskets))
    elif is_pandas_series(baskets):
        keys = baskets.index
    rows, labels = build_basket_rows(encoded_baskets)
    if len(rows.items) <= len(rows) and rows.compute_lengths().max(initial=0) == 1:
        check_unsplit_labels(labels.values, has_separator_option=False)
    return Database.from_rows(rows, labels, weights, keys, sample_size, weight_type)


class Transactions(store.Saveable):
    """Transactions are rows of items: shopping baskets, sampled models, or the rows of any binary matrix.

    Create them with a `from_` method or with `read_transactions`. Iteration yields each row as a tuple of labels.
    `tx[mask]`, `tx[:10]` and `tx[[0, 5]]` select rows; a mask in a pandas Series is matched to `ids` by its index.

    Examples
    --------
    >>> tx = Transactions.from_baskets([["tea", "milk"], ["tea"], []])
    >>> tx.items, len(tx), list(tx[:1])
    (['milk', 'tea'], 3, [('milk', 'tea')])
    """

    _posterior_kind: str | None = None  # "plain" or "adjusted", if the rows are the models of a posterior

    def __init__(self, database: Database) -> None:
        self._database = database

    @classmethod
    def from_matrix(
        cls,
        x: DataLike,
        items: Iterable[Label] | None = None,
        weights: WeightsLike = None,
        *,
        attributes: ColumnSelection | FrameLike = None,
        quantities: str | None = None,
        missing: str | None = None,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Transactions:
        """Create transactions from a 0/1 matrix with one column per item.

        Parameters
        ----------
        x : matrix
            A NumPy array, SciPy sparse matrix or frame. If `items` is None, a key column such as "id" supplies `ids`.
        items : iterable, optional
            One label per column. The default is the column names, or the column indices.
        weights : array or str, optional
            One repeat count or real number per row, or the name of a column of them.
        attributes : label, list, frame or dict, optional
            The columns of a frame to keep as `attributes` rather than as items, or a separate table with one row per
            basket.
        quantities : str, optional
            If "presence", any value greater than 0 is read as 1. By default, only 0 and 1 are valid.
        missing : str, optional
            If "absent", NaN is read as 0. By default, NaN raises `InputError`.
        sample_size : float, optional
            The sample size N for tests and intervals. The default is the sum of the weights, if they are integers.
        weight_type : str, optional
            "frequency" if a weight counts identical rows, or "sampling" for survey weights, for which tests use
            Kish's effective sample size. Tests require it if the weights are integers and none is 1.

        Returns
        -------
        Transactions
            The items are in the order of the columns.

        Examples
        --------
        >>> list(Transactions.from_matrix([[1, 0], [1, 1]], ["tea", "milk"]))
        [('tea',), ('tea', 'milk')]
        """
        binarizer = matrices.Binarizer(quantities, missing)
        keys = None
        attribute_names, attributes = _split_attributes(x, attributes)
        if is_frame(x) and items is None:
            options = {
                "quantities": quantities,
                "missing": missing,
                "sample_size": sample_size,
                "weight_type": weight_type,
            }
            database = _read_frame(x, layout="matrix", weights=weights, attributes=attribute_names, **options)
            return cls(_attach_attributes(database, attributes))
        if is_frame(x):
            frame, weights = Frame(x).split_weights(weights)
            if names := normalize_option_list(attribute_names):
                frame, attributes = frame.split_columns(names, "attributes")
            rows, labels = matrices.build_rows_from_frame(frame, items, binarizer)
            keys = frame.row_ids
        elif matrices.is_scipy_sparse(x):
            rows, labels = matrices.build_rows_from_sparse(x, items, binarizer)
        elif isinstance(x, list | tuple) and x and isinstance(x[0], bitarray):
            rows = matrices.build_rows_from_bitarrays(list(x))
            labels = Labels.from_values(items, rows.n_items)
        else:
            rows, labels = matrices.build_rows_from_array(x, items, binarizer)
        database = Database.from_rows(rows, labels, weights, keys, sample_size, weight_type)
        return cls(_attach_attributes(database, attributes))

    @classmethod
    def from_baskets(
        cls,
        baskets: DataLike,
        weights: WeightsLike = None,
        *,
        attributes: ColumnSelection | FrameLike = None,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Transactions:
        """Create transactions from collections of labels. Duplicates are removed, and None and NaN are ignored.

        Parameters
        ----------
        baskets : iterable, mapping or frame
            The baskets, or a mapping from keys to baskets. A frame has either a column of lists, or one basket per row
            with one item per cell.
        weights : array or str, optional
            One repeat count or real number per basket, or the name of a column of them.
        attributes : label, list, frame or dict, optional
            The columns of a frame to keep as `attributes` rather than as items, or a separate table with one row per
            basket.
        sample_size : float, optional
            The sample size N for tests and intervals. The default is the sum of the weights, if they are integers.
        weight_type : str, optional
            "frequency" if a weight counts identical rows, or "sampling" for survey weights, for which tests use
            Kish's effective sample size. Tests require it if the weights are integers and none is 1.

        Returns
        -------
        Transactions
            The items are sorted by label.

        Examples
        --------
        >>> Transactions.from_baskets({"A7": ["tea", "milk"], "B2": ["tea"]}).ids.tolist()
        ['A7', 'B2']
        """
        attribute_names, attributes = _split_attributes(baskets, attributes)
        if is_frame(baskets):
            options = {"attributes": attribute_names, "sample_size": sample_size, "weight_type": weight_type}
            database = _read_frame(baskets, layout="baskets", weights=weights, **options)
        else:
            database = _build_database_from_collections(
                baskets, encode_baskets(baskets), weights, sample_size, weight_type
            )
        return cls(_attach_attributes(database, attributes))

    @classmethod
    def from_long(
        cls,
        frame: FrameLike,
        basket: ColumnSelection,
        item: Label,
        weights: WeightsLike = None,
        *,
        item_label: Label = None,
        attributes: ColumnSelection = None,
        item_separator: str | bool | None = None,
        quantity: Label = None,
        price: Label = None,
        exclude: Label | Iterable[Label] = None,
        merge_case: bool = False,
        drop: ColumnSelection = None,
        column_types: Mapping[Label, str] | None = None,
        ignore_unknown: bool = False,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Transactions:
        """Create transactions from a long table, with one line per basket and item.

        Parameters
        ----------
        frame : table
            A table of pandas, Polars, Arrow or DuckDB, or a dict of columns.
        basket : label or list
            The basket key column, or the columns of a composite key.
        item : label
            The column of items.
        weights : str, mapping or array, optional
            The name of a column, a mapping from keys to weights, or one number per basket.
        item_label : label, optional
            The column of item names. `item` then contains keys, and each key is shown under its most frequent name.
        attributes : label or list, optional
            The columns to keep as `attributes` rather than as items, such as the customer or the date.
            The lines of a basket must agree, except in dates and times, of which the earliest is kept.
        item_separator : str or False, optional
            The text that separates several items in one cell. False treats every cell as a single label.
        quantity : label, optional
            The column of quantities. An item is in a basket if its net quantity is greater than 0, so returns cancel
            purchases. A basket that becomes empty is dropped.
        price : label, optional
            The column of unit prices. An item's value in a basket is the sum of quantity × price.
        exclude : label or iterable, optional
            The items to exclude, such as postage, by key or label. A basket that becomes empty is dropped.
        merge_case : bool
            Whether labels that differ only in letter case are merged, under the first variant in sort order.
        drop : label or list, optional
            Unused columns that must not be checked for returns.
        column_types : mapping, optional
            The type of a column, instead of the inferred one: "number", "date", "category", or "list" for several
            values per cell. In a key column, "category" makes codes such as NA ordinary keys.
        ignore_unknown : bool
            Whether `exclude` may name values that are not in the data. By default, that is an error.
        sample_size : float, optional
            The sample size N for tests and intervals. The default is the sum of the weights, if they are integers.
        weight_type : str, optional
            "frequency" if a weight counts identical rows, or "sampling" for survey weights, for which tests use
            Kish's effective sample size. Tests require it if the weights are integers and none is 1.

        Returns
        -------
        Transactions
            The baskets are in order of first occurrence.

        Examples
        --------
        >>> list(Transactions.from_long({"order": [7, 7, 2], "product": ["tea", "jam", "tea"]}, "order", "product"))
        [('jam', 'tea'), ('tea',)]
        """
        options = {name: value for name, value in locals().items() if name not in ("cls", "frame")}
        return cls(_read_frame(frame, layout="long", **options))

    @classmethod
    def from_table(
        cls,
        frame: FrameLike,
        weights: WeightsLike = None,
        *,
        bins: int | str | Bins | None = binning.DEFAULT_BINS,
        attributes: ColumnSelection = None,
        id_column: Label = None,
        columns: ColumnSelection = None,
        drop: ColumnSelection = None,
        column_types: Mapping[Label, str] | None = None,
        date_order: str | None = None,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Transactions:
        """Create transactions from a table of categorical and numeric columns. A missing cell produces no item.

        `frame` is parsed like a file: id columns are excluded, and numeric text is parsed as numbers.

        Parameters
        ----------
        frame : table
            A table of pandas, Polars, Arrow or DuckDB, or a dict of columns.
        weights : array or str, optional
            One repeat count or real number per row, or the name of a column of them.
        bins : int, mapping or "conditions"
            The number of equal-frequency bins for each numeric column with more than `bins` distinct values.
            A mapping specifies a bin count, inner edges, or None (categorical) per column. To reuse the bins of earlier
            transactions, pass their `bins` attribute. "conditions" creates the items that `discover` searches: both
            sides of at least 15 cuts per numeric column, such as "age<=30" and "age>30", and "age is missing".
        attributes : label or list, optional
            The columns to keep as `attributes` rather than as items, such as the customer or the date.
        id_column : label or False, optional
            The row key column. False disables key detection.
        columns, drop : label or list, optional
            The columns to include as items, and the columns to exclude.
        column_types : mapping, optional
            The type of a column, instead of the inferred one: "number", "date", "category", or "list" for several
            values per cell.
        date_order : str, optional
            The first field of dates such as 01/02/2026: "day" or "month".
        sample_size : float, optional
            The sample size N for tests and intervals. The default is the sum of the weights, if they are integers.
        weight_type : str, optional
            "frequency" if a weight counts identical rows, or "sampling" for survey weights, for which tests use
            Kish's effective sample size. Tests require it if the weights are integers and none is 1.

        Returns
        -------
        Transactions
            The items have labels such as "colour=red" and "age=[30, 45)".

        Examples
        --------
        >>> Transactions.from_table({"age": [19, 41], "town": ["a", "a"]}, bins={"age": [30]}).items
        ['age=(-inf, 30)', 'age=[30, inf)', 'town=a']
        """
        options = {name: value for name, value in locals().items() if name not in ("cls", "frame")}
        return cls(_read_frame(frame, layout="table", **options))

    @classmethod
    def from_bitarrays(
        cls,
        bitsets: Iterable[bitarray] | Mapping[Label, bitarray],
        items: Iterable[Label] | None = None,
        weights: WeightsLike = None,
        *,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Transactions:
        """Create transactions from bitarrays.

        Parameters
        ----------
        bitsets : list or mapping
            One bitarray per row, or a mapping from each item to the bitarray of its rows.
        items : iterable, optional
            One label per item. The default is the mapping's keys, or the item indices.
        weights : array, optional
            One repeat count or real number per row.
        sample_size : float, optional
            The sample size N for tests and intervals. The default is the sum of the weights, if they are integers.
        weight_type : str, optional
            "frequency" if a weight counts identical rows, or "sampling" for survey weights, for which tests use
            Kish's effective sample size. Tests require it if the weights are integers and none is 1.

        Returns
        -------
        Transactions
            The items are in the order of the input.

        Examples
        --------
        >>> list(Transactions.from_bitarrays({"tea": bitarray("11"), "jam": bitarray("01")}))
        [('tea',), ('tea', 'jam')]
        """
        if isinstance(bitsets, Mapping):
            rows = matrices.build_rows_from_bitarrays(list(bitsets.values())).transpose()
            items = list(bitsets) if items is None else items
        else:
            rows = matrices.build_rows_from_bitarrays(list(bitsets))
        labels = Labels.from_values(items, rows.n_items)
        return cls(Database.from_rows(rows, labels, weights, None, sample_size, weight_type))

    @cached_property
    def items(self) -> list[Any]:
        """The labels of all items."""
        return list(self._database.labels.values)

    @property
    def ids(self) -> Array:
        """The key of each row, such as an order number. The default is the index of the row in the input."""
        return self._database.ids

    @property
    def weights(self) -> Array:
        """The weight of each row, which is 1 if no weights were passed."""
        return self._database.weights

    @property
    def sample_size(self) -> float | None:
        """The sample size N for tests and intervals. It is None for non-integer weights, unless it was passed."""
        return self._database.scale.sample_size

    @property
    def weight_type(self) -> str | None:
        """The meaning of the weights: "frequency" or "sampling". It is None if it is ambiguous and was not passed."""
        return self._database.scale.weight_type

    @property
    def attributes(self) -> pd.DataFrame:
        """A copy of the basket attributes, with one row per basket, indexed by `ids`. It may have no columns."""
        return index_attributes(self._database.attributes, self.ids)

    @property
    def bins(self) -> Bins:
        """The inner edges of each numeric column, or its cuts for conditions, after `from_table`."""
        return dict(self._database.bins)

    def describe(self) -> str:
        """Return one line that states the numbers of rows and items, and how a file or a frame was read.

        Returns
        -------
        str
            The line that the `rulemine` command prints first.

        Examples
        --------
        >>> Transactions.from_long({"order": [7], "product": ["tea"], "day": [1]}, "order", "product").describe()
        '1 basket and 1 item (layout long; basket order; item product; left out day)'
        """
        data = self._database
        return format_one_line_summary(
            len(self), len(data.labels), data.description, list_attribute_names(data.attributes)
        )

    def summary(self) -> Summary:
        """Summarize the basket sizes, the most frequent items, and how a file or a frame was read.

        Returns
        -------
        Summary
            The statistics as attributes. Printing the summary displays them.

        Examples
        --------
        >>> Transactions.from_baskets(baskets).summary().top_items["count"].to_dict()
        {'bread': 3, 'butter': 2, 'jam': 2, 'tea': 1}
        """
        data = self._database
        return build_summary(
            data.labels, data.item_counts, data.scale, np.bincount(data.rows.compute_lengths()), data.description
        )

    def item_support(self) -> pd.Series:
        """Return the support of each item: the fraction of rows that contain it.

        Returns
        -------
        Series
            The supports, indexed by item.

        Examples
        --------
        >>> Transactions.from_baskets([["tea", "jam"], ["tea"]]).item_support().to_dict()
        {'jam': 0.5, 'tea': 1.0}
        """
        data = self._database
        return pd.Series(data.item_counts, data.labels.to_pandas_index(), name="support") / data.scale.total

    def cover(self, items: Label | Iterable[Label]) -> bitarray:
        """Return a bitset of the rows that contain all of `items`.

        Parameters
        ----------
        items : label or iterable
            The items that a row must contain.

        Returns
        -------
        bitarray
            One bit per row. `tx[cover]` selects the rows whose bit is set.

        Examples
        --------
        >>> Transactions.from_baskets([["tea", "jam"], ["tea"]]).cover("jam")
        bitarray('10')
        """
        bits = bitarray()
        bits.pack(self._database.rows.match_itemset(np.unique(self._database.labels.get_ids(items, "items"))).tobytes())
        return bits

    def only(self, items: Label | Iterable[Label]) -> Transactions:
        """Return the same rows, restricted to `items`.

        Parameters
        ----------
        items : label or iterable
            The items to keep, in their new order.

        Returns
        -------
        Transactions
            Rows that contain none of `items` remain as empty rows.

        Examples
        --------
        >>> list(Transactions.from_baskets([["tea", "jam"], ["milk"]]).only("tea"))
        [('tea',), ()]
        """
        labels = self._database.labels
        selected_labels = dict.fromkeys(labels.objects[labels.get_ids(items, "items")])
        return Transactions(self._database.align_items(Labels(list(selected_labels))))

    def _substitute_items(self, substitutes: list[list[Label]]) -> Transactions:
        return Transactions(substitute_items(self._database, substitutes))

    def aggregate(self, hierarchy: Mapping[Label, object] | pd.Series) -> Transactions:
        """Replace each item by its group in `hierarchy`.

        Parameters
        ----------
        hierarchy : mapping or Series
            A mapping from items to groups. An item without an entry is unchanged.

        Returns
        -------
        Transactions
            The same rows.

        Examples
        --------
        >>> Transactions.from_baskets([["brie", "feta", "tea"]]).aggregate({"brie": "cheese", "feta": "cheese"}).items
        ['cheese', 'tea']
        """
        groups = look_up_groups(self._database.labels, hierarchy)
        return self._substitute_items(
            [item_groups or [item] for item, item_groups in zip(self.items, groups, strict=True)]
        )

    def with_groups(self, hierarchy: Mapping[Label, object] | pd.Series) -> Transactions:
        """Add the groups of each item in `hierarchy` as items, with the label suffix "*".

        Call `without_own_groups` on the results, to drop rules such as brie → cheese*.

        Parameters
        ----------
        hierarchy : mapping or Series
            A mapping from each item to a group or a list of groups, such as its shelf and its aisle.

        Returns
        -------
        Transactions
            The same rows.

        Examples
        --------
        >>> Transactions.from_baskets([["brie", "tea"]]).with_groups({"brie": "cheese"}).items
        ['brie', 'cheese*', 'tea']
        """
        return self._substitute_items(list_group_chains(self._database.labels, hierarchy))

    def with_negations(self, items: Label | Iterable[Label] = None) -> Transactions:
        """Add the negation of each of `items`, such as "!milk", to each row that does not contain that item.

        Parameters
        ----------
        items : label or iterable, optional
            The items to negate. The default is all items.

        Returns
        -------
        Transactions
            The same rows.

        Examples
        --------
        >>> list(Transactions.from_baskets([["milk"], ["tea"]]).with_negations("milk"))
        [('milk',), ('tea', '!milk')]
        """
        data = self._database
        ids = np.arange(len(data.labels)) if items is None else np.unique(data.labels.get_ids(items, "items"))
        return Transactions(negate_items(data, ids))

    def with_cuts(self, cuts: str | Iterable[str]) -> Transactions:
        """Add an item for each side of each of `cuts`, such as "value>2000" and "value<=2000".

        Parameters
        ----------
        cuts : str or iterable
            Comparisons of a numeric attribute with a number, by <, <=, > or >=.

        Returns
        -------
        Transactions
            The same rows. One without a value gets an item such as "value is missing".

        Examples
        --------
        >>> list(Transactions.from_baskets([["tea"], ["jam"]], attributes={"age": [20, 70]}).with_cuts("age>65"))
        [('tea', 'age<=65'), ('jam', 'age>65')]
        """
        database, labels = add_cut_items(self._database, ensure_list(cuts), "cuts")
        for label in labels:
            if label not in database.labels.id_by_label:
                remedy = f"Expected a comparison such as 'value>2000'. The attributes are {list(self.attributes)}."
                raise InputError(f"cuts: {label!r} is not a cut of an attribute.", remedy, option="cuts")
        return Transactions(database)

    def with_weight_type(self, weight_type: str) -> Transactions:
        """Return the same rows with `weight_type`, and with the sample size that it implies.

        Parameters
        ----------
        weight_type : str
            "frequency" if a weight counts identical rows, or "sampling" for survey weights.

        Returns
        -------
        Transactions
            Its `sample_size` is the sum of the weights, or Kish's effective sample size for "sampling".

        Examples
        --------
        >>> Transactions.from_baskets([["tea"], ["jam"]], [50, 50]).with_weight_type("sampling").sample_size
        2.0
        """
        data = self._database
        check_weight_options(weight_type, None, has_weights=data.input_weights is not None)
        return Transactions(replace(data, scale=data.scale.with_weight_type(weight_type)))

    def to_pandas(self) -> pd.DataFrame:
        """Return the rows as a pandas DataFrame.

        Returns
        -------
        DataFrame
            The columns `id`, `items` (tuples of labels) and, if there are weights, `weight`.

        Examples
        --------
        >>> Transactions.from_baskets([["tea", "jam"]]).to_pandas().to_dict("list")
        {'id': [0], 'items': [('jam', 'tea')]}
        """
        columns = {"id": self.ids, "items": np.fromiter(self, object, len(self))}
        if self._database.input_weights is not None:
            columns["weight"] = self.weights
        return pd.DataFrame(columns)

    @overload
    def to_matrix(self, *, sparse: Literal[False] = False) -> BoolArray: ...

    @overload
    def to_matrix(self, *, sparse: bool) -> csr_array: ...

    def to_matrix(self, *, sparse: bool = False) -> BoolArray | csr_array:
        """Return the rows as a boolean matrix, with the columns in the order of `items`.

        Parameters
        ----------
        sparse : bool
            Whether to return a SciPy CSR array.

        Returns
        -------
        ndarray or csr_array
            One row per transaction, and one column per item.

        Examples
        --------
        >>> Transactions.from_baskets([["tea", "jam"], ["tea"]]).to_matrix().tolist()
        [[True, True], [False, True]]
        """
        if not sparse:
            return self._database.rows.to_packed().to_booleans()
        rows = self._database.rows.to_sparse()
        csr_parts = (np.ones(len(rows.items), bool), rows.items.astype(np.int32), rows.offsets.astype(np.int32))
        return csr_array(csr_parts, (len(rows), rows.n_items)).sorted_indices()

    def save(self, path: FilePath) -> None:
        """Write the transactions atomically to a Parquet file that `rulemine.load` reads.

        For a selection of rows, items that occur in no selected row are omitted.

        Parameters
        ----------
        path : str or path
            The file to write.

        Examples
        --------
        >>> Transactions.from_baskets([["tea", "jam"]]).save("baskets.parquet")
        """
        store.write_object(path, self._to_saved_object())

    def _to_saved_object(self) -> SavedObject:
        data = self._database
        return serialize_database(data.align_items(data.list_labels_to_save()), "transactions")

    def __len__(self) -> int:
        return len(self._database)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        rows = self._database.rows.to_sparse()
        labels = self._database.labels.objects
        for first_row, end_row in split_range(len(rows), _ROWS_PER_BATCH):
            offsets = rows.offsets[first_row : end_row + 1]
            row_keys = np.arange(end_row - first_row).repeat(np.diff(offsets)) << 32
            ids = np.sort(row_keys | rows.items[offsets[0] : offsets[-1]]).astype(np.uint32)  # sorted within each row
            items = tuple(labels[ids])
            yield from (items[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist()))

    def __getitem__(self, selection: object) -> Transactions:
        return Transactions(self._database.take(resolve_selection(selection, len(self), self._database.keys)))

    def __repr__(self) -> str:
        data = self._database
        weight_suffix = (
            ""
            if data.fixed_point_weights is None
            else f", total weight {data.scale.to_weights(data.scale.total):,.10g}"
        )
        return f"<Transactions: {len(self):,} rows × {len(data.labels):,} items{weight_suffix}>"


class TransactionSource(ABC):
    """Base class for objects of higher layers that convert to in-memory transactions, such as a posterior."""

    @abstractmethod
    def _to_transactions(self) -> Transactions: ...


def _convert_matrix_to_transactions(data: DataLike) -> Transactions:
    try:
        return Transactions(_read_frame(data)) if is_frame(data) else Transactions.from_matrix(data)
    except CellError as error:
        if error.option is not None:  # the miners do not accept `error.option`
            error.remedy += " That is an option of Transactions.from_matrix."
        raise


def as_transactions(data: DataLike) -> Transactions:
    """Convert any in-memory `data` to `Transactions`, as the miners do with their input.

    Parameters
    ----------
    data : Transactions, matrix, baskets or Posterior
        Arrays and frames are binary matrices, unless a frame has a column of lists.
        A posterior is converted with `models()`.

    Returns
    -------
    Transactions
        `data` itself, if it already has this type.

    Examples
    --------
    >>> as_transactions(baskets)
    <Transactions: 4 rows × 4 items>
    """
    if isinstance(data, Transactions):
        return data
    if isinstance(data, str | PathLike):
        raise InputError("data is a path.", f"Read the file first: rulemine.read_transactions({str(data)!r}).")
    if is_partitioned(data):
        raise InputError(
            "data must be in memory; a scan is not supported here.", "Read the rows with read_transactions."
        )
    if isinstance(data, list | tuple) and any(isinstance(part, Transactions) for part in data[:2]):
        raise InputError("data is a list of Transactions.", "Combine them with rulemine.concat_transactions(data).")
    if hasattr(data, "fetchall") and not is_frame(data):
        remedy = (
            "Read it into a frame, such as with pandas.read_sql, and use Transactions.from_long(frame, basket, item)."
        )
        raise InputError("data is a database cursor, whose rows could be baskets or line items.", remedy)
    is_array = isinstance(data, np.ndarray) and not (data.ndim == 1 and data.dtype == object)
    is_bitsets = isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], bitarray)
    if is_array or is_bitsets or matrices.is_scipy_sparse(data) or is_frame(data):
        return _convert_matrix_to_transactions(data)
    if isinstance(data, TransactionSource):
        return data._to_transactions()
    if isinstance(data, dict) and isinstance(next(iter(data.values()), None), bitarray):
        return Transactions.from_bitarrays(data)
    baskets = encode_baskets(data)
    transactions = Transactions(_build_database_from_collections(data, baskets))
    if transactions.items and set(transactions.items) <= {0, 1} and np.ptp(np.diff(baskets.offsets)) == 0:
        raise InputError(
            "The lists in data have equal lengths and contain only 0 and 1, so they could be a matrix or baskets.",
            "Specify the layout with Transactions.from_matrix(data) or Transactions.from_baskets(data).",
        )
    return transactions


def restore_transactions(saved: SavedObject) -> Transactions:
    return Transactions(deserialize_database(saved))
