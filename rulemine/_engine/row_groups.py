"""Splits the rows of a database by the values of `group_by`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from rulemine._core.database import Database
from rulemine._core.rows import PackedRows, SparseRows, compute_offsets, group_by_row
from rulemine._engine.design import (
    RowVariable,
    VariableSelection,
    find_variable_items,
    list_attribute_names,
    list_selections,
    resolve_variable,
)
from rulemine._utils.display import pluralize
from rulemine._utils.messages import format_option, format_option_name, warn_caller
from rulemine._utils.types import IntArray
from rulemine.errors import InputError, ReadingWarning

_OPTION = "group_by"


def _decode_items(database: Database, name: str | int, ids: list[int]) -> RowVariable:
    """Return the values from which the items `ids` of `name` derive: a table column's text, or an item's presence."""
    rows = database.rows.to_packed(np.array(ids)).to_sparse()
    lengths = rows.compute_lengths()
    if name in database.labels.id_by_label:
        return RowVariable(name, lengths > 0)
    if lengths.max(initial=0) > 1:
        cause = f"{format_option_name(_OPTION)}: a row has several items of the column {name!r}."
        raise InputError(cause, f"Read that column with {format_option('attributes', [name])}.", option=_OPTION)
    codes = np.full(len(database), -1)
    codes[lengths > 0] = rows.items
    texts = [label[len(f"{name}=") :] for label in database.labels.objects[ids]]
    return RowVariable(name, pd.Categorical.from_codes(codes, texts))


def _resolve_group_variable(database: Database, selection: VariableSelection) -> RowVariable:
    is_item_name = isinstance(selection, str | int) and selection not in list_attribute_names(database)
    if is_item_name and (ids := find_variable_items(database, selection)):
        return _decode_items(database, selection, ids)
    return resolve_variable(database, selection, _OPTION)


def _factorize_groups(database: Database, group_by: VariableSelection) -> tuple[IntArray, list[Hashable]]:
    """Return each row's index among the groups, or −1 if one of its values is missing, and the sorted group keys."""
    selections = list_selections(group_by, len(database))
    if not selections:
        raise InputError(f"{format_option_name(_OPTION)} names no variable.", "Omit it.", option=_OPTION)
    variables = [_resolve_group_variable(database, selection).factorize_values(database) for selection in selections]
    codes, values = variables[0]
    if len(variables) == 1:
        return codes, values.tolist()
    keys = [(value,) for value in values.tolist()]
    for next_codes, next_values in variables[1:]:
        is_complete = (codes >= 0) & (next_codes >= 0)
        pair_codes, pairs = pd.factorize((codes * len(next_values) + next_codes)[is_complete], sort=True)
        codes = np.full(len(database), -1)
        codes[is_complete] = pair_codes
        suffixes = next_values.tolist()
        keys = [(*keys[pair // len(suffixes)], suffixes[pair % len(suffixes)]) for pair in pairs.tolist()]
    return codes, list(keys)


class RowGroup(NamedTuple):
    key: Hashable
    row_indices: IntArray
    database: Database  # equal to `take(row_indices)` of all rows


def _split_sparse_rows(rows: SparseRows, codes: IntArray, index_arrays: Sequence[IntArray]) -> Iterator[SparseRows]:
    """Yield `rows.take` of each of `index_arrays`, which list the rows with each value of `codes`.

    One sequential pass that scatters all items is three times as fast as gathering those of each group.
    """
    lengths = rows.compute_lengths()
    offsets, items = group_by_row(codes.repeat(lengths), rows.items.view(np.int32), len(index_arrays))
    for indices, (start, stop) in zip(index_arrays, pairwise(offsets.tolist()), strict=True):
        yield SparseRows(compute_offsets(lengths[indices]), items[start:stop].view(np.uint32), rows.n_items)


def _split_database(database: Database, codes: IntArray, index_arrays: Sequence[IntArray]) -> Iterator[Database]:
    """Yield `database.take` of each of `index_arrays`, which list the rows with each value of `codes`."""
    if not isinstance(database.rows, SparseRows) or database.values is not None:
        yield from map(database.take, index_arrays)
        return
    without_items = replace(database, rows=PackedRows(np.empty((len(database), 0), np.uint64), 0))
    for indices, rows in zip(index_arrays, _split_sparse_rows(database.rows, codes, index_arrays), strict=True):
        yield replace(without_items.take(indices), rows=rows)


def split_into_groups(database: Database, group_by: VariableSelection) -> list[RowGroup]:
    """Return the groups of the rows of `database`, sorted by key. Rows without a group are omitted with a warning."""
    codes, keys = _factorize_groups(database, group_by)
    codes = np.where(codes < 0, len(keys), codes).astype(np.int32)
    offsets, order = group_by_row(codes, np.arange(len(database)), len(keys) + 1)
    index_arrays = np.split(order.astype(np.int64), offsets[1:-1])
    if missing_count := len(index_arrays[-1]):
        message = f"Left out {pluralize(missing_count, 'rows')} with no value for {format_option_name(_OPTION)}."
        warn_caller(message, ReadingWarning)
    return list(map(RowGroup, keys, index_arrays, _split_database(database, codes, index_arrays), strict=False))
