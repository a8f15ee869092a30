"""Saved files and reports contain no rows, labels or secrets that the user excluded."""

import io
import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rulemine as rm
from rulemine._serialization import store
from tests.helpers import ROOT, run_command
from tests.saved_files import compute_tables, make_regression_data

BASKETS = [["tea", "jam"]] * 9 + [["tea", "RARE"]]
DATA = make_regression_data()
FITS = {
    "logit": lambda **options: rm.bma.fit(DATA[["event", "a", "b", "region"]], "event", family="binomial", **options),
    "poisson": lambda **options: rm.bma.fit(
        DATA[["visits", "a", "b", "w"]], "visits", family="poisson", weights="w", **options
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.parquet"


def read_all_text(path):
    """Return everything that another program can read in the file, unused dictionary entries included."""
    table = pq.read_table(path)
    return f"{pq.read_metadata(path).metadata} {table.to_pylist()} {[str(column) for column in table.columns]}"


def read_all_numbers(path):
    saved = store.read_object(path)
    numbers = [np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", json.dumps(saved.metadata)), float)]
    if "fits" in saved.columns:
        numbers += [array.ravel() for array in np.load(io.BytesIO(saved.columns["fits"][1])).values()]
    return np.concatenate(numbers)


def count_disclosed_values(path, values):
    return int(np.isclose(np.abs(read_all_numbers(path))[:, None], np.abs(np.ravel(values)), 1e-9, 0).any(axis=0).sum())


@pytest.mark.parametrize("family", FITS)
def test_a_glm_posterior_stores_rows_only_on_request(family, path):
    posterior = FITS[family]()
    posterior.save(path)
    assert count_disclosed_values(path, DATA[["a", "b"]]) == 0
    with pytest.raises(rm.InputError, match="needs the rows"):
        rm.load(path).save(path, include_data=True)
    posterior.save(path, include_data=True)
    assert count_disclosed_values(path, DATA[["a", "b"]]) == 2 * len(DATA)


@pytest.mark.parametrize("family", FITS)
@pytest.mark.parametrize("options", [{}, {"model_prior": "uniform"}, {"method": "mcmc", "burn": 400, "draws": 20_000}])
@pytest.mark.filterwarnings("ignore::rulemine.errors.ConvergenceWarning")
def test_a_posterior_without_rows_gives_the_same_tables(family, options, path, tmp_path):
    posterior = FITS[family](**options)
    posterior.save(path)
    rm.load(path).save(path)
    loaded = rm.load(path)
    for actual, expected in ((loaded, posterior), (loaded.adjusted(), posterior.adjusted())):
        assert json.dumps(compute_tables(actual)) == json.dumps(compute_tables(expected))
        assert (repr(actual), actual.intercept) == (repr(expected), expected.intercept)
    assert rm.cluster(loaded).relate("a").equals(rm.cluster(posterior).relate("a"))
    rm.report.write(loaded, tmp_path / "report.html")


def test_estimates_beyond_the_stored_models_require_the_rows(path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 13))).add_prefix("x")
    data["y"] = data["x0"] + data["x1"] > rng.logistic(size=200)
    posterior = rm.bma.fit(data, family="binomial")
    posterior.save(path)
    assert rm.load(path).best_slopes(500).equals(posterior.best_slopes(500))
    with pytest.raises(rm.InputError, match=r"needs the rows.*include_data=True"):
        rm.load(path).best_slopes(2**13)


@pytest.mark.parametrize("always", [(), "a"])
def test_a_linear_posterior_of_few_rows_stores_only_their_cross_products(always, path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 10)), columns=[*"abcdefghi", "y"])
    rm.bma.fit(data, always=always).save(path)
    centred = data - data.mean()
    standardised = centred / np.linalg.norm(centred, axis=0)
    assert count_disclosed_values(path, data) == count_disclosed_values(path, standardised) == 0
    if not always:
        factor = np.array(store.read_object(path).metadata["columns"])
        assert factor @ factor.T == pytest.approx(data.corr().to_numpy())


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_fixed_effect_of_one_row_is_not_saved(weights, path):
    data = DATA[["y", "a", "b", "firm", "w"]].copy()
    data.loc[0, "firm"] = "SINGLETON"
    posterior = rm.bma.fit(data, absorb="firm", weights=weights, covariance="classical")
    posterior.save(path)
    metadata = store.read_object(path).metadata
    effects = metadata["effects"]
    means = np.array(metadata["centres"]) + effects["loadings"]
    assert "SINGLETON" not in read_all_text(path) and not np.isclose(means, data.loc[0, "y"]).any()
    assert np.array(effects["totals"]) @ effects["loadings"] == pytest.approx(0, abs=1e-9)  # so it cannot be derived
    loaded = rm.load(path)
    pd.testing.assert_frame_equal(loaded.predictive(data[1:]), posterior.predictive(data[1:]))
    assert loaded.intercept == pytest.approx(posterior.intercept)
    with pytest.raises(rm.InputError, match="include_data"):
        loaded.predict(data[:1])
    posterior.save(path, include_data=True)
    assert rm.load(path).predict(data).equals(posterior.predict(data))


def test_a_logit_drops_a_fixed_effect_of_one_row(path):
    data = DATA[["event", "a", "b", "firm"]].copy()
    data.loc[0, "firm"] = "SINGLETON"
    options = {"family": "binomial", "absorb": "firm", "covariance": "classical"}
    posterior, expected = (rm.bma.fit(rows, "event", **options) for rows in (data, data[1:]))
    posterior.save(path)
    assert "SINGLETON" not in read_all_text(path) and posterior.summary().equals(expected.summary())
    assert "Left out 1 of 60 rows" in posterior.notes[0]


