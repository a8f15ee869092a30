"""Saved objects load unchanged, files of earlier format versions still load, and invalid files are rejected."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rulemine as rm
from rulemine._serialization import store
from tests.helpers import ROOT, format_rules, get_counts_by_text, get_itemset_counts, parse_baskets
from tests.saved_files import compute_tables

pytestmark = pytest.mark.quick
VERSION_1 = ROOT / "tests" / "data" / "version_1"
RELEASE_TABLES = {
    f"{path.parent.name}/{name}.parquet": tables
    for path in sorted(VERSION_1.parent.glob("version_*/expected.json"))
    for name, tables in json.loads(path.read_text()).items()
}


@pytest.fixture
def round_trip(tmp_path):
    """A function that saves an object, loads it, and returns the loaded copy."""

    def save_and_load(original):
        original.save(tmp_path / "saved.parquet")
        loaded = rm.load(tmp_path / "saved.parquet")
        assert type(loaded) is type(original)
        return loaded

    return save_and_load


def test_labels_round_trip(round_trip):
    itemsets = rm.mine_itemsets([{"salt, coarse", 7, "7"}] * 2, min_count=2)
    assert len(itemsets) == 7 and get_itemset_counts(round_trip(itemsets)) == get_itemset_counts(itemsets)


UNUSUAL_LABELS = [
    1.5,
    True,
    ("a", 1),
    b"\xff",
    Decimal("1.10"),
    datetime.date(2026, 1, 2),
    pd.Timestamp("2026-01-02 03:04"),
    2**70,
    "\ud800",
]


@pytest.mark.parametrize(
    "transactions",
    [
        rm.Transactions.from_baskets(
            dict(zip(UNUSUAL_LABELS, ([label] for label in UNUSUAL_LABELS), strict=True)),
            np.arange(9) / 7,
            sample_size=12.5,
        ),
        rm.Transactions.from_matrix(np.eye(70)[:5], weights=[1, 2, 3, 4, 2**60 + 1])[[4, 0]],
        rm.Transactions.from_table(pd.DataFrame({"x": range(9), 3: "a"}, list("abcdefghi"))),
        rm.Transactions.from_baskets([]),
        rm.Transactions.from_matrix(np.zeros((3, 0))),
    ],
)
def test_transactions_round_trip(round_trip, transactions):
    loaded = round_trip(transactions)
    for get_metadata in (
        lambda data: (data.items, list(data), data.ids.tolist(), data.weights.tolist()),
        lambda data: (data.sample_size, data.item_support().tolist(), data.bins),
    ):
        assert repr(get_metadata(loaded)) == repr(get_metadata(transactions))


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).random(60)])
def test_rules_keep_every_measure_and_method(round_trip, weights):
    transactions = rm.Transactions.from_matrix(
        np.random.default_rng(1).random((60, 7)) < 0.5, weights=weights, sample_size=6000
    )
    names = [measure.name for scope in ("table", "rule") for measure in rm.measures.select(scope=scope)]
    all_rules = rm.mine_rules(transactions, 0.05, 0.5, max_consequent=2).sort("lift")
    for rules in (all_rules[:40], all_rules[:0], rm.mine_itemsets(transactions, 0.1, kind="maximal").rules()):
        loaded = round_trip(round_trip(rules))
        pd.testing.assert_frame_equal(loaded.to_pandas(names), rules.to_pandas(names), check_exact=True)
        for method in ("non_redundant", "significant", "without_mirrors"):
            assert getattr(loaded, method)().to_pandas().equals(getattr(rules, method)().to_pandas())


def test_other_programs_can_read_the_file(tmp_path):
    rm.mine_rules(parse_baskets("ab a"), min_count=1).sort("confidence").save(tmp_path / "r.parquet", measures=["phi"])
    row = pd.read_parquet(tmp_path / "r.parquet").iloc[0]
    assert (list(row["antecedent"]), row["confidence"], np.isnan(row["phi"])) == (["b"], 1, True)


@pytest.mark.parametrize("method", ["enumerate", "mcmc"])
def test_posteriors_round_trip(round_trip, method):
    data = rm.datasets.fls().iloc[:, :8]
    posterior = rm.bma.fit(data, method=method, always=["Brit"], draws=100_000)
    loaded = round_trip(posterior)
    for get_table in (
        lambda fit: fit.summary(),
        lambda fit: fit.best_models(),
        lambda fit: fit.predict(data),
        rm.jointness_pairs,
    ):
        assert get_table(loaded).equals(get_table(posterior))
    assert repr(round_trip(posterior.adjusted())) == repr(posterior.adjusted())
    assert (
        repr(loaded) == repr(posterior)
        and round_trip(posterior.models(top=3)).coverage == posterior.models(top=3).coverage
    )


def test_files_of_version_1_still_load():
    transactions = rm.load(VERSION_1 / "transactions.parquet")
    assert (list(transactions), transactions.weights.tolist(), list(transactions.ids)) == (
        [("a", "b"), ("a",), ("c",)],
        [2, 1, 4],
        ["x", "y", "z"],
    )
    assert rm.load(VERSION_1 / "matrix.parquet").to_matrix().tolist() == [[True, False], [True, True]]
    assert get_counts_by_text(rm.load(VERSION_1 / "itemsets.parquet")) == {"a": 3, "b": 2, "ab": 2, "c": 4}
    rules = rm.load(VERSION_1 / "rules.parquet")
    assert format_rules(rules.non_redundant()) == ["a>b", "b>a"] and rules["lift"].tolist() == pytest.approx(
        [7 / 3] * 2
    )
    assert rm.load(VERSION_1 / "posterior.parquet").summary()["pip"].tolist() == pytest.approx([0.393577] * 2, abs=1e-6)
    chains = rm.load(VERSION_1 / "chains.parquet")
    assert chains.models().weights.sum() == 4000 and chains.summary()["pip"].tolist() == pytest.approx(
        [0.3936] * 2, abs=0.04
    )


def assert_same_tables(actual, expected):
    assert list(actual) == list(expected)
    for name, rows in expected.items():
        assert len(actual[name]) == len(rows), name
        for actual_row, expected_row in zip(actual[name], rows, strict=True):
            for actual_cell, expected_cell in zip(actual_row, expected_row, strict=True):
                assert actual_cell == (
                    pytest.approx(expected_cell, 1e-6, 1e-9, True)
                    if isinstance(expected_cell, float)
                    else expected_cell
                ), name


@pytest.mark.parametrize("name", RELEASE_TABLES)
def test_saved_files_give_the_tables_of_their_release(name):
    assert_same_tables(compute_tables(rm.load(VERSION_1.parent / name)), RELEASE_TABLES[name])


def test_load_errors_state_their_cause(tmp_path, monkeypatch):
    path = tmp_path / "file.parquet"
    path.write_bytes((VERSION_1 / "rules.parquet").read_bytes()[:-20])
    with pytest.raises(rm.InputError, match="truncated"):
        rm.load(path)
    pq.write_table(pq.read_table(VERSION_1 / "rules.parquet").replace_schema_metadata(), path)
    with pytest.raises(rm.InputError, match="not saved by rulemine"):
        rm.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(store, "VERSION", 99)
        rm.Transactions.from_baskets([["a"]]).save(path)
    with pytest.raises(rm.InputError, match=r"version 99.*Upgrade"):
        rm.load(path)
    with pytest.raises(rm.InputError, match=r"rulemine\.load"):
        rm.read_transactions(path)


@pytest.mark.parametrize("encoded_items", [b"\0\0\0", b"\0\0\0\0"])
def test_a_modified_itemset_column_is_rejected(encoded_items, tmp_path):
    path = tmp_path / "sets.parquet"
    rm.mine_itemsets([["a"]], min_count=1).save(path)
    metadata = {key: value for key, value in pq.read_metadata(path).metadata.items() if key.startswith(b"rulemine")}
    changed = pa.table({"_itemset": pa.array([encoded_items], pa.large_binary()), "_units": [1]})
    pq.write_table(changed.replace_schema_metadata(metadata), path)
    with pytest.raises(rm.InputError, match="damaged"):
        rm.load(path)
