"""Tests of preprocessing before models are compared: controls, collinearity and row identifiers."""

import io
from math import lgamma

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.bma import fit
from tests.helpers import run_command
from tests.oracles import bma as bma_oracle
from tests.oracles.itemsets import iterate_subsets

METHODS = [{"method": "enumerate"}, {"method": "mcmc", "burn": 10_000, "draws": 300_000}]


@pytest.fixture(scope="module")
def panel():
    """Return a panel of 30 countries over 10 years, and the names of the dummies for all countries but the first."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    dummies = pd.get_dummies(np.repeat(np.arange(30), 10), prefix="country", drop_first=True)
    frame["y"] = 0.2 * frame["a"] + frame["b"] + rng.normal(size=300)
    return frame.join(dummies), list(dummies)


@pytest.mark.parametrize("options", METHODS)
@pytest.mark.parametrize("g", ["hyper-uip", "bric", "ebl"])
def test_adding_controls_to_y_changes_only_their_own_slopes(panel, options, g):
    frame, dummies = panel
    constants = pd.Series(np.random.default_rng(1).normal(0, 10, len(dummies)), dummies)
    before = fit(frame, always=dummies, g=g, **options).summary()
    after = fit(frame.assign(y=frame["y"] + frame[dummies] @ constants), always=dummies, g=g, **options).summary()
    before.loc[dummies, "mean"] += constants
    np.testing.assert_allclose(after[["pip", "mean", "sd"]], before[["pip", "mean", "sd"]], atol=1e-8)


@pytest.mark.parametrize("g", ["uip", "ric"])
def test_controls_match_the_joint_posterior(g):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 7)) @ (np.eye(7) + 0.3) + 5
    y = x[:, 0] + 0.4 * x[:, 3] + rng.normal(size=25)
    posterior = fit(x, y, always=[0, 1, 2], g=g, model_prior="uniform")
    expected = bma_oracle.average_models_with_controls(x[:, :3], x[:, 3:], y, {"uip": 25, "ric": 4**2}[g])
    np.testing.assert_allclose(posterior.summary().sort_index()[["pip", "mean", "sd"]].T, expected, rtol=1e-7)
    np.testing.assert_allclose(posterior.predict(x), y.mean() + (x - x.mean(axis=0)) @ expected[1])
    best = posterior.best_slopes(1).iloc[0].dropna()
    np.testing.assert_allclose(best, bma_oracle.compute_exact_fit(x[:, best.index], y)[1])


def test_control_slopes_when_model_probabilities_underflow():
    x = np.random.default_rng(0).normal(size=(5000, 3))
    summary = fit(x[:, :2], 9 * x[:, 1] + x[:, 2], always=0).summary()
    assert summary["sd"][0] == pytest.approx(5000**-0.5, rel=0.05)


def test_controls_are_excluded_from_rankings(panel, tmp_path):
    frame, dummies = panel
    posterior = fit(frame, always=dummies)
    assert posterior.always == dummies == posterior.summary().index[5:].tolist()
    sizes = posterior.model_size()
    assert sizes @ sizes.index == pytest.approx(posterior.summary()["pip"][:5].sum())
    assert f"mean size {sizes @ sizes.index:.1f}" in repr(posterior)
    assert (len(rm.jointness_pairs(posterior)), len(rm.jointness_triplets(posterior))) == (10, 30)
    assert list(rm.cluster(posterior).profiles) == list("abcde")
    for plot in (rm.plot.inclusion, rm.plot.best_models, rm.plot.jointness):
        assert sorted(label.get_text() for label in plot(posterior).get_yticklabels()) == list("abcde")
    frame.to_csv(tmp_path / "panel.csv", index=False)
    process = run_command("bma", tmp_path / "panel.csv", "--always", ",".join(dummies))
    assert "country_" not in repr(posterior) + process.stdout + process.stderr


def test_controls_count_by_their_rank(panel):
    frame, dummies = panel
    is_first_country = ~frame[dummies].any(axis=1)
    extended_frame = frame.assign(first=is_first_country, one=1, size=np.repeat(np.arange(30.0) ** 2, 10))
    posterior = fit(extended_frame, always=[*dummies, "first", "one"], model_prior="uniform")
    expected = fit(frame, always=dummies, model_prior="uniform")
    pd.testing.assert_frame_equal(posterior.summary()[:5], expected.summary()[:5])
    np.testing.assert_allclose(posterior.predict(extended_frame), expected.predict(frame))
    assert posterior.summary()["pip"]["size"] == 0 and "in no model: 'size'" in posterior.notes[1]
    with pytest.raises(rm.InputError, match="explain all of 'y'"):
        fit(extended_frame.assign(y=extended_frame["size"]), always=[*dummies, "one"])


@pytest.mark.parametrize("options", METHODS)
@pytest.mark.parametrize(("years", "degree"), [(60, 3), (30, 3), (8, 3), (30, 4)])
def test_an_ill_conditioned_polynomial_matches_the_exact_fit(options, years, degree):
    rng = np.random.default_rng(0)
    year = np.resize(np.arange(1990, 1990 + years), 120)
    x = np.column_stack([*(year.astype(float) ** power for power in range(1, degree + 1)), rng.normal(size=120)])
    shape = np.polynomial.Legendre.basis(degree)((year - year.mean()) / (years / 2))
    y = 3 * shape + 0.2 * x[:, -1] + rng.normal(size=120)
    log_posteriors = {}
    for model in map(sorted, iterate_subsets(range(degree + 1), 1, degree + 1)):
        log_factor = bma_oracle.integrate_hyper_g(
            120, len(model), bma_oracle.compute_exact_fit(x[:, model], y)[0], 2 + 2 / 120
        )[0]
        log_posteriors[tuple(model)] = log_factor + lgamma(1 + len(model)) + lgamma(2 + degree - len(model))
    weights = pd.Series(np.exp(list(log_posteriors.values()) - np.max(list(log_posteriors.values()))))
    expected = [
        weights[[column in model for model in log_posteriors]].sum() / weights.sum() for column in range(degree + 1)
    ]
    posterior = fit(x, y, **options)
    summary = posterior.summary().sort_index()
    np.testing.assert_allclose(summary["pip"], expected, atol=1e-5 if posterior.is_exact else 0.01)
    assert summary["pip"][:degree].min() > 0.999 and posterior.notes == []
    best = posterior.best_slopes(1).iloc[0].dropna()
    np.testing.assert_allclose(best, bma_oracle.compute_exact_fit(x[:, best.index], y)[1], rtol=1e-4)
    assert np.std(posterior.predict(x) - 3 * shape) < 0.35


@pytest.mark.parametrize("round_trip", [lambda x: x, np.float32, lambda x: np.char.mod("%.15g", x).astype(float)])
@pytest.mark.parametrize("options", METHODS)
def test_fractions_that_sum_to_one_are_collinear_at_any_precision(round_trip, options):
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet(np.ones(4), 200)
    posterior = fit(round_trip(fractions), fractions @ [4, 8, -4, 0] + rng.normal(size=200), **options)
    assert posterior.model_size()[4] == 0 and "[0, 1, 2, 3]" in posterior.notes[0]


@pytest.mark.parametrize("name", ["rownames", "Unnamed: 0", "index", "X", "obs", "id"])
def test_row_numbers_are_excluded_from_the_regressors(name, tmp_path):
    data = rm.datasets.fls().iloc[:, :6].sort_values("y").reset_index(drop=True)
    numbered = data.assign(**{name: np.arange(1, 73)})
    posterior = fit(numbered)
    pd.testing.assert_frame_equal(posterior.summary(), fit(data).summary())
    assert f"{name!r} identifies the rows" in posterior.notes[0]
    assert fit(numbered, always=name).always == [name]
    if name == "rownames":
        numbered.drop([3, 7]).to_csv(tmp_path / "g.csv", index=False)
        assert len(pd.read_csv(io.StringIO(run_command("bma", tmp_path / "g.csv").stdout))) == 5


def test_a_trend_is_a_regressor():
    data = rm.datasets.fls().iloc[:, :4].assign(trend=np.arange(72), year=np.arange(1950, 2022) ** 2)
    assert {"trend", "year"} <= set(fit(data).items)
