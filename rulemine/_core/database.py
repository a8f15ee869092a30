"""The transaction database, and the operations that derive new items: hierarchies, renames and negations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from rulemine._core.attributes import AttributeFrame, take_attributes
from rulemine._core.description import Description
from rulemine._core.encoding import sort_labels
from rulemine._core.frames import is_missing, is_pandas_series
from rulemine._core.labels import Labels
from rulemine._core.rows import (
    DuplicateOccurrences,
    PackedRows,
    Rows,
    SparseRows,
    check_size,
    gather_ragged_indices,
    group_by_row,
    translate_codes,
)
from rulemine._core.selection import align_to_keys
from rulemine._core.table_items import Bins
from rulemine._core.weights import (
    FixedPointScale,
    check_weight_options,
    convert_weights_to_fixed_point,
    validate_weights,
)
from rulemine._utils.checks import ensure_list
from rulemine._utils.types import Array, ColumnLike, FloatArray, Int64Array, IntArray, Label
from rulemine.errors import InputError

type Hierarchy = Mapping[Any, Any] | pd.Series  # item → group, or item → several groups


@dataclass(frozen=True, eq=False)
class Database:
    """Rows of item ids with their labels and fixed-point weights."""

    rows: Rows
    labels: Labels
    input_weights: Array | None  # in the caller's dtype
    fixed_point_weights: Int64Array | None  # the weight of each row in fixed-point units; None if all are 1
    scale: FixedPointScale
    keys: ColumnLike = None  # the row ids in their original array type, if there are any
    bins: Bins = field(default_factory=dict)
    values: FloatArray | None = None  # quantity × price, for each item occurrence of sparse rows
    has_prices: bool = False  # if False, `values` contains quantities
    description: Description | None = None
    is_selection: bool = False  # the rows are a subset of another database, and all its labels remain
    attributes: AttributeFrame | None = None  # one row per row of `rows`
    item_keys: dict[Label, Label] = field(default_factory=dict)  # the key of each label that `item_label` supplied

    @classmethod
    def from_rows(
        cls,
        rows: Rows,
        labels: Labels,
        weights: ColumnLike = None,
        keys: ColumnLike = None,
        sample_size: float | None = None,
        weight_type: str | None = None,
    ) -> Database:
        check_size(len(rows), "rows")
        check_weight_options(weight_type, sample_size, has_weights=weights is not None)
        if weights is not None:
            weights = validate_weights(align_to_keys(keys, weights, "weights"), len(rows))
        units, scale = convert_weights_to_fixed_point(weights, len(rows), sample_size)
        return cls(rows, labels, weights, units, scale.with_weight_type(weight_type), keys)

    @classmethod
    def create_empty(cls) -> Database:
        return cls.from_rows(SparseRows(np.zeros(1, np.int64), np.empty(0, np.uint32), 0), Labels([]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> Array:
        return np.arange(len(self)) if self.keys is None else np.array(self.keys)

    @property
    def weights(self) -> Array:
        return np.ones(len(self), np.int64) if self.input_weights is None else self.input_weights.copy()

    @cached_property
    def item_counts(self) -> Int64Array:
        """The support count of each item, in the fixed-point units of `scale`."""
        return self.rows.count_items(self.fixed_point_weights)

    def replace_items(self, offsets: IntArray, items: IntArray, labels: Labels, values: FloatArray | None) -> Database:
        """Return a copy with new `offsets` and `items`, dropping negative ids and summing duplicates' `values`."""
        database = replace(self, labels=labels, item_keys=select_item_keys(self.item_keys, labels))
        if values is None:
            return replace(database, rows=SparseRows.from_offsets(offsets, items, len(labels)), values=None)
        duplicates = DuplicateOccurrences(offsets, items, len(labels))
        is_first = duplicates.is_first
        return replace(database, rows=duplicates.to_rows(is_first), values=duplicates.sum_amounts(values)[is_first])

    def renumber_items(self, new_ids: IntArray, labels: Labels) -> Database:
        """Return a copy with the new `labels`, and with each item id replaced by its entry in `new_ids`."""
        rows = self.rows.to_sparse()
        return self.replace_items(
            rows.offsets, translate_codes(rows.items.view(np.int32), new_ids), labels, self.values
        )

    def align_items(self, labels: Labels) -> Database:
        """Return the database with the item ids of `labels`. Items whose label is not in `labels` are dropped."""
        if list(labels.values) == list(self.labels.values):
            return self
        return self.renumber_items(self.labels.map_ids_to(labels), labels)

    def take(self, indices: IntArray) -> Database:
        weights = None if self.input_weights is None else self.input_weights[indices]
        units, scale = convert_weights_to_fixed_point(weights, len(indices), None)
        original_scale = self.scale
        scale = replace(scale, weight_type=original_scale.weight_type)
        if scale.weight_type == "sampling":
            scale = scale.with_weight_type("sampling")
        elif not (original_scale.is_integral and original_scale.sample_size == original_scale.total):
            weight_fraction = scale.to_weights(scale.total) / (original_scale.to_weights(original_scale.total) or 1)
            scale = replace(
                scale, sample_size=original_scale.sample_size and original_scale.sample_size * weight_fraction
            )
        values = (
            None
            if self.values is None
            else self.values[gather_ragged_indices(self.rows.to_sparse().offsets, indices)[1]]
        )
        rows = self.rows.take(indices)
        selection = replace(
            self, rows=rows, input_weights=weights, fixed_point_weights=units, scale=scale, values=values
        )
        attributes = take_attributes(self.attributes, indices)
        return replace(selection, keys=self.ids[indices], is_selection=True, attributes=attributes)

    def list_labels_to_save(self) -> Labels:
        """Return the labels, omitting unused ones if `is_selection`. A `range` discloses no data, so it is kept."""
        if not self.is_selection or isinstance(self.labels.values, range):
            return self.labels
        return self.labels.take(self.rows.count_items(None) > 0)


