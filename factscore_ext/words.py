"""English words by rule: which of them carry a claim, and whom a pronoun means."""

import re
import unicodedata
from collections import Counter

from factgap_core.text.words import plain_words, stem

_PRONOUNS = {"he": ("he", "him", "his"), "she": ("she", "her"), "it": ("it", "its"), "they": ("they", "their")}
_FILLERS = frozenset(re.findall(r"\w+", "a an the s also again indeed too additionally moreover furthermore however"))
LINKS = frozenset(
    re.findall(
        r"\w+",
        """a an the his her its their and or but as at by for from in into of on to with who whom whose which that
        where when while is are was were be been being has have had including such both""",
    )
)
"""Words that need another after them."""
_FUNCTION_WORDS = _FILLERS | LINKS | {"he", "him", "she", "it", "they", "them", "this", "these", "there", "well"}
_AFTER_OBJECT = LINKS | {"after", "before", "during", "until", "up", "out"}


def words(text: str, name: str = "") -> list[str]:
    """In lower case, and less those of the name. Mary Baker can still be a baker."""
    own = set(_tokens(name))
    own |= {word.upper() for word in own} | {word.capitalize() for word in own}
    return [word.casefold() for word in _tokens(text) if word not in own]


def _tokens(text: str) -> list[str]:
    return plain_words(re.sub(r"n['’]t\b", " not", unicodedata.normalize("NFKC", text)))


def stems(text: str, name: str = "") -> list[str]:
    """The stems of the words that carry a claim, less those of the name."""
    return [stem(word) for word in words(text, name) if word not in _FUNCTION_WORDS]


def content(text: str, name: str = "") -> set[str]:
    return set(stems(text, name))


def specifics(text: str) -> set[str]:
    """The stems of its names and numbers, which a paraphrase seldom changes."""
    return content(text) & {stem(word.casefold()) for word in _tokens(text) if word[0].isupper() or word[0].isdigit()}


def wording(fact: str, name: str) -> tuple[str, ...]:
    """What is left of a fact without case, punctuation, fillers and the way that it names its subject."""
    return tuple(word for word in words(fact, name) if word not in _FILLERS)


def name_of(topic: str) -> str:
    """A page title without its disambiguator: `John Johnson (linebacker)` is called John Johnson."""
    return re.sub(r"\s+\([^()]*\)$", "", " ".join(topic.split()))


def subject_pronoun(text: str) -> str:
    """The pronoun that a text uses for its topic: the commoner of he and she, or else of it and they."""
    seen = words(text)
    for family in (("he", "she"), ("it", "they")):
        counts = Counter(pronoun for word in seen for pronoun in family if word in _PRONOUNS[pronoun])
        if counts:
            return counts.most_common(1)[0][0]
    return "it"


def with_name(sentence: str, name: str, pronoun: str) -> str:
    """Put the name in place of the sentence's first pronoun for the topic, unless the name comes before it.

    `It` and `they` are replaced only as the first word. A capital within a sentence marks a title, and is left.
    """
    forms = "|".join(_PRONOUNS[pronoun])
    within = rf"|(?<![\w'’-])(?:{forms})(?![\w-])" if pronoun in ("he", "she") else ""
    found = re.search(rf"^(?i:{forms})(?![\w-]){within}", sentence)
    if not name or not found:
        return sentence
    before, after = sentence[: found.start()], sentence[found.end() :]
    if _names(before, name):
        return sentence
    form = found[0].lower()
    following = re.match(r"\s+[\"“‘']?(\w+)", after)
    owns = form in ("his", "its", "their") or (form == "her" and following and following[1] not in _AFTER_OBJECT)
    if owns and _names(after, name):  # "In his youth, Smith sailed."
        return sentence
    return before + name + ("'s" if owns else "") + after


def _names(text: str, name: str) -> bool:
    return not (set(words(name)) - _FUNCTION_WORDS).isdisjoint(words(text))
