"""What an entailment model is asked about one reply, and the verdict that follows from its answers.

A short answer is right if the reply entails it, and is no list of guesses. A long one is right if the reply entails the
part of it that answers the question, and contradicts no sentence of it. The thresholds for short answers were chosen on
the development part of `benchmarks/answer_judge.py`, and those for long ones on model-written replies.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from math import prod, sqrt
from typing import TypeVar

import regex

from factgap_core.engines.entailment import Relation
from factgap_core.facts import Fact
from factgap_core.prompts import is_long
from factgap_core.text import values
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import YES_OR_NO, contains, normal_forms
from factgap_core.text.specifics import Span, specific_spans
from factgap_core.text.turns import is_bare, stated
from factgap_core.text.verdicts import Grade, Step, Verdict
from factgap_core.text.words import Word, function_words, language_of, stem, words_of

_GIVES = 0.5
"""The chance of entailment from which a reply gives a short answer."""
_DOUBT = 4
"""The models pass over a missing name or number too easily, so each one divides the odds of entailment by this."""
_OTHER_NAME = 40
"""They are divided by this instead if the answer is a name of which the reply has no word,"""
_NEAR_MISS = 100
"""and by this if the reply has that name with one word changed: Peter Renner for Paul Renner."""
_GIVES_A_SENTENCE = 0.15
"""A sentence in other words scores lower than a name does."""
_SURE = 0.9
"""From this chance on, a name or a number of a long answer is the answer itself, or a sentence is borne out."""
_CONTRADICTS = 0.8
_ONE_ANSWER = 0.5
_LONGEST_ADDRESS = 4
"""In parts. A longer run of names is a list."""
_SAME_WORDS = 1 / 3
"""A reply with a smaller share of a sentence's words says it in other words, if at all."""
_A_COPY = 0.7
"""The share of two sentences' words that stand in both, in the same order."""
_MOST_ANSWERS, _MOST_SPANS, _MOST_SENTENCES = 3, 6, 12
_QUESTION_BYTES, _CLAIM_BYTES = 300, 700
"""Only the end of a longer question is read, and the start of a longer claim, so that both fit a model's window."""


@dataclass(frozen=True)
class Query:
    passage: str
    claim: str
    is_english: bool
    relation: Relation = "entailment"


T = TypeVar("T")
Asking = Generator[list[Query], list[float], T]
"""Yields what the models are to be asked next, is sent their chances, and in the end returns what it has found."""


