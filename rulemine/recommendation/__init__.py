"""An item-to-item recommender, fitted to pair counts."""

from rulemine.recommendation._fit import fit_recommender
from rulemine.recommendation._recommender import Recommendation, Recommender

__all__ = ["Recommendation", "Recommender", "fit_recommender"]
