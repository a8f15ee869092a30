"""Converts a `PosteriorState` to and from the saved format.

Every key is a string literal, so that renaming a field cannot change the format.
"""

import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rulemine._core.database_format import deserialize_labels, deserialize_words, serialize_labels, serialize_words
from rulemine._serialization.store import SavedObject, check_integrity, deserialize_label, serialize_label
from rulemine._utils.messages import format_option
from rulemine._utils.types import Array, UInt8Array
from rulemine.bma._design.design import (
    MIN_RESIDUAL_ROWS,
    Design,
    Observations,
    RobustCovariance,
    StandardizedRows,
    build_kernel_data,
    make_single_column_terms,
)
from rulemine.bma._design.projection import Controls, Effects, factorize_cross_products
from rulemine.bma._design.spec import DesignSpec
from rulemine.bma._kernels.linear import MOMENT_COUNT, Terms
from rulemine.bma._kernels.model_space import ModelPrior, ModelSpace
from rulemine.bma._posterior.estimates import make_missing_rows_error, pack_stored_fits, unpack_stored_fits
from rulemine.bma._posterior.state import PosteriorState
from rulemine.bma._sampling.likelihoods import build_likelihood
from rulemine.bma._sampling.model_space import compute_model_sizes
from rulemine.bma._sampling.priors import G_PRIORS, make_g_prior, make_heredity, parse_g_prior
from rulemine.bma._sampling.result import SamplerConfig, SamplerResult
from rulemine.errors import InputError

type JsonObject = dict[str, Any]

_VERSION_1_ROUNDING = 1e-10
_MIN_REPORTED_DISPERSION = 1.5
_ARCHIVE_BYTES_PER_ROW = 2**20  # in the Parquet column "fits", which stores the NPZ archive


def serialize_state(state: PosteriorState, *, include_data: bool) -> SavedObject:
    design = state.design
    if include_data and (state.stored_fits is not None or design.spec.omitted_effects):
        raise make_missing_rows_error(format_option("include_data", True))
    if not include_data:
        design = replace(_omit_singleton_effects(state), observations=None, rows=None)
    prior = state.space.prior
    result = state.result
    settings = {
        "rows": design.row_count,
        "g": state.g_name,
        "model_prior": state.model_prior_name,
        "thin": result.thin,
        "was_adjusted": state.was_adjusted,
        "sample_size": state.sample_size_override,
        "source": state.source,
        "command": state.command,
    }
    if (config := result.config) is not None:
        settings |= {"burn": config.burn, "draws": config.draws, "chains": config.chains, "seed": config.seed}
    metadata = _serialize_design(design) | {
        "g_prior": [state.g_prior.kind, state.g_prior.value],
        "needs_all_parents": prior.heredity.needs_all,
        "moments": result.moments.tolist(),
        "batch_starts": result.batch_offsets.tolist(),
        "settings": settings,
        "options": _encode_json(state.options),
        "forced": prior.forced.tolist(),
        "free": prior.free.tolist(),
        "by_size": prior.log_priors_by_size.tolist(),
        "log_odds": prior.log_odds.tolist(),
    }
    columns = {
        "words": serialize_words(result.words),
        "weights": result.weights,
        "log_posteriors": result.log_posteriors,
    }
    if design.family != "gaussian" and not include_data:
        archive = np.frombuffer(_pack_archive(state), np.uint8)
        offsets = np.minimum(np.arange(len(result.weights)) * _ARCHIVE_BYTES_PER_ROW, len(archive))
        columns["fits"] = np.append(offsets, len(archive)), archive
    return SavedObject("posterior", metadata, columns)


