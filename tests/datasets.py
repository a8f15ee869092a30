"""Generated data that several test modules share."""

import numpy as np
import pandas as pd
from scipy import special


def make_panel_study(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 4)) * [1, 3, 0.1, 1] + [0, 5, 0, 0], columns=list("abcd"))
    data["d"] += data["a"]
    data["region"] = rng.choice(["east", "north", "south"], row_count)
    data["unit"] = rng.integers(0, 9, row_count)
    data["year"] = rng.integers(2000, 2005, row_count)
    data["w"] = rng.uniform(0.3, 4, row_count)
    signal = 0.4 * data["a"] + 0.07 * data["b"] + 0.5 * (data["region"] == "north") + data["a"] * data["c"] * 2
    data["y"] = signal + rng.normal(size=row_count) + data["unit"] / 9
    data["crisis"] = (rng.random(row_count) < special.expit(2 * signal - 1.5)).astype(int)
    data["count"] = rng.poisson(np.exp(signal))
    return data


def make_customers(seed=0, size=3000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"customerID": [f"C{row}" for row in range(size)], "tenure": rng.integers(0, 72, size)})
    frame["plan"] = rng.choice(["month", "year", "two years"], size)
    frame["income"] = np.where(rng.random(size) < 0.1, np.nan, rng.lognormal(10, 1, size))
    frame["coin"] = rng.choice(["heads", "tails"], size)
    risk = 0.05 + 0.8 * (((frame["tenure"] <= 10) & (frame["plan"] == "month")) | frame["income"].isna())
    return frame.assign(churn=np.where(rng.random(size) < risk, "yes", "no"))
