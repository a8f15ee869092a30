"""The options of `mine_rules` that constrain a rule, in the forms that the sections of the report need."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from markupsafe import Markup

import rulemine as rm
from rulemine._utils.display import pluralize
from rulemine._utils.types import Label
from rulemine.report._page import join_labels

SIDE_OPTIONS = ("antecedents", "consequents")
_MAX_NAMED_ITEMS = 8


@dataclass(frozen=True)
class RuleConstraints:
    """The constraints that every section of a report satisfies. Each is None if it was not specified."""

    antecedents: list[Label] | None = None
    consequents: list[Label] | None = None
    min_support: float | None = None
    min_count: float | None = None
    max_support: float | None = None
    min_confidence: float | None = None
    min_len: int | None = None
    max_len: int | None = None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        return cls(**{field.name: options.get(field.name) for field in fields(cls)})

    def to_arguments(self, *names: str) -> dict[str, Any]:
        """Return the specified constraints among `names` as keyword arguments."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def limit_length(self, max_len: int) -> int:
        return min(self.max_len or max_len, max_len)

    def allows_frequency(self, count: float, support: float) -> bool:
        return count >= (self.min_count or 0) and (self.min_support or 0) <= support <= (self.max_support or 1)

    def allows_rule(
        self,
        antecedent: Collection[Label],
        consequent: Collection[Label],
        count: float,
        support: float,
        confidence: float,
    ) -> bool:
        length = len(antecedent) + len(consequent)
        sides = ((antecedent, self.antecedents), (consequent, self.consequents))
        return (
            self.allows_frequency(count, support)
            and confidence >= (self.min_confidence or 0)
            and (self.min_len or 0) <= length <= self.limit_length(length)
            and all(allowed is None or all(item in allowed for item in side) for side, allowed in sides)
        )

    def select_rules[R: (rm.Rules, rm.SequentialRules)](self, rules: R) -> R:
        if self == RuleConstraints():
            return rules
        is_sequential = isinstance(rules, rm.SequentialRules)
        antecedents = [sum(steps, ()) for steps in rules["antecedent"]] if is_sequential else rules["antecedent"]
        columns = (rules[name] for name in ("consequent", "count", "support", "confidence"))
        return rules[np.fromiter(map(self.allows_rule, antecedents, *columns, strict=True), bool)]

    def format_phrases(self) -> list[str]:
        """Return a phrase for each specified constraint, which completes "Rules have …"."""
        templates = {
            "min_support": "a support of at least {}",
            "min_count": "a count of at least {}",
            "max_support": "a support of at most {}",
            "min_confidence": "a confidence of at least {}",
            "min_len": "at least {} items",
            "max_len": "at most {} items",
            "antecedents": "only {} after “if”",
            "consequents": "only {} after “then”",
        }
        return [
            Markup(templates[name]).format(_format_value(value))
            for name, value in self.to_arguments(*templates).items()
        ]


def _format_value(value: float | list[Label]) -> str:
    if not isinstance(value, list):
        return f"{value:,.12g}"
    return join_labels(value, " or ") if len(value) <= _MAX_NAMED_ITEMS else pluralize(len(value), "chosen items")
