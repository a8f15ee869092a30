"""The `discover` function: input conversion, selection of antecedent and consequent items, and result construction."""

import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, overload

import numpy as np

from rulemine._core.constraints import check_upper_limit, compute_min_count
from rulemine._core.database import Database
from rulemine._core.frames import Frame, is_frame
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.table_items import CONDITIONS, is_condition
from rulemine._engine.association import apply_weight_type, resolve_design, select_design
from rulemine._engine.backend import InMemoryBackend, MiningBackend, create_backend
from rulemine._engine.design import AUTO, Design, VariableSelection, extract_frame_columns, find_variable_items
from rulemine._engine.row_groups import RowGroup, split_into_groups
from rulemine._engine.target_rows import compute_item_columns, find_rows_with_target, find_target_column
from rulemine._ingest.attribute_items import add_cut_items
from rulemine._utils import checks
from rulemine._utils.cuts import find_cuts, parse_cut
from rulemine._utils.messages import format_option, format_option_name, suggest_names
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.types import BoolArray, DataLike, IntArray, Label
from rulemine.discovery._confounders import Confounders
from rulemine.discovery._kernels import ABSENT
from rulemine.discovery._ranking import find_top_rules
from rulemine.discovery._spec import Candidates, RuleSearchSpec, has_optimistic_estimate
from rulemine.errors import InputError, ReadingWarning
from rulemine.measures import Measure, MeasureLike, get
from rulemine.mining._groups import check_rows_in_memory, map_groups
from rulemine.results import Rules
from rulemine.results._adjustment import Adjustment
from rulemine.results._itemset_table import build_rule_table
from rulemine.results._significance import MAX_HYPOTHESES, compute_log_antecedent_count
from rulemine.transactions import Transactions, as_transactions

_ALLOWED_KINDS = {"positive": (True, False), "negative": (False, True), "both": (True, True)}  # present, absent
_NO_RULES_NOTE = (
    "No rule is sound: in this data, no items go together more than chance explains among so many candidates."
)


type Target = Label | Iterable[Label]


class _SearchSpace(NamedTuple):
    """The backend to search, the masks of allowed consequent and antecedent items, and each item's table column."""

    backend: MiningBackend
    is_target: BoolArray
    is_antecedent: BoolArray
    item_columns: IntArray
    selected_rows: IntArray | None = None  # if rows with a missing target were dropped, the indices of the others


def _load_frame(data: DataLike, target: Target) -> DataLike:
    """Return `data` as a frame that can be read repeatedly if it is a table with `target`, and otherwise unchanged."""
    if target is None or is_partitioned(data):
        return data
    is_column_dict = isinstance(data, dict) and (
        any(name in data for name in checks.ensure_list(target))
        or find_cuts(checks.ensure_list(target), list(data), ())
    )
    return Frame(data).data if is_column_dict or is_frame(data) else data


def _convert_to_transactions(data: DataLike, target: Target) -> Transactions:
    """Convert `data` to `Transactions`.

    If `target` is set, a frame is read with the table layout unless it contains only 0 and 1, or lists.
    """
    data = _load_frame(data, target)
    if target is None or not is_frame(data):
        return as_transactions(data)
    frame = Frame(data)
    if cuts := find_cuts(checks.ensure_list(target), frame.names, frame.names):
        cut_columns = list(dict.fromkeys(cut.column for cut in cuts.values()))
        return Transactions.from_table(frame.data, bins=CONDITIONS, attributes=cut_columns)
    has_target_column = any(name in frame.names for name in checks.ensure_list(target))
    if all(frame.numeric_mask) or not has_target_column:
        try:
            return as_transactions(frame.data)
        except InputError:
            pass  # the frame contains measurements, or `target` names one value of a column
    return Transactions.from_table(frame.data, bins=CONDITIONS)


def _make_unknown_item_error(name: Label, database: Database, option: str) -> InputError:
    option_name = format_option_name(option)
    if database.description is not None and name in (*database.description.keys, *database.description.left_out):
        return InputError(f"{option_name}: the column {name!r} was excluded, or contains ids.", option=option)
    labels = database.labels.values
    if option == "target" and (cut := parse_cut(name)):
        return InputError(
            f"{option_name}: there is no item {name!r}, and no numeric attribute {cut.column!r} in memory to cut.",
            f"Pass a table with that column, or read the column with {format_option('attributes', [cut.column])}.",
            option=option,
        )
    valid_names = [*database.bins, *(re.split("[<=>]", str(label))[0] for label in labels), *labels]
    remedy = suggest_names(name, valid_names) or "Pass the name of a column, or item labels."
    return InputError(f"{option_name}: there is no item or column {name!r}.", remedy, option=option)


