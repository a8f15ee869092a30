"""The itemset mining functions, with mlxtend's signatures and result tables."""

import pandas as pd

import rulemine as rm
from rulemine._utils.types import FrameLike, Label
from rulemine.errors import CellError, InputError
from rulemine.mlxtend._missing_values import IncompleteMatrix
from rulemine.mlxtend._rules import association_rules

__all__ = ["apriori", "association_rules", "fpgrowth", "fpmax", "hmine"]


def _mine_itemsets(
    df: FrameLike, min_support: float, null_values: bool, use_colnames: bool, max_len: int | None, algorithm: str
) -> pd.DataFrame:
    """Return the itemsets of `df` that satisfy `min_support` and `max_len`, in mlxtend's format.

    `algorithm` determines only their kind and order. `null_values` and `use_colnames` are as in `apriori`.
    """
    if not 0 < min_support <= 1:
        raise InputError(
            f"min_support={min_support} is out of range.", "It must be above 0 and at most 1.", option="min_support"
        )
    if not hasattr(df, "columns"):
        raise InputError(f"df must be a DataFrame, not {type(df).__name__}.", option="df")
    column_names = list(getattr(df, "column_names", df.columns))
    kind = "maximal" if algorithm == "fpmax" else "frequent"
    should_label_by_name = use_colnames and len(set(column_names)) == len(column_names)
    try:
        if null_values:
            table = IncompleteMatrix(df, range(len(column_names))).mine_itemsets(min_support, max_len or None, kind)
        else:
            transactions = _convert_to_transactions(df, column_names, should_label_by_name=should_label_by_name)
            results = rm.mine_itemsets(transactions, min_support, kind=kind, max_len=max_len or None)
            if algorithm == "apriori":
                results = results.sort(["length", "itemset"])
            table = results.to_pandas(sets=frozenset)
    except CellError as error:  # the original remedy names options that these functions lack
        remedy = "The allowed values are True, False, 0, 1, and NaN with null_values=True."
        raise InputError(error.cause, remedy, option="df") from None
    itemsets = table["itemset"]
    if use_colnames and (null_values or not should_label_by_name):
        itemsets = pd.Series(
            [frozenset(column_names[index] for index in indices) for indices in itemsets], dtype=object
        )
    return pd.DataFrame({"support": table["support"], "itemsets": itemsets}, copy=False)


def _convert_to_transactions(
    df: FrameLike, column_names: list[Label], *, should_label_by_name: bool
) -> rm.Transactions:
    try:
        return rm.Transactions.from_matrix(df, column_names if should_label_by_name else range(len(column_names)))
    except CellError:
        if not should_label_by_name and len(set(column_names)) == len(column_names):
            rm.Transactions.from_matrix(df, df.columns)  # raises the same error, with the column's name
        raise


def apriori(
    df: FrameLike,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
    low_memory: bool = False,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Mine the frequent itemsets of a one-hot DataFrame, shortest first.

    Parameters
    ----------
    df : DataFrame
        One column per item, containing True and False or 1 and 0.
    min_support : float
        The minimum fraction of rows that contain an itemset.
    use_colnames : bool
        Whether itemsets contain column names rather than column indices.
    max_len : int, optional
        The maximum number of items in an itemset.
    verbose, low_memory, n_jobs : int or bool
        Ignored.

    Returns
    -------
    DataFrame
        The columns `support` and `itemsets`.

    Examples
    --------
    >>> apriori(pd.DataFrame({"tea": [1, 1], "jam": [1, 0]}), 1, use_colnames=True)["itemsets"].tolist()
    [frozenset({'tea'})]
    """
    return _mine_itemsets(df, min_support, False, use_colnames, max_len, "apriori")


def fpgrowth(
    df: FrameLike,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Mine the frequent itemsets of a one-hot DataFrame.

    Parameters
    ----------
    df : DataFrame
        One column per item, containing True and False or 1 and 0.
    min_support : float
        The minimum fraction of rows that contain an itemset.
    null_values : bool
        Whether NaN marks a missing value.
    use_colnames : bool
        Whether itemsets contain column names rather than column indices.
    max_len : int, optional
        The maximum number of items in an itemset.
    verbose : int
        Ignored.

    Returns
    -------
    DataFrame
        The columns `support` and `itemsets`.

    Examples
    --------
    >>> len(fpgrowth(pd.DataFrame({"tea": [1, 1], "jam": [1, 0]}), 0.5))
    3
    """
    return _mine_itemsets(df, min_support, null_values, use_colnames, max_len, "fpgrowth")


def fpmax(
    df: FrameLike,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Mine the maximal frequent itemsets of a one-hot DataFrame.

    Parameters
    ----------
    df : DataFrame
        One column per item, containing True and False or 1 and 0.
    min_support : float
        The minimum fraction of rows that contain an itemset.
    null_values : bool
        Whether NaN marks a missing value.
    use_colnames : bool
        Whether itemsets contain column names rather than column indices.
    max_len : int, optional
        The maximum number of items in an itemset.
    verbose : int
        Ignored.

    Returns
    -------
    DataFrame
        The columns `support` and `itemsets`.

    Examples
    --------
    >>> len(fpmax(pd.DataFrame({"tea": [1, 1], "jam": [1, 0]}), 0.5))
    1
    """
    return _mine_itemsets(df, min_support, null_values, use_colnames, max_len, "fpmax")


def hmine(
    df: FrameLike,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Mine the frequent itemsets of a one-hot DataFrame.

    Parameters
    ----------
    df : DataFrame
        One column per item, containing True and False or 1 and 0.
    min_support : float
        The minimum fraction of rows that contain an itemset.
    use_colnames : bool
        Whether itemsets contain column names rather than column indices.
    max_len : int, optional
        The maximum number of items in an itemset.
    verbose : int
        Ignored.

    Returns
    -------
    DataFrame
        The columns `support` and `itemsets`.

    Examples
    --------
    >>> len(hmine(pd.DataFrame({"tea": [1, 1], "jam": [1, 0]}), 0.5))
    3
    """
    return _mine_itemsets(df, min_support, False, use_colnames, max_len, "hmine")
