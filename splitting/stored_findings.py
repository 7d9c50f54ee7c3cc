"""Keeps findings as they are made, so that labelling that is stopped, or asked for more, pays for nothing twice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from factgap.splitting import no_evidence
from factgap_core.engines.interface import Advance, Engine
from factgap_core.engines.store import Store
from factgap_core.facts import Finding
from factgap_core.progress import progress_bar
from factgap_core.storage.spilling import Shelf, Spool, in_batches, in_order


class AboutAFact(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def relation(self) -> str | None: ...


F = TypeVar("F", bound=AboutAFact)
Examine = Callable[[Sequence[F], Advance], list[Finding]]
"""Labels some facts, and tells its second argument of each step that it takes."""


@dataclass
class StoredFindings(Generic[F]):
    store: Store
    context: Sequence[Any]
    """Everything but the fact that decides what `examine` finds."""
    engine: Engine
    examine: Examine[F]
    """It asks `engine`, and runs where that has its weights."""
    steps_a_fact: int
    chunk: int
    """How many facts are examined between saves."""
    given: dict[str, Finding] = field(default_factory=dict)
    """Findings by the same settings that are kept outside the store."""

    def findings(self, facts: Sequence[F], description: str) -> Sequence[Finding]:
        found = Shelf[Finding]()
        # A relation's facts share their prompts, so they go together.
        missing = Spool(in_order(self.missing(facts, found), lambda fact: fact.relation or ""))
        total, done = len(facts) * self.steps_a_fact, (len(facts) - len(missing)) * self.steps_a_fact
        with progress_bar(description, total, "prompt", done=done, hidden=not missing) as bar:
            for chunk in self.engine.in_chunks(partial(_together, self.examine), missing, self.chunk, bar.update):
                found.update((finding.id, finding) for finding in chunk)
                lasting = (finding for finding in chunk if finding.reason not in no_evidence.REASONS)
                self.store.put_all(self.context, {_key(one): one.model_dump(mode="json") for one in lasting})
        return Spool(found[fact.id] for fact in facts)

    def missing(self, facts: Sequence[F], found: Shelf[Finding] | None = None) -> Iterator[F]:
        """The findings of the others are put in `found`."""
        for batch in in_batches(facts):
            stored = self._stored(batch)
            if found is not None:
                found.update(stored.items())
            yield from (fact for fact in batch if fact.id not in stored)

    def _stored(self, facts: Sequence[F]) -> dict[str, Finding]:
        given = (self.given.get(fact.id) for fact in facts)
        wanted = set(map(_key, facts))
        found = {finding.id: finding for finding in given if finding and _key(finding) in wanted}
        return found | {id_: Finding(**fields) for (id_, _), fields in self.store.get(self.context, wanted).items()}


def _together(examine: Examine[F], facts: Sequence[F], advance: Advance) -> list[list[Finding]]:
    return [examine(facts, advance)]


def _key(about: AboutAFact) -> tuple[str, str | None]:
    """An id does not cover the relation, which chooses the prompts."""
    return about.id, about.relation
