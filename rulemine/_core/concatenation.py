"""Concatenates the rows of several databases, after checking that their items and weights have the same meaning."""

from dataclasses import replace

import numpy as np

from rulemine._core.attributes import concat_attributes
from rulemine._core.database import Database
from rulemine._core.description import Description
from rulemine._core.item_keys import relabel_items
from rulemine._core.labels import Labels, argsort_labels, format_label
from rulemine._core.rows import PackedRows, Rows, SparseRows, compute_offsets
from rulemine._core.table_items import (
    Bins,
    check_same_bins,
    check_same_label_format,
    find_absence_items,
    find_column_items,
)
from rulemine._core.weights import FixedPointScale
from rulemine._utils.messages import format_option
from rulemine._utils.types import Array, Label
from rulemine.errors import InputError


def _check_item_keys(databases: list[Database]) -> None:
    """Raise `InputError` if one of `databases` shows an item under its key, and another under a label."""
    label_by_key = {format_label(key): label for part in databases for label, key in part.item_keys.items()}
    keyed_labels = set(label_by_key.values())
    for database in databases:
        for label in () if database.item_keys else database.labels.values:
            if label not in keyed_labels and (name := label_by_key.get(format_label(label))) is not None:
                raise InputError(
                    f"One part has the item {label!r}, which is the key of {name!r} in another.",
                    f"Read all parts with the same {format_option('item_label')}.",
                    option="item_label",
                )


def _unify_item_keys(databases: list[Database]) -> tuple[list[Database], dict[Label, Label]]:
    """Return `databases` with each key under its earliest label other than itself, and the key of each label."""
    if all(database.item_keys == databases[0].item_keys for database in databases):
        return databases, databases[0].item_keys
    _check_item_keys(databases)
    item_keys: dict[Label, Label] = {}
    for database in databases:
        new_keys = relabel_items(database, item_keys).item_keys
        item_keys = {label: key for label, key in new_keys.items() if label != key} | item_keys
    relabeled_databases = []
    for database in databases:
        relabeled_databases.append(relabel_items(database, item_keys))
        item_keys = relabeled_databases[-1].item_keys | item_keys
    return relabeled_databases, item_keys


def _unite_labels(databases: list[Database]) -> Labels:
    """Return the labels of all `databases` in order of first occurrence, or sorted if those of each are sorted."""
    labels = list(dict.fromkeys(label for database in databases for label in database.labels.values))
    if labels == list(databases[0].labels.values):
        return databases[0].labels
    if all(argsort_labels(part.labels.values) == list(range(len(part.labels))) for part in databases):
        labels = [labels[index] for index in argsort_labels(labels)]
    return Labels(labels)


def _check_labels(databases: list[Database]) -> None:
    """Raise `InputError` if the labels of `databases` differ only in type, or if only some have a negated item."""
    negated_labels = {part.labels.values[item]: None for part in databases for item in find_absence_items(part.labels)}
    for database in databases:
        for label in negated_labels.keys() - database.labels.id_by_label.keys():
            cause = f"Only some parts have the negated item {label!r}."
            raise InputError(cause, "Concatenate first, and then call with_negations.")
    non_text_labels = dict.fromkeys(
        label for part in databases for label in part.labels.values if not isinstance(label, str)
    )
    reference = Labels(list(non_text_labels))
    for database in databases if non_text_labels else ():
        if any(isinstance(label, str) for label in database.labels.values):
            check_same_label_format(reference, np.arange(len(reference)), database.labels)


def _unite_bins(databases: list[Database]) -> Bins:
    """Return the bins of all `databases`. A column without an entry in `bins` is categorical if it has items."""
    bins: Bins = {}
    for database in databases:
        bins = database.bins | bins
    for database in databases:
        categorical_columns = [
            name for name in bins if name not in database.bins and find_column_items(name, database.labels, {})
        ]
        check_same_bins(bins, dict.fromkeys(categorical_columns) | database.bins)
    return bins


