"""Runs the Markov chains of MC³, with additional jumps between the modes of the posterior."""

import numpy as np

from rulemine._utils.parallel import check_cancelled, map_tasks, open_progress_bar, split_range
from rulemine._utils.progress import Progress
from rulemine._utils.types import FloatArray, IntArray, UInt64Array
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._kernels.sampler import CHAIN, Chain, DrawBuffers, ModeJumps, advance_chain
from rulemine.bma._sampling.model_space import (
    allocate_model_buffers,
    allocate_moments,
    compute_log_posteriors,
    compute_model_sizes,
    count_columns,
    count_terms,
    decode_model,
    drop_infeasible_terms,
    encode_model,
    pool_moments,
)
from rulemine.bma._sampling.modes import Modes
from rulemine.bma._sampling.result import SamplerConfig, SamplerResult

_BATCH_COUNT = 64  # over all chains, for Monte Carlo errors
_STEPS_PER_CHUNK = 2**15
_MAX_INITIAL_SIZE = 60
_SCHEDULE_LENGTH = 2**12


class _ChainRunner:
    """Runs one chain with its own random generator, so that the draws do not depend on the number of threads."""

    def __init__(
        self, space: ModelSpace, initial_model: UInt64Array, generator: np.random.Generator, progress: Progress
    ) -> None:
        self._space = space
        self._generator = generator
        self._progress = progress
        self.moments = allocate_moments(count_columns(space))
        self._buffers = allocate_model_buffers(space)
        inclusion_bits = drop_infeasible_terms(space, initial_model)
        [log_posterior], _ = compute_log_posteriors(space, inclusion_bits[None], self._buffers)
        is_included = np.isin(space.prior.free, decode_model(space, inclusion_bits))
        order = space.prior.free[np.argsort(~is_included, kind="stable")]
        inverse_order = np.zeros(count_terms(space), np.int64)
        inverse_order[order] = np.arange(len(order))
        self._state = np.zeros(1, CHAIN)
        self._state["log_posterior"] = log_posterior
        self._state["included_count"] = is_included.sum()
        self._chain = Chain(inclusion_bits, inclusion_bits.copy(), order, inverse_order, self._state)

    @property
    def cost(self) -> int:
        """The cumulative cost of this chain's steps, in deterministic units of about a nanosecond."""
        return int(self._buffers.proposal["cost"][0])

    def run_burn_in(self, step_count: int, jumps: ModeJumps) -> ModeJumps:
        """Run `step_count` unrecorded steps, and return `jumps` with this chain's proposal and acceptance counts."""
        chain_jumps = _copy_jump_counts(jumps)
        for start, stop in split_range(step_count, _STEPS_PER_CHUNK):
            self._run_chain_steps(stop - start, chain_jumps, self._allocate_draw_buffers(0, 1))
        return chain_jumps

    def draw_batches(self, batch_lengths: IntArray, thin: int, jumps: ModeJumps) -> list[list[DrawBuffers]]:
        """Return one batch of draws for each entry of `batch_lengths`, each as a list of chunks.

        Draws are `thin` steps apart, and a step may propose one of `jumps`.
        """
        chain_jumps = _copy_jump_counts(jumps)
        output = self._allocate_draw_buffers(_STEPS_PER_CHUNK, thin)
        return [
            [
                self._run_chain_steps(stop - start, chain_jumps, output)
                for start, stop in split_range(length * thin, _STEPS_PER_CHUNK)
            ]
            for length in batch_lengths.tolist()
        ]

    def _allocate_draw_buffers(self, capacity: int, thin: int) -> DrawBuffers:
        words = np.empty((capacity, len(self._chain.proposed_bits)), np.uint64)
        return DrawBuffers(words, np.empty(capacity, np.int32), np.empty(capacity), self.moments, thin)

    def _run_chain_steps(self, step_count: int, jumps: ModeJumps, output: DrawBuffers) -> DrawBuffers:
        """Advance the chain by `step_count` steps, and return a copy of the entries that it wrote to `output`."""
        uniforms = self._generator.random((step_count, 3))
        self._state["run_count"] = 0
        while len(uniforms):
            check_cancelled()
            with np.errstate(over="ignore"):
                completed_count = advance_chain(self._space, self._buffers, self._chain, jumps, uniforms, output)
            uniforms = uniforms[completed_count:]
            self._progress.advance(completed_count)
        run_count = self._state["run_count"][0]
        return output._replace(
            words=output.words[:run_count].copy(),
            run_lengths=output.run_lengths[:run_count].copy(),
            log_posteriors=output.log_posteriors[:run_count].copy(),
        )


def _copy_jump_counts(jumps: ModeJumps) -> ModeJumps:
    return jumps._replace(attempt_counts=jumps.attempt_counts.copy(), acceptance_counts=jumps.acceptance_counts.copy())


