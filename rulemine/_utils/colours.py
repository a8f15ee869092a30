"""Maps values to colours, for figures and the report. It requires the extra `plot`."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LogNorm, Normalize, TwoSlopeNorm

from rulemine._utils.types import FloatArray

GREY = "#BBBBBB"


def make_colour_scale(values: FloatArray, centre: float | None) -> dict[str, Any]:
    """Return a norm and a colormap for `values`: red-blue diverging around `centre`, or sequential if it is None."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if centre is None:
        is_skewed = low > 0 and high > 10 * low and np.median(finite) < low + (high - low) / 8
        norm = (LogNorm if is_skewed else Normalize)(low, high if high > low else low + 1)
        name = "viridis"
    else:
        radius = max(centre - low, high - centre) or 1
        # A ratio cannot be negative, so its range below the centre is shorter.
        norm = TwoSlopeNorm(
            centre, max(centre - radius, 0) if centre > 0 and low >= 0 else centre - radius, centre + radius
        )
        name = "RdBu"
    return {"norm": norm, "cmap": mpl.colormaps[name].with_extremes(bad=GREY)}


def clip_colour_range(values: FloatArray, style: dict[str, Any]) -> FloatArray:
    """Clip `values` to the range of `style`, since Matplotlib would treat ±inf as missing."""
    return np.clip(values, style["norm"].vmin, style["norm"].vmax)
