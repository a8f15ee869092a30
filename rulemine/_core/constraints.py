"""The constraints that patterns must satisfy, and the limits on the size of a result."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._core.labels import Labels
from rulemine._core.weights import FixedPointScale
from rulemine._utils import checks
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.types import BoolArray, IntArray, UInt8Array
from rulemine.errors import InputError, TooManyResultsError

KINDS = ("frequent", "generators", "closed", "maximal")  # in the order of the kernels' codes
UNLIMITED = 2**31 - 1
UNLIMITED_COUNT = 2**63 - 1
MAX_RESULTS = 50_000_000
_MAX_OCCURRENCES_PER_PATTERN = 40


def compute_min_count(scale: FixedPointScale, min_support: float | None, min_count: float | None) -> int | None:
    """Return `min_support` or `min_count` in the fixed-point units of `scale`, or None if both are None."""
    if min_support is not None and min_count is not None:
        cause = f"Both {format_option('min_support', min_support)} and {format_option('min_count', min_count)} are set."
        remedy = f"Give {format_option_name('min_support')} or {format_option_name('min_count')}, not both."
        raise InputError(cause, remedy, option="min_count")
    if min_support is not None:
        remedy = f"For a number of rows, use {format_option('min_count')}."
        return scale.compute_min_count_for_support(checks.check_fraction("min_support", min_support, if_above=remedy))
    if min_count is None:
        return None
    if checks.check_number("min_count", min_count) < 0 or (scale.is_integral and 0 < min_count < 1):
        raise InputError(
            f"{format_option_name('min_count')} is a number of rows, not {min_count}.",
            f"For a fraction of the rows, use {format_option('min_support')}.",
            option="min_count",
        )
    return scale.compute_min_count_for_weight(min_count)


def check_upper_limit(option: str, value: int | None, minimum: int = 1) -> int:
    """Validate `value` as an integer of at least `minimum`, and cap it at `UNLIMITED`. None returns `UNLIMITED`."""
    return UNLIMITED if value is None else min(checks.check_integer(option, value, minimum), UNLIMITED)


@dataclass(frozen=True)
class Constraints:
    """The validated options of a search. Bounds are inclusive, and counts are in the data's fixed-point units."""

    min_count: int
    max_count: int = UNLIMITED_COUNT
    min_len: int = 1
    max_len: int = UNLIMITED
    kind: str = "frequent"
    min_steps: int = 1  # for sequences
    searched_items: BoolArray | None = None  # per item; a shortcut for the top k, which tests do not take into account
    # For rules:
    min_confidence: float = 0.0
    max_consequent: int = 1
    sides: UInt8Array | None = None  # per item, its allowed sides as ANTECEDENT | CONSEQUENT; None allows all

    @classmethod
    def from_options(
        cls,
        scale: FixedPointScale,
        min_count: int,
        max_support: float | None,
        min_len: int | None,
        max_len: int | None,
        *,
        min_pattern_len: int = 1,
    ) -> Constraints:
        """Validate the bounds `max_support`, `min_len` and `max_len`, and return them with `min_count` as constraints.

        `min_count` is already in the units of `scale`. `min_pattern_len` is the minimum length of this pattern type.
        """
        min_length = max(min_pattern_len, 1 if min_len is None else check_upper_limit("min_len", min_len))
        max_length = check_upper_limit("max_len", max_len, min_pattern_len)
        if min_length > max_length:
            cause = f"{format_option_name('min_len')} ({min_len}) exceeds {format_option_name('max_len')} ({max_len})."
            remedy = f"Lower {format_option_name('min_len')} or raise {format_option_name('max_len')}."
            raise InputError(cause, remedy, option="min_len")
        if min_count == 0 and max_len is None:
            raise InputError(
                f"A minimum support of 0 means every combination of items, so it needs {format_option('max_len')}.",
                f"For all combinations that occur, use {format_option('min_count', 1)}.",
                option="max_len",
            )
        if max_support is None:
            return cls(min_count, UNLIMITED_COUNT, min_length, max_length)
        max_count = scale.compute_max_count_for_support(checks.check_fraction("max_support", max_support))
        return cls(min_count, max_count if max_count < scale.total else UNLIMITED_COUNT, min_length, max_length)

    def add_rule_options(
        self,
        labels: Labels,
        min_confidence: float | None,
        max_consequent: int | None,
        antecedents: object,
        consequents: object,
    ) -> Constraints:
        """Return a copy with the validated rule options `min_confidence` and `max_consequent`, and the allowed sides.

        `antecedents` and `consequents` select the `labels` allowed on each side. None allows all labels.
        """
        sides = None
        if antecedents is not None or consequents is not None:
            sides = np.zeros(len(labels), np.uint8)
            for side, option, allowed in (
                (ANTECEDENT, "antecedents", antecedents),
                (CONSEQUENT, "consequents", consequents),
            ):
                sides[slice(None) if allowed is None else labels.build_mask(allowed, option)] |= side
        return replace(
            self,
            min_confidence=checks.check_fraction("min_confidence", 0 if min_confidence is None else min_confidence),
            max_consequent=check_upper_limit("max_consequent", max_consequent),
            sides=sides,
        )

    @property
    def is_condensed(self) -> bool:
        return self.kind in ("closed", "maximal")

    @property
    def omits_subsets(self) -> bool:
        """Whether an itemset can satisfy the bounds although one of its subsets does not."""
        return self.min_len > 1 or self.max_count < UNLIMITED_COUNT

    def include_subsets(self) -> Constraints:
        """Return a copy without the bounds that exclude subsets: `min_len` and `max_count`."""
        return replace(self, min_len=1, max_count=UNLIMITED_COUNT)

    def are_within_bounds(self, counts: IntArray, lengths: IntArray) -> BoolArray:
        """Return a mask of the patterns whose `counts` and `lengths` are within the count and length bounds."""
        is_frequent = (counts >= self.min_count) & (counts <= self.max_count)
        return is_frequent & (lengths >= self.min_len) & (lengths <= self.max_len)


