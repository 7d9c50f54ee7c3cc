"""From labelled training facts to arms that are alike in everything but the facts themselves."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from factgap.splitting.remedies import remedy_unknown
from factgap_core.data.source import without_questions
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, by_relation, shuffled
from factgap_core.progress import log
from factgap_core.protocol import Arm
from factgap_core.text.guessing import AnswerCounts
from factgap_core.text.matching import is_copy

FEWEST = 8
"""An arm of fewer facts is not worth training."""


@dataclass(frozen=True)
class Candidates:
    """The facts that arms may be made of."""

    train: Sequence[Fact]
    """The training pool, in its random order."""
    findings: Mapping[str, Finding]
    withheld: Sequence[Fact]
    """The demonstrations: an arm that had memorised them would have an edge."""
    per_relation: bool
    size: int | None

    @cached_property
    def labelled(self) -> list[Fact]:
        probed = (fact for fact in self.train if fact.id in self.findings and self.findings[fact.id].label != "skipped")
        return without_questions(probed, self.withheld)

    def pairs(self, matched: bool = False) -> list[tuple[Fact, Fact]]:
        """Known facts, each with an Unknown one of its kind, in the order in which the pairs become complete."""
        answers = AnswerCounts(self.train if matched else ())

        def kind(fact: Fact) -> Hashable:
            relation = fact.relation if self.per_relation else None
            if not matched:
                return relation
            return relation, is_copy(fact), answers.count(fact).bit_length()  # counts within a factor of two

        kinds: dict[Hashable, dict[str, list[Fact]]] = defaultdict(lambda: {"known": [], "unknown": []})
        pairs = []
        for fact in self.labelled:
            sides, label = kinds[kind(fact)], self.findings[fact.id].label
            sides[label].append(fact)
            if (place := len(sides[label]) - 1) < min(map(len, sides.values())):
                pairs.append((sides["known"][place], sides["unknown"][place]))
        return pairs[: self.size]

    def arm(self, arm: Arm) -> list[Fact]:
        if arm.facts == "all":
            relations = by_relation(without_questions(self.train, self.withheld)).values()
            return [fact for group in relations for fact in group[: int(len(group) * arm.fraction)]]
        pairs = self._enough(self.pairs(matched=arm.facts == "matched"))
        if arm.facts == "random":
            facts = self._random(like=[known for known, _ in pairs])
        else:
            swapped = shuffled((known for known, _ in pairs), "mix")[: round(len(pairs) * arm.unknown_share)]
            ids = {fact.id for fact in swapped}
            facts = [unknown if known.id in ids else known for known, unknown in pairs]
        return self._remedied(facts, arm.abstain) if arm.abstain or arm.drop_unknown else facts

    def _random(self, like: list[Fact]) -> list[Fact]:
        facts = shuffled(self.labelled, "random")
        if not self.per_relation:
            return facts[: len(like)]
        offered = by_relation(facts)
        return [fact for relation, group in by_relation(like).items() for fact in offered[relation][: len(group)]]

    def _remedied(self, facts: list[Fact], abstain: bool) -> list[Fact]:
        remedied = remedy_unknown(facts, lambda fact: [fact], self.findings, abstain=abstain)
        changes = {id_: {"answers": (answer,)} for id_, answer in remedied.answers.items()}
        return [fact.model_copy(update=changes.get(fact.id)) for fact in remedied.rows]

    def _enough(self, pairs: list[tuple[Fact, Fact]]) -> list[tuple[Fact, Fact]]:
        if len(pairs) < FEWEST:
            counts = Counter(self.findings[fact.id].label for fact in self.labelled)
            easier = "a model that knows more" if counts["known"] <= counts["unknown"] else "harder questions"
            raise FactgapError(
                f"Too few facts to train on. Beside the demonstrations, {counts['known']} training facts are Known and "
                f"{counts['unknown']} Unknown, which makes balanced arms of {len(pairs)}; {FEWEST} is the least.",
                f"Use more facts, or {easier}.",
            )
        if self.size and len(pairs) < self.size:
            log.warning("The training pool fills arms of %d facts, not the %d asked for.", len(pairs), self.size)
        return pairs
