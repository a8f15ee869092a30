"""The entry point of Bayesian model averaging: validates the options, builds the model space and samples it."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rulemine._core.rows import count_words
from rulemine._utils import checks
from rulemine._utils.messages import format_option, format_option_name, warn_caller
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import ColumnLike, FrameLike, Label
from rulemine.bma._covariance.estimation import estimate_error_covariance
from rulemine.bma._design.columns import FAMILIES
from rulemine.bma._design.design import make_design
from rulemine.bma._design.regressors import DesignOptions, read_regressors, report_dropped_rows
from rulemine.bma._kernels.linear import LinearLikelihood
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._posterior.posterior import Posterior
from rulemine.bma._posterior.state import PosteriorState
from rulemine.bma._sampling import priors
from rulemine.bma._sampling.likelihoods import build_likelihood
from rulemine.bma._sampling.model_space import count_terms, encode_model, is_feasible
from rulemine.bma._sampling.result import SamplerConfig
from rulemine.bma._sampling.sampler import DEFAULT_BURN, DEFAULT_DRAWS, run_sampler
from rulemine.errors import ConvergenceWarning, InputError

# The maximum numbers of free terms that method="auto" enumerates, and that method="enumerate" accepts.
_LINEAR_ENUMERATION_LIMITS = (20, 27)
_GLM_ENUMERATION_LIMITS = (14, 22)
_MAX_CHAINS = 256
_MAX_STORED_WORDS = 2**30


@use_execution_context
def fit(
    data: FrameLike,
    y: Label | ColumnLike = "y",
    *,
    formula: str | None = None,
    family: str = "gaussian",
    g: str | float | None = None,
    model_prior: str | None = None,
    prior_size: float | None = None,
    prior_inclusion: float | Mapping[Label, float] | ColumnLike = None,
    max_size: int | None = None,
    hyper_a: float | None = None,
    always: Label | Iterable[Label] = (),
    absorb: Label | Iterable[Label] = (),
    cluster_by: Label | ColumnLike = None,
    covariance: str = "auto",
    allow_lagged_outcome: bool = False,
    weights: Label | ColumnLike = None,
    weight_type: str | None = None,
    offset: Label | ColumnLike = None,
    groups: Mapping[Any, Label | Iterable[Label]] | None = None,
    heredity: str = "strong",
    dilution: float = 0,
    method: str = "auto",
    burn: int = DEFAULT_BURN,
    draws: int = DEFAULT_DRAWS,
    chains: int | None = None,
    seed: int | None = 0,
    missing: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Average over the regressions of `y` on every subset of the terms.

    A term is a column of numbers, all dummies of a column of text or categories, or a term of the formula.

    Parameters
    ----------
    data : table or matrix
        One column per regressor. A column of row names or row numbers is omitted and reported in `Posterior.notes`.
    y : label or array
        The outcome column, or its values.
    formula : str, optional
        For example "log(y) ~ a + b * c + C(year)", in Formulaic's syntax. By default every other column is a term.
    family : str
        "gaussian", "binomial" (logit) or "poisson" (log).
    g : str or float, optional
        The prior on the slopes: "uip", "bric", "ric", "hq", "ebl", "hyper", "hyper-uip", "hyper-bric", "zellner-siow",
        "bic" or a number. With classical errors, the default is "hyper-uip", and logit and Poisson models support only
        "bic". With clustered or robust errors, the default is "hyper", and the prior does not shrink the slopes.
    model_prior : str, optional
        "uniform", "binomial" or "beta-binomial". By default "beta-binomial", or "binomial" if `prior_inclusion` has
        probabilities between 0 and 1.
    prior_size : float, optional
        The expected number of free regressors, which are neither in `always` nor forced. By default half of them.
    prior_inclusion : float, sequence or mapping, optional
        The prior inclusion probability of each regressor, instead of `prior_size`. A mapping with only the values 1 and
        0 forces or excludes those regressors, and the others keep `model_prior` and `prior_size`.
    max_size : int, optional
        The maximum number of terms in a model, not counting those of `always`.
    hyper_a : float, optional
        The parameter a of the hyper-g prior. With `g="hyper"`, the default is 3.
    always : label or list of labels
        Regressors that are in every model, with a flat prior like the intercept's.
    absorb : label or list of labels
        Columns whose fixed effects are in every model.
    cluster_by : label or array, optional
        The cluster of each row, such as the study of an estimate. Errors may be correlated within a cluster. At least
        10 clusters are required. A row with a missing value is its own cluster. The column is not a regressor.
    covariance : str
        "auto" clusters the errors by `cluster_by`, else by the first column of `absorb`, and is otherwise "classical".
        "robust" allows for heteroskedasticity, and clusters only by `cluster_by`. "classical" assumes independent
        errors, even with `cluster_by`. The covariance affects inclusion probabilities, intervals and jointness.
    allow_lagged_outcome : bool
        Whether to accept a lagged outcome as a regressor together with `absorb`, despite the Nickell bias.
    weights : label or array, optional
        The weight of each row. See `weight_type`.
    weight_type : str, optional
        "frequency" repeats each row, and "sampling" uses Kish's effective sample size. By default, the weights of a
        linear model are precisions, such as inverse squared standard errors. Those of a logit or Poisson model are
        sampling weights if fractional, and frequencies if they are integers and one is 1; other integers are an error.
        The weights of a Poisson rate, whose products with `y` are integers, are its exposures.
    offset : label or array, optional
        A term with the coefficient 1, such as the logarithm of an exposure. Predictions require a label.
    groups : mapping, optional
        Maps a group name to the columns or terms that are included or excluded jointly, as one term.
    heredity : str
        An interaction requires all its parents ("strong"), at least one parent ("weak"), or "none".
    dilution : float
        A model's prior is multiplied by the determinant of its correlation matrix to this power, typically 1.
    method : str
        "enumerate", "mcmc", or "auto", which enumerates up to 20 free terms, or 14 for logit and Poisson.
    burn : int
        The number of burn-in steps to discard, over all chains.
    draws : int
        The number of draws to keep, over all chains. If `draws` is at least 3,000,000 (the default), chains that mix
        slowly are rerun with a thinning interval of up to 16.
    chains : int, optional
        The number of Markov chains, which run in parallel. The default is 16 for a linear model with up to 250 free
        regressors, unless `burn` or `draws` is below its default. Otherwise it is 4, so that each chain is longer.
    seed : int or None
        The random seed. Equal seeds produce identical draws. None generates a random seed.
    missing : str, optional
        "drop" omits the rows with a missing value.
    threads : int, optional
        The number of threads. By default, all cores.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long runs in a terminal or notebook.

    Returns
    -------
    Posterior
        The inclusion probabilities, the slopes and the visited models.

    Examples
    --------
    >>> rm.bma.fit(rm.datasets.fls(), y="y").summary().index[0]
    'GDP60'
    """
    checks.check_choice("family", family, FAMILIES)
    checks.check_choice("heredity", heredity, ("strong", "weak", "none"))
    if checks.check_number("dilution", dilution) < 0:
        raise InputError(f"{format_option('dilution', dilution)} is negative.", "Specify 0 or more.", option="dilution")
    controls, effects = ([] if names is None else checks.ensure_list(names) for names in (always, absorb))
    is_robust = has_robust_errors(covariance, cluster_by, effects)
    options = DesignOptions(
        y=y,
        formula=formula,
        family=family,
        always=controls,
        absorb=effects,
        groups=groups,
        weights=weights,
        missing=missing,
        named_columns=priors.get_inclusion_names(prior_inclusion),
        weight_type=weight_type,
        offset=offset,
        cluster_by=cluster_by,
        is_clustered=is_robust and (covariance == "auto" or cluster_by is not None),
        allow_lagged_outcome=allow_lagged_outcome,
    )
    notes: list[str] = []
    with report_dropped_rows(notes):
        regressors = read_regressors(data, options, notes)
        design = make_design(regressors, family, heredity, dilution)
        design = estimate_error_covariance(design, regressors, heredity, is_robust=is_robust)
    g = priors.get_default_g(family, is_robust=is_robust) if g is None else g
    g_prior = priors.parse_g_prior(g, hyper_a, design)
    hyper_a = g_prior.value if hyper_a is not None or str(g).lower() == "hyper" else None
    heredity_constraint = priors.make_heredity(design.parents, len(design.labels), is_strong=heredity == "strong")
    model_prior = priors.resolve_model_prior_name(model_prior, prior_inclusion)
    prior = priors.parse_model_prior(model_prior, prior_size, prior_inclusion, max_size, design, heredity_constraint)
    space = ModelSpace(build_likelihood(design, g_prior), prior)
    if not is_feasible(space, encode_model(space, prior.forced)):
        forced_names = design.labels.objects[prior.forced].tolist()
        raise InputError(
            f"{format_option_name('prior_inclusion')} is 1 for {forced_names}, which are collinear or lack a parent.",
            option="prior_inclusion",
        )
    state = PosteriorState(
        design=design,
        space=space,
        g_prior=g_prior,
        result=run_sampler(space, _make_sampler_config(space, method, burn, draws, chains, seed)),
        g_name=str(g) if hyper_a is None else f"hyper, a = {hyper_a:g}",
        model_prior_name=model_prior,
        regressors=regressors,
        options=_record_design_options(options)
        | {
            "g": g if isinstance(g, str) else g_prior.value,
            "hyper_a": hyper_a,
            "prior_size": None if prior_size is None else float(prior_size),
            "prior_inclusion": _record_prior_inclusion(prior_inclusion),
            "max_size": None if max_size is None else int(max_size),
            "heredity": heredity if regressors.parents else None,
        },
    )
    for note in state.convergence_notes:
        warn_caller(note, ConvergenceWarning)
    return Posterior(state)