def deserialize_state(saved: SavedObject) -> PosteriorState:
    metadata = _migrate_version_1(saved.metadata) if saved.version == 1 else saved.metadata
    metadata = _migrate_version_2(metadata) if saved.version <= 2 else metadata
    settings = metadata["settings"]
    design = _deserialize_design(metadata)
    prior = _deserialize_model_prior(metadata, design)
    g_kind, g_value = metadata["g_prior"]
    g_prior = make_g_prior(g_kind, g_value, design)
    config = None
    if metadata["batch_starts"]:
        config = SamplerConfig(
            settings["burn"], settings["draws"], settings["chains"], settings["seed"], settings["thin"]
        )
    result = SamplerResult(
        words=deserialize_words(saved.columns["words"], len(design.labels)),
        weights=saved.columns["weights"],
        log_posteriors=saved.columns["log_posteriors"],
        batch_offsets=np.array(metadata["batch_starts"] or np.empty((0, 1)), np.int64),
        moments=np.array(metadata["moments"], np.float64),
        config=config,
    )
    _check_sampler_result(result, design, prior)
    lacks_rows = design.family != "gaussian" and design.observations is None
    state = PosteriorState(
        design=design,
        space=ModelSpace(None if lacks_rows and design.robust is None else build_likelihood(design, g_prior), prior),
        g_prior=g_prior,
        result=result,
        g_name=settings["g"],
        model_prior_name=settings["model_prior"],
        options=_decode_json(metadata["options"]),
        was_adjusted=settings["was_adjusted"],
        sample_size_override=settings["sample_size"],
        # The next two keys were added in version 3.
        source=settings.get("source"),
        command=settings.get("command"),
    )
    return _unpack_archive(state, saved.columns["fits"][1]) if lacks_rows else state


def _omit_singleton_effects(state: PosteriorState) -> Design:
    """Return `state.design` without single-row fixed-effect levels, whose loadings would disclose that row."""
    design = state.design
    effects = design.effects
    is_saved = effects.row_counts > 1
    if is_saved.all():
        return design
    loadings = effects.loadings.copy()
    shift = np.zeros(len(design.centres))
    levels_by_set = {}
    start = 0
    for name, levels in design.spec.effects.items():
        indices = start + np.flatnonzero(is_saved[start : start + len(levels)])
        levels_by_set[name] = [levels[index - start] for index in indices]
        if 0 < len(indices) < len(levels):  # loadings sum to zero, so the others would determine an omitted one
            mean = np.average(loadings[indices], axis=0, weights=effects.weight_totals[indices])
            loadings[indices] -= mean
            shift += mean
        start += len(levels)
    offset = effects.intercept_offset - float(shift[-1] - shift[:-1] @ state.slopes.mean)
    omitted = [name for name, levels in design.spec.effects.items() if len(levels_by_set[name]) < len(levels)]
    return replace(
        design,
        centres=design.centres + shift,
        effects=Effects(
            effects.rank, loadings[is_saved], effects.weight_totals[is_saved], effects.row_counts[is_saved], offset
        ),
        spec=replace(design.spec, effects=levels_by_set, omitted_effects=omitted),
    )


def _serialize_design(design: Design) -> JsonObject:
    return {
        "labels": serialize_labels(design.labels),
        "column_labels": serialize_labels(design.columns),
        "owners": design.term_indices.tolist(),
        "terms": _serialize_terms(design.terms),
        "parents": list(design.parents.items()),
        "family": design.family,
        "mean_weight": design.mean_weight,
        "centres": design.centres.tolist(),
        "scales": design.scales.tolist(),
        "spreads": design.standard_deviations.tolist(),
        "columns": design.data.columns.tolist(),
        "rounding": design.data.squared_rounding_errors.tolist(),
        "dilution": design.data.dilution,
        "controls": _serialize_controls(design.controls),
        "effects": _serialize_effects(design.effects),
        "observations": design.observations and _serialize_observations(design.observations),
        "recipe": _serialize_spec(design.spec),
        "notes": design.notes,
        "weight_type": design.weight_type,
        "observation_count": design.sample_size,
        "standardized_rows": design.rows and _serialize_rows(design.rows),
        "dispersion": design.dispersion,
        "robust": design.robust and _serialize_robust_covariance(design.robust),
    }


