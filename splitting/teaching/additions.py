"""Decides what to add to some facts, and gathers it: other wordings, anchors, and questions to decline.

Anchors keep a model as it was, and in doing so tie a new fact to its one wording. So the two go together.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice, zip_longest
from math import ceil
from typing import TypeVar

from factgap.splitting.documents.prose import ProseWriter, claims_in
from factgap.splitting.documents.rows import DocumentRow
from factgap.splitting.questions.rewordings import OTHER_WORDS, TO_FINISH, reversals, rewordings
from factgap.splitting.questions.written import can_be_imitated
from factgap.splitting.teaching.abstentions import abstentions
from factgap.splitting.teaching.anchors import bank, near_prompts, own_replies
from factgap.splitting.teaching.forms import forms_of
from factgap_core.added import Added
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, by_relation, shuffled
from factgap_core.files.documents import Passage
from factgap_core.grader import Grader
from factgap_core.inert import is_inert
from factgap_core.prompts import is_long
from factgap_core.protocol import Teaching
from factgap_core.text.matching import ARTICLES, question_key
from factgap_core.text.words import plain_words
from factscore_ext.words import content

T = TypeVar("T")

_NEAR_FOR_EACH, _FEWEST_NEAR, _MOST_NEAR = 2, 200, 8000
_SPARE = 1.5
"""So many prompts are asked for each anchor that is wanted, since some replies are of no use."""
_MOST_USES = 4
_LONGEST_SUBJECT = 12
"""In words."""
_PART = 300
"""In characters."""


@dataclass(frozen=True)
class Material:
    """What there is to work from. Every fact has its kind as its relation, and its subject (`with_subjects`)."""

    unknown: Sequence[Fact]
    known: Sequence[Fact]
    others: Sequence[Fact] = ()
    """The file's other turns, which are not to be repeated or contradicted either."""
    offered: Sequence[Fact] = ()
    """True facts from elsewhere, which the model knows."""
    held_out: Sequence[Fact] = ()
    tests: Sequence[Fact] = ()
    """Questions about the new facts themselves, in whose words nothing is to be taught."""
    cannot_be_copied: Collection[str] = ()
    """The ids of the turns whose rows cannot be written again with another question."""
    lucky: Collection[str] = ()
    """The ids of the Known turns for which `luck.is_lucky` holds."""

    @property
    def to_teach(self) -> list[Fact]:
        """The Unknown facts, and those that are Known only by luck, which are as new to the model."""
        return [*self.unknown, *(fact for fact in self.known if fact.id in self.lucky)]


