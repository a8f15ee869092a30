"""The Typer application, the decorator that registers subcommands, and the validation of their output paths."""

import inspect
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import rulemine
from rulemine._serialization.files import check_writable
from rulemine._utils.file_listing import match_files
from rulemine._utils.messages import format_option_name
from rulemine._utils.parallel import execution_context
from rulemine.errors import InputError

if TYPE_CHECKING:  # Typer does not export these types of its copy of Click
    from typer._click import Context, HelpFormatter

# The options that name an input file. Every option of type Path names an output file.
_INPUT_OPTIONS = ("file", "later", "source", "hierarchy", "rescore", "predict")
_SUBCOMMAND_ORDER = (
    "discover",
    "subgroups",
    "summary",
    "itemsets",
    "rules",
    "grid",
    "sequences",
    "utility",
    "compare",
    "recommend",
    "rows",
    "report",
    "jointness",
    "bma",
    "sensitivity",
    "cluster",
    "measures",
    "compile",
)
_HEADING_ORDER = (
    "Arguments",
    "Options",
    "Thresholds",
    "Rules",
    "Sections",
    "Selection",
    "Tests",
    "Regression",
    "Output",
    "Reading",
    "Execution",
)


class _RootCommand(TyperGroup):
    def list_commands(self, context: Context) -> list[str]:
        return sorted(self.commands, key=_SUBCOMMAND_ORDER.index)


class _Subcommand(TyperCommand):
    def parse_args(self, context: Context, arguments: list[str]) -> list[str]:
        """Parse `arguments`, rejecting a repeated single-value option, since Typer silently keeps the last value."""
        for option, count in Counter(self.make_parser(context).parse_args(list(arguments))[2]).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                cause = f"{option.opts[0]} is specified {count} times."
                raise InputError(cause, "Specify it only once.", option=option.name)
        return super().parse_args(context, arguments)

    def format_options(self, context: Context, formatter: HelpFormatter) -> None:
        """Write the options to `formatter` by heading, without Rich, whose import would double the time of --help."""
        heading_by_option = getattr(self.callback, "heading_by_option", {})
        records_by_heading = defaultdict(list)
        for parameter in self.get_params(context):
            heading = getattr(parameter, "rich_help_panel", None) or heading_by_option.get(parameter.name) or "Options"
            if record := parameter.get_help_record(context):
                records_by_heading["Arguments" if parameter.param_type_name == "argument" else heading].append(record)
        for heading in sorted(records_by_heading, key=_HEADING_ORDER.index):
            with formatter.section(heading):
                formatter.write_dl(records_by_heading[heading])


app = typer.Typer(
    cls=_RootCommand, add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
subcommand_resources = ExitStack()  # closed when a subcommand ends


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rulemine {rulemine.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Mine itemsets and association rules, and measure jointness."""


def _stat_local_files(source: str) -> Iterator[os.stat_result]:
    """Yield the `os.stat_result` of each local file that reading `source` would open."""
    location = source.rpartition("::")[2] if "://" in source else source  # the archive in zip://MEMBER::ARCHIVE
    with suppress(OSError):  # the reader reports a missing input
        if source == "-":
            yield os.fstat(sys.stdin.fileno())
        elif os.path.isfile(source):
            yield os.stat(source)
        elif "://" not in location or location.startswith(("file://", "local://")):
            yield from (os.stat(file.path) for file in match_files(location, {}))


def _check_output_paths(path_by_option: dict[str, Path], sources: list[str]) -> None:
    """Raise `InputError` if a path in `path_by_option` is not writable, is duplicated, or is a file of `sources`."""
    option_by_path: dict[Path, str] = {}
    for option, path in path_by_option.items():
        check_writable(path)
        target = path.expanduser()
        if target.is_file():
            status = target.stat()
            if any(os.path.samestat(status, other) for source in sources for other in _stat_local_files(source)):
                remedy = f"Choose another path for {format_option_name(option)}."
                raise InputError(f"{path} is an input file.", remedy, option=option)
        elif target.exists():  # a device or a pipe is not replaced
            continue
        if (other_option := option_by_path.setdefault(target.resolve(), option)) != option:
            cause = f"{format_option_name(other_option)} and {format_option_name(option)} both write {path}."
            raise InputError(cause, "Use a different path for each option.", option=option)


def subcommand[F: Callable[..., None]](command_name: str) -> Callable[[F], F]:
    """Return a decorator that registers a function as the subcommand `command_name`, with its docstring as the help.

    A parameter whose type is a dataclass is an option group: each field becomes an option, listed under the class's
    `HEADING`. The function's annotations are evaluated on import, so they must not refer to NumPy, pandas or the
    library's classes.
    """

    def register_function(function: F) -> F:
        app.command(command_name, cls=_Subcommand, help=function.__doc__)(_build_callback(function))
        return function

    return register_function


def _build_callback(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` in a Typer callback whose signature has the fields of each option group as parameters."""
    parameters = inspect.signature(function).parameters
    group_types: dict[str, Any] = {
        name: parameter.annotation for name, parameter in parameters.items() if is_dataclass(parameter.annotation)
    }
    group_fields = {name: inspect.signature(group_type).parameters for name, group_type in group_types.items()}
    flat_parameters = [
        field.replace(kind=field.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in group_fields.get(name, {name: parameter}).values()
    ]

    def run_subcommand(**arguments: Any) -> None:
        output_paths = {name: value for name, value in arguments.items() if isinstance(value, Path)}
        sources = [arguments[name] for name in _INPUT_OPTIONS if isinstance(arguments.get(name), str)]
        _check_output_paths(output_paths, sources)
        context = execution_context(arguments.get("threads"), arguments.get("progress"))
        groups = {
            name: group_type(**{field: arguments.pop(field) for field in group_fields[name]})
            for name, group_type in group_types.items()
        }
        try:
            with context, subcommand_resources:
                function(**groups, **arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader closed the pipe early, as `head` does
            os._exit(0)

    vars(run_subcommand)["__signature__"] = inspect.Signature(flat_parameters)
    vars(run_subcommand)["heading_by_option"] = {
        field: group_type.HEADING for name, group_type in group_types.items() for field in group_fields[name]
    }
    run_subcommand.__annotations__ = {parameter.name: parameter.annotation for parameter in flat_parameters}
    return run_subcommand
