"""Converts each exportable object to batches of Arrow tables with string and numeric columns."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
lazy import pandas as pd

from rulemine._core.frames import is_missing, is_pandas, is_pandas_index, is_pandas_series
from rulemine._core.labels import format_json
from rulemine._utils.display import ARROW, SEQUENCE_COLUMN
from rulemine._utils.parallel import split_range, stream_tasks
from rulemine._utils.types import Label
from rulemine.errors import InputError
from rulemine.results import Results
from rulemine.results._patterns import PatternColumn
from rulemine.sequences import Sequences
from rulemine.transactions import Transactions

_ROWS_PER_BATCH = 2**15
MAX_THREADS = 16  # each thread keeps one batch in memory


class Batches(NamedTuple):
    tables: Iterator[pa.Table]  # yields at least one table
    row_count: int
    set_columns: set[str]
    is_joined: bool  # whether sets are plain text rather than JSON arrays

    @property
    def json_columns(self) -> set[str]:
        return set() if self.is_joined else self.set_columns


def _convert_results(results: Results, measures: Any, join: str | None) -> Batches:
    labels = results._marginals.labels

    def format_patterns(patterns: PatternColumn) -> pa.Array:
        return patterns.to_json(labels) if join is None else patterns.to_text(labels, join)

    def build_table(batch: Results) -> pa.Table:
        return batch._build_arrow_table(measures, format_patterns)

    batches = results._iterate_batches(_ROWS_PER_BATCH)
    # An additional measure may be the user's function, or may start a parallel pass over the data.
    tables = map(build_table, batches) if measures else stream_tasks(build_table, batches, MAX_THREADS)
    return Batches(tables, len(results), set(results._PATTERN_COLUMNS), is_joined=join is not None)


def _convert_column(column: pd.Series, format_cell: Callable[[Any], str]) -> pa.Array:
    """Convert `column` to Arrow. A non-numeric column is converted to strings with `format_cell`.

    NaN in a float column is preserved. Any other missing value becomes null.
    """
    if column.dtype.kind in "biuf":
        is_nullable = isinstance(column.dtype, pd.api.extensions.ExtensionDtype)
        return pa.array(column.array if is_nullable else column.to_numpy())
    return pa.array([None if is_missing(cell) else format_cell(cell) for cell in column], pa.string())


def _convert_frames(frames: Iterator[pd.DataFrame], row_count: int, set_columns: set[str], join: str | None) -> Batches:
    def format_set(labels: Iterable[Label]) -> str:
        return format_json(labels) if join is None else join.join(map(str, labels))

    def format_sequence(steps: Iterable[Iterable[Label]]) -> str:
        return format_json(steps) if join is None else ARROW.join(map(format_set, steps))

    def convert_frame(frame: pd.DataFrame) -> pa.Table:
        formatters = dict.fromkeys(set_columns, format_set) | {frame.attrs.get(SEQUENCE_COLUMN): format_sequence}
        columns = [_convert_column(column, formatters.get(str(name), str)) for name, column in frame.items()]
        return pa.table(columns, list(map(str, frame.columns)))

    return Batches(map(convert_frame, frames), row_count, set_columns, is_joined=join is not None)


def _is_set_column(column: pd.Series) -> bool:
    values = column.dropna()
    return len(values) > 0 and all(isinstance(value, tuple) for value in values)


def convert_to_table(data: Any) -> Transactions | pd.DataFrame:
    """Return `data` as transactions or a frame. Raise `InputError` if it is not a table."""
    data = data.to_frame() if is_pandas_series(data) or is_pandas_index(data) else data
    data = data.to_pandas() if isinstance(data, Sequences) else data
    if not (isinstance(data, Transactions) or is_pandas(data)):
        remedy = "Pass itemsets, rules, transactions or a pandas DataFrame, such as the summary() of a model."
        raise InputError(f"The type {type(data).__name__} is not an exportable table.", remedy, option="results")
    return data


def has_label_index(frame: pd.DataFrame) -> bool:
    """Return whether the index of `frame` contains labels, as in a grid or a matrix, rather than row numbers."""
    return any(frame.index.names) or frame.index.dtype.kind != "i" or frame.index.equals(frame.columns)


def convert_to_batches(data: Any, measures: Any, join: str | None) -> Batches:
    """Return `data` as batches. Sets become JSON arrays if `join` is None, and otherwise labels separated by `join`."""
    if isinstance(data, Results):
        return _convert_results(data, measures, join)
    data = convert_to_table(data)
    slices = [slice(*bounds) for bounds in split_range(len(data), _ROWS_PER_BATCH) or [(0, 0)]]
    if isinstance(data, Transactions):
        return _convert_frames((data[rows].to_pandas() for rows in slices), len(data), {"items"}, join)
    if has_label_index(data):
        data = data.reset_index(allow_duplicates=True)
    set_columns = {str(name) for name, column in data.items() if _is_set_column(column)}
    return _convert_frames((data.iloc[rows] for rows in slices), len(data), set_columns, join)
