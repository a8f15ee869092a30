"""The `rulemine` command. Its modules defer library imports until a subcommand runs, so that --help is fast."""

import gc
import os
import sys
import warnings

from rulemine._utils import progress
from rulemine._utils.messages import use_command_option_names
from rulemine.cli._app import app
from rulemine.cli.commands import (  # noqa: F401 (importing them registers the subcommands)
    compiling,
    discovery,
    measures,
    mining,
    models,
    recommendation,
    reporting,
    subgroups,
)
from rulemine.errors import ConvergenceWarning, InputError, MissingExtraError, ModelWarning

__all__ = ["main", "run"]
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    print(message, file=sys.stderr)


def run(arguments: list[str]) -> int:
    """Run the command line `arguments` in this process, restore process-wide settings, and return the exit status."""
    with warnings.catch_warnings(), progress.force_compile_notice(), use_command_option_names():
        warnings.showwarning = _print_warning
        for category in (ConvergenceWarning, ModelWarning):  # the notes of each result repeat these warnings
            warnings.simplefilter("ignore", category)
        try:
            # Glob patterns must be passed to `scan_transactions` unexpanded.
            app(args=arguments, prog_name="rulemine", windows_expand_args=False)
        except (InputError, MissingExtraError) as error:
            print(f"rulemine: {error}", file=sys.stderr)
            return 2
        except MemoryError:
            print("rulemine: Out of memory. Raise the thresholds, or scan the data in partitions.", file=sys.stderr)
            return 2
        except SystemExit as exit_request:
            return int(exit_request.code or 0)
    return 0


def main() -> None:
    gc.set_threshold(2_000_000)  # imports allocate many long-lived objects, so frequent collection is wasted
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(_EXIT_BROKEN_PIPE)
    if status == _EXIT_INTERRUPTED:  # do not wait for kernels that are still running in other threads
        os._exit(_EXIT_INTERRUPTED)
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(status)
