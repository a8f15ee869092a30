"""The recommender against dense linear algebra, SQL and brute force."""

import io
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.errors import UnknownItemsWarning
from rulemine.recommendation import _counts
from tests.helpers import ROOT, run_command

COLUMNS = {"item_label": "Description", "quantity": "Quantity"}


@pytest.fixture(scope="module")
def orders():
    return rm.Transactions.from_long(rm.datasets.retail(), "InvoiceNo", "StockCode", **COLUMNS)


@pytest.fixture(scope="module")
def model(orders):
    return rm.fit_recommender(orders[:680])


def compute_ease_weights(matrix, row_weights, regularization):
    inverse = np.linalg.inv(matrix.T * row_weights @ matrix + regularization * np.eye(matrix.shape[1]))
    return np.eye(len(inverse)) - inverse / inverse.diagonal()


def to_dense_weights(model):
    table = model.to_pandas().pivot(index="antecedent", columns="consequent", values="weight")
    return table.reindex(index=model.items, columns=model.items).fillna(0)


def test_with_few_items_the_weights_are_those_of_ease():
    matrix = np.random.default_rng(0).random((400, 30)) < np.linspace(0.15, 0.5, 30)
    sizes = matrix.sum(axis=1)
    row_weights = np.ceil(64 / np.sqrt(sizes))
    expected = compute_ease_weights(matrix, row_weights / np.average(row_weights, weights=sizes), 20)
    assert to_dense_weights(rm.fit_recommender(matrix, regularization=20)).to_numpy() == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.filterwarnings("ignore::rulemine.errors.UnknownItemsWarning")
def test_the_hit_rate_reaches_that_of_a_tuned_ease(orders):
    matrix = orders.to_matrix()
    matrix = matrix[:, matrix.sum(axis=0) >= 5]
    rows, hidden_items = np.nonzero(matrix[680:])
    inputs = matrix[680:][rows]
    inputs[np.arange(len(rows)), hidden_items] = False
    expected = 0
    for regularization in (5, 20, 80):
        scores = np.where(inputs, -np.inf, inputs @ compute_ease_weights(matrix[:680], 1.0, regularization))
        expected = max(expected, (np.argsort(-scores)[:, :10] == hidden_items[:, None]).sum())
    table = rm.fit_recommender(matrix[:680]).recommend_batch(inputs)
    assert (table["item"] == hidden_items[table["basket"]]).sum() >= 0.98 * expected


def test_evaluation_shows_both_baselines(orders, model):
    hit_rates = model.evaluate(orders[680:])["hit_rate"]
    assert hit_rates.index.tolist() == ["recommender", "cosine", "most popular"]
    assert hit_rates["recommender"] > hit_rates["cosine"] > hit_rates["most popular"] > 0


@pytest.mark.parametrize("k", [1, 10, 5000])
def test_one_basket_and_a_batch_rank_as_brute_force_does(orders, model, k):
    weights, supports = to_dense_weights(model), orders[:680].item_support()
    baskets = [[], [supports[supports > 0].idxmin()], *map(list, orders[:4])]
    table = model.recommend_batch(baskets, k)
    for index, basket in enumerate(baskets):
        scores = weights.loc[basket].sum().drop(basket).to_dict()
        items = sorted(scores, key=lambda item: (-scores[item], 0 if scores[item] else -supports[item], item))[:k]
        expected = [(item, scores[item]) for item in items]
        recommendations = model.recommend(basket, k)
        assert [recommendation[:2] for recommendation in recommendations] == expected
        assert list(table.loc[table["basket"] == index, ["item", "score"]].itertuples(index=False)) == expected
        for item, _, reason in recommendations[:20]:
            contributions = weights.loc[sorted(basket), item]
            assert reason == (contributions.idxmax() if (contributions > 0).any() else None)


def test_the_query_in_the_manual_gives_the_same_ranking(orders, model):
    query = (ROOT / "docs" / "applying.md").read_text("utf-8").partition("```sql\n")[2].partition("```")[0]
    connection = sqlite3.connect(":memory:")
    model.to_sql("weights", connection)
    for basket in orders[:10]:
        pd.DataFrame({"item": basket}).to_sql("basket", connection, if_exists="replace")
        expected = [(item, score) for item, score, _ in model.recommend(basket) if score > 0]
        assert connection.execute(query).fetchall() == expected
    connection.close()


