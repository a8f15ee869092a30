"""Tests `fit` against the R package BMS and a brute-force oracle, and tests its input validation."""

import io
from math import inf, log

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rulemine as rm
from rulemine.bma import fit
from rulemine.errors import ConvergenceWarning
from tests.helpers import ROOT, TOP_MODELS, run_command
from tests.oracles import bma as bma_oracle

DATA_DIRECTORY = ROOT / "tests" / "data"
FLS = rm.datasets.fls()
FLS_FILE = ROOT / "rulemine" / "datasets" / "fls.csv"
BMS_ENUMERATIONS = (
    pd.read_csv(DATA_DIRECTORY / "bms_enumeration.csv").fillna(0).groupby(["g", "model_prior", "prior_size"])
)
FLS_SUBSET = FLS[["y", *BMS_ENUMERATIONS.get_group(("uip", "uniform", 0))["variable"]]]


def summarize_in_data_order(posterior):
    return posterior.summary().loc[posterior.items]


@pytest.mark.parametrize(("g", "model_prior", "size"), list(BMS_ENUMERATIONS.groups))
def test_enumeration_matches_bms(g, model_prior, size):
    expected = BMS_ENUMERATIONS.get_group((g, model_prior, size))
    actual = summarize_in_data_order(fit(FLS_SUBSET, g=g, model_prior=model_prior, prior_size=size or None))
    columns = ["pip", "mean"] + ["sd"] * (not g.startswith("hyper"))  # BMS leaves a term out of that SD
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-6)


def make_edge_case_data(case):
    generator = np.random.default_rng(0)
    row_count = {"more regressors than rows": 7, "many rows": 100_000}.get(case, 40)
    x = generator.normal(size=(row_count, 8 if row_count == 7 else 5))
    y = (
        x[:, 0]
        + 0.3 * x[:, 1] * (40 / row_count) ** 0.5
        + generator.normal(size=row_count) * (1e-7 if case == "perfect fit" else 1)
    )
    if case == "collinear":
        x[:, 4] = x[:, 0] - 2 * x[:, 1] + 5
    if case == "nearly collinear":
        x[:, 4] = x[:, 0] + 1e-4 * x[:, 4]
    if case == "badly scaled":
        x, y = (x + np.array([1e6, 0, 0, 0, 0])) * [1, 1e-120, 1e120, 1e9, 1e-9], y * 1e-5
    return x, generator.normal(size=row_count) if case == "noise" else y