def _deserialize_design(metadata: JsonObject) -> Design:
    term_labels = deserialize_labels(metadata["labels"])
    column_labels = deserialize_labels(metadata["column_labels"])
    column_count = len(column_labels)
    width = column_count + 1  # including y
    row_count = metadata["settings"]["rows"]
    check_integrity(len(metadata["columns"]) == width, "the columns")
    check_integrity(_are_valid_indices([term for term, _ in metadata["parents"]], len(term_labels)), "the interactions")
    rounding = np.array(metadata["rounding"], np.float64).reshape(width)
    observations = metadata["observations"]
    terms = _deserialize_terms(metadata["terms"], len(term_labels), column_count)
    # The keys that are read with a default were added in version 3.
    rows, robust = metadata.get("standardized_rows"), metadata.get("robust")
    return Design(
        labels=term_labels,
        columns=column_labels,
        term_indices=np.array(metadata["owners"], np.int64).reshape(column_count),
        terms=terms,
        parents=dict(metadata["parents"]),
        family=metadata["family"],
        row_count=row_count,
        mean_weight=metadata["mean_weight"],
        centres=np.array(metadata["centres"], np.float64).reshape(width),
        scales=np.array(metadata["scales"], np.float64).reshape(width),
        standard_deviations=np.array(metadata["spreads"], np.float64).reshape(width),
        data=build_kernel_data(np.array(metadata["columns"], np.float64), rounding, row_count, metadata["dilution"]),
        controls=_deserialize_controls(metadata["controls"], column_count),
        effects=_deserialize_effects(metadata["effects"], width),
        observations=_deserialize_observations(observations, row_count, width) if observations else None,
        spec=_deserialize_spec(metadata["recipe"]),
        notes=metadata["notes"],
        weight_type=metadata.get("weight_type"),
        sample_size=metadata.get("observation_count", row_count),
        rows=_deserialize_rows(rows, row_count, width) if rows else None,
        dispersion=metadata.get("dispersion", 1.0),
        robust=_deserialize_robust_covariance(robust, terms, width, metadata["dilution"]) if robust else None,
    )


def _serialize_robust_covariance(robust: RobustCovariance) -> JsonObject:
    return {
        "cluster_count": robust.cluster_count,
        "degrees_of_freedom": robust.degrees_of_freedom.tolist(),
        "score_root": robust.score_root.tolist(),
        "information_root": robust.information_root.tolist(),
        "columns": robust.data.columns.tolist(),
        "rounding": robust.data.squared_rounding_errors.tolist(),
        "within_term_log_dets": robust.terms.within_term_log_dets.tolist(),
        "row_count": robust.row_count,
    }


def _deserialize_robust_covariance(fields: JsonObject, terms: Terms, width: int, dilution: float) -> RobustCovariance:
    check_integrity(
        len(fields["columns"]) == len(fields["score_root"]) == len(fields["information_root"]) == width,
        "the covariance",
    )
    rounding = np.array(fields["rounding"], np.float64).reshape(width)
    log_dets = np.array(fields["within_term_log_dets"], np.float64).reshape(width - 1)
    return RobustCovariance(
        cluster_count=fields["cluster_count"],
        degrees_of_freedom=np.array(fields["degrees_of_freedom"], np.float64).reshape(width - 1),
        score_root=np.array(fields["score_root"], np.float64),
        information_root=np.array(fields["information_root"], np.float64),
        data=build_kernel_data(np.array(fields["columns"], np.float64), rounding, fields["row_count"], dilution),
        terms=terms._replace(within_term_log_dets=log_dets),
        row_count=fields["row_count"],
    )


def _serialize_index(index: pd.Index) -> JsonObject:
    """Return `index` as JSON. Labels that are not numbers, text, dates or tuples of them become text."""
    try:
        return _encode_json({"labels": index.tolist(), "names": list(index.names)})
    except InputError:
        return _serialize_index(index.map(str))


def _deserialize_index(encoded: JsonObject) -> pd.Index:
    fields = _decode_json(encoded)
    return pd.Index(fields["labels"], tupleize_cols=len(fields["names"]) > 1).set_names(fields["names"])