def select_item_keys(item_keys: Mapping[Label, Label], labels: Labels) -> dict[Label, Label]:
    """Return the entries of `item_keys` for `labels`, in the order of `labels`."""
    return {label: item_keys[label] for label in labels.values if label in item_keys} if item_keys else {}


def look_up_groups(labels: Labels, hierarchy: Hierarchy) -> list[list[Any]]:
    """Return the groups of each item in `labels`, according to `hierarchy`."""
    if not (isinstance(hierarchy, Mapping) or is_pandas_series(hierarchy)):
        raise InputError("A hierarchy maps each item to its group, such as {'milk': 'dairy'}.")
    groups: list[list[Any]] = [[] for _ in labels.values]
    for item, parents in hierarchy.items():
        if item in labels.id_by_label:
            groups[labels.id_by_label[item]] += [group for group in ensure_list(parents) if not is_missing(group)]
    if len(labels) and not any(groups):
        raise InputError(f"The hierarchy contains none of the items, such as {labels.values[0]!r}.")
    return groups


def _format_group_label(group: Label) -> str:
    """Append "*" to `group`, since a category often has the name of one of its products."""
    return f"{group}*"


def list_group_chains(labels: Labels, hierarchy: Hierarchy) -> list[list[Any]]:
    """Return for each of `labels` a list of that label followed by the labels of its groups in `hierarchy`."""
    groups = look_up_groups(labels, hierarchy)
    return [
        [item, *map(_format_group_label, item_groups)] for item, item_groups in zip(labels.values, groups, strict=True)
    ]


def substitute_items(database: Database, substitutes: list[list[Any]]) -> Database:
    """Replace each item of `database` by its labels in `substitutes`. Each substitute inherits the item's value."""
    code_by_label: dict[Any, int] = {}
    codes = np.array(
        [code_by_label.setdefault(label, len(code_by_label)) for labels in substitutes for label in labels], np.int64
    )
    ids, labels = sort_labels(codes, list(code_by_label))
    rows = database.rows.to_sparse()
    offsets, indices = gather_ragged_indices(np.cumsum([0, *map(len, substitutes)]), rows.items)
    values = None if database.values is None else database.values.repeat(np.diff(offsets))
    return database.replace_items(offsets[rows.offsets], ids[indices], labels, values)


def rename_items(database: Database, renames: dict[Any, Any]) -> Database:
    """Rename, merge or drop (None) the items of `database` according to `renames`, preserving the item order."""
    if not renames:
        return database
    names = [renames.get(label, label) for label in database.labels.values]
    labels = Labels([name for name in dict.fromkeys(names) if name is not None])
    return database.renumber_items(Labels(names).map_ids_to(labels), labels)


def add_negated_labels(labels: Labels, ids: IntArray) -> Labels:
    """Return `labels` followed by a label "!item" for each of `ids`."""
    return Labels.from_values([*labels.values, *(f"!{label}" for label in labels.objects[ids])], len(labels) + len(ids))


def negate_items(database: Database, ids: IntArray) -> Database:
    """Add an item "!item" with value 0 for each of `ids` to the rows of `database` that lack the original item."""
    rows = database.rows
    original_labels = database.labels
    labels = add_negated_labels(original_labels, ids)
    check_size(len(rows) * len(ids), "occurrences of negated items")
    is_absent = ~rows.to_packed(ids).to_booleans()
    if isinstance(rows, PackedRows):
        return replace(
            database, rows=PackedRows.from_booleans(np.hstack([rows.to_booleans(), is_absent])), labels=labels
        )
    absent_rows, absent_columns = np.nonzero(is_absent)
    row_indices = np.concatenate([np.repeat(np.arange(len(rows)), rows.compute_lengths()), absent_rows])
    items = np.concatenate([rows.items, absent_columns + len(original_labels)])
    offsets, order = group_by_row(row_indices, np.arange(len(items)), len(rows))
    values = None if database.values is None else np.append(database.values, np.zeros(len(absent_rows)))[order]
    return database.replace_items(offsets, items[order], labels, values)


def add_absence_items(database: Database, items: list[Any]) -> Database:
    """Apply `negate_items` to the labels `items`, which need not occur in `database`."""
    labels = database.labels.add_missing(items)
    return negate_items(database.align_items(labels), labels.get_ids(items, "items"))
