"""Progress bars and the compile notice, in a terminal or a notebook."""

import html
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

lazy from IPython import display, get_ipython
lazy from rich import console, progress

DELAY_SECONDS = 0.5
_NOTEBOOK_UPDATE_SECONDS = 0.2  # Jupyter drops the output of a kernel that sends too many messages
_COMPILE_NOTICE = "rulemine: compiling this feature, once. `rulemine compile` does all of them ahead."
_compile_notice = {"always": False, "printed": False}


def _is_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(get_ipython(), "kernel")


def _is_interactive() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or _is_notebook()


@contextmanager
def force_compile_notice() -> Iterator[None]:
    """Within the block, print the compile notice even outside a terminal or a notebook."""
    _compile_notice["always"] = True
    try:
        yield
    finally:
        _compile_notice["always"] = False


def print_compile_notice() -> None:
    if not _compile_notice["printed"] and (_compile_notice["always"] or _is_interactive()):
        _compile_notice["printed"] = True
        print(_COMPILE_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def suppress_compile_notice() -> Iterator[None]:
    was_printed = _compile_notice["printed"]
    _compile_notice["printed"] = True
    try:
        yield
    finally:
        _compile_notice["printed"] = was_printed


class _TerminalBar:
    def __init__(self, title: str, total: float) -> None:
        self._bar = progress.Progress(
            progress.TextColumn(title),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task_id = self._bar.add_task(title, total=total)
        self._bar.start()

    def update(self, completed: float) -> None:
        self._bar.update(self._task_id, completed=completed)

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """A bar in an updatable output of the running cell. Rich's own would need ipywidgets."""

    def __init__(self, title: str, total: float) -> None:
        self._title = title
        self._total = total
        self._next_update_time = 0.0
        self._output = display.DisplayHandle()
        self._publish = self._output.display

    def update(self, completed: float) -> None:
        if time.monotonic() < self._next_update_time:
            return
        self._next_update_time = time.monotonic() + _NOTEBOOK_UPDATE_SECONDS
        fraction = min(completed / self._total, 1) if self._total else 1
        markup = f'{html.escape(self._title)} <progress value="{fraction:.3f}"></progress> {fraction:.0%}'
        self._publish({"text/plain": f"{self._title} {fraction:.0%}", "text/html": markup}, raw=True)
        self._publish = self._output.update

    def close(self) -> None:
        self._output.update({"text/plain": "", "text/html": ""}, raw=True)


class Progress:
    """A thread-safe progress bar that appears after `DELAY_SECONDS`.

    If `show` is None, the bar is enabled only in a terminal or a notebook.
    """

    def __init__(self, title: str, total: float, show: bool | None) -> None:
        self._title = title
        self._total = total
        self._completed = 0.0
        self.is_enabled = _is_interactive() if show is None else show
        self._start_time = time.monotonic()
        self._lock = threading.Lock()
        self._bar: _TerminalBar | _NotebookBar | None = None

    def advance(self, amount: float = 1) -> None:
        if not self.is_enabled:
            return
        with self._lock:
            self._completed += amount
            if self._bar is None and time.monotonic() - self._start_time > DELAY_SECONDS:
                self._bar = (_NotebookBar if _is_notebook() else _TerminalBar)(self._title, self._total)
            if self._bar is not None:
                self._bar.update(self._completed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.is_enabled = False
            if self._bar is not None:
                self._bar.close()
