"""Tests of terms, panels, weights, priors and families against an oracle with one statsmodels fit per model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import rulemine as rm
from rulemine.bma import fit
from rulemine.errors import ModelWarning
from tests.datasets import make_panel_study
from tests.oracles.statsmodels_bma import ModelAverage

DATA = make_panel_study()
REGION = pd.get_dummies(DATA["region"], drop_first=True).add_prefix("region[T.").add_suffix("]")
TERMS = {name: DATA[[name]] for name in "abcd"}
WITH_REGION = TERMS | {"region": REGION}
PRODUCT = {"a:c": (DATA["a"] * DATA["c"]).to_frame("a:c")}
EFFECTS = pd.get_dummies(DATA[["unit", "year"]].astype(str), drop_first=True)
KISH_WEIGHTS = DATA["w"] * DATA["w"].sum() / (DATA["w"] ** 2).sum()
NUMERIC_RHS = "a + b + c + d"
FULL_RHS = NUMERIC_RHS + " + region"


def has_strong_heredity(model):
    return "a:c" not in model or {"a", "c"} <= model


def has_weak_heredity(model):
    return "a:c" not in model or bool({"a", "c"} & model)


# The options of `fit`, and those of the oracle.
CASES = {
    "category": ({"formula": f"y ~ {FULL_RHS}", "g": 50}, {"terms": WITH_REGION}),
    "hyper-g": ({"formula": f"y ~ {FULL_RHS}", "g": "hyper", "hyper_a": 3}, {"terms": WITH_REGION}),
    "Zellner-Siow": ({"formula": f"y ~ {FULL_RHS}", "g": "zellner-siow"}, {"terms": WITH_REGION}),
    "BIC": ({"formula": f"y ~ {FULL_RHS}", "g": "bic"}, {"terms": WITH_REGION}),
    "group": (
        {"formula": f"y ~ {NUMERIC_RHS}", "g": 50, "groups": {"ad": ["d", "a"]}},
        {"terms": {"ad": DATA[["a", "d"]], "b": DATA[["b"]], "c": DATA[["c"]]}},
    ),
    "strong": (
        {"formula": "y ~ a * c + b + d", "g": 50},
        {"terms": TERMS | PRODUCT, "is_allowed": has_strong_heredity},
    ),
    "weak": (
        {"formula": "y ~ a * c + b + d", "g": 50, "heredity": "weak"},
        {"terms": TERMS | PRODUCT, "is_allowed": has_weak_heredity},
    ),
    "no heredity": ({"formula": "y ~ a * c + b + d", "g": 50, "heredity": "none"}, {"terms": TERMS | PRODUCT}),
    "parent in always": (
        {"formula": "y ~ a * c + b + d", "g": 50, "always": "a"},
        {
            "terms": {name: TERMS[name] for name in "bcd"} | PRODUCT,
            "controls": DATA[["a"]],
            "is_allowed": lambda model: has_strong_heredity(model | {"a"}),
        },
    ),
    "weights": ({"formula": f"y ~ {FULL_RHS}", "g": 50, "weights": "w"}, {"terms": WITH_REGION, "weights": DATA["w"]}),
    "dilution": ({"formula": f"y ~ {NUMERIC_RHS}", "g": 50, "dilution": 1.5}, {"terms": TERMS, "dilution": 1.5}),
    "effects": (
        {
            "formula": f"y ~ {NUMERIC_RHS}",
            "g": "zellner-siow",
            "absorb": ["unit", "year"],
            "weights": "w",
            "always": "region",
        },
        {"terms": TERMS, "controls": EFFECTS.join(REGION), "weights": DATA["w"]},
    ),
    "three effects": (
        {"formula": f"y ~ {NUMERIC_RHS}", "g": "bic", "absorb": ["unit", "year", "region"]},
        {"terms": TERMS, "controls": EFFECTS.join(REGION)},
    ),
    "logit": ({"formula": f"crisis ~ {FULL_RHS}", "family": "binomial"}, {"terms": WITH_REGION}),
    "logit with all": (
        {"formula": "crisis ~ a * c + b + d", "family": "binomial", "always": "region", "weights": "w"},
        {"terms": TERMS | PRODUCT, "controls": REGION, "weights": KISH_WEIGHTS, "is_allowed": has_strong_heredity},
    ),
    "diluted logit": (
        {"formula": f"crisis ~ {NUMERIC_RHS}", "family": "binomial", "dilution": 1},
        {"terms": TERMS, "dilution": 1},
    ),
    "Poisson": ({"formula": f"count ~ {FULL_RHS}", "family": "poisson"}, {"terms": WITH_REGION}),
    "Poisson with effects": (
        {"formula": f"count ~ {NUMERIC_RHS}", "family": "poisson", "absorb": ["unit", "year"]},
        {"terms": TERMS, "controls": EFFECTS},
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    options, oracle_options = CASES[request.param]
    options = options | {"covariance": "classical"}
    y = DATA[options["formula"].split()[0]]
    oracle = ModelAverage(y, g=options.get("g", "bic"), family=options.get("family", "gaussian"), **oracle_options)
    return options, fit(DATA, **options), oracle


def list_oracle_columns(posterior, oracle):
    return [name for name in posterior.coefficients().index if name in oracle.models[-1].fit.params]


def test_inclusion_and_slopes(case):
    _, posterior, oracle = case
    assert posterior.summary(always=False)["pip"].to_dict() == pytest.approx(oracle.pip.to_dict(), abs=1e-6)
    table = posterior.coefficients(0.9)
    assert len(list_oracle_columns(posterior, oracle)) >= 4
    for name in list_oracle_columns(posterior, oracle):
        slope = oracle.compute_slope(name)
        row = table.loc[name]
        assert [row["mean"], row["sd"]] == pytest.approx([slope.mean, slope.sd], rel=2e-5, abs=1e-5 * slope.sd)
        assert [row["lower"], row["upper"]] == pytest.approx(
            [slope.compute_quantile(0.05), slope.compute_quantile(0.95)], abs=0.01 * slope.sd
        )
        assert row["mean_if_in"] * row["pip"] == pytest.approx(row["mean"])
        point = row["mean_if_in"] + row["sd_if_in"]
        assert posterior.density(name, [point]).item() == pytest.approx(slope.pdf(point), rel=0.02)
    best = max(oracle.models, key=lambda model: model.probability)
    best_column = posterior.model_table(1)["model 1"]
    shared_names = best_column.index.intersection(best.fit.params.index)
    assert best_column[shared_names].tolist() == pytest.approx(best.fit.params[shared_names].tolist(), rel=1e-6)
    unexplained_fraction = (
        best.fit.ssr / best.null.ssr if oracle.family == "gaussian" else best.fit.deviance / best.null.deviance
    )
    assert [best_column["R²"], best_column["probability"]] == pytest.approx(
        [1 - unexplained_fraction, best.probability], abs=1e-6
    )


def test_mcmc_matches_enumeration(case):
    options, exact, _ = case
    sampled = fit(DATA, **options, method="mcmc", burn=4000, draws=400_000)
    summary = sampled.summary().loc[exact.summary().index]
    assert (abs(summary["pip"] - exact.summary()["pip"]) <= 5 * summary["mcse"] + 1e-9).all()
    standardized_errors = (sampled.coefficients() - exact.coefficients())["mean"] / exact.coefficients()["sd"]
    assert standardized_errors.abs().max() < 0.03
    single_threaded = fit(DATA, **options, method="mcmc", burn=4000, draws=400_000, threads=1)
    assert single_threaded.summary().equals(sampled.summary())


def test_predictions(case):
    options, posterior, oracle = case
    new = DATA[:3]
    table = posterior.predictive(new, 0.8)
    assert posterior.predict(new).tolist() == pytest.approx(table["mean"].tolist())
    columns = pd.concat([DATA, REGION, EFFECTS, *PRODUCT.values()], axis=1).assign(const=1)
    for index, row in table.iterrows():
        y = DATA.loc[index, options["formula"].split()[0]]
        if oracle.family == "gaussian":
            distribution = oracle.compute_combination(
                columns.loc[index], 1 / DATA["w"][index] if "weights" in options else 1
            )
            expected = [
                distribution.mean,
                distribution.sd,
                distribution.compute_quantile(0.1),
                distribution.compute_quantile(0.9),
                np.log(distribution.pdf(y)),
            ]
            assert row.tolist() == pytest.approx(expected, abs=0.03 if "absorb" in options else 0.003)
            assert row["mean"] == pytest.approx(distribution.mean, abs=1e-5)
            continue
        distribution = oracle.compute_combination(columns.loc[index])
        probabilities = (np.arange(4000)[:, None] + 0.5) / 4000
        if oracle.family == "binomial":
            means = special.expit(stats.norm.ppf(probabilities, distribution.means, np.sqrt(distribution.variances)))
        else:
            means = stats.gamma.ppf(
                probabilities, 1 / distribution.variances, scale=np.exp(distribution.means) * distribution.variances
            )
        likelihoods = stats.bernoulli.pmf(y, means) if oracle.family == "binomial" else stats.poisson.pmf(y, means)
        assert row["mean"] == pytest.approx(means.mean(axis=0) @ distribution.weights, rel=1e-3)
        assert row["log_density"] == pytest.approx(np.log(likelihoods.mean(axis=0) @ distribution.weights), abs=0.03)


def test_serialization_jointness_and_clustering(case, tmp_path):
    _, posterior, oracle = case
    posterior.save(tmp_path / "posterior.parquet")
    for restored in (rm.load(tmp_path / "posterior.parquet"), pickle.loads(pickle.dumps(posterior))):
        for compute_table in (
            lambda p: p.summary(),
            lambda p: p.predictive(DATA[:2]),
            lambda p: p.coefficients(),
            rm.jointness_pairs,
        ):
            pd.testing.assert_frame_equal(compute_table(restored), compute_table(posterior))
    first, second = oracle.names[:2]
    joint_probability = sum(model.probability for model in oracle.models if {first, second} <= model.terms)
    assert rm.jointness(posterior, "support").loc[first, second] == pytest.approx(joint_probability, abs=1e-6)
    assert set(rm.cluster(posterior, sweeps=6).profiles) == set(oracle.names)


@pytest.mark.parametrize(
    "options", [{}, {"dilution": 1}, {"dilution": 1, "covariance": "robust"}, {"family": "binomial", "y": "crisis"}]
)
@pytest.mark.parametrize("formula", [None, "a * region + b"])
def test_results_are_invariant_to_the_base_level(formula, options):
    if formula and options.get("dilution"):
        formula = "a + region + b"
    data = DATA[["a", "b", "region", options.get("y", "y")]]
    other = data.assign(region=pd.Categorical(data["region"], ["south", "east", "north"]))
    first, second = (fit(frame, formula=formula, **options) for frame in (data, other))
    assert "region[T.east]" in second.coefficients().index
    assert first.summary()["pip"].to_dict() == pytest.approx(second.summary()["pip"].to_dict())
    assert first.predict(data).tolist() == pytest.approx(second.predict(data).tolist())


def test_formulas_reuse_fitted_parameters_for_prediction(tmp_path):
    data = DATA.rename(columns={"b": "b 2"}).assign(y=np.exp(DATA["y"]))
    posterior = fit(data, formula="log(y) ~ scale(`b 2`) + poly(a, 2) + bs(d, df=4) + C(year) + I(c ** 2):region")
    assert posterior.items == ["scale(`b 2`)", "poly(a, 2)", "bs(d, df=4)", "year", "I(c ** 2):region"]
    posterior.save(tmp_path / "p.parquet")
    assert rm.load(tmp_path / "p.parquet").predict(data[5:6]).item() == pytest.approx(posterior.predict(data)[5])
    options = {"formula": "y ~ . + a:c", "weights": "w", "absorb": "unit", "covariance": "classical"}
    assert fit(DATA[["y", "a", "c", "w", "unit"]], **options).items == ["a", "c", "a:c"]
    with pytest.raises(rm.InputError, match="'year' contains 1999"):
        posterior.predict(data.assign(year=1999))
    unknown_rows = data[:3].assign(region=["west", None, "east"])
    assert posterior.predictive(unknown_rows, unknown="nan")["sd"].isna().tolist() == [True, True, False]


def test_terms_with_redundant_columns():
    data = DATA[(DATA["region"] != "north") | (DATA["year"] != 2001)].assign(size=lambda frame: frame["unit"] ** 2)
    options = {"absorb": "unit", "g": 1e-9, "model_prior": "uniform", "covariance": "robust"}
    posterior = fit(data, formula="y ~ region * C(year) + a * size", **options)
    assert "'region[T.north]:C(year)[T.2001]'" in " ".join(posterior.notes) and "in no model: 'size'" in " ".join(
        posterior.notes
    )
    expected = {"region": 3 / 5, "year": 3 / 5, "region:year": 1 / 5, "a": 2 / 3, "a:size": 1 / 3, "size": 0}
    assert posterior.summary()["pip"].to_dict() == pytest.approx(expected)
    pairs = rm.jointness_pairs(posterior).set_index(["a", "b"])
    assert pairs.loc[("a", "a:size"), "relation"] == "undefined"


def test_an_interaction_without_main_effects_is_detected():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 30))).add_prefix("x")
    data["y"] = data["x0"] * data["x1"] * 0.2 + rng.normal(size=3000)
    posterior = fit(data, formula="y ~ . + x0:x1", g="bric", burn=20_000, draws=100_000)
    assert posterior.summary()["pip"][["x0", "x1", "x0:x1"]].min() > 0.99


@pytest.mark.parametrize("factors", [["unit", "firm"], ["unit", "firm", "year"]])
def test_nested_and_disconnected_fixed_effects(factors):
    data = DATA.assign(firm=DATA["unit"] // 3 * 10 + DATA["year"] % 2)[["y", "a", "b", *factors]]
    absorbed = fit(data, absorb=factors, covariance="classical")
    as_dummies = fit(data.astype(dict.fromkeys(factors, "category")), always=factors)
    pd.testing.assert_frame_equal(absorbed.summary(), as_dummies.summary(always=False), rtol=1e-8)
    indexed = fit(data.set_index(factors), absorb=factors, covariance="classical")
    pd.testing.assert_frame_equal(indexed.summary(), absorbed.summary())


def test_prior_model_size():
    assert fit(DATA[["y", *"abcd"]]).model_size(prior=True).tolist() == pytest.approx([0.2] * 5)
    sizes = fit(DATA[["y", *"ab"]], prior_inclusion=[0.1, 0.5]).model_size(prior=True)
    assert sizes.tolist() == pytest.approx([0.45, 0.5, 0.05])
    heredity_sizes = fit(DATA, formula="y ~ a * c", model_prior="uniform").model_size(prior=True)
    assert heredity_sizes.tolist() == pytest.approx([0.2, 0.4, 0.2, 0.2])


@pytest.mark.parametrize("options", [{"g": "zellner-siow"}, {"g": "hyper", "hyper_a": 3}])
def test_shrinkage(options):
    oracle = ModelAverage(DATA["y"], TERMS, options["g"])
    values, probabilities = np.array(
        [(u, weight * model.probability) for model in oracle.models for u, weight in model.nodes]
    ).T
    shrinkage = fit(DATA[["y", *"abcd"]], **options).shrinkage()
    mean = values @ probabilities
    assert [shrinkage["mean"], shrinkage["sd"]] == pytest.approx(
        [mean, ((values - mean) ** 2 @ probabilities) ** 0.5], abs=2e-3
    )
    assert probabilities[values <= shrinkage["upper"]].sum() == pytest.approx(0.975, abs=0.005)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_predictive_intervals_have_nominal_coverage(family):
    """The data has few rows and weak effects, so a plug-in interval would be too narrow."""
    coverages = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(125, 6))
        signal = x @ (rng.normal(size=6) * (rng.random(6) < 0.5)) * 0.5
        y = signal + rng.normal(size=125) if family == "gaussian" else rng.poisson(np.exp(3 + signal / 4))
        table = fit(x[:25], y[:25], family=family).predictive(x[25:], 0.9)
        coverages.append(((table["lower"] <= y[25:]) & (y[25:] <= table["upper"])).mean())
    assert 0.875 < np.mean(coverages) < 0.925


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("column_name", ["rare", "split"])
def test_separation_gives_finite_slopes_and_names_the_column(family, column_name):
    y = DATA["crisis"]
    column = (
        (y == 0) & (DATA["unit"] < 4) if column_name == "rare" else y * 5 + (DATA["w"] if family == "binomial" else 0)
    )
    posterior = fit(DATA[["a", "b", "crisis"]].assign(**{column_name: column}), "crisis", family=family)
    row = posterior.coefficients().loc[column_name]
    assert row["pip"] > 0.99 and 0.5 < abs(row["mean"]) < 15 and row["sd"] < 10
    assert any("Separation" in note and repr(column_name) in note for note in posterior.notes)
    assert np.isfinite(posterior.predictive(DATA.assign(**{column_name: column})).to_numpy()).all()


def test_binary_outcome_encodings():
    data = DATA[["a", "b", "crisis"]]
    with pytest.warns(ModelWarning, match="family='binomial'"):
        assert "family=" in fit(data, "crisis").notes[-1]
    expected = fit(data, "crisis", family="binomial")
    assert not expected.notes
    for labels in ({0: "no", 1: "Yes"}, {0: False, 1: True}, {0: "calm", 1: "crisis"}):
        labelled_data = data.assign(crisis=data["crisis"].map(labels))
        pd.testing.assert_frame_equal(
            fit(labelled_data, "crisis", family="binomial").predictive(labelled_data), expected.predictive(data)
        )


def test_a_logit_of_noise_has_no_relations():
    rng = np.random.default_rng(0)
    posterior = fit(rng.normal(size=(300, 10)), rng.random(300) < 0.3, family="binomial")
    assert set(rm.jointness_pairs(posterior)["relation"]) == {"unrelated"} and len(rm.cluster(posterior)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ a + bb"}, "Did you mean 'b'"),
        ({"formula": "y ~ a +* b"}, "cannot be evaluated"),
        ({"formula": "y ~ a - 1"}, "intercept"),
        ({"formula": "y ~ a | unit"}, "absorb"),
        ({"formula": "y ~ np.load(a)"}, "cannot use 'np.load'"),
        ({"formula": "y ~ I(a.__class__)"}, "cannot use"),
        ({"formula": "y ~ open('x')"}, "cannot use 'open'"),
        ({"formula": "y ~ log(a)"}, r"'log\(a\)', row \d+, is undefined"),
        ({"formula": "y ~ a", "y": "b"}, "differ"),
        ({"weights": "a"}, "not negative"),
        ({"weights": [1, 2]}, "one value per row"),
        ({"absorb": "units"}, "Did you mean 'unit'"),
        ({"groups": {"g": ["a", "e"]}}, "no column 'e'"),
        ({"groups": {"b": ["a", "c"]}}, "another regressor"),
        ({"dilution": -1}, "0 or more"),
        ({"family": "binomial"}, "must be 0 or 1"),
        ({"family": "poisson"}, "a count"),
        ({"family": "logit"}, "'binomial'"),
        ({"family": "binomial", "y": "crisis", "g": "uip"}, "only g='bic'"),
        ({"family": "binomial", "y": "region"}, "exactly two distinct values"),
        ({"y": "region"}, "family='binomial'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(rm.InputError, match=message):
        fit(DATA, **options)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("eventless_groups", [[7], [0, 7], [0]])
def test_a_group_without_events_is_predicted_as_under_jeffreys_prior(family, eventless_groups):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=300), "group": np.arange(300) // 20})
    data["y"] = np.where(data["group"].isin(eventless_groups), 0, rng.poisson(1.0, 300))
    data["y"] = data["y"].clip(upper=1 if family == "binomial" else None)
    posterior = fit(data.astype({"group": "category"}), family=family, always="group")
    predicted = posterior.predictive(data[data["group"].isin(eventless_groups)])
    # Half an event in 20 rows; the normal approximation of a logit's posterior has a longer tail.
    assert predicted["mean"].between(0.02, 0.03 if family == "poisson" else 0.06).all()
    assert posterior.coefficients()["sd"].max() < 2.1 and "'group' can predict" in posterior.notes[-1]


def test_the_measure_of_a_nearly_certain_term_lies_in_its_interval():
    pairs = rm.jointness_pairs(fit(DATA.assign(y=DATA["y"] + DATA["a"]), formula="y ~ a + b + region + w"))
    assert pairs["smallest_cell"].min() < 1e-12
    assert pairs["yule_q"].tolist() == pytest.approx(pairs["low"].tolist(), nan_ok=True)


def test_an_outlier_is_not_reported_as_separation():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=300)})
    data["y"] = (rng.logistic(size=300) < data["a"]) * 1
    data.loc[0] = [5000.0, 1]
    posterior = fit(data, family="binomial")
    expected = sm.GLM(data["y"], sm.add_constant(data["a"]), sm.families.Binomial()).fit().params["a"]
    assert posterior.summary()["mean"].item() == pytest.approx(expected, rel=1e-4) and not posterior.notes


def test_rate_intervals_account_for_exposure():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=2000), "t": rng.uniform(50, 2000, 2000)})
    means = data["t"] * np.exp(-4 + 0.3 * data["a"])
    data["n"] = rng.poisson(means)
    table = fit(data[:1000], formula="I(n / t) ~ a", weights="t", family="poisson").predictive(data[1000:])
    rates = (data["n"] / data["t"])[1000:]
    assert 0.89 < rates.between(table["lower"], table["upper"]).mean() < 0.96
    assert table["log_density"].mean() == pytest.approx(stats.poisson.logpmf(data["n"], means)[1000:].mean(), abs=0.01)


@pytest.mark.parametrize("levels", ["abc", "ab"])
def test_a_diluted_interaction_is_invariant_to_the_base_level(levels):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(3, 1, 200), "c": rng.choice([*levels, *"aaaa"], 200)})
    data["y"] = data["x"] * (1 + 0.5 * (data["c"] == "b")) + rng.normal(size=200)
    first, second = (
        fit(data.assign(c=pd.Categorical(data["c"], list(order))), formula="y ~ x * c", dilution=1).summary()["pip"]
        for order in (levels, levels[::-1])
    )
    pd.testing.assert_series_equal(first.sort_index(), second.sort_index())


@pytest.mark.parametrize("formula", ["y ~ a + `one study` * b + kind", "y ~ .", "y ~ a + I(2 * `one study`)", None])
def test_cross_validation_with_a_single_group_dummy_and_zero_weights(formula):
    data = DATA[["y", "a", "b", "unit", "w"]].assign(kind=np.where(DATA["unit"] == 5, "rare", "common"))
    data["one study"] = (data["unit"] == 3) * 1
    data.loc[:9, "w"] = 0
    scores = rm.bma.cross_validate(data, formula=formula, weights="w", by="unit", g="uip", folds=3)
    assert scores["rows"].item() == len(data) - 10


def test_bins_and_periods_are_saved(tmp_path):
    data = DATA[["y", "a"]].assign(bin=pd.cut(DATA["b"], 3), year=pd.PeriodIndex(DATA["year"].astype(str), freq="Y"))
    posterior = fit(data, absorb="year", covariance="classical")
    posterior.save(tmp_path / "p.parquet")
    pd.testing.assert_series_equal(rm.load(tmp_path / "p.parquet").predict(data), posterior.predict(data))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + b^2", "write I"),
        ("y ~ a + log(w) ** 2", "write I"),
        ("y ~ I(a^2)", "write I"),
        ("y / w ~ a", "Put arithmetic in I"),
        ("y ~ a + y", "both sides"),
        ("y ~ log(a)", "is undefined"),
    ],
)
def test_misleading_formulas_are_rejected(formula, message):
    with pytest.raises(rm.InputError, match=message):
        fit(DATA, formula=formula)
    assert len(fit(DATA, formula="y ~ (a + b)^2 + I((a - 1)**2) + {b ** 2} + log(w**2)").items) == 6


@pytest.mark.parametrize(("options", "chain_count"), [({}, 16), ({"draws": 20_000}, 4), ({"burn": 1000}, 4)])
def test_only_a_long_run_defaults_to_16_chains(options, chain_count, monkeypatch):
    def raise_chain_count(space, config):
        raise LookupError(config.chains)

    monkeypatch.setattr("rulemine.bma._fit.run_sampler", raise_chain_count)
    with pytest.raises(LookupError, match=f"^{chain_count}$"):
        rm.bma.fit(rm.datasets.fls(), **options)
