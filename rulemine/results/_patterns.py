"""Shared code of all pattern types: the `PatternColumn` protocol, ranking by a measure, and rule sentences."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

lazy import pyarrow as pa

from rulemine._core.frames import is_arrow_list_type
from rulemine._core.labels import Labels
from rulemine._core.weights import FixedPointScale
from rulemine._utils.display import format_cell, format_percent
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.types import Array, FloatArray, Int64Array, IntArray, ObjectArray
from rulemine.errors import InputError
from rulemine.measures import Measure

_BYTES_PER_TUPLE = 44
BYTES_PER_VALUE = 8

type SetFactory = Callable[[Any], object]  # builds a Python object from labels, as `tuple` and `frozenset` do


class PatternColumn(Protocol):
    """A column of patterns, such as an `ItemsetArray`."""

    def to_objects(self, labels: Labels, set_factory: SetFactory, /) -> ObjectArray: ...

    def to_arrow(self, labels: Labels) -> pa.Array: ...

    def to_json(self, labels: Labels) -> pa.Array: ...

    def to_text(self, labels: Labels, separator: str) -> pa.Array: ...

    def argsort_lexicographically(self, item_count: int, /) -> IntArray: ...


class ColumnRenumberer(Protocol):
    """A function that returns a pattern column with the item ids of a saved file."""

    def __call__[Column: PatternColumn](self, column: Column, /) -> Column: ...


def estimate_tuple_bytes(lengths: IntArray) -> int:
    """Return a lower bound on the memory of Python tuples with these `lengths`."""
    return _BYTES_PER_TUPLE * len(lengths) + BYTES_PER_VALUE * int(lengths.sum())


def decode_dictionary_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` with each dictionary type in it replaced by the type of its values."""
    if pa.types.is_dictionary(data_type):
        return data_type.value_type
    return pa.list_(decode_dictionary_type(data_type.value_type)) if is_arrow_list_type(data_type) else data_type


def check_join(join: object) -> None:
    if not isinstance(join, str):
        raise InputError(
            f"{format_option_name('join')} must be a string that separates labels, such as ', ', not {join!r}.",
            option="join",
        )


def to_sort_key(values: Array, measure: Measure, ascending: bool | None = None) -> Array:
    """Return a sort key for `values`, ordered by `ascending`, or by `measure.better` if it is None. NaN sorts last."""
    return values if (measure.better == "lower" if ascending is None else ascending) else -values


def is_support(measure: Measure) -> bool:
    return measure.builtin and measure.name in ("support", "count")


def check_ranking(top_k: int | None, by: Measure) -> None:
    if top_k is None and not is_support(by):
        option = format_option("top_k")
        raise InputError(
            f"{format_option('by', by.name)} only sets the ranking measure of {option}, so give {option} too.",
            "To order results, sort them.",
            option="by",
        )


def format_baselines(fractions: FloatArray, scope: str) -> list[str]:
    """Return a phrase for each of `fractions`, such as "5.2% overall" if `scope` is "overall"."""
    return [f"{format_percent(fraction)} {scope}" for fraction in fractions.tolist()]


def _format_rule_sentence(
    antecedent: str,
    consequent: str,
    rule_count: float,
    antecedent_count: float,
    baseline: str,
    *,
    shows_counts: bool = True,
) -> str:
    """Format the rule `antecedent` → `consequent` as a sentence that compares its confidence with `baseline`.

    The confidence is `rule_count / antecedent_count`. Both counts are included if `shows_counts` is True.

    >>> _format_rule_sentence("tea and jam", "no coffee", 30, 40, "5.2% overall")
    'If tea and jam, then no coffee: 30 of 40 (75%), against 5.2% overall.'
    """
    confidence = format_percent(rule_count / antecedent_count) if antecedent_count else "no such rows"
    if shows_counts and antecedent_count:
        confidence = f"{format_cell(rule_count)} of {format_cell(antecedent_count)} ({confidence})"
    return f"If {antecedent}, then {consequent}: {confidence}, against {baseline}."


def format_rule_sentences(
    antecedents: Iterable[str],
    consequents: Iterable[str],
    counts: Iterable[Int64Array],
    scale: FixedPointScale,
    baselines: Iterable[str],
) -> list[str]:
    """Return a sentence for each rule of `antecedents` and `consequents`, which ends with its entry of `baselines`.

    `counts` yields the counts of the rules and of the antecedents, in the units of `scale`.
    """
    # If the weights sum to 1, the counts are only fractions.
    format_sentence = partial(_format_rule_sentence, shows_counts=scale.to_weights(scale.total) > 1.001)
    weights = (scale.to_weights(column).tolist() for column in counts)
    return list(map(format_sentence, antecedents, consequents, *weights, baselines, strict=True))
