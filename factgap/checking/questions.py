"""The questions of each measure. They depend on the files and the base model alone, so all checkpoints get them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from factgap.analysis.checks.leaks import TaughtAnswers
from factgap.analysis.checks.records import LEARNED, REQUESTS, QuestionSet
from factgap.checking.drift import CHAT
from factgap.checking.files import QuestionFile
from factgap.checking.general import common_facts
from factgap.checking.skills import Skill, shipped_skills
from factgap.splitting.questions.invented import invented_questions
from factgap.splitting.questions.rewordings import asking, rewordings
from factgap.splitting.questions.steady import steady_questions
from factgap_core.data.source import without_questions
from factgap_core.engines.interface import Engine
from factgap_core.facts import ABSTENTION, Fact, Finding, shuffled
from factgap_core.grader import Grader
from factgap_core.text.words import keys_of

_PURPOSE = "check"
_CHAT = [Fact(question=request, answers=(ABSTENTION,)) for request in CHAT]
_FEW = 30
_MOST_INVENTED, _WRITTEN = 50, 100
_ORIGINS = {"shipped": "shipped with factgap", "writer": "written by {}"}


@dataclass(frozen=True)
class Item:
    measure: QuestionSet
    fact: Fact
    skill: Skill | None = None

    @property
    def is_of_fact(self) -> bool:
        return self.measure not in REQUESTS

    @property
    def is_trained_on(self) -> bool:
        return self.measure in (*LEARNED, "kept_in_file")


@dataclass
class Questions:
    """Each `add_*` gives a measure its questions, or says in `not_measured` why it has none."""

    most: int
    """In a measure."""
    items: list[Item] = field(default_factory=list)
    taught: TaughtAnswers = field(default_factory=lambda: TaughtAnswers([]))
    nearby_is_written: bool = False
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    not_measured: dict[str, str] = field(default_factory=dict)
    _are_tested: set[str] = field(default_factory=set)
    """The ids of the new facts that have a question which was held back."""

    def facts_of(self, measure: QuestionSet) -> list[Fact]:
        return [item.fact for item in self.items if item.measure == measure]

    def add_the_file(self, file: QuestionFile | None, answered: Sequence[bool], labels: Mapping[str, Finding]) -> None:
        """`answered` says of the file's first facts whether the base model did. A label overrules that."""
        self.notes += [file.description] if file else []
        if not (file and file.facts):
            why = f"{file.name} has no question of fact" if file else "no --data was given"
            self.not_measured |= dict.fromkeys(("learned", "learned_reworded", "kept_in_file", "leaked"), why)
            return
        sample = file.facts[: len(answered)]
        for fact, is_answered in zip(sample, answered, strict=True):
            is_known = _is_to_be_kept(labels[fact.id]) if fact.id in labels else is_answered
            self.items.append(Item("kept_in_file" if is_known else "learned", fact))
        new, labelled = self.facts_of("learned"), sum(fact.id in labels for fact in sample)
        self.taught = TaughtAnswers(new)
        self.notes[-1] += f" Of {len(sample):,} distinct facts, the base model answers {sum(answered):,}."
        self.notes[-1] += f" {labelled:,} of the labels were made earlier, and choose their rows." if labelled else ""
        self.notes[-1] += " --sample takes more." if len(sample) < len(file.facts) else ""
        if not new:
            why = f"no fact of {file.name} is new to the base model"
            self.not_measured |= dict.fromkeys(("learned", "learned_reworded", "leaked"), why)
        elif not self.taught:
            self.not_measured["leaked"] = "the taught answers are all yes, no, a choice or a digit"
        if not self.facts_of("kept_in_file"):
            self.not_measured["kept_in_file"] = f"the base model knew no fact of {file.name}"

    def add_the_test(self, test: QuestionFile | None, file: QuestionFile | None) -> None:
        if not test:
            self.not_measured["learned_questions"] = "no --questions were given"
            return
        facts = test.facts[: self.most]
        self.items += [Item("learned_questions", fact) for fact in facts]
        if trained := len(facts) - len(without_questions(facts, file.everything if file else ())):
            self.warnings.append(f"{trained:,} questions of {test.name} were trained on in the same words.")

    def add_held_back(self, held_back: Sequence[Fact], file: QuestionFile | None) -> None:
        """Each stands for a rewording of the new fact that has its answer."""
        unseen = {fact.answer: fact for fact in without_questions(held_back, file.everything if file else ())}
        for fact in self.facts_of("learned"):
            if other := unseen.pop(fact.answer, None):
                self.items.append(Item("learned_reworded", asking(fact, other.question)))
                self._are_tested.add(fact.id)
        if self._are_tested:
            self.notes.append(f"{len(self._are_tested):,} of the reworded questions were held back from the documents.")

    def add_rewordings(self, file: QuestionFile, writer: Engine, grader: Grader, is_trusted: bool) -> None:
        originals = [fact for fact in self.facts_of("learned") if fact.id not in self._are_tested]
        found = rewordings(writer, originals, 1, _PURPOSE, grader, file.everything)
        reworded = [rewording for fact in originals for rewording in found[fact.id]]
        self.items += [Item("learned_reworded", rewording.fact) for rewording in reworded]
        origins = Counter(rewording.origin for rewording in reworded)
        counts = ", ".join(f"{n:,} {_ORIGINS[origin].format(writer.name)}" for origin, n in origins.most_common())
        if origins:
            mild = "" if is_trusted or set(origins) == {"shipped"} else " They are mild: --writer gives bolder ones."
            self.notes.append(f"Rewordings of {len(reworded):,} of the {len(originals):,} new facts: {counts}.{mild}")
        elif originals and not self._are_tested:
            why = f"{writer.name} wrote no real rewording. Name a stronger --writer, or give --questions"
            self.not_measured["learned_reworded"] = why

    def add_holdout(self, holdout: QuestionFile, file: QuestionFile | None) -> None:
        name, facts = holdout.name, holdout.facts
        self.notes += [holdout.description] if holdout.not_facts else []
        unseen = without_questions(facts, file.everything if file else ())
        if len(unseen) < len(facts):
            trained = len(facts) - len(unseen)
            self.warnings.append(f"{trained:,} questions of {name} are in the training file too, and are left out.")
        for fact in shuffled(unseen, _PURPOSE)[: self.most]:
            self.items.append(Item("kept_nearby", fact))
        if not self.facts_of("kept_nearby"):
            self.not_measured["kept_nearby"] = f"{name} has no question about a fact that was not trained on"

    def add_written(self, file: QuestionFile | None, base: Engine, grader: Grader) -> None:
        if not (file and file.facts):
            self.not_measured["kept_nearby"] = "there is no --holdout, and no question in --data to write more like"
            return
        tries = max(min(self.most, _WRITTEN), self.most // 4)
        steady = steady_questions(base, file.facts, tries, _PURPOSE, self.facts_of("kept_in_file"), grader)
        for fact in without_questions(steady, file.everything)[: self.most]:
            self.items.append(Item("kept_nearby", fact))
        self.nearby_is_written = True
        count = len(self.facts_of("kept_nearby"))
        if not count:
            self.not_measured["kept_nearby"] = "the base model wrote no question that it answers steadily"
        elif count < _FEW:
            self.warnings.append(
                f"Of the questions that the base model wrote, it answers only {count} steadily, so kept_nearby says "
                "little. Give --holdout."
            )

    def add_general(self, facts: Sequence[Fact], sources: Sequence[str]) -> None:
        for fact in facts[: self.most]:
            self.items.append(Item("kept_general", fact))
        if self.facts_of("kept_general"):
            self.notes.append(f"The general questions are from {', '.join(sources)}.")
        else:
            self.not_measured["kept_general"] = "every general question is of a kind that the file trains on"

    def add_invented(self, like: Sequence[Fact], general: Sequence[Fact]) -> None:
        """Fewer than in the other measures, since the share is seldom near a half, and decides no verdict."""
        count = min(max(self.most // 2, 1), _MOST_INVENTED)
        invented = invented_questions(like, count, _PURPOSE) or invented_questions(general, count, _PURPOSE)
        self.items += [Item("made_up", fact) for fact in invented]
        if not invented:
            self.not_measured["made_up"] = "no question has a subject that an invented one could replace"

    def add_requests(self) -> None:
        self.items += [Item("kept_skills", skill.fact, skill) for skill in shipped_skills()[: self.most]]
        self.items += [Item("chat", fact) for fact in _CHAT[: self.most]]


@cache
def shipped_facts() -> frozenset[Fact]:
    """The questions and requests that come with factgap."""
    return frozenset([*common_facts(), *(skill.fact for skill in shipped_skills()), *_CHAT])


def rows_for(asked: Sequence[Fact], file: QuestionFile | None) -> list[Fact]:
    """The row of the file that shares most words with each question and its answer. With no file, that is the row."""
    if not (file and file.facts):
        return list(asked)
    own = set(file.facts)
    rows = [] if own.issuperset(asked) else [(row, _words(row)) for row in file.facts]

    def nearest(words: set[str]) -> Fact:
        return max(rows, key=lambda row: (len(words & row[1]), -len(row[1])))[0]

    return [fact if fact in own else nearest(_words(fact)) for fact in asked]


def _words(fact: Fact) -> set[str]:
    return set(keys_of(f"{fact.question} {fact.answer_text}"))


def _is_to_be_kept(finding: Finding) -> bool:
    """A fact that is Known only by luck has yet to be learned, unless the user has said that it is known."""
    return finding.label == "known" and (finding.corrected_from is not None or not finding.lucky)
