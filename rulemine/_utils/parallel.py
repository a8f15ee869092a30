"""The execution context, which stores `threads=` and `progress=`, and the functions that run tasks within it."""

import inspect
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, lru_cache, wraps
from importlib import import_module
from itertools import chain, islice
from typing import Any, NamedTuple, Self

lazy import proclimits
lazy import psutil
lazy import pyarrow as pa
lazy from threadpoolctl import ThreadpoolController

from rulemine._utils import checks
from rulemine._utils.progress import Progress

_COMPUTING_SPECIAL_METHODS = frozenset(
    f"__{name}__" for name in ("getitem", "contains", "and", "or", "sub", "reduce", "repr", "arrow_c_stream")
)


class _Pool(NamedTuple):
    get_size: Callable[[], int]
    set_size: Callable[[int], object]


_lock = threading.Lock()
_active_limits: list[int] = []
_original_sizes: list[int] = []


@cache
def _count_processors() -> int:
    """Return the default size of the native thread pools. Unlike `os.cpu_count`, it ignores `PYTHON_CPU_COUNT`."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1


@cache
def _find_native_pools() -> list[_Pool]:
    import_module("scipy.linalg")  # its own BLAS would otherwise load later, without a limit
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    blas_pools = (_Pool(library.get_num_threads, library.set_num_threads) for library in libraries)
    return [_Pool(pa.cpu_count, pa.set_cpu_count), *blas_pools]


def _resize_native_pools() -> None:
    for pool, original_size in zip(_find_native_pools(), _original_sizes, strict=True):
        pool.set_size(min([original_size, *_active_limits]))


@contextmanager
def limit_native_pools(thread_count: int) -> Iterator[None]:
    """Limit the thread pools of BLAS and Arrow to `thread_count` within the block.

    Pool sizes are process-wide, so concurrent calls share the minimum limit, and the last to exit restores the sizes.
    """
    if thread_count >= _count_processors():
        yield
        return
    pools = _find_native_pools()
    with _lock:
        if not _active_limits:
            _original_sizes[:] = [pool.get_size() for pool in pools]
        _active_limits.append(thread_count)
        _resize_native_pools()
    try:
        yield
    finally:
        with _lock:
            _active_limits.remove(thread_count)
            _resize_native_pools()


class ExecutionOptions(NamedTuple):
    """The options `threads` and `progress` of a call. None means that no caller has set the option."""

    threads: int | None = None
    progress: bool | None = None


_DEFAULT_OPTIONS = ExecutionOptions()
_options: ContextVar[ExecutionOptions] = ContextVar("options", default=_DEFAULT_OPTIONS)
_failures: ContextVar[Sequence[BaseException]] = ContextVar("failures", default=())


class _CancelledError(Exception):
    """Another task of the same call has failed or was interrupted."""


@cache
def _get_container_cpu_limit() -> float:
    limit = proclimits.get_cpu_limit()
    return math.inf if limit is None else math.ceil(limit)


def get_thread_count() -> int:
    """Return `threads=` of the current call, or else the number of processors that this process may use."""
    return _options.get().threads or int(min(os.process_cpu_count() or 1, _get_container_cpu_limit()))


def _merge_options(preferred: ExecutionOptions, fallback: ExecutionOptions) -> ExecutionOptions:
    progress = fallback.progress if preferred.progress is None else preferred.progress
    return ExecutionOptions(preferred.threads or fallback.threads, progress)


@contextmanager
def override_options(threads: int | None = None, progress: bool | None = None) -> Iterator[None]:
    """Apply `threads` and `progress`, unless they are None, to rulemine's own tasks within the block."""
    with _options.set(_merge_options(ExecutionOptions(threads, progress), _options.get())):
        yield


@contextmanager
def execution_context(threads: int | None = None, progress: bool | None = None) -> Iterator[None]:
    """Apply `threads` and `progress` within the block, and limit the thread pools of BLAS and Arrow accordingly."""
    threads = None if threads is None else checks.check_integer("threads", threads)
    with override_options(threads, progress), limit_native_pools(get_thread_count()):
        yield


