"""Counts the rules at many support and confidence thresholds, in one search."""

from collections.abc import Iterable
from math import comb

import numpy as np
lazy import pandas as pd

from rulemine._core.constraints import MAX_RESULTS, Constraints, Limits, compute_min_count
from rulemine._engine.backend import create_backend
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.display import ROUND_SUPPORTS, annotate_table
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, Label
from rulemine.errors import InputError
from rulemine.mining._rules import create_rule_generator

_TENTHS = [step / 10 for step in range(10)]
_DENSITY_THRESHOLD = 0.1  # the minimum mean item support of dense data
_MAX_COMBINATIONS = 10**7


@use_execution_context
def rule_grid(
    data: DataLike,
    supports: Iterable[float] | None = None,
    confidences: Iterable[float] | None = None,
    *,
    min_len: int | None = None,
    max_len: int | None = 2,
    max_support: float | None = None,
    max_consequent: int | None = 1,
    antecedents: Iterable[Label] | None = None,
    consequents: Iterable[Label] | None = None,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Count the rules that `mine_rules` returns at each minimum support (rows) and confidence (columns).

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The data to mine.
    supports : iterable of float, optional
        The minimum supports. The default is multiples of 0.1, or a logarithmic scale for sparse data.
    confidences : iterable of float, optional
        The minimum confidences. The default is multiples of 0.1.
    min_len, max_len : int or None
        The minimum and maximum number of items in a rule. By default, only rules of two items are counted.
    max_support : float, optional
        The maximum fraction of rows.
    max_consequent : int or None
        The maximum number of items in the consequent, or None for no limit.
    antecedents, consequents : iterable, optional
        The items that are allowed in the antecedent, and in the consequent.
    max_results : int or None
        The result limit. The rules are never stored, so up to eight times this number are counted.
    threads : int, optional
        The number of threads. The default is all cores.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long operations in a terminal or notebook.

    Returns
    -------
    DataFrame
        The rule counts, with a row per support and a column per confidence.

    Examples
    --------
    >>> rule_grid([["a", "b"], ["a", "b"], ["a", "c"]], [0.3, 0.6], [0, 0.9]).to_numpy().tolist()
    [[4, 2], [2, 1]]
    """
    backend = create_backend(data)
    scale = backend.marginals.scale
    if supports is None:
        supports = _choose_default_supports(backend.marginals, max_len)
    else:
        supports = _check_thresholds("supports", supports)
    confidences = _TENTHS if confidences is None else _check_thresholds("confidences", confidences)
    min_counts = np.array([compute_min_count(scale, support, None) for support in supports], np.int64)
    constraints = Constraints.from_options(
        scale, int(min_counts.min()), max_support, min_len, max_len, min_pattern_len=2
    )
    constraints = constraints.add_rule_options(
        backend.marginals.labels, min(confidences), max_consequent, antecedents, consequents
    )
    count_thresholds, row_indices = np.unique(min_counts, return_inverse=True)
    confidence_thresholds, column_indices = np.unique(confidences, return_inverse=True)
    generator = create_rule_generator(backend, constraints, Limits.from_options(max_results, "rules"))
    histogram = generator.compute_histogram(count_thresholds, confidence_thresholds)
    cumulative_counts = histogram[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1]
    table = pd.DataFrame(
        cumulative_counts[np.ix_(row_indices + 1, column_indices + 1)],
        pd.Index(supports, name="support"),
        pd.Index(confidences, name="confidence"),
    )
    return annotate_table(table, "The number of rules at each pair of minimums", backend.marginals.scale.format_size())


def _check_thresholds(option: str, values: float | Iterable[float]) -> list[float]:
    thresholds = checks.check_fractions(option, checks.ensure_list(values))
    if not thresholds:
        raise InputError(f"{option} is empty.", "Pass at least one threshold.", option=option)
    return thresholds


def _choose_default_supports(marginals: ItemMarginals, max_len: int | None) -> list[float]:
    """Return multiples of 0.1 if `marginals` are dense, or else a 1-2-5 series up to the second-highest item support.

    The multiples include 0 only if `max_len` allows at most `_MAX_COMBINATIONS` itemsets of any one length.
    """
    item_supports = np.sort(marginals.item_counts[marginals.item_counts > 0]) / (marginals.scale.total or 1)
    if len(item_supports) < 2 or item_supports.mean() >= _DENSITY_THRESHOLD:
        # Support 0 enumerates every combination of items, so it is included only up to `_MAX_COMBINATIONS`.
        item_count = len(marginals.labels)
        has_few_combinations = (
            isinstance(max_len, int) and comb(item_count, max(0, min(max_len, item_count // 2))) <= _MAX_COMBINATIONS
        )
        return _TENTHS if has_few_combinations else _TENTHS[1:]
    supports = [support for support in ROUND_SUPPORTS if support <= item_supports[-2]][-10:]
    attainable_supports = [support for support in supports if support * marginals.scale.total >= 1]
    return sorted(attainable_supports or [float(item_supports[-2])])
