"""The `mine_sequences` function, which validates options and runs a threshold or top-k pattern search."""

import math
from dataclasses import replace
from datetime import timedelta

import numpy as np

from rulemine._core.constraints import MAX_RESULTS, Constraints, Limits, compute_min_count
from rulemine._core.sequence_database import TimeLimits
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike
from rulemine.measures import get
from rulemine.mining._search import check_top_k, resolve_min_count, search_top_k
from rulemine.sequences._patterns import SequentialPatterns
from rulemine.sequences._results import PatternTable
from rulemine.sequences._search import find_patterns
from rulemine.sequences._sequences import to_sequence_database


@use_execution_context
def mine_sequences(
    data: DataLike,
    min_support: float | None = None,
    *,
    kind: str = "frequent",
    min_count: float | None = None,
    max_support: float | None = None,
    min_len: int | None = None,
    max_len: int | None = None,
    min_steps: int = 1,
    max_gap: float | str | timedelta | np.timedelta64 | None = None,
    max_span: float | str | timedelta | np.timedelta64 | None = None,
    top_k: int | None = None,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> SequentialPatterns:
    """Find frequent sequential patterns. Pass `min_support` or `min_count`, or `top_k`.

    A sequence contains a pattern if the pattern's steps are subsets of its steps, in chronological order. Any
    occurrence within the time limits is a match, and each sequence counts once.

    Parameters
    ----------
    data : Sequences or lists
        The sequences to mine. In lists, a step is a label or a list of labels, and its time is its position.
    min_support : float, optional
        The minimum fraction of sequences that contain a pattern. All bounds are inclusive.
    kind : str
        "frequent", or "closed" for the patterns that have no superpattern with the same count. Closedness is decided
        before `min_len` and `max_len` apply.
    min_count : float, optional
        The minimum number of sequences, instead of `min_support`.
    max_support : float, optional
        The maximum fraction of sequences that contain a pattern.
    min_len, max_len : int, optional
        The minimum and maximum number of items, in all steps together.
    min_steps : int
        The minimum number of steps. `min_steps=2` excludes single-step patterns.
    max_gap, max_span : number, str or timedelta, optional
        The maximum time between consecutive steps, and from the first step to the last. For dates, each is a duration
        such as "30D" or "12h".
    top_k : int, optional
        The maximum number of patterns, selected by descending count. Ties are broken by ascending length.
    max_results : int or None
        The maximum number of results. Exceeding it raises `TooManyResultsError`.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    SequentialPatterns
        The patterns, in an order that depends only on the data.

    Examples
    --------
    >>> [(row.sequence, row.count) for row in mine_sequences(trips, min_count=2, min_len=2)]
    [((('tent',), ('stove',)), 2)]
    """
    database = to_sequence_database(data)
    marginals = ItemMarginals.from_database(database.flat_database)
    time_limits = TimeLimits.from_options(database.time_scale, max_gap, max_span)
    threshold = resolve_min_count(compute_min_count(marginals.scale, min_support, min_count), top_k, get("support"))
    min_steps = checks.check_integer("min_steps", min_steps)
    constraints = Constraints.from_options(
        marginals.scale, threshold, max_support, min_len, max_len, min_pattern_len=min_steps
    )
    constraints = replace(
        constraints, min_steps=min_steps, kind=checks.check_choice("kind", kind, ("frequent", "closed"))
    )
    limits = Limits.from_options(max_results, "sequences" if kind == "frequent" else "closed sequences")

    def run_search(search_constraints: Constraints, search_limits: Limits) -> SequentialPatterns:
        patterns, counts = find_patterns(database, time_limits, search_constraints, search_limits)
        return SequentialPatterns(
            PatternTable(patterns, counts[None, :], marginals, time_limits, search_constraints.min_count, database)
        )

    if top_k is None:
        return run_search(constraints, limits)
    k = check_top_k(top_k, limits)
    n_items = k if constraints.min_len == 1 else math.isqrt(k)
    max_sequence_length = int(np.diff(database.steps.offsets[database.offsets]).max(initial=1))
    return search_top_k(
        run_search,
        marginals,
        constraints,
        limits.relax_for_intermediates(),
        k,
        initial_item_rank=n_items,
        max_pattern_length=max_sequence_length,
    )
