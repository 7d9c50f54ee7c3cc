"""The probe on a user's file: examples that give nothing away, and the model's own answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from factgap.splitting.probe import Prober, PromptSets
from factgap_core.facts import Demonstration, Fact, Finding
from factgap_core.leaks import gives_away
from factgap_core.matching import question_key
from factgap_core.prompts import Limits, Prompt, read_answer, render
from factgap_core.protocol import Probe, Prompting

EXAMPLE_CHARACTERS = 600
_REPLY_TOKENS = 24
"""Enough to show a reply that wraps its answer in a sentence."""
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


class DiscreetPromptSets(PromptSets):
    """A fine-tuning file often asks one fact in several ways, and such an example would let any model copy it."""

    def __init__(self, examples: Sequence[Fact], probe: Probe, prompting: Prompting) -> None:
        super().__init__([fact for fact in examples if stands_alone(fact)], probe, prompting)
        self._offered: dict[tuple[str | None, int], list[Fact]] = {}

    def prompt(self, fact: Fact, index: int) -> Prompt:
        if (fact.relation, index) not in self._offered:
            offered = chain(self._window(fact.relation, index), self._window(None, index), SPARES)
            self._offered[fact.relation, index] = list({question_key(one): one for one in offered}.values())
        shown: list[Demonstration] = []
        for example in self._offered[fact.relation, index]:
            if len(shown) < self.probe.shots and _suits(example, fact):
                shown.insert(0, Demonstration(fact=example))
        return render(fact, "fewshot", self.prompting, shown)


def stands_alone(fact: Fact) -> bool:
    size = sum(map(len, (fact.question, fact.answer, *fact.choices)))
    return not (fact.history or fact.passage) and size <= EXAMPLE_CHARACTERS


def _suits(example: Fact, fact: Fact) -> bool:
    return bool(example.choices) == bool(fact.choices) and not gives_away(example, fact)


@dataclass(frozen=True)
class ShortProber:
    prober: Prober

    def findings(self, facts: Sequence[Fact], advance: Callable[[int], object]) -> list[Finding]:
        prober, found = self.prober, self.prober.findings(facts, advance)
        said = prober.model.replies([prober.prompt_sets.prompt(fact, 0) for fact in facts], self.limits)
        replies = [read_answer(reply, "fewshot", prober.prompting).answer for (reply,) in said]
        return [finding.model_copy(update={"reply": reply}) for finding, reply in zip(found, replies, strict=True)]

    @cached_property
    def limits(self) -> Limits:
        return Limits(max(self.prober.prompting.decoding.answer_tokens, _REPLY_TOKENS), ("\n",))
