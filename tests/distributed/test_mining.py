"""Mining on Dask gives the results of the in-memory miner, with every search strategy."""

import gzip
import io
import os

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import rulemine as rm
from rulemine._ingest import partitioning
from rulemine.distributed import _apriori, _backend, _item_statistics
from tests.helpers import get_itemset_counts, run_command
from tests.oracles import itemsets as oracle

RNG = np.random.default_rng(0)
ITEMS = list("jihgfedcba")
MATRIX = RNG.random((300, 10)) < np.linspace(0.2, 0.8, 10)
MATRIX[:200, 0], MATRIX[200:, 1], MATRIX[:, 9] = False, False, True
FRAME = pd.DataFrame(MATRIX, columns=ITEMS)
BASKETS = [FRAME.columns[row].tolist() for row in MATRIX]
PARTITION_SLICES = [slice(0, 0), slice(0, 1), slice(1, 200), slice(200, 200), slice(200, 298), slice(298, 300)]
WEIGHTS = {"none": None, "integer": np.arange(300) % 4, "real": RNG.dirichlet(np.ones(300))}


@pytest.fixture(params=["large sample", "small sample", "level-wise", "gathered"])
def search_strategy(request, monkeypatch):
    monkeypatch.setattr(_backend, "MAX_GATHERED_OCCURRENCES", 10**6 if request.param == "gathered" else -1)
    if request.param == "small sample":
        monkeypatch.setattr(_item_statistics, "_SAMPLE_OCCURRENCES", 600)
    if request.param == "level-wise":
        monkeypatch.setattr(_apriori, "_MAX_SAMPLE_CANDIDATES", 0)
    monkeypatch.setattr(_apriori, "_THRESHOLD_MARGIN", 0 if request.param == "small sample" else 2)
    monkeypatch.setattr(_apriori, "_CANDIDATES_PER_PASS", 300)
    monkeypatch.setattr(_apriori, "_MAX_SPECULATIVE_CANDIDATES", 30)
    monkeypatch.setattr(_backend, "_MAX_DENSE_ITEMS", 9)


def assert_same_results(scan, in_memory):
    for mine, options in (
        (rm.mine_itemsets, {"min_support": 0.05}),
        (rm.mine_rules, {"min_support": 0.1, "min_confidence": 0.5, "max_consequent": 2}),
    ):
        expected = mine(in_memory, **options).to_pandas()
        assert len(expected) > 50
        pd.testing.assert_frame_equal(mine(scan, **options).to_pandas(), expected, check_exact=True)


