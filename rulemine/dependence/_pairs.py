"""Classification of item pairs as complements or substitutes, and rank correlations between measures."""

from collections.abc import Iterable, Sequence
from math import comb

import numpy as np
import pandas as pd

from rulemine._engine.association import apply_weight_type
from rulemine._engine.design import AUTO, VariableSelection, extract_frame_columns, is_automatic
from rulemine._utils.display import annotate_table, pluralize
from rulemine._utils.messages import format_option_name
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, Int64Array, IntArray, Label
from rulemine.dependence._cells import find_nearest_to_zero, stack_cells
from rulemine.dependence._counts import CooccurrenceCounter
from rulemine.dependence._inference import build_inference_notes, describe_source, get_inference
from rulemine.dependence._intervals import CountedPairs
from rulemine.dependence._relations import classify_relations
from rulemine.errors import InputError
from rulemine.measures import TABLE_1, MeasureLike, get
from rulemine.measures._measure import compute_critical_value
from rulemine.measures._registry import normalize_measure_list
from rulemine.results import Rules

_MAX_PAIRS = 5_000_000


def _find_pairs_in_support_range(
    counter: CooccurrenceCounter, items: Iterable[Label] | None = None
) -> tuple[IntArray, Int64Array]:
    """Return the pairs of `items` in the support range of `counter`, as a matrix of item ids, and their counts."""
    if items is None:
        [(pairs, pair_counts)] = counter.find_frequent_itemsets(2, _MAX_PAIRS)
    else:
        ids = counter.select_item_ids(items)
        if comb(len(ids), 2) > _MAX_PAIRS:
            cause = f"The {len(ids):,} {format_option_name('items')} form more than {_MAX_PAIRS:,} pairs."
            raise InputError(cause, "Select fewer.", option="items")
        indices = np.triu_indices(len(ids), 1)
        pairs, pair_counts = ids[np.column_stack(indices)], counter.backend.count_pairs(ids)[indices]
    is_selected = counter.is_in_support_range(pair_counts)
    return pairs[is_selected], pair_counts[is_selected]


