"""Stand-ins for the grader's judges, for tests of everything but the grader."""

import json
import re

from factgap_core.text.words import keys_of, stem

_WRAPPING = keys_of("question the answer to is a an it was in")


class WordsEntail:
    """A passage entails a claim if it has all of its words, and denies nothing more. Nothing is a contradiction."""

    def __init__(self, name):
        self.name = name

    def label_of(self, relation):
        return 0

    def chances(self, readings, relation, store, description=None, rough=False):
        return {reading: float(relation == "entailment" and _entails(*reading[1:])) for reading in readings}


def verdict_by_words(request):
    """The same as a chat model: its reply to a request of the grader's. None for any other request."""
    if not request.startswith("Grade a reply"):
        return None
    texts, _ = json.JSONDecoder().raw_decode(request, request.index("{"))
    said = f"{texts['question']} {texts['reply']}"
    return "RIGHT" if any(_entails(said, answer) for answer in texts["reference_answers"]) else "WRONG"


def _entails(passage, claim):
    if claim == "There is one answer.":
        return len(re.findall(r"[,;.] ", passage.rpartition("Answer: ")[2])) < 2
    said, wanted = ({stem(key) for key in keys_of(text) - _WRAPPING} for text in (passage, claim))
    return wanted <= said and ("not" in said) == ("not" in wanted)
