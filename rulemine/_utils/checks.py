"""Validates single options. If only part of a value is validated, `subject` replaces the option name in the error."""

import math
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

from rulemine._utils.messages import format_option_name, suggest_names
from rulemine.errors import InputError


def ensure_list(values: object) -> list[Any]:
    """Return `values` as a list, wrapping a single value. A string counts as a single value."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def check_number(option: str, value: object, subject: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(
            f"{subject or format_option_name(option)} cannot be {value!r}.", "Give a finite number.", option=option
        )
    return float(value)


def check_positive(option: str, value: Any) -> float:
    if check_number(option, value) <= 0:
        raise InputError(f"{format_option_name(option)} cannot be {value}.", "Give a number above 0.", option=option)
    return float(value)


def check_fraction(
    option: str, value: float, subject: str = "", *, if_above: str = "Divide a percentage by 100."
) -> float:
    if not 0 <= check_number(option, value, subject) <= 1:
        cause = f"{subject or format_option_name(option)} is a fraction from 0 to 1, not {value:g}."
        raise InputError(cause, if_above if value > 1 else "Give 0 or more.", option=option)
    return float(value)


def check_fractions(option: str, values: Iterable[float]) -> list[float]:
    return [check_fraction(option, value, f"Each of {format_option_name(option)}") for value in values]


def check_open_unit_interval(option: str, value: float, example: float) -> float:
    if not 0 < check_number(option, value) < 1:
        remedy = f"It must lie between 0 and 1, such as {example}."
        raise InputError(f"{format_option_name(option)} cannot be {value}.", remedy, option=option)
    return float(value)


def check_integer(option: str, value: Any, minimum: int = 1) -> int:
    if check_number(option, value) != int(value) or value < minimum:
        remedy = f"It must be an integer of at least {minimum}."
        raise InputError(f"{format_option_name(option)} cannot be {value}.", remedy, option=option)
    return int(value)


def check_choice(option: str, value: object, allowed: Collection[str], subject: str = "") -> str:
    if not isinstance(value, str) or value not in allowed:
        remedy = f"It must be one of {', '.join(map(repr, allowed))}. {suggest_names(value, allowed)}"
        raise InputError(
            f"{subject or format_option_name(option)} cannot be {value!r}.", remedy.rstrip(), option=option
        )
    return value
