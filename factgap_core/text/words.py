"""Cuts a text into words, stems them, and tells their language. No model is involved.

`words_of` is for comparing across spellings, in any script. Each word keeps its place in the text, and has a key that
is the same for "Zürich's" and "Zurich", or for "twenty-four", "24" and "24th". Numbers in words are read in English
only. `plain_words` is for counting what two texts share.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

import regex
import stopwordsiso

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {
    **{word: value for value, word in enumerate(_UNITS.split())},
    **{word: value for value, word in enumerate(_ORDINALS.split(), start=1)},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), start=2)},
}
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""(?xV1)
      (?P<number> (?:(?<![^\s(])[-−])? \d+ (?:[.,:/]\d+)* (?:st|nd|rd|th|s)? (?!{_LETTER}|\d)
                | (?i: (?:{_TENS.replace(" ", "|")}) [-\ ] (?:{"|".join(_UNITS.split()[1:10] + _ORDINALS.split()[:9])})
                     | {"|".join(_VALUES)} ) \b )
    | (?:\p{{Lu}}\.){{2,}}                                        # U.S.
    | [{_UNSPACED}] \p{{M}}*                                      # with no spaces to go by, each character is a word
    | (?:[cdjlmnst]|qu|dell|nell|all)['’](?=\p{{L}})              # the l' of l'Italie
    | (?:{_LETTER}|\d)+ (?:['’]{_LETTER}+)? (?:\+\+|\#)?"""
)
_PLAIN_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_THOUSANDS_MARK = regex.compile(r",(?=\d{3}(?!\d))")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")
_NO_FUNCTION_WORDS = {"bill", "computer", "fire", "microsoft", "mill", "netscape", "ring", "shell"}
"""The English list was made for searching the web."""
_READ_FOR_LANGUAGE = 1000
"""Characters, from the start of the text."""
_MARGIN_OVER_ENGLISH = 15
"""By how much another language's log likelihood must exceed that of English. A few words of English often look more
like some other language, but seldom by this much."""


@dataclass(frozen=True)
class Word:
    start: int
    end: int
    text: str
    key: str
    is_number: bool

    @property
    def is_capitalised(self) -> bool:
        """Also true of iPhone."""
        return self.text != self.text.lower()


def words_of(text: str) -> list[Word]:
    words = []
    for found in _WORD.finditer(text):
        key = _number_key(found[0]) if found["number"] else _key(found[0])
        words.append(Word(found.start(), found.end(), found[0], key, is_number=bool(found["number"])))
    return words


def plain_words(text: str) -> list[str]:
    """Each run of letters and digits, as it is written."""
    return _PLAIN_WORD.findall(text)


def keys_of(text: str) -> set[str]:
    return {word.key for word in words_of(text)}


def _number_key(text: str) -> str:
    if text[0].isalpha():
        return str(sum(_VALUES.get(part, 0) for part in regex.split("[- ]", text.casefold())))
    return regex.sub("(?:st|nd|rd|th)$", "", _THOUSANDS_MARK.sub("", text)).replace("−", "-")


@lru_cache(maxsize=1 << 16)
def _key(text: str) -> str:
    plain = regex.sub(r"(?<=\p{Latin})\p{M}+|['’]s$|\.", "", unicodedata.normalize("NFKD", text.casefold()))
    return plain.replace("’", "'")


def stem(key: str) -> str:
    """Enough to make one word of the English `grape` and `grapes`. It is not for names: Williams is not William."""
    return _ENDING.sub("", key) if key.isalpha() else key


@cache
def function_words(language: str) -> frozenset[str]:
    """In lower case: the words that carry no fact, by the lists of Stopwords ISO."""
    return frozenset(stopwordsiso.stopwords(language) - _NO_FUNCTION_WORDS)


def language_of(text: str) -> str:
    """By py3langid, the code of the likeliest language that has `function_words`.

    A text that is too short to tell counts as English, if it is in Latin letters.
    """
    import py3langid

    words = text[:_READ_FOR_LANGUAGE].split()
    without_names = " ".join(words[:1] + [word for word in words[1:] if not word.istitle()])
    letters = [character for character in without_names if character.isalpha()]
    is_latin = 2 * sum(map(str.isascii, letters)) >= len(letters)
    scores = dict(py3langid.rank(without_names.lower() if text.isupper() else without_names))
    if is_latin and max(scores.values()) - scores["en"] <= _MARGIN_OVER_ENGLISH:
        return "en"
    return next(code for code in scores if code != "en" and stopwordsiso.has_lang(code))
