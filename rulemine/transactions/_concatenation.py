"""Defines `concat_transactions`."""

from collections.abc import Iterable

from rulemine._core.concatenation import concat_databases
from rulemine.errors import InputError
from rulemine.transactions._transactions import Transactions


def concat_transactions(parts: Iterable[Transactions]) -> Transactions:
    """Concatenate the rows of `parts`, and unite their items.

    Items are matched by key between parts that were read with `item_label`, and take the earliest label that they have.
    Parts whose bins, label types, item keys, weight types, prices or negated items are incompatible raise `InputError`.

    Parameters
    ----------
    parts : iterable of Transactions
        The transactions, in order.

    Returns
    -------
    Transactions
        All rows, with their ids, weights, values and attributes. Rows with equal ids remain separate, and rows are
        renumbered if no part has keys. An attribute that a part lacks is missing in its rows.

    Examples
    --------
    >>> old, new = rm.Transactions.from_baskets([["tea"]]), rm.Transactions.from_baskets([["jam", "tea"]])
    >>> list(concat_transactions([old, new]))
    [('tea',), ('jam', 'tea')]
    """
    is_collection = isinstance(parts, Iterable) and not isinstance(parts, Transactions | str)
    databases = []
    for part in parts if is_collection else ():
        if not isinstance(part, Transactions):
            raise InputError(f"parts must contain Transactions, not {type(part).__name__}.", option="parts")
        databases.append(part._database)
    if not databases:
        raise InputError("parts must be a non-empty list of Transactions, such as [old, new].", option="parts")
    return Transactions(concat_databases(databases))
