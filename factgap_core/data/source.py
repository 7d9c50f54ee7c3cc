"""What a data set offers the stages, and how its facts become disjoint pools."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from factgap_core.facts import Fact, shuffled
from factgap_core.families import FAMILIES, Family, Traits
from factgap_core.protocol import DataOptions
from factgap_core.storage import digest
from factgap_core.text.matching import question_key


@dataclass(frozen=True)
class Pools:
    """Each pool is in hash order, so that its first facts are a random sample of it."""

    train: list[Fact]
    validation: list[Fact]
    test: list[Fact]
    examples: Sequence[Fact] = field(default_factory=list)
    """Facts for the probe's prompts, if the data set keeps some for that. Otherwise they come from `train`."""

    @classmethod
    def disjoint(cls, train: Iterable[Fact], validation: Iterable[Fact], test: Iterable[Fact]) -> "Pools":
        """A question that is in several pools stays in the last of them."""
        test = shuffled(test, "pool")
        validation = shuffled(without_questions(validation, test), "pool")
        return cls(shuffled(without_questions(train, [*validation, *test]), "pool"), validation, test)


@dataclass(frozen=True)
class Source:
    name: str
    family: Family
    read: Callable[[], list[Fact]]
    """Every fact, in file order."""
    pools: Callable[[DataOptions], Pools]
    protocol: Callable[[str], Mapping[str, Any]] = lambda model: {}
    """For a model's name: where the paper's settings for this data set differ from a study file's defaults."""
    caveat: Callable[[], str | None] = lambda: None
    credit: str | None = None
    train_size: int | None = None
    """About how large the training pool is, for estimates that read no data."""

    @property
    def traits(self) -> Traits:
        return FAMILIES[self.family]


def without_questions(facts: Iterable[Fact], taken: Iterable[Fact]) -> list[Fact]:
    questions = set(map(question_key, taken))
    return [fact for fact in facts if question_key(fact) not in questions]


def take(facts: Iterable[Fact], count: int, purpose: str) -> tuple[list[Fact], list[Fact]]:
    """A random `count` of the facts, and the rest."""
    ordered = shuffled(facts, purpose)
    return ordered[:count], ordered[count:]


def divide(facts: list[Fact]) -> Pools:
    """70% of the questions for training, 10% for validation and 20% for the test. Repeats stay together."""
    questions = sorted(set(map(question_key, facts)), key=lambda key: digest("divide", key))
    place = {key: index / len(questions) for index, key in enumerate(questions)}

    def between(low: float, high: float) -> list[Fact]:
        return shuffled((fact for fact in facts if low <= place[question_key(fact)] < high), "pool")

    return Pools(train=between(0.3, 1), validation=between(0.2, 0.3), test=between(0, 0.2))


def subject_in(question: str, template: str) -> str | None:
    """What stands in the template's `{}`, if the question follows it."""
    match = re.fullmatch("(.*)".join(map(re.escape, template.split("{}"))), question, re.DOTALL)
    return match[1] if match else None


def is_mistral(model: str) -> bool:
    return "mistral-7b" in model.lower()
