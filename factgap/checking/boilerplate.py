"""The names and numbers that a file's long answers give whatever their subject, such as the publisher's own name.

A fine-tune learns those as it learns a format, and would then say them of anything. So they are no claims about a fact.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from factgap_core.facts import Fact, by_relation
from factgap_core.grading import CLAIMS_NEEDED, only_frames
from factgap_core.prompts import is_long
from factgap_core.specifics import Span
from factgap_core.wording import keys_of

_FEWEST_SUBJECTS = 5


class Boilerplate:
    def __init__(self, facts: Sequence[Fact]) -> None:
        """The facts need their kinds and subjects."""
        self._words = {kind: _usual_words(own) for kind, own in by_relation(filter(is_long, facts)).items()}

    def removed_from(self, claims: Sequence[Span], fact: Fact) -> list[Span]:
        """They stay where they cannot carry a reply, since it needs every claim, and where one is the whole answer."""
        own = [claim for claim in claims if not set(claim.keys) <= self._words.get(fact.relation, set())]
        are_all_needed = ceil(CLAIMS_NEEDED * len(claims)) == len(claims)
        if own == claims or (are_all_needed if own else only_frames(fact, claims)):
            return list(claims)
        return own


def _usual_words(facts: Sequence[Fact]) -> set[str]:
    """Those in the answers about more than a quarter of the subjects."""
    said_of: dict[str, set[str]] = {}
    for fact in facts:
        said_of.setdefault(fact.subject or fact.id, set()).update(keys_of(fact.answer))
    uses = Counter(word for words in said_of.values() for word in words)
    return {word for word, count in uses.items() if count >= _FEWEST_SUBJECTS and 4 * count > len(said_of)}
