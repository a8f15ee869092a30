"""The errors and warnings of rulemine."""


class InputError(ValueError):
    """The data or an option is invalid.

    Parameters
    ----------
    cause : str
        The description of the problem.
    remedy : str
        The suggested fix, if `cause` does not imply it.
    option : str, optional
        The Python name of the parameter to change.
    place : str, optional
        The file or partition that contains the error.

    Examples
    --------
    >>> try:
    ...     rm.mine_rules([["a", "b"]], min_support=5)
    ... except rm.InputError as error:
    ...     print(error.option, "|", error.remedy)
    min_support | For a number of rows, use min_count.
    """

    def __init__(self, cause: str, remedy: str = "", *, option: str | None = None, place: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.option = option
        self.place = place

    def __str__(self) -> str:
        message = f"{self.cause} {self.remedy}".rstrip()
        return f"{self.place}: {message}" if self.place else message


class TooManyResultsError(InputError):
    """A search would return more than `max_results` results, or they do not fit in memory."""


class CellError(InputError):
    """A cell of a binary matrix has no boolean value."""


class NoRowsError(InputError):
    """The data has no row with a positive weight. This is tolerated in a single partition of a scan."""


class UnsettledError(InputError):
    """A cell's interpretation is ambiguous given the rows read so far. Other partitions of a scan may resolve it."""


class MissingCountError(InputError):
    """The count of the error's `itemset` is required, but the data is not available."""

    itemset: tuple[object, ...] = ()


class MissingExtraError(ImportError):
    """An optional dependency of rulemine is not installed."""


class ConvergenceWarning(UserWarning):
    """The Markov chains have not converged, or are too short for reliable estimates."""


class ModelWarning(UserWarning):
    """A regression was fitted, but its model may be misspecified for the data."""


class ReadingWarning(UserWarning):
    """Data was read, but possibly not as intended, for example because labels differ only in letter case."""


class UnknownItemsWarning(UserWarning):
    """Baskets contain items that do not occur in the data from which the rules were mined."""
