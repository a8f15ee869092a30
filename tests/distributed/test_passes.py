"""The number of passes that a scan takes, and the searches that do not list all frequent itemsets."""

import dask
import dask.bag as db
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemine as rm
from rulemine.distributed import _apriori, _backend
from tests.helpers import get_itemset_counts, run_command
from tests.oracles import itemsets as oracle


@pytest.fixture(autouse=True, scope="module")
def multi_pass_search():
    """Make every search run in passes, as if its data were too large for one worker."""
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(_backend, "MAX_GATHERED_OCCURRENCES", -1)
        patch.setattr(_backend, "_MIN_WINDOW_SIZE", 2)
        yield


def make_correlated_baskets(n_rows, seed=0):
    """Return baskets of 12 items. With noise, 8 and 9 copy item 0, 10 is `1 and 2`, and 11 is `not 3`."""
    rng = np.random.default_rng(seed)
    matrix = rng.random((n_rows, 12)) < 0.4
    is_planted = rng.random((n_rows, 4)) < 0.85
    planted = np.column_stack([matrix[:, 0], matrix[:, 0], matrix[:, 1] & matrix[:, 2], ~matrix[:, 3]])
    matrix[:, 8:] = np.where(is_planted, planted, matrix[:, 8:])
    return [np.flatnonzero(row).tolist() for row in matrix]


@pytest.mark.parametrize("kind", ["frequent", "closed"])
def test_mining_typically_takes_two_passes(kind):
    baskets = make_correlated_baskets(20_000)
    reads = []

    def record_read(partition):
        reads.append(partition[0] is baskets[-5000] or partition[:9] == baskets[-5000:-4991])
        return partition

    itemsets = rm.mine_itemsets(db.from_sequence(baskets, npartitions=4).map_partitions(record_read), 0.02, kind=kind)
    assert get_itemset_counts(itemsets) == get_itemset_counts(rm.mine_itemsets(baskets, 0.02, kind=kind))
    assert itemsets["length"].max() >= 5 and sum(reads) == 2


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_long_closed_itemsets_are_found_without_listing_subsets(kind):
    baskets = [list(range(60)), list(range(30, 90)), [1, 40, 95]] * 200
    itemsets = rm.mine_itemsets(db.from_sequence(baskets, npartitions=3), min_count=200, kind=kind)
    expected = dict.fromkeys(map(frozenset, baskets), 200)
    if kind == "closed":
        expected |= {frozenset(range(30, 60)): 400, frozenset([1, 40]): 400, frozenset([40]): 600}
    assert get_itemset_counts(itemsets) == expected


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=6), min_size=2, max_size=12).map(
        lambda baskets: [*baskets, [0, 1]]
    ),
    st.integers(1, 3),
    st.sampled_from(["closed", "maximal"]),
    st.sampled_from([2, 3, None]),
)
def test_closed_search_on_counts_matches_brute_force(baskets, min_count, kind, max_len):
    frequent = oracle.mine_itemsets(baskets, min_count)
    expected = {
        itemset: count
        for itemset, count in frequent.items()
        if len(itemset) <= (max_len or 9)
        and not any(itemset < other and (kind == "maximal" or count == frequent[other]) for other in frequent)
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_apriori, "_MAX_SAMPLE_CANDIDATES", 0)
        bag = db.from_sequence(baskets, npartitions=2)
        assert get_itemset_counts(rm.mine_itemsets(bag, min_count=min_count, kind=kind, max_len=max_len)) == expected


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 2},
        {"k": 200, "max_len": 5},
        {"direction": "both"},
        {"direction": "negative", "max_overlap": 0.2},
        {"target": 10, "max_overlap": 1},
        {"by": "fishers_exact_test", "max_len": 3},
        {"by": "lift", "min_support": 0.05},
    ],
)
def test_discover_matches_the_in_memory_search(options, is_weighted):
    baskets = make_correlated_baskets(3000)
    weights = (np.arange(3000) % 3).tolist() if is_weighted else None
    bags = [values and db.from_sequence(values, npartitions=3) for values in (baskets, weights)]
    expected = rm.discover(rm.Transactions.from_baskets(baskets, weights), **options).to_pandas()
    assert len(expected) > 1
    pd.testing.assert_frame_equal(
        rm.discover(rm.scan_transactions(bags[0], weights=bags[1]), **options).to_pandas(), expected
    )


def test_discover_finds_no_rules_in_noise_and_enforces_max_steps():
    bag = db.from_sequence(
        [[item for item in basket if item < 8] for basket in make_correlated_baskets(3000)], npartitions=3
    )
    assert not len(rm.discover(bag))
    with pytest.raises(rm.InputError, match="steps"):
        rm.discover(bag, max_steps=1)


def test_discover_command_scans_a_directory(tmp_path):
    baskets = [basket for basket in make_correlated_baskets(2000) if basket]
    for file_index in range(2):
        (tmp_path / f"{file_index}.csv").write_text(
            "".join(",".join(f"i{i}" for i in basket) + "\n" for basket in baskets[file_index::2])
        )
    lines = run_command("discover", tmp_path, "--target", "i10", "-k", 1).stdout.splitlines()
    assert '""i1"", ""i2""' in lines[1]


def test_absent_consequents_keep_their_utility(tmp_path):
    lines = pd.DataFrame([(key, item, 1.5) for key in range(200) for item in ("ab", "cd")[key % 2]], columns=[*"kip"])
    lines.to_parquet(tmp_path / "0.parquet")
    rules = rm.discover(
        rm.scan_transactions(tmp_path, basket="k", item="i", price="p"), direction="both", max_overlap=1
    )
    assert {(rule.consequent[0][0] == "!", rule.utility) for rule in rules} == {(True, 150), (False, 300)}
    assert len(rules.sound()) == len(rules) == 12