def _build_item_mask(backend: MiningBackend, selection: Target, option: str) -> BoolArray:
    """Return a mask of the items of `backend` that `selection`, the value of `option`, names by label or by column.

    None selects all items.
    """
    labels = backend.marginals.labels
    if selection is None:
        return np.ones(len(labels), bool)
    is_in_memory = isinstance(backend, InMemoryBackend)
    database = backend.get_transactions()._database if is_in_memory else replace(Database.create_empty(), labels=labels)
    is_label = isinstance(selection, tuple) and selection in labels.id_by_label
    if not (names := checks.ensure_list([selection] if is_label else selection)):
        raise InputError(f"{format_option_name(option)} is empty.", "Omit it to allow all items.", option=option)
    is_selected = np.zeros(len(labels), bool)
    for name in names:
        if not (ids := find_variable_items(database, name)):
            raise _make_unknown_item_error(name, database, option)
        is_selected[ids] = True
    return is_selected


def _build_search_space(backend: MiningBackend, target: Target) -> _SearchSpace:
    """Return the search space of `backend`. If `target` lies in one table column, exclude it from the antecedents."""
    is_target = _build_item_mask(backend, target, "target")
    all_items = np.ones(len(is_target), bool)
    if not isinstance(backend, InMemoryBackend):  # a scan has no table columns
        return _SearchSpace(backend, is_target, all_items, np.full(len(is_target), -1))
    transactions = backend.get_transactions()
    item_columns = compute_item_columns(transactions._database)
    if target is None:
        return _SearchSpace(backend, all_items, all_items, item_columns)
    is_in_target_column = find_target_column(item_columns, is_target)
    rows = find_rows_with_target(transactions, is_target, is_in_target_column)
    backend = backend if rows is None else InMemoryBackend(transactions[rows])
    return _SearchSpace(backend, is_target, ~is_in_target_column, item_columns, rows)


def _create_target_backend(data: DataLike, target: Target) -> tuple[MiningBackend, Target]:
    """Return the backend of `data`, and `target` with each cut replaced by the label of its item."""
    if is_partitioned(data):
        return create_backend(data), target
    transactions = _convert_to_transactions(data, target)
    database, labels = add_cut_items(transactions._database, checks.ensure_list(target), "target")
    if database is transactions._database:
        return InMemoryBackend(transactions), target
    return InMemoryBackend(Transactions(database)), labels


def _build_group_search_space(
    backend: InMemoryBackend, item_target: Target, data: DataLike, target: Target, group: RowGroup
) -> _SearchSpace:
    """Return the search space of `backend`, which has the rows of `data` in `group`.

    If `data` is a table, the group gets the conditions of its own rows, unless those alone lack the `target`.
    """
    if is_frame(data) and any(map(is_condition, backend.marginals.bins.values())):
        with suppress(InputError):
            return _build_search_space(*_create_target_backend(Frame(data).take_rows(group.row_indices).data, target))
    return _build_search_space(backend, item_target)


@overload
def discover(data: DataLike, *arguments: Any, group_by: Iterable[Any], **options: Any) -> dict[Any, Rules]: ...


@overload
def discover(data: DataLike, *arguments: Any, **options: Any) -> Rules: ...