@use_execution_context
def jointness_pairs(
    data: DataLike,
    measure: MeasureLike = "yule_q",
    *,
    items: Iterable[Label] | None = None,
    level: float = 0.95,
    min_support: float | None = None,
    max_support: float | None = None,
    stratify_by: VariableSelection = AUTO,
    cluster_by: VariableSelection = None,
    weight_type: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Classify each pair of items as complements, substitutes, unrelated or undecided.

    For a `Posterior`, the class is computed from `adjusted()`, whose log odds ratio is the column `size_adjusted`.
    Its value of `measure` is in a column such as `adjusted_yule_q`, with the Monte Carlo error `adjusted_mcse`.
    `size_adjusted_mcse`, `size_adjusted_low` and `size_adjusted_high` are the error and the simultaneous interval of
    that ratio, and `reason` explains the class. `attrs["rule"]` states every condition of the classification, and
    `attrs["is_noise"]` is True if the test that no regressor explains y, with `attrs["null_p_value"]`, does not reject.

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The rows to analyze.
    measure : str, Measure or callable
        Any measure of the 2×2 table.
    items : iterable, optional
        The items whose pairs are classified. The default is all.
    level : float
        The confidence level of the intervals.
    min_support, max_support : float, optional
        The minimum and the maximum fraction of the rows that contain a pair.
    stratify_by : str, list, Series, array or False
        The strata within which a relation must also hold, as for `discover`. Basket sizes apply only to complements.
    cluster_by : str, Series or array, optional
        The clusters of dependent rows, as for `discover`.
    weight_type : str, optional
        "frequency" or "sampling", as for `discover`.
    threads : int, optional
        The number of threads. The default is the number of cores.
    progress : bool, optional
        Whether to show a progress bar. By default, long operations show one in a terminal or notebook.

    Returns
    -------
    DataFrame
        One row per pair, by descending absolute `evidence`. `evidence` is the value nearest to 0 in the log odds
        ratio's interval, which is simultaneous over all pairs. It determines the `relation`: complements or substitutes
        from ±1, and strong ones from ±2. Any other pair is "unrelated" if the interval is between −1 and 1, and
        otherwise "undecided". With strata or clusters, a relation must hold for the plain and the adjusted odds ratio.
        `low` and `high` are the endpoints of the interval of `measure`. For sampled models, an estimate is NaN if no
        draw is in one of the pair's four cells.

    Examples
    --------
    >>> jointness_pairs(baskets * 50).loc[0, ["a", "b", "relation"]].tolist()
    ['bread', 'tea', 'strong substitutes']
    """
    compute_critical_value(level)  # validates `level` before the counting starts
    measure = get(measure)
    inference = get_inference(data)
    if inference:
        _check_no_design(stratify_by, cluster_by, weight_type)
        counter = CooccurrenceCounter(inference.plain_models, min_support, max_support)
    else:
        data, stratify_by, cluster_by = extract_frame_columns(data, stratify_by, cluster_by)
        counter = CooccurrenceCounter(data, min_support, max_support)
        counter.backend = apply_weight_type(counter.backend, weight_type)
    pairs, pair_counts = _find_pairs_in_support_range(counter, items)
    a, b = pairs.T.astype(np.int64)
    tables = counter.build_contingency(a, b, pair_counts)
    if inference:
        estimates = inference.infer_pairs(a, b, measure, level)
        adjusted_columns = f"relation, evidence, size_adjusted, adjusted_{measure.name} and adjusted_mcse"
        notes = counter.build_notes(include_posterior=False) + estimates.notes
        notes += build_inference_notes(inference, level, adjusted_columns)
    else:
        estimates = CountedPairs(counter, pairs, pair_counts, level).infer(measure, stratify_by, cluster_by)
        notes = estimates.notes
    evidence = find_nearest_to_zero(estimates.low, estimates.high)
    labels = counter.labels.objects
    columns = {"a": labels[a], "b": labels[b], "relation": classify_relations(estimates.low, estimates.high)}
    columns |= {"evidence": evidence, measure.name: measure(tables)} | estimates.columns
    columns.setdefault("log_odds_ratio", get("log_odds_ratio")(tables))
    columns["support"] = tables.a
    columns["smallest_cell"] = stack_cells(tables).min(axis=0)
    if estimates.reasons is not None:
        columns["reason"] = estimates.reasons
    # Among pairs with equal evidence, those with an empty cell are sorted last.
    order = np.lexsort((b, a, -np.nan_to_num(np.abs(columns["log_odds_ratio"]), nan=-1, posinf=-1), -np.abs(evidence)))
    frame = pd.DataFrame({name: column[order] for name, column in columns.items()})
    frame.attrs = {"measure": measure.name, "notes": notes} | (inference.describe_tests(level) if inference else {})
    return annotate_table(frame, *describe_source(data, counter.marginals.scale), f"Intervals are at {100 * level:g}%")


def _check_no_design(stratify_by: VariableSelection, cluster_by: VariableSelection, weight_type: str | None) -> None:
    is_set = {
        "stratify_by": not (stratify_by is False or is_automatic(stratify_by)),
        "cluster_by": cluster_by is not None,
        "weight_type": weight_type is not None,
    }
    for option in filter(is_set.get, is_set):
        cause = f"{format_option_name(option)} describes rows of data, and does not apply to a posterior's models."
        raise InputError(cause, "Omit it.", option=option)


@use_execution_context
def measure_agreement(
    data: DataLike,
    measures: Sequence[MeasureLike] = TABLE_1,
    *,
    min_support: float | None = None,
    max_support: float | None = None,
) -> pd.DataFrame:
    """Compute Spearman's rank correlation between each pair of measures.

    Each correlation uses the rules on which both measures are defined. Values of ±inf are ranked highest and lowest.

    Parameters
    ----------
    data : Rules or DataLike
        The rules to rank. For any other input, all two-item rules of `data` are ranked.
    measures : list
        The measures to compare. The default is `measures.TABLE_1`.
    min_support, max_support : float, optional
        The minimum and the maximum fraction of the rows that contain all items of a rule.

    Returns
    -------
    DataFrame
        A measure × measure matrix of correlations. `attrs["rules"]` is the number of rules.

    Examples
    --------
    >>> measure_agreement(baskets, ["lift", "phi"]).shape
    (2, 2)
    """
    resolved_measures = [get(measure) for measure in normalize_measure_list(measures)]
    if isinstance(data, Rules):
        support = data["support"]
        rules = data[(support >= (min_support or 0)) & (support <= (1 if max_support is None else max_support))]
        values = pd.DataFrame({measure.name: rules[measure] for measure in resolved_measures})
    else:
        counter = CooccurrenceCounter(data, min_support, max_support)
        pairs, pair_counts = _find_pairs_in_support_range(counter)
        tables = counter.build_contingency(pairs.ravel(), pairs[:, ::-1].ravel(), pair_counts.repeat(2))
        values = pd.DataFrame({measure.name: measure(tables)[tables.with_a > 0] for measure in resolved_measures})
    # pandas would drop infinite values, and would break ties between values that differ only by rounding error.
    mantissa, exponent = np.frexp(values.clip(-1e300, 1e300).to_numpy())
    rounded_values = pd.DataFrame(np.ldexp(mantissa.round(13), exponent), columns=values.columns)
    agreement = rounded_values.corr(method="spearman")
    agreement.attrs = {"rules": len(values)}
    description = f"Spearman's rank correlations over {pluralize(len(values), 'rules')}"
    scale = data._marginals.scale if isinstance(data, Rules) else counter.marginals.scale
    return annotate_table(agreement, description, *describe_source(data, scale), layout="measures")
