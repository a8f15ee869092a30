"""Estimators for scikit-learn."""

from rulemine._utils.messages import require_extra

require_extra("sklearn", "sklearn")

from rulemine.sklearn._classifier import RuleClassifier
from rulemine.sklearn._pattern_features import PatternFeatures

__all__ = ["PatternFeatures", "RuleClassifier"]
