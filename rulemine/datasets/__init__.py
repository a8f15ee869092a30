"""The example datasets that are bundled with rulemine."""

from importlib.resources import files

import pandas as pd

__all__ = ["fls", "invoice_totals", "retail"]


def fls() -> pd.DataFrame:
    """Load the growth data of Fernández, Ley and Steel (2001).

    The data was exported from the R package BMS 0.3.5; see LICENSE.md in this directory.

    Returns
    -------
    DataFrame
        `y` and 41 covariates for 72 countries, indexed by country code.

    Examples
    --------
    >>> fls().shape
    (72, 42)
    """
    with files(__name__).joinpath("fls.csv").open(encoding="utf-8") as stream:
        return pd.read_csv(stream, index_col="country", keep_default_na=False)


def retail() -> pd.DataFrame:
    """Load a year of invoices to France and Germany, from the Online Retail data of Chen, Sain and Guo (2012).

    The invoice lines are from the UCI repository, including returns and postage; see LICENSE.md in this directory.

    Returns
    -------
    DataFrame
        One row per invoice line: `InvoiceNo`, `StockCode`, `Description`, `Quantity`, `InvoiceDate`, `UnitPrice` in
        pounds, `CustomerID` and `Country`.

    Examples
    --------
    >>> retail().shape
    (18052, 8)
    """
    with files(__name__).joinpath("retail.csv.gz").open("rb") as stream:
        dtypes = {"InvoiceNo": str, "StockCode": str, "CustomerID": "Int64"}
        lines = pd.read_csv(stream, compression="gzip", dtype=dtypes, parse_dates=["InvoiceDate"])
    return lines.assign(Description=lines["Description"].str.strip())


def invoice_totals() -> pd.DataFrame:
    """Load the total and the country of every invoice in Online Retail, without returns.

    Returns
    -------
    DataFrame
        One row per invoice: `value` in pounds, and `Country`.

    Examples
    --------
    >>> invoice_totals().shape
    (20728, 2)
    """
    with files(__name__).joinpath("invoice_totals.csv.gz").open("rb") as stream:
        return pd.read_csv(stream, compression="gzip")
