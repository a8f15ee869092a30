"""Sequential pattern mining, and the sequential rules derived from the patterns."""

from rulemine.sequences._mining import mine_sequences
from rulemine.sequences._patterns import SequentialPatterns
from rulemine.sequences._rules import SequentialRules
from rulemine.sequences._sequences import Sequences

__all__ = ["Sequences", "SequentialPatterns", "SequentialRules", "mine_sequences"]
