import io
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rulemine as rm
from tests.helpers import TOP_MODELS, run_command

pytestmark = pytest.mark.quick


def count_cells(x, y, weights):
    return [weights[mask].sum() for mask in (x & y, x & ~y, ~x & y, ~x & ~y)]


@pytest.fixture(scope="module")
def planted_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((4000, 8)) < 0.4, columns=list("abcdefgh"))
    frame["b"] = frame["a"] ^ (rng.random(4000) < 0.1)
    frame["d"] = ~frame["c"] ^ (rng.random(4000) < 0.05)
    frame["g"] = frame["e"] ^ frame["f"] ^ (rng.random(4000) < 0.2)
    frame["rare"] = frame.index == frame["h"].idxmax()
    return frame


@pytest.mark.parametrize("has_real_weights", [False, True])
def test_confidence_matrix_matches_matrix_product(root_layout, planted_frame, has_real_weights):
    weights = (
        np.random.default_rng(1).random(len(planted_frame)) if has_real_weights else np.arange(len(planted_frame)) % 3
    )
    matrix = rm.jointness(rm.Transactions.from_matrix(planted_frame, weights=weights), "confidence")
    pair_counts = planted_frame.T.to_numpy(float) * weights @ planted_frame.to_numpy(float)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(matrix, pair_counts / np.diag(pair_counts)[:, None])
    assert list(matrix.index) == list(matrix.columns) == list(planted_frame)


def test_pruning_matches_the_rule_counts():
    models = rm.read_transactions(TOP_MODELS, weights="count")
    matrix = rm.jointness(models, "support", min_support=0.1, max_support=0.9).to_numpy(copy=True)
    np.fill_diagonal(matrix, np.nan)
    assert (
        np.isfinite(matrix).sum() == 484 - 12 == 2 * len(rm.jointness_pairs(models, min_support=0.1, max_support=0.9))
    )


def test_pairs_are_ranked_by_evidence_of_either_sign(planted_frame):
    pairs = rm.jointness_pairs(planted_frame)
    assert pairs[["a", "b", "relation"]][:2].to_numpy().tolist() == [
        ["c", "d", "strong substitutes"],
        ["a", "b", "strong complements"],
    ]
    assert pairs["relation"][2:].tolist() == ["undecided" if b == "rare" else "unrelated" for b in pairs["b"][2:]]
    assert (pairs.query("b == 'rare'")["yule_q"].abs() == 1).all()
    assert pairs["smallest_cell"][0] == min(count_cells(planted_frame["c"], planted_frame["d"], np.ones(4000)))
    assert (pairs["low"] <= pairs["yule_q"]).all() and (pairs["yule_q"] <= pairs["high"]).all()


def test_pairs_with_real_weights_note_missing_sample_size(planted_frame):
    pairs = rm.jointness_pairs(rm.Transactions.from_matrix(planted_frame, weights=np.full(4000, 1 / 3)))
    assert pairs["b"][:2].tolist() == ["d", "b"] and "sample_size" in pairs.attrs["notes"][0]


def test_triplets_match_conditional_log_odds_ratios(planted_frame):
    weights = 1 + np.arange(4000) % 2
    frame = planted_frame.drop(columns="rare")
    triplets = rm.jointness_triplets(rm.Transactions.from_matrix(frame, weights=weights))
    assert len(triplets) == 3 * 56 and set(triplets["given"][:3]) == set("efg")
    for row in triplets.itertuples():
        conditional_tables = [
            count_cells(frame[row.a], frame[row.b], weights * mask) for mask in (frame[row.given], ~frame[row.given])
        ]
        given_in, given_out = (np.log(n11 * n00 / (n10 * n01)) for n11, n10, n01, n00 in conditional_tables)
        assert (row.given_in, row.given_out, row.interaction) == pytest.approx(
            (given_in, given_out, given_in - given_out)
        )
    assert set(rm.jointness_triplets(planted_frame, given="a")["given"]) == {"a"}


def test_agreement_matches_spearman_correlation(planted_frame):
    names = ["log_relative_risk", "phi", "cosine"]
    tables = np.array(
        [count_cells(planted_frame[a], planted_frame[b], np.ones(4000)) for a, b in permutations(planted_frame, 2)]
    )
    values = np.array([rm.measures.get(name)(rm.Contingency(*tables.T)) for name in names])
    assert np.isinf(values).any()
    for data in (planted_frame, rm.mine_rules(planted_frame, 0, max_len=2)):
        np.testing.assert_allclose(rm.measure_agreement(data, names), stats.spearmanr(values.T).statistic)


def test_seriation_recovers_linear_order():
    coordinates = np.random.default_rng(0).permutation(15)
    matrix = pd.DataFrame(-np.abs(coordinates[:, None] - coordinates), coordinates, coordinates, dtype=float)
    assert rm.seriation_order(matrix.iloc[:, ::-1]) == rm.seriation_order(matrix)
    matrix.loc[99] = matrix[99] = np.nan
    assert rm.seriation_order(matrix) in ([*range(15), 99], [*range(14, -1, -1), 99])


def test_constant_column_is_undefined_and_noted(tmp_path):
    (tmp_path / "m.csv").write_text("a,b,always\n1,0,1\n1,1,1\n0,0,1\n0,1,1\n")
    result = run_command("jointness", tmp_path / "m.csv")
    assert "every row: 'always'" in result.stderr
    assert pd.read_csv(io.StringIO(result.stdout))["relation"].tolist() == ["undecided", "undefined", "undefined"]
    matrix = pd.read_csv(io.StringIO(run_command("jointness", tmp_path / "m.csv", "--matrix").stdout), index_col=0)
    assert matrix["always"].isna().all() and matrix.loc["a", "b"] == 0


def test_too_many_items_raise_input_error():
    baskets = [[item] for item in range(10_001)]
    for function in (rm.jointness, rm.jointness_pairs, rm.jointness_triplets):
        with pytest.raises(rm.InputError, match="min_support"):
            function(baskets)


@pytest.mark.parametrize("is_posterior", [False, True])
def test_items_select_a_submatrix_and_its_pairs(is_posterior):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 6)), columns=list("abcdey"))
    data = rm.bma.fit(frame.assign(y=frame["y"] + frame["b"])) if is_posterior else frame > 0
    matrix = rm.jointness(data, "phi", judged=is_posterior)
    items = ["b", "d", "e"]
    pd.testing.assert_frame_equal(
        rm.jointness(data, "phi", items=items[::-1], judged=is_posterior), matrix.loc[items, items]
    )
    pairs, all_pairs = (rm.jointness_pairs(data, items=names).set_index(["a", "b"]) for names in (items, None))
    assert sorted(pairs.index) == [("b", "d"), ("b", "e"), ("d", "e")]
    pd.testing.assert_frame_equal(pairs[["yule_q", "support"]], all_pairs.loc[pairs.index, ["yule_q", "support"]])
    with pytest.raises(rm.InputError, match="items: there is no item 'z'"):
        rm.jointness(data, items=["z"])