def test_saving_a_file_of_version_2_again_drops_its_rows(path):
    rm.load(ROOT / "tests" / "data" / "version_2" / "logit_posterior.parquet").save(path)
    assert count_disclosed_values(path, DATA[["a", "b"]]) == 0


def test_the_command_saves_rows_only_on_request(path, tmp_path):
    DATA[["event", "a", "b"]].to_csv(tmp_path / "data.csv", index=False)
    arguments = ["bma", tmp_path / "data.csv", "--y", "event", "--family", "binomial"]
    run_command(*arguments, "-o", path)
    assert count_disclosed_values(path, DATA["a"]) == 0
    run_command(*arguments, "-o", path, "--include-data")
    assert count_disclosed_values(path, DATA["a"]) == len(DATA)
    assert "--include-data has no effect" in run_command(*arguments, "--include-data", status=2).stderr


LINES = {"order": [1, 1, 2, 2, 2], "item": ["tea", "jam", "tea", "RARE", "RARE"], "quantity": [1, 1, 1, 1, -1]}
SUBJECTS = {
    "rules": lambda: rm.mine_rules(BASKETS, 0.5).head(1),
    "itemsets": lambda: rm.mine_itemsets(BASKETS, 0.5),
    "no rules": lambda: rm.mine_rules(BASKETS, 0.5)[:0],
    "transactions": lambda: rm.as_transactions(BASKETS)[:1],
    "matrix": lambda: rm.as_transactions(pd.DataFrame({"tea": [1, 1], "RARE": [0, 1]}))[:1],
    "excluded": lambda: rm.Transactions.from_long(LINES, "order", "item", exclude="RARE", drop="quantity"),
    "returned": lambda: rm.Transactions.from_long(LINES, "order", "item", quantity="quantity"),
    "sequences": lambda: rm.Sequences.from_lists(BASKETS)[:1],
    "patterns": lambda: rm.mine_sequences(BASKETS, 0.5),
    "sequential rules": lambda: rm.mine_sequences(BASKETS, 0.5).rules(),
}


@pytest.mark.parametrize("kind", SUBJECTS)
def test_a_saved_file_contains_only_the_labels_in_use(kind, path):
    subject = SUBJECTS[kind]()
    subject.save(path)
    loaded = rm.load(path)
    assert "RARE" not in read_all_text(path) and "RARE" not in loaded.items
    assert loaded.to_pandas().equals(subject.to_pandas())


def test_an_empty_column_of_an_unsliced_matrix_is_saved(path):
    rm.as_transactions(pd.DataFrame({"tea": [1, 1], "jam": [0, 0]})).save(path)
    assert rm.load(path).items == ["tea", "jam"]


def test_significance_tests_on_loaded_results_account_for_omitted_items(path):
    baskets = [["a", "b"]] * 4 + [[f"other {index}"] for index in range(20)] * 2
    rules, itemsets = rm.mine_rules(baskets, min_count=2), rm.mine_itemsets(baskets, min_count=2, kind="closed")
    rules.save(path)
    assert len(rm.load(path).sound(0.001)) == len(rules.sound(0.001)) == 0
    assert len(rm.load(path).sound(0.05)) == len(rules.sound(0.05)) == 2
    pairs = itemsets.involving("a") | rm.mine_itemsets(baskets, min_count=4, max_len=1)
    pairs.save(path)
    assert rm.load(path).rules().searched == 22 * 21 + 22 * 21 / 2 * 20  # every antecedent of 1 or 2 of the 22 items


@pytest.mark.filterwarnings("ignore::rulemine.errors.UnknownItemsWarning")
def test_loaded_rules_keep_the_columns_of_a_table(path):
    rows = rm.Transactions.from_table({"plan": ["monthly"] * 4 + ["yearly"] * 6, "churn": ["yes"] * 3 + ["no"] * 7})
    rules = rm.mine_rules(rows, min_count=3, consequents=["churn=yes"])
    rules.save(path)
    loaded = rm.load(path)
    assert loaded.items == ["plan=monthly", "churn=yes"]
    assert loaded.recommend([["plan=monthly", "churn=no"], ["plan=monthly"]])["basket"].tolist() == [1]
    assert loaded.evaluate(rows, k=1).equals(rules.evaluate(rows, k=1))


@pytest.mark.parametrize("make_subject", [SUBJECTS["rules"], SUBJECTS["sequential rules"], lambda: BASKETS])
def test_a_report_names_only_the_items_in_use(make_subject, tmp_path):
    subject = make_subject()
    rm.report.write(subject, tmp_path / "report.html", **({"min_support": 0.5} if subject is BASKETS else {}))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "RARE" not in page and "tea" in page


@pytest.fixture
def server_address(tmp_path):
    class QuietHandler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    (tmp_path / "a.csv").write_text("tea,jam\ntea\n" * 5)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_query_of_a_url_is_in_no_output(server_address, tmp_path):
    url = f"http://{server_address}/a.csv?token=DUMMY"
    runs = [
        run_command("report", url, "--later", url, "-o", tmp_path / "report.html"),
        run_command("compare", url, url, "-o", tmp_path / "changes.parquet"),
        run_command("rules", url.replace("a.csv", "missing.csv"), status=2),
        run_command("rules", url.replace("a.csv", "a b.csv"), status=2),
        run_command("recommend", url, "--items", "tea"),
    ]
    page = (tmp_path / "report.html").read_text("utf-8")
    outputs = [page, read_all_text(tmp_path / "changes.parquet"), *(run.stdout + run.stderr for run in runs)]
    assert "<title>a.csv" in page and not [output for output in outputs if "DUMMY" in output]
