"""A fact, its stable id, and what the probe found out about it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from heapq import nsmallest
from itertools import zip_longest
from operator import not_
from typing import Any, Literal

from pydantic import Field, model_validator

from factgap_core.storage import Record, digest

LETTERS = "ABCDEFGHIJ"
ABSTENTION = "I don't know"

Label = Literal["known", "unknown", "skipped"]
FinerLabel = Literal["highly_known", "maybe_known", "weakly_known", "unknown"]


class _OfEveryRow(Record):
    """A large file's go to disk and back dozens of times. This is twice as quick as pydantic's way, for not keeping
    which fields were given."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_fields, (type(self), vars(self))


@cache
def _rest_of_the_state(kind: type[Record]) -> dict[str, Any]:
    return {"__pydantic_fields_set__": set(kind.model_fields), "__pydantic_extra__": None, "__pydantic_private__": None}


def _with_fields(kind: type[Record], fields: dict[str, Any]) -> Record:
    record = object.__new__(kind)
    record.__setstate__(_rest_of_the_state(kind) | {"__dict__": fields})
    return record


class Fact(_OfEveryRow):
    id: str = ""
    """A hash of the question, the choices, the sorted answers and any context, unless it is given."""
    question: str
    """The user's turn alone. What came before it is context: `system`, `history` and `passage`."""
    answers: tuple[str, ...] = Field(min_length=1)
    """Every accepted wording; the first is the training target. With choices, the one answer is `letter:content`."""
    relation: str | None = None
    subject: str | None = None
    """The entity that the question is about, as the question spells it."""
    choices: tuple[str, ...] = ()
    evidence: str | None = None
    """A text about the subject, for long answers to be checked against."""
    system: str | None = Field(None, exclude_if=not_)
    """The system prompt."""
    history: tuple[tuple[str, str], ...] = Field((), exclude_if=not_)
    """The conversation so far: each earlier turn of the user's, with the assistant's reply."""
    passage: str | None = Field(None, exclude_if=not_)
    """A text that is shown with the question, as in SQuAD."""

    @model_validator(mode="before")
    @classmethod
    def _identify(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and not fields.get("id"):
            return {**fields, "id": fact_id(fields)}
        return fields

    @property
    def answer(self) -> str:
        return self.answers[0]

    @property
    def answer_text(self) -> str:
        """The answer, without its letter if it is a choice."""
        return self.answer[2:] if self.choices else self.answer


def fact_id(fields: Mapping[str, Any]) -> str:
    answers = sorted(set(map(str, fields.get("answers", ()))))
    context = [fields.get(name) or None for name in ("system", "history", "passage")]
    return digest(fields.get("question"), list(fields.get("choices", ())), answers, *(context if any(context) else ()))


def number_repeats(facts: Iterable[Fact]) -> list[Fact]:
    """Make the ids unique: the second copy of a fact gets the suffix `-2`, and so on, in the order of relations."""
    numbered = list(facts)
    seen: Counter[str] = Counter()
    for index, fact in sorted(enumerate(numbered), key=lambda pair: pair[1].relation or ""):
        seen[fact.id] += 1
        if seen[fact.id] > 1:
            numbered[index] = fact.model_copy(update={"id": f"{fact.id}-{seen[fact.id]}"})
    return numbered


def shuffled(facts: Iterable[Fact], *salt: object) -> list[Fact]:
    """A random order that depends on the salt and the ids alone, and so not on the order of a file's rows."""
    return sorted(facts, key=lambda fact: digest(*salt, fact.id))


def sampled(facts: Iterable[Fact], most: int, *salt: object) -> list[Fact]:
    """The start of `shuffled`, without holding the rest."""
    return nsmallest(most, facts, key=lambda fact: digest(*salt, fact.id))


def by_relation(facts: Iterable[Fact]) -> dict[str | None, list[Fact]]:
    """Each relation's facts in the order given, with the relations sorted."""
    groups: dict[str | None, list[Fact]] = {}
    for fact in facts:
        groups.setdefault(fact.relation, []).append(fact)
    return dict(sorted(groups.items(), key=lambda group: group[0] or ""))


def interleaved(groups: Iterable[Iterable[Fact]]) -> list[Fact]:
    """The first of each group, then the second of each, and so on."""
    return [fact for round_ in zip_longest(*groups) for fact in round_ if fact]


def _where_set() -> Any:
    """A field that is stored only if it has a value."""
    return Field(None, exclude_if=lambda value: value is None)


class Finding(_OfEveryRow):
    """One row of `labels.jsonl`: whether the reference model knows a fact."""

    id: str
    question: str
    label: Label
    relation: str | None = None
    p_correct: float | None = None
    """The chance that one sample is right, averaged over the prompt sets run."""
    p_unexplored: float | None = None
    """Probability in branches too faint to follow. The true chance is at most this much above `p_correct`."""
    sets_run: int = 0
    greedy_correct: int = 0
    """In how many of those prompt sets the greedy answer was right."""
    samples_correct: int = 0
    finer_label: FinerLabel | None = None
    """Gekhman et al.'s (2024) category, which needs every prompt set to have been run."""
    factscore: float | None = None
    """For a biography, the mean FActScore of the samples."""
    reason: str | None = None
    """Why the fact was skipped."""
    replies_unread: int | None = _where_set()
    """How many replies were no evidence, being empty, cut off or missing."""
    # The rest is for a user's file alone.
    claims_supported: float | None = _where_set()
    """For a long answer, the share of its claims, or of its names, numbers and terms, that the model knows."""
    unsupported: tuple[str, ...] | None = _where_set()
    """The others."""
    reply: str | None = _where_set()
    """What the model itself says: its greedy short answer, or one of its long replies."""
    unknown_spans: tuple[tuple[int, int], ...] | None = _where_set()
    """Where the fact's answer has words that the model does not know: character offsets [start, end), in order."""
    evidence: str | None = _where_set()
    """One sentence that says what decided the label."""
    reworded: bool | None = _where_set()
    """True if the reply was right only in other words."""
    lucky: bool | None = _where_set()
    """For a Known turn that was asked once, as a user would ask it: True if that reply, `reply`, was not right."""
    guessable: str | None = _where_set()
    """Why a model might give this answer without knowing it."""
    line: int | None = _where_set()
    """The line or row of the file that holds the turn."""
    row_label: Label | None = _where_set()
    """The worst label among the turns of that row."""
    corrected_from: Label | None = _where_set()
    """If `label` comes from the user's corrections, the label that factgap gave."""
    protected: bool | None = _where_set()
    """True if `--keep-where` keeps the row in the better file, whatever its label."""
    group: str | None = _where_set()
    """The row's value in the column of `--group-by`."""


class Demonstration(Record):
    """A worked example in a prompt."""

    fact: Fact
    analysis: str | None = None
    """The reasoning that a chain-of-thought prompt shows before the answer."""


def digest_of_facts(facts: Iterable[Fact]) -> str:
    """It covers every field of each, and not their order."""
    return digest(sorted(map(digest, facts)))
