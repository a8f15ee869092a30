"""Formats values and tables for a terminal or a notebook."""

import html
import io
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral, Real
from typing import Literal

lazy import pandas as pd
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

# Round support thresholds, for grids and axes.
ROUND_SUPPORTS = [float(f"{digit}e-{power}") for power in range(12, 0, -1) for digit in (1, 2, 5)]  # ascending
ARROW = " → "  # between the steps of a sequence

# Keys of `DataFrame.attrs`, which pandas preserves in a selection of rows or columns.
SEQUENCE_COLUMN = "sequence column"
_LABEL_COLUMNS = ("item", "a", "b", "c", "given", "id", "basket", "row")  # the code 47206 is not the number 47,206
DESCRIPTION = "description"  # the sentences that precede "notes" below a printed table
LAYOUT = "layout"  # a `TableLayout`
FOOTER_ROWS = "footer rows"  # the labels of the rows below the last rule of a printed table

# Spaces of other widths, joiners and direction marks belong to ordinary text, although Python calls them unprintable.
_TYPOGRAPHIC_PATTERN = re.compile("[\xa0\u061c\u1680\u2000-\u200a\u200c-\u200f\u202f\u205f\u3000]")
_MAX_ITEMS = 30  # a longer itemset is truncated
_MIN_TEXT_WIDTH = 16

# "matrix": the columns are items or terms, and all values share one scale. "measures": likewise, but rows and columns
# are measures. "rows": each row is one quantity. By default, each column is one quantity.
type TableLayout = Literal["matrix", "measures", "rows"]


def pluralize(number: int, plural: str) -> str:
    """Return `number` followed by the noun `plural`, in the singular if `number` is 1.

    >>> pluralize(1, "rules"), pluralize(1200, "rules")
    ('1 rule', '1,200 rules')
    """
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, which is 0% or 100% only if `fraction` is exactly 0 or 1."""
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.0%}" if 0.095 <= fraction < 0.995 or fraction in (0, 1) else f"{fraction:.1%}"


class PrintableTable(ABC):
    """Base class of the objects that provide a dedicated table for LaTeX export."""

    @abstractmethod
    def _list_table_notes(self) -> list[str]:
        """Return the notes of every table that derives from this object."""

    @abstractmethod
    def _build_latex_table(self) -> pd.DataFrame: ...


def get_plural_noun(results: object) -> str:
    """Return the class name of `results` as lowercase words, such as "sequential rules"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(results).__name__).lower()


def mark_sequence_column(column: str | None, frame: pd.DataFrame) -> pd.DataFrame:
    """Record in `frame.attrs` that the tuples in `column` are sequences of steps, since a label may be a tuple too."""
    if column is not None:
        frame.attrs[SEQUENCE_COLUMN] = column
    return frame


def annotate_table(frame: pd.DataFrame, *description: str, layout: TableLayout | None = None) -> pd.DataFrame:
    """Record the sentences of `description` and the `layout` in `frame.attrs`, for printing. Return `frame`."""
    frame.attrs[DESCRIPTION] = [*frame.attrs.get(DESCRIPTION, []), *description]
    if layout is not None:
        frame.attrs[LAYOUT] = layout
    return frame


def _format_columns(frame: pd.DataFrame) -> list[list[str]]:
    def format_steps(steps: object) -> str:
        return ARROW.join(map(format_cell, steps)) if isinstance(steps, tuple) else format_cell(steps)

    def format_label_cell(label: object) -> str:
        return format_cell(label) if isinstance(label, tuple) else escape_label(label)

    formatters: dict[object, Callable[[object], str]] = dict.fromkeys(_LABEL_COLUMNS, format_label_cell)
    formatters[frame.attrs.get(SEQUENCE_COLUMN)] = format_steps
    return [list(map(formatters.get(name, format_cell), column.tolist())) for name, column in frame.items()]


def format_cell(value: object) -> str:
    if isinstance(value, tuple):
        items = value if len(value) <= _MAX_ITEMS else (*value[: _MAX_ITEMS // 3], f"… {len(value):,} in all")
        return "{" + ", ".join(map(escape_label, items)) + "}"
    if isinstance(value, bool) or not isinstance(value, Real):
        return escape_label(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    number = float(value)
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.4g}".replace("nan", "NaN")


def escape_label(label: object) -> str:
    """Return `label` as a string with non-printable characters escaped, to prevent terminal escape injection."""
    text = str(label)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _TYPOGRAPHIC_PATTERN.match(c) else repr(c)[1:-1] for c in text)


def build_rich_table(frame: pd.DataFrame) -> tuple[Table, int]:
    """Return `frame` as a Rich table, and the minimum width at which Rich shows all its columns."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    min_width = 0
    cells = _format_columns(frame)
    for name, dtype, texts in zip(frame.columns, frame.dtypes, cells, strict=True):
        width = max(map(len, [escape_label(name), *texts]))
        if dtype.kind in "iuf":
            table.add_column(Text(escape_label(name)), justify="right", no_wrap=True, min_width=width)
        else:
            width = min(width, _MIN_TEXT_WIDTH)
            table.add_column(Text(escape_label(name)), overflow="fold", min_width=width)
        min_width += width + 2
    for row in zip(*cells, strict=True):
        table.add_row(*map(Text, row))
    return table, min_width


def render_text(title: str, frame: pd.DataFrame) -> str:
    out = io.StringIO()
    width = max(shutil.get_terminal_size((120, 0)).columns, 80)
    table, min_width = build_rich_table(frame)
    Console(file=out, width=max(width, min_width), force_jupyter=False, color_system=None).print(table)
    return "\n".join([title, *(line.rstrip() for line in out.getvalue().splitlines())])


def render_html(title: str, frame: pd.DataFrame) -> str:
    texts = type(frame)(list(zip(*_format_columns(frame), strict=True)), columns=frame.columns)
    # These CSS classes prevent MathJax from parsing "$" in labels as a math delimiter.
    table = texts.to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
    return "".join(f"<p>{html.escape(line)}</p>\n" for line in title.splitlines()) + table
