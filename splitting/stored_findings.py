"""Keeps findings as they are made, so that labelling that is stopped, or asked for more, pays for nothing twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from factgap.splitting import no_evidence
from factgap_core.engines.interface import Advance, Engine
from factgap_core.engines.store import Store
from factgap_core.facts import Fact, Finding
from factgap_core.progress import progress_bar
from factgap_core.storage.spilling import Shelf, Spool, in_batches, in_order

Examine = Callable[[Sequence[Fact], Advance], list[Finding]]
"""Labels some facts, and tells its second argument of each step that it takes."""


@dataclass
class StoredFindings:
    store: Store
    context: Sequence[Any]
    """Everything but the fact that decides what `examine` finds."""
    engine: Engine
    examine: Examine
    """It asks `engine`, and runs where that has its weights."""
    steps_a_fact: int
    chunk: int
    """How many facts are examined between saves."""
    given: dict[str, Finding] = field(default_factory=dict)
    """Findings by the same settings that are kept outside the store."""

    def findings(self, facts: Sequence[Fact], description: str) -> Sequence[Finding]:
        found = Shelf((finding.id, finding) for batch in in_batches(facts) for finding in self._stored(batch).values())
        # A relation's facts share their prompts, so they go together.
        missing = Spool(in_order((fact for fact in facts if fact.id not in found), lambda fact: fact.relation or ""))
        total, done = len(facts) * self.steps_a_fact, (len(facts) - len(missing)) * self.steps_a_fact
        with progress_bar(description, total, "prompt", done=done, hidden=not missing) as bar:
            for finding in self.engine.in_chunks(self.examine, missing, self.chunk, bar.update):
                found[finding.id] = finding
                if finding.reason not in no_evidence.REASONS:
                    self.store.put(self.context, _key(finding), finding.model_dump(mode="json"))
        return Spool(found[fact.id] for fact in facts)

    def missing(self, facts: Sequence[Fact]) -> Sequence[Fact]:
        batches = ((batch, self._stored(batch)) for batch in in_batches(facts))
        return Spool(fact for batch, stored in batches for fact in batch if fact.id not in stored)

    def _stored(self, facts: Sequence[Fact]) -> dict[str, Finding]:
        given = (self.given.get(fact.id) for fact in facts)
        wanted = set(map(_key, facts))
        found = {finding.id: finding for finding in given if finding and _key(finding) in wanted}
        return found | {id_: Finding(**fields) for (id_, _), fields in self.store.get(self.context, wanted).items()}


def _key(about: Fact | Finding) -> tuple[str, str | None]:
    """An id does not cover the relation, which chooses the prompts."""
    return about.id, about.relation
