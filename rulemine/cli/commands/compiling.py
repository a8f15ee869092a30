"""The subcommand `compile`."""

import rulemine as rm
from rulemine.cli._app import subcommand
from rulemine.cli.options.outputs import print_status
from rulemine.cli.options.shared import Progress


@subcommand("compile")
def run_compile(*, progress: Progress = None) -> None:
    """Compile all kernels for this machine in advance.

    Compilation runs for 1 to 2 minutes, and later runs reuse the result. The machine code is stored in your cache
    directory, or in NUMBA_CACHE_DIR if that is set.
    """
    print_status(f"Compiled code is in {rm.compile_kernels(progress=progress)}.")