class Hearing:
    def __init__(self, reply: str, fact: Fact) -> None:
        self.reply, self.fact = reply, fact
        self.question = " ".join(fact.question.split()).encode()[-_QUESTION_BYTES:].decode(errors="ignore")
        self.language = language_of(f"{self.question} {fact.answer}")
        self.is_english = self.language == "en" == language_of(f"{self.question} {reply}")
        self.answers = [values.with_dates_spelt(answer, reply) for answer in fact.answers]
        said = list(dict.fromkeys(stated(reply)))[:_MOST_SENTENCES]  # a loop is read once
        self.said = [values.with_dates_spelt(one, " ".join(self.answers)) for one in said]
        self._asked = _stems(self.question)
        self._topic = {stem(word.key) for word in self._content(self.question)}

    def steps(self) -> Asking[Grade]:
        """The reply is right if it is right by any of the answers. Those with most of their words in it are tried."""
        grades = []
        for answer in sorted(self.answers, key=self._share_lacking)[:_MOST_ANSWERS]:
            said = [values.in_the_terms_of(answer, statement) for statement in self.said]
            if differing := values.conflict(answer, " ".join(said), self.question):
                grade = self._grade("wrong", f"The reply has {differing[1]} for {differing[0]}.", "values")
            elif is_long(self.fact.model_copy(update={"answers": (answer,)})):
                grade = yield from self._long(answer, said)
            else:
                grade = yield from self._short(answer, said)
            if grade.verdict == "right":
                return grade
            grades.append(grade)
        return grades[0]

    def _short(self, answer: str, said: list[str]) -> Asking[Grade]:
        if _is_a_list(answer) and values.asks_for_an_order(self.question) and _is_reordered(answer, _joined(said)):
            return self._grade("wrong", "The reply has the items in another order.", "values")
        has_many_lines = len(said) > 1 and all(map(is_bare, said[:2])) and not _is_a_list(answer)
        text = said[0] if has_many_lines else _joined(said)
        (chance,) = yield [self._gives(text, answer)]
        if self._doubted(chance, answer, text) < _GIVES:
            return self._grade("wrong", "The judge does not find the answer in the reply.")
        if (yield from self._guesses(answer, said)):
            return self._grade("wrong", "The answer is only one of the reply's guesses.")
        return self._grade("right", "The judge finds the answer in the reply.")

    def _long(self, answer: str, said: list[str]) -> Asking[Grade]:
        sentences, text = (stated(answer) or [answer])[:_MOST_SENTENCES], _joined(said)
        reference = _joined(sentences)
        if not (yield from self._says_the_main_thing(sentences, said)):
            (chance,) = yield [self._states(reference, text)]
            if self._doubted(chance, text, reference) < _SURE:
                return self._grade("wrong", "The judge does not find the answer in the reply.")
            if _first_word(reference) in YES_OR_NO and _first_word(text) == _first_word(reference):
                return self._grade("right", "The reply has the reference's yes or no, and the reference bears it out.")
            return self._grade("not_attempted", "The reference bears the reply out, but it leaves out the answer.")
        if contradicted := (yield from self._contradiction(sentences, said)):
            return self._grade("wrong", "The judge finds that “{}” contradicts “{}”".format(*contradicted))
        if (yield from self._guesses(reference, said)):
            return self._grade("wrong", "The answer is only one of the reply's guesses.")
        return self._grade("right", "The judge finds the answer in the reply, and no contradiction.")

    def _says_the_main_thing(self, sentences: list[str], said: list[str]) -> Asking[bool]:
        """That is the sentence that answers the question, or else just the names and numbers with which it does."""
        text, opening = _joined(said), _joined(sentences[:2])
        if said[:2] == sentences[:2]:
            return True
        spans = [*values.addresses(opening), *(_whole(one, opening) for one in specific_spans(self.question, opening))]
        spans = [] if _first_word(opening) in YES_OR_NO else list(dict.fromkeys(spans))[:_MOST_SPANS]
        chances = yield [self._gives(opening, span) for span in spans]
        keys = [span for chance, span in sorted(zip(chances, spans, strict=True), reverse=True) if chance >= _SURE]
        answering = next((sentence for sentence in sentences if contains(sentence, keys[:1])), sentences[0])
        keys = [key for key in keys if contains(answering, [key])]
        main = answering if self._topic & _stems(answering) else sentences[0]
        if (yield from self._says(main, _joined(sentences), said)):
            return True
        if not keys or not all(_stems(key) & _stems(text) for key in keys):
            return False
        chances = yield [self._gives(text, key) for key in keys]
        return all(self._doubted(*pair, text) >= _GIVES for pair in zip(chances, keys, strict=True))

    def _says(self, sentence: str, reference: str, said: list[str]) -> Asking[bool]:
        text = _joined(said)
        if is_bare(sentence):
            (chance,) = yield [self._gives(text, sentence)]
            is_entailed = self._doubted(chance, sentence, text) >= _GIVES
        else:  # the first wording alone is too generous, and the second too strict
            chances = yield [self._gives(text, sentence), self._states(text, sentence)]
            is_entailed = self._doubted(sqrt(prod(chances)), sentence, text) >= _GIVES_A_SENTENCE
        words = ({stem(word.key) for word in self._content(sentence)} or _stems(sentence)) - self._asked
        if not is_entailed or len(words & _stems(text)) >= _SAME_WORDS * len(words):
            return is_entailed
        # Any text on the topic may seem to entail what the model holds to be true. A real paraphrase goes both ways.
        (chance,) = yield [self._states(reference, said[0])]
        return chance >= _GIVES

    def _contradiction(self, sentences: list[str], said: list[str]) -> Asking[tuple[str, str] | None]:
        """A statement of the reply's, and the sentence that it contradicts. None that the reference bears out does."""
        reference = _joined(sentences)
        new = [statement for statement in said if not _is_quoted(statement, reference)]
        chances = yield [self._states(reference, statement) for statement in new]
        pairs = []
        for statement, chance in zip(new, chances, strict=True):
            sentence, borne_out = self._nearest(statement, sentences), self._doubted(chance, statement, reference)
            if borne_out < _GIVES and _has_one_detail_changed(statement, sentence):
                return statement, sentence
            if borne_out < _SURE:
                pairs.append((statement, sentence))
        chances = yield [
            Query(f"{self.question} {one}", _shortened(other), False, "contradiction") for one, other in pairs
        ]
        return next((pair for pair, chance in zip(pairs, chances, strict=True) if chance >= _CONTRADICTS), None)

    def _guesses(self, answer: str, said: list[str]) -> Asking[bool]:
        """Whether the reply offers others beside the answer. An address looks like a list, so the judge is asked."""
        opening = _joined(said if all(map(is_bare, said[:2])) else said[:1])
        wanted = _stems(" ".join([answer, *self.answers])) - self._asked
        if not wanted & _stems(opening) and wanted & _stems(_joined(said)):  # a preamble may list anything
            return False
        items = regex.split(r"(,? (?:or|and) |[,;.] |[、；])", opening)
        added = [{stem(word.key) for word in self._content(item)} - self._asked for item in items]
        is_other = [is_bare(item) and bool(own) and not own & wanted for item, own in zip(items, added, strict=True)]
        is_answer = [bool(_stems(item) & wanted) for item in items]
        for place in range(1, len(items), 2):
            before, after = place - 1, place + 1
            is_beside = (is_answer[before] and is_other[after]) or (is_other[before] and is_answer[after])
            if items[place].endswith(" or ") and is_beside and " or " not in answer:
                return True
        others = is_other[::2]
        if sum(others) < 2 or is_closed(self.fact):
            return False
        if all(map(is_bare, items[::2])) and (sum(others) >= _LONGEST_ADDRESS or (others[0] and others[-1])):
            return True
        one = "There is one answer."
        (in_reply,) = yield [self._states(opening, one)]
        if in_reply >= _ONE_ANSWER:
            return False
        (in_answer,) = yield [self._states(answer, one)]
        return in_answer >= _ONE_ANSWER

    def _gives(self, text: str, answer: str) -> Query:
        claim = f'The answer to the question "{self.question}" is {answer.rstrip(".")}.'
        return self._states(text, claim if self.is_english else answer)

    def _states(self, text: str, claim: str) -> Query:
        """Each model does best with another wording, and this one has no English in it for another language."""
        claim = _shortened(claim)
        if self.is_english:
            return Query(f"Question: {self.question}\nAnswer: {text}", claim, is_english=True)
        return Query(f"{self.question} {text}", f"{self.question} {claim}", is_english=False)

    def _doubted(self, chance: float, claim: str, text: str) -> float:
        """The chance that the text entails the claim, less what the names and numbers that it lacks take from it."""
        words, has = [word for word in self._content(claim) if stem(word.key) not in self._asked], _stems(text)
        names = [word for word in words if word.is_capitalised and (word.start or is_bare(claim))]
        lacking_names = [word for word in names if not any(one.startswith(stem(word.key)) for one in has)]
        lacking_numbers = [word for word in words if word.is_number and word.key not in has]
        if _has_a_near_miss(self._content(text), words):
            doubt = _NEAR_MISS
        elif words and lacking_names == words:
            doubt = _OTHER_NAME
        else:
            lacks_a_surname = bool(names) and names[-1] in lacking_names
            doubt = _DOUBT ** min(len(lacking_numbers) + lacks_a_surname, 32)
        return chance / (chance + (1 - chance) * doubt)

    def _content(self, text: str) -> list[Word]:
        """The words that may carry a fact."""
        common = function_words(self.language)
        words = words_of(values.in_figures(text))
        return [word for word in words if word.is_number or word.key not in common or _is_han(word)]

    def _share_lacking(self, answer: str) -> float:
        wanted = _stems(answer)
        return len(wanted - _stems(" ".join(self.said))) / max(len(wanted), 1)

    def _nearest(self, statement: str, sentences: Sequence[str]) -> str:
        """The sentence that speaks of the same. The models see a contradiction between any two that do not."""
        words = {stem(word.key) for word in self._content(statement)}
        return max(sentences, key=lambda sentence: len(words & _stems(sentence)))

    def _grade(self, verdict: Verdict, reason: str, step: Step = "judge") -> Grade:
        return Grade(verdict, step, reason, self.reply)


