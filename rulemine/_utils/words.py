"""Word lists: the words for true and false, and the chronological order of words for periods."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

lazy from rulemine._utils.types import Label

_MONTHS = "january february march april may june july august september october november december"
_PERIOD_SERIES = [
    _MONTHS.split(),
    [month[:3] for month in _MONTHS.split()],
    ["before", "after"],
    ["pre", "post"],
    ["old", "new"],
]


class BooleanWord(NamedTuple):
    vocabulary: int  # the index of the word's true/false pair in `_VOCABULARIES`
    is_true: bool


_VOCABULARIES = ["1/0", "true t/false f", "yes y/no n", "wahr/falsch", "vrai/faux", "ja/nein", "oui/non"]
BOOLEAN_WORDS = {
    word: BooleanWord(vocabulary, is_true)
    for vocabulary, pair in enumerate(_VOCABULARIES)
    for is_true, words in zip((True, False), pair.split("/"), strict=True)
    for word in words.split()
}


def parse_boolean_word(value: object) -> BooleanWord | None:
    """Parse `value` as a word for true or false, or return None. Letter case and trailing zeros are ignored."""
    if not isinstance(value, str):
        return None
    return BOOLEAN_WORDS.get(value.casefold()) or (
        BOOLEAN_WORDS[value[0]] if re.fullmatch(r"[01][.,]0*", value) else None
    )


def have_same_vocabulary(values: Iterable[object]) -> bool:
    """Return whether all `values` are boolean words from one entry of `_VOCABULARIES`, so that synonyms may merge.

    >>> have_same_vocabulary(["Yes", "y", "NO"]), have_same_vocabulary(["f", "n"])
    (True, False)
    """
    vocabularies = set()
    for word in map(parse_boolean_word, values):
        if word is None:
            return False
        vocabularies.add(word.vocabulary)
    return len(vocabularies) <= 1


def are_periods_reversed(first: object, second: object) -> bool:
    """Return whether `first` and `second` are in the same list of `_PERIOD_SERIES`, and `first` is the later period.

    >>> are_periods_reversed("After", "Before"), are_periods_reversed("Jan", "Mar"), are_periods_reversed(2, 1)
    (True, False, False)
    """
    words = [str(word).casefold() for word in (first, second)]
    return any(
        set(words) <= set(series) and series.index(words[0]) > series.index(words[1]) for series in _PERIOD_SERIES
    )


def match_name(name: Label, names: Sequence[Label]) -> Label | None:
    """Return the entry of `names` that equals `name`, or else the only one that differs only in case, or None."""
    matches = [entry for entry in names if str(entry).casefold() == str(name).casefold()]
    return name if name in names else matches[0] if len(matches) == 1 else None
