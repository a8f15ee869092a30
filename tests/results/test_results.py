"""Selection, sorting, measures, display and export of result tables."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

import rulemine as rm
from rulemine._utils import display
from tests.helpers import format_rules, parse_baskets

pytestmark = pytest.mark.quick
ROWS = parse_baskets("abc ab ab ac bc a cd")


def read_first_sheet(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.fixture
def rules():
    return rm.mine_rules(ROWS, min_count=1)


def test_masks_slices_and_indices_select_rows(rules):
    assert format_rules(rules[rules["confidence"] == 1]) == ["d>c"]
    assert format_rules(rules[::-1][:1]) == format_rules(rules[-1]) == format_rules(rules[[len(rules) - 1]])


def test_sort_is_best_first_with_nan_last():
    rules = rm.mine_rules(parse_baskets("abz acz bz z"), min_count=1, max_len=2)
    for ascending in (None, True):
        values = rules.sort("conviction", ascending)["conviction"]
        defined_values = values[~np.isnan(values)].tolist()
        assert 0 < len(defined_values) < len(values) and np.isnan(values[len(defined_values) :]).all()
        assert defined_values == sorted(defined_values, reverse=not ascending)
    assert rules.sort("imbalance")["imbalance"][0] == 0
    assert rules.top(3, "conviction").to_pandas().equals(rules.sort("conviction")[:3].to_pandas())


def test_mutating_an_export_does_not_change_the_results():
    itemsets = rm.mine_itemsets(ROWS, min_count=5)
    itemsets["count"][:] = 0
    frame = itemsets.to_pandas()
    frame.loc[0, "count"] = 0
    assert itemsets["count"].tolist() == [5]


@pytest.mark.parametrize("labels", [[7, "7", "salt, coarse"], [1.5, 2.5, 3.5], [10**12, 5, 6], ["a", "b", "c"]])
def test_labels_keep_their_type(labels):
    itemsets = rm.mine_itemsets([labels, labels], 1, min_len=3)
    table = itemsets.to_arrow()
    table.validate(full=True)
    for exported_labels in (itemsets.to_pandas()["itemset"][0], table["itemset"][0].as_py()):
        assert sorted(map(repr, exported_labels)) == sorted(map(repr, labels))
    assert pa.types.is_union(table["itemset"].type.value_type) == (labels[0] == 7)


def test_a_custom_measure_works_like_a_builtin():
    rm.measures.register("hits_per_miss")(lambda t: t.n11 / (t.n10 + 1))
    top_rules = rm.mine_rules(ROWS, min_count=1, top_k=1, by="hits_per_miss")
    assert format_rules(top_rules) == ["b>a"]
    assert (
        top_rules.to_pandas(["hits_per_miss"])["hits_per_miss"].tolist() == top_rules["Hits per miss"].tolist() == [1.5]
    )


def test_measures_of_many_rows_are_evaluated_in_chunks():
    matrix = np.random.default_rng(0).random((50, 300)) < 0.5
    frame = rm.mine_rules(matrix, min_count=1, max_len=2).to_pandas()
    antecedents, consequents = (
        np.array([side[0] for side in frame[column]]) for column in ("antecedent", "consequent")
    )
    joint_counts = (matrix.T * 1 @ matrix)[antecedents, consequents]
    assert len(frame) > 80_000
    np.testing.assert_allclose(
        frame["lift"], joint_counts * 50 / matrix.sum(0)[antecedents] / matrix.sum(0)[consequents]
    )


def test_display_escapes_labels():
    rules = rm.mine_rules([["<b>", "[red]\x1b"]], 1)
    assert "{<b>}" in repr(rules) and r"{[red]\x1b}" in repr(rules)
    assert "&lt;b&gt;" in rules._repr_html_() and "<b>" not in rules._repr_html_()


def test_csv_json_and_excel_exports_preserve_values(tmp_path):
    rules = rm.mine_rules([["=1+1", 'say "é"'], ["=1+1"]], min_count=1).sort("confidence")
    expected = [[['say "é"'], ["=1+1"], 1], [["=1+1"], ['say "é"'], 1]]
    for name in ("r.csv", "r.jsonl", "r.xlsx"):
        rm.export(rules, tmp_path / name, ["conviction", "sebag"])
    from_csv = pd.read_csv(tmp_path / "r.csv")
    from_excel = read_first_sheet(tmp_path / "r.xlsx")
    from_json = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text("utf-8").splitlines()]
    for rows in (from_csv.to_numpy(), from_excel[1:]):
        assert [[json.loads(row[0]), json.loads(row[1]), row[2]] for row in rows] == expected
    assert [list(row.values())[:3] for row in from_json] == expected
    assert (from_csv["sebag"][0], from_json[0]["sebag"], from_json[0]["conviction"]) == (np.inf, np.inf, None)


def test_export_escapes_spreadsheet_formulas(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "-2"], "b": [-1.0, 2.0]})
    rm.export(frame, tmp_path / "t.csv")
    rm.export(frame, tmp_path / "t.xlsx")
    assert (tmp_path / "t.csv").read_text() == '\'=a,b\n"\'=1+1",-1\n"-2",2\n'
    assert read_first_sheet(tmp_path / "t.xlsx")[1] == ["=1+1", -1]


def test_a_failed_export_keeps_the_old_file(rules, tmp_path):
    (tmp_path / "r.csv").write_text("old")
    with pytest.raises(rm.InputError):
        rm.export(rules, tmp_path / "r.csv", ["no such measure"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_series_is_matched_by_its_index(rules):
    assert format_rules(rules[rules.to_pandas().sort_values("lift")["confidence"] == 1]) == ["d>c"]
    transactions = rm.Transactions.from_matrix(pd.DataFrame({"a": [1, 0]}, [7, 8]), weights=pd.Series([10, 1], [8, 7]))
    assert (transactions.weights.tolist(), list(transactions[pd.Series([True, False], [8, 7])].ids)) == ([1, 10], [8])


def test_an_export_keeps_row_labels(tmp_path):
    rm.export(rm.rule_grid(parse_baskets("ab a"), [0.1, 0.6], [0.9]), tmp_path / "grid.csv")
    assert (tmp_path / "grid.csv").read_text() == "support,0.9\n0.1,1\n0.6,0\n"


def test_a_wide_table_keeps_its_columns():
    text = display.render_text(
        "", pd.DataFrame({"label": ["first row"]} | {f"column_{index}": [index] for index in range(30)})
    )
    assert "first row" in text and all(f"column_{index}" in text for index in range(30))
