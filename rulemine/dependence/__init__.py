"""Jointness: the statistical dependence within pairs and triplets of items."""

from rulemine.dependence._matrix import jointness, seriation_order
from rulemine.dependence._pairs import jointness_pairs, measure_agreement
from rulemine.dependence._triplets import jointness_triplets

__all__ = ["jointness", "jointness_pairs", "jointness_triplets", "measure_agreement", "seriation_order"]