def _serialize_rows(rows: StandardizedRows) -> JsonObject:
    return {
        "values": rows.values.tolist(),
        "scales": rows.scales.tolist(),
        "weights": _serialize_optional_array(rows.weights),
        "labels": _serialize_index(rows.labels),
        "clusters": _serialize_optional_array(rows.clusters),
        "cluster_labels": None if rows.cluster_labels is None else _serialize_index(rows.cluster_labels),
    }


def _deserialize_rows(fields: JsonObject, row_count: int, width: int) -> StandardizedRows:
    return StandardizedRows(
        values=np.array(fields["values"], np.float64).reshape(row_count, width),
        scales=np.array(fields["scales"], np.float64).reshape(width),
        weights=_deserialize_optional_array(fields["weights"], row_count),
        labels=_deserialize_index(fields["labels"]),
        clusters=_deserialize_optional_array(fields["clusters"], row_count, np.int64),
        cluster_labels=fields["cluster_labels"] and _deserialize_index(fields["cluster_labels"]),
    )


def _serialize_optional_array(array: Array | None) -> list[Any] | None:
    return None if array is None else array.tolist()


def _deserialize_optional_array(values: list[Any] | None, size: int, dtype: type = np.float64) -> Array | None:
    return None if values is None else np.array(values, dtype).reshape(size)


def _serialize_terms(terms: Terms) -> JsonObject:
    return {
        "starts": terms.offsets.tolist(),
        "columns": terms.columns.tolist(),
        "own_log_dets": terms.within_term_log_dets.tolist(),
    }


def _deserialize_terms(fields: JsonObject, term_count: int, column_count: int) -> Terms:
    offsets = np.array(fields["starts"], np.int64)
    columns = np.array(fields["columns"], np.int64)
    check_integrity(len(offsets) == term_count + 1 and offsets[0] == 0 and offsets[-1] == len(columns), "the terms")
    check_integrity(
        (np.diff(offsets) > 0).all()
        and _are_valid_indices(columns, column_count)
        and len(set(columns)) == len(columns),
        "the terms",
    )
    return Terms(offsets, columns, np.array(fields["own_log_dets"], np.float64).reshape(column_count))


def _serialize_controls(controls: Controls) -> JsonObject:
    return {
        "ids": controls.ids.tolist(),
        "independent": controls.independent.tolist(),
        "loadings": controls.loadings.tolist(),
        "root": controls.root.tolist(),
    }


def _deserialize_controls(fields: JsonObject, column_count: int) -> Controls:
    rank = len(fields["independent"])
    check_integrity(_are_valid_indices([*fields["ids"], *fields["independent"]], column_count), "the columns")
    return Controls(
        np.array(fields["ids"], np.int64),
        np.array(fields["independent"], np.int64),
        np.array(fields["loadings"], np.float64).reshape(rank, column_count + 1),
        np.array(fields["root"], np.float64).reshape(rank, rank),
    )


def _serialize_effects(effects: Effects) -> JsonObject:
    return {
        "rank": int(effects.rank),
        "loadings": effects.loadings.tolist(),
        "totals": effects.weight_totals.tolist(),
        "row_counts": effects.row_counts.tolist(),
        "intercept_offset": float(effects.intercept_offset),
    }


def _deserialize_effects(fields: JsonObject, width: int) -> Effects:
    return Effects(
        fields["rank"],
        np.array(fields["loadings"]).reshape(-1, width),
        np.array(fields["totals"]),
        np.array(fields["row_counts"], np.int64),
        fields["intercept_offset"],
    )


def _serialize_observations(observations: Observations) -> JsonObject:
    return {
        "values": observations.values.tolist(),
        "weights": _serialize_optional_array(observations.weights),
        "offsets": _serialize_optional_array(observations.offsets),
    }


def _deserialize_observations(fields: JsonObject, row_count: int, width: int) -> Observations:
    return Observations(
        np.array(fields["values"], np.float64).reshape(row_count, width),
        _deserialize_optional_array(fields["weights"], row_count),
        _deserialize_optional_array(fields.get("offsets"), row_count),  # added in version 3
    )