def has_robust_errors(covariance: str, cluster_by: ColumnLike, absorb: Label | Iterable[Label]) -> bool:
    """Return whether these options of `fit` select clustered or heteroskedasticity-robust errors."""
    if checks.check_choice("covariance", covariance, ("auto", "classical", "robust")) != "auto":
        return covariance == "robust"
    return cluster_by is not None or (absorb is not None and len(checks.ensure_list(absorb)) > 0)


def _record_design_options(options: DesignOptions) -> dict[str, Any]:
    """Return the entries of `Posterior.settings` that come from `options`. They contain no values of rows."""
    cluster_by = True if np.ndim(options.cluster_by) else options.cluster_by
    groups = options.groups.items() if isinstance(options.groups, Mapping) else []
    return {
        "always": options.always or None,
        "absorb": options.absorb or None,
        "cluster_by": options.absorb[0] if cluster_by is None and options.is_clustered else cluster_by,
        "allow_lagged_outcome": bool(options.allow_lagged_outcome) or None,
        "groups": {name: checks.ensure_list(members) for name, members in groups} or None,
        "missing": options.missing,
    }


def _record_prior_inclusion(prior_inclusion: ColumnLike) -> dict[Label, float] | list[float] | float | None:
    if priors.get_inclusion_names(prior_inclusion):
        return {name: float(value) for name, value in prior_inclusion.items()}
    return None if prior_inclusion is None else np.asarray(prior_inclusion, np.float64).tolist()