@pytest.mark.parametrize(
    ("mine", "options"),
    [
        *(
            (rm.mine_itemsets, {"min_count": 9, "kind": kind})
            for kind in ("frequent", "closed", "maximal", "generators")
        ),
        (rm.mine_itemsets, {"min_count": 9, "kind": "closed", "min_len": 2, "max_len": 3}),
        (rm.mine_itemsets, {"min_support": 0, "max_len": 3}),
        (rm.mine_itemsets, {"top_k": 25}),
        (rm.mine_itemsets, {"min_count": 301}),
        (rm.mine_rules, {"min_count": 9, "consequents": ["j", "b"], "max_consequent": None}),
        (rm.mine_rules, {"min_count": 9, "antecedents": ["j", "c"], "max_consequent": 2}),
        (rm.mine_rules, {"min_count": 9, "antecedents": list("abcde"), "consequents": list("efg")}),
        (rm.mine_rules, {"min_count": 9, "top_k": 10, "by": "lift"}),
        (rm.rule_grid, {"max_len": 3}),
        (rm.jointness, {}),
        (rm.jointness_triplets, {}),
    ],
)
def test_results_match_the_in_memory_miner(search_strategy, mine, options):
    bag = db.concat([db.from_sequence(BASKETS[rows], npartitions=1) for rows in PARTITION_SLICES])
    actual, expected = (
        result if isinstance(result, pd.DataFrame) else result.to_pandas()
        for result in (mine(bag, **options), mine(BASKETS, **options))
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("extension", ["parquet", "csv", "csv.gz"])
def test_matrix_files(search_strategy, weights, extension, tmp_path):
    frame, weight_column = (FRAME, None) if weights == "none" else (FRAME.assign(w=WEIGHTS[weights]), "w")
    for file_index, rows in enumerate(PARTITION_SLICES):
        (frame[rows].to_parquet if extension == "parquet" else frame[rows].to_csv)(
            tmp_path / f"{file_index}.{extension}"
        )
    in_memory = rm.Transactions.from_matrix(frame, weights=weight_column)
    assert_same_results(rm.scan_transactions(tmp_path / f"*.{extension}", weights=weight_column), in_memory)
    if extension == "csv":
        assert_same_results(
            rm.scan_transactions(dd.from_pandas(frame, npartitions=3), weights=weight_column), in_memory
        )


@pytest.mark.parametrize("order", ["complete baskets", "sorted", "shuffled"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_baskets_that_span_files(search_strategy, order, weights, tmp_path):
    lines = pd.DataFrame(
        [(key, item, key % 7 / 3) for key, basket in enumerate(BASKETS) for item in basket], columns=["k", "i", "w"]
    )
    lines = pd.concat([lines, lines[:50]]).sample(frac=1, random_state=0) if order == "shuffled" else lines
    boundaries = [
        0,
        *(np.searchsorted(lines["k"], [1, 1, 150]) if order == "complete baskets" else [1, 2, 2, 702]),
        len(lines),
    ]
    for file_index in range(len(boundaries) - 1):
        lines[boundaries[file_index] : boundaries[file_index + 1]].to_csv(tmp_path / f"{file_index}.csv", index=False)
    in_memory = rm.Transactions.from_long(lines, "k", "i", weights)
    for data in (tmp_path, dd.from_pandas(lines.reset_index(drop=True), npartitions=4)):
        assert_same_results(rm.scan_transactions(data, basket="k", item="i", weights=weights), in_memory)


def test_large_files_are_split(search_strategy, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 700)
    (tmp_path / "b.csv").write_text("".join(f"T{key};{';'.join(basket)}\n" for key, basket in enumerate(BASKETS)))
    (tmp_path / "m.csv").write_text("Title\n" + FRAME.to_csv())
    pq.write_table(pa.table({"items": BASKETS}), tmp_path / "b.parquet", row_group_size=40)
    for name, in_memory in (("b.csv", BASKETS), ("m.csv", FRAME), ("b.parquet", BASKETS)):
        assert_same_results(rm.scan_transactions(f"file://{tmp_path / name}"), in_memory)


def test_subsets_of_a_long_basket_in_a_tiny_partition_are_not_enumerated(search_strategy):
    bag = db.concat(
        [db.from_sequence([list(range(60))]), db.from_sequence([[item, item + 1] for item in range(59)] * 2)]
    )
    expected = {frozenset([item, item + 1]): 3 for item in range(59)}
    assert get_itemset_counts(rm.mine_itemsets(bag, min_count=3, min_len=2)) == expected


def test_a_bag_with_weights():
    bag = db.from_sequence(BASKETS, npartitions=3)
    weights = db.from_sequence(WEIGHTS["integer"].tolist(), npartitions=3)
    actual = rm.mine_itemsets(rm.scan_transactions(bag, weights=weights), min_count=100)
    assert get_itemset_counts(actual) == oracle.mine_itemsets(BASKETS, 100, WEIGHTS["integer"])


@pytest.mark.parametrize(
    ("name", "content"),
    [("1.parquet", b"PAR1"), ("1.csv.gz", gzip.compress(b"a,b\n1,0\n", mtime=0)[:-9]), ("1.csv", b"j,i\n1,7\n")],
)
def test_the_error_names_an_unreadable_partition(name, content, tmp_path):
    (FRAME.to_parquet if name.endswith("parquet") else FRAME.to_csv)(tmp_path / name.replace("1", "0"), index=False)
    (tmp_path / name).write_bytes(content)
    scan = rm.scan_transactions(tmp_path / "*")
    with pytest.raises(rm.InputError, match=name):
        rm.mine_itemsets(scan, 0.1)


def test_missing_files_and_in_memory_operations_raise(tmp_path):
    with pytest.raises(rm.InputError, match="No file matches"):
        rm.mine_itemsets(rm.scan_transactions(tmp_path / "*.csv"), 0.1)
    with pytest.raises(rm.InputError, match="in memory"):
        rm.cluster(db.from_sequence(BASKETS))


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def test_two_worker_processes_and_the_command(client, tmp_path, monkeypatch):
    monkeypatch.setattr(_backend, "MAX_GATHERED_OCCURRENCES", -1)
    lines = pd.DataFrame([(key, item) for key, basket in enumerate(BASKETS) for item in basket], columns=["k", "i"])
    for file_index, partition in lines.groupby(np.arange(len(lines)) % 3):
        partition.to_parquet(tmp_path / f"{file_index}.parquet")
    assert_same_results(rm.scan_transactions(tmp_path / "*.parquet", basket="k", item="i"), BASKETS)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    options = ["--basket", "k", "--item", "i", "--min-count", 100, "--scheduler", client.scheduler.address]
    output = pd.read_csv(io.StringIO(run_command("itemsets", tmp_path / "*.parquet", *options).stdout))
    assert sorted(output["count"]) == sorted(oracle.mine_itemsets(BASKETS, 100).values())


def test_a_worker_crash_does_not_change_the_results(client, tmp_path, monkeypatch):
    monkeypatch.setattr(_backend, "MAX_GATHERED_OCCURRENCES", -1)
    driver_pid = os.getpid()

    def exit_in_second_pass(baskets):
        if baskets[0] == BASKETS[150] and os.getpid() != driver_pid:
            with (tmp_path / "calls").open("a") as call_log:
                call_log.write("x")
            if (tmp_path / "calls").read_text() == "xx":
                os._exit(1)
        return baskets

    assert_same_results(db.from_sequence(BASKETS, npartitions=6).map_partitions(exit_in_second_pass), BASKETS)
    assert len((tmp_path / "calls").read_text()) > 2
