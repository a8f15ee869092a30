"""The options that control a search's execution and its output: a table in a terminal, CSV in a pipe, or a file."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, ClassVar

from typer import Option
lazy import matplotlib
lazy import pandas as pd
lazy from rich.console import Console

import rulemine as rm
from rulemine._serialization.files import write_atomically
from rulemine._utils import checks, display
from rulemine._utils.display import get_plural_noun, pluralize
from rulemine._utils.messages import require_extra
from rulemine.cli.options.shared import (
    Measures,
    OutputFile,
    Progress,
    RowLimit,
    Threads,
    get_specified_options,
    reject_options,
    split_values,
)

_PLOT_EXTENSIONS = (".png", ".pdf", ".svg", ".eps", ".jpg")

type Exportable = rm.Results | rm.Transactions | pd.DataFrame


def print_status(*lines: str) -> None:
    """Print `lines` to standard error, so that a pipe receives only data."""
    for line in lines:
        print(line, file=sys.stderr)


@contextmanager
def defer_warnings() -> Iterator[None]:
    """Print the warnings of the `with` block on exit, so that they follow the status line that describes the input."""
    with warnings.catch_warnings(record=True) as recorded_warnings:
        yield
    print_status(*dict.fromkeys(str(warning.message) for warning in recorded_warnings))


def print_numbered_sentences(sentences: list[str]) -> None:
    for rank, sentence in enumerate(sentences, 1):
        print(f"{rank:>{len(str(len(sentences)))}}. {sentence}")


def print_table(frame: pd.DataFrame, title: str = "") -> None:
    if sys.stdout.isatty():
        console = Console(highlight=False)
        if title:
            console.print(title, style="bold", markup=False)
        table, min_width = display.build_rich_table(frame)
        console.width = max(console.width, min_width)
        console.print(table)
    else:
        print(display.render_text(title, frame).lstrip("\n"))


@dataclass
class ExecutionOptions:
    HEADING: ClassVar[str] = "Execution"
    max_results: Annotated[int, Option(help="Abort a search that exceeds this number of results.")] = 50_000_000
    threads: Threads = None
    progress: Progress = None


@dataclass
class OutputOptions:
    HEADING: ClassVar[str] = "Output"
    output: OutputFile = None

    @property
    def is_terminal(self) -> bool:
        return self.output is None and sys.stdout.isatty()

    @property
    def is_parquet(self) -> bool:
        return self.output is not None and self.output.suffix.lower() == ".parquet"

    @property
    def is_latex(self) -> bool:
        return self.output is not None and self.output.suffix.lower() == ".tex"

    def redirect_secondary_output(self) -> AbstractContextManager[object]:
        """Return a context manager that redirects standard output to standard error if the CSV output is piped."""
        return nullcontext() if self.output or self.is_terminal else redirect_stdout(sys.stderr)

    def check_options(self) -> None:
        """Validate the output path, so that an error is raised before the computation rather than after it."""
        if self.output is not None:
            rm.io.check_export(self.output)

    def write_results(self, results: Exportable, measures: list[str] | None = None) -> None:
        """Print `results` with `measures` as a table in a terminal, or else export them to the output file or pipe."""
        if not self.is_terminal:
            self._export_results(results, self.output or sys.stdout.buffer, measures)
        elif isinstance(results, pd.DataFrame):
            print_table(results)
        elif measures and isinstance(results, rm.Results):
            print_table(results.to_pandas(measures))
        else:
            print_table(results.to_pandas())

    def _export_results(self, results: Exportable, target: Path | BinaryIO, measures: list[str] | None) -> None:
        rm.export(results, target, measures)


@dataclass
class SetOutputOptions(OutputOptions):
    """The output options for tables whose cells contain sets."""

    join: Annotated[
        str | None, Option(metavar="TEXT", help="Write sets as plain text with this separator, such as ', '.")
    ] = None

    def _export_results(self, results: Exportable, target: Path | BinaryIO, measures: list[str] | None) -> None:
        rm.export(results, target, measures, join=self.join)


@dataclass
class ListingOptions(SetOutputOptions):
    """The output options for mined patterns and rules."""

    measures: Measures = None
    sort: Annotated[str | None, Option(metavar="MEASURE", help="Sort by this measure, best first.")] = None
    show: RowLimit = 20

    def check_options(self) -> None:
        super().check_options()
        for name in self._list_measures():
            rm.measures.get(name)

    def _list_measures(self, default_sort: str | None = None) -> list[str]:
        sort_measures = [name for name in (self.sort, default_sort) if name is not None and name != "length"]
        return list(dict.fromkeys([*(split_values(self.measures) or []), *sort_measures]))

    def write_listing(self, results: rm.Results, default_sort: str | None) -> None:
        """Write `results` and a status line.

        A terminal shows the first `show` rows, sorted by `sort`, else by `default_sort`, else in their original order.
        """
        sort_measure = self.sort or default_sort
        measures = self._list_measures(default_sort)
        status = pluralize(len(results), get_plural_noun(results))
        if self.is_terminal:
            first_results = results.top(self.show, sort_measure) if sort_measure else results.head(self.show)
            self.write_results(first_results, measures)
            if len(results) > self.show:
                subset = f"best {self.show} by {sort_measure}" if sort_measure else f"first {self.show}"
                status += f"; the {subset} are shown. A pipe or -o gets them all"
        else:
            self.write_results(results.sort(self.sort) if self.sort else results, measures)
        print_status(status + (f", written to {self.output}." if self.output else "."))


@dataclass
class PlotOptions:
    HEADING: ClassVar[str] = "Output"
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a figure to a .png, .pdf or .svg file.")] = None
    plot_kind: Annotated[str | None, Option(metavar="KIND", help="The kind of figure, if there are several.")] = None

    def check_options(self, *kinds: str) -> None:
        """Validate `plot` and `plot_kind`. `plot_kind` must be one of `kinds`, and defaults to `kinds[0]`."""
        if self.plot is None:
            reject_options(get_specified_options(self), "without --plot")
        else:
            require_extra("plot", "matplotlib")
            checks.check_choice("plot_kind", self.plot_kind or kinds[0], kinds)
            checks.check_choice("plot", self.plot.suffix.lower(), _PLOT_EXTENSIONS, "The extension of --plot")
            self.plot_kind = self.plot_kind or kinds[0]

    def save_figure(self, *arguments: object, **options: object) -> None:
        """If `plot` is set, call the `rulemine.plot` function named `plot_kind`, and save its figure to `plot`."""
        if self.plot is not None:
            matplotlib.use("agg")
            ax = getattr(rm.plot, str(self.plot_kind))(*arguments, **options)
            with write_atomically(self.plot) as stream:
                ax.figure.savefig(stream, format=self.plot.suffix[1:].lower(), dpi=200)
