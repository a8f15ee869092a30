"""Maps item labels such as "colour=red" and "age<=30" to their source columns in a table.

It also checks that new data has the same label format as the reference data. A missing item alone is not an error.
"""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from rulemine._core.description import LIST
from rulemine._core.labels import Labels
from rulemine._utils.types import IntArray
from rulemine.errors import InputError

CONDITIONS = "conditions"

MISSING_SUFFIX = " is missing"

# Maps each column to its inner edges, or to None if it is categorical. For conditions, the entry is a dict with "cuts"
# (None if categorical), "each" (whether each value is a condition too) and "are_days" (whether the cuts are dates).
# "edges" lists further cuts, whose conditions are < and >= rather than <= and >.
# "list" marks a column of lists, as the entry or as a key of the dict. "category" marks codes that resemble numbers.
type Bins = dict[Any, Any]


def is_condition(entry: object) -> bool:
    return isinstance(entry, dict) or (isinstance(entry, str) and entry == CONDITIONS)


def is_list_entry(entry: object) -> bool:
    """Return whether `entry` of `Bins` belongs to a column of lists, whose items are not mutually exclusive."""
    return LIST in entry if isinstance(entry, dict) else isinstance(entry, str) and entry == LIST


def _find_source_columns(labels: Labels, bins: Bins) -> list[str | None]:
    """Return the source column name of each of `labels`, or None. The binned columns in `bins` are matched first."""
    binned_names = sorted(map(str, bins), key=len, reverse=True)
    prefixes = {name: (f"{name}=", f"{name}<", f"{name}>", f"{name}{MISSING_SUFFIX}") for name in binned_names}

    def find_column_name(label: object) -> str | None:
        if not isinstance(label, str):
            return None
        default_name = label.partition("=")[0] if "=" in label and not label.startswith("!") else None
        return next((name for name in binned_names if label.startswith(prefixes[name])), default_name) or None

    return list(map(find_column_name, labels.values))


def assign_item_columns(
    labels: Labels, bins: Bins, item_counts: IntArray, total: int, *, is_table: bool = False
) -> IntArray:
    """Return for each item the index of its column, or −1.

    Basket labels such as URLs may contain "=" too. So without `bins` or `is_table`, the data is treated as a table only
    if the `item_counts` of some column sum to `total`. If a column's sum exceeds `total`, its items co-occur, so they
    are assigned −1, unless they are conditions.
    """
    items_by_column = defaultdict(list)
    for item, name in enumerate(_find_source_columns(labels, bins)):
        items_by_column[name].append(item)
    items_by_column.pop(None, None)
    column_counts = {name: sum(np.maximum(item_counts[items], 0).tolist()) for name, items in items_by_column.items()}
    columns = np.full(len(labels), -1)
    if not (is_table or bins or total in column_counts.values()):
        return columns
    condition_columns = {str(name) for name, entry in bins.items() if is_condition(entry)}
    list_columns = {str(name) for name, entry in bins.items() if is_list_entry(entry)}
    for column_index, (name, items) in enumerate(items_by_column.items()):
        if name not in list_columns and (name in condition_columns or column_counts[name] <= total):
            columns[items] = column_index
    return columns


def find_column_items(column: object, labels: Labels, bins: Bins) -> list[int]:
    """Return the ids of the `labels` for the values of `column`, or else for its thresholds.

    Column names are matched case-insensitively. `bins` identifies the binned columns.
    """
    names = _find_source_columns(labels, bins)
    matches = {name for name in names if name is not None and name.casefold() == str(column).casefold()}
    name = matches.pop() if len(matches) == 1 else str(column)
    items = [
        item for item, source in enumerate(names) if source == name and labels.values[item] != f"{name}{MISSING_SUFFIX}"
    ]
    return [item for item in items if labels.values[item].startswith(f"{name}=")] or items


def is_upper_bound(label: object, bins: Bins) -> bool:
    """Return whether `label` is a condition such as "age<=30" on one of the columns in `bins`."""
    return isinstance(label, str) and any(label.startswith(f"{name}<=") for name in bins)


@lru_cache(maxsize=1)  # all groups of rows share their labels
def find_absence_items(labels: Labels) -> dict[int, int]:
    """Return a mapping from the id of each negated item in `labels`, such as "!milk", to the id of its base item."""
    negated_ids = {
        label: item for item, label in enumerate(labels.values) if isinstance(label, str) and label[:1] == "!"
    }
    return {
        negated_ids[f"!{label}"]: item
        for item, label in enumerate(labels.values if negated_ids else ())
        if f"!{label}" in negated_ids
    }


def check_same_bins(reference: Bins, new: Bins) -> None:
    for column, edges in reference.items():
        if column in new and new[column] != edges:
            raise InputError(
                f"Column {column!r} has different bins than in the earlier data: {new[column]}, not {edges}.",
                "Bin it in the same way, with Transactions.from_table(frame, bins=earlier.bins).",
                option="bins",
            )


def check_same_label_format(reference: Labels, required_ids: IntArray, new: Labels) -> None:
    """Raise `InputError` if `new` lacks an item of `required_ids`, but has an item with the same normalized label."""
    if len(required_ids) < len(new) and all(label in new.id_by_label for label in reference.objects[required_ids]):
        return
    for new_label in new.values:
        if new_label in reference.id_by_label:
            continue
        for item in reference.find_similar_ids(new_label):
            if (label := reference.values[item]) not in new.id_by_label and item in required_ids:
                raise InputError(
                    f"One data set has the item {new_label!r} where the other has {label!r}.",
                    "Give both the same labels, of the same type; Transactions.aggregate renames items.",
                )


def check_same_columns(reference: Labels, required_ids: IntArray, bins: Bins, new: Labels, new_bins: Bins) -> None:
    """If `new_bins` has conditions, check that `new` shares a label with `reference` per column of `required_ids`."""
    if not any(map(is_condition, new_bins.values())):
        return
    names = _find_source_columns(reference, bins)
    new_names = _find_source_columns(new, new_bins)
    for name in dict.fromkeys(names[item] for item in required_ids.tolist() if names[item] is not None):
        column_labels = [label for label, column in zip(new.values, new_names, strict=True) if column == name]
        if not column_labels:
            raise InputError(f"This data has no column {name!r}, which the results require.")
        if not any(label in reference.id_by_label for label in column_labels):
            example = reference.values[names.index(name)]
            cause = f"This data has values like {column_labels[0]!r}, and none of the earlier ones, like {example!r}."
            raise InputError(cause, "Give the column the same type and format.")


def check_label_overlap(reference: Labels, new: Labels) -> None:
    if len(reference) and len(new) and not any(label in reference.id_by_label for label in new.values):
        raise InputError(
            f"The data has items like {new.values[0]!r}, and none like {reference.values[0]!r}.",
            "Read it in the same way as the earlier data.",
        )