@dataclass(frozen=True)
class Limits:
    """The result sizes above which a call raises `TooManyResultsError`."""

    max_results: int
    max_patterns: int  # the number of patterns that a search may store
    result_kind: str = "frequent"  # "rules", "utility", or a kind of itemsets or sequences; selects the remedy

    @classmethod
    def from_options(cls, max_results: int | None, result_kind: str) -> Limits:
        limit = check_upper_limit("max_results", max_results)
        limits = cls(limit, limit, result_kind)
        return limits.relax_for_intermediates() if result_kind in ("rules", "generators") else limits

    def relax_for_intermediates(self) -> Limits:
        """Return the limits for intermediate itemsets, which a small `max_results` must not restrict."""
        return replace(self, max_patterns=max(self.max_patterns, MAX_RESULTS))

    @property
    def _pattern_noun(self) -> str:
        return "patterns" if self.result_kind.endswith("sequences") else "itemsets"

    def check_pattern_count(self, pattern_count: float, occurrence_count: float = 0) -> None:
        if not pattern_count <= self.max_patterns:  # NaN is the difference of two counts that overflowed
            self.raise_limit_error(f"more than {self.max_patterns:,} {self._pattern_noun}")
        if not occurrence_count <= (
            max_occurrences := _MAX_OCCURRENCES_PER_PATTERN * max(self.max_patterns, MAX_RESULTS)
        ):
            self.raise_limit_error(f"{self._pattern_noun} of more than {max_occurrences:,} items in total")

    def check_result_count(self, result_count: int) -> None:
        if result_count > self.max_results:
            self.raise_limit_error(
                f"more than {self.max_results:,} {'rules' if self.result_kind == 'rules' else self._pattern_noun}"
            )

    def raise_limit_error(self, size: str) -> NoReturn:
        """Raise `TooManyResultsError` with the remedy for `result_kind`. `size` describes the exceeded limit."""
        top_k = format_option("top_k")
        alternative = {
            "rules": f"raise {format_option_name('min_confidence')}, name the consequents",
            "frequent": f"use {format_option('kind', 'closed')} or {format_option('kind', 'maximal')}",
            "sequences": f"use {format_option('max_gap')}, {top_k} or {format_option('kind', 'closed')}",
        }.get(self.result_kind, f"use {top_k}")
        threshold = format_option_name("min_utility" if self.result_kind == "utility" else "min_support")
        raise TooManyResultsError(
            f"This search yields {size}.",
            f"Raise {threshold} or {format_option_name('min_count')}, lower {format_option_name('max_len')}, "
            f"{alternative}, or raise {format_option_name('max_results')} if memory allows.",
            option="max_results",
        )


NO_LIMITS = Limits(UNLIMITED, UNLIMITED)
