"""Builds the template context for the report of a posterior."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import rulemine as rm
from rulemine._utils.display import escape_label
from rulemine._utils.types import BoolArray, FloatArray, Label
from rulemine.errors import ConvergenceWarning, InputError
from rulemine.measures import MeasureLike
from rulemine.report._page import build_colour_map, to_json_numbers

MAX_REGRESSORS = 60
MAX_PAIRED_REGRESSORS = 200  # the most probable, among which complements and substitutes are sought
MAX_PAIRS = 50  # per table: complements and substitutes
_MAX_INFLUENTIAL_UNITS = 10
# The limits keep the influence analysis to a few seconds. The second applies if each unit needs a new design.
_MAX_INFLUENCE_CELLS = 500_000  # rows × slopes
_MAX_REBUILT_INFLUENCE_CELLS = 20_000_000  # units × rows × slopes


class Term(NamedTuple):
    name: Label
    pip: float
    error: float
    slopes: list[Any]  # rows of `Posterior.coefficients`


class InfluentialUnit(NamedTuple):
    label: Label  # of a row or a cluster
    term: Label  # whose inclusion probability changes most without the unit
    pip: float
    pip_without: float


def _list_terms(posterior: rm.bma.Posterior, summary: pd.DataFrame) -> list[Term]:
    """Return the terms of `summary`, each with its slopes."""
    slope_by_name = {slope.Index: slope for slope in posterior.coefficients().itertuples()}
    slope_names = posterior.terms
    return [
        Term(name, pip, error, [slope_by_name[column] for column in slope_names[name]])
        for name, pip, error in summary[["pip", "mcse"]].itertuples()
    ]


def _list_forced_terms(posterior: rm.bma.Posterior) -> list[Label]:
    """Return the terms whose prior inclusion probability is 1."""
    probabilities = posterior.settings.get("prior_inclusion")
    if isinstance(probabilities, list) and len(probabilities) == len(posterior.items):
        probabilities = dict(zip(posterior.items, probabilities, strict=True))
    return [name for name, value in probabilities.items() if value == 1] if isinstance(probabilities, dict) else []


def _format_fit_call(posterior: rm.bma.Posterior) -> str | None:
    """Return the call of `fit` that repeats `posterior`, with `...` for arrays; None for the result of `adjusted`."""
    if posterior.describe().startswith("Adjusted"):
        return None
    arguments = [
        f"{name}={'...' if value is True and name in ('weights', 'offset', 'cluster_by') else repr(value)}"
        for name, value in posterior.settings.items()
        if value is not None and name not in ("rows", "thin")
    ]
    return f"rm.bma.fit(data, {', '.join(arguments)})"


def _round_for_json(values: FloatArray) -> list[float | str]:
    return to_json_numbers(np.array([float(f"{value:.6g}") for value in values.tolist()]))


def _build_pair_matrices(pairs: pd.DataFrame, regressors: pd.Index) -> dict[str, Any]:
    """Return the columns of `pairs` that the script shows, as flat symmetric matrices over `regressors`."""
    a, b = regressors.get_indexer(pairs["a"]), regressors.get_indexer(pairs["b"])
    is_shown = (a >= 0) & (b >= 0)
    a, b = a[is_shown], b[is_shown]

    def build_matrix(column: pd.Series) -> FloatArray:
        matrix = np.zeros((len(regressors), len(regressors)), column.dtype)
        matrix[a, b] = matrix[b, a] = column[is_shown]
        return matrix.ravel()

    matrices: dict[str, Any] = {
        name: {"categories": pairs[name].cat.categories.tolist(), "codes": build_matrix(pairs[name].cat.codes).tolist()}
        for name in ("relation", "reason")
    }
    return matrices | {name: _round_for_json(build_matrix(pairs[f"size_adjusted_{name}"])) for name in ("low", "high")}


def _build_heat_map(
    estimates: pd.DataFrame, regressors: pd.Index, measure: rm.measures.Measure, is_undefined: BoolArray
) -> dict[str, Any]:
    """Return the matrix of `measure` in `estimates`, with its seriation order and its colour map."""
    values = estimates["value", measure.name].to_numpy()
    coloured_values = np.where(is_undefined, np.nan, values)
    colour_map = build_colour_map(coloured_values, measure.independence)
    return {
        "measure": measure,
        "colour_map": colour_map,
        "script_data": {
            "name": measure.name,
            "order": rm.seriation_order(coloured_values.reshape(len(regressors), -1)),
            "values": _round_for_json(values),
            "errors": _round_for_json(estimates["mcse", measure.name].to_numpy()),
            "palette": colour_map.palette,
            "colourIndices": colour_map.indices,
        },
    }


def _build_jointness_context(
    posterior: rm.bma.Posterior, ranked_terms: pd.Index, measures: list[MeasureLike]
) -> dict[str, Any]:
    """Return the classified pairs and the heat maps of the first `ranked_terms`."""
    paired_terms, regressors = ranked_terms[:MAX_PAIRED_REGRESSORS], ranked_terms[:MAX_REGRESSORS]
    pairs = rm.jointness_pairs(posterior, items=paired_terms)
    matrices = _build_pair_matrices(pairs, regressors)
    is_undefined = np.take(matrices["relation"]["categories"], matrices["relation"]["codes"]) == "undefined"
    resolved_measures = map(rm.measures.get, [*measures, "yule_q", "log_odds_ratio", *rm.measures.TABLE_1])
    distinct_measures = list({measure.name: measure for measure in resolved_measures}.values())
    estimates = posterior.estimate_jointness(distinct_measures, regressors)
    heat_maps = [_build_heat_map(estimates, regressors, measure, is_undefined) for measure in distinct_measures]
    return {name: pairs.attrs[name] for name in ("rule", "is_noise", "null_p_value")} | {
        "complements": pairs[pairs["relation"].str.endswith("complements")],
        "substitutes": pairs[pairs["relation"].str.endswith("substitutes")],
        "relation_counts": pairs["relation"].value_counts().to_dict(),
        "paired_count": len(paired_terms),
        "regressors": regressors.tolist(),
        "heat_maps": heat_maps,
        "script_data": {
            "regressors": list(map(escape_label, regressors)),
            "isExact": posterior.is_exact,
            "isAdjusted": posterior.adjusted() is not posterior,
            "pairs": matrices,
            "heatMaps": [heat_map["script_data"] for heat_map in heat_maps],
        },
    }


def _is_influence_affordable(posterior: rm.bma.Posterior) -> bool:
    settings = posterior.settings
    cell_count = settings["rows"] * sum(map(len, posterior.terms.values()))
    if settings["covariance"] == "robust" or any(settings[name] for name in ("absorb", "weight_type", "dilution")):
        return bool((posterior.cluster_count or settings["rows"]) * cell_count <= _MAX_REBUILT_INFLUENCE_CELLS)
    return bool(cell_count <= _MAX_INFLUENCE_CELLS)


def _build_influence_section(posterior: rm.bma.Posterior, pip: pd.Series) -> dict[str, Any]:
    """Return the rows or clusters whose omission changes an inclusion probability in `pip` most, and notes."""
    section: dict[str, Any] = {"unit": "cluster" if posterior.cluster_count else "row", "rows": []}
    if not _is_influence_affordable(posterior):
        return section | {"notes": ["They are not computed for data of this size. Use Posterior.compute_influence."]}
    try:
        with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
            changes = posterior.compute_influence()
    except InputError as error:
        return section | {"notes": [f"They are not available. {error}"]}
    values = changes.to_numpy()
    term_indices = np.abs(values).argmax(axis=1)
    largest_changes = values[np.arange(len(values)), term_indices]
    for index in np.argsort(-np.abs(largest_changes), kind="stable")[:_MAX_INFLUENTIAL_UNITS]:
        if not np.isnan(change := largest_changes[index]):  # NaN if no model is feasible without the unit
            term = changes.columns[term_indices[index]]
            pip_without = float(np.clip(pip[term] + change, 0, 1))
            section["rows"].append(InfluentialUnit(changes.index[index], term, pip[term], pip_without))
    notes = [str(warning.message) for warning in caught if warning.category is ConvergenceWarning]
    return section | {"unit": "cluster" if changes.index.name == "cluster" else "row", "notes": notes}


def build_posterior_context(posterior: rm.bma.Posterior, measures: list[MeasureLike]) -> dict[str, Any]:
    full_summary = posterior.summary()
    summary = posterior.summary(always=False)
    terms = _list_terms(posterior, full_summary)
    clusters = rm.cluster(posterior)
    adjusted = posterior.adjusted()
    forced_terms = _list_forced_terms(posterior)
    mean_sizes = [float(sizes @ sizes.index) for sizes in (posterior.model_size(prior=True), posterior.model_size())]
    return _build_jointness_context(posterior, summary.index, measures) | {
        "posterior": posterior,
        "adjusted": adjusted,
        "has_converged": posterior.converged and adjusted.converged,
        "notes": list(dict.fromkeys([*posterior.notes, *adjusted.notes])),
        "settings": posterior.settings,
        "fit_call": _format_fit_call(posterior),
        "prior_size": mean_sizes[0],
        "mean_size": mean_sizes[1],
        "summary": summary,
        "probable_regressors": [name for name in summary.index[summary["pip"] > 0.9] if name not in forced_terms],
        "forced_terms": forced_terms,
        "terms": terms[: len(summary)],
        "controls": terms[len(summary) :],
        "influence": _build_influence_section(posterior, summary["pip"]),
        "clusters": clusters,
        "profiles": clusters.profiles[summary.index[:MAX_REGRESSORS]].T,
        "max_regressors": MAX_REGRESSORS,
        "max_pairs": MAX_PAIRS,
    }
