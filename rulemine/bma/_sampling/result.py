"""The configuration and the result of the sampler, and the reduction of a result to representative models."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rulemine._utils.types import Array, FloatArray, Int64Array, IntArray, UInt64Array
from rulemine.bma._sampling.model_space import compute_model_sizes

_NEGLIGIBLE_PROBABILITY = 1e-30


class SamplerConfig(NamedTuple):
    """The settings of an MCMC run. `burn` and `draws` are totals over all chains."""

    burn: int
    draws: int
    chains: int
    seed: int
    thin: int = 1  # steps per draw


class SamplerResult(NamedTuple):
    """The models that MCMC or an enumeration visited, in visit order, and the moments of their slopes."""

    words: UInt64Array  # one row of inclusion bits per model
    weights: Array  # integer run lengths after MCMC; exact probabilities after an enumeration
    log_posteriors: FloatArray  # up to a constant
    batch_offsets: Int64Array  # one row of batch boundaries per chain; no rows for an enumeration
    moments: FloatArray
    config: SamplerConfig | None  # None for an enumeration
    cost: int = 0  # of running the chains, in deterministic units of about a nanosecond; not saved

    @property
    def is_exact(self) -> bool:
        return len(self.batch_offsets) == 0

    @property
    def thin(self) -> int:
        return 1 if self.config is None else self.config.thin

    @property
    def batches(self) -> list[slice]:
        return [slice(*span) for offsets in self.batch_offsets.tolist() for span in pairwise(offsets)]

    def compute_size_distribution(self, term_count: int) -> FloatArray:
        """Return the probability of each model size from 0 to `term_count`."""
        mass = np.bincount(compute_model_sizes(self.words), self.weights, term_count + 1)
        return mass / mass.sum()

    def select_representative_models(self) -> tuple[UInt64Array, FloatArray]:
        """Return the inclusion bits and the probabilities of a subsample that approximates the posterior."""
        indices, probabilities = select_representatives(self.weights, 2**16 if self.is_exact else 2**12)
        return self.words[indices], probabilities


def select_representatives(weights: Array, sample_size: int) -> tuple[IntArray, FloatArray]:
    """Return the indices and the probabilities of about `sample_size` models that approximate `weights`.

    A model with a probability above 1 / `sample_size` is kept with that probability. The others are reduced by
    systematic sampling: one model is selected from each equal interval of their cumulative weight.
    """
    probabilities = weights / weights.sum()
    is_large = probabilities > (_NEGLIGIBLE_PROBABILITY if len(probabilities) <= sample_size else 1 / sample_size)
    cumulative = np.cumsum(np.where(is_large, 0, probabilities))
    interval_count = int(np.ceil(cumulative[-1] * sample_size)) if len(probabilities) > sample_size else 0
    midpoints = (np.arange(interval_count) + 0.5) * cumulative[-1] / max(interval_count, 1)
    probabilities[~is_large] = 0
    np.add.at(probabilities, np.searchsorted(cumulative, midpoints), cumulative[-1] / max(interval_count, 1))
    indices = np.flatnonzero(probabilities)
    return indices, probabilities[indices]