def _concat_rows(databases: list[Database]) -> Rows:
    """Return the rows of `databases`, which have the same labels."""
    n_items = len(databases[0].labels)
    words = [database.rows.words for database in databases if isinstance(database.rows, PackedRows)]
    if len(words) == len(databases):
        return PackedRows(np.vstack(words), n_items)
    parts = [database.rows.to_sparse() for database in databases]
    offsets = compute_offsets(np.concatenate([rows.compute_lengths() for rows in parts]))
    return SparseRows.from_offsets(offsets, np.concatenate([rows.items for rows in parts]), n_items)


def _concat_values(databases: list[Database]) -> Array | None:
    if len({(database.values is None, database.has_prices) for database in databases}) > 1:
        raise InputError(
            "Only some parts have quantities or prices, so the items' values are not comparable.",
            f"Read all parts with the same {format_option('quantity')} and {format_option('price')}.",
        )
    values = [database.values for database in databases if database.values is not None]
    return np.concatenate(values) if values else None


def concat_ids(parts: list[Array]) -> Array:
    """Concatenate the row ids in `parts`. Ids of different kinds become objects, so that none is converted to text."""
    parts = [ids for ids in parts if len(ids)] or parts[:1]
    has_one_kind = len({ids.dtype.kind for ids in parts}) == 1
    return np.concatenate(parts, dtype=None if has_one_kind else object)


def _unify_scale(databases: list[Database], scale: FixedPointScale) -> FixedPointScale:
    """Return `scale`, that of the concatenated weights, with the weight type and the sample size of `databases`."""
    scales = [database.scale for database in databases if database.input_weights is not None]
    weight_types = {part.weight_type for part in scales}
    if len(scales) < len(databases) and not all(
        part.weight_type == "frequency" and part.is_integral for part in scales
    ):
        raise InputError(
            "Only some parts have weights, and those are not known to be repeat counts.",
            f"Give all parts weights or, for repeat counts, pass {format_option('weight_type', 'frequency')}.",
            option="weights",
        )
    if weight_types >= {"frequency", "sampling"}:
        cause = "Some parts have sampling weights, and others have frequency weights."
        raise InputError(cause, f"Create all parts with the same {format_option('weight_type')}.", option="weight_type")
    if "sampling" in weight_types:
        return scale.with_weight_type("sampling")
    sizes = [database.scale.sample_size for database in databases if database.scale.sample_size is not None]
    return replace(
        scale,
        sample_size=sum(sizes) if len(sizes) == len(databases) else None,
        weight_type=None if weight_types == {None} else "frequency",
    )


def _unify_descriptions(databases: list[Database]) -> Description | None:
    """Return the first description of `databases` with only their common filters, or None if the layouts differ."""
    descriptions = [database.description for database in databases if database.description is not None]
    if len(descriptions) < len(databases) or len({description.layout for description in descriptions}) > 1:
        return None
    first = descriptions[0]
    filters = tuple(text for text in first.filters if all(text in other.filters for other in descriptions))
    return replace(first, filters=filters)


def concat_databases(databases: list[Database]) -> Database:
    """Return the rows of all `databases`, of which there is at least one. Those without rows are ignored."""
    databases, item_keys = _unify_item_keys([database for database in databases if len(database)] or databases[:1])
    _check_labels(databases)
    bins = _unite_bins(databases)
    labels = _unite_labels(databases)
    parts = [database.align_items(labels) for database in databases]
    has_weights = any(part.input_weights is not None for part in parts)
    has_keys = any(part.keys is not None for part in parts)
    database = Database.from_rows(
        _concat_rows(parts),
        labels,
        np.concatenate([part.weights for part in parts]) if has_weights else None,
        concat_ids([part.ids for part in parts]) if has_keys else None,
    )
    return replace(
        database,
        scale=_unify_scale(parts, database.scale),
        bins=bins,
        values=_concat_values(parts),
        has_prices=parts[0].has_prices,
        description=_unify_descriptions(parts),
        is_selection=any(part.is_selection for part in parts),
        attributes=concat_attributes([part.attributes for part in parts], map(len, parts)),
        item_keys=item_keys,
    )
