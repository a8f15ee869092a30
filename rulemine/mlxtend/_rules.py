"""`association_rules`, with mlxtend's signature and result table."""

import numpy as np
import pandas as pd

import rulemine as rm
from rulemine._utils import checks
from rulemine._utils.types import FloatArray
from rulemine.errors import InputError, MissingCountError
from rulemine.mlxtend._missing_values import IncompleteMatrix

METRICS = [
    "antecedent support",
    "consequent support",
    "support",
    "confidence",
    "lift",
    "representativity",
    "leverage",
    "conviction",
    "zhangs_metric",
    "jaccard",
    "certainty",
    "kulczynski",
]
_UNDEFINED_FILL_VALUES = {"conviction": np.inf, "zhangs_metric": 0.0, "certainty": 0.0}
_RELATIVE_TOLERANCE = 1e-12  # for supports that are not fractions of a common row count


def association_rules(
    df: pd.DataFrame,
    num_itemsets: int | None = 1,
    df_orig: pd.DataFrame | None = None,
    null_values: bool = False,
    metric: str = "confidence",
    min_threshold: float = 0.8,
    support_only: bool = False,
    return_metrics: list[str] = METRICS,
) -> pd.DataFrame:
    """Generate association rules from frequent itemsets, with consequents of any size.

    Parameters
    ----------
    df : DataFrame
        The frequent itemsets, in the columns `support` and `itemsets`, as returned by `apriori` or `fpgrowth`.
    num_itemsets : int, optional
        The number of rows in the original data. Required only if `null_values` is True.
    df_orig : DataFrame, optional
        The original one-hot data. Required only if `null_values` is True.
    null_values : bool
        Whether NaN in the data marks a missing value.
    metric : str
        The measure that `min_threshold` applies to.
    min_threshold : float
        The minimum value of `metric`.
    support_only : bool
        Whether to filter by support and set the other measures to NaN. Use it if `df` lacks subsets of its itemsets.
    return_metrics : list of str
        The measures to return.

    Returns
    -------
    DataFrame
        The columns `antecedents` and `consequents`, and the measures.

    Examples
    --------
    >>> itemsets = pd.DataFrame({"support": [1, 0.5, 0.5], "itemsets": [{"tea"}, {"jam"}, {"tea", "jam"}]})
    >>> association_rules(itemsets)["antecedents"].tolist()
    [frozenset({'jam'})]
    """
    if null_values and (df_orig is None or num_itemsets == 1):
        raise TypeError("null_values=True requires df_orig and num_itemsets.")
    if not len(df):
        raise InputError("df is empty: it contains no frequent itemsets.", "Lower min_support.", option="df")
    if not {"support", "itemsets"} <= set(df.columns):
        raise InputError("df must have the columns 'support' and 'itemsets'.", option="df")
    threshold = min_threshold - _RELATIVE_TOLERANCE * abs(min_threshold)
    itemsets = rm.Itemsets.from_pandas(df[["itemsets", "support"]])
    metric_names = list(dict.fromkeys([*return_metrics, "support"] if support_only else return_metrics))
    if support_only:
        table = _generate_support_only_rules(itemsets[itemsets["support"] >= threshold], metric_names)
    else:
        checks.check_choice("metric", metric, METRICS)
        for name in set(metric_names) - set(METRICS):
            raise KeyError(name)
        if null_values:
            table = _generate_rules_with_nulls(itemsets, df_orig, metric, threshold)
        else:
            table = _generate_rules(itemsets, metric, threshold, metric_names)
    if table.empty:  # mlxtend's columns then have the dtype object
        return pd.DataFrame(columns=["antecedents", "consequents", *metric_names])
    columns = {"antecedents": table["antecedent"], "consequents": table["consequent"]}
    for name in metric_names:
        values = table[name].to_numpy()
        columns[name] = values if support_only else _fill_undefined_values(name, values)
    return pd.DataFrame(columns, copy=False)


def _fill_undefined_values(metric: str, values: FloatArray) -> FloatArray:
    """Replace NaN in `values` by the value that mlxtend reports where `metric` is undefined."""
    if metric not in _UNDEFINED_FILL_VALUES:
        return values
    return np.where(np.isnan(values), _UNDEFINED_FILL_VALUES[metric], values)


def _generate_rules(itemsets: rm.Itemsets, metric: str, threshold: float, metric_names: list[str]) -> pd.DataFrame:
    try:
        rules = itemsets.rules(min(max(threshold, 0), 1) if metric == "confidence" else 0, max_consequent=None)
    except MissingCountError as error:
        raise KeyError(f"{error.itemset} is not among the itemsets in df. Try support_only=True.") from None
    return rules[_fill_undefined_values(metric, rules[metric]) >= threshold].to_pandas(metric_names, sets=frozenset)


def _enumerate_splits(itemsets: rm.Itemsets) -> pd.DataFrame:
    """Return every split of `itemsets` into antecedent and consequent, including sides whose support is unknown.

    Rescoring on a single basket that contains all items assigns a count to every subset.
    """
    rules = itemsets.rescore(rm.Transactions.from_baskets([itemsets.items])).rules(max_consequent=None)
    table = rules.to_pandas(sets=frozenset)[["antecedent", "consequent"]]
    return table.assign(itemset=list(map(frozenset.union, table["antecedent"], table["consequent"], strict=True)))


def _generate_support_only_rules(itemsets: rm.Itemsets, metric_names: list[str]) -> pd.DataFrame:
    supports = dict(zip(map(frozenset, itemsets["itemset"]), itemsets["support"], strict=True))
    table = _enumerate_splits(itemsets).assign(**dict.fromkeys(metric_names, np.nan))
    return table.assign(support=np.array([supports[itemset] for itemset in table["itemset"]], float))


def _generate_rules_with_nulls(
    itemsets: rm.Itemsets, frame: pd.DataFrame, metric: str, threshold: float
) -> pd.DataFrame:
    items = itemsets.items
    matrix = IncompleteMatrix(frame[items] if set(items) <= set(frame.columns) else frame.iloc[:, items], items)
    table = _enumerate_splits(itemsets)
    antecedents, consequents, unions = table["antecedent"], table["consequent"], table["itemset"]
    observed_counts = matrix.count_rows(None, unions)
    joint_counts = matrix.count_rows(unions, unions)
    with np.errstate(all="ignore"):
        antecedent_supports = matrix.count_rows(antecedents, antecedents) / matrix.count_rows(None, antecedents)
        consequent_supports = matrix.count_rows(consequents, consequents) / matrix.count_rows(None, consequents)
        confidences = joint_counts / matrix.count_rows(antecedents, consequents)
        reverse_confidences = joint_counts / matrix.count_rows(consequents, antecedents)
        marginals = (antecedent_supports, consequent_supports)
        support_contingency = rm.Contingency.from_shares(joint_counts / observed_counts, *marginals)
        confidence_contingency = rm.Contingency.from_shares(confidences * antecedent_supports, *marginals)
    for name in METRICS:
        contingency = confidence_contingency if name in ("lift", "conviction", "certainty") else support_contingency
        table[name] = rm.measures.get(name)(contingency)
    table = table.assign(
        confidence=confidences,
        kulczynski=(confidences + reverse_confidences) / 2,
        representativity=observed_counts / len(frame),
    )
    return table[_fill_undefined_values(metric, table[metric].to_numpy()) >= threshold].reset_index(drop=True)
