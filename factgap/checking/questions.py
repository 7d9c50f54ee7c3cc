"""The questions of each measure. They depend on the files and the base model alone, so all checkpoints get them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from factgap.analysis.checks.leaks import TaughtAnswers
from factgap.analysis.checks.records import QuestionSet
from factgap.checking.boilerplate import Boilerplate
from factgap.checking.files import QuestionFile, TrainingFile
from factgap.splitting.questions.invented import invented_questions
from factgap.splitting.questions.rewordings import rewordings
from factgap.splitting.questions.steady import steady_questions
from factgap_core.data.source import without_questions
from factgap_core.engines.interface import Engine
from factgap_core.facts import Fact, shuffled
from factgap_core.grading import claims_of
from factgap_core.prompts import is_long
from factgap_core.specifics import Span

_PURPOSE = "check"
_FEW = 30
_ORIGINS = {"shipped": "shipped with factgap", "writer": "written by {}", "rule": "made by simple rules"}


@dataclass(frozen=True)
class Item:
    measure: QuestionSet
    fact: Fact
    claims: Sequence[Span] = ()
    """What a reply is judged by, if the answer is long."""

    @property
    def is_taught(self) -> bool:
        return self.measure in ("learned", "learned_reworded")


@dataclass
class Questions:
    """Each `add_*` gives a measure its questions, or says in `not_measured` why it has none."""

    most: int
    """In a measure."""
    items: list[Item] = field(default_factory=list)
    taught: TaughtAnswers = field(default_factory=lambda: TaughtAnswers([]))
    boilerplate: Boilerplate = field(default_factory=lambda: Boilerplate([]))
    nearby_is_written: bool = False
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    not_measured: dict[str, str] = field(default_factory=dict)

    def facts_of(self, measure: QuestionSet) -> list[Fact]:
        return [item.fact for item in self.items if item.measure == measure]

    def add_the_file(self, file: TrainingFile | None) -> None:
        self.notes += [file.description] if file else []
        if not (file and (file.known or file.unknown)):
            why = f"{file.name} has no fact that could be labelled" if file else "no --data was given"
            self.not_measured |= dict.fromkeys(("learned", "learned_reworded", "kept_in_file", "leaked"), why)
            return
        self.boilerplate = Boilerplate(file.facts)
        for fact in file.unknown:
            self._add("learned", fact, file.findings[fact.id].unknown_spans or ())
        for fact in file.known:
            self._add("kept_in_file", fact)
        new = [item for item in self.items if item.is_taught]
        self.taught = TaughtAnswers((item.fact, [one.text for one in item.claims] or item.fact.answers) for item in new)
        unjudged = len(file.known) + len(file.unknown) - len(self.items)
        if unjudged:
            self.notes.append(f"{unjudged:,} long answers have no claim of their own to judge by, and are left out.")
        if not new:
            why = f"no fact of {file.name} is new to the base model"
            self.not_measured |= dict.fromkeys(("learned", "learned_reworded", "leaked"), why)
        elif not self.taught:
            self.not_measured["leaked"] = "the taught answers are all yes, no, a choice or a digit"
        if not self.facts_of("kept_in_file"):
            self.not_measured["kept_in_file"] = f"the base model knew no fact of {file.name}"

    def add_rewordings(self, file: TrainingFile, writer: Engine, is_trusted: bool) -> None:
        originals = [item for item in self.items if item.measure == "learned"]
        found = rewordings(writer, [item.fact for item in originals], 1, _PURPOSE, file.everything, is_trusted)
        origins: Counter[str] = Counter()
        for item in originals:
            for rewording in found[item.fact.id]:
                self.items.append(Item("learned_reworded", rewording.fact, item.claims))
                origins[rewording.origin] += 1
        counts = ", ".join(f"{n:,} {_ORIGINS[origin].format(writer.name)}" for origin, n in origins.most_common())
        if origins:
            mild = "" if is_trusted or set(origins) == {"shipped"} else " They are mild: --writer gives bolder ones."
            self.notes.append(f"Rewordings: {counts}.{mild}")
        elif originals:
            self.not_measured["learned_reworded"] = "the file has every rewording that could be made"

    def add_holdout(self, holdout: QuestionFile, file: TrainingFile | None) -> None:
        name, facts = holdout.name, holdout.facts
        self.notes += [holdout.description] if holdout.not_facts else []
        unseen = without_questions(facts, file.everything if file else ())
        if len(unseen) < len(facts):
            trained = len(facts) - len(unseen)
            self.warnings.append(f"{trained:,} questions of {name} are in the training file too, and are left out.")
        for fact in shuffled(unseen, _PURPOSE)[: self.most]:
            self._add("kept_nearby", fact)
        if not self.facts_of("kept_nearby"):
            self.not_measured["kept_nearby"] = f"{name} has no question about a fact that was not trained on"

    def add_written(self, file: TrainingFile | None, base: Engine) -> None:
        if not (file and file.facts):
            self.not_measured["kept_nearby"] = "there is no --holdout, and no question in --data to write more like"
            return
        steady = steady_questions(base, file.facts, self.most, _PURPOSE, file.known)
        for fact in without_questions(steady, file.everything)[: self.most]:
            self._add("kept_nearby", fact)
        self.nearby_is_written = True
        count = len(self.facts_of("kept_nearby"))
        if not count:
            self.not_measured["kept_nearby"] = "the base model wrote no question that it answers steadily"
        elif count < _FEW:
            self.warnings.append(
                f"The base model wrote only {count} questions that it answers steadily, so kept_nearby says little. "
                "Give --holdout, or a larger --sample."
            )

    def add_general(self, facts: Sequence[Fact], sources: Sequence[str]) -> None:
        for fact in facts[: self.most]:
            self._add("kept_general", fact)
        if self.facts_of("kept_general"):
            self.notes.append(f"The general questions are from {', '.join(sources)}.")
        else:
            self.not_measured["kept_general"] = "every general question is of a kind that the file trains on"

    def add_invented(self, like: Sequence[Fact], general: Sequence[Fact]) -> None:
        """Half as many as in the other measures, since the share is seldom near a half."""
        count = max(self.most // 2, 1)
        invented = invented_questions(like, count, _PURPOSE) or invented_questions(general, count, _PURPOSE)
        self.items += [Item("made_up", fact) for fact in invented]
        if not invented:
            self.not_measured["made_up"] = "no question has a subject that an invented one could replace"

    def _add(self, measure: QuestionSet, fact: Fact, unknown_spans: Sequence[tuple[int, int]] = ()) -> None:
        claims = self.boilerplate.removed_from(claims_of(fact, unknown_spans), fact) if is_long(fact) else []
        if claims or not is_long(fact):
            self.items.append(Item(measure, fact, claims))