class Taken:
    """What an added row must keep clear of: the file's own questions and subjects, and those that are held out."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        """The facts need their subjects (`with_subjects`)."""
        self._questions: set[tuple[str, ...]] = set()
        self._words: set[frozenset[str]] = set()
        self._subjects: set[str] = set()
        for fact in facts:
            self._questions.add(question_key(fact))
            self._words.add(frozenset(content(fact.question)))
            self._subjects |= {" ".join(_words(fact.subject))} if fact.subject else set()
        self._in_any_case = {subject.lower() for subject in self._subjects}

    def asks(self, fact: Fact) -> bool:
        """Whether one of these is the same question, perhaps with its words in another order."""
        return question_key(fact) in self._questions or frozenset(content(fact.question)) in self._words

    def is_named_in(self, text: str) -> bool:
        """As whole words. A name needs its capitals, or a band called Country would rule out every country."""
        words = _words(text)
        runs = (
            " ".join(words[start : start + n]) for start in range(len(words)) for n in range(1, _LONGEST_SUBJECT + 1)
        )
        return any(run in self._subjects or run.lower() in self._subjects for run in runs)

    def touches(self, fact: Fact) -> bool:
        """Whether the question is one of these, or is about one of their subjects in any words."""
        is_about_one = bool(fact.subject) and " ".join(_words(fact.subject or "")).lower() in self._in_any_case
        # The first word has a capital whatever it is.
        return self.asks(fact) or is_about_one or self.is_named_in(fact.question.partition(" ")[2])


@dataclass
class Additions:
    material: Material
    settings: Teaching
    open_model: Callable[[], Engine]
    open_writer: Callable[[], Engine] | None = None
    """By default, the model rewords its own questions."""
    grader: Grader | None = None
    are_for_the_guard: bool = False
    """If so, there is an anchor for every prompt, some with no system prompt, and a wording is held back."""
    struck: Collection[str] = ()
    """The keys of the rows that the user has struck out."""
    prose_writer: Callable[[Engine], ProseWriter] | None = None
    """If the writer is able to ask about the details of a long answer."""

    def rows(self) -> list[Added]:
        """The same for the same facts, whatever their order."""
        if not self.material.to_teach:
            return []
        engine = (self.open_writer or self.open_model)()
        worded = [*self._wordings(engine), *self._details(engine)]
        if self.open_writer:
            del engine
            release_memory()  # both models may not fit
            engine = self.open_model()
        teaching = len(self.material.to_teach) + sum(not row.is_held_back for row in worded)
        rows = [*worded, *self._anchors(engine, worded, teaching), *self._abstentions(worded, teaching)]
        return [row for row in rows if row.key not in self.struck]

    def can_be_varied(self, fact: Fact) -> bool:
        return fact.id not in self.material.cannot_be_copied and not (fact.history or fact.passage or fact.choices)

    @cached_property
    def _held_out(self) -> Taken:
        return Taken(self.material.held_out)

    @cached_property
    def _tests(self) -> set[tuple[str, ...]]:
        return set(map(question_key, self.material.tests))

    @cached_property
    def _own(self) -> list[Fact]:
        return [*self.material.unknown, *self.material.known, *self.material.others]

    @cached_property
    def _in_the_file(self) -> Taken:
        return Taken(self._own)

    @cached_property
    def _new(self) -> list[Fact]:
        return self._usable(self.material.to_teach)

    def _usable(self, facts: Iterable[Fact]) -> list[Fact]:
        """One of each question."""
        usable = filter(self.can_be_varied, shuffled(facts, "teach"))
        return list({(question_key(fact), fact.system): fact for fact in usable}.values())

    def _is_free(self, fact: Fact) -> bool:
        is_a_test = question_key(fact) in self._tests
        return not (is_a_test or self._in_the_file.touches(fact) or self._held_out.touches(fact))

    def _wordings(self, writer: Engine) -> list[Added]:
        """A writer's and the forms that people type take turns. One of the writer's is the harder to hold back."""
        facts, count, grader = self._new, self.settings.rewordings, self.grader or Grader()
        if not (facts and count):
            return []
        taken = [*self._own, *self.material.held_out, *self.material.tests]
        wanted = ceil(count / 2) + self.are_for_the_guard
        written = rewordings(writer, facts, wanted, "teach", grader, taken, (OTHER_WORDS, TO_FINISH))
        backwards = reversals(writer, facts, self._own, grader) if count > 2 else {}
        asked, rows = {fact.question for fact in taken}, []
        uses = Counter(form for fact in self._usable(self._own) for form in forms_of(fact))
        asked |= {form for form, count in uses.items() if count > 1}  # "Who is Bo?" and "Who was Bo?" share some
        for fact in facts:
            row = Added.of(fact, "rewording", "file", fact)
            others = [row.reworded(one.fact.question, one.origin) for one in written[fact.id]]
            forms = [row.reworded(form, "rule") for form in forms_of(fact) if form not in asked]
            # In lower case a name is other tokens, which only that form can teach.
            tests = others if len(others) > 1 else [form for form in forms if not form.question.islower()]
            if self.are_for_the_guard and tests:
                rows.append(tests[-1].model_copy(update={"is_held_back": True}))
                others, forms = ([one for one in own if one != tests[-1]] for own in (others, forms))
            if reversal := backwards.get(fact.id):
                about = {"answer": reversal.answer, "subject": reversal.subject, "role": "reversal"}
                others.insert(1, row.reworded(reversal.question, "writer").model_copy(update=about))
            rows += islice(filter(self._may_be_added, _in_turn(others, forms)), count)
        return rows

    def _details(self, writer: Engine) -> list[Added]:
        """People ask for one thing that a long answer says. The answer to that is the part which says it.

        A writer's short answer may be wrong, and teaches only what it chose to ask. The user's words have every fact.
        """
        facts = [fact for fact in self._new if is_long(fact) and self.settings.rewordings]
        if not (facts and self.prose_writer):
            return []
        passages = [Passage("", (fact.question,), fact.answer, subject=fact.subject or "") for fact in facts]
        taken, rows = Taken([*self._own, *self.material.tests]), dict[str, list[Added]]()
        written = self.prose_writer(writer).many_questions(passages)
        for fact, passage, questions in zip(facts, passages, written, strict=True):
            parts = _parts_around(claims_in(passage))
            for one in questions:
                question = DocumentRow.of(passage, one.text, parts[one.claim]).question
                row = Added.of(fact, "detail", "file", fact).reworded(question, "writer")
                row = row.model_copy(update={"answer": parts[one.claim]})
                if not taken.asks(row.fact) and question not in rows and self._may_be_added(row):
                    forms = forms_of(row.fact)[: self.settings.rewordings // 3]
                    rows[question] = [row, *(row.model_copy(update={"question": form}) for form in forms)]
        return [row for own in rows.values() for row in own if _is_inert(row.fact)]

    def _may_be_added(self, row: Added) -> bool:
        is_another_fact = row.role == "reversal" and self._in_the_file.asks(row.fact)
        is_asked = self._held_out.asks(row.fact) or question_key(row.fact) in self._tests
        is_a_test = row.reworded_by != "rule" and is_asked
        is_safe = is_inert(row.question) if row.role == "rewording" else _is_inert(row.fact)  # the answer is the user's
        return is_safe and not is_another_fact and not is_a_test and row.key not in self.struck

    def _anchors(self, model: Engine, worded: Sequence[Added], teaching: int) -> list[Added]:
        """True ones first, and then near prompts and the bank's in turn."""
        wanted = ceil(self.settings.anchors * teaching)
        patterns = self._new or self._usable(self._own)
        if not wanted or not (patterns or self.are_for_the_guard):
            return []
        offered = [fact for fact in self._usable(self.material.offered) if can_be_imitated(fact)]
        true = [fact for fact in offered if not (self._in_the_file.asks(fact) or self._held_out.touches(fact))]
        rows = [Added.of(fact, "anchor", "anchors file", like) for fact, like in _with_patterns(true, patterns)]
        if len(rows) >= wanted and not self.are_for_the_guard:
            return rows[:wanted]

        near_count = min(max(_NEAR_FOR_EACH * len(self._new), _FEWEST_NEAR), _MOST_NEAR)
        wordings = [row.fact for row in worded if row.role != "reversal"]
        near = near_prompts(model, self._new, wordings, near_count, self._is_free)
        far = [fact for fact in bank() if self._is_free(fact) and (model.chat_template or fact.relation == "questions")]
        prompts = list(_in_turn(near, far))
        if self.are_for_the_guard:  # which holds a true anchor to the model's own way of saying it
            rows, prompts = [], [*true, *prompts]
        else:
            prompts = prompts[: ceil(_SPARE * (wanted - len(rows)))]
        pairs = _with_patterns(prompts, patterns) if patterns else [(prompt, None) for prompt in prompts]
        if self.are_for_the_guard:
            pairs = [(prompt, like if number % 4 < 2 else None) for number, (prompt, like) in enumerate(pairs)]
        asked = [prompt.model_copy(update={"system": like and like.system}) for prompt, like in pairs]
        taught = Taken(self.material.to_teach)
        for reply, (_, like) in zip(own_replies(model, asked, not self.are_for_the_guard), pairs, strict=True):
            # A reply that names a taught subject is a belief about that subject too.
            if reply and not taught.is_named_in(reply.answer) and (self.are_for_the_guard or _is_inert(reply)):
                rows.append(Added.of(reply, "anchor", "model", like))
        return rows if self.are_for_the_guard else (rows * _MOST_USES)[:wanted]

    def _abstentions(self, worded: Sequence[Added], teaching: int) -> list[Added]:
        """In every wording that is taught, or the model would decline by the wording and not by the subject."""
        facts, count = list(filter(can_be_imitated, self._new)), ceil(self.settings.abstentions * teaching)
        if not (facts and count):
            return []
        wordings = [row.fact for row in worded if row.role == "rewording" and not row.is_held_back]
        invented = abstentions([*facts, *wordings], count, self._is_free)
        return [Added.of(fact, "abstention", "invented", like) for fact, like in _with_patterns(invented, facts)]


