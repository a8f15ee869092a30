"""The public `Posterior` class, and the function that restores it from a saved file."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rulemine._core.database_format import deserialize_database
from rulemine._serialization import store
from rulemine._serialization.store import SavedObject
from rulemine._utils import checks, display
from rulemine._utils.messages import format_values, warn_caller
from rulemine._utils.types import FilePath, Label
from rulemine.bma._kernels.model_space import compute_log_priors
from rulemine.bma._posterior.coefficients import CoefficientsMixin
from rulemine.bma._posterior.estimates import Estimate
from rulemine.bma._posterior.inference import PosteriorInference
from rulemine.bma._posterior.influence import compute_influence
from rulemine.bma._posterior.models import Models
from rulemine.bma._posterior.saving import deserialize_state, serialize_state
from rulemine.bma._posterior.slopes import build_slope_matrix
from rulemine.bma._posterior.state import PosteriorState
from rulemine.bma._sampling.convergence import count_inclusions_by_batch
from rulemine.dependence._inference import InferenceSource
from rulemine.errors import ConvergenceWarning
from rulemine.measures import MeasureLike, get
from rulemine.measures._registry import normalize_measure_list

_NORMALIZING_MODEL_COUNT = 1000  # the visit counts of this many most probable models normalise the probabilities
_MAX_PREVIEW_ROWS = 60

_MIN_INFLUENCE_DRAWS = 20


class Posterior(CoefficientsMixin, InferenceSource, store.Saveable, display.PrintableTable):
    """The result of `fit`. The rule, grid, jointness and clustering functions accept it as their input data.

    Examples
    --------
    >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).is_exact
    True
    """

    def __init__(self, state: PosteriorState) -> None:
        self._state = state
        self._design = state.design

    @property
    def items(self) -> list[Label]:
        """The names of all terms, in the column order of the data."""
        return list(self._design.labels.values)

    @property
    def always(self) -> list[Label]:
        """The regressors that are in every model, with a flat prior."""
        return self._design.labels.objects[self._design.always].tolist()

    @property
    def terms(self) -> dict[Label, list[Label]]:
        """A mapping from each term to the names of its slopes in `coefficients`."""
        terms: dict[Label, list[Label]] = {term: [] for term in self.items}
        design = self._design
        for term, column in zip(design.labels.objects[design.term_indices], design.columns.values, strict=True):
            terms[term].append(column)
        return terms

    @property
    def cluster_count(self) -> int | None:
        """The number of clusters of the errors; None if they are not clustered."""
        return None if self._design.robust is None else self._design.robust.cluster_count

    @property
    def source(self) -> str | None:
        """The name of the data, as set by `with_source` or by the command line."""
        return self._state.source

    @property
    def command(self) -> str | None:
        """The shell command that repeats the fit, as set by `with_source` or by the command line."""
        return self._state.command

    @property
    def is_exact(self) -> bool:
        """Whether the models were enumerated rather than sampled."""
        return self._state.result.is_exact

    @property
    def sample_size(self) -> float | None:
        """The median effective sample size of the inclusion indicators; None for an enumeration."""
        return self._state.sample_size

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01 and every effective sample size is at least 400."""
        return not self._state.convergence_notes

    @property
    def notes(self) -> list[str]:
        """The notes on preprocessing, separation, overdispersion and non-convergence."""
        state = self._state
        return self._design.notes + state.separation_notes + state.convergence_notes

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the fit, keyed by the parameter names of `fit`. Settings that do not apply are None.

        `rows` is the number of rows used, and `thin` the steps per draw. The others repeat the fit if they are passed
        to `fit`, except that `weights`, `offset` and `cluster_by` are True if an array was passed.
        """
        state = self._state
        design = self._design
        spec = design.spec
        config = state.result.config
        heredity = "strong" if state.space.prior.heredity.needs_all else "weak"
        return {
            "y": spec.y,
            "formula": spec.formula_arguments and spec.formula_arguments[0],
            "family": design.family,
            "rows": design.row_count,
            "always": self.always or None,
            "absorb": list(spec.effects) or None,
            "weights": spec.weights if spec.weights is not None else spec.has_weights or None,
            "weight_type": design.weight_type,
            "offset": spec.offset if spec.offset is not None else spec.has_offset or None,
            "covariance": "classical" if design.robust is None else "robust",
            "g": state.g_name,
            "model_prior": state.model_prior_name,
            "heredity": heredity if design.parents else None,
            "dilution": design.data.dilution or None,
            "method": "enumerate" if config is None else "mcmc",
            "burn": config and config.burn,
            "draws": config and config.draws,
            "chains": config and config.chains,
            "seed": config and config.seed,
            "thin": config and config.thin,
        } | deepcopy(state.options)

    def adjusted(self) -> Posterior:
        """Return the posterior with g fixed at its posterior median, and the inclusion rate at its posterior mean.

        All regressors share these two parameters, so their uncertainty induces spurious complementarity even between
        noise regressors. With both fixed, the remaining dependence is due to the data. The adjusted posterior is
        sampled or enumerated once, with the same settings as this posterior.

        Returns
        -------
        Posterior
            This posterior itself, if its g is fixed and its model prior is uniform or binomial.

        Examples
        --------
        >>> adjusted = rm.bma.fit(rm.datasets.fls().iloc[:, :9]).adjusted()
        >>> adjusted.adjusted() is adjusted
        True
        """
        return self._adjusted if self._state.has_shared_parameters else self

    @cached_property
    def _adjusted(self) -> Posterior:
        state = self._state.adjusted
        for note in state.convergence_notes:
            warn_caller(note, ConvergenceWarning)
        return Posterior(state)

    @cached_property
    def _jointness_inference(self) -> PosteriorInference:
        return PosteriorInference(self._state)

    def with_sample_size(self, sample_size: float) -> Posterior:
        """Return a copy with `sample_size` set for count-based measures. An enumeration has no default sample size.

        Parameters
        ----------
        sample_size : float
            The number of observations that the models represent.

        Returns
        -------
        Posterior
            A copy that shares the draws with this posterior.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).with_sample_size(500).sample_size
        500.0
        """
        return Posterior(replace(self._state, sample_size_override=checks.check_positive("sample_size", sample_size)))

    def with_source(self, source: str, *, command: str | None = None) -> Posterior:
        """Return a copy that records the origin of its data, for saved files and for the report.

        Parameters
        ----------
        source : str
            The name of the data, such as a file name or a citation.
        command : str, optional
            The shell command that repeats the fit. It is only displayed.

        Returns
        -------
        Posterior
            A copy that shares the draws with this posterior.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).with_source("FLS (2001)").source
        'FLS (2001)'
        """
        return Posterior(replace(self._state, source=str(source), command=command and str(command)))

    def summary(self, *, always: bool = True) -> pd.DataFrame:
        """Return one row per term, by descending inclusion probability.

        Parameters
        ----------
        always : bool
            Whether to append the regressors of `always=`.

        Returns
        -------
        DataFrame
            `pip` is the inclusion probability and `mcse` its Monte Carlo error. `mean` and `sd` are the slope's
            model-averaged moments. `positive` is the probability that its estimate is positive, given inclusion. `ess`
            and `r_hat` are the effective sample size and the split R-hat of the inclusion indicator. The slope
            statistics of a multi-column term are NaN; see `coefficients`.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9], always="Brit").summary().index[-1]
        'Brit'
        """
        diagnostics = self._state.diagnostics
        design = self._design
        slopes = self._state.slopes
        has_one_column = np.bincount(design.term_indices) == 1
        columns = {"pip": self._state.pip}
        for name, values in {"mean": slopes.mean, "sd": slopes.sd, "positive": slopes.positive_probability}.items():
            columns[name] = np.where(has_one_column, values[design.first_columns], np.nan)
        columns |= {"mcse": diagnostics.mcse, "ess": diagnostics.ess, "r_hat": diagnostics.r_hat}
        frame = pd.DataFrame(columns, design.labels.to_pandas_index().rename("variable"))
        self._annotate_table(frame)
        order = self._rank_terms()
        return frame.iloc[order if always else order[: len(design.candidate_terms)]]

    def model_size(self, *, prior: bool = False) -> pd.Series:
        """Return the posterior probability of each number of terms, not counting those of `always=`.

        Parameters
        ----------
        prior : bool
            Whether to return the prior probability instead, accounting for heredity and dilution.

        Returns
        -------
        Series
            Indexed by size, from 0 to the number of terms.

        Examples
        --------
        >>> len(rm.bma.fit(rm.datasets.fls().iloc[:, :9]).model_size())
        9
        """
        if prior:
            mass = self._state.compute_prior_size_distribution()
        else:
            mass = self._state.result.compute_size_distribution(len(self._design.candidate_terms))
        return pd.Series(mass, name="probability").rename_axis("size")

    def trace(self) -> pd.DataFrame:
        """Return the inclusion frequencies in each batch of consecutive draws.

        Returns
        -------
        DataFrame
            The fraction of draws that include each term, indexed by `chain` and `batch`. Empty for an enumeration.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls()).trace().shape
        (64, 41)
        """
        result = self._state.result
        counts = count_inclusions_by_batch(result, len(self._design.labels))
        chain_count, offset_count = result.batch_offsets.shape
        index = pd.MultiIndex.from_product([range(chain_count), range(offset_count - 1)], names=["chain", "batch"])
        terms = self._design.candidate_terms
        return pd.DataFrame(counts[:, terms] / counts[:, -1:], index, self._design.labels.to_pandas_index(terms))

    def models(self, top: int | None = None) -> Models:
        """Return the models as transactions, by descending probability, weighted by visit count or exact probability.

        Their sample size is their `coverage` times the posterior's `sample_size`, which `with_sample_size` sets.

        Parameters
        ----------
        top : int, optional
            The number of most probable models to keep. This subset is biased toward small models; `coverage` is its
            total probability.

        Returns
        -------
        Models
            A subclass of `Transactions`: jointness and clustering use these models without adjustment.

        Examples
        --------
        >>> len(rm.bma.fit(rm.datasets.fls().iloc[:, :9]).models())
        256
        """
        if top is None:
            return self._state.models_with_controls
        return self._state.build_models(top, include_controls=True)

    def _to_transactions(self) -> Models:
        return self.models()

    def best_models(self, top: int = 10) -> pd.DataFrame:
        """Return the `top` most probable models.

        Parameters
        ----------
        top : int
            The number of models.

        Returns
        -------
        DataFrame
            Each `model` with its `size`, which does not count the regressors of `always=`, its `share` of the draws,
            its `probability` and its `prior` before heredity and dilution.
            Ratios of probabilities are exact. After sampling, they are normalised by the visit counts of the 1,000
            most probable models.

        Examples
        --------
        >>> list(rm.bma.fit(rm.datasets.fls().iloc[:, :9]).best_models(3))
        ['model', 'size', 'share', 'probability', 'prior']
        """
        rows, weights, log_posteriors = self._state.distinct_models
        prior = self._state.space.prior
        best = self._state.rank_models(max(checks.check_integer("top", top), _NORMALIZING_MODEL_COUNT))
        fractions = weights[best] / weights.sum()
        odds = np.exp(log_posteriors[best] - log_posteriors[best[0]])
        probability = odds * fractions[:_NORMALIZING_MODEL_COUNT].sum() / odds[:_NORMALIZING_MODEL_COUNT].sum()
        included = rows.take(best[:top]).to_booleans()
        sizes = included.sum(axis=1)
        log_prior = np.empty(len(sizes))
        compute_log_priors(prior, rows.words[best[:top]], log_prior)
        included[:, self._design.always] = True
        columns = {"model": [tuple(self._design.labels.objects[row]) for row in included], "size": sizes}
        columns |= {"share": fractions[:top], "probability": probability[:top], "prior": np.exp(log_prior)}
        return self._annotate_table(pd.DataFrame(columns))

    def best_slopes(self, top: int = 10) -> pd.DataFrame:
        """Return the least-squares or maximum-likelihood slopes in each of the `top` most probable models.

        Parameters
        ----------
        top : int
            The number of models.

        Returns
        -------
        DataFrame
            One row per model and one column per regressor, with NaN for the regressors that the model excludes.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).best_slopes(3).shape
        (3, 8)
        """
        return pd.DataFrame(
            build_slope_matrix(self._design, self._estimate_best_models(top)),
            columns=self._design.columns.to_pandas_index(),
        )

    def _estimate_best_models(self, top: int) -> list[Estimate]:
        state = self._state
        return state.estimate_models(state.distinct_models.inclusion_rows.words[state.rank_models(top)])

    def model_table(self, top: int = 5) -> pd.DataFrame:
        """Return a regression table of the `top` most probable models.

        Parameters
        ----------
        top : int
            The number of models.

        Returns
        -------
        DataFrame
            One column per model, with the slopes of `best_slopes`. The last rows are its `R²`, its number of `terms`
            and its posterior `probability`. R² is the explained fraction of the variance, or of the deviance, that
            remains after `always=` and `absorb=`.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).model_table(3).index[-3:].tolist()
        ['R²', 'terms', 'probability']
        """
        estimates = self._estimate_best_models(top)
        best = self.best_models(top)
        slopes = pd.DataFrame(build_slope_matrix(self._design, estimates).T, self._design.columns.to_pandas_index())
        r_squared = [1 - estimate.unexplained_fraction for estimate in estimates]
        footer = {"R²": r_squared, "terms": best["size"], "probability": best["probability"]}
        table = pd.concat([slopes.iloc[self._rank_columns()].dropna(how="all"), pd.DataFrame(footer).T])
        table.attrs = {display.FOOTER_ROWS: list(footer)}
        self._annotate_table(table, "Estimates in the most probable models", layout="rows")
        return table.rename(columns=lambda index: f"model {index + 1}").rename_axis("variable")

    def jointness_mcse(self, measure: MeasureLike = "yule_q") -> pd.DataFrame:
        """Return the Monte Carlo standard error of each entry of `rulemine.jointness(self, measure)`.

        Parameters
        ----------
        measure : str, Measure or callable
            Any measure of the 2×2 table.

        Returns
        -------
        DataFrame
            One row and one column per regressor; 0 for an enumeration.

        Examples
        --------
        >>> float(rm.bma.fit(rm.datasets.fls().iloc[:, :9]).jointness_mcse("phi").loc["Brit", "French"])
        0.0
        """
        index = self._design.labels.to_pandas_index()
        tables = self._state.pair_tables
        a, b = np.indices((len(index), len(index))).reshape(2, -1)
        errors = tables.compute_mcse(tables.make_statistic(get(measure), self.sample_size), a, b)
        table = pd.DataFrame(errors.reshape(len(index), -1), index, index)
        return self._annotate_table(table, "Monte Carlo standard errors of jointness", layout="matrix")

    def estimate_jointness(self, measures: MeasureLike | Iterable[MeasureLike], items: Iterable[Label]) -> pd.DataFrame:
        """Return measures of jointness in the adjusted posterior, with their Monte Carlo standard errors.

        The estimates are those of the columns such as `adjusted_yule_q` of `rulemine.jointness_pairs`.

        Parameters
        ----------
        measures : str, Measure, callable or a list of them
            Any measures of the 2×2 table.
        items : iterable
            The terms to pair.

        Returns
        -------
        DataFrame
            One row per ordered pair (`a`, `b`) of `items`. `["value"]` and `["mcse"]` have one column per measure. Both
            are NaN if `a` is `b`, or if the chains hardly visited one of the pair's four cells.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).estimate_jointness("phi", ["Brit", "French"])["value"].shape
        (4, 1)
        """
        resolved_measures = list(map(get, normalize_measure_list(measures)))
        terms = pd.unique(self._design.labels.get_ids(items, "items"))
        a, b = terms.repeat(len(terms)), np.tile(terms, len(terms))
        estimates = self._jointness_inference.estimate_adjusted_pairs(a, b, resolved_measures)
        values = np.where(a == b, np.nan, np.vstack([estimates.values[1:], estimates.errors[1:]]))
        labels = self._design.labels.to_pandas_index(terms)
        columns = pd.MultiIndex.from_product([["value", "mcse"], [measure.name for measure in resolved_measures]])
        return pd.DataFrame(values.T, pd.MultiIndex.from_product([labels, labels], names=["a", "b"]), columns)

    def compute_influence(self) -> pd.DataFrame:
        """Return the change in each inclusion probability without each row, or each cluster if errors are clustered.

        The models are reweighted, not sampled again. A `ConvergenceWarning` names the rows or clusters without which
        fewer than 20 effective draws remain; refit without them.

        Returns
        -------
        DataFrame
            One row per row or cluster of the data, and one column per term that is not in `always`.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).compute_influence().shape
        (72, 8)
        """
        labels, changes, draw_counts = compute_influence(self._state)
        if imprecise := labels[~(draw_counts >= _MIN_INFLUENCE_DRAWS)].tolist():
            warn_caller(
                f"Without {format_values(imprecise)}, few sampled models remain probable, "
                "so the changes are imprecise. Refit without each to confirm them.",
                ConvergenceWarning,
            )
        table = pd.DataFrame(changes, labels, self._design.labels.to_pandas_index())
        description = f"Change in PIP without each {labels.name or 'row'}"
        return self._annotate_table(table.iloc[:, self._design.candidate_terms], description, layout="matrix")

    def save(self, path: FilePath, *, include_data: bool = False) -> None:
        """Atomically write a Parquet file with every draw, readable by `rulemine.load`.

        Parameters
        ----------
        path : str or path
            The file to write.
        include_data : bool
            Whether the file may contain rows of the data. If False, a logit or Poisson posterior stores the slopes of
            only its 500 most probable models, and a fixed-effect level with a single row is omitted.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls()).save("posterior.parquet")
        """
        store.write_object(path, serialize_state(self._state, include_data=include_data))

    def describe(self) -> str:
        """Return a one-line description of how the posterior was computed.

        Returns
        -------
        str
            The numbers of regressors and rows, the priors, the method and the mean model size.

        Examples
        --------
        >>> rm.bma.fit(rm.datasets.fls().iloc[:, :9]).describe()[:39]
        'Plain posterior: 8 regressors, 72 rows;'
        """
        state = self._state
        config = state.result.config
        regressors = display.pluralize(len(self._design.candidate_terms), "regressors")
        if self.always:
            regressors += f" and {len(self.always):,} in every model"
        if absorbed_columns := self.settings["absorb"]:
            regressors += f", fixed effects for {' and '.join(map(str, absorbed_columns))}"
        family = {"gaussian": "", "binomial": " of logit models", "poisson": " of Poisson models"}[self._design.family]
        if config is None:
            method = f"all {len(state.result.words):,} models, exact"
        else:
            thinning = f", {config.thin} steps apart," if config.thin > 1 else ""
            status = "converged" if self.converged else "NOT converged"
            method = f"{config.draws:,} draws{thinning} in {display.pluralize(config.chains, 'chains')}, {status}"
        if state.has_shared_parameters:
            kind = "Plain posterior"
        else:
            kind = "Adjusted posterior" if state.was_adjusted else "Posterior"
        return (
            f"{kind}{family}: {regressors}, {self._describe_sample()}; g: {state.g_name}, "
            f"model prior: {self._describe_model_prior()}; {method}; mean size {state.diagnostics.pip.sum():.1f}"
        )

    def _describe_sample(self) -> str:
        design = self._design
        phrases = [f"{design.row_count:,} rows"]
        if design.weight_type is not None:
            size_name = "N" if design.weight_type == "frequency" else "effective N"
            phrases.append(f"{design.weight_type} weights ({size_name} = {design.sample_size:,})")
        if design.robust is not None and design.robust.cluster_count is None:
            phrases.append("heteroskedasticity-robust errors")
        elif design.robust is not None:
            name = self.settings["cluster_by"]
            source = "" if name is True else f" by {name}"
            phrases.append(f"errors clustered{source} ({design.robust.cluster_count:,} clusters)")
        return ", ".join(phrases)

    def _describe_model_prior(self) -> str:
        settings = self.settings
        phrases = [self._state.model_prior_name]
        for name, phrase in {"prior_size": "prior size", "max_size": "maximum size", "dilution": "dilution"}.items():
            if settings.get(name) is not None:
                phrases.append(f"{phrase} {settings[name]:g}")
        if isinstance(rate := settings.get("prior_inclusion"), float) and not self._state.was_adjusted:
            phrases.append(f"prior inclusion {rate:g}")
        if forced_count := len(self._state.space.prior.forced):
            phrases.append(f"{forced_count:,} forced")
        return ", ".join(phrases)

    def _list_table_notes(self) -> list[str]:
        return [self.describe(), *self.notes]

    def _annotate_table(
        self, table: pd.DataFrame, *description: str, layout: display.TableLayout | None = None
    ) -> pd.DataFrame:
        table.attrs["notes"] = self.notes
        return display.annotate_table(table, *description, self.describe(), layout=layout)

    def _build_latex_table(self) -> pd.DataFrame:
        """Return the summary for LaTeX export, with one row per slope."""
        slopes = self._state.slopes
        columns = {
            "pip": slopes.pip,
            "mean": slopes.mean,
            "sd": slopes.sd,
            "positive": slopes.positive_probability,
        }
        categories = self._design.spec.categories.items()
        # The sign of a two-level category's slope depends on its level, so the label includes that.
        level_labels = {name: f"{name}[T.{levels[1]}]" for name, levels in categories if len(levels) == 2}
        return self._annotate_table(self._build_slope_frame(columns).rename(index=level_labels))

    def _build_preview(self) -> tuple[str, pd.DataFrame]:
        table = self.summary(always=False).drop(columns=["mcse", "ess", "r_hat"] if self.is_exact else [])
        lines = [self.describe(), *self.notes]
        if self.always:
            lines.append("The regressors in every model are not ranked; summary() has their slopes.")
        if len(self._design.columns) > len(self.items):
            lines.append("A term of several columns has its slopes in coefficients().")
        if len(table) > _MAX_PREVIEW_ROWS:
            lines.append(f"The first {_MAX_PREVIEW_ROWS} of {len(table):,} regressors are shown.")
        return "\n".join(lines), table[:_MAX_PREVIEW_ROWS].reset_index()

    def __repr__(self) -> str:
        return display.render_text(*self._build_preview())

    def _repr_html_(self) -> str:
        return display.render_html(*self._build_preview())


def restore_posterior(saved: SavedObject) -> Posterior | Models:
    if saved.kind == "posterior":
        return Posterior(deserialize_state(saved))
    return Models(deserialize_database(saved), saved.metadata["coverage"], saved.metadata.get("posterior", "plain"))