@use_execution_context  # type: ignore[misc]
def discover(
    data: DataLike,
    k: int = 20,
    by: MeasureLike = "mutual_information",
    target: Label | Iterable[Label] = None,
    max_len: int | None = 4,
    direction: str = "positive",
    alpha: float = 0.05,
    max_overlap: float = 0.5,
    *,
    antecedents: Label | Iterable[Label] = None,
    group_by: VariableSelection = None,
    stratify_by: VariableSelection = AUTO,
    cluster_by: VariableSelection = None,
    weight_type: str | None = None,
    min_support: float | None = None,
    min_count: float | None = None,
    min_confidence: float = 0.0,
    max_steps: float | None = 1e12,
    threads: int | None = None,
    progress: bool | None = None,
) -> Rules | dict[Any, Rules]:
    """Find the top `k` rules that are statistically significant, productive and filtered by overlap.

    A rule is productive if every antecedent item raises its confidence. By default, a rule must also hold among
    baskets of the same size. The search needs no support threshold, and its result is exact.

    Parameters
    ----------
    data : Transactions, matrix, baskets, frame, Posterior or scan
        The rows to search. With a `target`, a frame may contain categories and numbers, which become conditions such
        as "tenure<=6".
    k : int
        The maximum number of rules.
    by : str, Measure or callable
        The measure that ranks the rules. Mutual information, leverage, chi-squared, phi, Gini, the J-measure and
        Fisher's test need no threshold; any other measure needs `min_support` or `min_count`.
    target : label or iterable, optional
        The only items that may be consequents, the table column whose values may be, or a cut of a numeric column or
        attribute, such as "value>2000". Rows with a missing value in that column are excluded.
    max_len : int or None
        The maximum number of items in the antecedent and the consequent together.
    direction : str
        "positive"; "negative" for rules such as tea → !coffee, whose consequent is an absent item; or "both".
    alpha : float
        The family-wise error rate: the probability that data with independent items yields any rule.
    max_overlap : float
        A rule is dropped if the Jaccard index of its rows and a higher-ranked rule's rows exceeds `max_overlap`.
        With a `target`, it is also dropped if it adds no row and no confidence to them. A value of 1 disables both.
    antecedents : label or iterable, optional
        The only items that may be in an antecedent, or the table columns whose conditions may be.
    group_by : str, list, Series or array, optional
        Search each group of rows separately: names of attributes or columns, or one value per row. Rows without a
        value are omitted. All other options, including `alpha`, apply within each group.
    stratify_by : str, list, Series, array or False
        The strata within which a rule must also hold: names of attributes or columns, or one value per row. They are
        crossed with those of "auto": basket sizes, unless there is a `target`, a table or only few items. "size" always
        stratifies by size. False disables all strata, and a target's check for Simpson's paradox.
    cluster_by : str, Series or array, optional
        The cluster of each row, such as its customer. The tests allow for dependence within a cluster. A row without
        a value is its own cluster.
    weight_type : str, optional
        "frequency" if a weight counts identical observations, or "sampling" if each row is one observation. It is
        required if the weights are integers and none is 1.
    min_support : float, optional
        The minimum fraction of rows that contain both the antecedent and the consequent.
    min_count : float, optional
        The minimum number of rows that contain both the antecedent and the consequent, instead of `min_support`.
    min_confidence : float
        The minimum confidence.
    max_steps : float or None
        The maximum estimated work. A search that exceeds it raises `TooManyResultsError` within seconds. One step is
        about a nanosecond on one core.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    Rules or dict
        The rules, best first by the measure `by`. There are fewer than `k`, or none, if too few are significant and
        productive and pass the overlap filter. With `group_by`, a dict of them by group, in sorted order; several
        variables give tuples as keys.

    Examples
    --------
    >>> [(rule.antecedent, rule.consequent) for rule in discover(two_kinds)]
    [(('butter',), ('bread',)), (('sugar',), ('milk',))]
    """
    k = checks.check_integer("k", k)
    max_overlap = checks.check_fraction("max_overlap", max_overlap)
    min_confidence = checks.check_fraction("min_confidence", min_confidence)
    max_steps = math.inf if max_steps is None else checks.check_positive("max_steps", max_steps)
    allowed_kinds = _ALLOWED_KINDS[checks.check_choice("direction", direction, _ALLOWED_KINDS)]

    def search_rules(search_space: _SearchSpace, design: Design) -> Rules:
        backend, is_target, is_antecedent, item_columns, rows = search_space
        backend = apply_weight_type(backend, weight_type)
        marginals = backend.marginals
        has_confounders = target is not None and stratify_by is not False
        count_threshold = compute_min_count(marginals.scale, min_support, min_count)
        length_limit = check_upper_limit("max_len", max_len, 2)
        spec = RuleSearchSpec(
            marginals=marginals,
            measure=_check_measure(get(by), count_threshold),
            is_consequent=np.outer(allowed_kinds, is_target & (marginals.item_counts > 0)),
            is_antecedent=is_antecedent & _build_item_mask(backend, antecedents, "antecedents"),
            item_columns=item_columns,
            min_count=max(count_threshold or 1, 1),
            min_confidence=min_confidence,
            max_len=max(min(length_limit, int(np.count_nonzero(marginals.item_counts))), 2),
            alpha=checks.check_open_unit_interval("alpha", alpha, 0.05),
            adjustment=Adjustment.from_backend(backend, design if rows is None else design.take(rows)),
            confounders=Confounders(backend, item_columns, is_antecedent) if has_confounders else None,
        )
        if spec.n_items < 2 or not spec.is_consequent.any() or not spec.is_antecedent.any():
            return _build_rules(Candidates.empty(marginals.labels.dtype), backend, spec)
        return _build_rules(find_top_rules(backend, spec, k, max_overlap, max_steps), backend, spec)

    if group_by is not None:
        check_rows_in_memory(data)
    data, stratify_by, cluster_by, group_by = extract_frame_columns(
        _load_frame(data, target), stratify_by, cluster_by, group_by
    )
    backend, item_target = _create_target_backend(data, target)
    design = resolve_design(backend, stratify_by, cluster_by, has_target=target is not None)
    search_space = _build_search_space(backend, item_target)  # for groups, it validates `target` and warns once
    if group_by is None:
        return search_rules(search_space, design)

    def search_group(group: RowGroup) -> Rules:
        group_backend = InMemoryBackend(Transactions(group.database))
        group_design = select_design(design, group.row_indices, group_backend)
        return search_rules(_build_group_search_space(group_backend, item_target, data, target, group), group_design)

    groups = split_into_groups(backend.get_transactions()._database, group_by)
    with warnings.catch_warnings(action="ignore", category=ReadingWarning):
        return map_groups(search_group, groups)


