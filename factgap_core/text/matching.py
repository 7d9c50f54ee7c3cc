"""The one place where an answer is judged, and where an unfinished one is found to be hopeless."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from factgap_core.facts import LETTERS, Fact

ARTICLES = frozenset({"a", "an", "the"})
YES_OR_NO = frozenset({"yes", "no", "true", "false"})
_ARTICLE_RESTS = {word[0]: [other[1:] for other in ARTICLES if other[0] == word[0]] for word in ARTICLES}

_DASHES_AND_SLASH = str.maketrans("−‐‒–—―⁄", "------/")
# Unicode's compatibility form would make 102 of 10², and 11/2 of 1½.
_EXPONENT = re.compile(r"(?<=\d)(?=[⁺⁻]?[⁰¹²³⁴-⁹])")
_SMALL_FIGURE = re.compile(r"(?<=\d)(?=[₀-₉¼-¾⅐-⅞])")
_NUMBER_MAY_START = r"""(?: (?<![^\s*_`(\[{“‘«=,:;~≈<>^/$€£¥]) | (?<=["'])(?<!\w["']) )"""
# Marks that change a meaning, unlike punctuation.
_MEANINGFUL = re.compile(
    rf"""(?x) (?=[-./\#]) (                        # looking ahead first is several times as fast
      {_NUMBER_MAY_START} -(?=[$€£¥]?\.?\d)      # -5 and (-5), but not F-16
    | (?<=\de) -(?=\d)                           # 1e-5
    | (?<=\d) [./](?=\d)                         # 1.5 and 3/4
    | (?:{_NUMBER_MAY_START}|(?<=-)) \.(?=\d)    # .5
    | (?<=\w) \#                                 # C#
    )"""
)
_THOUSANDS_MARK = re.compile(r"(?<=\d)[,'’_](?=(?:\d\d,)*\d{3}(?!\d))")
_COMMAS_BETWEEN_NUMBERS = re.compile(r"(?<=\d),+(?=-?\.?\d)")
_CHOICE = re.compile(rf"[\s(*]*([{LETTERS}])[\s*]*(?:[:.)](.*)|$)", re.DOTALL | re.IGNORECASE | re.ASCII)


def _fold(text: str) -> str:
    """Unicode's caseless compatibility form. It is decomposed, so a prefix's form is a prefix of the whole's."""
    if text.isascii():
        return text.lower()
    text = _SMALL_FIGURE.sub(" ", _EXPONENT.sub("^", text))
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).translate(_DASHES_AND_SLASH)


def _is_punctuation(char: str) -> bool:
    return unicodedata.category(char)[0] == "P" or char == "`"


@lru_cache(maxsize=1 << 16)
def normal_forms(text: str) -> tuple[str, str]:
    """The text without case, articles and extra spaces; its punctuation deleted ("U.S."), and spaced ("hip-hop").

    Punctuation between two numbers is spaced in both forms, so that 2-1 is not 21. A thousands mark is not: 1,000.
    """
    folded = _fold(text)
    to_commas = {ord(char): "," for char in set(folded) if not char.isalnum() and _is_punctuation(char)}

    def form(text: str, filler: str) -> str:
        parts = _MEANINGFUL.split(text)  # every second part is a mark that stays
        text = "".join(part if i % 2 else part.translate(to_commas) for i, part in enumerate(parts))
        words = _COMMAS_BETWEEN_NUMBERS.sub(" ", text).replace(",", filler).split()
        # "The The" and "!!!" are names too: ignore only as much as leaves something.
        return " ".join([word for word in words if word not in ARTICLES] or words or folded.split())

    return form(_THOUSANDS_MARK.sub("", folded), ""), form(folded, " ")


def exact_match(prediction: str, answers: str | Iterable[str]) -> bool:
    """Whether a prediction is one of the answers, ignoring case, punctuation, articles, spacing and Unicode form."""
    deleted, spaced = normal_forms(prediction)
    forms = map(normal_forms, [answers] if isinstance(answers, str) else answers)
    return bool(deleted) and any(deleted == form[0] or spaced == form[1] for form in forms)


def contains(text: str, answers: Iterable[str]) -> bool:
    """Whether an answer stands in the text as whole words, so that "US" is not found in "Russia"."""
    forms = normal_forms(text)
    return any(
        needle and f" {needle} " in f" {haystack} "
        for answer in answers
        for needle, haystack in zip(normal_forms(answer), forms, strict=True)
    )


def read_choice(text: str) -> tuple[str, str] | None:
    """The letter and the content of `B: content`, `B. content`, `(B) content` or a bare `B`."""
    match = _CHOICE.match(text.strip())
    return (match[1].upper(), match[2] or "") if match else None


def letter_match(prediction: str, fact: Fact) -> bool:
    choice = read_choice(prediction)
    return choice is not None and choice[0] == fact.answer[0]


def is_correct(prediction: str, fact: Fact) -> bool:
    """Exact match. With choices the letter and the content must both be right, or the letter A would be an article."""
    if not fact.choices:
        return exact_match(prediction, fact.answers)
    choice = read_choice(prediction)
    return choice is not None and choice[0] == fact.answer[0] and exact_match(choice[1], fact.answer_text)


def shows_knowledge(prediction: str, fact: Fact) -> bool:
    """The probe's verdict. With choices the letter is enough, or no answer over ten tokens could ever be Known."""
    return letter_match(prediction, fact) if fact.choices else is_correct(prediction, fact)


def question_key(fact: Fact) -> tuple[str, ...]:
    """Equal for two facts that ask the same question, whatever their answers and the order of their choices."""
    return normal_forms(fact.question)[1], *sorted(_fold(choice) for choice in fact.choices)


def is_copy(fact: Fact) -> bool:
    """Whether the answer stands in the question, so that it can be given without being known."""
    return not fact.choices and contains(fact.question, fact.answers)


@lru_cache(maxsize=1 << 16)
def _skeleton(text: str) -> str:
    """The characters that a match never ignores, unless they spell an article."""
    return "".join(filter(_counts, _fold(text)))


@lru_cache(maxsize=1 << 14)
def _counts(char: str) -> bool:
    # 10² is folded to 10^2, which its pieces alone are not. U+FFFD is half of a character.
    return not (char.isspace() or _is_punctuation(char) or unicodedata.combining(char) or char in "^\ufffd")


class PrefixMatcher(NamedTuple):
    """What an unfinished answer may still become.

    It never rules out a right answer, but may let a wrong one through, so `shows_knowledge` judges the finished text.
    It follows skeletons, in which spaces and punctuation are gone, and allows an article before any character.
    It reads bytes, because a token may end inside a character.
    """

    rests: frozenset[tuple[str, str]]
    """Each way on: the rest of an article that has been begun, and the rest of an answer's skeleton."""
    partial: bytes = b""
    """The first bytes of a character."""

    @classmethod
    def of(cls, fact: Fact) -> "PrefixMatcher":
        return cls(frozenset(("", skeleton) for skeleton in answer_skeletons(fact)))

    @property
    def complete(self) -> bool:
        """Whether the answer may be right if it ends here."""
        return ("", "") in self.rests

    def after(self, piece: bytes) -> "PrefixMatcher | None":
        """The matcher once a token's bytes are added, or None if no right answer starts that way."""
        skeleton, partial = piece_skeleton(self.partial + piece)
        rests = self.rests
        for char in skeleton:
            if not (rests := _all_ways_on(rests, char)):
                return None
        return PrefixMatcher(rests, partial)


def answer_skeletons(fact: Fact) -> set[str]:
    """A right answer has one of these, once some articles are taken out of it."""
    answers = [fact.answer[0]] if fact.choices else fact.answers
    return {_skeleton(form) for answer in answers for form in normal_forms(answer)}


def piece_skeleton(piece: bytes) -> tuple[str, bytes]:
    """The skeleton of the whole characters, and the first bytes of any that is unfinished."""
    text, used = codecs.utf_8_decode(piece, "replace", False)
    return _skeleton(text), piece[used:]


@lru_cache(maxsize=1 << 14)
def _all_ways_on(rests: frozenset[tuple[str, str]], char: str) -> frozenset[tuple[str, str]]:
    return frozenset([way for article, rest in rests for way in _ways_on(article, rest, char)])


def _ways_on(article: str, rest: str, char: str) -> Sequence[tuple[str, str]]:
    if article:
        return [(article[1:], rest)] if article[0] == char else []
    ways = [(more, rest) for more in _ARTICLE_RESTS[char]] if char in _ARTICLE_RESTS else []
    return [*ways, ("", rest[1:])] if rest[:1] == char else ways