CASES = [
    "plain",
    "noise",
    "collinear",
    "nearly collinear",
    "more regressors than rows",
    "perfect fit",
    "many rows",
    "badly scaled",
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("hyper", [False, True])
def test_both_methods_match_separate_fits_and_numerical_integration(case, hyper):
    x, y = make_edge_case_data(case)
    pip, mean, sd, _ = bma_oracle.average_models(x, y, g=len(y), a=hyper and 2 + 2 / len(y))
    exact = summarize_in_data_order(fit(x, y, g="hyper-uip" if hyper else "uip"))
    np.testing.assert_allclose(exact["pip"], pip, atol=1e-6)
    np.testing.assert_allclose(exact["mean"] / sd, mean / sd, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(exact["sd"], sd, rtol=1e-5)
    sampled = summarize_in_data_order(
        fit(x, y, g="hyper-uip" if hyper else "uip", method="mcmc", burn=4000, draws=400_000)
    )
    assert (np.abs(sampled["pip"] - pip) <= 4.5 * sampled["mcse"]).all()
    assert (np.abs(sampled["mean"] - mean) < 0.05 * sd).all()


def test_exact_fit_selects_the_true_regressors():
    x = make_edge_case_data("plain")[0]
    for method in ("enumerate", "mcmc"):
        actual = summarize_in_data_order(fit(x, 2 * x[:, 0] - x[:, 3] + 1, method=method, burn=1000, draws=50_000))
        np.testing.assert_allclose(actual[["pip", "mean"]].T, [[1, 0, 0, 1, 0], [2, 0, 0, -1, 0]], atol=1e-8)
        assert actual["sd"].max() < 1e-8


def test_duplicate_regressors_have_equal_inclusion_probabilities():
    data = {"x1": [-2, -1, 0, 1, 2], "x2": [-2, -1, 0, 1, 2], "y": [-1, -2, 0, 2, 1]}
    posterior = fit(data, g=3, model_prior="uniform")
    assert posterior.summary()["pip"].tolist() == pytest.approx([0.393577] * 2, abs=1e-6)
    assert posterior.summary().notna().all(axis=None) and "['x1', 'x2']" in posterior.notes[0]


@pytest.mark.parametrize(
    "prior", [{"prior_size": 0.6}, {"prior_inclusion": 0.3}, {"prior_inclusion": {2: 0.3, 1: 0.3}}]
)
def test_control_is_in_every_model(prior):
    x, y = make_edge_case_data("plain")
    posterior = fit(x[:, :3], y, g=9, model_prior="binomial", always=[0], **prior)
    best = posterior.best_models()
    assert dict(zip(best["model"], best["prior"], strict=True)) == pytest.approx(
        {(0,): 0.49, (0, 1): 0.21, (0, 2): 0.21, (0, 1, 2): 0.09}
    )
    assert rm.jointness(posterior, "log_odds_ratio")[0].isna().all()


@pytest.mark.parametrize("method", ["enumerate", "mcmc"])
def test_per_regressor_inclusion_priors_match_the_oracle(method):
    (x, y), probabilities = make_edge_case_data("plain"), [0.2, 1, 0.9, 0, 0.5]

    def log_prior(model):
        probability = np.prod([p if column in model else 1 - p for column, p in enumerate(probabilities)])
        return log(probability) if probability else -inf

    _, mean, _, models = bma_oracle.average_models(x, y, g=40, log_prior=log_prior)
    posterior, tolerance = (
        fit(x, y, g="uip", prior_inclusion=probabilities, method=method, draws=400_000),
        0.01 if method == "mcmc" else 1e-9,
    )
    sizes = np.bincount([len(model) for model in models], list(models.values()))
    np.testing.assert_allclose(posterior.model_size(), sizes, atol=tolerance)
    np.testing.assert_allclose(posterior.predict(x[:3]), y.mean() + (x[:3] - x.mean(axis=0)) @ mean, atol=tolerance)
    best = posterior.best_models(3)
    assert best["probability"].tolist() == pytest.approx(
        [models[frozenset(model)] for model in best["model"]], rel=1e-4
    )


@pytest.fixture(scope="module")
def growth_posterior():
    return fit(FLS, y="y", burn=2_000_000, draws=3_000_000)


TABLE_4 = (
    "GDP60 1.000 Confucian .993 LifeExp .971 EquipInv .907 SubSahara .885 Mining .815 Hindu .717 NequipInv .696 "
    "RuleofLaw .666 LabForce .655 EcoOrg .614 Muslim .598 BlMktPm .566 LatAmerica .563 EthnoL .561 Protestants .559 "
    "HighEnroll .554 PrScEnroll .495 CivlLib .430 Spanish .427"
)


def test_growth_data_reproduces_the_published_table(growth_posterior):
    summary, tokens = growth_posterior.summary(), TABLE_4.split()
    np.testing.assert_allclose(summary.loc[tokens[::2], "pip"], list(map(float, tokens[1::2])), atol=0.03)
    bms = pd.read_csv(DATA_DIRECTORY / "bms_mcmc.csv", index_col=0)
    assert ((summary["mean"] - bms["mean"]).abs() < 0.05 * bms["sd"].sort_index()).all()
    assert growth_posterior.converged and summary["positive"][["GDP60", "Confucian"]].round(3).tolist() == [0, 1]


def test_top_models_scale_the_sample_size_by_their_coverage():
    posterior = fit(FLS_SUBSET).with_sample_size(500)
    top = posterior.models(top=5)
    assert posterior.models().sample_size == 500
    assert top.coverage < 1 and top.sample_size == pytest.approx(500 * top.coverage)


def test_models_are_transactions(growth_posterior):
    all_models, top = growth_posterior.models(), growth_posterior.models(top=10_000)
    assert all_models.weights.sum() == 3_000_000 and 5000 < all_models.sample_size < 100_000
    np.testing.assert_allclose(all_models.item_support(), summarize_in_data_order(growth_posterior)["pip"])
    assert len(top) == 10_000 and top.coverage == top.weights.sum() / 3_000_000 == pytest.approx(0.047, abs=0.005)
    assert list(top[:2]) == list(rm.read_transactions(TOP_MODELS, weights="count")[:2])
    assert rm.rule_grid(growth_posterior).iloc[0, 0] == 1640


def test_hexadecimal_codes_decode_to_models():
    codes, table = (
        pd.read_csv(DATA_DIRECTORY / "bms_top50_hex.csv", dtype={"hex": str}),
        rm.read_transactions(TOP_MODELS, weights="count"),
    )
    models = rm.bma.models_from_hex(codes["hex"], table.items, codes["count"])
    assert (list(models), models.weights.tolist()) == (list(table[:50]), table.weights[:50].tolist())
    with pytest.raises(rm.InputError, match="more regressors"):
        rm.bma.models_from_hex(["f"], "abc")


def test_mcse_matches_the_error_across_seeds():
    runs = [fit(FLS_SUBSET, method="mcmc", burn=4000, draws=100_000, seed=seed) for seed in range(40)]
    exact, pairs = fit(FLS_SUBSET), np.triu_indices(12, 1)
    is_uncertain = summarize_in_data_order(exact)["pip"].to_numpy() < 0.99
    comparisons = [
        (
            [summarize_in_data_order(run)["pip"][is_uncertain] for run in runs],
            [summarize_in_data_order(run)["mcse"][is_uncertain] for run in runs],
            summarize_in_data_order(exact)["pip"][is_uncertain],
        ),
    ]
    pairs = tuple(side[is_uncertain[pairs[0]] & is_uncertain[pairs[1]]] for side in pairs)
    for name in ("phi", "cosine"):
        values, errors = (
            [compute_matrix(run).to_numpy()[pairs] for run in runs]
            for compute_matrix in (
                lambda run, name=name: rm.jointness(run, name),
                lambda run, name=name: run.jointness_mcse(name),
            )
        )
        comparisons.append((values, errors, rm.jointness(exact, name).to_numpy()[pairs]))
    for values, errors, expected in comparisons:
        ratios = np.sqrt(
            np.mean((np.array(values) - np.array(expected)) ** 2, axis=0) / np.mean(np.square(errors), axis=0)
        )
        assert 0.85 < np.median(ratios) < 1.15 and ratios.min() > 0.6 and ratios.max() < 1.5


def test_seed_reproduces_draws_for_any_thread_count():
    first, second = (fit(FLS_SUBSET, method="mcmc", draws=100_001, burn=1000, threads=threads) for threads in (1, 3))
    assert first.summary().equals(second.summary()) and first.models().weights.sum() == 100_001


def test_short_chains_warn_about_convergence():
    with pytest.warns(ConvergenceWarning):
        posterior = fit(FLS, burn=0, draws=2000)
    assert not posterior.converged and "NOT converged" in repr(posterior)


def test_notes_report_preprocessing():
    data = FLS_SUBSET.reset_index().assign(Mining=FLS_SUBSET["Mining"].mask(FLS_SUBSET.index == "AR").to_numpy())
    posterior = fit(pl.from_pandas(data), missing="drop")
    pd.testing.assert_frame_equal(posterior.summary(), fit(FLS_SUBSET.drop("AR")).summary())
    assert "'country' identifies the rows" in posterior.notes[0] and "1 of 72 rows" in posterior.notes[1]


@pytest.mark.parametrize(
    ("replaced_columns", "options", "message"),
    [
        ({"Mining": [np.nan] + [1, 2] * 35 + [3]}, {}, "'Mining', country DZ, is missing"),
        ({"Mining": [np.inf] * 72}, {}, "'Mining'.*infinite"),
        ({"region": [*map(str, range(71)), "7x"]}, {}, "'region' contains '7x'"),
        ({"one": 0.1}, {}, "'one' is constant"),
        ({"y": 2}, {}, "'y' is constant"),
        ({}, {"y": "Y"}, "Did you mean 'y'"),
        ({}, {"g": "hyper_uip"}, "Did you mean 'hyper-uip'"),
        ({}, {"g": -1}, "above 0"),
        ({}, {"hyper_a": 2}, "above 2"),
        ({}, {"prior_size": 12}, "between 0 and the 12"),
        ({}, {"prior_inclusion": {"Mining": 0.5}}, "no value for"),
        ({}, {"always": ["GDP"]}, "Did you mean 'GDP60'"),
        ({"twin": FLS_SUBSET["GDP60"] * 2}, {"prior_inclusion": 1}, "collinear"),
        (FLS, {"method": "enumerate"}, "method='mcmc'"),
        (FLS, {"draws": 10**12}, "limited"),
    ],
)
def test_invalid_input_raises_input_error(replaced_columns, options, message):
    with pytest.raises(rm.InputError, match=message):
        fit(FLS_SUBSET.assign(**replaced_columns), **options)


def test_command_accepts_the_unmodified_growth_file():
    completed = run_command("bma", FLS_FILE, "--y", "y")
    assert pd.read_csv(io.StringIO(completed.stdout))["variable"][:2].tolist() == ["GDP60", "Confucian"]
    assert all(
        fragment in completed.stderr
        for fragment in ("Complements", "Substitutes", "YrsOpen", "ids country", ", converged")
    )


def test_read_frame_parses_a_european_csv_export(tmp_path):
    text = "Growth data\r\n\r\n" + FLS_SUBSET.to_csv(sep=";", decimal=",", lineterminator="\r\n") + ";;;\r\n"
    (tmp_path / "g.csv").write_bytes(text.encode("utf-16"))
    frame = rm.io.read_frame(tmp_path / "g.csv")
    assert np.array_equal(frame, FLS_SUBSET) and list(frame) == list(FLS_SUBSET)
    (tmp_path / "g.csv").write_text(FLS_SUBSET.to_csv().replace("7.439", "7.4x9"))
    with pytest.raises(rm.InputError, match=r"'GDP60', line 2, contains '7\.4x9'"):
        rm.io.read_frame(tmp_path / "g.csv")
