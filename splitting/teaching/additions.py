"""Decides what to add for each kind of question, and gathers it.

Training on Unknown facts harms the answers to other questions of the same kind. So a kind that is mostly Unknown gets
*anchors*: rows of that kind whose answers the model has already. True ones come first.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from math import ceil

from factgap.splitting.questions.rewordings import rewordings
from factgap.splitting.questions.written import can_be_imitated
from factgap.splitting.teaching.abstentions import abstentions
from factgap.splitting.teaching.anchors import written_anchors
from factgap_core.added import Added, Origin, Role
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, by_relation, shuffled
from factgap_core.grader import Grader
from factgap_core.inert import is_inert
from factgap_core.protocol import Teaching
from factgap_core.text.matching import ARTICLES, question_key
from factgap_core.text.words import plain_words
from factscore_ext.words import content

MOST_USES = 4
"""How many rows an anchor may stand in, beyond its rewordings. More would teach it by heart, and no more than that."""
_LONGEST_SUBJECT = 12
"""In words."""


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
    cannot_be_copied: Collection[str] = ()
    """The ids of the turns whose rows cannot be written again with another question."""
    lucky: Collection[str] = ()
    """The ids of the Known turns for which `luck.is_lucky` holds."""

    @property
    def to_teach(self) -> list[Fact]:
        """The Unknown facts, and those of their kinds that are Known only by luck, which are as new to the model."""
        kinds = {fact.relation for fact in self.unknown}
        return [*self.unknown, *(fact for fact in self.known if fact.id in self.lucky and fact.relation in kinds)]

    @property
    def well_known(self) -> list[Fact]:
        return [fact for fact in self.known if fact.id not in self.lucky]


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
    writer: Engine | None = None
    """It is trusted to reword a question in other words. Without one, the model may only rearrange it."""
    grader: Grader | None = None
    """Says whether the model gives an anchor's answer again. By default, with the local judge."""

    def rows(self) -> list[Added]:
        """The same for the same facts, whatever their order."""
        engine = self.open_model()
        anchors = self._anchors(engine)
        if self.writer:
            engine = self.writer
            release_memory()  # both models may not fit
        own = [Added.of(fact, "rewording", "file", fact) for fact in self._usable(self.material.to_teach)]
        worded = self._reworded([*own, *anchors], engine)
        new = [row for one in own for row in worded[one]]
        return [*new, *self._in_proportion(anchors, worded, new), *self._abstentions(new)]

    @cached_property
    def at_risk(self) -> list[str | None]:
        """The kinds that are mostly new to the model."""
        new, known = self._counts
        return [kind for kind in new if new[kind] > known[kind]]

    def anchor_rows_wanted(self, kind: str | None, reworded: int) -> int:
        """Beyond the kind's Known rows, which are anchors as they stand."""
        new, known = self._counts
        return max(ceil(self.settings.anchors * (new[kind] + reworded)) - known[kind], 0)

    def can_be_varied(self, fact: Fact) -> bool:
        return fact.id not in self.material.cannot_be_copied and not (fact.history or fact.passage or fact.choices)

    @cached_property
    def _counts(self) -> tuple[Counter[str | None], Counter[str | None]]:
        return _by_kind(self.material.to_teach), _by_kind(self.material.well_known)

    @cached_property
    def _held_out(self) -> Taken:
        return Taken(self.material.held_out)

    @cached_property
    def _in_the_file(self) -> Taken:
        return Taken([*self.material.unknown, *self.material.known, *self.material.others])

    @cached_property
    def _patterns(self) -> dict[str | None, list[Fact]]:
        """For each kind that is at risk, the turns whose rows can lend a new question their form."""
        facts = filter(can_be_imitated, self._usable([*self.material.unknown, *self.material.known]))
        return {kind: own for kind, own in by_relation(facts).items() if kind in self.at_risk}

    def _usable(self, facts: Iterable[Fact]) -> list[Fact]:
        """One of each question."""
        usable = filter(self.can_be_varied, shuffled(facts, "teach"))
        return list({(question_key(fact), fact.system): fact for fact in usable}.values())

    def _anchors(self, model: Engine) -> list[Added]:
        """Each once, and in the order of preference."""
        material, patterns = self.material, self._patterns
        wanted = {kind: self.anchor_rows_wanted(kind, 0) for kind in patterns if self.settings.anchors}
        known = [f for f in self._usable(material.well_known) if f.relation in wanted and not self._held_out.asks(f)]
        offered = by_relation(f for f in self._usable(material.offered) if can_be_imitated(f) and self._is_new(f))
        taken = [fact for kind, count in wanted.items() for fact in offered.get(kind, [])[:count]]
        lacking = Counter(wanted) - _by_kind(taken)
        given, taught = Taken(taken), Taken(material.to_teach)

        def is_allowed(fact: Fact) -> bool:
            """An answer that names a taught subject is a belief about that subject too."""
            is_free = self._is_new(fact) and not self._in_the_file.touches(fact) and not given.touches(fact)
            return is_free and _is_inert(fact) and not taught.is_named_in(fact.answer)

        facts = [fact for kind in lacking for fact in patterns[kind]]
        written = written_anchors(model, facts, [*known, *taken], lacking, is_allowed, self.grader)
        return [
            *(Added.of(fact, "anchor", "file", fact) for fact in known),
            *self._with_patterns(taken, "anchor", "anchors file"),
            *self._with_patterns(written, "anchor", "model"),
        ]

    def _is_new(self, fact: Fact) -> bool:
        return not (self._in_the_file.asks(fact) or self._held_out.touches(fact))

    def _with_patterns(self, facts: Sequence[Fact], role: Role, source: Origin) -> list[Added]:
        """The rows of each kind take turns to lend their form, so the new rows are spread through the file."""
        return [
            Added.of(fact, role, source, pattern)
            for kind, own in by_relation(facts).items()
            for fact, pattern in zip(own, cycle(shuffled(self._patterns[kind], role, source)))
        ]

    def _reworded(self, rows: Sequence[Added], writer: Engine) -> dict[Added, list[Added]]:
        """Anchors are reworded too. Otherwise the new wordings would be trained on Unknown facts alone."""
        if not (rows and self.settings.rewordings):
            return {row: [] for row in rows}
        material, facts = self.material, [row.fact for row in rows]
        taken = [*material.known, *material.unknown, *material.others, *material.held_out]
        count = self.settings.rewordings
        found = rewordings(writer, facts, count, "teach", taken, bool(self.writer))
        return {
            row: [
                row.reworded(new.fact.question, new.origin)
                for new in found[fact.id]
                if is_inert(new.fact.question) and not self._held_out.asks(new.fact)
            ]
            for row, fact in zip(rows, facts, strict=True)
        }

    def _in_proportion(
        self, anchors: Sequence[Added], worded: dict[Added, list[Added]], new: Sequence[Added]
    ) -> list[Added]:
        """As many rows as each kind wants: each anchor once, then their rewordings, and only then repeats."""
        rows: list[Added] = []
        for kind in dict.fromkeys(anchor.kind for anchor in anchors):
            own = [anchor for anchor in anchors if anchor.kind == kind]
            once = [anchor for anchor in own if anchor.source != "file"]
            for place in range(self.settings.rewordings):
                once += [row for anchor in own for row in worded[anchor][place : place + 1]]
            wanted = self.anchor_rows_wanted(kind, sum(row.kind == kind for row in new))
            every = [*(anchor for anchor in own if anchor.source == "file"), *once]
            rows += islice([*once, *every * (MOST_USES - 1)], wanted)
        return rows

    def _abstentions(self, new: Sequence[Added]) -> list[Added]:
        """For every kind with an Unknown fact, since any such fact teaches the model to answer."""
        facts = [fact for fact in self._usable(self.material.unknown) if can_be_imitated(fact)]
        count = ceil(self.settings.abstentions * (len(self.material.to_teach) + len(new)))
        if not (facts and count):
            return []
        invented = abstentions(facts, count, lambda fact: self._is_new(fact) and not self._in_the_file.touches(fact))
        patterns = {kind: cycle(shuffled(own, "abstention")) for kind, own in by_relation(facts).items()}
        return [Added.of(fact, "abstention", "invented", next(patterns[fact.relation])) for fact in invented]


def _is_inert(fact: Fact) -> bool:
    """What a model wrote goes into the user's file, which may be opened in a spreadsheet or printed."""
    return all(map(is_inert, (fact.question, fact.answer, fact.subject or "")))


def _by_kind(facts: Iterable[Fact]) -> Counter[str | None]:
    return Counter(fact.relation for fact in facts)


def _words(text: str) -> list[str]:
    """Without articles, and without accents, since a model writes Bogota for Bogotá."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return [word for word in plain_words(plain) if word.lower() not in ARTICLES]