def use_execution_context[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run in the execution context that its keyword arguments `threads` and `progress` set.

    An omitted option is inherited from the enclosing call, or else from the call that created the first argument.
    """

    @wraps(function)
    def run_in_context(*arguments: P.args, **keywords: P.kwargs) -> R:
        options = enclosing = _options.get()
        if arguments and isinstance(arguments[0], ExecutionOptionsMixin):
            options = _merge_options(options, arguments[0]._execution_options)
        explicit: dict[str, Any] = {name: keywords[name] for name in options._fields if keywords.get(name) is not None}
        if enclosing is not _DEFAULT_OPTIONS and options == enclosing and not explicit:
            return function(*arguments, **keywords)
        with execution_context(**options._asdict() | explicit):
            return function(*arguments, **keywords)

    return run_in_context


class ExecutionOptionsMixin:
    """Mixin for lazily computed results. Public members run with the `ExecutionOptions` captured at construction."""

    _execution_options: ExecutionOptions

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        instance = super().__new__(cls)
        instance._execution_options = _options.get()
        return instance

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            is_public = not name.startswith("_") or name in _COMPUTING_SPECIAL_METHODS
            if is_public and inspect.isfunction(member):
                setattr(cls, name, use_execution_context(member))
            elif is_public and isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(use_execution_context(member.fget)))


def open_progress_bar(title: str, total: float) -> Progress:
    return Progress(title, total, _options.get().progress)


def check_cancelled() -> None:
    """Raise `_CancelledError` if another task failed or was interrupted. Long tasks call this between kernel calls."""
    if _failures.get():
        raise _CancelledError


def split_range(size: int, step: int) -> list[tuple[int, int]]:
    """Split `range(size)` into (start, stop) pairs of at most `step` elements.

    >>> split_range(5, 2)
    [(0, 2), (2, 4), (4, 5)]
    """
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def run_serially[R](function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` as one of several concurrent tasks: on one thread and without a progress bar."""
    with override_options(threads=1, progress=False):
        return function(*arguments)


def stream_tasks[T, R](function: Callable[[T], R], tasks: Iterable[T], max_workers: int) -> Iterator[R]:
    """Yield `function(task)` for each of `tasks` in order, on up to `max_workers` threads. `tasks` is read lazily."""
    tasks = iter(tasks)
    first_tasks = list(islice(tasks, 2))
    thread_count = get_thread_count()
    if thread_count == 1 or len(first_tasks) < 2 or not threading.main_thread().is_alive():  # no thread can start
        yield from map(function, chain(first_tasks, tasks))
        return
    max_pending = min(max_workers + 1, thread_count)  # the calling thread blocks at this number of pending tasks
    tasks = chain(iter(first_tasks), tasks)
    del first_tasks
    with ThreadPoolExecutor(min(max_workers, thread_count)) as pool:
        pending: deque[Any] = deque()
        for task in tasks:
            pending.append(pool.submit(copy_context().run, run_serially, function, task))
            if len(pending) == max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@lru_cache(maxsize=1)
def _get_thread_pool(size: int) -> ThreadPoolExecutor:
    """Return the pool of `size` threads that all calls share, since starting a thread takes as long as a small task."""
    return ThreadPoolExecutor(size, "rulemine")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)  # a child process inherits no threads


def map_tasks[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """Return `function(task)` for each of `tasks` in order. The caller is a worker, so one task starts no thread."""
    worker_count = min(get_thread_count(), len(tasks)) - 1 if len(tasks) > 1 else 0
    if not worker_count:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    failures: list[BaseException] = []
    worker_locks: list[threading.Lock] = []
    queue = enumerate(tasks)

    def run_tasks() -> None:
        try:
            with _failures.set(failures):
                for index, task in queue:
                    check_cancelled()
                    results[index] = function(task)
        except BaseException as failure:
            failures.append(failure)

    def run_pool_worker() -> None:
        with (lock := threading.Lock()):
            worker_locks.append(lock)
            run_serially(run_tasks)

    pool = _get_thread_pool(get_thread_count() - 1)
    try:
        with suppress(RuntimeError):  # raised if no thread can start, as after the main thread has exited
            for _ in range(worker_count):
                pool.submit(copy_context().run, run_pool_worker)
        run_serially(run_tasks)
        if not (failures and isinstance(failures[0], KeyboardInterrupt)):
            for lock in worker_locks:  # a worker that starts later finds no task
                lock.acquire()
    except BaseException as interrupt:
        failures.insert(0, interrupt)
        _get_thread_pool.cache_clear()  # an interrupted `submit` may leave the pool locked
    if failures:
        try:
            raise failures[0]
        finally:
            del results[:], failures[1:]
    return results
