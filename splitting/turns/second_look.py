"""What follows the probe of a user's turns: the grader reads the model's reply, and each turn may be asked once.

Workers that have room for the judge take all of this, so that the first process only stores what they find.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from factgap.splitting.stored_findings import StoredFindings
from factgap.splitting.turns.luck import asked_once
from factgap.splitting.turns.short_answers import explained, graded
from factgap_core.engines.entailment import check_same_judge
from factgap_core.engines.interface import Advance, Engine
from factgap_core.engines.models.commits import weights_identity
from factgap_core.engines.ray.workers import workers_can_open
from factgap_core.facts import Fact, Finding
from factgap_core.grader import Grader
from factgap_core.grader.local_judge import models_of
from factgap_core.progress import progress_bar
from factgap_core.prompts import is_long
from factgap_core.protocol import Endpoint, Labelling
from factgap_core.storage.spilling import Spool, in_batches
from factgap_core.workspace import Split

_FOR_A_CPU, _FOR_A_GPU = 512, 4096


class _Probed(NamedTuple):
    id: str
    relation: str | None
    fact: Fact
    finding: Finding


@dataclass(frozen=True)
class SecondLook:
    engine: Engine
    split: Split
    judge: Endpoint | str
    asks_once: bool

    def after(self, first: StoredFindings[Fact], facts: Sequence[Fact], description: str) -> Iterable[Finding]:
        """The facts are all short or all long. `description` is that of the first look."""
        found = zip(facts, first.findings(facts, description), strict=True)
        turns = Spool(_Probed(fact.id, fact.relation, fact, finding) for fact, finding in found)
        has_room = self.engine.workers > 1 and self.split.probe.method != "vllm"
        if not (has_room and isinstance(self.judge, str) and workers_can_open(self.judge)):
            return self._here(turns, Grader(self.judge, first.store))
        judges = {name: weights_identity(name) for name in models_of(self.judge)}
        # These findings hold the grader's verdicts, which another release may give otherwise.
        context = ["second look", version("factgap"), first.context, judges, self.split.labelling, self.asks_once]
        examine, chunk = partial(self._on_a_worker, judges), _FOR_A_GPU if self.engine.on_gpu else _FOR_A_CPU
        return StoredFindings(first.store, context, self.engine, examine, 1, chunk).findings(turns, "Judging replies")

    def _here(self, turns: Sequence[_Probed], grader: Grader) -> Iterator[Finding]:
        is_slow = self.asks_once and self.split.prompting.chat_template and len(turns) > 0
        with progress_bar("Asking once", len(turns), "turn", hidden=not is_slow) as bar:
            for some in in_batches(turns):
                yield from self._findings(grader, some, bar.update)

    def _on_a_worker(self, judges: dict[str, str], turns: Sequence[_Probed], advance: Advance) -> list[Finding]:
        for name, weights in judges.items():
            check_same_judge(name, weights)
        return self._findings(Grader(self.judge), turns, advance)

    def _findings(self, grader: Grader, turns: Sequence[_Probed], advance: Advance) -> list[Finding]:
        facts, found = [turn.fact for turn in turns], [turn.finding for turn in turns]
        settings = self.split.labelling or Labelling()
        if not is_long(facts[0]):
            found = graded(facts, found, grader) if settings.other_words or settings.lenient else found
            found = [explained(fact, one, self.split.probe) for fact, one in zip(facts, found, strict=True)]
        found = asked_once(self.engine, self.split, facts, found, grader) if self.asks_once else found
        advance(len(turns))
        return found
