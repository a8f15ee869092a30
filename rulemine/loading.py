"""Deserializes the files that the `save` methods write."""

from typing import Any
from zipfile import BadZipFile

from rulemine._serialization import store
from rulemine._utils.messages import prefix_errors
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import FilePath
from rulemine.errors import InputError
lazy from rulemine.bma._importing.imported_models import restore_imported_models
lazy from rulemine.bma._posterior.posterior import restore_posterior
lazy from rulemine.recommendation._recommender import restore_recommender
lazy from rulemine.results._itemsets import restore_results
lazy from rulemine.sequences._patterns import restore_sequences
lazy from rulemine.transactions._transactions import restore_transactions


def _restore_object(saved: store.SavedObject) -> object:
    match saved.kind:
        case "transactions":
            return restore_transactions(saved)
        case "itemsets" | "rules":
            return restore_results(saved)
        case "sequences" | "sequential patterns" | "sequential rules":
            return restore_sequences(saved)
        case "recommender":
            return restore_recommender(saved)
        case "posterior" | "models":
            return restore_posterior(saved)
        case "imported models":
            return restore_imported_models(saved)
    raise InputError(f"The file contains an object of the unknown kind {saved.kind!r}.")


@use_execution_context
def load(path: FilePath) -> Any:
    """Load the object in `path`, which a `save` method of this release or an earlier one wrote.

    Parameters
    ----------
    path : str or path
        A Parquet file.

    Returns
    -------
    Transactions, Sequences, Results, Recommender or Posterior
        The saved object. Its type depends on the file.

    Examples
    --------
    >>> rm.mine_rules(baskets, min_count=2).save("rules.parquet")
    >>> len(load("rules.parquet"))
    2
    """
    with prefix_errors(str(path)):
        try:
            return _restore_object(store.read_object(path))
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, BadZipFile) as error:
            raise InputError(f"The file is damaged ({error!r}).") from error