def _check_measure(measure: Measure, min_count: int | None) -> Measure:
    """Return `measure`. Raise `InputError` if it is not a table measure, or requires `min_count`, which is None."""
    if measure.scope != "table":
        cause = (
            f"{format_option_name('by')}: {measure.name} is not a measure of a 2×2 table, which this search requires."
        )
        raise InputError(cause, option="by")
    if min_count is None and not has_optimistic_estimate(measure):
        raise InputError(
            f"The measure {measure.name} has no upper bound with which the search could prune rare rules.",
            f"Give {format_option_name('min_support')} or {format_option_name('min_count')} too, "
            "or rank by mutual_information or leverage.",
            option="min_support",
        )
    return measure


def _count_hypotheses(spec: RuleSearchSpec) -> float:
    """Return the number of rules in the search space of `spec`, capped at `MAX_HYPOTHESES`."""
    log_count = math.log(spec.n_consequents or 1) + compute_log_antecedent_count(spec.n_items, spec.max_len)
    return float(round(math.exp(min(log_count, math.log(MAX_HYPOTHESES)))))


def _build_rules(candidates: Candidates, backend: MiningBackend, spec: RuleSearchSpec) -> Rules:
    """Convert `candidates`, found with `spec`, to `Rules`. Each absent consequent is added as an item to `backend`."""
    is_absent = candidates.kinds == ABSENT
    consequent_counts = spec.consequent_counts[candidates.kinds, candidates.consequents]
    consequent_ids = candidates.consequents.copy()
    adjustment = spec.adjustment
    if is_absent.any():
        absent_ids, inverse = np.unique(consequent_ids[is_absent], return_inverse=True)
        consequent_ids[is_absent] = len(backend.marginals.labels) + inverse
        backend = backend.with_absences(backend.marginals.labels.objects[absent_ids].tolist())
        adjustment = Adjustment.from_backend(backend, adjustment.design)
    dtype = backend.marginals.labels.dtype
    antecedents = ItemsetArray(candidates.antecedents.offsets, candidates.antecedents.items.astype(dtype))
    consequents = ItemsetArray.from_matrix(consequent_ids[:, None], dtype)
    counts = (candidates.antecedent_counts, consequent_counts, candidates.true_positives)
    table, indices = build_rule_table(antecedents, consequents, counts, backend.marginals, backend, spec.min_count)
    table = replace(table, search_space=(spec.n_items, spec.n_consequents))
    rules = Rules(table, indices, _count_hypotheses(spec), None, adjustment)
    rules._subtitle = "" if len(rules) else _NO_RULES_NOTE
    return rules
