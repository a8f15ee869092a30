"""The options that specify the strata and the clusters of statistical tests."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from typer import Option

from rulemine.cli.options.inputs import DataOptions
from rulemine.cli.options.shared import StringList, get_specified_options, reject_options, split_values

_KEYWORDS = ("auto", "size", "none")


@dataclass
class DesignOptions:
    HEADING: ClassVar[str] = "Tests"
    stratify_by: Annotated[
        StringList,
        Option(
            metavar="COLUMNS",
            help="Columns within whose values a finding must hold, besides basket size; or size, or none.",
        ),
    ] = None
    cluster_by: Annotated[
        str | None, Option(metavar="COLUMN", help="The column within which rows are dependent, such as the customer.")
    ] = None

    def add_attributes[Options: DataOptions](self, data: Options) -> Options:
        """Return `data` with the columns that these options name as additional attributes."""
        names = [
            name
            for name in (*(split_values(self.stratify_by) or []), self.cluster_by)
            if name and name not in _KEYWORDS
        ]
        return data.add_attributes(names)

    def to_arguments(self) -> dict[str, Any]:
        """Return the specified options as keyword arguments."""
        values = {
            "stratify_by": False if self.stratify_by == ["none"] else split_values(self.stratify_by),
            "cluster_by": self.cluster_by,
        }
        return {name: values[name] for name in get_specified_options(self)}

    def list_columns(self) -> list[str]:
        """Return the names of the columns that these options add to tested rules."""
        return ["adjusted_lift", *(["cluster_count"] if self.cluster_by else [])]

    def reject(self, context: str) -> None:
        """Raise `InputError` if an option is specified, since none has an effect in this `context`."""
        reject_options(get_specified_options(self), context)
