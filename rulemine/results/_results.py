"""The base class of all result tables, with measures on demand, selection, sorting, export and saving."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, overload

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from rulemine._core.constraints import Constraints, compute_min_count
from rulemine._core.database_format import (
    deserialize_bins,
    deserialize_item_keys,
    deserialize_labels,
    serialize_bins,
    serialize_item_keys,
    serialize_labels,
)
from rulemine._core.frames import build_frame
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.selection import resolve_selection, select_smallest
from rulemine._core.table_items import Bins
from rulemine._core.weights import FixedPointScale
from rulemine._engine.marginals import ItemMarginals
from rulemine._serialization import store
from rulemine._serialization.sql import write_tables
from rulemine._serialization.store import check_integrity
from rulemine._utils import checks, display
from rulemine._utils.arrow import wrap_in_arrow
from rulemine._utils.memory import allocate_array, copy_if_view, fits_in_memory
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.parallel import ExecutionOptionsMixin, check_cancelled, get_thread_count, map_tasks, split_range
from rulemine._utils.types import Array, BoolArray, FilePath, FloatArray, Int64Array, IntArray, Label, ObjectArray
from rulemine.errors import InputError, TooManyResultsError
from rulemine.measures import Contingency, ItemsetCounts, Measure, MeasureLike, RuleFamily, get
from rulemine.measures._registry import UTILITY, make_no_utility_error, normalize_measure_list
from rulemine.results._item_table import ID_COLUMN, build_item_table
from rulemine.results._patterns import (
    BYTES_PER_VALUE,
    ColumnRenumberer,
    PatternColumn,
    SetFactory,
    check_join,
    check_ranking,
    decode_dictionary_type,
    estimate_tuple_bytes,
    is_support,
    to_sort_key,
)

_ROWS_PER_TASK = 2**15  # keeps the temporary arrays of a measure in the CPU cache
_OCCURRENCES_PER_BATCH = 2**22  # the target number of item occurrences in a batch
_MAX_ROWS_PER_BATCH = 2**18
_PREVIEW_ROW_COUNT = 20

type Measures = Sequence[MeasureLike] | MeasureLike | None
type ColumnConverter = Callable[[PatternColumn], pa.Array]


def serialize_marginals(marginals: ItemMarginals) -> dict[str, Any]:
    scale = marginals.scale
    return {
        "labels": serialize_labels(marginals.labels),
        "scale": {
            "total": scale.total,
            "sample_size": scale.sample_size,
            "divisor": scale.divisor,
            "exponent": scale.exponent,
            "weight_type": scale.weight_type,
            "effective_size": scale.effective_size,
        },
        "item_units": marginals.item_counts.tolist(),
        "bins": serialize_bins(marginals.bins),
        "has_all_items": marginals.has_all_items,
        "has_values": marginals.has_values,
        "shows_utility": marginals.shows_utility,
        "omitted_item_count": marginals.omitted_item_count,
        "omitted_frequent_count": marginals.omitted_frequent_count,
        "is_table": marginals.is_table,
        "item_keys": serialize_item_keys(marginals.item_keys),
    }


def deserialize_marginals(metadata: dict[str, Any]) -> ItemMarginals:
    """Return the marginals in the `metadata` of a saved file. Keys missing from older versions use defaults."""
    labels = deserialize_labels(metadata["labels"])
    item_counts = np.array(metadata["item_units"], np.int64)
    check_integrity(len(item_counts) == len(labels), "the item counts")
    scale = metadata["scale"]
    return ItemMarginals(
        labels,
        FixedPointScale(
            scale["total"],
            scale["sample_size"],
            scale["divisor"],
            scale["exponent"],
            scale.get("weight_type", "frequency"),
            scale.get("effective_size"),
        ),
        item_counts,
        deserialize_bins(metadata["bins"]),
        has_all_items=metadata.get("has_all_items", True),
        has_values=metadata.get("has_values", False),
        shows_utility=metadata.get("shows_utility", False),
        omitted_item_count=metadata.get("omitted_item_count", 0),
        omitted_frequent_count=metadata.get("omitted_frequent_count", 0),
        is_table=metadata.get("is_table", False),
        item_keys=deserialize_item_keys(metadata.get("item_keys", ())),
    )


class Results(ExecutionOptionsMixin, store.Saveable):
    """A table of patterns, such as `Itemsets` or `Rules`. It is immutable; its methods return new tables.

    `results["lift"]` is an array of any measure, and `results["length"]` has each pattern's number of items.
    `results[mask]`, `results[:10]` and `results[[0, 5]]` select rows. Iteration yields named tuples.

    `a & b` is the intersection and `a - b` the difference of two tables, by pattern. The union `a | b` appends the
    patterns that only `b` has, counted in the data of `a`.

    Examples
    --------
    >>> rules = rm.mine_rules(baskets, min_count=2)
    >>> len(rules), len(rules[rules["confidence"] == 1])
    (2, 1)
    """

    _PATTERN_COLUMNS: ClassVar[tuple[str, ...]]
    _SAVED_KIND: ClassVar[str]  # part of the saved format
    _MEASURES: ClassVar[tuple[str, ...]]
    _ROW: ClassVar[type]
    _ROW_WITH_UTILITY: ClassVar[type]
    _SEQUENCE_COLUMN: ClassVar[str | None] = None
    _subtitle = ""  # displayed below the title

    def __init__(self, marginals: ItemMarginals, min_count: int) -> None:
        self._marginals = marginals
        self._min_count = min_count

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _take_rows(self, indices: IntArray) -> Self: ...

    @abstractmethod
    def _get_lengths(self, rows: slice = slice(None)) -> IntArray:
        """Return the number of items in each of `rows`."""

    @abstractmethod
    def _get_counts(self, rows: slice = slice(None)) -> Int64Array:
        """Return the count of each of `rows`, in fixed-point units."""

    @abstractmethod
    def _build_measure_input(self, rows: slice, scope: str) -> Contingency | RuleFamily | ItemsetCounts:
        """Return the input for evaluating a measure of this `scope` on `rows`."""

    @abstractmethod
    def _get_pattern_columns(self) -> dict[str, Any]:
        """Return the pattern column for each name in `_PATTERN_COLUMNS`."""

    @abstractmethod
    def _find_used_items(self) -> IntArray: ...

    @abstractmethod
    def _serialize_columns(self, renumber: ColumnRenumberer) -> dict[str, store.Column]: ...

    @abstractmethod
    def _are_rows_in(self, other: Self) -> BoolArray:
        """Return for each row whether `other` has a row with the same patterns."""

    @abstractmethod
    def _compute_union(self, other: Self) -> Self:
        """Return these rows, followed by the rows that only `other` has."""

    def _compute_utilities(self) -> FloatArray:
        raise make_no_utility_error()

    def _compute_data_column(self, measure: Measure) -> Array | None:
        """Return the values of `measure` if they are computed from the rows and not from counts, or else None."""
        return self._compute_utilities() if measure is UTILITY else None

    def _prepare_to_save(self) -> Self:
        """Return the same results, with all that the saved file must contain about their data."""
        return self

    def _get_default_measures(self) -> tuple[MeasureLike, ...]:
        return (*self._MEASURES, UTILITY) if self._marginals.shows_utility else self._MEASURES

    def _build_itemset_counts(self, rows: slice, take_itemsets: Callable[[IntArray], ItemsetArray]) -> ItemsetCounts:
        """Return the argument of an itemset measure for `rows`. `take_itemsets` returns the items at row indices."""

        def reduce_item_supports(ufunc: np.ufunc) -> FloatArray:
            itemsets = take_itemsets(np.arange(*rows.indices(len(self))))
            return itemsets.reduce(ufunc, self._marginals.item_supports)

        scale = self._marginals.scale
        counts = self._get_counts(rows)
        return ItemsetCounts(scale.to_weights(counts), counts / float(scale.total or 1), reduce_item_supports)

    def _build_containment_mask(self, itemsets: ItemsetArray, items: Label | Iterable[Label], every: bool) -> BoolArray:
        """Return a mask of the `itemsets` that contain any of `items`, or all of `items` if `every` is True."""
        item_mask = self._marginals.labels.build_mask(items, "involving")
        return itemsets.reduce(np.add, item_mask.astype(np.int32)) >= (item_mask.sum() if every else 1)

    def _serialize_metadata(self) -> dict[str, Any]:
        return {"min_units": self._min_count}

    def _build_pattern_objects(self, set_factory: SetFactory) -> list[ObjectArray]:
        """Return each pattern column as Python objects, with each set of labels built by `set_factory`."""
        return [
            column.to_objects(self._marginals.labels, set_factory) for column in self._get_pattern_columns().values()
        ]

    def _estimate_object_bytes(self) -> int:
        """Return a lower bound on the size of the patterns as Python objects, in bytes."""
        return estimate_tuple_bytes(self._get_lengths())

    @property
    def items(self) -> list[Label]:
        """The labels of all items of the data. Loaded results have only the items that they use."""
        return list(self._marginals.labels.values)

    @property
    def bins(self) -> Bins:
        """The bins of each column of a binned table, to pass to `Transactions.from_table` for new data."""
        return dict(self._marginals.bins)

    @property
    def n_rows(self) -> int | None:
        """The number of rows in the data, counting integer weights as repeats, or None for non-integer weights."""
        return self._marginals.scale.total if self._marginals.scale.is_integral else None

    def item_support(self) -> pd.Series:
        """Return the fraction of the data's rows that contain each item.

        Returns
        -------
        Series
            The supports, indexed by item. A support is NaN if an imported table did not provide it.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).item_support().to_dict()
        {'bread': 0.75, 'butter': 0.5, 'jam': 0.5, 'tea': 0.25}
        """
        return pd.Series(self._marginals.item_supports, self._marginals.labels.to_pandas_index(), name="support")

    @overload
    def __getitem__(self, key: str | Measure) -> Array: ...
    @overload
    def __getitem__(self, key: Any) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key in self._PATTERN_COLUMNS:
            self._check_memory(0)
            return self._build_pattern_objects(tuple)[self._PATTERN_COLUMNS.index(key)]
        if isinstance(key, str) and key == "length":
            return self._get_lengths()
        if isinstance(key, str) or callable(key):
            return copy_if_view(self._evaluate_measures([get(key)])[0])
        return self._take_rows(resolve_selection(key, len(self)))

    def _evaluate_measures(self, measures: list[Measure]) -> list[Array]:
        """Evaluate each of `measures` as a column: in parallel chunks if built in, and in one call if custom."""
        columns: list[Array] = []
        chunked_columns: list[tuple[Measure, FloatArray]] = []
        for measure in measures:
            if measure.name == "count" and measure.builtin:
                columns.append(self._marginals.scale.to_weights(self._get_counts()))
            elif (values := self._compute_data_column(measure)) is not None:
                columns.append(values)
            elif measure.builtin and measure.scope != "rule" and len(self) > _ROWS_PER_TASK:
                columns.append(allocate_array(len(self), np.float64))
                chunked_columns.append((measure, columns[-1]))
            else:
                columns.append(measure(self._build_measure_input(slice(None), measure.scope)))

        def fill_columns(span: tuple[int, int]) -> None:
            for start in range(*span, _ROWS_PER_TASK):
                rows = slice(start, min(start + _ROWS_PER_TASK, span[1]))
                measure_input = self._build_measure_input(rows, "table")
                for measure, column in chunked_columns:
                    column[rows] = measure(measure_input)
                check_cancelled()

        if chunked_columns:
            # Tasks are large, because threads that write to adjacent addresses wait for each other's page faults.
            task_size = max(_ROWS_PER_TASK, len(self) // (2 * get_thread_count()) + 1)
            map_tasks(fill_columns, split_range(len(self), task_size))
        return columns

    def _compute_measure_columns(self, measures: Measures) -> dict[str, Array]:
        """Return the values of the default measures and of `measures`, by column name."""
        requested = (*self._get_default_measures(), *normalize_measure_list(measures))
        measures_by_name = {name if isinstance(name, str) else get(name).name: get(name) for name in requested}
        return dict(zip(measures_by_name, self._evaluate_measures(list(measures_by_name.values())), strict=True))

    def filter(
        self,
        min_support: float | None = None,
        min_confidence: float | None = None,
        *,
        min_count: float | None = None,
        max_support: float | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
        top_k: int | None = None,
        by: MeasureLike = "support",
    ) -> Self:
        """Filter these results by the threshold options of the mining functions. All bounds are inclusive.

        Parameters
        ----------
        min_support : float, optional
            The minimum fraction of rows. A value below the threshold at which the results were mined raises an error.
        min_confidence : float, optional
            The minimum confidence, for rules.
        min_count : float, optional
            The minimum number of rows, as an alternative to `min_support`.
        max_support : float, optional
            The maximum fraction of rows.
        min_len, max_len : int, optional
            The minimum and maximum number of items.
        top_k : int, optional
            Keep only the `top_k` best results by the measure `by`, best first. Ties are broken by shorter length.
        by : str, Measure or callable
            The measure by which `top_k` ranks.

        Returns
        -------
        Results
            The selected rows, of the same type.

        Examples
        --------
        >>> len(rm.mine_itemsets(baskets, min_count=1).filter(min_support=0.5, min_len=2))
        1
        """
        scale = self._marginals.scale
        threshold = compute_min_count(scale, min_support, min_count)
        if threshold is not None and threshold < self._min_count:
            option, value = ("min_count", min_count) if min_support is None else ("min_support", min_support)
            raise InputError(
                f"{format_option(option, value)} is below the support at which these results were mined "
                f"({self._min_count / scale.total:.4g}).",
                "For less frequent results, mine the data again.",
                option=option,
            )
        check_ranking(top_k, get(by))
        # −1 disables the bound on the count, whereas 0 would request every combination of items.
        constraints = Constraints.from_options(scale, threshold or -1, max_support, min_len, max_len)
        is_selected = constraints.are_within_bounds(self._get_counts(), self._get_lengths())
        if min_confidence is not None:
            is_selected &= self["confidence"] >= checks.check_fraction("min_confidence", min_confidence)
        selected = self if is_selected.all() else self[is_selected]
        return selected if top_k is None else selected._select_top_k(checks.check_integer("top_k", top_k), get(by))

    def _compute_sort_key(self, by: MeasureLike, ascending: bool | None) -> Array:
        if by == "length":
            key = self._get_lengths()
        elif by in self._PATTERN_COLUMNS:
            key = np.argsort(
                self._get_pattern_columns()[str(by)].argsort_lexicographically(len(self._marginals.labels))
            )
        else:
            return to_sort_key(self._evaluate_measures([get(by)])[0], get(by), ascending)
        return -key if ascending is False else key

    def sort(self, by: MeasureLike | Sequence[MeasureLike] = "support", ascending: bool | None = None) -> Self:
        """Sort the rows by the keys in `by`. The sort is stable, and NaN sorts last.

        Parameters
        ----------
        by : str, Measure, callable or a list of them
            Measures, "length", or a column of patterns, which is sorted item by item in the order of `items`.
        ascending : bool, optional
            By default, measures are sorted from best to worst, and other keys in ascending order.

        Returns
        -------
        Results
            The sorted rows, of the same type.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).sort("confidence")["antecedent"].tolist()
        [('butter',), ('bread',)]
        """
        keys = [self._compute_sort_key(key, ascending) for key in normalize_measure_list(by)]
        if not keys:
            raise InputError(f"{format_option_name('by')} is empty.", "Name at least one measure.", option="by")
        return self._take_rows(np.lexsort(keys[::-1]))

    def top(self, k: int, by: MeasureLike = "support") -> Self:
        """Return the same rows as `sort(by)[:k]`, without sorting the other rows.

        Parameters
        ----------
        k : int
            The number of rows.
        by : str, Measure or callable
            The measure to rank by.

        Returns
        -------
        Results
            The selected rows, of the same type.

        Examples
        --------
        >>> rm.mine_itemsets(baskets, min_count=1).top(1)["itemset"].tolist()
        [('bread',)]
        """
        return self._take_rows(select_smallest(self._compute_sort_key(by, None), checks.check_integer("k", k)))

    def head(self, n: int = 5) -> Self:
        """Return the first `n` rows.

        Parameters
        ----------
        n : int
            The number of rows.

        Returns
        -------
        Results
            The selected rows, of the same type.

        Examples
        --------
        >>> len(rm.mine_itemsets(baskets, min_count=1).head(2))
        2
        """
        return self[: checks.check_integer("n", n, -len(self))]

    def _select_top_k(self, k: int, by: Measure) -> Self:
        """Return the `k` best rows by the measure `by`. Unlike in `top`, ties are broken by shorter length."""
        key = -self._get_counts() if is_support(by) else self._compute_sort_key(by, None)
        return self._take_rows(select_smallest(key, k, self._get_lengths()))

    def _rank_rows(self, measure: Measure) -> IntArray:
        """Return the indices of the rows whose `measure` is not NaN, best first. Ties are broken by higher support."""
        key = to_sort_key(self[measure], measure)
        return np.lexsort((self._get_lengths(), -self["support"], key))[: np.count_nonzero(~np.isnan(key))]

    def _check_memory(self, measure_count: int) -> None:
        if len(self) < _ROWS_PER_TASK:
            return
        column_count = len(self._PATTERN_COLUMNS) + measure_count
        byte_count = self._estimate_object_bytes() + BYTES_PER_VALUE * len(self) * column_count
        if not fits_in_memory(byte_count):
            raise TooManyResultsError(
                f"As Python objects, these {len(self):,} results need at least {byte_count / 1e9:.1f} GB, "
                "which exceeds the available memory.",
                "Select fewer results first, use to_arrow(), or write them to a file with rulemine.export.",
            )

    def to_pandas(
        self, measures: Measures = None, *, sets: SetFactory = tuple, join: str | None = None
    ) -> pd.DataFrame:
        """Convert the results to a DataFrame. Raise `TooManyResultsError` in advance if it cannot fit in memory.

        Parameters
        ----------
        measures : str, Measure, callable or a list of them, optional
            Additional columns, after the default measures.
        sets : callable
            The type that each set of labels is converted to, such as `tuple` or `frozenset`.
        join : str, optional
            A separator, such as ", ". If set, each set of labels becomes one string instead.

        Returns
        -------
        DataFrame
            One row per pattern.

        Examples
        --------
        >>> list(rm.mine_rules(baskets, min_count=2).to_pandas("phi"))
        ['antecedent', 'consequent', 'count', 'support', 'confidence', 'lift', 'phi']
        """
        if join is not None:
            return self.to_arrow(measures, join=join).to_pandas()
        self._check_memory(len(self._get_default_measures()) + len(normalize_measure_list(measures)))
        measure_columns = self._compute_measure_columns(measures)
        columns = dict(zip(self._PATTERN_COLUMNS, self._build_pattern_objects(sets), strict=True))
        columns |= {name: copy_if_view(values) for name, values in measure_columns.items()}
        frame = display.mark_sequence_column(self._SEQUENCE_COLUMN, build_frame(columns))
        return display.annotate_table(frame, self._marginals.scale.format_size(), self._get_preview_details()[0])

    def to_arrow(self, measures: Measures = None, *, join: str | None = None) -> pa.Table:
        """Convert the results to an Arrow table, which is much faster and smaller than a DataFrame.

        Polars, DuckDB and others also accept the results directly, as in `polars.DataFrame(rules)`.

        Parameters
        ----------
        measures : str, Measure, callable or a list of them, optional
            Additional columns, after the default measures.
        join : str, optional
            A separator, such as ", ". If set, each set of labels becomes one string, for SQL and spreadsheets.

        Returns
        -------
        pyarrow.Table
            One row per pattern. By default, sets are lists of labels.

        Examples
        --------
        >>> rm.mine_itemsets(baskets, min_count=3).to_arrow().to_pylist()
        [{'itemset': ['bread'], 'count': 3, 'support': 0.75}]
        """
        labels = self._marginals.labels
        if join is None:
            return self._build_arrow_table(measures, lambda column: column.to_arrow(labels))
        check_join(join)
        batches = [
            batch._build_arrow_table(measures, lambda column: column.to_text(labels, join))
            for batch in self._iterate_batches()
        ]
        return pa.concat_tables(batches)

    def to_sql(
        self,
        name: str,
        connection: Any,
        *,
        schema: str | None = None,
        if_exists: str = "fail",
        measures: Measures = None,
        join: str | None = None,
    ) -> int:
        """Write the results to the table `name`, and their items to the table `{name}_items`, in one transaction.

        The first table has a row per pattern: `pattern_id`, each set as the text of a JSON array, and the measures.
        The second has a row per item of a pattern: `pattern_id`, `side` for rules, `step` for sequences, and `item`.

        Parameters
        ----------
        name : str
            The name of the first table.
        connection : connection, engine or str
            A connection of sqlite3, DuckDB, ADBC or SQLAlchemy, a SQLAlchemy engine, or a database URL. An open
            transaction of SQLAlchemy or DuckDB is joined, and not committed.
        schema : str, optional
            The schema of both tables, if not the default one.
        if_exists : {"fail", "replace", "append", "delete_rows"}
            What to do if a table exists, as in pandas. With "append", `pattern_id` continues after the largest one.
        measures : str, Measure, callable or a list of them, optional
            Additional columns, after the default measures. NaN is written as NULL.
        join : str, optional
            A separator, such as ", ". If set, each set in the first table is plain text instead of JSON.

        Returns
        -------
        int
            The number of patterns written.

        Examples
        --------
        >>> import sqlite3
        >>> connection = sqlite3.connect(":memory:")
        >>> rm.mine_rules(baskets, min_count=2, min_confidence=1).to_sql("rules", connection)
        1
        >>> connection.execute("SELECT side, item, count FROM rules JOIN rules_items USING (pattern_id)").fetchall()
        [('antecedent', 'butter', 2), ('consequent', 'bread', 2)]
        >>> connection.close()
        """
        if join is not None:
            check_join(join)
        labels = self._marginals.labels
        item_labels = labels.unify_types()
        has_steps = self._SEQUENCE_COLUMN is not None

        def format_patterns(column: PatternColumn) -> pa.Array:
            return column.to_json(labels) if join is None else column.to_text(labels, join)

        pattern_tables = (
            batch._build_arrow_table(measures, format_patterns).add_column(0, ID_COLUMN, wrap_in_arrow(indices))
            for indices, batch in self._enumerate_batches()
        )
        item_tables = (
            build_item_table(batch._get_pattern_columns(), indices, item_labels, has_steps=has_steps)
            for indices, batch in self._enumerate_batches()
        )
        tables = {name: pattern_tables, f"{name}_items": item_tables}
        return write_tables(tables, connection, schema=schema, if_exists=if_exists, id_column=ID_COLUMN)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export an Arrow stream whose labels have one plain type, since some readers lack unions and dictionaries."""
        labels = self._marginals.labels.unify_types()

        def to_plain_lists(column: PatternColumn) -> pa.Array:
            lists = column.to_arrow(labels)
            return lists.cast(decode_dictionary_type(lists.type))

        tables = [batch._build_arrow_table(None, to_plain_lists) for batch in self._iterate_batches()]
        return pa.concat_tables(tables).__arrow_c_stream__(requested_schema)

    def _build_arrow_table(self, measures: Measures, convert_column: ColumnConverter) -> pa.Table:
        columns = self._build_arrow_columns(measures, convert_column)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _build_arrow_columns(self, measures: Measures, convert_column: ColumnConverter) -> dict[str, pa.Array]:
        measure_columns = {
            name: wrap_in_arrow(values) for name, values in self._compute_measure_columns(measures).items()
        }
        return {name: convert_column(column) for name, column in self._get_pattern_columns().items()} | measure_columns

    def _iterate_batches(self, max_rows: int = _MAX_ROWS_PER_BATCH) -> Iterator[Self]:
        """Yield batches of at most `max_rows` rows. An empty table yields one empty batch, to preserve its columns."""
        return (batch for _, batch in self._enumerate_batches(max_rows))

    def _enumerate_batches(self, max_rows: int = _MAX_ROWS_PER_BATCH) -> Iterator[tuple[IntArray, Self]]:
        """Yield the row indices and the rows of each batch of `_iterate_batches`."""
        if self._marginals.shows_utility:
            self._compute_utilities()  # caches them for all batches, in one pass over the data
        for start, stop in split_range(len(self), max_rows) or [(0, 0)]:
            batch_count = int(self._get_lengths(slice(start, stop)).sum()) // _OCCURRENCES_PER_BATCH + 1
            for indices in np.array_split(np.arange(start, stop), min(batch_count, max(stop - start, 1))):
                yield indices, self._take_rows(indices)

    def save(self, path: FilePath, measures: Measures = None) -> None:
        """Write the results atomically to the Parquet file `path`, which `rulemine.load` and other programs can read.

        The file contains only the items that these results use.

        Parameters
        ----------
        path : str or path
            The file to write.
        measures : str, Measure, callable or a list of them, optional
            Additional columns for other programs.

        Examples
        --------
        >>> rm.mine_rules(baskets, min_count=2).save("rules.parquet")
        """
        marginals, new_ids = self._marginals.restrict_to(self._find_used_items(), self._min_count)
        readable_labels = marginals.labels.unify_types()

        def renumber_items(column: Any) -> Any:
            if marginals.labels is self._marginals.labels:
                return column
            return column.renumber_items(new_ids, marginals.labels.dtype, preserves_order=True)

        def serialize_batch(batch: Self) -> store.Batch:
            readable_columns = batch._build_arrow_columns(
                measures, lambda column: renumber_items(column).to_arrow(readable_labels)
            )
            return store.Batch(batch._serialize_columns(renumber_items), readable_columns)

        results = self._prepare_to_save()
        metadata = serialize_marginals(marginals) | results._serialize_metadata()
        store.write_batches(path, self._SAVED_KIND, metadata, map(serialize_batch, results._iterate_batches()))

    def __iter__(self) -> Iterator[Any]:
        row_type = self._ROW_WITH_UTILITY if self._marginals.shows_utility else self._ROW
        for batch in self._iterate_batches(_ROWS_PER_TASK):
            measure_columns = (values.tolist() for values in batch._compute_measure_columns(None).values())
            yield from map(row_type, *batch._build_pattern_objects(tuple), *measure_columns, strict=True)

    def __and__(self, other: Self) -> Self:
        return self[self._are_rows_in(other)] if type(other) is type(self) else NotImplemented

    def __sub__(self, other: Self) -> Self:
        return self[~self._are_rows_in(other)] if type(other) is type(self) else NotImplemented

    def __or__(self, other: Self) -> Self:
        return self._compute_union(other) if type(other) is type(self) else NotImplemented

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def _build_preview(self) -> tuple[str, pd.DataFrame]:
        title = display.pluralize(len(self), display.get_plural_noun(self))
        if len(self) > _PREVIEW_ROW_COUNT:
            title += f", the first {_PREVIEW_ROW_COUNT} shown"
        subtitle, measures = self._get_preview_details()
        return "\n".join(filter(None, [title, subtitle])), self[:_PREVIEW_ROW_COUNT].to_pandas(measures)

    def _get_preview_details(self) -> tuple[str, Measures]:
        """Return the text below the title of the preview, and its additional columns."""
        return self._subtitle, None

    def __repr__(self) -> str:
        return display.render_text(*self._build_preview())

    def _repr_html_(self) -> str:
        return display.render_html(*self._build_preview())