def _stems(text: str) -> set[str]:
    return {stem(word.key) for word in words_of(values.in_figures(text))}


def _joined(statements: Sequence[str]) -> str:
    closed = [one if regex.search(r"\p{P}$", one) else f"{one}." for one in statements[:-1]]
    return " ".join([*closed, statements[-1]])


def _shortened(claim: str) -> str:
    return claim.encode()[:_CLAIM_BYTES].decode(errors="ignore")


def _whole(span: Span, text: str) -> str:
    """With all that is joined to it, so that no part of a telephone number or an address stands for the whole."""
    start, end = text.rfind(" ", 0, span.start) + 1, f"{text} ".find(" ", span.end)
    return text[start:end].strip('.,;:()"“”')


def _has_one_detail_changed(statement: str, sentence: str) -> bool:
    """Whether it is a copy with a few words in the place of as many. The models often see no contradiction there."""
    said, wanted = ([word.key for word in words_of(text)] for text in (statement, sentence))
    matcher = SequenceMatcher(None, said, wanted)
    changes = [(i2 - i1, j2 - j1) for kind, i1, i2, j1, j2 in matcher.get_opcodes() if kind == "replace"]
    return matcher.ratio() >= _A_COPY and any(ours == theirs for ours, theirs in changes)


def _is_quoted(statement: str, reference: str) -> bool:
    """A token limit may have ended it within a word."""
    is_cut_short = statement[-1].isalpha() and normal_forms(statement)[1] in normal_forms(reference)[1]
    return is_cut_short or contains(reference, [statement])


