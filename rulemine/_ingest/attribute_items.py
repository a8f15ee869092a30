"""Derives items such as "value>2000" from numeric attributes, as a table derives them from its columns."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from rulemine._core.attributes import list_attribute_names
from rulemine._core.database import Database
from rulemine._core.frames import Frame
from rulemine._core.labels import format_label
from rulemine._core.rows import group_by_row
from rulemine._core.table_items import Bins
from rulemine._utils.cuts import Cut, find_cuts
from rulemine._utils.types import FloatArray, Label
from rulemine.errors import InputError
lazy from rulemine._ingest import binning
lazy from rulemine._ingest.table import Table
lazy from rulemine._ingest.values import widen_floats


def _read_numbers(database: Database, name: Label) -> FloatArray:
    """Return the attribute `name` of `database` as numbers. Text is parsed as in a table."""
    table = Table.from_frame(Frame(database.attributes))
    return widen_floats(table.parse_numbers(table.get_column_index(name), decimal_marks=""))


def has_thresholds(entry: object) -> bool:
    """Return whether `entry` of `Bins` has the edges or the cuts of a column of numbers."""
    if isinstance(entry, dict):
        return entry.get("cuts") is not None and not entry.get("are_days")
    return isinstance(entry, list)


def add_attribute_items(database: Database, bins: Bins) -> Database:
    """Return `database` with additional items for the attributes that `bins` names. Existing items keep their ids."""
    columns = [_read_numbers(database, name) for name in bins]
    new_rows, new_labels, _ = binning.discretize_columns(list(bins), columns, len(database), list(bins.values()))
    labels = database.labels.add_missing(new_labels.values)
    parts = [database.rows.to_sparse(), new_rows.to_sparse()]
    row_indices = np.concatenate([np.arange(len(database)).repeat(part.compute_lengths()) for part in parts])
    items = np.concatenate([parts[0].items, new_labels.map_ids_to(labels)[parts[1].items]])
    offsets, order = group_by_row(row_indices, np.arange(len(items)), len(database))
    amounts = None if database.values is None else np.pad(database.values, (0, len(parts[1].items)))[order]
    return replace(database.replace_items(offsets, items[order], labels, amounts), bins=database.bins | bins)


def _build_bin_spec(cuts: list[Cut]) -> dict[str, object]:
    return {
        "cuts": sorted({cut.threshold for cut in cuts if cut.comparison in ("<=", ">")}),
        "edges": sorted({cut.threshold for cut in cuts if cut.comparison in ("<", ">=")}),
        "each": False,
    }


def add_cut_items(database: Database, names: list[Label], option: str) -> tuple[Database, list[Label]]:
    """Add items to `database` for both sides of each of `names`, the value of `option`, that cuts an attribute.

    Also return `names` with each such cut replaced by the label of its item.
    """
    if not (cuts := find_cuts(names, list_attribute_names(database.attributes), database.labels.id_by_label)):
        return database, names
    cuts_by_column = defaultdict(list)
    for cut in cuts.values():
        cuts_by_column[cut.column].append(cut)
    database = add_attribute_items(database, {name: _build_bin_spec(entry) for name, entry in cuts_by_column.items()})
    labels = {name: f"{cut.column}{cut.comparison}{format_label(cut.threshold)}" for name, cut in cuts.items()}
    for name, label in labels.items():
        if len(database) and not database.item_counts[database.labels.get_ids(label, option)].any():
            raise InputError(f"In this data, no row satisfies {name!r}.", "Choose another cut.", option=option)
    return database, [labels.get(name, name) for name in names]
