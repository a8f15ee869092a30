"""Dictionary encoding agrees with pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rulemine._core.encoding import factorize
from rulemine._core.frames import to_list


@pytest.mark.parametrize("container", [pd.Series, pd.Index, pa.array, lambda values: pa.chunked_array([values] * 2)])
@pytest.mark.parametrize("start", [-(2**63), -5, 2**63 - 40_000])
def test_integers_in_a_narrow_range_are_numbered_by_first_occurrence(container, start):
    column = container(start + np.random.default_rng(0).integers(0, 40_000, 70_000))
    codes, values = factorize(column)
    expected_codes, expected_values = pd.factorize(np.asarray(column))
    assert np.array_equal(codes, expected_codes)
    assert to_list(values) == expected_values.tolist()
