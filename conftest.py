"""Settings of the test processes, and the names that docstring examples assume, as `docs/api.md` lists them."""

import gc
import os
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

import rulemine as rm


def pytest_configure() -> None:
    os.environ.setdefault("RULEMINE_ALWAYS_COMPILE", "1")  # or small inputs would test no machine code
    gc.set_threshold(200_000)  # collecting the imported libraries' objects repeatedly would slow every test
    threadpool_limits(1)  # the test processes already occupy all cores


@pytest.fixture(autouse=True)
def _test_environment(request: pytest.FixtureRequest) -> None:
    """Reset Matplotlib, and give each doctest a temporary working directory and its predefined names."""
    mpl.use("agg")
    pyplot.close("all")
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        request.getfixturevalue("doctest_namespace").update(
            rm=rm,
            np=np,
            Path=Path,
            baskets=[["bread", "butter"], ["bread", "butter", "jam"], ["tea", "jam"], ["bread"]],
            trips=[["tent", "stove"], ["tent", "map", "stove", "pan"], ["tent"], ["pan"]],
            two_kinds=[["bread", "butter", "jam"]] * 60 + [["tea", "milk", "sugar"]] * 40,
        )
