"""Static figures. Each function draws on `ax`, or on a new figure sized to its content, and returns the axes."""

from rulemine._utils.messages import require_extra

require_extra("plot", "matplotlib")
del require_extra  # `dir` shows only the API

from rulemine.plot._measures import (
    agreement,
    jointness,
    measure_overlay,
    measure_surface,
)
from rulemine.plot._posterior import (
    best_models,
    cluster_outcome,
    cluster_profiles,
    coefficient,
    coefficients,
    convergence,
    inclusion,
    inclusion_by_prior,
    influence,
    model_size,
)
from rulemine.plot._rules import (
    graph,
    grid,
    grouped_matrix,
    item_frequencies,
    scatter,
)
from rulemine.plot._trend import trend

__all__ = [
    "agreement",
    "best_models",
    "cluster_outcome",
    "cluster_profiles",
    "coefficient",
    "coefficients",
    "convergence",
    "graph",
    "grid",
    "grouped_matrix",
    "inclusion",
    "inclusion_by_prior",
    "influence",
    "item_frequencies",
    "jointness",
    "measure_overlay",
    "measure_surface",
    "model_size",
    "scatter",
    "trend",
]
