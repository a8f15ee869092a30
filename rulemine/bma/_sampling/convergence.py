"""Monte Carlo errors and convergence diagnostics, by the method of batch means."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rulemine._core.rows import PackedRows
from rulemine._utils.messages import format_option
from rulemine._utils.parallel import map_tasks
from rulemine._utils.types import FloatArray, Int64Array, IntArray, Label
from rulemine.bma._sampling.result import SamplerResult

MAX_R_HAT = 1.01
MIN_ESS = 400  # each batch then spans several autocorrelation times, as the batch means estimator requires
_MIN_INCLUSION_VARIANCE = 0.001  # terms with a lower variance are excluded from the median effective sample size


class Diagnostics(NamedTuple):
    """The mean, Monte Carlo error, effective sample size and split R-hat of each term's inclusion indicator."""

    pip: FloatArray
    mcse: FloatArray
    ess: FloatArray
    r_hat: FloatArray
    median_ess: float

    @classmethod
    def from_exact_pip(cls, pip: FloatArray) -> Diagnostics:
        return cls(pip, np.zeros(len(pip)), np.full(len(pip), np.inf), np.ones(len(pip)), np.inf)

    @property
    def min_ess(self) -> float:
        return min(self.ess.min(), self.median_ess)


def count_inclusions_by_batch(result: SamplerResult, term_count: int) -> Int64Array:
    """Count, per batch of `result`, the draws that include each of the `term_count` terms, followed by all draws."""

    def count_inclusions(batch: slice) -> Int64Array:
        run_lengths = result.weights[batch].astype(np.int64)
        return np.append(PackedRows(result.words[batch], term_count).count_items(run_lengths), run_lengths.sum())

    return np.array(map_tasks(count_inclusions, result.batches)).reshape(-1, term_count + 1)


def compute_diagnostics(result: SamplerResult, term_count: int, free_terms: IntArray) -> Diagnostics:
    counts = count_inclusions_by_batch(result, term_count)
    draws = counts[:, -1].sum()
    pip = counts[:, :-1].sum(axis=0) / draws
    variance = pip * (1 - pip)
    squared_error = (counts[:, :-1] / counts[:, -1:]).var(axis=0, ddof=1) / len(counts)
    half_chain_counts = counts.reshape(2 * len(result.batch_offsets), -1, term_count + 1).sum(axis=1)
    means = half_chain_counts[:, :-1] / half_chain_counts[:, -1:]
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = np.where(variance > 0, np.minimum(variance / squared_error, draws), draws)
        r_hat = np.where(variance > 0, np.sqrt(1 + means.var(axis=0, ddof=1) / (means * (1 - means)).mean(axis=0)), 1)
    is_uncertain = variance > _MIN_INCLUSION_VARIANCE
    if is_uncertain.any():
        median_ess = float(np.median(ess[is_uncertain]))
    else:
        median_ess = max(draws / (2 * len(free_terms) + 1), 1.0)
    # A state that the chains visited rarely or never may still have a probability of about 1 / `median_ess`.
    squared_error[free_terms] += 1 / median_ess**2
    return Diagnostics(pip, np.sqrt(squared_error), ess, r_hat, median_ess)


def estimate_length_factor(diagnostics: Diagnostics) -> float:
    """Estimate from `diagnostics` the factor by which the chains must lengthen to converge; at most 1 if converged."""
    return max(MIN_ESS / diagnostics.min_ess, (diagnostics.r_hat.max() - 1) / (MAX_R_HAT - 1))


def format_convergence_warning(diagnostics: Diagnostics, term_names: list[Label], subject: str) -> str | None:
    """Return a message that begins with `subject` and names the failed `diagnostics`, or None if all passed.

    For each failed diagnostic, the message names the worst term by its entry in `term_names`.
    """
    reasons = []
    if (r_hat := diagnostics.r_hat.max()) > MAX_R_HAT:
        name = term_names[diagnostics.r_hat.argmax()]
        reasons.append(f"R-hat is {r_hat:.3f} for {name!r} (it should be under {MAX_R_HAT})")
    if (ess := diagnostics.min_ess) < MIN_ESS:
        name = term_names[diagnostics.ess.argmin()]
        reasons.append(f"the effective sample size is {ess:.0f} for {name!r} (it should be over {MIN_ESS})")
    if not reasons:
        return None
    remedy = f"Raise {format_option('draws')} and {format_option('burn')}."
    return f"{subject} have NOT converged: {' and '.join(reasons)}. {remedy}"


def compute_jackknife_error(replicates: Iterable[FloatArray]) -> FloatArray:
    """Return the standard error of a statistic from `replicates`, its values with each batch omitted in turn."""
    iterator = iter(replicates)
    first = next(iterator)
    total = np.zeros_like(first)
    sum_of_squares = np.zeros_like(first)
    count = 1
    with np.errstate(invalid="ignore"):
        for replicate in iterator:
            total += replicate - first
            sum_of_squares += (replicate - first) ** 2
            count += 1
        return np.sqrt(np.maximum(sum_of_squares - total**2 / count, 0) * (count - 1) / count)