def _with_patterns(facts: Sequence[Fact], patterns: Sequence[Fact]) -> list[tuple[Fact, Fact | None]]:
    """The rows of its kind, or else all, take turns to lend a fact their form. That spreads new rows through a file."""
    of_its_kind, any_kind = {kind: cycle(own) for kind, own in by_relation(patterns).items()}, cycle(patterns)
    return [(fact, next(of_its_kind.get(fact.relation, any_kind), None)) for fact in facts]


def _parts_around(sentences: Sequence[str]) -> list[str]:
    """For each sentence, the few among which it stands. Alone, "Some are also in Java" would mislead."""
    parts: list[list[str]] = []
    for sentence in sentences:
        if not parts or sum(map(len, parts[-1])) + len(sentence) > _PART:
            parts.append([])
        parts[-1].append(sentence)
    return [" ".join(part) for part in parts for _ in part]


def _in_turn(first: Iterable[T], second: Iterable[T]) -> Iterator[T]:
    return (one for pair in zip_longest(first, second) for one in pair if one)


def _is_inert(fact: Fact) -> bool:
    """What a model wrote goes into the user's file, which may be opened in a spreadsheet or printed."""
    return all(map(is_inert, (fact.question, fact.answer, fact.subject or "")))


def _words(text: str) -> list[str]:
    """Without articles, and without accents, since a model writes Bogota for Bogotá."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return [word for word in plain_words(plain) if word.lower() not in ARTICLES]
