"""Reads line items: the item occurrences of each basket, before duplicates are summed and returns are subtracted.

They are read from a long table, or from a table with one basket per row.
"""

from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace

import numpy as np

from rulemine._core.attributes import AttributeFrame, take_attributes
from rulemine._core.database import Database
from rulemine._core.description import PRINTED_LISTS, Description, list_used_columns
from rulemine._core.encoding import sort_labels
from rulemine._core.frames import is_pandas_series, take_keys, to_list
from rulemine._core.item_keys import LabelCounts
from rulemine._core.labels import Labels, format_label
from rulemine._core.rows import (
    DuplicateOccurrences,
    SparseRows,
    compute_offsets,
    gather_ragged_indices,
    group_by_row,
    translate_codes,
)
from rulemine._ingest.attribute_reduction import reduce_attributes_per_basket
from rulemine._ingest.cells import DictionaryColumn, ListColumn, drop_blank_values, strip_whitespace
from rulemine._ingest.key_columns import (
    extract_row_keys,
    factorize_keys,
    find_item_column_indices,
    get_decimal_marks,
    normalize_labels,
    read_row_weights,
)
from rulemine._ingest.label_normalization import Renames
from rulemine._ingest.list_columns import is_list_column, read_list_column, split_cells
from rulemine._ingest.options import WeightsLike
from rulemine._ingest.table import Table
from rulemine._utils.messages import format_option_name, prefix_errors
from rulemine._utils.types import Array, ColumnLike, FloatArray, Int64Array, IntArray, Label
from rulemine.errors import InputError

NO_ITEM = -1
EXCLUDED = -2
_RELATIVE_TOLERANCE = 1e-12  # times the sum of the absolute quantities, so that 0.1 + 0.2 − 0.3 counts as 0


def _take_optional_values(values: Array | None, indices: IntArray) -> Array | None:
    return None if values is None else values[indices]


