"""The sampling design that tests of association allow for: strata, including basket size, and clusters."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from rulemine._core.database import Database
from rulemine._core.frames import Frame, is_frame, is_pandas_series, to_numpy
from rulemine._core.selection import align_to_keys
from rulemine._core.table_items import find_column_items
from rulemine._utils.display import escape_label
from rulemine._utils.messages import format_option, format_option_name, suggest_names
from rulemine._utils.types import Array, ColumnLike, DataLike, IntArray, Label, UInt64Array
from rulemine._utils.words import match_name
from rulemine.errors import InputError

AUTO, SIZE = "auto", "size"  # the values of `stratify_by` that are not names
MISSING_KEY = 0
_MAX_EXACT_SIZE = 20
_SIZE_BIN_RATIO = 1.1
_SIZE_BITS = 8  # enough for the bin of any basket size

type VariableSelection = Any  # a name, a Series or an array, or a list of those


def list_attribute_names(database: Database) -> tuple[Label, ...]:
    return () if database.attributes is None else tuple(database.attributes.columns)


@dataclass(frozen=True, eq=False)
class RowVariable:
    """A value for each row. If `values` is None, they are the attribute `name` of the data."""

    name: Label
    values: ColumnLike = field(default=None, repr=False)  # an array of NumPy or pandas

    def get_values(self, database: Database) -> ColumnLike:
        if self.values is not None:
            return self.values
        return np.empty(0) if database.attributes is None else database.attributes[self.name]  # None if no rows

    def factorize_values(self, database: Database) -> tuple[IntArray, pd.Index]:
        """Return each row's index among the distinct values, or −1 if its value is missing, and the sorted values."""
        codes, values = pd.factorize(pd.Series(self.get_values(database), copy=False), sort=True)
        return codes, values

    def compute_keys(self, database: Database) -> UInt64Array:
        """Return a hash of each row's value, or `MISSING_KEY`. Keys agree between partitions and between data sets."""
        codes, values = pd.factorize(self.get_values(database))
        values = np.asarray(values)
        if values.dtype.kind == "f" and (values == np.rint(values)).all():  # missing values make integers floats
            values = values.astype(np.int64)
        return np.append(pd.util.hash_array(values) | np.uint64(1), np.uint64(MISSING_KEY))[codes]


@dataclass(frozen=True, eq=False)
class Design:
    """The strata and the clusters of the rows. The default design has independent, identically distributed rows."""

    by_size: bool = False  # applies only to tests for a positive association
    strata: tuple[RowVariable, ...] = ()
    clusters: RowVariable | None = None
    has_target: bool = False  # if True, "auto" does not stratify by size
    is_size_automatic: bool = False  # whether "auto" decided `by_size` from the data

    @property
    def is_plain(self) -> bool:
        return not (self.by_size or self.strata or self.clusters)

    def take(self, rows: IntArray) -> Self:
        """Return the design of the selection `rows` of the data."""

        def take_values(variable: RowVariable) -> RowVariable:
            return variable if variable.values is None else replace(variable, values=variable.values[rows])

        clusters = self.clusters and take_values(self.clusters)
        return replace(self, strata=tuple(map(take_values, self.strata)), clusters=clusters)

    def compute_stratum_keys(self, database: Database, sizes: IntArray | None) -> UInt64Array:
        """Return a key for the stratum of each row of `database`. The lowest bits are the bin of `sizes`, if set."""
        keys = np.zeros(len(database), np.uint64)
        for variable in self.strata:
            keys = pd.util.hash_array(keys + variable.compute_keys(database)) << np.uint64(_SIZE_BITS)
        if sizes is None:
            return keys
        all_sizes = np.arange(sizes.max(initial=0) + 1)
        steps = np.log(np.maximum(all_sizes / _MAX_EXACT_SIZE, 1)) / math.log(_SIZE_BIN_RATIO)
        return keys | (np.minimum(all_sizes, _MAX_EXACT_SIZE) + np.ceil(steps - 1e-9)).astype(np.uint64)[sizes]

    def serialize(self) -> dict[str, Any]:
        """Return the design as JSON, without the values of its variables."""
        return {
            "by_size": self.by_size,
            "strata": [str(variable.name) for variable in self.strata],
            "clusters": self.clusters and str(self.clusters.name),
            "has_target": self.has_target,
        }

    @classmethod
    def deserialize(cls, value: dict[str, Any]) -> Self:
        clusters = None if value["clusters"] is None else RowVariable(value["clusters"])
        return cls(value["by_size"], tuple(map(RowVariable, value["strata"])), clusters, value["has_target"])

    def format_strata(self, *, is_positive: bool = True) -> str:
        """Return a phrase such as "baskets of the same size and Country", or "" if there are no strata."""
        by_size = self.by_size and is_positive
        names = [SIZE] * by_size + [escape_label(variable.name) for variable in self.strata]
        return f"{'baskets' if by_size else 'rows'} of the same {' and '.join(names)}" if names else ""

    def format_assumptions(self) -> str:
        """Return a sentence that states what the tests hold fixed, and what they assume to be independent."""
        comparison = f"compare {strata}, and " if (strata := self.format_strata()) else ""
        if self.clusters is not None:
            return f"The tests {comparison}allow for dependence within each {escape_label(self.clusters.name)}."
        unit = "baskets" if self.by_size or not self.has_target else "rows"
        return f"The tests {comparison}assume independent {unit}; see {format_option_name('cluster_by')}."


