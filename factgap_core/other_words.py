"""Whether a reply gives a short answer in other words: "May 2010" for "In May 2010", or a list in another order.

These are rules on the words, with no model, and they know no synonyms. They are for a user's own file. Data sets keep
the exact match of `matching.py`. A reply that hedges, denies or offers several guesses never passes. The words for
those are English, but a name or a number beyond the answer's fails a list of guesses in any language.
"""

from itertools import permutations

import regex

from factgap_core.matching import YES_OR_NO, exact_match
from factgap_core.specifics import specific_spans
from factgap_core.wording import Word, stem, words_of

_GLUE = frozenset(
    regex.findall(
        r"\w+",
        """a an the in on at by of to as and it its he she they is are was were called named approximately about
        around roughly le la les el los las en et y der die das im und""",
    )
)
"""What an answer can lose and still mean the same. "Before", "over" and "from" are not among them."""
_DOUBTS = frozenset(
    regex.findall(
        r"[\w']+",
        """not no never neither nor or either maybe perhaps possibly might unlike except than before after
        isn't wasn't aren't weren't don't doesn't didn't can't cannot""",
    )
)
_KINDS_OF_PLACE = frozenset({"mount", "mt", "lake", "river", "ocean", "sea", "desert", "sir", "dr", "president"})
_OTHER_PLACE = frozenset(regex.findall(r"\w+", "new north south east west northern southern eastern western central"))
_ASKS_FOR_AN_ORDER = regex.compile(r"(?i)\b(?:order(?:ed)?|rank\w*|sort(?:ed)?|sequence|chronolog\w+|respectively)\b")
_LEAD_IN = regex.compile(r"(?i)^(?:(?:it|he|she|they) (?:is|was|are|were) )?(?:(?:in|on|at|by) )?(?=\S)")
_BETWEEN_ITEMS = regex.compile(r",? (?:and|&) |[,;] ")
_MOST_ITEMS_REORDERED = 4


def same_answer(reply: str, answer: str, question: str = "") -> bool:
    """Whether the reply has every word that the answer adds to the question, and nothing that rivals them."""
    if exact_match(reply, answer):
        return True
    if answer.strip(".! ").casefold() in YES_OR_NO:  # "There is no doubt of it" does not say no
        return exact_match(regex.split("[,.!;]", reply)[0], answer)
    said, wanted, asked = words_of(reply), _meant(answer), _stems(words_of(question))
    added = [word for word in wanted if stem(word.key) not in asked]
    if not added:  # one of the question's own choices, which an echo of the question would also hold
        return bool(wanted) and _stems(_meant(reply)) == _stems(wanted)
    if not all(_has(said, word) for word in added):
        return False
    own = {word.key for word in words_of(f"{question} {answer}")}
    if any(word.key in _DOUBTS - own for word in said) or _has_a_rival(reply, answer, question):
        return False
    return _in_order(said, added) or not _order_matters(answer, question)


def part_of_answer(reply: str, answer: str, question: str = "") -> bool:
    """Whether the reply may mean the answer, though the words cannot show it.

    That is a name without its first names, a place without its region, or half of the words of a phrase.
    """
    asked = _stems(words_of(question))
    said, wanted = ([word for word in _meant(text) if stem(word.key) not in asked] for text in (reply, answer))
    if not said or not wanted or any(word.key in _DOUBTS for word in said):
        return False
    items = _BETWEEN_ITEMS.split(answer)
    if not any(word.is_number or word.is_capitalised for word in wanted[1:]) and len(wanted) >= 3 and len(items) < 3:
        return 2 * len(_stems(said) & _stems(wanted)) >= len(wanted) and not any(word.is_number for word in wanted)
    if len(items) == 2 and ", " in answer:
        return same_answer(reply, items[0], question) and not _has_a_rival(reply, answer, question)
    is_a_name = len(items) == 1 and all(word.is_capitalised for word in wanted) and wanted[0].key not in _OTHER_PLACE
    return is_a_name and [word.key for word in said] == [wanted[-1].key]


def rewordings(answer: str, question: str = "") -> list[str]:
    """Other ways to write the answer, for a search that can only match exactly."""
    bare = _LEAD_IN.sub("", answer.strip().rstrip("."))
    forms = [bare]
    words = words_of(bare)
    if len(words) == 1 and words[0].is_number and words[0].text == bare:
        forms.append(words[0].key)
    items = _BETWEEN_ITEMS.split(bare)
    if 1 < len(items) <= _MOST_ITEMS_REORDERED and not _order_matters(answer, question):
        for *others, last in permutations(items):
            forms += [f"{', '.join(others)}, {last}", f"{', '.join(others)} and {last}"]
    return [form for form in dict.fromkeys(forms) if form and not exact_match(form, answer)]


def _meant(text: str) -> list[Word]:
    """A capital after the first word keeps the A of "vitamin A"."""
    words = words_of(text)
    kept = [word for place, word in enumerate(words) if word.key not in _GLUE or (place and word.text.isupper())]
    return kept or words


def _stems(words: list[Word]) -> set[str]:
    return {stem(word.key) for word in words}


def _has(said: list[Word], word: Word) -> bool:
    """Two names must be spelt alike, since Williams is not William."""
    return any(
        other.key == word.key
        or (stem(other.key) == stem(word.key) and not (word.is_capitalised and other.is_capitalised))
        for other in said
    )


def _has_a_rival(reply: str, answer: str, question: str) -> bool:
    """Whether the reply makes another name of the answer's, or lists it among guesses."""
    own = {stem(word.key) for word in words_of(f"{question} {answer}")} | _KINDS_OF_PLACE
    wanted = _stems(_meant(answer)) - _stems(words_of(question))
    for span in specific_spans("", reply):
        words = [word for word in words_of(span.text) if word.key not in _GLUE]
        extra = [word for word in words if stem(word.key) not in own]
        is_extended = span.kind == "name" and extra and _stems(words) & wanted
        if is_extended and (extra[-1] is words[-1] or extra[0].key in _OTHER_PLACE):  # Kansas City, but not Leo Tolstoy
            return True
    items = [_meant(item) for item in _BETWEEN_ITEMS.split(reply.partition("\n")[0])]
    bare_extras = [item for item in items if 0 < len(item) <= 2 and not _stems(item) & own]
    # One more item is taken for a region, as in "Paris, France", unless the answer is itself a list or a number.
    is_one_name = not _BETWEEN_ITEMS.search(answer) and all(word.is_capitalised for word in _meant(answer))
    may_be_a_region = is_one_name and len(bare_extras) == 1 and bare_extras[0] is items[-1] and " and " not in reply
    return bool(bare_extras) and not may_be_a_region


def _order_matters(answer: str, question: str) -> bool:
    """It does in a ranking, and between numbers that are no list or date: 2-1 is not 1-2."""
    return bool(_ASKS_FOR_AN_ORDER.search(question) or regex.search(r"\d ?(?:[-–x]|to|by) ?\d|\d, ?-?\d", answer))


def _in_order(said: list[Word], wanted: list[Word]) -> bool:
    remaining = iter(stem(word.key) for word in said)
    return all(stem(word.key) in remaining for word in wanted)