def _choose_initial_models(
    space: ModelSpace, mode_words: UInt64Array, chain_count: int, generator: np.random.Generator
) -> list[UInt64Array]:
    """Return `chain_count` overdispersed initial models of `space`.

    Half are local modes from `mode_words`, each at the maximum Hamming distance from the previous initial models. The
    others are random models of evenly spaced sizes, drawn with `generator`.
    """
    models = [mode_words[0]]
    while len(models) < (chain_count + 1) // 2:
        distances = np.min([compute_model_sizes(mode_words ^ model) for model in models], axis=0)
        models.append(mode_words[distances.argmax()])
    max_size = min(len(space.prior.log_priors_by_size) - 1, _MAX_INITIAL_SIZE)
    for size in np.linspace(max_size, 0, chain_count // 2).astype(int):
        terms = np.append(space.prior.forced, generator.permutation(space.prior.free)[:size])
        models.append(encode_model(space, terms))
    return models


def _schedule_jumps(masks: UInt64Array, jump_probability: float, weights: FloatArray) -> ModeJumps:
    """Return `ModeJumps` that propose `masks` in proportion to `weights`, with attempt and acceptance counts of 0."""
    repeats = np.ceil(weights / weights.sum() * _SCHEDULE_LENGTH).astype(np.int64)
    schedule = np.repeat(np.arange(len(masks)), repeats)
    counts = np.zeros(len(masks), np.int64)
    return ModeJumps(masks, schedule, jump_probability if len(masks) else 0.0, counts, counts.copy())


def _tune_jumps(jumps_by_chain: list[ModeJumps]) -> ModeJumps:
    """Schedule each jump in proportion to √(acceptance rate / cost), which minimises the summed variance.

    The acceptance rates are pooled over `jumps_by_chain`.
    """
    masks = jumps_by_chain[0].masks
    proposal_counts = sum(jumps.attempt_counts for jumps in jumps_by_chain)
    acceptance_counts = sum(jumps.acceptance_counts for jumps in jumps_by_chain)
    weights = np.sqrt((acceptance_counts + 0.1) / (proposal_counts + 1) / (compute_model_sizes(masks) + 1))
    return _schedule_jumps(masks, jumps_by_chain[0].probability, weights)


def run_chains(
    space: ModelSpace, modes: Modes, config: SamplerConfig, jump_probability: float, generator: np.random.Generator
) -> SamplerResult:
    """Run the chains of `config`, in which a step proposes a jump between `modes` with `jump_probability`.

    Jumps are tuned during burn-in only, so the draws come from one fixed, reversible transition kernel.
    """
    chain_count = config.chains
    batches_per_chain = min(max(2, _BATCH_COUNT // chain_count // 2 * 2), config.draws // chain_count // 2 * 2)
    batch_count = chain_count * batches_per_chain
    batch_lengths = np.diff(np.arange(batch_count + 1) * config.draws // batch_count).reshape(chain_count, -1)
    initial_models = _choose_initial_models(space, modes.words, chain_count, generator)
    untuned_jumps = _schedule_jumps(modes.jump_masks, jump_probability, np.ones(len(modes.jump_masks)))
    burn_in_steps = config.burn * config.thin // chain_count
    with open_progress_bar("Sampling models", (config.burn + config.draws) * config.thin) as progress:
        runners = [
            _ChainRunner(space, model, chain_generator, progress)
            for model, chain_generator in zip(initial_models, generator.spawn(chain_count), strict=True)
        ]
        jumps = _tune_jumps(map_tasks(lambda runner: runner.run_burn_in(burn_in_steps, untuned_jumps), runners))
        batches_by_chain = map_tasks(
            lambda chain: runners[chain].draw_batches(batch_lengths[chain], config.thin, jumps), range(chain_count)
        )
    batches = [batch for chain_batches in batches_by_chain for batch in chain_batches]
    offsets = np.cumsum([0, *(sum(len(chunk.run_lengths) for chunk in batch) for batch in batches)])
    chunk_arrays = [(chunk.words, chunk.run_lengths, chunk.log_posteriors) for batch in batches for chunk in batch]
    words, run_lengths, log_posteriors = map_tasks(np.concatenate, list(zip(*chunk_arrays, strict=True)))
    return SamplerResult(
        words=words,
        weights=run_lengths,
        log_posteriors=log_posteriors,
        batch_offsets=offsets[np.arange(chain_count)[:, None] * batches_per_chain + np.arange(batches_per_chain + 1)],
        moments=pool_moments([runner.moments for runner in runners], np.full(chain_count, 1 / config.draws)),
        config=config,
        cost=sum(runner.cost for runner in runners),
    )
