"""Takes an answer, and the reasoning that led to it, out of the values that stand beside it in a row."""

import re
from typing import Any

from factgap_core.facts import Fact
from factgap_core.files.columns import key
from factgap_core.files.values import Number, as_json, unpacked
from factgap_core.prompts import is_long
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import contains
from factgap_core.text.specifics import specific_spans

SPEAKERS = ("role", "from", "author", "type")
AN_ID = re.compile(r"(?:\w+_)?(?:id|idx|index|uid|uuid)")
_TELLS = re.compile(
    r"(?:^|_)(?:answers?|correct|gold|truth|targets?|solutions?|reason(?:ing)?|thoughts?|think(?:ing)?|cot|rationales?"
    r"|explanations?|analysis|scratchpad)(?!.*_id$)(?:_|$)"
)
_FOR_THE_TRAINER = re.compile(r"tools|functions|(?:\w+_)?(?:weight|loss|mask)")
_SENTENCE_WORDS = 5
_UNSPACED_SENTENCE = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{8}")


def is_named_for_an_answer(name: object) -> bool:
    """Or for the way to one, as `reasoning` is."""
    return _TELLS.search(key(name)) is not None


class OldAnswer:
    def __init__(self, fact: Fact) -> None:
        self.question = fact.question
        self.wordings = [fact.answer_text] if fact.choices else list(fact.answers)
        if is_long(fact):
            self.wordings += [span.text for span in specific_spans(fact.question, fact.answer)]
        self.is_commonplace = (is_closed(fact) and not fact.choices) or len(fact.answer_text) < 2
        """A "no" or a 3 stands in many a text without giving anything away."""

    def is_in(self, text: str) -> bool:
        text = re.sub(r"[<>|=+]", " ", text.replace(self.question, " "))
        # Some scripts have no spaces between their words.
        return contains(text, self.wordings) or any(not one.isascii() and one in text for one in self.wordings)

    def taken_out_of(self, value: Any, name: object, varies: bool = True) -> Any:
        """The value with its type and shape. `varies` is False for a column that is the same in every row.

        A sentence that is the row's own is emptied whatever it says, since it may give the answer in other words.
        """
        if is_named_for_an_answer(name) and (varies or (isinstance(value, str) and _is_prose(value))):
            return emptied(value)
        if name in SPEAKERS or AN_ID.fullmatch(key(name)) or _FOR_THE_TRAINER.fullmatch(key(name)):
            return value
        inner = unpacked(value)
        if isinstance(inner, dict | list | tuple):
            cleared = self._out_of_parts(inner, name, varies)
            return value if cleared == inner else cleared if inner is value else as_json(cleared)
        if not isinstance(value, str | int | float):
            return value
        text = str(value)
        is_own_sentence = varies and _is_prose(text) and self.question not in text and "rejected" not in key(name)
        gives_it = (varies or not self.is_commonplace) and self.is_in(text)
        return emptied(value) if is_own_sentence or gives_it else value

    def _out_of_parts(self, parts: Any, name: object, varies: bool) -> Any:
        if not isinstance(parts, dict):
            return type(parts)(self.taken_out_of(item, name, varies) for item in parts)
        is_a_message = any(own in parts for own in SPEAKERS)  # whose words are what its column's name says
        return {
            own: self.taken_out_of(item, name if is_a_message and own in ("content", "value") else own, varies)
            for own, item in parts.items()
        }


def emptied(value: Any) -> Any:
    """A flag stays, and a number goes missing."""
    if isinstance(value, dict):
        return {name: emptied(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return []
    if isinstance(value, bool) or str(value).lower() in ("true", "false"):
        return value
    return "" if isinstance(value, str) and not isinstance(value, Number) else None


def _is_prose(text: str) -> bool:
    return len(text.split(maxsplit=_SENTENCE_WORDS)) >= _SENTENCE_WORDS or _UNSPACED_SENTENCE.search(text) is not None