def _choose_chain_count(space: ModelSpace, burn: int, draws: int) -> int:
    """Return 16 chains if each still has a burn-in of 100 steps per free term of a linear model, and otherwise 4."""
    is_long_run = burn >= DEFAULT_BURN and draws >= DEFAULT_DRAWS
    is_linear = isinstance(space.likelihood, LinearLikelihood)
    return 16 if is_linear and is_long_run and len(space.prior.free) <= DEFAULT_BURN // (16 * 100) else 4


def _make_sampler_config(
    space: ModelSpace, method: str, burn: int, draws: int, chains: int | None, seed: int | None
) -> SamplerConfig | None:
    """Validate the sampling options, and return a `SamplerConfig`, or None if `method` enumerates `space`.

    `burn` and `draws` are totals over all `chains`. If `seed` is None, a random seed is generated.
    """
    seed = secrets.randbits(32) if seed is None else checks.check_integer("seed", seed, 0)
    burn = checks.check_integer("burn", burn, 0)
    if chains is None:
        chains = _choose_chain_count(space, burn, checks.check_integer("draws", draws))
    chains = checks.check_integer("chains", chains)
    draws = checks.check_integer("draws", draws, 2 * chains)
    checks.check_choice("method", method, ["auto", "mcmc", "enumerate"])
    free_count = len(space.prior.free)
    is_linear = isinstance(space.likelihood, LinearLikelihood)
    auto_limit, enumeration_limit = _LINEAR_ENUMERATION_LIMITS if is_linear else _GLM_ENUMERATION_LIMITS
    if method == "enumerate" or (method == "auto" and free_count <= auto_limit):
        if free_count > enumeration_limit:
            raise InputError(
                f"{format_option('method', 'enumerate')} supports at most {enumeration_limit} free regressors, "
                f"not {free_count}.",
                f"Use {format_option('method', 'mcmc')}.",
                option="method",
            )
        return None
    max_draws = _MAX_STORED_WORDS // (count_words(count_terms(space)) + 2)
    if draws > max_draws or chains > _MAX_CHAINS:
        raise InputError(
            f"With these regressors, {format_option_name('draws')} is limited to {max_draws:,} and "
            f"{format_option_name('chains')} to {_MAX_CHAINS}, but they are {draws:,} and {chains}.",
            option="draws",
        )
    return SamplerConfig(burn, draws, chains, seed)
