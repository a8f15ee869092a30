"""Held-out AUC of `RuleClassifier` and of `PatternFeatures`, beside baselines, and the speed of `match_rows`."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import rulemine as rm
from benchmarks.harness import Options, measure_best_time, print_heading, print_row
from rulemine.sklearn import PatternFeatures, RuleClassifier

_compute_aucs = partial(cross_val_score, scoring="roc_auc_ovr", cv=StratifiedKFold(4, shuffle=True, random_state=1))


def _iterate_tables(data_directory: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    for name, target in (("telco", "Churn"), ("hmda", "deny")) if data_directory else ():
        frame = pd.read_csv(f"{data_directory}/{name}.csv.gz", index_col=0, na_values=[" "])
        yield name, frame.drop(columns=target), frame[target]


def _iterate_baskets(data_directory: Path | None) -> Iterator[tuple[str, pd.Series, np.ndarray]]:
    if data_directory:
        path = f"{data_directory}/online_retail.csv.gz"
        options = {"basket": "InvoiceNo", "item": "StockCode", "quantity": "Quantity", "merge_case": True}
        baskets = list(rm.read_transactions(path, **options))
        [(top_item, _)] = Counter(chain.from_iterable(baskets)).most_common(1)
        x = pd.Series([[item for item in basket if item != top_item] for basket in baskets])
        yield "Online Retail, buys the top item", x, np.array([top_item in basket for basket in baskets])


def _iterate_datasets(data_directory: Path | None) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    yield from _iterate_tables(data_directory)
    for name in ("breast_cancer", "wine", "iris", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    x, progression = datasets.load_diabetes(return_X_y=True, as_frame=True)
    yield "diabetes, above the median", x, progression > progression.median()


def _compare_classifiers(options: Options) -> None:
    print_heading(
        "Mean AUC over 4 folds", "Data", "RuleClassifier", "Tree of 20 leaves", "Gradient boosting", "One fit"
    )
    baselines = [
        DecisionTreeClassifier(max_leaf_nodes=20, random_state=0),
        HistGradientBoostingClassifier(random_state=0),
    ]
    auc_rows = []
    for name, x, y in _iterate_datasets(options.data_directory):
        auc_rows.append(
            [
                _compute_aucs(RuleClassifier(), x, y).mean(),
                *(_compute_aucs(baseline, pd.get_dummies(x), y).mean() for baseline in baselines),
            ]
        )
        print_row(
            name,
            *(f"{auc:.3f}" for auc in auc_rows[-1]),
            f"{measure_best_time(partial(RuleClassifier().fit, x, y)):.2f} s",
        )
    print_row("Mean", *(f"{auc:.3f}" for auc in np.mean(auc_rows, axis=0)), "")


def _compare_features(options: Options) -> None:
    print_heading("Mean AUC of logistic regression", "Data", "Plain features", "PatternFeatures", "Both", "One fit")
    table_encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    for name, x, y in chain(_iterate_tables(options.data_directory), _iterate_baskets(options.data_directory)):
        plain = table_encoder if x.ndim == 2 else CountVectorizer(analyzer=list)
        # With thousands of items, the default penalty would handicap the plain features.
        model = LogisticRegression(C=1 if x.ndim == 2 else 0.01, max_iter=500)
        transformers = plain, PatternFeatures(), make_union(plain, PatternFeatures())
        aucs = [_compute_aucs(make_pipeline(step, model), x, y).mean() for step in transformers]
        seconds = measure_best_time(partial(PatternFeatures().fit, x, y))
        print_row(name, *(f"{auc:.3f}" for auc in aucs), f"{seconds:.2f} s")


def _time_matching(options: Options) -> None:
    if not options.data_directory:
        return
    print_heading("match_rows on a million baskets of retail", "Itemsets", "Matches", "Time")
    transactions = rm.read_transactions(f"{options.data_directory}/retail.dat.gz")
    rows = transactions[np.arange(1_000_000) % len(transactions)]
    for count in (100, 100_000):
        match_rows = partial(rm.mine_itemsets(transactions, top_k=count).match_rows, rows)
        print_row(f"{count:,}", f"{match_rows().nnz:,}", f"{measure_best_time(match_rows):.2f} s")


def run_suite(options: Options) -> None:
    _compare_classifiers(options)
    _compare_features(options)
    _time_matching(options)