def _first_word(text: str) -> str:
    return next((word.key for word in words_of(text)), "")


def _is_a_list(answer: str) -> bool:
    return "," in answer or " and " in answer


def _is_reordered(answer: str, text: str) -> bool:
    wanted, said = ([*dict.fromkeys(word.key for word in words_of(one) if word.key != "and")] for one in (answer, text))
    return set(wanted) <= set(said) and [key for key in said if key in wanted] != wanted


def _is_han(word: Word) -> bool:
    return bool(regex.match(r"\p{Han}", word.text))


def _has_a_near_miss(said: Sequence[Word], added: Sequence[Word]) -> bool:
    """Whether two neighbouring words of a name are said, with one of them changed. An initial is no change."""
    is_one_name = len(added) <= 4 and all(map(_is_han, added))
    keys, own = {word.key for word in said}, {word.key for word in added}

    def names(words: Sequence[Word]) -> list[tuple[Word, Word]]:
        named = [word for word in words if word.is_capitalised or (is_one_name and _is_han(word))]
        return [(first, second) for first, second in pairwise(named) if second.start - first.end <= 1]

    def replaces(other: Word, word: Word) -> bool:
        is_short_for = word.key.startswith(other.key) or other.key.startswith(word.key)
        return word.key not in keys and other.key not in own and not is_short_for

    return any(
        (one.key == first.key and replaces(two, second)) or (two.key == second.key and replaces(one, first))
        for first, second in names(added)
        for one, two in names(said)
    )
