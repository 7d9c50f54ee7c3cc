"""Finds the specific things that an answer adds to its question: names, numbers, and the terms that answer it.

These are what a fine-tuning row would teach, however much filler surrounds them. `specific_spans` finds them by their
form, with no model, and `mentions` says whether another text has one, in any usual spelling. A fact in lower case is
found where it completes the question ("Insulin is made by the *pancreas*"). Elsewhere, its form does not tell it from
wording, and it is left among `other_terms`.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import isclose
from typing import Literal

import regex

from factgap_core.facts import Fact
from factgap_core.text.sentences import sentence_starts
from factgap_core.text.words import Word, function_words, keys_of, language_of, stem, words_of

Kind = Literal["name", "number", "term"]

_OPENS_A_CLAUSE = regex.compile(r"[:•|]|\s[-–—]\s")
_CLAUSE_END = regex.compile(r"[\"”’*]*\s*(?:[.,;:!?()\n。，！]|$)")
_LIST_MARKER = regex.compile(r"(?m)(?:^[ \t*#]*\(?|(?<=[.:;,] )\(?)\d{1,2}[.)](?= +\D)|\[\d{1,3}\]")
_ITEM_BEFORE = regex.compile(r"(?r)(?:(?:^|\n)[ \t]*(?:[-*•]|\d+[.)])?|[,;:]|\b(?:and|or)|&)[ \t\"“*]*(?:the )?$")
_ITEM_AFTER = regex.compile(r"[\"”*]*(?:[ \t]*(?:[,;:(.\n]|$)| (?:and|or|[-–&]) )")
_WITHIN_A_NAME = regex.compile(r"\.? ?|-| (?:of|of the|the|de|da|di|del|van|von|der|la|le|bin|al|upon) ")
_GIVES_THE_ANSWER = regex.compile(
    r"(?ir)\b(?:answer\b[^.,]{0,25}|it|that)(?: is| was| would be| will be|['’]s|:)(?: called)?(?: an?| the)?[ \"“*]+$"
)
_COPULA = regex.compile(r" (?:is|was|are|were)\b")
_VERB = regex.compile(r"\w{3}(?:ed|ing|ly|[^su]s)$|^include$")
_BETWEEN_ITEMS = regex.compile(r", |,? (?:and|or) ")
_VAGUE_NUMBERS = frozenset({"one", "first"})
_MOST_ANSWERING_TERMS = 4
"""A clause that adds more words than this to the question explains something, and does not just name it."""


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    """Character offsets into the answer."""
    text: str
    kind: Kind
    keys: tuple[str, ...]
    """Those of its words that the question does not have."""
    listed: bool = False
    """Whether it is an item of a list, where another item could as well have stood."""


def specific_spans(question: str, answer: str) -> list[Span]:
    """In order, and each at its first mention. `question` may include anything else that the model was shown."""
    return _Reading(question, answer).specifics()


def other_terms(question: str, answer: str) -> list[Span]:
    """Each remaining word that is no function word or adverb, and is new to the question. Most are mere wording."""
    reading = _Reading(question, answer)
    taken = reading.specifics()
    terms = (reading.span([word], "term") for word in reading.words if reading.is_term(word) and word.key[-2:] != "ly")
    return _first_mentions([t for t in terms if not any(span.start <= t.start < span.end for span in taken)])


def claims_of(fact: Fact, within: Sequence[tuple[int, int]] = ()) -> list[Span]:
    """The names, numbers and terms that an answer adds to its question. With offsets into it, only those there."""
    claims = specific_spans(fact.question, fact.answer)
    marked = [
        span
        for span in [*claims, *(other_terms(fact.question, fact.answer) if within else ())]
        if any(span.start < end and start < span.end for start, end in within)
    ]
    return marked or claims


def mentions(text: str, span: Span) -> bool:
    """Whether the text has all that the span adds, initials aside, whatever its case, accents or way with numbers."""
    said = keys_of(text)
    if span.kind == "term":
        return set(map(stem, span.keys)) <= set(map(stem, said))
    if span.kind == "number":
        return any(_is_or_rounds_to(key, span.keys[0]) for key in said)
    return set(span.keys) <= said | _abbreviations(text) or _has_a_short_form(text, span.text)


def _has_a_short_form(text: str, name: str) -> bool:
    """As "the United States" or "USA" is of "United States of America". "The Royal College of Art" is no such form."""
    head = name.partition(" of ")[0]
    if " " not in head:
        return False
    capitals = {word.key for word in words_of(text) if word.text.isupper()}
    ends_there = regex.search(rf"\b{regex.escape(head)}\b(?! of| \p{{Lu}})", text)
    return bool(capitals & (_abbreviations(name) | _abbreviations(head))) or (head != name and bool(ends_there))


def _is_or_rounds_to(key: str, number: str) -> bool:
    """300,000 may stand for 299,792. A number of four digits may be a year, and is taken as it is."""
    is_round = number.isdecimal() and len(number) > 4 and number.endswith("000")
    return key == number or (is_round and key.isdecimal() and isclose(float(key), float(number), rel_tol=0.01))


def _abbreviations(text: str) -> set[str]:
    """Those of its names of several words, as `la` for Los Angeles."""
    names = regex.findall(r"\p{Lu}\p{Ll}+(?: (?:of )?\p{Lu}\p{Ll}+)+", regex.sub(r"\bThe ", "", text))
    return {"".join(filter(str.isupper, name)).casefold() for name in names}


class _Reading:
    def __init__(self, question: str, answer: str) -> None:
        self.answer = answer
        self.language = language_of(f"{question[-500:]} {answer}")
        self.asked = set(map(stem, keys_of(question)))
        self.topic = {stem(word.key) for word in words_of(question) if not self._is_function_word(word)}
        markers = {place for found in _LIST_MARKER.finditer(answer) for place in range(*found.span())}
        self.words = [word for word in words_of(answer) if word.start not in markers]
        self.in_lower_case = {word.key for word in self.words if not word.is_capitalised}

    def specifics(self) -> list[Span]:
        spans: list[Span] = []
        is_answered = False  # what follows the first sentence about the question only enlarges on it
        for sentence in self._sentences():
            names, numbers = list(self._names(sentence)), list(self._numbers(sentence))
            terms = [] if names or is_answered else self._answering_terms(sentence)
            spans += [*names, *numbers, *(terms if not numbers or len(terms) > 1 else [])]
            is_answered = is_answered or bool(names or numbers or terms) or self._restates(sentence)
        return _first_mentions(sorted(spans, key=lambda span: span.start))

    def is_term(self, word: Word) -> bool:
        return not (word.is_number or self._is_function_word(word) or stem(word.key) in self.asked)

    def span(self, words: Sequence[Word], kind: Kind) -> Span:
        start, end = words[0].start, words[-1].end
        new = [
            word for word in words if stem(word.key) not in self.asked and not (kind == "name" and word.text.islower())
        ]
        spelt_out = [word for word in new if not _is_initials(word)]
        listed = bool(_ITEM_BEFORE.search(self.answer, 0, start)) and bool(_ITEM_AFTER.match(self.answer, end))
        keys = tuple(word.key for word in spelt_out or new)
        return Span(start, end, self.answer[start:end], kind, keys, listed and kind != "number")

    def _is_function_word(self, word: Word) -> bool:
        return word.text.casefold().replace("’", "'") in function_words(self.language) or word.text[-1] in "'’"

    def _between(self, first: Word, second: Word) -> str:
        return self.answer[first.end : second.start]

    def _sentences(self) -> Iterator[list[Word]]:
        starts = sentence_starts(self.answer)
        return (list(words) for _, words in groupby(self.words, lambda word: bisect_right(starts, word.start)))

    def _numbers(self, sentence: list[Word]) -> Iterator[Span]:
        """A number in words that opens a sentence, as in "Second, …", only counts off its points."""
        for word in sentence:
            counts_off = word is sentence[0] and word.text.isalpha() and self.answer[word.end : word.end + 1] == ","
            is_vague = word.text.casefold() in _VAGUE_NUMBERS
            if word.is_number and not counts_off and not is_vague and word.key not in self.asked:
                yield self.span([word], "number")

    def _names(self, sentence: list[Word]) -> Iterator[Span]:
        runs: list[list[Word]] = []
        openers: set[Word] = set()
        for place, word in enumerate(sentence):
            if place == 0 or _OPENS_A_CLAUSE.search(self._between(sentence[place - 1], word)):
                openers.add(word)
            if word.is_number or not word.is_capitalised or regex.fullmatch(r"I(?:['’]\w+)?", word.text):
                continue
            if word in openers and self._is_function_word(word) and not (word.text.isupper() and len(word.text) > 1):
                continue
            if runs and _WITHIN_A_NAME.fullmatch(self._between(runs[-1][-1], word)):
                runs[-1].append(word)
            else:
                runs.append([word])
        for run in runs:
            span = self.span(run, "name")
            # Any word has a capital where a sentence opens, and in German every noun has.
            needs_no_capital = len(run) == 1 and run[0].text.istitle() and (run[0] in openers or self.language == "de")
            if span.keys and (not needs_no_capital or self._stands_as_a_name(span, run[0], sentence)):
                yield span

    def _stands_as_a_name(self, span: Span, word: Word, sentence: list[Word]) -> bool:
        """As an item of a list, or as the subject of a sentence that goes on to repeat the question."""
        if word.key in self.in_lower_case:
            return False
        following = self.answer[word.end : word.end + 40]
        if span.listed and len(self.words) > len(sentence) == 1 and following[:1] == ".":  # Absolutely.
            return False
        if span.listed and not regex.match(r":|, (?!and )\p{Ll}|, I\b", following):
            return self.language != "de"
        goes_on = word is sentence[0] and following[:1] == " "
        rest = [other for other in sentence[1:] if self.is_term(other)]
        return goes_on and self._repeats_the_question(sentence) and len(rest) <= 2

    def _repeats_the_question(self, words: Sequence[Word]) -> bool:
        repeated = self.topic & {stem(word.key) for word in words}
        return bool(repeated) and 3 * len(repeated) >= min(len(self.topic), 6)

    def _restates(self, sentence: list[Word]) -> bool:
        """Whether it takes the question up and says much of its own. A word of the topic in a greeting does not."""
        return self._repeats_the_question(sentence) and sum(map(self.is_term, sentence)) > _MOST_ANSWERING_TERMS

    def _answering_terms(self, sentence: list[Word]) -> list[Span]:
        """The few words with which the sentence completes the question, and any that are listed with them."""
        clause: list[Word] = []
        for word in sentence:
            clause.append(word)
            if word is sentence[-1] or _CLAUSE_END.match(self.answer, word.end):
                run = self._answering_run(clause)
                if run:
                    return [self.span(_without_verbs(item), "term") for item in self._list_around(run, sentence)]
                clause = []
        return []

    def _answering_run(self, clause: list[Word]) -> list[Word]:
        runs = self._runs_of_terms(clause)
        if not runs or sum(map(len, runs)) > _MOST_ANSWERING_TERMS:
            return []
        first, last = runs[0], runs[-1]
        after = clause[clause.index(last[-1]) + 1 :]
        repeats = self._repeats_the_question(clause)
        if repeats and after and first[0] in clause[:2] and _COPULA.match(self.answer, first[-1].end):
            return first
        announced = _GIVES_THE_ANSWER.search(self.answer, clause[0].start, last[0].start)
        ends_the_clause = not after or (len(after) == 1 and stem(after[0].key) in self.topic)  # plays *jazz* music
        return last if ends_the_clause and (repeats or announced or len(last) == len(self.words)) else []

    def _list_around(self, run: list[Word], sentence: list[Word]) -> list[list[Word]]:
        """The run, or the whole of a list of terms that it belongs to, which must close with "and" or "or"."""
        runs = self._runs_of_terms(sentence)
        gaps = [self._between(before[-1], after[0]) for before, after in pairwise(runs)]
        start = end = runs.index(run)
        while start and _BETWEEN_ITEMS.fullmatch(gaps[start - 1]):
            start -= 1
        while end < len(gaps) and _BETWEEN_ITEMS.fullmatch(gaps[end]):
            end += 1
        is_a_list = end > start and gaps[end - 1] != ", " and _CLAUSE_END.match(self.answer, runs[end][-1].end)
        return runs[start : end + 1] if is_a_list else [run]

    def _runs_of_terms(self, clause: list[Word]) -> list[list[Word]]:
        runs: list[list[Word]] = []
        for word in filter(self.is_term, clause):
            if runs and self._between(runs[-1][-1], word) in ("", " ", "-"):
                runs[-1].append(word)
            else:
                runs.append([word])
        return runs


def _without_verbs(run: list[Word]) -> list[Word]:
    """The "studied" of "studied radioactivity" is wording. This knows English endings alone."""
    while len(run) > 1 and _VERB.search(run[0].text):
        run = run[1:]
    return run


def _is_initials(word: Word) -> bool:
    return word.text.isupper() and len(word.key) <= 3


def _first_mentions(spans: Sequence[Span]) -> list[Span]:
    """A name whose words have all been said, as "Curie" after "Marie Curie", adds nothing."""
    said: set[str] = set()
    first = []
    for span in spans:
        if not set(span.keys) <= said:
            first.append(span)
        said.update(span.keys)
    return first
