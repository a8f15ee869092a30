"""Objects of every kind that can be saved, and the tables that each one reports.

`python -m tests.saved_files DIRECTORY` writes the fixtures of a format version. Run it with the release that
introduced that version: it records the tables of each loaded file, which every later release must reproduce.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import rulemine as rm


def make_regression_data(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "unit price"])
    frame["region"] = np.resize(["north", "south", "west"], row_count)
    frame["firm"] = np.resize(["f1", "f2", "f3", "f4", "f5"], row_count)
    frame["w"] = rng.integers(1, 4, row_count)
    predictor = 1.2 * frame["a"] - 0.6 * frame["unit price"] + 0.8 * (frame["region"] == "south")
    return frame.assign(
        y=predictor + rng.normal(size=row_count),
        event=(rng.logistic(size=row_count) < predictor).astype(int),
        visits=rng.poisson(np.exp(predictor / 2)),
    )


def make_objects():
    lines = pd.DataFrame(
        {
            "order": list("AAABBCCCDDE"),
            "customer": [1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3],
            "day": pd.to_datetime(["2026-01-05"] * 3 + ["2026-01-09"] * 2 + ["2026-01-06"] * 3 + ["2026-01-07"] * 3),
            "item": ["tea", "jam", "bun", "tea", "jam", "tea", "jam", "bun", "jam", "rare", "tea"],
            "price": [2.5, 3, 1, 2.5, 3, 2.5, 3, 1, 3, 40, 2.5],
        }
    )
    orders = rm.Transactions.from_long(lines, "order", "item", price="price")
    customers = rm.Sequences.from_long(lines, "customer", "day", "item")
    attributes = {"customer": np.arange(200) // 2, "shop": ["north", "south"] * 100}
    visits = rm.Transactions.from_baskets([["tea", "jam"]] * 80 + [["bun"]] * 120, attributes=attributes)
    data = make_regression_data()
    table = rm.Transactions.from_table(data[["a", "region", "event"]], bins=2)
    patterns = rm.mine_sequences(customers, min_count=2, max_gap="7D")
    linear = rm.bma.fit(data[["y", "a", "b", "unit price", "region"]], always="b")
    formula = "y ~ center(a) * C(region) + I(`unit price` ** 2) + poly(b, 2) + bs(`unit price`, df=4)"
    sampler_options = {"method": "mcmc", "burn": 400, "draws": 2000}
    return {
        "transactions": orders,
        "weighted_matrix": rm.Transactions.from_matrix(np.eye(3)[[0, 1, 1]], weights=[0.1, 0.7, 0.2], sample_size=50),
        "table": table,
        "itemsets": rm.mine_itemsets(orders, min_count=2),
        "rules": rm.mine_rules(orders, min_count=2),
        "tested_rules": rm.discover(visits, cluster_by="customer", stratify_by="shop"),
        "attributes": visits[:5],
        "recommender": rm.fit_recommender(visits),
        "clustered_posterior": rm.bma.fit(data[["y", "a", "b"]].assign(study=np.arange(60) // 4), cluster_by="study"),
        "table_rules": rm.mine_rules(table, 0.15, max_len=3),
        "sequences": customers,
        "sequential_patterns": patterns,
        "sequential_rules": patterns.rules(),
        "models": linear.models(top=4),
        "linear_posterior": linear,
        "adjusted_posterior": linear.adjusted(),
        "sampled_posterior": rm.bma.fit(data[["y", "a", "b", "unit price"]], **sampler_options),
        "formula_posterior": rm.bma.fit(data, formula=formula),
        "panel_posterior": rm.bma.fit(
            data[["y", "a", "b", "firm", "w"]], absorb="firm", weights="w", covariance="classical"
        ),
        "logit_posterior": rm.bma.fit(data[["event", "a", "b", "region"]], "event", family="binomial"),
        "poisson_posterior": rm.bma.fit(data[["visits", "a", "b", "w"]], "visits", family="poisson", weights="w"),
    }


def compute_tables(subject):
    """Return each table that `subject` reports, as nested lists."""
    if isinstance(subject, rm.bma.Posterior):
        new_rows = make_regression_data(4, seed=1)
        tables = {
            "summary": subject.summary(),
            "coefficients": subject.coefficients(),
            "model_table": subject.model_table(3),
            "prior_sizes": subject.model_size(prior=True).to_frame(),
            "predictive": subject.predictive(new_rows),
            "pairs": rm.jointness_pairs(subject)[["a", "b", "yule_q", "size_adjusted"]],
        }
    elif isinstance(subject, rm.Results):
        tables = {"table": subject.to_pandas(), "item_support": subject.item_support().to_frame()}
        if getattr(subject, "assumptions", ""):
            tables["evidence"] = subject.to_pandas(["adjusted_lift", "cluster_count"])
    else:
        tables = {"table": subject.to_pandas(), "items": pd.DataFrame(subject.items)}
        if len(getattr(subject, "attributes", pd.DataFrame()).columns):
            tables["attributes"] = subject.attributes
    rows_by_table = {name: table.reset_index().to_numpy().tolist() for name, table in tables.items()}
    return json.loads(json.dumps(rows_by_table, default=str))


def write_fixtures(directory):
    expected = {}
    for name, subject in make_objects().items():
        subject.save(directory / f"{name}.parquet")
        expected[name] = compute_tables(rm.load(directory / f"{name}.parquet"))
    lines = (f"{json.dumps(name)}: {json.dumps(tables)}" for name, tables in expected.items())
    (directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        write_fixtures(Path(sys.argv[1]))