@dataclass(frozen=True)
class LineItems:
    """Line items grouped by basket. Basket b consists of the lines from index `offsets[b]` to `offsets[b + 1]`."""

    offsets: Int64Array
    items: IntArray  # per line: an item id, NO_ITEM or EXCLUDED
    labels: Labels
    keys: ColumnLike = None  # per basket
    weights: Array | None = None  # per basket
    quantities: FloatArray | None = None  # per line
    values: FloatArray | None = None  # per line: quantity × price
    attributes: AttributeFrame | None = None  # per basket

    @classmethod
    def from_basket_ids(
        cls,
        basket_ids: IntArray,
        items: IntArray,
        labels: Labels,
        keys: ColumnLike,
        quantities: FloatArray | None,
        values: FloatArray | None,
    ) -> LineItems:
        """Group the unsorted `items`, `quantities` and `values` by `basket_ids`, one index into `keys` per line."""
        if quantities is None and values is None:
            return cls(*group_by_row(basket_ids, items, len(keys)), labels, keys)
        offsets, order = group_by_row(basket_ids, np.arange(len(items)), len(keys))
        quantities, values = _take_optional_values(quantities, order), _take_optional_values(values, order)
        return cls(offsets, items[order], labels, keys, None, quantities, values)

    @classmethod
    def empty(cls) -> LineItems:
        return cls(np.zeros(1, np.int64), np.empty(0, np.int32), Labels([]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, basket_indices: IntArray) -> LineItems:
        offsets, line_indices = gather_ragged_indices(self.offsets, basket_indices)
        return LineItems(
            offsets,
            self.items[line_indices],
            self.labels,
            basket_indices if self.keys is None else take_keys(self.keys, basket_indices),
            _take_optional_values(self.weights, basket_indices),
            _take_optional_values(self.quantities, line_indices),
            _take_optional_values(self.values, line_indices),
            take_attributes(self.attributes, basket_indices),
        )

    def _aggregate_lines(self) -> tuple[SparseRows, FloatArray | None]:
        """Return the rows and the total value of each item in each row, omitting items with a net quantity ≤ 0."""
        if self.quantities is None and self.values is None:
            return SparseRows.from_offsets(self.offsets, self.items, len(self.labels)), None
        duplicates = DuplicateOccurrences(self.offsets, self.items, len(self.labels))
        is_retained = duplicates.is_first
        if self.quantities is not None:
            is_retained &= duplicates.sum_amounts(self.quantities) > _RELATIVE_TOLERANCE * duplicates.sum_amounts(
                np.abs(self.quantities)
            )
        rows = duplicates.to_rows(is_retained)
        return rows, None if self.values is None else duplicates.sum_amounts(self.values)[is_retained]

    def _find_retained_baskets(self, rows: SparseRows) -> Int64Array:
        """Return the indices of all baskets except those that are empty in `rows` due to returns or exclusions."""
        is_retained = rows.compute_lengths() > 0
        if self.quantities is None and not is_retained.all():
            is_retained |= np.diff(compute_offsets(self.items == EXCLUDED)[self.offsets]) == 0
        return np.flatnonzero(is_retained)

    def to_database(
        self, weights: WeightsLike = None, sample_size: float | None = None, weight_type: str | None = None
    ) -> Database:
        """Aggregate the lines into a database with `weights`, `sample_size` and `weight_type`.

        `weights` is used only if `self.weights` is None. It has one entry per basket, or is a mapping or Series by key.
        """
        rows, values = self._aggregate_lines()
        labels = self.labels
        keys = self.keys
        attributes = self.attributes
        weights = weights if self.weights is None else self.weights
        if len(basket_indices := self._find_retained_baskets(rows)) < len(self):
            rows = replace(rows, offsets=np.append(rows.offsets[basket_indices], rows.offsets[-1]))
            keys = basket_indices if keys is None else take_keys(keys, basket_indices)
            weights = select_weights(weights, basket_indices, len(self))
            attributes = take_attributes(attributes, basket_indices)
        if self.quantities is not None and not (is_used := rows.count_items(None) > 0).all():
            labels = labels.take(is_used)
            items = translate_codes(rows.items.view(np.int32), np.cumsum(is_used) - 1).view(np.uint32)
            rows = SparseRows(rows.offsets, items, len(labels))
        database = Database.from_rows(rows, labels, look_up_weights(weights, keys), keys, sample_size, weight_type)
        return replace(database, values=values, attributes=attributes)


def reduce_weights_per_basket(
    line_weights: Array, basket_ids: IntArray, keys: ColumnLike, unit: str = "basket"
) -> Array:
    """Return one weight for each of `keys`. Raise `InputError` if `line_weights` with equal `basket_ids` differ."""
    weights = np.empty(len(keys), line_weights.dtype)
    weights[basket_ids] = line_weights
    conflicting_lines = np.flatnonzero(weights[basket_ids] != line_weights)
    if len(conflicting_lines):
        key = to_list(keys)[basket_ids[conflicting_lines[0]]]
        remedy = f"All rows of a {unit} must have the same weight."
        raise InputError(f"{unit.capitalize()} {key!r} has several weights.", remedy)
    return weights


def select_weights(weights: WeightsLike, indices: IntArray, original_count: int) -> WeightsLike:
    """Return the entries at `indices` of `original_count` positional weights. Return other `weights` unchanged."""
    is_keyed = isinstance(weights, Mapping) or is_pandas_series(weights)
    is_positional = isinstance(weights, Sized) and len(weights) == original_count and not is_keyed
    return np.asarray(weights)[indices] if is_positional else weights


def look_up_weights(weights: WeightsLike, keys: ColumnLike) -> WeightsLike:
    """Convert a mapping of `weights` to a list in the order of `keys`. Return other `weights` unchanged."""
    if not isinstance(weights, Mapping) or keys is None:
        return weights
    try:
        return [weights[key] for key in to_list(keys)]
    except KeyError as error:
        cause = f"{format_option_name('weights')} has no entry for {error.args[0]!r}."
        raise InputError(cause, option="weights") from error


def read_item_cells(table: Table, description: Description) -> DictionaryColumn | ListColumn:
    """Return the items of `table`: a `DictionaryColumn` if each row has a single item, and otherwise a `ListColumn`.

    `description` specifies the item columns, the item separator and the padding.
    """
    column_indices = find_item_column_indices(table, description)
    if table.rows is not None and not description.items:
        offsets, cells = table.rows.clear_columns(sorted(set(range(len(table.names))) - set(column_indices)))
        if description.padding is not None:
            cells = cells.map_values(lambda label: None if label == description.padding else label)
        return ListColumn(offsets, cells)
    if len(description.items) != 1:
        return ListColumn.from_columns(list(map(table.get_cells, column_indices)), table.n_rows)
    if description.item_separator:
        with prefix_errors(f"Column {description.items[0]!r}"):
            return split_cells(table.get_cells(column_indices[0]), description.item_separator)
    if is_list_column(table, column_indices[0], include_tuples=description.layout == "baskets"):
        return read_list_column(table, column_indices[0])
    return table.get_cells(column_indices[0])


class BasketTable:
    """A table with dictionary-encoded items. Each row is one line item, or a range of them if `_offsets` is set."""

    def __init__(self, table: Table, description: Description) -> None:
        self._table = table
        self._description = description
        table.prefetch_columns(list(map(table.get_column_index, list_used_columns(description))))
        item_column = read_item_cells(table, description)
        self._offsets = item_column.offsets if isinstance(item_column, ListColumn) else None
        cells = (item_column.cells if isinstance(item_column, ListColumn) else item_column).compact_dictionary()
        if description.label_type == "numbers":
            if description.header:
                cells = cells.map_values(lambda label: format_label(label).removesuffix(".0"))
            self._labels: list[Label] = list(map(int, to_list(cells.values)))
        else:
            should_keep_types = description.label_type == "stored" or description.item_separator == PRINTED_LISTS
            cells = drop_blank_values(normalize_labels(cells, table, as_text=not should_keep_types))
            self._labels = to_list(cells.values)
        self._codes = cells.codes

    def count_labels(self) -> Counter[Label]:
        counts = np.bincount(self._codes + 1, minlength=len(self._labels) + 1)[1:]
        return Counter(dict(zip(self._labels, counts.tolist(), strict=True)))

    def count_item_labels(self) -> LabelCounts:
        """Count the lines of each pair of an item key and a cell of the column `item_label`."""
        table = self._table
        if self._offsets is not None:
            cause = f"{format_option_name('item_label')} requires one item per row, but the cells contain several."
            raise InputError(cause, option="item_label")
        cells = table.get_cells(table.get_column_index(self._description.item_label))
        cells = strip_whitespace(normalize_labels(cells, table, as_text=True))
        labels = [None, *to_list(cells.values)]
        pair_codes = (self._codes.astype(np.int64) * len(labels) + cells.codes + 1)[self._codes >= 0]
        distinct_pairs, counts = np.unique(pair_codes, return_counts=True)
        pairs = [(self._labels[code // len(labels)], labels[code % len(labels)]) for code in distinct_pairs.tolist()]
        return Counter(dict(zip(pairs, counts.tolist(), strict=True)))

    def build_line_items(self, renames: Renames, attributes: AttributeFrame | None = None) -> LineItems:
        """Return the line items with `renames` applied. `attributes` has one row per row of the table."""
        table = self._table
        description = self._description
        weights = read_row_weights(table, description)
        if description.layout == "baskets":
            items, labels, quantities, values = self._read_lines(renames)
            offsets = np.arange(table.n_rows + 1) if self._offsets is None else self._offsets
            keys = extract_row_keys(table, description)
            return LineItems(offsets, items, labels, keys, weights, quantities, values, attributes)
        basket_ids, keys = factorize_keys(table, description)
        line_items = self.group_lines(basket_ids, keys, renames)
        return replace(
            line_items,
            weights=None if weights is None else reduce_weights_per_basket(weights, basket_ids, keys),
            attributes=reduce_attributes_per_basket(attributes, basket_ids, keys),
        )

    def group_lines(self, basket_ids: IntArray, keys: ColumnLike, renames: Renames) -> LineItems:
        """Group the lines into baskets. `basket_ids` contains one index into `keys` per row."""
        items, labels, quantities, values = self._read_lines(renames)
        return LineItems.from_basket_ids(
            self._expand_rows_to_lines(basket_ids), items, labels, keys, quantities, values
        )

    def _expand_rows_to_lines(self, per_row: Array) -> Array:
        return per_row if self._offsets is None else per_row.repeat(np.diff(self._offsets))

    def _format_line_location(self, line: int) -> str:
        row = line if self._offsets is None else int(np.searchsorted(self._offsets, line, "right")) - 1
        return self._table.format_location(row)

    def _read_lines(self, renames: Renames) -> tuple[IntArray, Labels, FloatArray | None, FloatArray | None]:
        """Apply `renames`, and return the item id of each line, the labels, and each line's quantity and value."""
        items, labels = self._assign_item_ids(renames)
        quantities = self._read_amounts("quantity", items)
        prices = self._read_amounts("price", items)
        values = prices if quantities is None else quantities if prices is None else quantities * prices
        return items, labels, quantities, values

    def _assign_item_ids(self, renames: Renames) -> tuple[IntArray, Labels]:
        if not renames:
            return sort_labels(self._codes, self._labels)
        new_labels = DictionaryColumn.from_objects(renames.get(label, label) for label in self._labels)
        item_ids, labels = sort_labels(new_labels.codes, to_list(new_labels.values))
        item_ids = np.where(item_ids < 0, EXCLUDED, item_ids).astype(np.int32)
        return DictionaryColumn(self._codes, None).expand_to_cells(item_ids, NO_ITEM), labels

    def _read_amounts(self, role: str, items: IntArray) -> FloatArray | None:
        """Return the amount of each line for `role` ("quantity" or "price"), or 0 where `items` is negative."""
        name = getattr(self._description, role)
        if name is None:
            return None
        table = self._table
        column_index = table.get_column_index(name)
        if is_list_column(table, column_index):
            amounts = self._read_amount_lists(column_index)
        else:
            amounts = self._expand_rows_to_lines(
                table.parse_numbers(column_index, get_decimal_marks(self._description))
            )
        for line in np.flatnonzero(~np.isfinite(amounts) & (items >= 0))[:1].tolist():
            cause = f"Column {name!r}, {self._format_line_location(line)}, has no {role}."
            raise InputError(cause, "Fill it, or drop the row.", option=role)
        return np.where(items >= 0, amounts, 0).astype(np.float64, copy=False)

    def _read_amount_lists(self, column_index: int) -> Array:
        """Return one number per line from list column `column_index`, whose offsets must equal `_offsets`."""
        table = self._table
        name = table.names[column_index]
        offsets, cells = read_list_column(table, column_index)
        if self._offsets is None or not np.array_equal(offsets, self._offsets):
            raise InputError(f"The lists in column {name!r} differ in length from the item lists.")
        flat_table = Table([name], len(cells.codes), lambda _: cells, table.format, self._format_line_location)
        return flat_table.parse_numbers(0, get_decimal_marks(self._description))
