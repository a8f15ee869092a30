"""Runs a search on each group of rows, for the option `group_by`."""

import math
import threading
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

from rulemine._core.constraints import Limits
from rulemine._engine.backend import InMemoryBackend, MiningBackend, create_backend
from rulemine._engine.design import VariableSelection, extract_frame_columns
from rulemine._engine.row_groups import RowGroup, split_into_groups
from rulemine._utils import checks
from rulemine._utils.display import pluralize
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.parallel import get_thread_count, map_tasks, open_progress_bar, override_options, run_serially
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.types import DataLike
from rulemine.errors import InputError, TooManyResultsError
from rulemine.results import Results
from rulemine.transactions import Transactions, as_transactions

_MIN_PARALLEL_ROWS = 4096  # the search of a smaller group mostly holds the GIL


def check_rows_in_memory(data: DataLike) -> None:
    if is_partitioned(data):
        raise InputError(
            f"{format_option_name('group_by')} requires the rows in memory, so it is not supported on a scan.",
            f"Read the data with read_transactions, or scan one group at a time with {format_option('filter')}.",
            option="group_by",
        )


def map_groups[R](search_group: Callable[[RowGroup], R], groups: list[RowGroup]) -> dict[Any, R]:
    """Return `search_group(group)` by the key of each of `groups`. An `InputError` names its group.

    Small groups run in turn, medium ones concurrently on one thread each, and large ones in turn on all threads.
    """

    def run_search(group: RowGroup) -> tuple[Hashable, R]:
        try:
            results = search_group(group)
        except InputError as error:
            error.place = f"Group {group.key!r} of {pluralize(len(group.database), 'rows')}"
            raise
        progress_bar.advance(len(group.database))
        return group.key, results

    row_count = sum(len(group.database) for group in groups)
    min_large_size = max(row_count // (2 * get_thread_count()), _MIN_PARALLEL_ROWS)
    small_groups, medium_groups, large_groups = (
        [group for group in groups if min_size <= len(group.database) < size_limit]
        for min_size, size_limit in pairwise([0, _MIN_PARALLEL_ROWS, min_large_size, math.inf])
    )
    with open_progress_bar("Searching groups", row_count) as progress_bar, override_options(progress=False):
        results = dict(run_serially(run_search, group) for group in small_groups)
        results.update(map_tasks(run_search, medium_groups))
        results.update(map(run_search, large_groups))
    return {group.key: results[group.key] for group in groups}


def mine_data[R: Results](
    mine_backend: Callable[[MiningBackend], R],
    data: DataLike,
    group_by: VariableSelection,
    min_group_size: int,
    limits: Limits,
) -> R | dict[Any, R]:
    """Apply `mine_backend` to `data`, or to each group of at least `min_group_size` rows, within `limits` in total."""
    min_size_name = format_option_name("min_group_size")
    if group_by is None:
        if min_group_size != 1:
            cause = f"{min_size_name} has no effect without {format_option_name('group_by')}."
            raise InputError(cause, "Omit it.", option="min_group_size")
        return mine_backend(create_backend(data))
    checks.check_integer("min_group_size", min_group_size)
    check_rows_in_memory(data)
    data, group_by = extract_frame_columns(data, group_by)
    database = as_transactions(data)._database
    result_count = 0
    lock = threading.Lock()

    def mine_group(group: RowGroup) -> R:
        nonlocal result_count
        try:
            results = mine_backend(InMemoryBackend(Transactions(group.database)))
        except TooManyResultsError as error:
            error.remedy += f" To omit small groups, in which most patterns are frequent, set {min_size_name}."
            raise
        with lock:
            result_count += len(results)
            if result_count > limits.max_results:
                limits.raise_limit_error(f"more than {limits.max_results:,} results together with the other groups")
        return results

    groups = split_into_groups(database, group_by)
    return map_groups(mine_group, [group for group in groups if len(group.row_indices) >= min_group_size])
