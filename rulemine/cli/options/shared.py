"""The options that several subcommands share, and the functions that parse option values and inspect option groups."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol

from typer import Option

from rulemine._utils.messages import format_option_name
from rulemine.errors import InputError
lazy from rulemine._utils.types import Label

StringList = list[str] | None

Threads = Annotated[int | None, Option(help="The number of threads. Default: all cores.", rich_help_panel="Execution")]
Progress = Annotated[
    bool | None,
    Option(help="Show a progress bar. Default: for long operations, in a terminal.", rich_help_panel="Execution"),
]
Seed = Annotated[int, Option(help="The random seed. The same seed gives the same result.", rich_help_panel="Execution")]
Chains = Annotated[int, Option(help="The number of Markov chains.", rich_help_panel="Execution")]

MinSupport = Annotated[
    float | None, Option(help="The minimum fraction of rows, from 0 to 1.", rich_help_panel="Thresholds")
]
MinCount = Annotated[float | None, Option(help="The minimum number of rows.", rich_help_panel="Thresholds")]
MaxSupport = Annotated[float | None, Option(help="The maximum fraction of rows.", rich_help_panel="Thresholds")]
Antecedents = Annotated[StringList, Option(metavar="ITEMS", help="The only items allowed in an antecedent.")]
MinConfidence = Annotated[
    float | None,
    Option(
        help="The minimum fraction of the antecedent's rows that contain the consequent.", rich_help_panel="Thresholds"
    ),
]
MinLen = Annotated[int | None, Option(help="The minimum number of items.", rich_help_panel="Thresholds")]
MaxLen = Annotated[
    str | None, Option(metavar="N", help="The maximum number of items, or 'any'.", rich_help_panel="Thresholds")
]
MaxGap = Annotated[
    str | None, Option(metavar="TIME", help="The maximum time between consecutive steps, such as 3 or 30D.")
]
MaxSpan = Annotated[str | None, Option(metavar="TIME", help="The maximum time from the first step to the last.")]
ItemsetKind = Annotated[
    str, Option(help="The kind of itemset: frequent, closed, maximal or generators.", rich_help_panel="Thresholds")
]
RankingMeasure = Annotated[str, Option(metavar="MEASURE", help="The measure that ranks the results.")]

ResponseColumn = Annotated[
    str | None,
    Option(help="The response column for model averaging. Subcommands that mine rows then use the models as rows."),
]
MissingPolicy = Annotated[
    str | None,
    Option(help="How to treat missing values. absent: as 0, in a matrix. drop: omit the row, in a regression."),
]

OutputFile = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="The output file: .csv, .tsv, .jsonl, .xlsx, .parquet or .tex.",
        rich_help_panel="Output",
    ),
]
PairsFile = Annotated[Path | None, Option(help="Write the table of all pairs to this file.", rich_help_panel="Output")]
Measures = Annotated[
    StringList,
    Option(metavar="NAMES", help="Additional measures to list, such as phi,yule_q.", rich_help_panel="Output"),
]
RowLimit = Annotated[
    int, Option("--show", min=1, help="The maximum number of rows to print per table.", rich_help_panel="Output")
]

WeightColumn = Annotated[str | None, Option(help="The column of row weights.")]
ItemColumn = Annotated[str | None, Option(help="The column of items.")]
ItemSeparator = Annotated[str | None, Option(help="The separator of items within a cell, such as ','; or none.")]
QuantityColumn = Annotated[str | None, Option(help="The column of quantities. Returns cancel purchases.")]
ExcludedItems = Annotated[StringList, Option(metavar="ITEMS", help="Items to exclude, such as postage.")]
MergeCase = Annotated[bool, Option("--merge-case", help="Merge labels that differ only in letter case.")]
Header = Annotated[bool | None, Option(help="Whether the first row names the columns.")]
SampleSize = Annotated[
    float | None, Option(help="The sample size of statistical tests, which require it with non-integer weights.")
]
SequenceKey = Annotated[
    StringList, Option(metavar="COLUMNS", help="In a table of events, the columns that identify a sequence.")
]
TimeColumn = Annotated[str | None, Option(help="The column of dates or numeric times. Default: the row order.")]


class OptionGroup(Protocol):
    """A dataclass whose fields are command-line options."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]


def split_values(values: StringList) -> StringList:
    """Return `values` split at commas, for an option that may be repeated or comma-separated."""
    return [part.strip() for value in values for part in value.split(",") if part.strip()] if values else None


def parse_numbers(option: str, values: StringList) -> list[float] | None:
    try:
        return None if (parts := split_values(values)) is None else list(map(float, parts))
    except ValueError as error:
        cause = f"{format_option_name(option)} cannot be parsed ({error})."
        raise InputError(cause, "Expected comma-separated numbers.", option=option) from error


def parse_labels(values: StringList, labels: Iterable[Label]) -> list[Label] | None:
    """Return the `labels` whose string form is in `values`. Unmatched names are returned as strings.

    A label may contain a comma, or be a number.
    """
    if not values:
        return None
    label_by_name = {str(label): label for label in labels}
    names = [name for value in values for name in ([value] if value in label_by_name else split_values([value]) or [])]
    return [label_by_name.get(name, label_by_name.get(unicodedata.normalize("NFC", name), name)) for name in names]


def parse_limit(option: str, value: str | None) -> int | None:
    """Return the `value` of `option` as an integer, or None (no limit) if it is None, "any", "none" or "all"."""
    if value is None or value.casefold() in ("any", "none", "all"):
        return None
    if not value.isdecimal():
        cause = f"{format_option_name(option)} cannot be {value!r}."
        raise InputError(cause, "Expected a non-negative integer or 'any'.", option=option)
    return int(value)


def parse_time_limits(group: OptionGroup) -> dict[str, Any]:
    """Return the values specified for `max_gap` and `max_span` in `group`, as numbers where they are numeric."""
    limits = {name: getattr(group, name) for name in get_specified_options(group, "max_gap", "max_span")}
    for name, text in limits.items():
        with suppress(ValueError):  # a duration such as 30D remains a string
            limits[name] = int(text) if text.isdecimal() else float(text)
    return limits


def get_specified_options(group: OptionGroup, *names: str) -> list[str]:
    """Return the names of the options in `group` that differ from their defaults, restricted to `names` if any."""
    specified = [field.name for field in fields(group) if getattr(group, field.name) != field.default]
    return [name for name in specified if name != "file" and (not names or name in names)]


def get_common_options(group: OptionGroup, other_type: type[OptionGroup]) -> dict[str, Any]:
    """Return the values of the options in `group` that `other_type` also declares."""
    return {field.name: getattr(group, field.name) for field in fields(other_type) if hasattr(group, field.name)}


def reject_options(options: list[str], context: str, remedy: str = "Omit it.") -> None:
    """Raise `InputError` if `options` is not empty, stating that `options[0]` has no effect in `context`."""
    if options:
        raise InputError(f"{format_option_name(options[0])} has no effect {context}.", remedy, option=options[0])
