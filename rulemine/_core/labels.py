"""Item labels. All other code refers to an item by its id, which is its index in `Labels`."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from rulemine._utils.arrow import build_arrow_strings, wrap_in_arrow
from rulemine._utils.checks import ensure_list
from rulemine._utils.messages import format_option_name, suggest_names
from rulemine._utils.types import BoolArray, Int64Array, IntArray, ObjectArray
from rulemine.errors import InputError


def to_python_scalar(label: Any) -> Any:
    """Return the Python value of a NumPy scalar, and any other `label` unchanged."""
    if isinstance(label, np.datetime64 | np.timedelta64):  # `item()` would return nanoseconds as an int
        return label
    return label.item() if isinstance(label, np.generic) else label


def format_label(value: object) -> str:
    """Format `value` as a label. 2.0 becomes "2", so labels are unchanged if a null promotes a column to float."""
    value = to_python_scalar(value)
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e21 else str(value)


def format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _normalize_label(label: object) -> str:
    """Normalize the case, whitespace and Unicode form of `label`, and strip an integer's leading zeros and ".0"."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    integer_match = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return integer_match[1] if integer_match else text


def argsort_labels(labels: Sequence[Any]) -> list[int]:
    """Return the indices that sort `labels`, so that item ids do not depend on the order of rows."""
    try:
        return sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        return sorted(range(len(labels)), key=lambda index: (type(labels[index]).__name__, repr(labels[index])))


class Labels:
    """An immutable sequence of distinct labels."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    @classmethod
    def from_values(cls, labels: Iterable[Any] | None, size: int) -> Labels:
        """Validate `labels` for the `size` columns of a matrix. None defaults to `range(size)`."""
        if labels is None:
            return cls(range(size))
        values = ensure_list(labels)
        are_plain = set(map(type, values)) <= {str, int}
        values = values if are_plain else list(map(to_python_scalar, values))
        if len(values) != size:
            raise InputError(
                f"{format_option_name('items')} has {len(values)} labels, but the matrix has {size} columns.",
                option="items",
            )
        if not (are_plain or all(isinstance(value, Hashable) for value in values)):
            raise InputError(
                f"{format_option_name('items')} must be hashable labels, such as text or numbers.", option="items"
            )
        if len(set(values)) < size:
            duplicate = Counter(values).most_common(1)[0][0]
            raise InputError(f"Two columns are named {duplicate!r}.", "Give each item a unique name.")
        return cls(values)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> type[np.signedinteger[Any]]:
        """The dtype of item ids in results. Using `int16` where possible halves the memory of large results."""
        return np.int16 if len(self) < 2**15 else np.int32

    @cached_property
    def id_by_label(self) -> dict[Any, int]:
        return {label: item for item, label in enumerate(self.values)}

    @cached_property
    def objects(self) -> ObjectArray:
        return np.fromiter(self.values, dtype=object, count=len(self))

    @cached_property
    def _ids_by_normalized_label(self) -> dict[str, list[int]]:
        ids: dict[str, list[int]] = {}
        for item, label in enumerate(self.values):
            ids.setdefault(_normalize_label(label), []).append(item)
        return ids

    def find_similar_ids(self, label: object) -> list[int]:
        """Return the ids of the labels that differ from `label` only in type, case or whitespace."""
        return self._ids_by_normalized_label.get(_normalize_label(label), [])

    def get_ids(self, labels: object, option: str) -> Int64Array:
        """Return the ids of one or more `labels`. An unknown label raises an `InputError` that names `option`."""
        requested = [labels] if isinstance(labels, tuple) and labels in self.id_by_label else ensure_list(labels)
        for label in requested:
            if not isinstance(label, Hashable) or label not in self.id_by_label:
                cause = f"{format_option_name(option)}: there is no item {label!r}."
                raise InputError(cause, suggest_names(label, self.values), option=option)
        return np.array([self.id_by_label[label] for label in requested], dtype=np.int64)

    def build_mask(self, labels: object, option: str) -> BoolArray:
        """Return a mask of the items in `labels`. An unknown label raises an `InputError` that names `option`."""
        mask = np.zeros(len(self), dtype=bool)
        mask[self.get_ids(labels, option)] = True
        return mask

    def map_ids_to(self, other: Labels) -> Int64Array:
        """Return the id that each label has in `other`, or −1."""
        if self.values == other.values:
            return np.arange(len(self))
        return np.array([other.id_by_label.get(label, -1) for label in self.values], dtype=np.int64)

    def take(self, selection: IntArray | BoolArray) -> Labels:
        """Return the labels that the ids or the mask `selection` selects, renumbered from 0."""
        return Labels(self.objects[selection].tolist())

    def add_missing(self, labels: Iterable[Any]) -> Labels:
        """Return these labels, followed by each of `labels` that is not already present."""
        if isinstance(labels, list) and labels == self.values:
            return self
        new_labels = [label for label in labels if label not in self.id_by_label]
        return Labels([*self.values, *new_labels]) if new_labels else self

    def to_pandas_index(self, ids: IntArray | slice = slice(None)) -> pd.Index:
        return pd.Index(self.objects[ids].tolist(), tupleize_cols=False)

    @cached_property
    def pandas_index(self) -> pd.Index:
        return self.to_pandas_index()

    def unify_types(self) -> Labels:
        """Return `self` if the labels are all strings or all 64-bit integers, or else the labels as strings."""
        label_types = {int} if isinstance(self.values, range) else set(map(type, self.values))
        is_plain = label_types == {str} or (label_types == {int} and max(map(abs, self.values), default=0) < 2**63)
        return self if is_plain else Labels(list(map(str, self.values)))

    def take_arrow(self, ids: IntArray) -> pa.Array:
        """Return the labels of `ids` as an Arrow array. Strings are dictionary-encoded with `ids`, avoiding a copy."""
        indices = wrap_in_arrow(ids)
        if isinstance(self.values, range):
            return indices
        if pa.types.is_string(self._arrow_values.type):
            return pa.DictionaryArray.from_arrays(indices, self._arrow_values, safe=False)
        return self._arrow_values.take(indices)

    @cached_property
    def json_strings(self) -> pa.Array:
        return build_arrow_strings(map(format_json, self.values))

    @cached_property
    def strings(self) -> pa.Array:
        return build_arrow_strings(map(str, self.values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.values,)

    @cached_property
    def _arrow_values(self) -> pa.Array:
        label_types = list(dict.fromkeys(map(type, self.values)))
        try:
            if len(label_types) < 2:
                return pa.array(self.values, type=None if label_types else pa.string())
            codes = np.array([label_types.index(type(label)) for label in self.values], dtype=np.int8)
            offsets = np.empty(len(self), dtype=np.int32)
            children = []
            for code in range(len(label_types)):
                members = np.flatnonzero(codes == code)
                offsets[members] = np.arange(len(members))
                children.append(pa.array(self.objects[members].tolist()))
            names = [label_type.__name__ for label_type in label_types]
            return pa.UnionArray.from_dense(pa.array(codes), pa.array(offsets), children, names)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"Arrow cannot represent these item labels ({error}).", "Use to_pandas().") from error
