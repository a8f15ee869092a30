"""Maps a function over partitions and reduces the results, on whichever Dask scheduler is active."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any

import dask
from dask.callbacks import Callback
from dask.delayed import Delayed
lazy from distributed import progress

from rulemine._utils.parallel import get_thread_count, open_progress_bar, run_serially, split_range
from rulemine._utils.progress import DELAY_SECONDS

_FAN_IN = 4


def make_task(function: Callable[..., object], *arguments: object) -> Delayed:
    """Return a task that calls `function` on a single thread, since Dask already runs the tasks in parallel."""
    return dask.delayed(partial(run_serially, function), pure=False)(*arguments)


def broadcast_value(value: object) -> Delayed:
    """Return `value` as one node of the graph, so that the tasks that use it share one copy."""
    return dask.delayed(value, traverse=False, pure=False)


def reduce_tree[T](tasks: Sequence[Delayed], combine: Callable[[list[T]], T]) -> Delayed:
    """Return a task that reduces `tasks` with `combine`. The fan-in `_FAN_IN` bounds the memory of each step."""
    while True:
        tasks = [make_task(combine, list(tasks[start:stop])) for start, stop in split_range(len(tasks), _FAN_IN)]
        if len(tasks) == 1:
            return tasks[0]


def compute_graph(result: Delayed, title: str) -> Any:
    """Return the value of `result`, computed on the active scheduler with a progress bar named `title`."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    with open_progress_bar(title, len(result.dask)) as bar:
        if not hasattr(client, "scheduler_info"):
            callbacks = [Callback(posttask=lambda *_: bar.advance())._callback]
            return result.compute(num_workers=get_thread_count(), callbacks=callbacks)
        future = client.compute(result)  # type: ignore[union-attr]
        if bar.is_enabled:
            with suppress(TimeoutError):  # short work shows no bar
                return future.result(timeout=DELAY_SECONDS)
            with redirect_stdout(sys.stderr):
                progress(future, notebook=False)
        return future.result()
