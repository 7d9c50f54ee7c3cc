"""Keeps findings as they are made, so that a probe that is stopped, or asked for more, pays for nothing twice."""

from collections.abc import Callable, Sequence
from pathlib import Path

from factgap_core.engines.loading import best_device
from factgap_core.facts import Fact, Finding
from factgap_core.progress import progress_bar
from factgap_core.storage import digest, read_jsonl, write_jsonl

Examine = Callable[[Sequence[Fact], Callable[[int], object]], list[Finding]]


class Journal:
    def __init__(
        self, folder: Path, examine: Examine, steps_a_fact: int, chunk: int | None = None, others: Sequence[Path] = ()
    ) -> None:
        """`folder` must be named after everything but the fact that decides what `examine` finds.

        What a folder of the same name in one of `others` holds is taken over.
        """
        self.folder, self.examine, self.steps_a_fact = folder, examine, steps_a_fact
        self.chunk = chunk or (16384 if best_device().type == "cuda" else 512)  # a few minutes' work
        for file in (file for other in others for file in (other / folder.name).glob("*.jsonl")):
            if not (folder / file.name).exists():
                write_jsonl(folder / file.name, read_jsonl(file, Finding))
        self._found = {row.id: row for file in sorted(folder.glob("*.jsonl")) for row in read_jsonl(file, Finding)}

    def findings(self, facts: Sequence[Fact], description: str) -> list[Finding]:
        # A relation's facts share their prompts, so they go together.
        missing = sorted((fact for fact in facts if not self.has(fact)), key=lambda fact: fact.relation or "")
        total, done = len(facts) * self.steps_a_fact, (len(facts) - len(missing)) * self.steps_a_fact
        with progress_bar(description, total, "prompt", done=done, hidden=not missing) as bar:
            for start in range(0, len(missing), self.chunk):
                found = self.examine(missing[start : start + self.chunk], bar.update)
                write_jsonl(self.folder / f"{digest([row.id for row in found])}.jsonl", found)
                self._found |= {row.id: row for row in found}
        return [self._found[fact.id] for fact in facts]

    def has(self, fact: Fact) -> bool:
        """An id does not cover the relation, which chooses the prompts."""
        return fact.id in self._found and self._found[fact.id].relation == fact.relation
