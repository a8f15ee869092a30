"""The subcommand `measures`, which also generates `docs/catalogue.md`."""

from typing import Annotated

from typer import Argument, Option

import rulemine as rm
from rulemine.cli._app import subcommand
from rulemine.cli.options.outputs import OutputOptions, PlotOptions, print_status
from rulemine.cli.options.shared import StringList, get_specified_options, reject_options, split_values

_PROPERTY_NAMES = "confirmation, symmetric, null_invariant, monotone, maximal or always_defined"
_CATALOGUE_TEMPLATE = """\
# Measure catalogue

<!-- Generated from the registry: rulemine measures --markdown > docs/catalogue.md -->

For A → B: a = p(AB), b = p(A, not B), c = p(not A, B), d = p(neither), pA = a + b and pB = a + c.
The counts are n11, n10, n01 and n00, out of a sample of N. [Measures](measures.md) says how to use them.

{table}

## Properties

{properties}"""


def render_catalogue_page() -> str:
    """Return the Markdown source of `docs/catalogue.md`, generated from the built-in measures."""
    builtin_measures = [measure for measure in rm.measures.select() if measure.builtin]
    metadata = rm.measures.describe([*builtin_measures, rm.measures.generalized_mean(1)])
    metadata.loc[len(builtin_measures), "name"] = "generalized_mean(k)"
    rows = [[name.title() for name in metadata], ["---"] * len(metadata.columns)]
    for name, *cells in metadata.itertuples(index=False):
        rows.append([f"`{name}`", *(cell.replace("|", r"\|") for cell in cells)])
    return _CATALOGUE_TEMPLATE.format(
        table="\n".join(f"| {' | '.join(cells)} |" for cells in rows),
        properties="\n".join(f"- `{name}`: {definition}" for name, definition in rm.measures.PROPERTIES.items()),
    )


@subcommand("measures")
def run_measures(
    *,
    name: Annotated[str | None, Argument(help="Show all metadata of this measure.")] = None,
    properties: Annotated[
        StringList, Option("--property", help=f"List only the measures with this property: {_PROPERTY_NAMES}.")
    ] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print the catalogue as a Markdown page.")] = False,
    beside: Annotated[str | None, Option(metavar="NAME", help="With --plot, overlay this second measure.")] = None,
    output: OutputOptions,
    plot: PlotOptions,
) -> None:
    """List the interest measures."""
    output.check_options()
    plot.check_options("measure_overlay" if beside else "measure_surface")
    if beside and plot.plot is None:
        reject_options(["beside"], "without --plot")
    if properties and (name or markdown):
        reject_options(["property"], "with a measure name or --markdown")
    plotted_measure = name or "yule_q"
    plot.save_figure([plotted_measure, beside] if beside else plotted_measure)
    measures = [rm.measures.get(name)] if name else rm.measures.select(*(split_values(properties) or []))
    table = rm.measures.describe(measures)
    if markdown:
        reject_options(get_specified_options(output), "with --markdown", "Redirect the output instead.")
        print(render_catalogue_page())
    elif not output.is_terminal:
        output.write_results(table)
    elif name:
        print(*(f"{field:<13}{value}" for field, value in table.iloc[0].items() if value), sep="\n")
    else:
        output.write_results(table[["name", "formula", "range", "independence"]])
        print_status(
            "a = p(AB), b = p(A, not B), c = p(not A, B), d = p(neither). `rulemine measures NAME` tells more."
        )