def _serialize_spec(spec: DesignSpec) -> JsonObject:
    fields = {
        "plain": spec.direct_inputs,
        "y": spec.y,
        "outcome_levels": spec.outcome_levels,
        "categories": spec.categories,
        "codes": spec.numeric_levels,
        "effects": spec.effects,
        "weights": spec.weights,
        "has_weights": spec.has_weights,
        "offset": spec.offset,
        "has_offset": spec.has_offset,
        "omitted_effects": spec.omitted_effects,
        "formula_parts": spec.formula_arguments,
    }
    return _encode_json(fields)


def _deserialize_spec(encoded: JsonObject) -> DesignSpec:
    fields = _decode_json(encoded)
    return DesignSpec(
        direct_inputs=fields["plain"],
        y=fields["y"],
        outcome_levels=fields["outcome_levels"],
        categories=fields["categories"],
        numeric_levels=fields["codes"],
        effects=fields["effects"],
        weights=fields["weights"],
        has_weights=fields["has_weights"],
        # The next three keys were added in version 3.
        offset=fields.get("offset"),
        has_offset=fields.get("has_offset", False),
        omitted_effects=fields.get("omitted_effects", []),
        formula_arguments=fields["formula_parts"],
    )


def _encode_json(value: object) -> Any:
    """Encode `value` as JSON. `value` may nest lists, dicts and arrays, with arbitrary labels as keys and values."""
    if isinstance(value, dict):
        return {"mapping": [[_encode_json(key), _encode_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    return list(map(_encode_json, value)) if isinstance(value, list) else serialize_label(value)


def _decode_json(value: object) -> Any:
    if isinstance(value, dict) and "mapping" in value:
        return {_decode_json(key): _decode_json(item) for key, item in value["mapping"]}
    if isinstance(value, dict) and "array" in value:
        return np.array(value["array"])
    return list(map(_decode_json, value)) if isinstance(value, list) else deserialize_label(value)


def _deserialize_model_prior(metadata: JsonObject, design: Design) -> ModelPrior:
    forced = np.array(metadata["forced"], np.int64)
    free = np.array(metadata["free"], np.int64)
    log_prior_by_size = np.array(metadata["by_size"], np.float64)
    log_odds = np.array(metadata["log_odds"], np.float64)
    terms = np.concatenate([forced, free])
    check_integrity(
        len(log_odds) == len(design.labels) and len(np.intersect1d(terms, design.candidate_terms)) == len(terms),
        "the priors",
    )
    max_free_count = min(len(free), design.evidence_row_count - MIN_RESIDUAL_ROWS - len(forced))
    check_integrity(1 <= len(log_prior_by_size) <= max_free_count + 1, "the priors")
    heredity = make_heredity(design.parents, len(design.labels), is_strong=bool(metadata["needs_all_parents"]))
    return ModelPrior(forced, free, log_prior_by_size, log_odds, bool(log_odds.any()), heredity)


def _pack_archive(state: PosteriorState) -> bytes:
    """Return an NPZ archive of the fits of `state`, which replace the data rows of a logit or Poisson posterior."""
    arrays = {f"plain/{key}": array for key, array in pack_stored_fits(state.collect_stored_fits()).items()}
    if state.has_shared_parameters:
        result = state.adjusted.result
        adjusted_arrays = pack_stored_fits(state.adjusted.collect_stored_fits()) | {
            "words": result.words,
            "weights": result.weights,
            "log_posteriors": result.log_posteriors,
            "batch_starts": result.batch_offsets,
            "moments": result.moments,
            "thin": np.array(result.thin),
        }
        arrays |= {f"adjusted/{key}": array for key, array in adjusted_arrays.items()}
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def _unpack_archive(state: PosteriorState, content: UInt8Array) -> PosteriorState:
    """Return `state` with the stored fits and the stored adjusted posterior of the NPZ archive `content`."""
    design = state.design
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for path, array in archive.items():
            group, key = path.split("/")
            groups[group][key] = array
    # Version 2 recorded the dispersion of a Poisson model, but did not scale the likelihood by it.
    if (dispersion := groups["plain"].get("dispersion", np.empty(0))[:1].sum()) >= _MIN_REPORTED_DISPERSION:
        design.notes.append(f"The counts have a dispersion of {dispersion:.3g}. Fit again to account for it.")
    state = replace(state, stored_fits=unpack_stored_fits(groups["plain"], len(design.columns)))
    if not state.has_shared_parameters:
        return state
    arrays = groups["adjusted"]
    config = state.result.config
    result = SamplerResult(
        words=deserialize_words(serialize_words(arrays["words"]), len(design.labels)),
        weights=arrays["weights"],
        log_posteriors=arrays["log_posteriors"],
        batch_offsets=arrays["batch_starts"],
        moments=arrays["moments"],
        config=None if config is None else config._replace(thin=int(arrays["thin"])),
    )
    _check_sampler_result(result, design, state.space.prior)
    return replace(state, stored_adjusted=(result, unpack_stored_fits(arrays, len(design.columns))))


def _migrate_version_1(metadata: JsonObject) -> JsonObject:
    """Convert `metadata` to version 2. In version 1, the columns of `always=` had the g-prior, as forced terms do."""
    width = len(metadata["centres"])
    settings = metadata["settings"] | {"thin": 1, "was_adjusted": False, "sample_size": None}
    settings["seed"] = settings.get("seed") or 0
    metadata = metadata | {
        "settings": settings,
        "column_labels": metadata["labels"],
        "owners": list(range(width - 1)),
        "terms": _serialize_terms(make_single_column_terms(width - 1)),
        "parents": [],
        "needs_all_parents": True,
        "family": "gaussian",
        "mean_weight": 1.0,
        "spreads": (np.array(metadata["scales"]) / np.sqrt(settings["rows"])).tolist(),
        "rounding": [_VERSION_1_ROUNDING] * width,
        "dilution": 0.0,
        "controls": _serialize_controls(Controls.make_empty(width)),
        "effects": _serialize_effects(Effects.make_empty(width)),
        "observations": None,
        "recipe": _serialize_spec(DesignSpec(list(deserialize_labels(metadata["labels"]).values), "y")),
    }
    design = _deserialize_design(metadata)
    g_name = settings["g"]  # as the user specified it
    if g_name.startswith("hyper, a = "):
        g_prior = parse_g_prior("hyper", max(float(g_name.split()[-1]), 2 + 1e-6), design)
    else:
        g_prior = parse_g_prior(g_name if g_name.lower() in G_PRIORS else float(g_name), None, design)
    return metadata | {"g_prior": [g_prior.kind, g_prior.value]}


def _migrate_version_2(metadata: JsonObject) -> JsonObject:
    """Convert `metadata` to version 3.

    In version 2, "columns" could contain the standardised rows, and fixed effects had no row counts.
    """
    effects = metadata["effects"]
    # With weights, a level's total weight does not determine its row count, so any level may have a single row.
    has_weights = _decode_json(metadata["recipe"])["has_weights"]
    row_counts = np.ones(len(effects["totals"])) if has_weights else np.rint(effects["totals"])
    return metadata | {
        "columns": factorize_cross_products(np.array(metadata["columns"], np.float64).T).T,
        "options": _encode_json({}),
        "effects": effects | {"row_counts": row_counts, "intercept_offset": 0.0},
    }


def _are_valid_indices(indices: Iterable[int], size: int) -> bool:
    return all(0 <= index < size for index in indices)


def _check_sampler_result(result: SamplerResult, design: Design, prior: ModelPrior) -> None:
    free_counts = compute_model_sizes(result.words) - len(prior.forced)
    check_integrity(free_counts.min() >= 0 and free_counts.max() < len(prior.log_priors_by_size), "the models")
    check_integrity(result.moments.shape == (len(design.columns), MOMENT_COUNT), "the moments")
