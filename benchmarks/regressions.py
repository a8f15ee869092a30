"""Regression data with a known truth. Each generator returns (x, y), with the planted regressors first."""

import numpy as np

RegressionData = tuple[np.ndarray, np.ndarray]


def _embed_signal(x: np.ndarray, columns: slice, signal: np.ndarray, signal_scale: float) -> None:
    """Set the last of `columns` to the sum of the others plus the scaled `signal`, which only all of them identify."""
    block = x[:, columns]
    block[:, -1] = block[:, :-1].sum(axis=1) + signal_scale * signal


def make_joint_group(
    n_rows: int, n_regressors: int, group_size: int, t: float, rng: np.random.Generator
) -> RegressionData:
    """Return data with a group that predicts y only jointly, with a t statistic near `t`, and one other regressor."""
    x = rng.normal(size=(n_rows, n_regressors))
    signal, error = rng.normal(size=(2, n_rows))
    _embed_signal(x, slice(group_size), signal, rng.choice([0.02, 0.1]))
    return x, t / n_rows**0.5 * signal + x[:, group_size] + error


def make_competing_joint_groups(
    n_rows: int, n_regressors: int, group_size: int, t: float, rng: np.random.Generator, n_blocks: int = 2
) -> RegressionData:
    """Return data with `n_blocks` blocks that each identify nearly the same signal, but only when complete."""
    x = rng.normal(size=(n_rows, n_regressors))
    signal, error = rng.normal(size=(2, n_rows))
    for block in range(n_blocks):
        block_signal = signal + rng.uniform(0.1, 0.8) / t * rng.normal(size=n_rows)
        _embed_signal(x, slice(block * group_size, (block + 1) * group_size), block_signal, 0.1)
    return x, t / n_rows**0.5 * signal + error


def make_competing_sums(
    n_rows: int, n_regressors: int, group_size: int, t: float, rng: np.random.Generator
) -> RegressionData:
    """Return data with two blocks of nearly the same sum, which predicts y. A mixture of the two fits badly."""
    x = rng.normal(size=(n_rows, n_regressors))
    signal, error = rng.normal(size=(2, n_rows))
    for block in (x[:, :group_size], x[:, group_size : 2 * group_size]):
        block_signal = signal + rng.uniform(0.1, 0.8) / t * rng.normal(size=n_rows)
        block += (block_signal * group_size**0.5 - block.sum(axis=1))[:, None] / group_size
    return x, t / n_rows**0.5 * signal + error


def make_independent_groups(
    n_rows: int, n_regressors: int, group_size: int, t: float, rng: np.random.Generator
) -> RegressionData:
    """Return data with three independent groups, whose regressors predict y only jointly."""
    x = rng.normal(size=(n_rows, n_regressors))
    signals = rng.normal(size=(3, n_rows))
    for group, signal in enumerate(signals):
        _embed_signal(x, slice(group * group_size, (group + 1) * group_size), signal, 0.1)
    return x, t / n_rows**0.5 * signals.sum(axis=0) + rng.normal(size=n_rows)


def make_symmetric_groups(
    n_rows: int, n_regressors: int, group_size: int, t: float, rng: np.random.Generator
) -> RegressionData:
    """Return data that is invariant to swapping the halves of its rows and columns, so both have the same PIPs."""
    signal, error = np.tile(rng.normal(size=(2, n_rows // 2)), 2)
    half = rng.normal(size=(len(signal), n_regressors // 2))
    _embed_signal(half, slice(group_size), signal + 0.3 / t * rng.normal(size=len(signal)), 0.1)
    return np.hstack([half, np.roll(half, n_rows // 2, axis=0)]), t / n_rows**0.5 * signal + error


def make_proxies(
    n_rows: int, n_concepts: int, proxies_per_concept: int, n_noise_columns: int, rng: np.random.Generator
) -> RegressionData:
    """Return noisy proxies of `n_concepts` independent latent variables with a slope of 1, and columns of noise."""
    latent = rng.normal(size=(n_rows, n_concepts))
    measurement_errors = 0.05 * rng.normal(size=(n_rows, n_concepts * proxies_per_concept))
    measured = latent.repeat(proxies_per_concept, axis=1) + measurement_errors
    x = np.hstack([measured, rng.normal(size=(n_rows, n_noise_columns))])
    return x, latent.sum(axis=1) + rng.normal(size=n_rows)


def make_complements(
    n_rows: int, n_pairs: int, n_noise_columns: int, t: float, rng: np.random.Generator
) -> RegressionData:
    """Return data with `n_pairs` independent pairs of regressors, of which only the difference predicts y."""
    x = rng.normal(size=(n_rows, 2 * n_pairs + n_noise_columns))
    signals = rng.normal(size=(n_pairs, n_rows))
    for pair, signal in enumerate(signals):
        _embed_signal(x, slice(2 * pair, 2 * pair + 2), signal, 0.1)
    return x, t / n_rows**0.5 * signals.sum(axis=0) + rng.normal(size=n_rows)


GENERATORS = {
    "together": make_joint_group,
    "hidden_rivals": make_competing_joint_groups,
    "open_rivals": make_competing_sums,
    "several_groups": make_independent_groups,
}


def make_multimodal_data(seed: int, n_regressors: int) -> tuple[str, RegressionData]:
    """Return a title and data from the generator that `seed` selects. A third have fewer rows than regressors."""
    rng = np.random.default_rng([seed, n_regressors])
    name, generate = list(GENERATORS.items())[seed % len(GENERATORS)]
    group_size = int(rng.integers(3, 7))
    is_wide = seed % 3 == 2
    n_rows = int(rng.integers(n_regressors * 2 // 3, n_regressors)) if is_wide else int(rng.choice([60, 200, 1000]))
    # The group's inclusion probability ranges from about 0.5 to 1.
    t = float(rng.uniform(8, 40) if is_wide else rng.uniform(4, 7) if seed % 5 < 3 else rng.uniform(7, 30))
    x, y = generate(n_rows, n_regressors, group_size, t, rng)
    return f"{name}, {group_size} members, N = {n_rows}, K = {n_regressors}, t = {t:.1f}", (rng.permutation(x.T).T, y)
