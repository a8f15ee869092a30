"""Parses a cut: a comparison of a numeric column with a number, such as "value>2000"."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from rulemine._utils.words import match_name
lazy from rulemine._utils.types import Label

_CUT_PATTERN = re.compile(r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*")


class Cut(NamedTuple):
    column: Any  # its name as text, or the label that the text matches
    comparison: str
    threshold: float


def parse_cut(text: object) -> Cut | None:
    """Return the cut that `text` specifies, or None if it has another form.

    >>> parse_cut("order value >= 2e3"), parse_cut("income=>50")
    (Cut(column='order value', comparison='>=', threshold=2000.0), None)
    """
    match = _CUT_PATTERN.fullmatch(text) if isinstance(text, str) else None
    return None if match is None else Cut(match[1], match[2], float(match[3]))


def find_cuts(names: Iterable[Label], columns: Sequence[Label], labels: Container[Label]) -> dict[Label, Cut]:
    """Return the `names` that cut one of `columns`, except those in `labels`, with their cuts."""
    return {
        name: cut._replace(column=column)
        for name in names
        if (cut := parse_cut(name)) and (column := match_name(cut.column, columns)) is not None and name not in labels
    }


def suggest_threshold(transactions: Any, name: Label) -> float | None:
    """Return a central value if `name` is a numeric attribute of `transactions`, or a column with many cut points."""
    if (entry := transactions.bins.get(name)) is None:
        values = transactions.attributes.get(name)
        return values.median() if values is not None and values.dtype.kind in "iuf" else None
    is_numeric = isinstance(entry, dict) and entry.get("cuts") and not (entry["each"] or entry.get("are_days"))
    return entry["cuts"][len(entry["cuts"]) // 2] if is_numeric else None
