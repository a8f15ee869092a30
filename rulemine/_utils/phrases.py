"""The phrases for items and subgroups that the sentences of results, commands and the report share."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from rulemine._utils.display import escape_label, pluralize
lazy from rulemine._utils.types import Label


class PhraseFormatter:
    """Formats labels for a sentence. "!milk" becomes "no milk" only if "milk" is one of the data's `items`.

    >>> PhraseFormatter(["tea", "milk"]).format_itemset(["tea", "!milk", "!important sauce"])
    'tea and no milk and !important sauce'
    """

    def __init__(self, items: Iterable[Label] = ()) -> None:
        self._items = items

    @cached_property
    def _negated_labels(self) -> set[str]:
        return {f"!{item}" for item in self._items}

    def _format_item(self, label: Label) -> str:
        text = escape_label(label).strip(" ")
        return f"no {text[1:]}" if text.startswith("!") and label in self._negated_labels else text

    def format_items(self, labels: Iterable[Label]) -> list[str]:
        return list(map(self._format_item, labels))

    def format_itemset(self, labels: Iterable[Label]) -> str:
        return " and ".join(self.format_items(labels))

    def format_steps(self, steps: Iterable[Iterable[Label]]) -> str:
        return " and later ".join(map(self.format_itemset, steps))


def _format_means(mean: float, overall_mean: float) -> tuple[str, str]:
    """Format both means with three significant digits, or with as many as show two digits of their difference.

    >>> _format_means(2818.43, 376.36), _format_means(0.73781, 0.73512)
    (('2,818', '376'), ('0.7378', '0.7351'))
    """
    resolution = min(max(abs(mean), abs(overall_mean)) / 100, abs(mean - overall_mean) / 10) or 1
    decimals = max(-math.floor(math.log10(resolution)), 0)
    return f"{mean:z,.{decimals}f}", f"{overall_mean:z,.{decimals}f}"


def format_subgroup_statistics(subgroup: Mapping[str, Any]) -> str:
    """Return the end of the sentence on `subgroup`, a row of `find_subgroups`, which follows the name of the target."""
    mean, overall_mean = _format_means(subgroup["mean"], subgroup["overall_mean"])
    count = subgroup["count"]
    size = pluralize(count, "rows") if isinstance(count, int) else f"rows of weight {count:,.6g}"
    if "cluster_count" in subgroup:
        size += f" from {pluralize(subgroup['cluster_count'], 'clusters')}"
    return f"averages {mean} in {size}, against {overall_mean} overall."