def is_automatic(stratify_by: VariableSelection) -> bool:
    return stratify_by is None or (isinstance(stratify_by, str) and stratify_by == AUTO)


def list_selections(selection: VariableSelection, row_count: int | None = None) -> list[VariableSelection]:
    """Return the variables of `selection`. A list is the values of one variable if its length is `row_count`."""
    if selection is None or selection is False:
        return []
    if not isinstance(selection, list | tuple):
        return [selection]
    has_values = len(selection) == row_count and not any(isinstance(entry, RowVariable) for entry in selection[:1])
    return [selection] if has_values else list(selection)


def extract_frame_columns(data: DataLike, *selections: VariableSelection) -> tuple[DataLike, ...]:
    """Return `data` without the columns that `selections` name if it is a frame, and then `selections` with values."""
    if not is_frame(data):
        return data, *selections
    frame = Frame(data)
    variables: dict[Label, RowVariable] = {}

    def extract_column(entry: VariableSelection) -> VariableSelection:
        if not (isinstance(entry, Hashable) and entry in frame.names):
            return entry
        return variables.setdefault(entry, RowVariable(entry, to_numpy(frame.get_column(entry, "stratify_by"))))

    extracted = [list(map(extract_column, list_selections(entry, len(frame)))) or entry for entry in selections]
    item_columns = [index for index, name in enumerate(frame.names) if name not in variables]
    return frame.select_columns(item_columns).data if variables else data, *extracted


def resolve_attribute(name: Label, attribute_names: Sequence[Label], option: str) -> RowVariable:
    if (match := match_name(name, attribute_names)) is not None:
        return RowVariable(match)
    remedy = suggest_names(name, attribute_names) or f"Read that column with {format_option('attributes', [name])}."
    raise InputError(f"{format_option_name(option)}: the data has no attribute {name!r}.", remedy, option=option)


def find_variable_items(database: Database, name: Label) -> list[int]:
    """Return the id of the item `name` of `database`, or else the ids of the items of the column `name`."""
    labels = database.labels
    return [labels.id_by_label[name]] if name in labels.id_by_label else find_column_items(name, labels, database.bins)


def _encode_item_column(database: Database, name: Label) -> Array | None:
    """Return a code for each row of `database` by the item `name` or the items of the column `name`, if they exist."""
    ids = find_variable_items(database, name)
    return database.rows.to_packed(np.array(ids)).group_equal_rows()[1] if ids else None


def resolve_variable(database: Database, selection: VariableSelection, option: str) -> RowVariable:
    """Return the variable of the rows of `database` that `selection`, the value of `option`, specifies."""
    if isinstance(selection, RowVariable):
        return selection
    if isinstance(selection, str | int):
        attribute_names = list_attribute_names(database)
        codes = None if selection in attribute_names else _encode_item_column(database, selection)
        return resolve_attribute(selection, attribute_names, option) if codes is None else RowVariable(selection, codes)
    column: ColumnLike = align_to_keys(database.keys, selection, option)
    if isinstance(column, list | tuple):
        column = pd.Series(column, dtype=object)
    has_extension_type = isinstance(getattr(column, "dtype", None), pd.api.extensions.ExtensionDtype)
    values = pd.array(column) if has_extension_type else np.asarray(column)  # categories keep their order
    if values.shape != (len(database),):
        cause = f"{format_option_name(option)} must have one value per row: {len(database):,}, not {values.size:,}."
        raise InputError(cause, "Pass the name of an attribute, a Series indexed by id, or an array.", option=option)
    name = selection.name if is_pandas_series(selection) else None
    return RowVariable(name or ("cluster" if option == "cluster_by" else "stratum"), values)