def test_a_basket_may_have_keys_duplicates_and_unknown_items(model):
    expected = model.recommend(["ALARM CLOCK BAKELIKE GREEN"], 4)
    assert model.recommend("ALARM CLOCK BAKELIKE GREEN", 4) == model.recommend({"22726", "new item"}, 4) == expected
    assert model.recommend(["22726"] * 2, 3, exclude=[expected[0].item, "new item"]) == expected[1:]
    with pytest.warns(UnknownItemsWarning, match="'new item'"):
        assert model.recommend(["new item"]) == model.recommend([])
    with pytest.raises(rm.InputError, match="recommend_batch"):
        model.recommend([["a"], ["b"]])
    with pytest.raises(rm.InputError, match="same labels"):
        model.recommend_batch([["alarm clock bakelike green"]])


def test_a_batch_may_be_empty_but_not_a_path_or_a_scan(model):
    assert model.recommend_batch([]).empty
    for data, cause in (("baskets.csv", "is a path"), (rm.scan_transactions("baskets.csv"), "in memory")):
        for method in (model.recommend_batch, model.evaluate):
            with pytest.raises(rm.InputError, match=cause):
                method(data)


def test_row_order_weights_and_partitions_do_not_change_the_model(orders, tmp_path):
    baskets = list(orders[:150])
    repeats = np.arange(150) % 3
    repeated = [basket for basket, count in zip(baskets, repeats, strict=True) for _ in range(count)]
    expected = rm.fit_recommender(repeated[::-1], threads=1).to_pandas()
    assert rm.fit_recommender(rm.Transactions.from_baskets(baskets, weights=repeats)).to_pandas().equals(expected)
    for index in range(3):
        pd.DataFrame({"items": repeated[index::3]}).to_parquet(tmp_path / f"{index}.parquet")
    assert rm.fit_recommender(rm.scan_transactions(tmp_path)).to_pandas().equals(expected)


def test_probabilities_are_valid_weights():
    baskets = rm.Transactions.from_baskets([["a", "b"], ["a", "c"], ["a"]], weights=[1 / 7, 4 / 7, 2 / 7])
    assert [item for item, _, _ in rm.fit_recommender(baskets).recommend(["a"])] == ["c", "b"]


def test_rare_pairs_are_dropped_beyond_the_limit(orders, model, monkeypatch):
    monkeypatch.setattr(_counts, "MAX_PAIRS", 50_000)
    hit_rates = rm.fit_recommender(orders[:680]).evaluate(orders[680:])["hit_rate"]
    assert hit_rates["recommender"] > 0.8 * model.evaluate(orders[680:])["hit_rate"]["recommender"]


@pytest.mark.parametrize("baskets", [[["a"], ["b"]], [[], []]])
def test_baskets_without_pairs_are_refused(baskets):
    with pytest.raises(rm.InputError):
        rm.fit_recommender(baskets)


def test_a_saved_model_answers_without_compiling_and_from_threads(orders, model, tmp_path):
    model.save(tmp_path / "model.parquet")
    code = "import rulemine as rm; print(rm.load('model.parquet').recommend(['22726']))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.strip() == str(model.recommend(["22726"])) and not (tmp_path / "cache").exists()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(rm.load(tmp_path / "model.parquet").recommend, orders[:300]))
    assert results == list(map(model.recommend, orders[:300]))


def test_the_command_fits_saves_evaluates_and_recommends(tmp_path):
    file, saved = tmp_path / "baskets.csv", tmp_path / "model.parquet"
    file.write_text("tea,milk\nbread,jam,butter\n" * 20)

    def read_output(*arguments):
        return pd.read_csv(io.StringIO(run_command("recommend", *arguments).stdout))

    assert read_output(file, "--evaluate", "-k", "1", "-o", saved)["hit_rate"][0] == 1
    assert "milk" not in read_output(saved, "--items", "tea", "--exclude", "milk")["item"].tolist()
    assert len(read_output(file)) == 8
    for source in (file, saved):
        assert read_output(source, "--items", "tea").loc[0, ["item", "reason"]].tolist() == ["milk", "tea"]
        assert len(read_output(source, file, "-k", "2")) == 80
    assert "--fill has no effect" in run_command("recommend", saved, file, "--fill", status=2).stderr
    assert "is an input file" in run_command("recommend", file, "-o", file, status=2).stderr
    assert "saved recommender" in run_command("rules", saved, status=2).stderr
