"""The probe's few-shot prompts. Examples share the question's relation, filled up from others if it has too few."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

from factgap_core.facts import Demonstration, Fact, by_relation, shuffled
from factgap_core.prompts import Prompt, render
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import digest
from factgap_core.storage.spilling import smallest_of_each
from factgap_core.text.leaks import gives_away
from factgap_core.text.matching import question_key

MANY = 20_000
"""Beyond so many turns of a file, examples are chosen among a few of each relation, and not among all."""
_EXAMPLE_CHARACTERS = 600
# Model-written, for a file with too few short answers of its own.
SPARES = (
    Fact(question="What is the currency of Sweden?", answers=("Swedish krona",)),
    Fact(question="Who composed the opera Carmen?", answers=("Georges Bizet",)),
    Fact(question="In which year did the Suez Canal open?", answers=("1869",)),
    Fact(question="Which river flows through Vienna?", answers=("Danube",)),
    Fact(question="Which metal has the symbol Sn?", answers=("Tin",)),
    Fact(question="Which of these is a mammal?", choices=("Trout", "Otter", "Newt", "Heron"), answers=("B:Otter",)),
    Fact(question="Which city is in Kenya?", choices=("Accra", "Dakar", "Lusaka", "Mombasa"), answers=("D:Mombasa",)),
    Fact(question="Which is a noble gas?", choices=("Neon", "Iron", "Boron", "Zinc"), answers=("A:Neon",)),
    Fact(question="Which is a string instrument?", choices=("Oboe", "Tuba", "Cello", "Gong"), answers=("C:Cello",)),
)


class PromptSets:
    """`discreet` is for a user's file, which often asks one fact in several ways. No example may then give the answer
    away, be very long or depend on a context, and `SPARES` make up for those that do."""

    def __init__(
        self,
        examples: Sequence[Fact],
        probe: Probe,
        prompting: Prompting,
        per_relation: bool = True,
        discreet: bool = False,
    ) -> None:
        self.probe, self.prompting, self.discreet = probe, prompting, discreet
        needed = probe.sets * (probe.shots + 1)  # one spare in each set, for when an example is the question
        usable = (fact for fact in examples if not discreet or stands_alone(fact))
        most = 4 * needed if discreet and len(examples) > MANY else len(examples)  # with room for repeated questions
        drawn = smallest_of_each(usable, attrgetter("relation"), lambda one: digest("probe", probe.seed, one.id), most)
        distinct = list({question_key(fact): fact for fact in drawn}.values())
        groups = by_relation(distinct) if per_relation else {}
        self._examples = {relation: facts[:needed] for relation, facts in groups.items()} | {None: distinct[:needed]}
        self._offered: dict[tuple[str | None, int], dict[tuple[str, ...], Demonstration]] = {}

    def prompt(self, fact: Fact, index: int) -> Prompt:
        """The first example that is offered stands nearest to the question."""
        asked = question_key(fact)
        shown: list[Demonstration] = []
        for key, example in self._offer(fact.relation, index).items():
            if len(shown) < self.probe.shots and key != asked and self._suits(example.fact, fact):
                shown.insert(0, example)
        return render(fact, "fewshot", self.prompting, shown)

    def fingerprint(self) -> str:
        return digest([[fact.answer, fact.id] for facts in self._examples.values() for fact in facts])

    def _suits(self, example: Fact, fact: Fact) -> bool:
        return not self.discreet or (bool(example.choices) == bool(fact.choices) and not gives_away(example, fact))

    def _offer(self, relation: str | None, index: int) -> dict[tuple[str, ...], Demonstration]:
        if (relation, index) not in self._offered:
            offered = self._offered.setdefault((relation, index), {})
            spares = SPARES if self.discreet else ()
            for example in chain(self._window(relation, index), self._window(None, index), spares):
                offered.setdefault(question_key(example), Demonstration(fact=example))
        return self._offered[relation, index]

    def _window(self, relation: str | None, index: int) -> list[Fact]:
        examples, size = self._examples.get(relation, []), self.probe.shots + 1
        if len(examples) < self.probe.sets * size:  # too few for sets that do not overlap
            return shuffled(examples, "probe", self.probe.seed, index)[:size]
        return examples[index * size : (index + 1) * size]


def stands_alone(fact: Fact) -> bool:
    """Whether it can serve as an example in another question's prompt."""
    size = sum(map(len, (fact.question, fact.answer, *fact.choices)))
    return not (fact.history or fact.passage) and size <= _EXAMPLE_CHARACTERS
