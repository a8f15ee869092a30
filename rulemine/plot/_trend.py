"""The figure of a measure of rules over time."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from rulemine import Rules
from rulemine._utils import checks
from rulemine._utils.headers import format_header
from rulemine._utils.types import ColumnLike
from rulemine.plot import _style as style
from rulemine.plot._style import finish_figure

_MEASURES = ("count", "support", "confidence", "lift")
_MARKERS = "os^Dv"  # their number is coprime to that of the colours
_MAX_MARKED_PERIODS = 60


def _map_periods_to_axis(ax: Axes, periods: pd.Index) -> ColumnLike:
    """Set the ticks of the x axis of `ax` for the distinct `periods`, and return their coordinates."""
    if isinstance(periods, pd.PeriodIndex) and len(periods) > 1:
        locator = AutoDateLocator(minticks=2, maxticks=13)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        return periods.to_timestamp()
    if periods.dtype.kind in "iuf":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return periods
    style.set_label_ticks(ax, "x", periods, rotation=45, ha="right")
    return range(len(periods))


@finish_figure
def trend(
    rules: Rules,
    time: ColumnLike,
    period: str | None = None,
    measure: str = "confidence",
    *,
    most: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw a line for each of the first `rules`, with its `measure` in each period. A gap is an undefined value.

    Parameters
    ----------
    rules : Rules
        The rules to draw.
    time : str, Series or array
        The date of each row, as for `Rules.compute_trend`.
    period : str, optional
        The length of a period, as for `Rules.compute_trend`.
    measure : str
        "count", "support", "confidence" or "lift".
    most : int
        The maximum number of rules.
    ax : Axes, optional
        The axes to draw on.

    Returns
    -------
    Axes
        The axes of the figure.

    Examples
    --------
    >>> ax = rm.plot.trend(rm.mine_rules(baskets, min_count=2), [2025, 2025, 2026, 2026])
    >>> len(ax.lines)
    2
    """
    checks.check_choice("measure", measure, _MEASURES)
    shown_rules = rules[: checks.check_integer("most", most)]
    table = shown_rules.compute_trend(time, period)
    ax = style.prepare_axes(ax, 7.5, 3.6 + style.ROW_HEIGHT * len(shown_rules))
    if table.empty:
        return style.draw_placeholder(ax, "No dates" if len(rules) else "No rules")
    values = table[measure].to_numpy().reshape(len(shown_rules), -1)
    coordinates = _map_periods_to_axis(ax, pd.Index(table["period"][: values.shape[1]]))
    marker_size = 4 if values.shape[1] <= _MAX_MARKED_PERIODS else 1.5
    lines = [
        ax.plot(coordinates, rule_values, color=colour, marker=marker, ms=marker_size, lw=1.2, clip_on=False)[0]
        for rule_values, colour, marker in zip(values, cycle(style.PALETTE), cycle(_MARKERS))
    ]
    labels = [
        " → ".join(style.truncate_label(", ".join(map(str, side))) for side in (rule.antecedent, rule.consequent))
        for rule in shown_rules
    ]
    legend = ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(0, -0.18), frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_ylim(bottom=0)
    ax.set_ylabel(format_header(measure))
    note = style.format_truncation_note(len(shown_rules), len(rules), "first")
    style.set_title(ax, f"{format_header(measure)} by period", note)
    return ax
